//! Inserts new rows that refer to each other, first without those references that may be null.
//!
//! The caller must then write every one of the rows, or roll back.

use std::collections::BTreeSet;

use super::planned_rows::{PlannedRow, alike};
use crate::connector::{ErrorClass, Result};
use crate::record::Value;
use crate::sink::mapping::plan::TablePlan;
use crate::sql::statement::rows::{self, Matching};
use crate::sql::{OnConflict, Opcode, Session, TableName};

/// Inserts as many as it can of the missing rows whose tables lie on a cycle of foreign keys. A savepoint must be set.
pub async fn insert_without_references(session: &mut Session, entries: &[PlannedRow<'_>]) -> Result<()> {
    let groups = alike(entries, (0..entries.len()).filter(|index| entries[*index].1.op == Opcode::Upsert));
    let plans = Vec::from_iter(groups.iter().map(|group| &entries[group[0]].0.root));
    let mut missing = Vec::new();
    for (plan, group) in plans.iter().zip(&groups).filter(|(plan, _)| plan.needs_parents && is_on_a_cycle(plan, &plans))
    {
        let keys = Vec::from_iter(group.iter().map(|index| &entries[*index].1.values[..plan.key_len]));
        let found = rows::select_matching(session, Matching::all(&plan.table, plan.key(), &[]), &keys).await?;
        let found = BTreeSet::from_iter(found.rows.iter().map(|(place, _)| group[*place]));
        let new = group.iter().filter(|index| !found.contains(index));
        missing.push((*plan, Vec::from_iter(new.map(|index| without_references(plan, &entries[*index].1.values)))));
    }
    missing.retain(|(_, new)| !new.is_empty());
    // A table whose references cannot be null has to come after its parent.
    loop {
        let count = missing.len();
        for (plan, new) in std::mem::take(&mut missing) {
            if !try_insert(session, plan, &new).await? {
                missing.push((plan, new));
            }
        }
        if missing.len() == count {
            return Ok(());
        }
    }
}

async fn try_insert(session: &mut Session, plan: &TablePlan, new: &[Vec<Value>]) -> Result<bool> {
    session.savepoint(true).await?;
    match rows::insert(session, &plan.table, &plan.columns, &rows::slices(new), OnConflict::Fail).await {
        Err(error) if error.class() != ErrorClass::Transient => session.rollback_to_savepoint().await.map(|()| false),
        outcome => outcome.map(|()| true),
    }
}

fn is_on_a_cycle(plan: &TablePlan, all: &[&TablePlan]) -> bool {
    let (mut waiting, mut reached) = (vec![plan], BTreeSet::<&TableName>::new());
    while let Some(next) = waiting.pop() {
        for key in next.table.foreign_keys.iter().filter(|key| reached.insert(&key.parent)) {
            waiting.extend(all.iter().find(|other| other.table.name == key.parent));
        }
    }
    reached.contains(&plan.table.name)
}

fn without_references(plan: &TablePlan, values: &[Value]) -> Vec<Value> {
    let referring = Vec::from_iter(plan.table.foreign_keys.iter().flat_map(|key| &key.columns).map(|(own, _)| own));
    let mut values = values.to_vec();
    for (value, column) in values.iter_mut().zip(&plan.columns).skip(plan.key_len) {
        if column.nullable && referring.contains(&&column.name) {
            *value = Value::Null;
        }
    }
    values
}
