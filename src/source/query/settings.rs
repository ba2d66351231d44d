//! Declares the settings of a `QuerySource`, and refuses those that contradict each other.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use super::JdbcCompatFormat;
use super::sql_text::SqlText;
use crate::config::{Parse, Reader, Settings, choice, settings};
use crate::kafka::{TopicTemplate, TopicText};
use crate::sql::{Database, Identifier, TableRef};

choice! {
    pub enum QueryMode {
        Bulk = "bulk",
        Incrementing = "incrementing",
        Timestamp = "timestamp",
        TimestampAndIncrementing = "timestamp+incrementing",
    }
}

impl QueryMode {
    pub fn increments(self) -> bool {
        matches!(self, Self::Incrementing | Self::TimestampAndIncrementing)
    }

    pub fn has_time(self) -> bool {
        matches!(self, Self::Timestamp | Self::TimestampAndIncrementing)
    }
}

settings! {
    pub struct QuerySettings {
        /// One SELECT. Give this or `tables`.
        "query" query: Option<String> = "",
        /// Tables or views to read whole, each as if by its own query.
        "tables" tables: Vec<TableRef> = "",
        /// Runs for each row once Kafka has it: SQL in which `@column` is the row's value, `auto-delete`, or `no-op`.
        /// Give this or `mode`.
        "post.query" post_query: Option<String> = "",
        /// Whether to accept a post query that binds nothing. It then runs once for each batch, and can touch rows that were not published.
        "post.query.allow.unbound" allow_unbound: bool = "false",
        /// `bulk` publishes every row on each poll. `incrementing`, `timestamp` and `timestamp+incrementing` keep a cursor.
        "mode" mode: Option<QueryMode> = "",
        /// The column that rises with each new row.
        "incrementing.column.name" incrementing_column: Option<Identifier> = "",
        /// Only rows above this are published at first. By default there is no lower bound.
        "incrementing.initial" incrementing_initial: Option<SignedInteger> = "",
        /// The column with the time of the row's last change. Of several, the first that is not null counts.
        "timestamp.column.name" timestamp_columns: Vec<Identifier> = "",
        /// Only rows after this many milliseconds since 1970 are published at first; -1 for now. By default there is no lower bound.
        "timestamp.initial" timestamp_initial: Option<SignedInteger> = "",
        /// How far a cursor of either kind stays behind. A transaction that commits later than this loses its rows.
        "timestamp.delay.interval.ms" delay: Duration = "1000",
        /// The most rows in one Kafka transaction.
        "max.rows.per.poll" max_rows: NonZeroUsize = "1000",
        /// The pause after a poll that has left nothing behind.
        "poll.interval.ms" poll_interval: Duration = "5000",
        /// The topic, written as for a PublicationSource. With a query, `${table}` is the connector's name.
        "topic" topic: TopicTemplate = "${prefix}${table}",
        /// The value of `${prefix}`.
        "topic.prefix" topic_prefix: TopicText = "",
        /// The columns of the record's key. By default a table's own key, and none for a query.
        "key.columns" key_columns: Vec<Identifier> = "",
    }
}

/// A whole number of either sign.
#[derive(Clone, Copy, Debug)]
pub struct SignedInteger(pub i64);

impl Parse for SignedInteger {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("{text:?} is not a whole number"))
    }
}

/// How a source knows what it has published.
#[derive(Clone)]
pub enum Method {
    /// Nothing is remembered, and each poll publishes everything.
    Everything,
    Cursor,
    AutoDelete,
    PostQuery(SqlText),
}

/// The valid config of a `QuerySource`, or of one table of a JDBC source.
#[derive(Clone)]
pub struct QueryConfig {
    pub database: Database,
    pub settings: QuerySettings,
    pub query: Option<SqlText>,
    pub method: Method,
    pub jdbc_format: Option<Arc<dyn JdbcCompatFormat>>,
}

