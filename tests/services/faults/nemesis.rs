//! The faults. Each does its harm, lets it last, heals it, and says whether it fired.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::bank;
use super::disk::Disk;
use super::failpoints::SIDES;
use super::flow::{Flow, LONGEST_RECOVERY, ROLES, SINKS};
use super::stage::{Route, Server, Stage};
use crate::rig::{Db, Kind, Link, Method, Proxy, Request, ends_kafka_transaction, until_within};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    WorkerKilled,
    WorkerFrozen,
    CrashAtStep,
    FreezeAtStep,
    BrokerKilled,
    DatabaseKilled,
    RegistryKilled,
    LinkCut,
    LinkSlow,
    LinkSilent,
    LinkForgotten,
    KafkaCommitUnanswered,
    SinkCommitUnanswered,
    WriterCommitUnanswered,
    DiskFull,
    ConfigChanged,
    Backfill,
    Replay,
    ConnectorRecreated,
    TopicIdChanged,
    TargetLocked,
    IdleConnections,
}

use Fault::*;

pub const FAULTS: [Fault; 22] = [
    WorkerKilled,
    WorkerFrozen,
    CrashAtStep,
    FreezeAtStep,
    BrokerKilled,
    DatabaseKilled,
    RegistryKilled,
    LinkCut,
    LinkSlow,
    LinkSilent,
    LinkForgotten,
    KafkaCommitUnanswered,
    SinkCommitUnanswered,
    WriterCommitUnanswered,
    DiskFull,
    ConfigChanged,
    Backfill,
    Replay,
    ConnectorRecreated,
    TopicIdChanged,
    TargetLocked,
    IdleConnections,
];

/// The steps that a running flow takes all the time.
pub const STEADY_STEPS: [&str; 7] =
    ["source.publish", "source.commit", "source.settle", "sink.apply", "sink.commit", "sink.floor", "sink.mirror"];

/// Time is counted in the transactions that the writers attempt, of which there are about 25 a second.
const SHORT: std::ops::Range<usize> = 5..40;
/// Past a worker's session, so that its tasks move.
const LONG: std::ops::Range<usize> = 90..130;
const PATIENCE: usize = 60;

/// One fault.
pub struct Nemesis<'a> {
    stage: &'a Stage,
    random: Rng,
    /// Of all faults under way. No two have the same one, since each heals its own.
    victims: &'a Mutex<BTreeSet<String>>,
    own_victims: Vec<String>,
}

impl Drop for Nemesis<'_> {
    fn drop(&mut self) {
        self.victims.lock().unwrap().retain(|victim| !self.own_victims.contains(victim));
    }
}

impl<'a> Nemesis<'a> {
    pub fn new(stage: &'a Stage, random: Rng, victims: &'a Mutex<BTreeSet<String>>) -> Self {
        Self { stage, random, victims, own_victims: Vec::new() }
    }

    /// Returns what was done, or nothing if the fault did not fire.
    pub async fn strike(mut self, fault: Fault) -> Option<String> {
        let (stage, routes) = (self.stage, &self.stage.routes);
        let is_sql_commit: Request =
            |bytes| bytes.windows(7).any(|word| word.starts_with(b"COMMIT") && word[6] != b'T');
        let delay = self.random.usize(0..8);
        self.pass(delay).await;
        match fault {
            WorkerKilled | WorkerFrozen | CrashAtStep | FreezeAtStep => self.harm_worker(fault).await,
            BrokerKilled => self.restart(&stage.brokers).await,
            DatabaseKilled => self.restart(&stage.databases).await,
            RegistryKilled => {
                self.take("the registry's process")?;
                let mut registry = stage.registry.lock().await;
                registry.kill();
                self.last().await;
                registry.spawn();
                Some("the registry".to_owned())
            }
            LinkCut => self.break_link(Link::Cut).await,
            LinkSlow => self.break_link(Link::Slow).await,
            LinkSilent => self.break_link(Link::Silent).await,
            LinkForgotten => self.break_link(Link::Forgotten).await,
            KafkaCommitUnanswered => self.lose_answer(&routes.kafka, ends_kafka_transaction).await,
            SinkCommitUnanswered => self.lose_answer(&routes.targets, is_sql_commit).await,
            WriterCommitUnanswered => self.lose_answer(&routes.writers, is_sql_commit).await,
            DiskFull => self.fill_disk().await,
            ConfigChanged => self.change_config().await,
            Backfill => {
                let (flow, least) = (self.pick(&stage.flows), self.random.i64(0..50));
                let condition = self.random.bool().then(|| format!("id > {least}"));
                self.request("POST", &flow.path("out", "/backfill"), json!({"table": "orders", "where": condition}))
                    .await?;
                Some(flow.name.clone())
            }
            Replay => self.replay().await,
            ConnectorRecreated => self.recreate_connector().await,
            TopicIdChanged => self.change_topic_id().await,
            TargetLocked => self.lock_target().await,
            IdleConnections => self.hold_idle_connections().await,
        }
    }

