//! Opens a sink's dead letters for a request.

use std::sync::Arc;

use super::lag::LetterCounts;
use super::sink_host::Host;
use super::{Definition, Refusal, Services, State, Worker};
use crate::connector::{Connector, DeadLetters, Result};

impl Services {
    pub(super) async fn count_dead_letters(self: &Arc<Self>, definition: &Arc<Definition>) -> Result<LetterCounts> {
        let Connector::Sink(sink) = &definition.connector else { return Ok(LetterCounts::new()) };
        // Counting does not use Kafka, so the connector's own clients are not opened for it.
        let host = Host::new(self, self.cluster.clone(), definition);
        sink.dead_letters(&self.context_without_task(definition), host).await?.count_open().await
    }
}

impl Worker {
    pub async fn dead_letters(&self, name: &str) -> Result<Box<dyn DeadLetters>, Refusal> {
        let definition = Arc::new(self.define(&self.connector(name)?.config).map_err(Refusal::Invalid)?);
        let Connector::Sink(sink) = &definition.connector else {
            return Err(Refusal::Conflict(format!("Connector {name} is a source; only a sink has dead letters")));
        };
        let context = self.services.context_without_task(&definition);
        let host = Host::new(&self.services, self.services.cluster_for(&definition).await?, &definition);
        Ok(sink.dead_letters(&context, host).await?)
    }

    /// A running sink replays its queued letters by itself. While it does not run, this worker stands in for it.
    pub fn see_to_queued_letters(self: Arc<Self>, name: String, mut letters: Box<dyn DeadLetters>) {
        tokio::spawn(async move {
            let version = || self.connector(&name).ok().map(|stored| stored.version);
            let is_running = || {
                let tasks = self.statuses(&name);
                !tasks.is_empty() && tasks.iter().all(|(_, task)| task.state == State::Running && task.trace.is_none())
            };
            let opened_at = version();
            while version() == opened_at && !is_running() {
                match letters.work_off_some().await {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(error) => {
                        return tracing::warn!(connector = ?name, error = ?error.message, "cannot replay dead letters");
                    }
                }
            }
        });
    }
}
