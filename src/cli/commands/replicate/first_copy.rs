//! Follows a replication until the rows that the source had at its start have reached the target.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Deserialize;

use crate::cli::client::{ApiClient, asking_again};
use crate::cli::failure::Failure;
use crate::cli::output::printable;
use crate::connector::{DeadLetterState, Error, Fault};
use crate::outage;
use crate::replicate::PlannedTable;
use crate::worker::admin::Backfills;
use crate::worker::monitor::lag::{DeadLetterCounts, Lag, LagDetail};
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
    match after_retries(client, sink, &bar).await?.into_values().sum() {
        0_u64 => Ok(()),
        count => Err(printable(&format!(
            "the first copy has ended, but the target has refused {count} rows; see `rowferry dead-letters list {sink}`"
        ))
        .into()),
    }
}

/// Waits for the rows that a foreign key has refused, since their parents may have come since.
async fn after_retries(client: &ApiClient, sink: &str, bar: &ProgressBar) -> Result<DeadLetterCounts, Failure> {
    loop {
        let counts = count_dead_letters(client, sink, bar).await?;
        if !counts
            .iter()
            .any(|(state, count)| *count > 0 && matches!(state, DeadLetterState::Retrying | DeadLetterState::Queued))
        {
            return Ok(counts);
        }
        tasks_of(client, sink, bar).await?;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// The worker answers with the lag even if the target is down, and gives a reason in place of the counts.
async fn count_dead_letters(client: &ApiClient, sink: &str, bar: &ProgressBar) -> Result<DeadLetterCounts, Failure> {
    let count = || async {
        let detail = client.poll(&["connectors", sink, "lag"], &[("detail", "true".to_owned())], bar).await;
        let LagDetail { dead_letters, dead_letters_error, .. } =
            detail.map_err(|Failure(reason)| Error::setup(reason))?;
        let reason = printable(&dead_letters_error.unwrap_or_default());
        dead_letters.ok_or_else(|| Fault::Unavailable.error(format!("the dead letters cannot be counted: {reason}")))
    };
    Ok(outage::outlast_telling(asking_again(bar), count).await?)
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
            bar.suspend(|| eprintln!("{}", printable(&format!("A task is {text}"))));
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    use axum::{Json, Router};
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn dead_letters_are_counted_again_after_an_outage_of_the_target() {
        let is_down = Arc::new(AtomicBool::new(true));
        let lag = move || match is_down.swap(false, Ordering::SeqCst) {
            true => std::future::ready(Json(json!({"type": "sink", "partitions": [], "dead_letters_error": "down"}))),
            false => {
                std::future::ready(Json(json!({"type": "sink", "partitions": [], "dead_letters": {"waiting": 2}})))
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(axum::serve(listener, Router::new().fallback(lag)).into_future());
        let counts = after_retries(&ApiClient::new(url).ok().unwrap(), "in", &ProgressBar::hidden()).await;
        assert_eq!(counts.ok(), Some([(DeadLetterState::Waiting, 2)].into()));
    }
}
