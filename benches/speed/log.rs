//! Capture from the log: what it costs the application, how fast it is read, and one very large transaction.

use std::ops::Range;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::json;
use tokio::process::{Child, Command};

use crate::application::{WORKS, pgbench, prepare, program, take_turns, tool};
use crate::flow::{Drained, PARTITIONS};
use crate::items;
use crate::meter::{Ascent, Process, seconds, spread};
use crate::race::{self, Runner, ends_of};
use crate::rig::{Db, Kind, OwnServer, Worker, merged, server, unique_name};

const SHARING: &str = "the source running on the application's cores";
const APART: &str = "the source running on a core of its own";
const STOPPED: &str = "the source stopped";
const LEAST_READER: &str = "pg_recvlogical running on a core of its own";
/// A turn must be many times as long as the source takes to send a batch, or the server to make a file of its log.
const ROWS_IN_A_ROUND: i64 = 300_000;
/// Both are for each of pgbench's connections.
const TRANSACTIONS_IN_A_ROUND: i64 = 10_000;
const WARM_UP_TRANSACTIONS: i64 = 75_000;
const READING_ROUNDS: i64 = 5;
const RECEIVE: [&str; 5] =
    ["--start", "--slot=plain", "--file=/dev/null", "--fsync-interval=0", "--option=proto_version=1"];

pub async fn run(rows: i64) {
    Box::pin(application()).await;
    Box::pin(reading(rows)).await;
}

/// The bare server does not have `wal_level=logical` either.
async fn application() {
    let servers = ["", "own-log"].map(|option| OwnServer::start_with("postgres", option));
    let (mut dbs, cores) = (Vec::new(), std::thread::available_parallelism().unwrap().get());
    for server in &servers {
        dbs.push(prepare(server).await);
    }
    let kafka = OwnServer::start_with("kafka", "shared");
    let mut worker = Worker::prepare_at(kafka.address(), &unique_name(), "");
    worker.resume().await;
    worker
        .publish(
            &dbs[1],
            "%",
            json!({"capture.method": "log", "backfill": false, "connection.url": dbs[1].url_as("app")}),
        )
        .await;
    // The broker's code is compiled as it runs. The bare server gets the same load, so that both have the same dead rows.
    for db in &dbs {
        pgbench(db, WARM_UP_TRANSACTIONS).await;
    }
    // Short turns even out the machine's drift, but on shared cores they would let the source work in the other side's turn.
    let states = [(0..5, 1, SHARING), (5..14, 10, APART), (14..23, 10, STOPPED), (23..32, 10, LEAST_READER)];
    let mut receivers = Vec::new();
    for (rounds, turns, state) in states {
        if state == APART {
            keep_apart(&servers, &dbs, &[worker.pid(), kafka.pid()]).await;
        } else if state == STOPPED {
            worker.stop_connector("out").await;
        } else if state == LEAST_READER {
            receivers.push(start_receiver(&dbs[1]).await);
            keep_apart(&servers, &dbs, &[receivers[0].id().unwrap()]).await;
        }
        let mut shares = [Vec::new(), Vec::new(), Vec::new()];
        for round in rounds {
            let times = take_turns(&dbs, round, ROWS_IN_A_ROUND, TRANSACTIONS_IN_A_ROUND, turns).await;
            for (work, all) in shares.iter_mut().enumerate() {
                all.push(times[0][work] / times[1][work]);
            }
        }
        for (work, all) in WORKS.into_iter().zip(shares) {
            println!("the application's {work}, with {state}: {} of its bare rate", spread(&all));
        }
    }
    pin(std::process::id(), &format!("0-{}", cores - 1)).await;
}

