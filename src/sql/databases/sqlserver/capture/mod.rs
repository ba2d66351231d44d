//! Captures the changes to SQL Server's tables with triggers.

mod hazards;
mod identity;
mod trigger;

use async_trait::async_trait;

use super::catalog::{about, ids_of, object_name};
use super::parts;
use super::{SQL_SERVER, SqlServer};
use crate::connector::Result;
use crate::record::{Type, Value};
use crate::sql::dialect::{BulkWrites, SqlSyntax, join};
use crate::sql::{
    Column, PublishingLayout, PublishingTables, RowRun, Session, Settlement, Sql, Table, TableIdentity, TableName,
    TriggerCapture, TriggerNames, TriggerScript, TriggerSpec, WatchSpec, adb, shorten,
};

/// A statement that takes 5,000 row locks gets a lock on the whole table instead, and the application's writes would wait.
const MAX_ROWS_SETTLED_AT_ONCE: usize = 1000;

fn sequence_of(publishing: &TableName) -> TableName {
    publishing.sibling(shorten(&publishing.name, "_numbers"))
}

/// Takes the schema lock on `table`, which lasts until the commit. Only DDL takes it. A weaker lock that is raised later
/// would deadlock with the writers that have queued behind it.
fn lock_schema(table: &TableName) -> String {
    let name = SQL_SERVER.qualify(&table.sibling(shorten(&table.name, "_rowferry_lock")));
    let create = format!("CREATE TRIGGER {name} ON {} AFTER INSERT AS RETURN", SQL_SERVER.qualify(table));
    format!("EXEC ({}); DROP TRIGGER {name}", SQL_SERVER.string_literal(&create))
}

fn staging_type(column: &Column) -> &'static str {
    match (parts(&column.kind.sql).0, &column.kind.ty) {
        ("real" | "float", _) => "float",
        ("money" | "smallmoney", _) => "decimal(19,4)",
        ("date", _) => "date",
        ("datetime" | "smalldatetime", _) => "datetime",
        ("datetime2", _) => "datetime2(7)",
        ("datetimeoffset", _) => "datetimeoffset(7)",
        ("time", _) => "time(7)",
        ("sql_variant", _) => "sql_variant",
        (_, Type::Bytes) => "varbinary(max)",
        _ => "nvarchar(max)",
    }
}

#[async_trait]
impl TriggerCapture for SqlServer {
    /// Triggers cannot notice that a column was widened, so its staging column is wide from the start.
    fn staging_type(&self, _table: &Table, column: &Column) -> String {
        staging_type(column).to_owned()
    }

    /// A value of a column whose type has changed may not convert. That change is a gap, and must not fail the write.
    fn staging_value(&self, column: &Column, value: String) -> String {
        match staging_type(column) {
            "sql_variant" => value,
            long if long.ends_with("(max)") => format!("CAST({value} AS {long})"),
            other => format!("TRY_CAST({value} AS {other})"),
        }
    }

    /// A sequence numbers the rows, because an IDENTITY column would change the application's `@@IDENTITY`.
    fn create_publishing_table(&self, name: &TableName, staging_columns: &str) -> String {
        let sequence = self.qualify(&sequence_of(name));
        let own = adb::definitions(
            &format!("bigint NOT NULL DEFAULT (NEXT VALUE FOR {sequence}) PRIMARY KEY"),
            "datetime2(6) NOT NULL DEFAULT SYSUTCDATETIME()",
            "nvarchar(max)",
        );
        let table = self.qualify(name);
        let mut create = format!("SET ANSI_NULL_DFLT_ON ON; CREATE TABLE {table} ({staging_columns}, {own})");
        if !self.is_babelfish {
            // One writer's lock on a page or on the whole table would make the other writers wait.
            create += &format!(
                "; ALTER TABLE {table} SET (LOCK_ESCALATION = DISABLE); ALTER INDEX ALL ON {table} SET (ALLOW_PAGE_LOCKS = OFF)"
            );
        }
        format!(
            "IF OBJECT_ID({}) IS NULL CREATE SEQUENCE {sequence} AS bigint START WITH 1; EXEC ({})",
            self.string_literal(&object_name(&sequence_of(name))),
            self.string_literal(&create)
        )
    }

    fn drop_publishing_table(&self, name: &TableName) -> String {
        format!("DROP TABLE {}; DROP SEQUENCE IF EXISTS {}", self.qualify(name), self.qualify(&sequence_of(name)))
    }

    /// The trigger pairs old and new rows by their keys.
    fn stages_by_any_key(&self) -> bool {
        false
    }

    fn stages_old_rows(&self) -> bool {
        false
    }

    fn has_tablespaces(&self) -> bool {
        false
    }

