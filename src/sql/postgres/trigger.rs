//! Writes the trigger functions that stage a table's changes.
//!
//! Each checks the shape of the tables that it names. The planner folds the check to a constant, and `ALTER TABLE`
//! makes it plan again. Statements that name columns are reached only while the check holds, so no change to a
//! table can make the application's write fail.

use super::facts::{Facts, shape_query};
use super::{Postgres, literal};
use crate::sql::triggers::{columns_of, join};
use crate::sql::{
    Capture, Column, Dialect, Events, Opcode, Script, Table, TableKind, TriggerNames, TriggerSpec, WatchSpec, adb,
};

const FIXED_PATH: &str = "SET search_path = pg_catalog, pg_temp";
/// A sink's session has this setting.
pub const APPLYING: &str = "rowferry.applying";

/// The trigger function, its two helpers, the scratch sequence, and the two functions for inserts in bulk.
fn objects(names: &TriggerNames) -> [String; 6] {
    ["stage", "shape", "drift", "lastval", "bulk", "by_row"].map(|role| Postgres.qualify(&names.of(role)))
}

/// The triggers go with their function, wherever their table has moved.
pub fn removal_script(names: &TriggerNames) -> Vec<String> {
    let [stage, shape, drift, scratch, bulk, by_row] = objects(names);
    vec![
        format!("DROP FUNCTION IF EXISTS {stage}, {bulk}, {by_row}, {shape}, {drift} CASCADE"),
        format!("DROP SEQUENCE IF EXISTS {scratch}"),
    ]
}

pub fn for_table(spec: &TriggerSpec, facts: &Facts) -> Script {
    let [_, shape, drift, _, bulk, is_by_row] = objects(&spec.names);
    let into_drift =
        format!("INSERT INTO {} ({}, {})", Postgres.qualify(&spec.names.publishing), adb::DRIFT, adb::OPCODE);
    let [insert, update, delete] = [Opcode::Insert, Opcode::Update, Opcode::Delete].map(|opcode| opcode as u8);
    // A partition with this trigger stages its own rows.
    let truncated = "FROM %s t WHERE t.tableoid = $1 OR t.tableoid IN (SELECT relid FROM pg_partition_tree($1) EXCEPT SELECT tgrelid FROM pg_trigger WHERE tgname = $2)";
    let truncate = |head: String| match spec.events.delete {
        true => format!(
            "EXECUTE {} || format({}, tg_relid::regclass) USING tg_relid, tg_name;",
            literal::string(&head),
            literal::string(truncated)
        ),
        false => "NULL;".to_owned(),
    };
    let deleted_keys = format!(
        "{} SELECT {} ",
        spec.insert_into(&Postgres, &spec.of_deleted, &[]),
        spec.values(&Postgres, &spec.of_deleted, "t", delete)
    );
    let work = format!(
        "IF {guard} THEN
        IF tg_op = 'TRUNCATE' THEN
            {truncate_typed}
        {typed}
        END IF;
    ELSIF tg_op = 'TRUNCATE' THEN
        {truncate_drifted}
    ELSIF tg_op = 'DELETE' THEN
        {into_drift} VALUES ({drift}(old, old, false), {delete});
    ELSIF tg_op = 'UPDATE' THEN
        {into_drift} VALUES ({drift}(old, new, true), {delete}), ({drift}(new, old, true), {update});
    ELSE
        {into_drift} VALUES ({drift}(new, new, false), {insert});
    END IF;",
        guard = facts.guard(&shape),
        truncate_typed = truncate(deleted_keys),
        truncate_drifted = truncate(format!("{into_drift} SELECT {drift}(t.*, t.*, false), {delete} ")),
        typed = typed_branches(spec, facts),
    );
    let body =
        "BEGIN RETURN json_build_array(row_to_json($1)::text, $1::text, CASE WHEN $3 THEN $2::text END)::text; END";
    let helper = format!(
        "CREATE OR REPLACE FUNCTION {drift}(record, record, boolean) RETURNS text LANGUAGE plpgsql {FIXED_PATH} {} AS {}",
        text_forms(),
        literal::string(body)
    );
    // A partitioned table's statement triggers miss what is written to a partition by its own name.
    let is_bulk = spec.events.insert && spec.source.kind == TableKind::Plain && !facts.has_other_triggers;
    let by_row = Events { insert: spec.events.insert && !is_bulk, ..spec.events };
    let mut script = attach(spec, &spec.names, spec.source, facts, by_row, &work);
    script.statements.insert(0, helper);
    if is_bulk {
        attach_bulk(&mut script, spec, facts, &into_drift);
    } else {
        script.statements.push(format!("DROP FUNCTION IF EXISTS {bulk}, {is_by_row} CASCADE"));
    }
    script.circumstances.extend(facts.has_other_triggers.then(|| "other triggers".to_owned()));
    script
}

