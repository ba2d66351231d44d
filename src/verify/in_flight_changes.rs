//! Waits for the changes that are on their way from a table to its target.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::VerifyContext;
use crate::connector::{BarrierProgress, Error, Fault, Result, SourceRows};
use crate::outage;
use crate::worker::{PartitionLag, have_passed};

const PAUSE: Duration = Duration::from_millis(50);
/// How long a connector may make no progress before the wait fails.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Waits until a table's pending changes have reached the target, so that a recheck can rule them out.
pub struct InFlightChanges {
    context: Arc<VerifyContext>,
    topic: Arc<str>,
    /// The sum of the topic's end offsets at the last check.
    end_offset_sum: i64,
}

impl InFlightChanges {
    pub async fn watch(context: &Arc<VerifyContext>, topic: &Arc<str>) -> Result<Self> {
        let end_offset_sum = partitions(context, Some(topic)).await?.iter().map(|one| one.end_offset).sum();
        Ok(Self { context: context.clone(), topic: topic.clone(), end_offset_sum })
    }

    /// Waits until the sink is done with every change that has committed by now. Returns `true` if the table was quiet:
    /// no change has committed since the last call, and none was on its way.
    pub async fn wait_until_applied(&mut self, rows: &mut dyn SourceRows) -> Result<bool> {
        let waited = async {
            let had_staged = wait_until_published(&self.context, rows).await?;
            Ok((had_staged, wait_until_consumed(&self.context, Some(&self.topic)).await?))
        };
        let (had_staged, goals) = waited.await.map_err(|error: Error| match error.fault {
            Fault::Timeout => Fault::Timeout.error(format!("rows differ, but {error}")),
            _ => error,
        })?;
        let end_offset_sum = goals.iter().map(|one| one.end_offset).sum();
        Ok(std::mem::replace(&mut self.end_offset_sum, end_offset_sum) == end_offset_sum
            && !had_staged
            && goals.iter().all(|one| one.lag == 0))
    }
}

/// Returns the sink's partitions of one topic, or of all its topics.
pub async fn partitions(context: &VerifyContext, topic: Option<&str>) -> Result<Vec<PartitionLag>> {
    let mut partitions = outage::outlast(|| context.sink_topics.lags()).await?;
    partitions.retain(|one| topic.is_none_or(|topic| one.topic == topic) && !context.sink.has_manifests_in(&one.topic));
    Ok(partitions)
}

/// Waits until Kafka has every change of a table that has committed by now, and returns whether any was missing.
pub async fn wait_until_published(context: &VerifyContext, rows: &mut dyn SourceRows) -> Result<bool> {
    let mut waiting = rows.set_barrier().await?;
    let (had_staged, mut wait) = (waiting != BarrierProgress::Passed, ProgressWait::new(context, &context.source.name));
    while let BarrierProgress::Waiting(position) = waiting {
        wait.pause(position).await?;
        waiting = rows.check_barrier().await?;
    }
    Ok(had_staged)
}

/// Waits until the sink is done with all that those partitions have now, and returns them as they were at the start.
pub async fn wait_until_consumed(context: &VerifyContext, topic: Option<&str>) -> Result<Vec<PartitionLag>> {
    let (goals, mut wait) = (partitions(context, topic).await?, ProgressWait::new(context, &context.sink.name));
    let mut current = goals.clone();
    while !have_passed(&current, &goals) {
        wait.pause(current.iter().filter_map(|one| one.offset).sum()).await?;
        current = partitions(context, topic).await?;
    }
    Ok(goals)
}

/// Waits for one connector for as long as it advances, and fails once it has halted or stalled.
struct ProgressWait<'a> {
    context: &'a VerifyContext,
    connector: &'a str,
    position: Option<i64>,
    advanced: Instant,
}

impl<'a> ProgressWait<'a> {
    fn new(context: &'a VerifyContext, connector: &'a str) -> Self {
        Self { context, connector, position: None, advanced: Instant::now() }
    }

    async fn pause(&mut self, position: i64) -> Result<()> {
        self.context.check_wanted()?;
        if self.position.replace(position) != Some(position) {
            self.advanced = Instant::now();
        }
        let stalled =
            || format!("{} has not advanced for {} s; see its status", self.connector, STALL_TIMEOUT.as_secs());
        let late = || (self.advanced.elapsed() > STALL_TIMEOUT).then(stalled);
        if let Some(reason) = self.context.worker.connectors().why_halted(self.connector).or_else(late) {
            return Err(Fault::Timeout.error(format!("changes are still on their way, and {reason}")));
        }
        tokio::time::sleep(PAUSE).await;
        Ok(())
    }
}
