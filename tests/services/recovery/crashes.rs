//! Exactly once and in order, with many writers and a worker that is killed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};

use crate::rig::{BIN, Db, Kind, Method, Worker, merged, until};

pub const TABLES: &str = "CREATE TABLE orders (id int PRIMARY KEY, version int NOT NULL);
    CREATE TABLE order_lines (order_id int, line_no int, version int, PRIMARY KEY (order_id, line_no), FOREIGN KEY (order_id) REFERENCES orders (id));";
const CONTENTS: [&str; 2] = ["SELECT * FROM orders ORDER BY 1", "SELECT * FROM order_lines ORDER BY 1, 2"];
const WRITERS: u64 = 8;

fn with_lines(more: Value) -> Value {
    merged(json!({"children": "lines", "children.lines.table": "order_lines"}), more)
}

/// Writers that change orders as far as they are allowed, and note each change in the same transaction.
struct Load {
    orders: usize,
    allowed: Semaphore,
    committed: watch::Sender<usize>,
    late: AtomicUsize,
    rolled_back: AtomicUsize,
}

impl Load {
    async fn prepare(method: Method, kind: Kind, orders: usize) -> (Self, Db) {
        let db = Db::captured_by(method, kind, TABLES).await;
        db.run("CREATE TABLE counter (id int PRIMARY KEY, n int); CREATE TABLE history (id int, n int, is_delete int, PRIMARY KEY (id, n))").await;
        db.run(&format!("INSERT INTO counter SELECT n, 0 FROM {}", db.numbers(orders))).await;
        (
            Self {
                orders,
                allowed: Semaphore::new(0),
                committed: watch::Sender::new(0),
                late: 0.into(),
                rolled_back: 0.into(),
            },
            db,
        )
    }

    async fn run(&self, db: &Db) {
        join_all((0..WRITERS).map(async |seed| self.write(db.another_session().await, Rng::with_seed(seed)).await))
            .await;
    }

    async fn write(&self, db: Db, mut random: Rng) {
        if db.kind == Kind::MySql {
            db.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await;
        }
        while let Ok(permit) = self.allowed.acquire().await {
            if let Err(error) = db.try_rows(&self.change(&mut random)).await {
                // Like any DDL on MySQL, CREATE TRIGGER can end a transaction that has read the table and then writes it.
                assert!(db.kind == Kind::MySql && error.contains("Deadlock found"), "{error}");
                continue;
            }
            match random.u32(0..100) {
                0..5 => {
                    db.run("ROLLBACK").await;
                    self.rolled_back.fetch_add(1, SeqCst);
                    continue;
                }
                // Others overtake it, unless they are all waiting for its lock.
                5 => {
                    let (mut others, now) = (self.committed.subscribe(), *self.committed.borrow());
                    drop(
                        tokio::time::timeout(Duration::from_secs(2), others.wait_for(|count| *count > now + 40)).await,
                    );
                    // Of so many commits, one at least has begun after this transaction wrote.
                    let is_overtaken = *self.committed.borrow() >= now + WRITERS as usize;
                    self.late.fetch_add(is_overtaken.into(), SeqCst);
                }
                _ => {}
            }
            db.run("COMMIT").await;
            permit.forget();
            self.committed.send_modify(|count| *count += 1);
        }
    }