/// While a join column differs nothing is staged. The rebuild that follows publishes every row again.
pub fn for_watch(watch: &WatchSpec, facts: &[Facts]) -> Script {
    let [_, shape, ..] = objects(&watch.names);
    let into = watch.root.insert_into(&Postgres, &watch.root.slots, &[]);
    let stage =
        |row: &str, from| format!("{into} {};", watch.references(&Postgres, row, from, |column| &column.comparison));
    let work = format!(
        "IF {guard} THEN
        IF tg_op = 'TRUNCATE' THEN
            {all}
        ELSIF tg_op = 'DELETE' OR tg_op = 'UPDATE' AND NOT {unmoved} THEN
            {old}
        END IF;
        IF tg_op IN ('INSERT', 'UPDATE') THEN
            {new}
        END IF;
    END IF;",
        guard = join(facts, " AND ", |facts| facts.guard(&shape)),
        all = stage("c", Some(format!("{} AS c", Postgres.qualify(&watch.table().name)))),
        unmoved = are_same(watch.path[0].own_columns, "old", "new"),
        old = stage("old", None),
        new = stage("new", None),
    );
    attach(watch.root, &watch.names, watch.table(), &facts[0], Events::ALL, &work)
}

fn text_forms() -> String {
    join(literal::TEXT_FORM_SETTINGS, " ", |setting| format!("SET {setting}"))
}

fn attach(
    spec: &TriggerSpec,
    names: &TriggerNames,
    table: &Table,
    facts: &Facts,
    events: Events,
    work: &str,
) -> Script {
    let [stage, shape, _, scratch, ..] = objects(names);
    let mut statements = vec![
        format!(
            "CREATE {}SEQUENCE IF NOT EXISTS {scratch} MINVALUE {} CYCLE",
            if facts.has_unlogged_sequences { "UNLOGGED " } else { "" },
            i64::MIN
        ),
        format!("GRANT USAGE ON SEQUENCE {scratch} TO PUBLIC"),
        format!(
            "CREATE OR REPLACE FUNCTION {shape}(regclass, text[]) RETURNS text LANGUAGE sql IMMUTABLE {FIXED_PATH} AS {}",
            literal::string(&shape_query("$1", "$2"))
        ),
    ];
    statements.extend(trigger_function(spec, &stage, &scratch, work));
    let mut script = Script { statements, ..Script::default() };
    let table = Postgres.qualify(&table.name);
    let mut create = |table: &str, role: &str, when: &str, each: &str| {
        let trigger = Trigger { name: names.of(role).name, table, when, each, function: &stage };
        trigger.add_to(&mut script, facts.is_owner || spec.is_provided);
    };
    let staged: Vec<&str> = events.each().into_iter().filter_map(|(event, is_on)| is_on.then_some(event)).collect();
    // With no event it is made all the same, to take the place of an older one. Only an owner could drop that.
    match &staged[..] {
        [] => create(&table, "rows", "AFTER delete", "FOR EACH ROW WHEN (false)"),
        _ => create(&table, "rows", &format!("AFTER {}", staged.join(" OR ")), "FOR EACH ROW"),
    }
    for table in [&table].into_iter().chain(&facts.partitions) {
        create(table, "truncate", "BEFORE TRUNCATE", "FOR EACH STATEMENT");
    }
    script
}

