//! Reads the rows that wait in one publishing table.

use std::sync::Arc;

use super::draft::{Draft, Gauge};
use super::drift::DriftedRows;
use super::form::{Change, Form};
use super::install::Installed;
use super::micros_of;
use super::mutex::Shape;
use super::receipt::Published;
use super::selection::Selected;
use crate::connector::{Error, Result};
use crate::record::{Op, Value};
use crate::sql::{Dialect, Opcode, PublishingLayout, Session, Sql, adb};

/// Below this, reading published rows and dropping them is cheaper than a query to jump over them.
const ROWS_WORTH_A_JUMP: usize = 500;

/// ` FROM publishing AS t WHERE` the row waits.
pub fn push_waiting<'a>(sql: &'a mut Sql, layout: &PublishingLayout) -> &'a mut Sql {
    sql.push(" FROM ").rows_of(&layout.table).push(" WHERE t.").name(&layout.status.name).push(" = 'N'")
}

/// Where a pass stands in the publishing table. It is valid only within the pass's snapshot.
pub struct Position {
    after: i64,
    /// The rows that were published but not settled before the snapshot was taken.
    skip: Vec<Published>,
}

impl Position {
    pub fn start(skip: Vec<Published>) -> Self {
        Self { after: i64::MIN, skip }
    }

    fn end_of_skipped_run(&self, stamp: Stamp) -> Option<i64> {
        self.skip.iter().find_map(|published| published.end_of_run_with(stamp.sequence, stamp.staged_at))
    }

    fn rows_left_to_skip(&self) -> usize {
        self.skip
            .iter()
            .filter(|published| published.runs.last().is_some_and(|run| *run.end() > self.after))
            .map(Published::row_count)
            .sum()
    }
}

#[derive(Clone, Copy)]
struct Stamp {
    sequence: i64,
    staged_at: i64,
}

enum Staging {
    /// In the slots of the shape with this index.
    Typed(usize),
    Drifted(String),
}

/// What a read came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    More,
    /// The snapshot has no row left.
    Drained,
    /// The next row was staged after the table changed, and the caller has not vouched for its description.
    MetDrift,
}

pub struct StagedRows {
    pub layout: PublishingLayout,
    shapes: Vec<(Shape, Arc<Form>)>,
    /// The index of the shape that the last row had. Shapes change rarely, so a query reads one.
    current: usize,
    drifted: DriftedRows,
    gauge: Gauge,
}

impl StagedRows {
    pub fn new(dialect: &dyn Dialect, selected: &Selected, Installed { layout, state }: &Installed) -> Self {
        let with_form = |shape: &Shape| {
            let columns: Vec<_> = shape.columns.iter().map(|column| (column.name.as_str(), &column.kind)).collect();
            let key_places = shape
                .key
                .iter()
                .filter_map(|name| shape.columns.iter().position(|column| column.name == *name))
                .collect();
            (shape.clone(), Arc::new(Form::new(dialect, selected, &columns, key_places)))
        };
        let shapes: Vec<_> = state.shapes.iter().map(with_form).collect();
        Self {
            layout: layout.clone(),
            current: shapes.len() - 1,
            shapes,
            drifted: DriftedRows::new(state.shapes.clone()),
            gauge: Gauge::default(),
        }
    }

    /// Adds the next rows that share one form to `draft`, and their numbers to `published`.
    pub async fn read(
        &mut self,
        session: &mut Session,
        selected: &Selected,
        position: &mut Position,
        draft: &mut Draft,
        published: &mut Published,
        accept_drift: bool,
    ) -> Result<Outcome> {
        self.jump_over_published(session, position).await?;
        let wanted = draft.rows_wanted(&self.gauge);
        let limit = wanted + position.rows_left_to_skip().min(ROWS_WORTH_A_JUMP);
        let found = session.query_up_to(self.statement(session, position, limit), draft.bytes_left()).await?;
        let mut outcome = if found.rows.len() < limit && !found.cut { Outcome::Drained } else { Outcome::More };

        let mut form: Option<Arc<Form>> = None;
        let (mut changes, mut stamps) = (Vec::with_capacity(found.rows.len()), Vec::with_capacity(found.rows.len()));
        for mut values in found.rows {
            let (stamp, op, staging) = self.take_own_columns(&mut values, selected)?;
            if position.end_of_skipped_run(stamp).is_none() {
                let read = match staging {
                    Staging::Typed(shape) => self.read_typed(session.dialect, shape, Change::new(op, values))?,
                    Staging::Drifted(text) if accept_drift => {
                        Some(self.drifted.read(session.dialect, selected, &text, op)?)
                    }
                    Staging::Drifted(_) => {
                        outcome = Outcome::MetDrift;
                        break;
                    }
                };
                let belongs = |(own, _): &(Arc<Form>, Change)| {
                    changes.len() < wanted && form.as_ref().is_none_or(|form| Arc::ptr_eq(form, own))
                };
                let Some((own, change)) = read.filter(belongs) else {
                    outcome = Outcome::More;
                    break;
                };
                form.get_or_insert(own);
                changes.push(change);
                stamps.push(stamp);
            }
            position.after = stamp.sequence;
        }
        let Some(form) = form else { return Ok(outcome) };

        form.attach_children(session, selected, &mut changes, draft.bytes_left().saturating_sub(found.weight)).await?;
        if changes.len() < stamps.len() {
            position.after = stamps[changes.len() - 1].sequence;
            outcome = Outcome::More;
        }
        let runs_before = published.runs.len();
        stamps.truncate(changes.len());
        stamps.iter().for_each(|stamp| published.add(stamp.sequence, stamp.staged_at));
        draft.count_runs(published.runs.len() - runs_before);
        draft.extend(changes.into_iter().flat_map(|change| form.records(&selected.topic, change)), &mut self.gauge);
        Ok(outcome)
    }

