//! Declares the settings of a `PublicationSource`: those of the connector, of each table and of each child.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::config::{Parse, Secret, choice, settings, split_list};
use crate::connector::TopicName;
use crate::kafka::{TopicTemplate, TopicText};
use crate::sql::{ChildConfig, Identifier, TableRef};

choice! {
    pub enum CaptureMethod {
        Triggers = "triggers",
        Log = "log",
    }
}

choice! {
    pub enum PollMethod {
        Timer = "timer",
        Alerter = "alerter",
    }
}

choice! {
    pub enum CapturedEvent {
        Insert = "insert",
        Update = "update",
        Delete = "delete",
    }
}

choice! {
    pub enum Storage {
        Value = "value",
        Reference = "reference",
    }
}

choice! {
    pub enum Triggers {
        Generate = "generate",
        Manual = "manual",
    }
}

choice! {
    pub enum UpdateMode {
        Update = "update",
        Upsert = "upsert",
    }
}

choice! {
    pub enum AfterPublish {
        Delete = "delete",
        Mark = "mark",
    }
}

choice! {
    pub enum RecordLayout {
        Row = "row",
        Envelope = "envelope",
    }
}

settings! {
    pub struct PublicationSettings {
        /// The tables to publish, as `table` or `schema.table`, in SQL quotes where need be. If no table has the
        /// exact name, `%` and `_` are wildcards.
        "tables" tables: Vec<TableRef>,
        /// Tables that are never published, whatever else names them. A name without a schema stands for that name in
        /// every schema. In a name that has `%`, both `%` and `_` are wildcards.
        "tables.exclude" excluded_tables: Vec<TableRef> = "",
        /// `triggers` stages changes in publishing tables. `log` reads PostgreSQL's write-ahead log, or the binlog of
        /// MySQL or MariaDB.
        "capture.method" method: CaptureMethod = "triggers",
        /// The replication slot, for the log on PostgreSQL. By default it is named after the connector.
        "slot.name" slot: Option<SlotName> = "",
        /// The publication that the slot is read through. By default it has the slot's name.
        "log.publication.name" log_publication: Option<SlotName> = "",
        /// The id that the source has among the replicas of MySQL or MariaDB. By default, a hash of its name.
        "database.server.id" server_id: Option<NonZeroUsize> = "",
        /// Whether records carry their transaction and their order, and the ends of transactions are published, so that a sink
        /// can apply only whole ones. The source then has one task.
        "transactions" transactions: bool = "false",
        /// The topic for those ends. It is required with `transactions`.
        "transactions.topic" transactions_topic: Option<TopicName> = "",
        /// `timer` polls. `alerter` is also woken by the database, so that the interval can be long.
        "poll.method" poll_method: PollMethod = "timer",
        /// The longest pause between polls that find nothing. While rows come, there is no pause.
        "poll.interval.ms" poll_interval: Duration = "100",
        /// The most changes in one Kafka transaction; 0 for no limit.
        "batch.max.rows" batch_rows: usize = "10000",
        /// The most memory that the rows of one Kafka transaction take. A single larger row still goes, alone.
        "batch.max.bytes" batch_bytes: NonZeroUsize = "8388608",
        /// Published rows are deleted or marked once there are this many; 0 for after each batch.
        "confirm.batch.size" confirm_size: usize = "0",
        /// Or once the oldest has waited this long; 0 for no limit.
        "confirm.timeout.ms" confirm_timeout: Duration = "10000",
        /// Up to this many changes of one partition travel as one record; 0 for off.
        "group.size" group_size: usize = "0",
        /// Whether all tasks share each table, by a hash of the key. Otherwise each table has one task.
        "load.balancing" load_balancing: bool = "false",
        /// The table, beside the publishing tables, that records who owns each.
        "mutex.table" mutex_table: PlainName = "rowferry_mutex",
        /// The threads that encode a batch while the next is read, up to 64. By default, one for every two cores, up to 4.
        "publish.threads" threads: Option<NonZeroUsize> = "",
    }
}

