//! Captures changes from the database's own log.
//!
//! It writes to none of the database's tables. Its position and what it knows of each table are in its offsets
//! (`state`), and what others may change while a task runs is in the connector's entries (`entries`).

pub mod admin;
mod backfills;
pub mod entries;
pub mod feed;
mod follower;
pub mod install;
mod lookups;
mod queue;
mod read_ahead;
mod reading;
pub mod selection;
pub mod state;
