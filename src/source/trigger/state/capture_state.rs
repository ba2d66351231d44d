//! Defines what is stored about a table's capture, as JSON in its row of the mutex table.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use crate::connector::{FormatVersion, Gap};
use crate::record::Type;
use crate::source::table::backfill_progress::{BackfillOrder, FieldPath};
use crate::source::table::hidden::SeenColumns;
use crate::source::table::tracking::mirror::ColumnHistory;
use crate::sql::{ColumnType, TableIdentity, TableName, TriggerNames};

/// The triggers' format. It rises when an older release could not read what they stage, or must not replace them. A
/// change to their text alone needs only the digest.
pub const TRIGGER_VERSION: FormatVersion = FormatVersion(2);

/// Holds all that is stored about one table's capture. The names of its members are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CaptureState {
    /// Receipts count only for the id that they name. The id is new whenever the publishing table is, or they are in
    /// doubt.
    pub id: String,
    /// The earlier ids that receipts in Kafka may still name. A receipt with any other id shows a gap.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub retired_ids: BTreeSet<String>,
    /// The identities of the server and of the publishing table, as they were last seen. Format 1 had neither.
    #[serde(default)]
    pub server: String,
    #[serde(default, rename = "publishing_custody")]
    pub publishing_identity: String,
    /// Whether rowferry made the publishing table, and so may change or drop it.
    pub is_generated: bool,
    /// Whether an administrator made the triggers. A connector leaves them alone for as long as they fit.
    #[serde(default)]
    pub is_provided: bool,
    /// How many tasks share the table's keys. It is 0 until a connector has taken the capture.
    pub shards: usize,
    /// Every column list that rows were staged with. `ADB_SHAPE` counts them from 1.
    pub shapes: Vec<StagedShape>,
    /// The type of each column of the publishing table that receives a source column.
    #[serde(rename = "slots")]
    pub staging_columns: BTreeMap<String, String>,
    /// The triggers that are in place, by the tag of their names.
    #[serde(rename = "attachments")]
    pub trigger_sets: BTreeMap<String, TriggerSet>,
    /// The triggers whose making has begun, where DDL cannot be undone. Any that outlived the publishing table would fail
    /// the application's writes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfinished_sets: Vec<UnfinishedSet>,
    /// The name of the index of waiting rows.
    pub index: Option<String>,
    /// The fields of the records, to notice new ones.
    pub fields: Vec<(FieldPath, Type)>,
    /// Fields that records once had. A target may still hold values of them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub former_fields: BTreeSet<FieldPath>,
    /// The table's columns as they were last seen, to notice that a hidden one has been renamed.
    #[serde(default)]
    pub seen_columns: SeenColumns,
    /// A digest of the settings that choose the records' topics. A new topic lacks the existing rows.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub destination: String,
    /// The setting `where` that rows were last published under.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub filter: String,
    #[serde(default, skip_serializing_if = "ColumnHistory::is_empty")]
    pub columns: ColumnHistory,
    pub backfill: BackfillOrder,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
}

impl CaptureState {
    /// Clears the identities, for comparing two states. A change of identity matters only if it has opened a gap.
    pub fn without_identities(mut self) -> Self {
        (self.server, self.publishing_identity) = Default::default();
        for trigger_set in self.trigger_sets.values_mut() {
            trigger_set.identity = None;
        }
        self
    }

    /// Returns the ids of the published table and its partitions, as `adb_relation` holds them.
    pub fn relations(&self) -> HashSet<String> {
        let Some(identity) = self.trigger_sets.get("").and_then(|own| own.identity.as_ref()) else {
            return HashSet::new();
        };
        identity.partitions.keys().chain([&identity.relation]).cloned().collect()
    }

    /// A publishing table that is found in another schema than it was made in shows that the schema was renamed, or
    /// restored under another name. The stored names then move too, so that they never reach the original's objects.
    /// Returns whether any did.
    pub fn follow_schema_of(&mut self, publishing: &TableName) -> bool {
        let mut has_moved = false;
        let unfinished = self.unfinished_sets.iter_mut().map(|set| (&mut set.table, &mut set.names));
        for (table, names) in
            self.trigger_sets.values_mut().map(|set| (&mut set.table, &mut set.names)).chain(unfinished)
        {
            if names.publishing.schema != publishing.schema {
                if table.schema == names.publishing.schema {
                    table.schema.clone_from(&publishing.schema);
                }
                names.publishing = publishing.clone();
                has_moved = true;
            }
        }
        has_moved
    }

    /// Returns the table and the names of each set of triggers that may exist, whole or in part.
    pub fn possible_sets(&self) -> impl Iterator<Item = (&TableName, &TriggerNames)> {
        let unfinished = self.unfinished_sets.iter().map(|set| (&set.table, &set.names));
        self.trigger_sets.values().map(|set| (&set.table, &set.names)).chain(unfinished)
    }

    /// Whether only the identities of rows are staged now.
    pub fn is_by_reference(&self) -> bool {
        self.shapes.last().is_some_and(|shape| shape.by_reference)
    }

    /// Returns the key that rows are staged with now, once there is a shape.
    pub fn key(&self) -> Option<&[String]> {
        self.shapes.last().map(|shape| &shape.key[..])
    }
}

/// Records the triggers that were installed on one table: the published table, or a watched child.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TriggerSet {
    #[serde(default = "FormatVersion::of_unmarked")]
    pub format_version: FormatVersion,
    pub table: TableName,
    pub names: TriggerNames,
    pub triggers: Vec<String>,
    /// A digest of the statements that made the triggers.
    pub digest: String,
    /// The table and these triggers, as they were last seen. Format 1 had no identity, nor has what a script has just
    /// made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<TableIdentity>,
}

/// Names a set of triggers, of which any number may have been made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnfinishedSet {
    pub table: TableName,
    pub names: TriggerNames,
}

/// One list of columns that rows were staged with. It never changes, so old rows stay readable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagedShape {
    pub columns: Vec<StagedColumn>,
    pub key: Vec<String>,
    pub by_reference: bool,
    /// With `before.images`, the staging column that receives the old value of each of `columns`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub old_row: Vec<String>,
}

impl StagedShape {
    pub fn staging_columns(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().map(|column| &column.staging_column).chain(&self.old_row)
    }
}

/// A column of the source, with the column of the publishing table that receives it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagedColumn {
    pub name: String,
    #[serde(rename = "slot")]
    pub staging_column: String,
    #[serde(flatten)]
    pub kind: ColumnType,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn members_keep_their_stored_names() {
        let kind = ColumnType { ty: Type::Text, sql: "text".into(), length: None };
        let column = StagedColumn { name: "a".into(), staging_column: "b".into(), kind };
        assert_eq!(json!(column)["slot"], "b");
        let stored = json!(CaptureState::default());
        for name in ["publishing_custody", "slots", "attachments"] {
            assert!(stored.get(name).is_some(), "{name}");
        }
    }
}
