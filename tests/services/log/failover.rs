//! A source that reads the log goes on from a promoted standby, and repeats no more than it must.

use serde_json::{Value, json};

use super::continuity::{production, publish_from, purge_binlog, repair, slot_of};
use crate::rig::{BIN, BINS, Db, Kind, Production, Proxy, Worker, until};

/// It has no key, so no backfill repeats its rows, or hides that one is missing.
const NOTE: &str = "CREATE TABLE note (n int)";
const PAD_LOG: &str = "SELECT pg_logical_emit_message(true, 'padding', repeat('x', 1000000))";

on_databases!(a_failover_is_a_gap_and_the_source_goes_on: postgres Postgres, mysql MySql);
async fn a_failover_is_a_gap_and_the_source_goes_on(kind: Kind) {
    let (worker, mut production, target) = (Worker::start().await, production(kind).await, Db::new(kind, BIN).await);
    production.dba.run("INSERT INTO bin VALUES ('A1', 1), ('B2', 2)").await;
    let standby = production.standby().await;
    let (first, second) = (production.server().address(), standby.server().address());
    publish_from(&worker, &production, production.connector_url().replace(&first, &format!("{first},{second}"))).await;
    worker.subscribe(&target, "bin", json!({})).await;
    worker.stop_connector("out").await;
    production.dba.run("DELETE FROM bin WHERE code = 'A1'; UPDATE bin SET qty = 5").await;
    production.until_replicated_to(&standby).await;
    production.fail_over_to(standby).await;
    worker.tell("PUT", "out", "/resume").await;
    worker.until_gap("out", "another server").await;
    production.dba.run("INSERT INTO bin VALUES ('C3', 3)").await;
    // The GTIDs find the place on a replica. This standby has no copy of the slot, so the delete is missed.
    let expected: &[&str] = if kind == Kind::MySql { &["B2|5", "C3|3"] } else { &["A1|1", "B2|5", "C3|3"] };
    target.until_rows(BINS, expected).await;
    assert_eq!(worker.gap_causes("out").await.concat().contains("could not be read"), kind == Kind::Postgres);
    repair(&worker).await;
    target.until_same_as(&production.dba, BINS).await;
}

/// Publishes `bin` and `note` from a primary. Its standbys have a copy of the slot as it was at the start.
async fn with_standbys<const N: usize>(kind: Kind) -> (Worker, Production, [Production; N]) {
    let (worker, production) = (Worker::start().await, Production::start(kind, &format!("{BIN}; {NOTE}")).await);
    production.let_connector_read_log().await;
    let (mut standbys, mut hosts) = (Vec::new(), vec![production.server().address()]);
    for place in 0..N {
        standbys.push(production.standby().await);
        hosts.push(standbys[place].server().address());
    }
    let url = production.connector_url().replace(&hosts[0], &hosts.join(","));
    worker.publish(&production.dba, "bin, note", json!({"connection.url": url, "capture.method": "log"})).await;
    for standby in standbys.iter_mut().filter(|_| kind == Kind::Postgres) {
        production.copy_slot_to(standby, &slot_of(&worker).await).await;
    }
    (worker, production, standbys.try_into().ok().unwrap())
}

/// Writes a note, and returns all that have been published once that one has.
async fn publish_note(worker: &Worker, db: &Db, note: i64) -> Vec<i64> {
    db.run(&format!("INSERT INTO note VALUES ({note})")).await;
    let notes = async || {
        let records = worker.topic("note").read().await;
        let mut notes = Vec::from_iter(records.iter().map(|seen| seen.value["n"].as_i64().unwrap()));
        notes.sort_unstable();
        notes
    };
    until("the note", notes, |notes| notes.contains(&note)).await
}

