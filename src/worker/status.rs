//! The state of each task: held here, and copied to the status topic whenever it changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::kafka::Log;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskId {
    pub connector: String,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    /// Not started yet.
    Unassigned,
    Restarting,
    Running,
    Paused,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TaskStatus {
    pub state: State,
    pub worker_id: String,
    /// Why it has failed, is retrying, or is waiting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// How many attempts in a row have failed.
    #[serde(skip_serializing_if = "is_zero")]
    pub retries: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_success_ms: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// What it has done since it was last told to start.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<&'static str, u64>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

enum Write {
    Status(TaskId, Option<TaskStatus>),
    Flushed(oneshot::Sender<()>),
}

pub struct StatusBoard {
    pub worker_id: String,
    tasks: Mutex<BTreeMap<TaskId, TaskStatus>>,
    writes: mpsc::Sender<Write>,
}

impl StatusBoard {
    pub fn new(log: Arc<Log>, worker_id: String) -> Self {
        const MOST_WAITING_WRITES: usize = 4096;
        let (writes, mut waiting) = mpsc::channel(MOST_WAITING_WRITES);
        tokio::spawn(async move {
            while let Some(write) = waiting.recv().await {
                let key = |id: TaskId| format!("task:{}:{}", id.number, id.connector);
                let outcome = match write {
                    Write::Status(id, Some(status)) => log.put(&key(id), &status).await,
                    Write::Status(id, None) => log.remove(&key(id)).await,
                    Write::Flushed(done) => done.send(()).or(Ok(())),
                };
                if let Err(error) = outcome {
                    tracing::warn!(error = ?error.message, "cannot write to the status topic");
                }
            }
        });
        Self { worker_id, tasks: Mutex::default(), writes }
    }

    pub fn of(&self, connector: &str) -> Vec<(u32, TaskStatus)> {
        self.tasks
            .lock()
            .iter()
            .filter(|(id, _)| id.connector == connector)
            .map(|(id, status)| (id.number, status.clone()))
            .collect()
    }

    /// `stop` is checked under the lock, so that a task's last word cannot overwrite its successor's first.
    pub fn update_unless<T: Default>(
        &self,
        id: &TaskId,
        stop: &CancellationToken,
        change: impl FnOnce(&mut TaskStatus) -> T,
    ) -> T {
        let mut tasks = self.tasks.lock();
        if stop.is_cancelled() {
            return T::default();
        }
        // Times and counts change with every batch, and are not worth a record.
        let gist = |status: &TaskStatus| (status.state, status.trace.clone(), status.warnings.len());
        let before = tasks.get(id).map(gist);
        let status = tasks.entry(id.clone()).or_insert_with(|| self.fresh(State::Unassigned));
        let outcome = change(status);
        if before != Some(gist(status)) {
            drop(self.writes.try_send(Write::Status(id.clone(), Some(status.clone()))));
        }
        outcome
    }

    pub fn reset(&self, id: &TaskId, state: State) {
        self.update_unless(id, &CancellationToken::new(), |status| {
            *status = TaskStatus { last_success_ms: status.last_success_ms, ..self.fresh(state) }
        });
    }

    pub fn remove(&self, id: &TaskId) {
        if self.tasks.lock().remove(id).is_some() {
            drop(self.writes.try_send(Write::Status(id.clone(), None)));
        }
    }

    /// Waits a moment for the topic to have all changes so far.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        drop(self.writes.try_send(Write::Flushed(done)));
        drop(tokio::time::timeout(Duration::from_secs(2), flushed).await);
    }

    fn fresh(&self, state: State) -> TaskStatus {
        TaskStatus {
            state,
            worker_id: self.worker_id.clone(),
            trace: None,
            retries: 0,
            last_success_ms: None,
            warnings: Vec::new(),
            counts: BTreeMap::new(),
        }
    }
}
