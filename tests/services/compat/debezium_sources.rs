//! Debezium's source classes in rowferry alone. `differential.rs` holds them against the originals.

use serde_json::{Value, json};

use super::register;
use crate::rig::{BIN, BINS, Db, Kind, PASSWORD, Worker, merged, until};

/// With the source's own account. Its topics are `<worker>.<prefix>.<schema>.<table>`.
pub async fn source_config(worker: &Worker, db: &Db, prefix: &str, more: Value) -> Value {
    let ((host, port), name) = (db.address().split_once(':').unwrap(), db.name());
    let common = json!({"database.hostname": host, "database.port": port, "database.user": format!("{name}_source"),
        "topic.prefix": worker.name(prefix), "topic.creation.default.partitions": 1, "topic.creation.default.replication.factor": 1});
    let own = if db.kind == Kind::Postgres {
        json!({"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "database.dbname": name,
            "database.password": PASSWORD, "plugin.name": "pgoutput", "slot.name": format!("{name}_{prefix}")})
    } else {
        let is_mariadb = db.rows("SELECT version()").await[0].contains("MariaDB");
        let class = if is_mariadb { "mariadb.MariaDbConnector" } else { "mysql.MySqlConnector" };
        json!({"connector.class": format!("io.debezium.connector.{class}"), "database.include.list": name, "database.password": "",
            "database.server.id": fastrand::u32(1 << 20..1 << 30), "include.schema.changes": false,
            "schema.history.internal.kafka.bootstrap.servers": worker.brokers,
            "schema.history.internal.kafka.topic": worker.name(&format!("history-{prefix}"))})
    };
    merged(merged(common, own), more)
}

pub fn schema_of(db: &Db) -> &str {
    if db.kind == Kind::Postgres { "public" } else { db.name() }
}

/// Each record of the table's topic, as its op and its row, once there are `count`.
async fn until_changes(worker: &Worker, db: &Db, table: &str, count: usize) -> Vec<String> {
    let seen = worker.topic(&format!("shop.{}.{table}", schema_of(db))).until_count(count).await;
    seen.iter().map(|one| format!("{} {}", one.value["op"], one.value["after"]).replace('"', "")).collect()
}

on_databases!(its_avro_reaches_our_sink_and_is_verified: postgres Postgres, mysql MySql);
async fn its_avro_reaches_our_sink_and_is_verified(kind: Kind) {
    let table = "CREATE TABLE sale (id int PRIMARY KEY, total decimal(6, 2) NOT NULL DEFAULT 1.5, sold date, at time, note text, qty int DEFAULT 7)";
    let (worker, source, target) = (Worker::start().await, Db::logged(kind, table).await, Db::new(kind, table).await);
    source
        .run("INSERT INTO sale VALUES (1, 2.25, '2020-02-29', '01:02:03', 'größe', NULL), (2, 0, NULL, NULL, NULL, 1)")
        .await;
    worker.put("out", source_config(&worker, &source, "shop", json!({})).await).await;
    worker
        .subscribe(&target, "sale", json!({"topics": worker.name(&format!("shop.{}.sale", schema_of(&source)))}))
        .await;
    target.until_same_as(&source, "SELECT * FROM sale ORDER BY id").await;
    source.run("UPDATE sale SET id = 3 WHERE id = 1; DELETE FROM sale WHERE id = 2").await;
    target.until_same_as(&source, "SELECT * FROM sale ORDER BY id").await;
    target.run("UPDATE sale SET qty = 9").await;
    worker.until_backfilled("out").await;
    let (code, text) = worker.command(&["verify", "--repair", &worker.name("out"), &worker.name("in")]).await;
    assert_eq!((code, target.rows("SELECT count(qty) FROM sale").await), (0, vec!["0".to_owned()]), "{text}");
}