/// Stages all that a statement inserts at once. Its trigger fires after the statement's row triggers, and a statement
/// cannot change a row that it inserts, so each key's order holds. Updates and deletes have no such order as sets.
///
/// Statement triggers miss rows that are replicated, or routed here once the table is a partition. A row trigger has those.
fn attach_bulk(script: &mut Script, spec: &TriggerSpec, facts: &Facts, into_drift: &str) {
    let [_, shape, drift, scratch, bulk, by_row] = objects(&spec.names);
    let insert = Opcode::Insert as u8;
    let into = spec.insert_into(&Postgres, &spec.slots, &[adb::TIMESTAMP]);
    let stage = |row: &str, from: &str| {
        let unmarked = spec.has_mark(&Postgres, row).map(|marked| format!(" WHERE NOT {marked}")).unwrap_or_default();
        format!(
            "{into} SELECT {}, (SELECT clock_timestamp()){from}{unmarked};",
            spec.values(&Postgres, &spec.slots, row, insert)
        )
    };
    let work = format!(
        "IF tg_level = 'STATEMENT' THEN
        IF {guard} THEN
            {all}
        ELSE
            {into_drift} SELECT {drift}(t.*, t.*, false), {insert} FROM inserted t;
        END IF;
    ELSIF {guard} THEN
        {one}
    ELSE
        {into_drift} VALUES ({drift}(new, new, false), {insert});
    END IF;",
        guard = facts.guard(&shape),
        all = stage("t", " FROM inserted t"),
        one = stage("new", ""),
    );
    script.statements.extend(trigger_function(spec, &bulk, &scratch, &work));
    // Called IMMUTABLE so that it is asked once for each statement. Asking for each row cost a third of the staging.
    let body = "BEGIN RETURN pg_partition_root($1) IS NOT NULL OR current_setting('session_replication_role') = 'replica'; END";
    script.statements.extend([
        format!(
            "CREATE OR REPLACE FUNCTION {by_row}(regclass) RETURNS boolean LANGUAGE plpgsql IMMUTABLE {FIXED_PATH} AS {}",
            literal::string(body)
        ),
        format!("GRANT EXECUTE ON FUNCTION {by_row} TO PUBLIC"),
    ]);
    let is_by_row = format!("({by_row}({}))", facts.regclass());
    let table = &Postgres.qualify(&spec.source.name);
    for (role, each) in [
        ("inserts", format!("REFERENCING NEW TABLE AS inserted FOR EACH STATEMENT WHEN (NOT {is_by_row})")),
        ("routed", format!("FOR EACH ROW WHEN {is_by_row}")),
    ] {
        let trigger =
            Trigger { name: spec.names.of(role).name, table, when: "AFTER insert", each: &each, function: &bulk };
        trigger.add_to(script, facts.is_owner || spec.is_provided);
    }
}

struct Trigger<'a> {
    name: String,
    table: &'a str,
    when: &'a str,
    each: &'a str,
    function: &'a str,
}

impl Trigger<'_> {
    fn add_to(self, script: &mut Script, fires_on_replicas: bool) {
        let (Self { table, when, each, function, .. }, name) = (&self, Postgres.quote(&self.name));
        script
            .statements
            .push(format!("CREATE OR REPLACE TRIGGER {name} {when} ON {table} {each} EXECUTE FUNCTION {function}()"));
        script
            .statements
            .extend(fires_on_replicas.then(|| format!("ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}")));
        if !script.triggers.contains(&self.name) {
            script.triggers.push(self.name);
        }
    }
}

fn trigger_function(spec: &TriggerSpec, name: &str, scratch: &str, work: &str) -> [String; 2] {
    let stages_text = spec.slots.iter().any(|slot| Postgres.staging(spec.source, &slot.column).as_text);
    [
        format!(
            "CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER {FIXED_PATH} {} AS {}",
            if stages_text { text_forms() } else { String::new() },
            literal::string(&function_body(spec, scratch, work))
        ),
        // Otherwise anyone could attach it to a table of their own, and stage what they like.
        format!("REVOKE ALL ON FUNCTION {name}() FROM PUBLIC"),
    ]
}

