//! Follows a replication until the rows that the source had at its start have reached the target.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Deserialize;

use crate::cli::client::ApiClient;
use crate::cli::failure::Failure;
use crate::cli::output::printable;
use crate::connector::DeadLetterState;
use crate::replicate::PlannedTable;
use crate::worker::admin::Backfills;
use crate::worker::monitor::lag::{Lag, LagDetail};
use crate::worker::{PartitionLag, RunState, TaskStatus, have_passed};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
struct Tasks {
    tasks: Vec<TaskStatus>,
}

pub async fn follow(client: &ApiClient, source: &str, sink: &str, tables: &[PlannedTable]) -> Result<(), Failure> {
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} rows {msg}")?);
    if let Some(total) = tables.iter().map(|table| table.rows).sum() {
        bar.set_length(total);
    }
    let outcome = until_copied(client, source, sink, tables, &bar).await;
    bar.finish_and_clear();
    outcome?;
    let detail = after_retries(client, sink, &bar).await?;
    match (detail.dead_letters.map(|counts| counts.into_values().sum()), detail.dead_letters_error) {
        (Some(0_u64), _) => Ok(()),
        (Some(count), _) => Err(printable(&format!(
            "the first copy has ended, but the target has refused {count} rows; see `rowferry dead-letters list {sink}`"
        ))
        .into()),
        (None, error) => {
            Err(printable(&format!("the dead letters cannot be counted: {}", error.unwrap_or_default())).into())
        }
    }
}

/// Waits for the rows that a foreign key has refused, since their parents may have come since.
async fn after_retries(client: &ApiClient, sink: &str, bar: &ProgressBar) -> Result<LagDetail, Failure> {
    loop {
        let detail: LagDetail =
            client.poll(&["connectors", sink, "lag"], &[("detail", "true".to_owned())], bar).await?;
        let mut counts = detail.dead_letters.iter().flatten();
        if !counts
            .any(|(state, count)| *count > 0 && matches!(state, DeadLetterState::Retrying | DeadLetterState::Queued))
        {
            return Ok(detail);
        }
        tasks_of(client, sink, bar).await?;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn until_copied(
    client: &ApiClient,
    source: &str,
    sink: &str,
    tables: &[PlannedTable],
    bar: &ProgressBar,
) -> Result<(), Failure> {
    // These are the ends that the topics had when the last backfill was over.
    let (mut goals, mut last_trouble): (Option<Vec<PartitionLag>>, _) = (None, None);
    loop {
        let (source_tasks, sink_tasks) = (tasks_of(client, source, bar).await?, tasks_of(client, sink, bar).await?);
        let trouble =
            source_tasks.iter().chain(&sink_tasks).find(|task| task.retries > 2).and_then(|task| task.trace.clone());
        if let Some(text) = trouble.as_ref().filter(|_| trouble != last_trouble) {
            bar.suspend(|| eprintln!("{}", printable(&format!("Retrying: {text}"))));
        }
        last_trouble = trouble;

        // A source orders its backfills as it starts, and so has none before that.
        let is_published = goals.is_none()
            && source_tasks.iter().all(|task| task.last_success_ms.is_some())
            && client.poll::<Backfills>(&["connectors", source, "backfill"], &[], bar).await?.tables.is_empty();
        let Lag::Sink { partitions } = client.poll(&["connectors", sink, "lag"], &[], bar).await? else {
            return Err(printable(&format!("{sink} is no longer a sink")).into());
        };
        bar.set_position(tables.iter().map(|table| rows_applied(table, &partitions)).sum());
        if is_published {
            goals = Some(partitions.clone());
        }
        if goals.as_ref().is_some_and(|goals| have_passed(&partitions, goals)) {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Returns a connector's tasks, or fails if it will not advance without help.
async fn tasks_of(client: &ApiClient, connector: &str, bar: &ProgressBar) -> Result<Vec<TaskStatus>, Failure> {
    let Tasks { tasks } = client.poll(&["connectors", connector, "status"], &[], bar).await?;
    let halted = match tasks.iter().find(|task| matches!(task.state, RunState::Failed | RunState::Paused)) {
        Some(TaskStatus { state: RunState::Failed, trace, .. }) => {
            format!("has failed: {}", trace.as_deref().unwrap_or_default())
        }
        None if !tasks.is_empty() => return Ok(tasks),
        _ => "is not running; resume it".to_owned(),
    };
    Err(printable(&format!("{connector} {halted}. Run this command again to go on following the copy")).into())
}

/// This is an estimate, since changes and the markers of transactions have offsets too.
fn rows_applied(table: &PlannedTable, partitions: &[PartitionLag]) -> u64 {
    let offsets = partitions.iter().filter(|one| one.topic == table.topic).filter_map(|one| one.offset);
    offsets.map(i64::unsigned_abs).sum::<u64>().min(table.rows.unwrap_or(u64::MAX))
}
