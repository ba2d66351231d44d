//! Describes one table, view or query that a query source reads, and turns its rows into records.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::JdbcCompatFormat;
use super::settings::{Method, QueryConfig};
use crate::connector::{Error, Fault, FormatVersion, Result, SourceOffset, TaskContext};
use crate::kafka::TopicRouter;
use crate::record::{Op, Record, Row, Schema, Value, temporal};
use crate::sql::statement::rows;
use crate::sql::{Column, Identifier, Session, Table, TableName, TableRef, Zone, retype};

/// The most memory that the rows of one batch take.
pub const BATCH_BYTES: usize = 8 << 20;
const DESCRIBE_INTERVAL: Duration = Duration::from_secs(2);
const OFFSET_VERSION: FormatVersion = FormatVersion::FIRST;

/// One table, view or query that a task polls, with the schemas and topics of its records.
pub struct QueryInput {
    pub table: Table,
    /// The table that `auto-delete` deletes from.
    pub base: Option<Table>,
    pub key_places: Vec<usize>,
    route_places: Vec<usize>,
    router: TopicRouter,
    key_schema: Arc<Schema>,
    value_schema: Arc<Schema>,
    pub jdbc_format: Option<Arc<dyn JdbcCompatFormat>>,
    described: Instant,
}

impl QueryInput {
    /// Describes the table `listed`, or the config's query if that is `None`.
    pub async fn open(
        session: &mut Session,
        config: &QueryConfig,
        context: &TaskContext,
        listed: Option<&TableRef>,
    ) -> Result<Self> {
        let table = match (listed, &config.query) {
            // Only its result shows a procedure's columns, and a call may change something.
            (None, Some(query)) if query.is_call() => Table::of_query(
                TableName { schema: None, name: context.connector.clone() },
                query.as_str().to_owned(),
                Vec::new(),
            ),
            (Some(listed), _) => session.require(listed, "tables").await?,
            (None, query) => {
                describe(session, &context.connector, query.as_ref().map_or("", |query| query.as_str())).await?
            }
        };
        let base = match (&config.method, config.query.as_ref().and_then(|query| query.only_table())) {
            (Method::AutoDelete, Some(name)) => Some(session.require(&name, "query").await?),
            (Method::AutoDelete, None) => Some(table.clone()),
            _ => None,
        };
        Self::of_table(session, config, table, base)
    }

    pub fn of_table(session: &Session, config: &QueryConfig, table: Table, base: Option<Table>) -> Result<Self> {
        let settings = &config.settings;
        let key: Vec<Column> = match &settings.key_columns[..] {
            _ if table.columns.is_empty() => Vec::new(),
            [] if config.jdbc_format.is_some() => Vec::new(),
            [] => {
                let in_result = |own: &Column| {
                    table.require(&Identifier::bare(&own.name), "the key that auto-delete needs").cloned()
                };
                base.as_ref().unwrap_or(&table).key().into_iter().map(in_result).collect::<Result<_>>()?
            }
            listed => table.require_all(listed, "key.columns")?,
        };
        if key.is_empty() && base.is_some() {
            return Err(Error::setup("auto-delete needs a key, and the table has none; set key.columns"));
        }
        let place_of = |column: &Column| table.columns.iter().position(|other| other == column).unwrap_or_default();
        let key_places: Vec<usize> = key.iter().map(place_of).collect();
        let route_places = settings
            .topic
            .columns()
            .filter(|_| !table.columns.is_empty())
            .map(|name| table.require(&Identifier::bare(name), "topic").map(place_of))
            .collect::<Result<_>>()?;
        let field = |(place, column): (usize, &Column)| {
            column.kind.field(session.dialect, &column.name, key_places.iter().position(|key| *key == place))
        };
        let mut fields: Vec<_> = table.columns.iter().enumerate().map(field).collect();
        if session.zone.is_some() {
            Zone::make_instants(&mut fields);
        }
        let schema = |side: &str, fields| Arc::new(Schema { name: format!("{}.{side}", table.name), fields });
        Ok(Self {
            key_schema: schema("Key", key_places.iter().map(|place| fields[*place].clone()).collect()),
            value_schema: config
                .jdbc_format
                .as_ref()
                .map_or_else(|| schema("Value", fields), |jdbc_format| Arc::new(jdbc_format.schema(&table))),
            jdbc_format: config.jdbc_format.clone(),
            router: settings.topic.router(&settings.topic_prefix, table.name.schema.as_deref(), &table.name.name)?,
            described: Instant::now(),
            table,
            base,
            key_places,
            route_places,
        })
    }

