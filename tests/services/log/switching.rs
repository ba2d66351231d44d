//! A change of `capture.method`: the rights that it needs, giving it up, and rows that must be read from their table.

use serde_json::{Value, json};

use super::records::LARGE;
use crate::rig::{BIN, Background, Db, Kind, OwnServer, Seen, Worker, merged, run, until};

/// Changes the method of a source of `doc`. The old method has yet to publish `before` when the new one captures `after`.
/// Returns the records up to the row with the id 9, which `after` must insert last.
async fn records_of_change(db: &Db, [from, to]: [Value; 2], [before, after]: [&str; 2]) -> Vec<Seen> {
    let mut worker = Worker::prepare("").with_failpoints();
    worker.resume().await;
    worker.topic("doc").create(1).await;
    let config = json!({"connection.url": db.url_as("app"), "backfill": false});
    worker.publish(db, "doc", merged(config, from)).await;
    worker.drain(&["out"]).await;
    worker.stop_connector("out").await;
    db.run(before).await;
    worker.change("out", to).await;
    let failpoint = worker.arm("source.switch", "after", "crash");
    drop(worker.request("PUT", &worker.path("out", "/resume")).send().await);
    worker.until_crashed(&failpoint).await;
    db.run(after).await;
    worker.resume().await;
    let read = async || worker.topic("doc").read().await;
    until("the last row", read, |seen| seen.last().is_some_and(|last| last.key["id"] == 9)).await
}

/// Returns those records' keys and versions.
async fn change(db: &Db, configs: [Value; 2], changes: [&str; 2]) -> Vec<String> {
    let seen = records_of_change(db, configs, changes).await;
    seen.iter().map(|one| format!("{}:{}", one.key["id"], one.value["version"])).collect()
}

#[tokio::test]
async fn a_row_that_the_log_lacks_overtakes_no_change_that_the_triggers_have() {
    let tables = format!(
        "CREATE TABLE doc (id int PRIMARY KEY, version int, body text);
         INSERT INTO doc SELECT id, 0, {LARGE} FROM generate_series(1, 3) id"
    );
    let db = Db::logged(Kind::Postgres, &tables).await;
    let after = "UPDATE doc SET version = 2 WHERE id <> 2; UPDATE doc SET version = 3 WHERE id = 1;
        DELETE FROM doc WHERE id = 3; INSERT INTO doc VALUES (9, 1)";
    let seen =
        change(&db, [json!({}), json!({"capture.method": "triggers"})], ["UPDATE doc SET version = 1", after]).await;
    assert_eq!(seen, ["2:1", "1:2", "3:2", "1:3", "3:null", "9:1"]);
}

#[tokio::test]
async fn a_staged_change_that_takes_the_place_of_a_row_s_insert_is_an_upsert() {
    let tables = format!(
        "CREATE TABLE doc (id int PRIMARY KEY, version int, body text); INSERT INTO doc VALUES (1, 1, {LARGE})"
    );
    let db = Db::logged(Kind::Postgres, &tables).await;
    let after = "UPDATE doc SET version = 2; UPDATE doc SET version = 3; INSERT INTO doc VALUES (9, 1)";
    let configs = [json!({}), json!({"capture.method": "triggers"})];
    let seen = records_of_change(&db, configs, ["UPDATE doc SET id = 2", after]).await;
    let story = Vec::from_iter(seen.iter().map(|one| format!("{} {}", one.op(), one.value["version"])));
    assert_eq!(story, ["delete null", "upsert 2", "update 3", "insert 1"]);
}

#[tokio::test]
async fn a_staged_change_that_the_filter_leaves_out_takes_the_place_of_no_delete() {
    let tables =
        "CREATE TABLE doc (id int PRIMARY KEY, version int, qty int, twice int GENERATED ALWAYS AS (2 * qty) STORED);
        ALTER TABLE doc REPLICA IDENTITY FULL; INSERT INTO doc VALUES (1, 0, 1)";
    let changes = ["UPDATE doc SET qty = 0", "UPDATE doc SET version = 2; INSERT INTO doc VALUES (9, 1, 1)"];
    let db = Db::logged(Kind::Postgres, tables).await;
    let configs = [json!({"where": "qty > 0"}), json!({"capture.method": "triggers"})];
    assert_eq!(change(&db, configs, changes).await, ["1:null", "9:1"]);
}

