//! `rowferry connectors` lists, applies, controls and deletes connectors.

mod offsets;
mod seek;
mod status;

use std::collections::BTreeMap;
use std::path::PathBuf;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cli::client::{ApiClient, ClientOptions};
use crate::cli::failure::Failure;
use crate::cli::output::{printable, say, table};
use crate::config::files;
use crate::worker::RunState;
use status::{Status, until_settled};

#[derive(clap::Args)]
pub struct ConnectorsArguments {
    #[command(subcommand)]
    action: ConnectorsAction,
}

#[derive(clap::Subcommand)]
enum ConnectorsAction {
    /// List the connectors, with their states.
    List(ClientOptions),
    /// Create connectors or replace their configs, and wait until they run.
    Apply {
        /// Connectors, as .json or .properties files.
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        #[command(flatten)]
        asking: ClientOptions,
    },
    /// Show each task, and fail if one has failed or is retrying.
    Status {
        /// By default, all.
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        asking: ClientOptions,
    },
    /// Pause connectors, and wait until their tasks have paused.
    Pause(ConnectorNames),
    /// Stop connectors, so that they hold no connection and their offsets can be changed, and wait until they have.
    Stop(ConnectorNames),
    /// Resume connectors, and wait until they run.
    Resume(ConnectorNames),
    /// Restart connectors' tasks, and wait until they run.
    Restart(ConnectorNames),
    /// Move a sink to other offsets in one topic. Records before them are skipped, and those after them applied again.
    Seek {
        #[command(flatten)]
        to: seek::SeekArguments,
        #[command(flatten)]
        asking: ClientOptions,
    },
    /// Read, set or reset a connector's offsets.
    #[command(subcommand)]
    Offsets(offsets::OffsetsAction),
    /// Delete connectors.
    Delete {
        #[command(flatten)]
        chosen: ConnectorNames,
        /// Also remove a source's captures, or a sink's own tables and its consumer group.
        #[arg(long)]
        purge: bool,
        /// Purge even if rows are waiting, or dead letters are open.
        #[arg(long, requires = "purge")]
        force: bool,
    },
}

#[derive(clap::Args)]
struct ConnectorNames {
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    asking: ClientOptions,
}

/// What became of each connector: its status as the worker gave it, and anything that went wrong.
#[derive(Default)]
struct Findings {
    statuses: BTreeMap<String, Value>,
    failures: Vec<String>,
}

pub async fn run(arguments: ConnectorsArguments) -> Result<(), Failure> {
    match arguments.action {
        ConnectorsAction::List(asking) => list(asking).await,
        ConnectorsAction::Apply { files, asking } => apply(&files, asking).await,
        ConnectorsAction::Status { names, asking } => status(names, asking).await,
        ConnectorsAction::Pause(chosen) => control(chosen, Method::PUT, "pause").await,
        ConnectorsAction::Stop(chosen) => control(chosen, Method::PUT, "stop").await,
        ConnectorsAction::Offsets(action) => offsets::run(action).await,
        ConnectorsAction::Resume(chosen) => control(chosen, Method::PUT, "resume").await,
        ConnectorsAction::Restart(chosen) => control(chosen, Method::POST, "restart").await,
        ConnectorsAction::Seek { to, asking } => seek(to, asking).await,
        ConnectorsAction::Delete { chosen, purge, force } => delete(chosen, purge, force).await,
    }
}

async fn all_statuses(client: &ApiClient) -> Result<BTreeMap<String, Value>, Failure> {
    let all: BTreeMap<String, Value> = client.query(&["connectors"], &[("expand", "status".to_owned())]).await?;
    Ok(all.into_iter().map(|(name, mut views)| (name, views["status"].take())).collect())
}

async fn list(asking: ClientOptions) -> Result<(), Failure> {
    let statuses = all_statuses(&ApiClient::connect(asking.worker)?).await?;
    let mut rows = Vec::new();
    for (name, status) in &statuses {
        let Status { direction, connector, tasks } = Status::deserialize(status)?;
        let running = tasks.iter().filter(|task| task.state == RunState::Running && task.retries == 0).count();
        let trouble =
            tasks.iter().find_map(|task| task.trace.as_deref()).unwrap_or_default().chars().take(80).collect();
        rows.push(vec![name.clone(), direction, connector.state, format!("{running}/{}", tasks.len()), trouble]);
    }
    match rows.is_empty() {
        _ if asking.json => say(json!(statuses)),
        true => say("The worker has no connectors."),
        false => say(table(&["NAME", "TYPE", "STATE", "TASKS RUNNING", "NOTE"], rows)),
    }
    Ok(())
}

async fn status(names: Vec<String>, asking: ClientOptions) -> Result<(), Failure> {
    let (client, mut findings) = (ApiClient::connect(asking.worker)?, Findings::default());
    if names.is_empty() {
        findings.statuses = all_statuses(&client).await?;
    }
    for name in names {
        let status = client.get(&["connectors", &name, "status"]).await;
        findings.add(name, status);
    }
    findings.finish(asking.json)
}

