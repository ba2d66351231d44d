//! `rowferry lag`

use serde_json::{Map, Value, json};

use super::Failure;
use super::client::{Client, WorkerAddress};
use super::output::{printable, say, table};
use crate::worker::lag::Lag;

#[derive(clap::Args)]
pub struct Arguments {
    /// One connector. By default, all.
    connector: Option<String>,
    #[command(flatten)]
    worker: WorkerAddress,
    /// Print JSON, for scripts.
    #[arg(long)]
    json: bool,
}

pub async fn run(arguments: Arguments) -> Result<(), Failure> {
    let client = Client::connect(arguments.worker)?;
    let names = match arguments.connector {
        Some(name) => vec![name],
        None => client.get(&["connectors"]).await?,
    };
    let (mut measured, mut failures) = (Vec::new(), Vec::new());
    for name in names {
        match client.get::<Lag>(&["connectors", &name, "lag"]).await {
            Ok(lag) => measured.push((name, lag)),
            Err(Failure(reason)) => failures.push(printable(&format!("{name}: {reason}"))),
        }
    }
    if arguments.json {
        say(Value::Object(measured.into_iter().map(|(name, lag)| (name, json!(lag))).collect::<Map<_, _>>()));
    } else if !measured.is_empty() {
        say(render(&measured));
    } else if failures.is_empty() {
        say("The worker has no connectors.");
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}

pub fn render(measured: &[(String, Lag)]) -> String {
    let (mut sources, mut sinks) = (Vec::new(), Vec::new());
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    for (name, lag) in measured {
        match lag {
            Lag::Source { tables } => sources.extend(tables.iter().map(|backlog| {
                vec![
                    name.clone(),
                    backlog.table.clone(),
                    backlog.rows_waiting.to_string(),
                    or_dash(backlog.oldest_age_ms.map(age)),
                    backlog.rows_failed.to_string(),
                ]
            })),
            Lag::Sink { partitions } if partitions.is_empty() => {
                sinks.push(vec![name.clone(), "(no topic yet)".to_owned()])
            }
            Lag::Sink { partitions } => sinks.extend(partitions.iter().map(|one| {
                let offset = or_dash(one.offset.map(|offset| offset.to_string()));
                vec![
                    name.clone(),
                    one.topic.clone(),
                    one.partition.to_string(),
                    offset,
                    one.end_offset.to_string(),
                    one.lag.to_string(),
                ]
            })),
        }
    }
    let sections = [
        (&["SOURCE", "TABLE", "ROWS WAITING", "OLDEST", "FAILED"][..], sources),
        (&["SINK", "TOPIC", "PARTITION", "OFFSET", "END", "LAG"], sinks),
    ];
    sections
        .into_iter()
        .filter(|(_, rows)| !rows.is_empty())
        .map(|(header, rows)| table(header, rows))
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn age(millis: u64) -> String {
    match millis / 1000 {
        0 => format!("{millis} ms"),
        seconds @ 1..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}
