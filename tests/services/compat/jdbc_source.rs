//! The configs of Confluent's and Aiven's JDBC sources.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{Method, Uri};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::{config, import, register};
use crate::rig::{Db, Kind, Production, Worker, merged, run, until};

const CONFLUENT: &str = "io.confluent.connect.jdbc.JdbcSourceConnector";
const AIVEN: &str = "io.aiven.connect.jdbc.JdbcSourceConnector";

fn source(class: &str, worker: &Worker, db: &Db, more: Value) -> Value {
    let base = json!({"topic.prefix": worker.name(""), "poll.interval.ms": 50, "topic.creation.default.partitions": 1});
    config(class, db, merged(base, more))
}

async fn ids(worker: &Worker, topic: &str, count: usize) -> Vec<i64> {
    worker.topic(topic).until_count(count).await.iter().map(|seen| seen.value["id"].as_i64().unwrap()).collect()
}

on_databases!(a_cursor_goes_on_from_their_offset_and_is_stored_in_their_form);

async fn a_cursor_goes_on_from_their_offset_and_is_stored_in_their_form(kind: Kind) {
    let time = if kind == Kind::MySql { "datetime(6)" } else { "timestamp" };
    let rows = "(1, '2020-01-01 00:00:01.500250'), (2, '2020-01-01 00:00:01.500250'), (3, '2020-01-01 00:00:01.500100'), (4, '2020-01-01T00:00:02.000001')";
    let script =
        format!("CREATE TABLE job (id int PRIMARY KEY, changed {time} NOT NULL); INSERT INTO job VALUES {rows}");
    let (worker, db) = (Worker::start().await, Db::new(kind, &script).await);
    let more = json!({"mode": "timestamp+incrementing", "table.whitelist": "job", "incrementing.column.name": "id", "timestamp.column.name": "changed"});
    let body = json!({"name": worker.name("out"), "config": source(CONFLUENT, &worker, &db, more), "initial_state": "STOPPED"});
    assert_eq!(worker.call("POST", "/connectors", body).await.0, 201);
    let table = match kind {
        Kind::Postgres => "shop.public.job".to_owned(),
        Kind::MySql => format!("{}.job", db.url.rsplit('/').next().unwrap()),
        Kind::Sqlite => "job".to_owned(),
    };
    let partition = json!({"protocol": "1", "table": table});
    let theirs = json!({"partition": partition, "offset": {"timestamp": 1_577_836_801_500_i64, "timestamp_nanos": 500_250_000, "incrementing": 1}});
    assert_eq!(worker.call("PATCH", &worker.path("out", "/offsets"), json!({"offsets": [theirs]})).await.0, 200);
    worker.tell("PUT", "out", "/resume").await;
    assert_eq!(ids(&worker, "job", 2).await, [2, 4]);
    let stored = worker.get(&worker.path("out", "/offsets")).await["offsets"].clone();
    let cursor =
        ["timestamp", "timestamp_nanos", "incrementing"].map(|name| stored[0]["offset"][name].as_i64().unwrap());
    assert_eq!(
        (stored.as_array().unwrap().len(), &stored[0]["partition"], cursor),
        (1, &partition, [1_577_836_802_000, 1000, 4])
    );

    worker.tell("POST", "out", "/restart").await;
    db.run("INSERT INTO job VALUES (5, '2020-01-02 00:00:00')").await;
    assert_eq!(ids(&worker, "job", 3).await, [2, 4, 5]);
}

