//! A connector runtime that carries SQL rows to Kafka and back, exactly once.
//!
//! The modules are listed by their layers, and each uses only those of earlier layers. See `docs/architecture.md`.

#![deny(unsafe_code)]

#[cfg(test)]
mod fuzzer;
#[cfg(test)]
mod layers;

mod failpoint;
mod log_target;
mod outage;
mod record;

mod config;

mod connector;

mod https;

mod convert;

mod transform;

mod kafka;
mod sql;

pub mod plugin;
mod sink;
mod source;

mod compat;
mod publications;
mod registry;
mod selftest;

mod worker;

mod replicate;
mod verify;

mod http;

mod cli;

pub use cli::{Program, main};
