//! A compacted topic as a map from keys to JSON.
//!
//! Each value is `{"rowferry":1,"value":...}`. The marker keeps us out of topics that hold anything else.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cluster::{Cluster, REQUEST_TIMEOUT, blocking};
use super::contexts::Logged;
use super::errors::classify;
use super::{Role, TopicInfo, TopicSpec, partition_for};
use crate::connector::{Error, Fault, FormatVersion, Partition, Result};

const MARKER: &str = r#"{"rowferry":"#;
const VERSION: FormatVersion = FormatVersion::FIRST;
/// Longer than our transactions may stay open.
const LONGEST_STALL: Duration = Duration::from_secs(45);
/// A reader that is far behind may find that tombstones were cleaned away, so it starts over.
const STALE_AFTER: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    rowferry: FormatVersion,
    value: T,
}

pub struct Entry<T> {
    pub key: String,
    pub offset: i64,
    pub value: T,
}

/// How far to read.
#[derive(Clone, Copy)]
pub enum Horizon {
    /// Up to the first open transaction.
    Stable,
    /// Past everything written so far, waiting for open transactions to end, since they hide what follows them.
    Written,
}

type Map = BTreeMap<String, (i64, Vec<u8>)>;

struct Reader {
    consumer: Arc<BaseConsumer<Logged>>,
    /// The next offset of each partition.
    positions: Vec<i64>,
    caught_up: Instant,
}

pub struct Log {
    cluster: Arc<Cluster>,
    topic: TopicInfo,
    reader: Mutex<Reader>,
    entries: RwLock<Map>,
    end: AtomicI64,
    /// Set when a newer worker has written here while this one ran.
    newer: OnceLock<Error>,
}

impl Log {
    /// Creates the topic if need be, and reads it. `setting` is the worker property that names it.
    pub async fn open(
        cluster: &Arc<Cluster>,
        group: &str,
        name: &str,
        setting: &str,
        mut spec: TopicSpec,
    ) -> Result<Arc<Self>> {
        // Only closed segments are compacted, so small ones keep the topic quick to read.
        spec.config = [("cleanup.policy", "compact"), ("segment.bytes", "52428800"), ("segment.ms", "14400000")]
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into();
        let (topic, is_new) = cluster.ensure_topic(name, &spec).await?;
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
        let consumer = cluster.create(Role::Consumer, &config, Logged)?;
        let reader = Reader { consumer, positions: vec![0; topic.partition_count as usize], caught_up: Instant::now() };
        let log = Arc::new(Self {
            cluster: cluster.clone(),
            topic,
            reader: Mutex::new(reader),
            entries: RwLock::default(),
            end: AtomicI64::new(0),
            newer: OnceLock::new(),
        });
        match log.catch_up(Horizon::Stable).await {
            Err(error) if error.fault == Fault::Misconfigured => Err(error.context(setting)),
            outcome => outcome.map(|()| log),
        }
    }

    pub fn topic(&self) -> &Arc<str> {
        &self.topic.name
    }

    pub fn partition_of(&self, key: &str) -> Partition {
        Partition { topic: self.topic.name.clone(), number: partition_for(key.as_bytes(), self.topic.partition_count) }
    }

    pub fn encode(value: &impl Serialize) -> Vec<u8> {
        serde_json::json!(Envelope { rowferry: VERSION, value }).to_string().into_bytes()
    }

    /// Returns once the broker has it. It shows here after the next [`Log::catch_up`].
    pub async fn put(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.send(key, Some(&Self::encode(value))).await
    }

    pub async fn remove(&self, key: &str) -> Result<()> {
        self.send(key, None).await
    }

    async fn send(&self, key: &str, value: Option<&[u8]>) -> Result<()> {
        self.check_writable()?;
        self.cluster.send(&self.topic.name, key, value).await
    }

    pub fn check_writable(&self) -> Result<()> {
        self.newer.get().cloned().map_or(Ok(()), Err)
    }

