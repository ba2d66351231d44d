//! What Kafka holds about a table, written in the same transaction as its records.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::backfill::Progress;
use crate::connector::{FormatVersion, Offset, Result};
use crate::sql::{Dialect, PublishingLayout, Settlement, Sql, TableName};

const PARTITION_KEY: &str = "publishing.table";
const VERSION: FormatVersion = FormatVersion::FIRST;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The capture that the rest speaks of. Another database's rows must never be settled by it.
    pub capture: String,
    /// Under load balancing, each task has a receipt of its own.
    pub share: usize,
    /// One entry for each batch, since merging them would give old sequence numbers a newer time.
    pub unsettled: Vec<Published>,
    pub backfill: Vec<Progress>,
}

impl Receipt {
    /// Those of every task that has published from the table.
    pub fn all_of(offsets: &[Offset], publishing: &TableName) -> Result<Vec<Self>> {
        let own = offsets.iter().filter(|offset| offset.partition[PARTITION_KEY] == publishing.to_string());
        own.map(|offset| VERSION.open(format_args!("the stored offset of {publishing}"), &offset.value)).collect()
    }

    pub fn to_offset(&self, publishing: &TableName) -> Offset {
        Offset {
            partition: json!({PARTITION_KEY: publishing.to_string(), "share": self.share}),
            value: VERSION.mark(self),
        }
    }
}

/// Exactly the rows of one batch. A gap between them may be a transaction that commits late.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Published {
    #[serde(with = "deltas")]
    pub runs: Vec<RangeInclusive<i64>>,
    /// The latest `ADB_TIMESTAMP` among them, in microseconds. A later row with the same number is another row.
    pub latest: i64,
}

impl Published {
    /// Sequence numbers come in rising order.
    pub fn add(&mut self, sequence: i64, staged_at: i64) {
        self.latest = if self.runs.is_empty() { staged_at } else { self.latest.max(staged_at) };
        match self.runs.last_mut() {
            Some(run) if run.end().checked_add(1) == Some(sequence) => *run = *run.start()..=sequence,
            _ => self.runs.push(sequence..=sequence),
        }
    }

    /// If the row is one of these, the last number of its run.
    pub fn end_of_run_with(&self, sequence: i64, staged_at: i64) -> Option<i64> {
        let run = self.runs.get(self.runs.partition_point(|run| *run.end() < sequence))?;
        (staged_at <= self.latest && run.contains(&sequence)).then_some(*run.end())
    }

    pub fn settling(&self, dialect: &dyn Dialect, layout: &PublishingLayout, how: Settlement) -> Vec<Sql> {
        if self.runs.is_empty() { Vec::new() } else { dialect.capture().settle(layout, &self.runs, self.latest, how) }
    }

    pub fn row_count(&self) -> usize {
        self.runs.iter().map(|run| run.end().abs_diff(*run.start()) as usize + 1).sum()
    }
}

/// The bounds of the runs, each as its distance from the one before: `5..=9, 12..=12` is `[5, 4, 3, 0]`.
mod deltas {
    use std::ops::RangeInclusive;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(runs: &[RangeInclusive<i64>], serializer: S) -> Result<S::Ok, S::Error> {
        let bounds = runs.iter().flat_map(|run| [*run.start(), *run.end()]);
        serializer.collect_seq(bounds.scan(0, |last, bound| Some(bound.wrapping_sub(std::mem::replace(last, bound)))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<RangeInclusive<i64>>, D::Error> {
        let mut bounds = Vec::<i64>::deserialize(deserializer)?;
        (1..bounds.len()).for_each(|index| bounds[index] = bounds[index].wrapping_add(bounds[index - 1]));
        match bounds.as_chunks() {
            (pairs, []) => Ok(pairs.iter().map(|[first, last]| *first..=*last).collect()),
            _ => Err(serde::de::Error::custom("a run has no end")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Published {
        let mut published = Published::default();
        [(5, 70), (6, 90), (7, 60), (12, 80)].into_iter().for_each(|(sequence, at)| published.add(sequence, at));
        published
    }

    #[test]
    fn a_gap_and_a_reused_number_are_not_published() {
        let published = sample();
        assert_eq!(published.end_of_run_with(6, 90), Some(7));
        assert_eq!(published.end_of_run_with(8, 50), None);
        assert_eq!(published.end_of_run_with(6, 91), None);
    }

    #[test]
    fn the_stored_form_is_exact() {
        let stored = json!({"runs": [5, 2, 5, 0], "latest": 90});
        assert_eq!(json!(sample()), stored);
        assert_eq!(Published::deserialize(stored).unwrap(), sample());
    }
}