on_databases!(nothing_is_repeated_after_a_failover_or_the_next_restart: postgres Postgres, mysql MySql);
async fn nothing_is_repeated_after_a_failover_or_the_next_restart(kind: Kind) {
    let (worker, mut production, [standby]) = with_standbys(kind).await;
    production.dba.run("INSERT INTO bin VALUES ('A1', 1)").await;
    production.until_replicated_to(&standby).await;
    publish_note(&worker, &production.dba, 1).await;
    standby.dba.until_rows("SELECT n FROM note", &["1"]).await;
    production.fail_over_to(standby).await;
    worker.until_gap("out", "another server").await;
    // The backfill must not wait for a write.
    worker.topic("bin").until_count(2).await;
    assert_eq!(worker.warnings("out").await.contains("former primary"), kind == Kind::Postgres);
    worker.stop_connector("out").await;
    worker.tell("PUT", "out", "/resume").await;
    assert_eq!(publish_note(&worker, &production.dba, 2).await, [1, 2]);
}

#[tokio::test]
async fn a_source_leaves_a_primary_that_is_made_read_only() {
    let (worker, production, [standby]) = with_standbys(Kind::MySql).await;
    production.until_replicated_to(&standby).await;
    standby.stop_following().await;
    production.dba.run("SET GLOBAL read_only = 1").await;
    assert_eq!(publish_note(&worker, &standby.dba, 1).await, [1]);
}

on_databases!(a_source_first_publishes_what_a_primary_has_that_is_made_read_only: postgres Postgres, mysql MySql);
async fn a_source_first_publishes_what_a_primary_has_that_is_made_read_only(kind: Kind) {
    // With a Kafka transaction for each, these take longer than the source does to look at the server again.
    const NOTES: usize = 600;
    let (worker, Production { dba: db, .. }, []) = &with_standbys(kind).await;
    worker.change("out", json!({"batch.max.rows": 1})).await;
    publish_note(worker, db, 0).await;
    db.run(&Vec::from_iter((1..NOTES).map(|note| format!("INSERT INTO note VALUES ({note})"))).join(";")).await;
    if kind == Kind::Postgres {
        db.run("ALTER SYSTEM SET default_transaction_read_only = on").await;
    }
    db.run(if kind == Kind::Postgres { "SELECT pg_reload_conf()" } else { "SET GLOBAL read_only = 1" }).await;
    // A slow host may need longer for all the transactions than one wait allows.
    for quarter in 1..4 {
        until("more notes", async || worker.topic("note").read().await.len(), |count| *count >= NOTES * quarter / 4)
            .await;
    }
    until("the source to leave", async || worker.log(), |log| log.contains("has become read-only")).await;
    assert_eq!(worker.topic("note").read().await.len(), NOTES);
}

