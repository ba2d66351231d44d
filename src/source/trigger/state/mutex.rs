//! Reads and writes the mutex table, which says who owns each publishing table, and how its rows were staged.

use std::collections::{BTreeSet, HashMap};

use uuid::Uuid;

use super::capture_state::{CaptureState, TRIGGER_VERSION};
use super::checkpoints;
use super::trigger_table::TriggerTable;
use crate::connector::{Error, Fault, FormatVersion, Result, TaskContext};
use crate::failpoint;
use crate::record::{Field, Type, Value};
use crate::sql::schema::ddl::{TableDefinition, short_text};
use crate::sql::{Dialect, Session, Sql, TableName, TableRef};

/// The default of `mutex.table`, which publications use.
pub const MUTEX_TABLE: &str = "rowferry_mutex";

/// The format of a mutex table's row, and of the publishing table that it describes.
const VERSION: FormatVersion = FormatVersion(2);

/// Holds one publishing table's row in the mutex table. Saving it never overwrites another writer's change.
pub struct MutexRow {
    /// The mutex table.
    pub table: TableName,
    pub publishing: TableName,
    /// The published table.
    pub source: String,
    pub owner: Option<String>,
    pub state: CaptureState,
    /// The state as the database had it, to notice that somebody else has changed it since.
    stored_text: String,
}

pub fn table_definition(mutex_table: &TableName) -> TableDefinition {
    let fields = vec![
        short_text("publishing_table", 64, false),
        Field::new("source_table", Type::Text, false),
        Field::new("owner", Type::Text, true),
        Field::new("format_version", Type::Int32, false),
        Field::new("capture", Type::Text, false),
    ];
    TableDefinition::new(&TableRef::from(mutex_table), fields, &["publishing_table"])
}

impl MutexRow {
    /// Returns a row with no owner, which is not stored yet.
    pub fn unowned(mutex_table: &str, captured: &TriggerTable) -> Self {
        Self {
            table: captured.publishing.sibling(mutex_table),
            publishing: captured.publishing.clone(),
            source: captured.table.name.to_string(),
            owner: None,
            state: CaptureState { is_generated: !captured.settings().is_manual(), ..CaptureState::default() },
            stored_text: String::new(),
        }
    }

    /// Takes the publishing table for this connector, unless it is somebody else's.
    pub async fn take(
        session: &mut Session,
        context: &TaskContext,
        mutex_table: &str,
        captured: &TriggerTable,
    ) -> Result<Self> {
        let (publishing, is_manual) = (&captured.publishing, captured.settings().is_manual());
        let table = table_definition(&publishing.sibling(mutex_table)).locate_or_create(session).await?;
        let mut fresh = Self { table, owner: Some(context.owner()), ..Self::unowned(mutex_table, captured) };
        // The row is read first, because one of a newer format must not even get an owner.
        if Self::of(session, mutex_table, publishing).await?.is_some_and(|mutex_row| mutex_row.source == fresh.source) {
            let mut sql = session.sql("UPDATE ");
            fresh.own_row(sql.table(&fresh.table).push(" SET owner = ").bind(context.owner()));
            session.execute(sql.push(" AND owner IS NULL").done()).await?;
        }

        let found = Self::of(session, mutex_table, publishing).await?;
        found.iter().try_for_each(|mutex_row| mutex_row.check_available(context, captured))?;
        if found.as_ref().is_some_and(|mutex_row| mutex_row.owner.is_none()) {
            return Err(Fault::Contention.error(format!("{publishing} has just been published")));
        }
        let is_generated = found.as_ref().is_some_and(|mutex_row| mutex_row.state.is_generated);
        match (session.locate(publishing).await?.is_some(), is_manual) {
            (true, false) if !is_generated => {
                return Err(Error::setup(format!(
                    "{publishing} exists, but rowferry did not create it; set publishing.table to another name, or triggers=manual to read it as it is"
                )));
            }
            (false, true) => {
                return Err(Error::setup(format!(
                    "there is no publishing table {publishing}; correct publishing.table, or set triggers=generate"
                )));
            }
            _ => {}
        }
        let Some(mut mutex_row) = found else { return fresh.insert(session).await.map(|()| fresh) };
        mutex_row
            .save(session, CaptureState { is_generated: is_generated || !is_manual, ..mutex_row.state.clone() })
            .await?;
        Ok(mutex_row)
    }

    /// Returns the row if this connector owns it. It changes nothing, and fails if the publishing table is somebody
    /// else's.
    pub async fn find(
        session: &mut Session,
        context: &TaskContext,
        mutex_table: &str,
        captured: &TriggerTable,
    ) -> Result<Option<Self>> {
        let found =
            Self::of(session, mutex_table, &captured.publishing).await?.filter(|mutex_row| mutex_row.owner.is_some());
        found.iter().try_for_each(|mutex_row| mutex_row.check_available(context, captured)).map(|()| found)
    }

