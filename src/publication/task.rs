//! Makes passes over the publishing tables, and keeps their receipts.
//!
//! A pass reads one table's waiting rows from the lowest, in one snapshot. No cursor outlives the snapshot,
//! because a transaction that commits late leaves rows behind any cursor.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::backfill::{Backfill, Progress};
use super::catalog_watch::CatalogWatch;
use super::draft::Draft;
use super::install::install;
use super::receipt::{Published, Receipt};
use super::selection::{self, Selected};
use super::settings::{Config, PublicationSettings};
use super::settler::Settler;
use super::staged::{Outcome, Position, StagedRows, push_waiting};
use crate::connector::{Offset, Result, Source, SourceBatch, TaskContext};
use crate::sql::{Purpose, Session, Sql};

/// `ALTER TABLE` queues behind a snapshot, and the application behind that.
const LONGEST_PASS: Duration = Duration::from_secs(1);
/// With the batches on their way to Kafka, this bounds a receipt.
const MOST_BATCHES_TRAILING: u64 = 4;

struct Publication {
    selected: Selected,
    capture: String,
    staged: StagedRows,
    backfill: Option<Backfill>,
    progress: Option<Progress>,
    /// Each with the number of its batch, from 1.
    unsettled: VecDeque<(u64, Published)>,
}

struct Pass {
    table: usize,
    position: Position,
    began: Instant,
    drained: bool,
    accepts_drift: bool,
}

pub struct Task {
    settings: PublicationSettings,
    session: Session,
    settler: Settler,
    catalog: CatalogWatch,
    tables: Vec<Publication>,
    /// The tables that this round has yet to visit.
    round: VecDeque<usize>,
    pass: Option<Pass>,
    batches: u64,
    was_idle: bool,
}

impl Task {
    pub async fn start(config: &Config, context: &TaskContext, offsets: &[Offset]) -> Result<Self> {
        let mut session = config.database.connect(Purpose::Capture).await?;
        let mut before = None;
        // Installing changes the catalog, so this repeats until a round finds it as it left it.
        let (tables, catalog) = loop {
            let mut tables = Vec::new();
            for selected in selection::select(&mut session, config).await? {
                tables.push(Publication::open(&mut session, context, selected, offsets).await?);
            }
            let catalog =
                CatalogWatch::start(&mut session, &config.settings.tables, tables.iter().map(|table| &table.selected))
                    .await?;
            if before.replace(catalog.fingerprint().to_owned()).as_deref() == Some(catalog.fingerprint()) {
                break (tables, catalog);
            }
        };
        let settler = Settler::start(config.database.connect(Purpose::Capture).await?);
        Ok(Self {
            settings: config.settings.clone(),
            session,
            settler,
            catalog,
            tables,
            round: VecDeque::new(),
            pass: None,
            batches: 0,
            was_idle: false,
        })
    }

    /// After an idle poll, one query finds the tables that are worth a pass.
    async fn plan_round(&mut self) -> Result<()> {
        const TABLES_PER_QUERY: usize = 200;
        if !self.was_idle && self.tables.len() == 1 {
            self.round.push_back(0);
            return Ok(());
        }
        for (chunk, tables) in self.tables.chunks(TABLES_PER_QUERY).enumerate() {
            let mut sql = self.session.sql("SELECT ");
            sql.list(", ", tables, |sql, table| {
                push_waiting(sql.push("EXISTS (SELECT 1"), &table.staged.layout).push(")")
            });
            let answers = self.session.query(sql).await?.concat();
            let has_work = |index: &usize| {
                tables[*index].backfill.is_some() || answers.get(*index).and_then(|answer| answer.as_int()) == Some(1)
            };
            self.round.extend((0..tables.len()).filter(has_work).map(|index| chunk * TABLES_PER_QUERY + index));
        }
        Ok(())
    }

    async fn open_pass(&mut self, table: usize) -> Result<Pass> {
        let publication = &self.tables[table];
        let skip = publication.unsettled.iter().map(|(_, published)| published.clone()).collect();
        // The table itself is read only by a backfill, so a lock on it holds up nothing else.
        let mut read = publication.selected.tables_read().split_off(usize::from(publication.backfill.is_none()));
        read.push(&publication.selected.publishing);
        self.session.script(&self.session.dialect.begin_snapshot(&read)).await?;
        Ok(Pass { table, position: Position::start(skip), began: Instant::now(), drained: false, accepts_drift: false })
    }