on_databases!(without_a_snapshot_only_a_table_that_is_made_later_has_its_first_rows_read: postgres Postgres, mysql MySql);
async fn without_a_snapshot_only_a_table_that_is_made_later_has_its_first_rows_read(kind: Kind) {
    let tables = format!(
        "{BIN}; INSERT INTO bin VALUES ('A1', 1); CREATE TABLE old (id int PRIMARY KEY); INSERT INTO old VALUES (1)"
    );
    let (worker, db) = (Worker::start().await, Db::logged(kind, &tables).await);
    let more = json!({"snapshot.mode": "no_data", "table.exclude.list": r".*\.old", "heartbeat.interval.ms": 50});
    worker.put("out", source_config(&worker, &db, "shop", more).await).await;
    worker.until_healthy("out").await;
    db.run("INSERT INTO bin VALUES ('B2', 2)").await;
    assert_eq!(until_changes(&worker, &db, "bin", 1).await, ["c {code:B2,qty:2}"]);
    db.run("CREATE TABLE later AS SELECT 5 AS n").await;
    assert_eq!(until_changes(&worker, &db, "later", 1).await, ["r {n:5}"]);
    worker.change("out", json!({"table.exclude.list": null})).await;
    worker.until_refreshed("out").await;
    db.run("INSERT INTO old VALUES (2)").await;
    assert_eq!(until_changes(&worker, &db, "old", 1).await, ["c {id:2}"]);
    let heartbeats = crate::rig::Topic::new(&worker, &format!("__debezium-heartbeat.{}", worker.name("shop")));
    until("heartbeats", async || heartbeats.read().await.len(), |count| *count > 2).await;
}

#[tokio::test]
async fn always_takes_a_snapshot_at_each_start_and_initial_only_takes_nothing_else() {
    let (mut worker, db) =
        (Worker::start().await, Db::logged(Kind::Postgres, &format!("{BIN}; INSERT INTO bin VALUES ('A1', 1)")).await);
    worker.put("out", source_config(&worker, &db, "shop", json!({"snapshot.mode": "initial_only"})).await).await;
    until_changes(&worker, &db, "bin", 1).await;
    db.run("UPDATE bin SET qty = 2").await;
    worker.drain(&["out"]).await;
    worker.change("out", json!({"snapshot.mode": "always"})).await;
    assert_eq!(until_changes(&worker, &db, "bin", 2).await, ["r {code:A1,qty:1}", "r {code:A1,qty:2}"]);
    worker.until_backfilled("out").await;
    worker.kill();
    worker.resume().await;
    assert_eq!(until_changes(&worker, &db, "bin", 3).await[2], "r {code:A1,qty:2}");
    assert_eq!(db.rows(BINS).await, ["A1|2"]);
}

#[tokio::test]
async fn a_property_that_would_change_the_records_is_refused_and_tuning_is_warned_of() {
    let (worker, db) = (Worker::start().await, Db::logged(Kind::Postgres, BIN).await);
    let refused = json!({"provide.transaction.metadata": true, "column.mask.with.3.chars": "public.bin.code", "table.include.list": "("});
    let (code, text) = register(&worker, "out", source_config(&worker, &db, "shop", refused.clone()).await).await;
    assert!(code == 400 && refused.as_object().unwrap().keys().all(|key| text.contains(key)), "{text}");
    let more = json!({"max.batch.size": 9, "table.whitelist": "public.bin", "topic.prefix": null, "database.server.name": worker.name("old")});
    let (code, text) = register(&worker, "out", source_config(&worker, &db, "shop", more).await).await;
    assert!(code == 201 && text.contains("max.batch.size is ignored") && !text.contains(PASSWORD), "{text}");
    worker.until_healthy("out").await;
    db.run("INSERT INTO bin VALUES ('A1', 1)").await;
    worker.topic("old.public.bin").until_count(1).await;
}

#[tokio::test]
async fn no_row_is_sent_again_for_a_new_column_or_under_a_name_that_hides_less() {
    let table = "CREATE TABLE person (id int PRIMARY KEY, secret text); INSERT INTO person VALUES (1, 'canary')";
    let (worker, db) = (Worker::start().await, Db::logged(Kind::Postgres, table).await);
    worker
        .put("out", source_config(&worker, &db, "shop", json!({"column.exclude.list": "public.person.secret"})).await)
        .await;
    until_changes(&worker, &db, "person", 1).await;
    worker.until_backfilled("out").await;
    db.run("ALTER TABLE person ADD size int DEFAULT 7").await;
    worker.until_gap("out", "a new column").await;
    db.run("ALTER TABLE person RENAME TO former").await;
    worker.until_gap("out", "hides in another table").await;
    worker.until_backfilled("out").await;
    assert_eq!(until_changes(&worker, &db, "person", 1).await, ["r {id:1}"]);
    assert!(worker.topic("shop.public.former").read().await.is_empty());
}