    async fn harm_worker(&mut self, fault: Fault) -> Option<String> {
        let number = self.random.usize(..self.stage.workers.len());
        let mut what = self.take(&format!("worker {number}"))?;
        let mut worker = self.stage.workers[number].lock().await;
        let is_crash = matches!(fault, WorkerKilled | CrashAtStep);
        if matches!(fault, CrashAtStep | FreezeAtStep) {
            let of_log =
                self.stage.flows.iter().filter(|flow| flow.method == Method::Log).map(|_| "source.log.confirm");
            let (step, side) = (*self.pick(&Vec::from_iter(STEADY_STEPS.into_iter().chain(of_log))), self.pick(&SIDES));
            let failpoint = worker.arm(step, side, if is_crash { "crash" } else { "freeze" });
            self.wait_for(|| failpoint.has_fired()).await;
            what = failpoint.disarm().then(|| format!("{what}, {side} {step}"))?;
        } else {
            worker.signal(if is_crash { "-KILL" } else { "-STOP" });
        }
        if is_crash {
            assert_eq!(worker.exit_code().await, None);
            self.last().await;
            worker.spawn();
        } else {
            worker.until_frozen().await;
            self.last().await;
            worker.signal("-CONT");
        }
        Some(what)
    }

    async fn restart(&mut self, servers: &[Server]) -> Option<String> {
        let server = self.pick(servers);
        let what = self.take(&server.name)?;
        self.stage.kill(server).await;
        let length = self.random.usize(SHORT);
        self.pass(length).await;
        server.try_resume().await;
        Some(what)
    }

    async fn break_link(&mut self, link: Link) -> Option<String> {
        let routes = &self.stage.routes;
        let all: Vec<&'a Route> =
            [&routes.kafka, &routes.registry, &routes.sources, &routes.targets].into_iter().flatten().collect();
        let route = *self.pick(&all);
        let what = self.take(&route.name)?;
        let (first, count) =
            (self.random.usize(..route.proxies.len()), if self.random.bool() { 1 } else { route.proxies.len() });
        let proxies: Vec<&Proxy> = route.proxies.iter().cycle().skip(first).take(count).collect();
        let before = harm_count(route);
        proxies.iter().for_each(|proxy| proxy.set(link));
        self.last().await;
        proxies.iter().for_each(|proxy| proxy.set(Link::Open));
        (harm_count(route) > before).then(|| format!("{what}, {count} of {}", route.proxies.len()))
    }

    async fn lose_answer(&mut self, routes: &[Route], request: Request) -> Option<String> {
        let route = self.pick(routes);
        let (what, before) = (self.take(&route.name)?, harm_count(route));
        route.proxies.iter().for_each(|proxy| proxy.lose_answer_to(Some(request)));
        self.wait_for(|| harm_count(route) > before).await;
        route.proxies.iter().for_each(|proxy| proxy.lose_answer_to(None));
        (harm_count(route) > before).then_some(what)
    }

