use std::ops::RangeInclusive;

use async_trait::async_trait;

use super::catalog::{BY_TABLE, BY_TRIGGERED_TABLE, about};
use super::types::{Family, family};
use super::{MySql, WHILE_IDLE, WHILE_IN_TRANSACTION};
use crate::connector::Result;
use crate::record::{Type, Value};
use crate::sql::capture::{join, object_name};
use crate::sql::{
    Capture, Column, Dialect, Opcode, PublishingLayout, Session, Slot, Sql, Staging, Table, TableName, TriggerSpec, adb,
};

const EVENTS: [&str; 3] = ["insert", "update", "delete"];
/// InnoDB has room for fewer than 200 long columns in a row.
const MOST_LONG_COLUMNS: usize = 150;

#[async_trait]
impl Capture for MySql {
    /// Triggers cannot notice that a column was widened, so its slot is wide from the start.
    fn staging(&self, table: &Table, column: &Column) -> Staging {
        let is_wide_table = table.columns.len() > MOST_LONG_COLUMNS;
        let sql_type = match family(&column.kind) {
            // As text, an instant would be in the writer's time zone.
            _ if column.kind.ty == Type::Instant => "timestamp(6) NULL",
            Family::Float => "double",
            Family::Bit => "bit(64)",
            Family::Choice if is_wide_table => "varchar(255)",
            Family::Binary | Family::Characters | Family::Integer | Family::Decimal | Family::Temporal
                if is_wide_table =>
            {
                &column.kind.sql
            }
            Family::Binary | Family::Geometry => "longblob",
            _ => "longtext",
        };
        Staging { sql_type: sql_type.to_owned(), as_text: false }
    }

    fn create_publishing_table(&self, name: &TableName, slots: &str) -> String {
        let own = adb::definitions(
            "bigint AUTO_INCREMENT PRIMARY KEY",
            "datetime(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6))",
            "longtext",
        );
        format!("CREATE TABLE {} ({slots}, {own}){}", self.qualify(name), self.table_options())
    }