    /// Exactly one change to one order, with its lines, left uncommitted.
    fn change(&self, random: &mut Rng) -> String {
        let (id, lines, may_delete) =
            (random.usize(1..=self.orders), random.u32(0..4), u8::from(random.u32(0..10) == 0));
        let this = format!("FROM history h JOIN counter c ON c.id = h.id AND c.n = h.n WHERE c.id = {id}");
        format!(
            "BEGIN; UPDATE counter SET n = n + 1 WHERE id = {id};
             INSERT INTO history SELECT id, n, {may_delete} * (SELECT count(*) FROM orders WHERE id = {id}) FROM counter WHERE id = {id};
             DELETE FROM order_lines WHERE order_id = {id};
             DELETE FROM orders WHERE id = {id} AND (SELECT is_delete {this}) = 1;
             UPDATE orders SET version = (SELECT n FROM counter WHERE id = {id}) WHERE id = {id};
             INSERT INTO orders SELECT h.id, h.n {this} AND is_delete = 0 AND NOT EXISTS (SELECT 1 FROM orders WHERE id = {id});
             INSERT INTO order_lines SELECT o.id, c.id, o.version FROM orders o, counter c WHERE o.id = {id} AND c.id <= {lines}"
        )
    }

    async fn until_committed(&self, count: usize) {
        self.committed.subscribe().wait_for(|committed| *committed >= count).await.unwrap();
    }
}

async fn assert_equal_and_caught_up(worker: &Worker, source: &Db, target: &Db) {
    worker.drain(&["out", "in"]).await;
    for query in CONTENTS {
        target.until_same_as(source, query).await;
    }
    assert_eq!(target.number("SELECT count(*) FROM rowferry_exceptions").await, 0);
}

on_databases!(each_change_arrives_once_and_in_order_across_kills: postgres Postgres, mysql MySql);
async fn each_change_arrives_once_and_in_order_across_kills(kind: Kind) {
    assert_each_change_once::<20_000>(kind, json!({})).await;
}

on_databases!(each_change_of_a_log_arrives_once_and_in_order_across_kills: postgres Postgres, mysql MySql);
async fn each_change_of_a_log_arrives_once_and_in_order_across_kills(kind: Kind) {
    assert_each_change_once::<6000>(kind, json!({"capture.method": "log"})).await;
}

on_databases!(each_change_arrives_once_and_in_order_across_changes_of_the_method: postgres Postgres, mysql MySql);
async fn each_change_arrives_once_and_in_order_across_changes_of_the_method(kind: Kind) {
    const CHANGES: usize = 3000;
    let (load, source) = Load::prepare(Method::Log, kind, 200).await;
    let name = source.name();
    if kind == Kind::MySql {
        let grant = format!(
            "GRANT INSERT, UPDATE, DELETE, CREATE, ALTER, TRIGGER, LOCK TABLES, DROP ON {name}.* TO {name}_source"
        );
        source.admin().await.run(&grant).await;
    }
    let (mut worker, before) = (Worker::start().await, source.objects().await);
    worker.publish(&source, "orders", json!({"batch.max.rows": 100})).await;
    let switches = async {
        for (stage, method) in ["triggers", "log", "triggers", "log"].into_iter().enumerate() {
            load.allowed.add_permits(CHANGES / 4);
            load.until_committed(stage * CHANGES / 4 + 100).await;
            worker.change("out", json!({"capture.method": method})).await;
            let has_triggers = async || source.objects().await.iter().any(|object| object.contains("p_orders"));
            until("the capture to change", has_triggers, |found| *found == (method == "triggers")).await;
            if stage >= 2 {
                worker.kill();
                worker.resume().await;
            }
            let is_on_its_way = async || worker.task("out").await;
            until("the new method to work", is_on_its_way, |task| task["last_success_ms"].is_number()).await;
            worker.until_refreshed("out").await;
            worker.drain(&["out"]).await;
        }
        load.until_committed(CHANGES).await;
        load.allowed.close();
    };
    tokio::join!(load.run(&source), switches);
    assert_topic_has_the_history(&worker, &source, CHANGES).await;
    until("the triggers' tables to go", async || source.objects().await, |objects| *objects == before).await;
    assert_eq!(worker.gap_causes("out").await, [""; 0]);
}

#[tokio::test]
async fn each_change_arrives_across_kills_with_marks() {
    assert_each_change_once::<6000>(
        Kind::Postgres,
        json!({"after.publish": "mark", "confirm.batch.size": 700, "confirm.timeout.ms": 1000}),
    )
    .await;
}

