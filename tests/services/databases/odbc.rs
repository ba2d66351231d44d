//! The three databases again, reached through unixODBC and Debian's drivers.

use serde_json::json;
use url::Url;

use super::selftest::assert_holds_and_leaves_nothing;
use crate::recovery::crashes::{TABLES, relay_with_kills};
use crate::rig::{BIN, BINS, Db, Kind, Worker};

const ALLOWED: &str = "connector.allowed.odbc.drivers=PostgreSQL Unicode,MariaDB Unicode,SQLite3";

fn through_odbc(url: &str) -> String {
    let url = Url::parse(url).unwrap();
    let driver = match url.scheme() {
        "sqlite" => return format!("odbc:Driver=SQLite3;Database={}", url.path()),
        "postgres" => "PostgreSQL Unicode",
        _ => "MariaDB Unicode",
    };
    format!(
        "odbc:Driver={{{driver}}};Server={};Port={};Database={};UID={};PWD={}",
        url.host_str().unwrap(),
        url.port().unwrap(),
        &url.path()[1..],
        url.username(),
        url.password().unwrap_or_default()
    )
}

/// Gives `orders` a publishing table and triggers, as another product would have left them.
async fn capture_by_hand(db: &Db) {
    let number = match db.kind {
        Kind::Postgres => "serial PRIMARY KEY",
        Kind::MySql => "int AUTO_INCREMENT PRIMARY KEY",
        Kind::Sqlite => "integer PRIMARY KEY AUTOINCREMENT",
    };
    db.run(&format!(
        "CREATE TABLE p_orders (id int, version int, adb_sequence {number}, adb_timestamp timestamp DEFAULT CURRENT_TIMESTAMP,
         adb_opcode int, adb_l_delivery_status char(1) DEFAULT 'N')"
    ))
    .await;
    for (opcode, event, row) in [(1, "INSERT", "new"), (2, "UPDATE", "new"), (3, "DELETE", "old")] {
        let stage =
            format!("INSERT INTO p_orders (id, version, adb_opcode) VALUES ({row}.id, {row}.version, {opcode})");
        let trigger = format!("CREATE TRIGGER stage{opcode} AFTER {event} ON orders FOR EACH ROW");
        db.run(&match db.kind {
            Kind::Postgres => format!(
                "CREATE FUNCTION stage{opcode}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {stage}; RETURN NULL; END $$;
                 {trigger} EXECUTE FUNCTION stage{opcode}(); GRANT UPDATE, DELETE ON p_orders TO {}_source",
                db.name()
            ),
            _ => format!("{trigger} BEGIN {stage}; END"),
        })
        .await;
    }
}

on_databases!(the_selftest_holds, orders_with_lines_go_in_and_out_in_order_across_kills);

async fn the_selftest_holds(kind: Kind) {
    let db = Db::new(kind, "").await;
    // SQLite's driver takes only ASCII in SQL.
    let lacking = ["names", "triggers", "altering", "loops"];
    assert_holds_and_leaves_nothing(&db, &through_odbc(&db.url), &lacking[usize::from(kind != Kind::Sqlite)..]).await;
}

async fn orders_with_lines_go_in_and_out_in_order_across_kills(kind: Kind) {
    let db = Db::new(kind, TABLES).await;
    capture_by_hand(&db).await;
    let source =
        json!({"connection.url": through_odbc(&db.source_url()), "triggers": "manual", "publishing.table": "p_orders"});
    relay_with_kills::<1500>(ALLOWED, &through_odbc(&odbc_sink(&db).await), source).await;
}

#[tokio::test]
async fn an_update_that_takes_the_place_of_a_backfilled_row_is_an_upsert() {
    let (db, mut worker) = (Db::new(Kind::Postgres, TABLES).await, Worker::prepare(ALLOWED));
    db.run("INSERT INTO orders (id, version) VALUES (1, 1)").await;
    capture_by_hand(&db).await;
    worker.resume().await;
    let url = through_odbc(&db.source_url());
    worker.publish(&db, "orders", json!({"connection.url": url, "triggers": "manual", "backfill": false})).await;
    worker.backfill_during(&db, "orders", "UPDATE orders SET version = 2").await;
    let seen = worker.topic("orders").read().await;
    assert!(seen.iter().any(|one| ["upsert", "read"].contains(&one.op())), "{seen:?}");
}

