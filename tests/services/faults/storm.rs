//! Rounds of faults at once, each followed by a recovery without help, and at the end the oracle.
//! The faults that do need help come after that, in [`history`].

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;

use super::nemesis::{FAULTS, Fault, Nemesis};
use super::stage::Stage;
use super::{bank, history, oracle};

const FAULTS_IN_A_ROUND: RangeInclusive<usize> = 12..=40;
const FAULTS_AT_ONCE: RangeInclusive<usize> = 3..=6;
/// A fault that misses this often in a row will never fire.
const MOST_MISSES: usize = 25;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it needs the machine to itself, so scripts/faults runs it"]
async fn nothing_is_lost_or_repeated_in_a_storm() {
    tokio::select! {
    () = Box::pin(storm()) => {}
    // So that its servers are stopped.
    _ = tokio::signal::ctrl_c() => panic!("interrupted"),
    }
}

async fn storm() {
    let (wanted, seed) = (setting("ROWFERRY_FAULTS", 1) as usize, setting("ROWFERRY_TEST_SEED", 1));
    let (stage, began) = (Stage::start().await, Instant::now());
    let [one, two, three] = &stage.flows[..] else { unreachable!() };
    let is_over = Cell::new(false);
    let banks = join_all(stage.flows.iter().filter(|_| bank::is_wanted()).map(async |flow| {
        let states = bank::run(flow, seed, &is_over).await;
        println!("{}: {states} states of the bank's target, all whole", flow.name);
        assert!(states > 1);
    }));
    let faults = async { (rounds(&stage, wanted, Rng::with_seed(seed)).await, is_over.set(true)).0 };
    let faults = async { tokio::join!(faults, banks).0 };
    let (fired, mut recoveries) =
        one.writers.during(seed, two.writers.during(seed + 1, three.writers.during(seed + 2, faults))).await;

    recoveries.sort();
    println!(
        "\n{} faults in {} rounds and {:.0?}: {fired:#?}",
        fired.values().sum::<usize>(),
        recoveries.len(),
        began.elapsed()
    );
    let percentile = |percent: usize| recoveries[(recoveries.len() - 1) * percent / 100];
    println!(
        "recovery: median {:.1?}, 90th percentile {:.1?}, longest {:.1?}",
        percentile(50),
        percentile(90),
        percentile(100)
    );
    let (worker, registry) = (stage.workers[0].lock().await, stage.registry.lock().await);
    worker.until_health(200).await;
    registry.until_health(200).await;
    let mut unknown = 0;
    for flow in &stage.flows {
        let tally =
            oracle::judge(flow, &worker, &registry).await.unwrap_or_else(|fault| panic!("{}: {fault}", flow.name));
        println!("{}: {tally:?}", flow.name);
        assert!(tally.done > 0 && tally.failed > 0 && tally.letters > 0);
        unknown += tally.unknown;
    }
    assert!(unknown > 0);
    drop(worker);
    for worker in &stage.workers {
        let log = worker.lock().await.log();
        let failures: Vec<&str> = log.lines().filter(|line| line.contains("trying again in a minute")).collect();
        assert!(failures.is_empty(), "an outage was taken for a wrong setup: {failures:#?}");
    }
    drop(registry);
    // A change of Kafka's history rightly stops a sink with transactions.
    if bank::is_wanted() {
        return;
    }
    history::check_warning_of_few_replicas(&stage).await;
    Box::pin(history::storm(&stage, wanted, seed)).await;
}

/// Deals faults in a shuffled order, and counts those that fire.
struct Dealer {
    random: Rng,
    deck: VecDeque<Fault>,
    fired: BTreeMap<Fault, usize>,
    misses: BTreeMap<Fault, usize>,
}

impl Dealer {
    fn deal(&mut self) -> (Fault, Rng) {
        if self.deck.is_empty() {
            self.deck.extend(FAULTS);
            self.random.shuffle(self.deck.make_contiguous());
        }
        (self.deck.pop_front().unwrap(), self.random.fork())
    }

    /// One that has missed is dealt again before the deck is new, so that no kind is rare.
    fn note(&mut self, fault: Fault, report: Option<String>) {
        if let Some(report) = report {
            println!("{} {fault:?}: {report}", chrono::Utc::now().format("%T"));
            *self.fired.entry(fault).or_default() += 1;
            self.misses.remove(&fault);
        } else {
            let misses = self.misses.entry(fault).or_default();
            *misses += 1;
            assert!(*misses < MOST_MISSES, "{fault:?} does not fire");
            self.deck.extend((!self.deck.is_empty()).then_some(fault));
        }
    }
}

/// Goes on until `wanted` faults have fired, and each kind has. Returns their counts, and how long each recovery took.
async fn rounds(stage: &Stage, wanted: usize, mut random: Rng) -> (BTreeMap<Fault, usize>, Vec<Duration>) {
    let dealer =
        Dealer { random: random.fork(), deck: VecDeque::new(), fired: BTreeMap::new(), misses: BTreeMap::new() };
    let (dealer, victims, mut recoveries) = (RefCell::new(dealer), Default::default(), Vec::new());
    let is_enough = |fired: &BTreeMap<_, usize>| fired.values().sum::<usize>() >= wanted && fired.len() == FAULTS.len();
    recover(stage).await;
    while !is_enough(&dealer.borrow().fired) {
        let left = Cell::new(random.usize(FAULTS_IN_A_ROUND));
        let one_after_another = async |_| {
            while left.replace(left.get().saturating_sub(1)) > 0 {
                let (fault, random) = dealer.borrow_mut().deal();
                let report = Nemesis::new(stage, random, &victims).strike(fault).await;
                dealer.borrow_mut().note(fault, report);
            }
        };
        join_all((0..random.usize(FAULTS_AT_ONCE)).map(one_after_another)).await;
        let healed = Instant::now();
        recover(stage).await;
        recoveries.push(healed.elapsed());
        println!("Round {} is over", recoveries.len());
    }
    (dealer.into_inner().fired, recoveries)
}

/// A server that a full disk has ended is started again, as its supervisor would. No worker may need that.
async fn recover(stage: &Stage) {
    let began = Instant::now();
    let flowing = join_all(stage.flows.iter().map(async |flow| {
        flow.until_flowing().await;
        if bank::is_wanted() {
            bank::until_flowing(stage, flow).await;
        }
        println!("  {} flows after {:.1?}", flow.name, began.elapsed());
    }));
    let revive = async || {
        join_all(stage.brokers.iter().chain(&stage.databases).map(async |server| {
            if !server.is_listening().await {
                stage.kill(server).await;
                server.resume().await;
            }
        }))
        .await;
        for worker in stage.workers.iter().chain([&stage.registry]) {
            assert_eq!(worker.lock().await.ending(), None, "a worker has ended by itself");
        }
    };
    tokio::pin!(flowing);
    loop {
        revive().await;
        if tokio::time::timeout(Duration::from_secs(1), &mut flowing).await.is_ok() {
            return;
        }
    }
}
