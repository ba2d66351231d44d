//! Gives the checks their tables, sessions and connectors, and removes all that they made.

use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use crate::config::{NamedDatabase, NamedDatabases, Parse, Properties, Reader, Scratch, Secret};
use crate::connector::{
    Connector, ConnectorPlugin, Error, ErrorClass, Fault, Gap, MemoryStore, Result, TaskContext, TaskReporter,
};
use crate::record::Value;
use crate::sql::{ConnectionPurpose, Database, Session, TableName};

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);
const DATABASE: &str = "selftest";

/// Fails the check with `message` unless `holds`.
pub fn require(holds: bool, message: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Fault::Unknown.error(message())) }
}

pub fn require_equal(what: &str, found: &[String], expected: &[&str]) -> Result<()> {
    require(found == expected, || format!("{what}: expected {expected:?}, but found {:.1000}", format!("{found:?}")))
}

/// The place where one selftest works. Every table that it makes has the scratch's prefix in its name.
pub struct Bench {
    pub database: Database,
    pub session: Session,
    /// Whether tables are captured from the log, and not with triggers.
    pub reads_log: bool,
    databases: NamedDatabases,
    scratch: Scratch,
    /// The connectors that may have installed something.
    connectors: Vec<(Connector, TaskContext)>,
    /// How many connectors there have been.
    made: usize,
    /// The folder of a database that is a file.
    folder: Option<TempDir>,
}

impl Bench {
    pub async fn open(mut named: NamedDatabase, reads_log: bool) -> Result<Self> {
        let open = |named: &NamedDatabase| Database::named(named, STATEMENT_TIMEOUT).map_err(Error::setup);
        if reads_log {
            open(&named)?.log()?;
        }
        let mut folder = None;
        // SQLite has no schemas and one writer, so a file beside the user's takes its place.
        if let Some(file) = open(&named)?.file().filter(|_| named.url.expose().contains("sqlite:")) {
            let beside =
                std::path::absolute(&file).and_then(|file| tempfile::tempdir_in(file.parent().unwrap_or(&file)));
            let beside =
                beside.map_err(|error| Error::setup(format!("cannot make a folder beside {file}: {error}")))?;
            named.url = Secret::parse(&format!("sqlite:{}/selftest.db?mode=rwc", beside.path().display()))
                .map_err(Error::setup)?;
            folder = Some(beside);
        }
        let mut session = open(&named)?.connect(ConnectionPurpose::Query).await?;
        let prefix = format!("selftest_{:08x}", uuid::Uuid::new_v4().as_fields().0);
        let mut scratch = Scratch { schema: None, prefix };
        if let Some([create, _]) = schema_statements(&session, &scratch.prefix) {
            match session.script(&create).await {
                Ok(()) => scratch.schema = Some(scratch.prefix.clone()),
                Err(error) if error.class() == ErrorClass::Transient => return Err(error),
                Err(_) => {}
            }
        }
        named.scratch = Some(scratch.clone());
        let (database, databases) = (open(&named)?, NamedDatabases([(DATABASE.to_owned(), named)].into()));
        Ok(Self { database, session, reads_log, databases, scratch, connectors: Vec::new(), made: 0, folder })
    }

    pub fn introduction(&self) -> String {
        let place = match (&self.scratch.schema, &self.folder) {
            (Some(schema), _) => format!("the new schema {schema}"),
            (None, Some(_)) => "a new file".to_owned(),
            (None, None) => {
                format!("new tables with {} in their names, since no schema could be created", self.scratch.prefix)
            }
        };
        format!("Trying {} at {}, in {place}.", self.session.dialect.product(), self.database.address())
    }

    /// Starts a check with a session that no earlier failure has left in a transaction.
    pub async fn reconnect(&mut self) -> Result<()> {
        self.session = self.database.connect(ConnectionPurpose::Query).await?;
        // A server has few replication slots.
        if self.reads_log { self.purge().await } else { Ok(()) }
    }

    async fn purge(&mut self) -> Result<()> {
        for (connector, context) in &self.connectors {
            if let Some(captures) = connector.captures() {
                captures.purge(context, true).await?;
            }
        }
        self.connectors.clear();
        Ok(())
    }

    /// Returns the name of the check's table `short`, as the catalog has it.
    pub fn table(&self, short: &str) -> TableName {
        self.scratch.table(short).as_created(self.session.dialect)
    }

    /// Replaces each `<<short>>` with what `spell` makes of that table.
    fn fill_in(&self, text: &str, spell: impl Fn(&TableName) -> String) -> String {
        let mut parts = text.split("<<");
        let first = parts.next().unwrap_or_default().to_owned();
        parts
            .filter_map(|part| part.split_once(">>"))
            .fold(first, |done, (short, rest)| done + &spell(&self.table(short)) + rest)
    }

