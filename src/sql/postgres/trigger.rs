//! Writes the trigger function that stages a table's changes.

use super::{Postgres, catalog, literal};
use crate::connector::{Fault, Result};
use crate::record::Value;
use crate::sql::capture::{join, object_name};
use crate::sql::{Capture, Dialect, Opcode, Session, Slot, TableName, TriggerSpec, adb};

const FIXED_PATH: &str = "SET search_path = pg_catalog, pg_temp";

/// What the triggers depend on besides the table's columns.
pub struct Facts {
    oid: i64,
    /// What the shape function returns for the table as it is now.
    shape: String,
    /// The application's own triggers may rewrite a row before ours sees it.
    has_other_triggers: bool,
    /// Only an owner can make a trigger fire for replicated writes.
    is_owner: bool,
    has_unlogged_sequences: bool,
    partitions: Vec<String>,
}

/// A digest of the table's name and columns.
///
/// A transaction with an old snapshot sees old catalog rows, but with `xmax` set. Then there is no digest.
fn shape_query(oid: &str) -> String {
    format!(
        "SELECT md5(concat_ws(';', min(c.relnamespace::regnamespace::text), min(c.relname::text), \
             string_agg(concat_ws(',', a.attname, a.atttypid, a.atttypmod), ';' ORDER BY a.attnum))) \
         FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid WHERE c.oid = {oid} AND a.attnum > 0 AND NOT a.attisdropped \
         HAVING current_setting('transaction_isolation') = 'read committed' OR bool_and(c.xmax::text = '0' AND a.xmax::text = '0')"
    )
}

impl Facts {
    pub async fn read(session: &mut Session, spec: &TriggerSpec<'_>) -> Result<Self> {
        // Type bits: 2 is BEFORE. A BEFORE trigger changes NEW itself, so ours sees its work.
        let query = format!(
            "SELECT asked.oid::int8, ({}), EXISTS (SELECT FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid
                    WHERE g.tgrelid IN (SELECT asked.oid UNION SELECT relid FROM pg_partition_tree(asked.oid))
                    AND NOT g.tgisinternal AND g.tgtype & 2 = 0 AND p.prosrc NOT LIKE '%{}%'),
                (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = asked.oid),
                current_setting('server_version_num')::int >= 150000,
                (SELECT json_agg(format('%s.%I', c.relnamespace::regnamespace, c.relname) ORDER BY c.oid)::text
                    FROM pg_partition_tree(asked.oid) p JOIN pg_class c ON c.oid = p.relid WHERE p.level > 0 AND c.relkind = 'r')
             FROM asked",
            shape_query("asked.oid"),
            adb::DRIFT,
        );
        let row = session.query_array(catalog::about(session, &spec.source.name, &query)).await?.pop();
        let Some([Value::Int(oid), Value::Text(shape), others, owner, unlogged, partitions]) = row else {
            return Err(Fault::Outdated.error(format!("{} was dropped or renamed", spec.source.name)));
        };
        let yes = Value::Boolean(true);
        let partitions = serde_json::from_str(partitions.as_str().unwrap_or_default()).unwrap_or_default();
        Ok(Self {
            oid,
            shape,
            has_other_triggers: others == yes,
            is_owner: owner == yes,
            has_unlogged_sequences: unlogged == yes,
            partitions,
        })
    }
}

pub fn row_trigger_name(publishing: &TableName) -> String {
    object_name(publishing, "_rows").name
}

/// The trigger function, its two helpers, and the scratch sequence.
fn objects(publishing: &TableName) -> [String; 4] {
    ["_stage", "_shape", "_drift", "_lastval"].map(|suffix| Postgres.qualify(&object_name(publishing, suffix)))
}

/// The triggers go with their function, wherever their table has moved.
pub fn removal_script(publishing: &TableName) -> Vec<String> {
    let [stage, shape, drift, scratch] = objects(publishing);
    vec![
        format!("DROP FUNCTION IF EXISTS {stage}, {shape}, {drift} CASCADE"),
        format!("DROP SEQUENCE IF EXISTS {scratch}"),
    ]
}