#[tokio::test]
async fn records_have_their_schemas_and_no_key() {
    let script = "CREATE TABLE part (id serial PRIMARY KEY, small numeric(4), price numeric(8, 2) NOT NULL, seen timestamptz, tag uuid, sizes int[]);
        INSERT INTO part VALUES (1, 7, 12.50, '2020-01-01 00:00:01.500999Z', '00000000-0000-0000-0000-000000000001', '{3}')";
    let (worker, db) = (Worker::start().await, Db::new(Kind::Postgres, script).await);
    worker
        .put("out", source(CONFLUENT, &worker, &db, json!({"mode": "incrementing", "numeric.mapping": "best_fit"})))
        .await;
    let seen = worker.topic("part").until_count(1).await.remove(0);
    let tag = "00000000-0000-0000-0000-000000000001";
    assert_eq!(
        (seen.key, seen.value),
        (
            json!(null),
            json!({"id": 1, "small": 7, "price": 12.5, "seen": 1_577_836_801_500_i64, "tag": tag, "sizes": [3]})
        )
    );
    let registered = worker.get(&format!("/registry/subjects/{}-value/versions/latest", worker.name("part"))).await;
    let schema: Value = serde_json::from_str(registered["schema"].as_str().unwrap()).unwrap();
    let types: Vec<&Value> = schema["fields"].as_array().unwrap().iter().map(|field| &field["type"]).collect();
    let timestamp = json!({"type": "long", "connect.name": "org.apache.kafka.connect.data.Timestamp", "connect.version": 1, "logicalType": "timestamp-millis"});
    assert_eq!(schema["name"], "part");
    assert_eq!(
        json!(types[..5]),
        json!(["int", ["null", {"type": "int", "connect.type": "int16"}], "double", ["null", timestamp], ["null", "string"]])
    );

    let query = json!({"mode": "bulk", "query": "SELECT seen FROM part", "topic.prefix": worker.name("q"), "poll.interval.ms": 600_000,
        "timestamp.granularity": "nanos_iso_datetime_string"});
    worker.put("query", source(CONFLUENT, &worker, &db, query)).await;
    assert_eq!(worker.topic("q").until_count(1).await[0].value, json!({"seen": "2020-01-01T00:00:01.500999000"}));
}

#[tokio::test]
async fn tables_are_chosen_by_lists_and_new_ones_are_found() {
    let script = "CREATE SCHEMA shop; CREATE TABLE shop.a1 (n int NOT NULL, id int); CREATE TABLE shop.a2 (id int); CREATE TABLE b (id int);
        INSERT INTO shop.a1 VALUES (1, 10); INSERT INTO b VALUES (1), (2)";
    let (worker, db) = (Worker::start().await, Db::new(Kind::Postgres, script).await);
    let more = json!({"mode": "incrementing", "table.include.list": "shop\\.a.*", "table.exclude.list": ".*2", "table.poll.interval.ms": 100,
        "incrementing.column.mapping": ".*a1:n, .*:id"});
    worker.put("out", source(CONFLUENT, &worker, &db, more)).await;
    assert_eq!(ids(&worker, "a1", 1).await, [10]);
    db.run(
        "CREATE TABLE shop.a3 (id int NOT NULL); INSERT INTO shop.a3 VALUES (30); INSERT INTO shop.a1 VALUES (2, 5)",
    )
    .await;
    assert_eq!((ids(&worker, "a3", 1).await, ids(&worker, "a1", 2).await), (vec![30], vec![10, 5]));

    let aiven = json!({"mode": "incrementing", "schema.pattern": "pub%", "incrementing.column.name": "id", "incrementing.initial": 1});
    worker.put("aiven", source(AIVEN, &worker, &db, aiven)).await;
    assert!(worker.until_failed("aiven").await.contains("validate.non.null=false"));
    worker.change("aiven", json!({"validate.non.null": false})).await;
    assert_eq!(ids(&worker, "b", 1).await, [2]);

    for (class, more, reason) in [
        (CONFLUENT, json!({}), "mode: this setting is required"),
        (CONFLUENT, json!({"mode": "bulk", "query.suffix": "WHERE id > 1"}), "query.suffix: only LIMIT"),
        (CONFLUENT, json!({"mode": "bulk", "table.types": "VIEW"}), "views are found only by name"),
        (AIVEN, json!({"mode": "bulk", "query": "call a()"}), "only on MySQL and MariaDB"),
    ] {
        let (code, answer) = register(&worker, "bad", source(class, &worker, &db, more)).await;
        assert!(code == 400 && answer.contains(reason), "{answer}");
    }
}

/// Neither maker's source can be fetched as a jar, so another worker stands for Kafka Connect here.
#[tokio::test]
async fn an_imported_source_goes_on_from_its_offsets() {
    let (old, new) = (Worker::start().await, Worker::start().await);
    let db = Db::new(Kind::Sqlite, "CREATE TABLE job (id INTEGER PRIMARY KEY); INSERT INTO job VALUES (1), (2)").await;
    let registry = format!("{}/registry", old.url);
    old.put(
        "out",
        source(CONFLUENT, &old, &db, json!({"mode": "incrementing", "value.converter.schema.registry.url": registry})),
    )
    .await;
    assert_eq!(ids(&old, "job", 2).await, [1, 2]);

    let (code, asked) = import(&old.url, &new, &[]).await;
    assert!(code == 1 && asked.contains("stop it there") && asked.contains("add --yes"), "{asked}");
    assert_eq!((import(&old.url, &new, &["--dry-run"]).await.0, new.get("/connectors").await), (0, json!([])));
    let (code, done) = import(&old.url, &new, &["--yes"]).await;
    assert!(code == 0 && done.contains("out: imported"), "{done}");
    assert_eq!(old.get(&old.path("out", "/status")).await["connector"]["state"], "STOPPED");
    db.run("INSERT INTO job VALUES (3)").await;
    assert_eq!(ids(&old, "job", 3).await, [1, 2, 3]);
    assert!(import(&old.url, &new, &["--yes"]).await.1.contains("has a connector of this name already"));
}

