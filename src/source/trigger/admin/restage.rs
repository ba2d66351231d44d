//! Stages keys again while the application writes, so that neither overtakes the other.

use std::time::Duration;

use crate::connector::{Error, ErrorClass, Result};
use crate::failpoint;
use crate::record::Value;
use crate::source::trigger::ack::failed;
use crate::source::trigger::install::installer::Installed;
use crate::source::trigger::install::shapes::trigger_spec;
use crate::source::trigger::state::trigger_table::TriggerTable;
use crate::sql::statement::rows;
use crate::sql::{Column, OnConflict, Opcode, Session, TriggerSpec, adb};

/// The application's writes to these rows wait for one such transaction.
const KEYS_AT_ONCE: usize = 200;
const TRIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(50);

/// Stages the rows of the keys that are `present`, and deletes of those that are `absent`.
pub async fn restage(
    session: &mut Session,
    captured: &TriggerTable,
    installed: &Installed,
    present: &[&[Value]],
    absent: &[&[Value]],
) -> Result<()> {
    let spec = trigger_spec(captured, &installed.state, false);
    // Deletes come first, since a row that goes may hold a unique value of one that comes.
    for keys in absent.chunks(KEYS_AT_ONCE) {
        if !stage_references(session, installed, &spec, keys, Opcode::Delete).await? {
            for key in keys.chunks(1) {
                stage_references(session, installed, &spec, key, Opcode::Delete).await?;
            }
        }
    }
    if captured.by_reference || !failed::may_lock_rows(session, captured).await? {
        for keys in present.chunks(KEYS_AT_ONCE) {
            stage_references(session, installed, &spec, keys, Opcode::Upsert).await?;
        }
        return Ok(());
    }
    // A row that stays locked is left out. The next comparison shows whether its holder has set it right.
    let mut left = present.to_vec();
    for _ in 0..TRIES {
        for keys in std::mem::take(&mut left).chunks(KEYS_AT_ONCE) {
            left.extend(stage_images(session, captured, &spec, keys).await?);
        }
        if left.is_empty() {
            break;
        }
        tokio::time::sleep(PAUSE).await;
    }
    Ok(())
}

/// A row that is not there cannot be locked against an insert. So its delete is a reference in any table, and the
/// pass looks again in its own snapshot. Returns false if the server cannot read one of the keys.
async fn stage_references(
    session: &mut Session,
    Installed { layout, state, .. }: &Installed,
    spec: &TriggerSpec<'_>,
    keys: &[&[Value]],
    opcode: Opcode,
) -> Result<bool> {
    let no_shape = || Error::setup(format!("{} has lost its column adb_shape; restore it", layout.table.name));
    let staging_columns = spec
        .key
        .iter()
        .map(|staging_column| Column { name: staging_column.name.clone(), ..staging_column.column.clone() });
    let columns: Vec<Column> =
        staging_columns.chain([layout.opcode.clone(), layout.shape.clone().ok_or_else(no_shape)?]).collect();
    let has_filter = !state.filter.is_empty();
    let own =
        [Value::Int(if has_filter { adb::REPAIR_OPCODE } else { opcode as i64 }), Value::Int(spec.reference_shape())];
    let staged: Vec<Vec<Value>> = keys.iter().map(|key| [key, &own[..]].concat()).collect();
    match rows::insert(session, &layout.table, &columns, &rows::slices(&staged), OnConflict::Fail).await {
        Err(error) if error.class() == ErrorClass::Record => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Locks and stages the rows of `keys`, and returns the keys that it could not lock. To wait for one while holding
/// others could deadlock the application.
async fn stage_images<'a>(
    session: &mut Session,
    captured: &TriggerTable,
    spec: &TriggerSpec<'_>,
    keys: &[&'a [Value]],
) -> Result<Vec<&'a [Value]>> {
    session.begin().await?;
    let mut sql = session.sql("SELECT r.n");
    let lock = session.dialect.free_row_lock().unwrap_or_default();
    rows::push_matching(&mut sql, &captured.table, &captured.key, keys, lock.hint).push(lock.clause).unplanned();
    let numbers: Vec<i64> = session.query(sql).await?.concat().iter().filter_map(Value::as_int).collect();
    let (mut locked, mut busy) = (Vec::new(), Vec::new());
    for (number, key) in (1..).zip(keys) {
        if numbers.contains(&number) {
            locked.push(*key);
        } else {
            busy.push(*key);
        }
    }
    if !locked.is_empty() {
        failed::stage_locked(session, captured, spec, &locked, None).await?;
    }
    failpoint::around("source.repair", session.commit()).await.map(|()| busy)
}
