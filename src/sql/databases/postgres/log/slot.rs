//! Reads, makes and drops a source's replication slot.

use xxhash_rust::xxh3::xxh3_64;

use super::publication::server_version;
use crate::connector::{Error, Fault, Result};
use crate::record::Value;
use crate::sql::databases::postgres::catalog::is_true;
use crate::sql::databases::postgres::format::literal;
use crate::sql::databases::postgres::setup::settings::shorten_lock_wait;
use crate::sql::{LogNames, Session};

/// A replication slot, as `pg_replication_slots` has it.
pub struct Slot {
    /// The server sends no transaction that was committed before this offset. It is `None` while the slot is being made.
    pub confirmed: Option<u64>,
    pub retained_bytes: Option<u64>,
    /// Whether the server has given the slot up, and so no longer has the log that it needs.
    pub is_lost: bool,
    /// Whether the server has standbys that it could copy the slot to, and does not.
    pub is_not_copied: bool,
    /// Whether it decodes this database with `pgoutput`, and sends only what is committed.
    is_of_our_kind: bool,
    /// The process that is using it, with that one's `application_name`.
    reader: Option<(i64, String)>,
}

/// Returns the name by which a source's replication connection is known again.
pub fn application_name(names: &LogNames) -> String {
    format!("rowferry {:016x}", xxh3_64(names.owner.as_bytes()))
}

pub fn as_offset(value: &Value) -> Option<u64> {
    value.as_int().map(i64::unsigned_abs)
}

pub async fn find(session: &mut Session, name: &str) -> Result<Option<Slot>> {
    let mut sql = session.sql(
        "SELECT (confirmed_flush_lsn - '0/0')::int8, (pg_current_wal_lsn() - restart_lsn)::int8,
            wal_status = 'lost' OR to_jsonb(s)->>'invalidation_reason' IS NOT NULL,
            to_jsonb(s)->>'failover' = 'false' AND EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical'),
            plugin = 'pgoutput' AND database = current_database() AND NOT two_phase, active_pid, application_name
         FROM pg_replication_slots s LEFT JOIN pg_stat_activity ON pid = active_pid WHERE slot_name = ",
    );
    let slot = |[confirmed, retained, is_lost, is_not_copied, is_of_our_kind, process, application]: [Value; 7]| Slot {
        confirmed: as_offset(&confirmed),
        retained_bytes: as_offset(&retained),
        is_lost: is_true(&is_lost),
        is_not_copied: is_true(&is_not_copied),
        is_of_our_kind: is_true(&is_of_our_kind),
        reader: process.as_int().map(|process| (process, application.into_text())),
    };
    Ok(session.query_array(sql.bind(name).done()).await?.pop().map(slot))
}

/// Returns the slot once nobody uses it. It ends the connection of an earlier task of this connector, which may hang.
pub async fn take(session: &mut Session, names: &LogNames) -> Result<Option<Slot>> {
    let (name, mut slot) = (&names.slot, find(session, &names.slot).await?);
    if slot.as_ref().is_some_and(|slot| !slot.is_of_our_kind) {
        return Err(Error::setup(format!(
            "the replication slot {name} is of another database or plugin, or decodes prepared transactions; set another slot.name"
        )));
    }
    if let Some(Slot { reader: Some((process, application)), .. }) = &slot
        && *application == application_name(names)
    {
        session.query(session.sql("SELECT pg_terminate_backend(").bind(*process).push("::int, 2000)").done()).await?;
        slot = find(session, name).await?;
    }
    match slot.as_ref().and_then(|slot| slot.reader.as_ref()) {
        Some((process, application)) => Err(Fault::Contention.error(format!(
            "the replication slot {name} is in use by process {process} ({application:?}); stop that reader, or set another slot.name"
        ))),
        None => Ok(slot),
    }
}

/// From version 17, a slot can be copied to standbys, so that it outlives a failover.
pub async fn creation(session: &mut Session, name: &str) -> Result<String> {
    let failover = if server_version(session).await? >= 17 { ", failover => true" } else { "" };
    Ok(format!("pg_create_logical_replication_slot({}, 'pgoutput'{failover})", literal::string(name)))
}

/// Tools such as Patroni may copy a slot by their own means, and would stop if it were changed. So that is left to the user.
pub fn how_to_copy(name: &str) -> String {
    format!(
        "the server does not copy the slot {name} to its standbys; unless another tool does, stop the connector, and run \
         ALTER_REPLICATION_SLOT {name} (FAILOVER true) in psql, connected with replication=database"
    )
}

/// Makes the slot, and returns the offset that it starts at.
pub async fn create(session: &mut Session, names: &LogNames) -> Result<u64> {
    let name = &names.slot;
    let query = format!("SELECT (lsn - '0/0')::int8 FROM {}", creation(session, name).await?);
    // The server waits for the transactions that are open, and keeps nobody waiting meanwhile. A later task ends that wait.
    let application = literal::string(&application_name(names));
    session.script(&format!("SET lock_timeout = 0; SET application_name = {application}")).await?;
    let start = session.query_value(session.sql(&query)).await.map_err(|error| {
        error.context(format_args!("cannot make the replication slot {name}, which waits for all open transactions"))
    })?;
    session.script(&format!("RESET application_name; {}", shorten_lock_wait(false))).await?;
    as_offset(&start).ok_or_else(|| Fault::Unknown.error("the new replication slot has no position"))
}

pub async fn remove(session: &mut Session, name: &str) -> Result<()> {
    session.script(&format!("SELECT pg_drop_replication_slot({})", literal::string(name))).await
}