    /// Returns SQL in which each `<<short>>` has become that table.
    pub fn sql(&self, text: &str) -> String {
        self.fill_in(text, |table| self.session.dialect.qualify(table))
    }

    /// Runs a statement, and returns the number of its rows.
    pub async fn run(&mut self, text: &str) -> Result<u64> {
        self.session.execute(self.session.sql(&self.sql(text)).unplanned().done()).await
    }

    /// `columns` is in SQL that every database takes.
    pub async fn create(&mut self, short: &str, columns: &str) -> Result<()> {
        let statement =
            self.sql(&format!("CREATE TABLE <<{short}>> ({columns}){}", self.session.dialect.table_options()));
        self.session.script(&statement).await
    }

    /// Returns each row of a query as its values with spaces between them.
    pub async fn rows(&mut self, text: &str) -> Result<Vec<String>> {
        let rows = self.session.query(self.session.sql(&self.sql(text)).unplanned().done()).await?;
        Ok(rows.iter().map(|row| row.iter().map(Value::to_text).collect::<Vec<_>>().join(" ")).collect())
    }

    /// Makes a connector of this database. In its settings, each `<<short>>` stands for that table.
    pub fn connector(
        &mut self,
        plugin: ConnectorPlugin,
        settings: &[(&str, &str)],
    ) -> Result<(Connector, TaskContext)> {
        let quoted = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
        let spell =
            |table: &TableName| table.schema.iter().chain([&table.name]).map(quoted).collect::<Vec<_>>().join(".");
        let mut properties: Properties = [("connection.name".to_owned(), DATABASE.to_owned())].into();
        if plugin.class == crate::source::PLUGIN.class {
            properties.insert("mutex.table".to_owned(), format!("{}_mutex", self.scratch.prefix));
        }
        for (key, value) in settings {
            let value = if key.ends_with("query") { self.sql(value) } else { self.fill_in(value, spell) };
            properties.insert((*key).to_owned(), value);
        }
        let mut reader = Reader::new(&properties).with_databases(&self.databases);
        let connector = (plugin.configure)(&mut reader);
        let connector = reader.finish(connector).map_err(|problems| Error::setup(problems.to_string()))?;
        let context = TaskContext {
            connector: format!("selftest-{}", self.made),
            task: 0,
            task_count: 1,
            group: self.scratch.prefix.clone(),
            kafka_cluster: "none".to_owned(),
            hidden_fields: Vec::new(),
            routing: String::new(),
            has_used_topics: false,
            report: Arc::new(Unreported),
            store: Arc::new(MemoryStore::default()),
        };
        self.made += 1;
        self.connectors.push((connector.clone(), context.clone()));
        Ok((connector, context))
    }

    /// Removes what the connectors have installed, and then every table of this selftest, and its schema.
    pub async fn remove_all(mut self) -> Result<()> {
        /// A table cannot be dropped before its children, or while a session that has just been dropped has a lock on it.
        const ROUNDS: usize = 5;
        let mut outcome = Ok(());
        for round in 0..ROUNDS {
            tokio::time::sleep(Duration::from_millis(100) * round as u32).await;
            outcome = self.remove_once().await;
            if outcome.is_ok() {
                break;
            }
        }
        let prefix = &self.scratch.prefix;
        outcome.map_err(|error| {
            error.context(format_args!("drop what has {prefix} in its name by hand, since it could not be removed"))
        })
    }

    async fn remove_once(&mut self) -> Result<()> {
        self.reconnect().await?;
        self.purge().await?;
        let (dialect, mut outcome) = (self.session.dialect, Ok(()));
        let mut tables = dialect.list_tables(&mut self.session).await?;
        tables.retain(|(table, _)| table.name.to_lowercase().contains(&self.scratch.prefix));
        for (table, _) in tables {
            let dropped = self.session.script(&format!("DROP TABLE {}", dialect.qualify(&table))).await;
            outcome = outcome.and(dropped);
        }
        outcome?;
        match self.scratch.schema.as_ref().and_then(|schema| schema_statements(&self.session, schema)) {
            Some([_, drop]) => self.session.script(&drop).await,
            None => Ok(()),
        }
    }
}

fn schema_statements(session: &Session, name: &str) -> Option<[String; 2]> {
    session.dialect.administration().schema_statements(&session.dialect.quote(&session.dialect.spell_own(name)))
}

/// The checks look at tables and records, and not at a task's status.
struct Unreported;

impl TaskReporter for Unreported {
    fn warn(&self, _warning: String) {}

    fn warn_of_table(&self, _table: &str, _warnings: Vec<String>) {}

    fn show_gaps(&self, _table: &str, _gaps: &[Gap]) {}

    fn count(&self, _what: &'static str, _more: usize) {}
}
