//! Writes a source's transactions to the target, piece by piece, within one SQL transaction.

use std::sync::Arc;
use std::time::Instant;

use super::deferred::DeferringWriter;
use super::lock_waits::LaneActivity;
use super::refusal::refusal;
use crate::connector::{RecordFingerprint, Result};
use crate::failpoint;
use crate::sink::mapping::change::SinkChange;
use crate::sink::offsets::{OffsetMove, OwnedOffsets, RecordPosition, StoredProgress};
use crate::sink::write::commit::CommitError;
use crate::sink::write::context::SinkContext;
use crate::sql::Session;

/// Changes to write, in order.
pub struct Piece {
    pub changes: Vec<SinkChange>,
    pub positions: Vec<i64>,
    /// With this, the piece ends a transaction of the source, and is committed. It has each partition's last fetched record.
    pub last_read: Option<Vec<Option<RecordFingerprint>>>,
}

/// The one connection of a sink with `transactions`. After an error it must be dropped, which undoes all that is open.
pub struct TransactionWriter {
    sink: Arc<SinkContext>,
    offsets: OwnedOffsets,
    pub session: Session,
    pub activity: Arc<LaneActivity>,
    rows: DeferringWriter,
    /// The floors as they are committed, and as the open transaction has written them.
    pub committed: Vec<i64>,
    written: Vec<i64>,
    last_read: Vec<Option<RecordFingerprint>>,
    /// When the open transaction began.
    open: Option<Instant>,
}

impl TransactionWriter {
    pub async fn new(
        sink: &Arc<SinkContext>,
        mut session: Session,
        offsets: OwnedOffsets,
        progress: &[StoredProgress],
        rows: DeferringWriter,
    ) -> Result<Self> {
        let floors = Vec::from_iter(progress.iter().map(|partition| partition.floor));
        Ok(Self {
            sink: sink.clone(),
            offsets,
            activity: LaneActivity::of(&mut session).await?,
            session,
            rows,
            committed: floors.clone(),
            written: floors,
            last_read: progress.iter().map(|partition| partition.last_read).collect(),
            open: None,
        })
    }

    pub fn is_in_transaction(&self) -> bool {
        self.open.is_some()
    }

    pub async fn write(mut self, piece: Piece) -> Result<Self> {
        let activity = self.activity.clone();
        activity.begin(piece.changes.iter());
        let outcome = failpoint::around("sink.apply", self.try_write(piece)).await.map_err(|failure| match failure {
            CommitError::Rows(error, _) | CommitError::DeadLetterRefused(error) => refusal("a record", &error.message),
            CommitError::Other(error) => error,
        });
        activity.end(outcome).map(|()| self)
    }

    async fn try_write(&mut self, Piece { changes, positions, last_read }: Piece) -> Result<(), CommitError> {
        let is_first = self.open.is_none();
        if is_first {
            self.session.begin().await?;
        }
        // The offsets are written first, so that a fenced task stops before it writes a row.
        if is_first || last_read.is_some() {
            self.move_floors(&positions).await?;
        }
        let began = *self.open.get_or_insert_with(Instant::now);
        let Self { sink, session, rows, offsets, .. } = self;
        if is_first {
            session.flag_applying(true).await?;
        }
        rows.write(session, sink, changes).await?;
        let Some(last_read) = last_read else { return Ok(()) };
        rows.finish(session, sink).await?;
        offsets.store_newer_last_read(session, &mut self.last_read, &last_read).await?;
        session.flag_applying(false).await?;
        failpoint::around("sink.commit", sink.commit(session, &[], Vec::new())).await?;
        self.open = None;
        sink.report_tally(&std::mem::take(&mut rows.tally));
        sink.report.committed(began.elapsed());
        self.committed.clone_from(&self.written);
        Ok(())
    }

    async fn move_floors(&mut self, positions: &[i64]) -> Result<()> {
        let moves = OffsetMove::of_floors(&self.written, positions);
        self.offsets.move_floors(&mut self.session, &moves).await?;
        for OffsetMove { partition_index, to: RecordPosition { offset, .. }, .. } in moves {
            self.written[partition_index] = offset;
        }
        Ok(())
    }
}
