//! The config topic. Its keys are `config:<name>` and `state:<name>`, so that pausing never rewrites a config.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::Properties;
use crate::connector::Result;
use crate::kafka::{Horizon, Log};

const CONFIG: &str = "config:";
const STATE: &str = "state:";
const DEAL: &str = "deal:";

/// The config whose source tasks may run, since those of all earlier ones are fenced. It outlives its connector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deal {
    pub version: i64,
    pub tasks: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum TargetState {
    #[default]
    Running,
    Paused,
    Stopped,
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub name: String,
    pub config: Properties,
    /// Changes whenever the config does.
    pub version: i64,
    pub state: TargetState,
}

pub struct ConfigStore {
    log: Arc<Log>,
}

impl ConfigStore {
    pub fn new(log: Arc<Log>) -> Self {
        Self { log }
    }

    pub async fn catch_up(&self) -> Result<()> {
        self.log.catch_up(Horizon::Written).await
    }

    pub fn all(&self) -> Result<Vec<Stored>> {
        self.starting_with("")
    }

    pub fn get(&self, name: &str) -> Result<Option<Stored>> {
        Ok(self.starting_with(name)?.into_iter().find(|stored| stored.name == name))
    }

    /// A state is written before its config and removed after it, so it is read second.
    fn starting_with(&self, name: &str) -> Result<Vec<Stored>> {
        let configs = self.log.entries::<Properties>(&format!("{CONFIG}{name}"))?;
        let states: HashMap<String, TargetState> =
            self.log.entries(&format!("{STATE}{name}"))?.into_iter().map(|entry| (entry.key, entry.value)).collect();
        let stored = configs.into_iter().filter_map(|entry| {
            let name = entry.key[CONFIG.len()..].to_owned();
            Some(Stored {
                state: *states.get(&format!("{STATE}{name}"))?,
                name,
                config: entry.value,
                version: entry.offset,
            })
        });
        Ok(stored.collect())
    }

    pub async fn put(&self, name: &str, config: &Properties) -> Result<()> {
        self.log.put(&format!("{CONFIG}{name}"), config).await
    }

    pub async fn put_state(&self, name: &str, state: TargetState) -> Result<()> {
        self.log.put(&format!("{STATE}{name}"), &state).await
    }

    pub fn deal(&self, name: &str) -> Result<Option<Deal>> {
        let key = format!("{DEAL}{name}");
        Ok(self.log.entries(&key)?.into_iter().find(|entry| entry.key == key).map(|entry| entry.value))
    }

    pub async fn put_deal(&self, name: &str, deal: &Deal) -> Result<()> {
        self.log.put(&format!("{DEAL}{name}"), deal).await
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        self.log.remove(&format!("{CONFIG}{name}")).await?;
        self.log.remove(&format!("{STATE}{name}")).await
    }
}
