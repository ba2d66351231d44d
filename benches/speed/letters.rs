//! What dead letters cost a sink.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::meter::median;
use crate::rig::{BIN, Db, Kind, Raw, Worker};

const DEAD_LETTERS: i32 = 1_000_000;
const RUNS: usize = 3;

/// A record's key and quantity, by its number.
type Make = fn(i32) -> (String, i32);

const GOOD: Make = |number| (format!("K{number}"), number);

const UNFIT: Make = |number| (format!("too-long-{number}"), number);
const SOME_UNFIT: Make = |number| if is_unlucky(number) { UNFIT(number) } else { GOOD(number) };
const SOME_REFUSED: Make = |number| (GOOD(number).0, if is_unlucky(number) { -1 } else { number });

fn is_unlucky(number: i32) -> bool {
    fastrand::Rng::with_seed(number as u64).u8(..100) == 0
}

struct Bench {
    worker: Worker,
    target: Db,
    sent: i32,
}

impl Bench {
    async fn start() -> Self {
        let (worker, target) = (Worker::start().await, Db::new(Kind::Postgres, BIN).await);
        worker.topic("bin").create(4).await;
        worker.subscribe(&target, "bin", json!({"errors.max.consecutive": 0})).await;
        Self { worker, target, sent: 0 }
    }

    /// Records a second, for a backlog that is sent while the sink is stopped. The time counts from the task's start.
    async fn rate(&mut self, count: i32, make: Make) -> f64 {
        let numbers = self.sent..self.sent + count;
        self.sent = numbers.end;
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

    /// The median rate of each kind of backlog. They take turns, so that a drift of the machine meets all alike.
    async fn median_rates<const N: usize>(&mut self, records: i64, kinds: [Make; N]) -> [f64; N] {
        let mut rates = [const { Vec::new() }; N];
        for _ in 0..RUNS {
            for (make, rates) in kinds.into_iter().zip(&mut rates) {
                self.target.run("TRUNCATE bin").await;
                rates.push(self.rate(records as i32, make).await);
            }
        }
        rates.map(median)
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

pub async fn run(records: i64) {
    let mut bench = Bench::start().await;
    let [clean, unfit, refused] = bench.median_rates(records, [GOOD, SOME_UNFIT, SOME_REFUSED]).await;
    let show = |what: &str, rate: f64| println!("{what}: {rate:.0} records/s, {:.2} of clean", rate / clean);
    show("clean", clean);
    show("1% too long for their column", unfit);
    show("1% refused by a CHECK", refused);
    println!("a page of 100 in {:.0} ms", bench.listing_ms("").await);

    bench.rate(DEAD_LETTERS, UNFIT).await;
    show("clean, beside a million more dead letters", bench.median_rates(records, [GOOD]).await[0]);
    for query in ["", "?after=900000", "?key=K7", "/causes"] {
        println!("dead-letters{query} in {:.0} ms", bench.listing_ms(query).await);
    }
}
