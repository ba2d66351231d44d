//! Lends a sink the worker's converters and Kafka client.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::decoder::RecordDecoder;
use super::errant_records::ErrantRecords;
use super::partition_lag::{PartitionLag, have_passed};
use super::topics::{is_internal, partition_lags, subscribed_topics};
use crate::connector::{ErrantRecordReporter, SinkConnector};
use crate::connector::{OutgoingRecord, Result, SinkHost, SinkRecord, TopicPartition};
use crate::convert::Converter;
use crate::kafka::consumer::group::FetchedRecord;
use crate::kafka::{Cluster, TopicSpec, blocking};
use crate::record::{Outline, Value, temporal};
use crate::worker::definition::Definition;
use crate::worker::resources::Resources;

/// The worker's [`SinkHost`] for one sink. It opens its converters only when they are first needed.
pub struct WorkerSinkHost {
    resources: Arc<Resources>,
    cluster: Arc<Cluster>,
    definition: Arc<Definition>,
    decoder: Mutex<Option<RecordDecoder>>,
    values: Mutex<Option<Converter>>,
    known_topics: Mutex<HashSet<Arc<str>>>,
    progress: Mutex<CatchUpProgress>,
    pub errant_records: ErrantRecords,
}

/// Tracks the time up to which a sink has caught up. Under steady traffic the lag is never 0, so catching up means
/// passing the ends that the partitions had at that time.
#[derive(Default)]
struct CatchUpProgress {
    caught_up_to: i64,
    goal: Option<(i64, Vec<PartitionLag>)>,
}

impl WorkerSinkHost {
    pub fn new(
        resources: &Arc<Resources>,
        cluster: Arc<Cluster>,
        definition: &Arc<Definition>,
        sink: &dyn SinkConnector,
    ) -> Arc<Self> {
        let options = sink.options();
        Arc::new(Self {
            errant_records: ErrantRecords {
                settings: options.errors.clone(),
                sink_class: options.class,
                cluster: cluster.clone(),
            },
            resources: resources.clone(),
            cluster,
            definition: definition.clone(),
            decoder: Mutex::default(),
            values: Mutex::default(),
            known_topics: Mutex::default(),
            progress: Mutex::default(),
        })
    }
}

#[async_trait]
impl SinkHost for WorkerSinkHost {
    async fn decode(&self, partition: &TopicPartition, record: &SinkRecord) -> Result<Vec<SinkRecord>> {
        let mut cached = self.decoder.lock().await;
        let decoder = match &mut *cached {
            Some(decoder) => decoder,
            None => cached.insert(RecordDecoder::open(&self.resources, &self.definition)?),
        };
        let SinkRecord { partition_index, offset, timestamp_ms, key, value, headers, .. } = record.clone();
        let mut records = Vec::new();
        let fetched = FetchedRecord {
            partition: partition_index,
            partition_number: partition.number,
            offset,
            timestamp_ms,
            key,
            value,
            headers,
        };
        decoder.decode(&partition.topic, fetched, &mut records).await.map(|()| records)
    }

    async fn encode(&self, topic: &Arc<str>, values: &[Value]) -> Result<Vec<Vec<u8>>> {
        let mut cached = self.values.lock().await;
        let converter = match &mut *cached {
            Some(converter) => converter,
            None => cached.insert(self.resources.converters(&self.definition)?.1.without_headers()),
        };
        converter.prepare(topic, values.iter().map(|value| (value, Outline::PLAIN))).await?;
        let encode = |value| {
            let mut bytes = Vec::new();
            converter.encode(topic, value, Outline::PLAIN, &mut bytes).map(|_| bytes)
        };
        values.iter().map(encode).collect()
    }

    async fn topics(&self) -> Result<Vec<Arc<str>>> {
        let (resources, cluster, definition) = (self.resources.clone(), self.cluster.clone(), self.definition.clone());
        let found = blocking(move || subscribed_topics(&resources, &cluster, &definition)).await?;
        Ok(found.into_iter().map(|topic| topic.name).collect())
    }

    fn transforms_keys(&self) -> bool {
        self.definition.transforms.change_keys() || self.definition.reading().takes_key_from_headers
    }

    fn may_write(&self, topic: &str) -> bool {
        !is_internal(&self.resources, topic)
    }

    fn errant_records(&self) -> &dyn ErrantRecordReporter {
        &self.errant_records
    }

    async fn ensure_topic(&self, topic: &Arc<str>) -> Result<()> {
        let mut known = self.known_topics.lock().await;
        if !known.contains(topic) {
            let defaults = &self.resources.config.topic_creation;
            let spec = TopicSpec { config: Vec::new(), ..*defaults };
            self.cluster.ensure_topic(topic, &spec).await?;
            known.insert(topic.clone());
        }
        Ok(())
    }

    async fn send(&self, messages: &[OutgoingRecord]) -> Result<()> {
        self.cluster.relay(messages).await
    }

    async fn caught_up_to(&self) -> Result<i64> {
        let mut progress = self.progress.lock().await;
        let now = temporal::now_micros();
        let partitions = partition_lags(&self.resources, self.cluster.clone(), &self.definition).await?;
        if let Some((time, _)) = progress.goal.take_if(|(_, ends)| have_passed(&partitions, ends)) {
            progress.caught_up_to = time;
        }
        progress.goal.get_or_insert((now, partitions));
        Ok(progress.caught_up_to)
    }
}
