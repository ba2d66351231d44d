//! Removes a connector's triggers and publishing tables.

use super::mutex::Claim;
use super::staged::push_waiting;
use crate::connector::{Purged, Result, TaskContext};
use crate::sql::{PublishingLayout, Session, TableName};

/// Also those of tables that the config no longer lists, or that were dropped.
pub async fn purge(session: &mut Session, context: &TaskContext, force: bool) -> Result<Purged> {
    let claims = Claim::all_of(session, context).await?;
    // First without locks, so that a refusal usually comes before anything is removed.
    for claim in claims.iter().filter(|_| !force) {
        if let refusal @ Purged::RowsWait { .. } = check_empty(session, &claim.publishing).await? {
            return Ok(refusal);
        }
    }
    for claim in claims {
        let capture = session.dialect.capture();
        let source = claim.state.source.clone().unwrap_or_else(|| claim.publishing.clone());
        let is_live = session.describe(&source).await?.is_some() && source != claim.publishing;
        let layout = layout_of(session, &claim.publishing).await?.filter(|_| is_live);
        if let Some(layout) = &layout {
            session.script(&capture.begin_exclusive(&source, &claim.publishing)).await?;
            if !force && let refusal @ Purged::RowsWait { .. } = count_waiting(session, layout).await? {
                return Ok(refusal);
            }
        }
        for statement in capture.removal_script(&source, &claim.publishing) {
            session.script(&statement).await?;
        }
        if layout.is_some() {
            session.script(&capture.end_exclusive()).await?;
        }
        session.script(&format!("DROP TABLE IF EXISTS {}", session.dialect.qualify(&claim.publishing))).await?;
        tracing::info!(table = ?source.to_string(), publishing_table = ?claim.publishing.to_string(), "removed the triggers and the publishing table");
        claim.release(session).await?;
    }
    Ok(Purged::Done)
}

async fn layout_of(session: &mut Session, publishing: &TableName) -> Result<Option<PublishingLayout>> {
    session.describe(publishing).await?.map(PublishingLayout::of).transpose()
}

async fn check_empty(session: &mut Session, publishing: &TableName) -> Result<Purged> {
    match layout_of(session, publishing).await? {
        Some(layout) => count_waiting(session, &layout).await,
        None => Ok(Purged::Done),
    }
}

async fn count_waiting(session: &mut Session, layout: &PublishingLayout) -> Result<Purged> {
    let count = session
        .query_value(push_waiting(&mut session.sql("SELECT count(*)"), layout).done())
        .await?
        .as_int()
        .unwrap_or(0);
    Ok(if count == 0 { Purged::Done } else { Purged::RowsWait { count, table: layout.table.name.to_string() } })
}
