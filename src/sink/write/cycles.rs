//! Helps with keys that block each other in a cycle: a swapped unique value, children that changed places, or rows that
//! refer to each other.
//!
//! No order of single records gets through, so the newest waiting state of all of them is applied in one transaction.

use std::collections::{HashMap, HashSet};

use super::apply::{PlannedRow, insert_without_references, release, release_all_values};
use super::commit::CommitError;
use super::footprint::{WriteFootprint, covers};
use super::outcome::RecordOutcome;
use crate::connector::{ErrorClass, Fault, Result};
use crate::sink::mapping::change::SinkChange;
use crate::sink::mapping::key_hash::{KeyHash, KeyHasher};
use crate::sql::Session;

/// The most changes in a cycle that can be resolved.
const MAX_CHANGES: usize = 10_000;

pub fn is_full(blocked: &[SinkChange], max_bytes: usize) -> bool {
    blocked.len() >= MAX_CHANGES || blocked.iter().map(|change| 4 * change.record.weight()).sum::<usize>() >= max_bytes
}

/// Leaves out each change that a later one of its key covers, together with all before it. The changes are in order.
pub fn newest_states(key_hasher: &KeyHasher, blocked: Vec<SinkChange>) -> Vec<SinkChange> {
    let mut chains: HashMap<KeyHash, Vec<(usize, SinkChange)>> = HashMap::new();
    for (place, mut change) in blocked.into_iter().enumerate() {
        // A parked change belongs here only behind one that a constraint has refused.
        let is_refused = change.failure.take().is_some();
        let Some(key) = key_hasher.of(&change).filter(|key| is_refused || chains.contains_key(key)) else { continue };
        let chain = chains.entry(key).or_default();
        if chain.iter().all(|(_, earlier)| covers(&change, WriteFootprint::of(earlier).as_ref())) {
            chain.clear();
        }
        chain.push((place, change));
    }
    let mut changes = Vec::from_iter(chains.into_values().flatten());
    changes.sort_by_key(|(place, _)| *place);
    changes.into_iter().map(|(_, change)| change).collect()
}

/// Releases the row of the first change of each key: all at once, and if that fails one by one, to find those that
/// cannot be released.
pub async fn release_all(
    session: &mut Session,
    key_hasher: &KeyHasher,
    changes: &[&SinkChange],
) -> Result<(), CommitError> {
    let mut seen = HashSet::new();
    let firsts = changes.iter().enumerate().filter(|(_, change)| seen.insert(key_hasher.of(change)));
    let (indexes, entries): (Vec<usize>, Vec<PlannedRow>) =
        firsts.filter_map(|(index, change)| Some((index, change.rows()?))).unzip();
    session.savepoint(false).await?;
    let error = match release(session, &entries).await {
        Ok(()) => return insert_without_references(session, &entries).await.map_err(CommitError::Other),
        Err(error) if error.class() == ErrorClass::Transient => return Err(CommitError::Other(error)),
        Err(error) => error,
    };
    let mut suspects = Vec::new();
    for (index, entry) in indexes.iter().zip(entries) {
        if session.rollback_to_savepoint().await.is_err() {
            break;
        }
        if release(session, &[entry]).await.is_err() {
            suspects.push(*index);
        }
    }
    Err(CommitError::Rows(error, if suspects.is_empty() { indexes } else { suspects }))
}

/// Takes their unique values from rows that are about to be deleted, where the target allows that.
pub async fn release_deleted(session: &mut Session, deletes: &[SinkChange]) -> Result<()> {
    if deletes.is_empty() {
        return Ok(());
    }
    session.savepoint(true).await?;
    match release_all_values(session, &Vec::from_iter(deletes.iter().filter_map(SinkChange::rows))).await {
        Err(error) if error.class() == ErrorClass::Record => session.rollback_to_savepoint().await,
        outcome => outcome,
    }
}

/// Fails unless every change was written. A row that was released and then not written would be left with a spare
/// value, or without its children.
pub fn require_all_written(outcomes: &[RecordOutcome]) -> Result<(), CommitError> {
    let suspects: Vec<usize> = (0..outcomes.len()).filter(|index| !outcomes[*index].is_written()).collect();
    if suspects.is_empty() {
        Ok(())
    } else {
        Err(CommitError::Rows(Fault::Conflict.error("some keys are still blocked"), suspects))
    }
}
