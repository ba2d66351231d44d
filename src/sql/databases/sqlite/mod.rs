//! Implements every part of a dialect for SQLite.

mod administration;
mod capture;
mod catalog;
mod counters;
mod dialect;
mod driver;
mod endpoint;
mod mirroring;
mod syntax;
mod types;
mod writes;

/// The dialect of SQLite.
pub struct Sqlite;
