//! Whatever keeps changes out of the log, or takes the log away, opens a gap.

use serde_json::json;

use crate::rig::{BIN, BINS, Db, Kind, Production, Worker, until};

pub async fn slot_of(worker: &Worker) -> String {
    worker.get(&worker.path("out", "/lag")).await["log"]["name"].as_str().unwrap().to_owned()
}

pub async fn repair(worker: &Worker) {
    worker.until_backfilled("out").await;
    let (code, text) = worker.command(&["verify", "--repair", &worker.name("out"), &worker.name("in")]).await;
    assert_eq!((code, worker.gap_causes("out").await), (0, Vec::new()), "{text}");
}

on_databases!(a_truncate_is_a_gap_that_a_repair_closes: postgres Postgres, mysql MySql);
async fn a_truncate_is_a_gap_that_a_repair_closes(kind: Kind) {
    let (worker, source, target) = (Worker::start().await, Db::logged(kind, BIN).await, Db::new(kind, BIN).await);
    source.run("INSERT INTO bin VALUES ('A1', 1), ('B2', 2)").await;
    worker.publish(&source, "bin", json!({})).await;
    worker.subscribe(&target, "bin", json!({})).await;
    source.run("TRUNCATE bin; INSERT INTO bin VALUES ('C3', 3)").await;
    worker.until_gap("out", "it was truncated").await;
    target.until_rows(BINS, &["A1|1", "B2|2", "C3|3"]).await;
    target.run("UPDATE bin SET qty = 0").await;
    repair(&worker).await;
    assert_eq!(target.rows(BINS).await, ["C3|3"]);
}

/// Stops the source, has `harm` done with a write, and expects a gap with these words, and the row.
async fn assert_gap(worker: &Worker, db: &Db, harm: &[&str], words: &str) {
    worker.stop_connector("out").await;
    let code = format!("K{}", fastrand::u16(..1000) + 1000 * db.number("SELECT count(*) FROM bin").await as u16);
    for statement in harm {
        db.run(&statement.replace("WRITE", &format!("INSERT INTO bin VALUES ('{code}', 1)"))).await;
    }
    worker.tell("PUT", "out", "/resume").await;
    worker.until_gap("out", words).await;
    let has_row = async || worker.topic("bin").read().await.iter().any(|seen| seen.key["code"] == *code);
    until("the row that was written meanwhile", has_row, |found| *found).await;
    worker.until_backfilled("out").await;
}

#[tokio::test]
async fn each_way_to_lose_part_of_the_write_ahead_log_is_a_gap() {
    let (worker, db) = (Worker::start().await, Db::logged(Kind::Postgres, BIN).await);
    worker.publish(&db, "bin", json!({})).await;
    let (slot, admin) = (slot_of(&worker).await, db.admin().await);
    let release =
        format!("SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE slot_name = '{slot}'");
    let drop_slot = format!("SELECT pg_drop_replication_slot('{slot}')");
    assert_gap(&worker, &admin, &["WRITE", &release, &drop_slot], "slot was dropped").await;
    let advance = format!("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())");
    assert_gap(&worker, &admin, &["WRITE", &release, &advance], "somebody else has read from it").await;
    let [out, back] = ["DROP", "ADD"].map(|verb| format!("ALTER PUBLICATION {slot} {verb} TABLE bin"));
    assert_gap(&worker, &admin, &[&out, "WRITE", &back], "taken out of the publication").await;
    assert_gap(
        &worker,
        &admin,
        &[&format!("DROP PUBLICATION {slot}, {slot}_inserts"), "WRITE"],
        "publication was dropped",
    )
    .await;
    let swap =
        "CREATE TABLE copy (LIKE bin INCLUDING ALL); ALTER TABLE bin RENAME TO old; ALTER TABLE copy RENAME TO bin";
    assert_gap(&worker, &db, &[swap, "WRITE"], "swapped").await;
}

#[tokio::test]
async fn each_way_to_write_past_the_rows_of_the_binlog_is_a_gap() {
    let (worker, db) = (Worker::start().await, Db::logged(Kind::MySql, BIN).await);
    worker.publish(&db, "bin", json!({})).await;
    let admin = db.admin().await;
    assert_gap(
        &worker,
        &admin,
        &["SET binlog_format = STATEMENT", "WRITE", "SET binlog_format = ROW"],
        "binlog_format",
    )
    .await;
    let xa = ["START", "END", "PREPARE", "COMMIT"].map(|verb| format!("XA {verb} '{}'", db.name()));
    assert_gap(&worker, &db, &[&xa[0], "WRITE", &xa[1], &xa[2], &xa[3]], "XA transaction").await;
    assert_gap(
        &worker,
        &db,
        &["CREATE TABLE copy LIKE bin", "RENAME TABLE bin TO old, copy TO bin", "WRITE"],
        "swapped",
    )
    .await;
}

