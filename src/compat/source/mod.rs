//! Runs the JDBC sources as a QuerySource, with their choice of tables, their records and their offsets.

mod offsets;
mod settings;
mod tables;
mod types;

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;

use super::rules;
use super::vendor::JdbcVendor;
use crate::config::{Parse, Reader};
use crate::connector::{
    Connector, DatabaseChecks, Error, Fault, Result, SourceBatch, SourceConnector, SourceOffset, SourcePreview,
    SourceTask, TaskContext, UnpublishedRead,
};
use crate::kafka::TopicTemplate;
use crate::record::verbatim::Stored;
use crate::record::{Field, Record, Schema, Value};
use crate::source::query;
use crate::source::query::{JdbcCompatFormat, Method, QueryMode, QuerySettings, SqlText};
use crate::sql::{Column, ConnectionPurpose, Database, Table, TableName, TableRef, Zone};
use settings::{ColumnTypes, SourceSettings};
use types::JdbcTypes;

/// The connector's entry that says whether it has the original's types.
const HAS_ORIGINAL_TYPES: &str = "original-types";

pub fn configure(reader: &mut Reader, vendor: JdbcVendor) -> Option<Connector> {
    let (database, settings) =
        (rules::with_driver_properties(reader, vendor, Database::read), SourceSettings::read(reader, vendor));
    let (database, settings) = (database?, settings?);
    let properties = &settings.properties;
    let query = properties.query.as_ref().map(|text| SqlText::parse(text, database.dialect.lexicon())).transpose();
    let query = query.map_err(|reason| reader.refuse("query", reason)).ok()?;
    let base = query::QueryConfig {
        settings: QuerySettings {
            query: None,
            tables: Vec::new(),
            post_query: None,
            allow_unbound: false,
            mode: Some(properties.mode),
            incrementing_column: properties.incrementing_column.clone().filter(|_| properties.mode.increments()),
            incrementing_initial: settings.incrementing_initial.filter(|_| properties.mode == QueryMode::Incrementing),
            timestamp_columns: if properties.mode.has_time() {
                properties.timestamp_columns.clone()
            } else {
                Vec::new()
            },
            timestamp_initial: settings.timestamp_initial.filter(|_| properties.mode.has_time()),
            delay: properties.delay,
            max_rows: settings.max_rows,
            poll_interval: properties.poll_interval,
            topic: TopicTemplate::parse(if query.is_some() { "${prefix}" } else { "${prefix}${table}" }).ok()?,
            topic_prefix: properties.prefix.clone(),
            key_columns: Vec::new(),
        },
        method: if properties.mode == QueryMode::Bulk { Method::Everything } else { Method::Cursor },
        database,
        query,
        jdbc_format: None,
    };
    base.check_statements(reader);
    Some(Connector::Source(Arc::new(JdbcSource { base, settings: Arc::new(settings), has_original_types: true })))
}

#[derive(Clone)]
struct JdbcSource {
    base: query::QueryConfig,
    settings: Arc<SourceSettings>,
    has_original_types: bool,
}

impl JdbcSource {
    /// Returns the source with its types decided. One that has published without an entry did so with rowferry's.
    fn for_context(&self, context: &TaskContext) -> Result<Self> {
        let has_original_types = match self.settings.properties.column_types {
            Some(chosen) => chosen == ColumnTypes::Original,
            None => context.store.get(HAS_ORIGINAL_TYPES)?.unwrap_or(!context.has_used_topics),
        };
        Ok(Self { has_original_types, ..self.clone() })
    }

    async fn tables(&self) -> Result<Vec<Table>> {
        if self.base.query.is_some() {
            return Ok(Vec::new());
        }
        tables::find(&mut self.base.database.connect(ConnectionPurpose::Query).await?, &self.settings).await
    }

    /// Returns the config that all tables start from, with the JDBC form of records and offsets.
    fn with_jdbc_format(&self, offsets: &[SourceOffset]) -> query::QueryConfig {
        let keeps_spelling = self.base.database.dialect.is_dynamically_typed();
        let types = JdbcTypes {
            settings: self.settings.clone(),
            zone: self.base.database.zone.clone().unwrap_or(Zone::UTC),
            originals_of: self.has_original_types.then(|| self.base.database.dialect.name()),
        };
        let jdbc_format = JdbcSourceFormat { types, stored: offsets.to_vec(), keeps_spelling };
        query::QueryConfig { jdbc_format: Some(Arc::new(jdbc_format)), ..self.base.clone() }
    }

    /// Returns a config for each table, or the one for the query.
    fn configs(&self, tables: &[Table], offsets: &[SourceOffset]) -> Result<Vec<Arc<query::QueryConfig>>> {
        let base = self.with_jdbc_format(offsets);
        let of_table = |table: &Table| {
            let mut config = base.clone();
            config.settings.tables = vec![TableRef::from(&table.name)];
            (config.settings.incrementing_column, config.settings.timestamp_columns) =
                tables::cursor_columns(&self.settings, table)?;
            Ok(Arc::new(config))
        };
        match (&base.query, tables) {
            (Some(_), _) => Ok(vec![Arc::new(base)]),
            (None, []) => {
                Err(Error::setup("no table is chosen; check the lists of tables, schema.pattern and table.types"))
            }
            (None, _) => tables.iter().map(of_table).collect(),
        }
    }
}

