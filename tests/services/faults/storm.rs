//! Rounds of faults at once, each followed by a recovery without help, and at the end the oracle.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;

use super::flow::Flow;
use super::nemesis::{FAULTS, Fault, Nemesis};
use super::oracle;
use super::stage::Stage;

/// A fault that misses this often in a row will never fire.
const MOST_MISSES: usize = 25;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it needs the machine to itself, so scripts/faults runs it"]
async fn nothing_is_lost_or_repeated_in_a_storm() {
    let (wanted, seed) = (setting("ROWFERRY_FAULTS", 1) as usize, setting("ROWFERRY_TEST_SEED", 1));
    let (stage, began) = (Stage::start().await, Instant::now());
    let [one, two, three] = &stage.flows[..] else { unreachable!() };
    let storm = rounds(&stage, wanted, Rng::with_seed(seed));
    let (fired, mut recoveries) =
        one.writers.during(seed, two.writers.during(seed + 1, three.writers.during(seed + 2, storm))).await;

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
}

/// Goes on until `wanted` faults have fired, and each kind has. Returns their counts, and how long each recovery took.
async fn rounds(stage: &Stage, wanted: usize, mut random: Rng) -> (BTreeMap<Fault, usize>, Vec<Duration>) {
    let (mut fired, mut misses) = (BTreeMap::<Fault, usize>::new(), BTreeMap::<Fault, usize>::new());
    let (mut deck, mut recoveries) = (VecDeque::new(), Vec::new());
    recover(stage).await;
    while fired.values().sum::<usize>() < wanted || fired.len() < FAULTS.len() {
        let size = random.usize(2..=8);
        if deck.len() < size {
            let mut more = FAULTS;
            random.shuffle(&mut more);
            deck.extend(more);
        }
        let (faults, victims, began) = (deck.drain(..size).collect::<Vec<_>>(), Default::default(), Instant::now());
        let strike = |fault: &Fault| Nemesis { stage, random: random.fork(), victims: &victims }.strike(*fault);
        let reports = join_all(faults.iter().map(strike)).await;
        println!("{} round {}, of {:.1?}", chrono::Utc::now().format("%T"), recoveries.len() + 1, began.elapsed());
        for (fault, report) in faults.into_iter().zip(reports) {
            let missed = misses.entry(fault).or_default();
            if let Some(report) = report {
                println!("  {fault:?}: {report}");
                (*missed, *fired.entry(fault).or_default()) = (0, fired.get(&fault).unwrap_or(&0) + 1);
            } else {
                *missed += 1;
                assert!(*missed < MOST_MISSES, "{fault:?} does not fire");
                deck.push_front(fault);
            }
        }
        let healed = Instant::now();
        recover(stage).await;
        recoveries.push(healed.elapsed());
        println!("  recovered in {:.1?}", healed.elapsed());
    }
    (fired, recoveries)
}

/// A server that a full disk has ended is started again, as its supervisor would. No worker may need that.
async fn recover(stage: &Stage) {
    let flowing = join_all(stage.flows.iter().map(Flow::until_flowing));
    let revive = async || {
        for server in stage.brokers.iter().chain(&stage.databases) {
            if !server.is_listening().await {
                server.stop().await;
                server.resume().await;
            }
        }
        for worker in stage.workers.iter().chain([&stage.registry]) {
            assert!(!worker.lock().await.has_ended(), "a worker has ended by itself");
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
