//! Decides where a sink goes on in a partition, from what it has stored and what Kafka holds now. It does no I/O.
//!
//! The proof that a partition is still the one that was read is the last record that was read from it. Where that
//! record is gone for an ordinary reason, such as retention, the topic's id is relied on instead.

use crate::connector::{Bookmark, PartitionContext, RecordFingerprint, StartPosition, TopicPartition};

/// All that is known of one partition when a sink takes it: what the sink has stored, and what Kafka holds.
pub struct Evidence {
    pub partition: TopicPartition,
    pub topic_id: String,
    pub partition_context: PartitionContext,
    pub bookmark: Option<Bookmark>,
    /// The group's offset, if somebody else has set it.
    pub chosen_offset: Option<i64>,
    /// Whether the group has an offset that the sink itself once committed.
    pub has_own_group_offset: bool,
    pub earliest: i64,
    pub end: i64,
    /// Whether a sink that has no offset here skips what the partition holds.
    pub starts_at_end: bool,
    /// The first record at or after the offset of the bookmark's last record.
    pub found: Option<RecordFingerprint>,
    /// Whether there is a record between the last one read and the sink's position, where the sink had seen only
    /// transactions' markers and aborted records.
    pub hides_record: bool,
    /// The partition's first record. It is looked up only if the topic's id has changed.
    pub first: Option<RecordFingerprint>,
    /// This is `false` only if the topic is known not to be compacted.
    pub may_be_compacted: bool,
    /// The offset at which an earlier attempt has refused to go on.
    pub held_at: Option<i64>,
}

/// What a sink does with a partition that it is assigned.
#[derive(Debug, PartialEq)]
pub enum Decision {
    Resume(StartPosition),
    /// The topic was deleted and created again, and holds only newer records.
    StartAnew,
    Stop(Discontinuity),
}

/// Why the sink cannot go on by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Discontinuity {
    /// Records that the sink has not read are deleted.
    Expired,
    /// Records that the sink has read are gone, and others may have their offsets.
    WentBack,
    /// The topic has another id, and may hold records that are applied already, at other offsets.
    MayBeCopy,
}

impl Evidence {
    /// Returns the offset at which the sink would go on.
    pub fn position(&self) -> i64 {
        self.chosen_offset.or(self.bookmark.as_ref().map(|bookmark| bookmark.floor)).unwrap_or(if self.starts_at_end {
            self.end
        } else {
            self.earliest
        })
    }

    /// Returns the last record that was read, unless an operator has chosen another offset.
    pub fn last_read(&self) -> Option<RecordFingerprint> {
        self.bookmark.as_ref().filter(|_| self.chosen_offset.is_none())?.last_read
    }

    pub fn has_other_id(&self) -> bool {
        self.bookmark.as_ref().is_some_and(|bookmark| bookmark.topic_id != self.topic_id)
    }

    pub fn decide(&self) -> Decision {
        let (position, is_held) = (self.position(), self.held_at == Some(self.position()));
        let resume = |start, ceiling| {
            if position < self.earliest {
                Decision::Stop(Discontinuity::Expired)
            } else if ceiling > self.end {
                Decision::Stop(Discontinuity::WentBack)
            } else {
                Decision::Resume(start)
            }
        };
        let bookmark = match (&self.bookmark, self.chosen_offset) {
            (_, Some(_)) if is_held => return Decision::Stop(Discontinuity::WentBack),
            (_, Some(offset)) => return resume(StartPosition::Exactly(offset), offset),
            (None, None) => return Decision::Resume(StartPosition::StoredOr(position)),
            (Some(bookmark), None) => bookmark,
        };
        let is_proved = bookmark.last_read.is_some_and(|last| self.proves(last));
        if !self.has_other_id() {
            if !is_proved && (is_held || bookmark.last_read.is_some_and(|last| self.contradicts(last))) {
                return Decision::Stop(Discontinuity::WentBack);
            }
            return resume(StartPosition::StoredFor(bookmark.topic_id.clone()), bookmark.ceiling);
        }
        if is_proved {
            return resume(StartPosition::StoredFor(bookmark.topic_id.clone()), bookmark.ceiling);
        }
        if is_held || bookmark.has_older_offsets || self.may_be_copy(bookmark) {
            return Decision::Stop(Discontinuity::MayBeCopy);
        }
        Decision::StartAnew
    }

