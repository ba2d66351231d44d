//! Fits the rows of backfills in among the changes of the log.
//!
//! A chunk is read when every transaction that has been published is visible, so it undoes none of them. It is then held
//! until the log has passed a mark that was set after the read, so it overtakes none. A row whose key is published
//! meanwhile is left out, since that record is at least as new.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use super::follower::Follower;
use super::lookups::begin_snapshot;
use crate::connector::{Error, Result};
use crate::log_target;
use crate::record::Op;
use crate::source::table::backfill::Chunk;
use crate::source::table::backfill_progress::BackfillProgress;
use crate::source::table::batch_builder::{BatchBuilder, RowSizeEstimate};
use crate::source::table::config::settings::PublicationSettings;
use crate::source::table::record_builder::{CapturedChange, RecordBuilder};
use crate::sql::statement::rows;
use crate::sql::{FollowedTable, LogCapture, Session, TableName};

/// A table with no key is copied in one batch, which may be this many times as large as another.
const COPY_FACTOR: usize = 8;
/// Each try at a locked table holds up the others for as long as the session waits for a lock.
const PAUSE_AFTER_LOCK: Duration = Duration::from_secs(5);

/// A chunk that waits for the log.
struct HeldChunk {
    table: usize,
    chunk: Chunk,
    mark: u64,
    identities: HashSet<Vec<String>>,
    published: HashSet<Vec<String>>,
}

/// Runs the backfills of a task's tables, one chunk at a time.
pub struct Backfills {
    /// No chunk is read before the log has reached this offset, which lies after the last change to a table's columns.
    /// An older record could lack a column that the backfill is for.
    not_before: u64,
    held: Option<HeldChunk>,
    /// For each table, the transactions that were writing it when its backfill was first tried, and may be open still.
    writers: HashMap<usize, Vec<String>>,
    /// When each table was last found locked.
    locked_at: HashMap<usize, Instant>,
}

impl Backfills {
    pub fn new(not_before: u64) -> Self {
        Self { not_before, held: None, writers: HashMap::new(), locked_at: HashMap::new() }
    }

    /// Whether a chunk can be added, now that the log has been published up to `offset`.
    pub fn is_ready(&self, offset: u64) -> bool {
        self.held.as_ref().is_some_and(|held| held.mark <= offset)
    }

    /// Notes a change that is about to be published. An update that takes the place of a chunk's row becomes an upsert,
    /// since its readers may lack the row.
    pub fn note_published(&mut self, table: usize, record_builder: &RecordBuilder, change: &mut CapturedChange) {
        if let Some(held) = self.held.as_mut().filter(|held| held.table == table && !change.is_silent)
            && let Some(identity) = held.identities.take(&record_builder.identity_of(change))
        {
            held.published.insert(identity);
            if change.op == Op::Update {
                change.op = Op::Upsert;
            }
        }
    }

    /// Starts the table's backfill again, after a gap that lies before `mark`.
    pub fn start_again(&mut self, table: usize, mark: u64) {
        self.held.take_if(|held| held.table == table);
        self.not_before = self.not_before.max(mark);
    }

    pub fn note_locked(&mut self, table: usize) {
        self.locked_at.insert(table, Instant::now());
    }

    /// Adds the chunk that is ready, if one is.
    pub fn add_held(&mut self, tables: &mut [Follower], offset: u64, batch: &mut BatchBuilder) {
        let Some(held) = self.held.take_if(|held| held.mark <= offset) else { return };
        let Follower { name, backfill, router, state, is_changed, .. } = &mut tables[held.table];
        let (Some(running), Some(progress)) = (backfill.as_mut(), state.progress.first_mut()) else { return };
        batch.table = held.table;
        running.add_chunk(held.chunk, &held.published, router, progress, batch);
        *is_changed = true;
        if backfill.take_if(|_| state.progress.iter().all(BackfillProgress::is_done)).is_some() {
            tracing::info!(target: log_target::PUBLICATION_TABLE_TASK, table = ?name, "the backfill has read its last row");
        }
    }

