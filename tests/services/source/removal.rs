//! Deleting a source, with and without its capture.

use serde_json::{Value, json};

use crate::rig::{BIN, Db, Kind, Worker};

on_databases!(purging_is_refused_while_rows_wait_unless_forced, purging_an_idle_source_leaves_nothing_behind);

async fn purging_is_refused_while_rows_wait_unless_forced(kind: Kind) {
    let (worker, source) = (Worker::start().await, Db::new(kind, BIN).await);
    let before = source.objects().await;
    worker.publish(&source, "bin", json!({})).await;
    worker.tell("PUT", "out", "/pause").await;
    worker.until_task("out", "PAUSED", |task| task["state"] == "PAUSED").await;
    source.run("INSERT INTO bin VALUES ('A1', 1), ('B2', 2)").await;
    let (code, body) = worker.call("DELETE", &worker.path("out", "?purge=true"), Value::Null).await;
    assert!(code == 409 && body["message"].as_str().unwrap().starts_with("2 rows wait in"), "{body}");
    assert_eq!(
        (worker.lag("out").await, &worker.get(&worker.path("out", "/status")).await["connector"]["state"]),
        (Some(2), &json!("PAUSED"))
    );

    worker.tell("DELETE", "out", "?purge=true&force=true").await;
    assert_eq!(source.objects().await, before);
    // The same name starts afresh, whatever its old receipts say.
    worker.publish(&source, "bin", json!({})).await;
    worker.topic("bin").until_count(2).await;
}

async fn purging_an_idle_source_leaves_nothing_behind(kind: Kind) {
    let (worker, source) = (Worker::start().await, Db::new(kind, BIN).await);
    let before = source.objects().await;
    source.run("CREATE TABLE p (id int PRIMARY KEY)").await;
    worker.publish(&source, "bin, p", json!({"table.p.publishing.table": "p_bin_too", "loop.detection": true})).await;
    source.run("INSERT INTO bin VALUES ('A1', 1)").await;
    worker.drain(&["out"]).await;
    source.run("DROP TABLE p").await;
    worker.change("out", json!({"tables": "bin", "table.p.publishing.table": null})).await;
    assert_ne!(source.objects().await, before);
    worker.tell("DELETE", "out", "?purge=true").await;
    assert_eq!(source.objects().await, before);
    source.another_session().await.run("INSERT INTO bin VALUES ('B2', 2)").await;
}

#[tokio::test]
async fn a_plain_delete_says_that_the_capture_stays_and_another_connector_can_take_it_over() {
    let (worker, source) = (
        Worker::start().await,
        Db::new(Kind::Postgres, "CREATE SCHEMA depot; CREATE TABLE depot.part (id int PRIMARY KEY)").await,
    );
    worker.publish(&source, "depot.part", json!({})).await;
    source.run(&format!("INSERT INTO depot.part SELECT n FROM {}", source.numbers(50_000))).await;
    source.until_rows("SELECT count(*) FROM depot.p_part", &["0"]).await;
    worker.stop_connector("out").await;
    worker.tell("DELETE", "out", "").await;
    assert!(worker.log().contains("its triggers or its slot are kept"));

    source.run("DELETE FROM depot.part WHERE id <= 100; UPDATE depot.rowferry_mutex SET owner = NULL").await;
    worker
        .put(
            "heir",
            worker.source_config(&source, "depot.part", json!({"topic": worker.name("rest"), "backfill": false})),
        )
        .await;
    assert!(worker.topic("rest").until_count(100).await.iter().all(|seen| seen.op() == "delete"));
}

/// MySQL cannot undo DDL, so a task that fails between making triggers and storing them leaves them in place.
#[tokio::test]
async fn triggers_that_were_never_stored_go_with_the_setting_or_with_a_purge() {
    let source =
        Db::new(Kind::MySql, &format!("{BIN}; CREATE TABLE label (id int PRIMARY KEY, code varchar(9))")).await;
    let (worker, admin) = (Worker::start().await, source.admin().await);
    let bare = admin.objects().await;
    let config = json!({"children": "labels", "children.labels.table": "label", "children.labels.join": "code=code"});
    worker.publish(&source, "bin", config).await;
    admin
        .forbid_when("UPDATE", "rowferry_mutex", "JSON_EXTRACT(NEW.capture, '$.attachments') RLIKE 'label|_new'")
        .await;
    let installed = admin.objects().await;
    let fail_with = async |key: &str, value: &str| {
        worker.change("out", json!({key: value})).await;
        assert!(worker.until_failed("out").await.contains("cannot install the triggers"));
        assert_ne!(admin.objects().await, installed);
    };
    for (key, value) in [("children.labels.watch", "true"), ("trigger.suffix", "_new")] {
        fail_with(key, value).await;
        worker.change("out", json!({key: null})).await;
        worker.until_task("out", "running", |task| task["state"] == "RUNNING").await;
        worker.until_healthy("out").await;
        assert_eq!(admin.objects().await, installed);
    }
    fail_with("children.labels.watch", "true").await;
    worker.tell("DELETE", "out", "?purge=true").await;
    source.run("INSERT INTO bin VALUES ('A1', 1); INSERT INTO label VALUES (1, 'A1')").await;
    assert_eq!(admin.objects().await, bare);
}
