//! Finds the keys that have a change waiting, so that a row which is read from its table overtakes none.

use std::collections::{HashMap, HashSet};

use super::position::PassPosition;
use super::staged::StagedRows;
use super::staged_run::StagedReadOutcome;
use crate::connector::Result;
use crate::record::Op;
use crate::source::trigger::state::receipt::PublishedRows;
use crate::source::trigger::state::trigger_table::TriggerTable;
use crate::sql::{DeliveryStatus, Opcode, PublishingLayout, RowId, Session};

const ROWS_PER_READ: usize = 2000;
const BYTES_PER_READ: usize = 4 << 20;
const MAX_READS: usize = 25;

/// The identities of the rows that a waiting change will publish whole, each with its first change that is no delete.
pub struct PendingKeys(HashMap<Vec<String>, Option<(Op, RowId)>>);

impl PendingKeys {
    /// Returns those of `rows` that the caller must leave out. Their readers may lack them, or have them already, so each
    /// one's first insert or update becomes an upsert. The caller commits that before it publishes anything.
    pub async fn take_over(
        &self,
        session: &mut Session,
        layout: &PublishingLayout,
        mut rows: HashSet<Vec<String>>,
    ) -> Result<HashSet<Vec<String>>> {
        rows.retain(|row| self.0.contains_key(row));
        for row in &rows {
            if let Some((Op::Insert | Op::Update, id)) = self.0[row] {
                let mut sql = session.sql("UPDATE ");
                sql.table(&layout.table.name).push(" SET ").name(&layout.opcode.name);
                sql.push(&format!(" = {} WHERE ", Opcode::Upsert as u8));
                session.execute(layout.push_id(&mut sql, " = ", id).done()).await?;
            }
        }
        Ok(rows)
    }
}

/// Returns the rows that have a waiting change, apart from the changes in `published`.
/// Returns `None` if too many wait, or if one cannot be read yet.
pub async fn find(
    session: &mut Session,
    staged: &mut StagedRows,
    captured: &TriggerTable,
    published: Vec<PublishedRows>,
) -> Result<Option<PendingKeys>> {
    let (mut position, mut keys) = (PassPosition::start(DeliveryStatus::Waiting, published), HashMap::new());
    position.may_read_table = true;
    for _ in 0..MAX_READS {
        position.jump_over_published(session, &staged.layout).await?;
        let run = staged.next_run(session, captured, &mut position, ROWS_PER_READ, BYTES_PER_READ).await?;
        if let Some(reading) = run.reading.filter(|reading| reading.has_all_columns_of(captured)) {
            let whole = run.changes.iter().filter(|change| change.op != Op::Bypass && change.subject.is_none());
            let builder = &reading.record_builder;
            for change in whole.filter(|change| builder.publishes(change)) {
                let first: &mut Option<_> = keys.entry(builder.identity_of(change)).or_default();
                *first = first.or(change.id.filter(|_| change.op != Op::Delete).map(|id| (change.op, id)));
            }
        }
        match run.outcome {
            StagedReadOutcome::Drained => return Ok(Some(PendingKeys(keys))),
            StagedReadOutcome::More => {}
            _ => break,
        }
    }
    Ok(None)
}