    /// Reads until the draft is full or the pass is old. Returns whether the pass has more to give.
    async fn advance(&mut self, pass: &mut Pass, draft: &mut Draft, touched: &mut BTreeSet<usize>) -> Result<bool> {
        let Publication { selected, staged, backfill, progress, unsettled, .. } = &mut self.tables[pass.table];
        let mut published = Published::default();
        let mut has_more = true;
        let mut has_read = false;
        while has_more && !draft.is_full() && (!has_read || pass.began.elapsed() < LONGEST_PASS) {
            if !pass.drained {
                match staged
                    .read(&mut self.session, selected, &mut pass.position, draft, &mut published, pass.accepts_drift)
                    .await?
                {
                    Outcome::More => {}
                    Outcome::Drained => (pass.drained, has_more) = (true, backfill.is_some()),
                    Outcome::MetDrift => {
                        self.catalog.check(&mut self.session).await?;
                        pass.accepts_drift = true;
                    }
                }
                has_read = !published.runs.is_empty();
            } else if let Some(running) = backfill {
                running.read_chunk(&mut self.session, selected, draft).await?;
                *progress = Some(running.progress.clone());
                touched.insert(pass.table);
                has_read = true;
                if running.is_done() {
                    tracing::info!(table = ?selected.table.name.to_string(), "the backfill has read its last row");
                    (*backfill, has_more) = (None, false);
                }
            }
        }
        if !published.runs.is_empty() {
            unsettled.push_back((self.batches + 1, published));
            touched.insert(pass.table);
        }
        Ok(has_more)
    }
}

#[async_trait]
impl Source for Task {
    async fn poll(&mut self) -> Result<Option<SourceBatch>> {
        let settled = self.settler.settled(MOST_BATCHES_TRAILING).await?;
        self.tables.iter_mut().for_each(|table| table.unsettled.retain(|(batch, _)| *batch > settled));
        if self.pass.is_none() && self.round.is_empty() {
            self.catalog.check_if_due(&mut self.session).await?;
            self.plan_round().await?;
        }
        let (mut draft, mut touched) = (Draft::new(&self.settings), BTreeSet::new());
        while !draft.is_full() {
            let mut pass = match self.pass.take() {
                Some(pass) => pass,
                None => match self.round.pop_front() {
                    Some(table) => self.open_pass(table).await?,
                    None => break,
                },
            };
            let has_more = self.advance(&mut pass, &mut draft, &mut touched).await?;
            if has_more && pass.began.elapsed() < LONGEST_PASS && self.session.dialect.is_concurrent() {
                self.pass = Some(pass);
            } else {
                self.session.commit().await?;
            }
        }
        self.was_idle = touched.is_empty();
        if self.was_idle {
            return Ok(None);
        }
        self.batches += 1;
        Ok(Some(SourceBatch {
            is_full: draft.is_full(),
            records: draft.records,
            offsets: touched.into_iter().map(|table| self.tables[table].offset()).collect(),
        }))
    }

    async fn committed(&mut self) -> Result<()> {
        let batch = self.settler.submitted() + 1;
        let of_table = |table: &Publication| -> Vec<Sql> {
            let published = table.unsettled.iter().filter(|(number, _)| *number == batch);
            published.flat_map(|(_, published)| settling(&self.session, &table.staged, published)).collect()
        };
        let statements = self.tables.iter().flat_map(of_table).collect();
        self.settler.submit(statements);
        Ok(())
    }

    async fn rest(&mut self) -> Result<()> {
        if self.pass.take().is_some() {
            self.session.commit().await?;
        }
        self.settler.settled(0).await.map(drop)
    }

    fn poll_interval(&self) -> Duration {
        self.settings.poll_interval
    }
}

fn settling(session: &Session, staged: &StagedRows, published: &Published) -> Vec<Sql> {
    session.dialect.capture().settle(&staged.layout, &published.runs, published.latest)
}

impl Publication {
    /// Installs the capture, and settles what an earlier task published but did not live to settle.
    async fn open(
        session: &mut Session,
        context: &TaskContext,
        selected: Selected,
        offsets: &[Offset],
    ) -> Result<Self> {
        let receipt = Receipt::find(offsets, &selected.publishing)?;
        let installed = install(session, context, &selected, receipt.as_ref()).await?;
        let receipt = receipt.filter(|receipt| receipt.capture == installed.state.id).unwrap_or_default();
        let staged = StagedRows::new(session.dialect, &selected, &installed);
        for statement in
            receipt.unsettled.iter().flat_map(|published| settling(session, &staged, published)).collect::<Vec<_>>()
        {
            session.execute(statement).await?;
        }
        let backfill =
            Backfill::resume(session.dialect, &selected, &installed.state.backfill, receipt.backfill.as_ref());
        Ok(Self {
            selected,
            capture: installed.state.id,
            staged,
            backfill,
            progress: receipt.backfill,
            unsettled: VecDeque::new(),
        })
    }

    fn offset(&self) -> Offset {
        let unsettled = self.unsettled.iter().map(|(_, published)| published.clone()).collect();
        Receipt { capture: self.capture.clone(), unsettled, backfill: self.progress.clone() }
            .to_offset(&self.selected.publishing)
    }
}
