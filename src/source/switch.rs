//! Starts the feed of a source's method of capture, once the other method has published all that it has captured.
//!
//! Each table is *cut* while its writers are locked out: the changes before that place in the log are the old method's,
//! and those after it the new one's. Each step is stored, and can be repeated after a crash.

use std::collections::BTreeSet;
use std::time::Duration;

use super::log::entries::{Capture, Cut, Entries};
use super::log::feed::LogFeed;
use super::log::install::{self, Installed};
use super::log::selection as log_selection;
use super::log::state::{Published, StoredOffsets, TableState};
use super::table::backfill_progress::{BackfillOrder, BackfillProgress};
use super::table::config::settings::CaptureMethod;
use super::table::config::source_config::TableSourceConfig;
use super::table::feed::Successor;
use super::table::hidden::filter::FILTER_CHANGED;
use super::table::shard::Buckets;
use super::table::task::FeedTask;
use super::table::transactions::TransactionTracker;
use super::trigger::admin::backlog::measure;
use super::trigger::admin::{leaving, purge};
use super::trigger::feed::{TriggerFeed, TriggerSuccessor};
use super::trigger::install::continuity;
use super::trigger::state::mutex::MutexRow;
use super::trigger::state::receipt::Receipt;
use super::trigger::state::selection;
use super::trigger::state::trigger_table::TriggerTable;
use crate::connector::{Error, Fault, Gap, Result, SourceOffset, SourceTask, TaskContext};
use crate::failpoint;
use crate::sql::{ConnectionPurpose, LogCapture, PublishingLayout, Session, TableName, TableRef};

/// The application's writes wait while a cut is stored in Kafka.
const MAX_STORING_TIME: Duration = Duration::from_secs(2);

pub async fn start(
    config: &TableSourceConfig,
    context: &TaskContext,
    offsets: &[SourceOffset],
) -> Result<Box<dyn SourceTask>> {
    let (entries, mut offsets) = (Entries(context), offsets.to_vec());
    let transactions = TransactionTracker::take_from(&mut offsets, &config.settings)?;
    let offsets = &offsets[..];
    if config.settings.method == CaptureMethod::Log || entries.capture()?.is_some() {
        context.store.catch_up().await?;
    }
    let capture = entries.capture()?.filter(|capture| capture.names.is_some());
    let is_leaving = capture.as_ref().is_some_and(|capture| capture.is_leaving);
    // A change of the method that is under way is finished first, whatever the config says by now.
    let needs_log = config.settings.method == CaptureMethod::Log;
    if let Some(capture) = capture.filter(|_| is_leaving || !needs_log && !entries.has_cuts())
        && let Some(task) = leave_log(config, context, offsets, capture).await?
    {
        return Ok(task);
    }
    if needs_log || entries.has_cuts() {
        return start_log(config, context, offsets, transactions).await;
    }
    Ok(Box::new(FeedTask::new(TriggerFeed::start(config, context, offsets).await?, &config.settings, transactions)))
}

/// Fails while a change of the method is under way, when neither method knows all about the tables and their backfills.
pub async fn check_not_changing(config: &TableSourceConfig, context: &TaskContext) -> Result<()> {
    let (entries, needs_log) = (Entries(context), config.settings.method == CaptureMethod::Log);
    if needs_log || entries.capture()?.is_some() {
        context.store.catch_up().await?;
    }
    let capture = entries.capture()?.unwrap_or_default();
    let is_changing = if !needs_log {
        capture.names.is_some()
    } else if capture.has_offsets {
        capture.is_leaving
    } else {
        let mut session = config.database.connect(ConnectionPurpose::Capture).await?;
        !MutexRow::all_of(&mut session, context, &config.settings.mutex_table.0).await?.is_empty() || entries.has_cuts()
    };
    match is_changing {
        true => Err(Fault::Contention.error(format!(
            "{} is changing its capture.method; try again once its task has done that",
            context.connector
        ))),
        false => Ok(()),
    }
}

/// Each table is cut at a moment of its own, so a transaction can fall on both sides.
fn check_may_change(config: &TableSourceConfig) -> Result<()> {
    match config.settings.transactions {
        true => Err(Error::setup(
            "capture.method cannot change while transactions=true; set that to false, on this source and on its sinks, until the change is done",
        )),
        false => Ok(()),
    }
}

/// Only one task reads the log, though the config may already be for triggers and several.
fn as_only_task(context: &TaskContext) -> Result<TaskContext> {
    match context.task {
        0 => Ok(TaskContext { task_count: 1, ..context.clone() }),
        _ => Err(Fault::Contention.error("the connector's first task is still changing its capture.method")),
    }
}

