use std::ops::RangeInclusive;

use async_trait::async_trait;

use super::Sqlite;
use crate::connector::Result;
use crate::record::Value;
use crate::sql::triggers::{columns_of, join};
use crate::sql::{
    Capture, Column, Dialect, Events, Opcode, PublishingLayout, Script, Session, Settlement, Sql, Staging, Table,
    TableName, TriggerNames, TriggerSpec, WatchSpec, adb,
};

/// A session cannot carry a flag that triggers see. But there is one writer, so a row here during its transaction is one.
const APPLYING: &str = "rowferry_applying";

#[async_trait]
impl Capture for Sqlite {
    /// A column with no type converts nothing.
    fn staging(&self, _table: &Table, _column: &Column) -> Staging {
        Staging { sql_type: String::new(), as_text: false }
    }

    /// AUTOINCREMENT, because a plain rowid would reuse the numbers of settled rows.
    fn create_publishing_table(&self, name: &TableName, slots: &str) -> String {
        let own = adb::definitions(
            "integer PRIMARY KEY AUTOINCREMENT",
            &format!("datetime NOT NULL DEFAULT ({})", self.now()),
            "text",
        );
        format!("CREATE TABLE {} ({slots}, {own})", self.qualify(name))
    }

    fn has_tablespaces(&self) -> bool {
        false
    }

    async fn trigger_script(&self, _session: &mut Session, spec: &TriggerSpec<'_>) -> Result<Script> {
        let same_row = are_same(&columns_of(&spec.identity), "old", "new");
        let body = |event: &str| match event {
            "insert" if spec.key.is_empty() || spec.events != Events::ALL => {
                spec.stage(self, "new", Opcode::Insert) + ";"
            }
            "insert" => read_again(spec, "new", Opcode::Insert as u8, "1"),
            "update" => {
                let opcode =
                    format!("CASE WHEN {same_row} THEN {} ELSE {} END", Opcode::Update as u8, Opcode::Insert as u8);
                let is_wanted = if spec.update_columns.is_empty() {
                    "1".to_owned()
                } else {
                    format!("NOT ({same_row} AND {})", are_same(&spec.update_columns, "old", "new"))
                };
                stage_gone(spec, &format!("NOT ({same_row})")) + &read_again(spec, "new", opcode, &is_wanted)
            }
            _ => stage_gone(spec, "1"),
        };
        Ok(script(spec, &spec.names, spec.source, spec.events, |event| (spec.is_marked(self, event), body(event))))
    }

    async fn watch_script(&self, _session: &mut Session, watch: &WatchSpec<'_>) -> Result<Script> {
        let stage = |row: &str| {
            format!(
                "{} {}",
                watch.root.insert_into(self, &watch.root.slots, &[]),
                watch.references(self, row, None, |_| "=")
            )
        };
        let body = |event: &str| match event {
            "insert" => stage("new") + ";",
            "update" => format!(
                "{} AND NOT ({}); {};",
                stage("old"),
                are_same(watch.path[0].own_columns, "old", "new"),
                stage("new")
            ),
            _ => stage("old") + ";",
        };
        Ok(script(watch.root, &watch.names, watch.table(), Events::ALL, |event| (None, body(event))))
    }

    fn removal_script(&self, _table: &TableName, names: &TriggerNames) -> Vec<String> {
        Events::ALL.each().map(|(event, _)| format!("DROP TRIGGER IF EXISTS {}", self.qualify(&names.of(event)))).into()
    }

    async fn triggers_on(&self, session: &mut Session, table: &TableName) -> Result<Vec<Value>> {
        let mut sql = session.sql("SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ");
        Ok(session.query(sql.bind(table.name.as_str()).push(" COLLATE NOCASE").done()).await?.concat())
    }

    fn begin_exclusive(&self, _source: &TableName, _publishing: &TableName) -> String {
        self.begin_write()
    }

    fn begin_copy(&self) -> String {
        self.begin_write()
    }

    async fn blind_spots(&self, _session: &mut Session, spec: &TriggerSpec<'_>) -> Result<Vec<String>> {
        let warning = format!(
            "{} has a unique index besides its key. SQLite fires no trigger for a row that INSERT OR REPLACE removes through it, \
             unless the writer has run PRAGMA recursive_triggers = ON",
            spec.source.name
        );
        Ok(Vec::from_iter((spec.source.unique_keys.len() > 1).then_some(warning)))
    }