#[tokio::test]
async fn each_change_arrives_across_kills_with_three_tasks() {
    assert_each_change_once::<6000>(Kind::Postgres, json!({"load.balancing": true, "tasks.max": 3})).await;
}

#[tokio::test]
async fn each_change_arrives_across_kills_in_groups() {
    run_with_kills::<6000>(Kind::Postgres, json!({"group.size": 7}), "new.version <= old.version").await;
}

// A reference is read when it is published, so several changes may show the same version.
#[tokio::test]
async fn each_change_arrives_across_kills_by_reference() {
    run_with_kills::<6000>(Kind::Postgres, json!({"storage.mode": "reference"}), "new.version < old.version").await;
}

/// Ends with the target equal to the source, and no update on the way that met `out_of_order`.
async fn run_with_kills<const CHANGES: usize>(kind: Kind, options: Value, out_of_order: &str) -> (Worker, Db) {
    let method = if options["capture.method"] == "log" { Method::Log } else { Method::Triggers };
    let ((load, source), target) = (Load::prepare(method, kind, 200).await, Db::new(kind, TABLES).await);
    // A change that the sink applied twice, or out of order, would fail here and become a dead letter.
    target.forbid_when("UPDATE", "orders", out_of_order).await;
    let mut worker = Worker::start().await;
    worker.publish(&source, "orders", with_lines(merged(json!({"batch.max.rows": 300}), options))).await;
    // A task that began its backfill after the writers would publish some rows both ways.
    let tasks = async || worker.get(&worker.path("out", "/status")).await["tasks"].as_array().unwrap().clone();
    until("every task to be at work", tasks, |tasks| tasks.iter().all(|task| task["last_success_ms"].is_number()))
        .await;
    worker.subscribe(&target, "orders", with_lines(json!({"threads": 3}))).await;

    write_with_kills::<CHANGES>(&load, &mut worker, &source, &target).await;
    assert!(load.late.load(SeqCst) > CHANGES / 2000 && load.rolled_back.load(SeqCst) > 100);
    assert_equal_and_caught_up(&worker, &source, &target).await;

    (worker, source)
}

async fn write_with_kills<const CHANGES: usize>(load: &Load, worker: &mut Worker, source: &Db, target: &Db) {
    const KILLS: usize = 5;
    let kills = async {
        let stage = CHANGES / (KILLS + 1);
        for number in 0..KILLS {
            let before = target.rows(CONTENTS[0]).await;
            load.allowed.add_permits(stage);
            // Each kill finds both connectors at work.
            until("the target to change", async || target.rows(CONTENTS[0]).await != before, |changed| *changed).await;
            load.until_committed(number * stage + stage / 2).await;
            worker.kill();
            worker.resume().await;
        }
        load.allowed.add_permits(CHANGES - KILLS * stage);
        load.until_committed(CHANGES).await;
        load.allowed.close();
    };
    tokio::join!(load.run(source), kills);
}

/// Sends orders from PostgreSQL into an empty database with [`TABLES`], and from there to PostgreSQL again. A change
/// that either connector of that database lost, repeated or reordered would show at the end.
pub async fn relay_with_kills<const CHANGES: usize>(properties: &str, sink_url: &str, source_settings: Value) {
    let ((load, source), target) =
        (Load::prepare(Method::Triggers, Kind::Postgres, 200).await, Db::new(Kind::Postgres, TABLES).await);
    target.forbid_when("UPDATE", "orders", "new.version <= old.version").await;
    let mut worker = Worker::prepare(properties);
    worker.resume().await;
    let onward = merged(json!({"topic.prefix": worker.name("relayed-")}), source_settings);
    worker.put("relay-out", worker.source_config(&source, "orders", with_lines(onward))).await;
    worker.until_healthy("relay-out").await;
    worker.publish(&source, "orders", with_lines(json!({}))).await;
    let inward = json!({"connection.url": sink_url, "threads": 2});
    worker.put("relay-in", worker.sink_config(&target, "orders", with_lines(inward))).await;
    worker.subscribe(&target, "orders", with_lines(json!({"topics": worker.name("relayed-orders")}))).await;

    write_with_kills::<CHANGES>(&load, &mut worker, &source, &target).await;
    worker.drain(&["out", "relay-in", "relay-out"]).await;
    assert_equal_and_caught_up(&worker, &source, &target).await;
}

