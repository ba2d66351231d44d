//! The servers of a storm, and the links between them: a controller, three brokers, a registry, two workers and three flows.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rdkafka::metadata::MetadataBroker;
use rdkafka::producer::{BaseProducer, Producer};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::bank;
use super::disk::Disk;
use super::flow::{End, Flow, source_script, target_script};
use super::writers::Writers;
use crate::rig::{Db, Kind, Method, OwnServer, Proxy, Worker, client_config, free_port, run, unique_name, until};

const WORKERS: usize = 2;
const BROKERS: usize = 3;
/// Each database is a source once and a target once.
const DIALECTS: [(Kind, Kind); 3] =
    [(Kind::Postgres, Kind::MySql), (Kind::MySql, Kind::Sqlite), (Kind::Sqlite, Kind::Postgres)];
/// Timeouts are short, so that a round of faults takes seconds.
const WORKER_PROPERTIES: &str = "task.idle.timeout.ms=2000\nsession.timeout.ms=3000\nslot.storage.partitions=4\nconsumer.session.timeout.ms=3000\nrequest.timeout.ms=4000\n";
/// The controller has these too.
const BROKER_PROPERTIES: &str = "inter.broker.listener.name=PLAINTEXT
default.replication.factor=3
min.insync.replicas=2
offsets.topic.num.partitions=3
offsets.topic.replication.factor=3
transaction.state.log.num.partitions=3
transaction.state.log.replication.factor=3
transaction.state.log.min.isr=2
group.min.session.timeout.ms=3000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
leader.imbalance.check.interval.seconds=30
";

pub struct Server {
    pub name: String,
    pub disk: Disk,
    process: Arc<OwnServer>,
}

impl Server {
    fn new(name: String, mut process: OwnServer) -> Self {
        let disk = Disk::of(process.folder());
        process.variables.extend(disk.variables());
        Self { name, disk, process: Arc::new(process) }
    }

    async fn stop(&self) {
        let process = self.process.clone();
        tokio::task::spawn_blocking(move || process.stop()).await.unwrap();
    }

    pub async fn resume(&self) {
        let process = self.process.clone();
        tokio::task::spawn_blocking(move || process.resume()).await.unwrap();
    }

    /// A server gives up if its disk is full. The end of the round then starts it.
    pub async fn try_resume(&self) {
        let process = self.process.clone();
        drop(tokio::task::spawn_blocking(move || process.resume()).await);
    }

    pub async fn is_listening(&self) -> bool {
        tokio::net::TcpStream::connect(self.process.address()).await.is_ok()
    }

    /// Asks this broker which brokers are not fenced.
    async fn live_brokers(&self) -> Option<Vec<i32>> {
        let client: BaseProducer = client_config(&self.process.address()).create().unwrap();
        let ask = move || {
            let metadata = client.client().fetch_metadata(None, Duration::from_secs(2)).ok()?;
            Some(metadata.brokers().iter().map(MetadataBroker::id).collect())
        };
        tokio::task::spawn_blocking(ask).await.unwrap()
    }
}

/// Proxies that break together.
pub struct Route {
    pub name: String,
    pub proxies: Vec<Proxy>,
}

#[derive(Default)]
pub struct Routes {
    /// From each worker to the brokers.
    pub kafka: Vec<Route>,
    pub registry: Vec<Route>,
    pub sources: Vec<Route>,
    pub targets: Vec<Route>,
    pub writers: Vec<Route>,
}

pub struct Stage {
    pub workers: Vec<Mutex<Worker>>,
    pub group: String,
    urls: Vec<String>,
    http: reqwest::Client,
    /// A worker of another group, for its built-in registry.
    pub registry: Mutex<Worker>,
    pub flows: Vec<Flow>,
    pub routes: Routes,
    /// That of the SQLite target, which only the workers find full.
    pub file_disk: Disk,
    pub databases: Vec<Server>,
    pub brokers: Vec<Server>,
    _controller: OwnServer,
}

