//! Answers what the worker asks about a source that reads a log, whether or not its task runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use indexmap::IndexSet;

use super::entries::{Entries, Repair};
use super::selection;
use super::state::{Published, StoredOffsets, TableState};
use crate::connector::{
    Backlog, BarrierProgress, CaptureAdmin, Error, Fault, Gap, LogBacklog, PurgeOutcome, Result, SourceOffset,
    SourceTable, TaskContext,
};
use crate::outage;
use crate::record::Value;
use crate::record::verbatim::Stored;
use crate::source::table::backfill_progress::BackfillOrder;
use crate::source::table::capture::{TableCapture, TableCaptureStatus};
use crate::source::table::config::source_config::TableSourceConfig;
use crate::source::table::published_table::PublishedTable;
use crate::sql::{ConnectionPurpose, LogCapture, LogEvent, LogNames, LogPosition, Right, Session};

/// How many keys one entry of a repair holds, so that it fits in a Kafka record.
const KEYS_PER_REPAIR: usize = 200;
/// A purge counts no further than this.
const MAX_COUNTED: u64 = 10_000;

/// Administers the capture of one config.
pub struct LogAdmin(pub TableSourceConfig);

/// Returns the connector's present offsets, and has its entries brought up to date.
async fn stored(context: &TaskContext) -> Result<StoredOffsets> {
    let (offsets, ()) = tokio::try_join!(context.store.offsets(), context.store.catch_up())?;
    of_present_capture(context, &offsets)
}

fn of_present_capture(context: &TaskContext, offsets: &[SourceOffset]) -> Result<StoredOffsets> {
    let capture = Entries(context).capture()?;
    capture.map_or_else(|| Ok(StoredOffsets::default()), |capture| StoredOffsets::read(offsets, &capture.id))
}

/// Returns the published position, unless that is in another server's log.
async fn position_here<'a>(
    log: &dyn LogCapture,
    session: &mut Session,
    published: Option<&'a Published>,
) -> Result<Option<&'a LogPosition>> {
    let Some(Published { position, .. }) = published else { return Ok(None) };
    Ok(log.is_on_server(session, position).await?.then_some(position))
}

fn gaps_of(gaps: &[(String, Gap)], table: &str) -> Vec<Gap> {
    gaps.iter().filter(|(name, _)| name == table).map(|(_, gap)| gap.clone()).collect()
}

/// Returns the text by which a slot is known in the list of captures.
pub async fn identity(session: &mut Session, names: &LogNames) -> Result<String> {
    Ok(format!("{:?}", (session.dialect.identify_server(session).await?, &names.slot)))
}

impl LogAdmin {
    async fn connect(&self) -> Result<Session> {
        self.0.database.connect(ConnectionPurpose::Capture).await
    }

    /// Returns each setting, right and replica identity that is missing.
    pub async fn problems(&self, context: &TaskContext) -> Result<Vec<String>> {
        let mut session = self.connect().await?;
        let tables = selection::select(&mut session, &self.0).await?;
        let spec = selection::spec(selection::names(&mut session, &self.0, context).await?, &tables);
        let mut problems = self.0.database.log()?.problems(&mut session, &spec).await?;
        for table in tables.iter().flat_map(|captured| captured.involved()) {
            if let Some(lack) = session.missing_rights(&table, &[Right::Select]).await? {
                let accounts = session.dialect.administration().accounts(&mut session, None).await?;
                problems
                    .push(format!("{lack}; run {}", session.grants(&table, &[Right::Select], &accounts).join("; ")));
            }
        }
        Ok(problems)
    }

    pub async fn setup_sql(&self, context: &TaskContext) -> Result<Vec<String>> {
        let mut session = self.connect().await?;
        let tables = selection::select(&mut session, &self.0).await?;
        let spec = selection::spec(selection::names(&mut session, &self.0, context).await?, &tables);
        self.0.database.log()?.setup_sql(&mut session, &spec).await
    }

