//! Publishes the rows that existed before their triggers, in key order, without locking them.

use serde::{Deserialize, Serialize};

use super::draft::{Draft, Gauge};
use super::form::{Change, Form};
use super::mutex::{BackfillOrder, FieldPath};
use super::selection::Selected;
use crate::connector::Result;
use crate::record::verbatim::Stored;
use crate::record::{Op, Type, Value};
use crate::sql::{Column, Dialect, Session, Sql, fit, rows};

/// How far the backfill that the mutex table orders has come. It travels in the receipt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    id: String,
    at: Cursor,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Cursor {
    Start,
    After(Vec<Stored>),
    /// Rows with a null in their key cannot be compared, so they come last and are counted.
    NullKeys(i64),
    Done,
}

impl Progress {
    pub fn has_finished(&self, id: &str) -> bool {
        self.id == id && self.at == Cursor::Done
    }
}

pub struct Backfill {
    pub progress: Progress,
    only: Vec<FieldPath>,
    form: Form,
    /// The table's own key if it has one, since that has an index.
    order: Vec<Column>,
    gauge: Gauge,
}

impl Backfill {
    /// Nothing if there is nothing left to do.
    pub fn resume(
        dialect: &dyn Dialect,
        selected: &Selected,
        ordered: &BackfillOrder,
        stored: Option<&Progress>,
    ) -> Option<Self> {
        let progress = stored
            .filter(|stored| stored.id == ordered.id)
            .cloned()
            .unwrap_or(Progress { id: ordered.id.clone(), at: Cursor::Start });
        if !selected.config.settings.backfill || selected.key.is_empty() || progress.at == Cursor::Done {
            return None;
        }
        let own_key: Vec<Column> = selected.table.key().into_iter().cloned().collect();
        let columns: Vec<_> = selected.columns.iter().map(|column| (column.name.as_str(), &column.kind)).collect();
        let key_places =
            selected.key.iter().filter_map(|part| selected.columns.iter().position(|column| column == part)).collect();
        let form = Form::new(dialect, selected, &columns, key_places);
        let order = if own_key.is_empty() { selected.key.clone() } else { own_key };
        Some(Self { progress, only: ordered.only.clone(), form, order, gauge: Gauge::default() })
    }

    pub fn is_done(&self) -> bool {
        self.progress.at == Cursor::Done
    }

    /// Reads one chunk. The caller's snapshot has no staged row left, so this image overtakes none.
    pub async fn read_chunk(&mut self, session: &mut Session, selected: &Selected, draft: &mut Draft) -> Result<()> {
        let wanted = draft.rows_wanted(&self.gauge);
        let found = session.query_up_to(self.statement(session, selected, wanted), draft.bytes_left()).await?;
        let (count, is_last) = (found.rows.len(), found.rows.len() < wanted && !found.cut);
        let mut cursors = Vec::with_capacity(count);
        let mut changes = Vec::with_capacity(count);
        for mut values in found.rows {
            cursors.push(values.split_off(selected.columns.len()));
            rows::conform(session, &mut values, &selected.columns)?;
            changes.push(Change::new(Op::Read, values));
        }
        self.form
            .attach_children(session, selected, &mut changes, draft.bytes_left().saturating_sub(found.weight))
            .await?;

        self.progress.at = match &self.progress.at {
            Cursor::NullKeys(_) if is_last && changes.len() == count => Cursor::Done,
            Cursor::NullKeys(passed) => Cursor::NullKeys(passed + changes.len() as i64),
            _ if is_last && changes.len() == count => match self.order.iter().any(|column| column.nullable) {
                true => Cursor::NullKeys(0),
                false => Cursor::Done,
            },
            _ => Cursor::After(cursors[changes.len() - 1].iter().map(Stored::from).collect()),
        };
        let records = changes.into_iter().flat_map(|change| self.form.records(&selected.topic, change));
        draft.extend(
            records
                .filter(|record| self.only.is_empty() || self.only.iter().any(|path| has_value(&record.value, path))),
            &mut self.gauge,
        );
        Ok(())
    }

    fn statement(&self, session: &Session, selected: &Selected, limit: usize) -> Sql {
        let dialect = session.dialect;
        let mut sql = session.sql("SELECT ");
        sql.list(", ", selected.columns.iter().chain(&self.order), |sql, column| sql.read(&column.name, &column.kind));
        sql.push(" FROM ").rows_of(&selected.table).push(" WHERE ");
        let (negation, offset) =
            if let Cursor::NullKeys(passed) = self.progress.at { ("NOT ", passed) } else { ("", 0) };
        sql.push(negation)
            .push("(")
            .list(" AND ", &self.order, |sql, column| sql.push("t.").name(&column.name).push(" IS NOT NULL"))
            .push(")");
        // If the key's type has changed so that the cursor no longer fits, the backfill starts over.
        if let Cursor::After(last) = &self.progress.at
            && let Some(last) = last
                .iter()
                .zip(&self.order)
                .map(|(stored, column)| cursor_value(dialect, stored, column))
                .collect::<Option<Vec<_>>>()
            && last.len() == self.order.len()
        {
            dialect.push_after(sql.push(" AND "), &self.order, &last);
        }
        sql.push(" ORDER BY ").list(", ", &self.order, |sql, column| sql.push(&dialect.sort_expression(column)));
        sql.push(" LIMIT ").bind(limit as i64).push(" OFFSET ").bind(offset).done()
    }
}

/// The cursor holds what the driver read, so it is verbatim: a dynamically typed database compares just that.
fn cursor_value(dialect: &dyn Dialect, stored: &Stored, column: &Column) -> Option<Value> {
    fit(dialect, Value::verbatim(Value::Null, stored.clone().into_value()?), &Type::Text, column).ok()
}

fn has_value(value: &Value, path: &[String]) -> bool {
    match (value, path.split_first()) {
        (_, None) => !value.is_null(),
        (Value::Array(items), _) => items.iter().any(|item| has_value(item, path)),
        (Value::Row(row), Some((name, rest))) => {
            row.schema.position(name).is_some_and(|place| has_value(&row.values[place], rest))
        }
        _ => false,
    }
}
