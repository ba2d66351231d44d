//! Keeps a compacted topic's entries in memory, and writes new ones.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rdkafka::consumer::BaseConsumer;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::scan::{Horizon, PROBE, PartitionCursor, TopicScan};
use crate::connector::{Error, Fault, FormatVersion, Result, TopicPartition};
use crate::kafka::client::cluster::{Cluster, blocking};
use crate::kafka::librdkafka::contexts::LoggingContext;
use crate::kafka::{ClientRole, EnsuredTopic, TopicInfo, TopicSpec, partition_for};
use crate::log_target;

/// A reader that is far behind may find that tombstones were cleaned away, so it starts over.
const STALE_AFTER: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct VersionedValue<T> {
    rowferry: FormatVersion,
    value: T,
}

/// The latest value of one key, with the offset of its record.
pub struct Entry<T> {
    pub key: String,
    pub offset: i64,
    pub value: T,
}

type RawEntries = BTreeMap<String, (i64, Vec<u8>)>;

/// How far a topic of one partition has been read.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ReadPosition {
    /// How often the topic has been read again from its start.
    restarts: u64,
    end: i64,
}

struct TopicReader {
    consumer: Arc<BaseConsumer<LoggingContext>>,
    cursors: Vec<PartitionCursor>,
}

/// A compacted topic, with a copy in memory of its latest value for each key.
///
/// Reads are answered from that copy, which changes only in [`CompactedTopic::catch_up`].
pub struct CompactedTopic {
    cluster: Arc<Cluster>,
    topic: TopicInfo,
    newest_format: FormatVersion,
    reader: Mutex<TopicReader>,
    caught_up: Mutex<Instant>,
    entries: RwLock<RawEntries>,
    /// `end` and `restarts` change only while `entries` is locked for writing.
    end: AtomicI64,
    restarts: AtomicU64,
    /// Set when a newer worker has written here while this one ran.
    newer: OnceLock<Error>,
    /// Set when the topic has been deleted.
    lost: OnceLock<Error>,
    /// Since when every write has failed, and why the last did.
    write_failure: Mutex<Option<(Instant, Error)>>,
}

impl CompactedTopic {
    /// Adds the settings that such a topic is created with, unless they are given.
    pub fn complete(spec: &mut TopicSpec) {
        // Only closed segments are compacted, so small ones keep the topic quick to read.
        for (key, value) in [("cleanup.policy", "compact"), ("segment.bytes", "52428800"), ("segment.ms", "14400000")] {
            if spec.config.iter().all(|(given, _)| given != key) {
                spec.config.push((key.to_owned(), value.to_owned()));
            }
        }
    }

    /// Checks the topic against `spec`, and reads it. `setting` is the worker property that names it.
    pub async fn open(
        cluster: &Arc<Cluster>,
        group: &str,
        EnsuredTopic { info: topic, is_new }: EnsuredTopic,
        setting: &str,
        spec: &TopicSpec,
        newest_format: FormatVersion,
    ) -> Result<Arc<Self>> {
        let name = &*topic.name.clone();
        let refuse = |problem: &str| {
            Err(Error::setup(format!("the topic {name} {problem}; change it, or set {setting} to a new topic")))
        };
        if spec.partitions == Some(1) && topic.partition_count != 1 {
            return refuse("must have one partition");
        }
        if !is_new && cluster.topic_setting(name, "cleanup.policy").await?.is_some_and(|policy| policy != "compact") {
            return refuse("must have cleanup.policy=compact, or Kafka will delete what it holds");
        }
        let mut config = cluster.consumer_config("rowferry-log", group);
        config.set("auto.offset.reset", "earliest").set("fetch.wait.max.ms", "10");
        let consumer = cluster.create(ClientRole::Consumer, &config, LoggingContext)?;
        let reader =
            TopicReader { consumer, cursors: vec![PartitionCursor::default(); topic.partition_count as usize] };
        let log = Arc::new(Self {
            cluster: cluster.clone(),
            topic,
            newest_format,
            reader: Mutex::new(reader),
            caught_up: Mutex::new(Instant::now()),
            entries: RwLock::default(),
            end: AtomicI64::new(0),
            restarts: AtomicU64::new(0),
            newer: OnceLock::new(),
            lost: OnceLock::new(),
            write_failure: Mutex::default(),
        });
        match log.catch_up(Horizon::Stable).await {
            Err(error) if error.fault == Fault::Misconfigured => Err(error.context(setting)),
            outcome => outcome.map(|()| log),
        }
    }

    pub fn topic(&self) -> &Arc<str> {
        &self.topic.name
    }

    pub fn topic_id(&self) -> &str {
        &self.topic.id
    }

    pub fn partition_of(&self, key: &str) -> TopicPartition {
        TopicPartition {
            topic: self.topic.name.clone(),
            number: partition_for(key.as_bytes(), self.topic.partition_count),
        }
    }

    pub fn encode(value: &impl Serialize) -> Vec<u8> {
        encode_as(FormatVersion::FIRST, value)
    }

    /// Writes a value, and returns once the broker has it. Reads see it after the next [`CompactedTopic::catch_up`].
    pub async fn put(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.put_as(FormatVersion::FIRST, key, value).await
    }

    /// Writes a value that releases before `format` cannot read.
    pub async fn put_as(&self, format: FormatVersion, key: &str, value: &impl Serialize) -> Result<()> {
        self.send(key, Some(&encode_as(format, value))).await
    }

