//! Defines the typed exceptions tables, and plans how a record's fields are written to them.

use futures_util::future::BoxFuture;

use super::error_columns;
use super::plan::TablePlan;
use super::target::children_for;
use crate::connector::{Error, Result};
use crate::log_target;
use crate::record::{Field, Type};
use crate::sink::settings::{Child, CompanionFormat, SinkConfig};
use crate::sql::schema::ddl;
use crate::sql::schema::ddl::{TableDefinition, short_text};
use crate::sql::{Column, Session, Table, adb};

pub const JOIN_ID: &str = "adb_join_id";

const UPDATE_ALL: &str = "adb_update_all";

pub fn is_error_column(column: &Column) -> bool {
    let names = [
        adb::OPCODE,
        UPDATE_ALL,
        error_columns::TRACKING_ID,
        "adb_tracking_id",
        error_columns::ERROR_TEXT,
        error_columns::ERROR_TIME,
        JOIN_ID,
    ];
    names.contains(&column.name.to_lowercase().as_str())
}

fn field_like(session: &Session, column: &Column) -> Field {
    column.kind.field(session.dialect, &column.name, None)
}

/// Defines a typed exceptions table. It has none of the target's constraints, since it is for the rows that break them.
fn definition(session: &Session, format: &CompanionFormat, target: &Table, is_parent: bool) -> TableDefinition {
    let [tracking_id, error_text, error_time] = error_columns::fields();
    let number = |name| Field::new(name, Type::Int32, true);
    let columns = target.columns.iter().filter(|column| !column.computed && !is_error_column(column));
    let mut fields: Vec<Field> = columns.map(|column| field_like(session, column)).collect();
    if is_parent {
        fields.extend([number(adb::OPCODE), number(UPDATE_ALL), tracking_id, error_text, error_time]);
    } else {
        fields.extend([tracking_id, error_text]);
    }
    fields.push(short_text(JOIN_ID, 46, true));
    let key = if is_parent { &[error_columns::TRACKING_ID][..] } else { &[] };
    TableDefinition::new(&format.beside(&target.name.name), fields, key)
        .indexed("_tracking", &[error_columns::TRACKING_ID])
}

/// Defines the typed exceptions tables of the target tables that the config names.
pub async fn definitions(session: &mut Session, config: &SinkConfig) -> Result<Vec<TableDefinition>> {
    let mut definitions: Vec<TableDefinition> = Vec::new();
    for (table, topic) in config.known_tables() {
        let mut waiting = vec![(table, config.errors.table.as_ref(), &config.children, true)];
        while let Some((table, format, children, is_parent)) = waiting.pop() {
            let Some(format) = format else { continue };
            let target = session.require(&table, "its name; its exceptions table copies its columns").await?;
            let definition = definition(session, format, &target, is_parent);
            if definitions.iter().all(|other| other.name != definition.name) {
                definitions.push(definition);
            }

            waiting.extend(
                children_for(children, topic).map(|child| {
                    (child.link.table.clone(), child.more.exceptions_table.as_ref(), &child.children, false)
                }),
            );
        }
    }
    Ok(definitions)
}

/// Returns the target's plan with exceptions tables in place of its own. A child that has none keeps the target's.
/// Returns `None` if a table lacks a column: such records go to the opaque table or the topic instead.
pub async fn plan_for(session: &mut Session, config: &SinkConfig, target: &TablePlan) -> Result<Option<TablePlan>> {
    let Some(format) = &config.errors.table else { return Ok(None) };
    let mut plan = target.clone();
    Ok(redirect(session, config, &mut plan, format, &config.children, true).await?.then_some(plan))
}

fn redirect<'a>(
    session: &'a mut Session,
    config: &'a SinkConfig,
    plan: &'a mut TablePlan,
    format: &'a CompanionFormat,
    children: &'a [Child],
    is_parent: bool,
) -> BoxFuture<'a, Result<bool>> {
    Box::pin(async move {
        let definition = definition(session, format, &plan.table, is_parent);
        let mut table = definition.ensure(session).await?;
        error_columns::tracking_column(&table)?;
        if table.name == plan.table.name {
            return Err(Error::setup(format!("{} cannot be its own exceptions table; name another", table.name)));
        }
        for column in plan.columns.iter_mut().filter(|column| !is_error_column(column)) {
            if table.column(&column.name).is_none() && config.settings.auto_evolve {
                let sql_type = session.dialect.column_type(&field_like(session, column), false);
                ddl::add_column(session, &table.name, &column.name, &sql_type).await?;
                table = definition.ensure(session).await?;
            }
            let Some(own) = table.column(&column.name) else {
                tracing::warn!(target: log_target::SUBSCRIPTION_LETTERS_TYPED, table = ?table.name.to_string(), column = ?column.name, "the exceptions table lacks a column, so it takes no record that has it");
                return Ok(false);
            };
            *column = own.clone();
        }
        (plan.table, plan.may_allow_null) = (table, false);
        for child in &mut plan.children {
            let listed = children.iter().find(|listed| listed.alias == child.alias);
            if let Some((format, listed)) =
                listed.and_then(|listed| Some((listed.more.exceptions_table.as_ref()?, listed)))
                && !redirect(session, config, &mut child.plan, format, &listed.children, false).await?
            {
                return Ok(false);
            }
        }
        Ok(true)
    })
}
