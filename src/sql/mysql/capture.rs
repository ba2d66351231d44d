use std::ops::RangeInclusive;

use async_trait::async_trait;

use super::catalog::{BY_TABLE, BY_TRIGGERED_TABLE, about};
use super::types::{Family, family};
use super::{MySql, WHILE_IDLE, WHILE_IN_TRANSACTION};
use crate::connector::Result;
use crate::record::{Type, Value};
use crate::sql::triggers::{columns_of, join};
use crate::sql::{
    Capture, Column, Dialect, Events, Opcode, PublishingLayout, Right, Script, Session, Settlement, Sql, Staging,
    Table, TableName, TriggerNames, TriggerSpec, WatchSpec, adb,
};

/// A sink's session has this variable set to 1.
pub const APPLYING: &str = "@rowferry_applying";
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

    /// A SELECT in a trigger locks all that it scans.
    fn reads_again_by_any_key(&self) -> bool {
        false
    }

    /// MariaDB accepts the clause, and ignores it.
    async fn ignores_tablespaces(&self, session: &mut Session) -> Result<bool> {
        is_mariadb(session).await
    }

    async fn waiting_index(&self, session: &mut Session, table: &TableName, name: &str) -> Result<Option<String>> {
        let select = "SELECT index_name FROM information_schema.statistics";
        let existing = session.query(about(session, table, select, BY_TABLE, "")).await?.concat();
        let create = format!(
            "CREATE INDEX {} ON {} ({}, {})",
            self.quote(name),
            self.qualify(table),
            adb::STATUS,
            adb::SEQUENCE
        );
        Ok((!existing.contains(&name.into())).then_some(create))
    }

    /// Only `INSERT ... VALUES`: `INSERT ... SELECT` takes the table's AUTO-INC lock, and fails other writers.
    async fn trigger_script(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<Script> {
        let (inserted, deleted) = (spec.stage(self, "new", Opcode::Insert), spec.stage(self, "old", Opcode::Delete));
        let body = |event: &str| {
            let work = match event {
                "insert" => inserted.clone(),
                "update" => {
                    let is_wanted = if spec.update_columns.is_empty() {
                        "TRUE".to_owned()
                    } else {
                        format!("NOT ({})", are_same(&spec.update_columns))
                    };
                    let (same_row, updated) =
                        (are_same(&columns_of(&spec.identity)), spec.stage(self, "new", Opcode::Update));
                    format!("IF NOT ({same_row}) THEN {deleted}; {inserted}; ELSEIF {is_wanted} THEN {updated}; END IF")
                }
                _ => deleted.clone(),
            };
            unless(spec.is_marked(self, event), work)
        };
        script(session, spec, &spec.names, &spec.source.name, spec.events, body).await
    }

    /// A cursor, for the same reason.
    async fn watch_script(&self, session: &mut Session, watch: &WatchSpec<'_>) -> Result<Script> {
        let root = watch.root;
        let variables = join(0..root.slots.len() + 2, ", ", |index| format!("rowferry_{index}"));
        let types = root.slots.iter().map(|slot| match self.staging(root.source, &slot.column).sql_type.as_str() {
            "longtext" => "longtext CHARACTER SET utf8mb4".to_owned(),
            other => other.replace(" NULL", ""),
        });
        let declarations = join(types.chain(["int", "int"].map(str::to_owned)).enumerate(), " ", |(index, ty)| {
            format!("DECLARE rowferry_{index} {ty};")
        });
        let stage = |row: &str| {
            format!(
                "BEGIN DECLARE rowferry_done bool DEFAULT FALSE; {declarations} DECLARE parents CURSOR FOR {}; \
 DECLARE CONTINUE HANDLER FOR NOT FOUND SET rowferry_done = TRUE; OPEN parents; FETCH parents INTO {variables}; \
 WHILE NOT rowferry_done DO {} VALUES ({variables}); FETCH parents INTO {variables}; END WHILE; CLOSE parents; END",
                watch.references(self, row, None, |_| "="),
                root.insert_into(self, &root.slots, &[]),
            )
        };
        let body = |event: &str| match event {
            "insert" => stage("new"),
            "update" => format!(
                "BEGIN {}; {}; END",
                unless(Some(are_same(watch.path[0].own_columns)), stage("old")),
                stage("new")
            ),
            _ => stage("old"),
        };
        script(session, root, &watch.names, &watch.table().name, Events::ALL, body).await
    }

    fn removal_script(&self, table: &TableName, names: &TriggerNames) -> Vec<String> {
        Events::ALL
            .each()
            .iter()
            .flat_map(|(event, _)| trigger_pair(table, names, event))
            .map(|name| format!("DROP TRIGGER IF EXISTS {name}"))
            .collect()
    }

    async fn triggers_on(&self, session: &mut Session, table: &TableName) -> Result<Vec<Value>> {
        Ok(session
            .query(about(
                session,
                table,
                "SELECT trigger_name FROM information_schema.triggers",
                BY_TRIGGERED_TABLE,
                "",
            ))
            .await?
            .concat())
    }

    async fn hides_triggers(&self, session: &mut Session, table: &TableName) -> Result<bool> {
        Ok(self.triggers_on(session, table).await?.is_empty()
            && session.missing_rights(table, &[Right::Trigger]).await?.is_some())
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
        let definer =
            if spec.is_provided { "the administrator who made them".to_owned() } else { definer(session).await? };
        let mut warnings = vec![format!(
            "the triggers run as {definer}; if that account is dropped, writes to the published tables fail"
        )];
        if self.hides_triggers(session, table).await? {
            warnings.push(
                "without the TRIGGER right, this account cannot see whether the triggers are still there".to_owned(),
            );
        }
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
    fn settle(
        &self,
        layout: &PublishingLayout,
        runs: &[RangeInclusive<i64>],
        latest: i64,
        how: Settlement,
    ) -> Vec<Sql> {
        let numbers: Vec<i64> = runs.iter().cloned().flatten().collect();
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
            layout.push_may_settle(sql.push(" WHERE "), latest, how).done()
        };
        numbers.chunks(20_000).map(statement).collect()
    }

    /// The end of the redo log, under MariaDB's name or MySQL's.
    fn change_token(&self) -> &'static str {
        "SHOW GLOBAL STATUS WHERE Variable_name IN ('Innodb_lsn_current', 'Innodb_redo_log_current_lsn')"
    }
}

