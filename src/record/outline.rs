use super::{Field, Type, Value};

/// What a whole key or value does not say about itself. Only transforms make one that is not [`Outline::PLAIN`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    /// The field that a value was taken from, if it is not a row.
    pub bare: Option<Field>,
    /// The version of its schema.
    pub version: Option<i32>,
}

impl Outline {
    pub const PLAIN: &Self = &Self { bare: None, version: None };

    /// Describes `value` as if it were a field.
    pub fn root_of(&self, value: &Value) -> Field {
        match &self.bare {
            Some(field) if !matches!(value, Value::Row(_)) => field.clone(),
            _ => Field::new("", Type::of(value), false),
        }
    }
}
