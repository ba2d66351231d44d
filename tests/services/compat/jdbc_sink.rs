//! The configs of Confluent's, Aiven's and Debezium's JDBC sinks.

use serde_json::json;

use super::{config, register};
use crate::formats::support::{json_record, plain_json, with_transforms};
use crate::rig::{BIN, BINS, Db, Kind, Raw, Worker, merged};

const CONFLUENT: &str = "io.confluent.connect.jdbc.JdbcSinkConnector";
const AIVEN: &str = "io.aiven.connect.jdbc.JdbcSinkConnector";
const DEBEZIUM: &str = "io.debezium.connector.jdbc.JdbcSinkConnector";

#[tokio::test]
async fn each_has_its_own_defaults_and_names() {
    let worker = Worker::start().await;
    let target = Db::new(Kind::Postgres, &format!("CREATE SCHEMA {}", worker.id)).await;
    let topic = worker.topic("Bin-1").create(1).await;
    let (keys, values) = (
        topic.record_writer("key", json!({"Code": "string"})).await,
        topic.record_writer("value", json!({"Code": "string", "Qty": "int", "Note": "string"})).await,
    );
    let record = |code, qty: Option<i32>| crate::rig::Raw {
        key: keys.encode(json!({"Code": code})),
        value: qty.and_then(|qty| values.encode(json!({"Code": code, "Qty": qty, "Note": "n"}))),
        headers: Vec::new(),
    };
    topic.send(&[record("A1", Some(1)), record("A1", Some(2)), record("B2", Some(3)), record("B2", None)]).await;

    let sinks = [
        ("confluent", CONFLUENT, json!({"auto.create": true, "max.retries": 3, "db.timezone": "UTC"})),
        (
            "aiven",
            AIVEN,
            json!({"auto.create": true, "insert.mode": "multi", "table.name.normalize": true, "table.name.format": "a.${topic}", "fields.whitelist": "Qty"}),
        ),
        (
            "debezium",
            DEBEZIUM,
            json!({"schema.evolution": "basic", "insert.mode": "UPSERT", "primary.key.mode": "record_key", "delete.enabled": true,
                "field.exclude.list": format!("{}:Note", topic.name), "errors.retry.timeout": 60000}),
        ),
    ];
    for (name, class, mut more) in sinks {
        more["topics"] = topic.name.as_str().into();
        let (code, answer) = register(&worker, name, config(class, &target, more)).await;
        assert!(code == 201 && (name != "confluent" || answer.contains("max.retries is ignored")), "{answer}");
        worker.drain(&[name]).await;
    }
    let id = &worker.id;
    assert_eq!(
        target.rows(&format!(r#"SELECT "Code", "Qty" FROM {id}."Bin-1" ORDER BY 2"#)).await,
        ["A1|1", "A1|2", "B2|3"]
    );
    assert_eq!(target.rows(&format!(r#"SELECT * FROM "a_{id}_Bin_1" ORDER BY "Qty""#)).await, ["1", "2", "3"]);
    assert_eq!(target.rows(&format!(r#"SELECT t, code, qty FROM "{id}_bin-1" t"#)).await, ["(A1,2)|A1|2"]);
    assert!(worker.warnings("debezium").await.contains("errors.retry.timeout is ignored"));
    assert_eq!(
        target.rows("SELECT tablename FROM pg_tables WHERE tablename LIKE 'rowferry%'").await,
        ["rowferry_offsets"]
    );
}

#[tokio::test]
async fn a_bad_record_stops_the_task_unless_it_is_tolerated_and_is_never_dropped() {
    let (worker, target) = (Worker::start().await, Db::new(Kind::MySql, BIN).await);
    let topic = worker.topic("bin").create(1).await;
    topic.send_bins([("A1", Some(-1)), ("B2", Some(2))]).await;
    worker.put("in", config(CONFLUENT, &target, json!({"topics": topic.name, "table.name.format": "bin"}))).await;
    assert!(worker.until_failed("in").await.contains("offset 0"));

    worker.change("in", json!({"errors.tolerance": "all"})).await;
    target.until_rows(BINS, &["B2|2"]).await;
    assert!(worker.warnings("in").await.contains("not dropped") && target.dead_letters().await.len() == 1);

    worker.stop_connector("in").await;
    worker.change("in", json!({"errors.deadletterqueue.topic.name": worker.name("dlq")})).await;
    worker.tell("PUT", "in", "/resume").await;
    topic.send_bins([("C3", Some(-3))]).await;
    assert_eq!(worker.topic("dlq").until_count(1).await[0].key, json!({"code": "C3"}));
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_under_its_own_name() {
    let (worker, target) = (Worker::start().await, Db::new(Kind::Postgres, "").await);
    for (class, more, reason) in [
        (CONFLUENT, json!({"db.timezone": "Berlin"}), "is not a time zone"),
        (CONFLUENT, json!({"timestamp.fields.list": "at"}), "timestamp.fields.list: this cannot be honoured"),
        (CONFLUENT, json!({"connection.sslfactory": "x"}), "connection.url: the URL's sslfactory must be"),
        (CONFLUENT, json!({"insert.mode": "multi"}), "insert.mode: \\\"multi\\\" is not supported"),
        (AIVEN, json!({"batch.size": "many"}), "batch.size: \\\"many\\\" is not a whole number"),
        (AIVEN, json!({"consumer.override.interceptor.classes": "com.shop.Decrypt"}), "loads no Java classes"),
        (DEBEZIUM, json!({"hibernate.connection.sslmode": "verify-full"}), "hibernate.connection.sslmode: "),
        (CONFLUENT, json!({"connection.dbname": "other"}), "in its usual place"),
        (DEBEZIUM, json!({"insert.mode": "upsert"}), "but primary.key.mode is none"),
        (DEBEZIUM, json!({"collection.name.format": "${topic}${source.table}"}), "collection.name.format: "),
        ("JdbcSinkConnector", json!({}), "several classes have the name"),
    ] {
        let (code, answer) =
            register(&worker, "in", config(class, &target, crate::rig::merged(json!({"topics": "t"}), more))).await;
        assert!(code == 400 && answer.contains(reason), "{answer}");
    }
}

#[tokio::test]
async fn what_kafka_connect_would_pass_over_is_only_warned_of() {
    let (worker, target) = (Worker::start().await, Db::new(Kind::MySql, BIN).await);
    let topic = worker.topic("bins").create(1).await;
    let record = |code: &str, qty: i32| Raw {
        key: Some(i64::from(qty).to_be_bytes().to_vec()),
        ..json_record(json!(null), json!({"code": code, "note": "n", "table": "bin"}))
    };
    topic.send(&[record("A0", 9)]).await;
    let transforms = json!({"keep": {"type": "io.confluent.connect.transforms.Filter$Value", "filter.condition": "$[?(@.code =~ /A.*/)]",
        "filter.type": "include", "missing.or.null.behavior": "include"}, "gone": {"type": "TombstoneHandler"},
        "route": {"type": "ExtractTopic$Value", "field": "table"}, "less": {"type": "ReplaceField$Value", "blacklist": "note, table"}});
    let more = json!({"topics": topic.name, "_comment": "x", "auto.craete": true, "batch.size": "", "insert.mode": "", "tasks.max": "", "transforms.unused.type": "Own",
        "key.converter": "org.apache.kafka.connect.converters.LongConverter", "pk.mode": "record_key", "pk.fields": "qty",
        "value.converter": "JsonConverter", "value.converter.schemas.enable": false, "delete.enabled": true, "connection.testOnBorrow": true,
        "connection.serverTimezone": "Asia/Tokyo", "consumer.override.auto.offset.reset": "latest", "consumer.override.enable.auto.commit": true});
    let (code, answer) = register(&worker, "in", with_transforms(config(CONFLUENT, &target, more), transforms)).await;
    let told = [
        "_comment is",
        "did you mean \\\"auto.create",
        "testOnBorrow is",
        "serverTimezone is",
        "unused.type is",
        "latest, so",
        "auto.commit is",
    ];
    assert!(code == 201 && told.iter().all(|words| answer.contains(words)), "{answer}");
    worker.drain(&["in"]).await;
    topic.send(&[record("A1", 1), Raw { value: None, ..record("A1", 1) }, record("B2", 2), record("A3", 3)]).await;
    worker.drain(&["in"]).await;
    assert_eq!(target.rows(BINS).await, ["A1|1", "A3|3"]);
}

#[tokio::test]
async fn debeziums_sink_takes_the_table_from_an_envelope_and_the_key_from_headers() {
    let (worker, target) =
        (Worker::start().await, Db::new(Kind::Postgres, &format!("{BIN}; {}", BIN.replace("bin", "kept_bin"))).await);
    let topic = worker.topic("changes").create(1).await;
    let change = |op: &str, code: &str| {
        let after = if op == "c" { json!({"qty": 1}) } else { json!(null) };
        let envelope = json!({"op": op, "before": null, "after": after, "source": {"db": "shop", "table": "bin"}});
        Raw {
            headers: Vec::from_iter((op != "t").then(|| ("code", code.into()))),
            ..json_record(json!(null), envelope)
        }
    };
    let tombstone = Raw { value: None, ..change("d", "C3") };
    topic
        .send(&[change("c", "A1"), change("t", ""), change("c", "B2"), change("c", "C3"), change("d", "C3"), tombstone])
        .await;
    for (name, more) in [
        ("emptied", json!({"collection.name.format": "${source.table}", "truncate.enabled": true})),
        ("kept", json!({"collection.name.format": "kept_${source.table}"})),
    ] {
        let common = json!({"topics": topic.name, "insert.mode": "upsert", "delete.enabled": true, "primary.key.mode": "record_header", "pk.mode": "kafka"});
        worker.put(name, config(DEBEZIUM, &target, merged(merged(common, plain_json()), more))).await;
    }
    worker.drain(&["emptied", "kept"]).await;
    assert_eq!(target.rows(BINS).await, ["B2|1"]);
    assert_eq!(target.rows(&BINS.replace("bin", "kept_bin")).await, ["A1|1", "B2|1"]);

    target.admin().await.run("CREATE TABLE label (code text REFERENCES bin ON DELETE CASCADE)").await;
    topic.send(&[change("t", "")]).await;
    assert!(worker.until_failed("emptied").await.contains("would cascade to public.label"));
}
