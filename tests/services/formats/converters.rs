//! JSON, XML, text and bytes, from a source and into a sink.

use serde_json::{Value, json};

use super::support::{converters, json_record, plain_json, read_bytes, refusal, with_transforms};
use crate::rig::{BIN, Db, Kind, Raw, Worker, merged};

pub const SHOP: &str = r#"
    CREATE TABLE orders (id smallint PRIMARY KEY, "net weight" numeric(30,2), ratio float8, note varchar(40), scan bytea,
        day date, noon time, at timestamp, paid timestamptz, spec jsonb, nums int[], done boolean);
    CREATE TABLE lines (order_id smallint REFERENCES orders, n int, price numeric(6,2), PRIMARY KEY (order_id, n))"#;
pub const ORDERS: &str = r#"
    INSERT INTO orders (id) VALUES (1);
    INSERT INTO orders VALUES
        (2, 1234567890123456789012345678.10, 0.1, E'<a> & "b"\r\n\x01é', NULL, '2025-02-28', '12:00:00.000001',
         '2025-02-28 12:00:00.5', '2025-02-28 12:00:00+02', '{"a": [1]}', '{1,NULL}', true),
        (3, 'NaN', '-Infinity', '', NULL, 'infinity', '24:00', '0044-03-15 12:00 BC', '-infinity', '"x"', '{}', false);
    INSERT INTO lines VALUES (2, 1, 9.5), (2, 2, NULL), (3, 1, 'NaN')"#;
const EVERYTHING: &str = "SELECT * FROM orders LEFT JOIN lines ON order_id = id ORDER BY id, n";

pub fn with_lines(config: Value) -> Value {
    merged(config, json!({"children": "lines", "children.lines.table": "lines", "children.lines.join": "order_id=id"}))
}

/// Returns the target. `tables` is its script, and with none the sink creates them.
async fn carry_the_shop(formats: Value, source_settings: Value, tables: &str) -> Db {
    let (worker, source, target) =
        (Worker::start().await, Db::new(Kind::Postgres, SHOP).await, Db::new(Kind::Postgres, tables).await);
    source.run(ORDERS).await;
    worker.publish(&source, "orders", merged(with_lines(formats.clone()), source_settings)).await;
    worker
        .subscribe(&target, "orders", merged(with_lines(formats.clone()), json!({"auto.create": tables.is_empty()})))
        .await;
    worker.drain(&["out", "in"]).await;
    assert_eq!((target.rows(EVERYTHING).await, target.dead_letters().await), (source.rows(EVERYTHING).await, vec![]));

    // Plain JSON does not say that text is base64.
    let scan = if formats["value.converter.schemas.enable"] == false { "NULL" } else { r"'\x00ff'" };
    source
        .run(&format!(
            "BEGIN; DELETE FROM lines; DELETE FROM orders WHERE id = 1; UPDATE orders SET scan = {scan}; COMMIT"
        ))
        .await;
    worker.drain(&["out", "in"]).await;
    assert_eq!((target.rows(EVERYTHING).await, target.dead_letters().await), (source.rows(EVERYTHING).await, vec![]));
    target
}

#[tokio::test]
async fn json_with_schemas_carries_types_children_and_verbatim_values_also_in_groups_and_envelopes() {
    let target = carry_the_shop(converters("JsonConverter", json!({})), json!({}), "").await;
    let types = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'orders'::regclass AND attnum IN (2, 4, 9) ORDER BY attnum";
    assert_eq!(target.rows(types).await, ["numeric(30,2)", "character varying(40)", "timestamp with time zone"]);
    carry_the_shop(
        converters("JsonConverter", json!({})),
        json!({"group.size": 10, "record.format": "envelope"}),
        SHOP,
    )
    .await;
}

#[tokio::test]
async fn plain_json_carries_them_with_numbers_and_iso_times() {
    let formats = converters(
        "JsonConverter",
        json!({"schemas.enable": false, "decimal.format": "NUMERIC", "temporal.format": "ISO"}),
    );
    for format in ["row", "envelope"] {
        carry_the_shop(formats.clone(), json!({"record.format": format}), SHOP).await;
    }
}

#[tokio::test]
async fn xml_carries_them() {
    for format in ["row", "envelope"] {
        carry_the_shop(converters("XmlConverter", json!({})), json!({"record.format": format}), SHOP).await;
    }
}

#[tokio::test]
async fn json_groups_stay_within_the_topics_limit() {
    let table = "CREATE TABLE note (id int PRIMARY KEY, body text)";
    let (worker, source, target) =
        (Worker::start().await, Db::new(Kind::Postgres, table).await, Db::new(Kind::Sqlite, table).await);
    source.run("INSERT INTO note SELECT n, repeat('x', CASE n WHEN 1 THEN 850000 ELSE 20000 END) FROM generate_series(1, 100) n").await;
    worker.topic("note").create(1).await;
    let formats = converters("JsonConverter", json!({}));
    worker.publish(&source, "note", merged(formats.clone(), json!({"group.size": 1000}))).await;
    worker.subscribe(&target, "note", formats).await;
    worker.drain(&["out", "in"]).await;
    assert_eq!(target.number("SELECT count(*) FROM note").await, 99);
    assert_eq!(source.rows("SELECT id FROM p_note WHERE adb_error_text LIKE '%too large%'").await, ["1"]);
    assert!(read_bytes(&worker.name("note")).await.iter().all(|group| group.value.as_ref().unwrap().len() < 1 << 20));
}

