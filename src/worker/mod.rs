//! The runtime: stores connectors' configs in Kafka, and keeps their tasks running.

pub mod access;
pub mod backfills;
mod catalog;
mod configs;
mod dead_letters;
mod decoder;
mod definition;
mod definitions;
mod fencing;
mod formats;
#[cfg(test)]
mod fuzz;
pub mod lag;
pub mod loggers;
pub mod meters;
pub mod monitor;
mod offsets;
mod placement;
pub mod plugins;
mod preview;
mod publisher;
#[cfg(test)]
mod reference;
mod removal;
mod repositioning;
mod runner;
mod settings;
mod sink_host;
mod sink_loop;
mod source_loop;
mod status;
mod supervisor;
mod transformed;
mod upkeep;
mod used_topics;
pub mod verify;
mod xsd;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use parking_lot::Mutex;

pub use configs::{Stored, TargetState};
pub use definition::{Definition, add_plugins};
pub use removal::Removal;
pub use settings::WorkerConfig;
pub use status::{State, TaskId, TaskStatus};

use crate::catalog::Catalog;
use crate::config::{Problems, Properties, files, secrets};
use crate::connector::{Connector, Direction, Error, Fault, Report, Result, TaskContext};
use crate::convert::{Converter, Registry};
use crate::kafka::{Cluster, Log, Membership, Role, Tuning};
use crate::record::Side;
use crate::registry::BuiltInRegistry;
use configs::ConfigStore;
use definitions::Definitions;
use offsets::OffsetStore;

use status::StatusBoard;
use supervisor::Supervisor;
use upkeep::Upkeep;
use used_topics::UsedTopics;

/// What every task of a worker shares.
pub struct Services {
    pub config: WorkerConfig,
    pub cluster: Arc<Cluster>,
    pub cluster_id: String,
    pub registry: Arc<BuiltInRegistry>,
    pub used_topics: UsedTopics,
    monitor: monitor::Monitor,
    configs: ConfigStore,
    offsets: OffsetStore,
    statuses: StatusBoard,
    membership: Arc<Membership>,
    definitions: Definitions,
}

impl Services {
    pub fn definition(&self, stored: &Stored) -> Result<Arc<Definition>, Problems> {
        self.definitions.of(stored, &self.config)
    }

    /// Kafka as the connector's own client settings see it.
    async fn cluster_for(&self, definition: &Definition) -> Result<Arc<Cluster>> {
        let role = if definition.direction() == Direction::Source { Role::Producer } else { Role::Consumer };
        self.cluster
            .for_connector(&definition.clients, role, self.config.internal_topics(1).map(|topic| topic.name).into())
            .await
    }

    /// A config that this worker cannot use may do for others, so each task that it could have gets a status.
    fn task_count(&self, stored: &Stored) -> u32 {
        let most =
            || -> u32 { stored.config.get("tasks.max").and_then(|count| count.trim().parse().ok()).unwrap_or(1) };
        self.definition(stored)
            .map_or_else(|_| most().clamp(1, definition::MOST_TASKS as u32), |definition| definition.task_count)
    }

    fn slot_of(&self, stored: &Stored, number: u32) -> i32 {
        stored.slots.get(&number).map_or(0, |slot| slot.rem_euclid(self.membership.slot_count))
    }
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
    catalogs: BTreeMap<String, Arc<Catalog>>,
    /// One change at a time, so that its checks still hold when it is written.
    changing: tokio::sync::Mutex<()>,
    upkeep: tokio::sync::Mutex<Upkeep>,
    refreshed: Mutex<Instant>,
}

