//! Reads and writes SQL databases, with all that differs between them behind the [`Dialect`] trait.
//!
//! Each folder uses only those that are listed before it:
//!
//! 1. `model` describes tables, and `connection` has the traits of an endpoint and of a driver.
//! 2. `capture` describes triggers and logs as plain data.
//! 3. `dialect` has the other traits, [`Session`] and the [`Sql`] builder. It says how to add a database.
//! 4. `value`, `statement` and `schema` convert values, read and write rows, and create tables, for any dialect.
//! 5. `databases` has a folder for each database, and [`Database`], which chooses among them.

mod capture;
mod connection;
mod databases;
mod dialect;
mod model;
pub mod schema;
pub mod statement;
pub mod value;

pub use capture::log::{
    Cell, ColumnDefault, ColumnDetails, FollowedTable, ForeignPosition, FoundSlot, LogEvent, LogNames, LogNaming,
    LogPosition, LogSnapshot, LogSpec, LoggedTransaction, OFFSETS_TABLE, RowChange, RowImage, RowLayout, TableDetails,
};
pub use capture::publishing_table::{DeliveryStatus, Opcode, PublishingLayout, RowId, RowRun, Settlement, adb};
pub use capture::trigger_spec::{
    Events, StagingColumn, TriggerNames, TriggerScript, TriggerSpec, WatchLink, WatchSpec,
};
pub use connection::driver::Rows;
#[cfg(test)]
pub use connection::driver::{BoundStatement, Driver};
pub use connection::endpoint::{ConnectionPurpose, Notifications, may_protect};
#[cfg(test)]
pub use databases::{ConnectionSettings, Sqlite};
pub use databases::{Database, SharedSession, has_dynamic_types, may_miss_cascades};
pub use dialect::{
    Administration, ColumnExtras, Counter, Counters, Dialect, DriftedRow, KeptPage, Lexicon, LockWait, LogCapture,
    LogStream, Mirroring, NO_TRIGGERS, Numbering, OnConflict, PublishingTables, Right, RowLock, ScriptStyle, Session,
    Sql, TableTrigger, TriggerCapture, WhenSuspended, WriteTraits, cannot_mirror, cannot_suspend,
};
#[cfg(test)]
pub use model::children::ChildLink;
pub use model::children::{ChildConfig, read_children};
pub use model::identity::{ColumnIdentity, PartitionIdentity, TableIdentity};
pub use model::like::is_like;
pub use model::names::{Identifier, TableName, TableRef, shorten};
pub use model::table::{Column, ColumnType, ForeignKey, JoinPair, Table, TableKind, UniqueKey};
pub use model::zone::Zone;
pub use schema::publications_table::{PublicationEntry, PublicationState, PublicationsTable};
pub use statement::condition::WhereClause;
pub use value::coerce::{coerce_for_join, coerce_for_write, coerce_in_place, coerce_note, retype};
