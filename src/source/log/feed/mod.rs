//! Makes batches from the log, and lets the server forget what Kafka has.

mod demotion;
mod exchange;
mod opening;
mod receiving;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::backfills::{self, Backfills};
use super::entries::{Capture, Entries};
use super::follower::{Follower, Pending};
use super::install::Installed;
use super::lookups::{self, Whole};
use super::queue::{Queue, Slice};
use super::state::{Published, StoredOffsets};
use crate::connector::{Error, Fault, Gap, Result, SourceOffset, TaskContext};
use crate::failpoint;
use crate::log_target;
use crate::record::Value;
use crate::source::table::batch_builder::{BatchBuilder, RowSizeEstimate};
use crate::source::table::config::settings::CaptureMethod;
use crate::source::table::config::source_config::TableSourceConfig;
use crate::source::table::feed::{ChangeFeed, FeedStanding, RefusedChange, Successor};
use crate::source::table::record_builder::CapturedChange;
use crate::source::table::tracking::reopening::{self, Reopening};
use crate::sql::{LogCapture, LogStream, RowId, Session, retype};
use demotion::Demotion;
use opening::{OpenTables, Surveyed};

/// How often a position is committed that only other tables' changes have moved, and how often one that has not moved.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(15);
/// A read ends after this long, even if its batch has room.
const MAX_READ_TIME: Duration = Duration::from_millis(500);
/// Warnings that concern the whole log are kept under a name that no table has.
const ALL_TABLES: &str = "";

/// A batch on its way to Kafka.
struct Sent {
    number: u64,
    offset: u64,
    repairs: Vec<String>,
}

/// Delivers the changes that the log has, and the rows of backfills and repairs among them.
///
/// Its proof of order is the log's own. It publishes a transaction only once the tables show it, so that whatever is
/// read from them afterwards is at least as new. Its offsets are its position in the log, and each table's state.
pub struct LogFeed {
    config: TableSourceConfig,
    context: TaskContext,
    session: Session,
    log: Arc<dyn LogCapture>,
    stream: Box<dyn LogStream>,
    capture: Capture,
    tables: OpenTables,
    /// While this is there, `tables` are out of date. `awaits_reopening` says that the log cannot be read on with them.
    reopening: Option<Reopening<Surveyed>>,
    awaits_reopening: bool,
    /// The tables whose gaps the status shows, which need not be published any more.
    shown_tables: BTreeSet<String>,
    backfills: Backfills,
    queue: Queue,
    row_size: RowSizeEstimate,
    /// How far the records that have been made reach, and how far the last batch did.
    published: Published,
    /// Whether those records end with a transaction.
    is_whole: bool,
    last_sent: Option<(Published, Instant)>,
    /// An end of the log, and the server's time just before it was read.
    sample: Option<(u64, i64)>,
    other_offsets: Vec<SourceOffset>,
    repairs: Vec<String>,
    in_flight: VecDeque<Sent>,
    confirmed: u64,
    demotion: Option<Demotion>,
    /// On the way to triggers, their captures.
    successor: Option<Box<dyn Successor>>,
}

impl LogFeed {
    pub async fn start(
        mut session: Session,
        installed: Installed,
        successor: Option<Box<dyn Successor>>,
        config: &TableSourceConfig,
        context: &TaskContext,
        offsets: &[SourceOffset],
    ) -> Result<Self> {
        let (log, capture, published) = (installed.log.clone(), installed.capture.clone(), installed.published.clone());
        let surveyed = Surveyed::take(&mut session, installed).await?;
        let (tables, left_out) = surveyed.open(&mut session, config, context).await?;
        let (timeout, mark) = (config.database.timeout, log.mark(&mut session).await?);
        let removals = if capture.is_leaving { Vec::new() } else { StoredOffsets::removals(offsets, &capture.id) };
        let mut feed = Self {
            shown_tables: tables.followers.iter().map(|follower| follower.name.clone()).collect(),
            stream: log.read(&mut session, &tables.spec, published.position.clone(), timeout).await?,
            config: config.clone(),
            context: context.clone(),
            reopening: None,
            awaits_reopening: false,
            backfills: Backfills::new(if capture.is_leaving { u64::MAX } else { mark }),
            queue: Queue::new(&published.position),
            is_whole: published.position.passed == 0,
            row_size: RowSizeEstimate::default(),
            other_offsets: [removals, left_out].concat(),
            last_sent: None,
            sample: None,
            repairs: Vec::new(),
            in_flight: VecDeque::new(),
            confirmed: 0,
            demotion: None,
            successor,
            session,
            log,
            capture,
            tables,
            published,
        };
        feed.show_gaps().map(|()| feed)
    }

