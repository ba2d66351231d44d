//! `rowferry run`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::Failure;
use crate::config::{Properties, files};
use crate::connector::Class;
use crate::http::{self, WorkerCell};
use crate::kafka::Tuning;
use crate::worker::access::Listener;
use crate::worker::{Definition, Refusal, Save, TargetState, Worker, WorkerConfig};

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

/// Checks every file before anything starts.
pub(super) fn read_files(paths: &[PathBuf]) -> Result<(WorkerConfig, Vec<(Properties, TargetState)>), Failure> {
    let first = paths.first().map(|path| files::read_connector(path)).transpose()?;
    let properties = first.filter(|first| !first.contains_key("connector.class") && !first.contains_key("name"));
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let config = WorkerConfig::read(properties.as_ref().unwrap_or(&Properties::new()), variables)
        .map_err(|problems| format!("the worker's {problems}"))?;

    let mut connectors: Vec<(Properties, TargetState)> = Vec::new();
    for path in &paths[usize::from(properties.is_some())..] {
        let mut connector = files::read_connector(path)?;
        let (state, name) = TargetState::take_initial(&mut connector)
            .and_then(|state| Ok((state, Definition::read(&connector, &config)?.name)))
            .map_err(|problems| format!("{}: the connector's {problems}", path.display()))?;
        if connectors.iter().any(|(earlier, _)| earlier.get("name").is_some_and(|other| other.trim() == name)) {
            return Err(
                format!("{}: an earlier file also has a connector named {name:?}; rename one", path.display()).into()
            );
        }
        connectors.push((connector, state));
    }
    Ok((config, connectors))
}

/// Ends at SIGTERM or Ctrl-C. It listens from the call on, not from the first poll.
pub fn stop_signal() -> Result<impl Future<Output = ()>, Failure> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A worker with its REST API.
pub struct Server {
    pub address: SocketAddr,
    worker: Arc<Worker>,
    background: JoinSet<()>,
}

impl Server {
    /// Waits for Kafka as long as it takes.
    pub async fn start(
        config: WorkerConfig,
        tuning: Tuning,
        connectors: Vec<(Properties, TargetState)>,
    ) -> Result<Self, Failure> {
        let Listener { address, is_https } = config.access.listener();
        let cannot_listen = |error| format!("cannot listen on {address}: {error}; set listeners to another address");
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let address = listener.local_addr()?;
        if !is_https && !address.ip().is_loopback() && config.access.has_credentials() {
            tracing::warn!("credentials and configs cross the network unencrypted; use an https listener");
        }
        let (cell, mut background) = (WorkerCell::default(), JoinSet::new());
        background.spawn(http::serve(listener, cell.clone(), &config.access)?);

        let worker = loop {
            match Worker::start(config.clone(), tuning.clone(), address).await {
                Err(error) if error.class() == Class::Transient => {
                    tracing::warn!(error = ?error.message, "waiting for Kafka; check bootstrap.servers and security.protocol")
                }
                outcome => break outcome?,
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        for (connector, state) in connectors {
            worker.save(connector, Save::NewOrReplace(state)).await.map_err(|refusal| match refusal {
                Refusal::Invalid(problems) => format!("a connector's {problems}"),
                Refusal::Failed(error) => error.message,
                other => format!("a connector was refused: {other:?}"),
            })?;
        }
        let running = cell.get_or_init(|| worker.clone()).clone();
        background.spawn(async move { running.run().await });
        let scheme = if is_https { "https" } else { "http" };
        tracing::info!(version = http::VERSION, group = config.group(), "listening on {scheme}://{address}");
        Ok(Self { address, worker, background })
    }

    pub fn worker(&self) -> &Worker {
        &self.worker
    }

    pub async fn stop(mut self) {
        self.background.shutdown().await;
        self.worker.stop().await;
    }
}
