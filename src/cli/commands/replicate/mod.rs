//! `rowferry replicate` has a worker set up the replication of a database, and follows its first copy.

mod first_copy;

use serde_json::json;

use crate::cli::client::{ApiClient, ClientOptions};
use crate::cli::failure::Failure;
use crate::cli::output::{printable, say, table};
use crate::replicate::{PlannedTable, Replication, ReplicationPlan};

#[derive(clap::Args)]
pub struct ReplicateArguments {
    /// The database to copy: its URL, or the name of one of the worker's databases.
    #[arg(value_name = "SOURCE_URL")]
    source: String,
    /// The database to copy it into, likewise.
    #[arg(value_name = "TARGET_URL")]
    target: String,
    /// The connectors are NAME-out and NAME-in, and the topics start with NAME. By default, the source database's name.
    #[arg(long)]
    name: Option<String>,
    /// Only these tables, as a source's setting tables lists them. By default, all.
    #[arg(long, value_name = "TABLE,...")]
    tables: Vec<String>,
    /// Not these tables, as a source's setting tables.exclude lists them.
    #[arg(long, value_name = "TABLE,...")]
    exclude: Vec<String>,
    /// How changes are captured. By default, with triggers.
    #[arg(long, value_parser = ["triggers", "log"])]
    capture: Option<String>,
    /// Whether the target's foreign keys and triggers apply to the copy. By default they are suspended.
    #[arg(long, value_parser = ["enforce", "suspend"])]
    constraints: Option<String>,
    /// Whether the target commits only whole transactions of the source. By default true, where the source allows it.
    #[arg(long, value_name = "true|false")]
    transactions: Option<bool>,
    /// Drop a column at the target once the source has dropped it. By default it stays.
    #[arg(long)]
    drop_columns: bool,
    /// Check both ends and print the configs, but create nothing.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    asking: ClientOptions,
}

pub async fn run(arguments: ReplicateArguments) -> Result<(), Failure> {
    let ReplicateArguments {
        source,
        target,
        name,
        tables,
        exclude,
        capture,
        constraints,
        transactions,
        drop_columns,
        dry_run,
        asking,
    } = arguments;
    let asked = json!(Replication {
        source,
        target,
        name,
        tables,
        exclude,
        capture,
        constraints,
        transactions,
        drop_columns,
        dry_run
    });
    let client = ApiClient::connect(asking.worker)?;
    let plan: ReplicationPlan = client.post_patiently(&["replications"], &asked).await?;
    if asking.json {
        say(json!(plan));
    } else {
        describe(&plan, dry_run)?;
    }
    if !plan.problems.is_empty() {
        let problems = Vec::from_iter(plan.problems.iter().map(|problem| format!("  {}", printable(problem))));
        return Err(format!("nothing was created:\n{}", problems.join("\n")).into());
    }
    if !plan.is_running {
        return Ok(());
    }
    let [source, sink] = [&plan.source, &plan.sink].map(|config| config.get("name").map_or("", String::as_str));
    if !asking.json {
        say(printable(&format!("{source} and {sink} are running, and go on if you stop this command.")));
    }
    first_copy::follow(&client, source, sink, &plan.tables).await?;
    if !asking.json {
        say("The first copy is done, and the target follows every change.");
        say(printable(&format!("To switch the application over, stop it and run: rowferry cutover {source} {sink}")));
    }
    Ok(())
}

fn describe(plan: &ReplicationPlan, with_configs: bool) -> Result<(), Failure> {
    let row = |PlannedTable { table, target, is_new, rows, .. }: &PlannedTable| {
        let rows = rows.map_or_else(|| "?".to_owned(), |rows| rows.to_string());
        vec![
            table.clone(),
            rows,
            target.clone(),
            if *is_new { "is created with its first row" } else { "exists" }.to_owned(),
        ]
    };
    if !plan.tables.is_empty() {
        say(format_args!("{}\n", table(&["TABLE", "ROWS", "TARGET", ""], plan.tables.iter().map(row))));
    }
    if plan.sink.get("target.constraints").is_some_and(|constraints| constraints == "suspend") {
        say("The target's foreign keys and triggers do not fire for the sink's writes.");
    }
    if plan.sink.contains_key("transactions") {
        say("Once the first copy is done, the target shows only whole transactions of the source.");
    }
    for warning in &plan.warnings {
        say(printable(&format!("Warning: {warning}.")));
    }
    for config in [&plan.source, &plan.sink].into_iter().filter(|_| with_configs) {
        say(serde_json::to_string_pretty(config)?);
    }
    Ok(())
}