    async fn fill_disk(&mut self) -> Option<String> {
        let stage = self.stage;
        let (name, disk): (&str, &Disk) = match self.random.usize(0..4) {
            0 => ("the SQLite target", &stage.file_disk),
            number => {
                let server = self.pick(if number == 1 { &stage.brokers } else { &stage.databases });
                (&server.name, &server.disk)
            }
        };
        let what = self.take("a disk").and(self.take(name))?;
        disk.fill();
        let set_bulky = |is_bulky| stage.flows.iter().for_each(|flow| flow.writers.is_bulky.store(is_bulky, SeqCst));
        set_bulky(true);
        self.wait_at_most(4 * PATIENCE, || disk.has_refused()).await;
        let length = self.random.usize(SHORT);
        self.pass(length).await;
        set_bulky(false);
        disk.free();
        disk.has_refused().then_some(what)
    }

    /// With smaller batches than these, a source on a slow machine falls behind the writers for good.
    async fn change_config(&mut self) -> Option<String> {
        let (flow, role) = (self.pick(&self.stage.flows), self.pick_role());
        let tasks = self.random.u8(1..=3);
        let more = if bank::ROLES.contains(&role) {
            let (key, small) = if role == bank::ROLES[0] { ("batch.max.rows", 70) } else { ("batch.commit.size", 3) };
            json!({key: self.pick(&[small, 10_000])})
        } else if role == "out" && flow.method == Method::Log {
            json!({"tasks.max": tasks, "batch.max.rows": self.pick(&[7, 20, 10_000])})
        } else if role == "out" {
            json!({"tasks.max": tasks, "load.balancing": tasks > 1, "batch.max.rows": self.pick(&[20, 100, 10_000]),
                "confirm.batch.size": self.pick(&[0, 0, 50]), "confirm.timeout.ms": 1000, "after.publish": self.pick(&["delete", "delete", "mark"])})
        } else {
            json!({"tasks.max": tasks, "threads": self.random.u8(1..=4), "batch.commit.size": self.pick(&[10, 10_000]),
                "errors.key.policy": self.pick(&["continue", "continue", "park"])})
        };
        let answer = self.request("PUT", &flow.path(role, "/config"), config_of(flow, role, more.clone())).await;
        let change = format!("{} {more}", flow.connector(role));
        if answer.is_none() {
            println!("  no answer, so this may or may not be in force: {change}");
        }
        answer.and(Some(change))
    }

    /// With the ban lifted or not, so that some letters are applied and some fail again.
    async fn replay(&mut self) -> Option<String> {
        let flow: &Flow = self.pick(&self.stage.flows);
        let what = self.take(&flow.connector("each"))?;
        flow.set_ban(self.random.u8(0..4) == 0).await;
        let answer = self.request("POST", &flow.path("each", "/dead-letters/replay"), json!({"all": true})).await;
        self.last().await;
        flow.set_ban(true).await;
        answer?["counts"].as_object()?.values().any(|count| count != 0).then_some(what)
    }

    /// A delete that gets no answer may still be carried out, so it is repeated until the connector is seen to be gone.
    async fn recreate_connector(&mut self) -> Option<String> {
        let (flow, role) = (self.pick(&self.stage.flows), self.pick_role());
        let what = self.take(&flow.connector(role))?;
        // No other fault may keep a request waiting in these two, and let it through later.
        self.take("worker 0").and(self.take("worker 0 to Kafka"))?;
        let stage = self.stage;
        let delete = async || stage.request(0, "DELETE", &flow.path(role, ""), Value::Null).await;
        let is_gone = async || {
            delete().await.is_some()
                || stage
                    .request(0, "GET", "/connectors", Value::Null)
                    .await
                    .is_some_and(|names| !names.to_string().contains(&what))
        };
        until_within(LONGEST_RECOVERY, "the connector to be deleted", is_gone, |is_gone| *is_gone).await;
        let length = self.random.usize(SHORT);
        self.pass(length).await;
        let create =
            async || stage.request(0, "PUT", &flow.path(role, "/config"), config_of(flow, role, json!({}))).await;
        until_within(LONGEST_RECOVERY, "the connector to be created", create, Option::is_some).await;
        Some(what)
    }

