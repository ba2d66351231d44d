use std::num::NonZeroUsize;
use std::time::Duration;

use crate::config::{Parse, Reader, Settings, choice, settings};
use crate::sql::{Child, Database, Identifier, TableRef, read_children};

const MOST_THREADS: usize = 256;
const UNBUILT: &[&str] = &[
    "topics.regex",
    "topics.to.tables.mapping",
    "fields.rename",
    "children.*.exceptions.table",
    "serial",
    "bulk.insert.size",
    "batch.collapse",
    "exceptions.table",
    "errors.key.policy",
    "errors.constraint.retry.ms",
    "errors.tolerance",
    "errors.deadletterqueue.*",
    "pre.commit.procedure",
    "reply.topic",
    "reply.qos",
    "newer.column",
    "connection.name",
];

choice! {
    pub enum InsertMode {
        Upsert = "upsert",
        Insert = "insert",
    }
}

choice! {
    pub enum KeyMode {
        RecordKey = "record_key",
        None = "none",
    }
}

settings! {
    pub struct SubscriptionSettings {
        /// The target table. `${topic}` is the topic's name, with `_` for each dot.
        "table.name.format" table_format: TableFormat = "${topic}",
        /// `upsert` inserts a row or updates the one with its key. `insert` only inserts.
        "insert.mode" insert_mode: InsertMode = "upsert",
        /// `record_key` takes a row's key from the record's. `none` is for tables with no key, with `insert.mode=insert`.
        "pk.mode" key_mode: KeyMode = "record_key",
        /// The fields of the record's key to use; by default, all. For a key that is one bare value, its column.
        "pk.fields" key_fields: Vec<String> = "",
        /// Whether a tombstone deletes its row. By default it does, where there is a key.
        "delete.enabled" delete_enabled: Option<bool> = "",
        /// The only fields of the value to write. By default, all. A child's field is `<alias>.<field>`.
        "fields.include" include: Vec<Identifier> = "",
        /// Fields of the value not to write.
        "fields.exclude" exclude: Vec<Identifier> = "",
        /// Whether to create a missing table, with the record's types, lengths and key.
        "auto.create" auto_create: bool = "false",
        /// Whether to add a column for a field that has none. Otherwise such a field stops the task.
        "auto.evolve" auto_evolve: bool = "false",
        /// Aliases of the child tables. Each names an array field of its parent's record.
        "children" aliases: Vec<String> = "",
        /// The lanes of each task, up to 256. Each has a connection, and a key always takes the same lane.
        /// By default one for each core, from 2 to 8; on SQLite, 1.
        "threads" threads: Option<NonZeroUsize> = "",
        /// The most memory that a task's waiting records take. When it is used up, fetching pauses.
        "queue.max.bytes" queue_bytes: NonZeroUsize = "33554432",
        /// The most records in one SQL transaction; 0 means 1.
        "batch.commit.size" commit_size: usize = "10000",
        /// How long a lane waits for a batch to fill. With 0, it commits as soon as nothing is waiting.
        "batch.commit.timeout.ms" commit_timeout: Duration = "0",
        /// The table that keeps records which cannot be decoded or written. It is created if missing.
        /// If this is empty, such a record stops the task.
        "opaque.exceptions.table" opaque_table: Option<TableRef> = "rowferry_exceptions",
        /// A run of this many records that fail for one cause stops the task; 0 for no limit.
        "errors.max.consecutive" most_consecutive_errors: usize = "1000",
    }
}

#[derive(Clone, Debug)]
pub struct TableFormat(TableRef);

impl Parse for TableFormat {
    fn parse(text: &str) -> Result<Self, String> {
        if text.replace("${topic}", "").contains("${") {
            return Err(format!("{text:?} has an unknown variable; only ${{topic}} is supported"));
        }
        TableRef::parse(text).map(Self)
    }
}

impl TableFormat {
    pub fn table_of(&self, topic: &str) -> TableRef {
        let fill = |part: &Identifier| Identifier {
            text: part.text.replace("${topic}", &topic.replace('.', "_")),
            quoted: part.quoted,
        };
        TableRef { schema: self.0.schema.as_ref().map(fill), name: fill(&self.0.name) }
    }
}

pub struct Config {
    pub database: Database,
    pub settings: SubscriptionSettings,
    pub children: Vec<Child<()>>,
}

impl Config {
    pub fn read(reader: &mut Reader) -> Option<Self> {
        let database = Database::read(reader);
        let settings = SubscriptionSettings::read(reader).inspect(|settings| check(reader, settings));
        let children = read_children(reader, &[""], |_, _| Some(()));
        reader.refuse_unbuilt(UNBUILT);
        Some(Self { database: database?, settings: settings?, children: children? })
    }

    /// Under `pk.fields`, records with different keys may be one row's, so only their partition can keep them in order.
    pub fn layout(&self) -> i64 {
        self.lane_count() as i64 * if self.settings.key_fields.is_empty() { 1 } else { -1 }
    }

    fn lane_count(&self) -> usize {
        let by_cores = || std::thread::available_parallelism().map_or(2, NonZeroUsize::get).clamp(2, 8);
        self.settings
            .threads
            .map_or_else(|| if self.database.dialect.is_concurrent() { by_cores() } else { 1 }, NonZeroUsize::get)
    }

    pub fn deletes(&self) -> bool {
        self.settings.delete_enabled.unwrap_or(self.settings.key_mode != KeyMode::None)
    }

    /// `alias` is that of the child that has the field, if any.
    pub fn writes_field(&self, alias: Option<&str>, name: &str) -> bool {
        let scope = alias.map(|alias| format!("{alias}."));
        let in_scope = |listed: &Identifier| match &scope {
            Some(scope) => listed.text.starts_with(scope),
            None => !self
                .settings
                .aliases
                .iter()
                .any(|alias| listed.text.strip_prefix(alias).is_some_and(|rest| rest.starts_with('.'))),
        };
        let names_it =
            |listed: &Identifier| listed.text.strip_prefix(scope.as_deref().unwrap_or_default()) == Some(name);
        let include = &self.settings.include;
        (!include.iter().any(in_scope) || include.iter().any(names_it)) && !self.settings.exclude.iter().any(names_it)
    }
}

fn check(reader: &mut Reader, settings: &SubscriptionSettings) {
    if settings.threads.is_some_and(|threads| threads.get() > MOST_THREADS) {
        reader.refuse("threads", format!("this may be at most {MOST_THREADS}"));
    }
    if settings.key_mode == KeyMode::None {
        let needs_a_key = [
            ("insert.mode", settings.insert_mode == InsertMode::Upsert, "set insert.mode=insert"),
            ("delete.enabled", settings.delete_enabled == Some(true), "remove it"),
            ("pk.fields", !settings.key_fields.is_empty(), "remove it"),
        ];
        for (key, _, remedy) in needs_a_key.into_iter().filter(|(_, is_set, _)| *is_set) {
            reader.refuse(key, format!("this needs a key, but pk.mode is none; {remedy}"));
        }
    }
}
