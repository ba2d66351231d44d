//! Runs the passes over one of a task's tables, and keeps its receipt.
//!
//! A pass reads the table's waiting rows from the lowest, in one snapshot. No cursor outlives the snapshot, because a
//! transaction that commits late leaves rows behind any cursor. Where the database gives no snapshot, the pass first
//! lists the rows that it may publish.

use std::collections::{HashSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::connector::{Fault, Result, SourceOffset, TaskContext};
use crate::failpoint;
use crate::kafka::TopicRouter;
use crate::log_target;
use crate::source::table::backfill::Backfill;
use crate::source::table::backfill_progress::BackfillProgress;
use crate::source::table::config::source_config::TableSourceConfig;
use crate::source::table::shard::Share;
use crate::source::table::tracking::catalog_watch::CatalogWatch;
use crate::source::trigger::ack::settling::{Settling, SettlingTarget};
use crate::source::trigger::install::installer::{Installation, Installed, Installer};
use crate::source::trigger::read::low_water_mark::LowWaterMark;
use crate::source::trigger::read::pending_keys;
use crate::source::trigger::read::position::PassPosition;
use crate::source::trigger::read::staged::StagedRows;
use crate::source::trigger::read::staged_batch::StagedBatch;
use crate::source::trigger::read::staged_run::StagedReadOutcome;
use crate::source::trigger::state::capture_state::CaptureState;
use crate::source::trigger::state::mutex::MutexRow;
use crate::source::trigger::state::receipt::{PublishedRows, Receipt};
use crate::source::trigger::state::trigger_table::TriggerTable;
use crate::sql::{ConnectionPurpose, DeliveryStatus, Dialect, RowId, Session, TableKind, TableName};

/// A pass must be short, since `ALTER TABLE` queues behind its snapshot, and the application behind that.
pub const MAX_PASS_DURATION: Duration = Duration::from_secs(1);

/// One reading of a table's waiting rows, and then of backfill chunks, within one snapshot.
pub struct Pass {
    position: PassPosition,
    began: Instant,
    /// Whether the snapshot has no staged row left.
    pub is_drained: bool,
    pub has_more: bool,
    /// Whether backfill chunks follow the staged rows at once.
    pub may_backfill: bool,
}

impl Pass {
    pub fn is_young(&self) -> bool {
        self.began.elapsed() < MAX_PASS_DURATION
    }
}

/// Holds what a task knows about one table: its capture, its backfill, and the rows that are not yet settled.
pub struct TableFeed {
    pub captured: TriggerTable,
    pub installed: Installed,
    share: Share,
    router: TopicRouter,
    pub staged: StagedRows,
    pub low_water_mark: LowWaterMark,
    pub backfill: Option<Backfill>,
    /// The backfill's progress for this task's keys. `inherited` has it for other keys that the task's earlier receipt
    /// covered.
    progress: Vec<BackfillProgress>,
    inherited: Vec<BackfillProgress>,
    /// The rows that are published but not settled, each set with the number of its batch within the task.
    pub unsettled: VecDeque<(u64, PublishedRows)>,
    /// How many batches of this table's rows the share has ever published. The last of them are in `unsettled`.
    batches: i64,
    settling_target: Arc<SettlingTarget>,
    /// Whether the last pass stopped at a reference, so that the next must lock the table that it refers to.
    pub expects_references: bool,
    /// Whether the triggers are out of date, because the table was locked. No backfill runs meanwhile.
    pub awaits_rebuild: bool,
    /// The receipt that was last handed out, if any was.
    pub last_offset: Option<SourceOffset>,
}

impl TableFeed {
    /// Installs the capture, and settles what any earlier task published but did not live to settle. A capture that
    /// `is_draining` has lost its triggers for good, and runs no backfill.
    pub async fn open(
        session: &mut Session,
        context: &TaskContext,
        TableSourceConfig { database, settings, .. }: &TableSourceConfig,
        captured: TriggerTable,
        share: Share,
        offsets: &[SourceOffset],
        is_draining: bool,
    ) -> Result<Self> {
        let mut receipts = Receipt::all_of(offsets, &captured.publishing)?;
        if failpoint::lacks("source.receipts") {
            for receipt in &mut receipts {
                receipt.unsettled.clear();
            }
        }
        let installer = Installer { context, settings, captured: &captured, receipts: &receipts, shards: share.of };
        let mut awaits_rebuild = false;
        let mut installed = match share.number {
            _ if is_draining => installer.as_stored(session).await?,
            0 => match installer.install(session).await? {
                Installation::Done(installed) => *installed,
                Installation::Blocked(error) => {
                    (*session, awaits_rebuild) = (database.connect(ConnectionPurpose::Capture).await?, true);
                    let warning = format!("{error}. Its changes are still published, and this is tried again shortly");
                    Installed { warnings: vec![warning], ..installer.as_stored(session).await? }
                }
            },
            _ => installer.inspect(session).await?,
        };
        if let Some(mirror) = &captured.mirror {
            mirror.remember(&installed.state.columns);
        }
        let mut target = SettlingTarget::open(session, context, &captured, &installed, share.number).await?;
        if let Some(cause) = target.settle_receipts(session, &receipts).await? {
            let mut mutex_row = installer.mutex_row(session).await?;
            let mut state = mutex_row.state.clone();
            state.distrust_receipts(&receipts);
            state.open_gap(cause.to_owned());
            installer.order_backfill(&mut state, true);
            mutex_row.save(session, state).await?;
            installed.state = mutex_row.state;
            target = SettlingTarget::open(session, context, &captured, &installed, share.number).await?;
        }
        if share.number == 0 && !captured.settings().is_manual() {
            // This comes after settling the receipts, which name rows by their old numbers.
            session.triggers()?.put_restored_rows_first(session, &installed.layout).await?;
        }
        receipts.retain(|receipt| receipt.capture == installed.state.id);
        let own_receipt = receipts.iter().find(|receipt| receipt.share == share.number);
        let batches = target.resume(session, own_receipt).await?;
        let table = captured.table.name.to_string();
        context.report.warn_of_table(&table, installed.warnings.iter().chain(&target.warning).cloned().collect());
        context.report.show_gaps(&table, &installed.state.gaps);

        let ordered = &installed.state.backfill;
        let progress = BackfillProgress::gather(
            &ordered.id,
            share.buckets(),
            receipts.iter().flat_map(|receipt| &receipt.backfill),
        );
        // This task's receipt replaces one whose keys may now be other tasks', and must not lose the progress of those
        // keys.
        let inherited = own_receipt.into_iter().flat_map(|receipt| receipt.backfill.iter().cloned());
        Ok(Self {
            staged: StagedRows::new(session.dialect, &captured, &installed, share.buckets()),
            backfill: Backfill::resume(session.dialect, &captured, ordered, &progress)
                .filter(|_| !is_draining && !awaits_rebuild),
            awaits_rebuild,
            inherited: BackfillProgress::of_others(&ordered.id, share.buckets(), inherited),
            router: captured.router.clone(),
            low_water_mark: LowWaterMark::default(),
            unsettled: VecDeque::new(),
            settling_target: Arc::new(target),
            expects_references: false,
            last_offset: None,
            batches,
            progress,
            share,
            captured,
            installed,
        })
    }

    /// Takes up the gaps and the backfill that another task, an operator or this task has stored since the start.
    pub fn follow(&mut self, dialect: &dyn Dialect, context: &TaskContext, stored: CaptureState) -> Result<()> {
        let (table, state) = (&self.captured.table.name, &mut self.installed.state);
        if stored.id != state.id {
            return Err(Fault::Outdated.error(format!("the capture of {table} has started again")));
        }
        if stored.gaps != state.gaps {
            context.report.show_gaps(&table.to_string(), &stored.gaps);
        }
        if stored.backfill.id != state.backfill.id && !self.awaits_rebuild {
            self.progress = BackfillProgress::gather(&stored.backfill.id, self.share.buckets(), [].into_iter());
            self.backfill = Backfill::resume(dialect, &self.captured, &stored.backfill, &self.progress);
            self.inherited.clear();
        }
        (state.gaps, state.backfill) = (stored.gaps, stored.backfill);
        Ok(())
    }

    /// Stores a gap that a staged row has shown, before that row is settled. No pass may be open.
    pub async fn open_gap(&mut self, session: &mut Session, context: &TaskContext, cause: String) -> Result<()> {
        let mutex_row = MutexRow::find(session, context, &self.installed.mutex_table.name, &self.captured).await?;
        let mut mutex_row = mutex_row.ok_or_else(|| Fault::Outdated.error("the capture has been removed"))?;
        let mut state = mutex_row.state.clone();
        state.open_gap(cause);
        state.backfill.widen(self.backfill.is_some());
        mutex_row.save(session, state).await?;
        self.follow(session.dialect, context, mutex_row.state)
    }

    /// Stops counting on a row that is set aside, since it may be retried, and so be gone, before its batch is settled.
    pub fn note_set_aside(&mut self, id: RowId) {
        for (_, published) in &mut self.unsettled {
            published.row_count -= usize::from(published.run_with(id).is_some() && published.row_count > 0);
            if published.last_row().is_some_and(|last| last.id == id) {
                published.last_stamp = None;
            }
        }
    }

    /// Returns the work that settles this table's rows in the task's batches `due`, if it has any there.
    pub fn settling(&self, due: &RangeInclusive<u64>) -> Option<Settling> {
        let later = self.unsettled.iter().filter(|(batch, _)| batch > due.end()).count();
        let entries = self.unsettled.iter().filter(|(batch, _)| due.contains(batch));
        let entries: Vec<PublishedRows> = entries.map(|(_, published)| published.clone()).collect();
        (!entries.is_empty()).then(|| Settling {
            target: self.settling_target.clone(),
            last_batch: self.batches - later as i64,
            entries,
        })
    }

    /// When rows are staged by value, only a backfill or a filter reads the table itself, so it is locked only when it will be read.
    fn reads_rows(&self) -> bool {
        self.expects_references
            || self.backfill.is_some()
            || self.captured.filter.is_some()
            || self.installed.shapes.iter().any(|shape| shape.by_reference)
    }

    /// Returns the tables that must be locked before a pass's snapshot is taken.
    pub fn tables_to_lock(&self) -> impl Iterator<Item = &TableName> {
        let read = self.captured.descendants().into_iter().chain(self.reads_rows().then_some(&self.captured.read_from));
        read.chain([&self.installed.layout.table])
            .filter(|table| table.kind != TableKind::Other)
            .map(|table| &table.name)
    }

    /// Starts a pass in a snapshot of its own.
    pub async fn open_pass(&mut self, session: &mut Session) -> Result<Pass> {
        session.script(&session.dialect.begin_snapshot(&Vec::from_iter(self.tables_to_lock()))).await?;
        let pass = self.start_pass(session).await;
        self.expects_references = false;
        pass
    }

    /// Starts a pass in the snapshot that has just been begun. No batch may have left `unsettled` since, or the pass would
    /// find its rows and publish them again.
    pub async fn start_pass(&mut self, session: &mut Session) -> Result<Pass> {
        let skip = self.unsettled.iter().map(|(_, published)| published.clone()).collect();
        let mut position = PassPosition::start(DeliveryStatus::Waiting, skip);
        // In a table that others fill, any row may name a table to read, which cannot be known beforehand.
        position.may_read_table = self.reads_rows() || self.captured.settings().is_manual();
        // Those who fill a table of their own may number its rows as they like.
        if !self.captured.settings().is_manual() {
            position.after = RowId::past(self.low_water_mark.start(session, &self.installed.layout).await?);
        }
        if !session.dialect.has_snapshots() {
            position.list_waiting_rows(session, &self.installed.layout).await?;
        }
        Ok(Pass { position, began: Instant::now(), is_drained: false, has_more: true, may_backfill: true })
    }

    /// Reads until the batch is full or the pass is old. Returns whether the receipt has changed.
    pub async fn advance(
        &mut self,
        session: &mut Session,
        catalog: &mut CatalogWatch,
        pass: &mut Pass,
        batch: &mut StagedBatch<'_>,
    ) -> Result<bool> {
        let Self { captured, router, staged, backfill, progress, expects_references, unsettled, .. } = self;
        let (mut published, mut has_backfilled) = (PublishedRows::default(), false);
        while pass.has_more
            && (pass.may_backfill || !pass.is_drained)
            && !batch.builder.is_full()
            && (pass.is_young() || published.runs.is_empty() && !has_backfilled)
        {
            if !pass.is_drained {
                match staged.read(session, captured, router, &mut pass.position, batch, &mut published).await? {
                    StagedReadOutcome::More => {}
                    StagedReadOutcome::Drained => (pass.is_drained, pass.has_more) = (true, backfill.is_some()),
                    StagedReadOutcome::MetChange => {
                        pass.position.knows_catalog = catalog.compare(session).await?;
                        pass.has_more = pass.position.knows_catalog;
                    }
                    StagedReadOutcome::MetReference => (*expects_references, pass.has_more) = (true, false),
                    StagedReadOutcome::MetUnlisted => pass.has_more = false,
                }
            } else if let Some((running, unfinished)) =
                backfill.as_mut().zip(progress.iter_mut().find(|progress| !progress.is_done()))
            {
                let chunk = running.read_chunk(session, captured, unfinished, batch.builder).await?;
                // A snapshot that has no staged row left shows no change that is still to come.
                let pending = if session.dialect.has_snapshots() {
                    HashSet::new()
                } else {
                    let sent = unsettled.iter().map(|(_, earlier)| earlier).chain([&published]).cloned().collect();
                    let Some(keys) = pending_keys::find(session, staged, captured, sent).await? else {
                        pass.has_more = false;
                        break;
                    };
                    keys.take_over(session, &staged.layout, running.identities(&chunk)).await?
                };
                // Ending the pass commits what has been taken over.
                pass.has_more = pending.is_empty();
                running.add_chunk(chunk, &pending, router, unfinished, batch.builder);
                has_backfilled = true;
            }
            if backfill.take_if(|_| progress.iter().all(BackfillProgress::is_done)).is_some() {
                tracing::info!(target: log_target::PUBLICATION_TABLE_TASK, table = ?captured.table.name.to_string(), "the backfill has read its last row");
                pass.has_more = false;
            }
        }
        // Another row may have the number of the last that was read.
        let read_through = if pass.is_drained { i64::MAX } else { pass.position.after.sequence.saturating_sub(1) };
        self.low_water_mark.passed(read_through, published.row_count);
        let has_published = !published.runs.is_empty();
        if has_published {
            self.unsettled.push_back((batch.builder.number, published));
            self.batches += 1;
        }
        Ok(has_published || has_backfilled)
    }

    /// Returns the receipt to commit with the batch.
    pub fn next_offset(&mut self) -> SourceOffset {
        let unsettled = self.unsettled.iter().map(|(_, published)| published.clone()).collect();
        let backfill = [&self.progress[..], &self.inherited].concat();
        let batches = if self.settling_target.has_checkpoints() { self.batches } else { 0 };
        let receipt = Receipt {
            capture: self.installed.state.id.clone(),
            share: self.share.number,
            batches,
            unsettled,
            backfill,
        };
        self.last_offset.insert(receipt.to_offset(&self.captured.publishing)).clone()
    }
}
