//! One connection that applies its share of the keys, in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::time::{Instant, timeout_at};

use super::apply::apply;
use super::change::{Action, Change};
use super::dead_letters::{DeadLetter, DeadLetters};
use super::guards::Guards;
use super::offsets::{self, Move, Offsets, Place};
use super::planner::Planned;
use super::settings::Config;
use crate::connector::{Class, Error, Fault, Report, Result, SinkRecord};
use crate::sql::Session;

const DEADLOCK_RETRIES: usize = 3;

pub enum Message {
    /// The permit is their share of the queue's memory.
    Records(Vec<(SinkRecord, Planned)>, OwnedSemaphorePermit),
    /// Commit what is waiting, without waiting for more.
    Hurry,
}

/// What the lanes of a task have in common.
pub struct Shared {
    pub config: Arc<Config>,
    pub guards: Arc<Guards>,
    pub offsets: Offsets,
    pub dead_letters: DeadLetters,
    pub report: Arc<dyn Report>,
}

pub struct Lane {
    pub shared: Arc<Shared>,
    pub session: Session,
    pub id: offsets::Lane,
    /// For each claim, what this lane's row of the offsets table says.
    pub next: Vec<Place>,
    /// How many records it has committed.
    pub done: watch::Sender<u64>,
}

/// Why a transaction failed, where a smaller one might not.
enum Refusal {
    /// The target refuses one of the rows.
    Row(Error),
    /// One of the dead letters cannot be kept.
    DeadLetter(Error),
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
                    waiting.extend(
                        records
                            .into_iter()
                            .map(|(record, planned)| Change::prepare(self.session.dialect, record, planned)),
                    );
                    permits.push(permit);
                    self.shared.guards.batch_size()
                }
            };
            while waiting.len() >= least {
                let size = waiting.len().min(self.shared.guards.batch_size());
                self.commit(&mut waiting[..size]).await?;
                waiting.drain(..size);
                // What is left came with the last message.
                permits.drain(..permits.len() - usize::from(!waiting.is_empty()));
                deadline = Instant::now() + timeout;
            }
        }
    }

    /// Commits `changes` in order. A part that is refused is halved until the record at fault stands alone.
    async fn commit(&mut self, changes: &mut [Change]) -> Result<()> {
        let mut parts = vec![changes];
        while let Some(part) = parts.pop() {
            let outcome = self.try_commit_patiently(part).await.inspect_err(|error| {
                if error.fault == Fault::Timeout {
                    self.shared.guards.timed_out(part.len());
                }
            });
            let Some(refusal) = outcome? else {
                self.done.send_modify(|done| *done += part.len() as u64);
                continue;
            };
            self.session.rollback().await?;
            let suspects: Vec<usize> = (0..part.len()).filter(|index| part[*index].touches_rows()).take(2).collect();
            match (refusal, &suspects[..]) {
                (Refusal::Row(error), [only]) => {
                    part[*only].action = Action::DeadLetter(error);
                    parts.push(part);
                }
                (Refusal::Row(error) | Refusal::DeadLetter(error), _) if part.len() == 1 => {
                    return Err(error.blaming_no_record());
                }
                _ => {
                    let (first, second) = part.split_at_mut(part.len() / 2);
                    parts.extend([second, first]);
                }
            }
        }
        Ok(())
    }

    /// The loser of a deadlock tries again at once, which is cheaper than a new task.
    async fn try_commit_patiently(&mut self, changes: &[Change]) -> Result<Option<Refusal>> {
        for _ in 0..DEADLOCK_RETRIES {
            match self.try_commit(changes).await {
                Err(error) if error.fault == Fault::Contention => self.session.rollback().await?,
                outcome => return outcome,
            }
            self.shared.report.count("lock_conflicts", 1);
        }
        self.try_commit(changes).await
    }

    /// One transaction, with the offsets first so that a fenced task stops before it writes.
    async fn try_commit(&mut self, changes: &[Change]) -> Result<Option<Refusal>> {
        let Self { shared, session, id, next, .. } = self;
        let ends: BTreeMap<usize, Place> =
            changes.iter().map(|change| (change.record.claim, Place::after(&change.record))).collect();
        let moves: Vec<Move> = ends.into_iter().map(|(claim, to)| Move { claim, from: next[claim], to }).collect();
        session.begin().await?;
        shared.offsets.move_lane(session, *id, &moves).await?;

        let letters = dead_letters(shared, session, changes).await?;
        let kept = async {
            shared.guards.admit(changes)?;
            shared.dead_letters.write(session, &letters).await
        };
        match kept.await {
            Err(error) if error.class() == Class::Setup => return Ok(Some(Refusal::DeadLetter(error))),
            other => other?,
        }
        // A deferred constraint speaks only at the commit.
        let applied = async {
            let capture = session.dialect.capture();
            capture.flag_applying(session, true).await?;
            apply(session, shared.config.settings.insert_mode, changes).await?;
            capture.flag_applying(session, false).await?;
            session.commit().await
        };
        match applied.await {
            Err(error) if error.class() == Class::Record => return Ok(Some(Refusal::Row(error))),
            other => other?,
        }

        moves.iter().for_each(|moved| next[moved.claim] = moved.to);
        shared.guards.committed(changes);
        let applied = changes.iter().filter(|change| change.touches_rows()).count();
        shared.report.count("applied", applied);
        shared.report.count("dead_letters", letters.len());
        shared.report.count("skipped_tombstones", changes.len() - applied - letters.len());
        if let Some(first) = letters.first() {
            // The error may quote the row, so it stays in the table.
            tracing::warn!(count = letters.len(), partition = %first.partition, first_offset = first.record.offset, "kept records in the exceptions table");
        }
        Ok(None)
    }
}

/// No record is blamed on a plan that is out of date: its column may have been widened since.
async fn dead_letters<'a>(
    shared: &'a Shared,
    session: &mut Session,
    changes: &'a [Change],
) -> Result<Vec<DeadLetter<'a>>> {
    let (mut letters, mut checked) = (Vec::new(), Vec::new());
    for Change { record, plan, action } in changes {
        let Action::DeadLetter(error) = action else { continue };
        if let Some(plan) = plan.as_ref().filter(|plan| !checked.iter().any(|other| Arc::ptr_eq(plan, other))) {
            plan.catalog.check(session).await?;
            checked.push(plan.clone());
        }
        let partition = &shared.offsets.claims[record.claim].partition;
        let table = plan.as_ref().map_or_else(
            || shared.config.settings.table_format.table_of(&partition.topic).to_string(),
            |plan| plan.root.table.name.to_string(),
        );
        letters.push(DeadLetter { partition, record, table, error });
    }
    Ok(letters)
}
