//! What is stored about a backfill: the order for it, and how far each bucket of keys has come.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::shard::Buckets;
use crate::record::verbatim::Stored;

/// Names a field of a record: the aliases of the children that lead to it, and then a column's name.
pub type FieldPath = Vec<String>;

/// The latest order to publish a table's existing rows. The offsets say how far the backfill of this id has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BackfillOrder {
    pub id: String,
    /// If any are listed, only rows with a value in one of these fields need publishing.
    pub only: Vec<FieldPath>,
    /// Whether the rows of a table with no key, which cannot be read in chunks, have been copied into its capture at
    /// once.
    pub copied: bool,
    /// Whether a user has asked for the backfill, so that it runs even if the setting `backfill` is false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_requested: bool,
    /// Only rows that meet this condition need publishing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
}

/// The id of an order that another method of capture has carried out.
const CARRIED_OUT: &str = "carried out";

impl BackfillOrder {
    /// Returns an order that leaves nothing to do.
    pub fn carried_out() -> Self {
        Self { id: CARRIED_OUT.to_owned(), copied: true, ..Self::default() }
    }

    /// Returns the order with which another method of capture takes over this unfinished one, from the first row.
    pub fn handed_over(&self) -> Self {
        Self { id: Uuid::new_v4().to_string(), copied: true, ..self.clone() }
    }

    pub fn start_again(&mut self) {
        *self = Self { id: Uuid::new_v4().to_string(), copied: self.copied, ..Self::default() };
    }

    /// Orders every row again. If a user's request is still under way, the new order counts as requested too.
    pub fn widen(&mut self, is_under_way: bool) {
        let is_requested = self.is_requested && is_under_way;
        self.start_again();
        self.is_requested = is_requested;
    }

    /// Orders the rows that have a value in one of the `gained` fields, or every row if `everything` is set. Unless the
    /// earlier order `is_done`, the new one covers its fields too.
    pub fn add_fields(&mut self, gained: Vec<FieldPath>, everything: bool, is_done: bool) {
        let only = match () {
            () if everything => Vec::new(),
            () if is_done => gained,
            () if self.only.is_empty() => Vec::new(),
            () => [self.only.clone(), gained].concat(),
        };
        self.widen(!is_done);
        self.only = only;
    }
}

/// Says how far one backfill has come for some buckets of keys. It is stored in the task's offsets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackfillProgress {
    id: String,
    pub(super) buckets: Buckets,
    /// The count of chunks so far. Of two offsets that cover one bucket, the one with more chunks is the newer.
    pub(super) chunks: u64,
    pub(super) at: BackfillCursor,
}

/// Says where the next chunk starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum BackfillCursor {
    After(Vec<Stored>),
    /// Rows with a null in their key cannot be compared, so they come last and are counted.
    NullKeys(i64),
    Done,
}

impl BackfillProgress {
    /// Returns the newest progress of each `wanted` bucket, from what all tasks, past and present, have `stored`.
    pub fn gather<'a>(id: &str, mut wanted: Buckets, stored: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let mut stored: Vec<&Self> = stored.filter(|progress| progress.id == id).collect();
        stored.sort_by_key(|progress| std::cmp::Reverse(progress.chunks));
        let at = if id == CARRIED_OUT { BackfillCursor::Done } else { BackfillCursor::After(Vec::new()) };
        let start = Self { id: id.to_owned(), buckets: Buckets::ALL, chunks: 0, at };
        let own = stored.into_iter().chain([&start]).filter_map(|progress| {
            let buckets = Buckets(progress.buckets.0 & wanted.0);
            wanted.0 &= !buckets.0;
            (buckets.0 != 0).then(|| Self { buckets, ..progress.clone() })
        });
        own.collect()
    }

    /// Returns what `stored` says about buckets other than `own`.
    pub fn of_others(id: &str, own: Buckets, stored: impl Iterator<Item = Self>) -> Vec<Self> {
        let others = stored
            .filter(|progress| progress.id == id)
            .map(|progress| Self { buckets: Buckets(progress.buckets.0 & !own.0), ..progress });
        others.filter(|progress| progress.buckets.0 != 0).collect()
    }

    pub fn is_done(&self) -> bool {
        self.at == BackfillCursor::Done
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::fuzzer::check_property;
    use crate::source::table::shard::{BUCKETS, Share};

    fn holds(progress: &BackfillProgress, bucket: usize) -> bool {
        progress.buckets.0 >> bucket & 1 == 1
    }

    #[test]
    fn each_bucket_resumes_where_it_stood_however_the_count_of_tasks_changes() {
        check_property(|random| {
            let (mut offsets, mut chunks_read) = (BTreeMap::<usize, Vec<BackfillProgress>>::new(), [0; BUCKETS]);
            for _ in 0..6 {
                let (of, mut covered) = (random.usize(1..8), Vec::new());
                for number in 0..of {
                    let own = Share { number, of }.buckets();
                    let mut progress = BackfillProgress::gather("id", own, offsets.values().flatten());
                    for part in &mut progress {
                        let more = random.u64(..3);
                        for bucket in (0..BUCKETS).filter(|bucket| holds(part, *bucket)) {
                            assert_eq!(part.chunks, chunks_read[bucket]);
                            chunks_read[bucket] += more;
                            covered.push(bucket);
                        }
                        part.chunks += more;
                    }
                    let earlier = offsets.remove(&number).unwrap_or_default();
                    progress.extend(BackfillProgress::of_others("id", own, earlier.into_iter()));
                    offsets.insert(number, progress);
                }
                covered.sort_unstable();
                assert_eq!(covered, Vec::from_iter(0..BUCKETS));
            }
        });
    }

    #[test]
    fn the_progress_of_another_order_does_not_count() {
        let done = [BackfillProgress { id: "old".into(), buckets: Buckets::ALL, chunks: 9, at: BackfillCursor::Done }];
        assert!(BackfillProgress::gather("old", Buckets::ALL, done.iter())[0].is_done());
        assert!(!BackfillProgress::gather("new", Buckets::ALL, done.iter())[0].is_done());
        assert!(BackfillProgress::of_others("new", Buckets(1), done.into_iter()).is_empty());
    }

    fn fields(names: &[&str]) -> Vec<FieldPath> {
        names.iter().map(|name| vec![(*name).to_owned()]).collect()
    }

    #[test]
    fn widening_orders_every_row_and_keeps_a_request_only_while_it_is_under_way() {
        for is_under_way in [false, true] {
            let condition = Some("id > 5".to_owned());
            let mut order =
                BackfillOrder { id: "old".into(), only: fields(&["a"]), copied: true, is_requested: true, condition };
            order.widen(is_under_way);
            assert_ne!(order.id, "old");
            let id = order.id.clone();
            assert_eq!(
                order,
                BackfillOrder { id, copied: true, is_requested: is_under_way, ..BackfillOrder::default() }
            );
        }
    }

    #[test]
    fn a_new_field_never_narrows_a_backfill_that_is_under_way() {
        let after = |earlier: &[&str], everything, is_done| {
            let mut order = BackfillOrder { only: fields(earlier), ..BackfillOrder::default() };
            order.add_fields(fields(&["new"]), everything, is_done);
            order.only
        };
        assert_eq!(after(&[], false, false), fields(&[]));
        assert_eq!(after(&["a"], false, false), fields(&["a", "new"]));
        assert_eq!(after(&["a"], false, true), fields(&["new"]));
        assert_eq!(after(&["a"], true, true), fields(&[]));
    }
}
