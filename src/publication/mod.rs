//! `PublicationSource`: triggers stage each change in a publishing table, and a task publishes what waits there.

mod backfill;
mod catalog_watch;
mod children;
mod draft;
mod drift;
mod form;
mod install;
mod mutex;
mod purge;
mod receipt;
mod selection;
mod settings;
mod settler;
mod staged;
mod task;
mod topic;

use std::sync::Arc;

use async_trait::async_trait;

#[cfg(test)]
pub use settings::{ChildSettings, PublicationSettings, TableSettings};

use crate::connector::{
    Backlog, Connector, Direction, Offset, Plugin, Purged, Result, Source, SourceConnector, TaskContext,
};
use crate::record::{Type, Value};
use crate::sql::{PublishingLayout, Purpose, Session};
use settings::Config;

pub const PLUGIN: Plugin = Plugin {
    class: "PublicationSource",
    direction: Direction::Source,
    configure: |reader| Some(Connector::Source(Arc::new(PublicationSource(Config::read(reader)?)))),
};

struct PublicationSource(Config);

#[async_trait]
impl SourceConnector for PublicationSource {
    async fn start(&self, context: &TaskContext, offsets: Vec<Offset>) -> Result<Box<dyn Source>> {
        Ok(Box::new(task::Task::start(&self.0, context, &offsets).await?))
    }

    async fn advise(&self) -> Result<Vec<String>> {
        let selected = selection::select(&mut self.0.database.connect(Purpose::Capture).await?, &self.0).await?;
        Ok(selected.iter().filter_map(selection::Selected::advice).collect())
    }

    async fn purge(&self, context: &TaskContext, force: bool) -> Result<Purged> {
        purge::purge(&mut self.0.database.connect(Purpose::Capture).await?, context, force).await
    }

    async fn backlog(&self) -> Result<Vec<Backlog>> {
        let mut session = self.0.database.connect(Purpose::Capture).await?;
        let mut backlogs = Vec::new();
        for selected in selection::select(&mut session, &self.0).await? {
            let mut backlog = Backlog { table: selected.table.name.to_string(), rows_waiting: 0, oldest_age_ms: None };
            if let Some(publishing) = session.describe(&selected.publishing).await? {
                measure(&mut session, &PublishingLayout::of(publishing)?, &mut backlog).await?;
            }
            backlogs.push(backlog);
        }
        Ok(backlogs)
    }
}

/// The age is by the database's clock, which also stamped the rows.
async fn measure(session: &mut Session, layout: &PublishingLayout, backlog: &mut Backlog) -> Result<()> {
    let mut sql = session.sql("SELECT count(*), min(");
    sql.read(&layout.timestamp.name, &layout.timestamp.kind).push("), ").push(session.dialect.capture().now());
    staged::push_waiting(&mut sql, layout);
    for [count, oldest, now] in session.query_array(sql).await? {
        backlog.rows_waiting = count.as_int().unwrap_or(0).unsigned_abs();
        backlog.oldest_age_ms = micros_of(&oldest)
            .zip(micros_of(&now))
            .map(|(oldest, now)| now.saturating_sub(oldest).max(0) as u64 / 1000);
    }
    Ok(())
}

/// A publishing table's timestamp, as any driver reads it.
fn micros_of(timestamp: &Value) -> Option<i64> {
    match timestamp {
        Value::Instant(micros) | Value::Timestamp(micros) => Some(*micros),
        Value::Text(text) => micros_of(&Value::parse(text, &Type::Timestamp)?),
        _ => None,
    }
}
