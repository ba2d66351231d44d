//! What keeps a publishing table quick and small, although deleted rows stay in it until a vacuum.

use super::{Postgres, catalog};
use crate::connector::Result;
use crate::record::Value;
use crate::sql::{Dialect, Numbering, PublishingLayout, Session, TableName};

/// A sequence with a cache gives out numbers below its last, so it has no numbering to go by.
pub async fn numbering(session: &mut Session, layout: &PublishingLayout) -> Result<Option<Numbering>> {
    let mut sql = session.sql(
        "SELECT concat_ws(' ', seqrelid, pg_relation_filenode(seqrelid), pg_relation_filenode(name::regclass)), \
         CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE') THEN pg_sequence_last_value(seqrelid) END FROM (SELECT ",
    );
    sql.bind(Postgres.qualify(&layout.table.name))
        .push(" AS name) t, pg_sequence WHERE seqrelid = (SELECT pg_get_serial_sequence(name, ");
    sql.bind(layout.sequence.name.as_str()).push(")::regclass) AND seqcache = 1 AND seqincrement > 0 AND NOT seqcycle");
    let row = session.query_array(sql).await?.pop();
    Ok(row.and_then(|[era, last]| Some(Numbering { last: last.as_int()?, era: era.into_text() })))
}

/// A writer holds its lock from before it draws a number until its rows are visible.
/// A prepared transaction has no process, and may not have kept the id that it was known by.
pub async fn writers(session: &mut Session, table: &TableName) -> Result<Option<Vec<String>>> {
    let query = "SELECT CASE WHEN pid IS NOT NULL THEN virtualtransaction END FROM pg_locks, asked \
                 WHERE locktype = 'relation' AND relation = asked.oid AND mode = 'RowExclusiveLock' \
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    let ids = session.query(catalog::about(session, table, query)).await?.concat();
    Ok(ids.iter().map(|id| id.as_str().map(str::to_owned)).collect())
}

/// Only an owner can vacuum.
pub async fn shrinkable_bytes(session: &mut Session, table: &TableName) -> Result<usize> {
    let query =
        "SELECT pg_total_relation_size(oid) FROM asked JOIN pg_class USING (oid) WHERE pg_has_role(relowner, 'USAGE')";
    Ok(session.query_value(catalog::about(session, table, query)).await?.as_int().unwrap_or(0) as usize)
}

/// Vacuum shortens the file only while no writer waits for its lock. It never shortens an index, which is instead
/// made again once the table is small, in one short transaction that needs nothing more from us.
pub async fn shrink(session: &mut Session, table: &TableName) -> Result<()> {
    let name = Postgres.qualify(table);
    session.script(&format!("VACUUM (TRUNCATE, INDEX_CLEANUP ON, SKIP_LOCKED) {name}")).await?;
    let query = "SELECT pg_indexes_size(oid) > greatest(1 << 20, 2 * pg_relation_size(oid)) AND pg_relation_size(oid) < 64 << 20 FROM asked";
    if session.query_value(catalog::about(session, table, query)).await? == Value::Boolean(true) {
        session.script("SET lock_timeout = 50; SET statement_timeout = 200").await?;
        session.script(&format!("BEGIN; LOCK TABLE {name}; REINDEX TABLE {name}; COMMIT")).await?;
    }
    Ok(())
}