#[tokio::test]
async fn a_second_replica_need_not_have_anything_that_the_first_wrote() {
    let (worker, mut production, [first, second]) = with_standbys(Kind::MySql).await;
    publish_note(&worker, &production.dba, 1).await;
    production.until_replicated_to(&first).await;
    production.until_replicated_to(&second).await;
    production.fail_over_to(first).await;
    publish_note(&worker, &production.dba, 2).await;
    worker.stop_connector("out").await;
    production.fail_over_to(second).await;
    production.dba.run("INSERT INTO note VALUES (3)").await;
    worker.tell("PUT", "out", "/resume").await;
    worker.until_healthy("out").await;
    assert_eq!(publish_note(&worker, &production.dba, 4).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_replica_may_have_deleted_transactions_of_its_own() {
    let (worker, mut production, [standby]) = with_standbys(Kind::MySql).await;
    publish_note(&worker, &production.dba, 1).await;
    standby.dba.run("CREATE DATABASE scratch; DROP DATABASE scratch").await;
    production.until_replicated_to(&standby).await;
    publish_note(&worker, &production.dba, 2).await;
    worker.stop_connector("out").await;
    standby.dba.until_rows("SELECT max(n) FROM note", &["2"]).await;
    purge_binlog(&standby.dba).await;
    production.dba.run("INSERT INTO note VALUES (3)").await;
    production.until_replicated_to(&standby).await;
    production.fail_over_to(standby).await;
    worker.tell("PUT", "out", "/resume").await;
    worker.until_gap("out", "another server").await;
    assert_eq!(publish_note(&worker, &production.dba, 4).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn going_back_to_the_former_primary_repeats_nothing() {
    let (worker, production, [standby]) = with_standbys(Kind::Postgres).await;
    worker.stop_connector("out").await;
    production.dba.run("INSERT INTO note VALUES (1)").await;
    production.until_replicated_to(&standby).await;
    production.server().stop();
    standby.dba.run("SELECT pg_promote()").await;
    worker.tell("PUT", "out", "/resume").await;
    publish_note(&worker, &standby.dba, 2).await;
    standby.server().stop();
    production.server().resume_async().await;
    assert_eq!(publish_note(&worker, &production.writer().await, 3).await, [1, 2, 3]);
}

/// Publishes the notes 1 and 2, stops the source, and fails over to a standby that lacks the second. The new log ends
/// before the source's position.
async fn after_a_failover_that_loses_a_note(kind: Kind) -> (Worker, Production) {
    let (worker, mut production, [standby]) = with_standbys(kind).await;
    publish_note(&worker, &production.dba, 1).await;
    production.until_replicated_to(&standby).await;
    standby.stop_following().await;
    production.dba.run(if kind == Kind::Postgres { PAD_LOG } else { "FLUSH BINARY LOGS; FLUSH BINARY LOGS" }).await;
    publish_note(&worker, &production.dba, 2).await;
    worker.stop_connector("out").await;
    production.fail_over_to(standby).await;
    (worker, production)
}

#[tokio::test]
async fn a_position_beyond_the_standby_s_log_goes_back_to_where_the_logs_part() {
    let (worker, production) = after_a_failover_that_loses_a_note(Kind::Postgres).await;
    production.dba.run("INSERT INTO note VALUES (3)").await;
    production.dba.run(&format!("{PAD_LOG}; {PAD_LOG}")).await;
    worker.tell("PUT", "out", "/resume").await;
    assert_eq!(publish_note(&worker, &production.dba, 4).await, [1, 2, 3, 4]);
}

#[tokio::test]
#[ignore = "not run: it needs MySQL in ROWFERRY_MYSQL_BIN"]
async fn the_gtid_of_a_lost_transaction_may_be_used_again() {
    let (worker, Production { dba: db, .. }) = &after_a_failover_that_loses_a_note(Kind::MySql).await;
    let applied = &db.rows("SELECT GTID_SUBTRACT(@@GLOBAL.gtid_executed, CONCAT(@@server_uuid, ':1-1000'))").await[0];
    let (source, last) = applied.split_once(":1-").unwrap();
    worker.tell("PUT", "out", "/resume").await;
    publish_note(worker, db, 3).await;
    db.run(&format!("SET gtid_next = '{source}:{}'", last.parse::<u64>().unwrap() + 1)).await;
    assert_eq!(publish_note(worker, db, 4).await, [1, 2, 3, 4]);
}

on_databases!(a_purge_does_not_trust_another_server_s_position: postgres Postgres, mysql MySql);
async fn a_purge_does_not_trust_another_server_s_position(kind: Kind) {
    let (worker, production) = after_a_failover_that_loses_a_note(kind).await;
    production.dba.run("INSERT INTO note VALUES (3)").await;
    let (code, reply) = worker.call("DELETE", &worker.path("out", "?purge=true"), Value::Null).await;
    assert!(code >= 400 && reply.to_string().contains("another server"), "{code} {reply}");
    let grow = if kind == Kind::Postgres { PAD_LOG } else { "FLUSH BINARY LOGS" };
    production.dba.run(&[grow; 3].join("; ")).await;
    assert_eq!(worker.get(&worker.path("out", "/lag")).await["log"]["behind_bytes"], Value::Null);
}

on_databases!(a_verification_does_not_trust_another_server_s_position: postgres Postgres, mysql MySql);
async fn a_verification_does_not_trust_another_server_s_position(kind: Kind) {
    let ((worker, production), target) = (after_a_failover_that_loses_a_note(kind).await, Db::new(kind, BIN).await);
    worker.topic("bin").create(1).await;
    worker.subscribe(&target, "bin", json!({})).await;
    production.dba.run("INSERT INTO bin VALUES ('A1', 1)").await;
    let (code, text) = worker.command(&["verify", &worker.name("out"), &worker.name("in")]).await;
    assert!(code != 0 && text.contains("changes are still on their way"), "{text}");
}

/// Debezium's offsets name no timeline, and this one is beyond the place where the logs part.
#[tokio::test]
async fn taking_over_from_debezium_after_a_failover_loses_nothing() {
    let (worker, mut production) = (Worker::start().await, production(Kind::Postgres).await);
    production.dba.run("INSERT INTO bin VALUES ('A1', 1)").await;
    let mut standby = production.standby().await;
    let failover =
        if production.dba.number("SHOW server_version_num").await < 170_000 { "" } else { ", failover => true" };
    production.dba.run(&format!("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput'{failover})")).await;
    production.copy_slot_to(&mut standby, "debezium").await;
    standby.stop_following().await;
    production.dba.run(PAD_LOG).await;
    let reached: u64 = production.dba.rows("SELECT (pg_current_wal_lsn() - '0/0')::int8").await[0].parse().unwrap();
    production.fail_over_to(standby).await;
    // No backfill would bring a delete.
    production.dba.run("DELETE FROM bin").await;
    production.dba.run(&format!("{PAD_LOG}; {PAD_LOG}")).await;

    let config = json!({"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput",
        "database.hostname": "127.0.0.1", "database.port": production.server().port(), "database.user": "connector",
        "database.password": "secret", "database.dbname": production.dba.name(), "topic.prefix": worker.name("shop"),
        "table.include.list": "public.bin", "publication.name": "bins", "tombstones.on.delete": false});
    let stopped = json!({"name": worker.name("out"), "config": config, "initial_state": "STOPPED"});
    assert_eq!(worker.call("POST", "/connectors", stopped).await.0, 201);
    let theirs =
        json!({"partition": {"server": worker.name("shop")}, "offset": {"lsn": reached, "lsn_commit": reached}});
    assert_eq!(worker.call("PATCH", &worker.path("out", "/offsets"), json!({"offsets": [theirs]})).await.0, 200);
    worker.tell("PUT", "out", "/resume").await;
    worker.until_gap("out", "another standby").await;
    let value = &worker.topic("shop.public.bin").until_count(1).await[0].value;
    assert_eq!((&value["op"], &value["before"]["code"]), (&json!("d"), &json!("A1")));
}

on_databases!(a_position_is_not_used_on_a_server_that_an_address_has_just_moved_to: postgres Postgres, mysql MySql);
async fn a_position_is_not_used_on_a_server_that_an_address_has_just_moved_to(kind: Kind) {
    let (mut worker, production) = (Worker::prepare("").with_failpoints(), Production::start(kind, NOTE).await);
    production.let_connector_read_log().await;
    let (standby, first) = (production.standby().await, production.server().address());
    production.until_replicated_to(&standby).await;
    standby.stop_following().await;
    standby.dba.run(if kind == Kind::Postgres { "SELECT pg_promote()" } else { "SET GLOBAL read_only = 0" }).await;
    let (address, failpoint) = (Proxy::to(&first).await, worker.arm("source.log.install", "after", "freeze"));
    let more = json!({"connection.url": production.connector_url().replace(&first, &address.address), "capture.method": "log"});
    worker.resume().await;
    worker.put("out", worker.source_config(&production.dba, "note", more)).await;
    failpoint.until_fired().await;
    worker.until_frozen().await;
    address.redirect(&standby.server().address());
    worker.signal("-CONT");
    until("the refusal", async || worker.log(), |log| log.contains("another server than the source's session")).await;
}

on_databases!(a_change_to_triggers_after_a_failover_loses_nothing: postgres Postgres, mysql MySql);
async fn a_change_to_triggers_after_a_failover_loses_nothing(kind: Kind) {
    let (worker, production) = after_a_failover_that_loses_a_note(kind).await;
    production.dba.run("INSERT INTO note VALUES (3)").await;
    worker.change("out", json!({"capture.method": "triggers"})).await;
    worker.tell("PUT", "out", "/resume").await;
    let has_triggers = async || production.dba.objects().await.iter().any(|object| object.contains("p_note"));
    until("the capture to change", has_triggers, |found| *found).await;
    assert_eq!(publish_note(&worker, &production.dba, 4).await, [1, 2, 3, 4]);
    worker.until_gap("out", "another server").await;
}

/// Publishes from `first` once that is promoted, and then from `second`, which takes the same timeline.
async fn promote_in_turn(worker: &Worker, production: &mut Production, [first, second]: [Production; 2]) {
    production.fail_over_to(first).await;
    worker.tell("PUT", "out", "/resume").await;
    production.dba.run(PAD_LOG).await;
    publish_note(worker, &production.dba, 2).await;
    worker.stop_connector("out").await;
    production.fail_over_to(second).await;
    production.dba.run("INSERT INTO note VALUES (3)").await;
    production.dba.run(&format!("{PAD_LOG}; {PAD_LOG}")).await;
    worker.tell("PUT", "out", "/resume").await;
    worker.until_gap("out", "another standby").await;
}

#[tokio::test]
async fn a_second_standby_that_takes_the_same_timeline_at_the_same_place_is_noticed() {
    let (worker, mut production, standbys) = with_standbys(Kind::Postgres).await;
    promote_in_turn(&worker, &mut production, standbys).await;
    assert_eq!(publish_note(&worker, &production.dba, 4).await, [2, 3, 4]);
}

#[tokio::test]
async fn a_second_standby_that_takes_the_same_timeline_further_on_is_noticed() {
    let (worker, mut production, [first, second]) = with_standbys(Kind::Postgres).await;
    worker.stop_connector("out").await;
    first.stop_following().await;
    production.dba.run("INSERT INTO note VALUES (1)").await;
    production.dba.run(&format!("{PAD_LOG}; {PAD_LOG}")).await;
    production.until_replicated_to(&second).await;
    promote_in_turn(&worker, &mut production, [first, second]).await;
    assert_eq!(publish_note(&worker, &production.dba, 4).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_server_without_the_history_of_its_timeline_is_read() {
    let (worker, production) = after_a_failover_that_loses_a_note(Kind::Postgres).await;
    std::fs::remove_file(production.server().data().join("pg_wal/00000002.history")).unwrap();
    worker.tell("PUT", "out", "/resume").await;
    assert!(publish_note(&worker, &production.dba, 3).await.ends_with(&[2, 3]));
}

#[tokio::test]
#[ignore = "not run: it needs PostgreSQL 17 or later in ROWFERRY_POSTGRES_BIN"]
async fn a_slot_that_is_not_copied_to_the_standbys_is_warned_of() {
    let (worker, production) = (Worker::start().await, production(Kind::Postgres).await);
    let db = &production.dba;
    db.run("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')").await;
    db.run("SELECT pg_create_physical_replication_slot('standby')").await;
    let config = json!({"capture.method": "log", "log.publication.name": "bins", "slot.name": "theirs",
        "connection.url": production.connector_url()});
    worker.publish(db, "bin", config).await;
    assert!(worker.warnings("out").await.contains("ALTER_REPLICATION_SLOT theirs (FAILOVER true)"));
}

#[tokio::test]
#[ignore = "not run: it needs PostgreSQL 17 or later in ROWFERRY_POSTGRES_BIN"]
async fn a_missing_standby_that_holds_the_log_back_is_named() {
    let (worker, production, []) = with_standbys(Kind::Postgres).await;
    let (db, setting) = (&production.dba, "synchronized_standby_slots");
    db.run("SELECT pg_create_physical_replication_slot('absent')").await;
    db.run(&format!("ALTER SYSTEM SET {setting} = 'absent'")).await;
    db.run("SELECT pg_reload_conf()").await;
    until("the warning", async || worker.warnings("out").await, |text| text.contains(setting)).await;
    db.run("INSERT INTO note VALUES (1)").await;
    worker.stop_connector("out").await;
    let (code, reply) = worker.call("DELETE", &worker.path("out", "?purge=true"), Value::Null).await;
    assert!(code >= 400 && reply.to_string().contains(setting), "{code} {reply}");
    worker.tell("PUT", "out", "/resume").await;
    until("the warning", async || worker.warnings("out").await, |text| text.contains(setting)).await;
    db.run(&format!("ALTER SYSTEM RESET {setting}")).await;
    db.run("SELECT pg_reload_conf()").await;
    assert_eq!(publish_note(&worker, db, 2).await, [1, 2]);
    until("the warning to go", async || worker.warnings("out").await, |text| !text.contains(setting)).await;
}
