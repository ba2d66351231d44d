//! Defines the change feed, which is all that a running task needs from a method of capture.

use std::collections::HashSet;

use async_trait::async_trait;

use super::batch_builder::BatchBuilder;
use crate::connector::{IdleWatch, Result, SourceOffset};
use crate::record::Value;
use crate::sql::{RowId, Session, TableName};

/// Delivers the committed changes of a task's tables, each once, and in order for its key.
///
/// Each feed owns its proof of that. It chooses what its offsets hold, finds its place from them when it is started,
/// and opens a gap where it cannot prove that it saw every change.
///
/// The feed also decides when a backfill may go on. It calls `Backfill::read_chunk` only where the chunk's rows can
/// neither overtake a change that it has yet to deliver nor undo one that it has delivered, and it keeps the
/// backfill's progress in its offsets.
///
/// The feed keeps to its task's tables and keys (`CapturedTable::is_assigned_to`, and `shard`), applies `events` and
/// `update.trigger.columns`, and sends a changed key as a delete and an insert. It stores its own gaps and its
/// `BackfillOrder`. Each change needs an id, since `set_aside` takes one without for a backfilled row.
///
/// After any error the feed is dropped. Only `wait` is ever cancelled while the feed lives on.
#[async_trait]
pub trait ChangeFeed: Send {
    /// Adds the next changes and backfilled rows to `batch`, until it is full or nothing more is ready.
    ///
    /// Returns the offsets that commit together with the batch. A feed that is started from them must deliver exactly
    /// what follows the batch. If it returns none, it must have added no record, and the next batch has the same
    /// number. This is called again while earlier batches are still on their way to Kafka.
    async fn read(&mut self, batch: &mut BatchBuilder) -> Result<Vec<SourceOffset>>;

    /// Says how the changes so far relate to the database's transactions. It is asked after each read, and only with the
    /// setting `transactions`, under which a feed must come to a whole state again and again.
    fn standing(&self) -> FeedStanding;

    /// Tells the feed that Kafka has the batch of this number, so that the database may forget its changes.
    ///
    /// Batches are acknowledged in order. A crash may come between the commit and this call.
    async fn acknowledge(&mut self, batch: u64) -> Result<()>;

    /// Releases all snapshots and locks, and finishes the work for acknowledged batches, since no read is coming soon.
    async fn release(&mut self) -> Result<()>;

    /// Waits until another read is worthwhile. The last `idle_polls` reads have found nothing.
    async fn wait(&mut self, idle_polls: u32) -> Result<()>;

    /// Returns a watch that can take the place of a feed whose last read has found nothing, if there is one.
    async fn idle_watch(&mut self) -> Result<Option<Box<dyn IdleWatch>>> {
        Ok(None)
    }

    /// Durably keeps changes that Kafka cannot take, or fails. They are of the oldest batch that is not acknowledged,
    /// which commits without them once this returns.
    async fn set_aside(&mut self, refused: Vec<RefusedChange>) -> Result<()>;
}

/// The capture that takes over from a feed, and meanwhile holds the later changes of its tables.
#[async_trait]
pub trait Successor: Send {
    /// Returns those of the identities in `rows` whose rows it will publish whole, in place of the caller. No transaction
    /// may be open.
    async fn take_over(
        &mut self,
        session: &mut Session,
        table: &TableName,
        rows: HashSet<Vec<String>>,
    ) -> Result<HashSet<Vec<String>>>;
}

/// How the changes that a feed has delivered relate to the database's transactions.
#[derive(Clone, Copy, Default)]
pub struct FeedStanding {
    /// Whether they bring each row to where it was at one moment, and so hold no part of a transaction without the rest.
    pub is_whole: bool,
    /// Whether some of the rows that existed before have yet to be delivered.
    pub is_backfilling: bool,
}

/// A change whose record Kafka cannot take.
#[derive(Debug, PartialEq)]
pub struct RefusedChange {
    /// The value that [`BatchBuilder::table`] had when the record was added.
    pub table: usize,
    pub origin: ChangeOrigin,
    pub reason: String,
}

/// Tells a feed which of its changes a record was made from.
#[derive(Debug, PartialEq)]
pub enum ChangeOrigin {
    /// The feed captured the change, and gave it this id.
    Captured(RowId),
    /// A backfill read the row that has this key.
    Backfilled(Vec<Value>),
}