impl Stage {
    pub async fn start() -> Self {
        let mut routes = Routes::default();
        let controller = prepare_controller();
        let brokers = prepare_brokers(&controller, &mut routes).await;
        let databases = [(Kind::Postgres, "logical"), (Kind::MySql, "binlog")].map(|(kind, with_log)| {
            let option = if Method::of_storm(kind) == Method::Log { with_log } else { "" };
            Server::new(kind.service().to_owned(), OwnServer::prepare(kind.service(), option))
        });
        tokio::join!(controller.resume_async(), join_all(brokers.iter().chain(&databases).map(Server::resume)));

        let direct: Vec<String> = brokers.iter().map(|broker| broker.process.address()).collect();
        let mut registry = Worker::prepare_at(direct.join(","), "registry", WORKER_PROPERTIES);
        keep_log(&registry, "registry");
        registry.resume().await;
        let registry_url =
            format!("http://{}/registry", add_route(&mut routes.registry, "registry", registry.address()).await);
        let common = json!({"key.converter.schema.registry.url": registry_url, "value.converter.schema.registry.url": registry_url,
            "query.timeout.ms": 3000});

        let mut flows = Vec::new();
        for (from, to) in DIALECTS {
            let (source, target) =
                (create(from, &databases, &source_script()).await, create(to, &databases, &target_script(to)).await);
            let method = Method::of_storm(from);
            if method == Method::Log {
                source.let_source_read_log().await;
            }
            flows.push(Flow {
                method,
                name: format!("{from:?}-{to:?}").to_lowercase(),
                writers: Writers::new(from, routed(&mut routes.writers, "writers", &source).await),
                source: End { url: routed(&mut routes.sources, "source", &source).await, db: source },
                target: End { url: routed(&mut routes.targets, "target", &target).await, db: target },
                common: common.clone(),
            });
        }
        let file = flows.iter().find_map(|flow| flow.target.url.strip_prefix("sqlite:")).unwrap();
        let file_disk = Disk::of(std::path::Path::new(file).parent().unwrap());

        let (group, mut workers) = (unique_name(), Vec::new());
        for route in &routes.kafka {
            let addresses: Vec<&str> = route.proxies.iter().map(|proxy| &*proxy.address).collect();
            let mut worker = Worker::prepare_at(addresses.join(","), &group, WORKER_PROPERTIES).with_failpoints();
            worker.variables.extend(file_disk.variables());
            keep_log(&worker, &format!("worker-{}", workers.len()));
            worker.resume().await;
            workers.push(worker);
        }
        for flow in &flows {
            flow.start(&workers[0]).await;
            if bank::is_wanted() {
                bank::start(flow, &workers[0]).await;
            }
        }
        Self {
            group,
            urls: workers.iter().map(|worker| worker.url.clone()).collect(),
            http: registry.http.clone(),
            workers: workers.into_iter().map(Mutex::new).collect(),
            registry: Mutex::new(registry),
            flows,
            routes,
            file_disk,
            databases: databases.into(),
            brokers,
            _controller: controller,
        }
    }

    /// Kills a server. Kafka can commit a part of a transaction if a broker comes back before the controller has fenced
    /// it, so this waits for that. With no broker left there is none to ask, and none that such a commit could reach.
    pub async fn kill(&self, server: &Server) {
        server.stop().await;
        let Some(node) = self.brokers.iter().position(|broker| broker.name == server.name) else { return };
        let may_lead = async || {
            for broker in &self.brokers {
                if broker.is_listening().await {
                    return broker.live_brokers().await.is_none_or(|live| live.contains(&(node as i32)));
                }
            }
            false
        };
        until("the controller to fence a broker", may_lead, |may_lead| !may_lead).await;
    }

    /// The answer of a worker that has carried out the request. Under faults there may be none.
    pub async fn request(&self, worker: usize, method: &str, path: &str, body: Value) -> Option<Value> {
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.urls[worker]));
        let reply = request.json(&body).timeout(Duration::from_secs(5)).send().await.ok()?.error_for_status().ok()?;
        Some(reply.json().await.unwrap_or_default())
    }

    /// What a worker says of its health, good or bad.
    pub async fn health(&self, worker: usize) -> Option<Value> {
        let request = self.http.get(format!("{}/health", self.urls[worker]));
        request.timeout(Duration::from_secs(5)).send().await.ok()?.json().await.ok()
    }

    /// Runs a command that asks the first worker, without keeping that from a fault or a restart.
    pub async fn command(&self, arguments: &[&str]) -> (i32, String) {
        run(&[arguments, &["--url", &self.urls[0]]].concat()).await
    }
}

