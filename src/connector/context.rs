//! What a task knows about itself, and how it reports to its operator.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Gap, Result, SourceStore};

/// What the worker tells a task about itself.
#[derive(Clone)]
pub struct TaskContext {
    pub connector: String,
    /// This task's number, from 0. The connector has `task_count` tasks.
    pub task: usize,
    pub task_count: usize,
    /// The worker's `group.id`.
    pub group: String,
    /// The id of the Kafka cluster.
    pub kafka_cluster: String,
    /// The fields that the connector's transforms mask or leave out.
    pub hidden_fields: Vec<String>,
    /// The settings of the connector's transforms that choose topics, as text that can be compared.
    pub routing: String,
    /// Whether the connector has read or written a topic on this group's workers.
    pub has_used_topics: bool,
    pub report: Arc<dyn TaskReporter>,
    pub store: Arc<dyn SourceStore>,
}

impl TaskContext {
    /// Returns the text by which a capture in a database names this connector as its owner.
    pub fn owner(&self) -> String {
        format!("connector {}{}", self.connector, of_group(&self.group, &self.kafka_cluster))
    }

    /// Returns whether `owner` may name this connector. Without a worker, the Kafka cluster is not known.
    pub fn may_be(&self, owner: &str) -> bool {
        owner.strip_prefix(&self.owner()).is_some_and(|cluster| cluster.is_empty() || self.kafka_cluster.is_empty())
    }

    /// Returns the connector that `owner` names, if it is one of this group's.
    pub fn connector_of<'a>(owner: &'a str, group: &str, kafka_cluster: &str) -> Option<&'a str> {
        owner.strip_prefix("connector ")?.strip_suffix(&of_group(group, kafka_cluster))
    }
}

fn of_group(group: &str, kafka_cluster: &str) -> String {
    format!(" of group {group} on Kafka cluster {kafka_cluster}")
}

/// Puts what a task has to tell its operator into its status, the log and the metrics.
///
/// The worker implements it. No method but `confirm` waits for Kafka or fails, and nothing that is reported is a durable record. For
/// work outside a task there is no status, so reports are only logged, or dropped.
#[async_trait]
pub trait TaskReporter: Send + Sync {
    /// Fails unless Kafka says that the task should still run, here and under this config.
    async fn confirm(&self) -> Result<()> {
        Ok(())
    }

    /// Adds a warning to the status, and logs it unless it is there already.
    fn warn(&self, warning: String);

    /// Replaces the warnings that were last reported for a table. It is for warnings that may stop being true.
    fn warn_of_table(&self, table: &str, warnings: Vec<String>);

    /// Replaces the open gaps that were last reported for a table.
    fn show_gaps(&self, table: &str, gaps: &[Gap]);

    /// Adds `more` to the counter named `what` in the task's status.
    fn count(&self, what: &'static str, more: usize);

    /// Notes how long a transaction took, for the metrics.
    fn committed(&self, _took: Duration) {}

    /// Says what keeps the task from its next commit, as words that follow "waiting for".
    fn blocked(&self, _by: &str) {}

    /// Says how soon dead letters are next retried, if any are.
    fn retries_in(&self, _time: Option<Duration>) {}
}

/// Stands in for a task that has had nothing to do for a long time, and costs far less.
///
/// The worker drops the task once it has this. When the watch ends, a new task is started in the ordinary way, so a
/// watch need not be right about why, and must end whenever it is in doubt.
#[async_trait]
pub trait IdleWatch: Send {
    /// Returns whether a task would still have nothing to do. The worker asks several times a second, and takes an error
    /// for a no.
    async fn is_idle(&mut self) -> Result<bool>;
}
