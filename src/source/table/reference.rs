//! Reads the rows that captured keys refer to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::connector::Result;
use crate::record::{Op, Value};
use crate::source::table::record_builder::{CapturedChange, RecordBuilder};
use crate::source::table::selection::{self, CapturedTable};
use crate::sql::statement::rows::{Matching, select_matching, slices};
use crate::sql::{Column, Dialect, Session, Table, coerce_for_join, retype};

/// A table or view that is read by key.
pub struct Referred {
    table: Table,
    pub columns: Vec<Column>,
    pub record_builder: Arc<RecordBuilder>,
}

impl Referred {
    pub fn default_of(dialect: &dyn Dialect, captured: &CapturedTable) -> Self {
        Self {
            table: captured.read_from.clone(),
            columns: captured.columns.clone(),
            record_builder: Arc::new(RecordBuilder::of_columns(dialect, captured, &captured.columns)),
        }
    }

    /// Reads only the columns of each row's identity.
    pub fn of_identities(dialect: &dyn Dialect, captured: &CapturedTable) -> Self {
        let identity = captured.identity();
        let columns = Vec::from_iter(identity.iter().filter_map(|part| captured.read_from.column(&part.name)).cloned());
        let record_builder = Arc::new(RecordBuilder::of_columns(dialect, captured, &columns));
        Self { table: captured.read_from.clone(), columns, record_builder }
    }

    /// Describes the table or view that a staged row names in `ADB_REF_OBJECT`.
    pub fn named(dialect: &dyn Dialect, captured: &CapturedTable, table: Table) -> Result<Self> {
        selection::check_referred(&captured.table, &table, &captured.identity())?;
        let is_wanted = |column: &&Column| {
            captured.wants(&column.name)
                || captured.identity().iter().any(|part| part.name.eq_ignore_ascii_case(&column.name))
        };
        let columns: Vec<Column> = table.columns.iter().filter(is_wanted).cloned().collect();
        Ok(Self { record_builder: Arc::new(RecordBuilder::of_columns(dialect, captured, &columns)), table, columns })
    }

    /// Turns each of `changes`, which have the columns of `staged`, into an upsert of its row or a delete. If the rows
    /// outweigh `budget`, only the first changes are kept, but at least one. `is_by_value` says that triggers stage the
    /// table's other changes by value.
    pub async fn resolve(
        &self,
        session: &mut Session,
        captured: &CapturedTable,
        staged: &RecordBuilder,
        changes: &mut Vec<CapturedChange>,
        is_by_value: bool,
        budget: usize,
    ) -> Result<()> {
        for change in changes.iter_mut() {
            change.is_silent |= !change.is_selected && !staged.selects(&change.values);
            change.is_selected = true;
        }
        // Within one snapshot, a key that is staged twice reads the same.
        let mut seen = HashSet::new();
        for change in changes.iter_mut().filter(|change| !change.is_silent) {
            let is_passed_over_if_found = is_by_value && change.op == Op::Delete;
            let mut identity =
                format!("{:?}{}{is_passed_over_if_found}", change.subject, change.op == Op::Bypass).into_bytes();
            for value in staged.key_of(change).chain(staged.route_of(&change.values)) {
                value.write_identity(&mut identity);
            }
            change.is_silent = !seen.insert(identity);
        }
        let rows = self.find(session, staged, changes, budget).await?;
        changes.truncate(rows.len());
        for (change, row) in changes.iter_mut().zip(rows) {
            // The row has come since, and this image would overtake those that its triggers have staged.
            change.is_silent |= is_by_value && change.op == Op::Delete && row.is_some();
            change.op = match (&row, change.op) {
                (None, _) => Op::Delete,
                (Some(_), Op::Bypass) => Op::Bypass,
                (Some(_), _) => Op::Upsert,
            };
            change.is_silent |= row.is_none() && !captured.events().delete && !captured.events().update;
            match row {
                Some(row) => change.values = row,
                // An envelope's `before` is what the trigger staged.
                None if is_by_value && staged.row_schema == self.record_builder.row_schema => {}
                None => change.values = self.identity_only(staged, change),
            }
        }
        Ok(())
    }