    /// To the sink, this is a failover to a mirror that has kept the offsets.
    async fn change_topic_id(&mut self) -> Option<String> {
        let (flow, role, id) = (self.pick(&self.stage.flows), *self.pick(&SINKS), self.random.u32(..));
        let sink = flow.connector(role);
        let sql = format!(
            "UPDATE rowferry_offsets SET topic_id = 'former {id}' WHERE connector = '{sink}' AND topic_id NOT LIKE 'former %'"
        );
        let session = Db::try_connect(flow.target.db.kind, &flow.target.db.url).await.ok()?;
        (session.try_affected(&sql).await.ok()? > 0).then_some(sink)
    }

    async fn lock_target(&mut self) -> Option<String> {
        let (flow, role) = (self.pick(&self.stage.flows), *self.pick(&SINKS));
        let (kind, what) = (flow.target.db.kind, self.take(&flow.connector("each"))?);
        let lock = match kind {
            Kind::Postgres => format!("BEGIN; SET lock_timeout = '5s'; LOCK TABLE {role}_orders"),
            Kind::MySql => format!("SET lock_wait_timeout = 5; LOCK TABLES {role}_orders WRITE"),
            Kind::Sqlite => "BEGIN IMMEDIATE".to_owned(),
        };
        // The lock goes with this session.
        let session = Db::try_connect(kind, &flow.target.db.url).await.ok()?;
        session.try_affected(&lock).await.ok()?;
        self.last().await;
        Some(what.replace("each", role))
    }

    /// More than a worker keeps. It has fired if the worker has closed the first, and still answers.
    async fn hold_idle_connections(&mut self) -> Option<String> {
        let number = self.random.usize(..self.stage.workers.len());
        let what = self.take("the test's files").and(self.take(&format!("worker {number}")))?;
        let (address, mut idle) = (self.stage.workers[number].lock().await.address().to_owned(), Vec::new());
        for _ in 0..270 {
            idle.push(TcpStream::connect(&address).await.ok()?);
        }
        self.last().await;
        self.stage.request(number, "GET", "/", Value::Null).await?;
        matches!(idle[0].try_read(&mut [0]), Ok(0)).then_some(what)
    }

    async fn request(&mut self, method: &str, path: &str, body: Value) -> Option<Value> {
        self.stage.request(self.random.usize(..self.stage.workers.len()), method, path, body).await
    }

    fn pick_role(&mut self) -> &'static str {
        let with_bank = bank::is_wanted() && self.random.bool();
        self.pick::<&str>(if with_bank { &bank::ROLES } else { &ROLES })
    }

    fn pick<'b, T>(&mut self, choices: &'b [T]) -> &'b T {
        &choices[self.random.usize(..choices.len())]
    }

    fn take(&mut self, victim: &str) -> Option<String> {
        self.victims.lock().unwrap().insert(victim.to_owned()).then(|| {
            self.own_victims.push(victim.to_owned());
            victim.to_owned()
        })
    }

    async fn last(&mut self) {
        let lengths = if self.random.u8(0..3) == 0 { LONG } else { SHORT };
        let length = self.random.usize(lengths);
        self.pass(length).await;
    }

    async fn pass(&self, attempts: usize) {
        self.wait_at_most(attempts, || false).await;
    }

    async fn wait_for(&self, is_so: impl Fn() -> bool) {
        self.wait_at_most(PATIENCE, is_so).await;
    }

    async fn wait_at_most(&self, attempts: usize, is_so: impl Fn() -> bool) {
        let mut journals: Vec<_> = self.stage.flows.iter().map(|flow| flow.writers.journal.subscribe()).collect();
        let made = || self.stage.flows.iter().map(|flow| flow.writers.journal.borrow().len()).sum::<usize>();
        let end = made() + attempts;
        while made() < end && !is_so() {
            let changes = journals.iter_mut().map(|journal| Box::pin(journal.changed()));
            futures_util::future::select_all(changes).await.0.unwrap();
        }
    }
}

fn config_of(flow: &Flow, role: &str, more: Value) -> Value {
    if bank::ROLES.contains(&role) { bank::config(flow, role, more) } else { flow.config(role, more) }
}

fn harm_count(route: &Route) -> usize {
    route.proxies.iter().map(Proxy::harm_count).sum()
}
