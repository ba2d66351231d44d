//! One connection that applies its share of the keys, in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::time::{Instant, timeout_at};

use super::change::Change;
use super::commit::{Setback, Transactor, commit_in_parts};
use super::guards::Guards;
use super::letters::Keeping;
use super::offsets::{self, Move, Offsets, Place, lock_lanes};
use super::planner::Planned;
use super::shared::Shared;
use super::sift::Sifter;
use crate::connector::{Error, Fault, Result, SinkRecord};
use crate::sql::{Opcode, Session};

pub enum Message {
    /// The permit is their share of the queue's memory.
    Records(Vec<(SinkRecord, Planned)>, OwnedSemaphorePermit),
    /// Commit what is waiting, without waiting for more.
    Hurry,
}

/// What the lanes of a task have in common.
pub struct Common {
    pub guards: Arc<Guards>,
    pub offsets: Offsets,
    pub keeping: Keeping,
}

pub struct Lane {
    pub shared: Arc<Shared>,
    pub common: Arc<Common>,
    pub session: Session,
    pub sifter: Sifter,
    pub id: offsets::Lane,
    /// For each claim, what this lane's row of the offsets table says.
    pub next: Vec<Place>,
    /// How many records it has committed.
    pub done: watch::Sender<u64>,
}

impl Lane {
    /// Commits when a batch is full, or when its first record has waited out the timeout and no more are at hand.
    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Message>) -> Result<()> {
        let timeout = self.shared.config.settings.commit_timeout;
        let mut waiting: Vec<Change> = Vec::new();
        let mut permits = Vec::new();
        let mut deadline = Instant::now();
        loop {
            let message = match inbox.try_recv() {
                Ok(message) => Some(message),
                Err(_) if waiting.is_empty() => inbox.recv().await,
                Err(_) if timeout.is_zero() => Some(Message::Hurry),
                Err(_) => timeout_at(deadline, inbox.recv()).await.unwrap_or(Some(Message::Hurry)),
            };
            let least = match message {
                None => return Ok(()),
                Some(Message::Hurry) => 1,
                Some(Message::Records(records, permit)) => {
                    if waiting.is_empty() {
                        deadline = Instant::now() + timeout;
                    }
                    waiting.extend(records.into_iter().map(|(record, planned)| {
                        let partition = &self.common.offsets.claims[record.claim].partition;
                        Change::prepare(&self.shared.config, partition, record, planned)
                    }));
                    permits.push(permit);
                    self.common.guards.batch_size()
                }
            };
            while waiting.len() >= least {
                let size = waiting.len().min(self.common.guards.batch_size());
                commit_in_parts(&mut self, &mut waiting[..size]).await.inspect_err(|error| {
                    if error.fault == Fault::Timeout {
                        self.common.guards.timed_out(size);
                    }
                })?;
                waiting.drain(..size);
                // What is left came with the last message.
                permits.drain(..permits.len() - usize::from(!waiting.is_empty()));
                deadline = Instant::now() + timeout;
            }
        }
    }

    /// Where one row's records may take several lanes, only a unique index keeps two of them from both inserting it.
    fn must_write_alone(&self, changes: &[&Change]) -> bool {
        let config = &self.shared.config;
        let is_unguarded = |change: &&Change| {
            change.rows().is_some_and(|(plan, image)| {
                image.op == Opcode::Upsert && plan.root.table.unique_key_on(plan.root.key()).is_none()
            })
        };
        config.has_row_keys() && self.shared.layout.is_by_partition() && changes.iter().any(is_unguarded)
    }
}

#[async_trait]
impl Transactor for Lane {
    /// The offsets come first, so that a fenced task stops before it writes, and a replay waits its turn.
    async fn attempt(&mut self, changes: &[Change]) -> Result<(), Setback> {
        let changes: Vec<&Change> = changes.iter().collect();
        let is_alone = self.must_write_alone(&changes);
        let Self { shared, common, session, sifter, id, next, done } = self;
        let ends: BTreeMap<usize, Place> =
            changes.iter().map(|change| (change.record.claim, Place::after(&change.record))).collect();
        let moves: Vec<Move> = ends.into_iter().map(|(claim, to)| Move { claim, from: next[claim], to }).collect();
        session.begin().await?;
        if is_alone {
            lock_lanes(session, &shared.connector).await?;
        }
        common.offsets.move_lane(session, *id, &moves).await?;

        let mut gate = common.keeping.gate(session, &changes).await?;
        session.dialect.capture().flag_applying(session, true).await?;
        let fates = sifter.sift(session, &shared.config, &mut gate, &changes).await?;
        common.guards.admit(&fates).map_err(Setback::unkept)?;
        let for_topic = common.keeping.keep(session, &changes, &fates, &gate).await.map_err(Setback::unkept)?;
        let replies = shared.finish(session, &changes, &fates).await?;
        common.keeping.send(&for_topic).await.map_err(Setback::unkept)?;
        shared.commit(session, &fates, replies).await?;

        moves.iter().for_each(|moved| next[moved.claim] = moved.to);
        common.guards.committed(&fates);
        common.keeping.committed(&changes, &fates);
        shared.count(&fates);
        done.send_modify(|done| *done += changes.len() as u64);
        Ok(())
    }

    async fn roll_back(&mut self, after: &Error) -> Result<()> {
        self.shared.report.count("lock_conflicts", (after.fault == Fault::Contention).into());
        self.session.rollback().await
    }
}
