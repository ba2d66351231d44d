//! Removes a connector's triggers and publishing tables.

use super::backlog::measure;
use super::mutex::Claim;
use super::published;
use super::selection::default_publishing_name;
use crate::connector::{Purged, Result, TaskContext};
use crate::sql::{PublishingLayout, Session, Standing, TableName, TriggerNames};

/// Also those of tables that the config no longer lists, or that were dropped. A table that others made stays,
/// and so does the capture of a published table.
pub async fn purge(session: &mut Session, context: &TaskContext, mutex_table: &str, force: bool) -> Result<Purged> {
    let mut claims = Vec::new();
    for claim in Claim::all_of(session, context, mutex_table).await? {
        let own_table = session.describe(&claim.publishing).await?.filter(|_| claim.state.is_generated);
        claims.push((claim, own_table.map(PublishingLayout::of).transpose()?));
    }
    // First without locks, so that a refusal usually comes before anything is removed.
    for layout in claims.iter().filter_map(|(_, layout)| layout.as_ref().filter(|_| !force)) {
        if let Some(refusal) = unpublished(session, layout).await? {
            return Ok(refusal);
        }
    }
    let (_, registrations) = published::registrations(session).await?;
    for (claim, layout) in claims {
        let registration = registrations.iter().find(|one| one.table.to_string() == claim.source);
        if registration
            .is_some_and(|one| one.state.is_published() && claim.publishing == default_publishing_name(&one.table))
        {
            claim.hand_back(session).await?;
            continue;
        }
        let capture = session.dialect.capture();
        for attachment in claim.state.attachments.values() {
            let guarded = session.describe(&attachment.table).await?.and(layout.as_ref().filter(|_| !force));
            if let Some(layout) = guarded {
                session.script(&capture.begin_exclusive(&attachment.table, &claim.publishing)).await?;
                if let Some(refusal) = unpublished(session, layout).await? {
                    return Ok(refusal);
                }
            }
            session.run_all(&capture.removal_script(&attachment.table, &attachment.names)).await?;
            session.run_all(&Vec::from_iter(guarded.map(|_| capture.end_exclusive()))).await?;
        }
        drop_table(session, claim, layout.is_some()).await?;
        if let Some(one) = registration.filter(|one| one.state == Standing::Unpublished) {
            published::forget_if_uncaptured(session, &one.table).await?;
        }
    }
    Ok(Purged::Done)
}

/// Removes one capture of `source`, with the rows that wait in it.
pub async fn discard(session: &mut Session, claim: Claim, source: &TableName) -> Result<()> {
    let capture = session.dialect.capture();
    if claim.state.is_generated && claim.state.attachments.is_empty() {
        // An installation that failed halfway may have left some triggers.
        let names = TriggerNames { publishing: claim.publishing.clone(), tag: String::new(), suffix: String::new() };
        session.run_all(&capture.removal_script(source, &names)).await?;
    }
    for attachment in claim.state.attachments.values() {
        session.run_all(&capture.removal_script(&attachment.table, &attachment.names)).await?;
    }
    let has_own_table = claim.state.is_generated && session.describe(&claim.publishing).await?.is_some();
    drop_table(session, claim, has_own_table).await
}

async fn drop_table(session: &mut Session, claim: Claim, has_own_table: bool) -> Result<()> {
    if has_own_table {
        session.script(&format!("DROP TABLE {}", session.dialect.qualify(&claim.publishing))).await?;
        tracing::info!(publishing_table = ?claim.publishing.to_string(), "removed the publishing table and its triggers");
    }
    claim.release(session).await
}

async fn unpublished(session: &mut Session, layout: &PublishingLayout) -> Result<Option<Purged>> {
    let (waiting, failed, _) = measure(session, layout).await?;
    let count = waiting + failed;
    Ok((count > 0).then(|| Purged::RowsWait { count, table: layout.table.name.to_string() }))
}