pub fn script(spec: &TriggerSpec, facts: &Facts) -> Vec<String> {
    let [stage, shape, drift, scratch] = objects(spec.publishing);
    let text_forms = join(literal::TEXT_FORM_SETTINGS, " ", |setting| format!("SET {setting}"));
    let stages_text = spec.slots.iter().any(|slot| Postgres.staging(spec.source, &slot.column).as_text);
    let drift_body =
        "BEGIN RETURN json_build_array(row_to_json($1)::text, $1::text, CASE WHEN $3 THEN $2::text END)::text; END";

    let mut script = vec![
        format!(
            "CREATE {}SEQUENCE IF NOT EXISTS {scratch} MINVALUE {} CYCLE",
            if facts.has_unlogged_sequences { "UNLOGGED " } else { "" },
            i64::MIN
        ),
        format!("GRANT USAGE ON SEQUENCE {scratch} TO PUBLIC"),
        format!(
            "CREATE OR REPLACE FUNCTION {shape}(regclass) RETURNS text LANGUAGE sql IMMUTABLE {FIXED_PATH} AS {}",
            literal::string(&shape_query("$1"))
        ),
        format!(
            "CREATE OR REPLACE FUNCTION {drift}(record, record, boolean) RETURNS text LANGUAGE plpgsql {FIXED_PATH} {text_forms} AS {}",
            literal::string(drift_body)
        ),
        format!(
            "CREATE OR REPLACE FUNCTION {stage}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER {FIXED_PATH} {} AS {}",
            if stages_text { &text_forms } else { "" },
            literal::string(&function_body(spec, facts, &shape, &drift, &scratch))
        ),
        // Otherwise anyone could attach it to a table of their own, and stage what they like.
        format!("REVOKE ALL ON FUNCTION {stage}() FROM PUBLIC"),
    ];
    let source = Postgres.qualify(&spec.source.name);
    let mut attach = |table: &str, name: &str, when: &str, each: &str| {
        let name = Postgres.quote(name);
        script.push(format!(
            "CREATE OR REPLACE TRIGGER {name} {when} ON {table} FOR EACH {each} EXECUTE FUNCTION {stage}()"
        ));
        script.extend(facts.is_owner.then(|| format!("ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}")));
    };
    let events = if spec.key.is_empty() { "AFTER INSERT" } else { "AFTER INSERT OR UPDATE OR DELETE" };
    attach(&source, &row_trigger_name(spec.publishing), events, "ROW");
    for table in [&source].into_iter().chain(&facts.partitions) {
        attach(table, &object_name(spec.publishing, "_truncate").name, "BEFORE TRUNCATE", "STATEMENT");
    }
    script
}