    pub fn key(&self) -> Vec<Column> {
        self.key_places.iter().map(|place| self.table.columns[*place].clone()).collect()
    }

    /// Fails if the input has other columns now, so that a new task reads those too. Call it before publishing rows.
    pub async fn check_columns(&mut self, session: &mut Session) -> Result<()> {
        if self.described.elapsed() < DESCRIBE_INTERVAL {
            return Ok(());
        }
        let now = match &self.table.query {
            Some(query) => Some(describe(session, &self.table.name.name, query).await?),
            None => session.describe(&self.table.name).await?,
        };
        self.described = Instant::now();
        if now.is_some_and(|now| now.columns == self.table.columns) {
            Ok(())
        } else {
            Err(Fault::Outdated.error(format!("the columns of {} have changed", self.table.name)))
        }
    }

    /// Makes the record of a row, whose `values` are as the driver read them.
    pub fn record(&mut self, session: &Session, op: Op, mut values: Vec<Value>) -> Result<Record> {
        values.truncate(self.table.columns.len());
        rows::decode_value(session, &mut values, &self.table.columns)?;
        let topic = self.router.topic(op, self.route_places.iter().map(|place| &values[*place]));
        if let Some(jdbc_format) = &self.jdbc_format {
            values = values
                .into_iter()
                .zip(self.table.columns.iter().zip(&self.value_schema.fields))
                .map(|(value, (column, field))| jdbc_format.value(to_the_microsecond(value, column), column, field))
                .collect();
        } else if let Some(zone) = &session.zone {
            zone.adapt_all(&mut values, &self.value_schema.fields);
        }
        let key = Record::key_of(&self.key_schema, &self.key_places, &mut values);
        Ok(Record::new(topic, key, Value::Row(Row { schema: self.value_schema.clone(), values }), op))
    }

    /// Each kind of state has a partition of its own, so that changing the method misreads none.
    fn partition(&self, kind: &str) -> serde_json::Value {
        json!({"table": self.table.query.is_none().then(|| self.table.name.to_string()), "state": kind})
    }

    pub fn offset(&self, kind: &str, state: &impl Serialize) -> SourceOffset {
        SourceOffset { partition: self.partition(kind), value: OFFSET_VERSION.mark(state) }
    }

    pub fn stored<T: DeserializeOwned>(&self, kind: &str, offsets: &[SourceOffset]) -> Result<Option<T>> {
        let found = offsets.iter().find(|offset| offset.partition == self.partition(kind));
        let what = format!("the stored offset of {}", self.table.name);
        found.map(|offset| OFFSET_VERSION.open(what, &offset.value)).transpose()
    }
}

/// The JDBC sources round every time, so for them one that travels as text is a time like any other.
fn to_the_microsecond(value: Value, column: &Column) -> Value {
    match value {
        Value::Text(text) if *column.rounded_type() != column.kind.ty => {
            retype(temporal::split_below_micros(&text).0.into(), column.rounded_type())
        }
        other => other,
    }
}

async fn describe(session: &mut Session, name: &str, query: &str) -> Result<Table> {
    let columns = session.dialect.describe_query(session, query).await.map_err(|error| match error.fault {
        // What the query names is missing now, not out of date. Two result columns of one name look like a race to add
        // one.
        Fault::Outdated => Error::setup(error.message),
        Fault::Contention
            if ["column", "sqlstate 42701", "error 1060"]
                .iter()
                .any(|sign| error.message.to_lowercase().contains(sign)) =>
        {
            Error::setup(error.message)
        }
        _ => error.blaming_no_record(),
    });
    let columns = columns.map_err(|error| error.context("the query cannot be run"))?;
    Ok(Table::of_query(TableName { schema: None, name: name.to_owned() }, query.to_owned(), columns))
}
