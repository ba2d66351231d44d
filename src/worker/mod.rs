//! The runtime: stores connectors' configs in Kafka, and keeps their tasks running.

mod configs;
mod dead_letters;
mod decoder;
mod definition;
mod fencing;
mod formats;
pub mod lag;
mod offsets;
mod publisher;
#[cfg(test)]
mod reference;
mod removal;
mod runner;
mod settings;
mod sink_host;
mod sink_loop;
mod source_loop;
mod status;
mod supervisor;
mod transformed;
mod xsd;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use configs::{Stored, TargetState};
pub use definition::Definition;
pub use removal::Removal;
pub use settings::WorkerConfig;
pub use status::{State, TaskId, TaskStatus};

use crate::config::{Problems, Properties, secrets};
use crate::connector::{Connector, Error, Fault, Report, Result, TaskContext};
use crate::convert::{Converter, Registry, Side};
use crate::kafka::{Cluster, Log, Tuning};
use crate::registry::BuiltInRegistry;
use configs::ConfigStore;
use offsets::OffsetStore;
use status::StatusBoard;
use supervisor::Supervisor;

const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const UNHEALTHY_AFTER: Duration = Duration::from_secs(30);

/// What every task of a worker shares.
pub struct Services {
    pub config: WorkerConfig,
    pub cluster: Arc<Cluster>,
    pub cluster_id: String,
    pub registry: Arc<BuiltInRegistry>,
    configs: ConfigStore,
    offsets: OffsetStore,
    statuses: StatusBoard,
}

impl Services {
    fn context(&self, definition: &Definition, task: u32, report: Arc<dyn Report>) -> TaskContext {
        let (group, kafka_cluster) = (self.config.group().to_owned(), self.cluster_id.clone());
        TaskContext {
            connector: definition.name.clone(),
            task: task as usize,
            task_count: definition.task_count as usize,
            group,
            kafka_cluster,
            report,
        }
    }

    /// The converters for keys and for values.
    fn converters(&self, definition: &Definition) -> Result<(Converter, Converter)> {
        let built_in: Arc<dyn Registry> = self.registry.clone();
        Ok((definition.converters.open(Side::Key, &built_in)?, definition.converters.open(Side::Value, &built_in)?))
    }
}

pub struct Worker {
    pub services: Arc<Services>,
    supervisor: Supervisor,
    /// One change at a time, so that its checks still hold when it is written.
    changing: tokio::sync::Mutex<()>,
    refreshed: Mutex<Instant>,
}

/// Why a change to a connector was not made.
#[derive(Debug)]
pub enum Refusal {
    Invalid(Problems),
    Exists,
    NotFound,
    /// Not in the connector's present state.
    Conflict(String),
    Failed(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Clone, Copy)]
pub enum Save {
    /// Fails if the connector exists.
    New(TargetState),
    NewOrReplace,
}

impl Worker {
    /// Creates and reads the internal topics. It writes nothing to them until all four have passed.
    pub async fn start(config: WorkerConfig, tuning: Tuning, worker_id: String) -> Result<Arc<Self>> {
        let cluster = Cluster::new(&config.bootstrap_servers(), tuning)?;
        let (cluster_id, brokers) = cluster.identify().await?;
        let open = async |topic: settings::InternalTopic| {
            Log::open(&cluster, config.group(), &topic.name, topic.setting, topic.spec).await
        };
        let [configs, offsets, statuses, schemas] = config.internal_topics(brokers);
        let (configs, offsets, statuses, schemas) =
            tokio::try_join!(open(configs), open(offsets), open(statuses), open(schemas))?;
        let services = Arc::new(Services {
            registry: Arc::new(BuiltInRegistry::new(schemas)),
            configs: ConfigStore::new(configs),
            offsets: OffsetStore::new(offsets),
            statuses: StatusBoard::new(statuses, worker_id),
            config,
            cluster,
            cluster_id,
        });
        let supervisor = Supervisor::new(services.clone());
        Ok(Arc::new(Self {
            services,
            supervisor,
            changing: tokio::sync::Mutex::default(),
            refreshed: Mutex::new(Instant::now()),
        }))
    }

    /// Runs the stored connectors, and follows the config topic. It never returns.
    pub async fn run(&self) {
        loop {
            if let Err(error) = self.refresh().await {
                tracing::warn!(error = ?error.message, "cannot read the config topic");
            }
            tokio::time::sleep(REFRESH_INTERVAL).await;
        }
    }

    async fn refresh(&self) -> Result<()> {
        self.services.configs.catch_up().await?;
        self.supervisor.reconcile()?;
        *self.refreshed.lock() = Instant::now();
        Ok(())
    }

    pub fn is_healthy(&self) -> bool {
        self.refreshed.lock().elapsed() < UNHEALTHY_AFTER
    }

