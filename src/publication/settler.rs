//! Removes published rows on a connection of its own, while the task reads on.

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::connector::{Fault, Result};
use crate::sql::{Session, Sql};

pub struct Settler {
    work: mpsc::UnboundedSender<Vec<Sql>>,
    /// How many batches are settled, or why no more will be.
    outcome: watch::Receiver<Result<u64>>,
    submitted: u64,
    /// Dropping it ends the work.
    _task: JoinSet<()>,
}

impl Settler {
    pub fn start(mut session: Session) -> Self {
        let (work, mut batches) = mpsc::unbounded_channel::<Vec<Sql>>();
        let (report, outcome) = watch::channel(Ok(0));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut settled = 0;
            while let Some(statements) = batches.recv().await {
                for statement in statements {
                    if let Err(error) = session.execute(statement).await {
                        return drop(report.send_replace(Err(error.context("cannot remove published rows"))));
                    }
                }
                settled += 1;
                drop(report.send_replace(Ok(settled)));
            }
        });
        Self { work, outcome, submitted: 0, _task: task }
    }

    /// Queues one batch's statements. If the work has ended, [`Settler::settled`] says why.
    pub fn submit(&mut self, statements: Vec<Sql>) {
        self.submitted += 1;
        drop(self.work.send(statements));
    }

    pub fn submitted(&self) -> u64 {
        self.submitted
    }

    /// Waits until no more than `trailing` batches are left, and returns how many are settled.
    pub async fn settled(&mut self, trailing: u64) -> Result<u64> {
        let caught_up =
            |outcome: &Result<u64>| outcome.as_ref().map_or(true, |settled| settled + trailing >= self.submitted);
        self.outcome.wait_for(caught_up).await.map_err(|_| Fault::Unknown.error("settling ended unexpectedly"))?.clone()
    }
}