/// Drawing our sequence changes what `lastval()` returns, so a scratch sequence is left holding the old value.
/// A session that has drawn none gets 0, so that only its first row pays for the exception.
fn function_body(spec: &TriggerSpec, scratch: &str, work: &str) -> String {
    let scratch = literal::string(scratch);
    let pass_over = format!("IF current_setting('{APPLYING}', true) = 'on' THEN RETURN NULL; END IF;");
    let notify = format!("PERFORM pg_notify({}, '');", literal::string(&spec.names.publishing.name));
    format!(
        "#variable_conflict use_variable
DECLARE
    application_id bigint;
BEGIN
    {}
    BEGIN
        application_id := lastval();
    EXCEPTION WHEN object_not_in_prerequisite_state OR insufficient_privilege THEN
    END;
    {work}
    {}
    application_id := setval({scratch}, coalesce(application_id, 0) + 0 * nextval({scratch}));
    RETURN NULL;
END",
        if spec.loop_detection { &pass_over } else { "" },
        if spec.notify { &notify } else { "" },
    )
}

/// Byte for byte, whatever the types.
fn are_same(columns: &[Column], left: &str, right: &str) -> String {
    let row = |name: &str| join(columns, ", ", |column| format!("{name}.{}", Postgres.quote(&column.name)));
    format!("record_image_eq(ROW({}), ROW({}))", row(left), row(right))
}

fn typed_branches(spec: &TriggerSpec, facts: &Facts) -> String {
    let as_given = |row: &str, opcode| spec.stage(&Postgres, row, opcode) + ";";
    let identity = columns_of(&spec.identity);
    // The application's own triggers may have rewritten the row. Then what is staged is the row that has the key now.
    let read_again_if = |is_in_doubt: bool, row: &str, opcode| {
        if !is_in_doubt || spec.by_reference || spec.events != Events::ALL {
            return as_given(row, opcode);
        }
        let same_key = join(&spec.key, " AND ", |slot| {
            format!("t.{0} {1} {row}.{0}", Postgres.quote(&slot.column.name), slot.column.comparison)
        });
        let has_null_key =
            join(&spec.key, " OR ", |slot| format!("{row}.{} IS NULL", Postgres.quote(&slot.column.name)));
        format!(
            "{} SELECT {} FROM {}{} t WHERE {same_key} AND {};
            IF found THEN NULL; ELSIF {has_null_key} THEN {} ELSE {} END IF;",
            spec.insert_into(&Postgres, &spec.slots, &[]),
            spec.values(
                &Postgres,
                &spec.slots,
                "t",
                if opcode == Opcode::Delete { Opcode::Upsert } else { opcode } as u8
            ),
            Postgres.only(spec.source),
            Postgres.qualify(&spec.source.name),
            are_same(&identity, "t", row),
            as_given(row, opcode),
            as_given(row, Opcode::Delete),
        )
    };
    let stage = |row: &str, opcode| read_again_if(facts.has_other_triggers, row, opcode);
    let inserted = stage("new", Opcode::Insert);
    let mut branches: Vec<(String, String)> = Vec::new();
    for event in ["insert", "update"] {
        branches.extend(
            spec.is_marked(&Postgres, event)
                .map(|marked| (format!("tg_op = '{}' AND {marked}", event.to_uppercase()), "NULL;".to_owned())),
        );
    }
    branches.push(("tg_op = 'INSERT'".to_owned(), inserted.clone()));
    if !spec.key.is_empty() {
        let deleted = stage("old", Opcode::Delete);
        // With no unique index, another row of the statement may have taken the key that this one leaves.
        let left = read_again_if(
            facts.has_other_triggers || spec.source.unique_key_on(&columns_of(&spec.key)).is_none(),
            "old",
            Opcode::Delete,
        );
        let is_wanted = if spec.update_columns.is_empty() {
            "true".to_owned()
        } else {
            format!("NOT {}", are_same(&spec.update_columns, "old", "new"))
        };
        branches.extend([
            ("tg_op = 'DELETE'".to_owned(), deleted),
            (format!("NOT {}", are_same(&identity, "old", "new")), format!("{left}\n            {inserted}")),
            (is_wanted, stage("new", Opcode::Update)),
        ]);
    }
    join(branches, "\n        ", |(condition, work)| format!("ELSIF {condition} THEN\n            {work}"))
}
