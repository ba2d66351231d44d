use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Result, TaskContext};
use crate::record::Record;

#[async_trait]
pub trait SourceConnector: Send + Sync {
    /// Starts a task from the offsets that Kafka holds. Every earlier task has been fenced by now.
    async fn start(&self, context: &TaskContext, offsets: Vec<Offset>) -> Result<Box<dyn Source>>;

    /// Cautions for whoever registers the connector. It changes nothing.
    async fn advise(&self) -> Result<Vec<String>>;

    /// Removes what the connector has installed in its source. No task is running.
    async fn purge(&self, context: &TaskContext, force: bool) -> Result<Purged>;

    /// What waits to be published. It works whether or not a task runs.
    async fn backlog(&self) -> Result<Vec<Backlog>>;
}

/// A running source task. Each batch becomes one Kafka transaction, with its offsets.
///
/// Batches commit in order, and `poll` is called again while earlier ones are still on their way.
/// If one fails, no later one commits. No call is cancelled unless the task is being dropped.
#[async_trait]
pub trait Source: Send {
    /// Returns promptly, with the next batch or with nothing.
    async fn poll(&mut self) -> Result<Option<SourceBatch>>;

    /// The oldest batch not yet acknowledged is durable in Kafka.
    async fn committed(&mut self) -> Result<()>;

    /// No poll is coming soon: let go of snapshots and locks, and finish what can be finished.
    async fn rest(&mut self) -> Result<()>;

    /// The longest pause between polls that find nothing.
    fn poll_interval(&self) -> Duration;
}

#[derive(Debug, Default)]
pub struct SourceBatch {
    pub records: Vec<Record>,
    pub offsets: Vec<Offset>,
    /// Whether more is waiting, so that the next poll should not wait for this batch to commit.
    pub is_full: bool,
}

/// Where a source stands in one of its inputs. The latest value for each `partition` is kept.
#[derive(Clone, Debug, PartialEq)]
pub struct Offset {
    pub partition: serde_json::Value,
    pub value: serde_json::Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Backlog {
    pub table: String,
    pub rows_waiting: u64,
    pub oldest_age_ms: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Purged {
    Done,
    /// Unpublished rows would be lost, and the caller did not insist.
    RowsWait {
        count: i64,
        table: String,
    },
}
