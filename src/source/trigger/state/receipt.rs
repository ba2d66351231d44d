//! Defines the receipt, which is a table's offset. Kafka gets it in the same transaction as the table's records.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::stamp::Stamp;
use crate::connector::{FormatVersion, Result, SourceOffset};
use crate::source::table::backfill_progress::BackfillProgress;
use crate::sql::{RowId, RowRun, TableName};

const PARTITION_KEY: &str = "publishing.table";
const VERSION: FormatVersion = FormatVersion(2);

/// Tells a new task which staged rows Kafka already has, and how far the backfill has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The id of the capture that the receipt is about. Another database's rows must never be settled by it.
    pub capture: String,
    /// Under load balancing, each task has a receipt of its own.
    pub share: usize,
    /// How many batches of staged rows this share has published. It is 0 if there is no checkpoint to compare with.
    #[serde(default)]
    pub batches: i64,
    /// The rows of the last of those batches, one entry for each, which may not have been settled yet.
    pub unsettled: Vec<PublishedRows>,
    pub backfill: Vec<BackfillProgress>,
}

impl Receipt {
    /// Returns the receipts of every task that has published from the table.
    pub fn all_of(offsets: &[SourceOffset], publishing: &TableName) -> Result<Vec<Self>> {
        let own = offsets.iter().filter(|offset| offset.partition[PARTITION_KEY] == publishing.to_string());
        own.map(|offset| VERSION.open(format_args!("the stored offset of {publishing}"), &offset.value)).collect()
    }

    /// Returns whether any task has published from the capture with this id.
    pub fn exists_for(offsets: &[SourceOffset], publishing: &TableName, capture: &str) -> Result<bool> {
        Ok(Self::all_of(offsets, publishing)?.iter().any(|receipt| receipt.capture == capture))
    }

    /// Returns the names of the publishing tables that have a receipt.
    pub fn publishing_tables(offsets: &[SourceOffset]) -> BTreeSet<&str> {
        offsets.iter().filter_map(|offset| offset.partition[PARTITION_KEY].as_str()).collect()
    }

    pub fn to_offset(&self, publishing: &TableName) -> SourceOffset {
        SourceOffset {
            partition: json!({PARTITION_KEY: publishing.to_string(), "share": self.share}),
            value: VERSION.mark(self),
        }
    }
}

/// Lists exactly the rows of one batch. A number that is missing between them may be of a transaction that commits
/// late.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StoredRuns", into = "StoredRuns")]
pub struct PublishedRows {
    /// The runs are in the order of their ids.
    pub runs: Vec<RowRun>,
    /// The `ADB_TIMESTAMP` of the last row, in microseconds. It is only compared for equality, to tell that row from
    /// another with the same number.
    pub last_stamp: Option<i64>,
    /// Format 1 had this time in place of `last_stamp`. No row that was staged later is one of these rows.
    pub latest: Option<i64>,
    /// The count is 0 in a receipt of format 1.
    pub row_count: usize,
}

impl PublishedRows {
    /// Adds a row; rows must come in the order of their ids. A transaction's rows all show at once, so if
    /// `leaves_none_out` says that every waiting row is being added, one run takes them across the holes in their
    /// numbers.
    pub fn add(&mut self, Stamp { id, staged_at }: Stamp, leaves_none_out: bool) {
        self.last_stamp = Some(staged_at);
        self.row_count += 1;
        let follows = |run: &RowRun| match id.transaction {
            0 => run.last.checked_add(1) == Some(id.sequence),
            _ => leaves_none_out,
        };
        match self.runs.last_mut() {
            Some(run) if run.transaction == id.transaction && follows(run) => run.last = id.sequence,
            _ => self.runs.push(RowRun::of(id)),
        }
    }

    pub fn run_with(&self, id: RowId) -> Option<&RowRun> {
        self.runs.get(self.runs.partition_point(|run| run.end() < id)).filter(|run| run.contains(id))
    }

    /// Returns the last row, if it can be recognised.
    pub fn last_row(&self) -> Option<Stamp> {
        Some(Stamp { id: self.runs.last()?.end(), staged_at: self.last_stamp? })
    }

