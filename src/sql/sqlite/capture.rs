use std::ops::RangeInclusive;

use async_trait::async_trait;

use super::Sqlite;
use crate::connector::Result;
use crate::record::Value;
use crate::sql::capture::{join, object_name};
use crate::sql::{
    Capture, Column, Dialect, Opcode, PublishingLayout, Session, Sql, Staging, Table, TableName, TriggerSpec, adb,
};

const NOW: &str = "strftime('%Y-%m-%d %H:%M:%f', 'now')";
const INSERT: &str = "_insert";
const UPDATE: &str = "_update";
const DELETE: &str = "_delete";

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
            &format!("datetime NOT NULL DEFAULT ({NOW})"),
            "text",
        );
        format!("CREATE TABLE {} ({slots}, {own})", self.qualify(name))
    }

    async fn trigger_script(&self, _session: &mut Session, spec: &TriggerSpec<'_>) -> Result<Vec<String>> {
        let name = |suffix| self.qualify(&object_name(spec.publishing, suffix));
        let create = |suffix, event: &str, body: String| {
            format!(
                "CREATE TRIGGER {} AFTER {event} ON {} BEGIN {body} END",
                name(suffix),
                self.qualify(&spec.source.name)
            )
        };
        let mut script = self.removal_script(&spec.source.name, spec.publishing);
        if spec.key.is_empty() {
            let values = spec.values(&Sqlite, &spec.slots, "new", Opcode::Insert as u8);
            script.push(create(
                INSERT,
                "INSERT",
                format!("{} VALUES ({values});", spec.insert_into(self, &spec.slots)),
            ));
            return Ok(script);
        }
        let same_key = same_key(spec, "old", "new");
        let on_update = format!("CASE WHEN {same_key} THEN {} ELSE {} END", Opcode::Update as u8, Opcode::Insert as u8);
        script.extend([
            create(INSERT, "INSERT", stage_present(spec, &(Opcode::Insert as u8).to_string())),
            create(UPDATE, "UPDATE", stage_gone(spec, &format!("NOT ({same_key})")) + &stage_present(spec, &on_update)),
            create(DELETE, "DELETE", stage_gone(spec, "1")),
        ]);
        Ok(script)
    }

    async fn has_triggers(&self, session: &mut Session, spec: &TriggerSpec<'_>) -> Result<bool> {
        let suffixes: &[&str] = if spec.key.is_empty() { &[INSERT] } else { &[INSERT, UPDATE, DELETE] };
        let mut sql = session.sql("SELECT count(*) FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ");
        sql.bind(spec.source.name.name.as_str()).push(" COLLATE NOCASE AND name IN (");
        sql.list(", ", suffixes, |sql, suffix| sql.bind(object_name(spec.publishing, suffix).name)).push(")");
        Ok(session.query_value(sql).await? == Value::Int(suffixes.len() as i64))
    }

    fn removal_script(&self, _source: &TableName, publishing: &TableName) -> Vec<String> {
        [INSERT, UPDATE, DELETE]
            .map(|suffix| format!("DROP TRIGGER IF EXISTS {}", self.qualify(&object_name(publishing, suffix))))
            .into()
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

    fn settle(&self, layout: &PublishingLayout, runs: &[RangeInclusive<i64>], latest: i64) -> Vec<Sql> {
        // SQLite limits the depth of an expression.
        let statement = |runs: &[RangeInclusive<i64>]| {
            let mut sql = Sql::new(&Self, "DELETE FROM ");
            sql.table(&layout.table.name).push(" WHERE (");
            sql.list(" OR ", runs, |sql, run| {
                sql.name(&layout.sequence.name).push(" BETWEEN ").bind(*run.start()).push(" AND ").bind(*run.end())
            });
            sql.push(") AND julianday(")
                .name(&layout.timestamp.name)
                .push(") <= julianday(")
                .bind(Value::Timestamp(latest))
                .push(")")
                .done()
        };
        runs.chunks(200).map(statement).collect()
    }

    fn now(&self) -> &'static str {
        NOW
    }
}

/// The first comparison can use the key's index. The second tells `a1` from `A1` under NOCASE.
fn same_key(spec: &TriggerSpec, left: &str, right: &str) -> String {
    join(&spec.key, " AND ", |slot| {
        format!(
            "{left}.{0} IS {right}.{0} AND {left}.{0} IS {right}.{0} COLLATE BINARY",
            Sqlite.quote(&slot.column.name)
        )
    })
}

/// Triggers fire in no stated order, so NEW may be stale: the row is read again by its key.
fn read_again(spec: &TriggerSpec, row: &str, opcode: &str, condition: &str) -> String {
    let (into, values) = (spec.insert_into(&Sqlite, &spec.slots), spec.values(&Sqlite, &spec.slots, "t", opcode));
    format!(
        "{into} SELECT {values} FROM {} AS t WHERE {condition} AND {};",
        Sqlite.qualify(&spec.source.name),
        same_key(spec, "t", row)
    )
}

fn stage_present(spec: &TriggerSpec, opcode: &str) -> String {
    read_again(spec, "new", opcode, "1")
}

/// A delete of the old key or, if another trigger has put a row there since, that row.
fn stage_gone(spec: &TriggerSpec, condition: &str) -> String {
    format!(
        "{} {} SELECT {} WHERE {condition} AND NOT EXISTS (SELECT 1 FROM {} AS t WHERE {});",
        read_again(spec, "old", &(Opcode::Upsert as u8).to_string(), condition),
        spec.insert_into(&Sqlite, &spec.key),
        spec.values(&Sqlite, &spec.key, "old", &(Opcode::Delete as u8).to_string()),
        Sqlite.qualify(&spec.source.name),
        same_key(spec, "t", "old")
    )
}
