//! Transforms inside running connectors. The unit tests cover what each one does to a record.

use serde_json::{Value, json};

use super::support::{json_record, plain_json, with_transforms};
use crate::rig::{BIN, BINS, Db, Kind, Worker};

#[tokio::test]
async fn a_source_routes_masks_and_filters_and_a_masked_value_is_in_no_header() {
    let table = "CREATE TABLE pay (id int PRIMARY KEY, wage numeric(6,2), site text)";
    let (worker, source) = (Worker::start().await, Db::new(Kind::Postgres, table).await);
    let transforms = json!({
        "no_deletes": {"type": "org.apache.kafka.connect.transforms.Filter", "predicate": "gone"},
        "mask": {"type": "org.apache.kafka.connect.transforms.MaskField$Value", "fields": "wage"},
        "show": {"type": "Cast$Value", "spec": "wage:string"},
        "site": {"type": "HeaderFrom$Value", "fields": "site", "headers": "where", "operation": "move"},
        "route": {"type": "RegexRouter", "regex": "(.*)pay", "replacement": "$1sited", "predicate": "sited"}});
    let predicates = json!({
        "predicates": "gone,sited", "predicates.gone.type": "org.apache.kafka.connect.transforms.predicates.RecordIsTombstone",
        "predicates.sited.type": "HasHeaderKey", "predicates.sited.name": "where"});
    worker.publish(&source, "pay", with_transforms(predicates, transforms)).await;
    source.run("INSERT INTO pay VALUES (1, 'NaN', 'north'), (2, 12.5, NULL)").await;
    worker.drain(&["out"]).await;
    source.run("DELETE FROM pay").await;
    worker.drain(&["out"]).await;
    assert_eq!(worker.topic("pay").until_story(1).await, ["insert {id:2} {id:2,wage:0.00}"]);
    let sited = worker.topic("sited").until_count(1).await.remove(0);
    assert_eq!(sited.value, json!({"id": 1, "wage": "0.00"}));
    assert_eq!(json!(sited.headers), json!({"rowferry.op": "insert", "where": "north"}));
    worker.until_task("out", "done counting", |task| task["counts"]["filtered"] == 2).await;
}

on_databases!(a_row_that_a_transform_fails_on_is_kept_for_a_retry);
async fn a_row_that_a_transform_fails_on_is_kept_for_a_retry(kind: Kind) {
    let (worker, source) = (Worker::start().await, Db::new(kind, BIN).await);
    source.run("INSERT INTO bin VALUES ('old', 300)").await;
    let transforms = json!({"key": {"type": "ExtractField$Key", "field": "code"}, "narrow": {"type": "Cast$Value", "spec": "qty:int8"}});
    worker.publish(&source, "bin", with_transforms(json!({"topic.creation.default.partitions": 1}), transforms)).await;
    source.run("INSERT INTO bin VALUES ('new', 400), ('fine', 1)").await;
    assert_eq!(worker.topic("bin").until_story(1).await, ["insert fine {code:fine,qty:1}"]);
    source
        .until_rows(
            "SELECT code FROM p_bin WHERE adb_error_text LIKE '%narrow%does not fit int8%' ORDER BY code",
            &["new", "old"],
        )
        .await;

    // A mistake that no row could pass stops the task instead.
    worker.change("out", json!({"transforms.key.field": "cod"})).await;
    worker.tell("POST", "out", "/refresh").await;
    source.run("UPDATE bin SET qty = 2 WHERE code = 'fine'").await;
    assert!(worker.until_failed("out").await.contains("no field \"cod\""));

    worker.change("out", json!({"transforms.key.field": "code", "transforms.narrow.spec": "qty:int16"})).await;
    worker.tell("POST", "out", "/retry").await;
    let mut keys: Vec<_> =
        worker.topic("bin").until_count(4).await.into_iter().map(|seen| seen.key.to_string()).collect();
    keys.sort();
    assert_eq!(keys, ["\"fine\"", "\"fine\"", "\"new\"", "\"old\""]);
}

#[tokio::test]
async fn a_query_cannot_keep_a_row_aside_so_it_stops_at_it() {
    let (worker, source) = (Worker::start().await, Db::new(Kind::Sqlite, BIN).await);
    source.run("INSERT INTO bin VALUES ('A1', 300)").await;
    let query = json!({"connector.class": "QuerySource", "post.query": "auto-delete"});
    let narrow = with_transforms(query, json!({"narrow": {"type": "Cast$Value", "spec": "qty:int8"}}));
    worker.put("out", worker.source_config(&source, "bin", narrow)).await;
    assert!(worker.until_failed("out").await.contains("does not fit int8"));
    worker.change("out", json!({"transforms.narrow.spec": "qty:int16"})).await;
    assert_eq!(worker.topic("bin").until_count(1).await[0].value, json!({"code": "A1", "qty": 300}));
}

