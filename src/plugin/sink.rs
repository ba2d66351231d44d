//! The trait that a user's sink implements, and the records that it gets.

use std::fmt;
use std::sync::Arc;

use super::{Error, Task, Value};

/// Writes records somewhere. Its methods may block, but should return within seconds.
///
/// The worker commits a record's offset only after a [`Sink::flush`] that followed it. After any error, crash or
/// rebalance the sink is dropped without a flush, and another is opened at the committed offsets. So each record is
/// written at least once, and a sink that remembers each partition's last [`Record::position`] can skip the repeats.
pub trait Sink: Sized + Send + 'static {
    /// What `connector.class` calls it.
    const CLASS: &'static str;
    /// The keys that its config must have, beside those of every sink.
    const SETTINGS: &'static [&'static str];

    fn open(task: &Task) -> Result<Self, Error>;

    /// Takes the next record of its partition. A [`BadRecord`] goes by `errors.tolerance`; any other error fails the task.
    fn write(&mut self, record: &Record) -> Result<(), Error>;

    /// Makes all that was written durable.
    fn flush(&mut self) -> Result<(), Error>;
}

/// The error by which a sink says that the record is at fault, and that it has written nothing of it.
#[derive(Debug)]
pub struct BadRecord(String);

impl BadRecord {
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

impl fmt::Display for BadRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadRecord {}

/// A record, after the connector's converters and transforms.
#[derive(Debug)]
pub struct Record {
    pub(super) topic: Arc<str>,
    pub(super) routed_topic: Arc<str>,
    pub(super) partition: i32,
    pub(super) position: (i64, u32),
    pub(super) timestamp_ms: Option<i64>,
    pub(super) key: Value,
    pub(super) value: Value,
    pub(super) headers: Arc<[crate::record::Header]>,
}

impl Record {
    /// The topic that it was read from.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The topic that a transform has chosen, or else the one that it was read from.
    pub fn routed_topic(&self) -> &str {
        &self.routed_topic
    }

    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Its offset, and its place in a group message, whose members share an offset. It rises within a partition.
    pub fn position(&self) -> (i64, u32) {
        self.position
    }

    pub fn timestamp_ms(&self) -> Option<i64> {
        self.timestamp_ms
    }

    pub fn key(&self) -> &Value {
        &self.key
    }

    /// Null for a delete. Of an envelope, it is the row as it is now.
    pub fn value(&self) -> &Value {
        &self.value
    }

    /// The value of the last header of this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        crate::record::Header::last(&self.headers, name)
    }
}
