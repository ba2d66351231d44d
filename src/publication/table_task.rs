//! One table within a task: its passes, and its receipt.
//!
//! A pass reads the table's waiting rows from the lowest, in one snapshot. No cursor outlives the snapshot,
//! because a transaction that commits late leaves rows behind any cursor.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::backfill::{Backfill, Progress};
use super::catalog_watch::CatalogWatch;
use super::draft::Draft;
use super::floor::Floor;
use super::install::{Installed, Installer};
use super::position::Position;
use super::receipt::{Published, Receipt};
use super::selection::Selected;
use super::settings::PublicationSettings;
use super::share::Share;
use super::staged::{Outcome, StagedRows};
use crate::connector::{Offset, Result, TaskContext};
use crate::failpoint;
use crate::kafka::Router;
use crate::sql::{Dialect, Session, Settlement, Sql, Status, TableKind};

/// `ALTER TABLE` queues behind a snapshot, and the application behind that.
const LONGEST_PASS: Duration = Duration::from_secs(1);

pub struct Pass {
    position: Position,
    began: Instant,
    is_drained: bool,
    pub has_more: bool,
}

impl Pass {
    pub fn is_young(&self) -> bool {
        self.began.elapsed() < LONGEST_PASS
    }
}

pub struct TableTask {
    pub selected: Selected,
    pub installed: Installed,
    share: Share,
    router: Router,
    staged: StagedRows,
    pub floor: Floor,
    pub backfill: Option<Backfill>,
    /// Of this task's keys, and of others that its earlier receipt spoke of.
    progress: Vec<Progress>,
    inherited: Vec<Progress>,
    /// Each with the number of its batch, from 1.
    pub unsettled: VecDeque<(u64, Published)>,
}

impl TableTask {
    /// Installs the capture, and settles what any earlier task published but did not live to settle.
    pub async fn open(
        session: &mut Session,
        context: &TaskContext,
        settings: &PublicationSettings,
        selected: Selected,
        share: Share,
        offsets: &[Offset],
    ) -> Result<Self> {
        let mut receipts = Receipt::all_of(offsets, &selected.publishing)?;
        let installer = Installer { context, settings, selected: &selected, receipts: &receipts, shards: share.of };
        let installed =
            if share.number == 0 { installer.install(session).await? } else { installer.inspect(session).await? };
        receipts.retain(|receipt| receipt.capture == installed.state.id);
        if failpoint::lacks("source.receipts") {
            receipts.iter_mut().for_each(|receipt| receipt.unsettled.clear());
        }
        let ordered = &installed.state.backfill;
        let progress =
            Progress::gather(&ordered.id, share.buckets(), receipts.iter().flat_map(|receipt| &receipt.backfill));
        // This task's receipt takes the place of one whose keys may now be others', and must not lose what it knew of them.
        let inherited = receipts
            .iter()
            .filter(|receipt| receipt.share == share.number)
            .flat_map(|receipt| receipt.backfill.iter().cloned());
        let table = Self {
            staged: StagedRows::new(session.dialect, &selected, &installed, share.buckets()),
            backfill: Backfill::resume(session.dialect, &selected, ordered, &progress),
            inherited: Progress::of_others(&ordered.id, share.buckets(), inherited),
            router: selected.router.clone(),
            floor: Floor::default(),
            unsettled: VecDeque::new(),
            progress,
            share,
            selected,
            installed,
        };
        for statement in receipts
            .iter()
            .flat_map(|receipt| &receipt.unsettled)
            .flat_map(|published| table.settling(session.dialect, published))
            .collect::<Vec<_>>()
        {
            session.execute(statement).await?;
        }
        Ok(table)
    }

    pub fn settling(&self, dialect: &dyn Dialect, published: &Published) -> Vec<Sql> {
        published.settling(
            dialect,
            &self.installed.layout,
            if self.selected.settings().marks() { Settlement::Mark } else { Settlement::Delete },
        )
    }

    pub async fn open_pass(&mut self, session: &mut Session) -> Result<Pass> {
        let skip = self.unsettled.iter().map(|(_, published)| published.clone()).collect();
        // By value, the table itself is read only by a backfill, so a lock on it holds up nothing else.
        let reads_rows = self.backfill.is_some() || self.installed.shapes.iter().any(|shape| shape.by_reference);
        let read = self
            .selected
            .descendants()
            .into_iter()
            .chain(reads_rows.then_some(&self.selected.read_from))
            .chain([&self.installed.layout.table]);
        let lockable: Vec<_> = read.filter(|table| table.kind != TableKind::Other).map(|table| &table.name).collect();
        session.script(&session.dialect.begin_snapshot(&lockable)).await?;
        let mut position = Position::start(Status::Waiting, skip);
        // Those who fill a table of their own may number its rows as they like.
        if !self.selected.settings().is_manual() {
            position.after = self.floor.start(session, &self.installed.layout).await?;
        }
        Ok(Pass { position, began: Instant::now(), is_drained: false, has_more: true })
    }

    /// Reads until the draft is full or the pass is old. Returns whether the receipt has changed.
    pub async fn advance(
        &mut self,
        session: &mut Session,
        catalog: &mut CatalogWatch,
        pass: &mut Pass,
        draft: &mut Draft,
        batch: u64,
    ) -> Result<bool> {
        let Self { selected, router, staged, backfill, progress, .. } = self;
        let (mut published, mut has_backfilled) = (Published::default(), false);
        while pass.has_more && !draft.is_full() && (pass.is_young() || published.runs.is_empty() && !has_backfilled) {
            if !pass.is_drained {
                match staged.read(session, selected, router, &mut pass.position, draft, &mut published).await? {
                    Outcome::More => {}
                    Outcome::Drained => (pass.is_drained, pass.has_more) = (true, backfill.is_some()),
                    Outcome::MetDrift => pass.position.accepts_drift = catalog.check(session).await.map(|()| true)?,
                }
            } else if let Some((running, unfinished)) =
                backfill.as_mut().zip(progress.iter_mut().find(|progress| !progress.is_done()))
            {
                running.read_chunk(session, selected, router, unfinished, draft).await?;
                has_backfilled = true;
            }
            if backfill.take_if(|_| progress.iter().all(Progress::is_done)).is_some() {
                tracing::info!(table = ?selected.table.name.to_string(), "the backfill has read its last row");
                pass.has_more = false;
            }
        }
        self.floor.passed(if pass.is_drained { i64::MAX } else { pass.position.after }, published.row_count());
        let has_published = !published.runs.is_empty();
        self.unsettled.extend(has_published.then_some((batch, published)));
        Ok(has_published || has_backfilled)
    }

    pub fn offset(&self) -> Offset {
        let unsettled = self.unsettled.iter().map(|(_, published)| published.clone()).collect();
        let backfill = [&self.progress[..], &self.inherited].concat();
        Receipt { capture: self.installed.state.id.clone(), share: self.share.number, unsettled, backfill }
            .to_offset(&self.selected.publishing)
    }
}