    /// DDL commits as it goes, so each trigger has a stand-in while it is replaced: a crash can repeat a change, but not miss one.
    async fn trigger_script(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<Vec<String>> {
        // In the script so that its digest changes with the account, whose rights the triggers run with.
        let mut script = vec![format!("DO x'{}'", hex::encode(definer(session).await?))];
        for event in EVENTS {
            let (name, stand_in) =
                (trigger_name(spec.publishing, event, ""), trigger_name(spec.publishing, event, "_next"));
            let create = |name: &str| {
                Some(format!(
                    "CREATE TRIGGER {name} AFTER {event} ON {} FOR EACH ROW {}",
                    self.qualify(&spec.source.name),
                    body(spec, event)?
                ))
            };
            let drop = |name: &str| Some(format!("DROP TRIGGER IF EXISTS {name}"));
            let (name, stand_in) =
                (self.qualify(&spec.source.name.sibling(name)), self.qualify(&spec.source.name.sibling(stand_in)));
            script.extend(
                [drop(&stand_in), create(&stand_in), drop(&name), create(&name), drop(&stand_in)].into_iter().flatten(),
            );
        }
        Ok(script)
    }

    async fn has_triggers(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<bool> {
        let found = session
            .query(about(
                session,
                &spec.source.name,
                "SELECT trigger_name FROM information_schema.triggers",
                BY_TRIGGERED_TABLE,
                "",
            ))
            .await?
            .concat();
        Ok(EVENTS
            .iter()
            .filter(|event| body(spec, event).is_some())
            .all(|event| found.contains(&trigger_name(spec.publishing, event, "").into())))
    }

    fn removal_script(&self, source: &TableName, publishing: &TableName) -> Vec<String> {
        let names = EVENTS
            .iter()
            .flat_map(|event| ["", "_next"].map(|end| source.sibling(trigger_name(publishing, event, end))));
        names.map(|name| format!("DROP TRIGGER IF EXISTS {}", self.qualify(&name))).collect()
    }

    fn begin_exclusive(&self, source: &TableName, publishing: &TableName) -> String {
        format!(
            "{WHILE_IN_TRANSACTION}; LOCK TABLES {} WRITE, {} AS t READ",
            self.qualify(source),
            self.qualify(publishing)
        )
    }

    fn end_exclusive(&self) -> String {
        format!("UNLOCK TABLES; {WHILE_IDLE}")
    }

    fn begin_copy(&self) -> String {
        format!("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION; {WHILE_IN_TRANSACTION}")
    }

    async fn blind_spots(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<Vec<String>> {
        let table = &spec.source.name;
        let mut warnings = vec![format!(
            "the triggers run as {}; if that account is dropped, writes to the published tables fail",
            definer(session).await?
        )];
        warnings.extend(spec.source.foreign_keys.iter().filter(|key| key.cascades).map(|key| {
            format!("the foreign key {} cascades from {} to {table}, and a cascade fires no trigger; publish {table} as a child of that table, or cascade at the target too", key.name, key.parent)
        }));
        let engine = session
            .query_value(about(session, table, "SELECT engine FROM information_schema.tables", BY_TABLE, ""))
            .await?
            .into_text();
        warnings.extend((engine != "InnoDB").then(|| format!("{table} uses {engine}; if that has no transactions, a change in a transaction that rolls back stays but is not published")));
        Ok(warnings)
    }

    /// Point lookups lock just those rows. A range would also wait for the application's uncommitted rows in it or next to it.
    fn settle(&self, layout: &PublishingLayout, runs: &[RangeInclusive<i64>], latest: i64) -> Vec<Sql> {
        let numbers: Vec<i64> = runs.iter().cloned().flatten().collect();
        let statement = |numbers: &[i64]| {
            let mut sql = Sql::new(&Self, "DELETE t FROM JSON_TABLE(");
            sql.bind(serde_json::json!(numbers).to_string())
                .push(", '$[*]' COLUMNS (n bigint PATH '$')) AS j STRAIGHT_JOIN ")
                .rows_of(&layout.table);
            sql.push(" FORCE INDEX (PRIMARY) ON t.")
                .name(&layout.sequence.name)
                .push(" = j.n WHERE t.")
                .name(&layout.timestamp.name);
            sql.push(" <= CAST(").bind(Value::Timestamp(latest)).push(" AS DATETIME(6))").done()
        };
        numbers.chunks(20_000).map(statement).collect()
    }

    fn now(&self) -> &'static str {
        "CAST(UTC_TIMESTAMP(6) AS CHAR)"
    }
}

async fn definer(session: &mut Session) -> Result<String> {
    Ok(session.query_value(session.sql("SELECT CURRENT_USER()")).await?.into_text())
}

fn trigger_name(publishing: &TableName, event: &str, end: &str) -> String {
    object_name(publishing, &format!("_{event}{end}")).name
}

/// Only `INSERT ... VALUES`: `INSERT ... SELECT` takes the table's AUTO-INC lock, and fails other writers.
fn body(spec: &TriggerSpec, event: &str) -> Option<String> {
    let stage = |slots: &[Slot], row: &str, opcode: Opcode| {
        format!("{} VALUES ({})", spec.insert_into(&MySql, slots), spec.values(&MySql, slots, row, opcode as u8))
    };
    let (inserted, deleted) = (stage(&spec.slots, "NEW", Opcode::Insert), stage(&spec.key, "OLD", Opcode::Delete));
    let same_key = join(&spec.key, " AND ", |slot| {
        format!(
            "OLD.{0} <=> NEW.{0} AND CAST(OLD.{0} AS BINARY) <=> CAST(NEW.{0} AS BINARY)",
            MySql.quote(&slot.column.name)
        )
    });
    match event {
        "insert" => Some(inserted),
        _ if spec.key.is_empty() => None,
        "delete" => Some(deleted),
        _ => Some(format!(
            "IF {same_key} THEN {}; ELSE {deleted}; {inserted}; END IF",
            stage(&spec.slots, "NEW", Opcode::Update)
        )),
    }
}
