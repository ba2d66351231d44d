//! Keeps a lane's dead letters in the first place that takes each.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use super::cause::cause_of;
use super::gate::{Gate, Holder};
use super::ledger::Ledger;
use super::notes::NewLetter;
use super::opaque::Opaque;
use super::settings::{KeyPolicy, Tolerance};
use super::sieve::Sieve;
use super::{packing, topic, typed};
use crate::connector::{Class, Error, Fault, LetterState, Message, Result};
use crate::failpoint;
use crate::record::temporal;
use crate::sql::Session;
use crate::subscription::change::Change;
use crate::subscription::shared::Shared;
use crate::subscription::sift::Fate;

pub const PARKED: &str = "waits behind an earlier dead letter of its key";
/// The SQL transaction is open meanwhile.
const LONGEST_WAIT_FOR_KAFKA: Duration = Duration::from_secs(5);

pub struct Keeping {
    shared: Arc<Shared>,
    pub ledger: Option<Arc<Ledger>>,
    opaque: Option<Opaque>,
    /// Only the task that holds a key's partition makes letters for it, so this stays complete.
    sieve: RwLock<Sieve>,
}

impl Keeping {
    /// The task must hold its partitions already.
    pub async fn open(session: &mut Session, shared: &Arc<Shared>) -> Result<Self> {
        let (errors, connector) = (&shared.config.errors, &shared.connector);
        let mut keeping = Self { shared: shared.clone(), ledger: None, opaque: None, sieve: RwLock::default() };
        if let Some(name) = &errors.opaque_table {
            keeping.opaque = Some(Opaque::open(session, name, connector).await?);
        }
        if let Some(topic) = errors.topic.as_ref().filter(|_| errors.tolerance == Tolerance::All) {
            shared.host.ensure_topic(&topic.0, errors.replicas.map(|replicas| replicas.get() as i32)).await?;
        }
        if errors.has_tables() {
            let ledger = Ledger::ensure(session, connector).await?;
            keeping.sieve = ledger.sieve(session).await?.into();
            keeping.ledger = Some(Arc::new(ledger));
        } else if let Some(ledger) = Ledger::find(session, connector).await? {
            // Letters from an earlier config must still be superseded, or their replay would undo newer changes.
            match ledger.sieve(session).await {
                Ok(sieve) if !sieve.is_empty() => {
                    (keeping.sieve, keeping.ledger) = (sieve.into(), Some(Arc::new(ledger)))
                }
                Err(error) if error.class() == Class::Transient => return Err(error),
                _ => {}
            }
        }
        Ok(keeping)
    }