    /// Fails if the publishing table is another table's, or another connector's.
    pub fn check_available(&self, context: &TaskContext, captured: &TriggerTable) -> Result<()> {
        let (Self { table, publishing, .. }, source) = (self, captured.table.name.to_string());
        if self.source != source {
            return Err(Error::setup(format!(
                "{publishing} is the publishing table of {}; give {source} another with publishing.table",
                self.source
            )));
        }
        match self.owner.as_ref().filter(|holder| **holder != context.owner()) {
            None => Ok(()),
            Some(holder) => Err(Error::setup(format!(
                "{publishing} belongs to {holder}. To publish {source} twice, set publishing.table to another name. If that connector is gone for good, \
 take over its waiting rows: set owner to NULL in this publishing table's row of {table}"
            ))),
        }
    }

    /// Whether the capture is a publication's, and no connector has published from it.
    pub fn is_unread(&self) -> bool {
        self.owner.is_none() && self.state.shards == 0
    }

    /// Returns the row of a publishing table, whoever owns it.
    pub async fn of(session: &mut Session, mutex_table: &str, publishing: &TableName) -> Result<Option<Self>> {
        let Some(table) = session.locate(&publishing.sibling(mutex_table)).await? else { return Ok(None) };
        let found = Self::read(session, &table, "publishing_table", &publishing.name).await?.pop();
        Ok(found.map(|mutex_row| Self { publishing: publishing.clone(), ..mutex_row }))
    }

    /// Returns every publishing table of `source` in its own schema.
    pub async fn all_for(session: &mut Session, mutex_table: &str, source: &TableName) -> Result<Vec<Self>> {
        let Some(table) = session.locate(&source.sibling(mutex_table)).await? else { return Ok(Vec::new()) };
        let mut mutex_rows = Self::read(session, &table, "source_table", &source.to_string()).await?;
        mutex_rows.retain(|mutex_row| mutex_row.source == source.to_string());
        Ok(mutex_rows)
    }

    /// Returns every publishing table in the database that this connector owns.
    pub async fn all_of(session: &mut Session, context: &TaskContext, mutex_table: &str) -> Result<Vec<Self>> {
        Self::in_all_schemas(session, mutex_table, Some(&context.owner())).await?.into_iter().collect()
    }

    /// Does as [`MutexRow::all_of`] for `validate`, which does not know the connector's Kafka cluster.
    pub async fn all_of_name(session: &mut Session, context: &TaskContext, mutex_table: &str) -> Result<Vec<Self>> {
        let all = Self::in_all_schemas(session, mutex_table, None).await?.into_iter().flatten();
        Ok(all.filter(|mutex_row| mutex_row.owner.as_ref().is_some_and(|owner| context.may_be(owner))).collect())
    }

    async fn in_all_schemas(
        session: &mut Session,
        mutex_table: &str,
        owner: Option<&str>,
    ) -> Result<Vec<Result<Self>>> {
        let mut mutex_rows = Vec::new();
        for (table, _) in
            session.dialect.list_tables(session).await?.into_iter().filter(|(table, _)| table.name == mutex_table)
        {
            match Self::rows(session, &table, owner.map(|owner| ("owner", owner))).await {
                // A mutex table that this account may not read, or that has just been dropped, holds no capture of this
                // connector.
                Err(error) if matches!(error.fault, Fault::Misconfigured | Fault::Outdated) => {}
                rows => mutex_rows.extend(rows?),
            }
        }
        Ok(mutex_rows)
    }

    /// Returns every row of a mutex table, whoever owns it. A row that cannot be understood does not hide the others.
    pub async fn all_in(session: &mut Session, table: &TableName) -> Result<Vec<Result<Self>>> {
        Self::rows(session, table, None).await
    }

    /// Returns the publishing tables that a mutex table lists, except for outboxes, which are their own sources.
    pub async fn publishing_tables(session: &mut Session, table: &TableName) -> Result<Vec<TableName>> {
        let sql = session.sql("SELECT publishing_table, source_table FROM ").table(table).done();
        let rows = session.query_array(sql).await?.into_iter();
        let named = rows.map(|[name, source]: [Value; 2]| (table.sibling(name.into_text()), source.into_text()));
        Ok(named.filter(|(name, source)| name.to_string() != *source).map(|(name, _)| name).collect())
    }

    async fn read(session: &mut Session, table: &TableName, column: &str, value: &str) -> Result<Vec<Self>> {
        Self::rows(session, table, Some((column, value))).await?.into_iter().collect()
    }

    /// Returns the rows whose column has the text in `filter`, or all rows.
    async fn rows(session: &mut Session, table: &TableName, filter: Option<(&str, &str)>) -> Result<Vec<Result<Self>>> {
        let mut sql = session.sql("SELECT publishing_table, source_table, owner, format_version, capture FROM ");
        sql.table(table);
        if let Some((column, value)) = filter {
            sql.push(" WHERE ").has_text(column, value);
        }
        Ok(session.query_array(sql).await?.into_iter().map(|row| Self::of_row(table, row)).collect())
    }

