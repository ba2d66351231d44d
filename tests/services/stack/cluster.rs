//! Workers that share a group.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::{BIN, Db, Kind, Worker, unique_name, until};

/// The least that a broker takes by default.
const SESSION_TIMEOUT: Duration = Duration::from_secs(6);

/// For each running task, its worker.
type Places = BTreeMap<String, String>;

async fn start_in(group: &str) -> Worker {
    let mut worker = Worker::prepare_in(group, &format!("session.timeout.ms={}", SESSION_TIMEOUT.as_millis()));
    worker.resume().await;
    worker
}

async fn places(asked: &Worker) -> Places {
    let mut places = Places::new();
    for (name, connector) in asked.get("/connectors?expand=status").await.as_object().unwrap() {
        for task in connector["status"]["tasks"].as_array().unwrap() {
            assert!(task["state"] != "FAILED", "{name}: {task}");
            if task["state"] == "RUNNING" && task["last_success_ms"].is_number() {
                places.insert(format!("{name}/{}", task["id"]), task["worker_id"].as_str().unwrap().to_owned());
            }
        }
    }
    places
}

/// Waits until each of the workers has got something done with `each` tasks.
async fn until_shared(workers: &[&Worker], each: usize) -> Places {
    let is_even = |places: &Places| {
        workers.iter().all(|worker| places.values().filter(|place| *place == worker.address()).count() == each)
    };
    until(&format!("{each} tasks on each worker"), async || places(workers[0]).await, is_even).await
}

fn times_logged(workers: &[&Worker], word: &str) -> usize {
    workers.iter().map(|worker| worker.log().lines().filter(|line| line.ends_with(&format!(": {word}"))).count()).sum()
}

/// The frozen worker wakes up as a second reader of its publishing tables, and a second writer of its targets.
#[tokio::test]
async fn twelve_connectors_lose_and_repeat_nothing_while_one_worker_dies_and_another_freezes() {
    const KEYS: usize = 10;
    let tables: Vec<String> = (0..6).map(|number| format!("bin{number}")).collect();
    let for_each_table = |sql: &str| tables.iter().map(|table| sql.replace("bin", table) + ";").collect::<String>();
    let source = Db::new(Kind::Postgres, &for_each_table(BIN)).await;
    // A row for each change that is applied, numbered as they come.
    let target = Db::new(Kind::Postgres, &for_each_table("CREATE TABLE bin (n serial, code text, qty int)")).await;
    let group = unique_name();
    let (steady, mut killed, frozen) = tokio::join!(start_in(&group), start_in(&group), start_in(&group));
    for (table, worker) in tables.iter().zip([&steady, &killed, &frozen].iter().cycle()) {
        worker.topic(table).create(2).await;
        worker.put(&format!("{table}-out"), worker.source_config(&source, table, json!({"backfill": false}))).await;
        worker.put(&format!("{table}-in"), worker.sink_config(&target, table, json!({"insert.mode": "insert"}))).await;
    }
    until_shared(&[&steady, &killed, &frozen], 4).await;
    source.run(&for_each_table(&format!("INSERT INTO bin SELECT n, 0 FROM {}", source.numbers(KEYS)))).await;

    let (rounds, is_over) = (Cell::new(0), Cell::new(false));
    let load = async {
        let mut pace = tokio::time::interval(Duration::from_millis(100));
        while !is_over.get() {
            source.run(&for_each_table("UPDATE bin SET qty = qty + 1")).await;
            rounds.set(rounds.get() + 1);
            pace.tick().await;
        }
    };
    let until_all_flow = async || {
        let now = rounds.get();
        for table in &tables {
            let newest = async || target.number(&format!("SELECT coalesce(max(qty), 0) FROM {table}")).await;
            until(&format!("{table} to get a newer change"), newest, |newest| *newest > now).await;
        }
    };
    let mishaps = async {
        until_all_flow().await;
        killed.kill();
        let died = Instant::now();
        until_shared(&[&steady, &frozen], 6).await;
        eprintln!("a dead worker's tasks were at work elsewhere after {:?}", died.elapsed());
        until_all_flow().await;

        frozen.signal("-STOP");
        until_shared(&[&steady], 12).await;
        until_all_flow().await;
        frozen.signal("-CONT");
        until_shared(&[&steady, &frozen], 6).await;
        until_all_flow().await;
        is_over.set(true);
    };
    tokio::join!(load, mishaps);

    let every_change = Vec::from_iter(0..=rounds.get());

    for table in &tables {
        steady.drain(&[&format!("{table}-out"), &format!("{table}-in")]).await;
        let applied = target.rows(&format!("SELECT array_agg(qty ORDER BY n) FROM {table} GROUP BY code")).await;
        assert_eq!(
            applied,
            vec![format!("{{{}}}", every_change.iter().map(i64::to_string).collect::<Vec<_>>().join(",")); KEYS]
        );
        let mut quantities: BTreeMap<String, Vec<i64>> = BTreeMap::new();
        for seen in frozen.topic(table).read().await {
            quantities.entry(seen.key.to_string()).or_default().push(seen.value["qty"].as_i64().unwrap());
        }
        assert_eq!(quantities.into_values().collect::<Vec<_>>(), vec![every_change.clone(); KEYS]);
    }
    assert_eq!(target.dead_letters().await, [""; 0]);
    assert!(frozen.log().contains("lost its place in the group"));
}

