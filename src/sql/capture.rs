//! The part of a dialect that stages changes in a publishing table.

use std::ops::RangeInclusive;

use async_trait::async_trait;

use super::{
    Column, ColumnType, PublishingLayout, Script, Session, Settlement, Sql, Table, TableName, TriggerNames,
    TriggerSpec, WatchSpec, adb,
};
use crate::connector::Result;
use crate::record::Value;

/// How a source column's values are kept in the publishing table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Staging {
    pub sql_type: String,
    /// Whether the trigger must cast the value to text.
    pub as_text: bool,
}

/// A row that was staged whole, as text, because its table no longer matched the triggers.
#[derive(Debug)]
pub struct Drifted {
    pub names: Vec<String>,
    pub values: Vec<Option<String>>,
    /// An update is staged twice: as a delete of the old row and as the new row, each with the other here.
    pub other: Option<Vec<Option<String>>>,
}

/// Where a publishing table's sequence stands. No number up to `last` will be drawn again.
#[derive(Clone, Debug)]
pub struct Numbering {
    /// Changes when the table is emptied, or its sequence is restarted.
    pub era: String,
    pub last: i64,
}

impl Numbering {
    pub fn continues(&self, earlier: &Self) -> bool {
        self.era == earlier.era && self.last >= earlier.last
    }
}

#[async_trait]
pub trait Capture: Send + Sync {
    fn staging(&self, table: &Table, column: &Column) -> Staging;

    /// `slots` are column definitions, ready for the statement.
    fn create_publishing_table(&self, name: &TableName, slots: &str) -> String;

    /// Whether its triggers can tell that another row has taken a key that no unique index guards.
    fn reads_again_by_any_key(&self) -> bool {
        true
    }

    fn has_tablespaces(&self) -> bool {
        true
    }

    /// Whether this server would take a tablespace's name and do nothing with it.
    async fn ignores_tablespaces(&self, _session: &mut Session) -> Result<bool> {
        Ok(false)
    }

    /// What indexes the waiting rows of a publishing table of ours, so that a pass does not read through the marked ones.
    async fn waiting_index(&self, session: &mut Session, table: &TableName, name: &str) -> Result<Option<String>> {
        let mut sql = session.sql("CREATE INDEX IF NOT EXISTS ");
        sql.name(name).push(" ON ").table(table).push(&format!(" ({}) WHERE {} = 'N'", adb::SEQUENCE, adb::STATUS));
        Ok(Some(sql.text))
    }

    /// Puts the table's triggers in place, over any older ones of the same names.
    async fn trigger_script(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<Script>;

    /// Likewise for a watched child.
    async fn watch_script(&self, session: &mut Session, watch: &WatchSpec<'_>) -> Result<Script>;

    /// The statements that remove the triggers on `table` and their helpers, if they exist.
    fn removal_script(&self, table: &TableName, names: &TriggerNames) -> Vec<String>;

    /// The names of the table's triggers that fire.
    async fn triggers_on(&self, session: &mut Session, table: &TableName) -> Result<Vec<Value>>;

    /// Whether [`Capture::triggers_on`] shows this account none, whatever there are.
    async fn hides_triggers(&self, _session: &mut Session, _table: &TableName) -> Result<bool> {
        Ok(false)
    }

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

    /// The statements that settle the rows in `runs` that were staged no later than `latest`.
    fn settle(&self, layout: &PublishingLayout, runs: &[RangeInclusive<i64>], latest: i64, how: Settlement)
    -> Vec<Sql>;

    /// Nothing where it cannot be told, or [`Capture::writers`] cannot.
    async fn numbering(&self, _session: &mut Session, _layout: &PublishingLayout) -> Result<Option<Numbering>> {
        Ok(None)
    }

    /// The ids of the open transactions that may have drawn a number, if all of them have one.
    async fn writers(&self, _session: &mut Session, _layout: &PublishingLayout) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// What a publishing table takes on disk; 0 if [`Capture::shrink`] can do nothing about it.
    async fn shrinkable_bytes(&self, _session: &mut Session, _table: &TableName) -> Result<usize> {
        Ok(0)
    }

    /// Frees the room of deleted rows, holding writers up for a moment at most. The session is of no use afterwards.
    async fn shrink(&self, _session: &mut Session, _table: &TableName) -> Result<()> {
        Ok(())
    }

    /// A cheap query whose answer changes at, or just before, any commit that writes. It may give no row.
    fn change_token(&self) -> &'static str;

    /// Tells triggers with loop detection that this transaction's writes are a sink's, or that they have ended.
    /// Where a session can carry such a flag, a sink's has it from the start.
    async fn flag_applying(&self, _session: &mut Session, _is_applying: bool) -> Result<()> {
        Ok(())
    }

    /// Reads the column `adb_drift`, in a dialect whose triggers write it.
    fn decode_drift(&self, _text: &str) -> Option<Drifted> {
        None
    }

    /// Reads one of a drifted row's values.
    fn parse_drifted(&self, text: String, _kind: &ColumnType) -> Value {
        Value::unfit(text)
    }
}