on_databases!(plain_json_from_others_fills_and_creates_tables);
async fn plain_json_from_others_fills_and_creates_tables(kind: Kind) {
    let (worker, target) = (Worker::start().await, Db::new(kind, "").await);
    let topic = worker.topic("item").create(1).await;
    let item = |id: i64, value: Value| json_record(json!({"id": id}), value);
    topic
        .send(&[
            item(1, json!({"id": 1, "name": "a", "note": null, "price": 1.5, "spec": {"x": 1}})),
            item(2, json!({"price": 2, "spec": {"y": [true]}, "note": "n", "name": null, "id": 2})),
            item(1, json!({"id": 1, "note": "only this"})),
            Raw { value: Some(b"{\"id\": 3".to_vec()), ..item(3, Value::Null) },
            item(4, json!({"id": 4})),
            item(4, Value::Null),
        ])
        .await;
    worker.subscribe(&target, "item", merged(plain_json(), json!({"auto.create": true}))).await;
    worker.drain(&["in"]).await;
    let rows = target.rows("SELECT id, name, note, price, spec FROM item ORDER BY id").await;
    let rows: Vec<_> = rows.iter().map(|row| row.replace(": ", ":")).collect();
    assert_eq!(rows, [r#"1|a|only this|1.5|{"x":1}"#, r#"2|NULL|n|2|{"y":[true]}"#]);
    let letters = target.dead_letters().await;
    assert!(matches!(&letters[..], [reason] if reason.contains("the value is not JSON")), "{letters:?}");
}

#[tokio::test]
async fn a_connector_inherits_the_workers_converter_unless_it_names_its_own() {
    let mut worker = Worker::prepare(
        "key.converter=StringConverter\nvalue.converter=JsonConverter\nvalue.converter.schemas.enable=false",
    );
    worker.resume().await;
    let source = Db::new(Kind::Sqlite, BIN).await;
    worker.publish(&source, "bin", json!({"topic.creation.default.partitions": 1})).await;
    source.run("INSERT INTO bin VALUES ('A1', 1); DELETE FROM bin").await;
    worker.drain(&["out"]).await;
    worker.change("out", json!({"value.converter": "org.apache.kafka.connect.json.JsonConverter"})).await;
    worker.tell("POST", "out", "/refresh").await;
    source.run("INSERT INTO bin VALUES ('B2', 2)").await;
    worker.drain(&["out"]).await;
    let seen: Vec<_> = read_bytes(&worker.name("bin")).await.iter().map(|record| record.text()).collect();
    assert_eq!(seen[..2], [r#"Struct{code=A1} {"code":"A1","qty":1}"#, "Struct{code=A1} null"]);
    assert!(seen[2].starts_with(r#"Struct{code=B2} {"schema":{"type":"struct""#), "{seen:?}");
}

#[tokio::test]
async fn text_and_bytes_travel_as_they_are() {
    let table = "CREATE TABLE file (name text PRIMARY KEY, body bytea)";
    let (worker, source, target) =
        (Worker::start().await, Db::new(Kind::Postgres, table).await, Db::new(Kind::Postgres, table).await);
    let formats = json!({
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.converters.ByteArrayConverter"});
    let extract = json!({"k": {"type": "ExtractField$Key", "field": "name"}, "v": {"type": "ExtractField$Value", "field": "body"}});
    worker.publish(&source, "file", with_transforms(formats.clone(), extract)).await;
    source.run(r"INSERT INTO file VALUES ('é', '\x00ff'), ('gone', ''); DELETE FROM file WHERE name = 'gone'").await;
    let hoist = json!({"v": {"type": "HoistField$Value", "field": "body"}});
    worker.subscribe(&target, "file", with_transforms(merged(formats, json!({"pk.fields": "name"})), hoist)).await;
    worker.drain(&["out", "in"]).await;
    assert_eq!(target.rows("SELECT * FROM file").await, [r"é|\x00ff"]);
    let records = read_bytes(&worker.name("file")).await;
    assert!(
        records
            .iter()
            .any(|record| record.key.as_deref() == Some("é".as_bytes()) && record.value == Some(vec![0, 255]))
    );
}

#[tokio::test]
async fn what_a_converter_cannot_carry_is_refused_at_registration() {
    let (worker, source) = (Worker::start().await, Db::new(Kind::Sqlite, BIN).await);
    let in_groups = |config: Value| merged(config, json!({"group.size": 5}));
    let header = json!({"h": {"type": "InsertHeader", "header": "a", "value.literal": "b"}});
    for (config, reason) in [
        (in_groups(plain_json()), "group.size: a sink knows a group by its schema"),
        (in_groups(converters("XmlConverter", json!({}))), "group.size: a sink knows a group by its schema"),
        (
            in_groups(json!({"key.converter.key.schema.id.serializer": "HeaderSchemaIdSerializer"})),
            "group.size: a group's members have no headers",
        ),
        (in_groups(with_transforms(json!({}), header)), "group.size: a group's members have no headers"),
        (json!({"value.converter": "ByteArrayConverter"}), "value.converter: ByteArrayConverter takes only bytes"),
    ] {
        let message = refusal(&worker, worker.source_config(&source, "bin", config)).await;
        assert!(message.contains(reason), "{message}");
    }
    assert_eq!(worker.get("/connectors").await, json!([]));
}
