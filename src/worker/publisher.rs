//! Encodes a source's batch and commits it as one Kafka transaction. It blocks, so it has a thread of its own.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::runner::{Runner, thread_died};
use crate::connector::{Report, Result, SourceBatch};
use crate::convert::Converter;
use crate::kafka::{Outgoing, TransactionalProducer, partition_for};
use crate::record::group::{self, Member};
use crate::record::{Op, Record, verbatim};

/// Kafka's default `max.message.bytes`, for a broker that does not tell.
const DEFAULT_RECORD_LIMIT: usize = 1_048_588;
/// More than a record's and a batch's own fields take.
const FRAMING_BYTES: usize = 200;
/// Fewer records than this are not worth another thread.
const LEAST_RECORDS_PER_THREAD: usize = 256;

struct Topic {
    partition_count: i32,
    record_limit: usize,
    learned: Instant,
}

/// Some records' bytes, end to end.
#[derive(Default)]
struct Arena {
    bytes: Vec<u8>,
    /// For each record: its key, its value and its verbatim header.
    spans: Vec<[Option<Range<usize>>; 3]>,
}

/// A batch that is encoded, and the records that Kafka would not take.
pub struct Encoded {
    batch: SourceBatch,
    arenas: Vec<Arena>,
    /// Indexes, in rising order.
    too_large: Vec<usize>,
}

pub struct Publisher<'a> {
    runner: &'a Runner,
    producer: TransactionalProducer,
    keys: Converter,
    values: Converter,
    topics: HashMap<Arc<str>, Topic>,
}

impl Encoded {
    fn members(&self) -> impl Iterator<Item = (&Record, Member<'_>)> {
        let spans = self
            .arenas
            .iter()
            .flat_map(|arena| arena.spans.iter().map(|spans| spans.clone().map(|span| Some(&arena.bytes[span?]))));
        self.batch
            .records
            .iter()
            .zip(spans)
            .map(|(record, [key, value, verbatim])| (record, Member { op: record.op, key, value, verbatim }))
    }
}

impl<'a> Publisher<'a> {
    pub fn new(runner: &'a Runner, producer: TransactionalProducer) -> Result<Self> {
        let (keys, values) = runner.services.converters(&runner.definition)?;
        Ok(Self { runner, producer, keys, values, topics: HashMap::new() })
    }

    /// Also returns the records that are left out, each with the reason.
    pub async fn encode(&mut self, batch: SourceBatch) -> Result<(Encoded, Vec<(Record, String)>)> {
        for records in batch.records.chunk_by(|a, b| Arc::ptr_eq(&a.topic, &b.topic)) {
            if !self.topics.contains_key(&records[0].topic) {
                self.learn(&records[0].topic).await?;
            }
            self.runner.uses_topic(&records[0].topic);
            self.keys.prepare(&records[0].topic, records.iter().map(|record| &record.key)).await?;
            self.values.prepare(&records[0].topic, records.iter().map(|record| &record.value)).await?;
        }
        let mut encoded = Encoded { arenas: self.encode_in_parallel(&batch)?, batch, too_large: Vec::new() };
        let (mut too_large, mut refused) = (Vec::new(), Vec::new());
        let smallest_limit = self.topics.values().map(|topic| topic.record_limit).min().unwrap_or(0);
        for (index, (record, member)) in
            encoded.members().enumerate().filter(|(_, (_, member))| member.length() + FRAMING_BYTES > smallest_limit)
        {
            // Somebody may have just raised the limit, to retry this very record.
            if self.topics[&record.topic].learned.elapsed() > Duration::from_millis(100)
                && member.length() + FRAMING_BYTES > self.topics[&record.topic].record_limit
            {
                self.learn(&record.topic).await?;
            }
            let limit = self.topics[&record.topic].record_limit;
            if member.length() + FRAMING_BYTES > limit {
                too_large.push(index);
                refused.push((record.clone(), format!("its record of {} bytes is too large for {}, which takes {limit}; raise the topic's max.message.bytes", member.length(), record.topic)));
            }
        }
        encoded.too_large = too_large;
        Ok((encoded, refused))
    }

    async fn learn(&mut self, name: &Arc<str>) -> Result<()> {
        let (cluster, definition) = (self.runner.cluster(), &self.runner.definition);
        let (found, _) = cluster.ensure_topic(name, &definition.topic_creation).await?;
        let limit = cluster.topic_setting(name, "max.message.bytes").await?.and_then(|limit| limit.parse().ok());
        self.topics.insert(
            name.clone(),
            Topic {
                partition_count: found.partition_count,
                record_limit: limit.unwrap_or(DEFAULT_RECORD_LIMIT),
                learned: Instant::now(),
            },
        );
        Ok(())
    }