    fn of_row(table: &TableName, [publishing, source, owner, version, state]: [Value; 5]) -> Result<Self> {
        let publishing = table.sibling(publishing.into_text());
        VERSION
            .check(format_args!("the capture in {publishing}"), FormatVersion(version.as_int().unwrap_or(i64::MAX)))?;
        let damaged =
            |error| Error::setup(format!("the row of {publishing} in {table} is damaged ({error}); restore it"));
        let stored_text = state.into_text();
        let state: serde_json::Value = serde_json::from_str(&stored_text).map_err(damaged)?;
        for (_, trigger_set) in state["attachments"].as_object().into_iter().flatten() {
            TRIGGER_VERSION.check_marked(format_args!("a trigger that fills {publishing}"), trigger_set)?;
        }
        let mut state: CaptureState = serde_json::from_value(state).map_err(damaged)?;
        let has_moved = state.follow_schema_of(&publishing);
        let source = match state.trigger_sets.get("") {
            Some(own) if has_moved => own.table.to_string(),
            _ => source.into_text(),
        };
        let owner = owner.into_text_unless_null();
        Ok(Self { table: table.clone(), publishing, source, owner, state, stored_text })
    }

    /// Returns the state of each capture in these mutex tables that this connector owns, by its publishing table.
    pub async fn states_owned_in(
        session: &mut Session,
        context: &TaskContext,
        mutex_tables: &BTreeSet<TableName>,
    ) -> Result<HashMap<TableName, CaptureState>> {
        let mut states = HashMap::new();
        for table in mutex_tables {
            let mutex_rows = Self::read(session, table, "owner", &context.owner()).await?;
            states.extend(mutex_rows.into_iter().map(|mutex_row| (mutex_row.publishing, mutex_row.state)));
        }
        Ok(states)
    }

    pub async fn release(self, session: &mut Session) -> Result<()> {
        checkpoints::forget(session, &self.table, &self.publishing).await?;
        session.execute(self.own_row(session.sql("DELETE FROM ").table(&self.table)).done()).await.map(drop)
    }

    /// Leaves the capture to the next connector, which starts afresh whatever receipts it has.
    pub async fn hand_back(mut self, session: &mut Session) -> Result<()> {
        self.state = CaptureState { id: Uuid::new_v4().to_string(), shards: 0, ..self.state };
        self.state.backfill.start_again();
        self.state.backfill.copied = false;
        self.state.gaps.clear();
        let mut sql = session.sql("UPDATE ");
        sql.table(&self.table).push(" SET owner = NULL, format_version = ").bind(VERSION.0);
        sql.push(", source_table = ").bind(self.source.as_str()).push(", capture = ").bind(self.state_text());
        session.execute(self.own_row(&mut sql).done()).await.map(drop)
    }

    pub async fn insert(&mut self, session: &mut Session) -> Result<()> {
        session.execute(self.push_insert(session.sql(""))).await.map_err(Error::or_lost_race)?;
        self.stored_text = self.state_text();
        Ok(())
    }

    /// Stores `state`, if it differs. It fails rather than undo what another task or an operator has stored meanwhile.
    pub async fn save(&mut self, session: &mut Session, state: CaptureState) -> Result<()> {
        if std::mem::replace(&mut self.state, state) == self.state {
            return Ok(());
        }
        let sql = self.push_update(session.sql("")).push(" AND ").has_text("capture", &self.stored_text).done();
        if failpoint::around("source.claim", session.execute(sql)).await? == 0 {
            return Err(Fault::Contention.error(format!("the capture in {} has just been changed", self.publishing)));
        }
        self.stored_text = self.state_text();
        Ok(())
    }

    /// Returns the statement that [`MutexRow::insert`] runs, for a script.
    pub fn insertion(&self, dialect: &'static dyn Dialect) -> String {
        self.push_insert(Sql::inline(dialect, "")).text().to_owned()
    }

    /// Returns the statement that [`MutexRow::save`] runs, for a script.
    pub fn update(&self, dialect: &'static dyn Dialect) -> String {
        self.push_update(Sql::inline(dialect, "")).text().to_owned()
    }

    fn push_insert(&self, mut sql: Sql) -> Sql {
        let values: [Value; 5] = [
            self.publishing.name.as_str().into(),
            self.source.as_str().into(),
            self.owner.as_deref().into(),
            VERSION.0.into(),
            self.state_text().into(),
        ];
        sql.push("INSERT INTO ")
            .table(&self.table)
            .push(" (publishing_table, source_table, owner, format_version, capture) VALUES (");
        sql.list(", ", values, Sql::bind).push(")").done()
    }

    fn push_update(&self, mut sql: Sql) -> Sql {
        sql.push("UPDATE ").table(&self.table).push(" SET format_version = ").bind(VERSION.0);
        sql.push(", source_table = ").bind(self.source.as_str());
        self.own_row(sql.push(", capture = ").bind(self.state_text())).done()
    }

    fn state_text(&self) -> String {
        serde_json::json!(self.state).to_string()
    }

    fn own_row<'a>(&self, sql: &'a mut Sql) -> &'a mut Sql {
        sql.push(" WHERE publishing_table = ").bind(self.publishing.name.as_str())
    }
}
