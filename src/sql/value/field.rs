//! Turns a column's type into a field of a record's schema.

use crate::record::{Field, Origin};
use crate::sql::{ColumnType, Dialect};

impl ColumnType {
    /// Returns the field for a column of this type. Only key fields are required, so that adding or dropping a column
    /// keeps a schema compatible.
    pub fn field(&self, dialect: &dyn Dialect, name: &str, place_in_key: Option<usize>) -> Field {
        let origin = Origin {
            dialect: dialect.name().to_owned(),
            sql_type: self.sql.clone(),
            length: self.length,
            key_position: place_in_key.map(|place| place as u32),
            definition: None,
        };
        Field { origin: Some(origin), ..Field::new(name, self.ty.clone(), place_in_key.is_none()) }
    }
}
