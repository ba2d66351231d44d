//! The oracle must notice a product that lacks a safeguard, and pass the same story with it.

use serde_json::json;

use super::flow::{Flow, ROLES};
use super::oracle::{self, Tally};
use crate::rig::{Kind, Worker, unique_name, until};

/// A lack does no harm when the fault meets a batch with no rows, or a zombie is stopped before it writes.
const MOST_TELLINGS: usize = 4;

/// A worker dies after a commit, and before it has tidied up.
async fn crash_after(step: &str, lacking: &str) -> Result<Tally, String> {
    let mut worker = Worker::prepare("").with_failpoints();
    worker.take_away(lacking);
    worker.resume().await;
    let flow = Flow::between(&worker, Kind::Postgres, Kind::Postgres).await;
    flow.start(&worker).await;
    let story = async {
        flow.until_flowing().await;
        worker.until_crashed(&worker.arm(step, "after", "crash")).await;
        worker.resume().await;
        flow.until_flowing().await;
    };
    flow.writers.during(1, story).await;
    oracle::judge(&flow, &worker, &worker).await
}

/// A worker freezes with a batch in hand, and wakes up when another has done its work.
async fn zombie_before(step: &str, lacking: &str) -> Result<Tally, String> {
    // With such slow heartbeats, a sink does not learn from its group that it has been replaced.
    let properties = "session.timeout.ms=6000\nslot.storage.partitions=1\nconsumer.session.timeout.ms=200000\nconsumer.heartbeat.interval.ms=100000";
    let group = unique_name();
    let [mut zombie, mut heir] = [(); 2].map(|()| Worker::prepare_in(&group, properties).with_failpoints());
    [&zombie, &heir].iter().for_each(|worker| worker.take_away(lacking));
    zombie.resume().await;
    let flow = Flow::between(&zombie, Kind::Postgres, Kind::Postgres).await;
    flow.start(&zombie).await;
    for sink in &ROLES[1..] {
        flow.put(&zombie, sink, json!({"threads": 1})).await;
    }
    flow.until_flowing().await;

    zombie.arm(step, "before", "freeze");
    flow.writers.probe().await.unwrap();
    zombie.until_frozen().await;
    heir.resume().await;
    flow.until_flowing().await;
    let stops = async || zombie.log().matches("stopped").count();
    let before = stops().await;
    zombie.signal("-CONT");
    until("the old tasks to end", stops, |count| *count >= before + ROLES.len()).await;
    zombie.kill();
    oracle::judge(&flow, &heir, &heir).await
}

async fn assert_caught(story: impl AsyncFn(&str) -> Result<Tally, String>, safeguard: &str, place: &str) {
    let (whole, mut sabotaged) = tokio::join!(story("nothing"), story(safeguard));
    assert!(whole.unwrap().changes > 0);
    for _ in 1..MOST_TELLINGS {
        if sabotaged.is_ok() {
            sabotaged = story(safeguard).await;
        }
    }
    let finding = sabotaged.expect_err("the oracle noticed nothing");
    assert!(finding.starts_with(place) && (finding.contains("too many") || finding.contains("repeated")), "{finding}");
}

#[tokio::test]
async fn a_source_without_receipts_is_caught() {
    assert_caught(async |lacking| crash_after("source.commit", lacking).await, "source.receipts", "on the topic").await;
}

#[tokio::test]
async fn a_source_without_fencing_is_caught() {
    assert_caught(async |lacking| zombie_before("source.publish", lacking).await, "source.fencing", "on the topic")
        .await;
}

#[tokio::test]
async fn a_sink_without_its_lanes_offsets_is_caught() {
    assert_caught(async |lacking| crash_after("sink.commit", lacking).await, "sink.receipts", "in the target").await;
}

#[tokio::test]
async fn a_sink_without_fencing_is_caught() {
    assert_caught(async |lacking| zombie_before("sink.apply", lacking).await, "sink.fencing", "in the target").await;
}