/// Starts the least that can read the source's publication, to show what PostgreSQL's own decoding costs.
async fn start_receiver(db: &Db) -> Child {
    let admin = db.admin().await;
    admin.run("SELECT pg_create_logical_replication_slot('plain', 'pgoutput')").await;
    let publication = &admin.rows("SELECT string_agg(quote_ident(pubname), ',') FROM pg_publication").await[0];
    let mut command = program("pg_recvlogical");
    command.args(RECEIVE).arg(format!("--option=publication_names={publication}"));
    let receiver = command.args(["--dbname", &db.url_as("app")]).kill_on_drop(true).spawn().unwrap();
    admin.until_rows("SELECT slot_name FROM pg_replication_slots WHERE active", &["plain"]).await;
    receiver
}

/// Leaves the first core to the application and its sessions. The server's decoding and the `readers` get the second.
async fn keep_apart(servers: &[OwnServer], dbs: &[Db], readers: &[u32]) {
    for (server, db) in servers.iter().zip(dbs) {
        let postmaster = std::fs::read_to_string(server.data().join("postmaster.pid")).unwrap();
        pin(postmaster.lines().next().unwrap().parse().unwrap(), "0").await;
        let processes = "SELECT pid, (backend_type = 'walsender')::int FROM pg_stat_activity";
        let admin = db.admin().await;
        for process in admin.rows(processes).await {
            let (pid, core) = process.split_once('|').unwrap();
            pin(pid.parse().unwrap(), core).await;
        }
    }
    pin(std::process::id(), "0").await;
    for pid in readers {
        pin(*pid, "1").await;
    }
}

async fn pin(pid: u32, cores: &str) {
    let mut command = Command::new("taskset");
    let output = command.args(["--all-tasks", "--cpu-list", "--pid", cores, &pid.to_string()]).output().await.unwrap();
    // A session or a thread may have ended since it was listed.
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() || said.contains("No such process"), "{said}");
}

/// Each of the three reads the same backlogs through a slot of its own.
async fn reading(rows: i64) {
    let server = OwnServer::start_with("postgres", "logical");
    let db = Db::on_server(Kind::Postgres, &server.address(), &items::table(Kind::Postgres, false)).await;
    let (admin, mut ours) = (db.admin().await, race::rowferry(&db, &db).await);
    ours.configs[0] =
        merged(ours.configs[0].take(), json!({"capture.method": "log", "connection.url": db.url_as("app")}));
    let runners = [race::debezium(&db, &db, "").await, ours];
    for Runner { worker, configs, .. } in &runners {
        worker.topic("public.item").create(PARTITIONS).await;
        worker.put("out", configs[0].clone()).await;
    }
    admin
        .until_rows(
            "SELECT count(*) FROM pg_replication_slots WHERE active AND confirmed_flush_lsn IS NOT NULL",
            &["2"],
        )
        .await;
    // Debezium's code is compiled as it runs.
    let last = rows / 5;
    items::write(&db, 1..last + 1, items::insert).await;
    for Runner { worker, .. } in &runners {
        let topic = worker.name("public.item");
        let end = ends_of(&topic);
        Ascent::follow(last, async || end()).await;
    }
    let mut rounds = Vec::new();
    for first in (0..READING_ROUNDS).map(|round| last + round * rows + 1) {
        rounds.push(read_backlog(&db, &runners, first..first + rows).await);
    }
    let of_rounds = |figure: &dyn Fn(&[f64; 3]) -> f64| spread(&Vec::from_iter(rounds.iter().map(figure)));
    println!(
        "rowferry's rate is {} of pg_recvlogical's, and {} of Debezium's",
        of_rounds(&|rates| rates[2] / rates[0]),
        of_rounds(&|rates| rates[2] / rates[1])
    );
}