    fn encode_in_parallel(&self, batch: &SourceBatch) -> Result<Vec<Arena>> {
        static BY_CORES: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
            std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4))
        });
        let threads = if batch.threads == 0 { *BY_CORES } else { batch.threads };
        let (keys, values) = (&self.keys, &self.values);
        let encode = |records: &[Record]| {
            let mut arena = Arena { bytes: Vec::new(), spans: Vec::with_capacity(records.len()) };
            for record in records {
                let (key, value) = (
                    keys.encode(&record.topic, &record.key, &mut arena.bytes)?,
                    values.encode(&record.topic, &record.value, &mut arena.bytes)?,
                );
                let start = arena.bytes.len();
                let exact = verbatim::header(&record.key, &record.value)
                    .map(|header| arena.bytes.extend(header))
                    .map(|()| start..arena.bytes.len());
                arena.spans.push([key, value, exact]);
            }
            Ok(arena)
        };
        let mut chunks = batch.records.chunks(batch.records.len().div_ceil(threads).max(LEAST_RECORDS_PER_THREAD));
        let own = chunks.next().unwrap_or_default();
        std::thread::scope(|scope| {
            let helpers: Vec<_> = chunks.map(|chunk| scope.spawn(|| encode(chunk))).collect();
            [encode(own)]
                .into_iter()
                .chain(helpers.into_iter().map(|helper| helper.join().map_err(|_| thread_died())?))
                .collect()
        })
    }

    pub async fn commit(&mut self, encoded: Encoded) -> Result<()> {
        let Runner { services, id, .. } = self.runner;
        // First, so that the offsets' partition joins the transaction in the same request as the records'.
        for offset in &encoded.batch.offsets {
            services.offsets.write(&mut self.producer, &id.connector, offset)?;
        }
        let members = encoded
            .members()
            .enumerate()
            .filter(|(index, _)| encoded.too_large.binary_search(index).is_err())
            .map(|(_, pair)| pair);
        if encoded.batch.group_size > 1 {
            self.send_in_groups(members.collect(), encoded.batch.group_size).await?;
        } else {
            members.into_iter().try_for_each(|(record, member)| self.send(&record.topic, &member))?;
        }
        self.producer.commit()?;
        self.runner.count("published", encoded.batch.records.len() - encoded.too_large.len());
        Ok(())
    }

    fn send(&mut self, topic: &str, member: &Member) -> Result<()> {
        let headers =
            [(Op::HEADER, member.op.name().as_bytes()), (verbatim::HEADER, member.verbatim.unwrap_or_default())];
        let headers = &headers[..1 + usize::from(member.verbatim.is_some())];
        self.producer.send(&Outgoing { topic, partition: None, key: member.key, value: member.value, headers })
    }

    /// A group goes to the partition that each of its members would have gone to.
    async fn send_in_groups(&mut self, members: Vec<(&Record, Member<'_>)>, group_size: usize) -> Result<()> {
        let mut by_partition: BTreeMap<(&Arc<str>, i32), Vec<&Member>> = BTreeMap::new();
        for (record, member) in &members {
            let partition = member.key.map_or(0, |key| partition_for(key, self.topics[&record.topic].partition_count));
            by_partition.entry((&record.topic, partition)).or_default().push(member);
        }
        let subject: Arc<str> = group::NAME.into();
        for ((topic, partition), members) in by_partition {
            let mut rest = &members[..];
            while !rest.is_empty() {
                let mut room = self.topics[topic].record_limit.saturating_sub(FRAMING_BYTES / 2);
                let fitting = rest
                    .iter()
                    .take(group_size)
                    .take_while(|member| room.checked_sub(member.length() + 32).map(|left| room = left).is_some())
                    .count();
                let packed = group::pack(rest.split_off(..fitting.max(1)).unwrap_or_default());
                self.values.prepare(&subject, [&packed].into_iter()).await?;
                let mut bytes = Vec::new();
                self.values.encode(&subject, &packed, &mut bytes)?;
                self.producer.send(&Outgoing {
                    topic,
                    partition: Some(partition),
                    key: None,
                    value: Some(&bytes),
                    headers: &[(Op::HEADER, group::OP.as_bytes())],
                })?;
            }
        }
        Ok(())
    }
}