on_databases!(a_reference_that_triggers_staged_is_followed_by_no_older_row: postgres Postgres, mysql MySql);
async fn a_reference_that_triggers_staged_is_followed_by_no_older_row(kind: Kind) {
    let db =
        Db::logged(kind, "CREATE TABLE doc (id int PRIMARY KEY, version int); INSERT INTO doc VALUES (1, 0)").await;
    let configs = [
        json!({"capture.method": "triggers", "storage.mode": "reference"}),
        json!({"capture.method": "log", "storage.mode": "value"}),
    ];
    let after = "UPDATE doc SET version = 2; UPDATE doc SET version = 3; INSERT INTO doc VALUES (9, 1)";
    let mut seen = change(&db, configs, ["UPDATE doc SET version = 1", after]).await;
    seen.dedup();
    assert_eq!(seen, ["1:3", "9:1"]);
}

async fn validate_in_group(worker: &Worker, config: &Value) -> (i32, String) {
    let [properties, connector] = ["worker.properties", "out.json"].map(|name| worker.folder.path().join(name));
    std::fs::write(&connector, json!({"name": worker.name("out"), "config": config}).to_string()).unwrap();
    run(&["validate", properties.to_str().unwrap(), connector.to_str().unwrap()]).await
}

/// Starts a source of `bin` with triggers and the administrator's account, and stops it while one row waits.
async fn stopped_with_a_staged_row(db: &Db, more: Value) -> Worker {
    let worker = Worker::start().await;
    let config = json!({"connection.url": db.url_as("app"), "capture.method": "triggers", "backfill": false});
    worker.publish(db, "bin", merged(config, more)).await;
    db.run("INSERT INTO bin VALUES ('A1', 1)").await;
    worker.topic("bin").until_count(1).await;
    worker.stop_connector("out").await;
    db.run("INSERT INTO bin VALUES ('A2', 2)").await;
    worker
}

on_databases!(a_change_to_the_log_that_cannot_find_the_triggers_capture_is_refused: postgres Postgres, mysql MySql);
async fn a_change_to_the_log_that_cannot_find_the_triggers_capture_is_refused(kind: Kind) {
    let db = Db::logged(kind, BIN).await;
    if kind == Kind::MySql {
        let narrow = format!("REVOKE SELECT ON {0}.* FROM {0}_source; GRANT SELECT ON bin TO {0}_source", db.name());
        db.admin().await.run(&narrow).await;
    }
    let worker = stopped_with_a_staged_row(&db, json!({"mutex.table": "owners"})).await;
    let to_log = |more| worker.source_config(&db, "bin", merged(json!({"backfill": false}), more));
    for mistake in [json!({"mutex.table": "owners"}), json!({"connection.url": db.url_as("app")})] {
        worker.put("out", to_log(mistake)).await;
        worker.tell("PUT", "out", "/resume").await;
        let failure = worker.until_failed("out").await;
        assert!(failure.contains("p_bin") && failure.contains("mutex.table"), "{failure}");
        worker.stop_connector("out").await;
    }
    worker.put("out", to_log(json!({"mutex.table": "owners", "connection.url": db.url_as("app")}))).await;
    worker.tell("PUT", "out", "/resume").await;
    assert_eq!(worker.topic("bin").until_count(2).await[1].value["qty"], 2);
}

#[tokio::test]
async fn a_connector_that_is_registered_again_for_the_log_leaves_no_staged_row_behind() {
    let db = Db::logged(Kind::Postgres, BIN).await;
    let worker = stopped_with_a_staged_row(&db, json!({"mutex.table": "owners"})).await;
    db.admin().await.run("UPDATE owners SET owner = NULL").await;
    for (mutex_table, words) in [("rowferry_mutex", "mutex.table"), ("owners", "no longer owns")] {
        worker.tell("DELETE", "out", "").await;
        let config = json!({"connection.url": db.url_as("app"), "backfill": false, "mutex.table": mutex_table});
        worker.put("out", worker.source_config(&db, "bin", config)).await;
        let failure = worker.until_failed("out").await;
        assert!(failure.contains("p_bin") && failure.contains(words), "{failure}");
    }
}

