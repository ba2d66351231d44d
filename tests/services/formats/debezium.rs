//! Debezium's envelopes and logical types, as its PostgreSQL connector writes them.

use apache_avro::types::Value as Avro;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::support::{converters, json_record, plain_json, with_transforms};
use crate::rig::{Db, Kind, Raw, Topic, Worker, merged};

const UNAVAILABLE: &str = "__debezium_unavailable_value";
const TABLE: &str = "CREATE TABLE kit (id int PRIMARY KEY CHECK (id < 9), day date, noon time, at timestamp, never timestamp, paid timestamptz,
    clock timetz, wait interval, price numeric(6,2), wide numeric, flags bit(10), spec jsonb, uid uuid, body text, scan bytea)";
const KITS: &str = "SELECT id, day, noon, at, never, paid AT TIME ZONE 'UTC', clock, wait, price, wide, flags, spec, uid, body, scan FROM kit ORDER BY id";

/// Each column's name, Connect type, logical name, parameters and value. Bytes are base64.
fn columns(body: &str, scan: &[u8]) -> Vec<(&'static str, &'static str, &'static str, Value, Value)> {
    let none = Value::Null;
    vec![
        ("day", "int32", "io.debezium.time.Date", none.clone(), json!(20_147)),
        ("noon", "int64", "io.debezium.time.MicroTime", none.clone(), json!(43_200_000_001_i64)),
        ("at", "int64", "io.debezium.time.Timestamp", none.clone(), json!(1500)),
        ("never", "int64", "io.debezium.time.MicroTimestamp", none.clone(), json!(9_223_372_036_825_200_000_i64)),
        ("paid", "string", "io.debezium.time.ZonedTimestamp", none.clone(), json!("2025-02-28T12:00:00.123456+02:00")),
        ("clock", "string", "io.debezium.time.ZonedTime", none.clone(), json!("10:00:00Z")),
        ("wait", "int64", "io.debezium.time.MicroDuration", none.clone(), json!(-90_000_001)),
        ("price", "bytes", "org.apache.kafka.connect.data.Decimal", json!({"scale": "2"}), json!("BOI=")),
        ("wide", "struct", "io.debezium.data.VariableScaleDecimal", none.clone(), json!({"scale": 3, "value": "z8c="})),
        ("flags", "bytes", "io.debezium.data.Bits", json!({"length": "10"}), json!("BQE=")),
        ("spec", "string", "io.debezium.data.Json", none.clone(), json!("{\"a\":1}")),
        ("uid", "string", "io.debezium.data.Uuid", none.clone(), json!("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")),
        ("body", "string", "", none.clone(), json!(body)),
        ("scan", "bytes", "", none, json!(BASE64_STANDARD.encode(scan))),
    ]
}

fn connect_schema() -> Value {
    let column = |(field, ty, name, parameters, _): (&str, &str, &str, Value, Value)| {
        let parts = json!([{"type": "int32", "field": "scale"}, {"type": "bytes", "field": "value"}]);
        let mut json = json!({"field": field, "type": ty, "optional": true, "name": name, "parameters": parameters, "fields": parts});
        json.as_object_mut()
            .unwrap()
            .retain(|key, value| !value.is_null() && value != "" && (key != "fields" || ty == "struct"));
        json
    };
    let fields: Vec<_> =
        [json!({"field": "id", "type": "int32"})].into_iter().chain(columns("", b"").into_iter().map(column)).collect();
    let image = |field: &str| json!({"field": field, "type": "struct", "optional": true, "name": "db.public.kit.Value", "fields": fields});
    let source = json!({"field": "source", "type": "struct", "name": "io.debezium.connector.postgresql.Source", "fields": [{"field": "table", "type": "string"}]});
    json!({"type": "struct", "name": "db.public.kit.Envelope", "fields": [image("before"), image("after"), source, {"field": "op", "type": "string"}]})
}

/// As Confluent's converter maps a Connect schema.
fn avro_schema(connect: &Value) -> Value {
    let field = |field: &Value| json!({"name": field["field"], "type": avro_schema(field)});
    let plain = match connect["type"].as_str().unwrap() {
        "struct" if connect["field"] == "after" => connect["name"].clone(),
        "struct" => {
            let fields: Vec<_> = connect["fields"].as_array().unwrap().iter().map(field).collect();
            json!({"type": "record", "name": connect["name"], "connect.name": connect["name"], "fields": fields})
        }
        ty => json!({
            "type": ty.replace("int32", "int").replace("int64", "long"),
            "connect.name": connect["name"], "connect.parameters": connect["parameters"]}),
    };
    if connect["optional"] == true { json!(["null", plain]) } else { plain }
}

fn avro_value(connect: &Value, payload: &Value) -> Avro {
    let field = |field: &Value| {
        let name = field["field"].as_str().unwrap();
        (name.to_owned(), avro_value(field, &payload[name]))
    };
    let plain = match connect["type"].as_str().unwrap() {
        _ if payload.is_null() => return Avro::Union(0, Box::new(Avro::Null)),
        "struct" => Avro::Record(connect["fields"].as_array().unwrap().iter().map(field).collect()),
        "int32" => Avro::Int(payload.as_i64().unwrap() as i32),
        "int64" => Avro::Long(payload.as_i64().unwrap()),
        "bytes" => Avro::Bytes(BASE64_STANDARD.decode(payload.as_str().unwrap()).unwrap()),
        _ => payload.as_str().unwrap().into(),
    };
    if connect["optional"] == true { Avro::Union(1, Box::new(plain)) } else { plain }
}