#[tokio::test]
async fn an_import_whose_copy_does_not_work_puts_the_original_back() {
    let (old, new) = (Worker::start().await, Worker::start().await);
    // The account has no password there, which the stand-in for Kafka Connect would mask.
    let db = Db::new(Kind::MySql, "CREATE TABLE job (id int PRIMARY KEY); INSERT INTO job VALUES (1)").await;
    let more = json!({"mode": "incrementing", "incrementing.column.name": "id", "table.whitelist": "job",
        "value.converter.schema.registry.url": format!("{}/registry", old.url)});
    old.put("out", source(CONFLUENT, &old, &db, more)).await;
    assert_eq!(ids(&old, "job", 1).await, [1]);
    // A source checks this only when it starts.
    db.run("ALTER TABLE job DROP PRIMARY KEY, MODIFY id int NULL").await;

    let (code, text) = import(&old.url, &new, &["--yes"]).await;
    assert!(code == 1 && text.contains("the copy does not work"), "{text}");
    assert_eq!(new.get("/connectors").await, json!([]));
    assert_eq!(old.get(&old.path("out", "/status")).await["connector"]["state"], "RUNNING");
}

/// Serves a worker's API under the URL that it returns, but keeps requests for a status waiting while `gate` is locked.
async fn gated(worker: &Worker, gate: Arc<Mutex<()>>) -> (String, JoinSet<()>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (front, back, http) =
        (format!("http://{}", listener.local_addr().unwrap()), worker.url.clone(), worker.http.clone());
    let router = axum::Router::new().fallback(move |method: Method, uri: Uri, body: Bytes| async move {
        if uri.path().ends_with("/status") {
            drop(gate.lock().await);
        }
        let request = http.request(method, format!("{back}{uri}")).header("content-type", "application/json");
        let reply = request.body(body).send().await.unwrap();
        (reply.status(), reply.bytes().await.unwrap())
    });
    let mut serving = JoinSet::new();
    serving.spawn(async { axum::serve(listener, router).await.unwrap() });
    (front, serving)
}

#[tokio::test]
async fn an_import_whose_copy_fails_after_some_rows_gives_the_original_its_offsets() {
    let (old, new) = (Worker::start().await, Worker::start().await);
    let db = Db::new(Kind::MySql, "CREATE TABLE job (id int PRIMARY KEY); INSERT INTO job VALUES (1)").await;
    let more = json!({"mode": "incrementing", "incrementing.column.name": "id", "table.whitelist": "job",
        "value.converter.schema.registry.url": format!("{}/registry", old.url)});
    old.put("out", source(CONFLUENT, &old, &db, more)).await;
    assert_eq!(ids(&old, "job", 1).await, [1]);

    // The import must not see the copy while it still works.
    let gate = Arc::new(Mutex::new(()));
    let (closed, (front, _serving)) = (gate.lock().await, gated(&new, gate.clone()).await);
    let carry_a_row_and_fail = async {
        let status = async || new.call("GET", &old.path("out", "/status"), Value::Null).await.1;
        until("the copy to run", status, |status| status["tasks"][0]["state"] == "RUNNING").await;
        db.run("INSERT INTO job VALUES (2)").await;
        assert_eq!(ids(&old, "job", 2).await, [1, 2]);
        // A source checks this only when it starts.
        db.run("ALTER TABLE job DROP PRIMARY KEY, MODIFY id int NULL").await;
        new.call("POST", &old.path("out", "/restart?includeTasks=true"), Value::Null).await;
        until("the copy to fail", status, |status| status["tasks"][0]["state"] == "FAILED").await;
        db.run("ALTER TABLE job MODIFY id int NOT NULL, ADD PRIMARY KEY (id)").await;
        drop(closed);
    };
    let arguments = ["import", "--from", &old.url, "--url", &front, "--yes"];
    let ((code, text), ()) = tokio::join!(run(&arguments), carry_a_row_and_fail);
    assert!(
        code == 1 && text.contains("the copy does not work") && text.contains("the original is as it was"),
        "{text}"
    );
    assert_eq!(new.get("/connectors").await, json!([]));
    assert_eq!(old.get(&old.path("out", "/status")).await["connector"]["state"], "RUNNING");
    db.run("INSERT INTO job VALUES (3)").await;
    assert_eq!(ids(&old, "job", 3).await, [1, 2, 3]);
}

