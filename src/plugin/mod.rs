//! A source or a sink of your own, in a program that is `rowferry` in every other way. `examples/lines.rs` has one of each.
//!
//! All of this must stay compatible, so it shows none of the crate's own types.

mod calls;
mod error;
mod row;
mod sink;
mod sink_adapter;
mod source_adapter;

use std::collections::BTreeMap;

pub use error::Error;
pub use row::{Kind, Row, Value};
pub use sink::{BadRecord, Record, Sink};
pub(crate) use sink_adapter::sink_plugin;
pub(crate) use source_adapter::source_plugin;

/// Reads records from somewhere. Its methods may block, but should return within a second.
///
/// A batch and its position reach Kafka in one transaction. After any error or crash the source is dropped, and opened
/// again at the last position that did. So each record is published once, if a position always leads to the same records.
pub trait Source: Sized + Send + 'static {
    /// What `connector.class` calls it.
    const CLASS: &'static str;
    /// The keys that its config must have, beside `topic` and those of every connector.
    const SETTINGS: &'static [&'static str];

    fn open(task: &Task) -> Result<Self, Error>;

    /// The next records, or nothing if none are waiting.
    fn poll(&mut self) -> Result<Option<Batch>, Error>;
}

/// What a source or a sink is opened with.
pub struct Task {
    settings: BTreeMap<&'static str, String>,
    position: Option<String>,
}

impl Task {
    /// The value of one of its `SETTINGS`.
    pub fn setting(&self, key: &str) -> Result<&str, Error> {
        Ok(self
            .settings
            .get(key)
            .ok_or_else(|| format!("{key} is not among the connector's SETTINGS; list it there"))?)
    }

    /// For a source, that of the last batch that Kafka has, if there is one.
    pub fn position(&self) -> Option<&str> {
        self.position.as_deref()
    }
}

/// Records that are published together.
pub struct Batch {
    records: Vec<(Row, Row)>,
    position: String,
}

impl Batch {
    /// Each record is a key and a value. `position` is where the source stands after the last of them.
    pub fn new(records: impl IntoIterator<Item = (Row, Row)>, position: impl Into<String>) -> Self {
        Self { records: records.into_iter().collect(), position: position.into() }
    }
}