    fn settle(
        &self,
        layout: &PublishingLayout,
        runs: &[RangeInclusive<i64>],
        latest: i64,
        how: Settlement,
    ) -> Vec<Sql> {
        // SQLite limits the depth of an expression.
        let statement = |runs: &[RangeInclusive<i64>]| {
            let mut sql = Sql::new(&Self, "");
            match how {
                Settlement::Mark => {
                    sql.push("UPDATE ").rows_of(&layout.table).push(" SET ").name(&layout.status.name).push(" = 'C'")
                }
                _ => sql.push("DELETE FROM ").rows_of(&layout.table),
            };
            sql.push(" WHERE (").list(" OR ", runs, |sql, run| {
                sql.name(&layout.sequence.name).push(" BETWEEN ").bind(*run.start()).push(" AND ").bind(*run.end())
            });
            layout.push_may_settle(sql.push(") AND "), latest, how).done()
        };
        runs.chunks(200).map(statement).collect()
    }

    fn change_token(&self) -> &'static str {
        "PRAGMA data_version"
    }

    async fn flag_applying(&self, session: &mut Session, is_applying: bool) -> Result<()> {
        if session
            .query(session.sql("SELECT 1 FROM sqlite_schema WHERE name = ").bind(APPLYING).done())
            .await?
            .is_empty()
        {
            return Ok(());
        }
        session
            .script(&if is_applying {
                format!("INSERT INTO {APPLYING} VALUES (1)")
            } else {
                format!("DELETE FROM {APPLYING}")
            })
            .await
    }
}

/// `each` gives an event's reason not to fire, and its statements.
fn script(
    spec: &TriggerSpec,
    names: &TriggerNames,
    table: &Table,
    events: Events,
    each: impl Fn(&str) -> (Option<String>, String),
) -> Script {
    let mut script = Script { statements: Sqlite.removal_script(&table.name, names), ..Script::default() };
    script
        .statements
        .extend(spec.loop_detection.then(|| format!("CREATE TABLE IF NOT EXISTS {APPLYING} (flag integer)")));
    for (event, _) in events.each().into_iter().filter(|(_, is_staged)| *is_staged) {
        let (name, (unless, body)) = (names.of(event), each(event));
        let unless: Vec<String> = unless
            .into_iter()
            .chain(spec.loop_detection.then(|| format!("EXISTS (SELECT 1 FROM {APPLYING})")))
            .collect();
        let when = if unless.is_empty() { String::new() } else { format!("WHEN NOT ({})", unless.join(" OR ")) };
        script.statements.push(format!(
            "CREATE TRIGGER {} AFTER {event} ON {} {when} BEGIN {body} END",
            Sqlite.qualify(&name),
            Sqlite.qualify(&table.name)
        ));
        script.triggers.push(name.name);
    }
    script
}

/// The first comparison can use an index. The second tells `a1` from `A1` under NOCASE.
fn are_same(columns: &[Column], left: &str, right: &str) -> String {
    join(columns, " AND ", |column| {
        format!("{left}.{0} IS {right}.{0} AND {left}.{0} IS {right}.{0} COLLATE BINARY", Sqlite.quote(&column.name))
    })
}

/// The rows that are `row` now.
fn current(spec: &TriggerSpec, row: &str) -> String {
    format!("FROM {} AS t WHERE {}", Sqlite.qualify(&spec.source.name), are_same(&columns_of(&spec.identity), "t", row))
}

/// Triggers fire in no stated order, so NEW may be stale: the row is read again by its key.
fn read_again(spec: &TriggerSpec, row: &str, opcode: impl std::fmt::Display, condition: &str) -> String {
    format!(
        "{} SELECT {} {} AND {condition};",
        spec.insert_into(&Sqlite, &spec.slots, &[]),
        spec.values(&Sqlite, &spec.slots, "t", opcode),
        current(spec, row)
    )
}

/// A delete of the old key or, if another trigger has put a row there since, that row.
fn stage_gone(spec: &TriggerSpec, condition: &str) -> String {
    format!(
        "{} {} SELECT {} WHERE {condition} AND NOT EXISTS (SELECT 1 {});",
        read_again(spec, "old", Opcode::Upsert as u8, condition),
        spec.insert_into(&Sqlite, &spec.of_deleted, &[]),
        spec.values(&Sqlite, &spec.of_deleted, "old", Opcode::Delete as u8),
        current(spec, "old")
    )
}
