//! How records are applied, and where a sink stands.

use serde_json::json;

use crate::rig::{BIN, BINS, Db, Kind, Raw, Worker, kafka_tool, until};

/// Inserting a record a second time would show as another row.
const LEDGER: &str = "CREATE TABLE bin (code varchar(9), qty int)";

fn numbered(range: std::ops::Range<i32>) -> impl Iterator<Item = (String, Option<i32>)> {
    range.map(|number| (format!("K{number}"), Some(number)))
}

on_databases!(
    changes_to_one_key_in_a_batch_keep_their_order,
    tombstones_can_be_ignored,
    an_upsert_keeps_other_columns_and_cascading_children,
    a_key_without_a_unique_index_is_still_upserted,
    what_the_target_lacks_stops_the_task_with_the_remedy,
    a_batch_commits_when_it_is_full_or_old,
);

async fn changes_to_one_key_in_a_batch_keep_their_order(kind: Kind) {
    let (worker, target) = (Worker::start().await, Db::new(kind, BIN).await);
    let topic = worker.topic("bin").create(1).await;
    topic.send_bins([("C3", Some(1)), ("D4", Some(5)), ("C3", Some(2))]).await;
    topic
        .send_bins([("A1", Some(1)), ("A1", None), ("A1", Some(9)), ("B2", Some(2)), ("B2", None), ("Z9", None)])
        .await;
    worker
        .subscribe(&target, "bin", json!({"threads": 1, "batch.commit.size": 9, "batch.commit.timeout.ms": 600_000}))
        .await;
    worker.drain(&["in"]).await;
    assert_eq!(target.rows(BINS).await, ["A1|9", "C3|2", "D4|5"]);
    assert_eq!(target.number("SELECT count(*) FROM rowferry_exceptions").await, 0);
}

async fn tombstones_can_be_ignored(kind: Kind) {
    let (worker, target) = (Worker::start().await, Db::new(kind, BIN).await);
    worker.topic("bin").create(1).await.send_bins([("A1", Some(1)), ("A1", None), ("Z9", None)]).await;
    worker.subscribe(&target, "bin", json!({"delete.enabled": false})).await;
    worker.drain(&["in"]).await;
    assert_eq!(target.rows(BINS).await, ["A1|1"]);
    assert_eq!(worker.task("in").await["counts"], json!({"applied": 1, "skipped_tombstones": 2}));
}

async fn an_upsert_keeps_other_columns_and_cascading_children(kind: Kind) {
    let tables = "CREATE TABLE bin (code varchar(9) PRIMARY KEY, qty int, local_note text);
        CREATE TABLE item (id int PRIMARY KEY, code varchar(9), FOREIGN KEY (code) REFERENCES bin (code) ON DELETE CASCADE);
        INSERT INTO bin VALUES ('A1', 1, 'ours'); INSERT INTO item VALUES (1, 'A1'), (2, 'A1')";
    let (worker, target) = (Worker::start().await, Db::new(kind, tables).await);
    worker.topic("bin").create(1).await.send_bins([("A1", Some(7))]).await;
    worker.subscribe(&target, "bin", json!({})).await;
    target
        .until_rows("SELECT qty, local_note, id FROM bin JOIN item USING (code) ORDER BY id", &["7|ours|1", "7|ours|2"])
        .await;
}

async fn a_key_without_a_unique_index_is_still_upserted(kind: Kind) {
    let (worker, target) =
        (Worker::start().await, Db::new(kind, &format!("{LEDGER}; INSERT INTO bin VALUES ('A1', 0), ('C3', 0)")).await);
    worker.topic("bin").create(1).await.send_bins([("A1", Some(1)), ("B2", Some(2)), ("C3", None)]).await;
    worker.subscribe(&target, "bin", json!({})).await;
    target.until_rows(BINS, &["A1|1", "B2|2"]).await;
}

