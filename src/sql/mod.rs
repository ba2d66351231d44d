//! Databases, behind the [`Dialect`] trait. A new database is one folder here and one line in [`database`].

mod capture;
mod catalog;
mod children;
mod database;
pub mod ddl;
mod dialect;
mod fit;
mod mysql;
mod names;
mod postgres;
pub mod rows;
mod server_url;
mod session;
mod sqlite;
mod statement;

pub use capture::{Capture, Drifted, Opcode, PublishingLayout, Slot, Staging, TriggerSpec, adb};
pub use catalog::{Column, ColumnType, ForeignKey, JoinPair, Table, TableKind, UniqueKey};
pub use children::{Child, read_children};
pub use database::Database;
pub use dialect::{Dialect, OnConflict, Purpose};
pub use fit::{fit, fit_for_join};
pub use names::{Identifier, TableName, TableRef, shorten};
pub use session::{Rows, Session};
pub use statement::Sql;
#[cfg(test)]
pub use {children::ChildLink, database::ConnectionSettings};
