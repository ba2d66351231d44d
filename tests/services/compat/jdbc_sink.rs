//! The configs of Confluent's, Aiven's and Debezium's JDBC sinks.

use serde_json::json;

use super::{config, register};
use crate::rig::{BIN, BINS, Db, Kind, Worker};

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
        (CONFLUENT, json!({"db.timezone": "Europe/Berlin"}), "db.timezone: this cannot be honoured"),
        (CONFLUENT, json!({"timestamp.fields.list": "at"}), "timestamp.fields.list: this cannot be honoured"),
        (CONFLUENT, json!({"connection.sslfactory": "x"}), "connection.sslfactory: there is no JDBC driver"),
        (CONFLUENT, json!({"insert.mode": "multi"}), "insert.mode: \\\"multi\\\" is not supported"),
        (AIVEN, json!({"batch.size": "many"}), "batch.size: \\\"many\\\" is not a whole number"),
        (AIVEN, json!({"table.types": "VIEW"}), "table.types: there is no such setting"),
        (
            DEBEZIUM,
            json!({"primary.key.mode": "record_header"}),
            "primary.key.mode: \\\"record_header\\\" is not supported",
        ),
        (DEBEZIUM, json!({"insert.mode": "upsert"}), "but primary.key.mode is none"),
        (DEBEZIUM, json!({"collection.name.format": "${source.table}"}), "collection.name.format: "),
        (DEBEZIUM, json!({"truncate.enabled": true}), "truncate.enabled: this cannot be honoured"),
        ("JdbcSinkConnector", json!({}), "several classes have the name"),
    ] {
        let (code, answer) =
            register(&worker, "in", config(class, &target, crate::rig::merged(json!({"topics": "t"}), more))).await;
        assert!(code == 400 && answer.contains(reason), "{answer}");
    }
}