async fn what_the_target_lacks_stops_the_task_with_the_remedy(kind: Kind) {
    let (worker, target) = (Worker::start().await, Db::new(kind, "").await);
    worker.topic("bin").create(1).await.send_bins([("A1", Some(1))]).await;
    worker.subscribe(&target, "bin", json!({})).await;
    for (remedy, next_step) in [
        ("set auto.create=true", "CREATE TABLE bin (code varchar(9) PRIMARY KEY)"),
        (
            "no column for the field \"qty\"",
            "DROP TABLE bin; CREATE TABLE bin (code varchar(9) PRIMARY KEY, qty int, shelf int NOT NULL)",
        ),
        ("\"shelf\"", "ALTER TABLE bin DROP COLUMN shelf"),
    ] {
        let reason = worker.until_failed("in").await;
        assert!(reason.contains(remedy), "{reason}");
        target.run(next_step).await;
        worker.tell("POST", "in", "/restart?includeTasks=true&onlyFailed=true").await;
    }
    target.until_rows(BINS, &["A1|1"]).await;
    assert_eq!(target.number("SELECT count(*) FROM rowferry_exceptions").await, 0);
}

async fn a_batch_commits_when_it_is_full_or_old(kind: Kind) {
    let (worker, target) = (Worker::start().await, Db::new(kind, BIN).await);
    let topic = worker.topic("bin").create(1).await;
    worker
        .subscribe(&target, "bin", json!({"threads": 1, "batch.commit.size": 5, "batch.commit.timeout.ms": 600_000}))
        .await;
    topic.send_bins(numbered(0..12)).await;
    target.until_rows("SELECT count(*) FROM bin", &["10"]).await;
    // A clean stop commits what was waiting.
    worker.stop_connector("in").await;
    assert_eq!(target.number("SELECT count(*) FROM bin").await, 12);

    worker.change("in", json!({"batch.commit.timeout.ms": 200})).await;
    worker.tell("PUT", "in", "/resume").await;
    topic.send_bins(numbered(12..13)).await;
    target.until_rows("SELECT count(*) FROM bin", &["13"]).await;
}

#[tokio::test]
async fn changing_the_lanes_after_a_kill_repeats_and_skips_nothing() {
    let (mut worker, target) = (Worker::start().await, Db::new(Kind::Postgres, LEDGER).await);
    worker.topic("bin").create(2).await.send_bins(numbered(0..400)).await;
    // One lane stops at this key while the others go on, which leaves them far apart.
    target.run(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN new; END $$;
         CREATE TRIGGER hold BEFORE INSERT ON bin FOR EACH ROW WHEN (new.code = 'K7') EXECUTE FUNCTION hold(); SELECT pg_advisory_lock(1)",
    )
    .await;
    worker.subscribe(&target, "bin", json!({"insert.mode": "insert", "threads": 3, "batch.commit.size": 10})).await;
    until("the other lanes", async || target.number("SELECT count(*) FROM bin").await, |count| *count > 200).await;
    assert!(worker.lag("in").await.unwrap() > 150, "the group's offsets must not pass the slowest lane");
    worker.tell("PUT", "in", "/pause").await;
    worker.kill();
    target.run("SELECT pg_advisory_unlock(1)").await;

    worker.resume().await;
    worker.change("in", json!({"threads": 4, "tasks.max": 2})).await;
    worker.tell("PUT", "in", "/resume").await;
    worker.drain(&["in"]).await;
    assert_eq!(target.rows("SELECT count(*), count(DISTINCT code) FROM bin").await, ["400|400"]);
}

#[tokio::test]
async fn a_task_whose_partition_was_taken_writes_nothing_more() {
    let (worker, target) = (Worker::start().await, Db::new(Kind::Postgres, LEDGER).await);
    let topic = worker.topic("bin").create(1).await;
    topic.send_bins(numbered(0..3)).await;
    worker.subscribe(&target, "bin", json!({"insert.mode": "insert"})).await;
    worker.drain(&["in"]).await;
    // As if a task of the first release, which stores no digests, had taken the partition and applied the next two records.
    target.run("DELETE FROM rowferry_offsets WHERE lanes = 0 AND lane > 0; UPDATE rowferry_offsets SET epoch = epoch + 1, next_offset = 5").await;
    topic.send_bins(numbered(3..6)).await;
    worker.drain(&["in"]).await;
    assert_eq!(target.rows("SELECT qty FROM bin ORDER BY 1").await, ["0", "1", "2", "5"]);
}