#[tokio::test]
async fn validate_asks_for_no_right_on_the_captures_of_others() {
    let db = Db::logged(Kind::Postgres, BIN).await;
    let (worker, admin) = (stopped_with_a_staged_row(&db, json!({})).await, db.admin().await);
    let config = worker.source_config(&db, "bin", json!({}));
    let unseen = validate_in_group(&worker, &config).await;
    for script in [
        "CREATE SCHEMA closed; CREATE TABLE closed.rowferry_mutex (LIKE rowferry_mutex)",
        "UPDATE rowferry_mutex SET owner = replace(owner, 'of group ', 'of group other'); GRANT SELECT ON rowferry_mutex TO PUBLIC",
    ] {
        admin.run(script).await;
        assert_eq!(validate_in_group(&worker, &config).await, unseen);
    }
}

on_databases!(validate_names_the_rights_that_a_change_to_the_log_lacks: postgres Postgres, mysql MySql);
async fn validate_names_the_rights_that_a_change_to_the_log_lacks(kind: Kind) {
    let db = Db::logged(kind, BIN).await;
    let worker = stopped_with_a_staged_row(&db, json!({})).await;
    let wanted: &[&str] = match kind {
        Kind::MySql => &["TRIGGER, LOCK TABLES for", "DROP for"],
        _ => &["its owner's role", "for public.p_bin"],
    };
    if kind == Kind::Postgres {
        db.admin().await.run(&format!("GRANT SELECT ON rowferry_mutex TO {}_source", db.name())).await;
    }
    let (code, text) = validate_in_group(&worker, &worker.source_config(&db, "bin", json!({}))).await;
    assert!(code == 1 && wanted.iter().all(|words| text.contains(words)), "{text}");
    let of_administrator = worker.source_config(&db, "bin", json!({"connection.url": db.url_as("app")}));
    let (code, text) = validate_in_group(&worker, &of_administrator).await;
    assert_eq!(code, 0, "{text}");
}

on_databases!(a_change_to_triggers_that_is_given_up_repeats_nothing: postgres Postgres, mysql MySql);
async fn a_change_to_triggers_that_is_given_up_repeats_nothing(kind: Kind) {
    let db =
        Db::logged(kind, &format!("{BIN}; CREATE TABLE event (n int); CREATE TABLE zone (id int PRIMARY KEY)")).await;
    let (worker, writer, admin) = (Worker::start().await, db.another_session().await, db.admin().await);
    let objects = admin.objects().await;
    db.run("INSERT INTO event VALUES (1)").await;
    worker.publish(&db, "bin, event, zone", json!({"connection.url": db.url_as("app")})).await;
    writer.run("BEGIN; INSERT INTO zone VALUES (1)").await;
    worker.change("out", json!({"capture.method": "triggers"})).await;
    worker.until_task("out", "blocked", |task| task["trace"].to_string().contains("zone")).await;
    db.run("INSERT INTO bin VALUES ('A1', 1); INSERT INTO event VALUES (2)").await;
    worker.stop_connector("out").await;
    // A task that ends just after it has claimed a table leaves no publishing table.
    admin.run("DROP TABLE p_zone").await;
    worker.change("out", json!({"capture.method": "log"})).await;
    writer.run("COMMIT").await;
    worker.tell("PUT", "out", "/resume").await;
    worker.topic("zone").until_count(1).await;
    worker.drain(&["out"]).await;
    assert_eq!([worker.topic("bin").read().await.len(), worker.topic("event").read().await.len()], [1, 2]);
    assert_eq!((admin.objects().await, worker.gap_causes("out").await), (objects, Vec::new()));
}

#[tokio::test]
async fn a_change_to_the_log_that_is_given_up_leaves_no_slot() {
    // A slot waits for the open transactions of the whole server.
    let server = OwnServer::start_with("postgres", "logical");
    let db = Db::on_server(Kind::Postgres, &server.address(), &format!("{BIN}; CREATE TABLE other (n int)")).await;
    let (worker, writer, admin) =
        (stopped_with_a_staged_row(&db, json!({})).await, db.another_session().await, db.admin().await);
    let slots = "SELECT count(*) FROM pg_replication_slots";
    writer.run("BEGIN; INSERT INTO other VALUES (1)").await;
    worker.change("out", json!({"capture.method": "log"})).await;
    worker.tell("PUT", "out", "/resume").await;
    admin.until_rows(slots, &["1"]).await;
    worker.change("out", json!({"capture.method": "triggers"})).await;
    worker.topic("bin").until_count(2).await;
    assert_eq!([admin.number(slots).await, admin.number("SELECT count(*) FROM pg_publication").await], [0, 0]);
}