#[tokio::test]
async fn a_session_that_logs_only_some_columns_gives_whole_rows() {
    let table = "CREATE TABLE item (id int PRIMARY KEY, a int, b int); INSERT INTO item VALUES (1, 1, 1)";
    let (worker, db) = (Worker::start().await, Db::logged(Kind::MySql, table).await);
    worker.publish(&db, "item", json!({})).await;
    db.admin().await.run("SET binlog_row_image = MINIMAL; UPDATE item SET a = 2").await;
    assert_eq!(worker.topic("item").until_story(2).await[1], "upsert {id:1} {id:1,a:2,b:1}");
}

on_databases!(lost_offsets_are_a_gap: postgres Postgres, mysql MySql);
async fn lost_offsets_are_a_gap(kind: Kind) {
    let (worker, db) = (Worker::start().await, Db::logged(kind, BIN).await);
    worker.publish(&db, "bin", json!({})).await;
    worker.stop_connector("out").await;
    worker.tell("DELETE", "out", "/offsets").await;
    assert_gap(&worker, &db, &["WRITE"], "offsets were lost or reset").await;
}

pub async fn production(kind: Kind) -> Production {
    let production = Production::start(kind, BIN).await;
    let rights = match kind {
        Kind::Postgres => "ALTER ROLE connector REPLICATION; CREATE PUBLICATION bins FOR TABLE bin",
        _ => "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO connector",
    };
    production.dba.run(rights).await;
    production
}

pub async fn publish_from(worker: &Worker, production: &Production, url: String) {
    let mut config = json!({"connection.url": url, "capture.method": "log"});
    if production.kind == Kind::Postgres {
        config["log.publication.name"] = "bins".into();
    }
    worker.publish(&production.dba, "bin", config).await;
}

pub async fn purge_binlog(db: &Db) {
    db.run("FLUSH BINARY LOGS").await;
    let purge = async || {
        let files = db.rows("SHOW BINARY LOGS").await;
        db.run(&format!("PURGE BINARY LOGS TO '{}'", files.last().unwrap().split('|').next().unwrap())).await;
        files.len()
    };
    until("the older files to go", purge, |count| *count == 1).await;
}

#[tokio::test]
async fn a_new_binlog_file_is_no_gap_and_a_purged_one_is() {
    let (worker, production) = (Worker::start().await, production(Kind::MySql).await);
    publish_from(&worker, &production, production.connector_url()).await;
    let db = &production.dba;
    db.run("INSERT INTO bin VALUES ('A1', 1); FLUSH BINARY LOGS; INSERT INTO bin VALUES ('B2', 2)").await;
    worker.topic("bin").until_count(2).await;
    worker.stop_connector("out").await;
    db.run("FLUSH BINARY LOGS; INSERT INTO bin VALUES ('C3', 3)").await;
    let log = worker.get(&worker.path("out", "/lag")).await["log"].clone();
    assert!(log["behind_bytes"].as_u64() > Some(100), "{log}");
    worker.tell("PUT", "out", "/resume").await;
    worker.topic("bin").until_count(3).await;
    assert_eq!(worker.gap_causes("out").await, [""; 0]);

    worker.stop_connector("out").await;
    db.run("INSERT INTO bin VALUES ('D4', 4)").await;
    purge_binlog(db).await;
    assert_gap(&worker, db, &["WRITE"], "deleted or reset the binlog").await;
}

/// The server does not know that the file is gone, so it does not give the slot up.
#[tokio::test]
async fn a_file_of_the_log_that_was_deleted_by_hand_stops_the_source_until_its_slot_is_dropped() {
    let (worker, production) = (Worker::start().await, production(Kind::Postgres).await);
    publish_from(&worker, &production, production.connector_url()).await;
    let (db, slot) = (&production.dba, slot_of(&worker).await);
    worker.stop_connector("out").await;
    db.run("INSERT INTO bin VALUES ('A1', 1)").await;
    let file = db.rows("SELECT pg_walfile_name(pg_switch_wal())").await.remove(0);
    db.run("INSERT INTO bin VALUES ('B2', 2); CHECKPOINT").await;
    std::fs::remove_file(production.server().data().join("pg_wal").join(file)).unwrap();
    worker.tell("PUT", "out", "/resume").await;
    assert!(worker.until_failed("out").await.contains("pg_drop_replication_slot"));
    db.until_rows("SELECT active FROM pg_replication_slots", &["f"]).await;
    db.run(&format!("SELECT pg_drop_replication_slot('{slot}')")).await;
    worker.tell("POST", "out", "/restart").await;
    worker.until_gap("out", "slot was dropped").await;
    worker.topic("bin").until_count(2).await;
}