#[tokio::test]
async fn an_existing_publication_decides_whether_partitions_have_topics_of_their_own() {
    let tables = "CREATE TABLE sale (id int PRIMARY KEY) PARTITION BY HASH (id); CREATE TABLE part PARTITION OF sale FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE PUBLICATION dbz_publication FOR TABLE sale WITH (publish_via_partition_root)";
    let (worker, db) = (Worker::start().await, Db::logged(Kind::Postgres, tables).await);
    worker
        .put(
            "out",
            source_config(
                &worker,
                &db,
                "shop",
                json!({"table.include.list": "public.sale", "snapshot.mode": "no_data"}),
            )
            .await,
        )
        .await;
    worker.until_healthy("out").await;
    db.run("INSERT INTO sale VALUES (1)").await;
    assert_eq!(until_changes(&worker, &db, "sale", 1).await, ["c {id:1}"]);
}

/// All the rows of a compressed transaction have one place in MySQL's binlog. MariaDB has no such transactions.
#[tokio::test]
async fn a_delete_and_the_next_insert_are_not_taken_for_a_change_of_key() {
    let tables = format!("{BIN}; CREATE TABLE other (id int PRIMARY KEY); INSERT INTO bin VALUES ('A1', 1)");
    let (worker, db) = (Worker::start().await, Db::logged(Kind::MySql, &tables).await);
    worker.put("out", source_config(&worker, &db, "shop", json!({"snapshot.mode": "no_data"})).await).await;
    worker.until_healthy("out").await;
    db.admin().await.run("SET @unused = 0 /*!80020 , binlog_transaction_compression = ON */; BEGIN; DELETE FROM bin; INSERT INTO other VALUES (7); COMMIT").await;
    assert_eq!(until_changes(&worker, &db, "other", 1).await, ["c {id:7}"]);
}

on_databases!(the_publishing_tables_of_another_source_are_passed_over: postgres Postgres, mysql MySql);
async fn the_publishing_tables_of_another_source_are_passed_over(kind: Kind) {
    let (worker, db) = (Worker::start().await, Db::logged(kind, BIN).await);
    let triggers = json!({"connection.url": db.url_as("app"), "capture.method": "triggers"});
    worker.put("other", worker.source_config(&db, "bin", triggers)).await;
    worker.until_healthy("other").await;
    worker.put("out", source_config(&worker, &db, "shop", json!({})).await).await;
    worker.until_healthy("out").await;
    worker.until_backfilled("out").await;

    // The log then has rows of a table that is gone.
    worker.stop_connector("out").await;
    db.run("INSERT INTO bin VALUES ('A1', 1)").await;
    worker.drain(&["other"]).await;
    worker.tell("DELETE", "other", "?purge=true").await;
    db.run("INSERT INTO bin VALUES ('B2', 2)").await;
    worker.tell("PUT", "out", "/resume").await;
    assert_eq!(until_changes(&worker, &db, "bin", 2).await, ["c {code:A1,qty:1}", "c {code:B2,qty:2}"]);
    assert_eq!(worker.gap_causes("out").await, [""; 0]);
}

#[tokio::test]
async fn an_update_that_changes_nothing_is_not_skipped_in_place_of_a_snapshots_row() {
    let script = format!("{BIN}; ALTER TABLE bin REPLICA IDENTITY FULL; INSERT INTO bin VALUES ('A1', 1)");
    let (worker, source) = (Worker::start().await, Db::logged(Kind::Postgres, &script).await);
    let config = json!({"snapshot.mode": "no_data", "skip.messages.without.change": true});
    worker.put("out", source_config(&worker, &source, "shop", config).await).await;
    worker.until_healthy("out").await;
    worker.backfill_during(&source, "bin", "UPDATE bin SET qty = qty").await;
    assert!(until_changes(&worker, &source, "bin", 1).await[0].ends_with("{code:A1,qty:1}"));
}
