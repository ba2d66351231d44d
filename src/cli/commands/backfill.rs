//! `rowferry backfill` has a source publish a table's rows again, and waits for that.

use std::time::Duration;

use indicatif::ProgressBar;
use reqwest::Method;

use crate::cli::client::{ApiClient, ClientOptions};
use crate::cli::failure::Failure;
use crate::cli::output::{printable, say};
use crate::worker::admin::{BackfillRequest, Backfills, OrderedBackfill};
use crate::worker::monitor::lag::Lag;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct BackfillArguments {
    /// The source connector.
    source: String,
    /// One of its tables.
    table: String,
    /// Only the rows that meet this, such as "id > 100 AND region IN ('north', 'east')".
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    #[command(flatten)]
    asking: ClientOptions,
}

pub async fn run(BackfillArguments { source, table, condition, asking }: BackfillArguments) -> Result<(), Failure> {
    let (client, path) = (ApiClient::connect(asking.worker)?, ["connectors", &source, "backfill"]);
    let ordered: OrderedBackfill =
        client.request(Method::POST, &path, &[], Some(&BackfillRequest { table, condition })).await?;
    let table = printable(&ordered.table);
    let progress = ProgressBar::new_spinner()
        .with_message(format!("Backfilling {table}. The worker goes on if this command is stopped."));
    loop {
        let Backfills { tables, standstill } = client.poll(&path, &[], &progress).await?;
        if !tables.contains(&ordered.table) {
            break;
        }
        if let Some(reason) = standstill {
            return Err(format!("the backfill of {table} is ordered, but {reason}").into());
        }
        progress.tick();
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    // A table that the source no longer lists has no backfill under way either.
    let lag = client.poll(&["connectors", &source, "lag"], &[], &progress).await?;
    progress.finish_and_clear();
    if !matches!(lag, Lag::Source { tables, .. } if tables.iter().any(|one| one.table == ordered.table)) {
        let source = printable(&source);
        return Err(
            format!("the backfill may be unfinished, since {source} no longer lists {table}; list it again").into()
        );
    }
    say(match ordered.rows {
        _ if asking.json => serde_json::to_string(&ordered)?,
        Some(rows) => format!("Published the rows of {table} that meet the condition: {rows}."),
        None => format!("Published every row of {table}."),
    });
    Ok(())
}