async fn assert_each_change_once<const CHANGES: usize>(kind: Kind, options: Value) {
    let (worker, source) = run_with_kills::<CHANGES>(kind, options, "new.version <= old.version").await;
    assert_topic_has_the_history(&worker, &source, CHANGES).await;
}

async fn assert_topic_has_the_history(worker: &Worker, source: &Db, changes: usize) {
    let mut published: BTreeMap<i64, Vec<String>> = BTreeMap::new();
    for seen in worker.topic("orders").until_count(changes).await {
        let id = seen.key["id"].as_i64().unwrap();
        published.entry(id).or_default().push(format!("{id}|{}", seen.value["version"].as_i64().unwrap_or(-1)));
    }
    let committed = source
        .rows("SELECT id, CASE WHEN is_delete = 1 THEN -1 ELSE n END AS version FROM history ORDER BY id, n")
        .await;
    assert_eq!(committed.len(), changes);
    for (on_topic, in_database) in published.into_values().flatten().zip(committed) {
        assert_eq!(on_topic, in_database);
    }
}

on_databases!(a_backfill_during_writes_resumes_after_a_kill: postgres Postgres, mysql MySql);
async fn a_backfill_during_writes_resumes_after_a_kill(kind: Kind) {
    backfill_during_writes(Method::Triggers, kind).await;
}

on_databases!(a_backfill_among_the_changes_of_a_log_resumes_after_a_kill: postgres Postgres, mysql MySql);
async fn a_backfill_among_the_changes_of_a_log_resumes_after_a_kill(kind: Kind) {
    backfill_during_writes(Method::Log, kind).await;
}

async fn backfill_during_writes(method: Method, kind: Kind) {
    const ORDERS: usize = 10_000;
    let ((load, source), target) = (Load::prepare(method, kind, ORDERS).await, Db::new(kind, TABLES).await);
    source
        .run("INSERT INTO orders SELECT id, 0 FROM counter; INSERT INTO order_lines SELECT id, 1, 0 FROM counter")
        .await;
    let mut worker = Worker::start().await;
    worker.topic("orders").create(3).await;
    worker.subscribe(&target, "orders", with_lines(json!({}))).await;
    worker.until_healthy("in").await;

    let backfill = async {
        load.allowed.add_permits(100);
        load.until_committed(100).await;
        worker.put("out", worker.source_config(&source, "orders", with_lines(json!({"batch.max.rows": 50})))).await;
        // The writers go on throughout, but no faster than such small batches can follow.
        let write_on = || load.allowed.add_permits(10);
        let backfilled = async || (write_on(), target.number("SELECT count(*) FROM orders WHERE version = 0").await).1;
        until("a part of the backfill", backfilled, |count| *count > 200).await;
        worker.kill();
        assert!(!worker.log().contains("backfill has read its last row"), "the kill came too late");
        worker.resume().await;
        let mut progress = async || {
            let keeps_up = method == Method::Log || source.number("SELECT count(*) FROM p_orders").await < 25;
            if keeps_up && load.allowed.available_permits() == 0 {
                write_on();
            }
            let has_ended = worker.log().contains("backfill has read its last row");
            if has_ended { usize::MAX } else { target.number("SELECT count(*) FROM orders").await as usize }
        };
        // On a busy machine, so many small batches take longer than one wait may.
        for wanted in [ORDERS / 4, ORDERS / 2, ORDERS * 3 / 4, usize::MAX] {
            until("the backfill to go on", &mut progress, |rows| *rows >= wanted).await;
        }
        load.allowed.close();
    };
    tokio::join!(load.run(&source), backfill);
    assert_equal_and_caught_up(&worker, &source, &target).await;

    let (mut versions, mut read) = (BTreeMap::new(), Vec::new());
    for seen in worker.topic("orders").read().await {
        let id = seen.key["id"].as_i64().unwrap();
        read.extend((seen.op() == "read").then_some(id));
        if let Some(version) = seen.value["version"].as_i64() {
            assert!(versions.insert(id, version) <= Some(version), "order {id} went back to version {version}");
        }
    }
    read.sort_unstable();
    assert!(read.len() > ORDERS / 2 && read.windows(2).all(|pair| pair[0] != pair[1]), "the backfill started over");
}

