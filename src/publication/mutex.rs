//! The mutex table: who owns each publishing table, and how its rows were staged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::selection::Selected;
use crate::connector::{Error, Fault, Result, TaskContext};
use crate::record::{Field, Type, Value};
use crate::sql::ddl::{ensure_table, short_text};
use crate::sql::{ColumnType, Session, Sql, TableName, TableRef, TriggerNames};

const FORMAT_VERSION: i64 = 1;

/// All that is known about one table's capture.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CaptureState {
    /// New whenever the publishing table is.
    pub id: String,
    /// Whether rowferry made the publishing table, and so may change or drop it.
    pub is_generated: bool,
    /// How many tasks share its keys.
    pub shards: usize,
    /// Every column list that rows were staged with. `ADB_SHAPE` counts them from 1.
    pub shapes: Vec<Shape>,
    /// The type of each column of the publishing table that receives a source column.
    pub slots: BTreeMap<String, String>,
    /// The triggers that are in place, by the tag of their names.
    pub attachments: BTreeMap<String, Attachment>,
    /// The index of waiting rows.
    pub index: Option<String>,
    /// The fields of the records, to notice new ones.
    pub fields: Vec<(FieldPath, Type)>,
    pub backfill: BackfillOrder,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub table: TableName,
    pub names: TriggerNames,
    pub triggers: Vec<String>,
    /// Of the statements that made them.
    pub digest: String,
    /// What they take account of.
    pub circumstances: Vec<String>,
}

/// Aliases, then a column's name.
pub type FieldPath = Vec<String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub columns: Vec<StagedColumn>,
    pub key: Vec<String>,
    pub by_reference: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagedColumn {
    pub name: String,
    pub slot: String,
    #[serde(flatten)]
    pub kind: ColumnType,
}

/// The latest reason to publish existing rows. A receipt says how far the backfill of this id has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BackfillOrder {
    pub id: String,
    /// If any are listed, only rows with a value in one of these fields need publishing.
    pub only: Vec<FieldPath>,
    /// For a table with no key: its rows have been copied into the publishing table.
    pub copied: bool,
}

/// One publishing table's row in the mutex table.
pub struct Claim {
    table: TableName,
    pub publishing: TableName,
    pub state: CaptureState,
}

