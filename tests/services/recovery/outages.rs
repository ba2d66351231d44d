//! An outage is never a record's fault: nothing is dead-lettered, and nothing is lost.

use serde_json::{Value, json};

use crate::rig::{BIN, BINS, Db, Kind, Link, OwnServer, Proxy, Worker, unique_name, until};

/// Any record that is applied out of order, or twice, becomes a dead letter.
async fn guard_order(target: &Db) {
    target.forbid_when("UPDATE", "bin", "new.qty <= old.qty").await;
}

/// Changes to ten keys, with rising quantities.
fn changes(range: std::ops::Range<i32>) -> impl Iterator<Item = (String, Option<i32>)> {
    range.map(|number| (format!("K{}", number % 10), Some(number)))
}

async fn assert_all_500_landed(worker: &Worker, target: &Db) {
    worker.drain(&["in"]).await;
    assert_eq!(
        target.rows(BINS).await,
        (490..500).map(|number| format!("K{}|{number}", number % 10)).collect::<Vec<_>>()
    );
    assert_eq!(target.number("SELECT count(*) FROM rowferry_exceptions").await, 0);
    assert!(worker.until_healthy("in").await["retries"].is_null());
}

on_databases!(a_target_that_crashes_and_comes_back_gets_everything: postgres Postgres, mysql MySql);
async fn a_target_that_crashes_and_comes_back_gets_everything(kind: Kind) {
    let server = OwnServer::start(kind.service());
    let (worker, target) = (Worker::start().await, Db::on_server(kind, &server.address(), BIN).await);
    guard_order(&target).await;
    let topic = worker.topic("bin").create(3).await;
    topic.send_bins(changes(0..100)).await;
    worker.subscribe(&target, "bin", json!({"batch.commit.size": 1})).await;
    worker.drain(&["in"]).await;
    topic.send_bins(changes(100..300)).await;
    server.stop();
    topic.send_bins(changes(300..500)).await;
    let reason = worker.until_retrying("in").await;
    assert!(reason.starts_with("retrying") && reason.contains(&server.address()), "{reason}");
    assert!(worker.lag("in").await >= Some(200));
    server.resume();
    assert_all_500_landed(&worker, &target.another_session().await).await;
}

on_databases!(a_source_that_crashes_and_comes_back_publishes_everything_once: postgres Postgres, mysql MySql);
async fn a_source_that_crashes_and_comes_back_publishes_everything_once(kind: Kind) {
    let server = OwnServer::start(kind.service());
    let (worker, source) = (Worker::start().await, Db::on_server(kind, &server.address(), BIN).await);
    worker.publish(&source, "bin", json!({"batch.max.rows": 5})).await;
    source.run(&format!("INSERT INTO bin SELECT n, n FROM {}", source.numbers(500))).await;
    server.stop();
    worker.until_retrying("out").await;
    server.resume();
    worker.drain(&["out"]).await;
    worker.topic("bin").until_count(500).await;
}

/// Converter settings for another worker's built-in registry, reached through `proxy`.
fn registry_at(proxy: &Proxy) -> Value {
    let url = format!("http://{}/registry", proxy.address);
    json!({"key.converter.schema.registry.url": url, "value.converter.schema.registry.url": url})
}

#[tokio::test]
async fn an_external_registry_that_is_down_delays_both_connectors() {
    let (worker, registry) = (Worker::start().await, Worker::start().await);
    let (source, target) = (Db::new(Kind::Postgres, BIN).await, Db::new(Kind::Postgres, BIN).await);
    guard_order(&target).await;
    let (for_source, for_sink) = (Proxy::to(&registry.url[7..]).await, Proxy::to(&registry.url[7..]).await);
    [&for_source, &for_sink].iter().for_each(|proxy| proxy.set(Link::Cut));
    worker.publish(&source, "bin", registry_at(&for_source)).await;
    worker.subscribe(&target, "bin", registry_at(&for_sink)).await;
    let upsert = |(code, qty): (String, Option<i32>)| {
        format!(
            "INSERT INTO bin VALUES ('{code}', {}) ON CONFLICT (code) DO UPDATE SET qty = excluded.qty;",
            qty.unwrap()
        )
    };
    source.run(&changes(0..500).map(upsert).collect::<String>()).await;

    for (connector, proxy) in [("out", &for_source), ("in", &for_sink)] {
        assert!(worker.until_retrying(connector).await.contains("schema registry does not answer"));
        proxy.set(Link::Open);
    }
    worker.drain(&["out"]).await;
    assert_all_500_landed(&worker, &target).await;
    assert_eq!(registry.get("/registry/subjects").await, json!([worker.name("bin-key"), worker.name("bin-value")]));
    assert_eq!(worker.get("/registry/subjects").await, json!([]));
}

