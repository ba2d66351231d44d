//! The partitions and the records that the worker hands to a sink.

use std::fmt;
use std::sync::Arc;

use super::{PartitionContext, RecordFingerprint, Result};
use crate::record::{Header, Value};

/// One partition of one Kafka topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub number: i32,
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.number)
    }
}

/// A partition that a sink task is given, with what it needs to start there.
#[derive(Clone, Debug)]
pub struct AssignedPartition {
    pub partition: TopicPartition,
    /// The topic's id, which changes when the topic is deleted and created again. It is empty if the broker has no ids.
    pub topic_id: String,
    pub start: StartPosition,
    /// The partition's first offset.
    pub earliest: i64,
    /// The present state of the cluster and the topic, for the sink to store in its [`Bookmark`](super::Bookmark).
    pub partition_context: PartitionContext,
    /// True for exactly one of the connector's partitions. Its task does the work that belongs to no partition.
    pub is_first: bool,
}

/// Where the worker has decided that a sink goes on in a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StartPosition {
    /// Start from the sink's stored offset or, if it has none for this topic id, from this offset.
    StoredOr(i64),
    /// Start from the offsets of the bookmark with this topic id. The start must fail if they are gone, or are not the
    /// latest any more.
    StoredFor(String),
    /// Start from this offset, which someone else gave the consumer group, whatever the sink has stored.
    Exactly(i64),
}

/// The records of one call of [`SinkTask::put`](super::SinkTask::put).
#[derive(Debug)]
pub struct SinkBatch {
    pub records: Vec<SinkRecord>,
    /// The next offset after this batch, for each assigned partition. It can be beyond the last record, since
    /// transaction markers take offsets too.
    pub positions: Vec<i64>,
    /// Only a sink that applies whole transactions gets this. Its `positions` hold only in a batch that has one.
    pub end: Option<TransactionEnd>,
}

/// Says that the records so far are whole transactions of their source, so that they may be committed.
#[derive(Debug)]
pub struct TransactionEnd {
    /// Whether Kafka has more whole transactions, which the sink may wait for and commit together with these.
    pub has_more: bool,
    /// As for [`SinkTask::checkpoint`](super::SinkTask::checkpoint).
    pub last_read: Vec<Option<RecordFingerprint>>,
}

/// A record as Kafka holds it, and as it decodes.
#[derive(Clone, Debug)]
pub struct SinkRecord {
    /// The index of the record's partition among those that the task was started with.
    pub partition_index: usize,
    pub offset: i64,
    /// The record's place in its [group](crate::record::group), whose members all have the same offset.
    pub member: Option<u32>,
    pub timestamp_ms: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// Consecutive records with equal headers share one allocation.
    pub headers: Arc<[Header]>,
    /// The record after the converters and the transforms. An error here is always of the record class.
    pub decoded: Result<DecodedRecord>,
}

/// A record's key and value after the converters and the transforms. A null value is a tombstone.
#[derive(Clone, Debug, Default)]
pub struct DecodedRecord {
    pub key: Value,
    pub value: Value,
    /// The topic that names the record's table, where that is not the one it was read from.
    pub routed_to: Option<Arc<str>>,
    /// Whether the record says that its table was emptied. It then has no value.
    pub is_truncation: bool,
}

impl SinkRecord {
    /// Like [`Header::last`], for names that other programs write in a letter case of their own.
    pub fn header_in_any_case(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rfind(|header| header.name.eq_ignore_ascii_case(name.as_bytes()))?.value.as_deref()
    }

    /// Returns roughly the bytes of memory that the record holds.
    pub fn weight(&self) -> usize {
        let length = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        let headers = self.headers.iter().map(|header| size_of::<Header>() + header.name.len() + length(&header.value));
        let decoded = self.decoded.as_ref().map_or(0, |decoded| decoded.key.weight() + decoded.value.weight());
        size_of::<Self>() + length(&self.key) + length(&self.value) + headers.sum::<usize>() + decoded
    }
}