on_databases!(a_kill_between_commit_and_settling_repeats_nothing);
async fn a_kill_between_commit_and_settling_repeats_nothing(kind: Kind) {
    let (mut worker, source) = published_but_not_settled(kind).await;
    source.allow("DELETE", "p_bin").await;
    source.run("INSERT INTO bin VALUES ('D4', 4)").await;
    worker.resume().await;
    worker.drain(&["out"]).await;
    worker.topic("bin").until_count(4).await;
}

on_databases!(an_old_receipt_settles_no_row_of_a_publishing_table_that_starts_again);
async fn an_old_receipt_settles_no_row_of_a_publishing_table_that_starts_again(kind: Kind) {
    let (mut worker, source) = published_but_not_settled(kind).await;
    source.allow("DELETE", "p_bin").await;
    source
        .run(match kind {
            Kind::Postgres => "TRUNCATE p_bin RESTART IDENTITY",
            Kind::MySql => "TRUNCATE p_bin",
            Kind::Sqlite => "DELETE FROM p_bin; DELETE FROM sqlite_sequence",
        })
        .await;
    source.run("INSERT INTO bin VALUES ('D4', 4), ('E5', 5)").await;
    if kind != Kind::Postgres {
        assert_eq!(source.rows("SELECT adb_sequence FROM p_bin ORDER BY 1").await, ["1", "2"]);
    }
    worker.resume().await;
    worker.until_gap("out", "publishing table").await;
    // The gap's backfill adds all five rows.
    let seen = worker.topic("bin").until_count(10).await;
    assert_eq!(seen.iter().filter(|seen| seen.op() == "insert").count(), 5);
}

on_databases!(a_dropped_publishing_table_is_made_again_and_its_table_republished);
async fn a_dropped_publishing_table_is_made_again_and_its_table_republished(kind: Kind) {
    let (mut worker, source) = published_but_not_settled(kind).await;
    source.run("DROP TABLE p_bin").await;
    worker.resume().await;
    worker.until_healthy("out").await;
    worker.until_gap("out", "its publishing table was missing").await;
    source.another_session().await.run("INSERT INTO bin VALUES ('D4', 4)").await;
    let ops: Vec<_> = worker.topic("bin").until_count(7).await.iter().map(|seen| seen.op() == "read").collect();
    assert_eq!(ops.iter().filter(|is_read| **is_read).count(), 3);
}

/// A killed worker whose three rows are on the topic and still in the publishing table.
async fn published_but_not_settled(kind: Kind) -> (Worker, Db) {
    let (mut worker, source) = (Worker::start().await, Db::new(kind, BIN).await);
    worker.publish(&source, "bin", json!({})).await;
    source.forbid("DELETE", "p_bin").await;
    source.run("INSERT INTO bin VALUES ('A1', 1), ('B2', 2), ('C3', 3)").await;
    worker.topic("bin").until_count(3).await;
    worker.kill();
    assert_eq!(source.number("SELECT count(*) FROM p_bin").await, 3);
    (worker, source)
}
