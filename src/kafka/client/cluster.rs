//! The connection to one Kafka cluster, from which every other client is made.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::producer::{FutureRecord, Producer};
use rdkafka::{ClientConfig, ClientContext};

use super::ends::{EndWatch, KnownEnds};
use super::factory::{client_config, create, producer_config};
use super::plain_producer;
use super::plain_producer::PlainProducer;
use crate::connector::{Error, ErrorClass, Result, TopicPartition};
use crate::kafka::auth::security::ClientCredentials;
use crate::kafka::auth::tokens::TakesTokens;
use crate::kafka::librdkafka::contexts::LoggingContext;
use crate::kafka::librdkafka::{native, offsets};
use crate::kafka::{ClientRole, ClientSettings, Clients};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The adjustments for a broker that is not a full Kafka, such as the demo's.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    pub consumer: Vec<(&'static str, &'static str)>,
    /// Whether it is librdkafka's mock broker, which describes neither topics' configs nor groups.
    pub is_mock: bool,
}

/// A Kafka cluster, reached with the settings and the credentials of the worker or of one connector.
pub struct Cluster {
    bootstrap_servers: String,
    pub tuning: Tuning,
    clients: Clients,
    /// The credentials of each [`ClientRole`].
    credentials: [Arc<ClientCredentials>; 3],
    /// The role whose credentials `producer` has.
    pub role: ClientRole,
    /// Writes the internal topics, and asks for metadata and offsets.
    pub producer: Arc<PlainProducer>,
    /// Asks for groups' offsets and members, with the same credentials as `producer`. It is made on first use.
    group_query_consumer: Arc<Mutex<Option<Arc<BaseConsumer<LoggingContext>>>>>,
    /// What `producer` has found out for idle sinks.
    known_ends: Arc<tokio::sync::Mutex<KnownEnds>>,
    /// Topics that a connector must not write its records to.
    pub reserved: Vec<String>,
    /// Sends a sink's records, with the user's producer settings. It is made on first use.
    sender: Mutex<Option<Arc<PlainProducer>>>,
}

impl Cluster {
    pub fn new(settings: &ClientSettings, tuning: Tuning) -> Result<Arc<Self>> {
        let credentials = Arc::new(settings.security.open()?);
        let producer = PlainProducer::open(&settings.brokers, &settings.native, &credentials)?;
        Ok(Arc::new(Self {
            bootstrap_servers: settings.brokers.clone(),
            tuning,
            clients: Clients::all_alike(settings),
            credentials: ClientRole::ALL.map(|_| credentials.clone()),
            role: ClientRole::Admin,
            producer,
            group_query_consumer: Arc::default(),
            known_ends: Arc::default(),
            reserved: Vec::new(),
            sender: Mutex::default(),
        }))
    }

    /// Returns the cluster for a connector whose records pass through a client of `role`. It shares clients and
    /// credentials with this one where the security settings are equal.
    pub async fn for_connector(&self, clients: &Clients, role: ClientRole, reserved: Vec<String>) -> Result<Arc<Self>> {
        let (own, own_credentials) = (self.clients.of(self.role), &self.credentials[self.role as usize]);
        let open = |of: ClientRole| match clients.of(of) {
            settings if settings.has_security_of(own) => Ok(own_credentials.clone()),

            settings => settings
                .security
                .open()
                .map(Arc::new)
                .map_err(|error| error.context(format_args!("the settings of the {}", of.name()))),
        };
        let credentials = [open(ClientRole::Producer)?, open(ClientRole::Consumer)?, open(ClientRole::Admin)?];
        let is_shared = Arc::ptr_eq(&credentials[role as usize], own_credentials);
        let producer = match is_shared {
            true => self.producer.clone(),
            false => PlainProducer::open(&clients.of(role).brokers, &own.native, &credentials[role as usize])?,
        };
        let (bootstrap_servers, tuning) = (self.bootstrap_servers.clone(), self.tuning.clone());
        let cluster = Arc::new(Self {
            bootstrap_servers,
            tuning,
            clients: clients.clone(),
            credentials,
            role,
            producer,
            group_query_consumer: if is_shared { self.group_query_consumer.clone() } else { Arc::default() },
            known_ends: if is_shared { self.known_ends.clone() } else { Arc::default() },
            reserved,
            sender: Mutex::default(),
        });
        if !is_shared {
            cluster.identify().await?;
        }
        Ok(cluster)
    }

    /// Makes a client, with the user's settings for its role on top of `config`.
    pub fn create<C: ClientContext, T>(&self, role: ClientRole, config: &ClientConfig, context: C) -> Result<Arc<T>>
    where
        T: FromClientConfigAndContext<C> + TakesTokens + 'static,
    {
        create(config, &self.clients.of(role).native, &self.credentials[role as usize], context)
    }

