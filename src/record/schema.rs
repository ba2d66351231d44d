//! The types of fields, and the schemas of rows.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ColumnDefinition, Value};

/// The logical type of a field or column.
///
/// The serialized names are stored in source databases, so they never change.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal {
        precision: u32,
        scale: u32,
    },
    /// A decimal number with no fixed scale, held as text.
    Number,
    Text,
    Bytes,
    Date,
    /// A time of day.
    Time,
    /// A wall-clock date and time, with no zone.
    Timestamp,
    /// A point in time.
    Instant,
    Uuid,
    Json,
    Array(Box<Type>),
    #[serde(skip)]
    Row(Arc<Schema>),
    /// Each value brings its own type: a union, a map, or an untyped column.
    Any,
}

impl Type {
    /// Returns the type that a value shows by itself.
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Boolean(_) => Self::Boolean,
            Value::Int(_) => Self::Int64,
            Value::Float32(_) => Self::Float32,
            Value::Float64(_) => Self::Float64,
            Value::Decimal(_) => Self::Number,
            Value::Null | Value::Text(_) => Self::Text,
            Value::Bytes(_) => Self::Bytes,
            Value::Date(_) => Self::Date,
            Value::Time(_) => Self::Time,
            Value::Timestamp(_) => Self::Timestamp,
            Value::Instant(_) => Self::Instant,
            Value::Array(_) | Value::Map(_) => Self::Any,
            Value::Row(row) => Self::Row(row.schema.clone()),
            Value::Verbatim(verbatim) => Self::of(&verbatim.typed),
        }
    }
    /// Returns the schema of the items, if this is an array of rows.
    pub fn row_items(&self) -> Option<&Schema> {
        let Self::Array(item) = self else { return None };
        if let Self::Row(schema) = &**item { Some(schema) } else { None }
    }
}

/// The named, ordered fields of a [`Row`](super::Row).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    pub name: String,
    pub fields: Vec<Field>,
}

/// The hash stops at the fields' names, because a schema that uses a record twice on each level would take for ever to
/// walk.
impl Hash for Schema {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
        for field in &self.fields {
            field.name.hash(state);
        }
    }
}

impl Schema {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}

/// One named and typed field of a [`Schema`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// The name as the database spells it; a converter makes it legal for its format.
    pub name: String,
    pub ty: Type,
    pub optional: bool,
    pub origin: Option<Origin>,
    /// Whether this is a time that travels as Kafka Connect's own type, in milliseconds. Its values are then whole
    /// milliseconds.
    pub in_millis: bool,
    /// Whether `ty` is only a placeholder, because the data has no schema and the field has held only null or an empty
    /// list.
    pub is_untyped: bool,
    pub annotation: Option<Arc<Annotation>>,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type, optional: bool) -> Self {
        Self { name: name.into(), ty, optional, origin: None, in_millis: false, is_untyped: false, annotation: None }
    }

    /// Gives the field an annotation, or changes the one that it has.
    pub fn annotated(mut self, change: impl FnOnce(&mut Annotation)) -> Self {
        let mut annotation = self.annotation().cloned().unwrap_or_else(|| Annotation {
            about: self.ty.clone(),
            name: None,
            version: None,
            doc: None,
            parameters: Vec::new(),
            default: None,
            items: None,
            is_map: false,
        });
        change(&mut annotation);
        self.annotation = Some(Arc::new(annotation));
        self
    }

    /// Returns the annotation, unless a transform has given the field another type since it was made.
    pub fn annotation(&self) -> Option<&Annotation> {
        self.annotation.as_deref().filter(|annotation| annotation.about == self.ty)
    }

    pub fn definition(&self) -> Option<&ColumnDefinition> {
        self.origin.as_ref()?.definition.as_deref()
    }

    pub fn default_value(&self) -> Option<&Value> {
        self.annotation()?.default.as_ref()
    }
}

/// What another product's schemas say of a field besides its type, in the terms of a Kafka Connect schema. Converters
/// write it, and give it no meaning.
#[derive(Clone, Debug)]
pub struct Annotation {
    about: Type,
    /// The name of a logical type.
    pub name: Option<&'static str>,
    pub version: Option<i32>,
    pub doc: Option<&'static str>,
    pub parameters: Vec<(&'static str, String)>,
    pub default: Option<Value>,
    /// The items of an array.
    pub items: Option<Field>,
    /// Whether the schema is that of a map of strings. Such a field must always be null.
    pub is_map: bool,
}

/// Defaults are compared as text, since a float may not be equal to itself.
impl PartialEq for Annotation {
    fn eq(&self, other: &Self) -> bool {
        (&self.about, self.name, self.version, self.doc, &self.parameters, &self.items, self.is_map)
            == (&other.about, other.name, other.version, other.doc, &other.parameters, &other.items, other.is_map)
            && self.default.as_ref().map(Value::to_text) == other.default.as_ref().map(Value::to_text)
    }
}

impl Eq for Annotation {}

impl Hash for Annotation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// The column that a field came from, so that a sink can create one like it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub dialect: String,
    /// The column's type in that dialect. A sink must not trust this text, since it comes from whoever registered the
    /// schema.
    pub sql_type: String,
    /// The most characters or bytes that the column holds.
    pub length: Option<u32>,
    /// The column's place in its table's key, from 0.
    pub key_position: Option<u32>,
    pub definition: Option<Arc<ColumnDefinition>>,
}