#[tokio::test]
async fn only_the_tasks_that_move_are_interrupted_and_any_worker_answers() {
    let (group, source) = (unique_name(), Db::new(Kind::Postgres, BIN).await);
    let first = start_in(&group).await;
    first.publish(&source, "bin", json!({"tasks.max": 6, "load.balancing": true})).await;
    let moved = |before: &Places, after: &Places| before.iter().filter(|(task, place)| after[*task] != **place).count();
    let alone = until_shared(&[&first], 6).await;

    let mut second = start_in(&group).await;
    let two = until_shared(&[&second, &first], 3).await;
    let mut third = start_in(&group).await;
    let three = until_shared(&[&third, &second, &first], 2).await;
    let left = Instant::now();
    assert_eq!(third.terminate().await, Some(0));
    let two_again = until_shared(&[&first, &second], 3).await;
    eprintln!("the tasks of a worker that left were at work elsewhere after {:?}", left.elapsed());
    assert_eq!([moved(&alone, &two), moved(&two, &three), moved(&three, &two_again)], [3, 2, 2]);
    assert_eq!(times_logged(&[&first, &second, &third], "stopped"), 3 + 2 + 2);

    // It is back in its place before the group misses it.
    second.kill();
    second.resume().await;
    assert_eq!(until_shared(&[&second, &first], 3).await, two_again);
    assert_eq!(times_logged(&[&first, &second, &third], "stopped"), 7);

    let (task, _) = two_again.iter().find(|(_, place)| *place == second.address()).unwrap();
    let starts = times_logged(&[&second], "started");
    first.tell("POST", "out", &format!("/tasks/{}/restart", task.rsplit('/').next().unwrap())).await;
    assert_eq!(until_shared(&[&first, &second], 3).await, two_again);
    assert_eq!(times_logged(&[&second], "started"), starts + 1);

    second.change("out", json!({"poll.interval.ms": 20})).await;
    assert_eq!(first.get(&first.path("out", "/config")).await["poll.interval.ms"], "20");
    second.put("late", second.source_config(&source, "bin", json!({"initial_state": "STOPPED"}))).await;
    assert_eq!(first.call("GET", &first.path("late", "/xsd"), Value::Null).await.0, 200);
    first.tell("POST", "out", "/refresh").await;
    second.tell("DELETE", "out", "?purge=true").await;
    assert_eq!(first.call("GET", &first.path("out", ""), Value::Null).await.0, 404);
    assert!(source.try_rows("SELECT * FROM p_bin").await.is_err());
}

#[tokio::test]
async fn a_worker_that_its_group_refuses_says_why() {
    let mut worker = Worker::prepare("session.timeout.ms=1000");
    worker.spawn();
    worker.until_health(500).await;
    let (_, health) = worker.call("GET", "/health", Value::Null).await;
    assert!(health["message"].as_str().unwrap().contains("session timeout"), "{health}");
}

#[tokio::test]
async fn twins_both_get_work_and_one_that_cannot_use_a_config_says_so() {
    let (group, source) = (unique_name(), Db::new(Kind::Sqlite, BIN).await);
    let mut first = Worker::prepare_in(&group, "group.instance.id=twin");
    let mut second = Worker::prepare_in(&group, "group.instance.id=twin\nconnector.allowed.paths=/nowhere");
    first.resume().await;
    first.publish(&source, "bin", json!({"tasks.max": 2, "load.balancing": true})).await;
    second.resume().await;
    let states = async || {
        let status = first.get(&first.path("out", "/status")).await;
        let state = |task: &Value| {
            let is_explained = task["trace"].as_str().is_some_and(|trace| trace.contains("connector.allowed.paths"));
            (task["worker_id"].as_str().unwrap().to_owned(), is_explained)
        };
        status["tasks"].as_array().unwrap().iter().map(state).collect::<BTreeMap<_, _>>()
    };
    let expected = BTreeMap::from([(first.address().to_owned(), false), (second.address().to_owned(), true)]);
    until("a task on each worker", states, |states| *states == expected && first.log().contains("under a new one"))
        .await;
}
