//! What is stored about a table's capture, as JSON in its row of the mutex table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::connector::FormatVersion;
use crate::record::Type;
use crate::sql::{ColumnType, TableName, TriggerNames};

/// It rises when an older release could not read what the triggers stage, or must not replace them.
/// A change to their text alone needs only the digest.
pub const TRIGGER_VERSION: FormatVersion = FormatVersion::FIRST;

/// All that is known about one table's capture.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CaptureState {
    /// New whenever the publishing table is.
    pub id: String,
    /// Whether rowferry made the publishing table, and so may change or drop it.
    pub is_generated: bool,
    /// Whether an administrator made the triggers. A connector leaves them alone for as long as they fit.
    #[serde(default)]
    pub is_provided: bool,
    /// How many tasks share its keys; 0 until a connector has taken it.
    pub shards: usize,
    /// Every column list that rows were staged with. `ADB_SHAPE` counts them from 1.
    pub shapes: Vec<Shape>,
    /// The type of each column of the publishing table that receives a source column.
    pub slots: BTreeMap<String, String>,
    /// The triggers that are in place, by the tag of their names.
    pub attachments: BTreeMap<String, Attachment>,
    /// The index of waiting rows.
    pub index: Option<String>,
    /// The fields of the records, to notice new ones.
    pub fields: Vec<(FieldPath, Type)>,
    pub backfill: BackfillOrder,
}

impl CaptureState {
    /// The key that rows are staged with now, once there is a shape.
    pub fn key(&self) -> Option<&[String]> {
        self.shapes.last().map(|shape| &shape.key[..])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    #[serde(default = "FormatVersion::of_unmarked")]
    pub format_version: FormatVersion,
    pub table: TableName,
    pub names: TriggerNames,
    pub triggers: Vec<String>,
    /// Of the statements that made them.
    pub digest: String,
    /// What they take account of.
    pub circumstances: Vec<String>,
}

/// Aliases, then a column's name.
pub type FieldPath = Vec<String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub columns: Vec<StagedColumn>,
    pub key: Vec<String>,
    pub by_reference: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagedColumn {
    pub name: String,
    pub slot: String,
    #[serde(flatten)]
    pub kind: ColumnType,
}

/// The latest reason to publish existing rows. A receipt says how far the backfill of this id has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BackfillOrder {
    pub id: String,
    /// If any are listed, only rows with a value in one of these fields need publishing.
    pub only: Vec<FieldPath>,
    /// For a table with no key: its rows have been copied into the publishing table.
    pub copied: bool,
    /// Somebody has asked for it, so it runs even if the setting `backfill` is false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_requested: bool,
    /// Only rows that meet this need publishing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
}

impl BackfillOrder {
    pub fn start_again(&mut self) {
        *self = Self { id: Uuid::new_v4().to_string(), copied: self.copied, ..Self::default() };
    }
}