    fn show_gaps(&mut self) -> Result<()> {
        let gaps = Entries(&self.context).gaps()?;
        self.shown_tables.extend(gaps.iter().map(|(table, _)| table.clone()));
        for name in &self.shown_tables {
            let own = gaps.iter().filter(|(table, _)| table == name).map(|(_, gap)| gap.clone());
            self.context.report.show_gaps(name, &Vec::from_iter(own));
        }
        Ok(())
    }

    /// Fails once the source is done with a server that has become read-only.
    async fn leave_if_demoted(&mut self) -> Result<()> {
        let earlier = self.demotion.take();
        if !self.session.dialect.administration().is_read_only(&mut self.session).await? {
            return Ok(());
        }
        let reached = &self.published.position;
        let demotion = match earlier {
            Some(earlier) => earlier,
            None => Demotion::new(self.log.end(&mut self.session).await?, reached.clone()),
        };
        if self.demotion.insert(demotion).is_over(reached, self.confirmed, self.config.database.timeout) {
            return Err(Fault::Unavailable.error("the server has become read-only, as in a switchover"));
        }
        Ok(())
    }

    /// Looks for changed tables, takes up what operators have stored, and notes where the log ends and what holds it back.
    async fn look_around(&mut self) -> Result<()> {
        self.leave_if_demoted().await?;
        let was_reopening = self.reopening.is_some();
        self.check_catalog().await?;
        self.tables.catalog.rest();
        // A changed table is read by its old description only for as long as it could have gone unnoticed.
        self.awaits_reopening |=
            was_reopening && self.tables.catalog.changed().is_some_and(|tables| !tables.is_empty());
        if self.sample.is_none() {
            let now = self.session.now().await?;
            self.sample = Some((self.log.end(&mut self.session).await?, now));
        }
        let obstacles = self.log.obstacles(&mut self.session, &self.tables.spec.names).await?;
        self.context.report.warn_of_table(ALL_TABLES, obstacles);
        self.show_gaps()
    }

    /// Queues the keys of the first repair that waits, once the last one is done with.
    fn take_repair(&mut self) -> Result<()> {
        let is_taken =
            |key: &String| self.repairs.contains(key) || self.in_flight.iter().any(|sent| sent.repairs.contains(key));
        let Some((key, repair)) = Entries(&self.context).next_repair(is_taken)? else { return Ok(()) };
        if let Some((table, follower)) =
            self.tables.followers.iter_mut().enumerate().find(|(_, one)| one.name == repair.table)
        {
            let (identity, id) = (
                follower.captured.identity(),
                RowId { sequence: self.published.position.offset.cast_signed(), transaction: 0 },
            );
            for stored in repair.keys {
                let typed = stored
                    .into_iter()
                    .zip(&identity)
                    .map(|(value, column)| retype(value.into_value().unwrap_or_default(), &column.kind.ty));
                let mut values = Vec::from_iter(typed);
                values.resize(identity.len(), Value::Null);
                // Either the row meets the filter, or a target has its key already.
                let change = CapturedChange { is_selected: true, ..follower.refer_to(values, id) };
                self.queue.push(table, Pending::Reference(change));
            }
        }
        self.queue.end_repair(key, &self.published);
        Ok(())
    }

    /// Makes records of the first changes of the queue.
    async fn publish(&mut self, batch: &mut BatchBuilder, stops_when_whole: bool) -> Result<()> {
        let mut wanted = batch.rows_wanted(&self.row_size);
        let (slice, completed) = loop {
            let (slice, is_least) = self.queue.front(wanted, stops_when_whole);
            if let Some(completed) = self.look_up(slice, if is_least { usize::MAX } else { batch.bytes_left() }).await?
            {
                break (slice, completed);
            }
            wanted = slice.changes / 2;
        };
        let (changes, reached) = self.queue.take(slice);
        let (mut gaps, mut whole) = (Vec::new(), Vec::with_capacity(changes.len()));
        for (table, pending) in changes {
            match pending {
                Pending::Gap(cause) if !gaps.contains(&(table, cause)) => gaps.push((table, cause)),
                Pending::Row(record_builder, change) if !completed.contains_key(&table) => {
                    whole.push((table, (record_builder, change)))
                }
                _ => {}
            }
        }
        whole.extend(completed.into_iter().flat_map(|(table, all)| all.into_iter().map(move |one| (table, one))));
        let records = whole.into_iter().filter_map(|(table, (record_builder, mut change))| {
            self.backfills.note_published(table, &record_builder, &mut change);
            record_builder.record(&mut self.tables.followers[table].router, change)
        });
        batch.extend(records, &mut self.row_size);
        if !gaps.is_empty() {
            // The cause may have been DDL, after which a backfill cannot go by the table's old description.
            self.await_visibility().await?;
            self.check_catalog().await?;
        }
        for (table, cause) in gaps {
            self.open_gap(table, cause).await?;
        }
        for end in reached {
            (self.published.position, self.published.micros) = (end.position, self.published.micros.max(end.micros));
            self.repairs.extend(end.repair);
            self.is_whole = end.is_whole;
        }
        Ok(())
    }