async fn definer(session: &mut Session) -> Result<String> {
    Ok(session.query_value(session.sql("SELECT CURRENT_USER()")).await?.into_text())
}

/// An event's trigger, and its stand-in.
fn trigger_pair(table: &TableName, names: &TriggerNames, event: &str) -> [String; 2] {
    [event, &format!("{event}_next")].map(|role| MySql.qualify(&table.sibling(names.of(role).name)))
}

/// `LOCK TABLES` also locks the tables that foreign keys lead to, and in the deadlock that may follow the application loses.
/// So it is used only to replace triggers on MySQL, which has no `OR REPLACE`. There each trigger has a stand-in while it is
/// replaced, because DDL commits as it goes: a crash can repeat a change, but not miss one.
///
/// Inserts come last, so that no row is staged before its later changes are sure to be.
async fn script(
    session: &mut Session,
    spec: &TriggerSpec<'_>,
    names: &TriggerNames,
    table: &TableName,
    events: Events,
    body: impl Fn(&str) -> String,
) -> Result<Script> {
    let existing = MySql.triggers_on(session, table).await?;
    let is_first = !(spec.is_provided && MySql.hides_triggers(session, table).await?)
        && events.each().iter().all(|(event, _)| {
            [*event, &format!("{event}_next")].iter().all(|role| !existing.contains(&names.of(role).name.into()))
        });
    let is_safe_unlocked = is_first || is_mariadb(session).await?;
    // The triggers run with the rights of the account that made them, so another account makes them anew.
    let mut definition = if spec.is_provided { String::new() } else { definer(session).await? };
    // After RENAME TABLE has swapped a new table in, triggers of these names sit on the old one.
    let (mut statements, mut triggers) =
        (if is_first { MySql.removal_script(table, names) } else { Vec::new() }, Vec::new());
    for (event, is_staged) in events.each().into_iter().rev() {
        let [name, stand_in] = trigger_pair(table, names, event);
        let work = is_staged.then(|| unless(spec.loop_detection.then(|| format!("{APPLYING} <=> 1")), body(event)));
        let create = |name: &str| {
            work.as_ref().map(|work| {
                format!(
                    "CREATE /*M! OR REPLACE */ TRIGGER {name} AFTER {event} ON {} FOR EACH ROW {work}",
                    MySql.qualify(table)
                )
            })
        };
        let drop = |name: &str| Some(format!("DROP TRIGGER IF EXISTS {name}"));
        let steps = if is_safe_unlocked {
            vec![create(&name).or(drop(&name))]
        } else {
            vec![drop(&stand_in), create(&stand_in), drop(&name), create(&name), drop(&stand_in)]
        };
        statements.extend(steps.into_iter().flatten());
        definition.extend(create(&name));
        triggers.extend(is_staged.then(|| names.of(event).name));
    }
    Ok(Script { statements, triggers, definition: Some(definition), is_safe_unlocked, circumstances: Vec::new() })
}

async fn is_mariadb(session: &mut Session) -> Result<bool> {
    Ok(session.query_value(session.sql("SELECT VERSION()")).await?.to_text().contains("MariaDB"))
}

fn unless(condition: Option<String>, work: String) -> String {
    condition.map_or(work.clone(), |condition| format!("IF NOT ({condition}) THEN {work}; END IF"))
}

/// Between the old row and the new. The second comparison tells `a1` from `A1`.
fn are_same(columns: &[Column]) -> String {
    join(columns, " AND ", |column| {
        format!(
            "old.{0} <=> new.{0} AND CAST(old.{0} AS BINARY) <=> CAST(new.{0} AS BINARY)",
            MySql.quote(&column.name)
        )
    })
}
