//! Finds the keys that have a change waiting, so that a row which is read from its table overtakes none.

use std::collections::HashSet;

use super::position::PassPosition;
use super::staged::StagedRows;
use super::staged_run::StagedReadOutcome;
use crate::connector::Result;
use crate::record::Op;
use crate::source::trigger::state::receipt::PublishedRows;
use crate::source::trigger::state::trigger_table::TriggerTable;
use crate::sql::{DeliveryStatus, Session};

const ROWS_PER_READ: usize = 2000;
const BYTES_PER_READ: usize = 4 << 20;
const MAX_READS: usize = 25;

/// Returns the identities of the rows that a waiting change will publish whole, apart from the changes in `published`.
/// Returns `None` if too many wait, or if one cannot be read yet.
pub async fn find(
    session: &mut Session,
    staged: &mut StagedRows,
    captured: &TriggerTable,
    published: Vec<PublishedRows>,
) -> Result<Option<HashSet<Vec<String>>>> {
    let (mut position, mut keys) = (PassPosition::start(DeliveryStatus::Waiting, published), HashSet::new());
    position.may_read_table = true;
    for _ in 0..MAX_READS {
        position.jump_over_published(session, &staged.layout).await?;
        let run = staged.next_run(session, captured, &mut position, ROWS_PER_READ, BYTES_PER_READ).await?;
        if let Some(reading) = run.reading.filter(|reading| reading.has_all_columns_of(captured)) {
            let whole = run.changes.iter().filter(|change| change.op != Op::Bypass && change.subject.is_none());
            let builder = &reading.record_builder;
            keys.extend(whole.filter(|change| builder.publishes(change)).map(|change| builder.identity_of(change)));
        }
        match run.outcome {
            StagedReadOutcome::Drained => return Ok(Some(keys)),
            StagedReadOutcome::More => {}
            _ => break,
        }
    }
    Ok(None)
}
