//! Defines `PublicationSource`, which publishes the changes of tables that triggers or the database's log capture.

use std::sync::Arc;

use async_trait::async_trait;

use super::log::admin::LogAdmin;
use super::table::children::ChildTable;
use super::table::config::settings::CaptureMethod;
use super::table::config::source_config::TableSourceConfig;
use super::table::selection::CapturedTable;
use super::table::{hidden, published_table, shard, wildcards};
use super::trigger::admin::capture_admin::TriggerAdmin;
use super::trigger::admin::{advice, leaving, table_capture};
use super::trigger::state::mutex::MutexRow;
use super::unpublished::{self, Selected};
use super::{log, switch, trigger};
use crate::connector::{
    CaptureAdmin, Connector, ConnectorPlugin, DatabaseChecks, Direction, PublishedChild, Result, SourceConnector,
    SourceOffset, SourcePreview, SourceTable, SourceTables, SourceTask, TaskContext, UnpublishedRead,
};
use crate::record::Record;
use crate::sql::{ConnectionPurpose, Session};

pub const PLUGIN: ConnectorPlugin = ConnectorPlugin {
    class: "PublicationSource",
    direction: Direction::Source,
    configure: |reader| Some(Connector::Source(Arc::new(PublicationSource::new(TableSourceConfig::read(reader)?)))),
};

enum Method {
    Triggers(TriggerAdmin),
    Log(LogAdmin),
}

/// Publishes the changes of tables.
pub struct PublicationSource {
    config: TableSourceConfig,
    method: Method,
}

impl PublicationSource {
    pub fn new(config: TableSourceConfig) -> Self {
        let method = match config.settings.method {
            CaptureMethod::Triggers => Method::Triggers(TriggerAdmin(config.clone())),
            CaptureMethod::Log => Method::Log(LogAdmin(config.clone())),
        };
        Self { config, method }
    }

    async fn connect(&self) -> Result<Session> {
        self.config.database.connect(ConnectionPurpose::Capture).await
    }

    async fn selection(&self, session: &mut Session) -> Result<Vec<Selected>> {
        Ok(match self.method {
            Method::Triggers(_) => {
                let tables = trigger::state::selection::select(session, &self.config).await?.into_iter();
                tables.map(|one| (one.base.clone(), one.settings().is_manual().then_some(one.publishing))).collect()
            }
            Method::Log(_) => {
                log::selection::select(session, &self.config).await?.into_iter().map(|one| (one.base, None)).collect()
            }
        })
    }

    async fn select(&self, session: &mut Session) -> Result<Vec<Arc<CapturedTable>>> {
        Ok(self.selection(session).await?.into_iter().map(|(captured, _)| captured).collect())
    }
}

#[async_trait]
impl SourceConnector for PublicationSource {
    async fn start(&self, context: &TaskContext, offsets: Vec<SourceOffset>) -> Result<Box<dyn SourceTask>> {
        switch::start(&self.config, context, &offsets).await
    }

    fn max_tasks(&self) -> usize {
        let settings = &self.config.settings;
        match self.method {
            Method::Log(_) => 1,
            _ if settings.transactions => 1,
            _ if settings.load_balancing || settings.tables.iter().any(|table| table.to_string().contains('%')) => {
                shard::BUCKETS
            }
            _ => settings.tables.len(),
        }
    }

    fn reads_log(&self) -> bool {
        matches!(self.method, Method::Log(_))
    }

    fn checks(&self) -> Option<&dyn DatabaseChecks> {
        Some(self)
    }

    fn preview(&self) -> Option<&dyn SourcePreview> {
        Some(self)
    }

    fn captures(&self) -> Option<&dyn CaptureAdmin> {
        Some(match &self.method {
            Method::Triggers(admin) => admin,
            Method::Log(admin) => admin,
        })
    }

    fn rereading(&self) -> Option<&dyn SourceTables> {
        Some(self)
    }
}

#[async_trait]
impl DatabaseChecks for PublicationSource {
    async fn ping(&self) -> Result<()> {
        self.connect().await.map(drop)
    }

    async fn advise(&self) -> Result<Vec<String>> {
        let mut session = self.connect().await?;
        let tables = self.select(&mut session).await?;
        let unused = wildcards::unused_exclusions(&mut session, &self.config.settings.excluded_tables).await?;
        let triggers = self.config.database.dialect.triggers().filter(|_| matches!(self.method, Method::Triggers(_)));
        let triggered = tables.iter().filter(|captured| !captured.settings().is_manual());
        let effects = triggered.filter_map(|captured| triggers?.effects_on_application(&captured.table.name));
        let advice = tables.iter().filter_map(|captured| captured.advice());
        Ok(advice.chain(effects).chain(hidden::warnings(&self.config, &tables)).chain(unused).collect())
    }

    async fn missing_rights(&self, context: &TaskContext) -> Result<Vec<String>> {
        match &self.method {
            Method::Triggers(_) => advice::missing_rights(&mut self.connect().await?, &self.config, context).await,
            Method::Log(admin) => {
                let (mut problems, mut session) = (admin.problems(context).await?, self.connect().await?);
                let tables = self.select(&mut session).await?;
                let tables = Vec::from_iter(tables.iter().map(|captured| captured.table.name.to_string()));
                let owned = MutexRow::all_of_name(&mut session, context, &self.config.settings.mutex_table.0).await?;
                let listed = owned.iter().filter(|mutex_row| tables.contains(&mutex_row.source)).collect();
                problems.extend(leaving::missing_rights(&mut session, listed).await?);
                Ok(problems)
            }
        }
    }

    async fn setup_sql(&self, context: &TaskContext) -> Result<Vec<String>> {
        match &self.method {
            Method::Triggers(_) => advice::setup_sql(&mut self.connect().await?, &self.config, context).await,
            Method::Log(admin) => admin.setup_sql(context).await,
        }
    }
}

#[async_trait]
impl SourcePreview for PublicationSource {
    async fn blank_records(&self, _context: &TaskContext) -> Result<Vec<(String, Record)>> {
        let mut session = self.connect().await?;
        let tables = self.select(&mut session).await?;
        let blank = |captured: &Arc<CapturedTable>| {
            Some((captured.table.name.to_string(), published_table::blank_record(session.dialect, captured)?))
        };
        Ok(tables.iter().filter_map(blank).collect())
    }

    async fn children(&self) -> Result<Vec<(String, PublishedChild)>> {
        let mut all = Vec::new();
        for captured in self.select(&mut self.connect().await?).await? {
            let children = ChildTable::describe_all(captured.published_children(), None);
            all.extend(children.into_iter().map(|child| (captured.table.name.to_string(), child)));
        }
        Ok(all)
    }

    async fn unpublished(&self) -> Result<Vec<UnpublishedRead>> {
        let mut session = self.connect().await?;
        let selection = self.selection(&mut session).await;
        unpublished::find(&mut session, &self.config, selection).await
    }
}

#[async_trait]
impl SourceTables for PublicationSource {
    async fn tables(&self, context: &TaskContext, offsets: &[SourceOffset]) -> Result<Vec<Box<dyn SourceTable>>> {
        switch::check_not_changing(&self.config, context).await?;
        match &self.method {
            Method::Triggers(_) => table_capture::list(&self.config, context, offsets).await,
            Method::Log(admin) => admin.tables(context, offsets).await,
        }
    }
}
