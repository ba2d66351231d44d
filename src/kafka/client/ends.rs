//! Tells all the idle sinks where their partitions end, with one request to each broker.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::producer::Producer;
use tokio::sync::Mutex;

use super::plain_producer::PlainProducer;
use crate::connector::{Result, TopicPartition};
use crate::kafka::librdkafka::native;

const TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(300);
/// An answer serves for this many times as long as it took to get, within the two limits.
const REST_FACTOR: u32 = 10;
const MIN_REST: Duration = Duration::from_millis(50);
const MAX_REST: Duration = Duration::from_secs(1);

/// The ends that the idle sinks of one client have asked for.
#[derive(Default)]
pub(super) struct KnownEnds {
    /// A partition is asked about for as long as the watch that added it lives.
    wanted: Vec<Weak<[TopicPartition]>>,
    /// It lacks the partitions that Kafka did not tell of.
    ends: BTreeMap<TopicPartition, i64>,
    good_until: Option<Instant>,
}

/// One sink's share of the requests for the ends of partitions.
pub struct EndWatch {
    producer: Arc<PlainProducer>,
    known: Arc<Mutex<KnownEnds>>,
    partitions: Arc<[TopicPartition]>,
}

impl EndWatch {
    pub(super) async fn start(
        producer: Arc<PlainProducer>,
        known: Arc<Mutex<KnownEnds>>,
        partitions: Arc<[TopicPartition]>,
    ) -> Self {
        let mut locked = known.clone().lock_owned().await;
        locked.wanted.push(Arc::downgrade(&partitions));
        locked.good_until = None;
        Self { producer, known, partitions }
    }

    /// Returns whether each partition is known to end at its offset. Records of open transactions count.
    pub async fn are_at(&self, offsets: &[i64]) -> Result<bool> {
        let mut known = self.known.lock().await;
        if known.good_until.is_none_or(|time| time <= Instant::now()) {
            known.wanted.retain(|list| list.strong_count() > 0);
            let mut wanted = known.wanted.iter().filter_map(Weak::upgrade).collect::<Vec<_>>().concat();
            wanted.sort();
            wanted.dedup();
            let (client, began) = (self.producer.for_metadata(), Instant::now());
            known.ends = tokio::task::spawn_blocking(move || {
                let ask = || native::partition_offsets(client.client(), &wanted, Offset::End, TIMEOUT).ok();
                // One partition's change of leader fails the request, and must not wake every sink.
                let ends = ask().or_else(|| {
                    std::thread::sleep(PAUSE_AFTER_FAILURE);
                    ask()
                });
                let pairs = wanted.iter().cloned().zip(ends.unwrap_or_default());
                pairs.filter_map(|(partition, end)| Some((partition, end?))).collect()
            })
            .await?;
            known.good_until = Some(Instant::now() + (began.elapsed() * REST_FACTOR).clamp(MIN_REST, MAX_REST));
        }
        Ok(self.partitions.iter().zip(offsets).all(|(partition, offset)| known.ends.get(partition) == Some(offset)))
    }
}