/// Creates or replaces the connectors. Every file is read before anything is sent.
async fn apply(paths: &[PathBuf], asking: ClientOptions) -> Result<(), Failure> {
    let mut configs = BTreeMap::new();
    for path in paths {
        let config = files::read_connector(path)?;
        let name = config.get("name").ok_or_else(|| format!("{}: the connector needs a name", path.display()))?;
        if configs.insert(name.trim().to_owned(), json!(config)).is_some() {
            return Err(
                format!("{}: an earlier file has a connector of the same name; rename one", path.display()).into()
            );
        }
    }
    let (client, mut findings) = (ApiClient::connect(asking.worker)?, Findings::default());
    for (name, config) in configs {
        let applied = async {
            let saved: Value = client.call(Method::PUT, &["connectors", &name, "config"], Some(&config)).await?;
            for warning in saved["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
                eprintln!("{}", printable(&format!("{name}: warning: {warning}")));
            }
            until_settled(&client, &name).await
        };
        let status = applied.await;
        findings.add(name, status);
    }
    findings.finish(asking.json)
}

async fn control(
    ConnectorNames { names, asking }: ConnectorNames,
    method: Method,
    action: &str,
) -> Result<(), Failure> {
    let (client, mut findings) = (ApiClient::connect(asking.worker)?, Findings::default());
    for name in names {
        let status = match client.call::<Value>(method.clone(), &["connectors", &name, action], None).await {
            Ok(_) => until_settled(&client, &name).await,
            Err(failure) => Err(failure),
        };
        findings.add(name, status);
    }
    findings.finish(asking.json)
}

async fn seek(to: seek::SeekArguments, asking: ClientOptions) -> Result<(), Failure> {
    let (client, mut findings) = (ApiClient::connect(asking.worker)?, Findings::default());
    let status = match seek::run(&client, &to).await {
        Ok(()) => until_settled(&client, &to.name).await,
        Err(failure) => Err(failure),
    };
    findings.add(to.name, status);
    findings.finish(asking.json)
}

async fn delete(ConnectorNames { names, asking }: ConnectorNames, purge: bool, force: bool) -> Result<(), Failure> {
    let (client, mut deleted, mut failures) = (ApiClient::connect(asking.worker)?, Vec::new(), Vec::new());
    let query = [("purge", purge.to_string()), ("force", force.to_string())];
    for name in names {
        match client.request::<Value>(Method::DELETE, &["connectors", &name], &query, None::<&()>).await {
            Ok(_) => deleted.push(name),
            Err(Failure(reason)) => {
                failures.push(printable(&format!("{name}: {}", reason.replace("&force=true", "--force"))))
            }
        }
    }
    match asking.json {
        true => say(json!({"deleted": deleted})),
        false => deleted.iter().for_each(|name| say(printable(&format!("Deleted {name}.")))),
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}

impl Findings {
    fn add(&mut self, name: String, status: Result<Value, Failure>) {
        match status {
            Ok(status) => drop(self.statuses.insert(name, status)),
            Err(Failure(reason)) => self.failures.extend(format!("{name}: {reason}").lines().map(printable)),
        }
    }

    fn finish(mut self, as_json: bool) -> Result<(), Failure> {
        let (mut rows, mut notes) = (Vec::new(), Vec::new());
        for (name, status) in &self.statuses {
            let Status { connector, tasks, .. } = Status::deserialize(status)?;
            if tasks.is_empty() {
                rows.push(vec![name.clone(), "-".to_owned(), connector.state]);
            }
            for (number, task) in tasks.into_iter().enumerate() {
                let state = json!(task.state).as_str().unwrap_or_default().to_owned();
                rows.push(vec![name.clone(), number.to_string(), state, task.worker_id]);
                let note = |text: String| printable(&format!("{name}, task {number}: {text}"));
                let is_trouble = task.state == RunState::Failed || task.retries > 0;
                if is_trouble { &mut self.failures } else { &mut notes }.extend(task.trace.map(note));
                if let Some(time) = task.next_retry_ms.and_then(chrono::DateTime::from_timestamp_millis) {
                    notes.push(note(format!("dead letters are next retried at {}", time.format("%H:%M:%S UTC"))));
                }
                if let Some(time) = task.consistent_since_ms.and_then(chrono::DateTime::from_timestamp_millis) {
                    notes
                        .push(note(format!("the target is consistent since {}", time.format("%Y-%m-%d %H:%M:%S UTC"))));
                } else if task.is_consistent == Some(false) {
                    notes.push(note("the target is not yet consistent, since the source is copying tables".to_owned()));
                }
                notes.extend(task.warnings.into_iter().map(|warning| note(format!("warning: {warning}"))));
            }
        }
        if as_json {
            say(json!(self.statuses));
        } else if !rows.is_empty() {
            say(table(&["NAME", "TASK", "STATE", "WORKER"], rows));
            notes.iter().for_each(say);
        } else if self.failures.is_empty() {
            say("The worker has no connectors.");
        }
        if self.failures.is_empty() { Ok(()) } else { Err(self.failures.join("\n").into()) }
    }
}
