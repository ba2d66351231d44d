//! What a schema tells of a column besides its type, so that a sink with `schema.mirror` can make one like it.
//!
//! It travels as JSON, and the names of its members are a stored format. A sink must not trust its text.

use std::ops::Not;

use serde::{Deserialize, Serialize};

/// The constraints, the default and the history of one column.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnDefinition {
    #[serde(skip_serializing_if = "Not::not")]
    pub not_null: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<PortableDefault>,
    /// Whether a sequence or an auto-increment counter fills it.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_counter: bool,
    /// A length that is declared, though the database does not enforce it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub length: Option<u32>,
    /// The indexes that start with this column, apart from the primary key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub indexes: Vec<IndexDefinition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<String>,
    /// The columns that the table has lost. Only its first column lists them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
}

/// A default that means the same in every database.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortableDefault {
    Literal(String),
    Now,
}

/// An ordinary index on whole columns, for all rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct IndexDefinition {
    pub columns: Vec<String>,
    pub is_unique: bool,
}

impl ColumnDefinition {
    /// Returns `None` for text that is not a definition, so that its field is read as one without.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}
