//! The sink task for `transactions=true`, which commits only where its source's transactions end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::deferred::DeferringWriter;
use super::lock_waits;
use super::refusal::refusal_of;
use super::transaction_writer::{Piece, TransactionWriter};
use crate::connector::{
    AssignedPartition, Error, ErrorClass, Fault, RecordFingerprint, Result, SinkBatch, SinkHost, SinkRecord, SinkTask,
    TaskContext, TopicPartition,
};
use crate::sink::advice::TargetSurvey;
use crate::sink::dead_letters::store::table::DeadLetterTable;
use crate::sink::mapping::change::SinkChange;
use crate::sink::mapping::mirror;
use crate::sink::mapping::plan::{Planned, WritePlan};
use crate::sink::mapping::planner::Planner;
use crate::sink::mapping::widening::Widening;
use crate::sink::offsets::{OwnedOffsets, StoredProgress};
use crate::sink::settings::SinkConfig;
use crate::sink::write::context::{PING_INTERVAL, SinkContext};
use crate::sql::{ConnectionPurpose, Opcode, TableName};

/// Prepares the next piece while the last one is being written.
pub struct TransactionalSinkTask {
    sink: Arc<SinkContext>,
    partitions: Vec<TopicPartition>,
    progress: Vec<StoredProgress>,
    planner: Planner,
    /// The plans whose tables have columns to rename or to drop, and the tables that have refused that.
    postponed: BTreeMap<TableName, Arc<WritePlan>>,
    unalterable: BTreeSet<TableName>,
    /// The writer is either here, or at work in `writing`.
    writer: Option<TransactionWriter>,
    writing: JoinSet<Result<TransactionWriter>>,
    _lock_watcher: JoinSet<Result<()>>,
    /// The changes that have not been handed to the writer. `weight` is their size in bytes.
    pending: Vec<SinkChange>,
    weight: usize,
    /// How many changes there have been since the last commit was ordered, and the positions of that commit.
    uncommitted: usize,
    ordered: Vec<i64>,
    committed: Vec<i64>,
    pinged: Instant,
}

impl TransactionalSinkTask {
    pub async fn start(
        config: &Arc<SinkConfig>,
        context: &TaskContext,
        host: Arc<dyn SinkHost>,
        partitions: &[AssignedPartition],
    ) -> Result<Self> {
        let sink =
            SinkContext::open(&mut config.database.connect(ConnectionPurpose::Apply).await?, config, context, host)
                .await?;
        let mut session = sink.connect().await?;
        let (offsets, progress) = OwnedOffsets::take(&mut session, &context.connector, partitions, sink.layout).await?;
        // Nothing here would keep the replay of such a dead letter from undoing a newer change.
        if let Some(dead_letters) = DeadLetterTable::find(&mut session, &context.connector).await?
            && dead_letters.count_open(&mut session).await? > 0
        {
            return Err(Error::setup(
                "with transactions=true no dead letter may be open; replay or discard them first",
            ));
        }
        let survey = TargetSurvey::take(&mut session, config, &sink.host.topics().await?).await?;
        for warning in survey.warnings(config) {
            sink.report.warn(warning);
        }
        let rows = DeferringWriter::new(&sink, survey.cascades);
        let (writer, mut lock_watcher) =
            (TransactionWriter::new(&sink, session, offsets, &progress, rows).await?, JoinSet::new());
        lock_watcher.spawn(lock_waits::watch(sink.clone(), vec![writer.activity.clone()]).in_current_span());
        Ok(Self {
            sink,
            partitions: partitions.iter().map(|assigned| assigned.partition.clone()).collect(),
            progress,
            planner: Planner::new(config.clone()),
            postponed: BTreeMap::new(),
            unalterable: BTreeSet::new(),
            ordered: writer.committed.clone(),
            committed: writer.committed.clone(),
            writer: Some(writer),
            writing: JoinSet::new(),
            _lock_watcher: lock_watcher,
            pending: Vec::new(),
            weight: 0,
            uncommitted: 0,
            pinged: Instant::now(),
        })
    }

    /// Waits for the piece that is being written. The caller must put the writer back, or to work.
    async fn take_writer(&mut self) -> Result<TransactionWriter> {
        let writer = match self.writing.join_next().await {
            Some(written) => written??,
            None => self.writer.take().ok_or_else(|| Fault::Unknown.error("the writer has ended unexpectedly"))?,
        };
        self.committed.clone_from(&writer.committed);
        Ok(writer)
    }

    async fn plan(&mut self, record: &SinkRecord) -> Result<Planned> {
        let Ok(decoded) = &record.decoded else { return Ok(Ok(None)) };
        let topic = decoded.routed_to.as_ref().unwrap_or(&self.partitions[record.partition_index].topic);
        if let Some(planned) = self.planner.known(topic, decoded) {
            return Ok(planned);
        }
        let (topic, mut writer) = (topic.clone(), self.take_writer().await?);
        let planned = if writer.is_in_transaction() {
            match self.planner.learn_without_ddl(&mut writer.session, &topic, decoded).await {
                // On MySQL, DDL would commit the part that has been written.
                Err(error) if error.fault == Fault::Misconfigured => {
                    writer.session.rollback().await?;
                    drop(self.planner.learn(&mut writer.session, &topic, decoded).await?);
                    let message =
                        format!("the table of {topic} had to be created or altered; beginning the transaction again");
                    return Err(Fault::Outdated.error(message));
                }
                planned => planned?,
            }
        } else {
            self.planner.learn(&mut writer.session, &topic, decoded).await?
        };
        self.writer = Some(writer);
        Ok(self.sink.noting_warnings(planned))
    }

