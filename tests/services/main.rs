//! The `rowferry` binary against real Kafka and real databases. `scripts/test` starts the servers.

#[macro_use]
mod rig;

mod adb_tables;
mod api;
mod capture;
mod catalog;
mod children;
mod cli;
mod compat;
mod connections;
mod console;
mod crashes;
mod fast_paths;
mod faults;
mod foreign_avro;
mod formats;
mod hazards;
mod limits;
mod markdown;
mod options;
mod outages;
mod plugin;
mod queries;
mod random_tables;
mod removal;
mod routing;
mod schema_change;
mod shapes;
mod shipping;

mod stack;
mod stored;
mod subscription;
mod tutorial;
mod types;
mod verify;
