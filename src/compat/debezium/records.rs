//! Turns a PublicationSource's envelopes into Debezium's keys, envelopes, tombstones and headers.

use std::collections::HashMap;
use std::sync::Arc;

use super::names;
use super::selection::{Selection, has_updates};
use super::settings::{DebeziumSettings, SkippedOperation};
use super::source_block::SourceBlock;
use super::types::ColumnFormat;
use crate::connector::{Fault, Result, TaskContext};
use crate::record::{Field, Header, Op, Outline, Presentation, Provenance, Record, Row, Schema, Type, Value, temporal};
use crate::source::CompatSelection;
use crate::sql::{LogNaming, Session, Table, TableDetails, TableName};

/// Each change to a table's columns brings a shape, so the cache needs a bound.
const MAX_SHAPES: usize = 20_000;

/// How the rows of one table are published that have one list of columns.
struct Shape {
    /// It keeps the address in use by which the shape is cached.
    _source_schema: Arc<Schema>,
    table: TableName,
    topic: Arc<str>,
    /// The columns of the value and of the key, each with its place in a source's row.
    columns: Vec<(usize, ColumnFormat)>,
    key: Vec<(usize, ColumnFormat)>,
    key_schema: Arc<Schema>,
    row_schema: Arc<Schema>,
    envelope_schema: Arc<Schema>,
}

/// One change, in the source's own values. It has neither row if its table was truncated.
struct Change {
    before: Option<Vec<Value>>,
    after: Option<Vec<Value>>,
    is_snapshot: bool,
    provenance: Provenance,
}

/// The formats of one task's records.
pub struct Formats {
    pub settings: Arc<DebeziumSettings>,
    tables: HashMap<String, (Table, TableDetails)>,
    /// The shapes, by the address of the source's schema and by whether they allow null in every column.
    shapes: HashMap<(usize, bool), Arc<Shape>>,
    source: SourceBlock,
    presentation: Arc<Presentation>,
}

fn take_row(envelope: &mut Value, name: &str) -> Option<Vec<Value>> {
    if let Value::Row(row) = std::mem::take(envelope.member_mut(name)?) { Some(row.values) } else { None }
}

fn row_of(schema: &Arc<Schema>, columns: &[(usize, ColumnFormat)], values: &[Value]) -> Value {
    let values = columns.iter().map(|(place, format)| format.value(&values[*place])).collect();
    Value::Row(Row { schema: schema.clone(), values })
}

fn versioned(version: i32) -> Outline {
    Outline { bare: None, version: Some(version) }
}

impl Formats {
    pub async fn load(session: &mut Session, selection: &Selection, context: &TaskContext) -> Result<Self> {
        let mut tables = HashMap::new();
        for name in selection.tables(session).await? {
            if let Some(table) = session.describe(&name).await? {
                tables.insert(name.to_string(), (table, selection.log.details(session, &name).await?));
            }
        }
        Ok(Self::new(selection.settings.clone(), tables, selection.log.naming(session).await?, context.task))
    }

    fn new(
        settings: Arc<DebeziumSettings>,
        tables: HashMap<String, (Table, TableDetails)>,
        naming: LogNaming,
        task: usize,
    ) -> Self {
        let context = [
            ("connectorLogicalName", settings.common.prefix.clone()),
            ("taskId", task.to_string()),
            ("connectorName", settings.product.name().to_owned()),
            ("runId", uuid::Uuid::new_v4().to_string()),
        ];
        let context = context.into_iter().filter(|_| settings.common.has_context_headers);
        let headers = context.map(|(name, value)| Header::new(&format!("__debezium.context.{name}"), value)).collect();
        Self {
            presentation: Arc::new(Presentation { key: Outline::default(), value: versioned(2), headers }),
            source: SourceBlock::new(settings.clone(), naming),
            shapes: HashMap::new(),
            settings,
            tables,
        }
    }

