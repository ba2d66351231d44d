//! Remembers which rows have been read from a table ahead of the log, so that no older image of them is published.

use std::collections::HashMap;

/// Past this many keys, every row of the table counts as read.
const MAX_KEYS: usize = 100_000;
/// Stands for the offset of a read that has yet to take place.
const NOT_YET_READ: u64 = u64::MAX;

/// Says for each row up to which offset it may show the changes of the log.
pub struct ReadAhead {
    keys: HashMap<Vec<String>, u64>,
    /// The same for the rows whose keys are not known.
    others: u64,
}

impl ReadAhead {
    /// Any row may have been read up to the offset `until`.
    pub fn new(until: u64) -> Self {
        Self { keys: HashMap::new(), others: until }
    }

    /// Notes that a row is going to be read.
    pub fn add(&mut self, key: Vec<String>) {
        if self.keys.len() >= MAX_KEYS {
            *self = Self::new(NOT_YET_READ);
        }
        self.keys.insert(key, NOT_YET_READ);
    }

    /// Whether the row, as it was read, may already show the transaction at `offset`.
    pub fn may_show(&self, offset: u64, key: impl FnOnce() -> Vec<String>) -> bool {
        offset < self.others || !self.keys.is_empty() && self.keys.get(&key()).is_some_and(|until| offset < *until)
    }

    /// Notes that all the rows were read before the offset `last_read`, and forgets the reads that `published` has passed.
    pub fn settle(&mut self, last_read: u64, published: u64) {
        self.others = self.others.min(last_read);
        self.keys.retain(|_, until| {
            *until = last_read.min(*until);
            *until > published
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shows(reads: &ReadAhead, key: usize, offset: u64) -> bool {
        reads.may_show(offset, || vec![key.to_string()])
    }

    #[test]
    fn a_row_counts_as_read_up_to_its_own_read_however_many_others_follow() {
        let mut reads = ReadAhead::new(0);
        reads.add(vec![1.to_string()]);
        assert!(shows(&reads, 1, 900) && !shows(&reads, 2, 5));
        reads.settle(20, 10);
        reads.add(vec![2.to_string()]);
        reads.settle(40, 15);
        assert_eq!(
            [(1, 19), (1, 20), (2, 39), (2, 40)].map(|(key, at)| shows(&reads, key, at)),
            [true, false, true, false]
        );
        reads.settle(40, 20);
        assert_eq!(reads.keys.len(), 1);
    }

    #[test]
    fn after_a_restart_all_rows_count_as_read_up_to_the_stored_offset_only() {
        let mut reads = ReadAhead::new(20);
        reads.add(vec![1.to_string()]);
        reads.settle(40, 15);
        assert_eq!([(2, 19), (2, 20), (1, 20)].map(|(key, at)| shows(&reads, key, at)), [true, false, true]);
    }

    #[test]
    fn rows_that_are_too_many_to_remember_count_as_read_until_the_log_has_passed_their_read() {
        let mut reads = ReadAhead::new(0);
        (0..=MAX_KEYS).for_each(|key| reads.add(vec![key.to_string()]));
        assert!(reads.keys.len() < MAX_KEYS && shows(&reads, 0, 900));
        reads.settle(20, 10);
        reads.settle(40, 15);
        assert!(shows(&reads, 0, 19) && !shows(&reads, 0, 20));
    }
}
