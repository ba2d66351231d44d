//! Lets a query source write another connector's records and offsets.

use crate::connector::{Result, SourceOffset};
use crate::record::verbatim::Stored;
use crate::record::{Field, Schema, Value};
use crate::sql::{Column, Table, Zone};

/// Gives a query source the records and offsets of a JDBC source connector. Those records have no key.
///
/// A cursor is the timestamp and then the incrementing column, as far as the mode has them. The timestamp is
/// a time of `zone`, and an offset has it as an instant.
pub trait JdbcCompatFormat: Send + Sync {
    /// Returns the schema of the records, which has a field for each column.
    fn schema(&self, table: &Table) -> Schema;

    /// Converts a value to the type of its field in that schema.
    fn value(&self, value: Value, column: &Column, field: &Field) -> Value;

    /// Returns the cursor that the connector's offsets hold for the table, if they hold one.
    fn stored_cursor(&self, table: &Table, zone: &Zone) -> Result<Option<Vec<Stored>>>;

    /// Returns the offset that stores `cursor`. If no row has been read yet, the cursor may be only a timestamp.
    fn offset(&self, table: &Table, cursor: &[Stored], zone: &Zone) -> Result<SourceOffset>;
}
