//! Capture from the database's log. The kill tests, the random tables and the selftest also run from it.

mod continuity;
mod failover;
mod records;
mod setup;
mod switching;
