//! Describes what a database's log holds, and what a source wants from it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::record::Value;
use crate::sql::{Column, Table, TableName};

/// The table that each transaction of a sink changes first.
pub const OFFSETS_TABLE: &str = "rowferry_offsets";

/// The names by which the server knows one reader of its log. Each database uses only some of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogNames {
    pub slot: String,
    pub publication: String,
    pub server_id: u32,
    /// The connector, as [`TaskContext::owner`](crate::connector::TaskContext::owner) names it.
    pub owner: String,
}

/// All that one source wants from the log.
#[derive(Clone)]
pub struct LogSpec {
    pub names: LogNames,
    /// Each table once. Events name a table by its index here.
    pub tables: Vec<FollowedTable>,
}

impl LogSpec {
    /// Returns the index of a table that is among `tables`.
    pub fn place_of(&self, table: &TableName) -> usize {
        self.tables.iter().position(|followed| followed.table.name == *table).expect("the spec lists each table")
    }
}

/// A table whose changes a source wants.
#[derive(Clone)]
pub struct FollowedTable {
    pub table: Table,
    /// The columns whose new values are wanted.
    pub columns: Vec<Column>,
    /// The columns whose old values an update or a delete must have. If there are none, only inserts are wanted.
    pub old_columns: Vec<Column>,
    /// The columns without which a change cannot be published, even by reading its row.
    pub required_columns: Vec<Column>,
}

impl FollowedTable {
    pub fn has_updates(&self) -> bool {
        !self.old_columns.is_empty()
    }

    /// Whether the values that were logged under this name may be of use. Those of a former column may be.
    pub fn wants(&self, name: &str) -> bool {
        let is_among = |columns: &[Column]| columns.iter().any(|column| column.name == name);
        is_among(&self.columns) || !is_among(&self.table.columns)
    }
}

/// A place in the log from which reading can go on. Offsets store it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogPosition {
    /// A place between two transactions. It only grows, for as long as the log is the same.
    pub offset: u64,
    /// How many events after `offset` have been read. It is above 0 in the middle of a transaction.
    pub passed: u64,
    /// Whatever else the database needs to find the place, and to prove that its log is still the same.
    pub token: Arc<str>,
}

/// The cause of a gap after which the source could not go on from where it was.
pub const SKIPPED_ELSEWHERE: &str =
    "its database is on another server than before, where the changes that waited in the log could not be read";

/// Where a source is to start reading.
pub struct LogStart {
    pub position: LogPosition,
    /// If the log does not go on from the stored position, the cause of that gap.
    pub gap: Option<&'static str>,
    /// What an operator should see to.
    pub warnings: Vec<String>,
}

impl LogStart {
    pub fn new(position: LogPosition, gap: Option<&'static str>) -> Self {
        Self { position, gap, warnings: Vec::new() }
    }
}

/// Where another product's reader has stopped.
#[derive(Clone, Debug, PartialEq)]
pub enum ForeignPosition {
    /// PostgreSQL: every transaction that was committed before this log sequence number has been published.
    Sequence(u64),
    /// MySQL and MariaDB: the start of the first transaction that may not have been, and the GTIDs before it, if any.
    File { name: String, place: u64, gtids: String },
}

/// What a server is called in its log, and how that names its places.
#[derive(Clone, Debug, Default)]
pub struct LogNaming {
    /// PostgreSQL's database.
    pub database: String,
    pub server_id: i64,
    /// A binlog's files have this name and a number, which an offset has above `place_bits` for the place in the file.
    pub file_base: String,
    pub place_bits: u32,
}

/// What the catalog says of a table besides its [`Table`], as far as other products put that in their schemas.
#[derive(Clone, Debug, Default)]
pub struct TableDetails {
    /// Whether the log can have the table's updates and deletes, and whether it then has their whole old rows.
    pub has_old_keys: bool,
    pub has_old_rows: bool,
    pub columns: HashMap<String, ColumnDetails>,
}

/// The default of one column, and the members of its enum or set.
#[derive(Clone, Debug, Default)]
pub struct ColumnDetails {
    pub default: Option<ColumnDefault>,
    pub labels: Vec<String>,
}

/// A column's default, unless it is an expression of another kind.
#[derive(Clone, Debug, PartialEq)]
pub enum ColumnDefault {
    Literal(String),
    /// A call of a function, such as the present time or a sequence's next number.
    Call,
}

/// The columns that some rows of a table were logged with.
#[derive(Debug, PartialEq)]
pub struct RowLayout {
    pub table: usize,
    pub columns: Vec<Column>,
}

/// What the log has of one column of a row.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Known(Value),
    /// The log leaves the value out. In the new row of an update, that means that it is the old one.
    Unchanged,
    /// The log has the value in a form that cannot be read.
    Unknown,
}

impl Cell {
    pub fn known(&self) -> Option<&Value> {
        match self {
            Self::Known(value) => Some(value),
            _ => None,
        }
    }
}

/// A row's values, in the order of its layout.
pub type RowImage = Vec<Cell>;