    /// Returns the room that the rows take in a receipt, in runs of consecutive numbers. A run of a transaction counts
    /// as three.
    pub fn size(&self) -> usize {
        let has_transactions = self.runs.last().is_some_and(|run| run.transaction != 0);
        self.runs.len() * if has_transactions { 3 } else { 1 }
    }
}

/// The stored form of [`PublishedRows`]. Each number is stored as its distance from the one before: the runs 5 to 9 and
/// 12 to 12 are `[5, 4, 3, 0]`.
#[derive(Serialize, Deserialize)]
struct StoredRuns {
    runs: Vec<i64>,
    /// The transaction of each run. It is empty if all are 0.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    transactions: Vec<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_stamp: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    latest: Option<i64>,
    #[serde(default)]
    rows: usize,
}

fn to_distances(numbers: impl Iterator<Item = i64>) -> Vec<i64> {
    numbers.scan(0, |last, number| Some(number.wrapping_sub(std::mem::replace(last, number)))).collect()
}

fn from_distances(mut numbers: Vec<i64>) -> Vec<i64> {
    for index in 1..numbers.len() {
        numbers[index] = numbers[index].wrapping_add(numbers[index - 1]);
    }
    numbers
}

impl From<PublishedRows> for StoredRuns {
    fn from(PublishedRows { runs, last_stamp, latest, row_count: rows }: PublishedRows) -> Self {
        let mut transactions = to_distances(runs.iter().map(|run| run.transaction));
        if transactions.iter().all(|distance| *distance == 0) {
            transactions.clear();
        }
        let runs = to_distances(runs.iter().flat_map(|run| [run.first, run.last]));
        Self { runs, transactions, last_stamp, latest, rows }
    }
}

impl TryFrom<StoredRuns> for PublishedRows {
    type Error = &'static str;

