//! Writes a batch of changes with a few set-based statements, to the same effect as one by one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use xxhash_rust::xxh3::xxh3_128;

use super::change::{Action, Change, Image};
use super::plan::{ChildPlan, Plan, TablePlan};
use super::settings::InsertMode;
use crate::connector::Result;
use crate::record::Value;
use crate::sql::rows::{self, Matching};
use crate::sql::{Column, Dialect, OnConflict, Session, fit_for_join};

type Entry<'a> = (&'a Arc<Plan>, &'a Image);

/// Changes whose order among themselves does not matter, once the deletes have gone first.
#[derive(Default)]
struct Round<'a> {
    deletes: Vec<Entry<'a>>,
    /// None where a later change has taken the write's place.
    writes: Vec<Option<Entry<'a>>>,
    /// For each key, the index of its write if it has one.
    keys: HashMap<u128, Option<usize>>,
    /// Whether a write may move a row out of the way of a later delete's cascade.
    must_precede_deletes: bool,
}

pub async fn apply(session: &mut Session, mode: InsertMode, changes: &[Change]) -> Result<()> {
    let mut round = Round::default();
    round.keys.reserve(changes.len());
    let mut scratch = Vec::new();
    for change in changes {
        let (Some(plan), Action::Write(image) | Action::Delete(image)) = (&change.plan, &change.action) else {
            continue;
        };
        let is_delete = matches!(change.action, Action::Delete(_));
        if is_delete && round.must_precede_deletes {
            std::mem::take(&mut round).run(session, mode).await?;
        }
        if plan.key_len > 0 {
            let table = &plan.root.table.name;
            scratch.extend(table.schema.iter().flat_map(|schema| schema.bytes()).chain([0]).chain(table.name.bytes()));
            let key = identity(&mut scratch, &image.values[..plan.key_len]);
            if let Some(Some(earlier)) = round.keys.get(&key).copied() {
                let replaces = |(earlier_plan, _): Entry| {
                    is_delete || Arc::ptr_eq(earlier_plan, plan) && says_everything(&plan.root, image)
                };
                if mode == InsertMode::Upsert && round.writes[earlier].is_some_and(replaces) {
                    round.writes[earlier] = None;
                } else {
                    std::mem::take(&mut round).run(session, mode).await?;
                }
            }
            round.keys.insert(key, (!is_delete).then_some(round.writes.len()));
        }
        round.must_precede_deletes |= !is_delete && plan.root.is_reached_by_cascades(None);
        if is_delete { round.deletes.push((plan, image)) } else { round.writes.push(Some((plan, image))) }
    }
    round.run(session, mode).await
}

/// Whether the image leaves none of the children alone that its plan can write.
fn says_everything(plan: &TablePlan, image: &Image) -> bool {
    let mut children = plan.children.iter().zip(&image.children).filter(|(child, _)| child.field.is_some());
    children
        .all(|(child, rows)| rows.as_ref().is_some_and(|rows| rows.iter().all(|row| says_everything(&child.plan, row))))
}

impl Round<'_> {
    async fn run(self, session: &mut Session, mode: InsertMode) -> Result<()> {
        for (plan, mut images) in by_plan(self.deletes) {
            // When `A1` becomes `a1`, the new row may arrive first, and the old key's tombstone must not take it.
            let mut is_another_row =
                rows::loose_matches(session, &plan.root.table, &plan.root.columns, &values_of(&images))
                    .await?
                    .into_iter();
            images.retain(|_| is_another_row.next() != Some(true));
            clear_children(session, plan, &images, true).await?;
            rows::delete(session, &plan.root.table, &plan.root.columns, &values_of(&images)).await?;
        }
        for (plan, images) in by_plan(self.writes.into_iter().flatten()) {
            let TablePlan { table, columns, .. } = &plan.root;
            if mode == InsertMode::Upsert {
                clear_children(session, plan, &images, false).await?;
                rows::upsert(session, table, columns, plan.key_len, &values_of(&images)).await?;
            } else {
                rows::insert(session, table, columns, &values_of(&images), OnConflict::Fail).await?;
            }
            insert_children(session, &plan.root, &images).await?;
        }
        Ok(())
    }
}

fn by_plan<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> Vec<(&'a Plan, Vec<&'a Image>)> {
    let mut groups: Vec<(&Plan, Vec<&Image>)> = Vec::new();
    for (plan, image) in entries {
        match groups.iter_mut().find(|(other, _)| std::ptr::eq(*other, &**plan)) {
            Some((_, images)) => images.push(image),
            None => groups.push((plan, vec![image])),
        }
    }
    groups
}

fn values_of<'a>(images: &[&'a Image]) -> Vec<&'a [Value]> {
    images.iter().map(|image| image.values.as_slice()).collect()
}

/// Deletes the descendants that `parents` replace, or all of them if the parents are being deleted.
async fn clear_children(session: &mut Session, plan: &Plan, parents: &[&Image], deleting: bool) -> Result<()> {
    for (index, child) in plan.root.children.iter().enumerate() {
        let parents: Vec<&Image> =
            parents.iter().copied().filter(|parent| deleting || parent.children[index].is_some()).collect();
        let mut tuples: Vec<Vec<Value>> =
            parents.iter().filter_map(|parent| join_tuple(session.dialect, child, parent)).collect();
        // Where the join is not on the key, the old children hang on what the target's row says now.
        if !child.parent_places.as_ref().is_some_and(|places| places.iter().all(|place| *place < plan.key_len)) {
            let stored =
                stored_tuples(session, &plan.root, &plan.root.columns[..plan.key_len], &values_of(&parents), child)
                    .await?;
            tuples.extend(if deleting { of_no_other_parent(session, plan, child, stored).await? } else { stored });
        }
        clear(session, child, tuples, (!deleting).then(|| rows_of(&parents, index))).await?;
    }
    Ok(())
}