/// Where it outlives the test.
fn keep_log(worker: &Worker, name: &str) {
    let kept = format!("{}/storm-{}-{name}.log", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    println!("The log of {name} is {kept}");
    std::os::unix::fs::symlink(kept, worker.folder.path().join("log")).unwrap();
}

/// The controller has a process of its own, so that it can fence brokers however many are down.
fn prepare_controller() -> OwnServer {
    let mut controller = OwnServer::prepare("kafka", "");
    let address = controller.address();
    let properties = format!(
        "node.id={BROKERS}\nprocess.roles=controller\ncontroller.quorum.voters={BROKERS}@{address}\n\
         listeners=CONTROLLER://{address}\n{BROKER_PROPERTIES}"
    );
    controller.variables.push(("ROWFERRY_KAFKA_PROPERTIES", properties));
    controller
}

/// Each has a listener for each worker, which it advertises under a proxy's address.
async fn prepare_brokers(controller: &OwnServer, routes: &mut Routes) -> Vec<Server> {
    let local = || format!("127.0.0.1:{}", free_port());
    routes
        .kafka
        .extend((0..WORKERS).map(|worker| Route { name: format!("worker {worker} to Kafka"), proxies: Vec::new() }));
    let mut brokers = Vec::new();
    for node in 0..BROKERS {
        let mut process = OwnServer::prepare("kafka", "");
        let mut advertised = format!("PLAINTEXT://{}", process.address());
        let mut listeners = advertised.clone();
        let mut protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT".to_owned();
        for (worker, route) in routes.kafka.iter_mut().enumerate() {
            let address = local();
            let proxy = Proxy::to(&address).await;
            listeners += &format!(",WORKER{worker}://{address}");
            advertised += &format!(",WORKER{worker}://{}", proxy.address);
            protocols += &format!(",WORKER{worker}:PLAINTEXT");
            route.proxies.push(proxy);
        }
        let properties = format!(
            "node.id={node}\nprocess.roles=broker\ncontroller.quorum.voters={BROKERS}@{}\nlisteners={listeners}\n\
             advertised.listeners={advertised}\nlistener.security.protocol.map={protocols}\n{BROKER_PROPERTIES}",
            controller.address()
        );
        process.variables.push(("ROWFERRY_KAFKA_PROPERTIES", properties));
        brokers.push(Server::new(format!("broker {node}"), process));
    }
    brokers
}

async fn create(kind: Kind, servers: &[Server], script: &str) -> Db {
    let script = &format!("{} {script}", if bank::is_wanted() { bank::SCRIPT } else { "" });
    if kind == Kind::Sqlite {
        return Db::new(kind, &format!("PRAGMA journal_mode = WAL; {script}")).await;
    }
    Db::on_server(kind, &servers.iter().find(|server| server.name == kind.service()).unwrap().process.address(), script)
        .await
}

/// The database's URL by way of a new route, without TLS so that a proxy can see a commit. A file has no route.
async fn routed(routes: &mut Vec<Route>, role: &str, db: &Db) -> String {
    if db.kind == Kind::Sqlite {
        return db.url.clone();
    }
    let address = add_route(routes, &format!("{} {role}", db.kind.service()), db.address()).await;
    let url = match role {
        "source" => db.source_url(),
        "target" => db.sink_url(),
        _ => db.url.clone(),
    };
    url.replace(db.address(), &address) + if db.kind == Kind::MySql { "?ssl-mode=disabled" } else { "" }
}

async fn add_route(routes: &mut Vec<Route>, name: &str, upstream: &str) -> String {
    let proxy = Proxy::to(upstream).await;
    let address = proxy.address.clone();
    routes.push(Route { name: name.to_owned(), proxies: vec![proxy] });
    address
}
