//! Decides when to leave a primary that has been made read-only. It keeps its sessions, and its log only falls silent.

use std::time::{Duration, Instant};

use crate::sql::LogPosition;

/// What the source has yet to publish from a server that no longer takes writes. The next primary may not have that.
pub struct Demotion {
    /// Where the log ended when that was first seen.
    end: u64,
    /// How far the source has got, and since when.
    reached: LogPosition,
    since: Instant,
}

impl Demotion {
    pub fn new(end: u64, reached: LogPosition) -> Self {
        Self { end, reached, since: Instant::now() }
    }

    /// Whether Kafka has the log up to that end, or the source has not moved for longer than `patience`.
    pub fn is_over(&mut self, reached: &LogPosition, confirmed: u64, patience: Duration) -> bool {
        if self.reached != *reached {
            *self = Self::new(self.end, reached.clone());
        }
        confirmed >= self.end || self.since.elapsed() > patience
    }
}
