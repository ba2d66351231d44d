//! The transforms themselves. Each is a struct of settings that implements `Transform`, and is listed in `classes.rs`.

pub mod cast;
pub mod confluent;
pub mod fields;
pub mod flatten;
pub mod headers;
pub mod insert;
pub mod logical_table;
pub mod mask;
pub mod new_record_state;
pub mod outbox;
pub mod routers;
pub mod timestamp;
