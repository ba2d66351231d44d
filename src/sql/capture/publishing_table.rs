//! The layout of a publishing table, which is that of TIBCO's Adapter for Database (ADB).

use crate::connector::{Error, Result};
use crate::sql::{Column, Table};

/// The names of a publishing table's own columns.
pub mod adb {
    pub const PREFIX: &str = "adb_";
    pub const SEQUENCE: &str = "adb_sequence";
    pub const TIMESTAMP: &str = "adb_timestamp";
    pub const OPCODE: &str = "adb_opcode";
    pub const STATUS: &str = "adb_l_delivery_status";
    /// The number of the column list that the row was staged with. This and the next two are ours.
    pub const SHAPE: &str = "adb_shape";
    /// The whole row as text, where its staging columns cannot take it; or the cause, in a row that reports a gap.
    pub const DRIFT: &str = "adb_drift";
    /// Why the row is marked `F`.
    pub const ERROR: &str = "adb_error_text";
    /// On PostgreSQL, the writer's transaction, which tells apart rows that have the same `adb_sequence`.
    pub const TRANSACTION: &str = "adb_transaction";
    /// On PostgreSQL, the table that was written, if it was a partition. It is negative for a table that was not
    /// part of the one with the published name.
    pub const RELATION: &str = "adb_relation";

    /// The opcode of a row that holds no change, and reports that a trigger could not stage one.
    pub const GAP_OPCODE: i64 = 0;
    /// The opcode of a repair's reference in a table with a filter. It has only its key, which may leave in any case.
    pub const REPAIR_OPCODE: i64 = -1;
    /// The shape of a row in `adb_drift` whose values are in doubt, so that only its key is used.
    pub const DRIFTED_REFERENCE: i64 = 0;

    /// Returns the column definitions in ADB's order, given the three types that differ between databases.
    pub fn definitions(sequence: &str, timestamp: &str, text: &str) -> String {
        format!(
            "adb_subject varchar(255), {SEQUENCE} {sequence}, adb_set_sequence integer, {TIMESTAMP} {timestamp}, \
             {OPCODE} integer NOT NULL DEFAULT 1, adb_update_all integer, adb_ref_object varchar(64), \
             {STATUS} char(1) NOT NULL DEFAULT 'N', adb_l_cmsequence decimal(28,0), adb_trackingid varchar(40), \
             {SHAPE} integer, {DRIFT} {text}, {ERROR} {text}"
        )
    }
}

/// The kind of change that a staged row holds, by its number in `adb_opcode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Insert = 1,
    Update = 2,
    Delete = 3,
    Upsert = 4,
    Bypass = 10,
}

impl Opcode {
    pub fn from_number(number: i64) -> Option<Self> {
        [Self::Insert, Self::Update, Self::Delete, Self::Upsert, Self::Bypass]
            .into_iter()
            .find(|opcode| *opcode as i64 == number)
    }
}

/// Names one row of a publishing table. Rows are published in the order of their ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId {
    pub sequence: i64,
    /// It is 0 for a row that a sequence numbered, since that number is unique by itself.
    pub transaction: i64,
}

impl RowId {
    /// Returns the id that sorts after every row with this number, and before all higher ones.
    pub const fn past(sequence: i64) -> Self {
        Self { sequence, transaction: i64::MAX }
    }
}

/// The rows of one [`RowId::transaction`] whose numbers are from `first` to `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowRun {
    pub transaction: i64,
    pub first: i64,
    pub last: i64,
}

impl RowRun {
    pub fn of(id: RowId) -> Self {
        Self { transaction: id.transaction, first: id.sequence, last: id.sequence }
    }

    pub fn end(&self) -> RowId {
        RowId { sequence: self.last, transaction: self.transaction }
    }

    pub fn contains(&self, id: RowId) -> bool {
        id.transaction == self.transaction && (self.first..=self.last).contains(&id.sequence)
    }
}

/// Says whether a staged row is yet to be published, as `adb_l_delivery_status` records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryStatus {
    Waiting,
    Complete,
    Failed,
}

/// Says what is done to staged rows that Kafka has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// Delete waiting rows.
    Delete,
    /// Mark waiting rows complete.
    Mark,
    /// Delete complete rows.
    Expire,
}

impl Settlement {
    pub fn acts_on(self) -> DeliveryStatus {
        if self == Self::Expire { DeliveryStatus::Complete } else { DeliveryStatus::Waiting }
    }
}

/// A publishing table, with its own columns as it spells them. One that others made may lack the optional ones.
#[derive(Clone, Debug)]
pub struct PublishingLayout {
    pub table: Table,
    pub sequence: Column,
    pub timestamp: Column,
    pub opcode: Column,
    pub status: Column,
    pub subject: Option<Column>,
    pub referred_object: Option<Column>,
    pub shape: Option<Column>,
    pub drift: Option<Column>,
    pub error: Option<Column>,
    pub transaction: Option<Column>,
    pub relation: Option<Column>,
}

impl PublishingLayout {
    pub fn of(table: Table) -> Result<Self> {
        let optional = |name: &str| table.column(name).cloned();
        let required = |name: &str| {
            optional(name).ok_or_else(|| {
                Error::setup(format!("the publishing table {} has no column {}", table.name, name.to_uppercase()))
            })
        };
        // A table that others made could have columns of these names for another purpose.
        let ours = |name: &str| optional(adb::SHAPE).and(optional(name));
        Ok(Self {
            transaction: ours(adb::TRANSACTION),
            relation: ours(adb::RELATION),
            sequence: required(adb::SEQUENCE)?,
            timestamp: required(adb::TIMESTAMP)?,
            opcode: required(adb::OPCODE)?,
            status: optional("adb_l_delivery").map_or_else(|| required(adb::STATUS), Ok)?,
            subject: optional("adb_subject"),
            referred_object: optional("adb_ref_object"),
            shape: optional(adb::SHAPE),
            drift: optional(adb::DRIFT),
            error: optional(adb::ERROR),
            table,
        })
    }

    /// Returns the columns of a [`RowId`], in its order.
    pub fn id_columns(&self) -> impl Iterator<Item = &Column> {
        [&self.sequence].into_iter().chain(&self.transaction)
    }
}