impl Claim {
    /// Takes the publishing table for this connector, unless it is somebody else's.
    pub async fn take(
        session: &mut Session,
        context: &TaskContext,
        mutex_table: &str,
        selected: &Selected,
    ) -> Result<Self> {
        let fields = [
            short_text("publishing_table", 64, false),
            Field::new("source_table", Type::Text, false),
            Field::new("owner", Type::Text, true),
            Field::new("format_version", Type::Int32, false),
            Field::new("capture", Type::Text, false),
        ];
        let (publishing, is_manual) = (&selected.publishing, selected.settings().is_manual());
        let table =
            ensure_table(session, &TableRef::from(&publishing.sibling(mutex_table)), &fields, &["publishing_table"])
                .await?
                .name;
        let fresh = Self {
            table,
            publishing: publishing.clone(),
            state: CaptureState { is_generated: !is_manual, ..CaptureState::default() },
        };
        let mut sql = session.sql("UPDATE ");
        session
            .execute(
                fresh
                    .own_row(sql.table(&fresh.table).push(" SET owner = ").bind(owner(context)))
                    .push(" AND owner IS NULL")
                    .done(),
            )
            .await?;

        let found = Self::find(session, context, mutex_table, selected).await?;
        let is_generated = found.as_ref().is_some_and(|claim| claim.state.is_generated);
        match (session.describe(publishing).await?.is_some(), is_manual) {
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
        let Some(mut claim) = found else {
            return fresh.insert(session, selected.table.name.to_string(), owner(context)).await.map(|()| fresh);
        };
        claim.save(session, CaptureState { is_generated: is_generated || !is_manual, ..claim.state.clone() }).await?;
        Ok(claim)
    }

    /// It changes nothing, and fails if the publishing table is somebody else's.
    pub async fn find(
        session: &mut Session,
        context: &TaskContext,
        mutex_table: &str,
        selected: &Selected,
    ) -> Result<Option<Self>> {
        let (publishing, source) = (&selected.publishing, selected.table.name.to_string());
        let Some(table) = session.describe(&publishing.sibling(mutex_table)).await? else { return Ok(None) };
        let mut claim = Self { table: table.name, publishing: publishing.clone(), state: CaptureState::default() };
        let mut sql = session.sql("SELECT source_table, owner, format_version, capture FROM ");
        let found = session.query_array(claim.own_row(sql.table(&claim.table)).done()).await?.pop();
        let Some([held_for, holder, version, state]) = found.filter(|row: &[Value; 4]| !row[1].is_null()) else {
            return Ok(None);
        };
        if held_for.as_str() != Some(&source) {
            return Err(Error::setup(format!(
                "{publishing} is the publishing table of {}; give {source} another with publishing.table",
                held_for.to_text()
            )));
        }
        if holder.as_str() != Some(&owner(context)) {
            return Err(Error::setup(format!(
                "{publishing} belongs to {}. To publish {source} twice, set publishing.table to another name. If that connector is gone for good, \
 take over its waiting rows: set owner to NULL in this publishing table's row of {}",
                holder.to_text(),
                claim.table
            )));
        }
        claim.load(&version, &state).map(|()| Some(claim))
    }

    /// Every publishing table in the database that this connector owns.
    pub async fn all_of(session: &mut Session, context: &TaskContext, mutex_table: &str) -> Result<Vec<Self>> {
        let mut claims = Vec::new();
        for (table, _) in
            session.dialect.list_tables(session).await?.into_iter().filter(|(table, _)| table.name == mutex_table)
        {
            let mut sql = session.sql("SELECT publishing_table, format_version, capture FROM ");
            let rows = match session
                .query_array(sql.table(&table).push(" WHERE owner = ").bind(owner(context)).done())
                .await
            {
                // One that this account may not read holds nothing of its own.
                Err(error) if error.fault == Fault::Misconfigured => continue,
                rows => rows?,
            };
            for [publishing, version, state] in rows {
                let mut claim = Self {
                    publishing: table.sibling(publishing.into_text()),
                    table: table.clone(),
                    state: CaptureState::default(),
                };
                claim.load(&version, &state)?;
                claims.push(claim);
            }
        }
        Ok(claims)
    }

    fn load(&mut self, version: &Value, state: &Value) -> Result<()> {
        let Self { publishing, table, .. } = self;
        if *version != Value::Int(FORMAT_VERSION) {
            return Err(Error::setup(format!(
                "{publishing} has format {}, but this version of rowferry reads {FORMAT_VERSION}; upgrade it",
                version.to_text()
            )));
        }
        let damaged =
            |error| Error::setup(format!("the row of {publishing} in {table} is damaged ({error}); restore it"));
        self.state = serde_json::from_str(&state.to_text()).map_err(damaged)?;
        Ok(())
    }

    pub async fn release(self, session: &mut Session) -> Result<()> {
        session.execute(self.own_row(session.sql("DELETE FROM ").table(&self.table)).done()).await.map(drop)
    }

    async fn insert(&self, session: &mut Session, source: String, owner: String) -> Result<()> {
        let values: [Value; 5] = [
            self.publishing.name.as_str().into(),
            source.into(),
            owner.into(),
            FORMAT_VERSION.into(),
            self.state_text().into(),
        ];
        let mut sql = session.sql("INSERT INTO ");
        sql.table(&self.table)
            .push(" (publishing_table, source_table, owner, format_version, capture) VALUES (")
            .list(", ", values, Sql::bind)
            .push(")");
        session.execute(sql).await.map(drop).map_err(Error::or_lost_race)
    }

    /// Stores `state`, if it differs.
    pub async fn save(&mut self, session: &mut Session, state: CaptureState) -> Result<()> {
        if std::mem::replace(&mut self.state, state) != self.state {
            let mut sql = session.sql("UPDATE ");
            sql.table(&self.table).push(" SET capture = ").bind(self.state_text());
            session.execute(self.own_row(&mut sql).done()).await?;
        }
        Ok(())
    }

    fn state_text(&self) -> String {
        serde_json::json!(self.state).to_string()
    }

    fn own_row<'a>(&self, sql: &'a mut Sql) -> &'a mut Sql {
        sql.push(" WHERE publishing_table = ").bind(self.publishing.name.as_str())
    }
}

fn owner(context: &TaskContext) -> String {
    format!("connector {} of group {} on Kafka cluster {}", context.connector, context.group, context.kafka_cluster)
}