    /// Returns what the user should know about tables and columns that are not published as they might expect.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(
            self.tables
                .is_empty()
                .then(|| "no table is selected; check the lists, and the account's rights".to_owned()),
        );
        for (name, (table, details)) in &self.tables {
            if !has_updates(table, details) {
                warnings.push(format!(
                    "{name} has no replica identity, so only its inserts are published; updates and deletes need REPLICA IDENTITY FULL"
                ));
            }
            let own_key = self
                .settings
                .common
                .key_columns
                .of(name, &Vec::from_iter(table.columns.iter().map(|column| column.name.as_str())));
            if !details.has_old_rows && own_key.iter().any(|part| table.key().iter().all(|column| column.name != *part))
            {
                warnings.push(format!(
                    "the deletes of {name} have no true key, since the log lacks the old values of message.key.columns; set REPLICA IDENTITY FULL"
                ));
            }
            for column in table.columns.iter().filter(|column| self.settings.shows(name, &column.name)) {
                let labels = details.columns.get(&column.name).map_or(&[][..], |details| &details.labels);
                let difference = super::types::difference(&self.settings, &column.kind, labels);
                warnings.extend(
                    difference.map(|how| {
                        format!("the column {:?} of {name}, of type {}, {how}", column.name, column.kind.sql)
                    }),
                );
            }
        }
        warnings.sort();
        warnings
    }

    /// Returns the shape of the source's envelope. Its rows may be older than a NOT NULL that their table has now, and
    /// then it `is_relaxed`.
    fn shape(&mut self, envelope: &Value, is_relaxed: bool) -> Result<Arc<Shape>> {
        let changed = || Fault::Outdated.error("a published table has changed; reading its columns again");
        let Value::Row(Row { schema, .. }) = envelope else { return Err(changed()) };
        let cache_key = (Arc::as_ptr(schema).addr(), is_relaxed);
        if let Some(known) = self.shapes.get(&cache_key) {
            return Ok(known.clone());
        }
        let name = schema.name.strip_suffix(".Envelope").ok_or_else(changed)?;
        let ((table, details), Type::Row(row)) = (self.tables.get(name).ok_or_else(changed)?, &schema.fields[0].ty)
        else {
            return Err(changed());
        };
        let (settings, common) = (&*self.settings, &self.settings.common);
        let format = |place: usize, is_relaxed: bool| {
            let field = &row.fields[place];
            let is_required =
                !is_relaxed && table.columns.iter().any(|column| column.name == field.name && !column.nullable);
            ColumnFormat::new(settings, field, is_required, details.columns.get(&field.name))
                .map(|format| (place, format))
        };
        let shown = (0..row.fields.len()).filter(|place| settings.shows(name, &row.fields[*place].name));
        let columns = Vec::from_iter(shown.filter_map(|place| format(place, is_relaxed)));
        let mut key_names =
            common.key_columns.of(name, &Vec::from_iter(row.fields.iter().map(|field| field.name.as_str())));
        if key_names.is_empty() {
            key_names.extend(table.key().iter().map(|column| column.name.as_str()));
        }
        let key = Vec::from_iter(key_names.iter().filter_map(|name| format(row.position(name)?, false)));
        if key.len() < key_names.len() {
            return Err(crate::connector::Error::setup(format!(
                "the key of {name} has a type that Debezium does not know; set include.unknown.datatypes=true"
            )));
        }

        let topic = names::topic(&[&common.prefix, table.name.schema_name(), &table.name.name], &common.delimiter);
        let schema_of = |end: &str, fields| {
            Arc::new(Schema { name: names::schema(&format!("{topic}.{end}"), common.schema_names), fields })
        };
        let fields =
            |formats: &[(usize, ColumnFormat)]| formats.iter().map(|(_, format)| format.field.clone()).collect();
        let row_schema = schema_of("Value", fields(&columns));
        let shape = Arc::new(Shape {
            _source_schema: schema.clone(),
            table: table.name.clone(),
            key_schema: schema_of("Key", fields(&key)),
            envelope_schema: schema_of("Envelope", self.envelope_fields(&row_schema)),
            topic: topic.as_str().into(),
            row_schema,
            columns,
            key,
        });
        if self.shapes.len() >= MAX_SHAPES {
            self.shapes.clear();
        }
        self.shapes.insert(cache_key, shape.clone());
        Ok(shape)
    }

    fn envelope_fields(&self, row: &Arc<Schema>) -> Vec<Field> {
        let (image, number) = (
            |name| Field::new(name, Type::Row(row.clone()), true),
            |name, optional| Field::new(name, Type::Int64, optional),
        );
        let fields = vec![
            Field::new("id", Type::Text, false),
            number("total_order", false),
            number("data_collection_order", false),
        ];
        let block = Type::Row(Arc::new(Schema { name: "event.block".to_owned(), fields }));
        let transaction = Field::new("transaction", block, true).annotated(|annotation| annotation.version = Some(1));
        let start =
            [image("before"), image("after"), self.source.field(), transaction, Field::new("op", Type::Text, false)];
        start.into_iter().chain(["ts_ms", "ts_us", "ts_ns"].map(|name| number(name, true))).collect()
    }

    /// Converts the record of a row of nulls, which shows the table's schemas.
    pub fn blank(&mut self, mut record: Record) -> Result<Record> {
        let (shape, after) = (self.shape(&record.value, false)?, take_row(&mut record.value, "after"));
        Ok(self.record(&shape, &Change { before: None, after, is_snapshot: false, provenance: record.provenance }))
    }

    pub fn convert(&mut self, records: Vec<Record>) -> Result<Vec<Record>> {
        let (mut converted, mut records) = (Vec::with_capacity(records.len()), records.into_iter());
        while let Some(Record { mut value, op, provenance, .. }) = records.next() {
            let (before, mut after) = (take_row(&mut value, "before"), take_row(&mut value, "after"));
            // The source splits an update of the primary key, which need not be the records' key here.
            if op == Op::Delete
                && provenance.commit.is_some_and(|commit| commit.is_half)
                && let Some(mut half) = records.next()
            {
                after = take_row(&mut half.value, "after");
            }
            let mut shape = self.shape(&value, false)?;
            let lacks_value = |row: &Vec<Value>| {
                shape.columns.iter().any(|(place, format)| !format.field.optional && row[*place].is_null())
            };
            if after.as_ref().is_some_and(lacks_value) {
                shape = self.shape(&value, true)?;
            }
            self.publish(&shape, Change { before, after, is_snapshot: op == Op::Read, provenance }, op, &mut converted);
        }
        Ok(converted)
    }

    /// `op` is the source's own, by which an update that has no old row is told from an insert.
    fn publish(&mut self, shape: &Shape, change: Change, op: Op, out: &mut Vec<Record>) {
        let key_of = |row: &Vec<Value>| row_of(&shape.key_schema, &shape.key, row);
        let (old_key, new_key) = match (&change.before, &change.after) {
            (Some(before), Some(after)) => (key_of(before).to_json(), key_of(after).to_json()),
            _ => Default::default(),
        };
        if old_key != new_key {
            let deletion = Change { after: None, ..change };
            let creation = Change { before: None, after: change.after, ..deletion };
            if !self.settings.skips(SkippedOperation::Delete) {
                self.push(shape, &deletion, Op::Delete, Some(Header::new("__debezium.newkey", new_key)), out);
            }
            if !self.settings.skips(SkippedOperation::Create) {
                self.push(shape, &creation, Op::Insert, Some(Header::new("__debezium.oldkey", old_key)), out);
            }
            return;
        }
        let is_unchanged = |(before, after): (&Vec<Value>, &Vec<Value>)| {
            shape.columns.iter().all(|(place, _)| before[*place] == after[*place])
        };
        // An upsert takes the place of a snapshot's row, which its readers lack.
        if !(self.settings.common.skips_unchanged
            && op != Op::Upsert
            && change.before.as_ref().zip(change.after.as_ref()).is_some_and(is_unchanged))
        {
            let op = if change.before.is_some() && change.after.is_some() { Op::Update } else { op };
            self.push(shape, &change, op, None, out);
        }
    }

    /// Adds the change's record, and the tombstone that follows a delete.
    fn push(&mut self, shape: &Shape, change: &Change, op: Op, header: Option<Header>, out: &mut Vec<Record>) {
        let mut record = Record { op, ..self.record(shape, change) };
        if let (Op::Update | Op::Upsert, Some(op_code)) = (op, record.value.member_mut("op")) {
            *op_code = "u".into();
        }
        if let Some((header, presentation)) = header.zip(record.presentation.as_mut()) {
            Arc::make_mut(presentation).headers.insert(0, header);
        }
        let has_tombstone = op == Op::Delete && change.before.is_some() && self.settings.common.has_tombstones;
        let tombstone = has_tombstone.then(|| Record {
            provenance: record.provenance,
            presentation: record.presentation.clone(),
            ..Record::new(record.topic.clone(), record.key.clone(), Value::Null, op)
        });
        out.extend([record].into_iter().chain(tombstone));
    }

    fn record(&mut self, shape: &Shape, Change { before, after, is_snapshot, provenance }: &Change) -> Record {
        let op_code = match (before, after) {
            (None, None) => "t",
            (_, None) => "d",
            _ if *is_snapshot => "r",
            _ => "c",
        };
        let keyed = after.as_ref().or(before.as_ref()).filter(|_| !shape.key.is_empty());
        let key = keyed.map(|row| row_of(&shape.key_schema, &shape.key, row));
        let (image, now) = (
            |row: &Option<Vec<Value>>| row.as_ref().map(|row| row_of(&shape.row_schema, &shape.columns, row)),
            temporal::now_micros(),
        );
        let source = self.source.of(&shape.table, provenance, *is_snapshot, now);
        let start = [image(before).into(), image(after).into(), source, Value::Null, op_code.into()];
        let values = start.into_iter().chain([now / 1000, now, now.saturating_mul(1000)].map(Value::Int)).collect();
        let envelope = Value::Row(Row { schema: shape.envelope_schema.clone(), values });
        Record {
            provenance: *provenance,
            presentation: Some(self.presentation.clone()),
            ..Record::new(shape.topic.clone(), key.into(), envelope, Op::Insert)
        }
    }

    pub fn heartbeat(&self) -> Record {
        let row = |name: &str, field: Field, value: Value| {
            let schema = Schema { name: format!("io.debezium.connector.common.{name}"), fields: vec![field] };
            Value::Row(Row { schema: Arc::new(schema), values: vec![value] })
        };
        let common = &self.settings.common;
        let key = row("ServerNameKey", Field::new("serverName", Type::Text, false), common.prefix.as_str().into());
        let value = row("Heartbeat", Field::new("ts_ms", Type::Int64, false), (temporal::now_micros() / 1000).into());
        let topic = names::topic(&[self.settings.heartbeat_prefix(), &common.prefix], &common.delimiter);
        let presentation = Presentation { key: versioned(1), value: versioned(1), headers: Vec::new() };
        Record { presentation: Some(Arc::new(presentation)), ..Record::new(topic.into(), key, value, Op::Insert) }
    }
}
