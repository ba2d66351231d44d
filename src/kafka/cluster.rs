//! The connection to one Kafka cluster, and the settings that all our clients share.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, ClientContext};

use super::errors::classify;
use crate::connector::{Partition, Result};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// What a broker that is not a full Kafka needs.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    pub consumer: Vec<(&'static str, &'static str)>,
    /// It describes neither topics' configs nor groups.
    pub is_mock: bool,
}

pub struct Cluster {
    bootstrap_servers: String,
    pub(super) tuning: Tuning,
    /// Writes the internal topics, and asks for metadata and offsets.
    pub(super) producer: FutureProducer<Logged>,
}

impl Cluster {
    pub fn new(bootstrap_servers: &str, tuning: Tuning) -> Result<Arc<Self>> {
        let mut config = producer_config(bootstrap_servers, "rowferry");
        // The isolation level also governs a producer's queries for end offsets.
        config.set("isolation.level", "read_uncommitted").set("linger.ms", "0").set("delivery.timeout.ms", "15000");
        let producer = config.create_with_context(Logged).map_err(classify)?;
        Ok(Arc::new(Self { bootstrap_servers: bootstrap_servers.to_owned(), tuning, producer }))
    }

    pub(super) fn admin_config(&self) -> ClientConfig {
        client_config(&self.bootstrap_servers, "rowferry-admin")
    }

    pub(super) fn producer_config(&self, client_id: &str) -> ClientConfig {
        producer_config(&self.bootstrap_servers, client_id)
    }

    pub(super) fn consumer_config(&self, client_id: &str, group: &str) -> ClientConfig {
        let mut config = client_config(&self.bootstrap_servers, client_id);
        let ours = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("isolation.level", "read_committed"),
            ("check.crcs", "true"),
            // The defaults queue 64 MiB, and pause for a second when that is full.
            ("queued.max.messages.kbytes", "4096"),
            ("queued.min.messages", "10000"),
            ("fetch.max.bytes", "1048576"),
            ("fetch.queue.backoff.ms", "5"),
        ];
        for (key, value) in ours.into_iter().chain(self.tuning.consumer.iter().copied()) {
            config.set(key, value);
        }
        config
    }

    /// The cluster's id and how many brokers it has.
    pub async fn identify(self: &Arc<Self>) -> Result<(String, usize)> {
        let cluster = self.clone();
        let found = blocking(move || {
            let client = cluster.producer.client();
            let brokers = client.fetch_metadata(None, REQUEST_TIMEOUT).map_err(classify)?.brokers().len();
            Ok((client.fetch_cluster_id(REQUEST_TIMEOUT).unwrap_or_default(), brokers))
        });
        found.await.map_err(|error| error.context(format_args!("cannot reach {}", self.bootstrap_servers)))
    }

    /// The first offset, and the end including open transactions. It blocks.
    pub fn watermarks(&self, partition: &Partition) -> Result<(i64, i64)> {
        self.producer.client().fetch_watermarks(&partition.topic, partition.number, REQUEST_TIMEOUT).map_err(classify)
    }

    pub(super) async fn send(&self, topic: &str, key: &str, value: Option<&[u8]>) -> Result<()> {
        let record = FutureRecord { payload: value, ..FutureRecord::to(topic).key(key) };
        self.producer.send(record, Duration::ZERO).await.map(drop).map_err(|(error, _)| classify(error))
    }
}

fn client_config(bootstrap_servers: &str, client_id: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", bootstrap_servers)
        .set("client.id", client_id)
        .set_log_level(RDKafkaLogLevel::Warning);
    config
        .set("socket.keepalive.enable", "true")
        .set("socket.nagle.disable", "true")
        .set("reconnect.backoff.max.ms", "2000");
    // A topic that a broker makes on a metadata request would have the wrong settings.
    config.set("allow.auto.create.topics", "false").set("enable.metrics.push", "false");
    config
}

fn producer_config(bootstrap_servers: &str, client_id: &str) -> ClientConfig {
    let mut config = client_config(bootstrap_servers, client_id);
    // Java's partitioner, so that a key goes where Kafka Connect would send it. The broker alone limits a record's size.
    config
        .set("enable.idempotence", "true")
        .set("partitioner", "murmur2_random")
        .set("message.max.bytes", "1000000000")
        .set("batch.size", "524288");
    config
}

/// Runs a call of librdkafka that blocks.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(call).await?
}

/// Sends a client's messages to our log. Its errors are left to the calls that they make fail.
#[derive(Clone, Copy)]
pub(super) struct Logged;

impl ClientContext for Logged {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        match facility {
            "FAIL" | "FATAL" | "SSL" | "SASL" => tracing::warn!(target: "kafka", detail = ?message),
            _ => tracing::debug!(target: "kafka", facility, detail = ?message),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "kafka", %error, ?reason);
    }
}

impl ConsumerContext for Logged {}
