//! The `rowferry` binary against real Kafka and real databases. `scripts/test` starts the servers.

#[macro_use]
mod rig;

mod api;
mod capture;
mod children;
mod cli;
mod crashes;
mod dead_letters;
mod outages;
mod sink;
mod types;
