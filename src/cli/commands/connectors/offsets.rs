//! `rowferry connectors offsets` reads, sets and resets a connector's offsets, in the form that the API has.

use std::path::PathBuf;

use reqwest::Method;
use serde_json::Value;

use crate::cli::client::{ApiClient, WorkerAddress};
use crate::cli::failure::Failure;
use crate::cli::output::{printable, say};
use crate::config::files;

#[derive(clap::Subcommand)]
pub enum OffsetsAction {
    /// Print a connector's offsets, as JSON.
    Get(Chosen),
    /// Set offsets of a stopped connector. A null offset resets its partition.
    Set {
        #[command(flatten)]
        chosen: Chosen,
        /// JSON in the form that `get` prints, with only the partitions to change.
        #[arg(value_name = "FILE")]
        file: PathBuf,
    },
    /// Remove all offsets of a stopped connector, so that it starts from the beginning.
    Reset(Chosen),
}

#[derive(clap::Args)]
pub struct Chosen {
    #[arg(value_name = "NAME")]
    name: String,
    #[command(flatten)]
    worker: WorkerAddress,
}

pub async fn run(action: OffsetsAction) -> Result<(), Failure> {
    let (Chosen { name, worker }, method, body) = match action {
        OffsetsAction::Get(chosen) => (chosen, Method::GET, None),
        OffsetsAction::Reset(chosen) => (chosen, Method::DELETE, None),
        OffsetsAction::Set { chosen, file } => {
            let body = files::read_bytes(&file).and_then(|bytes| files::parse_json(&bytes));
            (chosen, Method::PATCH, Some(body.map_err(|error| format!("{}: {error}", file.display()))?))
        }
    };
    let answer =
        ApiClient::connect(worker)?.call::<Value>(method, &["connectors", &name, "offsets"], body.as_ref()).await;
    let in_our_words = |Failure(reason)| {
        Failure(
            reason.replace(&format!("PUT /connectors/{name}/stop"), &format!("run `rowferry connectors stop {name}`")),
        )
    };
    let answer = answer.map_err(in_our_words)?;
    say(answer["message"].as_str().map_or_else(|| format!("{answer:#}"), printable));
    Ok(())
}
