//! Writes the trigger function of a published table.
//!
//! AFTER triggers fire when their statement ends. By then a nested statement, such as another trigger's, may have
//! changed the same row and staged that first. So NEW and OLD are trusted only where no such change can have happened.

use super::attach;
use super::function::{FIXED_PATH, HAS_OLD_SNAPSHOT, are_same, function_body, stage_gap, text_forms};
use crate::sql::capture::trigger_spec::columns_of;
use crate::sql::databases::postgres::Postgres;
use crate::sql::databases::postgres::capture::facts::{TriggerFacts, shape_query};
use crate::sql::databases::postgres::format::literal;
use crate::sql::dialect::{SqlSyntax, join};
use crate::sql::{Opcode, StagingColumn, TableKind, TriggerScript, TriggerSpec, adb};

pub fn for_table(spec: &TriggerSpec, facts: &TriggerFacts) -> TriggerScript {
    let function = TableFunction { spec, facts };
    let declarations = format!(
        "expected_shape CONSTANT text := '{}';\n    stored record;\n    old_text text;\n    new_text text;\n    is_certain boolean;\n    is_found boolean;",
        facts.shape
    );
    let body = function_body(spec, &declarations, &function.work());
    attach::script(spec, &spec.names, facts, spec.events, function.helpers(), &body)
}

struct TableFunction<'a> {
    spec: &'a TriggerSpec<'a>,
    facts: &'a TriggerFacts,
}

