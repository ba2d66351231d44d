//! What differs between databases, as traits, with the [`Session`] and the [`Sql`] builder that their methods use.
//!
//! To add a database, make a folder in `sql/databases` with a unit struct, and add the scheme of its URL to
//! `dialect_of` in `sql/databases/database.rs`. Every such folder has these files:
//!
//! | File | Implements | Which is |
//! |---|---|---|
//! | `dialect.rs` | [`Dialect`] | The name, and the way to all the other parts |
//! | `endpoint.rs` | [`Endpoint`] | Parsing the URL, connecting, and setting the session up |
//! | `driver.rs` | [`Driver`](crate::sql::connection::driver::Driver) | Running statements, and classifying errors |
//! | `syntax.rs` | [`SqlSyntax`] | Names, clauses and transactions |
//! | `catalog.rs` | [`Catalog`] | Describing and listing tables |
//! | `types.rs` | [`Types`] | Column types, and reading and binding values without loss |
//! | `writes.rs` | [`BulkWrites`] | Inserts, updates and deletes of many rows |
//! | `administration.rs` | [`Administration`] | Rights and locks |
//! | `counters.rs` | Optionally [`Counters`] | Sequences and auto-increment counters |
//! | `mirroring.rs` | Optionally [`Mirroring`] | Defaults and indexes, for `schema.mirror` |
//! | `capture/` | [`PublishingTables`], and optionally [`TriggerCapture`] | Reading and emptying publishing tables, and filling them with triggers |
//! | `log/` | Optionally [`LogCapture`] | Reading the database's own log |
//!
//! A method's default suits most of the present databases, and is not always standard SQL, so check each one.

mod administration;
mod builder;
mod catalog;
mod counters;
mod log_capture;
mod lookup;
mod mirroring;
mod publishing_tables;
mod session;
mod syntax;
mod trigger_capture;
mod types;
mod writes;

use std::sync::Arc;

pub use administration::{
    Administration, LockWait, Right, ScriptStyle, TableTrigger, WhenSuspended, WriteTraits, cannot_suspend,
};
pub use builder::{Sql, join};
pub use catalog::Catalog;
pub use counters::{Counter, Counters};
pub use log_capture::{LogCapture, LogStream};
pub use mirroring::{ColumnExtras, Mirroring, cannot_mirror};
pub use publishing_tables::{Numbering, PublishingTables};
pub use session::Session;
pub use syntax::{KeptPage, Lexicon, RowLock, SqlSyntax};
pub use trigger_capture::{DriftedRow, NO_TRIGGERS, TriggerCapture};
pub use types::Types;
pub use writes::{BulkWrites, OnConflict};

use crate::sql::connection::endpoint::{DatabaseLogin, Endpoint};

/// One kind of database, such as PostgreSQL. Connectors see a database only through this trait and its parts.
///
/// A dialect has no state: what belongs to one database is in its [`Endpoint`], or in a [`Session`].
pub trait Dialect: SqlSyntax + Catalog + Types + BulkWrites + PublishingTables {
    /// Returns the dialect's name. Schemas store it as `sql.dialect`, so it must never change.
    fn name(&self) -> &'static str;

    /// Parses a URL whose `jdbc:` has been removed, without connecting. An error must not repeat the URL, which may
    /// hold a password.
    fn endpoint(&self, url: &str, login: DatabaseLogin) -> Result<Arc<dyn Endpoint>, String>;

    /// Returns the dialect for the product that a connection has reached, where one kind of URL serves several.
    fn for_product(&self, _product: &str) -> Option<&'static dyn Dialect> {
        None
    }

    /// Returns the name of the product, for people.
    fn product(&self) -> &'static str;

    /// Returns the part that looks at rights and locks.
    fn administration(&self) -> &'static dyn Administration;

    /// Returns how this database captures changes with triggers, or `None` if rowferry has no triggers for it.
    fn triggers(&self) -> Option<&'static dyn TriggerCapture> {
        None
    }

    /// Returns the part that reads and advances counters, or `None` if rowferry cannot do that here.
    fn counters(&self) -> Option<&'static dyn Counters> {
        None
    }

    /// Returns the part that `schema.mirror` needs, or `None` if that cannot be used here.
    fn mirroring(&self) -> Option<&'static dyn Mirroring> {
        None
    }

    /// Returns the log of the database at a URL that `endpoint` has accepted, or `None` if rowferry cannot read it.
    fn log(&self, _url: &str, _login: DatabaseLogin) -> Option<Arc<dyn LogCapture>> {
        None
    }
}