    /// Lists the tables that the config selects now, each with the state of its capture.
    pub async fn tables(&self, context: &TaskContext, offsets: &[SourceOffset]) -> Result<Vec<Box<dyn SourceTable>>> {
        context.store.catch_up().await?;
        let (stored, entries) = (of_present_capture(context, offsets)?, Entries(context));
        let (gaps, mut tables) = (entries.gaps()?, Vec::<Box<dyn SourceTable>>::new());
        for captured in selection::select(&mut self.connect().await?, &self.0).await? {
            let name = captured.table.name.to_string();
            let (state, order) =
                (stored.tables.get(&name).filter(|state| !state.identities.is_empty()), entries.order(&name)?);
            let awaits_order = |state: &TableState| order.is_some_and(|order| order.id != state.requested);
            let status = TableCaptureStatus {
                gaps: gaps_of(&gaps, &name),
                is_backfilling: state.map_or(captured.settings().backfills(), |state| {
                    state.is_backfilling(&captured) || awaits_order(state)
                }),
                objection_to_compare: None,
                why_not_repairable: None,
            };
            let capture = LogTableCapture {
                log: self.0.database.log()?,
                context: context.clone(),
                table: name,
                is_installed: state.is_some(),
            };
            tables.push(Box::new(PublishedTable {
                database: self.0.database.clone(),
                captured: captured.base,
                capture,
                status,
            }));
        }
        Ok(tables)
    }

    /// Reads the log after `published` to count the changes that wait in it.
    async fn count_waiting(&self, session: &mut Session, names: LogNames, published: Published) -> Result<u64> {
        let (log, timeout) = (self.0.database.log()?, self.0.database.timeout);
        if !log.is_on_server(session, &published.position).await? {
            return Err(Error::setup("the source's offsets are of another server, as after a failover"));
        }
        // A position that only GTIDs name has the offset 0, and no known backlog.
        let behind = log.backlog(session, &names, Some(&published.position), Duration::ZERO).await?.behind_bytes;
        if behind.map_or(published.position.offset > 0, |bytes| bytes == 0) {
            return Ok(0);
        }
        if let Some(obstacle) = log.obstacles(session, &names).await?.pop() {
            return Err(Fault::Contention.error(obstacle));
        }
        let spec = selection::spec(names, &selection::select(session, &self.0).await?);
        let mark = log.mark(session).await?;
        let (mut stream, mut count) = (log.read(session, &spec, published.position, timeout).await?, 0);
        let mut moved_at = Instant::now();
        while count < MAX_COUNTED && stream.position().is_none_or(|position| position.offset < mark) {
            match stream.next(session).await? {
                Some(LogEvent::Rows { changes, .. }) => {
                    (count, moved_at) = (count + changes.len() as u64, Instant::now())
                }
                Some(_) => moved_at = Instant::now(),
                None if moved_at.elapsed() > timeout => {
                    return Err(Fault::Timeout.error("the server holds its log back"));
                }
                None => tokio::time::timeout(Duration::from_secs(1), stream.wait()).await.unwrap_or(Ok(()))?,
            }
        }
        Ok(count)
    }
}

#[async_trait]
impl CaptureAdmin for LogAdmin {
    async fn backlog(&self, context: &TaskContext) -> Result<(Vec<Backlog>, Option<LogBacklog>)> {
        let (mut session, published) = (self.connect().await?, stored(context).await?.published);
        let now = session.now().await?;
        let age = published
            .as_ref()
            .map(|published| Duration::from_micros(now.saturating_sub(published.micros).max(0).unsigned_abs()));
        let (log, names) = (self.0.database.log()?, selection::names(&mut session, &self.0, context).await?);
        let position = position_here(&*log, &mut session, published.as_ref()).await?;
        let log = log.backlog(&mut session, &names, position, age.unwrap_or_default()).await?;
        let (is_level, gaps) = (log.behind_bytes == Some(0), Entries(context).gaps()?);
        let backlog = |table: String| Backlog {
            gaps: gaps_of(&gaps, &table),
            table,
            rows_waiting: is_level.then_some(0),
            oldest_age_ms: age.filter(|_| !is_level).map(|age| age.as_millis() as u64),
            rows_failed: 0,
        };
        // The log that a slot keeps must be shown most of all when its tables are in trouble.
        let tables = match selection::select(&mut session, &self.0).await {
            Err(error) if error.fault == Fault::Misconfigured => {
                self.0.settings.tables.iter().map(ToString::to_string).collect()
            }
            selected => Vec::from_iter(selected?.iter().map(|captured| captured.table.name.to_string())),
        };
        let tables: IndexSet<String> = tables.into_iter().chain(gaps.iter().map(|(table, _)| table.clone())).collect();
        Ok((tables.into_iter().map(backlog).collect(), Some(log)))
    }

