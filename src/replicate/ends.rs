//! Looks at the two databases of a replication, and pairs their tables.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::request::Replication;
use crate::config::{Parse, Properties};
use crate::connector::{Error, Result};
use crate::source::find_tables;
use crate::sql::{ConnectionPurpose, Database, Identifier, Session, Table, TableName, TableRef};
use crate::worker::captures::KnownDatabase;
use crate::worker::{Definition, RequestError, WorkerConfig};

/// After this time, no more tables are counted for the progress bar.
const COUNTING_TIME: Duration = Duration::from_secs(10);

/// One of the source's tables, and where it goes.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct PlannedTable {
    pub table: String,
    pub topic: String,
    pub target: String,
    /// Whether the sink has to create the target.
    pub is_new: bool,
    /// The number of the source's rows, unless counting them would take long.
    pub rows: Option<u64>,
}

/// The source and the target, each with the setting that names it in a config.
pub struct Ends {
    pub source: Database,
    pub source_setting: Properties,
    pub target: Database,
    pub target_setting: Properties,
}

/// What the two databases have.
#[derive(Default)]
pub struct Survey {
    pub tables: Vec<PlannedTable>,
    /// The target of each topic.
    pub targets: BTreeMap<String, TableRef>,
    /// Whether one of the target's tables has a foreign key, or a trigger of the application's.
    pub has_constraints: bool,
    /// Whether one of those foreign keys cascades.
    pub has_cascades: bool,
    /// The tables in which a cascade changes rows that the source may not capture.
    pub uncaptured_cascades: Vec<String>,
    pub warnings: Vec<String>,
    pub problems: Vec<String>,
}

impl Ends {
    pub fn open(worker: &WorkerConfig, request: &Replication) -> Result<Self, RequestError> {
        let open = |end: &str, given: &str| {
            let key = if given.contains(':') { "connection.url" } else { "connection.name" };
            let setting = Properties::from([(key.to_owned(), given.to_owned())]);
            let known = KnownDatabase::open(&setting, worker);
            let known = known.map_err(|problems| RequestError::BadRequest(format!("{end}: {problems}")))?;
            Ok::<_, RequestError>((known.database, setting))
        };
        let (source, source_setting) = open("the source", &request.source)?;
        let (target, target_setting) = open("the target", &request.target)?;
        if source.address() == target.address() {
            return Err(RequestError::BadRequest("the source and the target are the same database".to_owned()));
        }
        Ok(Self { source, source_setting, target, target_setting })
    }

    /// Whether one database of the source's kind has several schemas.
    pub fn source_has_schemas(&self) -> bool {
        !self.source.dialect.schemas_are_databases() && self.source.file().is_none()
    }

    /// Between two databases of one kind, a table keeps its schema. Otherwise it goes to the target's default schema.
    pub fn keeps_schemas(&self) -> bool {
        self.source_has_schemas() && self.source.dialect.name() == self.target.dialect.name()
    }

    pub fn can_mirror(&self) -> bool {
        [&self.source, &self.target].iter().all(|end| end.dialect.mirroring().is_some())
    }

    pub async fn survey(&self, config: &Properties, source: &Definition, worker: &WorkerConfig) -> Result<Survey> {
        let tables = self.source_tables(config).await.map_err(|error| error.context("the source"))?;
        let mut survey = Survey::default();
        for table in tables.iter().filter(|table| table.key().is_empty()) {
            survey.problems.push(format!(
                "{} has no key, so its updates and deletes cannot be replicated; give it a primary key, or exclude it",
                table.name
            ));
        }
        let may_miss_cascades = self.source.dialect.triggers().is_some_and(|capture| !capture.sees_cascades());
        let is_cascaded_to = |table: &&Table| may_miss_cascades && table.foreign_keys.iter().any(|key| key.cascades);
        survey.uncaptured_cascades = tables.iter().filter(is_cascaded_to).map(|table| table.name.to_string()).collect();
        let Some(preview) = source.connector.preview().filter(|_| survey.problems.is_empty()) else {
            return Ok(survey);
        };
        let blanks = preview.blank_records(&source.context_without_worker(worker)).await;
        let topics: HashMap<String, String> = (blanks.map_err(|error| error.context("the source"))?.into_iter())
            .map(|(table, blank)| (table, blank.topic.to_string()))
            .collect();
        self.pair(&tables, &topics, &mut survey).await.map_err(|error| error.context("the target"))?;
        Ok(survey)
    }