    /// Stops every task, giving each a moment to finish what it has begun.
    pub async fn stop(&self) {
        self.supervisor.stop_all().await;
        self.services.statuses.flush().await;
    }

    pub fn connectors(&self) -> Result<Vec<Stored>> {
        self.services.configs.all()
    }

    pub fn connector(&self, name: &str) -> Result<Stored, Refusal> {
        self.services.configs.get(name)?.ok_or(Refusal::NotFound)
    }

    pub fn define(&self, config: &Properties) -> Result<Definition, Problems> {
        Definition::read(config, &self.services.config)
    }

    pub fn statuses(&self, connector: &str) -> Vec<(u32, TaskStatus)> {
        self.services.statuses.of(connector)
    }

    pub fn worker_id(&self) -> &str {
        &self.services.statuses.worker_id
    }

    /// Returns whether the connector is new. Saving the config that it has already restarts nothing.
    pub async fn save(&self, mut config: Properties, how: Save) -> Result<bool, Refusal> {
        let _changing = self.changing.lock().await;
        self.services.configs.catch_up().await?;
        let existing = self.services.configs.get(config.get("name").map_or("", |name| name.trim()))?;
        secrets::restore(&mut config, existing.as_ref().map(|stored| &stored.config)).map_err(Refusal::Invalid)?;
        let name = self.define(&config).map_err(Refusal::Invalid)?.name;
        match (&existing, how) {
            (Some(_), Save::New(_)) => return Err(Refusal::Exists),
            (Some(stored), _) if stored.config == config => return Ok(false),
            (Some(_), _) => {}
            (None, Save::New(state)) => self.services.configs.put_state(&name, state).await?,
            (None, Save::NewOrReplace) => self.services.configs.put_state(&name, TargetState::Running).await?,
        }
        self.services.configs.put(&name, &config).await?;
        self.refresh().await?;
        Ok(existing.is_none())
    }

    pub async fn set_state(&self, name: &str, state: TargetState) -> Result<(), Refusal> {
        let _changing = self.changing.lock().await;
        self.connector(name)?;
        self.services.configs.put_state(name, state).await?;
        Ok(self.refresh().await?)
    }

    /// Cautions about a connector's tables. A database that is slow or wrong is left for the task to report.
    pub async fn advise(&self, config: &Properties) -> Vec<String> {
        let Ok(definition) = self.define(config) else { return Vec::new() };
        tokio::time::timeout(Duration::from_secs(2), definition.connector.advise())
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
    }

    /// Restarts the tasks, which read their tables anew, and waits until they have.
    pub async fn refresh_tables(&self, name: &str) -> Result<(), Refusal> {
        if self.connector(name)?.state != TargetState::Running {
            return Err(Refusal::Conflict(format!(
                "Connector {name} is not running; it reads its tables anew when it is resumed"
            )));
        }
        self.restart(name, |_, _| true)?;
        let has_started = |status: &TaskStatus| status.state != State::Restarting && status.state != State::Unassigned;
        self.until_tasks(name, has_started).await?;
        match self
            .statuses(name)
            .into_iter()
            .find(|(_, status)| status.retries > 0)
            .and_then(|(_, status)| status.trace)
        {
            Some(reason) => Err(Error::setup(reason).into()),
            None => Ok(()),
        }
    }

    /// Returns how many rows wait again.
    pub async fn retry_failed(&self, name: &str) -> Result<u64, Refusal> {
        let definition = self.define(&self.connector(name)?.config).map_err(Refusal::Invalid)?;
        match &definition.connector {
            Connector::Source(source) => {
                Ok(source.retry_failed(&self.services.context(&definition, 0, Arc::new(removal::ToLog))).await?)
            }
            Connector::Sink(_) => {
                Err(Refusal::Conflict(format!("Connector {name} is a sink, which has no rows marked F")))
            }
        }
    }

    async fn until_tasks(&self, name: &str, is_ready: impl Fn(&TaskStatus) -> bool) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(90);
        while !self.statuses(name).iter().all(|(_, status)| is_ready(status)) {
            if Instant::now() > deadline {
                return Err(Fault::Timeout.error(format!("the tasks of {name} did not answer in time; see its status")));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// Restarts the connector's tasks that `chosen` picks.
    pub fn restart(&self, name: &str, chosen: impl Fn(u32, &TaskStatus) -> bool) -> Result<(), Refusal> {
        self.connector(name)?;
        let tasks = self.statuses(name).into_iter().filter(|(number, status)| chosen(*number, status));
        Ok(self
            .supervisor
            .restart(&tasks.map(|(number, _)| TaskId { connector: name.to_owned(), number }).collect::<Vec<_>>())?)
    }
}
