//! Turns rows of one column list into records.

use std::sync::Arc;

use super::children::{self, ChildTable};
use super::selection::Selected;
use crate::connector::Result;
use crate::record::{Field, Op, Origin, Record, Row, Schema, Value};
use crate::sql::{ColumnType, Dialect, Session};

/// Only key fields are required, so that adding or dropping a column keeps a schema compatible.
pub fn column_field(dialect: &dyn Dialect, name: &str, kind: &ColumnType, place_in_key: Option<usize>) -> Field {
    let origin = Origin {
        dialect: dialect.name().to_owned(),
        sql_type: kind.sql.clone(),
        length: kind.length,
        key_position: place_in_key.map(|place| place as u32),
    };
    Field { origin: Some(origin), ..Field::new(name, kind.ty.clone(), place_in_key.is_none()) }
}

/// A change on its way to becoming a record. A delete has only its key's values; the rest are null.
#[derive(Debug)]
pub struct Change {
    pub op: Op,
    pub values: Vec<Value>,
    /// The row as it was, where one staged row stands for a changed key.
    pub replaces: Option<Vec<Value>>,
}

impl Change {
    pub fn new(op: Op, values: Vec<Value>) -> Self {
        Self { op, values, replaces: None }
    }
}

/// The schemas of the records made from one list of columns.
pub struct Form {
    key_schema: Arc<Schema>,
    value_schema: Arc<Schema>,
    key_places: Vec<usize>,
    width: usize,
}

impl Form {
    /// `key_places` are indexes into `columns`.
    pub fn new(
        dialect: &dyn Dialect,
        selected: &Selected,
        columns: &[(&str, &ColumnType)],
        key_places: Vec<usize>,
    ) -> Self {
        let field = |(place, (name, kind)): (usize, &(&str, &ColumnType))| {
            column_field(dialect, name, kind, key_places.iter().position(|key| *key == place))
        };
        let fields: Vec<Field> =
            columns.iter().enumerate().map(field).chain(selected.children.iter().map(ChildTable::field)).collect();
        let key_fields = key_places.iter().map(|place| fields[*place].clone()).collect();
        let schema = |side: &str, fields| Arc::new(Schema { name: format!("{}.{side}", selected.table.name), fields });
        Self {
            key_schema: schema("Key", key_fields),
            value_schema: schema("Value", fields),
            key_places,
            width: columns.len(),
        }
    }

    pub fn key_places(&self) -> &[usize] {
        &self.key_places
    }

    /// Reads the children of `changes`. If they outweigh `budget`, only the first changes are kept, but at least one.
    pub async fn attach_children(
        &self,
        session: &mut Session,
        selected: &Selected,
        changes: &mut Vec<Change>,
        budget: usize,
    ) -> Result<()> {
        while !selected.children.is_empty() {
            let mut budget = if changes.len() > 1 { budget } else { usize::MAX };
            let parents =
                changes.iter_mut().filter(|change| change.op != Op::Delete).map(|change| &mut change.values).collect();
            if children::attach(session, &selected.children, &self.value_schema, parents, &mut budget).await? {
                break;
            }
            changes.truncate(changes.len() / 2);
            changes.iter_mut().for_each(|change| change.values.truncate(self.width));
        }
        Ok(())
    }

    pub fn records(
        &self,
        topic: &Arc<str>,
        Change { op, values, replaces }: Change,
    ) -> impl Iterator<Item = Record> + use<> {
        replaces
            .map(|before| self.record(topic, Op::Delete, before))
            .into_iter()
            .chain([self.record(topic, op, values)])
    }

    fn record(&self, topic: &Arc<str>, op: Op, mut values: Vec<Value>) -> Record {
        for place in &self.key_places {
            // A user key, and SQLite's primary key, can hold null. The field is required, so it travels verbatim.
            if values[*place].is_null() {
                values[*place] = Value::verbatim(Value::Null, Value::Null);
            }
        }
        let key = match self.key_places[..] {
            [] => Value::Null,
            _ => Value::Row(Row {
                schema: self.key_schema.clone(),
                values: self.key_places.iter().map(|place| values[*place].clone()).collect(),
            }),
        };
        let value =
            if op == Op::Delete { Value::Null } else { Value::Row(Row { schema: self.value_schema.clone(), values }) };
        Record { topic: topic.clone(), key, value, op }
    }
}
