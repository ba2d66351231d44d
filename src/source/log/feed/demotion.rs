//! Leaves a primary that has been made read-only. It keeps its sessions, and its log only falls silent.

use std::time::Instant;

use super::LogFeed;
use crate::connector::{Fault, Result};
use crate::sql::LogPosition;

/// What the source has yet to publish from a server that no longer takes writes.
pub(super) struct Demotion {
    /// Where the log ended when that was first seen.
    end: u64,
    /// How far the source has got, and since when.
    reached: (LogPosition, Instant),
}

impl LogFeed {
    /// Fails once a read-only server's log has been published, or has stopped coming. The next primary may not have it.
    pub(super) async fn leave_if_demoted(&mut self) -> Result<()> {
        if !self.session.dialect.administration().is_read_only(&mut self.session).await? {
            self.demotion = None;
            return Ok(());
        }
        let now = (self.published.position.clone(), Instant::now());
        let demotion = match self.demotion.take() {
            Some(earlier) if earlier.reached.0 == now.0 => earlier,
            Some(earlier) => Demotion { reached: now, ..earlier },
            None => Demotion { end: self.log.end(&mut self.session).await?, reached: now },
        };
        if self.confirmed >= demotion.end || demotion.reached.1.elapsed() > self.config.database.timeout {
            return Err(Fault::Unavailable.error("the server has become read-only, as in a switchover"));
        }
        self.demotion = Some(demotion);
        Ok(())
    }
}