#[tokio::test]
async fn a_timestamp_cursor_is_warned_of_a_server_that_is_ahead_of_utc() {
    let script = "CREATE TABLE job (id int PRIMARY KEY, changed timestamp NOT NULL)";
    // The zone is the whole server's, so the shared one will not do.
    let (worker, server) = (Worker::start().await, Production::start(Kind::MySql, script).await);
    for (name, zone, mode, is_warned) in [
        ("utc", "+00:00", "timestamp", false),
        ("ids", "+09:00", "incrementing", false),
        ("ahead", "+09:00", "timestamp", true),
    ] {
        server.dba.run(&format!("SET GLOBAL time_zone = '{zone}'")).await;
        let column = if mode == "timestamp" { "changed" } else { "id" };
        let config = json!({"connector.class": CONFLUENT, "connection.url": server.connector_url(), "table.whitelist": "job",
            "topic.prefix": worker.name(name), "poll.interval.ms": 50, "mode": mode, format!("{mode}.column.name"): column});
        // An import shows the warnings of this reply.
        let body = json!({"name": worker.name(name), "config": config});
        let (code, created) = worker.call("POST", "/connectors", body).await;
        assert_eq!(code, 201, "{created}");
        let advice = created["warnings"].to_string();
        let status = worker.until_healthy(name).await["warnings"].to_string();
        let words = if is_warned { "time zone is +540 minutes from UTC" } else { "time zone" };
        assert_eq!([&advice, &status].map(|text| text.contains(words)), [is_warned; 2], "{name}: {advice} {status}");
    }
}

#[tokio::test]
async fn a_cursor_in_the_future_stops_the_source_until_its_offset_is_set() {
    let script = "CREATE TABLE job (id int PRIMARY KEY, changed timestamp NOT NULL);
        INSERT INTO job VALUES (1, now() - INTERVAL 2 HOUR), (2, now() - INTERVAL 10 MINUTE)";
    let (worker, db) = (Worker::start().await, Db::new(Kind::MySql, script).await);
    let more = json!({"mode": "timestamp", "table.whitelist": "job", "timestamp.column.name": "changed"});
    let body = json!({"name": worker.name("out"), "config": source(CONFLUENT, &worker, &db, more), "initial_state": "STOPPED"});
    assert_eq!(worker.call("POST", "/connectors", body).await.0, 201);
    let resume_at = async |hours: i64| {
        let partition = json!({"protocol": "1", "table": format!("{}.job", db.name())});
        let offset =
            json!({"timestamp": chrono::Utc::now().timestamp_millis() + hours * 3_600_000, "timestamp_nanos": 0});
        let offsets = json!({"offsets": [{"partition": partition, "offset": offset}]});
        assert_eq!(worker.call("PATCH", &worker.path("out", "/offsets"), offsets).await.0, 200);
        worker.tell("PUT", "out", "/resume").await;
    };
    // An hour ago, as a Java connector stores it on a server at UTC+9.
    resume_at(8).await;
    let reason = worker.until_failed("out").await;
    assert!(reason.contains("so rows would be skipped"), "{reason}");
    worker.stop_connector("out").await;
    resume_at(-1).await;
    assert_eq!(ids(&worker, "job", 1).await, [2]);

    let summary = worker.get(&worker.path("out", "/overview")).await;
    assert!(summary["lag_records"].is_null(), "a cursor cannot count what waits: {summary}");
    let (code, text) = worker.command(&["connectors", "delete", &worker.name("out")]).await;
    assert!(code == 0 && !(text.clone() + &worker.log()).contains("triggers"), "{text}{}", worker.log());
}

