//! `db.timezone`, in sources, cursors and sinks.

use serde_json::json;

use super::config;
use crate::rig::{Db, Kind, Worker};

const VISITS: &str = "SELECT id, seen FROM visit ORDER BY 1";

#[tokio::test]
async fn a_jdbc_sources_records_and_offsets_are_instants_and_its_cursor_passes_the_skipped_hour() {
    let script = "CREATE TABLE visit (id int PRIMARY KEY, seen timestamp NOT NULL); INSERT INTO visit VALUES (1, '2025-03-30 02:30')";
    let (worker, db) = (Worker::start().await, Db::new(Kind::Postgres, script).await);
    let more = json!({"mode": "timestamp", "timestamp.column.name": "seen", "db.timezone": "Europe/Berlin",
        "topic.prefix": worker.name(""), "poll.interval.ms": 50, "topic.creation.default.partitions": 1});
    worker.put("out", config("io.confluent.connect.jdbc.JdbcSourceConnector", &db, more)).await;
    let half_past_one_utc = json!(1_743_298_200_000_i64);
    assert_eq!(worker.topic("visit").until_count(1).await[0].value["seen"], half_past_one_utc);
    worker.stop_connector("out").await;
    assert_eq!(
        worker.get(&worker.path("out", "/offsets")).await["offsets"][0]["offset"]["timestamp"],
        half_past_one_utc
    );

    // The present time in Berlin would be in the future in UTC.
    db.run(
        "INSERT INTO visit VALUES (2, '2025-03-30 03:10'), (3, now() AT TIME ZONE 'Europe/Berlin' - interval '1 hour')",
    )
    .await;
    worker.tell("PUT", "out", "/resume").await;
    assert_eq!(worker.topic("visit").until_count(3).await[2].value["id"], 3);

    worker.stop_connector("out").await;
    db.run("INSERT INTO visit SELECT 4, seen + interval '1 minute' FROM visit WHERE id = 3").await;
    worker.change("out", json!({"db.timezone": "Asia/Tokyo"})).await;
    worker.tell("PUT", "out", "/resume").await;
    assert_eq!(worker.topic("visit").until_count(4).await[3].value["id"], 4);
}

#[tokio::test]
async fn our_own_classes_carry_a_time_from_one_zone_to_another() {
    let table = |time| {
        format!("CREATE TABLE visit (id int PRIMARY KEY, seen {time}); CREATE TABLE stay (id int, until_at {time})")
    };
    let (worker, source, target) = (
        Worker::start().await,
        Db::new(Kind::Postgres, &table("timestamp")).await,
        Db::new(Kind::MySql, &table("datetime")).await,
    );
    source
        .run("INSERT INTO visit VALUES (1, '2025-07-01 12:00'); INSERT INTO stay VALUES (1, '2025-07-01 13:00')")
        .await;
    let with = |zone| json!({"db.timezone": zone, "children": "stays", "children.stays.table": "stay", "children.stays.join": "id=id"});
    worker.publish(&source, "visit", with("Europe/Berlin")).await;
    worker.subscribe(&target, "visit", with("Asia/Tokyo")).await;
    source.run("INSERT INTO visit VALUES (2, '2025-01-01 12:00')").await;
    target.until_rows(VISITS, &["1|2025-07-01 19:00:00", "2|2025-01-01 20:00:00"]).await;
    assert_eq!(target.rows("SELECT until_at FROM stay").await, ["2025-07-01 20:00:00"]);
    let (code, text) = worker.command(&["verify", &worker.name("out"), &worker.name("in")]).await;
    assert_eq!(code, 0, "{text}");
}