    /// Returns whether the partition still holds `last`, with no unread record between it and the sink's position.
    pub fn proves(&self, last: RecordFingerprint) -> bool {
        self.found == Some(last) && !self.hides_record
    }

    /// Returns whether a lack of proof has another reason than retention or compaction.
    pub fn contradicts(&self, last: RecordFingerprint) -> bool {
        let is_replaced = self.found.is_some_and(|found| found.offset == last.offset);
        is_replaced
            || self.hides_record
            || last.offset >= self.end
            || last.offset >= self.earliest && !self.may_be_compacted
    }

    /// Returns whether the new topic may be a copy of the old one. A mirror keeps the records' timestamps, which are
    /// used only to stop, never to skip a record.
    fn may_be_copy(&self, bookmark: &Bookmark) -> bool {
        let has_moved = bookmark.partition_context.is_some_and(|then| then.cluster != self.partition_context.cluster);
        let is_old = |first: RecordFingerprint, last: RecordFingerprint| {
            first.timestamp_ms < last.timestamp_ms
                || (first.timestamp_ms, first.digest) == (last.timestamp_ms, last.digest)
        };
        match bookmark.last_read {
            _ if bookmark.ceiling == 0 => false,
            Some(last) => has_moved || self.found == Some(last) || self.first.is_some_and(|first| is_old(first, last)),
            // Kafka deletes a group's offsets with their topic.
            None => has_moved || self.has_own_group_offset,
        }
    }