#[tokio::test]
async fn a_query_whose_rows_are_all_filtered_goes_on() {
    let (worker, source) = (Worker::start().await, Db::new(Kind::Sqlite, BIN).await);
    source.run("INSERT INTO bin VALUES ('A1', 1)").await;
    let query = json!({"connector.class": "QuerySource", "post.query": "no-op", "poll.interval.ms": 20});
    worker
        .put("out", worker.source_config(&source, "bin", with_transforms(query, json!({"all": {"type": "Filter"}}))))
        .await;
    let task = worker
        .until_task("out", "past two polls", |task| {
            task["counts"]["filtered"].as_u64() >= Some(2) || task["retries"].as_u64() > Some(0)
        })
        .await;
    assert_eq!((&task["state"], &task["trace"]), (&json!("RUNNING"), &Value::Null));
}

#[tokio::test]
async fn a_sink_routes_and_filters_and_its_lag_reaches_zero() {
    let table = "CREATE TABLE stock (code text PRIMARY KEY, amount int, part int, place int)";
    let (worker, target) = (Worker::start().await, Db::new(Kind::Postgres, table).await);
    let topic = worker.topic("bin").create(2).await;
    let mut records = topic.bins([("A1", Some(1)), ("A1", Some(2)), ("B2", Some(3)), ("A1", None)]).await;
    records[1..].iter_mut().for_each(|record| record.headers.push(("skip", Vec::new())));
    topic.send(&records).await;
    let transforms = json!({
        "skip": {"type": "Filter", "predicate": "marked"},
        "rename": {"type": "ReplaceField$Value", "renames": "qty:amount"},
        "place": {"type": "InsertField$Value", "partition.field": "part", "offset.field": "place"},
        "route": {"type": "RegexRouter", "regex": ".*", "replacement": "stock", "predicate": "other", "negate": true}});
    let more = json!({
        "table.name.format": "${topic}", "predicates": "marked,other", "predicates.marked.type": "HasHeaderKey",
        "predicates.marked.name": "skip", "predicates.other.type": "TopicNameMatches", "predicates.other.pattern": "bin"});
    worker.subscribe(&target, "bin", with_transforms(more, transforms)).await;
    worker.drain(&["in"]).await;
    assert_eq!(target.rows("SELECT code, amount, part IN (0, 1), place FROM stock").await, ["A1|1|t|0"]);

    // Also when nothing but filtered records arrive.
    topic.send(&records[1..]).await;
    worker.drain(&["in"]).await;
    assert_eq!(target.rows("SELECT code, amount FROM stock").await, ["A1|1"]);
}

#[tokio::test]
async fn on_a_sink_a_failed_transform_makes_a_dead_letter_of_the_original_bytes() {
    let (worker, target) = (Worker::start().await, Db::new(Kind::Sqlite, BIN).await);
    let records = [json!({"code": "A1", "n": "1"}), json!({"code": "B2", "n": "many"}), json!({"n": "3"})];
    worker.topic("bin").create(1).await.send(&records.clone().map(|value| json_record(Value::Null, value))).await;
    let transforms = json!({
        "rename": {"type": "ReplaceField$Value", "renames": "n:qty"}, "key": {"type": "ValueToKey", "fields": "code"},
        "count": {"type": "Cast$Value", "spec": "qty:int32"}});
    worker.subscribe(&target, "bin", with_transforms(plain_json(), transforms)).await;
    worker.drain(&["in"]).await;
    assert_eq!(target.rows(BINS).await, ["A1|1"]);
    let letters = target.rows("SELECT * FROM rowferry_exceptions ORDER BY kafka_offset").await;
    assert_eq!(letters.len(), 2);
    for (letter, (record, alias)) in letters.iter().zip(records[1..].iter().zip(["count", "key"])) {
        assert!(
            letter.contains(&record.to_string()) && letter.contains(&format!("the transform {alias:?} failed")),
            "{letter}"
        );
    }
}

#[tokio::test]
async fn a_replay_decodes_and_transforms_its_letter_again() {
    let table = "CREATE TABLE bin (code text PRIMARY KEY, qty int CHECK (qty < 100), part int)";
    let (worker, target) = (Worker::start().await, Db::new(Kind::Postgres, table).await);
    let records: Vec<_> =
        (0..12).map(|number| json_record(json!({"code": number}), json!({"n": 100 + number}))).collect();
    worker.topic("bin").create(2).await.send(&records).await;
    let transforms = json!({
        "rename": {"type": "ReplaceField$Value", "renames": "n:qty"}, "place": {"type": "InsertField$Value", "partition.field": "part"}});
    worker.subscribe(&target, "bin", with_transforms(plain_json(), transforms)).await;
    worker.drain(&["in"]).await;
    let by_partition =
        target.rows("SELECT kafka_partition, count(*) FROM rowferry_exceptions GROUP BY 1 ORDER BY 1").await;
    assert_eq!(by_partition.len(), 2);
    target.run("ALTER TABLE bin DROP CONSTRAINT bin_qty_check").await;
    let (code, body) = worker.call("POST", &worker.path("in", "/dead-letters/replay"), json!({"all": true})).await;
    assert!((200..300).contains(&code), "{body}");
    target.until_rows("SELECT part, count(qty) FROM bin GROUP BY 1 ORDER BY 1", &by_partition).await;
}
