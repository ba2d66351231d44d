//! Writes the DDL that makes a publishing table, or adds what it lacks.

use crate::connector::{Error, Result};
use crate::failpoint;
use crate::source::trigger::state::capture_state::{CaptureState, StagedShape};
use crate::source::trigger::state::trigger_table::TriggerTable;
use crate::sql::schema::ddl;
use crate::sql::{Right, Session, shorten};

/// One statement of DDL, with what to say if it fails.
pub struct DdlStep {
    pub statement: String,
    failure: String,
}

pub async fn run_steps(session: &mut Session, steps: Vec<DdlStep>) -> Result<()> {
    for DdlStep { statement, failure } in steps {
        let made = failpoint::around("source.table", session.script(&statement)).await;
        made.map_err(|error| error.or_lost_race().context(failure))?;
    }
    Ok(())
}

/// Returns the DDL that gives the publishing table this release's layout, and the staging columns and the index of
/// `state`. It changes nothing in the database. `is_for_script` says that the steps will run in one transaction.
pub async fn publishing_table_steps(
    session: &mut Session,
    captured: &TriggerTable,
    state: &mut CaptureState,
    is_for_script: bool,
) -> Result<Vec<DdlStep>> {
    let (name, settings, dialect) = (&captured.publishing, captured.settings(), session.triggers()?);
    // The staging columns are in the source's order, as ADB has them.
    let mut staging_columns: Vec<(&String, &String)> = Vec::new();
    for staging_column in state
        .shapes
        .iter()
        .flat_map(StagedShape::staging_columns)
        .filter_map(|name| state.staging_columns.get_key_value(name))
    {
        if !staging_columns.contains(&staging_column) {
            staging_columns.push(staging_column);
        }
    }
    let mut steps = Vec::new();
    if let Some(existing) = session.describe(name).await? {
        let upgrade = dialect.upgrade_publishing_table(session, &existing, is_for_script).await?;
        steps.extend(
            upgrade.into_iter().map(|statement| DdlStep { statement, failure: format!("cannot upgrade {name}") }),
        );
        staging_columns
            .retain(|(staging_column, _)| existing.columns.iter().all(|column| column.name != **staging_column));
        steps.extend(staging_columns.into_iter().map(|(staging_column, sql_type)| DdlStep {
            statement: ddl::column_addition(dialect, name, staging_column, sql_type),
            failure: format!("cannot add the column {staging_column:?} to {name}"),
        }));
    } else {
        let definitions: Vec<String> = staging_columns
            .iter()
            .map(|(staging_column, sql_type)| format!("{} {sql_type}", dialect.quote(staging_column)))
            .collect();
        let mut create = session.sql(&dialect.create_publishing_table(name, &definitions.join(", ")));
        if let Some(tablespace) = &settings.tablespace {
            if dialect.ignores_tablespaces(session).await? {
                return Err(Error::setup("this server has no tablespaces; remove publishing.tablespace"));
            }
            create.push(" TABLESPACE ").name(&tablespace.as_created(dialect));
        }
        steps.push(DdlStep {
            statement: create.text().to_owned(),
            failure: format!("cannot create the publishing table {name}"),
        });
        state.index = None;
    }
    // An administrator's table does without the index, rather than fail for an account that may not make one.
    let wants_index = (settings.marks() || !settings.index_suffix.0.is_empty()) && state.index.is_none();
    if wants_index && !(state.is_provided && session.missing_rights(name, &[Right::Alter]).await?.is_some()) {
        let index = shorten(&name.name, &format!("_waiting{}", settings.index_suffix.0));
        let statement = dialect.waiting_index(session, name, &index).await?;
        steps.extend(statement.map(|statement| DdlStep { statement, failure: format!("cannot index {name}") }));
        state.index = Some(index);
    }
    if !steps.is_empty() {
        // MySQL may rebuild the table for a step, which must not be taken for somebody's TRUNCATE.
        state.publishing_identity.clear();
    }
    Ok(steps)
}