    /// Says what has happened, and names the commands that accept the loss or the repeat.
    pub fn explain(&self, connector: &str, cause: Discontinuity) -> String {
        let Self { partition, earliest, end, .. } = self;
        let TopicPartition { topic, number } = partition;
        let (position, seek) = (self.position(), format!("rowferry connectors seek {connector} --topic {topic}"));
        match cause {
            Discontinuity::Expired => format!(
                "{partition} holds offsets {earliest} to {end}, but this sink stands at {position}, so records are lost to it. \
                 To go on without them, run `{seek} --partition {number} --to start`, and then `rowferry verify --repair`"
            ),
            Discontinuity::WentBack => format!(
                "{partition} no longer holds the records that this sink has read up to offset {position}, as after a restore \
                 of a broker or an unclean election, and newer records may have their offsets. To apply the partition again, \
                 run `{seek} --partition {number} --to start`; to skip what it holds, use `--to end`, or give an offset. \
                 Then run `rowferry verify --repair`"
            ),
            Discontinuity::MayBeCopy => format!(
                "the topic {topic} is not the one that this sink has read, and may be a copy of it with other offsets, as \
                 after a failover to a mirror. To apply the whole topic, run `{seek} --to start`. If the consumer group's \
                 offsets were carried over, `--to group` goes on from those"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: PartitionContext = PartitionContext { cluster: 1, partition_count: 1, destination: 1 };
    const LAST: RecordFingerprint = RecordFingerprint { offset: 99, timestamp_ms: 500, digest: 7 };

    fn as_stored() -> Decision {
        Decision::Resume(StartPosition::StoredFor("a".into()))
    }

    /// The sink has applied 100 of 200 records, and then `change` has happened.
    fn after(change: impl FnOnce(&mut Evidence)) -> Decision {
        let mut evidence = Evidence {
            partition: TopicPartition { topic: "t".into(), number: 0 },
            topic_id: "a".into(),
            partition_context: HERE,
            bookmark: Some(Bookmark {
                topic_id: "a".into(),
                floor: 100,
                ceiling: 100,
                last_read: Some(LAST),
                partition_context: Some(HERE),
                has_older_offsets: false,
            }),
            chosen_offset: None,
            has_own_group_offset: true,
            earliest: 0,
            end: 200,
            starts_at_end: false,
            found: Some(LAST),
            hides_record: false,
            first: None,
            may_be_compacted: false,
            held_at: None,
        };
        change(&mut evidence);
        evidence.decide()
    }

    fn bookmark(evidence: &mut Evidence) -> &mut Bookmark {
        evidence.bookmark.as_mut().unwrap()
    }

    #[test]
    fn retention_and_compaction_behind_the_sink_are_no_break() {
        assert_eq!(after(|_| {}), as_stored());
        assert_eq!(after(|it| (it.earliest, it.found) = (100, None)), as_stored());
        assert_eq!(
            after(|it| (it.may_be_compacted, it.found) = (true, Some(RecordFingerprint { offset: 120, ..LAST }))),
            as_stored()
        );
        assert_eq!(after(|it| (it.earliest, it.found) = (101, None)), Decision::Stop(Discontinuity::Expired));
    }

    #[test]
    fn a_partition_that_went_back_stops_the_sink_however_far_it_has_grown_since() {
        let stop = Decision::Stop(Discontinuity::WentBack);
        assert_eq!(after(|it| (it.end, it.found) = (50, None)), stop);
        assert_eq!(
            after(|it| (it.may_be_compacted, it.found) = (true, Some(RecordFingerprint { digest: 8, ..LAST }))),
            stop
        );
        assert_eq!(after(|it| it.found = Some(RecordFingerprint { offset: 100, ..LAST })), stop);
        assert_eq!(after(|it| (it.end, bookmark(it).ceiling) = (110, 120)), stop);
        assert_eq!(after(|it| (it.hides_record, bookmark(it).floor) = (true, 101)), stop);
        assert_eq!(after(|it| (it.held_at, it.found, bookmark(it).last_read) = (Some(100), None, None)), stop);
        assert_eq!(after(|it| (it.held_at, it.chosen_offset) = (Some(150), Some(150))), stop);
    }

    #[test]
    fn a_hold_gives_way_to_proof_and_to_an_operator() {
        assert_eq!(after(|it| it.held_at = Some(100)), as_stored());
        assert_eq!(
            after(|it| (it.held_at, it.found, it.chosen_offset) = (Some(100), None, Some(40))),
            Decision::Resume(StartPosition::Exactly(40))
        );
    }

    #[test]
    fn a_topic_with_another_id_is_the_same_or_new_or_in_doubt() {
        let replaced = |change: fn(&mut Evidence)| {
            after(|it| {
                (it.topic_id, it.found) = ("b".into(), None);
                it.first = Some(RecordFingerprint { offset: 0, timestamp_ms: 600, digest: 1 });
                change(it);
            })
        };
        let doubt = Decision::Stop(Discontinuity::MayBeCopy);
        assert_eq!(replaced(|it| it.found = Some(LAST)), as_stored());
        assert_eq!(replaced(|_| {}), Decision::StartAnew);
        assert_eq!(replaced(|it| (it.found, it.hides_record) = (Some(LAST), true)), doubt);
        assert_eq!(replaced(|it| it.first = Some(RecordFingerprint { timestamp_ms: 499, ..LAST })), doubt);
        assert_eq!(replaced(|it| it.first = Some(RecordFingerprint { offset: 0, ..LAST })), doubt);
        assert_eq!(replaced(|it| (it.first, it.partition_context.cluster) = (None, 2)), doubt);
        assert_eq!(replaced(|it| bookmark(it).has_older_offsets = true), doubt);
        assert_eq!(replaced(|it| bookmark(it).last_read = None), doubt);
        assert_eq!(
            replaced(|it| (it.has_own_group_offset, bookmark(it).last_read) = (false, None)),
            Decision::StartAnew
        );
    }
}
