//! Reads what the log lacks from the tables: the rows of references, the parents of watched children, and children.

use std::sync::Arc;

use super::follower::{Follower, Pending};
use crate::connector::Result;
use crate::record::{Op, Value};
use crate::source::table::feed::Successor;
use crate::source::table::record_builder::{CapturedChange, RecordBuilder};
use crate::source::table::selection::CapturedTable;
use crate::sql::statement::rows::{Matching, select_matching, slices};
use crate::sql::{RowId, Session, TableKind, coerce_for_join};

/// A change with all its values, and the builder of its record.
pub type Whole = (Arc<RecordBuilder>, CapturedChange);

/// Starts a transaction in which a table's rows and their children are of one moment.
pub async fn begin_snapshot(session: &mut Session, captured: &CapturedTable) -> Result<()> {
    let read = captured.descendants().into_iter().chain([&captured.read_from]);
    let lockable = Vec::from_iter(read.filter(|table| table.kind != TableKind::Other).map(|table| &table.name));
    session.script(&session.dialect.begin_snapshot(&lockable)).await
}

/// Completes one table's changes, in their order, and takes their weight from `budget`. Returns `None` if that runs out.
pub async fn complete(
    session: &mut Session,
    follower: &Follower,
    successor: &mut Option<Box<dyn Successor>>,
    all: Vec<Pending>,
    budget: &mut usize,
) -> Result<Option<Vec<Whole>>> {
    begin_snapshot(session, &follower.captured).await?;
    let found = read(session, follower, all, *budget).await?;
    session.commit().await?;
    let Some((mut whole, reread)) = found else { return Ok(None) };
    // A row that has changed since the cut would overtake its staged changes, which publish it in any case.
    if let Some(successor) = successor.as_mut().filter(|_| follower.cut.is_some() && !reread.is_empty()) {
        let identity = |(record_builder, change): &Whole| record_builder.identity_of(change);
        let rows = reread.iter().map(|place| identity(&whole[*place])).collect();
        let taken = successor.take_over(session, &follower.captured.table.name, rows).await?;
        for place in reread {
            whole[place].1.is_silent |= taken.contains(&identity(&whole[place]));
        }
    }
    *budget = budget.saturating_sub(whole.iter().map(|(_, change)| Value::total_weight(&change.values)).sum());
    Ok(Some(whole))
}

/// Returns the changes, and the places of those whose rows it has read from the table.
async fn read(
    session: &mut Session,
    follower: &Follower,
    all: Vec<Pending>,
    budget: usize,
) -> Result<Option<(Vec<Whole>, Vec<usize>)>> {
    let Follower { captured, referred, identity_builder, .. } = follower;
    // A reference leaves its place empty until its row has been read.
    let (mut places, mut references): (Vec<Option<Whole>>, _) = (Vec::new(), Vec::new());
    let mut joins = vec![Vec::new(); captured.watched_paths().len()];
    for pending in all {
        match pending {
            Pending::Row(record_builder, change) => places.push(Some((record_builder, change))),
            Pending::Reference(change) => {
                places.push(None);
                references.push(change);
            }
            Pending::Child(child, values, id) => joins[child].push((values, id)),
            Pending::Gap(_) => {}
        }
    }
    for (child, joins) in joins.into_iter().enumerate() {
        for (identity, id) in rows_above(session, follower, child, joins).await? {
            places.push(None);
            references.push(CapturedChange { id: Some(id), ..CapturedChange::new(Op::Upsert, identity) });
        }
    }
    let count = references.len();
    referred.resolve(session, captured, identity_builder, &mut references, false, budget).await?;
    if references.len() < count {
        return Ok(None);
    }
    let reread = (0..places.len()).filter(|place| places[*place].is_none()).collect();
    let mut rows = references.into_iter().map(|change| (referred.record_builder.clone(), change));
    let mut in_order = places.into_iter().filter_map(|place| place.or_else(|| rows.next())).peekable();
    let mut whole = Vec::new();
    while let Some((record_builder, first)) = in_order.next() {
        let mut run = vec![first];
        while let Some((_, change)) = in_order.next_if(|(next, _)| Arc::ptr_eq(next, &record_builder)) {
            run.push(change);
        }
        let count = run.len();
        record_builder.attach_children(session, captured, &mut run, budget).await?;
        if run.len() < count {
            return Ok(None);
        }
        whole.extend(run.into_iter().map(|change| (record_builder.clone(), change)));
    }
    Ok(Some((whole, reread)))
}

/// Follows the joins of a watched child upwards, and returns the identities of the published rows that they lead to.
async fn rows_above(
    session: &mut Session,
    Follower { captured, .. }: &Follower,
    child: usize,
    mut found: Vec<(Vec<Value>, RowId)>,
) -> Result<Vec<(Vec<Value>, RowId)>> {
    let (path, identity) = (&captured.watched_paths()[child], captured.identity());
    for (level, link) in path.iter().enumerate() {
        found.dedup_by(|(one, _), (other, _)| one == other);
        let (table, wanted) = match path.get(level + 1) {
            Some(above) => (&above.table, &above.own_columns),
            None => (&captured.read_from, &identity),
        };
        let fit = |(values, _): &(Vec<Value>, RowId)| -> Vec<Value> {
            values
                .iter()
                .zip(&link.parent_columns)
                .map(|(value, column)| coerce_for_join(session.dialect, value, column))
                .collect()
        };
        let tuples = Vec::from_iter(found.iter().map(fit));
        let matches =
            select_matching(session, Matching::all(table, &link.parent_columns, wanted), &slices(&tuples)).await?;
        found = matches.rows.into_iter().map(|(index, values)| (values, found[index].1)).collect();
    }
    Ok(found)
}
