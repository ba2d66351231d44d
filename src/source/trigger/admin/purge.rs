//! Removes captures: their triggers, their publishing tables and, with the last one, the mutex table.

use super::backlog::measure;
use super::publication_entries;
use crate::connector::{PurgeOutcome, Result, TaskContext};
use crate::log_target;
use crate::source::trigger::state::checkpoints;
use crate::source::trigger::state::mutex::MutexRow;
use crate::source::trigger::state::selection::default_publishing_name;
use crate::sql::schema::removal::SharedTables;
use crate::sql::{PublicationState, PublishingLayout, Session, TableName, TriggerNames};

/// Removes all of a connector's captures, also those of tables that the config no longer lists, or that were dropped. A
/// publishing table that others made stays, and so does the capture of a table that is among the publications.
pub async fn purge(
    session: &mut Session,
    context: &TaskContext,
    mutex_table: &str,
    force: bool,
) -> Result<PurgeOutcome> {
    let mutex_rows = MutexRow::all_of(session, context, mutex_table).await?;
    // All the captures are checked first, so that a refusal usually comes before anything is removed.
    for mutex_row in &mutex_rows {
        let guarded = guarded_rows(session, mutex_row, force).await?;
        if let Some(refusal) = unpublished(session, guarded.as_ref()).await? {
            return Ok(refusal);
        }
    }
    let (_, entries) = publication_entries::read(session).await?;
    for mutex_row in mutex_rows {
        let entry = entries.iter().find(|one| one.table.to_string() == mutex_row.source);
        if entry
            .is_some_and(|one| one.state.is_published() && mutex_row.publishing == default_publishing_name(&one.table))
        {
            mutex_row.hand_back(session).await?;
            continue;
        }
        if let refusal @ PurgeOutcome::RowsWait { .. } = remove(session, mutex_row, force).await? {
            return Ok(refusal);
        }
        if let Some(one) = entry.filter(|one| one.state == PublicationState::Unpublished) {
            publication_entries::forget_if_uncaptured(session, &one.table).await?;
        }
    }
    Ok(PurgeOutcome::Done)
}

/// Removes one capture, with the rows that wait in it.
pub async fn discard(session: &mut Session, mutex_row: MutexRow) -> Result<()> {
    remove(session, mutex_row, true).await.map(drop)
}

/// Removes one capture. After a refusal the session may still hold a lock, so the caller must end it.
pub async fn remove(session: &mut Session, mutex_row: MutexRow, force: bool) -> Result<PurgeOutcome> {
    let guarded = guarded_rows(session, &mutex_row, force).await?;
    if let Some(refusal) = unpublished(session, guarded.as_ref()).await? {
        return Ok(refusal);
    }
    if mutex_row.state.is_generated && mutex_row.state.trigger_sets.is_empty() {
        // A script, or an earlier release, notes no unfinished set, and may have failed halfway.
        let names =
            TriggerNames { publishing: mutex_row.publishing.clone(), tag: String::new(), suffix: String::new() };
        session.run_all(&session.triggers()?.removal_script(&source_table(&mutex_row), &names)).await?;
    }
    for set in &mutex_row.state.unfinished_sets {
        session.run_all(&session.triggers()?.removal_script(&set.table, &set.names)).await?;
    }
    for trigger_set in mutex_row.state.trigger_sets.values() {
        let capture = session.triggers()?;
        // Triggers follow a table that is renamed, and another table may have its name now.
        let locks = guarded.is_some() && {
            let present = session.identify(&trigger_set.table).await?.triggers;
            trigger_set.triggers.iter().any(|name| present.contains_key(name))
        };
        if locks {
            session.script(&capture.begin_exclusive(&trigger_set.table, &mutex_row.publishing)).await?;
            if let Some(refusal) = unpublished(session, guarded.as_ref()).await? {
                return Ok(refusal);
            }
        }
        session.run_all(&capture.removal_script(&trigger_set.table, &trigger_set.names)).await?;
        if locks {
            session.run_all(&[capture.end_exclusive()]).await?;
        }
    }
    // A renamed table could not be locked, so its triggers may have staged a row just before they went.
    if let Some(refusal) = unpublished(session, guarded.as_ref()).await? {
        return Ok(refusal);
    }
    if mutex_row.state.is_generated && session.locate(&mutex_row.publishing).await?.is_some() {
        session.script(&session.triggers()?.drop_publishing_table(&mutex_row.publishing)).await?;
        tracing::info!(target: log_target::PUBLICATION_PURGE, publishing_table = ?mutex_row.publishing.to_string(), "removed the publishing table and its triggers");
    }
    let mutex_table = mutex_row.table.clone();
    mutex_row.release(session).await?;
    drop_mutex_table_if_empty(session, &mutex_table).await.map(|()| PurgeOutcome::Done)
}

/// Returns the name that the captured table had. The mutex table holds it as one text.
pub fn source_table(MutexRow { state, publishing, source, .. }: &MutexRow) -> TableName {
    if let Some(own) = state.trigger_sets.get("") {
        return own.table.clone();
    }
    let Some(schema) = &publishing.schema else { return publishing.sibling(source) };
    match (source.strip_prefix(&format!("{schema}.")), source.split_once('.')) {
        (Some(name), _) => publishing.sibling(name),
        (None, Some((schema, name))) => TableName { schema: Some(schema.to_owned()), name: name.to_owned() },
        (None, None) => publishing.sibling(source),
    }
}

/// Returns the publishing table if its rows would go with the capture, and the caller has not allowed that.
async fn guarded_rows(session: &mut Session, mutex_row: &MutexRow, force: bool) -> Result<Option<PublishingLayout>> {
    if force || !mutex_row.state.is_generated {
        return Ok(None);
    }
    session.describe(&mutex_row.publishing).await?.map(PublishingLayout::of).transpose()
}

async fn unpublished(session: &mut Session, layout: Option<&PublishingLayout>) -> Result<Option<PurgeOutcome>> {
    let Some(layout) = layout else { return Ok(None) };
    let (waiting, failed, _) = measure(session, layout).await?;
    let count = waiting + failed;
    Ok((count > 0).then(|| PurgeOutcome::RowsWait { count, table: layout.table.name.to_string() }))
}

pub async fn drop_mutex_table_if_empty(session: &mut Session, mutex_table: &TableName) -> Result<()> {
    let checkpoints = session.describe(&checkpoints::table_of(mutex_table)).await?;
    let all: Vec<TableName> = checkpoints.map(|table| table.name).into_iter().chain([mutex_table.clone()]).collect();
    let must_be_empty = std::slice::from_ref(mutex_table);
    SharedTables { all: &all, must_be_empty, are_of_captures: true }.drop_if_empty(session).await
}
