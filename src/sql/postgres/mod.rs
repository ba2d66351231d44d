//! PostgreSQL.

mod capture;
mod catalog;
mod driver;
mod endpoint;
mod facts;
mod literal;
mod trigger;
mod types;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;

use super::dialect::{Endpoint, Login};
use super::statement::Bind;
use super::{
    Capture, Column, ColumnType, Dialect, Lexicon, OnConflict, Session, Sql, Table, TableKind, TableName, rows,
};
use crate::connector::Result;
use crate::record::{Field, Type, Value};

pub struct Postgres;

#[async_trait]
impl Dialect for Postgres {
    fn name(&self) -> &'static str {
        "postgresql"
    }

    fn endpoint(&self, url: &str, login: Login) -> Result<Arc<dyn Endpoint>, String> {
        Ok(Arc::new(endpoint::Servers::parse(url, login)?))
    }

    fn capture(&self) -> &'static dyn Capture {
        &Self
    }

    fn fold_case(&self, identifier: &str) -> String {
        identifier.to_ascii_lowercase()
    }

    fn only(&self, table: &Table) -> &'static str {
        if table.kind == TableKind::Plain { "ONLY " } else { "" }
    }

    async fn describe(&self, session: &mut Session, table: &TableName) -> Result<Option<Table>> {
        catalog::describe(session, table).await
    }

    async fn describe_query(&self, session: &mut Session, query: &str) -> Result<Vec<Column>> {
        session.script(&format!("BEGIN; CREATE TEMPORARY VIEW rowferry_query AS {query}")).await?;
        let columns = catalog::columns(
            session,
            &TableName { schema: Some("pg_temp".to_owned()), name: "rowferry_query".to_owned() },
        )
        .await?;
        session.rollback().await.map(|()| columns)
    }

    fn lexicon(&self) -> Lexicon {
        Lexicon { is_postgres_like: true, ..Lexicon::default() }
    }

    async fn list_tables(&self, session: &mut Session) -> Result<Vec<(TableName, bool)>> {
        catalog::list_tables(session).await
    }

    async fn fingerprint(&self, session: &mut Session, tables: &[TableName]) -> Result<String> {
        catalog::fingerprint(session, tables).await
    }

    fn column_type(&self, field: &Field, _is_indexed: bool) -> String {
        types::for_field(field)
    }

    fn begin_write(&self) -> String {
        "BEGIN ISOLATION LEVEL READ COMMITTED".to_owned()
    }

    /// The locks come before the snapshot, because a table that is rewritten after it would look empty.
    fn begin_snapshot(&self, tables: &[&TableName]) -> String {
        let names = super::triggers::join(tables, ", ", |table| self.qualify(table));
        format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK TABLE {names} IN ACCESS SHARE MODE")
    }

    fn for_update(&self) -> &'static str {
        " FOR UPDATE OF t"
    }

    fn with_short_lock_wait(&self, ddl: &str) -> String {
        format!("SET LOCAL lock_timeout = {}; {ddl}", endpoint::SHORT_LOCK_WAIT_MS)
    }

    fn read_expression(&self, column: &str, kind: &ColumnType) -> String {
        match kind.ty {
            Type::Number | Type::Text | Type::Uuid | Type::Json | Type::Array(_) => format!("{column}::text"),
            _ => column.to_owned(),
        }
    }

    fn conform(&self, value: Value, kind: &ColumnType) -> Result<Value> {
        types::conform(value, kind)
    }

    /// Statements are cached by their text alone, so the text names the type of every bind.
    fn bind(&self, sql: &mut Sql, value: Value, column: Option<&Column>) {
        let (oid, name, bytes) = match value {
            Value::Null => return sql.text.push_str("NULL"),
            Value::Int(number) => (wire::INT8, "int8", number.to_be_bytes().to_vec()),
            Value::Bytes(bytes) => (wire::BYTEA, "bytea", bytes),
            other => (wire::TEXT, "text", literal::text_of(&other).into_owned().into_bytes()),
        };
        push_encoded(sql, oid, name, bytes);
        if let Some(column) = column.filter(|_| oid == wire::TEXT) {
            sql.push("::").push(&column.cast);
        }
    }

    fn now(&self) -> &'static str {
        "clock_timestamp()"
    }

    fn push_not_after(&self, sql: &mut Sql, column: &Column, micros: i64) {
        sql.push("t.").name(&column.name).push(" <= ").bind_as(&Value::Instant(micros), column);
    }

    fn most_rows(&self, _columns: usize) -> usize {
        usize::MAX
    }

    /// One array for each column. The casts name no length, since an explicit cast cuts where an assignment fails.
    fn push_rows(&self, sql: &mut Sql, columns: &[Column], rows: &[&[Value]]) {
        sql.push("(SELECT ");
        for (index, column) in columns.iter().enumerate() {
            let array = wire::encode_array(&column.kind.ty, rows.iter().map(|row| &row[index]));
            push_encoded(sql.push("unnest("), array.oid, array.name, array.bytes);
            let cast = if array.oid == wire::TEXT_ARRAY { format!("::{}", column.cast) } else { String::new() };
            sql.push(&format!("){cast} AS c{index}, "));
        }
        sql.push("generate_series(1, ").bind(rows.len() as i64).push(") AS n) AS r");
    }

    fn insert(&'static self, table: &Table, columns: &[Column], values: &[&[Value]], on_conflict: OnConflict) -> Sql {
        let mut sql = Sql::new(self, "INSERT INTO ");
        sql.table(&table.name).push(" (").names(columns).push(") OVERRIDING SYSTEM VALUE SELECT ");
        sql.list(", ", 0..columns.len(), |sql, index| sql.push(&format!("r.c{index}"))).push(" FROM ");
        self.push_rows(&mut sql, columns, values);
        rows::push_on_conflict(&mut sql, columns, on_conflict);
        sql
    }

    fn update(&'static self, table: &Table, columns: &[Column], key_len: usize, values: &[&[Value]]) -> Vec<Sql> {
        vec![rows::update_from(Sql::new(self, ""), table, columns, key_len, values)]
    }

    fn delete(&'static self, table: &Table, key: &[Column], values: &[&[Value]]) -> Sql {
        let mut sql = Sql::new(self, "DELETE FROM ");
        self.push_rows(sql.rows_of(table).push(" USING "), key, values);
        sql.plan_each_time = true;
        sql.push(" WHERE ").matches_rows(key).done()
    }
}

fn push_encoded(sql: &mut Sql, oid: u32, type_name: &str, bytes: Vec<u8>) {
    sql.binds.push(Bind::Encoded(oid, bytes));
    sql.push(&format!("${}::{type_name}", sql.binds.len()));
}
