//! Reads PostgreSQL's write-ahead log through a replication slot, a publication and the plugin `pgoutput`.

mod connection;
mod details;
mod failover;
mod problems;
mod publication;
mod relations;
mod slot;
mod stream;
mod token;
mod tuples;
mod write_ahead_log;

pub use write_ahead_log::WriteAheadLog;