impl QueryConfig {
    pub fn read(reader: &mut Reader) -> Option<Self> {
        let (database, settings) = (Database::read(reader), QuerySettings::read(reader));
        let (database, settings) = (database?, settings.inspect(|settings| check(reader, settings))?);
        let mut parse = |key: &str, text: &str| {
            SqlText::parse(text, database.dialect.lexicon()).map_err(|reason| reader.refuse(key, reason)).ok()
        };
        let query = settings.query.as_ref().map(|text| parse("query", text));
        let method = match settings.post_query.as_deref() {
            None if settings.mode.is_some_and(|mode| mode != QueryMode::Bulk) => Some(Method::Cursor),
            None => Some(Method::Everything),
            Some(word) if word.eq_ignore_ascii_case("no-op") => Some(Method::Everything),
            Some(word) if word.eq_ignore_ascii_case("auto-delete") => Some(Method::AutoDelete),
            Some(text) => parse("post.query", text).map(Method::PostQuery),
        };
        let config = Self {
            query: query.map_or(Some(None), |parsed| parsed.map(Some))?,
            method: method?,
            database,
            settings,
            jdbc_format: None,
        };
        config.check_statements(reader);
        Some(config)
    }

    /// Lists what the configs read: each table, and `None` for a query.
    pub fn inputs(configs: &[Arc<Self>]) -> Vec<(&Arc<Self>, Option<&TableRef>)> {
        let mut inputs = Vec::new();
        for config in configs {
            let tables = config.settings.tables.iter().map(Some).chain(config.query.as_ref().map(|_| None));
            inputs.extend(tables.map(|listed| (config, listed)));
        }
        inputs
    }

    pub fn check_statements(&self, reader: &mut Reader) {
        let can_call = matches!(self.method, Method::Everything) && self.database.dialect.lexicon().is_mysql_like;
        match (&self.method, &self.query) {
            (_, Some(query)) if query.is_call() && !can_call => reader.refuse(
                "query",
                "a procedure can be called only on MySQL and MariaDB, with mode=bulk; use a SELECT, as from a function or a view",
            ),
            (Method::PostQuery(post), _) if post.binds().next().is_none() && !self.settings.allow_unbound => reader.refuse(
                "post.query",
                "it binds no @column, so it would also touch rows that were not published; bind the key, or set post.query.allow.unbound=true",
            ),
            (Method::PostQuery(_), None) if self.settings.tables.len() > 1 => reader.refuse("post.query", "one post query cannot serve several tables; give each its own connector"),
            (Method::AutoDelete, Some(query)) if query.only_table().is_none() => {
                reader.refuse("post.query", "auto-delete needs a query from one table; write a DELETE with @column binds instead");
            }
            _ => {}
        }
    }
}

fn check(reader: &mut Reader, settings: &QuerySettings) {
    let increments = settings.mode.is_some_and(QueryMode::increments);
    let has_time = settings.mode.is_some_and(QueryMode::has_time);
    let unused = "this does nothing in this mode; remove it";
    let rules = [
        ("query", settings.query.is_some() != settings.tables.is_empty(), "give either query or tables"),
        ("mode", settings.mode.is_some() == settings.post_query.is_some(), "give either mode or post.query"),
        ("incrementing.column.name", increments && settings.incrementing_column.is_none(), "this mode needs it"),
        ("timestamp.column.name", has_time && settings.timestamp_columns.is_empty(), "this mode needs it"),
        ("incrementing.column.name", !increments && settings.incrementing_column.is_some(), unused),
        ("timestamp.column.name", !has_time && !settings.timestamp_columns.is_empty(), unused),
        (
            "incrementing.initial",
            settings.mode != Some(QueryMode::Incrementing) && settings.incrementing_initial.is_some(),
            unused,
        ),
        ("timestamp.initial", !has_time && settings.timestamp_initial.is_some(), unused),
    ];
    reader.refuse_broken(rules);
}