    async fn source_tables(&self, config: &Properties) -> Result<Vec<Table>> {
        let list = |key: &str| Vec::<TableRef>::parse(config.get(key).map_or("", String::as_str)).map_err(Error::setup);
        let (mut session, excluded) = (self.source.connect(ConnectionPurpose::Query).await?, list("tables.exclude")?);
        let mut tables = BTreeMap::new();
        for listed in list("tables")? {
            let found = find_tables(&mut session, &listed, &excluded, &|_| false).await?;
            tables.extend(found.into_iter().map(|table| (table.name.clone(), table)));
        }
        Ok(tables.into_values().collect())
    }

    async fn pair(&self, tables: &[Table], topics: &HashMap<String, String>, survey: &mut Survey) -> Result<()> {
        let (mut session, began) = (self.target.connect(ConnectionPurpose::Apply).await?, Instant::now());
        let mut sources_by_target = HashMap::new();
        for table in tables {
            let Some(topic) = topics.get(&table.name.to_string()) else { continue };
            let (target, found) = self.target_of(&mut session, &table.name).await?;
            if let Some(other) = sources_by_target.insert(target.to_string(), &table.name) {
                survey.problems.push(format!("{other} and {} would both go to {target}; exclude one", table.name));
            }
            if let Some(found) = &found {
                look_at(&mut session, found, survey).await?;
            }
            let rows = if began.elapsed() < COUNTING_TIME { self.source.count_quickly(table).await } else { None };
            let (table, is_new) = (table.name.to_string(), found.is_none());
            survey.tables.push(PlannedTable { table, topic: topic.clone(), target: target.to_string(), is_new, rows });
            survey.targets.insert(topic.clone(), target);
        }
        Ok(())
    }

    /// Returns the exact name of a table's target, and the target if it exists. One that exists may have been created
    /// without quotes, and so have its name in the database's own letter case.
    async fn target_of(&self, session: &mut Session, table: &TableName) -> Result<(TableRef, Option<Table>)> {
        let mut exact = TableRef::from(table);
        exact.schema.take_if(|_| !self.keeps_schemas());
        if let Some(found) = session.find(&exact).await? {
            return Ok((exact, Some(found)));
        }
        let found = session.find(&TableRef { name: Identifier::bare(&table.name), ..exact.clone() }).await?;
        if let Some(found) = &found {
            exact.name.text.clone_from(&found.name.name);
        }
        Ok((exact, found))
    }
}

async fn look_at(session: &mut Session, target: &Table, survey: &mut Survey) -> Result<()> {
    let administration = session.dialect.administration();
    let foreign_keys = administration.all_foreign_keys(session, target).await?;
    survey.has_cascades |= foreign_keys.iter().any(|key| key.cascades);
    survey.has_constraints |= !foreign_keys.is_empty()
        || administration
            .triggers_on(session, &target.name)
            .await?
            .iter()
            .any(|trigger| trigger.is_capture != Some(true));
    let any_row = session.sql("SELECT 1 FROM ").rows_of(target).limit_unordered(1).done();
    // An account that may not read the table is told so with its other missing rights.
    if session.query(any_row).await.is_ok_and(|rows| !rows.is_empty()) {
        survey.warnings.push(format!(
            "the target's {} has rows. Those with a key of the source's are overwritten, and the others stay",
            target.name
        ));
    }
    Ok(())
}
