//! Captures the changes to MySQL tables with triggers.

pub mod identity;
mod trigger;

use async_trait::async_trait;

use super::MySql;
use super::catalog::{BY_TABLE, about, definer, is_mariadb, triggers_on};
use super::family::{Family, family};
use super::settings::{FRESH_STATISTICS, WHILE_IDLE, WHILE_IN_TRANSACTION};
use crate::connector::Result;
use crate::record::{Type, Value};
use crate::sql::dialect::{SqlSyntax, join};
use crate::sql::{
    Column, ColumnType, PublishingLayout, PublishingTables, Right, RowRun, Session, Settlement, Sql, StagingColumn,
    Table, TableIdentity, TableName, TriggerCapture, TriggerNames, TriggerScript, TriggerSpec, WatchSpec, adb,
};

/// InnoDB has room for fewer than 200 long columns in a row.
const MAX_LONG_COLUMNS: usize = 150;

#[async_trait]
impl TriggerCapture for MySql {
    /// Triggers cannot notice that a column was widened, so its staging column is wide from the start.
    fn staging_type(&self, table: &Table, column: &Column) -> String {
        let is_wide_table = table.columns.len() > MAX_LONG_COLUMNS;
        let sql_type = match family(&column.kind) {
            _ if column.kind.ty == Type::Instant => "datetime(6) NULL",
            Family::Float => "double",
            Family::Bit => "bit(64)",
            Family::Choice if is_wide_table && column.kind.sql.starts_with("enum") => "varchar(255)",
            Family::Binary | Family::Characters | Family::Integer | Family::Decimal | Family::Temporal
                if is_wide_table =>
            {
                &column.kind.sql
            }
            Family::Binary | Family::Geometry => "longblob",
            // Older character sets have codes that Unicode lacks, and converting one would fail the application's write.
            Family::Characters if !["utf8mb4", "utf8mb3", "utf8", "latin1"].contains(&column.comparison.as_str()) => {
                &format!("longtext CHARACTER SET {}", self.quote(&column.comparison))
            }
            _ => "longtext",
        };
        sql_type.to_owned()
    }

    fn has_outgrown(&self, value: &Value, kind: &ColumnType) -> bool {
        let is_over = |length: usize| kind.length.is_some_and(|most| length > most as usize);
        match value {
            // The catalog shows some characters of a member only as a question mark, or escaped.
            Value::Text(_) if kind.sql.contains(['?', '\\']) => false,
            Value::Text(text) if family(kind) == Family::Choice => {
                let is_known =
                    |member: &str| member.is_empty() || kind.sql.contains(&format!("'{}'", member.replace('\'', "''")));
                !is_known(text) && !text.split(',').all(is_known)
            }
            Value::Text(text) => is_over(text.len()) && is_over(text.chars().count()),
            Value::Bytes(bytes) => is_over(bytes.len()),
            Value::Verbatim(_) => kind.ty != Type::Boolean && matches!(family(kind), Family::Integer | Family::Decimal),
            _ => false,
        }
    }

    fn has_room_for(&self, staging_columns: &[StagingColumn]) -> bool {
        staging_columns.len() <= MAX_LONG_COLUMNS
    }

    /// An instant is staged in UTC. Any other way from one column to another leads through the writer's time zone,
    /// where an hour may come twice.
    fn staging_value(&self, column: &Column, value: String) -> String {
        if column.kind.ty != Type::Instant {
            return value;
        }
        format!(
            "CASE WHEN UNIX_TIMESTAMP({value}) > 0 THEN CAST(TIMESTAMP '1970-01-01 00:00:00' + \
             INTERVAL CAST(UNIX_TIMESTAMP({value}) * 1000000 AS SIGNED) MICROSECOND AS CHAR) ELSE CAST({value} AS CHAR) END"
        )
    }

    fn create_publishing_table(&self, name: &TableName, staging_columns: &str) -> String {
        let own = adb::definitions(
            "bigint AUTO_INCREMENT PRIMARY KEY",
            "datetime(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6))",
            "longtext",
        );
        format!("CREATE TABLE {} ({staging_columns}, {own}){}", self.qualify(name), self.table_options())
    }

    /// A SELECT in a trigger locks all that it scans.
    fn stages_by_any_key(&self) -> bool {
        false
    }

    /// MariaDB accepts the clause, and ignores it.
    async fn ignores_tablespaces(&self, session: &mut Session) -> Result<bool> {
        is_mariadb(session).await
    }

    async fn waiting_index(&self, session: &mut Session, table: &TableName, name: &str) -> Result<Option<String>> {
        let select = "SELECT index_name FROM information_schema.statistics";
        let existing = session.query(about(session, table, select, BY_TABLE, "")).await?.concat();
        // CREATE INDEX would need the INDEX right.
        let create = format!(
            "ALTER TABLE {} ADD INDEX {} ({}, {})",
            self.qualify(table),
            self.quote(name),
            adb::STATUS,
            adb::SEQUENCE
        );
        Ok((!existing.contains(&name.into())).then_some(create))
    }