async fn start_log(
    config: &TableSourceConfig,
    context: &TaskContext,
    offsets: &[SourceOffset],
    transactions: Option<TransactionTracker>,
) -> Result<Box<dyn SourceTask>> {
    let context = &as_only_task(context)?;
    let mut session = config.database.connect(ConnectionPurpose::Capture).await?;
    if Entries(context).capture()?.is_none_or(|capture| !capture.has_offsets) {
        leaving::check_none_is_hidden(&mut session, context, offsets, &config.settings.mutex_table.0).await?;
    }
    let mutex_rows = MutexRow::all_of(&mut session, context, &config.settings.mutex_table.0).await?;
    if let Some(row) = mutex_rows.iter().find(|row| !row.state.is_generated || row.state.is_provided) {
        return Err(Error::setup(format!(
            "the triggers that fill {} are not this connector's to remove; delete it with --purge, and register it again",
            row.publishing
        )));
    }
    let mutex_rows = discard_unused(&mut session, context, offsets, mutex_rows).await?;
    if !mutex_rows.is_empty() && !Entries(context).has_cuts() {
        check_may_leave_triggers(&mut session, config, &mutex_rows).await?;
    }
    let installed = install::install(&mut session, config, context, offsets).await?;
    if let Some(feed) = leave_triggers(&mut session, config, context, offsets, &installed, mutex_rows).await? {
        return Ok(Box::new(FeedTask::new(feed, &config.settings, None)));
    }
    let feed = LogFeed::start(session, installed, None, config, context, offsets).await?;
    Ok(Box::new(FeedTask::new(feed, &config.settings, transactions)))
}

/// Refuses a change that could not be finished. That comes before the slot is made, which would hold the log meanwhile.
async fn check_may_leave_triggers(
    session: &mut Session,
    config: &TableSourceConfig,
    mutex_rows: &[MutexRow],
) -> Result<()> {
    let tables = log_selection::select(session, config).await?;
    let is_listed = |row: &&MutexRow| tables.iter().any(|captured| captured.table.name.to_string() == row.source);
    let leaving = Vec::from_iter(mutex_rows.iter().filter(is_listed));
    if !leaving.is_empty() {
        check_may_change(config)?;
    }
    let missing = leaving::missing_rights(session, leaving).await?;
    if missing.is_empty() { Ok(()) } else { Err(Error::setup(missing.join("; "))) }
}

/// Removes the captures whose installation was given up, and returns the others. The log has all that they have staged.
async fn discard_unused(
    session: &mut Session,
    context: &TaskContext,
    offsets: &[SourceOffset],
    mutex_rows: Vec<MutexRow>,
) -> Result<Vec<MutexRow>> {
    let (entries, mut kept) = (Entries(context), Vec::new());
    let stored = StoredOffsets::read(offsets, &entries.capture()?.unwrap_or_default().id)?;
    for mutex_row in mutex_rows {
        let MutexRow { source, publishing, state, .. } = &mutex_row;
        let has_published = Receipt::exists_for(offsets, publishing, &state.id)?;
        let is_unused = !has_published
            && entries.cut(source)?.is_none()
            && (stored.has_table(source)
                || state.trigger_sets.is_empty() && session.locate(publishing).await?.is_none());
        match is_unused {
            true => purge::discard(session, mutex_row).await?,
            false => kept.push(mutex_row),
        }
    }
    Ok(kept)
}

/// Locks the table's writers out, and stores where the log is. The caller ends the lock.
async fn cut(
    session: &mut Session,
    log: &dyn LogCapture,
    context: &TaskContext,
    table: &TableName,
    layout: &PublishingLayout,
) -> Result<Cut> {
    session.script(&session.triggers()?.begin_exclusive(table, &layout.table.name)).await?;
    let mut last = session.sql("SELECT max(t.");
    layout.push_from(last.name(&layout.sequence.name).push(")"));
    let last_staged = session.query_value(last).await?.as_whole_number();
    let cut = Cut { offset: log.mark(session).await?, last_staged, inherited: None };
    let stored = tokio::time::timeout(MAX_STORING_TIME, Entries(context).put_cut(&table.to_string(), &cut)).await;
    stored.map_err(|_| Fault::Timeout.error("Kafka is too slow for a change of capture.method"))?.map(|()| cut)
}

async fn layout_of(session: &mut Session, publishing: &TableName) -> Result<PublishingLayout> {
    PublishingLayout::of(session.require(&TableRef::from(publishing), "publishing.table").await?)
}

