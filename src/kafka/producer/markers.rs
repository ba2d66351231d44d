//! Tells when the broker has finished a transaction, which it does after it has answered the commit.
//!
//! It refuses the next transaction until then, and librdkafka takes that as a reason to wait 20 ms. The marker that
//! ends a transaction takes an offset, so a partition's end shows when it is there. Others' records can only make it
//! seem early, which costs time and nothing else.

use std::time::{Duration, Instant};

use rdkafka::producer::Producer;

use crate::connector::TopicPartition;
use crate::kafka::Cluster;
use crate::kafka::librdkafka::offsets;

const LIBRDKAFKA_PAUSE: Duration = Duration::from_millis(20);
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(1);

/// The expected commit marker in one partition that the last transaction wrote to.
pub struct Marker {
    partition: TopicPartition,
    /// The partition's end is at least this offset once the marker is there.
    end: i64,
    /// When the transaction was committed, or `None` once the marker has been waited for.
    committed: Option<Instant>,
}

impl Marker {
    /// Returns the marker of a transaction that has just been committed. `written` has the partition of each of some of
    /// its records.
    pub fn after(earlier: Option<Self>, written: &[TopicPartition]) -> Option<Self> {
        let partition = written.first()?.clone();
        let start = earlier.filter(|earlier| earlier.partition == partition).map_or(0, |earlier| earlier.end);
        let records = written.iter().filter(|other| **other == partition).count() as i64;
        Some(Self { partition, end: start + records + 1, committed: Some(Instant::now()) })
    }

    /// Blocks until the marker is there, but for no longer than about librdkafka's own pause.
    pub fn wait(&mut self, cluster: &Cluster) {
        let Some(committed) = self.committed.take() else { return };
        let (mut seen, mut looked) = (None, committed);
        while committed.elapsed() < LIBRDKAFKA_PAUSE {
            std::thread::sleep(PAUSE_BETWEEN_LOOKS.saturating_sub(looked.elapsed()));
            looked = Instant::now();
            let (producer, partition) = (cluster.producer.for_metadata(), std::slice::from_ref(&self.partition));
            seen = offsets::ends(producer.client(), partition, LIBRDKAFKA_PAUSE).ok().and_then(|mut ends| ends.pop());
            if seen.is_none_or(|end| end >= self.end) {
                break;
            }
        }
        self.end = seen.unwrap_or(self.end);
    }
}
