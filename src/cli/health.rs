//! `rowferry health`, for a container that has no other HTTP client.

use serde_json::Value;

use super::Failure;
use super::client::{Client, WorkerAddress};
use super::output::{printable, say};

pub async fn run(worker: WorkerAddress) -> Result<(), Failure> {
    let health: Value = Client::connect(worker)?.get(&["health"]).await?;
    say(printable(health["status"].as_str().ok_or("the answer is not a worker's; check --url")?));
    Ok(())
}
