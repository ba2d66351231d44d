use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::time::Duration;

use super::selection;
use super::topic::{TopicTemplate, TopicText};
use crate::config::{Parse, Reader, Settings, settings};
use crate::sql::{Child, Database, Identifier, TableRef, read_children};

const UNBUILT: &[&str] = &[
    "events",
    "update.trigger.columns",
    "children.*.columns",
    "children.*.watch",
    "children.publish",
    "children.keys.only",
    "storage.mode",
    "referred.object",
    "publishing.tablespace",
    "index.suffix",
    "trigger.suffix",
    "triggers",
    "update.mode",
    "poll.method",
    "after.publish",
    "retention.ms",
    "confirm.batch.size",
    "confirm.timeout.ms",
    "group.size",
    "load.balancing",
    "mutex.table",
    "publish.threads",
    "loop.detection",
    "record.format",
    "connection.name",
];

settings! {
    pub struct PublicationSettings {
        /// The tables to publish, as `table` or `schema.table`, in SQL quotes where need be. If no table has the
        /// exact name, `%` and `_` are wildcards.
        "tables" tables: Vec<TableRef>,
        /// The longest pause between polls that find nothing. While rows come, there is no pause.
        "poll.interval.ms" poll_interval: Duration = "100",
        /// The most changes in one Kafka transaction; 0 for no limit.
        "batch.max.rows" batch_rows: usize = "10000",
        /// The most memory that the rows of one Kafka transaction take. A single larger row still goes, alone.
        "batch.max.bytes" batch_bytes: NonZeroUsize = "8388608",
    }
}

settings! {
    /// Each key may also be given for one table, as `table.<name>.<key>`.
    pub struct TableSettings {
        /// The topic. It may use `${prefix}`, `${schema}` and `${table}`.
        "topic" topic: TopicTemplate = "${prefix}${table}",
        /// The value of `${prefix}`.
        "topic.prefix" topic_prefix: TopicText = "",
        /// The columns of the record's key. By default, the primary key, or else a unique key with no nullable column.
        "key.columns" key_columns: Vec<Identifier> = "",
        /// The only columns to publish, besides the key and those that children join to. By default, all.
        "columns.include" include: Vec<Identifier> = "",
        /// Columns not to publish. One that does not exist is passed over, so it can be listed before it is dropped.
        "columns.exclude" exclude: Vec<Identifier> = "",
        /// Aliases of the child tables. Each becomes an array field of its parent's record.
        "children" aliases: Vec<String> = "",
        /// The publishing table. By default `p_<table>`, in the table's schema.
        "publishing.table" publishing_table: Option<PublishingName> = "",
        /// Whether to publish the rows that exist already.
        "backfill" backfill: bool = "true",
    }
}

settings! {
    /// Each key stands after `children.<alias>.`.
    pub struct ChildSettings {
        /// The order of the children in the record, as `column [asc|desc],...`. By default, the child's key.
        "order.by" order_by: Vec<SortColumn> = "",
    }
}

#[derive(Clone, Debug)]
pub struct SortColumn {
    pub column: Identifier,
    pub descending: bool,
}

impl Parse for SortColumn {
    fn parse(text: &str) -> Result<Self, String> {
        let (column, descending) = match text.rsplit_once(char::is_whitespace) {
            Some((column, word)) if word.eq_ignore_ascii_case("desc") => (column, true),
            Some((column, word)) if word.eq_ignore_ascii_case("asc") => (column, false),
            _ => (text, false),
        };
        Ok(Self { column: Identifier::parse(column.trim())?, descending })
    }
}

#[derive(Clone, Debug)]
pub struct PublishingName(pub TableRef);

impl Parse for PublishingName {
    fn parse(text: &str) -> Result<Self, String> {
        let table = TableRef::parse(text)?;
        let name = &table.name.text;
        if name.len() < 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Ok(Self(table));
        }
        Err(format!("{name:?} must be letters, digits and _, and under 64 characters"))
    }
}

/// All that is set for one table.
#[derive(Clone, Debug)]
pub struct TableConfig {
    pub settings: TableSettings,
    pub children: Vec<Child<ChildSettings>>,
}

#[derive(Clone)]
pub struct Config {
    pub database: Database,
    pub settings: PublicationSettings,
    pub default: TableConfig,
    pub overrides: Vec<(TableRef, TableConfig)>,
}

impl TableConfig {
    fn read(reader: &mut Reader, prefixes: &[&str]) -> Option<Self> {
        let settings = TableSettings::read_under(reader, prefixes);
        let children = read_children(reader, prefixes, ChildSettings::read_under);
        Some(Self { settings: settings?, children: children? })
    }
}

impl Config {
    pub fn read(reader: &mut Reader) -> Option<Self> {
        let database = Database::read(reader);
        let settings = PublicationSettings::read(reader);
        let default = TableConfig::read(reader, &[""]);
        let names: BTreeSet<&str> = reader.keys().filter_map(overridden_table).collect();
        let overrides: Vec<_> = names.into_iter().map(|name| read_override(reader, name, settings.as_ref())).collect();
        reader.refuse_unbuilt(UNBUILT);
        let per_table =
            UNBUILT.iter().filter(|key| !key.contains('*')).map(|key| format!("table.*.{key}")).collect::<Vec<_>>();
        reader.refuse_unbuilt(&per_table.iter().map(String::as_str).collect::<Vec<_>>());
        Some(Self {
            database: database?,
            settings: settings?,
            default: default?,
            overrides: overrides.into_iter().collect::<Option<_>>()?,
        })
    }
}

/// The `<name>` of a key `table.<name>.<key>`.
fn overridden_table(key: &str) -> Option<&str> {
    let rest = key.strip_prefix("table.")?;
    let names =
        TableSettings::DECLARED.iter().filter_map(|declared| rest.strip_suffix(declared.key)?.strip_suffix('.'));
    names.chain(rest.split_once(".children.").map(|(name, _)| name)).min_by_key(|name| name.len())
}

fn read_override(
    reader: &mut Reader,
    name: &str,
    settings: Option<&PublicationSettings>,
) -> Option<(TableRef, TableConfig)> {
    let prefix = format!("table.{name}.");
    let config = TableConfig::read(reader, &[&prefix, ""]);
    let is_listed = |table: &TableRef| {
        settings.is_none_or(|settings| {
            settings.tables.iter().any(|listed| selection::is_like(&listed.name, &table.name.text))
        })
    };
    let table = TableRef::parse(name).ok().filter(is_listed);
    if table.is_none() {
        let key = reader.keys().find(|key| key.starts_with(&prefix))?;
        reader.refuse(key, format!("{name:?} is not among the tables that \"tables\" lists"));
    }
    table.zip(config)
}
