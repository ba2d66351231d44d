//! Finds rows that a delete's cascade would take from the target, though the source has kept them.

use std::collections::{BTreeMap, BTreeSet};

use super::planned_rows::{PlannedRow, alike};
use crate::connector::Result;
use crate::record::Value;
use crate::sql::statement::rows::{self, Matching};
use crate::sql::{Column, Session, Table, TableName, coerce_for_join};

/// Returns one of `children` with a row that refers to a row in `deletes`, and is not in `deletes` itself.
pub async fn table_with_survivor(
    session: &mut Session,
    deletes: &[PlannedRow<'_>],
    children: &BTreeSet<TableName>,
) -> Result<Option<TableName>> {
    let mut doomed = BTreeMap::new();
    for group in alike(deletes, 0..deletes.len()) {
        let plan = &deletes[group[0]].0.root;
        let (_, keys) = doomed.entry(&plan.table.name).or_insert((plan, Vec::new()));
        keys.extend(group.iter().map(|index| &deletes[*index].1.values[..plan.key_len]));
    }
    for name in children {
        let Some(child) = session.describe(name).await? else { continue };
        let (key, doomed_keys) = match doomed.get(name) {
            Some((plan, keys)) => (plan.key(), stored(session, &child, plan.key(), plan.key(), keys).await?),
            None => (&[][..], Vec::new()),
        };
        let doomed_keys = BTreeSet::from_iter(doomed_keys.iter().map(|key| texts(key)));
        for reference in child.foreign_keys.iter().filter(|reference| reference.cascades) {
            let Some((parent, keys)) = doomed.get(&reference.parent) else { continue };
            let both =
                |(own, other): &(String, String)| child.column(own).cloned().zip(parent.table.column(other).cloned());
            let (own, referred): (Vec<Column>, Vec<Column>) = reference.columns.iter().filter_map(both).unzip();
            let mut values = stored(session, &parent.table, parent.key(), &referred, keys).await?;
            for (value, column) in values.iter_mut().flat_map(|row| row.iter_mut().zip(&own)) {
                *value = coerce_for_join(session.dialect, value, column);
            }
            let referring = stored(session, &child, &own, key, &rows::slices(&values)).await?;
            if referring.iter().any(|key| !doomed_keys.contains(&texts(key))) {
                return Ok(Some(name.clone()));
            }
        }
    }
    Ok(None)
}

async fn stored(
    session: &mut Session,
    table: &Table,
    on: &[Column],
    select: &[Column],
    tuples: &[&[Value]],
) -> Result<Vec<Vec<Value>>> {
    let found = rows::select_matching(session, Matching::all(table, on, select), tuples).await?;
    Ok(found.rows.into_iter().map(|(_, row)| row).collect())
}

fn texts(key: &[Value]) -> Vec<String> {
    key.iter().map(|value| value.to_text().to_string()).collect()
}
