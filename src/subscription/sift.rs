//! Applies a batch within one transaction, and finds the changes that the target refuses by going back to a savepoint.

use std::ops::Range;
use std::sync::Arc;

use super::apply::{Entry, Outcome, apply};
use super::change::Change;
use super::commit::Setback;
use super::letters::Gate;
use super::settings::Config;
use crate::connector::{Class, Error, Result};
use crate::sql::Session;

/// What became of a change.
#[derive(Clone, Debug)]
pub enum Fate {
    Done(Outcome),
    /// There was nothing to do.
    Skipped,
    Failed(Error),
    /// It waits behind a dead letter of its key.
    Parked,
}

impl Fate {
    pub fn is_written(&self) -> bool {
        matches!(self, Self::Done(Outcome::Written { .. }))
    }
}

pub struct Sifter {
    /// How many changes to try at once. It follows the distance between refusals, so that a search starts near its end.
    stride: usize,
    /// Whether a change that meets a setup error fails by itself, as one of a replay does.
    blames_setup: bool,
}

impl Sifter {
    pub fn for_lane() -> Self {
        Self { stride: usize::MAX, blames_setup: false }
    }

    pub fn for_replay() -> Self {
        Self { blames_setup: true, ..Self::for_lane() }
    }

    /// It leaves a savepoint set.
    pub async fn sift(
        &mut self,
        session: &mut Session,
        config: &Config,
        gate: &mut Gate<'_>,
        changes: &[&Change],
    ) -> Result<Vec<Fate>, Setback> {
        let mut fates: Vec<Fate> = Vec::with_capacity(changes.len());
        // Up to where the changes are known to fail as a set, and where the last refusal was.
        let (mut suspected_end, mut last_refusal) = (0, 0);
        let mut is_marked_here = true;
        session.mark(false).await?;
        while fates.len() < changes.len() {
            let start = fates.len();
            let length = if suspected_end > start { (suspected_end - start).div_ceil(2) } else { self.stride };
            let end = start.saturating_add(length).min(changes.len());
            let before = gate.mark();
            let admitted = foresee(gate, changes, start..end, &mut fates);
            let entries: Vec<Entry> = admitted.iter().filter_map(|index| changes[*index].rows()).collect();
            if entries.is_empty() {
                continue;
            }
            if !std::mem::replace(&mut is_marked_here, false) {
                session.mark(true).await?;
            }
            let error = match apply(session, config, &entries).await {
                Ok(outcomes) => {
                    admitted.into_iter().zip(outcomes).for_each(|(index, outcome)| fates[index] = Fate::Done(outcome));
                    if suspected_end <= start {
                        self.stride = self.stride.saturating_add(self.stride / 4 + 1);
                    }
                    continue;
                }
                Err(error) if error.class() == Class::Record || self.blames_setup && error.class() == Class::Setup => {
                    error
                }
                Err(error) => return Err(Setback::Other(error)),
            };
            // SQLite's RAISE(ROLLBACK) ends the whole transaction.
            if session.undo().await.is_err() {
                return Err(Setback::Rows(error, admitted));
            }
            is_marked_here = true;
            gate.rewind(before);
            fates.truncate(start);
            suspected_end = end;
            if let [only] = admitted[..] {
                foresee(gate, changes, start..only, &mut fates);
                gate.block(only, changes[only]);
                fates.push(Fate::Failed(error));
                let gap = only + 1 - std::mem::replace(&mut last_refusal, only + 1);
                (self.stride, suspected_end) = ((self.stride.min(changes.len()) + gap).div_ceil(3), 0);
            }
        }
        check_plans(session, changes, &fates).await?;
        Ok(fates)
    }
}

/// Adds the fates that `range` will have if no write is refused, and returns the indexes of the changes to write.
fn foresee(gate: &mut Gate, changes: &[&Change], range: Range<usize>, fates: &mut Vec<Fate>) -> Vec<usize> {
    let mut admitted = Vec::with_capacity(range.len());
    for (index, change) in range.clone().zip(&changes[range]) {
        let fate = match (&change.failure, &change.image) {
            (Some(error), _) => Fate::Failed(error.clone()),
            (None, None) => Fate::Skipped,
            (None, Some(_)) if gate.admits(change) => Fate::Done(Outcome::WRITTEN),
            (None, Some(_)) => Fate::Parked,
        };
        match fate {
            Fate::Done(_) => admitted.push(index),
            Fate::Failed(_) | Fate::Parked => gate.block(index, change),
            Fate::Skipped => {}
        }
        fates.push(fate);
    }
    admitted
}

/// No record is blamed on a plan that is out of date: its column may have been widened since.
async fn check_plans(session: &mut Session, changes: &[&Change], fates: &[Fate]) -> Result<()> {
    let mut checked = Vec::new();
    let failed = changes.iter().zip(fates).filter(|(_, fate)| matches!(fate, Fate::Failed(_)));
    for plan in failed.filter_map(|(change, _)| change.plan.as_ref()) {
        if !checked.iter().any(|other| Arc::ptr_eq(plan, other)) {
            plan.catalog.check(session).await?;
            checked.push(plan.clone());
        }
    }
    Ok(())
}