/// The planner folds the shape check to a constant, and `ALTER TABLE` makes it plan again. Statements that name
/// columns are reached only while the check holds, so no change to the table can make the application's write fail.
///
/// Drawing our sequence changes what `lastval()` returns, so a scratch sequence is left holding the old value.
fn function_body(spec: &TriggerSpec, facts: &Facts, shape: &str, drift: &str, scratch: &str) -> String {
    let into_drift = format!("INSERT INTO {} ({}, {})", Postgres.qualify(spec.publishing), adb::DRIFT, adb::OPCODE);
    let [insert, update, delete] = [Opcode::Insert, Opcode::Update, Opcode::Delete].map(|opcode| opcode as u8);
    // A partition with this trigger stages its own rows.
    let truncated = "FROM %s t WHERE t.tableoid = $1 OR t.tableoid IN (SELECT relid FROM pg_partition_tree($1) EXCEPT SELECT tgrelid FROM pg_trigger WHERE tgname = $2)";
    let truncate = |head: String| {
        if spec.key.is_empty() {
            return "NULL;".to_owned();
        }
        format!(
            "EXECUTE {} || format({}, tg_relid::regclass) USING tg_relid, tg_name;",
            literal::string(&head),
            literal::string(truncated)
        )
    };
    // Under a deferrable key, one row can take a key before another has left it.
    let has_deferrable_key = spec.source.unique_keys.iter().any(|key| key.deferrable);
    let scratch = literal::string(scratch);
    format!(
        "#variable_conflict use_variable
DECLARE
    application_id bigint;
BEGIN
    BEGIN
        application_id := lastval();
    EXCEPTION WHEN object_not_in_prerequisite_state OR insufficient_privilege THEN
    END;
    IF {shape}('{oid}'::regclass) = '{digest}' THEN
        IF tg_op = 'TRUNCATE' THEN
            {truncate_typed}
        {typed}
        END IF;
    ELSIF tg_op = 'TRUNCATE' THEN
        {truncate_drifted}
    ELSIF tg_op = 'DELETE' THEN
        {into_drift} VALUES ({drift}(old, old, false), {delete});
    ELSIF tg_op = 'UPDATE' THEN
        {into_drift} VALUES ({drift}(new, old, true), {update});
    ELSE
        {into_drift} VALUES ({drift}(new, new, false), {insert});
    END IF;
    IF application_id IS NOT NULL THEN
        PERFORM nextval({scratch}), setval({scratch}, application_id);
    END IF;
    RETURN NULL;
END",
        oid = facts.oid,
        digest = facts.shape,
        truncate_typed = truncate(format!(
            "{} SELECT {} ",
            spec.insert_into(&Postgres, &spec.key),
            values(spec, &spec.key, "t", Opcode::Delete)
        )),
        truncate_drifted = truncate(format!("{into_drift} SELECT {drift}(t.*, t.*, false), {delete} ")),
        typed = typed_branches(spec, !spec.key.is_empty() && (facts.has_other_triggers || has_deferrable_key)),
    )
}

fn values(spec: &TriggerSpec, slots: &[Slot], row: &str, opcode: Opcode) -> String {
    spec.values(&Postgres, slots, row, opcode as u8)
}

/// With `read_again`, what is staged is the row that has the key now, or a delete if none has.
fn typed_branches(spec: &TriggerSpec, read_again: bool) -> String {
    let key_of = |row: &str| {
        format!("ROW({})", join(&spec.key, ", ", |slot| format!("{row}.{}", Postgres.quote(&slot.column.name))))
    };
    let as_given = |row: &str, opcode| {
        let slots = if opcode == Opcode::Delete { &spec.key } else { &spec.slots };
        format!("{} VALUES ({});", spec.insert_into(&Postgres, slots), values(spec, slots, row, opcode))
    };
    let stage = |row: &str, opcode| {
        if !read_again {
            return as_given(row, opcode);
        }
        let same_key = join(&spec.key, " AND ", |slot| {
            format!("t.{0} {1} {row}.{0}", Postgres.quote(&slot.column.name), slot.column.comparison)
        });
        let found_as = if opcode == Opcode::Delete { Opcode::Upsert } else { opcode };
        let has_null_key =
            join(&spec.key, " OR ", |slot| format!("{row}.{} IS NULL", Postgres.quote(&slot.column.name)));
        format!(
            "{} SELECT {} FROM {}{} t WHERE {same_key} AND record_image_eq({}, {});
            IF found THEN NULL; ELSIF {has_null_key} THEN {} ELSE {} END IF;",
            spec.insert_into(&Postgres, &spec.slots),
            values(spec, &spec.slots, "t", found_as),
            Postgres.only(spec.source),
            Postgres.qualify(&spec.source.name),
            key_of("t"),
            key_of(row),
            as_given(row, opcode),
            as_given(row, Opcode::Delete),
        )
    };
    let inserted = stage("new", Opcode::Insert);
    if spec.key.is_empty() {
        return format!("ELSE\n            {inserted}");
    }
    let (updated, deleted) = (stage("new", Opcode::Update), stage("old", Opcode::Delete));
    format!(
        "ELSIF tg_op = 'INSERT' THEN
            {inserted}
        ELSIF tg_op = 'DELETE' THEN
            {deleted}
        ELSIF record_image_eq({}, {}) THEN
            {updated}
        ELSE
            {deleted}
            {inserted}",
        key_of("old"),
        key_of("new")
    )
}