    /// Makes a consumer as [`Cluster::create`] does, but `overrides` win over the user's settings.
    pub fn create_consumer_overriding<C: ConsumerContext + 'static>(
        &self,
        config: &ClientConfig,
        overrides: &[(&'static str, &str)],
        context: C,
    ) -> Result<Arc<BaseConsumer<C>>> {
        let mut given = self.clients.of(ClientRole::Consumer).native.clone();
        given.extend(overrides.iter().map(|(key, value)| (*key, (*value).to_owned())));
        create(config, &given, &self.credentials[ClientRole::Consumer as usize], context)
    }

    pub fn sending_producer(&self) -> Result<plain_producer::PlainClient> {
        let (mut sender, settings) = (self.sender.lock(), self.clients.of(ClientRole::Producer));
        let make = || {
            PlainProducer::open(&settings.brokers, &settings.native, &self.credentials[ClientRole::Producer as usize])
        };
        let producer = sender.take().map_or_else(make, Ok)?;
        sender.insert(producer).for_writing()
    }

    /// Lends `ask` a consumer that never joins `group`, and can ask about any other group too. It blocks.
    pub fn ask_about_group<T>(
        &self,
        group: &str,
        ask: impl FnOnce(&Arc<BaseConsumer<LoggingContext>>) -> Result<T>,
    ) -> Result<T> {
        let consumer = {
            let mut kept = self.group_query_consumer.lock();
            let make = || self.create(self.role, &self.consumer_config("rowferry-lag", group), LoggingContext);
            let consumer = kept.take().map_or_else(make, Ok)?;
            kept.insert(consumer).clone()
        };
        // Nobody else takes its errors and log lines off its queue, and a poll does not tell whether it took a line.
        for _ in 0..100 {
            drop(consumer.poll(Duration::ZERO));
        }
        let answer = ask(&consumer);
        if answer.is_err() {
            // A request may still be waiting in it. `consumer` is closed last, which takes a while, outside the lock.
            self.group_query_consumer.lock().take_if(|kept| Arc::ptr_eq(kept, &consumer));
        }
        answer
    }

    pub async fn watch_ends(&self, partitions: &[TopicPartition]) -> EndWatch {
        EndWatch::start(self.producer.clone(), self.known_ends.clone(), partitions.into()).await
    }

    pub fn admin_config(&self) -> ClientConfig {
        client_config(&self.bootstrap_servers, "rowferry-admin")
    }

    pub fn producer_config(&self, client_id: &str) -> ClientConfig {
        producer_config(&self.bootstrap_servers, client_id)
    }

    pub fn consumer_config(&self, client_id: &str, group: &str) -> ClientConfig {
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

    /// Returns the cluster's id and how many brokers it has.
    pub async fn identify(self: &Arc<Self>) -> Result<(String, usize)> {
        let cluster = self.clone();
        let found = blocking(move || {
            let producer = cluster.producer.for_metadata();
            let (client, deadline) = (producer.client(), Instant::now() + REQUEST_TIMEOUT);
            // A refused login fails no call: the client only tries again.
            while client.fetch_cluster_id(Duration::from_millis(100)).is_none() && Instant::now() < deadline {
                cluster.refusal().filter(|error| error.class() == ErrorClass::Setup).map_or(Ok(()), Err)?;
            }
            let time_left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_secs(1));
            let brokers =
                native::count_brokers(client, time_left).map_err(|error| cluster.refusal().unwrap_or(error))?;
            Ok((client.fetch_cluster_id(REQUEST_TIMEOUT).unwrap_or_default(), brokers))
        });
        found.await.map_err(|error| error.context(format_args!("cannot reach {}", self.bootstrap_servers)))
    }

    fn refusal(&self) -> Option<Error> {
        let tokens = self.credentials[self.role as usize].tokens.as_ref();
        tokens.and_then(|tokens| tokens.failure()).or_else(|| self.producer.refusal.latest())
    }

    /// Returns a partition's first offset, and its end including open transactions. It blocks.
    pub fn watermarks(&self, partition: &TopicPartition) -> Result<(i64, i64)> {
        offsets::await_leaders(|| {
            offsets::watermarks(self.producer.for_metadata().client(), partition, REQUEST_TIMEOUT)
        })
    }

    /// Returns the end of each partition, including open transactions. It blocks.
    pub fn ends(&self, partitions: &[TopicPartition]) -> Result<Vec<i64>> {
        offsets::await_leaders(|| offsets::ends(self.producer.for_metadata().client(), partitions, REQUEST_TIMEOUT))
    }

    pub async fn send(&self, topic: &str, key: &str, value: Option<&[u8]>) -> Result<()> {
        let record = FutureRecord { payload: value, ..FutureRecord::to(topic).key(key) };
        let producer = self.producer.for_writing()?;
        let sent = producer.send(record, Duration::ZERO).await;
        sent.map(drop).map_err(|(error, _)| plain_producer::explain(&producer, error))
    }
}

/// Runs a call of librdkafka that blocks, on a thread where it may.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(call).await?
}
