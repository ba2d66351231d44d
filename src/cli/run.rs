//! `rowferry run`

use std::path::PathBuf;

use super::Failure;
use super::environment::{read_files, stop_signal};
use super::server::Server;
use crate::kafka::Tuning;

#[derive(clap::Args)]
pub struct Arguments {
    /// The worker's properties, then connectors to create or update, as .json or .properties files. All are optional.
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub async fn run(arguments: Arguments) -> Result<(), Failure> {
    let (config, connectors) = read_files(&arguments.files)?;
    let stop = stop_signal()?;
    tokio::pin!(stop);
    let server = tokio::select! {
        server = Server::start(config, Tuning::default(), connectors) => server?,
        () = &mut stop => return Ok(()),
    };
    stop.await;
    tracing::info!("stopping");
    server.stop().await;
    Ok(())
}
