//! Reads the identities of the server and of tables from the system catalogs, which any account may do.
//!
//! The `xmin` of a catalog row serves as its version. Any change to the row gives it a new one, also a change that
//! is undone by the next, and neither freezing nor `VACUUM FULL` does.

use crate::connector::{Fault, Result};
use crate::record::Value;
use crate::sql::databases::postgres::Postgres;
use crate::sql::dialect::SqlSyntax;
use crate::sql::{Session, TableIdentity, TableName};

/// Identifies the cluster, its timeline, which a promotion or a point-in-time restore changes, and the database within
/// it.
pub const OF_SERVER: &str = "SELECT concat_ws('/', system_identifier, left(pg_walfile_name(pg_current_wal_lsn()), 8), oid) \
                             FROM pg_control_system(), pg_database WHERE datname = current_database()";

pub async fn of_server(session: &mut Session) -> Result<String> {
    Ok(session.query_value(session.sql(OF_SERVER)).await?.into_text())
}

/// A crash empties an unlogged table, and resets the statistics. If only one session has crashed, the server's start time stays.
fn id_of(class: &str) -> String {
    format!(
        "concat({class}.oid, CASE WHEN {class}.relpersistence = 'u' THEN ' ' || (SELECT extract(epoch FROM stats_reset) FROM pg_stat_archiver) END)"
    )
}

/// A trigger's version includes its function's, which changes with that function's owner. A partition's trigger does not
/// count if it fires less often than the one of its name on `c`, so that truncating that partition is a gap.
fn triggers_of(class: &str) -> String {
    format!(
        "(SELECT coalesce(json_object_agg(tgname, concat_ws(' ', g.oid, g.xmin, f.xmin)), '{{}}')
          FROM pg_trigger g JOIN pg_proc f ON f.oid = tgfoid
          WHERE tgrelid = {class}.oid AND (NOT tgisinternal OR tgparentid <> 0) AND (tgenabled = 'A' OR tgenabled = 'O'
              AND NOT EXISTS (SELECT FROM pg_trigger top WHERE top.tgrelid = c.oid AND top.tgname = g.tgname AND top.tgenabled = 'A')))"
    )
}

/// An expression for the column `a`: the labels of each enum within its type, and the members of each composite type.
const LABELS: &str = "CASE WHEN a.atttypid < 16384 THEN '{}' ELSE (
    WITH RECURSIVE part(id) AS (
        SELECT a.atttypid
        UNION SELECT inner_id FROM part JOIN pg_type y ON y.oid = part.id, LATERAL (
            SELECT y.typelem UNION SELECT y.typbasetype UNION SELECT rngsubtype FROM pg_range WHERE rngtypid = y.oid
            UNION SELECT atttypid FROM pg_attribute WHERE attrelid = y.typrelid AND attnum > 0) AS inside(inner_id)
        WHERE inner_id <> 0)
    SELECT coalesce(json_object_agg(id, label), '{}') FROM (
        SELECT e.oid, md5(e.enumlabel) FROM part JOIN pg_enum e ON e.enumtypid = part.id
        UNION ALL SELECT y.oid, string_agg(m.attnum::text, ' ' ORDER BY m.attnum) FROM part JOIN pg_type y ON y.oid = part.id
            JOIN pg_attribute m ON m.attrelid = y.typrelid AND m.attnum > 0 AND NOT m.attisdropped GROUP BY y.oid
    ) AS labels(id, label)) END";

