//! Publishes the rows that existed before their table was captured, in key order, without locking them.

use std::collections::HashSet;

use super::backfill_progress::{BackfillCursor, BackfillOrder, BackfillProgress, FieldPath};
use super::batch_builder::{BatchBuilder, RowSizeEstimate};
use super::record_builder::{CapturedChange, RecordBuilder};
use super::selection::CapturedTable;
use crate::connector::Result;
use crate::kafka::TopicRouter;
use crate::log_target;
use crate::record::verbatim::Stored;
use crate::record::{Op, Schema, Value};
use crate::sql::statement::rows;
use crate::sql::{Column, Dialect, Session, WhereClause};

/// Reads the chunks of one backfill. The feed decides when a chunk may be read.
pub struct Backfill {
    only: Vec<FieldPath>,
    condition: Option<WhereClause>,
    record_builder: RecordBuilder,
    order: Vec<Column>,
    row_size: RowSizeEstimate,
}

/// Rows that a backfill has read, and where it goes on after them.
pub struct Chunk {
    changes: Vec<CapturedChange>,
    next: BackfillCursor,
}

impl Backfill {
    /// Returns `None` if the backfill is not wanted, cannot run, or has nothing left to do.
    pub fn resume(
        dialect: &dyn Dialect,
        captured: &CapturedTable,
        ordered: &BackfillOrder,
        progress: &[BackfillProgress],
    ) -> Option<Self> {
        let is_wanted = captured.settings().backfills() || ordered.is_requested;
        if !is_wanted || captured.key.is_empty() || progress.iter().all(BackfillProgress::is_done) {
            return None;
        }
        let record_builder = RecordBuilder::of_columns(dialect, captured, &captured.columns);
        let order = reading_order(captured, &record_builder);
        let parsed = ordered.condition.as_ref().map(|text| WhereClause::parse(dialect, text, &captured.columns));
        let table = captured.table.name.to_string();
        let given_up = |reason: &String| tracing::warn!(target: log_target::PUBLICATION_BACKFILL, ?table, ?reason, "the backfill's condition no longer holds");
        let condition = parsed.transpose().inspect_err(given_up).ok()?;
        Some(Self {
            only: ordered.only.clone(),
            condition,
            record_builder,
            order,
            row_size: RowSizeEstimate::default(),
        })
    }

    /// Reads as many of the rows after `progress` as `batch` has room for.
    pub async fn read_chunk(
        &self,
        session: &mut Session,
        captured: &CapturedTable,
        progress: &BackfillProgress,
        batch: &BatchBuilder,
    ) -> Result<Chunk> {
        let wanted = batch.rows_wanted(&self.row_size);
        let mut sql = rows::start_page(session, &captured.read_from, &captured.columns, &self.order);
        if let Some(condition) = &self.condition {
            condition.push(&mut sql).push(" AND ");
        }
        match &progress.at {
            BackfillCursor::After(last) => {
                rows::end_page(rows::push_comparable(&mut sql, &self.order), &self.order, last, wanted)
            }
            BackfillCursor::NullKeys(passed) => {
                rows::push_order(rows::push_comparable(sql.push("NOT "), &self.order), &self.order)
                    .limit_after(*passed as usize, wanted)
            }
            BackfillCursor::Done => return Ok(Chunk { changes: Vec::new(), next: BackfillCursor::Done }),
        };
        let found = session.query_up_to(sql, batch.bytes_left()).await?;
        let (count, is_last) = (found.rows.len(), found.rows.len() < wanted && !found.cut);
        let (mut cursors, mut changes) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for mut values in found.rows {
            cursors.push(values.split_off(captured.columns.len()));
            rows::decode_value(session, &mut values, &captured.columns)?;
            let change = CapturedChange::new(Op::Read, values);
            changes.push(CapturedChange {
                is_silent: !progress.buckets.holds(self.record_builder.key_of(&change))
                    || !self.record_builder.selects(&change.values),
                ..change
            });
        }
        self.record_builder
            .attach_children(session, captured, &mut changes, batch.bytes_left().saturating_sub(found.weight))
            .await?;

        let next = match (&progress.at, is_last && changes.len() == count) {
            (BackfillCursor::After(_), true) if self.order.iter().any(|column| column.nullable) => {
                BackfillCursor::NullKeys(0)
            }
            (_, true) => BackfillCursor::Done,
            (BackfillCursor::NullKeys(passed), false) => BackfillCursor::NullKeys(passed + changes.len() as i64),
            (_, false) => BackfillCursor::After(cursors[changes.len() - 1].iter().map(Stored::from).collect()),
        };
        changes.retain(|change| {
            self.only.is_empty()
                || self.only.iter().any(|path| has_value(&self.record_builder.row_schema, &change.values, path))
        });
        Ok(Chunk { changes, next })
    }

    /// Returns the identities of the chunk's rows.
    pub fn identities(&self, chunk: &Chunk) -> HashSet<Vec<String>> {
        chunk.changes.iter().map(|change| self.record_builder.identity_of(change)).collect()
    }

    /// Adds the chunk to `batch`, and moves `progress` past it. A row must overtake no change of its key, so the caller
    /// lists in `pending` the identities that have a change still to come, and those rows are left out.
    pub fn add_chunk(
        &mut self,
        Chunk { mut changes, next }: Chunk,
        pending: &HashSet<Vec<String>>,
        router: &mut TopicRouter,
        progress: &mut BackfillProgress,
        batch: &mut BatchBuilder,
    ) {
        if !pending.is_empty() {
            changes.retain(|change| !pending.contains(&self.record_builder.identity_of(change)));
        }
        (progress.chunks, progress.at) = (progress.chunks + 1, next);
        batch.extend(
            changes.into_iter().filter_map(|change| self.record_builder.record(router, change)),
            &mut self.row_size,
        );
    }
}

/// Returns the columns to read the table in the order of. They are its own key if it has one, since that has an index.
pub fn reading_order(captured: &CapturedTable, record_builder: &RecordBuilder) -> Vec<Column> {
    match &captured.read_from.key()[..] {
        [] => record_builder.key_places.iter().map(|place| captured.columns[*place].clone()).collect(),
        own => own.iter().copied().cloned().collect(),
    }
}

fn has_value(schema: &Schema, values: &[Value], path: &[String]) -> bool {
    let Some((name, rest)) = path.split_first() else { return true };
    match schema.position(name).and_then(|place| values.get(place)) {
        Some(Value::Array(items)) if !rest.is_empty() => {
            items.iter().any(|item| matches!(item, Value::Row(row) if has_value(&row.schema, &row.values, rest)))
        }
        value => value.is_some_and(|value| !value.is_null()),
    }
}