    /// Completes the slice's changes for each table of which some need that. Returns `None` if they outweigh `budget`.
    async fn look_up(&mut self, slice: Slice, mut budget: usize) -> Result<Option<BTreeMap<usize, Vec<Whole>>>> {
        let mut by_table: BTreeMap<usize, Vec<Pending>> = BTreeMap::new();
        for (table, _) in
            self.queue.changes(slice).filter(|(table, pending)| self.tables.followers[*table].needs_lookup(pending))
        {
            by_table.entry(*table).or_default();
        }
        if by_table.is_empty() {
            return Ok(Some(BTreeMap::new()));
        }
        for (table, pending) in self.queue.changes(slice) {
            by_table.entry(*table).and_modify(|all| all.push(pending.clone()));
        }
        self.await_visibility().await?;
        let mut completed = BTreeMap::new();
        for (table, all) in by_table {
            let follower = &mut self.tables.followers[table];
            let reads_ahead = self.config.settings.transactions
                || !follower.captured.by_reference && all.iter().any(|one| matches!(one, Pending::Reference(_)));
            let whole = lookups::complete(&mut self.session, follower, &mut self.successor, all, &mut budget).await?;
            let Some(whole) = whole else { return Ok(None) };
            if reads_ahead {
                (follower.state.references_until, follower.is_changed) =
                    (self.log.mark(&mut self.session).await?, true);
            }
            completed.insert(table, whole);
        }
        Ok(Some(completed))
    }

    async fn open_gap(&mut self, table: usize, cause: &str) -> Result<()> {
        let follower = &mut self.tables.followers[table];
        Entries(&self.context).open_gap(&follower.name, Gap::new(cause)).await?;
        follower.state.backfill.widen(follower.backfill.is_some());
        follower.resume_backfill(self.session.dialect);
        follower.is_changed = true;
        self.backfills.start_again(table, self.log.mark(&mut self.session).await?);
        self.show_gaps()
    }