settings! {
    /// Each key may also be given for one table, as `table.<name>.<key>`.
    pub struct TableSettings {
        /// The topic. It may use `${prefix}`, `${schema}`, `${table}`, `${op}`, and `$COLUMN` for a column's value.
        "topic" topic: TopicTemplate = "${prefix}${table}",
        /// The value of `${prefix}`.
        "topic.prefix" topic_prefix: TopicText = "",
        /// The columns of the record's key. By default, the primary key, or else a unique key with no nullable column.
        "key.columns" key_columns: Vec<Identifier> = "",
        /// The only columns to publish, besides those of the key, the topic and the joins. By default, all.
        "columns.include" include: Vec<Identifier> = "",
        /// Columns not to publish. One that does not exist is passed over, so it can be listed before it is dropped.
        "columns.exclude" exclude: Vec<Identifier> = "",
        /// `column:null`, `column:redact` or `column:hash`, for columns whose values must not leave. A column that does not
        /// exist is passed over.
        "columns.mask" masks: Vec<MaskEntry> = "",
        /// The secret of the masks `hash`, also the children's, with at least 16 characters.
        "columns.mask.key" mask_key: Option<Secret> = "",
        /// Only rows that meet this condition are published, such as `region = 'EU' AND total > 0`. A row that stops meeting
        /// it is published as a delete.
        "where" filter: Option<String> = "",
        /// The statements whose changes are staged.
        "events" events: Vec<CapturedEvent> = "insert,update,delete",
        /// If any are listed, an update is staged only if it changes one of them, or the key.
        "update.trigger.columns" update_columns: Vec<Identifier> = "",
        /// The op of an update: `update` or `upsert`.
        "update.mode" update_mode: UpdateMode = "update",
        /// Aliases of the child tables. Each becomes an array field of its parent's record.
        "children" aliases: Vec<String> = "",
        /// Whether the records hold the children. Watched ones are watched either way.
        "children.publish" publish_children: bool = "true",
        /// Whether to refuse a join to columns outside the parent's key.
        "children.keys.only" join_keys_only: bool = "false",
        /// `value` stages each row. `reference` stages its key, and reads the row when it is published.
        /// By default `value`, unless there is a watched child, a referred object, a deferrable key or, on MySQL and SQL Server, a key with no unique index.
        "storage.mode" storage: Option<Storage> = "",
        /// The table or view that references are read from. By default, the published table.
        "referred.object" referred: Option<TableRef> = "",
        /// The publishing table. By default `p_<table>`, in the table's schema.
        "publishing.table" publishing_table: Option<PublishingName> = "",
        /// The schema for the publishing tables and all else that the capture makes, besides the triggers. It must exist. A
        /// publishing table there is `p_<schema>_<table>` by default.
        "publishing.schema" publishing_schema: Option<Identifier> = "",
        /// The tablespace that a new publishing table goes in, on PostgreSQL and MySQL.
        "publishing.tablespace" tablespace: Option<Identifier> = "",
        /// Ends the name of the index of waiting rows, which is made under `mark` or if this is set. Up to 13 characters.
        "index.suffix" index_suffix: Suffix<13> = "",
        /// Ends the names of the triggers. Up to 5 characters.
        "trigger.suffix" trigger_suffix: Suffix<5> = "",
        /// `generate` makes the publishing table and the triggers. `manual` reads one that others fill.
        "triggers" triggers: Triggers = "generate",
        /// Whether a published row is removed (`delete`) or set to `C` (`mark`). By default `delete`, or `mark` with manual triggers.
        "after.publish" after_publish: Option<AfterPublish> = "",
        /// Marked rows are deleted this long after they were staged.
        "retention.ms" retention: Duration = "604800000",
        /// Whether to leave out changes that a rowferry sink, or ADB's subscriber, has applied.
        "loop.detection" loop_detection: bool = "false",
        /// Whether to publish the rows that exist already. By default true, or false with manual triggers.
        "backfill" backfill: Option<bool> = "",
        /// `row` is the bare row. `envelope` is Debezium's `before`, `after`, `source` and `op`.
        "record.format" format: RecordLayout = "row",
        /// Whether the envelope of an update has the old row as `before`.
        "before.images" before_images: bool = "false",
        /// Whether the schemas also tell NOT NULL, defaults, counters and indexes, and which columns were renamed or dropped, for
        /// a sink with the same setting.
        "schema.mirror" mirror: bool = "false",
    }
}

