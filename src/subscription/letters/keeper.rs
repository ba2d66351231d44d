//! What happens to dead letters by itself: queued replays, retries after a constraint race, and purging.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tracing::Instrument;

use super::ledger::{Ledger, PAGE};
use super::replay::Replayer;
use crate::connector::{Class, LetterFilter, LetterState, Replay, Result};
use crate::record::temporal;
use crate::sql::Session;
use crate::subscription::guards::Guards;
use crate::subscription::offsets::lock_lanes;
use crate::subscription::shared::Shared;

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const PURGE_INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(600));

/// One task of a connector has it. It takes a connection of its own only while there is work.
pub struct Keeper {
    shared: Arc<Shared>,
    ledger: Arc<Ledger>,
    guards: Arc<Guards>,
    job: JoinSet<Result<()>>,
    next_look: Instant,
    next_purge: Instant,
}

impl Keeper {
    pub fn new(shared: &Arc<Shared>, ledger: &Arc<Ledger>, guards: &Arc<Guards>) -> Self {
        let now = Instant::now();
        Self {
            shared: shared.clone(),
            ledger: ledger.clone(),
            guards: guards.clone(),
            job: JoinSet::new(),
            next_look: now,
            next_purge: now,
        }
    }

    /// Starts a job if there is work and none runs. A job's failure does not stop the sink.
    pub async fn tend(&mut self, session: &mut Session) -> Result<()> {
        if let Some(Err(error)) = self.job.try_join_next().transpose()? {
            match error.class() {
                Class::Transient => tracing::warn!(error = ?error.message, "cannot replay dead letters; trying again"),
                _ => self.shared.report.warn(format!("cannot replay or purge dead letters: {error}")),
            }
            self.next_look = Instant::now() + PAUSE_AFTER_FAILURE;
        }
        if !self.job.is_empty() || Instant::now() < self.next_look {
            return Ok(());
        }
        self.next_look = Instant::now() + LOOK_INTERVAL;
        let retention = self.shared.config.errors.retention;
        let purges = Instant::now() >= self.next_purge;
        if purges {
            self.next_purge = Instant::now() + retention.clamp(PURGE_INTERVALS.0, PURGE_INTERVALS.1);
        }
        let states =
            [&[LetterState::Queued, LetterState::Retrying][..], if purges { &LetterState::RESOLVED } else { &[] }]
                .concat();
        if self.ledger.has_any(session, &states).await? {
            self.job
                .spawn(work(self.shared.clone(), self.ledger.clone(), self.guards.clone(), purges).in_current_span());
        }
        Ok(())
    }
}

/// It ends after a minute, so that purging gets its turn during a long replay.
async fn work(shared: Arc<Shared>, ledger: Arc<Ledger>, guards: Arc<Guards>, purges: bool) -> Result<()> {
    let session = &mut shared.connect().await?;
    let (began, mut next_retry) = (Instant::now(), Instant::now());
    loop {
        let has_worked = guards.sizing_replay(|size| work_off_some(session, &shared, &ledger, size)).await?;
        if Instant::now() >= next_retry && ledger.has_any(session, &[LetterState::Retrying]).await? {
            let round_began = Instant::now();
            guards.sizing_replay(|size| retry(session, &shared, &ledger, size)).await?;
            // A replay holds the lanes up, so letters that keep failing get a quarter of the time at most.
            next_retry = Instant::now() + (3 * round_began.elapsed()).max(LOOK_INTERVAL);
        }
        if !has_worked || began.elapsed() > Duration::from_secs(60) {
            break;
        }
    }
    if purges {
        purge(session, &shared, &ledger).await?;
    }
    while Instant::now() + LOOK_INTERVAL < next_retry && !ledger.has_any(session, &[LetterState::Queued]).await? {
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
    Ok(())
}

/// Replays up to `size` of the queued letters, no faster than their rate. Says whether there were any.
pub async fn work_off_some(session: &mut Session, shared: &Arc<Shared>, ledger: &Ledger, size: usize) -> Result<bool> {
    let began = Instant::now();
    let mut entries = ledger
        .page(session, &LetterFilter { states: vec![LetterState::Queued], ..LetterFilter::default() }, size)
        .await?;
    let Some(rate) = entries.first().map(|entry| entry.rate) else { return Ok(false) };
    let most = rate.map_or(size, |rate| (rate as usize / 4).clamp(1, size));
    entries.truncate(entries.iter().take(most).take_while(|entry| entry.rate == rate).count());
    let (how, most_followers) = (Replay::default(), if rate.is_some() { most - entries.len() } else { size });
    let mut replayer = Replayer::new(session, shared, ledger, &how);
    replayer.replay(entries, most_followers).await?;
    replayer.untie().await?;
    if let Some(rate) = rate {
        let due = Duration::from_secs_f64(replayer.verdicts.len() as f64 / rate.max(1) as f64);
        tokio::time::sleep(due.saturating_sub(began.elapsed())).await;
    }
    Ok(true)
}

/// Tries each retrying letter once. One is given up only after a try that came when the sink had applied
/// all that was written within its time, so neither a backlog nor an outage uses that time up.
async fn retry(session: &mut Session, shared: &Arc<Shared>, ledger: &Ledger, size: usize) -> Result<()> {
    let overdue =
        async |session: &mut Session, micros| ledger.due(session, LetterState::Retrying, "retry_until", micros).await;
    let is_any_overdue = !overdue(session, temporal::now_micros()).await?.is_empty();
    let caught_up_to = if is_any_overdue { Some(shared.host.caught_up_to().await?) } else { None };

    let how = Replay::default();
    let mut replayer = Replayer::new(session, shared, ledger, &how);
    let mut filter = LetterFilter { states: vec![LetterState::Retrying], ..LetterFilter::default() };
    let mut has_progressed = false;
    loop {
        let entries = ledger.page(replayer.session, &filter, size).await?;
        let last = replayer.replay(entries, size).await?;
        if last.is_none() {
            replayer.untie().await?;
        }
        has_progressed |= std::mem::take(&mut replayer.verdicts).values().any(|(state, _)| !state.is_open());
        let Some(last) = last else { break };
        filter.after = last;
    }
    // What has just been applied may be what the others were waiting for.
    let Some(caught_up_to) = caught_up_to.filter(|_| !has_progressed) else { return Ok(()) };
    loop {
        session.begin().await?;
        lock_lanes(session, &shared.connector).await?;
        let ids: Vec<i64> = overdue(session, caught_up_to).await?.iter().map(|entry| entry.letter.id).collect();
        ledger.update(session, &ids, LetterState::Waiting, &[]).await?;
        session.commit().await?;
        if ids.len() < PAGE {
            return Ok(());
        }
    }
}

async fn purge(session: &mut Session, shared: &Shared, ledger: &Ledger) -> Result<()> {
    let cutoff = temporal::now_micros() - shared.config.errors.retention.as_micros() as i64;
    for state in LetterState::RESOLVED {
        while let entries @ [_, ..] = &ledger.due(session, state, "resolved_at", cutoff).await?[..] {
            ledger.purge(session, entries).await?;
        }
    }
    Ok(())
}