/// An insert has only `after`, and a delete only `before`.
#[derive(Debug)]
pub struct RowChange {
    pub before: Option<RowImage>,
    pub after: Option<RowImage>,
}

/// The transaction that an event is part of.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoggedTransaction {
    /// The server's number for it.
    pub id: u64,
    /// It is below every offset that lies after the transaction, and below no other.
    pub offset: u64,
    /// When it was committed, by the server's clock.
    pub micros: i64,
    /// Whether a rowferry sink wrote it.
    pub is_applied: bool,
}

/// One thing that the log tells.
#[derive(Debug)]
pub enum LogEvent {
    /// Rows with this layout may follow. None is delivered before its layout has been told.
    Layout(Arc<RowLayout>),
    Rows {
        layout: Arc<RowLayout>,
        changes: Vec<RowChange>,
        /// The event's own place in the log, and its size there.
        offset: u64,
        bytes: usize,
    },
    /// These tables have changed in a way that the log has no rows for.
    Gap { tables: Vec<usize>, cause: &'static str },
    /// These tables were emptied, or one of their partitions was.
    Truncated { tables: Vec<usize> },
    /// The log has changes under this name that are not published under it. It is told once for each stream, or more.
    Stray(TableName),
    /// Changes to a table that is not followed may come. A stream need not tell of one that it tells of as a `Stray`.
    Unfollowed(TableName),
    /// The position has moved.
    Progress,
}

/// Tells which transactions one read of a table saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogSnapshot {
    /// It saw none that lies after this offset.
    pub through: u64,
    /// It saw none of these either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<UnfinishedTransactions>,
}

/// The transactions that a snapshot does not show, by ids that wrap around.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnfinishedTransactions {
    pub from: u32,
    pub earlier: Vec<u32>,
}

impl UnfinishedTransactions {
    pub fn contains(&self, id: u32) -> bool {
        id.wrapping_sub(self.from).cast_signed() >= 0 || self.earlier.contains(&id)
    }
}

impl LogSnapshot {
    pub fn shows(&self, transaction: &LoggedTransaction) -> bool {
        transaction.offset < self.through
            && self.unfinished.as_ref().is_none_or(|unfinished| !unfinished.contains(transaction.id as u32))
    }
}

/// A replication slot that a source has made or taken.
#[derive(Clone, Debug)]
pub struct FoundSlot {
    pub names: LogNames,
    /// The tables that its publication lists.
    pub tables: Vec<String>,
    pub retained_bytes: Option<u64>,
}

/// Counts the events that follow an offset, and passes over those that an earlier task has published.
pub struct LogCursor {
    pub position: LogPosition,
    seen: u64,
}

impl LogCursor {
    pub fn new(position: LogPosition) -> Self {
        Self { position, seen: 0 }
    }

    /// Counts an event, and returns whether it is a new one. Which events are counted must not depend on the config.
    pub fn count(&mut self) -> bool {
        self.seen += 1;
        let is_new = self.seen > self.position.passed;
        self.position.passed = self.position.passed.max(self.seen);
        is_new
    }

    /// Moves to a place between two transactions, and returns whether that is a step forward.
    pub fn reach(&mut self, offset: u64) -> bool {
        let is_forward = offset > self.position.offset && self.seen >= self.position.passed;
        if is_forward {
            (self.position.offset, self.position.passed, self.seen) = (offset, 0, 0);
        }
        is_forward
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzzer::check_property;

    #[test]
    fn a_reader_that_restarts_anywhere_gets_each_event_once() {
        check_property(|random| {
            let sizes: Vec<u64> = (0..20).map(|_| random.u64(..4)).collect();
            let (mut position, mut read) = (LogPosition { offset: 0, passed: 0, token: "".into() }, Vec::new());
            while position.offset < 20 {
                let mut cursor = LogCursor::new(position.clone());
                'attempt: for transaction in position.offset..20 {
                    for event in 0..sizes[transaction as usize] {
                        read.extend(cursor.count().then_some((transaction, event)));
                        if random.u8(..6) == 0 {
                            break 'attempt;
                        }
                    }
                    cursor.reach(transaction + 1);
                }
                position = cursor.position;
            }
            let all =
                (0..).zip(&sizes).flat_map(|(transaction, size)| (0..*size).map(move |event| (transaction, event)));
            assert_eq!(read, Vec::from_iter(all));
        });
    }

    #[test]
    fn progress_before_the_interrupted_transaction_does_not_forget_its_place() {
        let mut cursor = LogCursor::new(LogPosition { offset: 10, passed: 1, token: "".into() });
        assert!(!cursor.reach(12));
        assert_eq!([cursor.count(), cursor.count()], [false, true]);
    }

    #[test]
    fn transaction_ids_wrap_around() {
        let unfinished = UnfinishedTransactions { from: 5, earlier: vec![u32::MAX - 1] };
        assert_eq!([4, 5, u32::MAX, u32::MAX - 1].map(|id| unfinished.contains(id)), [false, true, false, true]);
    }
}
