//! Runs one lane: it gathers records into batches, and commits each with its offsets.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::time::{Instant, timeout_at};

use super::lock_waits::LaneActivity;
use crate::connector::{Error, Fault, Result};
use crate::failpoint;
use crate::sink::dead_letters::DeadLetterWriter;
use crate::sink::mapping::change::SinkChange;
use crate::sink::offsets::{LaneId, OffsetMove, OwnedOffsets, RecordPosition, lock_lanes};
use crate::sink::settings::SinkConfig;
use crate::sink::write::commit::{CommitError, Transactor, commit_in_parts};
use crate::sink::write::context::SinkContext;
use crate::sink::write::guards::Guards;
use crate::sink::write::isolation::FailureIsolator;
use crate::sql::{Opcode, Session};

/// What a task sends to one of its lanes.
pub enum LaneMessage {
    /// Records to apply. The permit is their share of the queue's memory.
    Records(Vec<SinkChange>, OwnedSemaphorePermit),
    /// Commit what is waiting, without waiting for more.
    Hurry,
}

/// What the lanes of a task have in common.
pub struct TaskState {
    pub guards: Arc<Guards>,
    pub offsets: OwnedOffsets,
    pub dead_letter_writer: DeadLetterWriter,
}

/// One connection that applies its share of the records, in order. Each of its transactions holds their rows, their
/// dead letters and the lane's offsets.
pub struct Lane {
    pub sink: Arc<SinkContext>,
    pub task_state: Arc<TaskState>,
    pub session: Session,
    pub activity: Arc<LaneActivity>,
    pub isolator: FailureIsolator,
    pub id: LaneId,
    /// For each partition, the position in this lane's row of the offsets table.
    pub next: Vec<RecordPosition>,
    /// How many records the lane has committed.
    pub done: watch::Sender<u64>,
    /// Takes committed changes back to the thread that made them.
    pub committed: mpsc::UnboundedSender<Vec<SinkChange>>,
}

impl Lane {
    /// Commits when a batch is full, or when its first record has waited out the timeout and no more are at hand.
    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<LaneMessage>) -> Result<()> {
        let timeout = self.sink.config.settings.commit_timeout;
        // The changes stay in the lists that they came in, since one list of them all would be copied as it grew.
        let (mut waiting, mut count) = (VecDeque::<(Vec<SinkChange>, OwnedSemaphorePermit)>::new(), 0);
        let mut deadline = Instant::now();
        loop {
            let message = match inbox.try_recv() {
                Ok(message) => Some(message),
                Err(_) if waiting.is_empty() => inbox.recv().await,
                Err(_) if timeout.is_zero() => Some(LaneMessage::Hurry),
                Err(_) => timeout_at(deadline, inbox.recv()).await.unwrap_or(Some(LaneMessage::Hurry)),
            };
            let min_size = match message {
                None => return Ok(()),
                Some(LaneMessage::Hurry) => 1,
                Some(LaneMessage::Records(changes, permit)) => {
                    if waiting.is_empty() {
                        deadline = Instant::now() + timeout;
                    }
                    count += changes.len();
                    waiting.push_back((changes, permit));
                    self.task_state.guards.batch_size()
                }
            };
            while count >= min_size {
                let size = count.min(self.task_state.guards.batch_size());
                self.activity.begin(waiting.iter().flat_map(|(changes, _)| changes).take(size));
                let batch = waiting.iter_mut().flat_map(|(changes, _)| changes).take(size);
                let outcome = failpoint::around("sink.apply", commit_in_parts(&mut self, batch)).await;
                self.activity.end(outcome).inspect_err(|error| {
                    if error.fault == Fault::Timeout {
                        self.task_state.guards.timed_out(size);
                    }
                })?;
                count -= size;
                let mut left = size;
                while let Some((changes, _permit)) = waiting.pop_front_if(|(changes, _)| changes.len() <= left) {
                    left -= changes.len();
                    drop(self.committed.send(changes));
                }
                for (changes, _) in waiting.iter_mut().take(1) {
                    drop(changes.drain(..left));
                }
                deadline = Instant::now() + timeout;
            }
        }
    }

    /// Where one row's records may take several lanes, only a unique index keeps two of them from both inserting it.
    fn must_write_alone(&self, changes: &[&SinkChange]) -> bool {
        let config = &self.sink.config;
        let is_unguarded = |change: &&SinkChange| {
            change.rows().is_some_and(|(plan, image)| {
                image.op == Opcode::Upsert && plan.root.table.unique_key_on(plan.root.key()).is_none()
            })
        };
        config.has_row_keys() && self.sink.layout.is_by_partition() && changes.iter().any(is_unguarded)
    }
}

