//! The traits that a connector implements, and the classes of error. Nothing here knows Kafka's client or a database.
//!
//! To write a source, start with [`SourceConnector`] and [`SourceTask`]; to write a sink, with [`SinkConnector`] and
//! [`SinkTask`]. A [`ConnectorPlugin`] gives either one its `connector.class`. The other traits are optional
//! capabilities, or services that the worker provides.
//!
//! Recovery has one path. After any error the worker drops the task and starts a new one, which finds its place again
//! from what was stored durably. A transient error is retried with back-off; any other marks the task as failed, and is
//! retried each minute. A task can also be dropped, or its process killed, in the middle of any call, so nothing may
//! depend on an orderly stop.

mod bookmark;
mod capabilities;
mod context;
mod counters;
mod dead_letters;
mod errant;
mod error;
mod format;
mod gap;
mod sink;
mod sink_record;
mod source;
mod store;
mod tables;
mod topic_name;

use std::sync::Arc;

pub use bookmark::{Bookmark, PartitionContext, RecordFingerprint};
pub use capabilities::{
    Backlog, CaptureAdmin, DatabaseChecks, LogBacklog, PublishedChild, PurgeOutcome, SourcePreview, UnpublishedRead,
};
pub use context::{IdleWatch, TaskContext, TaskReporter};
pub use counters::{CounterOutcome, CounterUsage, SourceCounter};
pub use dead_letters::{
    ActionOutcome, CauseGroup, DeadLetter, DeadLetterAdmin, DeadLetterDetail, DeadLetterFilter, DeadLetterState,
    ReplayFailure, ReplayRequest,
};
pub use errant::{ErrantRecord, ErrantRecordReporter, ErrorTolerance, MAX_ERROR_CHARACTERS};
pub use error::{Error, ErrorClass, Fault, Result};
pub use format::FormatVersion;
pub use gap::Gap;
pub use sink::{
    DeadLetterStore, OutgoingRecord, RecordReading, SinkConnector, SinkHost, SinkOptions, SinkTask, StoredOffsets,
    TargetReader,
};
pub use sink_record::{
    AssignedPartition, DecodedRecord, SinkBatch, SinkRecord, StartPosition, TopicPartition, TransactionEnd,
};
pub use source::{SourceBatch, SourceConnector, SourceTables, SourceTask, TransactionPart, idle_pause};
pub use store::{MemoryStore, SourceOffset, SourceStore};
pub use tables::{
    BarrierProgress, Comparison, ComparisonRules, Mismatch, MismatchKind, OpenDeadLetter, ReceivedRecord, RowKey,
    SourceRows, SourceTable, TargetRows,
};
pub use topic_name::{MAX_TOPIC_NAME_LENGTH, TopicName, check_topic_name, is_topic_character};

use crate::config::Reader;

/// A kind of connector that `connector.class` can name.
#[derive(Clone, Copy, Debug)]
pub struct ConnectorPlugin {
    pub class: &'static str,
    pub direction: Direction,
    /// Reads the connector's own settings, with no I/O. Problems go to the reader.
    pub configure: fn(&mut Reader) -> Option<Connector>,
}

/// Whether a connector carries records into Kafka or out of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Source,
    Sink,
}

/// A connector whose settings are valid. Making one does no I/O, so the worker makes them freely.
#[derive(Clone)]
pub enum Connector {
    Source(Arc<dyn SourceConnector>),
    Sink(Arc<dyn SinkConnector>),
}

impl Connector {
    pub fn checks(&self) -> Option<&dyn DatabaseChecks> {
        match self {
            Self::Source(source) => source.checks(),
            Self::Sink(sink) => sink.checks(),
        }
    }

    pub fn preview(&self) -> Option<&dyn SourcePreview> {
        match self {
            Self::Source(source) => source.preview(),
            Self::Sink(_) => None,
        }
    }

    pub fn captures(&self) -> Option<&dyn CaptureAdmin> {
        match self {
            Self::Source(source) => source.captures(),
            Self::Sink(_) => None,
        }
    }
}