#[async_trait]
impl SourceConnector for JdbcSource {
    async fn start(&self, context: &TaskContext, offsets: Vec<SourceOffset>) -> Result<Box<dyn SourceTask>> {
        let tables = self.tables().await?;
        for listed in &self.settings.properties.whitelist {
            if tables.iter().all(|table| !table.name.name.eq_ignore_ascii_case(&listed.name.text)) {
                context
                    .report
                    .warn(format!("table.whitelist names {listed}, which is missing or is not of one of table.types"));
            }
        }
        context.store.catch_up().await?;
        let source = self.for_context(context)?;
        if context.store.get(HAS_ORIGINAL_TYPES)? != Some(source.has_original_types) {
            context.store.put(HAS_ORIGINAL_TYPES, &source.has_original_types).await?;
        }
        let task = query::QueryTask::start(&self.base.database, &source.configs(&tables, &offsets)?, context, &offsets)
            .await?;
        Ok(Box::new(JdbcSourceTask { task, source, names: names_of(tables), looked: Instant::now() }))
    }

    fn checks(&self) -> Option<&dyn DatabaseChecks> {
        Some(self)
    }

    fn preview(&self) -> Option<&dyn SourcePreview> {
        Some(self)
    }
}

#[async_trait]
impl DatabaseChecks for JdbcSource {
    async fn ping(&self) -> Result<()> {
        self.base.database.connect(ConnectionPurpose::Query).await.map(drop)
    }

    async fn advise(&self) -> Result<Vec<String>> {
        query::warnings(&mut self.base.database.connect(ConnectionPurpose::Query).await?, &self.with_jdbc_format(&[]))
            .await
    }

    async fn missing_rights(&self, context: &TaskContext) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        for config in self.configs(&self.tables().await?, &[])? {
            missing.extend(query::missing_rights(&config, context).await?);
        }
        Ok(missing)
    }
}

#[async_trait]
impl SourcePreview for JdbcSource {
    async fn blank_records(&self, context: &TaskContext) -> Result<Vec<(String, Record)>> {
        query::blank_records(
            &self.base.database,
            &self.for_context(context)?.configs(&self.tables().await?, &[])?,
            context,
        )
        .await
    }

    async fn unpublished(&self) -> Result<Vec<UnpublishedRead>> {
        let (tables, listed, mut found) = (self.tables().await?, &self.settings.properties.whitelist, Vec::new());
        let exists =
            |listed: &TableRef| tables.iter().any(|table| table.name.name.eq_ignore_ascii_case(&listed.name.text));
        if self.base.query.is_none() && (listed.is_empty() || !listed.iter().all(exists)) {
            found.push(UnpublishedRead {
                setting: "table.whitelist",
                identity: format!("{} {listed:?}", self.base.database.address()),
                reason:
                    "a table that comes later could be read unpublished; list published tables here, and only those"
                        .to_owned(),
            });
        }
        for config in self.configs(&tables, &[])? {
            found.extend(query::unpublished(&config).await?);
        }
        Ok(found)
    }
}

fn names_of(tables: Vec<Table>) -> Vec<TableName> {
    tables.into_iter().map(|table| table.name).collect()
}

/// Runs a query task, and starts over when tables come or go.
struct JdbcSourceTask {
    task: query::QueryTask,
    source: JdbcSource,
    names: Vec<TableName>,
    looked: Instant,
}

#[async_trait]
impl SourceTask for JdbcSourceTask {
    async fn poll(&mut self) -> Result<Option<SourceBatch>> {
        self.task.poll().await
    }

    async fn committed(&mut self) -> Result<()> {
        self.task.committed().await
    }

    async fn rest(&mut self) -> Result<()> {
        self.task.rest().await
    }

    /// Only an idle task looks for new tables, so that no result of a bulk source is cut short and sent again.
    async fn wait(&mut self, idle_polls: u32) -> Result<()> {
        let interval = self.source.settings.properties.table_poll_interval;
        if self.looked.elapsed() >= interval {
            if names_of(self.source.tables().await?) != self.names {
                return Err(Fault::Outdated.error("tables have come or gone; reading the list again"));
            }
            self.looked = Instant::now();
        }
        self.task.wait(idle_polls).await
    }

    async fn set_aside(&mut self, refused: Vec<(Record, String)>) -> Result<()> {
        self.task.set_aside(refused).await
    }
}

struct JdbcSourceFormat {
    types: JdbcTypes,
    stored: Vec<SourceOffset>,
    keeps_spelling: bool,
}

impl JdbcCompatFormat for JdbcSourceFormat {
    fn schema(&self, table: &Table) -> Schema {
        let name = if table.query.is_some() { String::new() } else { table.name.name.clone() };
        Schema { name, fields: table.columns.iter().map(|column| self.types.field(column)).collect() }
    }

    fn value(&self, value: Value, column: &Column, field: &Field) -> Value {
        self.types.value(value, column, field)
    }

    fn stored_cursor(&self, table: &Table, zone: &Zone) -> Result<Option<Vec<Stored>>> {
        offsets::find(table, &self.stored).map(|offset| offsets::read(&self.types.settings, offset, zone)).transpose()
    }

    fn offset(&self, table: &Table, cursor: &[Stored], zone: &Zone) -> Result<SourceOffset> {
        let current = offsets::find(table, &self.stored).filter(|offset| !offset.partition["protocol"].is_null());
        Ok(SourceOffset {
            partition: current.map_or_else(|| offsets::partition(table), |offset| offset.partition.clone()),
            value: offsets::write(&self.types.settings, cursor, zone, self.keeps_spelling)?,
        })
    }
}
