//! Puts off the changes that a unique or a foreign key refuses, until the end of their transaction.
//!
//! A row that was read from its table has skipped the steps by which it got its value, as in a swap of unique values.
//! A delete that cascades comes last of all. The other rows have their final state by then, so it takes none that the source has kept.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::refusal::refusal_of;
use crate::connector::{Error, Fault};
use crate::sink::mapping::change::SinkChange;
use crate::sink::mapping::key_hash::KeyHash;
use crate::sink::settings::KeyPolicy;
use crate::sink::write::apply::{WriteOutcome, table_with_survivor};
use crate::sink::write::commit::CommitError;
use crate::sink::write::context::SinkContext;
use crate::sink::write::cycles;
use crate::sink::write::isolation::FailureIsolator;
use crate::sink::write::key_order::KeyOrderGuard;
use crate::sink::write::outcome::{OutcomeTally, RecordOutcome};
use crate::sql::{Opcode, Session, TableName};

/// Writes the changes of one SQL transaction. A refused change waits, and so do the later ones of its key.
pub struct DeferringWriter {
    isolator: FailureIsolator,
    /// The tables whose deletes cascade to others that the sink writes.
    cascading: BTreeSet<TableName>,
    /// The tables that those deletes reach.
    reached: BTreeSet<TableName>,
    waiting: Vec<SinkChange>,
    waiting_keys: HashSet<KeyHash>,
    /// The error for the first change that waits.
    refusal: Option<Error>,
    /// Whether the waiting rows have been given spare values, so that each of them has to be written.
    has_released: bool,
    pub tally: OutcomeTally,
}

impl DeferringWriter {
    pub fn new(sink: &SinkContext, cascades: Vec<(TableName, TableName)>) -> Self {
        let (cascading, reached) = cascades.into_iter().unzip();
        Self {
            isolator: FailureIsolator::for_lane(&sink.config),
            cascading,
            reached,
            waiting: Vec::new(),
            waiting_keys: HashSet::new(),
            refusal: None,
            has_released: false,
            tally: OutcomeTally::default(),
        }
    }

    pub async fn write(
        &mut self,
        session: &mut Session,
        sink: &SinkContext,
        mut changes: Vec<SinkChange>,
    ) -> Result<(), CommitError> {
        let mut later = Vec::new();
        if !self.waiting.is_empty() || !self.cascading.is_empty() {
            let must_wait = |change: &mut SinkChange| {
                let Some(key) = change.rows().and_then(|_| sink.key_hasher.of(change)) else { return false };
                if self.is_cascading_delete(change) && self.waiting_keys.insert(key) {
                    change.failure = Some(Fault::Conflict.error("the delete would cascade"));
                }
                self.waiting_keys.contains(&key)
            };
            later.extend(changes.extract_if(.., must_wait));
        }
        self.try_all(session, sink, changes).await?;
        self.waiting.extend(later);
        if cycles::is_full(&self.waiting, sink.config.settings.queue_bytes.get()) {
            self.finish(session, sink).await?;
        }
        Ok(())
    }

    /// Where the source has not captured its cascades, the target must repeat each in its turn.
    fn is_cascading_delete(&self, change: &SinkChange) -> bool {
        change.rows().is_some_and(|(plan, image)| {
            image.op == Opcode::Delete && !plan.lacks_cascades && self.cascading.contains(&plan.root.table.name)
        })
    }

    async fn try_all(
        &mut self,
        session: &mut Session,
        sink: &SinkContext,
        changes: Vec<SinkChange>,
    ) -> Result<(), CommitError> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut key_order = KeyOrderGuard::new(&sink.key_hasher, Some(KeyPolicy::Park), Vec::new());
        let outcomes =
            self.isolator.apply_batch(session, &sink.config, &mut key_order, &Vec::from_iter(&changes)).await?;
        self.tally.add(&outcomes);
        for (change, outcome) in changes.into_iter().zip(outcomes) {
            self.note(sink, change, outcome)?;
        }
        Ok(())
    }

    fn note(&mut self, sink: &SinkContext, mut change: SinkChange, outcome: RecordOutcome) -> Result<(), Error> {
        let error = match outcome {
            RecordOutcome::Done(WriteOutcome::Stale) if self.has_released => {
                return Err(refusal_of(&change, "it was refused, and the target has a newer row"));
            }
            RecordOutcome::Done(_) | RecordOutcome::Skipped => return Ok(()),
            RecordOutcome::Failed(error) => error,
            RecordOutcome::Parked => Fault::Conflict.error("an earlier change of its key was refused"),
        };
        let may_wait = error.fault == Fault::Conflict && change.rows().is_some();
        let key = sink.key_hasher.of(&change).filter(|_| may_wait);
        self.waiting_keys.insert(key.ok_or_else(|| refusal_of(&change, &error.message))?);
        self.refusal.get_or_insert_with(|| refusal_of(&change, &error.message));
        change.failure = Some(error);
        self.waiting.push(change);
        Ok(())
    }

    /// Writes the newest state of each key that waits, again and again for as long as one more gets through.
    pub async fn finish(&mut self, session: &mut Session, sink: &SinkContext) -> Result<(), CommitError> {
        let mut changes = self.take_newest_states(sink);
        let mut counts = HashMap::new();
        for key in changes.iter().map(|change| sink.key_hasher.of(change)) {
            *counts.entry(key).or_insert(0) += 1;
        }
        let is_last =
            |change: &mut SinkChange| self.is_cascading_delete(change) && counts[&sink.key_hasher.of(change)] == 1;
        let mut deletes = Vec::from_iter(changes.extract_if(.., is_last));
        if !changes.is_empty() {
            self.has_released = true;
            cycles::release_all(session, &sink.key_hasher, &Vec::from_iter(&changes)).await?;
            cycles::release_deleted(session, &deletes).await?;
        }
        while !changes.is_empty() || !deletes.is_empty() {
            let count = changes.len();
            self.try_all(session, sink, changes).await?;
            if self.waiting.len() == count {
                if deletes.is_empty() {
                    return Err(self
                        .refusal
                        .take()
                        .unwrap_or_else(|| Fault::Unknown.error("a change waits for nothing"))
                        .into());
                }
                if self.has_released {
                    self.refuse_to_take_survivors(session, &deletes).await?;
                }
                self.try_all(session, sink, std::mem::take(&mut deletes)).await?;
            }
            changes = self.take_newest_states(sink);
        }
        self.has_released = false;
        Ok(())
    }

    /// A row whose key has changed may have been unable to take its old self's children along.
    async fn refuse_to_take_survivors(&self, session: &mut Session, deletes: &[SinkChange]) -> Result<(), Error> {
        let rows = Vec::from_iter(deletes.iter().filter_map(SinkChange::rows));
        let Some(table) = table_with_survivor(session, &rows, &self.reached).await? else { return Ok(()) };
        Err(Error::setup(format!(
            "a delete would cascade to rows of {table} that the source has kept, as after a changed key; set target.constraints=suspend"
        )))
    }

    fn take_newest_states(&mut self, sink: &SinkContext) -> Vec<SinkChange> {
        (self.refusal, self.waiting_keys) = (None, HashSet::new());
        cycles::newest_states(&sink.key_hasher, std::mem::take(&mut self.waiting))
    }
}
