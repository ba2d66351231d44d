//! The offsets topic. As in Kafka Connect, a key is `["<connector>",<partition>]`.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use crate::connector::{Offset, Result};
use crate::kafka::{Horizon, Log, Outgoing, TransactionalProducer};

pub struct OffsetStore {
    log: Arc<Log>,
}

impl OffsetStore {
    pub fn new(log: Arc<Log>) -> Self {
        Self { log }
    }

    /// Everything that was committed before this call.
    pub async fn read(&self, connector: &str) -> Result<Vec<Offset>> {
        self.log.catch_up(Horizon::Written).await?;
        let entries = self.log.entries::<Json>(&format!("[{},", json!(connector)))?;
        let offsets = entries.into_iter().filter_map(|entry| {
            let (_, partition): (String, Json) = serde_json::from_str(&entry.key).ok()?;
            Some(Offset { partition, value: entry.value })
        });
        Ok(offsets.collect())
    }

    /// Adds the offset to the producer's open transaction.
    pub fn write(&self, producer: &mut TransactionalProducer, connector: &str, offset: &Offset) -> Result<()> {
        let (key, value) = (json!([connector, offset.partition]).to_string(), Log::encode(&offset.value));
        producer.send(&Outgoing {
            topic: self.log.topic(),
            partition: None,
            key: Some(key.as_bytes()),
            value: Some(&value),
            headers: &[],
        })
    }
}
