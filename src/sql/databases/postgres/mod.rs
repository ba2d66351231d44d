//! Implements every part of a dialect for PostgreSQL.

mod administration;
mod capture;
mod catalog;
mod copy;
mod counters;
mod dialect;
mod driver;
mod endpoint;
mod format;
mod locks;
mod log;
mod mirroring;
mod setup;
mod syntax;
mod types;
mod writes;

/// The dialect of PostgreSQL.
pub struct Postgres;