    pub async fn gate(&self, session: &mut Session, changes: &[&Change]) -> Result<Gate<'_>> {
        let (keyer, policy) = (&self.shared.keyer, self.shared.config.errors.key_policy);
        let Some(ledger) = &self.ledger else { return Ok(Gate::new(keyer, None, Vec::new())) };
        let keys = {
            let sieve = self.sieve.read();
            let looked_for = changes.iter().take(if sieve.is_empty() { 0 } else { changes.len() });
            looked_for.flat_map(|change| keyer.all_of(change)).filter(|key| sieve.may_hold(*key)).collect()
        };
        Ok(Gate::new(
            keyer,
            Some(policy),
            ledger.kinds_of_blockers(session, keys, policy == KeyPolicy::Continue).await?,
        ))
    }

    /// Returns what is left for the dead letter topic. An error of the setup class means that a record cannot be kept.
    pub async fn keep(
        &self,
        session: &mut Session,
        changes: &[&Change],
        fates: &[Fate],
        gate: &Gate<'_>,
    ) -> Result<Vec<Message>> {
        let mut letters = self.letters(session, changes, fates, gate);
        if let Some(first) = letters.iter().find(|letter| letter.state != LetterState::Parked)
            && self.shared.config.errors.tolerance == Tolerance::None
        {
            return Err(Error::setup(format!(
                "{}; mend the target, or set errors.tolerance=all to keep it and go on",
                first.describe()
            )));
        }
        let mut open: Vec<&mut NewLetter> = letters.iter_mut().filter(|letter| letter.state.is_open()).collect();
        let typed = self.offer_to_typed(session, &mut open).await?;
        open.retain(|letter| letter.copies.is_empty());
        let refusal = self.offer_to_opaque(session, &mut open).await?.or(typed);
        open.retain(|letter| letter.copies.is_empty());
        let messages = match (&self.shared.config.errors.topic, open.first(), refusal) {
            (_, None, _) => Vec::new(),
            (Some(name), ..) => open.iter().map(|letter| topic::message(&self.shared, &name.0, letter)).collect(),
            (None, Some(first), Some(refusal)) => {
                return Err(Error::setup(format!("{}, and {refusal}", first.describe())));
            }
            (None, Some(first), None) => {
                return Err(Error::setup(format!(
                    "{}; mend the target, or set opaque.exceptions.table to keep it and go on",
                    first.describe()
                )));
            }
        };
        if let Some(ledger) = &self.ledger {
            let stored = gate.superseded().filter(|blocker| matches!(blocker.holder, Holder::Ledger(_)));
            ledger
                .supersede(session, stored.map(|blocker| blocker.key).collect())
                .await
                .map_err(Error::blaming_no_record)?;
            let keys = letters
                .iter()
                .filter(|letter| letter.state.is_open())
                .filter_map(|letter| self.shared.keyer.of(letter.change));
            keys.for_each(|key| self.sieve.write().insert(key));
            let inserted = ledger.insert(session, &self.shared, &letters).await;
            inserted.map_err(|error| error.blaming_no_record().context("cannot keep a dead letter"))?;
        }
        Ok(messages)
    }

    fn letters<'a>(
        &self,
        session: &Session,
        changes: &[&'a Change],
        fates: &[Fate],
        gate: &Gate,
    ) -> Vec<NewLetter<'a>> {
        let in_batch = |holder| if let Holder::Batch(index) = holder { Some(index) } else { None };
        let superseded: HashSet<usize> = gate.superseded().filter_map(|blocker| in_batch(blocker.holder)).collect();
        let config = &self.shared.config;
        let letter = |(index, (change, fate)): (usize, (&&'a Change, &Fate))| {
            let (error, state) = match fate {
                Fate::Done(_) | Fate::Skipped => return None,
                Fate::Parked => (Fault::Rejected.error(PARKED), LetterState::Parked),
                Fate::Failed(error) if error.fault == Fault::Conflict && !config.errors.constraint_retry.is_zero() => {
                    (error.clone(), LetterState::Retrying)
                }
                Fate::Failed(error) => (error.clone(), LetterState::Waiting),
            };
            let by_topic = || config.table_of(&change.partition.topic).to_string();
            Some(NewLetter {
                change,
                error,
                state: if superseded.contains(&index) { LetterState::Superseded } else { state },
                tracking_id: uuid::Uuid::new_v4().simple().to_string(),
                failed_at: temporal::now_micros(),
                table: change.plan.as_ref().map_or_else(by_topic, |plan| plan.root.table.name.to_string()),
                parts: packing::pack(session, &change.record),
                copies: Vec::new(),
                copy_digest: None,
            })
        };
        changes.iter().zip(fates).enumerate().filter_map(letter).collect()
    }

    /// Returns the first refusal.
    async fn offer_to_typed(
        &self,
        session: &mut Session,
        letters: &mut [&mut NewLetter<'_>],
    ) -> Result<Option<String>> {
        let mut refusal = None;
        for letter in letters {
            let Some(copy) = typed::Copy::of(&self.shared.config, letter.change) else { continue };
            session.mark(true).await?;
            match copy.write(session, letter).await {
                Ok(()) => (letter.copies, letter.copy_digest) = (copy.tables(), Some(copy.digest())),
                Err(error) => refusal = refusal.or(Some(refused(session, error, "exceptions.table").await?)),
            }
        }
        Ok(refusal)
    }

    /// All at once, and one by one if that is refused. Returns the first refusal.
    async fn offer_to_opaque(
        &self,
        session: &mut Session,
        letters: &mut [&mut NewLetter<'_>],
    ) -> Result<Option<String>> {
        let Some(opaque) = self.opaque.as_ref().filter(|_| !letters.is_empty()) else { return Ok(None) };
        let mut refusal = None;
        let mut parts = vec![letters];
        while let Some(part) = parts.pop() {
            session.mark(true).await?;
            let written = opaque.write(session, &part.iter().map(|letter| &**letter).collect::<Vec<_>>()).await;
            match written {
                Ok(()) => part.iter_mut().for_each(|letter| letter.copies.push(opaque.table.name.clone())),
                Err(error) => {
                    let reason =
                        refused(session, error, &format!("the exceptions table {}", opaque.table.name)).await?;
                    match part.len() {
                        1 => refusal = refusal.or(Some(reason)),
                        _ => parts.extend(part.chunks_mut(1).rev()),
                    }
                }
            }
        }
        Ok(refusal)
    }

    /// It comes before the commit, so the topic has each at least once.
    pub async fn send(&self, messages: &[Message]) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let late = |_| Fault::Unavailable.error("the dead letter topic does not answer");
        let sent = failpoint::around("sink.letter_topic", self.shared.host.send(messages));
        tokio::time::timeout(LONGEST_WAIT_FOR_KAFKA, sent).await.map_err(late)?
    }

    /// An error may quote the row, so the log has it only where that is asked for.
    pub fn committed(&self, changes: &[&Change], fates: &[Fate]) {
        let errors = &self.shared.config.errors;
        let failed = changes
            .iter()
            .zip(fates)
            .filter_map(|(change, fate)| if let Fate::Failed(error) = fate { Some((change, error)) } else { None });
        let count = failed.clone().count();
        self.shared.report.count("dead_letters", count);
        self.shared.report.count("parked", fates.iter().filter(|fate| matches!(fate, Fate::Parked)).count());
        for (change, error) in failed.take(if errors.logs_each { count } else { 1 }) {
            let (partition, offset) = (&change.partition, change.record.offset);
            match (errors.logs_each, errors.logs_content) {
                (false, _) => tracing::warn!(count, %partition, first_offset = offset, "kept dead letters"),
                (true, false) => tracing::warn!(%partition, offset, cause = ?cause_of(error), "kept a dead letter"),
                (true, true) => {
                    tracing::warn!(%partition, offset, key = ?change.key_text(), error = ?error.message, "kept a dead letter")
                }
            }
        }
    }
}

/// Undoes a write that a table has refused, and says so in words. An outage is no refusal.
async fn refused(session: &mut Session, error: Error, place: &str) -> Result<String> {
    let reason = format!("{place} does not take it: {error}");
    if error.class() == Class::Transient {
        return Err(error);
    }
    session
        .undo()
        .await
        .map_err(|failure| if failure.class() == Class::Transient { failure } else { Error::setup(&reason) })?;
    Ok(reason)
}