    /// The entries whose keys start with `prefix`, as of the last catch-up.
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
        match serde_json::from_slice::<Envelope<T>>(bytes) {
            Ok(envelope) => Ok(Entry { key: key.to_owned(), offset: *offset, value: envelope.value }),
            // The parser's own message could quote a secret.
            Err(_) => Err(Error::setup(format!(
                "the record at offset {offset} of {} is damaged; write a tombstone for its key {key}",
                self.topic.name
            ))),
        }
    }

    /// How far it has been read. It grows whenever the entries change.
    pub fn end(&self) -> i64 {
        self.end.load(Ordering::Acquire)
    }

    pub async fn catch_up(self: &Arc<Self>, horizon: Horizon) -> Result<()> {
        let log = self.clone();
        blocking(move || log.read_to(horizon)).await
    }

    fn read_to(&self, horizon: Horizon) -> Result<()> {
        // Asked before the lock is taken, so that callers do not queue up behind an outage.
        let written = self
            .topic
            .partitions()
            .map(|partition| Ok(self.cluster.watermarks(&partition)?.1))
            .collect::<Result<Vec<_>>>()?;
        let mut reader = self.reader.lock();
        let is_stale = reader.caught_up.elapsed() > STALE_AFTER;
        let mut positions = if is_stale { vec![0; written.len()] } else { reader.positions.clone() };
        let mut changes = BTreeMap::new();
        for (number, (position, written)) in
            (0..).zip(positions.iter_mut().zip(written)).filter(|(_, (position, written))| **position < *written)
        {
            // This also fetches the metadata that makes the assignment quick.
            let (first, stable) =
                reader.consumer.fetch_watermarks(&self.topic.name, number, REQUEST_TIMEOUT).map_err(classify)?;
            let end = if let Horizon::Stable = horizon { stable } else { written };
            let outcome = self.read_partition(&reader.consumer, number, first.max(*position), end, &mut changes);
            reader.consumer.unassign().map_err(classify)?;
            *position = outcome?;
        }
        let mut entries = self.entries.write();
        if is_stale {
            entries.clear();
        }
        for (key, change) in changes {
            match change {
                Some(entry) => entries.insert(key, entry),
                None => entries.remove(&key),
            };
        }
        self.end.store(positions.iter().sum(), Ordering::Release);
        (reader.positions, reader.caught_up) = (positions, Instant::now());
        Ok(())
    }

    /// Returns the next offset.
    fn read_partition(
        &self,
        consumer: &BaseConsumer<Logged>,
        number: i32,
        mut next: i64,
        end: i64,
        changes: &mut BTreeMap<String, Option<(i64, Vec<u8>)>>,
    ) -> Result<i64> {
        let name = &*self.topic.name;
        let mut assignment = TopicPartitionList::new();
        assignment
            .add_partition_offset(name, number, Offset::Offset(next))
            .and_then(|()| consumer.assign(&assignment))
            .map_err(classify)?;
        let mut progressed = Instant::now();
        while next < end {
            if let Some(Ok(message)) = consumer.poll(Duration::from_millis(5)) {
                let key = String::from_utf8_lossy(message.key().unwrap_or_default()).into_owned();
                let entry = message
                    .payload()
                    .map(|bytes| self.check_format(bytes).map(|()| (message.offset(), bytes.to_vec())))
                    .transpose()?;
                changes.insert(key, entry);
                (next, progressed) = (message.offset() + 1, Instant::now());
            } else if progressed.elapsed() > LONGEST_STALL {
                return Err(Fault::Unavailable
                    .error(format!("cannot read {name} to its end: Kafka is down, or a transaction is still open")));
            } else if let Some(Offset::Offset(position)) =
                consumer.position().map_err(classify)?.find_partition(name, number).map(|found| found.offset())
            {
                // Transaction markers and aborted records move the position, but are not delivered.
                next = next.max(position);
            }
        }
        Ok(next)
    }

    fn check_format(&self, bytes: &[u8]) -> Result<()> {
        let name = &self.topic.name;
        let digits = bytes.strip_prefix(MARKER.as_bytes()).and_then(|rest| rest.split(|byte| *byte == b',').next());
        match digits.and_then(|digits| serde_json::from_slice(digits).ok()) {
            Some(found) => VERSION
                .check(format_args!("the topic {name}"), found)
                .map_err(|error| self.newer.get_or_init(|| error).clone()),
            None => Err(Error::setup(format!(
                "the topic {name} holds another program's records, perhaps Kafka Connect's; give rowferry a topic of its own"
            ))),
        }
    }
}

fn starting_with<'a>(entries: &'a Map, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a (i64, Vec<u8>))> {
    entries.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix))
}