/// Drops the triggers. It returns a feed while staged rows wait, and after that removes the publishing tables.
async fn leave_triggers(
    session: &mut Session,
    config: &TableSourceConfig,
    context: &TaskContext,
    offsets: &[SourceOffset],
    installed: &Installed,
    mutex_rows: Vec<MutexRow>,
) -> Result<Option<TriggerFeed>> {
    let (entries, mut left, mut draining) = (Entries(context), Vec::new(), Vec::new());
    for mutex_row in mutex_rows {
        // The capture of a table that the config no longer lists stays, as it would under triggers.
        let Some(captured) = installed.tables.iter().find(|one| one.table.name.to_string() == mutex_row.source) else {
            continue;
        };
        check_may_change(config)?;
        let MutexRow { source, publishing, state, .. } = &mutex_row;
        let (triggers, table) = (session.triggers()?, &captured.table.name);
        let stored = entries.cut(source)?;
        if stored.as_ref().is_none_or(|cut| cut.inherited.is_none()) {
            let layout = layout_of(session, publishing).await?;
            let has_triggers = continuity::has_own_triggers(session, state).await?;
            if stored.is_none() || has_triggers {
                for cause in continuity::causes_since_last_task(session, state).await? {
                    entries.open_gap(source, Gap::new(cause)).await?;
                }
                cut(session, &*installed.log, context, table, &layout).await?;
                for (_, names) in state.possible_sets().filter(|(on, _)| *on == table) {
                    session.run_all(&triggers.removal_script(table, names)).await?;
                }
                failpoint::around("source.switch", session.script(&triggers.end_exclusive())).await?;
            }
            for (child, names) in state.possible_sets().filter(|(on, _)| *on != table) {
                session.run_all(&triggers.removal_script(child, names)).await?;
            }
            let (waiting, failed, _) = measure(session, &layout).await?;
            if waiting > 0 {
                draining.push(TriggerTable {
                    base: captured.base.clone(),
                    publishing: publishing.clone(),
                    by_reference: state.is_by_reference(),
                });
            } else if failed > 0 {
                entries.open_gap(source, Gap::new("rows that its triggers had staged were marked as failed")).await?;
            }
        }
        left.push((captured, mutex_row));
    }
    if !draining.is_empty() {
        return TriggerFeed::drain(config, context, offsets, draining).await.map(Some);
    }
    for (captured, mutex_row) in left {
        let MutexRow { source, publishing, state, .. } = &mutex_row;
        if let Some(cut) = entries.cut(source)?.filter(|cut| cut.inherited.is_none()) {
            for gap in &state.gaps {
                entries.open_gap(source, gap.clone()).await?;
            }
            let receipts = Receipt::all_of(offsets, publishing)?;
            let progress = BackfillProgress::gather(
                &state.backfill.id,
                Buckets::ALL,
                receipts.iter().flat_map(|one| &one.backfill),
            );
            let is_done = progress.iter().all(BackfillProgress::is_done) || captured.key.is_empty();
            let has_new_gaps = entries.gaps()?.iter().any(|(table, gap)| table == source && !state.gaps.contains(gap));
            let mut backfill = if is_done { BackfillOrder::carried_out() } else { state.backfill.handed_over() };
            if has_new_gaps || !backfill.is_requested && !is_done {
                backfill.widen(!is_done);
            }
            // The rows of the last references were read after the cut, and may show changes that the log has.
            let references_until = if state.is_by_reference() { installed.log.mark(session).await? } else { 0 };
            let inherited = TableState {
                key: state.key().unwrap_or_default().to_vec(),
                fields: state.fields.clone(),
                former_fields: state.former_fields.clone(),
                seen_columns: state.seen_columns.clone(),
                destination: state.destination.clone(),
                columns: state.columns.clone(),
                filter: state.filter.clone(),
                backfill,
                references_until,
                ..TableState::default()
            };
            entries.put_cut(source, &Cut { inherited: Some(inherited), ..cut }).await?;
        }
        purge::discard(session, mutex_row).await?;
    }
    if entries.has_cuts() {
        // A crash may have come between a capture's removal and that of its mutex table.
        let beside =
            installed.tables.iter().map(|captured| captured.table.name.sibling(&config.settings.mutex_table.0));
        for mutex_table in BTreeSet::from_iter(beside) {
            purge::drop_mutex_table_if_empty(session, &mutex_table).await?;
        }
    }
    Ok(None)
}

