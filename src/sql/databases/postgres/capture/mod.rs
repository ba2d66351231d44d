//! Captures the changes to PostgreSQL tables with triggers.

mod facts;
pub mod identity;
mod publishing_table;
mod staging_columns;
mod trigger;

use async_trait::async_trait;
use serde::de::IgnoredAny;

use super::capture::facts::TriggerFacts;
use super::capture::staging_columns::{MAX_STAGED_BYTES, is_staged_as_text, max_inline_bytes};
use super::format::literal;
use super::setup::settings;
use super::{Postgres, catalog};
use crate::connector::Result;
use crate::record::{Type, Value};
use crate::sql::dialect::{BulkWrites, SqlSyntax, Types, join};
use crate::sql::{
    Column, ColumnType, DriftedRow, Numbering, PublishingLayout, PublishingTables, RowRun, Session, Settlement, Sql,
    StagingColumn, Table, TableIdentity, TableName, TriggerCapture, TriggerNames, TriggerScript, TriggerSpec,
    WatchSpec,
};

#[async_trait]
impl TriggerCapture for Postgres {
    fn staging_type(&self, _table: &Table, column: &Column) -> String {
        if is_staged_as_text(column) { "text".to_owned() } else { column.kind.sql.clone() }
    }

    fn staging_value(&self, column: &Column, value: String) -> String {
        if is_staged_as_text(column) { format!("CAST({value} AS text)") } else { value }
    }

    fn pack(&self, staging_columns: &[StagingColumn], row: &str) -> Option<String> {
        if staging_columns.iter().map(|staged| max_inline_bytes(&staged.column)).sum::<usize>() <= MAX_STAGED_BYTES {
            return None;
        }
        let value = |StagingColumn { column, .. }: &StagingColumn| {
            self.read_expression(&format!("{row}.{}", self.quote(&column.name)), &column.kind)
        };
        Some(format!("CAST(ROW({}) AS text)", join(staging_columns, ", ", value)))
    }

    fn unpack(&self, text: &str) -> Option<Vec<Option<String>>> {
        literal::parse_row(text)
    }

    fn create_publishing_table(&self, name: &TableName, staging_columns: &str) -> String {
        publishing_table::create(name, staging_columns)
    }

    async fn upgrade_publishing_table(
        &self,
        session: &mut Session,
        table: &Table,
        is_for_script: bool,
    ) -> Result<Vec<String>> {
        publishing_table::upgrade(session, &table.name, is_for_script).await
    }

    async fn trigger_script(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<TriggerScript> {
        Ok(trigger::for_table(
            spec,
            &TriggerFacts::read(session, &spec.source.name, &spec.names, spec.is_provided).await?,
        ))
    }

    async fn watch_script(&self, session: &mut Session, watch: &WatchSpec<'_>) -> Result<TriggerScript> {
        Ok(trigger::for_watch(
            watch,
            &TriggerFacts::read(session, &watch.table().name, &watch.names, watch.root.is_provided).await?,
        ))
    }

    fn removal_script(&self, _table: &TableName, names: &TriggerNames) -> Vec<String> {
        trigger::removal_script(names)
    }

    async fn flag_applying(&self, session: &mut Session, is_applying: bool) -> Result<()> {
        if is_applying && session.marks_log() {
            // Other readers of the log would publish the message, so it is written only where a source of ours may need it.
            let emit = format!(
                "SELECT pg_logical_emit_message(true, '{}', ''::text) WHERE EXISTS (SELECT FROM pg_replication_slots
                    WHERE database = current_database() AND starts_with(slot_name::text, 'rowferry_'))",
                settings::APPLYING
            );
            session.script(&emit).await?;
        }
        Ok(())
    }

    async fn may_hide_rows(&self, session: &mut Session, _table: &TableName, partition: &str) -> Result<bool> {
        identity::may_hide_rows(session, partition).await
    }

    /// The strongest lock comes first, because raising a weaker one deadlocks with writers that have read the table.
    fn begin_exclusive(&self, source: &TableName, _publishing: &TableName) -> String {
        settings::begin_and_lock(&self.qualify(source), "ACCESS EXCLUSIVE")
    }

    fn begin_replacing(&self, source: &TableName, _publishing: &TableName) -> String {
        settings::begin_and_lock(&self.qualify(source), "SHARE ROW EXCLUSIVE")
    }

    fn await_writers(&self, table: &TableName) -> String {
        settings::begin_and_lock(&self.qualify(table), "SHARE") + "; COMMIT"
    }

    fn begin_copy(&self) -> String {
        "BEGIN ISOLATION LEVEL REPEATABLE READ".to_owned()
    }