    async fn gaps(&self, context: &TaskContext) -> Result<Vec<(String, Gap)>> {
        context.store.catch_up().await?;
        Entries(context).gaps()
    }

    async fn close_gaps(&self, context: &TaskContext, ids: &[String]) -> Result<usize> {
        context.store.catch_up().await?;
        Entries(context).close_gaps(ids).await
    }

    async fn drained_captures(&self, context: &TaskContext) -> Result<Vec<String>> {
        let mut session = self.connect().await?;
        let names = selection::names(&mut session, &self.0, context).await?;
        Ok(vec![identity(&mut session, &names).await?])
    }

    async fn purge(&self, context: &TaskContext, force: bool) -> Result<PurgeOutcome> {
        let (published, entries) = (stored(context).await?.published, Entries(context));
        // A connector that has never got its slot may have been refused somebody else's.
        let Some(names) = entries.capture()?.and_then(|capture| capture.names) else { return Ok(PurgeOutcome::Done) };
        let mut session = self.connect().await?;
        if let Some(published) = published.filter(|_| !force) {
            let count = self.count_waiting(&mut session, names.clone(), published).await;
            let count =
                count.map_err(|error| error.context("cannot tell whether changes wait in the log; force the purge"))?;
            if count > 0 {
                return Ok(PurgeOutcome::RowsWait { count, table: "the log, or more".to_owned() });
            }
        }
        self.0.database.log()?.remove(&mut session, &names).await?;
        entries.clear().await.map(|()| PurgeOutcome::Done)
    }
}

/// Keeps orders for backfills and repairs in the connector's entries, where the task finds them.
struct LogTableCapture {
    log: Arc<dyn LogCapture>,
    context: TaskContext,
    table: String,
    is_installed: bool,
}

#[async_trait]
impl TableCapture for LogTableCapture {
    type Installed = ();

    async fn inspect(&self, _session: &mut Session) -> Result<()> {
        let not_yet =
            || Fault::Contention.error("its capture has yet to be installed; try again once the source is running");
        self.is_installed.then_some(()).ok_or_else(not_yet)
    }

    async fn order_backfill(&self, _session: &mut Session, (): (), condition: Option<&str>) -> Result<()> {
        let mut order = BackfillOrder::default();
        order.start_again();
        (order.copied, order.is_requested, order.condition) = (true, true, condition.map(str::to_owned));
        Entries(&self.context).put_order(&self.table, &order).await
    }

    async fn check_barrier(
        &self,
        session: &mut Session,
        (): &(),
        barrier: &mut Option<i64>,
    ) -> Result<BarrierProgress> {
        let mark = match barrier {
            Some(mark) => *mark,
            None => *barrier.insert(self.log.mark(session).await?.cast_signed()),
        };
        let published = outage::outlast(|| stored(&self.context)).await?.published;
        let position = position_here(&*self.log, session, published.as_ref()).await?;
        let (offset, passed) =
            position.map_or((0, 0), |position| (position.offset.cast_signed(), position.passed.cast_signed()));
        Ok(match Entries(&self.context).count_repairs() {
            0 if offset >= mark => BarrierProgress::Passed,
            repairs => BarrierProgress::Waiting(offset.min(mark) + passed - repairs as i64),
        })
    }

    /// Deletes come first, since a row that goes may hold a unique value of one that comes.
    async fn republish(
        &self,
        _session: &mut Session,
        (): &(),
        present: &[&[Value]],
        absent: &[&[Value]],
    ) -> Result<()> {
        for (place, keys) in [absent, present].concat().chunks(KEYS_PER_REPAIR).enumerate() {
            let keys = keys.iter().map(|key| key.iter().map(Stored::from).collect()).collect();
            Entries(&self.context).put_repair(place, &Repair { table: self.table.clone(), keys }).await?;
        }
        Ok(())
    }
}
