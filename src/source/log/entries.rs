//! Defines what a source that reads a log keeps in its store. The keys and the members' names are a stored format.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::state::TableState;
use crate::connector::{Gap, Result, TaskContext};
use crate::record::verbatim::Stored;
use crate::source::table::backfill_progress::BackfillOrder;
use crate::sql::{LogNames, LogPosition};

pub const CAPTURE_ENTRY: &str = "capture";
const GAP: &str = "gap:";
const ORDER: &str = "order:";
const REPAIR: &str = "repair:";
const CUT: &str = "cut:";

/// That the connector reads a log, and since when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    pub id: String,
    /// It is `None` until the capture's installation begins, and again once it has been removed.
    pub names: Option<LogNames>,
    /// The address of its database.
    pub database: String,
    /// Where it began, for a task that ends before its first offsets are committed.
    pub start: Option<LogPosition>,
    /// Whether offsets have been committed, so that it is a gap if there are none.
    pub has_offsets: bool,
    /// Whether the connector is on its way to triggers.
    pub is_leaving: bool,
}

#[derive(Serialize, Deserialize)]
struct TableGap {
    table: String,
    gap: Gap,
}

/// Keys whose rows are to be published again.
#[derive(Serialize, Deserialize)]
pub struct Repair {
    pub table: String,
    pub keys: Vec<Vec<Stored>>,
}

/// The place at which a table passes from one method of capture to the other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cut {
    pub offset: u64,
    /// On the way to triggers: the last staged row that lies before the offset.
    pub last_staged: Option<i64>,
    /// On the way to the log: what the triggers' capture knew of the table, once it has published all its rows.
    pub inherited: Option<TableState>,
}

/// Reads and writes one connector's entries. Reads are from memory.
#[derive(Clone, Copy)]
pub struct Entries<'a>(pub &'a TaskContext);

impl Entries<'_> {
    fn of_table<T: DeserializeOwned>(self, kind: &str, table: &str) -> Result<Option<T>> {
        self.0.store.get(&format!("{kind}{table}"))
    }

    pub fn capture(self) -> Result<Option<Capture>> {
        self.0.store.get(CAPTURE_ENTRY)
    }

    pub async fn put_capture(self, capture: &Capture) -> Result<()> {
        self.0.store.put(CAPTURE_ENTRY, capture).await
    }

    /// Removes all entries. A new id takes the capture's place, so that its offsets, which stay, no longer count.
    pub async fn clear(self) -> Result<()> {
        self.put_capture(&Capture { id: Uuid::new_v4().to_string(), ..Capture::default() }).await?;
        for kind in [GAP, ORDER, REPAIR, CUT] {
            self.0.store.remove_all(kind).await?;
        }
        Ok(())
    }

    /// Returns the open gaps, each with its table.
    pub fn gaps(self) -> Result<Vec<(String, Gap)>> {
        let mut gaps =
            Vec::from_iter(self.0.store.entries::<TableGap>(GAP)?.into_iter().map(|(_, one)| (one.table, one.gap)));
        gaps.sort_by(|(table, gap), (other_table, other)| {
            (table, gap.noticed_ms).cmp(&(other_table, other.noticed_ms))
        });
        Ok(gaps)
    }

    /// Stores a gap. It takes the place of an earlier one with the same cause.
    pub async fn open_gap(self, table: &str, gap: Gap) -> Result<()> {
        let key = format!("{GAP}{:016x}", xxh3_64(format!("{table}\0{}", gap.cause).as_bytes()));
        self.0.store.put(&key, &TableGap { table: table.to_owned(), gap }).await
    }

    /// Closes the gaps that have these ids, and returns how many were open.
    pub async fn close_gaps(self, ids: &[String]) -> Result<usize> {
        let mut open = self.0.store.entries::<TableGap>(GAP)?;
        open.retain(|(_, one)| ids.contains(&one.gap.id));
        for (key, _) in &open {
            self.remove(key).await?;
        }
        Ok(open.len())
    }

    /// Returns the last backfill that a user has asked for.
    pub fn order(self, table: &str) -> Result<Option<BackfillOrder>> {
        self.of_table(ORDER, table)
    }

    pub async fn put_order(self, table: &str, order: &BackfillOrder) -> Result<()> {
        self.0.store.put(&format!("{ORDER}{table}"), order).await
    }

    /// Returns the first repair that waits and has not been taken, with its key for [`Entries::remove`].
    pub fn next_repair(self, is_taken: impl Fn(&String) -> bool) -> Result<Option<(String, Repair)>> {
        let Some(key) = self.0.store.keys(REPAIR).into_iter().find(|key| !is_taken(key)) else { return Ok(None) };
        Ok(self.0.store.get(&key)?.map(|repair| (key, repair)))
    }

    pub fn count_repairs(self) -> usize {
        self.0.store.keys(REPAIR).len()
    }

    /// `place` orders the repairs that are asked for together.
    pub async fn put_repair(self, place: usize, repair: &Repair) -> Result<()> {
        self.0.store.put(&format!("{REPAIR}{place:08} {}", Uuid::new_v4()), repair).await
    }

    pub async fn remove(self, key: &str) -> Result<()> {
        self.0.store.write(key, Json::Null).await
    }

    pub fn cut(self, table: &str) -> Result<Option<Cut>> {
        self.of_table(CUT, table)
    }

    pub fn has_cuts(self) -> bool {
        !self.0.store.keys(CUT).is_empty()
    }

    pub async fn put_cut(self, table: &str, cut: &Cut) -> Result<()> {
        self.0.store.put(&format!("{CUT}{table}"), cut).await
    }

    pub async fn remove_cuts(self) -> Result<()> {
        self.0.store.remove_all(CUT).await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::connector::SourceOffset;
    use crate::source::log::state::StoredOffsets;

    #[test]
    fn the_stored_offsets_and_entries_are_read_whole() {
        let samples: Json = serde_json::from_str(include_str!("../../../tests/fixtures/log-version-2.json")).unwrap();
        for sample in [&samples["postgres"], &samples["mysql"]] {
            let entries = sample["entries"].as_object().unwrap();
            let capture = Capture::deserialize(&entries[CAPTURE_ENTRY]).unwrap();
            let (_, gap) = entries.iter().find(|(key, _)| key.starts_with(GAP)).unwrap();
            assert_eq!(
                [json!(capture), json!(TableGap::deserialize(gap).unwrap())],
                [entries[CAPTURE_ENTRY].clone(), gap.clone()]
            );

            let offset =
                |one: &Json| SourceOffset { partition: one["partition"].clone(), value: one["offset"].clone() };
            let offsets = Vec::from_iter(sample["offsets"].as_array().unwrap().iter().map(offset));
            let StoredOffsets { published, tables } = StoredOffsets::read(&offsets, &capture.id).unwrap();
            let mut written = Vec::from_iter(tables.iter().map(|(table, state)| state.to_offset(table)));
            written.push(published.unwrap().to_offset());
            assert!(written.len() == offsets.len() && written.iter().all(|one| offsets.contains(one)), "{written:?}");
        }
    }
}