/// When a parent's key changes, its new row may be there already, and the children are now that row's.
/// `tuples` has one entry for each parent that is being deleted.
async fn of_no_other_parent(
    session: &mut Session,
    plan: &Plan,
    child: &ChildPlan,
    tuples: Vec<Vec<Value>>,
) -> Result<Vec<Vec<Value>>> {
    let refit = |tuple: &Vec<Value>| {
        tuple
            .iter()
            .zip(&child.parent_columns)
            .map(|(value, column)| fit_for_join(session.dialect, value, column))
            .collect()
    };
    let as_parents: Vec<Vec<Value>> = tuples.iter().map(refit).collect();
    let read = Matching { lock: true, ..Matching::all(&plan.root.table, &child.parent_columns, &[]) };
    let mut parents = vec![0; tuples.len()];
    rows::select_matching(session, read, &as_parents.iter().map(Vec::as_slice).collect::<Vec<_>>())
        .await?
        .rows
        .iter()
        .for_each(|(index, _)| parents[*index] += 1);
    let (mut leaving, mut scratch) = (HashMap::new(), Vec::new());
    tuples.iter().for_each(|tuple| *leaving.entry(identity(&mut scratch, tuple)).or_insert(0) += 1);
    Ok(tuples
        .into_iter()
        .zip(parents)
        .filter(|(tuple, parents)| *parents <= leaving[&identity(&mut scratch, tuple)])
        .map(|(tuple, _)| tuple)
        .collect())
}

/// Deletes the rows that join to `tuples`, deepest first. `coming` are the rows that will take their place.
fn clear<'a>(
    session: &'a mut Session,
    child: &'a ChildPlan,
    tuples: Vec<Vec<Value>>,
    coming: Option<Vec<&'a Image>>,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let tuples: Vec<&[Value]> = tuples.iter().map(Vec::as_slice).collect();
        for (index, below) in
            child.plan.children.iter().enumerate().filter(|(_, below)| coming.is_none() || below.field.is_some())
        {
            let mut theirs = stored_tuples(session, &child.plan, &child.own_columns, &tuples, below).await?;
            let mut kept = HashSet::new();
            for row in coming.iter().flatten() {
                match (join_tuple(session.dialect, below, row), &row.children[index]) {
                    (Some(tuple), Some(_)) => theirs.push(tuple),
                    (Some(tuple), None) => drop(kept.insert(identity(&mut Vec::new(), &tuple))),
                    (None, _) => {}
                }
            }
            let mut scratch = Vec::new();
            theirs.retain(|tuple| kept.insert(identity(&mut scratch, tuple)));
            clear(session, below, theirs, coming.as_ref().map(|rows| rows_of(rows, index))).await?;
        }
        rows::delete(session, &child.plan.table, &child.own_columns, &tuples).await.map(drop)
    })
}

/// The values that `child` joins to, read from the rows of `parent` that match `tuples`.
async fn stored_tuples(
    session: &mut Session,
    parent: &TablePlan,
    on: &[Column],
    tuples: &[&[Value]],
    child: &ChildPlan,
) -> Result<Vec<Vec<Value>>> {
    let found = rows::select_matching(session, Matching::all(&parent.table, on, &child.parent_columns), tuples).await?;
    Ok(found.rows.iter().map(|(_, values)| fitted(session.dialect, child, values.iter())).collect())
}

fn join_tuple(dialect: &dyn Dialect, child: &ChildPlan, parent: &Image) -> Option<Vec<Value>> {
    Some(fitted(dialect, child, child.parent_places.as_ref()?.iter().map(|place| &parent.values[*place])))
}

fn fitted<'a>(dialect: &dyn Dialect, child: &ChildPlan, values: impl Iterator<Item = &'a Value>) -> Vec<Value> {
    values.zip(&child.own_columns).map(|(value, column)| fit_for_join(dialect, value, column)).collect()
}

fn rows_of<'a>(parents: &[&'a Image], child: usize) -> Vec<&'a Image> {
    parents.iter().flat_map(|parent| parent.children[child].iter().flatten()).collect()
}

fn insert_children<'a>(
    session: &'a mut Session,
    plan: &'a TablePlan,
    parents: &'a [&'a Image],
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        for (index, child) in plan.children.iter().enumerate() {
            // Parents with the same join values share their children, and the last has the newest.
            let (mut seen, mut scratch) = (HashSet::new(), Vec::new());
            let mut is_last = |parent: &&Image| {
                seen.insert(identity(
                    &mut scratch,
                    child.parent_places.iter().flatten().map(|place| &parent.values[*place]),
                ))
            };
            let mut parents: Vec<&Image> = parents
                .iter()
                .rev()
                .copied()
                .filter(|parent| parent.children[index].is_some() && is_last(parent))
                .collect();
            parents.reverse();
            let images = rows_of(&parents, index);
            rows::insert(session, &child.plan.table, &child.plan.columns, &values_of(&images), OnConflict::Fail)
                .await?;
            insert_children(session, &child.plan, &images).await?;
        }
        Ok(())
    })
}

/// A digest of `values` and of what `scratch` holds already. It leaves `scratch` empty.
fn identity<'a>(scratch: &mut Vec<u8>, values: impl IntoIterator<Item = &'a Value>) -> u128 {
    values.into_iter().for_each(|value| value.write_identity(scratch));
    let digest = xxh3_128(scratch);
    scratch.clear();
    digest
}