    /// A filtered index would fail the writes of sessions with other SET options.
    async fn waiting_index(&self, session: &mut Session, table: &TableName, name: &str) -> Result<Option<String>> {
        let id = ids_of(session, std::slice::from_ref(table)).await?;
        let existing =
            session.query(about(session, "SELECT name FROM sys.indexes WHERE object_id IN (?)", &id)).await?.concat();
        let create = format!(
            "CREATE INDEX {} ON {} ({}, {}){}",
            self.quote(name),
            self.qualify(table),
            adb::STATUS,
            adb::SEQUENCE,
            if self.is_babelfish { "" } else { " WITH (ALLOW_PAGE_LOCKS = OFF)" }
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

    fn begin_exclusive(&self, source: &TableName, _publishing: &TableName) -> String {
        format!("BEGIN TRANSACTION; {}", lock_schema(source))
    }

    fn await_writers(&self, table: &TableName) -> String {
        format!("BEGIN TRANSACTION; {}; COMMIT", lock_schema(table))
    }

    /// Writers wait until the copy commits, so no change is both in it and staged after it.
    fn begin_copy(&self) -> String {
        "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; BEGIN TRANSACTION".to_owned()
    }

    fn effects_on_application(&self, table: &TableName) -> Option<String> {
        Some(format!(
            "once {table} has triggers, a statement on it that has OUTPUT without INTO fails with error 334. Entity Framework \
             Core 7 and later send such statements, unless their model has HasTrigger or UseSqlOutputClause(false). On Babelfish \
             the triggers also change @@IDENTITY, so use SCOPE_IDENTITY(). If the table has no key, its writers wait \
             while a backfill copies its rows"
        ))
    }

    async fn blind_spots(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<Vec<String>> {
        let table = &spec.source.name;
        let mut warnings = vec![
            "SQL Server fires no trigger for TRUNCATE TABLE, ALTER TABLE ... SWITCH, WRITETEXT, UPDATETEXT, or a bulk load \
             without FIRE_TRIGGERS, and no gap is opened; run rowferry verify --repair after one"
                .to_owned(),
        ];
        let query = "SELECT CAST(value_in_use AS int) FROM sys.configurations WHERE name = 'nested triggers'";
        if session.query_value(session.sql(query)).await? == Value::Int(0) {
            warnings.push(
                "the server option \"nested triggers\" is off, so changes that other triggers make are not published"
                    .to_owned(),
            );
        }
        if let Some(reason) = hazards::why_by_reference(session, spec).await?.filter(|_| !spec.by_reference) {
            warnings.push(format!(
                "{table} {reason}, so its changes are staged by reference, and each record has its row's latest state"
            ));
        }
        if let Some(policy) = hazards::filtering_policy(session, table).await? {
            warnings.push(format!(
                "a backfill of {table} leaves out the rows that the security policy {policy} hides from the connector's user"
            ));
        }
        Ok(warnings)
    }

    async fn watch_advice(&self, _session: &mut Session, watch: &WatchSpec<'_>) -> Result<Option<String>> {
        Ok(watch.own_columns_for_root().is_none().then(|| {
            format!(
                "the triggers on {} read the tables above it. Writes to it fail while one of those tables, or a column that \
                 joins them, is renamed or missing, and can deadlock unless READ_COMMITTED_SNAPSHOT is on",
                watch.table().name
            )
        }))
    }
}

#[async_trait]
impl PublishingTables for SqlServer {
    async fn identify_server(&self, session: &mut Session) -> Result<String> {
        identity::of_server(session).await
    }

    async fn identify(&self, session: &mut Session, tables: &[TableName]) -> Result<Vec<TableIdentity>> {
        identity::of_tables(session, tables).await
    }

    fn uncommitted_rows_hint(&self) -> &'static str {
        if self.reads_versions { "" } else { " WITH (READCOMMITTEDLOCK, READPAST)" }
    }

    /// A seek for each run leaves the application's uncommitted rows alone.
    fn settle(&self, layout: &PublishingLayout, runs: &[RowRun], not_after: Option<i64>, how: Settlement) -> Vec<Sql> {
        let (mut groups, mut room) = (Vec::<Vec<[Value; 2]>>::new(), 0);
        for RowRun { mut first, last, .. } in runs.iter().copied() {
            loop {
                if room == 0 {
                    groups.push(Vec::new());
                    room = MAX_ROWS_SETTLED_AT_ONCE as i64;
                }
                let end = last.min(first.saturating_add(room - 1));
                groups.last_mut().into_iter().for_each(|group| group.push([first.into(), end.into()]));
                room -= end - first + 1;
                if end == last {
                    break;
                }
                first = end + 1;
            }
        }
        let statement = |bounds: &Vec<[Value; 2]>| {
            let mut sql = Sql::new(&SQL_SERVER, "");
            match how {
                Settlement::Mark => sql.push("UPDATE t SET ").name(&layout.status.name).push(" = 'C' FROM "),
                _ => sql.push("DELETE t FROM "),
            };
            let bounds: Vec<&[Value]> = bounds.iter().map(|pair| &pair[..]).collect();
            self.push_rows(&mut sql, &[layout.sequence.clone(), layout.sequence.clone()], &bounds);
            sql.push(self.join_keyword())
                .rows_of(&layout.table)
                .push(" WITH (ROWLOCK) ON t.")
                .name(&layout.sequence.name);
            layout.push_may_settle(sql.push(" BETWEEN r.c0 AND r.c1 WHERE "), not_after, how).done()
        };
        groups.iter().map(statement).collect()
    }

    fn lock_to_drop(&self, tables: &[TableName]) -> Option<[String; 2]> {
        Some([
            format!("BEGIN TRANSACTION; {}", join(tables, "; ", lock_schema)),
            "IF @@TRANCOUNT > 0 COMMIT".to_owned(),
        ])
    }
}