    pub async fn remove(&self, key: &str) -> Result<()> {
        self.send(key, None).await
    }

    async fn send(&self, key: &str, value: Option<&[u8]>) -> Result<()> {
        self.check_writable()?;
        let outcome = self.cluster.send(&self.topic.name, key, value).await;
        let mut failure = self.write_failure.lock();
        let since = failure.take().map_or_else(Instant::now, |(since, _)| since);
        *failure = outcome.clone().err().map(|error| (since, error));
        outcome
    }

    pub fn check_writable(&self) -> Result<()> {
        self.lost.get().or(self.newer.get()).cloned().map_or(Ok(()), Err)
    }

    /// Returns since when every write has failed, and why the last one did.
    pub fn write_failure(&self) -> Option<(Instant, Error)> {
        self.write_failure.lock().clone()
    }

    /// Makes a write that changes nothing.
    pub async fn probe(&self) -> Result<()> {
        self.remove(PROBE).await
    }

    /// Every later read and write fails with `error`. The entries stay as they were last read.
    pub fn declare_lost(&self, error: Error) {
        drop(self.lost.set(error));
    }

    pub fn loss(&self) -> Option<&Error> {
        self.lost.get()
    }

    pub fn time_since_catch_up(&self) -> Duration {
        self.caught_up.lock().elapsed()
    }

    /// Moves `position` to the end, and returns the entries that it has passed, oldest first.
    /// Also returns whether they are all the entries, because the topic was read again from its start.
    pub fn entries_after<T: DeserializeOwned>(&self, position: &mut ReadPosition) -> Result<(Vec<Entry<T>>, bool)> {
        let entries = self.entries.read();
        let now = ReadPosition { restarts: self.restarts.load(Ordering::Relaxed), end: self.end() };
        let (is_whole, mut found) = (now.restarts != position.restarts, Vec::new());
        if now != *position {
            for (key, stored) in entries.iter().filter(|(_, (offset, _))| is_whole || *offset >= position.end) {
                found.push(self.decode::<T>(key, stored)?);
            }
        }
        found.sort_by_key(|entry| entry.offset);
        *position = now;
        Ok((found, is_whole))
    }

    /// Returns the entries whose keys start with `prefix`, as of the last catch-up.
    pub fn entries<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<Entry<T>>> {
        starting_with(&self.entries.read(), prefix).map(|(key, stored)| self.decode(key, stored)).collect()
    }

    pub fn keys(&self, prefix: &str) -> Vec<String> {
        starting_with(&self.entries.read(), prefix).map(|(key, _)| key.clone()).collect()
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.entries.read().get(key).map(|stored| Ok(self.decode(key, stored)?.value)).transpose()
    }

    fn decode<T: DeserializeOwned>(&self, key: &str, (offset, bytes): &(i64, Vec<u8>)) -> Result<Entry<T>> {
        match serde_json::from_slice::<VersionedValue<T>>(bytes) {
            Ok(envelope) => Ok(Entry { key: key.to_owned(), offset: *offset, value: envelope.value }),
            // The parser's own message could quote a secret.
            Err(_) => Err(Error::setup(format!(
                "the record at offset {offset} of {} is damaged; write a tombstone for its key {key}",
                self.topic.name
            ))),
        }
    }

    /// Returns how far the topic has been read. The number changes whenever the entries do.
    pub fn end(&self) -> i64 {
        self.end.load(Ordering::Acquire)
    }

    pub async fn catch_up(self: &Arc<Self>, horizon: Horizon) -> Result<()> {
        let log = self.clone();
        blocking(move || log.read_to(horizon)).await
    }

    fn read_to(&self, horizon: Horizon) -> Result<()> {
        self.lost.get().cloned().map_or(Ok(()), Err)?;
        // The ends are fetched before the lock is taken, so that callers do not queue up behind an outage.
        let written = self.cluster.ends(&Vec::from_iter(self.topic.partitions()))?;
        let mut reader = self.reader.lock();
        let mut from_start = self.time_since_catch_up() > STALE_AFTER;
        let scan = TopicScan {
            cluster: &self.cluster,
            topic: &self.topic,
            newest_format: self.newest_format,
            newer: &self.newer,
        };
        let (cursors, changes) = loop {
            let cursors =
                if from_start { vec![PartitionCursor::default(); written.len()] } else { reader.cursors.clone() };
            if let Some(read) = scan.read_partitions(&reader.consumer, cursors, &written, horizon)? {
                break read;
            }
            tracing::warn!(target: log_target::KAFKA_LOG, topic = &*self.topic.name, "Kafka has lost records of this topic; reading it again");
            from_start = true;
        };
        let mut entries = self.entries.write();
        if from_start {
            entries.clear();
            self.restarts.fetch_add(1, Ordering::Relaxed);
        }
        for (key, change) in changes {
            match change {
                Some(entry) => entries.insert(key, entry),
                None => entries.remove(&key),
            };
        }
        self.end.store(cursors.iter().map(|cursor| cursor.next).sum(), Ordering::Release);
        (reader.cursors, *self.caught_up.lock()) = (cursors, Instant::now());
        Ok(())
    }
}

fn encode_as(format: FormatVersion, value: &impl Serialize) -> Vec<u8> {
    serde_json::json!(VersionedValue { rowferry: format, value }).to_string().into_bytes()
}

fn starting_with<'a>(
    entries: &'a RawEntries,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a String, &'a (i64, Vec<u8>))> {
    entries.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix))
}
