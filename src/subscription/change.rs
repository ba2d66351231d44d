//! A record, made ready for its tables.

use std::sync::Arc;

use super::plan::{Plan, Source, TablePlan};
use super::planner::Planned;
use crate::connector::{Decoded, Error, Fault, SinkRecord};
use crate::record::Value;
use crate::sql::{Dialect, fit};

/// A row's values in the order of its plan's columns, and the rows of each of its plan's children.
pub struct Image {
    pub values: Vec<Value>,
    /// None leaves those children alone.
    pub children: Vec<Option<Vec<Image>>>,
}

pub enum Action {
    Write(Image),
    /// The image has only the key.
    Delete(Image),
    Skip,
    DeadLetter(Error),
}

pub struct Change {
    /// Its decoded form has been moved into the action.
    pub record: SinkRecord,
    pub plan: Option<Arc<Plan>>,
    pub action: Action,
}

impl Change {
    pub fn prepare(dialect: &dyn Dialect, mut record: SinkRecord, planned: Planned) -> Self {
        let decoded = std::mem::replace(&mut record.decoded, Ok(Decoded::default()));
        let (plan, action) = match (decoded, planned) {
            (Err(error), _) | (_, Err(error)) => (None, Action::DeadLetter(error)),
            (_, Ok(None)) => (None, Action::Skip),
            (Ok(decoded), Ok(Some(plan))) => {
                let action = action(dialect, &plan, decoded);
                (Some(plan), action.unwrap_or_else(|reason| Action::DeadLetter(Fault::BadValue.error(reason))))
            }
        };
        Self { record, plan, action }
    }

    pub fn touches_rows(&self) -> bool {
        matches!(self.action, Action::Write(_) | Action::Delete(_))
    }
}

fn action(dialect: &dyn Dialect, plan: &Plan, Decoded { mut key, value, .. }: Decoded) -> Result<Action, String> {
    let (make, fields): (fn(Image) -> Action, _) = match value {
        Value::Row(row) => (Action::Write, row.values),
        _ => (Action::Delete, Vec::new()),
    };
    let image = image(dialect, &plan.root, &mut key, fields, &[])?;
    match image.values[..plan.key_len].iter().position(Value::is_null) {
        Some(place) => {
            Err(format!("the key column {:?} is null, so the record names no row", plan.root.columns[place].name))
        }
        None => Ok(make(image)),
    }
}

fn image(
    dialect: &dyn Dialect,
    plan: &TablePlan,
    key: &mut Value,
    mut fields: Vec<Value>,
    parent: &[Value],
) -> Result<Image, String> {
    let take = |values: &mut [Value], place: usize| values.get_mut(place).map(std::mem::take).unwrap_or_default();
    let mut values = Vec::with_capacity(plan.columns.len());
    for (column, (source, ty)) in plan.columns.iter().zip(&plan.sources) {
        let value = match (*source, &mut *key) {
            (Source::KeyField(place), Value::Row(key)) => take(&mut key.values, place),
            (Source::KeyField(_) | Source::WholeKey, key) => std::mem::take(key),
            (Source::Field(place), _) => take(&mut fields, place),
            (Source::Parent(place), _) => parent[place].clone(),
        };
        values.push(fit(dialect, value, ty, column).map_err(|reason| format!("{}: {reason}", plan.table.name))?);
    }
    let mut children = Vec::with_capacity(plan.children.len());
    for child in &plan.children {
        let each = |item| match item {
            Value::Row(row) => image(dialect, &child.plan, key, row.values, &values),
            _ => Err(format!("an item of {:?} is not a record", child.alias)),
        };
        children.push(match child.field.map(|place| take(&mut fields, place)) {
            Some(Value::Array(items)) => Some(items.into_iter().map(each).collect::<Result<_, _>>()?),
            _ => None,
        });
    }
    Ok(Image { values, children })
}
