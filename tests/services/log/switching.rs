//! The order of a key's records across a change of `capture.method`, where a row must be read from its table.

use serde_json::{Value, json};

use super::records::LARGE;
use crate::rig::{Db, Kind, Worker, merged, until};

/// Changes the method of a source of `doc`. The old method has yet to publish `before` when the new one captures `after`.
/// Returns the records' keys and versions, up to the row with the id 9, which `after` must insert last.
async fn change(db: &Db, [from, to]: [Value; 2], [before, after]: [&str; 2]) -> Vec<String> {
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
    let seen = until("the last row", read, |seen| seen.last().is_some_and(|last| last.key["id"] == 9)).await;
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
