//! Settings of Kafka's Java clients that librdkafka refuses together with rowferry's own.

use serde_json::json;

use crate::rig::{BIN, BINS, Db, Kind, Worker};

#[tokio::test]
async fn whatever_validates_runs() {
    for settings in [
        "request.timeout.ms=40000\nconsumer.reconnect.backoff.max.ms=50\nproducer.retry.backoff.max.ms=50",
        "producer.request.timeout.ms=300000\nproducer.linger.ms=200\nconsumer.max.poll.interval.ms=10000",
        "consumer.session.timeout.ms=400000\nconsumer.request.timeout.ms=40000\nreconnect.backoff.ms=20000",
        "consumer.fetch.max.bytes=1000000\nconsumer.max.partition.fetch.bytes=52428800\nproducer.max.request.size=20000000",
    ] {
        let (source, target) = (Db::new(Kind::Sqlite, BIN).await, Db::new(Kind::Sqlite, BIN).await);
        let mut worker = Worker::prepare(settings);
        worker.resume().await;
        source.run("INSERT INTO bin VALUES ('A1', 1)").await;
        worker.publish(&source, "bin", json!({})).await;
        worker.subscribe(&target, "bin", json!({})).await;
        worker.drain(&["out", "in"]).await;
        assert_eq!(target.rows(BINS).await, ["A1|1"], "{settings}");
    }
}

#[tokio::test]
async fn a_record_that_fits_its_topic_only_once_compressed_is_published() {
    let (worker, source) =
        (Worker::start().await, Db::new(Kind::Sqlite, "CREATE TABLE page (id int PRIMARY KEY, body text)").await);
    let topic = worker.topic("page").create_with(1, &[("max.message.bytes", "20000")]).await;
    source.run("INSERT INTO page VALUES (1, hex(zeroblob(30000))), (2, 'short')").await;
    worker.publish(&source, "page", json!({"producer.override.compression.type": "lz4"})).await;
    assert_eq!(topic.until_count(2).await[0].value["body"].as_str().unwrap().len(), 60_000);
}
