//! Records that are small on the topic and huge once decoded.

use serde_json::json;

use crate::rig::{BIN, BINS, Db, Kind, Raw, Worker};

#[tokio::test]
async fn a_record_or_a_group_that_would_grow_too_much_is_one_dead_letter() {
    let (worker, target) = (Worker::start().await, Db::new(Kind::Sqlite, BIN).await);
    let topic = worker.topic("bin").create(1).await;
    let words = json!({"type": "array", "items": {"type": "enum", "name": "E", "symbols": ["x".repeat(600_000)]}});
    let optional = |name: &str| json!({"name": name, "type": ["null", "bytes"]});
    let fields = json!([{"name": "op", "type": "string"}, optional("key"), optional("value"), optional("verbatim")]);
    let changes = json!({"type": "array", "items": {"type": "record", "name": "Change", "fields": fields}});
    let group = json!({"type": "record", "name": "rowferry.Group", "fields": [{"name": "changes", "type": changes}]});
    let words_id = topic.writer("value", words).await.encode(json!([])).unwrap()[..5].to_vec();
    let group_id = topic.writer("value", group).await.encode(json!({"changes": []})).unwrap()[..5].to_vec();

    // Avro doubles a count or a length. A block of 50 symbols stands for 30 MB.
    let block = [&[100][..], &[0; 50]].concat();
    let record = |blocks: usize| [&words_id[..], &block.repeat(blocks), &[0]].concat();
    let member = [&b"\x0cupsert\x00\x02"[..], &[2 * record(1).len() as u8], &record(1), &[0]].concat();
    let group = [&group_id[..], &[6], &member.repeat(3), &[0]].concat();
    topic.send(&[record(3), group].map(|value| Raw { value: Some(value), ..Raw::default() })).await;
    topic.send_bins([("A1", Some(1))]).await;

    worker.subscribe(&target, "bin", json!({})).await;
    worker.drain(&["in"]).await;
    assert_eq!(target.rows(BINS).await, ["A1|1"]);
    let letters = target.dead_letters().await;
    assert!(letters.len() == 2 && letters.iter().all(|letter| letter.contains("over 64 MiB")), "{letters:?}");
    assert!(letters[1].contains("the group"));
}
