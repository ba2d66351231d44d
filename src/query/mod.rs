//! `QuerySource`: publishes what a query finds, and then runs a post query for each row or moves a cursor.

mod advice;
mod cursor;
mod feed;
mod post;
mod round;
mod settings;
mod sql_text;
mod task;

use std::sync::Arc;

use async_trait::async_trait;

#[cfg(test)]
pub use settings::QuerySettings;

use crate::connector::{
    Backlog, Connector, Direction, Offset, Plugin, Purged, Result, Source, SourceConnector, TaskContext, Unpublished,
};
use crate::record::{Op, Record, Value};
use crate::sql::Purpose;
use settings::Config;

pub const PLUGIN: Plugin = Plugin {
    class: "QuerySource",
    direction: Direction::Source,
    configure: |reader| Some(Connector::Source(Arc::new(QuerySource(Arc::new(Config::read(reader)?))))),
};

struct QuerySource(Arc<Config>);

#[async_trait]
impl SourceConnector for QuerySource {
    async fn start(&self, context: &TaskContext, offsets: Vec<Offset>) -> Result<Box<dyn Source>> {
        Ok(Box::new(task::Task::start(&self.0, context, &offsets).await?))
    }

    async fn missing_rights(&self, context: &TaskContext) -> Result<Vec<String>> {
        advice::missing_rights(&self.0, context).await
    }

    async fn unpublished(&self) -> Result<Vec<Unpublished>> {
        advice::unpublished(&self.0).await
    }

    async fn blank_records(&self, context: &TaskContext) -> Result<Vec<(String, Record)>> {
        let (config, mut blanks) = (&self.0, Vec::new());
        let mut session = config.database.connect(Purpose::Query).await?;
        for listed in config.settings.tables.iter().map(Some).chain(config.query.as_ref().map(|_| None)) {
            let mut feed = feed::Feed::open(&mut session, config, context, listed).await?;
            let nulls = vec![Value::Null; feed.table.columns.len()];
            blanks.push((feed.table.name.to_string(), feed.record(&session, Op::Insert, nulls)?));
        }
        Ok(blanks)
    }

    /// It installs no capture.
    async fn purge(&self, _context: &TaskContext, _force: bool) -> Result<Purged> {
        Ok(Purged::Done)
    }

    /// A query has no backlog that is cheaper to count than to publish.
    async fn backlog(&self) -> Result<Vec<Backlog>> {
        Ok(Vec::new())
    }
}