    /// Returns the row of each change, if the filter selects it. Rows that outweigh `budget` cut the result short.
    async fn find(
        &self,
        session: &mut Session,
        staged: &RecordBuilder,
        changes: &[CapturedChange],
        budget: usize,
    ) -> Result<Vec<Option<Vec<Value>>>> {
        let key: Vec<Column> =
            self.record_builder.key_places.iter().map(|place| self.columns[*place].clone()).collect();
        let tuple = |change: &CapturedChange| -> Vec<Value> {
            let values = staged.key_of(change).chain(std::iter::repeat(&Value::Null)).zip(&key);
            values
                .map(
                    |(value, column)| {
                        if change.is_silent { Value::Null } else { coerce_for_join(session.dialect, value, column) }
                    },
                )
                .collect()
        };
        let tuples: Vec<Vec<Value>> = changes.iter().map(tuple).collect();
        let read = Matching { budget, ..Matching::all(&self.table, &key, &self.columns) };
        let found = select_matching(session, read, &slices(&tuples)).await?;

        let mut rows = vec![None; found.rows.last().filter(|_| found.cut).map_or(changes.len(), |(last, _)| last + 1)];
        for (index, row) in found.rows {
            // A row whose key has changed in letter case, or that has moved to another topic, is not this one.
            let change = &changes[index];
            let mut pairs = staged
                .key_of(change)
                .zip(&self.record_builder.key_places)
                .zip(&key)
                .filter(|(_, column)| column.is_loose);
            let is_same_key = pairs.all(|((value, place), _)| value.to_text() == row[*place].to_text());
            let is_same_route = staged.route_places.contains(&None)
                || staged
                    .route_of(&change.values)
                    .map(Value::to_text)
                    .eq(self.record_builder.route_of(&row).map(Value::to_text));
            if is_same_key && is_same_route && self.record_builder.selects(&row) {
                rows[index] = Some(row);
            }
        }
        Ok(rows)
    }

    /// Triggers stage a change to one of the filter's columns as a delete and an insert, and a target's children would go
    /// with that delete. So a delete is passed over if its row meets the filter now, and the next insert is an update.
    pub async fn rejoin_updates(
        &self,
        session: &mut Session,
        staged: &RecordBuilder,
        changes: &mut [CapturedChange],
        keeps_old_rows: bool,
    ) -> Result<()> {
        let is_published = |change: &CapturedChange| !change.is_silent && staged.selects(&change.values);
        let deletes = changes.iter().filter(|change| change.op == Op::Delete && is_published(change));
        let deletes = Vec::from_iter(deletes.cloned());
        if deletes.is_empty() {
            return Ok(());
        }
        let (mut found, mut old_rows) =
            (self.find(session, staged, &deletes, usize::MAX).await?.into_iter(), HashMap::new());
        for change in changes.iter_mut().filter(|change| is_published(change)) {
            if change.op == Op::Delete && found.next().flatten().is_some() {
                change.is_silent = true;
                old_rows.insert(staged.identity_of(change), change.values.clone());
            } else if change.op == Op::Insert
                && let Some(old_row) = old_rows.remove(&staged.identity_of(change))
            {
                change.op = Op::Update;
                if keeps_old_rows {
                    change.set_old_row(old_row);
                }
            }
        }
        Ok(())
    }

    fn identity_only(&self, staged: &RecordBuilder, change: &CapturedChange) -> Vec<Value> {
        let mut values = vec![Value::Null; self.columns.len()];
        let routes = staged
            .route_of(&change.values)
            .zip(&self.record_builder.route_places)
            .filter_map(|(value, place)| Some((value, (*place)?)));
        for (value, place) in routes.chain(staged.key_of(change).zip(self.record_builder.key_places.iter().copied())) {
            values[place] = retype(value.clone(), &self.columns[place].kind.ty);
        }
        values
    }
}
