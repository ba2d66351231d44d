//! Minutes of even load. Two flows run side by side, each on its own server, and one server has an old transaction open.

use std::time::Duration;

use serde_json::json;

use crate::flow::Flow;
use crate::items;
use crate::rig::{Db, Kind, OwnServer};
use crate::sizes::{publishing_megabytes, report_shrinking};

const ROWS_PER_COMMIT: i64 = 50;
const COMMITS_PER_SECOND: i64 = 100;
const ROWS_PER_MINUTE: i64 = ROWS_PER_COMMIT * COMMITS_PER_SECOND * 60;

async fn load(minutes: i64, has_old_transaction: bool) {
    let postgres = OwnServer::start("postgres");
    let create = async |is_target| {
        Db::on_server(Kind::Postgres, &postgres.address(), &items::table(Kind::Postgres, is_target)).await
    };
    let flow = Flow::start(create(false).await, create(true).await, "item", json!({}), json!({})).await;
    flow.resume_both().await;
    let old = flow.source.another_session().await;
    if has_old_transaction {
        old.run("BEGIN; CREATE TABLE elsewhere (n int)").await;
    }
    let ids = |minute: i64| minute * ROWS_PER_MINUTE + 1..(minute + 1) * ROWS_PER_MINUTE + 1;
    let mut readings = Vec::new();
    for minute in 0..minutes {
        let cpu_before = flow.process().cpu_seconds();
        items::trickle(&flow.source, ids(minute), ROWS_PER_COMMIT, Duration::from_secs(1) / COMMITS_PER_SECOND as u32)
            .await;
        let cpu = (flow.process().cpu_seconds() - cpu_before) / 0.6;
        readings.push((publishing_megabytes(&flow.source).await, flow.process().megabytes(), cpu));
    }
    old.run("ROLLBACK").await;
    items::check_equal(&flow.source, &flow.target).await;
    let mut report = format!("{} an old transaction:", if has_old_transaction { "with" } else { "without" });
    for (minute, (table, memory, cpu)) in (0..).zip(&readings) {
        let [p50, p99] = items::latency(&flow.target, ids(minute)).await;
        report += &format!(
            "\n  minute {:2}: p50 {p50:.0} ms, p99 {p99:.0} ms, table {table} MB, worker {memory:.0} MB and {cpu:.0}% of a core",
            minute + 1
        );
    }
    println!("{report}");
    report_shrinking(&flow.source, readings[readings.len() - 1].0).await;
}

pub async fn run(minutes: i64) {
    tokio::join!(load(minutes, false), load(minutes, true));
}
