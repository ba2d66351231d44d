//! `SubscriptionSink`: applies records to tables in lanes, each of which commits its rows and its offsets together.

mod apply;
mod change;
mod dead_letters;
mod guards;
mod lane;
mod offsets;
mod plan;
mod planner;
mod settings;
mod target;
mod task;

use std::sync::Arc;

use async_trait::async_trait;

#[cfg(test)]
pub use settings::SubscriptionSettings;

use crate::connector::{Claim, Connector, Direction, Plugin, Result, Sink, SinkConnector, TaskContext};
use guards::Guards;
use settings::Config;

pub const PLUGIN: Plugin = Plugin {
    class: "SubscriptionSink",
    direction: Direction::Sink,
    configure: |reader| {
        let config = Config::read(reader)?;
        Some(Connector::Sink(Arc::new(SubscriptionSink {
            guards: Arc::new(Guards::new(&config.settings)),
            config: Arc::new(config),
        })))
    },
};

struct SubscriptionSink {
    config: Arc<Config>,
    guards: Arc<Guards>,
}

#[async_trait]
impl SinkConnector for SubscriptionSink {
    async fn start(&self, context: &TaskContext, claims: &[Claim]) -> Result<Box<dyn Sink>> {
        Ok(Box::new(task::Task::start(&self.config, &self.guards, context, claims).await?))
    }
}
