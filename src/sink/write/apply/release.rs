//! Makes rows let go of their old children and unique values, for keys that block each other in a cycle.
//!
//! The caller must then write every one of the rows, or roll back.

use super::children::clear_children;
use super::planned_rows::{PlannedRow, alike, digest_of, values_of};
use crate::connector::Result;
use crate::record::{Type, Value};
use crate::sink::mapping::change::Image;
use crate::sink::mapping::plan::TablePlan;
use crate::sql::statement::rows;
use crate::sql::statement::rows::Matching;
use crate::sql::{Column, Opcode, Session, coerce_for_join, coerce_for_write};

/// Frees the old children and unique values of these rows. No two entries may have the same key.
pub async fn release(session: &mut Session, entries: &[PlannedRow<'_>]) -> Result<()> {
    let is_rewrite = |index: &usize| matches!(entries[*index].1.op, Opcode::Update | Opcode::Upsert | Opcode::Bypass);
    for group in alike(entries, (0..entries.len()).filter(is_rewrite)) {
        let (plan, op) = (&entries[group[0]].0.root, entries[group[0]].1.op);
        let images: Vec<&Image> = group.iter().map(|index| entries[*index].1).collect();
        let whole: Vec<&Image> = images.iter().copied().filter(|image| !image.is_itemized).collect();
        clear_children(session, plan, &whole, false).await?;
        for unique in plan.table.unique_keys.iter().filter(|_| op != Opcode::Bypass) {
            let is_in_it = |place: &usize| unique.columns.contains(&plan.columns[*place].name);
            let places: Vec<usize> = (plan.key_len..plan.columns.len()).filter(is_in_it).collect();
            release_values(session, plan, &places, &images).await?;
        }
    }
    Ok(())
}

/// Gives rows a spare value in one unique key, whose written columns are at `places`. Only rows whose values there
/// change are touched.
async fn release_values(session: &mut Session, plan: &TablePlan, places: &[usize], images: &[&Image]) -> Result<()> {
    let unique: Vec<Column> = places.iter().map(|place| plan.columns[*place].clone()).collect();
    // The version must stay, or the change itself would be taken for an old one.
    let free = || places.iter().filter(|place| plan.version != Some(**place)).map(|place| &plan.columns[*place]);
    let Some(column) = column_for_spares(plan, free()) else { return Ok(()) };
    let stored =
        rows::select_matching(session, Matching::all(&plan.table, plan.key(), &unique), &values_of(images)).await?;
    let (dialect, mut scratch) = (session.dialect, Vec::new());
    let mut changes = |(index, old): &&(usize, Vec<Value>)| {
        let old: Vec<Value> =
            old.iter().zip(&unique).map(|(value, column)| coerce_for_join(dialect, value, column)).collect();
        digest_of(&mut scratch, &old)
            != digest_of(&mut scratch, places.iter().map(|place| &images[*index].values[*place]))
    };
    let changing: Vec<&Image> =
        stored.rows.iter().filter(|row| changes(row)).map(|(index, _)| images[*index]).collect();
    let coming =
        images.iter().flat_map(|image| places.iter().filter_map(|place| image.values[*place].as_whole_number()));
    give_spares(session, plan, column, &changing, coming.max()).await
}

/// Frees all the unique values of rows that are about to be deleted, besides their keys.
pub async fn release_all_values(session: &mut Session, entries: &[PlannedRow<'_>]) -> Result<()> {
    for group in alike(entries, 0..entries.len()) {
        let (plan, images) = (&entries[group[0]].0.root, Vec::from_iter(group.iter().map(|index| entries[*index].1)));
        // A key that has changed only in letter case still matches its row, which stays.
        let stays = rows::loose_matches(session, &plan.table, plan.key(), &values_of(&images)).await?;
        let images = Vec::from_iter(images.into_iter().zip(stays).filter(|(_, stays)| !stays).map(|(image, _)| image));
        for unique in &plan.table.unique_keys {
            let columns = unique.columns.iter().filter_map(|name| plan.table.column(name));
            let free = columns.filter(|column| !column.computed && !plan.key().contains(column));
            if let Some(column) = column_for_spares(plan, free) {
                give_spares(session, plan, column, &images, None).await?;
            }
        }
    }
    Ok(())
}

fn refers(plan: &TablePlan, column: &Column) -> bool {
    plan.table.foreign_keys.iter().any(|key| key.columns.iter().any(|(own, _)| *own == column.name))
}

/// Null comes last, since a reference that follows a value to null cannot follow it back.
fn column_for_spares<'a>(plan: &TablePlan, mut free: impl Iterator<Item = &'a Column> + Clone) -> Option<&'a Column> {
    free.clone()
        .find(|column| has_spares(column) && !refers(plan, column))
        .or_else(|| free.find(|column| column.nullable))
}

async fn give_spares(
    session: &mut Session,
    plan: &TablePlan,
    column: &Column,
    images: &[&Image],
    coming: Option<i64>,
) -> Result<()> {
    let (dialect, takes_spares) = (session.dialect, has_spares(column) && !refers(plan, column));
    let mut spares = SpareValues::above(session, plan, column, coming).await?;
    let released: Vec<Vec<Value>> = images
        .iter()
        .filter_map(|image| {
            let spare = if takes_spares { spares.next(column) } else { Value::Null };
            let spare = coerce_for_write(dialect, spare, &column.kind.ty, column).ok()?;
            Some(image.values[..plan.key_len].iter().cloned().chain([spare]).collect())
        })
        .collect();
    let columns = [plan.key(), std::slice::from_ref(column)].concat();
    rows::update(session, &plan.table, &columns, plan.key_len, &rows::slices(&released)).await
}

fn has_spares(column: &Column) -> bool {
    column.is_exact_number() || matches!(column.kind.ty, Type::Text | Type::Bytes | Type::Uuid | Type::Any)
}

/// Values that no row has or is about to get: higher numbers, or random text.
struct SpareValues(i64);

impl SpareValues {
    async fn above(session: &mut Session, plan: &TablePlan, column: &Column, coming: Option<i64>) -> Result<Self> {
        if !column.is_exact_number() {
            return Ok(Self(0));
        }
        let highest = rows::last_number(session, &plan.table, column, false).await?;
        Ok(Self(highest.max(coming).unwrap_or(0)))
    }

    fn next(&mut self, column: &Column) -> Value {
        self.0 = self.0.saturating_add(1);
        let random = uuid::Uuid::new_v4();
        match column.kind.ty {
            _ if column.is_exact_number() => Value::Int(self.0),
            Type::Uuid => random.to_string().into(),
            _ => {
                let length = column.kind.length.map_or(32, |length| length.min(32) as usize);
                random.simple().to_string()[32 - length..].into()
            }
        }
    }
}
