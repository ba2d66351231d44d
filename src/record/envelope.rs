//! Makes and opens Debezium's envelope of a change, which has `before`, `after`, `source` and `op`.

use std::sync::Arc;

use super::{Field, Op, Row, Schema, Type, Value, temporal};

const NAME_END: &str = ".Envelope";

/// Wraps the rows of one table in envelopes.
pub struct Envelope {
    schema: Arc<Schema>,
    source_schema: Arc<Schema>,
    /// The values of the `source` record, except for the sequence number.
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
        let op_code = match op {
            Op::Insert => "c",
            Op::Update | Op::Upsert | Op::Bypass => "u",
            Op::Delete => "d",
            Op::Read => "r",
        };
        let values = self.source.iter().cloned().chain([sequence.map(|number| number.to_string()).into()]).collect();
        let source = Value::Row(Row { schema: self.source_schema.clone(), values });
        Value::Row(Row {
            schema: self.schema.clone(),
            values: vec![before, after, source, op_code.into(), (temporal::now_micros() / 1000).into()],
        })
    }
}

/// Gives an update's envelope the row as it was.
pub fn set_before(envelope: &mut Value, row: Value) {
    if let Some(before) = envelope.member_mut("before") {
        *before = row;
    }
}

/// Turns a delete's envelope into one that says that its table was emptied.
pub fn set_truncated(envelope: &mut Value) {
    set_before(envelope, Value::Null);
    if let Some(op_code) = envelope.member_mut("op") {
        *op_code = "t".into();
    }
}

/// Returns whether a value is an envelope. It goes by the schema's name or, where that is empty, by the fields.
pub fn is_envelope(value: &Value) -> bool {
    let Value::Row(Row { schema, .. }) = value else { return false };
    if !schema.name.is_empty() && !schema.name.ends_with(NAME_END) {
        return false;
    }
    let is_record = |name| matches!(value.member(name), Some(Value::Row(_) | Value::Map(_)));
    let has_op = value.member("op").and_then(Value::as_str).is_some_and(|op_code| op_code.len() == 1);
    let has_image = ["before", "after"].iter().any(|name| value.member(name).is_some());
    has_op && has_image && (!schema.name.is_empty() || ["before", "after", "source"].into_iter().any(is_record))
}

pub fn is_truncation(value: &Value) -> bool {
    is_envelope(value) && value.member("op").and_then(Value::as_str) == Some("t")
}

/// Returns `<schema>.<table>` of an envelope's source, with the database where it has no schema, and `_` for other dots.
pub fn source_table(value: &Value) -> Option<String> {
    let part = |name| Some(value.member("source")?.member(name)?.as_str()?.replace('.', "_"));
    Some(format!("{}.{}", part("schema").or_else(|| part("db")).unwrap_or_default(), part("table")?))
}

/// Returns the operation of an envelope. It fails for one that holds no row's change, such as a truncation.
pub fn op_of(envelope: &Value) -> Result<Op, String> {
    let has_row = matches!(envelope.member("after"), Some(Value::Row(_) | Value::Map(_)));
    match envelope.member("op").and_then(Value::as_str).unwrap_or_default() {
        "d" => Ok(Op::Delete),
        "c" if has_row => Ok(Op::Insert),
        "u" if has_row => Ok(Op::Update),
        "r" if has_row => Ok(Op::Read),
        "t" => Err(
            "the envelope says that its table was truncated; empty the target table by hand, or set truncate.enabled"
                .to_owned(),
        ),
        op_code => Err(format!("the envelope has the op {op_code:?} and no row to write")),
    }
}

/// Replaces an envelope with the row as it is now, or with null for a delete. Any other value stays as it is.
pub fn unwrap(value: &mut Value) -> Result<Option<Op>, String> {
    if !is_envelope(value) {
        return Ok(None);
    }
    let op = op_of(value)?;
    *value = value.member_mut("after").filter(|_| op != Op::Delete).map(std::mem::take).unwrap_or_default();
    Ok(Some(op))
}