    async fn jump_over_published(&self, session: &mut Session, position: &mut Position) -> Result<()> {
        for _ in 0..position.skip.len() {
            if position.rows_left_to_skip() < ROWS_WORTH_A_JUMP {
                break;
            }
            let mut sql = session.sql("SELECT t.");
            sql.name(&self.layout.sequence.name)
                .push(", ")
                .read(&self.layout.timestamp.name, &self.layout.timestamp.kind);
            let next = session.query_array(self.after(&mut sql, position, 1)).await?.pop();
            let stamp = next.and_then(|[sequence, staged_at]| stamp_of(&sequence, &staged_at));
            let Some(end) = stamp.and_then(|stamp| position.end_of_skipped_run(stamp)) else { break };
            position.after = end;
        }
        Ok(())
    }

    fn statement(&self, session: &Session, position: &Position, limit: usize) -> Sql {
        let mut sql = session.sql("SELECT ");
        sql.list(", ", &self.shapes[self.current].0.columns, |sql, column| sql.read(&column.slot, &column.kind));
        for column in [&self.layout.sequence, &self.layout.timestamp, &self.layout.opcode] {
            sql.push(", ").read(&column.name, &column.kind);
        }
        for name in [adb::SHAPE, adb::DRIFT] {
            sql.push(", t.").name(name);
        }
        self.after(&mut sql, position, limit)
    }

    fn after(&self, sql: &mut Sql, position: &Position, limit: usize) -> Sql {
        let sequence = &self.layout.sequence.name;
        push_waiting(sql, &self.layout).push(" AND t.").name(sequence).push(" > ").bind(position.after);
        sql.push(" ORDER BY t.").name(sequence).push(" LIMIT ").bind(limit as i64).done()
    }

    /// Leaves only the source's columns in `values`.
    fn take_own_columns(&self, values: &mut Vec<Value>, selected: &Selected) -> Result<(Stamp, Op, Staging)> {
        let mut next = || values.pop().unwrap_or_default();
        let (drift, shape, opcode, staged_at, sequence) = (next(), next(), next(), next(), next());
        let damaged = |what: &str| {
            Error::setup(format!(
                "row {} of {} has a bad {what}; correct or delete that row",
                sequence.to_text(),
                self.layout.table.name
            ))
        };
        let stamp = stamp_of(&sequence, &staged_at).ok_or_else(|| damaged(adb::TIMESTAMP))?;
        let op = match opcode.as_int().and_then(Opcode::from_number).ok_or_else(|| damaged(adb::OPCODE))? {
            Opcode::Insert => Op::Insert,
            Opcode::Update => Op::Update,
            Opcode::Delete => Op::Delete,
            Opcode::Upsert if selected.key.is_empty() => Op::Read,
            Opcode::Upsert => Op::Upsert,
        };
        if let Value::Text(text) = drift {
            return Ok((stamp, op, Staging::Drifted(text)));
        }
        // A row that somebody staged by hand has no shape, and is read with the newest.
        let number = shape.as_int().unwrap_or(self.shapes.len() as i64);
        let index = usize::try_from(number.saturating_sub(1))
            .ok()
            .filter(|index| *index < self.shapes.len())
            .ok_or_else(|| damaged(adb::SHAPE))?;
        Ok((stamp, op, Staging::Typed(index)))
    }

    /// Nothing if the query read another shape's slots; the next one will read this row's.
    fn read_typed(
        &mut self,
        dialect: &dyn Dialect,
        shape: usize,
        mut change: Change,
    ) -> Result<Option<(Arc<Form>, Change)>> {
        if std::mem::replace(&mut self.current, shape) != shape {
            return Ok(None);
        }
        let (shape, form) = &self.shapes[shape];
        for (value, column) in change.values.iter_mut().zip(&shape.columns) {
            *value = dialect.conform(std::mem::take(value), &column.kind)?;
        }
        Ok(Some((form.clone(), change)))
    }
}

fn stamp_of(sequence: &Value, staged_at: &Value) -> Option<Stamp> {
    Some(Stamp { sequence: sequence.as_int()?, staged_at: micros_of(staged_at)? })
}
