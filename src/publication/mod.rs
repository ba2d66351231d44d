//! `PublicationSource`: triggers stage each change in a publishing table, and a task publishes what waits there.

mod advice;
mod attachments;
mod backfill;
mod catalog_watch;
mod children;
mod combinations;
mod draft;
mod drift;
mod failed;
mod floor;
mod form;
mod idle;
mod install;
mod mutex;
mod position;
mod provision;
mod published;
mod purge;
mod receipt;
mod reference;
mod restage;
mod rows;
mod selection;
mod settings;
mod settler;
mod share;
mod shrinker;
mod staged;
mod table_task;
mod tables;
mod task;
mod wildcards;

use std::sync::Arc;

use async_trait::async_trait;

pub use provision::Provision;
pub use published::{
    CaptureFacts, Readers, capture_facts, publishing_tables, remove_unless_read, remove_untaken, trim_unread,
};
#[cfg(test)]
pub use settings::{ChildSettings, PublicationSettings, TableSettings};

use crate::connector::{
    Backlog, Connector, Direction, Offset, Plugin, Purged, Result, Source, SourceConnector, SourceTable, TaskContext,
    Unpublished,
};
use crate::record::{Record, Value};
use crate::sql::{PublishingLayout, Purpose, Session, Status, TableName};
use install::Installer;
use settings::Config;

/// The default of `mutex.table`, which publications use.
const MUTEX_TABLE: &str = "rowferry_mutex";

pub const PLUGIN: Plugin = Plugin {
    class: "PublicationSource",
    direction: Direction::Source,
    configure: |reader| Some(Connector::Source(Arc::new(PublicationSource(Config::read(reader)?)))),
};

struct PublicationSource(Config);

impl PublicationSource {
    async fn connect(&self) -> Result<Session> {
        self.0.database.connect(Purpose::Capture).await
    }
}

#[async_trait]
impl SourceConnector for PublicationSource {
    async fn start(&self, context: &TaskContext, offsets: Vec<Offset>) -> Result<Box<dyn Source>> {
        Ok(Box::new(task::Task::start(&self.0, context, &offsets).await?))
    }

    fn most_tasks(&self) -> usize {
        let tables = &self.0.settings.tables;
        if self.0.settings.load_balancing || tables.iter().any(|table| table.to_string().contains('%')) {
            share::BUCKETS
        } else {
            tables.len()
        }
    }

    async fn retry_failed(&self, context: &TaskContext) -> Result<u64> {
        let (mut session, mut count) = (self.connect().await?, 0);
        let shards = if self.0.settings.load_balancing { context.task_count } else { 1 };
        for selected in &selection::select(&mut session, &self.0).await? {
            let installed = Installer { context, settings: &self.0.settings, selected, receipts: &[], shards }
                .inspect(&mut session)
                .await?;
            count += failed::retry(&mut session, selected, &installed).await?;
        }
        Ok(count)
    }

    async fn advise(&self) -> Result<Vec<String>> {
        Ok(selection::select(&mut self.connect().await?, &self.0)
            .await?
            .iter()
            .filter_map(selection::Selected::advice)
            .collect())
    }

    async fn missing_rights(&self, context: &TaskContext) -> Result<Vec<String>> {
        advice::missing_rights(&mut self.connect().await?, &self.0, context).await
    }

    async fn unpublished(&self) -> Result<Vec<Unpublished>> {
        advice::unpublished(&mut self.connect().await?, &self.0).await
    }

    async fn setup_sql(&self, context: &TaskContext) -> Result<Vec<String>> {
        advice::setup_sql(&mut self.connect().await?, &self.0, context).await
    }

    async fn has_withdrawn(&self, context: &TaskContext) -> Result<bool> {
        Ok(!published::withdrawn(&mut self.connect().await?, context, &self.0.settings.mutex_table.0).await?.is_empty())
    }

    async fn remove_withdrawn(&self, context: &TaskContext) -> Result<()> {
        published::remove_withdrawn(&mut self.connect().await?, context, &self.0.settings.mutex_table.0).await
    }

    async fn blank_records(&self, _context: &TaskContext) -> Result<Vec<(String, Record)>> {
        let mut session = self.connect().await?;
        let tables = selection::select(&mut session, &self.0).await?;
        let blank = |selected: &selection::Selected| {
            Some((selected.table.name.to_string(), tables::blank_record(session.dialect, selected)?))
        };
        Ok(tables.iter().filter_map(blank).collect())
    }

    async fn tables(&self, context: &TaskContext, offsets: &[Offset]) -> Result<Vec<Box<dyn SourceTable>>> {
        tables::list(&self.0, context, offsets).await
    }

    async fn purge(&self, context: &TaskContext, force: bool) -> Result<Purged> {
        purge::purge(&mut self.connect().await?, context, &self.0.settings.mutex_table.0, force).await
    }

    async fn ping(&self) -> Result<()> {
        self.connect().await.map(drop)
    }

    async fn backlog(&self) -> Result<Vec<Backlog>> {
        let mut session = self.connect().await?;
        let mut backlogs = Vec::new();
        for selected in selection::select(&mut session, &self.0).await? {
            backlogs.push(backlog_of(&mut session, &selected.table.name, &selected.publishing).await?);
        }
        Ok(backlogs)
    }
}

async fn backlog_of(session: &mut Session, table: &TableName, publishing: &TableName) -> Result<Backlog> {
    let mut backlog = Backlog { table: table.to_string(), rows_waiting: 0, oldest_age_ms: None, rows_failed: 0 };
    if let Some(publishing) = session.describe(publishing).await? {
        let oldest;
        (backlog.rows_waiting, backlog.rows_failed, oldest) =
            measure(session, &PublishingLayout::of(publishing)?).await?;
        // By the database's clock, which also stamped the rows.
        let now = session.now().await?;
        backlog.oldest_age_ms = oldest.map(|oldest| now.saturating_sub(oldest).max(0) as u64 / 1000);
    }
    Ok(backlog)
}

/// How many rows wait, how many have failed, and when the oldest that waits was staged.
async fn measure(session: &mut Session, layout: &PublishingLayout) -> Result<(u64, u64, Option<i64>)> {
    let mut sql = session.sql("SELECT ");
    for status in [Status::Waiting, Status::Failed] {
        layout.push_has(sql.push("count(CASE WHEN "), status).push(" THEN 1 END), ");
    }
    layout.push_has(sql.push("min(CASE WHEN "), Status::Waiting).push(" THEN ");
    sql.read(&layout.timestamp.name, &layout.timestamp.kind).push(" END) FROM ").rows_of(&layout.table);
    let [waiting, failed, oldest] = session.query_array(sql).await?.pop().unwrap_or_default();
    let count = |count: Value| count.as_int().unwrap_or(0).unsigned_abs();
    Ok((count(waiting), count(failed), oldest.as_micros()))
}
