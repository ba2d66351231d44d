//! Turns rows of one column list into records.

use std::sync::Arc;

use super::children::{self, ChildTable};
use super::config::settings::{RecordLayout, UpdateMode};
use super::hidden::filter::PlacedFilter;
use super::hidden::masks::PlacedMasks;
use super::selection::CapturedTable;
use super::tracking::mirror;
use crate::connector::Result;
use crate::kafka::TopicRouter;
use crate::record::envelope::{self, Envelope};
use crate::record::{Commit, Field, Op, Provenance, Record, Row, Schema, Value};
use crate::sql::{Column, ColumnType, Dialect, RowId, Session, Zone};

/// A change on its way to becoming a record. A delete may have only its identity's values, and null for the rest.
#[derive(Clone, Debug)]
pub struct CapturedChange {
    pub op: Op,
    pub values: Vec<Value>,
    /// The id that the feed has given the change. A row that is read from the table itself has none.
    pub id: Option<RowId>,
    /// A topic for this change alone, in place of the table's. It comes from `ADB_SUBJECT`.
    pub subject: Option<String>,
    /// A silent change is acknowledged like the others, but makes no record.
    pub is_silent: bool,
    /// Whether the filter is known to let the change's key leave, so that its values need not show that.
    pub is_selected: bool,
    pub details: Option<Box<ChangeDetails>>,
}

/// What a capture knows of a change besides its row. Few changes need it.
#[derive(Clone, Debug, Default)]
pub struct ChangeDetails {
    pub commit: Option<Commit>,
    /// The old row of an update.
    pub before: Option<Vec<Value>>,
    /// Whether this delete stands for all the table's rows.
    pub is_truncation: bool,
}

impl CapturedChange {
    pub fn new(op: Op, values: Vec<Value>) -> Self {
        Self { op, values, id: None, subject: None, is_silent: false, is_selected: false, details: None }
    }

    /// Makes a change whose record only shows a schema or is compared, and is not published.
    pub fn unfiltered(op: Op, values: Vec<Value>) -> Self {
        Self { is_selected: true, ..Self::new(op, values) }
    }

    pub fn set_old_row(&mut self, values: Vec<Value>) {
        self.details.get_or_insert_default().before = Some(values);
    }

    pub fn has_row(&self) -> bool {
        self.op != Op::Delete && !self.is_silent
    }
}

/// Makes records from rows that have one list of columns, and holds their schemas.
pub struct RecordBuilder {
    key_schema: Arc<Schema>,
    pub row_schema: Arc<Schema>,
    envelope: Option<Envelope>,
    pub key_places: Vec<usize>,
    /// The places of the columns that choose the topic, with `None` for one that the rows lack.
    pub route_places: Vec<Option<usize>>,
    /// How many of the row's fields are columns. The rest are children.
    pub width: usize,
    sends_upserts: bool,
    masks: PlacedMasks,
    zone: Option<Zone>,
    filter: Option<PlacedFilter>,
}

impl RecordBuilder {
    /// `key_places` are indexes into `columns`.
    pub fn new(
        dialect: &dyn Dialect,
        captured: &CapturedTable,
        columns: &[(&str, &ColumnType)],
        key_places: Vec<usize>,
    ) -> Self {
        let field = |(place, (name, kind)): (usize, &(&str, &ColumnType))| {
            kind.field(dialect, name, key_places.iter().position(|key| *key == place))
        };
        let mut fields: Vec<Field> = columns.iter().enumerate().map(field).collect();
        let masks = captured.masks.place(&mut fields);
        if let Some(mirror) = &captured.mirror {
            mirror.describe(&mut fields);
        }
        fields.extend(captured.published_children().iter().map(ChildTable::field));
        if captured.zone.is_some() {
            Zone::make_instants(&mut fields);
        }
        let key_fields = key_places.iter().map(|place| mirror::for_key(&fields[*place])).collect();
        let table = &captured.table.name;
        let schema = |side: &str, fields| Arc::new(Schema { name: format!("{table}.{side}"), fields });
        let row_schema = schema("Value", fields);
        Self {
            key_schema: schema("Key", key_fields),
            envelope: (captured.settings().format == RecordLayout::Envelope)
                .then(|| Envelope::new(&table.to_string(), &row_schema, table.schema.as_deref(), &table.name)),
            route_places: captured
                .route
                .iter()
                .map(|column| columns.iter().position(|(name, _)| name.eq_ignore_ascii_case(&column.name)))
                .collect(),
            row_schema,
            key_places,
            width: columns.len(),
            sends_upserts: captured.settings().update_mode == UpdateMode::Upsert,
            masks,
            zone: captured.zone.clone(),
            filter: captured.filter.as_ref().map(|filter| filter.place(columns.iter().map(|(name, _)| *name))),
        }
    }

