//! The application: it numbers each change, and notes what it was told about each commit.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::rig::{Db, Kind};

const WRITERS: u64 = 3;
const KEYS: i64 = 60;
/// Only probes write these. They are enough to meet every partition, and nearly every lane.
pub const PROBE_KEYS: std::ops::Range<i64> = 1000..1016;
const LONGEST_CALL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// It was rolled back, or ended before COMMIT was sent.
    Failed,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub key: i64,
    /// Higher than that of any earlier change.
    pub version: i64,
    pub is_delete: bool,
    /// The target may refuse it.
    pub is_bad: bool,
    lines: i64,
}

#[derive(Clone, Debug)]
pub struct Transaction {
    /// It writes this into the table `commits`, from which an unknown outcome is learnt afterwards.
    pub number: i64,
    pub changes: Vec<Change>,
    pub outcome: Outcome,
}

pub struct Writers {
    kind: Kind,
    url: String,
    last_number: AtomicI64,
    /// Those that no open transaction has, so that the order of a key's versions is the order of their commits.
    free_keys: Mutex<BTreeSet<i64>>,
    /// Large rows, which soon need more of a disk.
    pub is_bulky: AtomicBool,
    pub journal: watch::Sender<Vec<Transaction>>,
}

impl Writers {
    pub fn new(kind: Kind, url: String) -> Self {
        let (free_keys, journal) = (Mutex::new((0..KEYS).collect()), watch::Sender::default());
        Self { kind, url, last_number: 0.into(), free_keys, is_bulky: false.into(), journal }
    }

    /// Writes for as long as `work` takes.
    pub async fn during<T>(&self, seed: u64, work: impl Future<Output = T>) -> T {
        let is_over = AtomicBool::new(false);
        let writing =
            join_all((0..WRITERS).map(|number| self.write(Rng::with_seed(seed * WRITERS + number), &is_over)));
        tokio::join!(writing, async { (work.await, is_over.store(true, SeqCst)).0 }).1
    }

    async fn write(&self, mut random: Rng, is_over: &AtomicBool) {
        let mut session = None;
        while !is_over.load(SeqCst) {
            let mut changes = Vec::new();
            for _ in 0..random.usize(1..=3) {
                let mut free = self.free_keys.lock().unwrap();
                let key = *random.choice(free.iter()).unwrap();
                free.remove(&key);
                // Now and then twice in one transaction.
                for _ in 0..=random.u8(0..10) / 9 {
                    let (is_delete, is_bad) = (random.u8(0..10) == 0, random.u8(0..40) == 0);
                    changes.push(Change { key, version: self.number(), is_delete, is_bad, lines: random.i64(0..4) });
                }
            }
            let keys: Vec<i64> = changes.iter().map(|change| change.key).collect();
            let (ending, lateness) = match random.u8(0..20) {
                0 => ("ROLLBACK", 0),
                // Others overtake it. On SQLite they would only wait.
                1 if self.kind != Kind::Sqlite => ("COMMIT", random.u64(200..1500)),
                _ => ("COMMIT", 0),
            };
            self.transact(&mut session, changes, Duration::from_millis(lateness), ending).await;
            self.free_keys.lock().unwrap().extend(keys);
            sleep(Duration::from_millis(random.u64(50..550))).await;
        }
    }

    /// Changes every probe key, and returns the lowest of the versions if that is known to have committed.
    pub async fn probe(&self) -> Option<i64> {
        let change = |key| Change { key, version: self.number(), is_delete: false, is_bad: false, lines: 1 };
        let changes: Vec<Change> = PROBE_KEYS.map(change).collect();
        let lowest = changes[0].version;
        (self.transact(&mut None, changes, Duration::ZERO, "COMMIT").await == Outcome::Done).then_some(lowest)
    }

    fn number(&self) -> i64 {
        self.last_number.fetch_add(1, SeqCst) + 1
    }

    /// After any error the session is dropped, which rolls back what the server still can.
    async fn transact(
        &self,
        session: &mut Option<Db>,
        changes: Vec<Change>,
        lateness: Duration,
        ending: &str,
    ) -> Outcome {
        let mut transaction = Transaction { number: self.number(), changes, outcome: Outcome::Failed };
        if let Ok(Ok(db)) = timeout(LONGEST_CALL, self.all_but_commit(session.take(), &mut transaction)).await {
            sleep(lateness).await;
            *session = matches!(timeout(LONGEST_CALL, db.try_affected(ending)).await, Ok(Ok(_))).then_some(db);
            if ending == "COMMIT" {
                transaction.outcome = if session.is_some() { Outcome::Done } else { Outcome::Unknown };
            }
        }
        let outcome = transaction.outcome;
        self.journal.send_modify(|journal| journal.push(transaction));
        outcome
    }

    /// A delete that finds no row is taken out of the transaction, since it changes nothing.
    async fn all_but_commit(&self, session: Option<Db>, transaction: &mut Transaction) -> Result<Db, String> {
        let db = match session {
            Some(db) => db,
            None => Db::try_connect(self.kind, &self.url).await?,
        };
        let note: String = std::iter::repeat_with(fastrand::alphanumeric)
            .take(if self.is_bulky.load(SeqCst) { 7000 } else { 9 })
            .collect();
        let begin = match self.kind {
            Kind::Postgres => "BEGIN",
            Kind::MySql => "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN",
            Kind::Sqlite => "BEGIN IMMEDIATE",
        };
        db.try_affected(&format!("{begin}; INSERT INTO commits VALUES ({}, '{note}')", transaction.number)).await?;
        let mut idle = Vec::new();
        for &Change { key, version, is_delete, is_bad, lines } in &transaction.changes {
            db.try_affected(&format!("DELETE FROM order_lines WHERE order_id = {key}")).await?;
            if is_delete {
                idle.extend(
                    (db.try_affected(&format!("DELETE FROM orders WHERE id = {key}")).await? == 0).then_some(version),
                );
                continue;
            }
            let is_bad = u8::from(is_bad);
            let update =
                format!("UPDATE orders SET version = {version}, is_bad = {is_bad}, note = '{note}' WHERE id = {key}");
            if db.try_affected(&update).await? == 0 {
                db.try_affected(&format!("INSERT INTO orders VALUES ({key}, {version}, {is_bad}, '{note}')")).await?;
            }
            if lines > 0 {
                let rows: Vec<String> = (0..lines).map(|line| format!("({key}, {line}, {version})")).collect();
                db.try_affected(&format!("INSERT INTO order_lines VALUES {}", rows.join(", "))).await?;
            }
        }
        transaction.changes.retain(|change| !idle.contains(&change.version));
        Ok(db)
    }
}
