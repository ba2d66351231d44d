//! The Avro converter's settings.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::support::{converters, read_bytes, with_transforms};
use crate::rig::{BIN, BINS, Db, Kind, ScriptedRegistry, Worker};

async fn bins() -> (Worker, Db, Db) {
    let (worker, source, target) =
        (Worker::start().await, Db::new(Kind::Sqlite, BIN).await, Db::new(Kind::Sqlite, BIN).await);
    source.run("INSERT INTO bin VALUES ('A1', 1)").await;
    (worker, source, target)
}

#[tokio::test]
async fn subjects_follow_their_strategy_and_ids_can_travel_in_headers() {
    let ((worker, source, target), registry) = (bins().await, Worker::start().await);
    let failing = ScriptedRegistry::start().await;
    let package = "io.confluent.kafka.serializers";
    let settings = json!({
        "schema.registry.url": format!("{},{}/registry", failing.url, registry.url),
        "key.subject.name.strategy": format!("{package}.subject.RecordNameStrategy"),
        "value.subject.name.strategy": format!("{package}.subject.TopicRecordNameStrategy"),
        "value.schema.id.serializer": format!("{package}.schema.id.HeaderSchemaIdSerializer")});
    worker.publish(&source, "bin", converters("AvroConverter", settings.clone())).await;
    worker.subscribe(&target, "bin", converters("AvroConverter", settings)).await;
    target.until_rows(BINS, &["A1|1"]).await;

    let subject = worker.name("bin-bin.Value");
    assert_eq!(registry.get("/registry/subjects").await, json!(["bin.Key", subject]));
    let latest = registry.get(&format!("/registry/subjects/{subject}/versions/latest")).await;
    let record = read_bytes(&worker.name("bin")).await.remove(0);
    assert_eq!(
        hex::encode(&record.headers["__value_schema_id"]),
        format!("01{}", latest["guid"].as_str().unwrap().replace('-', ""))
    );
    assert_eq!((record.value.unwrap(), record.key.unwrap()[0]), (b"\x04A1\x02\x02".to_vec(), 0));
}

#[tokio::test]
async fn without_registering_a_source_waits_for_its_schema_or_writes_under_the_latest() {
    let (worker, source, _) = bins().await;
    worker
        .put("out", worker.source_config(&source, "bin", json!({"value.converter.auto.register.schemas": false})))
        .await;
    let reason = worker.until_failed("out").await;
    let (_, own_schema) = reason.split_once("The records' schema is ").expect(&reason);
    let topic = worker.topic("bin");
    topic.writer("value", serde_json::from_str(own_schema).unwrap()).await;
    worker.tell("POST", "out", "/restart?includeTasks=true").await;
    assert_eq!(topic.until_story(1).await, ["read {code:A1} {code:A1,qty:1}"]);

    let fields = json!([{"name": "site", "type": "string", "default": "north"}, {"name": "code", "type": "string"}]);
    topic.writer("value", json!({"type": "record", "name": "Bin", "fields": fields})).await;
    worker.change("out", json!({"value.converter.use.latest.version": true})).await;
    worker.tell("POST", "out", "/refresh").await;
    source.run("UPDATE bin SET qty = 2").await;
    assert!(worker.until_failed("out").await.contains("lacks the field \"qty\""));
    worker.change("out", json!({"value.converter.latest.compatibility.strict": false})).await;
    assert_eq!(topic.until_story(2).await[1], "update {code:A1} {site:north,code:A1}");

    let first = worker.get(&format!("/registry/subjects/{}-value/versions/1", topic.name)).await;
    worker.change("out", json!({"value.converter.use.schema.id": first["id"]})).await;
    worker.tell("POST", "out", "/refresh").await;
    source.run("UPDATE bin SET qty = 3").await;
    assert_eq!(topic.until_story(3).await[2], "update {code:A1} {code:A1,qty:3}");
    assert_eq!(worker.get(&format!("/registry/subjects/{}-value/versions", topic.name)).await, json!([1, 2]));
}

#[tokio::test]
async fn a_bare_key_keeps_its_type_and_records_that_transforms_make_get_names() {
    let table = "CREATE TABLE part (id int PRIMARY KEY, at timestamp)";
    let (worker, source) = (Worker::start().await, Db::new(Kind::Postgres, table).await);
    source.run("INSERT INTO part VALUES (7, '1970-01-01 00:00:01.5')").await;
    let transforms = json!({
        "id": {"type": "ExtractField$Key", "field": "id"},
        "at": {"type": "TimestampConverter$Value", "field": "at", "target.type": "Timestamp"},
        "inner": {"type": "HoistField$Value", "field": "b"}, "outer": {"type": "HoistField$Value", "field": "a"}});
    worker.publish(&source, "part", with_transforms(json!({}), transforms)).await;
    assert_eq!(worker.topic("part").until_story(1).await, ["read 7 {a:{b:{id:7,at:1500}}}"]);
    assert_eq!(worker.get(&format!("/registry/subjects/{}/versions/1/schema", worker.name("part-key"))).await, "int");
}

#[tokio::test]
async fn the_workers_credentials_go_only_to_the_workers_registry() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, heard) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
    let notes = heard.clone();
    let router = axum::Router::new().fallback(async move |headers: HeaderMap| {
        let given = headers.get("authorization").map_or("none", |value| value.to_str().unwrap()).to_owned();
        let code = if given == "none" { StatusCode::UNAUTHORIZED } else { StatusCode::OK };
        notes.lock().unwrap().push(given);
        (code, Json(json!({"id": 1})))
    });
    let mut serving = JoinSet::new();
    serving.spawn(async { axum::serve(listener, router).await.unwrap() });

    let mut worker = Worker::prepare(&format!(
        "value.converter.schema.registry.url={url}\nvalue.converter.basic.auth.credentials.source=USER_INFO\n\
         value.converter.basic.auth.user.info=app:canary"
    ));
    worker.resume().await;
    let source = Db::new(Kind::Sqlite, BIN).await;
    worker.publish(&source, "bin", json!({"value.converter": "AvroConverter"})).await;
    let changes: [Value; 3] = [
        json!({}),
        json!({"value.converter.schema.registry.url": url.replace("//", "//own:canary@")}),
        json!({"value.converter.schema.registry.url": url, "value.converter.bearer.auth.token": "canary"}),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        worker.change("out", change).await;
        worker.tell("POST", "out", "/refresh").await;
        source.run(&format!("INSERT INTO bin VALUES ('{number}', 1)")).await;
        worker.drain(&["out"]).await;
    }
    let shown = worker.get(&worker.path("out", "")).await.to_string();
    worker.change("out", json!({"value.converter.bearer.auth.token": null})).await;
    worker.tell("POST", "out", "/refresh").await;
    source.run("INSERT INTO bin VALUES ('last', 1)").await;
    assert!(worker.until_failed("out").await.contains("answered 401"));
    // A task that starts again asks again.
    let mut heard = heard.lock().unwrap().clone();
    heard.dedup();
    assert_eq!(heard, ["Basic YXBwOmNhbmFyeQ==", "Basic b3duOmNhbmFyeQ==", "Bearer canary", "none"]);
    assert!(!(shown + &worker.log()).contains("canary"));
}