impl TableFunction<'_> {
    fn helper(&self, role: &str) -> String {
        Postgres.qualify(&self.spec.names.of(role))
    }

    fn source(&self) -> String {
        Postgres.qualify(&self.spec.source.name)
    }

    fn rows(&self) -> String {
        format!("{}{} t", Postgres.only(self.spec.source), self.source())
    }

    /// `table` and `shape` are called IMMUTABLE, so that they run when a session plans the function and not for each
    /// row. The plan then holds the table's OID, and so any `ALTER TABLE` has it made again.
    ///
    /// An old snapshot sees old rows of the catalog. `shape` is null if a committed transaction has replaced one.
    fn helpers(&self) -> Vec<String> {
        let next = "pg_snapshot_xmax(pg_current_snapshot())::text::bigint";
        let is_replaced = format!(
            "EXISTS (SELECT FROM (SELECT xmax FROM pg_attribute WHERE attrelid = $1 UNION ALL SELECT xmax FROM pg_class WHERE oid = $1) AS seen \
             WHERE CASE WHEN xmax <> '0' THEN pg_xact_status(({next} + (xmax::text::bigint - {next})::bit(32)::int)::text::xid8) = 'committed' END)"
        );
        let shape = format!(
            "BEGIN RETURN CASE WHEN NOT {is_replaced} THEN ({}) END; EXCEPTION WHEN OTHERS THEN RETURN NULL; END",
            shape_query("$1")
        );
        let table = format!(
            "BEGIN RETURN to_regclass({}); EXCEPTION WHEN OTHERS THEN RETURN NULL; END",
            literal::string(&self.source())
        );
        let drift =
            "BEGIN RETURN json_build_array(row_to_json($1)::text, $1::text, CASE WHEN $3 THEN $2::text END)::text; END";
        let create = |role: &str, signature: &str, options: &str, body: &str| {
            let (name, body) = (self.helper(role), literal::string(body));
            format!("CREATE OR REPLACE FUNCTION {name}{signature} LANGUAGE plpgsql {options} {FIXED_PATH} AS {body}")
        };
        vec![
            create("table", "() RETURNS regclass", "IMMUTABLE", &table),
            // Format 1 had a second argument, and a function's arguments cannot be replaced.
            create("shape", "(regclass, text[]) RETURNS text", "IMMUTABLE", &shape),
            create("drift", "(record, record, boolean) RETURNS text", &text_forms(), drift),
        ]
    }

    /// A condition: the trigger is on `table`, or on one of its partitions. With `IN`, the table's OID would be folded into
    /// an array, and the plan would not depend on it.
    fn is_on(&self, table: &str) -> String {
        match self.spec.source.kind {
            TableKind::Partitioned => format!(
                "(pg_partition_root(tg_relid) = {table} OR pg_partition_root(tg_relid) = pg_partition_root({table}))"
            ),
            _ => format!("tg_relid = {table}"),
        }
    }

    fn is_partitioned(&self) -> bool {
        self.spec.source.kind == TableKind::Partitioned
    }

    fn work(&self) -> String {
        let published = format!("{}()", self.helper("table"));
        format!(
            "IF {is_published} AND {shape}({published}, NULL) = expected_shape THEN
        IF tg_op = 'TRUNCATE' THEN
            {truncate}
        {rows}
        END IF;
    ELSE
        {drifted}
    END IF;",
            is_published = self.is_on(&published),
            shape = self.helper("shape"),
            truncate = self.truncate(&self.insert(&self.spec.of_deleted, "SELECT", "t", Opcode::Delete)),
            rows = self.row_branches(),
            drifted = self.drifted(),
        )
    }

    /// Returns the start of an INSERT of `row`, up to the end of its values. `how` is `SELECT`, or `VALUES (`.
    fn insert(&self, staging_columns: &[StagingColumn], how: &str, row: &str, opcode: Opcode) -> String {
        let (old_columns, old_values) = self.spec.old_row(&Postgres, opcode == Opcode::Update);
        let mut values = self.spec.values(&Postgres, staging_columns, row, opcode as u8) + &old_values;
        let mut more = Vec::from_iter(old_columns.as_deref());
        if self.is_partitioned() {
            more.push(adb::RELATION);
            values += if row == "t" { ", t.tableoid" } else { ", tg_relid" };
        }
        format!("{} {how} {values}", self.spec.insert_into(&Postgres, staging_columns, &more))
    }

    fn stage(&self, row: &str, opcode: Opcode) -> String {
        let staging_columns = if opcode == Opcode::Delete { &self.spec.of_deleted } else { &self.spec.staging_columns };
        self.insert(staging_columns, "VALUES (", row, opcode) + ");"
    }

    fn stage_reference(&self, row: &str, opcode: Opcode) -> String {
        self.spec.stage_reference(&Postgres, row, opcode) + ";"
    }

    /// Runs `insert` for each row of the truncated table. A partition that has this trigger stages its own rows.
    fn truncate(&self, insert: &str) -> String {
        if !self.spec.events.delete {
            return "NULL;".to_owned();
        }
        let rows = " FROM %s t WHERE t.tableoid = $1 OR t.tableoid IN \
            (SELECT relid FROM pg_partition_tree($1) EXCEPT SELECT tgrelid FROM pg_trigger WHERE tgname = $2)";
        format!(
            "BEGIN
                EXECUTE {} || format({}, tg_relid::regclass) USING tg_relid, tg_name;
                IF {HAS_OLD_SNAPSHOT} THEN {} END IF;
            EXCEPTION WHEN OTHERS THEN
                {}
            END;",
            literal::string(insert),
            literal::string(rows),
            stage_gap(self.spec, "it was truncated by a transaction whose snapshot may have lacked some of its rows"),
            stage_gap(self.spec, "it was truncated while the connector's user could not read it"),
        )
    }

    fn row_branches(&self) -> String {
        let spec = self.spec;
        let mut branches: Vec<(String, String)> = Vec::new();
        for event in ["insert", "update"] {
            if let Some(is_marked) = spec.is_marked(&Postgres, event) {
                branches.push((format!("tg_op = '{}' AND {is_marked}", event.to_uppercase()), "NULL;".to_owned()));
            }
        }
        branches.push(("tg_op = 'INSERT'".to_owned(), self.new_row(Opcode::Insert)));
        if !spec.key.is_empty() {
            let has_moved = format!("NOT {}", are_same(&columns_of(&spec.identity), "old", "new"));
            let is_wanted = match &spec.update_columns[..] {
                listed if listed.is_empty() || listed.iter().any(|column| self.is_virtual(&column.name)) => {
                    "true".to_owned()
                }
                listed => format!("NOT {}", are_same(listed, "old", "new")),
            };
            branches.extend([
                ("tg_op = 'DELETE'".to_owned(), self.old_key()),
                (has_moved, format!("{}\n            {}", self.old_key(), self.new_row(Opcode::Insert))),
                (is_wanted, self.new_row(Opcode::Update)),
            ]);
        }
        join(branches, "\n        ", |(condition, work)| format!("ELSIF {condition} THEN\n            {work}"))
    }

    fn is_virtual(&self, column: &str) -> bool {
        self.facts.virtual_columns.iter().any(|name| name == column)
    }

    fn has_unique_key(&self) -> bool {
        self.spec.source.unique_key_on(&columns_of(&self.spec.key)).is_some()
    }

    /// Returns the condition that `t` has the key of `row`.
    fn has_key_of(&self, row: &str) -> String {
        let by_index = join(&self.spec.key, " AND ", |staged| {
            format!("t.{0} {1} {row}.{0}", Postgres.quote(&staged.column.name), staged.column.comparison)
        });
        format!("{by_index} AND {}", are_same(&columns_of(&self.spec.identity), "t", row))
    }

    /// Runs `queries`, which read into `stored`. Whatever goes wrong only leaves `is_certain` false.
    fn guarded(queries: &str) -> String {
        format!(
            "BEGIN
                {queries}
            EXCEPTION WHEN OTHERS THEN
                is_found := false;
                is_certain := false;
            END;"
        )
    }

    /// Reads the very version that NEW is, if nothing has replaced it. Unlike a read through an index, that takes no
    /// predicate lock, which could fail a SERIALIZABLE writer. The key lets the planner leave out other partitions.
    fn read_in_place(&self, columns: &str, with_key: bool) -> String {
        let key =
            if with_key && self.is_partitioned() { format!(" AND {}", self.has_key_of("new")) } else { String::new() };
        format!(
            "SELECT {columns} INTO stored FROM {} WHERE t.ctid = new.ctid AND t.tableoid = tg_relid{key};
                is_found := found;
                is_certain := true;",
            self.rows()
        )
    }

    /// Reads the row `t` that has a key which this transaction holds. An old snapshot can also show a row that another
    /// transaction has deleted, so there only an `xmax` of 0 proves that the row is the stored one.
    fn read_by_key(&self, columns: &str, condition: &str) -> String {
        format!(
            "SELECT {columns}, t.xmax = '0' AS adb_is_live INTO stored FROM {} WHERE {condition} ORDER BY t.xmax <> '0' LIMIT 1;
                is_certain := NOT found OR stored.adb_is_live OR NOT {HAS_OLD_SNAPSHOT};
                is_found := found AND is_certain;",
            self.rows()
        )
    }

    fn staged_columns(&self) -> String {
        join(&self.spec.staging_columns, ", ", |staged| format!("t.{}", Postgres.quote(&staged.column.name)))
    }

    /// An `xmax` of 0 proves that nothing has changed, deleted or locked the row since NEW was written.
    fn new_row(&self, opcode: Opcode) -> String {
        let spec = self.spec;
        let as_given = self.stage("new", opcode);
        let has_virtual_columns = spec.staging_columns.iter().any(|staged| self.is_virtual(&staged.column.name));
        let has_later_changes = spec.events.update || spec.events.delete;
        if spec.by_reference || !has_later_changes && !has_virtual_columns {
            return as_given;
        }
        let (columns, in_doubt) = (self.staged_columns(), self.stage_reference("new", Opcode::Upsert));
        let in_place = self.read_in_place(&columns, self.has_unique_key());
        let (queries, when_absent) = match () {
            () if spec.key.is_empty() => {
                (in_place, as_given.clone() + &stage_gap(spec, "a virtual column of a new row could not be read"))
            }
            () if !self.has_unique_key() => (in_place, in_doubt),
            () => {
                // The nested statement has deleted the row or changed its key, and its own trigger stages that.
                let has_null_key =
                    join(&spec.key, " OR ", |staged| format!("new.{} IS NULL", Postgres.quote(&staged.column.name)));
                let is_staged_by_other = spec.events.update && spec.events.delete;
                let when_absent = format!(
                    "IF NOT is_certain THEN {in_doubt} ELSIF {} THEN {as_given} END IF;",
                    if is_staged_by_other { &has_null_key } else { "true" }
                );
                let by_key = self.read_by_key(&columns, &self.has_key_of("new"));
                (format!("{in_place} IF NOT is_found THEN {by_key} END IF;"), when_absent)
            }
        };
        let as_stored = format!(
            "{}
            IF is_found THEN {} ELSE {when_absent} END IF;",
            Self::guarded(&queries),
            self.stage("stored", opcode)
        );
        if has_virtual_columns {
            as_stored
        } else {
            format!("IF new.xmax = '0' THEN {as_given} ELSE {as_stored} END IF;")
        }
    }

    /// A condition on `t`: a nested statement has put it at OLD's key. A row that the deleting command itself put there
    /// does not count, since its trigger is yet to fire. The command numbers show that, but only for rows that this
    /// transaction has not both written and removed.
    fn has_taken_old_key(&self) -> String {
        format!("{} AND NOT (t.cmin = old.cmax AND t.xmax = '0' AND age(old.xmin) > 0)", self.has_key_of("old"))
    }

    /// Stages the delete of OLD's key, and after it any row that has taken the key and was staged too early.
    fn old_key(&self) -> String {
        let spec = self.spec;
        let as_given = self.stage("old", Opcode::Delete);
        if spec.by_reference || !spec.events.insert && !spec.events.update {
            return as_given;
        }
        if !self.has_unique_key() {
            // Another row may have the key too, and it is that row's state that must come last.
            return self.stage_reference("old", Opcode::Upsert);
        }
        let in_doubt = self.stage_reference("old", Opcode::Delete) + &self.stage_reference("old", Opcode::Upsert);
        format!(
            "{}
            IF is_certain THEN {as_given} ELSE {in_doubt} END IF;
            IF is_found THEN {} END IF;",
            Self::guarded(&self.read_by_key(&self.staged_columns(), &self.has_taken_old_key())),
            self.stage("stored", Opcode::Upsert)
        )
    }

    /// The table has another shape or name than the function was written for, so rows are staged as names and text.
    /// A negative `adb_relation` lets the task drop those of a table that has lost the published name for good.
    fn drifted(&self) -> String {
        let spec = self.spec;
        let (drift, named) = (self.helper("drift"), format!("to_regclass({})", literal::string(&self.source())));
        let into = format!(
            "INSERT INTO {} ({}, {}, {}, {})",
            Postgres.qualify(&spec.names.publishing),
            adb::DRIFT,
            adb::OPCODE,
            adb::SHAPE,
            adb::RELATION
        );
        let [insert, update, delete] = [Opcode::Insert, Opcode::Update, Opcode::Delete].map(|opcode| opcode as u8);
        let reference = adb::DRIFTED_REFERENCE;
        let relation = format!(
            "CASE WHEN {} THEN nullif(tg_relid, {named})::bigint ELSE -tg_relid::bigint END",
            self.is_on(&named)
        );
        let of_new = match spec.key[..] {
            [] => "NULL".to_owned(),
            _ => format!("CASE WHEN NOT is_found THEN {reference} END"),
        };
        let look_at_old_key = match self.has_unique_key() {
            true => {
                Self::guarded(&self.read_by_key("true", &self.has_taken_old_key()))
                    + " is_certain := is_certain AND NOT is_found;"
            }
            false => "is_certain := false;".to_owned(),
        };
        let of_old = format!("CASE WHEN NOT is_certain THEN {reference} END");
        // A partition that is detached keeps its trigger for TRUNCATE, and only that.
        let has_row_trigger = format!(
            "EXISTS (SELECT FROM pg_trigger WHERE tgrelid = tg_relid AND tgname = {})",
            literal::string(&spec.names.of("rows").name)
        );
        // Names and text have no values for virtual columns.
        let has_no_virtual = "NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = tg_relid AND attgenerated = 'v')";
        format!(
            "IF tg_op = 'TRUNCATE' AND {is_published} THEN
            {truncate}
        ELSIF tg_op = 'TRUNCATE' THEN
            IF {has_row_trigger} THEN {truncated_elsewhere} END IF;
        ELSE
            BEGIN
                IF tg_op <> 'INSERT' THEN old_text := {drift}(old, new, tg_op = 'UPDATE'); END IF;
                IF tg_op <> 'DELETE' THEN new_text := {drift}(new, old, tg_op = 'UPDATE'); END IF;
            EXCEPTION WHEN OTHERS THEN
                {unreadable}
                RETURN NULL;
            END;
            IF tg_op <> 'INSERT' THEN
                {look_at_old_key}
                {into} VALUES (old_text, {delete}, {of_old}, {relation});
            END IF;
            IF tg_op <> 'DELETE' THEN
                is_found := new.xmax = '0';
                IF NOT is_found THEN {read} END IF;
                is_found := is_found AND {has_no_virtual};
                {into} VALUES (new_text, CASE tg_op WHEN 'UPDATE' THEN {update} ELSE {insert} END,
                    {of_new}, {relation});
            END IF;
        END IF;",
            is_published = self.is_on(&named),
            truncate = self.truncate(&format!("{into} SELECT {drift}(t.*, t.*, false), {delete}, NULL, NULL")),
            truncated_elsewhere = stage_gap(spec, "a table that had lost its name to a rename was truncated"),
            read = Self::guarded(&self.read_in_place("true", false)),
            unreadable = stage_gap(spec, "it was written after its columns had changed, and a value had no text form"),
        )
    }
}