    async fn blind_spots(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<Vec<String>> {
        Ok(Vec::from_iter(trigger::replica_role_advice(session, &spec.source.name, &spec.names).await?))
    }

    async fn watch_advice(&self, session: &mut Session, watch: &WatchSpec<'_>) -> Result<Option<String>> {
        trigger::replica_role_advice(session, &watch.table().name, &watch.names).await
    }

    async fn put_restored_rows_first(&self, session: &mut Session, layout: &PublishingLayout) -> Result<()> {
        publishing_table::put_restored_rows_first(session, layout).await
    }

    fn decode_drift(&self, text: &str) -> Option<DriftedRow> {
        let (as_json, row, other): (String, String, Option<String>) = serde_json::from_str(text).ok()?;
        let members: indexmap::IndexMap<String, IgnoredAny> = serde_json::from_str(&as_json).ok()?;
        let other = other.map_or(Some(None), |other| literal::parse_row(&other).map(Some))?;
        Some(DriftedRow { names: members.into_keys().collect(), values: literal::parse_row(&row)?, other })
    }

    /// A row's text form pads `character(n)`, which the cast to text that we otherwise read does not.
    fn parse_drifted(&self, text: String, kind: &ColumnType) -> Value {
        match kind.ty {
            Type::Text if kind.sql.starts_with("character(") => text.trim_end_matches(' ').into(),
            _ => literal::parse(text, &kind.ty),
        }
    }
}

#[async_trait]
impl PublishingTables for Postgres {
    async fn identify_server(&self, session: &mut Session) -> Result<String> {
        identity::of_server(session).await
    }

    async fn identify(&self, session: &mut Session, tables: &[TableName]) -> Result<Vec<TableIdentity>> {
        identity::of_tables(session, tables).await
    }

    fn lock_to_drop(&self, tables: &[TableName]) -> Option<[String; 2]> {
        let names = join(tables, ", ", |table| self.qualify(table));
        Some([format!("{}; LOCK TABLE {names}", self.begin_write()), "COMMIT".to_owned()])
    }

    async fn bytes_on_disk(&self, session: &mut Session, table: &TableName) -> Result<Option<u64>> {
        let sql = catalog::about(session, table, "SELECT pg_total_relation_size(oid) FROM asked");
        Ok(session.query_value(sql).await?.as_int().map(i64::unsigned_abs))
    }

    async fn disorder(&self, session: &mut Session, layout: &PublishingLayout) -> Result<Option<String>> {
        publishing_table::disorder(session, layout).await
    }

    fn settle(&self, layout: &PublishingLayout, runs: &[RowRun], not_after: Option<i64>, how: Settlement) -> Vec<Sql> {
        let bounds: Vec<[Value; 3]> =
            runs.iter().map(|run| [run.first, run.last, run.transaction].map(Value::Int)).collect();
        let bounds: Vec<&[Value]> = bounds.iter().map(|run| &run[..]).collect();
        let columns: Vec<Column> = [&layout.sequence].into_iter().chain(layout.id_columns()).cloned().collect();
        let mut sql = Sql::new(&Self, "");
        match how {
            Settlement::Mark => {
                sql.push("UPDATE ").rows_of(&layout.table).push(" SET ").name(&layout.status.name).push(" = 'C' FROM ")
            }
            _ => sql.push("DELETE FROM ").rows_of(&layout.table).push(" USING "),
        };
        self.push_rows(&mut sql, &columns, &bounds);
        // A plan made while the table was empty would scan all of it for each run.
        sql.push(" WHERE t.").name(&layout.sequence.name).push(" BETWEEN r.c0 AND r.c1 AND ").plan_each_time = true;
        if let Some(transaction) = &layout.transaction {
            // With `=`, the planner could read the whole table for a hash join.
            sql.push("t.").name(&transaction.name).push(" BETWEEN r.c2 AND r.c2 AND ");
        }
        vec![layout.push_may_settle(&mut sql, not_after, how).done()]
    }

    async fn numbering(&self, session: &mut Session, layout: &PublishingLayout) -> Result<Option<Numbering>> {
        publishing_table::numbering(session, layout).await
    }

    async fn writers(&self, session: &mut Session, layout: &PublishingLayout) -> Result<Option<Vec<String>>> {
        publishing_table::writers(session, &layout.table.name).await
    }

    async fn shrinkable_bytes(&self, session: &mut Session, table: &TableName) -> Result<usize> {
        publishing_table::shrinkable_bytes(session, table).await
    }

    async fn shrink(&self, session: &mut Session, table: &TableName) -> Result<()> {
        publishing_table::shrink(session, table).await
    }

    fn change_token(&self) -> Option<&'static str> {
        Some("SELECT pg_current_snapshot()::text")
    }
}