    /// Only a table's newest record says what is to be done to it, since a dropped column may have come back.
    fn note_postponed(&mut self, change: &SinkChange) {
        let Some((plan, _)) = change.rows().filter(|(_, image)| image.op != Opcode::Delete) else { return };
        let table = &plan.root.table.name;
        if plan.root.postponed.is_empty() || self.unalterable.contains(table) {
            self.postponed.remove(table);
        } else if self.postponed.get(table).is_none_or(|noted| !Arc::ptr_eq(noted, plan)) {
            self.postponed.insert(table.clone(), plan.clone());
        }
    }

    /// Renames and drops columns, once the records that called for that are committed. The rows arrive without it too.
    async fn alter_tables(&mut self) -> Result<()> {
        let mut writer = self.take_writer().await?;
        for (table, plan) in std::mem::take(&mut self.postponed) {
            match mirror::carry_out(&mut writer.session, &plan.root).await {
                Err(error) if error.class() != ErrorClass::Transient => {
                    self.sink.report.warn(format!("{error}; do that by hand"));
                    self.unalterable.insert(table);
                }
                outcome => outcome?,
            }
        }
        (self.planner, self.writer) = (Planner::new(self.sink.config.clone()), Some(writer));
        Ok(())
    }

    /// Returns the error that ends this task, which is a transient one if the column has been widened.
    async fn widen(&mut self, change: &SinkChange, widening: Widening<'_>) -> Error {
        let widened = async {
            let mut writer = self.take_writer().await?;
            if writer.is_in_transaction() {
                writer.session.rollback().await?;
            }
            widening.carry_out(&mut writer.session).await
        };
        let unfit = || refusal_of(change, change.failure.as_ref().map_or("", |error| &error.message));
        widened.await.err().unwrap_or_else(unfit)
    }

    async fn write(&mut self, positions: Vec<i64>, last_read: Option<Vec<Option<RecordFingerprint>>>) -> Result<()> {
        let mut writer = self.take_writer().await?;
        if !writer.is_in_transaction() {
            self.planner.check_if_due(&mut writer.session).await?;
        }
        self.weight = 0;
        let piece = Piece { changes: std::mem::take(&mut self.pending), positions, last_read };
        self.writing.spawn(writer.write(piece).in_current_span());
        Ok(())
    }
}

#[async_trait]
impl SinkTask for TransactionalSinkTask {
    async fn put(&mut self, SinkBatch { records, positions, end }: SinkBatch) -> Result<()> {
        for record in records {
            let index = record.partition_index;
            // The lanes of an earlier config may have applied records above the floor.
            if !self.progress[index].is_applied(&record, self.partitions[index].number) {
                let planned = self.plan(&record).await?;
                (self.weight, self.uncommitted) = (self.weight + record.weight(), self.uncommitted + 1);
                let change = SinkChange::prepare(&self.sink.config, &self.partitions[index], record, planned);
                if let Some(widening) = Widening::for_change(&change) {
                    return Err(self.widen(&change, widening).await);
                }
                self.note_postponed(&change);
                self.pending.push(change);
            }
        }
        let settings = &self.sink.config.settings;
        let is_full =
            self.pending.len() >= settings.commit_size.max(1) || self.weight >= settings.queue_bytes.get() / 2;
        match end.filter(|end| !end.has_more || is_full || self.uncommitted >= settings.commit_size) {
            Some(_) if self.uncommitted == 0 && positions == self.ordered => Ok(()),
            Some(end) => {
                (self.uncommitted, self.ordered) = (0, positions.clone());
                self.write(positions, Some(end.last_read)).await?;
                if self.postponed.is_empty() { Ok(()) } else { self.alter_tables().await }
            }
            None if is_full => self.write(positions, None).await,
            None => Ok(()),
        }
    }

    async fn flush(&mut self) -> Result<()> {
        self.writer = Some(self.take_writer().await?);
        Ok(())
    }

    /// The last fetched records are stored with each commit, so that they are never behind the floors.
    async fn checkpoint(&mut self, _last_read: &[Option<RecordFingerprint>]) -> Result<Vec<i64>> {
        if let Some(written) = self.writing.try_join_next() {
            self.committed.clone_from(&self.writer.insert(written??).committed);
        }
        if let Some(writer) = self.writer.as_mut().filter(|_| self.pinged.elapsed() >= PING_INTERVAL) {
            self.pinged = Instant::now();
            writer.session.now().await?;
        }
        Ok(self.committed.clone())
    }
}
