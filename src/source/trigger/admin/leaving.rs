//! Checks that a connector which changes to the log can find its triggers' captures, and may remove them.

use std::collections::HashMap;

use indexmap::IndexSet;

use crate::connector::{Error, Fault, Result, SourceOffset, TaskContext};
use crate::source::trigger::state::mutex::MutexRow;
use crate::source::trigger::state::receipt::Receipt;
use crate::sql::{Right, Session, TableName, adb};

/// Fails if the connector has published from a publishing table that may still be there, and that it would not find in the
/// mutex table. The rows that wait in it would never be published.
pub async fn check_none_is_hidden(
    session: &mut Session,
    context: &TaskContext,
    offsets: &[SourceOffset],
    mutex_table: &str,
) -> Result<()> {
    let published_from = Receipt::publishing_tables(offsets);
    if published_from.is_empty() {
        return Ok(());
    }
    let listed = session.dialect.list_tables(session).await?;
    let listed = HashMap::<_, _>::from_iter(listed.into_iter().map(|(table, _)| (table.to_string(), table)));
    for publishing in published_from {
        let unreadable = format!(
            "cannot read that table's row in {mutex_table}. Keep the triggers' account or rights, and their mutex.table, until \
             the change to the log is done"
        );
        let cause = match listed.get(publishing) {
            Some(table) => match MutexRow::of(session, mutex_table, table).await {
                Err(error) if error.fault == Fault::Misconfigured => Some(unreadable),
                Err(error) => return Err(error),
                // A purge leaves only a publishing table that others made.
                Ok(None) => session.describe(table).await?.and_then(|all| all.column(adb::SHAPE).and(Some(unreadable))),
                // A capture that a purge has handed back to its publication has a new id.
                Ok(Some(row)) => {
                    let has_read_it = Receipt::exists_for(offsets, table, &row.state.id)?;
                    (has_read_it && row.owner != Some(context.owner())).then(|| {
                        format!("no longer owns it. Set owner to NULL in its row of {mutex_table}, and run with triggers first")
                    })
                }
            },
            None => may_be_unlisted(session, publishing).await?.then_some(unreadable),
        };
        if let Some(cause) = cause {
            return Err(Error::setup(format!(
                "this connector has published from {publishing}, where rows may still wait, and {cause}. If that table is gone or \
                 is another connector's, let the other tables' rows be published, stop the connector, and reset its offsets"
            )));
        }
    }
    Ok(())
}

/// MySQL does not list a table on which the account has no right.
async fn may_be_unlisted(session: &mut Session, publishing: &str) -> Result<bool> {
    let Some((schema, name)) = publishing.split_once('.') else { return Ok(false) };
    let table = TableName { schema: Some(schema.to_owned()), name: name.to_owned() };
    match session.missing_rights(&table, &[Right::Select]).await {
        // PostgreSQL lists every table, but refuses questions about a schema that the account may not use.
        Err(error) if error.fault == Fault::Misconfigured => Ok(false),
        lack => Ok(lack?.is_some()),
    }
}

/// Returns the rights that the account lacks to publish the last staged rows of these captures, and to remove them.
pub async fn missing_rights(session: &mut Session, mutex_rows: Vec<&MutexRow>) -> Result<Vec<String>> {
    let mut missing = IndexSet::new();
    for mutex_row in mutex_rows {
        let mut needs = vec![
            (&mutex_row.publishing, &[Right::Select, Right::Update, Right::Delete, Right::Drop][..]),
            (&mutex_row.table, &[Right::Select, Right::Update, Right::Delete]),
        ];
        needs.extend(mutex_row.state.possible_sets().map(|(table, _)| (table, &[Right::Trigger, Right::Lock][..])));
        for (table, rights) in needs {
            let lack = session.missing_rights(table, rights).await?;
            missing.extend(lack.map(|lack| format!("{lack}, which the change from triggers needs")));
        }
    }
    Ok(missing.into_iter().collect())
}
