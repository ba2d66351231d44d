//! Targets that enforce their foreign keys.

use serde_json::json;

use super::Pair;
use crate::rig::{Db, Kind, Worker};

/// The children's names come first, and the grandchildren do not change when an order's key does.
const CASCADES: &str = "CREATE TABLE orders (id int PRIMARY KEY, code int UNIQUE);
    CREATE TABLE line (id int PRIMARY KEY, order_id int, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE batch (id int PRIMARY KEY, line_id int, FOREIGN KEY (line_id) REFERENCES line (id) ON DELETE CASCADE)";

on_databases!(with_transactions_a_cascade_takes_only_what_it_took_at_the_source);
async fn with_transactions_a_cascade_takes_only_what_it_took_at_the_source(kind: Kind) {
    let pair = Pair::new(Db::new(kind, CASCADES).await, Db::new(crate::verify::other_than(kind), CASCADES).await).await;
    let Pair { source, target, .. } = &pair;
    let numbers = source.numbers(10);
    source
        .run(&format!(
            "INSERT INTO orders SELECT n, n FROM {numbers}; INSERT INTO line SELECT id, id FROM orders; INSERT INTO batch SELECT id, id FROM line"
        ))
        .await;
    pair.copy(&["--constraints", "enforce", "--transactions", "true"]).await;
    for id in 1..=10 {
        let again = format!("INSERT INTO orders VALUES ({id}, {id}); INSERT INTO line VALUES (100 + {id}, {id})");
        source.run(&format!("BEGIN; DELETE FROM orders WHERE id = {id}; {again}; COMMIT")).await;
    }
    source.run("INSERT INTO batch SELECT id, id FROM line").await;
    target.until_same_as(source, "SELECT * FROM batch ORDER BY 1").await;
    // MySQL does not capture what a cascade changes.
    if kind != Kind::MySql {
        source.run("UPDATE orders SET id = id + 50 WHERE id < 4").await;
    }
    for table in ["orders", "line", "batch"] {
        target.until_same_as(source, &format!("SELECT * FROM {table} ORDER BY 1")).await;
    }
}

#[tokio::test]
async fn parents_are_backfilled_before_their_children() {
    let (worker, source) = (Worker::start().await, Db::new(Kind::Sqlite, CASCADES).await);
    let rows = format!("INSERT INTO orders SELECT n, n FROM {}", source.numbers(30));
    source
        .run(&format!("{rows}; INSERT INTO line SELECT id, id FROM orders; INSERT INTO batch SELECT id, id FROM line"))
        .await;
    let topic = worker.topic("all").create(1).await;
    let settings = json!({"topic": topic.name, "batch.max.rows": 5, "key.converter": "JsonConverter", "value.converter": "JsonConverter"});
    worker.publish(&source, "%", settings).await;
    worker.until_backfilled("out").await;
    let mut tables =
        Vec::from_iter(topic.read_json().await.into_iter().map(|record| record.value["schema"]["name"].clone()));
    tables.dedup();
    assert_eq!(tables, ["orders.Value", "line.Value", "batch.Value"]);
}

on_databases!(rows_that_refer_to_each_other_arrive: postgres Postgres, mysql MySql);
async fn rows_that_refer_to_each_other_arrive(kind: Kind) {
    let script = "CREATE TABLE store (id int PRIMARY KEY, manager_id int);
        CREATE TABLE staff (id int PRIMARY KEY, store_id int NOT NULL, FOREIGN KEY (store_id) REFERENCES store (id));
        ALTER TABLE store ADD FOREIGN KEY (manager_id) REFERENCES staff (id)";
    let pair = Pair::new(Db::new(Kind::Postgres, script).await, Db::new(kind, script).await).await;
    let Pair { source, target, .. } = &pair;
    source.run("INSERT INTO store VALUES (1), (2); INSERT INTO staff VALUES (1, 1), (2, 2); UPDATE store SET manager_id = id").await;
    pair.copy(&["--constraints", "enforce", "--transactions", &(kind == Kind::MySql).to_string()]).await;
    target.until_same_as(source, "SELECT * FROM store JOIN staff ON staff.id = manager_id ORDER BY 1").await;
}

#[tokio::test]
async fn a_changed_key_that_cannot_take_its_children_along_stops_the_task() {
    let tables = "CREATE TABLE orders (id int PRIMARY KEY, code int NOT NULL UNIQUE);
        CREATE TABLE line (id int PRIMARY KEY, code int REFERENCES orders (code) ON DELETE CASCADE ON UPDATE CASCADE)";
    let pair = Pair::new(Db::new(Kind::Postgres, tables).await, Db::new(Kind::Postgres, tables).await).await;
    pair.source.run("INSERT INTO orders VALUES (1, 7); INSERT INTO line VALUES (1, 7)").await;
    let (code, text) = pair.replicate(&["--constraints", "enforce"]).await;
    assert!(code == 1 && text.contains("Give --transactions true"), "{text}");
    pair.copy(&["--constraints", "enforce", "--transactions", "true"]).await;
    pair.source.run("UPDATE orders SET id = 2").await;
    let status = async || pair.worker.get(&format!("/connectors/{}/status", pair.connectors()[1])).await.to_string();
    crate::rig::until("the sink to stop", status, |text| text.contains("that the source has kept")).await;
    assert_eq!(pair.target.rows("SELECT * FROM line").await, ["1|7"]);
}
