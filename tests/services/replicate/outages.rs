//! A command that waits for a long piece of work outlasts a short outage of Kafka or of the worker.

use serde_json::json;

use crate::rig::{BIN, BINS, Background, Db, Kind, Link, OwnServer, Proxy, Worker, run, unique_name, until};

const ONE_BIN: &str = "INSERT INTO bin VALUES ('A1', 1)";

#[tokio::test(flavor = "multi_thread")]
async fn a_first_copy_and_a_cutover_go_on_after_kafka_has_not_answered() {
    let (_broker, proxy) = OwnServer::kafka_behind_proxy().await;
    let mut worker = Worker::prepare_at(proxy.address.clone(), &unique_name(), "").with_failpoints();
    worker.resume().await;
    let (source, target) =
        (Db::new(Kind::Sqlite, &format!("{BIN}; {ONE_BIN}")).await, Db::new(Kind::Postgres, BIN).await);
    target.let_sink_suspend().await;
    let holder = target.another_session().await;
    let (from, to, id, url) = (source.source_url(), target.sink_url(), worker.id.clone(), worker.url.clone());

    holder.run("BEGIN; LOCK TABLE bin IN SHARE MODE").await;
    let mut copy = Background::start(&["replicate", &from, &to, "--name", &id, "--url", &url]);
    copy.until_prints("are running").await;
    proxy.set(Link::Silent);
    copy.until_prints("Asking again: Kafka").await;
    proxy.set(Link::Open);
    worker.terminate().await;
    copy.until_prints("Asking again: no worker answers").await;
    holder.run("COMMIT").await;
    worker.resume().await;
    assert!(copy.until_success().await.contains("The first copy is done"));
    assert_eq!(target.rows(BINS).await, ["A1|1"]);

    worker.arm("cutover.drain", "before", "freeze");
    let mut cutover =
        Background::start(&["cutover", &format!("{id}-out"), &format!("{id}-in"), "--quiet", "0", "--url", &url]);
    worker.until_frozen().await;
    proxy.set(Link::Silent);
    worker.signal("-CONT");
    let look = async || cutover.has_ended() || worker.log().contains("asking again");
    until("the worker to ask again", look, |is_over| *is_over).await;
    proxy.set(Link::Open);
    assert!(cutover.until_success().await.contains("It is safe to switch"));
}

#[tokio::test]
async fn a_backfill_and_a_replay_are_followed_to_their_end_after_a_lost_request() {
    let (worker, source, target) =
        (Worker::start().await, Db::new(Kind::Sqlite, BIN).await, Db::new(Kind::Sqlite, BIN).await);
    target.forbid_when("INSERT", "bin", "NEW.qty = 1").await;
    source.run(ONE_BIN).await;
    worker.publish(&source, "bin", json!({"backfill": false})).await;
    worker.subscribe(&target, "bin", json!({})).await;
    let proxy = Proxy::to(worker.address()).await;
    let run_with_loss = async |arguments: &[&str]| {
        proxy.keep_back(|request| request.starts_with(b"GET "));
        let (code, text) = run(&[arguments, &["--url", &format!("http://{}", proxy.address)]].concat()).await;
        assert!(code == 0 && text.contains("Asking again: no worker answers"), "{text}");
    };

    run_with_loss(&["backfill", &worker.name("out"), "bin"]).await;
    worker.drain(&["in"]).await;
    assert_eq!(target.number("SELECT count(*) FROM rowferry_exceptions").await, 1);
    target.allow("INSERT", "bin").await;
    run_with_loss(&["dead-letters", "replay", &worker.name("in"), "--all"]).await;
    assert_eq!(target.rows(BINS).await, ["A1|1"]);
}
