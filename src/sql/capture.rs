//! The part of a dialect that stages changes in a publishing table.

use std::ops::RangeInclusive;

use async_trait::async_trait;

use super::{Column, ColumnType, Session, Sql, Table, TableName, shorten};
use crate::connector::{Error, Result};
use crate::record::Value;

/// The publishing table's own columns. All but the last two are those of TIBCO's Adapter for Database.
pub mod adb {
    pub const PREFIX: &str = "adb_";
    pub const SEQUENCE: &str = "adb_sequence";
    pub const TIMESTAMP: &str = "adb_timestamp";
    pub const OPCODE: &str = "adb_opcode";
    pub const STATUS: &str = "adb_l_delivery_status";
    /// The number of the column list that the row was staged with.
    pub const SHAPE: &str = "adb_shape";
    /// The whole row, where the table changed after the triggers were made.
    pub const DRIFT: &str = "adb_drift";

    /// The column definitions in ADB's order, given the three that differ between databases.
    pub fn definitions(sequence: &str, timestamp: &str, text: &str) -> String {
        format!(
            "adb_subject varchar(255), {SEQUENCE} {sequence}, adb_set_sequence integer, {TIMESTAMP} {timestamp}, \
             {OPCODE} integer NOT NULL DEFAULT 1, adb_update_all integer, adb_ref_object varchar(64), \
             {STATUS} char(1) NOT NULL DEFAULT 'N', adb_l_cmsequence decimal(28,0), adb_trackingid varchar(40), \
             {SHAPE} integer, {DRIFT} {text}"
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Insert = 1,
    Update = 2,
    Delete = 3,
    Upsert = 4,
}

impl Opcode {
    pub fn from_number(number: i64) -> Option<Self> {
        [Self::Insert, Self::Update, Self::Delete, Self::Upsert].into_iter().find(|opcode| *opcode as i64 == number)
    }
}

/// How a source column's values are kept in the publishing table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Staging {
    pub sql_type: String,
    /// Whether that is the value's text form, not the column's own type.
    pub as_text: bool,
}

/// A source column, and the column of the publishing table that receives it.
#[derive(Clone, Debug)]
pub struct Slot {
    pub column: Column,
    pub name: String,
}

/// What the triggers of one table must do.
#[derive(Clone, Debug)]
pub struct TriggerSpec<'a> {
    pub source: &'a Table,
    pub publishing: &'a TableName,
    pub slots: Vec<Slot>,
    /// The slots of the key. With none, only inserts are staged.
    pub key: Vec<Slot>,
    pub shape: i64,
}

impl TriggerSpec<'_> {
    /// `INSERT INTO publishing (slots, opcode, shape)`
    pub fn insert_into(&self, dialect: &dyn super::Dialect, slots: &[Slot]) -> String {
        let names = join(slots, ", ", |slot| dialect.quote(&slot.name));
        format!("INSERT INTO {} ({names}, {}, {})", dialect.qualify(self.publishing), adb::OPCODE, adb::SHAPE)
    }

    /// The values for [`TriggerSpec::insert_into`], taken from `row`.
    pub fn values(
        &self,
        dialect: &dyn super::Dialect,
        slots: &[Slot],
        row: &str,
        opcode: impl std::fmt::Display,
    ) -> String {
        let value = |slot: &Slot| {
            let column = format!("{row}.{}", dialect.quote(&slot.column.name));
            if dialect.capture().staging(self.source, &slot.column).as_text {
                format!("CAST({column} AS text)")
            } else {
                column
            }
        };
        format!("{}, {opcode}, {}", join(slots, ", ", value), self.shape)
    }
}

/// The name of a trigger or other object that serves `publishing`.
pub(super) fn object_name(publishing: &TableName, suffix: &str) -> TableName {
    publishing.sibling(shorten(&publishing.name, suffix))
}

pub(super) fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, each: impl FnMut(T) -> String) -> String {
    items.into_iter().map(each).collect::<Vec<_>>().join(separator)
}

/// A publishing table, with its own columns as it spells them.
#[derive(Clone, Debug)]
pub struct PublishingLayout {
    pub table: Table,
    pub sequence: Column,
    pub timestamp: Column,
    pub opcode: Column,
    pub status: Column,
}

impl PublishingLayout {
    pub fn of(table: Table) -> Result<Self> {
        let column = |name: &str| {
            let missing =
                || Error::setup(format!("the publishing table {} has no column {}", table.name, name.to_uppercase()));
            table.column(name).cloned().ok_or_else(missing)
        };
        let (sequence, timestamp) = (column(adb::SEQUENCE)?, column(adb::TIMESTAMP)?);
        Ok(Self { sequence, timestamp, opcode: column(adb::OPCODE)?, status: column(adb::STATUS)?, table })
    }
}

/// A row that was staged whole, as text, because its table no longer matched the triggers.
#[derive(Debug)]
pub struct Drifted {
    pub names: Vec<String>,
    pub values: Vec<Option<String>>,
    /// The row before an update.
    pub before: Option<Vec<Option<String>>>,
}

#[async_trait]
pub trait Capture: Send + Sync {
    fn staging(&self, table: &Table, column: &Column) -> Staging;

    /// `slots` are column definitions, ready for the statement.
    fn create_publishing_table(&self, name: &TableName, slots: &str) -> String;

    /// The statements that put the triggers in place, over any older ones.
    async fn trigger_script(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<Vec<String>>;

    /// Whether triggers for `spec` exist and fire, whatever their content.
    async fn has_triggers(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<bool>;

    /// The statements that remove the triggers and their helpers, if they exist.
    fn removal_script(&self, source: &TableName, publishing: &TableName) -> Vec<String>;

    /// Keeps all writers out of `source`, or fails soon if it is busy. `publishing` can then be read as `t`.
    fn begin_exclusive(&self, source: &TableName, publishing: &TableName) -> String;

    fn end_exclusive(&self) -> String {
        "COMMIT".to_owned()
    }

    /// Starts a transaction that writes, and sees one snapshot.
    fn begin_copy(&self) -> String;

    /// Changes that the triggers cannot see, in words for the operator.
    async fn blind_spots(&self, _session: &mut Session, _spec: &TriggerSpec<'_>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The statements that remove the rows in `runs` that were staged no later than `latest`.
    fn settle(&self, layout: &PublishingLayout, runs: &[RangeInclusive<i64>], latest: i64) -> Vec<Sql>;

    /// The server's clock, comparable with the publishing table's timestamps.
    fn now(&self) -> &'static str;

    /// Reads [`adb::DRIFT`], in a dialect whose triggers write it.
    fn decode_drift(&self, _text: &str) -> Option<Drifted> {
        None
    }

    /// Reads one of a drifted row's values.
    fn parse_drifted(&self, text: String, _kind: &ColumnType) -> Value {
        Value::unfit(text)
    }
}