settings! {
    /// Each key stands after `children.<alias>.`.
    pub struct SourceChildSettings {
        /// The order of the children in the record, as `column [asc|desc],...`. By default, the child's key.
        "order.by" order_by: Vec<SortColumn> = "",
        /// The only columns to publish, besides those of the child's key and joins. By default, all.
        "columns" columns: Vec<Identifier> = "",
        /// As the parent's `columns.mask`, but each column must exist.
        "columns.mask" masks: Vec<MaskEntry> = "",
        /// Whether a change to this child alone publishes its parent again.
        "watch" watch: bool = "false",
    }
}

impl PublicationSettings {
    /// Returns how many of the tasks share each table's keys.
    pub fn shards(&self, task_count: usize) -> usize {
        if self.load_balancing { task_count } else { 1 }
    }
}

impl TableSettings {
    pub fn is_manual(&self) -> bool {
        self.triggers == Triggers::Manual
    }

    pub fn marks(&self) -> bool {
        self.after_publish.map_or(self.is_manual(), |after| after == AfterPublish::Mark)
    }

    pub fn backfills(&self) -> bool {
        self.backfill.unwrap_or(!self.is_manual())
    }
}

choice! {
    pub enum MaskKind {
        Null = "null",
        Redact = "redact",
        Hash = "hash",
    }
}

/// One entry of `columns.mask`.
#[derive(Clone, Debug)]
pub struct MaskEntry {
    pub column: Identifier,
    pub kind: MaskKind,
}

impl Parse for MaskEntry {
    fn parse(text: &str) -> Result<Self, String> {
        match split_list(text, ':').collect::<Vec<_>>()[..] {
            [column, kind] => Ok(Self { column: Identifier::parse(column)?, kind: MaskKind::parse(kind)? }),
            _ => Err(format!("{text:?} is not column:null, column:redact or column:hash")),
        }
    }
}

/// One entry of `order.by`.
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

/// A part of a name, which has at most `N` letters, digits and underscores.
#[derive(Clone, Debug)]
pub struct Suffix<const N: usize>(pub String);

impl<const N: usize> Parse for Suffix<N> {
    fn parse(text: &str) -> Result<Self, String> {
        let is_plain = text.len() <= N && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_plain
            .then(|| Self(text.to_owned()))
            .ok_or_else(|| format!("{text:?} must be letters, digits and _, and under {} characters", N + 1))
    }
}

/// The name of a replication slot, as PostgreSQL allows it, or of a publication.
#[derive(Clone, Debug)]
pub struct SlotName(pub String);

impl Parse for SlotName {
    fn parse(text: &str) -> Result<Self, String> {
        let name = Suffix::<63>::parse(text)?.0;
        (name == name.to_lowercase()).then_some(Self(name)).ok_or_else(|| format!("{text:?} must be in lower case"))
    }
}

/// A table's name that has no schema, and needs no quotes.
#[derive(Clone, Debug)]
pub struct PlainName(pub String);

impl Parse for PlainName {
    fn parse(text: &str) -> Result<Self, String> {
        Identifier::parse(text).and_then(|name| Suffix::<63>::parse(&name.text)).map(|plain| Self(plain.0))
    }
}

/// The name of a publishing table, which may have a schema but needs no quotes itself.
#[derive(Clone, Debug)]
pub struct PublishingName(pub TableRef);

impl Parse for PublishingName {
    fn parse(text: &str) -> Result<Self, String> {
        let table = TableRef::parse(text)?;
        Suffix::<63>::parse(&table.name.text).map(|_| Self(table))
    }
}

/// Holds all the settings of one table and of its children.
#[derive(Clone, Debug)]
pub struct TableConfig {
    pub settings: TableSettings,
    pub children: Vec<ChildConfig<SourceChildSettings>>,
}

impl TableConfig {
    /// Whether the table or any of its children has a mask `hash`.
    pub fn has_hashes(&self) -> bool {
        fn any(masks: &[MaskEntry], children: &[ChildConfig<SourceChildSettings>]) -> bool {
            masks.iter().any(|mask| mask.kind == MaskKind::Hash)
                || children.iter().any(|child| any(&child.more.masks, &child.children))
        }
        any(&self.settings.masks, &self.children)
    }

    /// Returns the first watched child's alias.
    pub fn watched(&self) -> Option<&str> {
        fn first(children: &[ChildConfig<SourceChildSettings>]) -> Option<&str> {
            children
                .iter()
                .find_map(|child| child.more.watch.then_some(child.alias.as_str()).or_else(|| first(&child.children)))
        }
        first(&self.children)
    }
}
