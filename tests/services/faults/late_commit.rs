//! A request to commit a Kafka transaction is held up in the network, and arrives after the producer has sent it again.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::{BIN, Db, Kind, OwnServer, Worker, ends_kafka_transaction, unique_name};

const INVALID_PRODUCER_EPOCH: i16 = 47;

/// The request names no transaction, so a broker that accepted it would commit whatever part of a later one it had.
#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_arrives_late_cannot_end_a_later_transaction() {
    let (broker, proxy) = OwnServer::kafka_behind_proxy().await;
    let (mut worker, db) =
        (Worker::prepare_at(proxy.address.clone(), &unique_name(), ""), Db::new(Kind::Sqlite, BIN).await);
    worker.resume().await;
    worker.publish(&db, "bin", json!({})).await;
    for (count, code) in (1..).zip(["A1", "B2", "C3"]) {
        if code == "B2" {
            proxy.keep_back(ends_kafka_transaction);
        }
        db.run(&format!("INSERT INTO bin VALUES ('{code}', 1)")).await;
        worker.drain(&["out"]).await;
        worker.topic("bin").until_count(count).await;
    }

    let mut stream = TcpStream::connect(broker.address()).await.unwrap();
    stream.write_all(&proxy.kept_back().unwrap()).await.unwrap();
    // The answer's length, the request's number and a time come before the error.
    stream.read_exact(&mut [0; 12]).await.unwrap();
    assert_eq!(stream.read_i16().await.unwrap(), INVALID_PRODUCER_EPOCH);
}
