//! Backfills on request.

use serde_json::json;

use super::{command, until_backfilled};
use crate::rig::{Db, Kind, Worker};

on_databases!(a_table_or_some_of_its_rows_are_published_again);

async fn a_table_or_some_of_its_rows_are_published_again(kind: Kind) {
    let script = "CREATE TABLE sale (id int PRIMARY KEY, day date, who varchar(9), total decimal(6,2), secret int);
        CREATE TABLE log (n int);
        INSERT INTO sale VALUES (1, '2025-01-01', 'o''neil', 1, 1), (2, '2025-02-01', NULL, 2.5, 2), (3, '2025-03-01', 'ann', 3, 3)";
    let (worker, db) = (Worker::start().await, Db::new(kind, script).await);
    worker.publish(&db, "sale,log", json!({"backfill": false, "columns.exclude": "secret", "batch.max.rows": 1})).await;
    for (more, phrase) in [
        (&["sale", "--where", "secret = 1"][..], "\"secret\" is not a published column"),
        (&["sale", "--where", "id IN (SELECT n FROM log)"], "it has SELECT where a number"),
        (&["log"], "it has no key"),
        (&["p_sale"], "does not publish p_sale"),
    ] {
        let (code, text) = command(&worker, "backfill", more).await;
        assert!(code == 1 && text.contains(phrase), "{text}");
    }
    let published = async || {
        let records = worker.topic("sale").read().await;
        let mut ids: Vec<String> = records.iter().map(|seen| format!("{} {}", seen.op(), seen.key["id"])).collect();
        ids.sort();
        ids
    };
    let condition = "who LIKE 'o''%' OR day BETWEEN '2025-02-01' AND '2025-12-31' AND total IN (2.5, 9)";
    let (code, text) = command(&worker, "backfill", &["sale", "--where", condition]).await;
    assert!(code == 0 && text.contains("meet the condition: 2."), "{text}");
    assert_eq!(published().await, ["read 1", "read 2"]);

    assert_eq!(worker.call("POST", &worker.path("out", "/backfill"), json!({"table": "sale"})).await.0, 202);
    until_backfilled(&worker).await;
    assert_eq!(published().await, ["read 1", "read 1", "read 2", "read 2", "read 3"]);
}

#[tokio::test]
async fn after_a_reset_of_its_offsets_a_source_forgets_the_condition() {
    let db = Db::new(Kind::Sqlite, &format!("{}; INSERT INTO bin VALUES ('A1', 1), ('B2', 2)", crate::rig::BIN)).await;
    let worker = Worker::start().await;
    worker.publish(&db, "bin", json!({})).await;
    until_backfilled(&worker).await;
    assert_eq!(command(&worker, "backfill", &["bin", "--where", "qty = 1"]).await.0, 0);
    worker.stop_connector("out").await;
    worker.tell("DELETE", "out", "/offsets").await;
    worker.tell("PUT", "out", "/resume").await;
    until_backfilled(&worker).await;
    assert_eq!(worker.topic("bin").read().await.len(), 2 + 1 + 2);
}