/// Installs the triggers. It returns a feed until the log has been published up to them, and after that removes the slot.
async fn leave_log(
    config: &TableSourceConfig,
    context: &TaskContext,
    offsets: &[SourceOffset],
    mut capture: Capture,
) -> Result<Option<Box<dyn SourceTask>>> {
    let context = &as_only_task(context)?;
    let (entries, log, stored) = (Entries(context), config.database.log()?, StoredOffsets::read(offsets, &capture.id)?);
    let session = &mut config.database.connect(ConnectionPurpose::Capture).await?;
    let mut tables = selection::select(session, config).await?;
    tables.retain(|captured| stored.has_table(&captured.table.name.to_string()));
    // A log that has published nothing needs no cut.
    if !tables.is_empty() {
        check_may_change(config)?;
    }
    if let Some(manual) = tables.iter().find(|captured| captured.settings().is_manual()) {
        return Err(Error::setup(format!(
            "{} has triggers=manual; delete the connector with --purge, and register it again",
            manual.table.name
        )));
    }
    let mutex_rows = MutexRow::all_of(session, context, &config.settings.mutex_table.0).await?;
    let is_selected = |row: &MutexRow| tables.iter().any(|captured| captured.publishing == row.publishing);
    if capture.is_leaving && config.settings.method == CaptureMethod::Log && !mutex_rows.iter().all(is_selected) {
        return Err(Error::setup(
            "a change to capture.method=triggers is under way; set that config again until it is done",
        ));
    }
    // A cut can be compared only with a position in the same log. So after a gap the task first commits one, and starts again.
    if !tables.is_empty() && !capture.is_leaving {
        let mut session = config.database.connect(ConnectionPurpose::Capture).await?;
        let installed = install::install(&mut session, config, context, offsets).await?;
        if installed.gap.is_some() {
            return read_log(session, installed, None, config, context, offsets).await.map(Some);
        }
        capture = installed.capture;
    }
    let successor: Option<Box<dyn Successor>> = match tables.is_empty() {
        true => None,
        false => Some(Box::new(TriggerSuccessor::install(config, context, offsets).await?)),
    };
    if !std::mem::replace(&mut capture.is_leaving, true) {
        entries.put_capture(&capture).await?;
    }
    let mut last_cut = 0;
    for captured in &tables {
        let layout = layout_of(session, &captured.publishing).await?;
        let cut = match entries.cut(&captured.table.name.to_string())? {
            Some(stored) => stored,
            None => {
                let cut = cut(session, &*log, context, &captured.table.name, &layout).await?;
                failpoint::around("source.switch", session.script(&session.triggers()?.end_exclusive())).await?;
                cut
            }
        };
        if let Some(last) = cut.last_staged {
            let mut sql = session.sql("DELETE FROM ");
            session
                .execute(
                    sql.table(&captured.publishing)
                        .push(" WHERE ")
                        .name(&layout.sequence.name)
                        .push(" <= ")
                        .bind(last)
                        .done(),
                )
                .await?;
        }
        last_cut = last_cut.max(cut.offset);
    }
    if let Some(Published { position, .. }) = &stored.published
        && (position.offset < last_cut || !log.is_on_server(session, position).await?)
    {
        let mut session = config.database.connect(ConnectionPurpose::Capture).await?;
        let installed = install::install(&mut session, config, context, offsets).await?;
        // After a gap the log may be another, in which the cuts mean nothing.
        let Some(cause) = installed.gap else {
            return read_log(session, installed, successor, config, context, offsets).await.map(Some);
        };
        for captured in &tables {
            entries.open_gap(&captured.table.name.to_string(), Gap::new(cause)).await?;
        }
    }
    let gaps = entries.gaps()?;
    for captured in &tables {
        let (name, mutex_table) = (captured.table.name.to_string(), &config.settings.mutex_table.0);
        let Some(mut mutex_row) = MutexRow::find(session, context, mutex_table, captured).await? else { continue };
        let (mut state, known) = (mutex_row.state.clone(), &stored.tables[&name]);
        for (_, gap) in gaps.iter().filter(|(table, _)| *table == name) {
            state.open_gap(gap.cause.clone());
        }
        if known.filter != state.filter {
            state.open_gap(FILTER_CHANGED.to_owned());
        }
        let has_same_records =
            known.fields == state.fields && known.destination == state.destination && state.key() == Some(&known.key);
        let not_begun = entries.order(&name)?.filter(|order| order.id != known.requested);
        let unfinished = not_begun.or_else(|| known.is_backfilling(captured).then(|| known.backfill.clone()));
        let lacks_nothing_else = state.gaps.is_empty() && has_same_records;
        // Otherwise the new capture's own order, which is for every row, stays.
        match unfinished {
            None if lacks_nothing_else => state.backfill = BackfillOrder::carried_out(),
            Some(order) if lacks_nothing_else && order.is_requested => state.backfill = order.handed_over(),
            order => state.backfill.is_requested |= order.is_some_and(|order| order.is_requested),
        }
        mutex_row.save(session, state).await?;
    }
    if let Some(names) = &capture.names {
        log.remove(session, names).await?;
    }
    entries.clear().await.map(|()| None)
}

async fn read_log(
    session: Session,
    installed: Installed,
    successor: Option<Box<dyn Successor>>,
    config: &TableSourceConfig,
    context: &TaskContext,
    offsets: &[SourceOffset],
) -> Result<Box<dyn SourceTask>> {
    let feed = LogFeed::start(session, installed, successor, config, context, offsets).await?;
    Ok(Box::new(FeedTask::new(feed, &config.settings, None)))
}