#[tokio::test]
async fn only_a_registrys_own_word_makes_a_schema_unknown() {
    let (worker, target) = (Worker::start().await, Db::new(Kind::Sqlite, BIN).await);
    let topic = worker.topic("bin").create(1).await;
    let mut records = topic.bins(changes(0..2)).await;
    records[1].value.as_mut().unwrap()[1] = 7;
    topic.send(&records).await;
    // Any web server answers 404 at the wrong path.
    worker
        .subscribe(&target, "bin", json!({"value.converter.schema.registry.url": format!("{}/wrong", worker.url)}))
        .await;
    assert!(worker.until_failed("in").await.contains("check schema.registry.url"));
    assert_eq!(target.number("SELECT count(*) FROM rowferry_exceptions").await, 0);

    worker.change("in", json!({"value.converter.schema.registry.url": format!("{}/registry", worker.url)})).await;
    worker.drain(&["in"]).await;
    assert_eq!(target.rows("SELECT kafka_offset FROM rowferry_exceptions").await, ["1"]);
}

on_databases!(a_silent_link_times_out_and_the_api_still_answers: postgres Postgres, mysql MySql);
async fn a_silent_link_times_out_and_the_api_still_answers(kind: Kind) {
    let (worker, source, target) = (Worker::start().await, Db::new(kind, BIN).await, Db::new(kind, BIN).await);
    let proxy = Proxy::to(source.address()).await;
    let through_proxy = |url: String| json!({"connection.url": url.replace(source.address(), &proxy.address), "query.timeout.ms": 1500});
    worker.publish(&source, "bin", through_proxy(source.source_url())).await;
    worker.subscribe(&target, "bin", through_proxy(target.sink_url())).await;
    source.run("INSERT INTO bin VALUES ('A1', 1)").await;
    worker.drain(&["out", "in"]).await;

    proxy.set(Link::Silent);
    source.run("INSERT INTO bin VALUES ('B2', 2)").await;
    for connector in ["out", "in"] {
        let task = worker
            .until_task(connector, "timed out", |task| {
                task["trace"].as_str().is_some_and(|trace| trace.contains("did not answer"))
            })
            .await;
        assert!(task["last_success_ms"].is_i64(), "{task}");
    }
    worker.tell("PUT", "out", "/pause").await;
    worker.until_task("out", "PAUSED", |task| task["state"] == "PAUSED").await;
    worker.stop_connector("in").await;

    proxy.set(Link::Open);
    for connector in ["out", "in"] {
        worker.tell("PUT", connector, "/resume").await;
    }
    target.until_same_as(&source, BINS).await;
    source.run("DROP TABLE bin").await;
    assert!(worker.until_failed("out").await.contains("there is no table bin"));
}

#[tokio::test]
async fn while_kafka_is_down_the_application_can_write_and_alter_and_nothing_is_lost() {
    let kafka = OwnServer::start("kafka");
    let mut worker = Worker::prepare_at(kafka.address(), &unique_name(), "").with_failpoints();
    worker.resume().await;
    let (source, target) = (
        Db::new(Kind::Postgres, BIN).await,
        Db::new(Kind::Postgres, "CREATE TABLE bin (code text, qty int, shelf int)").await,
    );
    source.run(&format!("INSERT INTO bin SELECT n, n FROM {}", source.numbers(3000))).await;
    worker.subscribe(&target, "bin", json!({"insert.mode": "insert"})).await;
    // The backfill holds a snapshot of the table itself.
    let failpoint = worker.arm("source.publish", "after", "freeze");
    worker.put("out", worker.source_config(&source, "bin", json!({"batch.max.rows": 10}))).await;
    failpoint.until_fired().await;
    worker.until_frozen().await;
    // A lone broker that is killed while it writes a transaction's markers can leave that transaction open for good.
    until("the first batch", async || worker.topic("bin").read_raw().await.len(), |count| *count == 10).await;
    kafka.stop();
    worker.signal("-CONT");

    source.run("SET lock_timeout = '8s'; ALTER TABLE bin ADD COLUMN shelf int; ALTER TABLE bin DROP COLUMN shelf; INSERT INTO bin VALUES ('A1', 1)").await;
    worker.until_task("out", "held up", |task| task["trace"].is_string()).await;
    kafka.resume();
    target.until_rows("SELECT count(DISTINCT code) FROM bin", &["3001"]).await;
    assert_eq!(target.number("SELECT count(*) FROM bin WHERE code <> 'A1'").await, 3000);
}
