//! Fetches the records that a compacted topic has gained, and notices when Kafka has lost earlier ones.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::FutureRecord;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::connector::{Error, Fault, FormatVersion, RecordFingerprint, Result, TopicPartition};
use crate::kafka::TopicInfo;
use crate::kafka::client::cluster::{Cluster, REQUEST_TIMEOUT};
use crate::kafka::librdkafka::contexts::LoggingContext;
use crate::kafka::librdkafka::errors::classify;
use crate::kafka::librdkafka::offsets;

const MARKER: &str = r#"{"rowferry":"#;

/// A tombstone for this key changes nothing. It tests the right to write, and gives a reader a last record to reach.
pub const PROBE: &str = "rowferry-probe";

/// How long a read makes no progress before it writes that tombstone. The second, longer wait applies until a record
/// has shown that the topic is ours.
const PROBE_AFTER: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(20)];

/// How long a read may make no progress. It is longer than our transactions may stay open.
const MAX_STALL: Duration = Duration::from_secs(45);

/// How far to read.
#[derive(Clone, Copy)]
pub enum Horizon {
    /// Up to the first open transaction.
    Stable,
    /// Past everything written so far, waiting for open transactions to end, since they hide what follows them.
    Written,
}

pub type EntryChanges = BTreeMap<String, Option<(i64, Vec<u8>)>>;

/// How far one partition has been read.
#[derive(Clone, Copy, Default)]
pub struct PartitionCursor {
    pub next: i64,
    last: Option<RecordFingerprint>,
}

/// One read of a compacted topic. Every call blocks.
pub struct TopicScan<'a> {
    pub cluster: &'a Cluster,
    pub topic: &'a TopicInfo,
    pub newest_format: FormatVersion,
    /// Receives the error when a record has a format that is newer than `newest_format`.
    pub newer: &'a OnceLock<Error>,
}

impl TopicScan<'_> {
    /// Reads every partition on from its cursor. Returns `None` if the topic no longer has what the cursors have
    /// passed, as after a restore of the broker.
    pub fn read_partitions(
        &self,
        consumer: &BaseConsumer<LoggingContext>,
        mut cursors: Vec<PartitionCursor>,
        written: &[i64],
        horizon: Horizon,
    ) -> Result<Option<(Vec<PartitionCursor>, EntryChanges)>> {
        let mut changes = EntryChanges::new();
        for (number, (cursor, written)) in (0..).zip(cursors.iter_mut().zip(written)) {
            if cursor.next == *written {
                continue;
            }
            // This also fetches the metadata that makes the assignment quick.
            let partition = TopicPartition { topic: self.topic.name.clone(), number };
            let (first, stable) =
                offsets::await_leaders(|| offsets::watermarks(consumer.client(), &partition, REQUEST_TIMEOUT))?;
            if stable < cursor.next {
                return Ok(None);
            }
            let end = if let Horizon::Stable = horizon { stable } else { *written };
            if cursor.next < end {
                let outcome = self.read_partition(consumer, number, *cursor, [first, stable, end], &mut changes);
                consumer.unassign().map_err(classify)?;
                let Some(moved) = outcome? else { return Ok(None) };
                *cursor = moved;
            }
        }
        Ok(Some((cursors, changes)))
    }

    /// Reads one partition up to `end`. It starts with the cursor's last record, and returns `None` if another has
    /// taken its place.
    fn read_partition(
        &self,
        consumer: &BaseConsumer<LoggingContext>,
        number: i32,
        PartitionCursor { next, mut last }: PartitionCursor,
        [first, stable, end]: [i64; 3],
        changes: &mut EntryChanges,
    ) -> Result<Option<PartitionCursor>> {
        let (name, mut next) = (&*self.topic.name, last.map_or(next, |last| last.offset).max(first));
        let mut assignment = TopicPartitionList::new();
        assignment
            .add_partition_offset(name, number, Offset::Offset(next))
            .and_then(|()| consumer.assign(&assignment))
            .map_err(classify)?;
        let (mut progressed, mut has_probed) = (Instant::now(), false);
        while next < end {
            if let Some(Ok(message)) = consumer.poll(Duration::from_millis(5)) {
                let (offset, value) = (message.offset(), message.payload());
                let fingerprint = RecordFingerprint::of(offset, message.timestamp().to_millis(), message.key(), value);
                if last.replace(fingerprint).is_some_and(|last| last.offset == offset && last != fingerprint) {
                    return Ok(None);
                }
                let key = String::from_utf8_lossy(message.key().unwrap_or_default()).into_owned();
                let entry =
                    value.map(|bytes| self.check_format(bytes).map(|()| (offset, bytes.to_vec()))).transpose()?;
                changes.insert(key, entry);
                (next, progressed) = (offset + 1, Instant::now());
                continue;
            }
            if progressed.elapsed() > MAX_STALL {
                return Err(Fault::Unavailable
                    .error(format!("cannot read {name} to its end: Kafka is down, or a transaction is still open; if this lasts, look for it with `kafka-transactions.sh find-hanging`")));
            }
            // Transaction markers and aborted records move the position, but are not delivered.
            if let Some(Offset::Offset(position)) =
                consumer.position().map_err(classify)?.find_partition(name, number).map(|found| found.offset())
                && position > next
            {
                (next, progressed) = (position, Instant::now());
            }
            // Some brokers compact a partition's last record away, and then nothing tells a reader that it is at the end.
            if !has_probed && next < stable && progressed.elapsed() > PROBE_AFTER[usize::from(last.is_none())] {
                let tombstone = FutureRecord::<str, [u8]>::to(name).partition(number).key(PROBE);
                has_probed = self.cluster.producer.for_writing()?.send_result(tombstone).is_ok();
            }
        }
        Ok(Some(PartitionCursor { next, last }))
    }

    fn check_format(&self, bytes: &[u8]) -> Result<()> {
        let name = &self.topic.name;
        let digits = bytes.strip_prefix(MARKER.as_bytes()).and_then(|rest| rest.split(|byte| *byte == b',').next());
        match digits.and_then(|digits| serde_json::from_slice(digits).ok()) {
            Some(found) => self
                .newest_format
                .check(format_args!("the topic {name}"), found)
                .map_err(|error| self.newer.get_or_init(|| error).clone()),
            None => Err(Error::setup(format!(
                "the topic {name} holds another program's records, perhaps Kafka Connect's; give rowferry a topic of its own"
            ))),
        }
    }
}