    /// Makes the builder for rows that are read from a table or view, which must have the key's columns.
    pub fn of_columns(dialect: &dyn Dialect, captured: &CapturedTable, columns: &[Column]) -> Self {
        let place = |part: &Column| {
            columns
                .iter()
                .position(|column| column.name == part.name)
                .or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(&part.name)))
        };
        let named: Vec<_> = columns.iter().map(|column| (column.name.as_str(), &column.kind)).collect();
        Self::new(dialect, captured, &named, captured.key.iter().filter_map(place).collect())
    }

    pub fn key_names(&self) -> impl Iterator<Item = &String> {
        self.key_schema.fields.iter().map(|field| &field.name)
    }

    pub fn key_of<'a>(&self, change: &'a CapturedChange) -> impl Iterator<Item = &'a Value> {
        self.key_places.iter().map(|place| &change.values[*place])
    }

    pub fn route_of<'a>(&self, values: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        self.route_places.iter().map(|place| place.map_or(&Value::Null, |place| &values[place]))
    }

    /// Returns the places of the filter's columns, or `None` if the rows lack one.
    pub fn filter_places(&self) -> Option<&[usize]> {
        self.filter.as_ref().map_or(Some(&[]), |filter| filter.places.as_deref())
    }

    /// Whether the setting `where` lets a row with these values leave.
    pub fn selects(&self, values: &[Value]) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.selects(|place| &values[place]))
    }

    /// Whether the change makes a record.
    pub fn publishes(&self, change: &CapturedChange) -> bool {
        !change.is_silent && (change.is_selected || self.selects(&change.values))
    }

    /// Returns the key and the values that choose the topic, as text that is the same whatever their columns' types.
    pub fn identity_of(&self, change: &CapturedChange) -> Vec<String> {
        self.key_of(change).chain(self.route_of(&change.values)).map(|value| value.to_text().into_owned()).collect()
    }

    /// Reads the children of `changes`. If they outweigh `budget`, only the first changes are kept, but at least one.
    pub async fn attach_children(
        &self,
        session: &mut Session,
        captured: &CapturedTable,
        changes: &mut Vec<CapturedChange>,
        budget: usize,
    ) -> Result<()> {
        while !captured.published_children().is_empty() {
            let mut budget = if changes.len() > 1 { budget } else { usize::MAX };
            let parents =
                changes.iter_mut().filter(|change| change.has_row()).map(|change| &mut change.values).collect();
            if children::attach(session, captured.published_children(), &self.row_schema, parents, &mut budget).await? {
                break;
            }
            changes.truncate(changes.len() / 2);
            for change in changes.iter_mut() {
                change.values.truncate(self.width);
            }
        }
        Ok(())
    }

    /// Gives a row's values the form in which they are published.
    fn finish(&self, values: &mut Vec<Value>) {
        values.resize(self.row_schema.fields.len(), Value::Null);
        self.masks.apply(values);
        if let Some(zone) = &self.zone {
            zone.adapt_all(values, &self.row_schema.fields);
        }
    }

    pub fn record(&self, router: &mut TopicRouter, change: CapturedChange) -> Option<Record> {
        if !self.publishes(&change) {
            return None;
        }
        let CapturedChange { op, mut values, id, subject, details, .. } = change;
        let op = if op == Op::Update && self.sends_upserts { Op::Upsert } else { op };
        let topic = match subject {
            Some(subject) => router.named(&subject),
            None => router.topic(op, self.route_of(&values)),
        };
        self.finish(&mut values);
        let key = Record::key_of(&self.key_schema, &self.key_places, &mut values);
        let row = Value::Row(Row { schema: self.row_schema.clone(), values });
        let mut value = match &self.envelope {
            Some(envelope) => envelope.wrap(op, row, id.map(|id| id.sequence)),
            None if op == Op::Delete => Value::Null,
            None => row,
        };
        let (position, commit) =
            (id.map(|id| (id.sequence, id.transaction)), details.as_ref().and_then(|all| all.commit));
        match details.map(|details| *details) {
            Some(ChangeDetails { is_truncation: true, .. }) => envelope::set_truncated(&mut value),
            Some(ChangeDetails { before: Some(mut values), .. }) => {
                self.finish(&mut values);
                envelope::set_before(&mut value, Value::Row(Row { schema: self.row_schema.clone(), values }));
            }
            _ => {}
        }
        Some(Record { provenance: Provenance { input: 0, position, commit }, ..Record::new(topic, key, value, op) })
    }
}
