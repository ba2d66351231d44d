//! What dead letters cost a sink: `scripts/test --release --bench dead_letters`.

// The benchmark needs only part of the tests' rig.
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../tests/services/rig/mod.rs"]
mod rig;

use std::ops::Range;
use std::time::{Duration, Instant};

use rig::{BIN, Db, Kind, Raw, Worker};
use serde_json::json;

const RECORDS: i32 = 300_000;
const DEAD_LETTERS: i32 = 1_000_000;
const RUNS: usize = 3;

/// A record's key and quantity, by its number.
type Make = fn(i32) -> (String, i32);

const GOOD: Make = |number| (format!("K{number}"), number);

fn is_unlucky(number: i32) -> bool {
    fastrand::Rng::with_seed(number as u64).u8(..100) == 0
}

struct Bench {
    worker: Worker,
    target: Db,
}

impl Bench {
    async fn start(kind: Kind) -> Self {
        let (worker, target) = (Worker::start().await, Db::new(kind, BIN).await);
        worker.topic("bin").create(4).await;
        worker.subscribe(&target, "bin", json!({"errors.max.consecutive": 0})).await;
        Self { worker, target }
    }

    /// Records a second, for a backlog that is sent while the sink is stopped. The time counts from the task's start.
    async fn rate(&self, numbers: Range<i32>, make: Make) -> f64 {
        self.worker.stop_connector("in").await;
        let topic = self.worker.topic("bin");
        let sample = topic.bins([("", Some(0))]).await.remove(0);
        for start in numbers.clone().step_by(50_000) {
            let records = (start..numbers.end.min(start + 50_000)).map(|number| like(&sample, make(number)));
            topic.send(&records.collect::<Vec<_>>()).await;
        }
        let resumed = Instant::now();
        self.worker.tell("PUT", "in", "/resume").await;
        self.worker.until_task("in", "started", |task| task["state"] == "RUNNING").await;
        let (began, start_up) = (Instant::now(), resumed.elapsed());
        loop {
            let task = self.worker.task("in").await;
            assert_eq!(task["state"], "RUNNING", "{task}");
            if ["applied", "dead_letters"].iter().filter_map(|name| task["counts"][name].as_u64()).sum::<u64>()
                >= numbers.len() as u64
            {
                let rate = numbers.len() as f64 / began.elapsed().as_secs_f64();
                println!(
                    "    {rate:>8.0} records/s, {} dead letters, started in {start_up:.1?}",
                    task["counts"]["dead_letters"].as_u64().unwrap_or(0)
                );
                return rate;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    async fn median_rate(&self, first: i32, make: Make) -> f64 {
        let mut rates = Vec::new();
        for run in 0..RUNS as i32 {
            self.target.run(if self.target.kind == Kind::Sqlite { "DELETE FROM bin" } else { "TRUNCATE bin" }).await;
            rates.push(self.rate(first + run * RECORDS..first + (run + 1) * RECORDS, make).await);
        }
        median(rates)
    }

    async fn listing_ms(&self, query: &str) -> f64 {
        let mut times = Vec::new();
        for _ in 0..5 {
            let began = Instant::now();
            self.worker.get(&self.worker.path("in", &format!("/dead-letters{query}"))).await;
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        median(times)
    }
}

/// A record with the schema ids of `sample`. The tests' encoder would take longer than all that is measured.
fn like(sample: &Raw, (code, qty): (String, i32)) -> Raw {
    let start =
        |bytes: &Option<Vec<u8>>| [&bytes.as_ref().unwrap()[..5], &[2 * code.len() as u8], code.as_bytes()].concat();
    let (mut value, mut rest) = ([start(&sample.value), vec![2]].concat(), ((qty << 1) ^ (qty >> 31)) as u32);
    while rest >= 0x80 {
        value.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    value.push(rest as u8);
    Raw { key: Some(start(&sample.key)), value: Some(value), headers: Vec::new() }
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Arguments choose the databases: `postgres`, which is the default, `mysql` and `sqlite`.
#[tokio::main]
async fn main() {
    let kinds = [("postgres", Kind::Postgres), ("mysql", Kind::MySql), ("sqlite", Kind::Sqlite)];
    let named: Vec<_> =
        kinds.into_iter().filter(|(name, _)| std::env::args().any(|argument| argument == *name)).collect();
    for (name, kind) in if named.is_empty() { kinds[..1].to_vec() } else { named } {
        let bench = Bench::start(kind).await;
        let stage = RUNS as i32 * RECORDS;
        let clean = bench.median_rate(0, GOOD).await;
        println!("{name}: clean, {clean:.0} records/s");
        let refused = bench
            .median_rate(stage, |number| if is_unlucky(number) { (GOOD(number).0, -1) } else { GOOD(number) })
            .await;
        println!("{name}: 1% refused by a CHECK, {refused:.0} records/s, {:.2} of clean", refused / clean);
        println!("{name}: a page of 100 in {:.0} ms", bench.listing_ms("").await);

        bench.rate(0..DEAD_LETTERS, |number| (format!("too-long-{number}"), 1)).await;
        let burdened = bench.median_rate(2 * stage, GOOD).await;
        println!(
            "{name}: clean, beside {DEAD_LETTERS} more dead letters, {burdened:.0} records/s, {:.2} of clean",
            burdened / clean
        );
        for query in ["", "?after=900000", "?key=K7", "/causes"] {
            println!("{name}: dead-letters{query} in {:.0} ms", bench.listing_ms(query).await);
        }
    }
}