#[tokio::test]
async fn kafkas_own_tool_shows_the_lag_and_resets_the_offsets() {
    let (worker, source, target) =
        (Worker::start().await, Db::new(Kind::Postgres, BIN).await, Db::new(Kind::Postgres, LEDGER).await);
    worker.publish(&source, "bin", json!({"topic.creation.default.partitions": 1})).await;
    worker.subscribe(&target, "bin", json!({"insert.mode": "insert"})).await;
    source.run("INSERT INTO bin VALUES ('A1', 1), ('B2', 2)").await;
    worker.drain(&["out", "in"]).await;

    let group = format!("connect-{}", worker.name("in"));
    let tool = async |arguments: &[&str]| {
        kafka_tool("consumer.group.ConsumerGroupCommand", &[&["--group", &group], arguments].concat()).await
    };
    let described = tool(&["--describe"]).await;
    let row: Vec<&str> =
        described.lines().find(|line| line.starts_with(&group)).expect(&described).split_whitespace().collect();
    // Two records and the transaction's marker.
    assert_eq!(row[2..6], ["0", "3", "3", "0"], "{described}");

    worker.stop_connector("in").await;
    let reset = tool(&["--reset-offsets", "--to-offset", "1", "--all-topics", "--execute"]).await;
    assert_eq!(worker.lag("in").await, Some(2), "{reset}");
    worker.tell("PUT", "in", "/resume").await;
    worker.drain(&["in"]).await;
    worker.tell("POST", "in", "/restart").await;
    worker.until_healthy("in").await;
    assert_eq!(target.rows(BINS).await, ["A1|1", "B2|2", "B2|2"]);
}

#[tokio::test]
async fn a_sink_waits_for_its_topic_and_reads_a_recreated_one_from_its_start() {
    let (worker, target) = (Worker::start().await, Db::new(Kind::Sqlite, BIN).await);
    worker.subscribe(&target, "bin", json!({})).await;
    worker
        .until_task("in", "waiting", |task| {
            task["state"] == "RUNNING" && task["trace"].as_str().is_some_and(|trace| trace.contains("to be created"))
        })
        .await;
    let topic = worker.topic("bin").create(1).await;
    topic.send_bins(numbered(0..5)).await;
    worker.drain(&["in"]).await;

    topic.delete().await;
    topic.create(1).await.send_bins(numbered(5..7)).await;
    target.until_rows("SELECT count(*) FROM bin", &["7"]).await;
}

#[tokio::test]
async fn a_bare_key_fills_the_column_that_is_named_for_it() {
    let (worker, target) = (Worker::start().await, Db::new(Kind::Postgres, BIN).await);
    let topic = worker.topic("bin").create(1).await;
    let (keys, values) = (
        topic.writer("key", json!("string")).await,
        topic.record_writer("value", json!({"qty": "long", "unwanted": "int"})).await,
    );
    topic
        .send(&[Raw {
            key: keys.encode(json!("A1")),
            value: values.encode(json!({"qty": 4, "unwanted": 0})),
            ..Raw::default()
        }])
        .await;
    worker.subscribe(&target, "bin", json!({"pk.fields": "code", "fields.exclude": "unwanted"})).await;
    target.until_rows(BINS, &["A1|4"]).await;
}

#[tokio::test]
async fn a_task_without_a_partition_holds_up_no_rebalance() {
    let (worker, target) = (Worker::start().await, Db::new(Kind::Sqlite, BIN).await);
    let topic = worker.topic("bin").create(1).await;
    worker.subscribe(&target, "bin", json!({"tasks.max": 3})).await;
    let status = async || worker.get(&worker.path("in", "/status")).await["tasks"].to_string();
    for task in 0..3 {
        until("all tasks to run", status, |tasks| tasks.matches("RUNNING").count() == 3).await;
        worker.tell("POST", "in", &format!("/tasks/{task}/restart")).await;
        topic.send_bins([("A1", Some(task))]).await;
        target.until_rows(BINS, &[format!("A1|{task}")]).await;
    }
}
