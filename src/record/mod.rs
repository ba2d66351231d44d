//! Schemas, values and records. Nothing here does I/O.

mod schema;
pub mod temporal;
mod text;
mod value;
pub mod verbatim;

use std::sync::Arc;

pub use schema::{Field, Origin, Schema, Type};
pub use text::parse_decimal;
pub use value::{Row, Value, Verbatim};

/// One Kafka record before encoding. A null `value` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub topic: Arc<str>,
    pub key: Value,
    pub value: Value,
    pub op: Op,
}

/// What happened to a row. It travels in the header [`Op::HEADER`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Insert,
    Update,
    Upsert,
    Delete,
    /// The row existed already and was read by a backfill.
    Read,
}

impl Op {
    pub const HEADER: &str = "rowferry.op";

    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Upsert => "upsert",
            Self::Delete => "delete",
            Self::Read => "read",
        }
    }
}

/// A Kafka header, byte for byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub name: Vec<u8>,
    pub value: Option<Vec<u8>>,
}