    /// Returns the next table whose rows may be read, now that the log has been published up to `offset`. It passes
    /// over those that depend on a `changed` table, were locked a moment ago, or wait for a parent.
    pub async fn next_table(
        &mut self,
        session: &mut Session,
        log: &dyn LogCapture,
        tables: &[Follower],
        followed: impl Fn(usize) -> FollowedTable,
        changed: Option<&BTreeSet<TableName>>,
        offset: u64,
    ) -> Result<Option<usize>> {
        if self.held.is_some() || offset < self.not_before {
            return Ok(None);
        }
        for (table, one) in tables.iter().enumerate().filter(|(_, one)| one.is_backfilling()) {
            let is_parent = |other: &Follower| one.captured.parents.contains(&other.captured.table.name);
            if changed.is_some_and(|changed| one.captured.involved().iter().any(|name| changed.contains(name)))
                || self.locked_at.get(&table).is_some_and(|at| at.elapsed() < PAUSE_AFTER_LOCK)
                || tables[..table].iter().any(|other| is_parent(other) && other.is_backfilling())
            {
                continue;
            }
            if self.writers.get(&table).is_none_or(|writers| !writers.is_empty()) {
                let open = log.unlogged_writers(session, &followed(table)).await?;
                self.writers.entry(table).or_insert_with(|| open.clone()).retain(|writer| open.contains(writer));
            }
            if self.writers[&table].is_empty() {
                return Ok(Some(table));
            }
        }
        Ok(None)
    }

    pub async fn read_chunk(
        &mut self,
        session: &mut Session,
        log: &dyn LogCapture,
        settings: &PublicationSettings,
        table: usize,
        Follower { captured, backfill, state, .. }: &Follower,
    ) -> Result<()> {
        let (Some(running), Some(progress)) = (backfill, state.progress.first()) else { return Ok(()) };
        begin_snapshot(session, captured).await?;
        let chunk = running.read_chunk(session, captured, progress, &BatchBuilder::new(settings, 0)).await?;
        session.commit().await?;
        let identities = running.identities(&chunk);
        let mark = if identities.is_empty() { 0 } else { log.mark(session).await? };
        self.held = Some(HeldChunk { table, chunk, mark, identities, published: HashSet::new() });
        Ok(())
    }
}

/// Adds all rows of a table with no key to `batch`. They have no order to go on from, and a row that was sent twice would
/// stay twice. The inserts that the copy has seen are then passed over in the log.
pub async fn copy(
    session: &mut Session,
    log: &dyn LogCapture,
    settings: &PublicationSettings,
    followed: &FollowedTable,
    follower: &mut Follower,
    batch: &mut BatchBuilder,
) -> Result<()> {
    let Follower { name, captured, referred, router, state, is_changed, .. } = follower;
    let (budget, clause) =
        (settings.batch_bytes.get().saturating_mul(COPY_FACTOR), log.begin_copy(session, followed).await?);
    let sql = rows::start_page(session, &captured.table, &captured.columns, &[]).always().push(clause).done();
    let found = session.query_up_to(sql, budget).await?;
    let mut changes = Vec::new();
    for mut values in found.rows {
        rows::decode_value(session, &mut values, &captured.columns)?;
        changes.push(CapturedChange::new(Op::Read, values));
    }
    let count = changes.len();
    referred.record_builder.attach_children(session, captured, &mut changes, budget).await?;
    if found.cut || changes.len() < count {
        return Err(Error::setup(format!(
            "{name} has no key, so its existing rows must go in one batch, but they take over {COPY_FACTOR} times batch.max.bytes; \
             raise that, set key.columns, or set backfill=false"
        )));
    }
    (state.covered, state.backfill.copied, *is_changed) = (Some(log.end_copy(session).await?), true, true);
    let records = changes.into_iter().filter_map(|change| referred.record_builder.record(router, change));
    batch.extend(records, &mut RowSizeEstimate::default());
    Ok(())
}
