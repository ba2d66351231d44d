//! Removes a connector's triggers and publishing tables.

use super::measure;
use super::mutex::Claim;
use crate::connector::{Purged, Result, TaskContext};
use crate::sql::{PublishingLayout, Session, Status};

/// Also those of tables that the config no longer lists, or that were dropped. A table that others made stays.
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
    for (claim, layout) in claims {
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
        if layout.is_some() {
            session.script(&format!("DROP TABLE {}", session.dialect.qualify(&claim.publishing))).await?;
            tracing::info!(publishing_table = ?claim.publishing.to_string(), "removed the publishing table and its triggers");
        }
        claim.release(session).await?;
    }
    Ok(Purged::Done)
}

async fn unpublished(session: &mut Session, layout: &PublishingLayout) -> Result<Option<Purged>> {
    let count = measure(session, layout, Status::Waiting).await?.0 + measure(session, layout, Status::Failed).await?.0;
    Ok((count > 0).then(|| Purged::RowsWait { count, table: layout.table.name.to_string() }))
}