on_databases!(a_read_only_replica_is_read: postgres Postgres, mysql MySql);
async fn a_read_only_replica_is_read(kind: Kind) {
    let script = "CREATE TABLE job (id int PRIMARY KEY, price decimal(6, 2)); INSERT INTO job VALUES (1, 1.5), (2, 2.5), (3, 3.5)";
    let (worker, primary) = (Worker::start().await, Production::start(kind, script).await);
    if kind == Kind::MySql {
        primary.dba.run("GRANT CREATE TEMPORARY TABLES ON shop.* TO connector").await;
    }
    let replica = primary.standby().await;
    if kind == Kind::MySql {
        // A server among several numbers its rows in steps, and so it does in a bulk query's copy.
        replica.dba.run("SET GLOBAL read_only = 1, GLOBAL auto_increment_increment = 3").await;
    }
    let cursor = json!({"mode": "incrementing", "incrementing.column.name": "id"});
    let query = json!({"query": "SELECT id, price, id + 1 AS next FROM job"});
    for (name, more) in [
        ("table", merged(cursor.clone(), json!({"tables": "job"}))),
        ("query", merged(cursor.clone(), query)),
        ("bulk", json!({"query": "SELECT * FROM job ORDER BY id", "mode": "bulk", "poll.interval.ms": 600_000})),
    ] {
        let base = json!({"connector.class": "QuerySource", "connection.url": replica.connector_url(), "topic": worker.name(name),
            "topic.creation.default.partitions": 1, "max.rows.per.poll": 2, "poll.interval.ms": 50});
        worker.put(name, merged(base, more)).await;
        assert_eq!(ids(&worker, name, 3).await, [1, 2, 3]);
    }
    let theirs = json!({"connector.class": CONFLUENT, "connection.url": replica.connector_url(), "table.whitelist": "job",
        "topic.prefix": worker.name(""), "topic.creation.default.partitions": 1, "poll.interval.ms": 50});
    worker.put("jdbc", merged(theirs, cursor)).await;
    primary.dba.run("INSERT INTO job VALUES (4, 4.5)").await;
    for topic in ["table", "query", "job"] {
        assert_eq!(ids(&worker, topic, 4).await, [1, 2, 3, 4]);
    }
    assert!(worker.warnings("jdbc").await.contains("the server is read-only"));
}

#[tokio::test]
async fn mysqls_types_are_the_drivers_unless_the_connector_has_had_others_and_a_procedure_gives_its_rows() {
    let script = "CREATE TABLE part (id bigint unsigned PRIMARY KEY, flag bit(1), made year, price decimal(6, 2));
        INSERT INTO part VALUES (1, 1, 1971, 2.50)";
    let (worker, db) = (Worker::start().await, Db::new(Kind::MySql, script).await);
    let grant = format!("GRANT EXECUTE ON PROCEDURE parts TO {}_source", db.name());
    db.admin().await.run(&format!("CREATE PROCEDURE parts() SELECT id, price FROM part; {grant}")).await;
    let as_json = json!({"mode": "incrementing", "incrementing.column.name": "id", "value.converter": "JsonConverter",
        "value.converter.schemas.enable": false, "value.converter.decimal.format": "NUMERIC"});
    let called = json!({"mode": "bulk", "query": "call parts()", "topic.prefix": worker.name("called"), "poll.interval.ms": 600_000});
    worker.put("new", source(CONFLUENT, &worker, &db, as_json.clone())).await;
    worker.put("call", source(CONFLUENT, &worker, &db, merged(as_json.clone(), called))).await;
    let own = json!({"topic.prefix": worker.name("own-"), "column.types": "rowferry"});
    worker.put("old", source(CONFLUENT, &worker, &db, merged(as_json, own))).await;
    let last = async |topic: &str, count: usize| {
        let read =
            async || Vec::from_iter(worker.topic(topic).read_raw().await.into_iter().map(|raw| raw.value.unwrap()));
        String::from_utf8(until("records", read, |all| all.len() == count).await.pop().unwrap()).unwrap()
    };
    assert_eq!(last("part", 1).await, r#"{"id":1,"flag":1,"made":365,"price":2.50}"#);
    assert_eq!(last("called", 1).await, r#"{"id":1,"price":2.50}"#);
    assert_eq!(last("own-part", 1).await, r#"{"id":1,"flag":true,"made":1971,"price":2.50}"#);

    worker.stop_connector("old").await;
    worker.change("old", json!({"column.types": null})).await;
    worker.tell("PUT", "old", "/resume").await;
    db.run("INSERT INTO part VALUES (2, 0, 1972, 1)").await;
    assert_eq!(last("own-part", 2).await, r#"{"id":2,"flag":false,"made":1972,"price":1.00}"#);
}