    async fn trigger_script(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<TriggerScript> {
        trigger::for_table(session, spec).await
    }

    async fn watch_script(&self, session: &mut Session, watch: &WatchSpec<'_>) -> Result<TriggerScript> {
        trigger::for_watch(session, watch).await
    }

    fn removal_script(&self, table: &TableName, names: &TriggerNames) -> Vec<String> {
        trigger::removal_script(table, names)
    }

    /// A partition with rows may have been exchanged for a table.
    async fn may_hide_rows(&self, session: &mut Session, table: &TableName, partition: &str) -> Result<bool> {
        let mut sql = session.sql("SELECT 1 FROM ");
        sql.table(table).push(" PARTITION (").name(partition).push(") LIMIT 1");
        Ok(!session.query(sql).await?.is_empty())
    }

    async fn hides_triggers(&self, session: &mut Session, table: &TableName) -> Result<bool> {
        Ok(triggers_on(session, table).await?.is_empty()
            && session.missing_rights(table, &[Right::Trigger]).await?.is_some())
    }

    fn begin_exclusive(&self, source: &TableName, publishing: &TableName) -> String {
        // No two tables may be locked under one name.
        let alias = if source.name.eq_ignore_ascii_case("t") { " AS published" } else { "" };
        format!(
            "{WHILE_IN_TRANSACTION}; LOCK TABLES {}{alias} WRITE, {} AS t READ",
            self.qualify(source),
            self.qualify(publishing)
        )
    }

    fn end_exclusive(&self) -> String {
        format!("UNLOCK TABLES; {WHILE_IDLE}")
    }

    fn await_writers(&self, table: &TableName) -> String {
        format!("LOCK TABLES {} READ; UNLOCK TABLES", self.qualify(table))
    }

    fn begin_copy(&self) -> String {
        format!("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION; {WHILE_IN_TRANSACTION}")
    }

    fn sees_cascades(&self) -> bool {
        false
    }

    fn knows_sinks_by_offsets(&self) -> bool {
        true
    }

    async fn blind_spots(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<Vec<String>> {
        let table = &spec.source.name;
        let definer =
            if spec.is_provided { "the administrator who made them".to_owned() } else { definer(session).await? };
        let mut warnings = vec![format!(
            "the triggers run as {definer}; if that account is dropped, writes to the published tables fail"
        )];
        if self.hides_triggers(session, table).await? {
            warnings.push(
                "without the TRIGGER right, this account cannot see whether the triggers are still there; publish a table \
                 again after it is swapped or restored".to_owned(),
            );
        }
        if identity::innodb_ids(session, &[]).await?.is_none() {
            warnings.push(
                "without the PROCESS right, this account cannot notice a TRUNCATE, or that the server is a replica; grant it, \
                 and restart the task"
                    .to_owned(),
            );
        }
        warnings.extend(spec.source.foreign_keys.iter().filter(|key| key.cascades).map(|key| {
            format!("the foreign key {} cascades from {} to {table}, and a cascade fires no trigger; publish {table} as a child of that table, or cascade at the target too", key.name, key.parent)
        }));
        let engine = session
            .query_value(about(session, table, "SELECT engine FROM information_schema.tables", BY_TABLE, ""))
            .await?
            .into_text();
        if engine != "InnoDB" {
            warnings.push(format!("{table} uses {engine}, so a TRUNCATE goes unnoticed; if that engine has no transactions, a change in a transaction that rolls back stays but is not published"));
        }
        Ok(warnings)
    }
}

#[async_trait]
impl PublishingTables for MySql {
    async fn identify_server(&self, session: &mut Session) -> Result<String> {
        identity::of_server(session).await
    }

    async fn identify(&self, session: &mut Session, tables: &[TableName]) -> Result<Vec<TableIdentity>> {
        identity::of_tables(session, tables).await
    }

    fn lock_to_drop(&self, tables: &[TableName]) -> Option<[String; 2]> {
        let locks = join(tables, ", ", |table| format!("{} WRITE", self.qualify(table)));
        Some([format!("LOCK TABLES {locks}"), "UNLOCK TABLES".to_owned()])
    }

    /// The size comes from the server's statistics, which follow the table with a delay.
    async fn bytes_on_disk(&self, session: &mut Session, table: &TableName) -> Result<Option<u64>> {
        let select = "SELECT CAST(data_length + index_length AS SIGNED) FROM information_schema.tables";
        session.script(FRESH_STATISTICS).await?;
        let sql = about(session, table, select, BY_TABLE, "");
        Ok(session.query_value(sql).await?.as_int().map(i64::unsigned_abs))
    }

    /// Point lookups lock just those rows. A range would also wait for the application's uncommitted rows in it or next to it.
    fn settle(&self, layout: &PublishingLayout, runs: &[RowRun], not_after: Option<i64>, how: Settlement) -> Vec<Sql> {
        let numbers: Vec<i64> = runs.iter().flat_map(|run| run.first..=run.last).collect();
        let is_by_primary_key =
            layout.table.unique_key_on(std::slice::from_ref(&layout.sequence)).is_some_and(|key| key.primary);
        let statement = |numbers: &[i64]| {
            let mut sql = Sql::new(
                &Self,
                if how == Settlement::Mark { "UPDATE JSON_TABLE(" } else { "DELETE t FROM JSON_TABLE(" },
            );
            sql.bind(serde_json::json!(numbers).to_string())
                .push(", '$[*]' COLUMNS (n bigint PATH '$')) AS j STRAIGHT_JOIN ")
                .rows_of(&layout.table);
            sql.push(if is_by_primary_key { " FORCE INDEX (PRIMARY)" } else { "" })
                .push(" ON t.")
                .name(&layout.sequence.name)
                .push(" = j.n");
            if how == Settlement::Mark {
                sql.push(" SET t.").name(&layout.status.name).push(" = 'C'");
            }
            layout.push_may_settle(sql.push(" WHERE "), not_after, how).done()
        };
        numbers.chunks(20_000).map(statement).collect()
    }

    /// The token is the end of the redo log, under MariaDB's name or MySQL's.
    fn change_token(&self) -> Option<&'static str> {
        Some("SHOW GLOBAL STATUS WHERE Variable_name IN ('Innodb_lsn_current', 'Innodb_redo_log_current_lsn')")
    }
}