    /// Adds the chunk that is ready, and reads the next. Returns whether there was anything to do.
    async fn backfill(&mut self, batch: &mut BatchBuilder) -> Result<bool> {
        let Self { session, log, backfills, config: TableSourceConfig { settings, .. }, .. } = self;
        let OpenTables { spec, followers: tables, catalog, .. } = &mut self.tables;
        let offset = self.published.position.offset;
        if backfills.is_ready(offset) {
            if !batch.records.is_empty() {
                return Ok(false);
            }
            backfills.add_held(tables, offset, batch);
        }
        let followed = |table: usize| spec.tables[spec.place_of(&tables[table].captured.table.name)].clone();
        let Some(table) = backfills.next_table(session, &**log, tables, followed, catalog.changed(), offset).await?
        else {
            return Ok(false);
        };
        self.stream.await_visibility(session, self.config.database.timeout).await?;
        let outcome = if tables[table].awaits_copy() {
            let followed = followed(table);
            backfills::copy(session, &**log, settings, &followed, &mut tables[table], batch).await
        } else {
            backfills.read_chunk(session, &**log, settings, table, &tables[table]).await
        };
        match outcome {
            Err(error) if error.fault == Fault::Contention => {
                tracing::info!(target: log_target::PUBLICATION_TABLE_TASK, table = ?tables[table].name, error = ?error.message, "the backfill waits for a lock");
                backfills.note_locked(table);
                session.rollback().await.map(|()| false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    /// Returns the offsets for a batch, or none if there is no reason for one.
    fn offsets(&mut self, batch: &BatchBuilder) -> Vec<SourceOffset> {
        let offset = self.published.position.offset;
        if let Some((_, micros)) = self.sample.take_if(|(end, _)| *end <= offset) {
            self.published.micros = self.published.micros.max(micros);
        }
        let mut offsets = std::mem::take(&mut self.other_offsets);
        for follower in &mut self.tables.followers {
            if self.queue.is_empty() {
                follower.reach(offset);
            }
            if std::mem::take(&mut follower.is_changed) {
                offsets.push(follower.state.to_offset(&follower.name));
            }
        }
        if batch.records.is_empty() && offsets.is_empty() && self.repairs.is_empty() && !self.until_commit().is_zero() {
            return offsets;
        }
        offsets.push(self.published.to_offset());
        self.last_sent = Some((self.published.clone(), Instant::now()));
        self.in_flight.push_back(Sent { number: batch.number, offset, repairs: std::mem::take(&mut self.repairs) });
        offsets
    }

    /// Returns how long it is until the position must be committed, even with no record.
    fn until_commit(&self) -> Duration {
        self.last_sent.as_ref().map_or(Duration::ZERO, |(sent, at)| {
            let interval = if sent.position == self.published.position { IDLE_INTERVAL } else { PROGRESS_INTERVAL };
            interval.saturating_sub(at.elapsed())
        })
    }
}

#[async_trait]
impl ChangeFeed for LogFeed {
    async fn read(&mut self, batch: &mut BatchBuilder) -> Result<Vec<SourceOffset>> {
        if self.tables.catalog.until_due().is_zero() {
            self.look_around().await?;
        }
        if self.queue.is_empty() {
            self.exchange_tables().await?;
        }
        if self.queue.is_empty() && !self.is_held() {
            self.take_repair()?;
        }
        let deadline = Instant::now() + MAX_READ_TIME;
        // Under a backlog, a full batch would seldom end with a transaction. So the next one only finishes that.
        let stops_when_whole = self.config.settings.transactions && !self.is_whole;
        loop {
            let has_backfilled = !self.is_held() && self.backfill(batch).await?;
            let is_ready = !self.is_held() && self.backfills.is_ready(self.published.position.offset);
            if batch.is_full() || is_ready && !batch.records.is_empty() {
                break;
            }
            if self.queue.is_empty() && !is_ready {
                self.receive(batch, deadline).await?;
            }
            if !self.queue.is_empty() {
                self.publish(batch, stops_when_whole).await?;
            } else if !has_backfilled {
                break;
            }
            if batch.is_full() || Instant::now() >= deadline || stops_when_whole && self.is_whole {
                break;
            }
        }
        let offsets = self.offsets(batch);
        if !offsets.is_empty() {
            self.await_visibility().await?;
        }
        Ok(offsets)
    }

    /// A row that was read from its table may show a transaction that the log has yet to give.
    fn standing(&self) -> FeedStanding {
        let offset = self.published.position.offset;
        let is_ahead = |Follower { state, .. }: &Follower| {
            state.references_until > offset || state.covered.as_ref().is_some_and(|covered| covered.through > offset)
        };
        FeedStanding {
            is_whole: self.is_whole && self.reopening.is_none() && !self.tables.followers.iter().any(is_ahead),
            is_backfilling: self.tables.followers.iter().any(Follower::is_backfilling),
        }
    }

    async fn acknowledge(&mut self, batch: u64) -> Result<()> {
        let Some(Sent { offset, repairs, .. }) = self.in_flight.pop_front_if(|sent| sent.number == batch) else {
            return Ok(());
        };
        let entries = Entries(&self.context);
        if !self.capture.has_offsets {
            (self.capture.has_offsets, self.capture.start) = (true, None);
            entries.put_capture(&self.capture).await?;
        }
        if !self.capture.is_leaving && entries.has_cuts() {
            entries.remove_cuts().await?;
        }
        self.confirmed = offset;
        failpoint::around("source.log.confirm", self.stream.confirm(offset)).await?;
        for key in repairs {
            entries.remove(&key).await?;
        }
        if !self.capture.is_leaving && self.config.settings.method != CaptureMethod::Log {
            return Err(Fault::Outdated.error("the change to the log is done, so the change back to triggers begins"));
        }
        Ok(())
    }

    async fn release(&mut self) -> Result<()> {
        self.stream.confirm(self.confirmed).await
    }

    async fn wait(&mut self, _idle_polls: u32) -> Result<()> {
        if self.capture.is_leaving
            && self.tables.followers.iter().all(|table| table.cut.is_none_or(|cut| cut <= self.confirmed))
        {
            return Err(Fault::Outdated.error("the log has been published up to the triggers, which take over now"));
        }
        if self.queue.is_empty() && self.is_held() {
            tokio::time::sleep(reopening::CHECK_INTERVAL).await;
            // The server must hear from a reader that is not reading.
            return self.release().await;
        }
        if !self.queue.is_empty() || self.backfills.is_ready(self.published.position.offset) {
            return Ok(());
        }
        let until_look =
            if self.reopening.is_some() { reopening::CHECK_INTERVAL } else { self.tables.catalog.until_due() };
        let at_most = self.until_commit().min(until_look).min(PROGRESS_INTERVAL);
        tokio::time::timeout(at_most, self.stream.wait()).await.unwrap_or(Ok(()))
    }

    /// There is nowhere to keep a change but the log itself.
    async fn set_aside(&mut self, refused: Vec<RefusedChange>) -> Result<()> {
        let reason = refused.first().map_or("", |first| &first.reason);
        Err(Error::setup(format!("a row cannot be published, and the source waits at it: {reason}")))
    }
}
