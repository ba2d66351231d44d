//! Writes the triggers that stage a table's changes.

use super::identity;
use crate::connector::Result;
use crate::sql::capture::trigger_spec::columns_of;
use crate::sql::databases::sqlite::Sqlite;
use crate::sql::dialect::{SqlSyntax, join};
use crate::sql::{
    Column, Events, Opcode, Session, Table, TableName, TriggerNames, TriggerScript, TriggerSpec, WatchSpec,
};

/// A session cannot carry a flag that triggers see. But there is only one writer, so a row in this table during its
/// transaction serves as one.
pub const APPLYING: &str = "rowferry_applying";

pub async fn for_table(session: &mut Session, spec: &TriggerSpec<'_>) -> Result<TriggerScript> {
    let same_row = are_same(&columns_of(&spec.identity), "old", "new");
    let body = |event: &str| match event {
        "insert" if spec.key.is_empty() || spec.events != Events::ALL => {
            spec.stage(&Sqlite, "new", Opcode::Insert) + ";"
        }
        "insert" => read_again(spec, "new", Opcode::Insert as u8, "1", false),
        "update" => {
            let opcode =
                format!("CASE WHEN {same_row} THEN {} ELSE {} END", Opcode::Update as u8, Opcode::Insert as u8);
            let is_wanted = if spec.update_columns.is_empty() {
                "1".to_owned()
            } else {
                format!("NOT ({same_row} AND {})", are_same(&spec.update_columns, "old", "new"))
            };
            stage_gone(spec, &format!("NOT ({same_row})")) + &read_again(spec, "new", opcode, &is_wanted, true)
        }
        _ => stage_gone(spec, "1"),
    };
    let each = |event: &str| (spec.is_marked(&Sqlite, event), body(event));
    script(session, spec, &spec.names, spec.source, spec.events, each).await
}

pub async fn for_watch(session: &mut Session, watch: &WatchSpec<'_>) -> Result<TriggerScript> {
    let root = watch.root;
    let stage = |row: &str| {
        let parents = watch.parents_of(&Sqlite, row, |_| "=");
        let into = root.insert_into(&Sqlite, &root.staging_columns, &[]);
        format!("{into} SELECT {} {}", parents.references(&Sqlite, root), parents.clauses())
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
    script(session, root, &watch.names, watch.table(), Events::ALL, |event| (None, body(event))).await
}

pub fn removal_script(names: &TriggerNames) -> Vec<String> {
    let triggers =
        Events::ALL.each().map(|(event, _)| format!("DROP TRIGGER IF EXISTS {}", Sqlite.qualify(&names.of(event))));
    [&triggers[..], &[format!("DROP VIEW IF EXISTS {}", Sqlite.qualify(&names.of("marker")))]].concat()
}

/// `each` gives the condition under which an event's trigger does not fire, and the trigger's statements.
async fn script(
    session: &mut Session,
    spec: &TriggerSpec<'_>,
    names: &TriggerNames,
    table: &Table,
    events: Events,
    each: impl Fn(&str) -> (Option<String>, String),
) -> Result<TriggerScript> {
    let mut script = TriggerScript { statements: removal_script(names), ..TriggerScript::default() };
    if spec.loop_detection {
        script.statements.push(format!("CREATE TABLE IF NOT EXISTS {APPLYING} (flag integer)"));
    }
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
    script.statements.push(identity::create_marker(&names.of("marker"), &script.triggers));
    let present = session.identify(&table.name).await?.triggers;
    script.repairs_triggers =
        script.triggers.iter().any(|name| present.get(name).is_none_or(|version| version != identity::MARKED));
    Ok(script)
}

/// The first comparison can use an index. The second tells `a1` from `A1` under NOCASE.
fn are_same(columns: &[Column], left: &str, right: &str) -> String {
    join(columns, " AND ", |column| {
        format!("{left}.{0} IS {right}.{0} AND {left}.{0} IS {right}.{0} COLLATE BINARY", Sqlite.quote(&column.name))
    })
}

/// Returns the FROM and WHERE that find the stored rows with the identity of `row`.
fn current(spec: &TriggerSpec, row: &str) -> String {
    format!("FROM {} AS t WHERE {}", Sqlite.qualify(&spec.source.name), are_same(&columns_of(&spec.identity), "t", row))
}

/// Triggers fire in no stated order, so NEW may be stale: the row is read again by its key.
fn read_again(
    spec: &TriggerSpec,
    row: &str,
    opcode: impl std::fmt::Display,
    condition: &str,
    is_update: bool,
) -> String {
    let (old_columns, old_values) = spec.old_row(&Sqlite, is_update);
    format!(
        "{} SELECT {}{old_values} {} AND {condition};",
        spec.insert_into(&Sqlite, &spec.staging_columns, old_columns.as_deref().as_slice()),
        spec.values(&Sqlite, &spec.staging_columns, "t", opcode),
        current(spec, row)
    )
}

/// Stages a delete of the old key or, if another trigger has put a row there since, that row.
///
/// A trigger follows its table through a rename. Once that has lost the published name, the delete is a reference,
/// which the task passes over if the table that has the name now has the row.
fn stage_gone(spec: &TriggerSpec, condition: &str) -> String {
    let literal = |name: &TableName| Sqlite.string_literal(&name.name);
    let is_published = format!(
        "(SELECT tbl_name FROM sqlite_master WHERE type = 'trigger' AND name IN ({}, {})) = {} COLLATE NOCASE",
        literal(&spec.names.of("update")),
        literal(&spec.names.of("delete")),
        literal(&spec.source.name)
    );
    format!(
        "{} {} SELECT {}, {}, CASE WHEN {is_published} THEN {} ELSE {} END WHERE {condition} AND NOT EXISTS (SELECT 1 {});",
        read_again(spec, "old", Opcode::Upsert as u8, condition, false),
        spec.insert_into(&Sqlite, &spec.of_deleted, &[]),
        spec.staging_values(&Sqlite, &spec.of_deleted, "old"),
        Opcode::Delete as u8,
        spec.shape,
        spec.reference_shape(),
        current(spec, "old")
    )
}
