//! What cannot be compared truthfully, or repaired safely.

use serde_json::{Value, json};

use super::{command, flow};
use crate::rig::{BIN, BINS, Db, Kind, Worker};

async fn assert_says(worker: &Worker, more: &[&str], expected: i32, phrase: &str) {
    let (code, text) = command(worker, "verify", more).await;
    assert!(code == expected && text.contains(phrase) && text.contains("agree.") == (code == 0), "{phrase}: {text}");
}

#[tokio::test]
async fn settings_that_hide_the_truth_are_named() {
    let source =
        Db::new(Kind::Sqlite, &format!("{BIN}; INSERT INTO bin VALUES ('A1', 1); CREATE TABLE log (n int)")).await;
    let target = Db::new(Kind::Sqlite, BIN).await;
    let worker = flow(&source, &target, "bin", [json!({"tables": "bin,log"}), json!({})]).await;
    target.run("INSERT INTO bin VALUES ('Z9', 9)").await;
    assert_says(&worker, &["--table", "log"], 1, "does not read the topic of log").await;
    assert_says(&worker, &["--table", "bins"], 1, "does not publish bins; name one of bin, log").await;

    worker.topic("other").create(1).await;
    let transform = |class: &str, key: &str, value: &str| json!({"transforms": "t", "transforms.t.type": class, format!("transforms.t.{key}"): value});
    let topics = |second: &str| json!({"topics": format!("{},{}", worker.name("bin"), worker.name(second))});
    let cases: [(Value, &[&str], i32, &str); 9] = [
        (topics("log"), &[], 1, "log is not verified: it has no key"),
        (topics("other"), &["--repair"], 0, "other also goes to bin"),
        (json!({"delete.enabled": false}), &["--repair"], 0, "the setting delete.enabled withholds deletes"),
        (json!({"insert.mode": "insert"}), &["--repair"], 1, "it can be compared, but not repaired"),
        (json!({"pk.mode": "none", "insert.mode": "insert"}), &[], 1, "set pk.mode=record_key"),
        (json!({"pk.mode": "record_value", "pk.fields": "qty"}), &[], 1, "its key is (code), but the sink's is (qty)"),
        (json!({"value.converter": "JsonConverter"}), &[], 1, "the sink cannot read its records"),
        (transform("InsertField$Value", "offset.field", "at"), &[], 1, "its transform \"t\" depends on when"),
        (transform("ValueToKey", "fields", "qty"), &[], 1, "its transform \"t\" changes the key"),
    ];
    for (settings, more, code, phrase) in cases {
        worker.subscribe(&target, "bin", settings).await;
        assert_says(&worker, more, code, phrase).await;
    }
    assert_eq!(target.rows(BINS).await, ["A1|1", "Z9|9"]);
}

#[tokio::test]
async fn a_key_that_changes_on_its_way_is_not_deleted_as_extra() {
    let source = Db::new(Kind::Sqlite, &format!("{BIN}; INSERT INTO bin VALUES ('007', 1)")).await;
    let target = Db::new(Kind::Sqlite, "CREATE TABLE bin (code int PRIMARY KEY, qty int)").await;
    let worker = flow(&source, &target, "bin", [json!({}), json!({})]).await;
    assert_says(&worker, &["--repair"], 1, "the key \"007\" is stored as \"7\"").await;
    assert_eq!(target.rows(BINS).await, ["7|1"]);
}

#[tokio::test]
async fn readers_and_unpublished_tables_are_turned_away() {
    let source = Db::new(Kind::Sqlite, &format!("{BIN}; INSERT INTO bin VALUES ('A1', 1)")).await;
    let target = Db::new(Kind::Sqlite, BIN).await;
    let mut worker = flow(&source, &target, "bin", [json!({}), json!({})]).await;
    worker.kill();
    let properties = std::fs::read_to_string(&worker.arguments[1]).unwrap();
    let stricter = "require.publication=true\nlisteners.admin.tokens=admin-token-0123456789\nlisteners.readonly.tokens=reader-token-0123456789";
    std::fs::write(&worker.arguments[1], format!("{properties}\n{stricter}")).unwrap();
    worker.resume().await;
    for (name, more) in [("verify", &["--repair"][..]), ("backfill", &["bin", "--where", "qty = 1"])] {
        for (token, phrase) in
            [("reader-token-0123456789", "may only read"), ("admin-token-0123456789", "bin is not published")]
        {
            let (code, text) = command(&worker, name, &[more, &["--token", token]].concat()).await;
            assert!(code == 1 && text.contains(phrase), "{text}");
        }
    }
}
