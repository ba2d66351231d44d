//! Starts and stops tasks so that they match the config topic.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::runner::Runner;
use super::{Definition, Services, State, TargetState, TaskId};
use crate::connector::Result;

/// What a task should be doing. Any change to it replaces the task.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    /// Under the config of this version.
    Run(i64),
    Pause,
    Gone,
}

struct Supervised {
    order: Order,
    stop: CancellationToken,
    /// It ends only after the task's earlier incarnations have.
    ended: JoinHandle<()>,
}

#[derive(Default)]
struct Roster {
    tasks: BTreeMap<TaskId, Supervised>,
    /// For each connector, its config's version, and its definition if that config is valid.
    definitions: BTreeMap<String, (i64, Option<Arc<Definition>>)>,
    is_closed: bool,
}

pub struct Supervisor {
    services: Arc<Services>,
    roster: Mutex<Roster>,
}

impl Supervisor {
    pub fn new(services: Arc<Services>) -> Self {
        Self { services, roster: Mutex::default() }
    }

    /// It does not wait: a replacement starts by itself once the task before it has stopped.
    pub fn reconcile(&self) -> Result<()> {
        self.restart(&[])
    }

    pub fn restart(&self, restarted: &[TaskId]) -> Result<()> {
        let mut roster = self.roster.lock();
        if roster.is_closed {
            return Ok(());
        }
        let mut orders = self.orders(&mut roster)?;
        for id in roster.tasks.keys() {
            orders.entry(id.clone()).or_insert(Order::Gone);
        }
        for (id, order) in orders {
            let is_restart = restarted.contains(&id) && matches!(order, Order::Run(_));
            if is_restart || roster.tasks.get(&id).is_none_or(|task| task.order != order) {
                self.replace(&mut roster, id, order, if is_restart { State::Restarting } else { State::Unassigned });
            }
        }
        roster.tasks.retain(|_, task| task.order != Order::Gone || !task.ended.is_finished());
        Ok(())
    }

    /// The tasks that this worker should have. It is alone, so it has them all; sharing them out belongs here.
    fn orders(&self, roster: &mut Roster) -> Result<BTreeMap<TaskId, Order>> {
        let mut orders = BTreeMap::new();
        let mut earlier = roster.definitions.clone();
        let connectors = self.services.configs.all()?;
        roster.definitions.clear();
        for stored in connectors {
            let define =
                || (stored.version, Definition::read(&stored.config, &self.services.config).ok().map(Arc::new));
            let entry =
                earlier.remove(&stored.name).filter(|(version, _)| *version == stored.version).unwrap_or_else(define);
            let order = match stored.state {
                TargetState::Running => Some(Order::Run(stored.version)),
                TargetState::Paused => Some(Order::Pause),
                TargetState::Stopped => None,
            };
            let count = entry.1.as_ref().map_or(0, |definition| definition.task_count);
            orders.extend(
                (0..count).filter_map(|number| Some((TaskId { connector: stored.name.clone(), number }, order?))),
            );
            roster.definitions.insert(stored.name, entry);
        }
        Ok(orders)
    }

    fn replace(&self, roster: &mut Roster, id: TaskId, order: Order, meanwhile: State) {
        let before = roster.tasks.remove(&id).inspect(|task| task.stop.cancel());
        let definition = roster.definitions.get(&id.connector).and_then(|(_, definition)| definition.clone());
        if let Order::Run(_) = order {
            self.services.statuses.reset(&id, meanwhile);
        }
        let stop = CancellationToken::new();
        let (services, task, stopped) = (self.services.clone(), id.clone(), stop.clone());
        let work = async move {
            if let Some(before) = before {
                drop(before.ended.await);
            }
            match (order, definition) {
                _ if stopped.is_cancelled() => {}
                (Order::Run(version), Some(definition)) => {
                    Arc::new(Runner { services, id: task, definition, version, stop: stopped }).run().await
                }
                (Order::Pause, _) => services.statuses.reset(&task, State::Paused),
                _ => services.statuses.remove(&task),
            }
        };
        let span = tracing::info_span!("task", connector = ?id.connector, number = id.number);
        roster.tasks.insert(id, Supervised { order, stop, ended: tokio::spawn(work.instrument(span)) });
    }

    pub async fn stop_all(&self) {
        let tasks = std::mem::replace(&mut *self.roster.lock(), Roster { is_closed: true, ..Roster::default() }).tasks;
        tasks.values().for_each(|task| task.stop.cancel());
        for (id, task) in tasks {
            drop(task.ended.await);
            if task.order != Order::Gone {
                self.services.statuses.reset(&id, State::Unassigned);
            }
        }
    }
}
