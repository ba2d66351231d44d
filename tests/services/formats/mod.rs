//! Converters, transforms and the built-in registry, also against clients that others wrote.

mod avro;
mod clients;
mod converters;
mod debezium;
mod external_registry;
mod foreign_avro;
mod registry;
pub mod support;
mod transforms;
