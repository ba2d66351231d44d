use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The logical type of a field or column.
///
/// The serialized names are stored in source databases, so they never change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// The schema of the items, if this is an array of rows.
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

impl Schema {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The name as the database spells it; a converter makes it legal for its format.
    pub name: String,
    pub ty: Type,
    pub optional: bool,
    pub origin: Option<Origin>,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type, optional: bool) -> Self {
        Self { name: name.into(), ty, optional, origin: None }
    }
}

/// The column that a field came from, so that a sink can create its like.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub dialect: String,
    /// Untrusted on the way in: it comes from whoever registered the schema.
    pub sql_type: String,
    /// The most characters or bytes that the column holds.
    pub length: Option<u32>,
    /// The column's place in its table's key, from 0.
    pub key_position: Option<u32>,
}