/// The query locks no table. `pg_partition_tree` would lock each partition, and `pg_get_expr` its table.
pub async fn of_tables(session: &mut Session, tables: &[TableName]) -> Result<Vec<TableIdentity>> {
    let names = Value::Array(tables.iter().map(|table| Postgres.qualify(table).into()).collect());
    let mut sql = session.sql(&format!(
        "SELECT CASE WHEN c.oid IS NULL THEN '{{}}' ELSE json_build_object(
            'relation', c.oid::text,
            'id', {id},
            'custody', (SELECT concat(oid, ' ', xmin, ' ', c.relpersistence) FROM pg_type WHERE oid = c.reltype),
            'storage', c.relfilenode::text,
            'triggers', {triggers},
            'columns', (SELECT coalesce(json_agg(json_build_object('name', attname, 'version', a.xmin::text, 'labels', {LABELS},
                    'id', concat(attnum, (SELECT ' ' || d.oid FROM pg_attrdef d
                        WHERE adrelid = attrelid AND adnum = attnum AND attgenerated = 'v'))) ORDER BY attnum), '[]')
                FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
            'partitions', (SELECT coalesce(json_object_agg(p.oid, json_build_object(
                    'link', tree.link, 'id', {partition_id}, 'storage', p.relfilenode::text, 'triggers', {partition_triggers})), '{{}}')
                FROM (WITH RECURSIVE tree(id, link) AS (
                        SELECT inhrelid, xmin::text FROM pg_inherits WHERE inhparent = c.oid AND c.relkind = 'p'
                        UNION SELECT inhrelid, i.xmin::text FROM pg_inherits i JOIN tree ON inhparent = tree.id)
                    SELECT * FROM tree) AS tree JOIN pg_class p ON p.oid = tree.id),
            'misses_replicated_writes', EXISTS (SELECT FROM pg_subscription_rel s JOIN pg_trigger g ON g.tgrelid = c.oid
                JOIN pg_proc f ON f.oid = g.tgfoid
                WHERE c.oid IN (SELECT s.srrelid UNION SELECT pg_partition_ancestors(s.srrelid))
                    AND g.tgenabled = 'O' AND f.prosrc LIKE '%adb_opcode%')
            )::text END
         FROM unnest((SELECT ",
        id = id_of("c"),
        triggers = triggers_of("c"),
        partition_id = id_of("p"),
        partition_triggers = triggers_of("p"),
    ));
    // The subquery hides the names from the planner, which would otherwise plan anew for each call.
    sql.bind(names).push("::text[])) WITH ORDINALITY AS named(name, place) ");
    sql.push("LEFT JOIN pg_class c ON c.oid = to_regclass(named.name) ORDER BY place");
    let unreadable = |error| Fault::Unknown.error(format!("the catalog gave an unexpected answer: {error}"));
    let answers = session.query(sql).await?.concat();
    answers.iter().map(|answer| serde_json::from_str(&answer.to_text()).map_err(unreadable)).collect()
}

/// A partition is known to have no unseen rows if it is empty, or if it was made as a partition and its triggers are
/// untouched. Attaching a table updates each of its columns in the catalog, and so parts them from its system columns.
/// Disabling a trigger likewise makes its row newer than its dependencies. A new file may mean that it was truncated.
pub async fn may_hide_rows(session: &mut Session, partition: &str) -> Result<bool> {
    let mut sql = session.sql(
        "SELECT c.relfilenode NOT IN (0, c.oid) OR (c.relkind <> 'r' OR pg_relation_size(c.oid) > 0) AND (NOT EXISTS (
            SELECT FROM pg_attribute own JOIN pg_attribute builtin ON builtin.attrelid = c.oid AND builtin.attnum = -1
            WHERE own.attrelid = c.oid AND own.attnum > 0 AND NOT own.attisdropped
                AND own.xmin = builtin.xmin AND own.cmin = builtin.cmin)
            OR EXISTS (SELECT FROM pg_trigger g JOIN pg_depend d ON d.classid = g.tableoid AND d.objid = g.oid AND d.refobjid = g.tgfoid
                WHERE g.tgrelid = c.oid AND g.tgparentid <> 0 AND NOT (g.xmin = d.xmin AND g.cmin::text::bigint <= d.cmin::text::bigint)))
         FROM pg_class c WHERE c.oid = ",
    );
    Ok(session.query_value(sql.bind(partition).push("::oid").done()).await? != Value::Boolean(false))
}