    fn try_from(StoredRuns { runs, transactions, last_stamp, latest, rows }: StoredRuns) -> Result<Self, Self::Error> {
        let (bounds, transactions) = (from_distances(runs), from_distances(transactions));
        let (pairs, []) = bounds.as_chunks() else { return Err("a run has no end") };
        if !transactions.is_empty() && transactions.len() != pairs.len() {
            return Err("a run has no transaction");
        }
        let transactions = transactions.into_iter().chain(std::iter::repeat(0));
        let runs =
            pairs.iter().zip(transactions).map(|(&[first, last], transaction)| RowRun { transaction, first, last });
        Ok(Self { runs: runs.collect(), last_stamp, latest, row_count: rows })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::fuzzer::check_property;

    fn of(rows: &[(i64, i64)], leaves_none_out: bool) -> PublishedRows {
        let mut published = PublishedRows::default();
        for &(sequence, transaction) in rows {
            published.add(Stamp { id: RowId { sequence, transaction }, staged_at: 80 }, leaves_none_out);
        }
        published
    }

    fn has(published: &PublishedRows, sequence: i64, transaction: i64) -> bool {
        published.run_with(RowId { sequence, transaction }).is_some()
    }

    #[test]
    fn a_hole_in_a_sequences_numbers_is_not_published() {
        let published = of(&[(5, 0), (6, 0), (7, 0), (12, 0)], true);
        assert_eq!([4, 5, 7, 8, 12].map(|sequence| has(&published, sequence, 0)), [false, true, true, false, true]);
    }

    #[test]
    fn a_late_transaction_is_not_published_even_with_the_same_number() {
        let published = of(&[(100, 7), (300, 7), (300, 9), (500, 7)], true);
        assert!(has(&published, 300, 7) && has(&published, 300, 9) && has(&published, 500, 7));
        assert!(!has(&published, 200, 8) && !has(&published, 300, 8) && !has(&published, 100, 6));
    }

    #[test]
    fn a_row_of_another_share_is_not_published_with_its_transaction() {
        assert!(!has(&of(&[(100, 7), (300, 7)], false), 200, 7));
    }

    #[test]
    fn the_stored_form_is_exact() {
        for (published, stored) in [
            (of(&[(5, 0), (6, 0), (12, 0)], true), json!({"runs": [5, 1, 6, 0], "last_stamp": 80, "rows": 3})),
            (
                of(&[(5, 9), (70, 9), (90, 8)], true),
                json!({"runs": [5, 65, 20, 0], "transactions": [9, -1], "last_stamp": 80, "rows": 3}),
            ),
            (
                PublishedRows { last_stamp: None, latest: Some(90), ..of(&[(5, 0)], true) },
                json!({"runs": [5, 0], "latest": 90, "rows": 1}),
            ),
        ] {
            assert_eq!(json!(published), stored);
            assert_eq!(PublishedRows::deserialize(stored).unwrap(), published);
        }
    }

    fn publishing() -> TableName {
        TableName { schema: None, name: "p_orders".to_owned() }
    }

    /// A row's sequence number and its transaction.
    type Id = (i64, i64);

    /// Returns the rows that a table will ever have, and those that one share has read. The others belong to other
    /// shares, or to transactions that commit late.
    fn random_rows(random: &mut Rng, leaves_none_out: bool) -> (BTreeSet<Id>, Vec<Id>) {
        let (lowest, has_transactions) = ([1, i64::MIN, i64::MAX - 60][random.usize(..3)], random.bool());
        let all: BTreeSet<Id> = (0..random.usize(..60))
            .map(|_| (lowest + random.i64(0..=60), if has_transactions { random.i64(1..5) } else { 0 }))
            .collect();
        let late = random.i64(1..5);
        let is_read = |&(_, transaction): &Id| match has_transactions && leaves_none_out {
            true => transaction != late,
            false => random.u8(..4) > 0,
        };
        let read = all.iter().copied().filter(is_read).collect();
        (all, read)
    }

    #[test]
    fn runs_hold_exactly_the_rows_that_were_added() {
        check_property(|random| {
            let leaves_none_out = random.bool();
            let (all, read) = random_rows(random, leaves_none_out);
            let published = of(&read, leaves_none_out);
            let held = all.into_iter().filter(|&(sequence, transaction)| has(&published, sequence, transaction));
            assert_eq!(held.collect::<Vec<_>>(), read);
            assert_eq!(published.row_count, read.len());
            assert_eq!(published.last_row().map(|last| (last.id.sequence, last.id.transaction)), read.last().copied());
        });
    }

    #[test]
    fn a_receipt_reads_back_from_its_offset() {
        check_property(|random| {
            let unsettled = (0..random.usize(..4)).map(|_| of(&random_rows(random, true).1, true)).collect();
            let (share, batches) = (random.usize(..64), random.i64(0..));
            let receipt = Receipt { capture: "c".to_owned(), share, batches, unsettled, backfill: Vec::new() };
            let mut offset = receipt.to_offset(&publishing());
            offset.value = serde_json::from_str(&offset.value.to_string()).unwrap();
            let offsets = [receipt.to_offset(&publishing().sibling("p_other")), offset];
            let [read] = &Receipt::all_of(&offsets, &publishing()).unwrap()[..] else { panic!("not one receipt") };
            assert_eq!((&*read.capture, read.share, read.batches), ("c", share, batches));
            assert_eq!(read.unsettled, receipt.unsettled);
        });
    }

    fn open(value: serde_json::Value) -> Result<Vec<Receipt>> {
        let partition = json!({"publishing.table": "p_orders", "share": 0});
        Receipt::all_of(&[SourceOffset { partition, value }], &publishing())
    }

    #[test]
    fn a_receipt_of_format_1_has_no_counts_and_no_last_row() {
        let stored =
            json!({"capture": "c", "share": 0, "unsettled": [{"runs": [5, 4, 3, 0], "latest": 90}], "backfill": []});
        let receipt = open(stored).unwrap().remove(0);
        let rows = &receipt.unsettled[0];
        assert_eq!((receipt.batches, rows.row_count, rows.latest), (0, 0, Some(90)));
        assert_eq!([5, 9, 10, 12].map(|sequence| has(rows, sequence, 0)), [true, true, false, true]);
        assert!(rows.last_row().is_none());
    }

    #[test]
    fn a_newer_or_damaged_receipt_is_refused() {
        assert!(open(json!({"format_version": 3})).unwrap_err().message.contains("newer"));
        for rows in [json!({"runs": [5]}), json!({"runs": [5, 0, 2, 0], "transactions": [7]})] {
            let error = open(json!({"capture": "c", "share": 0, "unsettled": [rows], "backfill": []})).unwrap_err();
            assert!(error.message.contains("a run has no"), "{error}");
        }
    }
}