#[async_trait]
impl Transactor for Lane {
    /// The offsets are written first, so that a fenced task stops before it writes a row, and a replay waits its turn.
    async fn attempt(&mut self, changes: &[&SinkChange]) -> Result<(), CommitError> {
        let (began, is_alone) = (Instant::now(), self.must_write_alone(changes));
        let Self { sink, task_state, session, isolator, id, next, done, .. } = self;
        let mut ends = BTreeMap::new();
        for run in changes.chunk_by(|one, next| one.record.partition_index == next.record.partition_index) {
            ends.extend(run.last().map(|last| (last.record.partition_index, RecordPosition::after(&last.record))));
        }
        let moves: Vec<OffsetMove> =
            ends.into_iter().map(|(index, to)| OffsetMove { partition_index: index, from: next[index], to }).collect();
        session.begin().await?;
        if is_alone {
            lock_lanes(session, &sink.connector).await?;
        }
        task_state.offsets.move_lane(session, *id, &moves).await?;

        let mut key_order = task_state.dead_letter_writer.key_order_guard(session, changes).await?;
        session.flag_applying(true).await?;
        if let [change] = changes {
            truncate_if_told(session, &sink.config, change).await?;
        }
        let outcomes = isolator.apply_batch(session, &sink.config, &mut key_order, changes).await?;
        task_state.guards.admit(&outcomes).map_err(CommitError::of_dead_letters)?;
        let for_topic = task_state
            .dead_letter_writer
            .store(session, changes, &outcomes, &key_order)
            .await
            .map_err(CommitError::of_dead_letters)?;
        let replies = sink.finish(session, changes, &outcomes).await?;
        task_state.dead_letter_writer.send(&for_topic).await.map_err(CommitError::of_dead_letters)?;
        failpoint::around("sink.commit", sink.commit(session, &outcomes, replies)).await?;

        for moved in &moves {
            next[moved.partition_index] = moved.to;
        }
        task_state.guards.committed(&outcomes);
        task_state.dead_letter_writer.committed(changes, &outcomes);
        sink.count(&outcomes);
        sink.report.committed(began.elapsed());
        done.send_modify(|done| *done += changes.len() as u64);
        Ok(())
    }

    async fn roll_back(&mut self, after: &Error) -> Result<()> {
        self.sink.report.count("lock_conflicts", (after.fault == Fault::Contention).into());
        self.session.rollback().await
    }
}

/// TRUNCATE would commit by itself on MySQL, and so apart from the offsets.
async fn truncate_if_told(session: &mut Session, config: &SinkConfig, change: &SinkChange) -> Result<()> {
    let Some(decoded) = change.record.decoded.as_ref().ok().filter(|decoded| decoded.is_truncation) else {
        return Ok(());
    };
    let name = config.table_of(decoded.routed_to.as_ref().unwrap_or(&change.partition.topic));
    let Some(table) = session.find(&name).await? else { return Ok(()) };
    for other in session.dialect.administration().referring_tables(session, &table.name).await? {
        let Some(other) = session.describe(&other).await?.filter(|other| other.name != table.name) else { continue };
        if !config.suspends_constraints()
            && other.foreign_keys.iter().any(|key| key.cascades && key.parent == table.name)
        {
            return Err(Error::setup(format!(
                "emptying {} would cascade to {}; set target.constraints=suspend, or empty it by hand and set truncate.enabled=false",
                table.name, other.name
            )));
        }
    }
    let sql = session.sql("DELETE FROM ").push(session.dialect.only(&table)).table(&table.name).done();
    let outcome = session.execute(sql).await;
    outcome.map(drop).map_err(|error| error.blaming_no_record().context(format_args!("cannot empty {}", table.name)))
}