/// Returns the rates of `pg_recvlogical`, of Debezium and of rowferry.
async fn read_backlog(db: &Db, runners: &[Runner; 2], ids: Range<i64>) -> [f64; 3] {
    // Debezium would send again what it has not yet noted as sent, which it does each second.
    tokio::time::sleep(Duration::from_secs(2)).await;
    for Runner { worker, .. } in runners {
        worker.stop_connector("out").await;
    }
    let (admin, rows) = (db.admin().await, ids.end - ids.start);
    admin.run("SELECT pg_create_logical_replication_slot('plain', 'pgoutput')").await;
    items::write(db, ids, items::insert).await;
    admin.run("CHECKPOINT").await;
    let end = format!("--endpos={}", admin.rows("SELECT pg_current_wal_lsn()").await[0]);
    let arguments = [&RECEIVE[..], &[&end, "--option=publication_names=dbz_publication", "--dbname"]].concat();
    let mut rates = vec![rows as f64 / seconds(tool("pg_recvlogical", db, &arguments)).await];
    println!("pg_recvlogical: {:.0}/s", rates[0]);
    for (name, Runner { worker, process, .. }) in ["Debezium", "rowferry"].into_iter().zip(runners) {
        let topic = worker.name("public.item");
        let end = ends_of(&topic);
        let before = end();
        let drained = Drained::watch(worker, *process, "out", rows, async || end() - before).await;
        println!("{name}: {drained}, with no row for up to {:.2} s", drained.ascent.longest_pause());
        rates.push(drained.ascent.rate());
    }
    admin.run("SELECT pg_drop_replication_slot('plain')").await;
    rates.try_into().unwrap()
}

/// The worker is killed twice in the middle of the transaction, and then every record is checked.
pub async fn transaction(rows: i64) {
    for kind in [Kind::Postgres, Kind::MySql] {
        let (mut worker, db) =
            (Worker::start().await, Db::logged(kind, "CREATE TABLE big (id int PRIMARY KEY, note text)").await);
        let topic = worker.topic("big").create(PARTITIONS).await.name;
        let plain_keys = json!({"transforms": "id", "transforms.id.type": "ExtractField$Key", "transforms.id.field": "id", "key.converter": "StringConverter"});
        worker.publish(&db, "big", plain_keys).await;
        let thousands = format!("(SELECT n AS k FROM {}) AS thousands", db.numbers(rows as usize / 1000));
        let units = format!("(SELECT n AS u FROM {}) AS units", db.numbers(1000));
        db.run(&format!(
            "INSERT INTO big SELECT k * 1000 - 1000 + u, 'at the back gate' FROM {thousands}, {units} ORDER BY k, u"
        ))
        .await;
        let (end, mut peak) = (ends_of(&topic), 0.0_f64);
        let through_kills = async {
            for third in 1..=3 {
                Ascent::follow(rows * third / 3, async || end()).await;
                peak = peak.max(Process(worker.pid()).peak_megabytes());
                if third < 3 {
                    worker.kill();
                    worker.resume().await;
                }
            }
            worker.drain(&["out"]).await;
        };
        let took = seconds(through_kills).await;
        assert_each_once(&topic, rows);
        println!("{kind:?}: each row once, in {took:.0} s and {peak:.0} MB");
    }
}

fn assert_each_once(topic: &str, rows: i64) {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", server("KAFKA")).set("group.id", topic).set("enable.partition.eof", "true");
    let (consumer, mut partitions): (BaseConsumer, _) =
        (config.set("fetch.queue.backoff.ms", "5").create().unwrap(), TopicPartitionList::new());
    for number in 0..PARTITIONS {
        partitions.add_partition_offset(topic, number, Offset::Beginning).unwrap();
    }
    consumer.assign(&partitions).unwrap();
    let (mut counts, mut ended) = (vec![0_u8; rows as usize], 0);
    while ended < PARTITIONS {
        match consumer.poll(Duration::from_secs(1)) {
            None => {}
            Some(Err(KafkaError::PartitionEOF(_))) => ended += 1,
            Some(record) => {
                counts[record.unwrap().key_view::<str>().unwrap().unwrap().parse::<usize>().unwrap() - 1] += 1
            }
        }
    }
    assert_eq!(counts.iter().position(|count| *count != 1), None);
}