/// Each change's id and envelope. The last two become dead letters.
fn changes() -> Vec<(i64, Value)> {
    let row = |id: i64, body: &str, scan: &[u8]| {
        let members = columns(body, scan).into_iter().map(|(name, .., value)| (name.to_owned(), value));
        merged(json!({"id": id}), members.collect())
    };
    let change = |id, op: &str, before: Value, after: Value| {
        (id, json!({"before": before, "after": after, "source": {"table": "kit"}, "op": op}))
    };
    vec![
        change(1, "r", Value::Null, row(1, "long", b"\0")),
        change(2, "c", Value::Null, row(2, "", b"")),
        change(1, "u", Value::Null, merged(row(1, UNAVAILABLE, UNAVAILABLE.as_bytes()), json!({"day": 0}))),
        change(2, "d", json!({"id": 2}), Value::Null),
        (2, Value::Null),
        change(9, "c", Value::Null, row(9, "", b"")),
        change(0, "t", Value::Null, Value::Null),
    ]
}

async fn expect_the_kit(topic: &Topic<'_>, worker: &Worker, records: Vec<Raw>, config: Value) {
    topic.send(&records).await;
    let unwrap = json!({"unwrap": {"type": "io.debezium.transforms.ExtractNewRecordState"}});
    let by_op = merged(config.clone(), json!({"insert.mode": "opcode"}));
    for (name, config) in [("in", config), ("by_op", by_op.clone()), ("unwrapping", with_transforms(by_op, unwrap))] {
        let target = Db::new(Kind::Postgres, TABLE).await;
        worker.put(name, worker.sink_config(&target, "kit", config)).await;
        worker.drain(&[name]).await;
        let expected = "1|1970-01-01|12:00:00.000001|1970-01-01 00:00:01.5|infinity|2025-02-28 10:00:00.123456|10:00:00+00|\
                        -00:01:30.000001|12.50|-12.345|0100000101|{\"a\": 1}|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|long|\\x00";
        assert_eq!(target.rows(KITS).await, [expected], "{:?}", target.dead_letters().await);
        let letters = target.rows("SELECT e::text FROM rowferry_exceptions e ORDER BY kafka_offset").await;
        let has_op = |letter: &str| letter.contains("rowferry.op") || letter.contains(&hex::encode("rowferry.op"));
        assert!(
            matches!(&letters[..], [refused, truncate] if has_op(refused) && truncate.contains("truncated")),
            "{letters:?}"
        );
    }
}

#[tokio::test]
async fn in_json() {
    let worker = Worker::start().await;
    let key_schema = json!({"type": "struct", "fields": [{"field": "id", "type": "int32"}]});
    let record = |(id, envelope): (i64, Value)| {
        let value =
            if envelope.is_null() { envelope } else { json!({"schema": connect_schema(), "payload": envelope}) };
        json_record(json!({"schema": key_schema, "payload": {"id": id}}), value)
    };
    let (topic, records) = (worker.topic("kit").create(1).await, changes().into_iter().map(record).collect());
    expect_the_kit(&topic, &worker, records, converters("JsonConverter", json!({}))).await;
}

#[tokio::test]
async fn in_avro() {
    let worker = Worker::start().await;
    let topic = worker.topic("kit").create(1).await;
    let (keys, values) = (
        topic.record_writer("key", json!({"id": "int"})).await,
        topic.writer("value", avro_schema(&connect_schema())).await,
    );
    let record = |(id, envelope): (i64, Value)| Raw {
        key: keys.encode(json!({"id": id})),
        value: (!envelope.is_null()).then(|| values.encode_value(avro_value(&connect_schema(), &envelope))),
        headers: Vec::new(),
    };
    expect_the_kit(&topic, &worker, changes().into_iter().map(record).collect(), json!({})).await;
}

#[tokio::test]
async fn without_schemas_an_envelope_is_known_by_its_fields() {
    let table = "CREATE TABLE edit (id int PRIMARY KEY, op text, before text, after text)";
    let (worker, target) = (Worker::start().await, Db::new(Kind::Sqlite, table).await);
    let envelope =
        |op: &str, after: Value| json!({"before": null, "after": after, "source": {"table": "edit"}, "op": op});
    let records = [
        (1, envelope("c", json!({"id": 1, "op": "x", "after": "long"}))),
        (1, envelope("u", json!({"id": 1, "op": "y", "after": UNAVAILABLE}))),
        (2, json!({"id": 2, "op": "d", "before": "a row that only looks like one", "after": null})),
        (3, envelope("c", json!({"id": 3}))),
        (3, envelope("d", Value::Null)),
    ];
    worker.topic("edit").create(1).await.send(&records.map(|(id, value)| json_record(json!({"id": id}), value))).await;
    worker.subscribe(&target, "edit", plain_json()).await;
    worker.drain(&["in"]).await;
    assert_eq!(
        target.rows("SELECT * FROM edit ORDER BY id").await,
        ["1|y|NULL|long", "2|d|a row that only looks like one|NULL"]
    );
}

#[tokio::test]
async fn an_upsert_does_without_a_required_column_that_is_unavailable() {
    let table = "CREATE TABLE doc (id int PRIMARY KEY, n int, body text NOT NULL)";
    let (worker, target) = (Worker::start().await, Db::new(Kind::Postgres, table).await);
    let change = |(op, n, body): (&str, i32, &str)| {
        json_record(json!({"id": 1}), json!({"op": op, "after": {"id": 1, "n": n, "body": body}}))
    };
    worker.topic("doc").create(1).await.send(&[("c", 1, "long"), ("u", 2, UNAVAILABLE)].map(change)).await;
    worker.subscribe(&target, "doc", plain_json()).await;
    worker.drain(&["in"]).await;
    assert_eq!(target.rows("SELECT * FROM doc").await, ["1|2|long"]);
}
