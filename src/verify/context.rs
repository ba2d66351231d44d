//! Holds the source and the sink of one verification.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::report::VerifyEvent;
use crate::connector::{Fault, ReceivedRecord, Result, SinkConnector, TopicPartition};
use crate::outage;
use crate::worker::{Definition, DryRun, SinkTopics, Worker};

/// What the checks of all tables share: the two connectors, and the channel to the client.
pub struct VerifyContext {
    pub worker: Arc<Worker>,
    pub source: Arc<Definition>,
    pub sink: Arc<Definition>,
    pub sink_connector: Arc<dyn SinkConnector>,
    pub sink_topics: SinkTopics,
    pub repairs: bool,
    pub events: mpsc::Sender<VerifyEvent>,
}

impl VerifyContext {
    pub async fn emit(&self, event: VerifyEvent) -> Result<()> {
        drop(self.events.send(event).await);
        self.check_wanted()
    }

    /// Fails once the client has stopped listening, or either connector's config has changed since the start.
    pub fn check_wanted(&self) -> Result<()> {
        if self.events.is_closed() {
            return Err(Fault::Fenced.error("the client has gone"));
        }
        for connector in [&self.source, &self.sink] {
            if !self
                .worker
                .connectors()
                .definition_of(&connector.name)
                .is_ok_and(|current| current.digest == connector.digest)
            {
                return Err(
                    Fault::Outdated.error(format!("{} was changed or deleted meanwhile; try again", connector.name))
                );
            }
        }
        Ok(())
    }

    pub fn table_of(&self, (partition, record): &ReceivedRecord) -> String {
        let routed_to = record.decoded.as_ref().ok().and_then(|decoded| decoded.routed_to.as_ref());
        self.sink_connector.table_of(routed_to.unwrap_or(&partition.topic))
    }

    /// Returns another of the sink's topics that would go to the same table as `sample`, if there is one.
    pub async fn other_topic_into_table(&self, dry_run: &DryRun, sample: &ReceivedRecord) -> Result<Option<String>> {
        let topics = outage::outlast(|| self.sink_topics.list()).await?;
        for topic in
            topics.into_iter().filter(|topic| topic.name != sample.0.topic && !self.sink.has_manifests_in(&topic.name))
        {
            let moved = (TopicPartition { topic: topic.name.clone(), number: 0 }, sample.1.clone());
            if dry_run.decode(&moved).await?.is_some_and(|received| self.table_of(&received) == self.table_of(sample)) {
                return Ok(Some(topic.name.to_string()));
            }
        }
        Ok(None)
    }
}
