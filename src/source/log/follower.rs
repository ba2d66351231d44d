//! Holds what a running task knows about one table, and decides what to publish of its logged changes.

use std::sync::Arc;

use super::read_ahead::ReadAhead;
use super::reading::{Part, RowReading, place_of, values_at};
use super::selection::LogTable;
use super::state::TableState;
use crate::kafka::TopicRouter;
use crate::record::{Commit, Op, Value};
use crate::source::table::backfill::Backfill;
use crate::source::table::hidden;
use crate::source::table::record_builder::{CapturedChange, ChangeDetails, RecordBuilder};
use crate::source::table::reference::Referred;
use crate::sql::{Dialect, LoggedTransaction, RowChange, RowId, RowImage, RowLayout};

pub const TOO_LITTLE: &str = "the log has changes to it that lack its key, or that cannot be read";

/// A change that has been read from the log, and is not yet a record.
#[derive(Clone)]
pub enum Pending {
    Row(Arc<RecordBuilder>, CapturedChange),
    /// The change has only the columns of the table's identity.
    Reference(CapturedChange),
    /// The watched child of this index has changed under these values of its join.
    Child(usize, Vec<Value>, RowId),
    /// The table has a gap of this cause.
    Gap(&'static str),
}

/// One published table.
pub struct Follower {
    pub name: String,
    pub captured: LogTable,
    pub state: TableState,
    /// Whether `state` has changed since it was last put in a batch.
    pub is_changed: bool,
    /// Whether its records say where and when they were committed.
    pub notes_commits: bool,
    pub router: TopicRouter,
    pub referred: Referred,
    /// It has the columns of a reference.
    pub identity_builder: RecordBuilder,
    pub backfill: Option<Backfill>,
    /// On the way to triggers, the offset from which those have the table's changes.
    pub cut: Option<u64>,
    reading: Option<RowReading>,
    /// It knows rows by their addresses.
    read_ahead: ReadAhead,
}

fn identity_text<'a>(values: impl Iterator<Item = &'a Value>) -> Vec<String> {
    values.map(|value| value.to_text().into_owned()).collect()
}

impl Follower {
    pub fn new(dialect: &dyn Dialect, captured: LogTable, state: TableState) -> Self {
        if let Some(mirror) = &captured.mirror {
            mirror.remember(&state.columns);
        }
        let mut follower = Self {
            name: captured.table.name.to_string(),
            router: captured.router.clone(),
            referred: Referred::default_of(dialect, &captured),
            notes_commits: captured.compat.is_some(),
            identity_builder: RecordBuilder::of_columns(dialect, &captured, &captured.identity()),
            read_ahead: ReadAhead::new(state.references_until),
            is_changed: true,
            backfill: None,
            cut: None,
            reading: None,
            captured,
            state,
        };
        follower.resume_backfill(dialect);
        follower
    }

    pub fn resume_backfill(&mut self, dialect: &dyn Dialect) {
        self.state.progress = self.state.present_progress();
        self.backfill = Backfill::resume(dialect, &self.captured, &self.state.backfill, &self.state.progress);
    }

    /// Whether the rows of a table with no key have yet to be copied. Its inserts are part of that copy.
    pub fn awaits_copy(&self) -> bool {
        self.captured.key.is_empty() && self.state.is_backfilling(&self.captured)
    }

    /// Whether its records need more than the log has.
    pub fn needs_lookup(&self, pending: &Pending) -> bool {
        match pending {
            Pending::Row(_, change) => change.has_row() && !self.captured.published_children().is_empty(),
            Pending::Reference(_) | Pending::Child(..) => true,
            Pending::Gap(_) => false,
        }
    }

    /// Whether some of the table's existing rows have yet to be published.
    pub fn is_backfilling(&self) -> bool {
        self.backfill.is_some() || self.awaits_copy()
    }

    /// Whether the transaction lies in the part of the log that the table is captured from.
    pub fn is_within(&self, transaction: &LoggedTransaction) -> bool {
        !(self.awaits_copy()
            || self.state.covered.as_ref().is_some_and(|covered| covered.shows(transaction))
            || self.cut.is_some_and(|cut| transaction.offset >= cut))
    }

    /// Whether loop detection leaves the transaction out.
    pub fn is_echo(&self, transaction: &LoggedTransaction) -> bool {
        transaction.is_applied && self.captured.settings().loop_detection
    }

