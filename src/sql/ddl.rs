//! Creates tables and columns from fields.

use super::{Session, Table, TableName, TableRef, shorten};
use crate::connector::{Error, Result};
use crate::record::{Field, Origin, Type};

/// A text column of our own tables, short enough to be part of a key everywhere.
pub fn short_text(name: &str, length: u32, optional: bool) -> Field {
    Field {
        origin: Some(Origin { length: Some(length), ..Origin::default() }),
        ..Field::new(name, Type::Text, optional)
    }
}

/// Finds the table, or creates it with `key` as its primary key.
///
/// It looks first, so that an account with no right to create can use a table that was made for it.
pub async fn ensure_table(session: &mut Session, table: &TableRef, fields: &[Field], key: &[&str]) -> Result<Table> {
    ensure_indexed_table(session, table, fields, key, &[]).await
}

/// A new table also gets an index on `lookup`, unless its key starts with those columns.
pub async fn ensure_indexed_table(
    session: &mut Session,
    table: &TableRef,
    fields: &[Field],
    key: &[&str],
    lookup: &[&str],
) -> Result<Table> {
    if let Some(found) = session.find(table).await? {
        return Ok(found);
    }
    let name = table.as_created(session.dialect);
    let mut sql = session.sql("CREATE TABLE IF NOT EXISTS ");
    sql.table(&name).push(" (").list(", ", fields, |sql, field| {
        let in_key = key.contains(&field.name.as_str());
        let constraint = if in_key || !field.optional { " NOT NULL" } else { "" };
        let ty = sql.dialect.column_type(field, in_key || lookup.contains(&field.name.as_str()));
        sql.name(&field.name).push(" ").push(&ty).push(constraint)
    });
    if !key.is_empty() {
        sql.push(", PRIMARY KEY (").list(", ", key, |sql, column| sql.name(column)).push(")");
    }
    sql.push(")").push(session.dialect.table_options());
    run(session, &sql.text).await.map_err(|error| error.context(format_args!("cannot create the table {name}")))?;
    if !key.starts_with(lookup) {
        create_index(session, &name, lookup).await?;
    }
    tracing::info!(table = ?name.to_string(), "created the table");
    session.require(table, "its name, which the database has changed").await
}

async fn create_index(session: &mut Session, table: &TableName, columns: &[&str]) -> Result<()> {
    let mut sql = session.sql("CREATE INDEX ");
    sql.name(&shorten(&table.name, "_parent"))
        .push(" ON ")
        .table(table)
        .push(" (")
        .list(", ", columns, |sql, column| sql.name(column))
        .push(")");
    run(session, &sql.text).await.map_err(|error| error.context(format_args!("cannot index {table}")))
}

/// Adds a nullable column.
pub async fn add_column(session: &mut Session, table: &TableName, column: &str, sql_type: &str) -> Result<()> {
    let text = format!(
        "ALTER TABLE {} ADD COLUMN {} {sql_type}",
        session.dialect.qualify(table),
        session.dialect.quote(column)
    );
    run(session, &text)
        .await
        .map_err(|error| error.context(format_args!("cannot add the column {column:?} to {table}")))
}

async fn run(session: &mut Session, text: &str) -> Result<()> {
    session.script(&session.dialect.with_short_lock_wait(text)).await.map_err(Error::or_lost_race)
}