#[tokio::test]
async fn a_commit_that_waits_for_its_standby_is_not_published_yet() {
    let (worker, production) = (Worker::start().await, production(Kind::Postgres).await);
    let (db, writer) = (&production.dba, production.writer().await);
    publish_from(&worker, &production, production.connector_url()).await;
    worker.change("out", json!({"query.timeout.ms": 1000})).await;
    worker.until_healthy("out").await;
    db.run("ALTER ROLE connector SET synchronous_commit = local").await;
    let require_standby = async |name: &str| {
        db.run(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'")).await;
        db.run("SELECT pg_reload_conf()").await;
    };
    require_standby("absent").await;
    let is_waiting = async || {
        let session = production.writer().await;
        tokio::time::timeout(
            std::time::Duration::from_millis(500),
            session.run("SELECT txid_current(), pg_logical_emit_message(true, '', '')"),
        )
        .await
        .is_err()
    };
    until("commits to wait", is_waiting, |waits| *waits).await;
    let observe = async {
        worker.until_task("out", "waiting", |task| task["trace"].to_string().contains("no session sees it yet")).await;
        assert!(worker.topic("bin").read().await.is_empty());
        require_standby("").await;
    };
    tokio::join!(writer.run("INSERT INTO bin VALUES ('A1', 1)"), observe);
    worker.topic("bin").until_count(1).await;
}

const SALES: &str = "CREATE TABLE sale (id int, year int, PRIMARY KEY (id, year)) PARTITION BY LIST (year);
    CREATE TABLE first PARTITION OF sale FOR VALUES IN (1)";

#[tokio::test]
async fn a_partition_that_came_and_went_while_no_task_ran_is_a_gap() {
    let (worker, db) = (Worker::start().await, Db::logged(Kind::Postgres, SALES).await);
    worker.publish(&db, "sale", json!({})).await;
    worker.stop_connector("out").await;
    db.run("CREATE TABLE second PARTITION OF sale FOR VALUES IN (2); INSERT INTO sale VALUES (1, 2)").await;
    db.run("ALTER TABLE sale DETACH PARTITION second").await;
    worker.tell("PUT", "out", "/resume").await;
    worker.until_gap("out", "a partition that it no longer has").await;
}

#[tokio::test]
async fn a_partition_whose_changes_would_go_to_another_table_is_refused() {
    let tables = format!("{SALES}; CREATE PUBLICATION roots FOR TABLE sale WITH (publish_via_partition_root)");
    let (worker, db) = (Worker::start().await, Db::logged(Kind::Postgres, &tables).await);
    worker.put("both", worker.source_config(&db, "sale, first", json!({}))).await;
    assert!(worker.until_failed("both").await.contains("select only one of the two"));
    worker.put("root", worker.source_config(&db, "first", json!({"log.publication.name": "roots"}))).await;
    assert!(worker.until_failed("root").await.contains("as those of public.sale"));
}

#[tokio::test]
async fn an_xa_transaction_that_commits_after_a_restart_is_not_missed() {
    let (worker, db) = (Worker::start().await, Db::logged(Kind::MySql, BIN).await);
    worker.publish(&db, "bin", json!({})).await;
    let (writer, xa) = (db.another_session().await, |verb: &str| format!("XA {verb} '{}'", db.name()));
    for statement in [&xa("START"), "INSERT INTO bin VALUES ('A1', 1)", &xa("END"), &xa("PREPARE")] {
        writer.run(statement).await;
    }
    worker.until_gap("out", "XA transaction").await;
    worker.until_backfilled("out").await;
    worker.stop_connector("out").await;
    writer.run(&xa("COMMIT")).await;
    worker.tell("PUT", "out", "/resume").await;
    worker.topic("bin").until_count(1).await;
}

on_databases!(a_wildcard_s_table_that_is_dropped_with_changes_waiting_is_a_gap: postgres Postgres, mysql MySql);
async fn a_wildcard_s_table_that_is_dropped_with_changes_waiting_is_a_gap(kind: Kind) {
    let (worker, db) =
        (Worker::start().await, Db::logged(kind, &format!("{BIN}; CREATE TABLE gone (id int PRIMARY KEY)")).await);
    worker.publish(&db, "%", json!({})).await;
    worker.stop_connector("out").await;
    db.run("INSERT INTO gone VALUES (1)").await;
    db.run("DROP TABLE gone").await;
    worker.tell("PUT", "out", "/resume").await;
    worker.until_gap("out", "dropped or renamed").await;
}