    /// Gets ready for rows of this layout.
    pub fn take_layout(&mut self, dialect: &dyn Dialect, hidden_fields: &[String], layout: &Arc<RowLayout>) {
        if self.reading.as_ref().is_none_or(|reading| !Arc::ptr_eq(&reading.layout, layout)) {
            let present = &self.referred.record_builder;
            self.reading = Some(RowReading::new(dialect, &self.captured, hidden_fields, present, layout.clone()));
        }
    }

    /// Hands out what to publish of a change of the last layout.
    pub fn read(&mut self, mut change: RowChange, id: RowId, commit: Commit, mut emit: impl FnMut(Pending)) {
        let Some(reading) = &self.reading else { return };
        if reading.may_lose_a_value {
            emit(Pending::Gap(hidden::VALUE_WITHHELD));
        }
        let keeps_old_rows = self.captured.compat.is_some() || self.captured.settings().before_images;
        let mut old_row = if keeps_old_rows { reading.old_row(&change) } else { None };
        // A backfill leaves out a row that has been published meanwhile, so that record must be whole.
        if self.captured.compat.is_some() && self.backfill.is_none() {
            reading.mark_unavailable(&mut change);
        }
        let is_referenced = |image: &RowImage, identity: &[usize]| {
            let address = || identity_text(identity.iter().filter_map(|place| image[*place].known()));
            self.read_ahead.may_show(commit.offset, address)
        };
        let (parts, record_builder) =
            (reading.read(&self.captured, change, is_referenced), reading.record_builder.clone());
        let commit = Commit { is_half: matches!(parts, [Some(Part::Row(..)), Some(Part::Row(..))]), ..commit };
        for part in parts.into_iter().flatten() {
            emit(match part {
                Part::Row(op, values) => {
                    let before = old_row.take().filter(|_| op == Op::Update);
                    let commit = self.notes_commits.then_some(commit);
                    let details = (commit.is_some() || before.is_some())
                        .then(|| Box::new(ChangeDetails { commit, before, is_truncation: false }));
                    let change = CapturedChange { id: Some(id), details, ..CapturedChange::new(op, values) };
                    Pending::Row(record_builder.clone(), change)
                }
                Part::Reference(identity) => Pending::Reference(self.refer_to(identity, id)),
                Part::Lost => Pending::Gap(TOO_LITTLE),
            });
        }
    }

    /// Returns the record that says that the table was emptied, if the source publishes one.
    pub fn truncation(&self, id: RowId, commit: Commit) -> Option<Pending> {
        self.captured.compat.as_ref().filter(|compat| compat.publishes_truncations())?;
        let record_builder = self.referred.record_builder.clone();
        let details = Some(Box::new(ChangeDetails { commit: Some(commit), before: None, is_truncation: true }));
        let change = CapturedChange::new(Op::Delete, Value::nulls(record_builder.width));
        Some(Pending::Row(record_builder, CapturedChange { id: Some(id), details, ..change }))
    }

    /// Hands out the joins under which a watched child's row was, and is.
    pub fn read_child(
        &self,
        child: usize,
        layout: &RowLayout,
        change: &RowChange,
        id: RowId,
        mut emit: impl FnMut(Pending),
    ) {
        let joined = &self.captured.watched_paths()[child][0].own_columns;
        let places: Option<Vec<usize>> = joined.iter().map(|column| place_of(layout, column)).collect();
        let mut joins = Vec::from_iter(
            [&change.before, &change.after].into_iter().flatten().map(|image| values_at(image, places.as_ref()?)),
        );
        joins.dedup();
        for join in joins {
            emit(join.map_or(Pending::Gap(TOO_LITTLE), |values| Pending::Child(child, values, id)));
        }
    }

    /// The row that is read for a reference may be newer than changes that are still to come in the log. So those become
    /// references too, until the log has caught up with the read.
    pub fn refer_to(&mut self, identity: Vec<Value>, id: RowId) -> CapturedChange {
        if !self.captured.by_reference {
            self.read_ahead.add(identity_text(identity.iter().take(self.captured.address().len())));
        }
        CapturedChange { id: Some(id), ..CapturedChange::new(Op::Upsert, identity) }
    }

    /// Forgets what the log has passed. Nothing may be pending.
    pub fn reach(&mut self, offset: u64) {
        self.read_ahead.settle(self.state.references_until, offset);
        self.is_changed |= self.state.covered.take_if(|covered| covered.through <= offset).is_some();
    }
}
