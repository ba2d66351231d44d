//! Runs a user's [`Source`] as one of the worker's own connectors.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::calls::{call, read_settings};
use super::{Batch, Row, Source, Task};
use crate::config::{Reader, Settings, settings};
use crate::connector::{
    self, Connector, ConnectorPlugin, Direction, Error, FormatVersion, Result, SourceBatch, SourceConnector,
    SourceOffset, TaskContext, TopicName, idle_pause,
};
use crate::record::{Op, Record, Schema};

const POSITION_VERSION: FormatVersion = FormatVersion::FIRST;

settings! {
    pub struct PluginSettings {
        /// The topic for its records.
        "topic" topic: TopicName,
        /// The longest wait after a poll that found nothing.
        "poll.interval.ms" poll_interval: Duration = "100",
    }
}

#[derive(Serialize, Deserialize)]
struct StoredPosition {
    position: String,
}

pub fn source_plugin<S: Source>() -> ConnectorPlugin {
    ConnectorPlugin { class: S::CLASS, direction: Direction::Source, configure: configure::<S> }
}

fn configure<S: Source>(reader: &mut Reader) -> Option<Connector> {
    let settings = PluginSettings::read(reader);
    let own = read_settings(reader, S::SETTINGS)?;
    Some(Connector::Source(Arc::new(Configured::<S> { settings: settings?, own, source: PhantomData })))
}

struct Configured<S> {
    settings: PluginSettings,
    own: BTreeMap<&'static str, String>,
    source: PhantomData<fn() -> S>,
}

fn partition<S: Source>() -> Json {
    json!({"class": S::CLASS})
}

#[async_trait]
impl<S: Source> SourceConnector for Configured<S> {
    async fn start(
        &self,
        _context: &TaskContext,
        offsets: Vec<SourceOffset>,
    ) -> Result<Box<dyn connector::SourceTask>> {
        let stored = offsets.iter().find(|offset| offset.partition == partition::<S>());
        let stored = stored
            .map(|offset| POSITION_VERSION.open::<StoredPosition>("the stored offset", &offset.value))
            .transpose()?;
        let task = Task { settings: self.own.clone(), position: stored.map(|stored| stored.position) };
        let source = Arc::new(Mutex::new(call(move || S::open(&task)).await?));
        let schema = |side: &str| Arc::new(Schema { name: format!("{}.{side}", S::CLASS), fields: Vec::new() });
        Ok(Box::new(Running { source, settings: self.settings.clone(), key: schema("Key"), value: schema("Value") }))
    }
}

struct Running<S> {
    source: Arc<Mutex<S>>,
    settings: PluginSettings,
    /// The schemas of the last record.
    key: Arc<Schema>,
    value: Arc<Schema>,
}

impl<S> Running<S> {
    fn record(&mut self, (key, value): (Row, Row)) -> Record {
        let (key, value) = (key.into_value(&mut self.key, true), value.into_value(&mut self.value, false));
        let op = if value.is_null() { Op::Delete } else { Op::Upsert };
        Record::new(self.settings.topic.0.clone(), key, value, op)
    }
}

#[async_trait]
impl<S: Source> connector::SourceTask for Running<S> {
    async fn poll(&mut self) -> Result<Option<SourceBatch>> {
        let source = self.source.clone();
        let Some(Batch { records, position }) = call(move || source.lock().poll()).await? else { return Ok(None) };
        Ok(Some(SourceBatch {
            records: records.into_iter().map(|rows| self.record(rows)).collect(),
            offsets: vec![SourceOffset {
                partition: partition::<S>(),
                value: POSITION_VERSION.mark(&StoredPosition { position }),
            }],
            ..SourceBatch::default()
        }))
    }

    /// The position is all that there is to keep, and Kafka has it.
    async fn committed(&mut self) -> Result<()> {
        Ok(())
    }

    async fn rest(&mut self) -> Result<()> {
        Ok(())
    }

    async fn wait(&mut self, idle_polls: u32) -> Result<()> {
        tokio::time::sleep(idle_pause(idle_polls, self.settings.poll_interval)).await;
        Ok(())
    }

    /// A user's source has nowhere to keep refused records, so the batch must not commit.
    async fn set_aside(&mut self, refused: Vec<(Record, String)>) -> Result<()> {
        refused
            .first()
            .map_or(Ok(()), |(_, reason)| Err(Error::setup(format!("a record cannot be published: {reason}"))))
    }
}