#[tokio::test]
async fn a_change_to_the_log_that_is_refused_for_transactions_makes_no_slot_and_can_be_undone() {
    let db = Db::logged(Kind::Postgres, BIN).await;
    let worker = stopped_with_a_staged_row(
        &db,
        json!({"transactions": true, "transactions.topic": format!("{}-transactions", db.name())}),
    )
    .await;
    worker.change("out", json!({"capture.method": "log"})).await;
    worker.tell("PUT", "out", "/resume").await;
    assert!(worker.until_failed("out").await.contains("transactions=true"));
    let slots = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()";
    assert_eq!(db.admin().await.number(slots).await, 0);
    worker.change("out", json!({"capture.method": "triggers"})).await;
    assert_eq!(worker.topic("bin").until_count(2).await.len(), 2);
}

#[tokio::test]
async fn a_change_to_the_log_that_lacks_a_right_is_refused_before_it_opens_a_gap() {
    let db = Db::logged(Kind::MySql, BIN).await;
    let worker = stopped_with_a_staged_row(&db, json!({})).await;
    worker.put("out", worker.source_config(&db, "bin", json!({"backfill": false}))).await;
    worker.tell("PUT", "out", "/resume").await;
    let failure = worker.until_failed("out").await;
    assert!(failure.contains("TRIGGER, LOCK TABLES for"), "{failure}");
    worker.change("out", json!({"connection.url": db.url_as("app")})).await;
    worker.topic("bin").until_count(2).await;
    worker.until_backfilled("out").await;
    assert_eq!(worker.gap_causes("out").await, [""; 0]);
}

/// Starts `rowferry backfill` on a table of two rows, and changes the config while that waits for a lock, which `holder` has.
async fn backfill_under_a_change(worker: &Worker, holder: &Db, method: &str, change: Value) -> Background {
    holder.run("INSERT INTO bin VALUES ('A1', 1), ('B2', 2)").await;
    let config = json!({"connection.url": holder.url_as("app"), "capture.method": method, "backfill": false});
    worker.publish(holder, "bin, zone", config).await;
    holder.run("BEGIN; LOCK TABLE bin").await;
    let backfill = Background::start(&["backfill", &worker.name("out"), "bin", "--url", &worker.url]);
    let list = async || worker.call("GET", &worker.path("out", "/backfill"), Value::Null).await.1;
    until("the order", list, |seen| seen["tables"] == json!(["public.bin"])).await;
    worker.change("out", change).await;
    backfill
}

const BIN_AND_ZONE: &str = "CREATE TABLE bin (code text PRIMARY KEY, qty int); CREATE TABLE zone (id int PRIMARY KEY)";

#[tokio::test]
async fn a_backfill_that_was_asked_for_outlasts_a_change_of_the_method_and_is_waited_for() {
    for [from, to] in [["log", "triggers"], ["triggers", "log"]] {
        // The lock would hold up the slots that other tests make on a shared server.
        let server = OwnServer::start_with("postgres", "logical");
        let (db, worker) =
            (Db::on_server(Kind::Postgres, &server.address(), BIN_AND_ZONE).await, Worker::start().await);
        let mut backfill = backfill_under_a_change(&worker, &db, from, json!({"capture.method": to})).await;
        backfill.until_prints("is changing its capture.method").await;
        db.run("COMMIT").await;
        backfill.until_success().await;
        assert_eq!(worker.topic("bin").read().await.len(), 2, "from {from}");
    }
}

#[tokio::test]
async fn a_backfill_whose_table_is_no_longer_listed_is_not_called_done() {
    let (db, worker) = (Db::new(Kind::Postgres, BIN_AND_ZONE).await, Worker::start().await);
    let (code, text) =
        backfill_under_a_change(&worker, &db, "triggers", json!({"tables": "zone"})).await.until_end().await;
    assert!(code == 1 && text.contains("no longer lists public.bin"), "{text}");
}
