//! Filters on schemas and tables, as one types them.

use serde::Deserialize;

use crate::sql::{Identifier, TableName, is_like};

/// No name is nearly this long, and matching takes time for each character.
pub const LONGEST_PATTERN: usize = 600;

/// SQL's LIKE with an implied `%` at the end, which a final dot turns off.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Filter(Identifier);

impl TryFrom<String> for Filter {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > LONGEST_PATTERN {
            return Err(format!("a filter may hold at most {LONGEST_PATTERN} bytes"));
        }
        Ok(Self(Identifier::bare(text.strip_suffix('.').map_or_else(|| format!("{text}%"), str::to_owned))))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filters {
    pub schema: Option<Filter>,
    pub table: Option<Filter>,
}

impl Filters {
    pub fn is_empty(&self) -> bool {
        self.schema.is_none() && self.table.is_none()
    }

    pub fn pass(&self, table: &TableName) -> bool {
        let passes = |filter: &Option<Filter>, name| filter.as_ref().is_none_or(|filter| is_like(&filter.0, name));
        passes(&self.schema, table.schema_name()) && passes(&self.table, &table.name)
    }
}
