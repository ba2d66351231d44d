//! Debezium's form of a change: `before`, `after`, `source` and `op`.

use std::sync::Arc;

use super::{Field, Op, Row, Schema, Type, Value, temporal};

const NAME_END: &str = ".Envelope";

pub struct Envelope {
    schema: Arc<Schema>,
    source_schema: Arc<Schema>,
    /// The values of `source`, but for the sequence number.
    source: Vec<Value>,
}

impl Envelope {
    pub fn new(name: &str, row: &Arc<Schema>, schema: Option<&str>, table: &str) -> Self {
        let text = |name, optional| Field::new(name, Type::Text, optional);
        let fields = vec![text("connector", false), text("schema", true), text("table", false), text("sequence", true)];
        let source_schema = Arc::new(Schema { name: "rowferry.Source".to_owned(), fields });
        let image = |name| Field::new(name, Type::Row(row.clone()), true);
        let fields = vec![
            image("before"),
            image("after"),
            Field::new("source", Type::Row(source_schema.clone()), false),
            text("op", false),
            Field::new("ts_ms", Type::Int64, true),
        ];
        Self {
            schema: Arc::new(Schema { name: format!("{name}{NAME_END}"), fields }),
            source_schema,
            source: vec!["rowferry".into(), schema.into(), table.into()],
        }
    }

    pub fn wrap(&self, op: Op, row: Value, sequence: Option<i64>) -> Value {
        let (before, after) = if op == Op::Delete { (row, Value::Null) } else { (Value::Null, row) };
        let letter = match op {
            Op::Insert => "c",
            Op::Update | Op::Upsert | Op::Bypass => "u",
            Op::Delete => "d",
            Op::Read => "r",
        };
        let values = self.source.iter().cloned().chain([sequence.map(|number| number.to_string()).into()]).collect();
        let source = Value::Row(Row { schema: self.source_schema.clone(), values });
        Value::Row(Row {
            schema: self.schema.clone(),
            values: vec![before, after, source, letter.into(), (temporal::now_micros() / 1000).into()],
        })
    }
}

/// Replaces an envelope of a row's change with the row as it is now, or with null for a delete.
/// Any other value stays as it is.
pub fn unwrap(value: &mut Value) {
    if let Value::Row(Row { schema, values }) = value
        && schema.name.ends_with(NAME_END)
        && let Some((after, op)) = schema.position("after").zip(schema.position("op"))
        && matches!(
            (values[op].as_str(), &values[after]),
            (Some("d"), Value::Null) | (Some("c" | "u" | "r"), Value::Row(_))
        )
    {
        *value = std::mem::take(&mut values[after]);
    }
}