#[tokio::test]
async fn a_connector_may_load_only_the_drivers_that_the_worker_allows() {
    let (db, mut worker) = (Db::new(Kind::Sqlite, BIN).await, Worker::prepare("connector.allowed.odbc.drivers=Other"));
    worker.resume().await;
    let path = db.url.trim_start_matches("sqlite:");
    for attributes in ["Driver=SQLite3", "Driver=Other;DRIVER=SQLite3", "DSN=Other", "FILEDSN=x;Driver=Other"] {
        let config =
            worker.sink_config(&db, "bin", json!({"connection.url": format!("odbc:{attributes};Database={path}")}));
        let (status, reply) = worker.call("PUT", &worker.path("in", "/config"), config).await;
        assert!(
            status == 400 && reply["message"].as_str().unwrap().contains("connection.url"),
            "{attributes}: {reply}"
        );
    }
    assert_eq!(db.rows("SELECT name FROM sqlite_master WHERE type = 'table'").await, ["bin"]);
}

#[tokio::test]
async fn drivers_that_block_do_not_stall_other_connectors() {
    let (source, blocked, free) =
        (Db::new(Kind::Sqlite, BIN).await, Db::new(Kind::Postgres, BIN).await, Db::new(Kind::Sqlite, BIN).await);
    let mut worker = Worker::prepare(ALLOWED);
    // One call that blocked this thread would stop the whole worker.
    worker.variables.push(("TOKIO_WORKER_THREADS", "1".to_owned()));
    worker.resume().await;
    worker.publish(&source, "bin", json!({})).await;
    worker.subscribe(&free, "bin", json!({})).await;
    let url = through_odbc(&blocked.sink_url());
    worker.put("odbc", worker.sink_config(&blocked, "bin", json!({"connection.url": url}))).await;
    source.run("INSERT INTO bin VALUES ('Z0', 0)").await;
    blocked.until_same_as(&source, BINS).await;

    let holder = blocked.another_session().await;
    holder.run("BEGIN; LOCK TABLE bin IN SHARE MODE").await;
    source.run("INSERT INTO bin VALUES ('A1', 1)").await;
    blocked
        .until_rows("SELECT count(*) > 0 FROM pg_locks WHERE relation = 'bin'::regclass AND NOT granted", &["t"])
        .await;
    source.run("INSERT INTO bin VALUES ('B2', 2)").await;
    free.until_same_as(&source, BINS).await;
    holder.run("COMMIT").await;
    blocked.until_same_as(&source, BINS).await;
}

#[tokio::test]
async fn dates_that_the_driver_would_change_arrive_as_they_are() {
    let table = "CREATE TABLE price (valid_to timestamp PRIMARY KEY, day date, seen timestamptz)";
    let (source, target) = (Db::new(Kind::Postgres, table).await, Db::new(Kind::Postgres, table).await);
    source
        .run(&format!(
            "INSERT INTO price VALUES ('infinity', '0044-03-15 BC', '-infinity'), ('12025-01-01', '2025-01-01', '2025-01-01 10:00:00.5+02');
             CREATE TABLE p_price (valid_to timestamp, adb_sequence serial PRIMARY KEY, adb_timestamp timestamp DEFAULT now(),
             adb_opcode int, adb_l_delivery_status char(1) DEFAULT 'N');
             INSERT INTO p_price (valid_to, adb_opcode) SELECT valid_to, 1 FROM price; GRANT UPDATE, DELETE ON p_price TO {}_source",
            source.name()
        ))
        .await;
    let mut worker = Worker::prepare(ALLOWED);
    worker.resume().await;
    let url = through_odbc(&source.source_url());
    worker.publish(&source, "price", json!({"connection.url": url, "triggers": "manual", "backfill": false})).await;
    worker.subscribe(&target, "price", json!({})).await;
    target.until_same_as(&source, "SELECT * FROM price ORDER BY 1").await;
}

#[tokio::test]
async fn a_created_table_tells_keys_apart_by_their_trailing_spaces() {
    let source = Db::new(Kind::Sqlite, &format!("{BIN}; INSERT INTO bin VALUES ('eu', 1), ('eu ', 2)")).await;
    let (target, mut worker) = (Db::new(Kind::MySql, "").await, Worker::prepare(ALLOWED));
    worker.resume().await;
    worker.publish(&source, "bin", json!({})).await;
    worker
        .subscribe(
            &target,
            "bin",
            json!({"connection.url": through_odbc(&odbc_sink(&target).await), "auto.create": true}),
        )
        .await;
    worker.drain(&["out", "in"]).await;
    assert_eq!(target.rows(BINS).await, ["eu|1", "eu |2"]);
}

/// Returns the URL of the sink's account, once it may make the indexes of its dead letters.
async fn odbc_sink(db: &Db) -> String {
    if db.kind == Kind::MySql {
        db.admin().await.run(&format!("GRANT INDEX ON {0}.* TO {0}_sink", db.name())).await;
    }
    db.sink_url()
}