/// Why a change to a connector was not made.
#[derive(Debug)]
pub enum Refusal {
    Invalid(Problems),
    BadRequest(String),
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

/// Each with the state that the connector starts in, if it is new.
#[derive(Clone, Copy)]
pub enum Save {
    /// Fails if the connector exists.
    New(TargetState),
    NewOrReplace(TargetState),
}

impl Worker {
    /// Creates and reads the internal topics, and joins the group. It writes nothing until all of them have passed.
    pub async fn start(config: WorkerConfig, tuning: Tuning, address: SocketAddr) -> Result<Arc<Self>> {
        let mut catalogs = BTreeMap::new();
        for (name, named) in &config.databases.0 {
            catalogs.insert(name.clone(), Arc::new(Catalog::new(named, &config.catalog)?));
        }
        let cluster = Cluster::new(&config.own_clients, tuning)?;
        let (cluster_id, brokers) = cluster.identify().await?;
        let open = async |topic: settings::InternalTopic| {
            Log::open(&cluster, config.group(), &topic.name, topic.setting, topic.spec).await
        };
        let [configs, offsets, statuses, schemas, slots] = config.internal_topics(brokers);
        let slots = cluster.ensure_topic(&slots.name, &slots.spec);
        let (configs, offsets, statuses, schemas, (slots, _)) =
            tokio::try_join!(open(configs), open(offsets), open(statuses), open(schemas), slots)?;
        let (worker_id, enrolment) = (config.worker_id(address), config.enrolment(address));

        let membership = Arc::new(Membership::join(&cluster, slots, enrolment)?);
        let services = Arc::new(Services {
            registry: Arc::new(BuiltInRegistry::new(schemas)),
            configs: ConfigStore::new(configs),
            offsets: OffsetStore::new(offsets),
            used_topics: UsedTopics::new(statuses.clone()),
            monitor: monitor::Monitor::new(statuses.clone()),
            statuses: StatusBoard::new(statuses, membership.clone(), worker_id),
            membership,
            definitions: Definitions::default(),
            config,
            cluster,
            cluster_id,
        });
        Ok(Arc::new(Self {
            supervisor: Supervisor::new(services.clone()),
            catalogs,
            changing: tokio::sync::Mutex::default(),
            upkeep: Upkeep::new(&services).into(),
            refreshed: Mutex::new(Instant::now()),
            services,
        }))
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

    /// Of every task that exists or should, on whichever worker.
    pub fn statuses(&self, connector: &str) -> Vec<(u32, TaskStatus)> {
        let Ok(stored) = self.connector(connector) else { return Vec::new() };
        let board = &self.services.statuses;
        let mut records = board.of(connector);
        let count = if stored.state == TargetState::Stopped { 0 } else { self.services.task_count(&stored) };
        let mut statuses = Vec::new();
        for number in 0..count {
            let revision = stored.revision(number);
            let mut status = match records.remove(&number) {
                Some(record) if record.revision >= revision || stored.state != TargetState::Running => record.status,
                // Its worker has yet to act on the latest word.
                Some(record) => {
                    let state = if revision > stored.version { State::Restarting } else { State::Unassigned };
                    let TaskStatus { worker_id, last_success_ms, .. } = record.status;
                    TaskStatus { state, worker_id, last_success_ms, ..TaskStatus::default() }
                }
                None => board.fresh(State::Unassigned),
            };
            if status.state == State::Unassigned {
                status.trace = status.trace.or_else(|| self.services.membership.absence());
            }
            statuses.push((number, status));
        }
        statuses.extend(records.into_iter().map(|(number, record)| (number, record.status)));
        statuses
    }

    pub fn worker_id(&self) -> &str {
        &self.services.statuses.worker_id
    }

    /// Returns whether the connector is new. Saving the config that it has already restarts nothing.
    pub async fn save(&self, config: Properties, how: Save) -> Result<bool, Refusal> {
        let _changing = self.changing.lock().await;
        self.services.configs.catch_up().await?;
        self.store(config, how).await
    }

    /// `changes` is a flat config, in which null removes a key.
    pub async fn patch(&self, name: &str, changes: &serde_json::Value) -> Result<(), Refusal> {
        let _changing = self.changing.lock().await;
        self.services.configs.catch_up().await?;
        let Stored { mut config, state, .. } = self.connector(name)?;
        files::patch(&mut config, changes)
            .and_then(|()| files::name_connector(&mut config, name))
            .map_err(Refusal::BadRequest)?;
        self.store(config, Save::NewOrReplace(state)).await.map(drop)
    }

    async fn store(&self, mut config: Properties, how: Save) -> Result<bool, Refusal> {
        let existing = self.services.configs.get(config.get("name").map_or("", |name| name.trim()))?;
        secrets::restore(&mut config, existing.as_ref().map(|stored| &stored.config)).map_err(Refusal::Invalid)?;
        let definition = self.define(&config).map_err(Refusal::Invalid)?;
        let name = &definition.name;
        match (&existing, how) {
            (Some(_), Save::New(_)) => return Err(Refusal::Exists),
            (Some(stored), _) if stored.config == config => return Ok(false),
            _ => self.check_publication(&definition, existing.as_ref()).await?,
        }
        if let (None, Save::New(state) | Save::NewOrReplace(state)) = (&existing, how) {
            self.services.configs.put_state(name, state).await?;
        }
        self.services.configs.put(name, &config).await?;
        self.refresh().await?;
        Ok(existing.is_none())
    }

    pub async fn set_state(&self, name: &str, state: TargetState) -> Result<(), Refusal> {
        let _changing = self.changing.lock().await;
        self.services.configs.catch_up().await?;
        self.connector(name)?;
        self.services.configs.put_state(name, state).await?;
        Ok(self.refresh().await?)
    }

    /// Cautions about a connector's tables. A database that is slow or wrong is left for the task to report.
    pub async fn advise(&self, config: &Properties) -> Vec<String> {
        let Ok(definition) = self.define(config) else { return Vec::new() };
        let advice = tokio::time::timeout(Duration::from_secs(2), definition.connector.advise()).await;
        let advice = advice.ok().and_then(Result::ok).unwrap_or_default();
        definition.warnings.iter().chain(&advice).map(|warning| secrets::scrub(warning)).collect()
    }

    /// Restarts the tasks, which read their tables anew, and waits until they have.
    pub async fn refresh_tables(&self, name: &str) -> Result<(), Refusal> {
        if self.connector(name)?.state != TargetState::Running {
            return Err(Refusal::Conflict(format!(
                "Connector {name} is not running; it reads its tables anew when it is resumed"
            )));
        }
        self.restart(name, |_, _| true).await?;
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
        loop {
            self.services.statuses.catch_up().await?;
            if self.statuses(name).iter().all(|(_, status)| is_ready(status)) {
                return Ok(());
            }
            if Instant::now() > deadline {
                return Err(Fault::Timeout.error(format!("the tasks of {name} did not answer in time; see its status")));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Restarts the connector's tasks that `chosen` picks, wherever they run.
    pub async fn restart(&self, name: &str, chosen: impl Fn(u32, &TaskStatus) -> bool) -> Result<(), Refusal> {
        let stored = self.connector(name)?;
        let statuses = self.statuses(name).into_iter().filter(|(number, status)| chosen(*number, status));
        let tasks: Vec<TaskId> = statuses.map(|(number, _)| stored.task(number)).collect();
        try_join_all(tasks.iter().map(|id| self.services.configs.put_restart(id))).await?;
        Ok(self.refresh().await?)
    }
}
