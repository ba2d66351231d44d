//! The part of a dialect that reads committed changes from the database's own log.

use std::time::{Duration, Instant};

use async_trait::async_trait;

use crate::connector::{Fault, LogBacklog, Result};
use crate::sql::capture::log::{
    FollowedTable, ForeignPosition, FoundSlot, LogEvent, LogNames, LogNaming, LogPosition, LogSnapshot, LogSpec,
    LogStart, LoggedTransaction, TableDetails,
};
use crate::sql::{Session, TableIdentity, TableName};

/// The log of one database. Only `install`, `follow_tables`, `protect_writers` and `remove` change anything that a user
/// could notice.
#[async_trait]
pub trait LogCapture: Send + Sync {
    /// Returns the connector's settings that name this reader to the server.
    fn settings(&self) -> &'static [&'static str];

    /// Returns a sentence for each server setting, right or property of a table that is missing, with the SQL that
    /// mends it.
    async fn problems(&self, session: &mut Session, spec: &LogSpec) -> Result<Vec<String>>;

    /// Returns a warning for each kind of change to the table that the log does not show.
    async fn blind_spots(&self, _session: &mut Session, _table: &FollowedTable) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Returns a warning for each thing that keeps the server from sending its log for now. Tasks poll it.
    async fn obstacles(&self, _session: &mut Session, _names: &LogNames) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Returns the statements that [`LogCapture::install`] would run now.
    async fn setup_sql(&self, _session: &mut Session, _spec: &LogSpec) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Stops capturing each table that has been changed so that being captured makes its writers fail.
    async fn protect_writers(&self, _session: &mut Session, _names: &LogNames) -> Result<()> {
        Ok(())
    }

    /// Makes the server log the tables' changes and keep them, and finds out whether its log goes on from `stored`. It
    /// can be repeated after a crash, and then still reports a gap that it reported before.
    async fn install(&self, session: &mut Session, spec: &LogSpec, stored: Option<&LogPosition>) -> Result<LogStart>;

    /// Makes the server log the tables of `spec`, and leaves alone the stream that has given `position`. It fails as
    /// outdated if that would take a new stream.
    async fn follow_tables(&self, _session: &mut Session, _spec: &LogSpec, _position: &LogPosition) -> Result<()> {
        Ok(())
    }

    /// Does as [`LogCapture::install`], but goes on from another reader. It fails if the log no longer has that place.
    async fn take_over(&self, session: &mut Session, spec: &LogSpec, from: &ForeignPosition) -> Result<LogStart>;

    /// Returns whether the position is in the log of the session's server. Offsets of two servers cannot be compared.
    async fn is_on_server(&self, session: &mut Session, position: &LogPosition) -> Result<bool>;

    /// Returns the tables whose changes the log can hold, with a partitioned one as its partitions if that is asked for,
    /// and the publication of this name does not say otherwise.
    async fn tables(&self, session: &mut Session, _by_partition: bool, _publication: &str) -> Result<Vec<TableName>> {
        Ok(session.dialect.list_tables(session).await?.into_iter().map(|(table, _)| table).collect())
    }

    async fn details(&self, session: &mut Session, table: &TableName) -> Result<TableDetails>;

    async fn naming(&self, session: &mut Session) -> Result<LogNaming>;

    async fn has_publication(&self, _session: &mut Session, _name: &str) -> Result<bool> {
        Ok(false)
    }

    /// Returns each table's identity, as far as a change to it would not show in the log. In place of triggers, it has
    /// whatever makes the server log the table.
    async fn identify(&self, session: &mut Session, spec: &LogSpec) -> Result<Vec<TableIdentity>>;

    /// Returns text that changes whenever what the server logs for this reader may have. Tasks poll it.
    async fn fingerprint(&self, session: &mut Session, names: &LogNames) -> Result<String>;

    /// Starts reading at a position that `install` or an earlier stream has given. The stream fails after `timeout`
    /// without a word from the server.
    async fn read(
        &self,
        session: &mut Session,
        spec: &LogSpec,
        from: LogPosition,
        timeout: Duration,
    ) -> Result<Box<dyn LogStream>>;

    /// Returns the offset up to which the log can be read now.
    async fn end(&self, session: &mut Session) -> Result<u64>;

    /// Returns an offset that lies after every transaction that any session can see, and that a stream soon reaches.
    async fn mark(&self, session: &mut Session) -> Result<u64> {
        self.end(session).await
    }

    /// Returns the open transactions that have written the table, if they may have done so before it was logged.
    async fn unlogged_writers(&self, _session: &mut Session, _table: &FollowedTable) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Starts a transaction for reading a whole table, and returns the clause that must end that SELECT.
    async fn begin_copy(&self, session: &mut Session, table: &FollowedTable) -> Result<&'static str>;

    /// Ends that transaction, and tells what it saw.
    async fn end_copy(&self, session: &mut Session) -> Result<LogSnapshot>;

    /// Measures the log after `position`, which is `age` old.
    async fn backlog(
        &self,
        session: &mut Session,
        names: &LogNames,
        position: Option<&LogPosition>,
        age: Duration,
    ) -> Result<LogBacklog>;

    /// Returns what rowferry's sources, of any group, have made the server keep its log for. A slot that is read
    /// through somebody else's publication is found only if it is among the `known` ones.
    async fn slots(&self, _session: &mut Session, _known: &[LogNames]) -> Result<Vec<FoundSlot>> {
        Ok(Vec::new())
    }

    /// Removes what `install` has made.
    async fn remove(&self, _session: &mut Session, _names: &LogNames) -> Result<()> {
        Ok(())
    }
}

/// Delivers the committed changes of the tables, in the order of their commits. After an error it must be dropped.
#[async_trait]
pub trait LogStream: Send {
    /// Returns the next event if it has arrived, and does not wait for it.
    async fn next(&mut self, session: &mut Session) -> Result<Option<LogEvent>>;

    /// Goes on with the tables of `spec`, as a new stream would from here. The stream must have a position.
    async fn follow(&mut self, session: &mut Session, spec: &LogSpec) -> Result<()>;

    /// Waits until more has arrived. It may be cancelled.
    async fn wait(&mut self) -> Result<()>;

    /// Returns the position just after the last event, or `None` if the next one is ready, and belongs with it.
    fn position(&self) -> Option<&LogPosition>;

    /// Returns the transaction of the last event.
    fn transaction(&self) -> &LoggedTransaction;

    /// Returns whether a new snapshot shows the transactions of all events so far. A server logs a commit a moment
    /// before it shows it, and for longer if it waits for a replica.
    async fn is_visible(&mut self, session: &mut Session) -> Result<bool>;

    /// Waits until [`LogStream::is_visible`] holds.
    async fn await_visibility(&mut self, session: &mut Session, timeout: Duration) -> Result<()> {
        let began = Instant::now();
        while !self.is_visible(session).await? {
            if began.elapsed() > timeout {
                return Err(Fault::Timeout.error(
                    "a commit is in the log, but no session sees it yet; check the server's synchronous replicas",
                ));
            }
            tokio::time::sleep(began.elapsed().min(Duration::from_millis(100))).await;
        }
        Ok(())
    }

    /// Tells the server that we are alive, and that it may forget the log before `offset`.
    async fn confirm(&mut self, _offset: u64) -> Result<()> {
        Ok(())
    }
}
