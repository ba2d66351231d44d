//! Defines the offsets of a source that reads a log. The names of their members are a stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::connector::{FormatVersion, Result, SourceOffset};
use crate::record::Type;
use crate::source::table::backfill_progress::{BackfillOrder, BackfillProgress, FieldPath};
use crate::source::table::hidden::SeenColumns;
use crate::source::table::selection::CapturedTable;
use crate::source::table::shard::Buckets;
use crate::source::table::tracking::mirror::ColumnHistory;
use crate::sql::{LogPosition, LogSnapshot, TableIdentity};

const VERSION: FormatVersion = FormatVersion(2);
const POSITION: &str = "log";
const TABLE: &str = "log_table";

/// How far the log has been published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// The id of the capture. Offsets that an earlier one has left do not count.
    pub capture: String,
    #[serde(flatten)]
    pub position: LogPosition,
    /// All that was committed before this time, by the server's clock, lies before the position. Only the lag uses it.
    pub micros: i64,
    /// A digest of the patterns that chose the tables, for a source that stands in for another product's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
}

/// What the source knows about one table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TableState {
    pub capture: String,
    /// The table and its watched children as they were last seen, by name. It is empty once the config has left the
    /// table out.
    pub identities: BTreeMap<String, TableIdentity>,
    pub key: Vec<String>,
    pub fields: Vec<(FieldPath, Type)>,
    pub former_fields: BTreeSet<FieldPath>,
    pub seen_columns: SeenColumns,
    pub destination: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub filter: String,
    #[serde(skip_serializing_if = "ColumnHistory::is_empty")]
    pub columns: ColumnHistory,
    pub backfill: BackfillOrder,
    pub progress: Vec<BackfillProgress>,
    /// The id of the last backfill that a user has asked for, and that has been taken up.
    pub requested: String,
    /// The table's changes that have been published in another way: by the copy of a table with no key, or by triggers.
    pub covered: Option<LogSnapshot>,
    /// A row has been read that may be as new as this offset, so an older image of it must not be published.
    pub references_until: u64,
}

/// The offsets of one capture.
#[derive(Default)]
pub struct StoredOffsets {
    pub published: Option<Published>,
    pub tables: BTreeMap<String, TableState>,
}

impl StoredOffsets {
    /// Whether the table was published from the log when the offsets were stored.
    pub fn has_table(&self, table: &str) -> bool {
        self.tables.get(table).is_some_and(|state| !state.identities.is_empty())
    }

    /// Returns the id of the capture that the offsets were last written by.
    pub fn capture_of(offsets: &[SourceOffset]) -> Option<String> {
        let position = offsets.iter().find(|offset| offset.partition.get(POSITION).is_some())?;
        position.value["capture"].as_str().map(str::to_owned)
    }

    pub fn read(offsets: &[SourceOffset], capture: &str) -> Result<Self> {
        let mut stored = Self::default();
        for SourceOffset { partition, value } in offsets.iter().filter(|offset| offset.value["capture"] == capture) {
            if let Some(table) = partition[TABLE].as_str() {
                stored
                    .tables
                    .insert(table.to_owned(), VERSION.open(format_args!("the stored offset of {table}"), value)?);
            } else if partition.get(POSITION).is_some() {
                stored.published = Some(VERSION.open("the stored position in the log", value)?);
            }
        }
        Ok(stored)
    }

    /// Returns the offsets that remove those of triggers, and of earlier captures.
    pub fn removals(offsets: &[SourceOffset], capture: &str) -> Vec<SourceOffset> {
        let others = offsets.iter().filter(|offset| offset.value["capture"] != capture);
        others.map(|offset| SourceOffset { partition: offset.partition.clone(), value: json!(null) }).collect()
    }
}

impl Published {
    pub fn to_offset(&self) -> SourceOffset {
        SourceOffset { partition: json!({POSITION: "position"}), value: VERSION.mark(self) }
    }
}

impl TableState {
    pub fn to_offset(&self, table: &str) -> SourceOffset {
        SourceOffset { partition: json!({TABLE: table}), value: VERSION.mark(self) }
    }

    /// Returns how far the present order for a backfill has come.
    pub fn present_progress(&self) -> Vec<BackfillProgress> {
        BackfillProgress::gather(&self.backfill.id, Buckets::ALL, self.progress.iter())
    }

    /// Whether some of the table's existing rows have yet to be published.
    pub fn is_backfilling(&self, captured: &CapturedTable) -> bool {
        let is_done = match captured.key.is_empty() {
            true => self.backfill.copied,
            false => self.present_progress().iter().all(BackfillProgress::is_done),
        };
        (captured.settings().backfills() || self.backfill.is_requested) && !is_done
    }
}
