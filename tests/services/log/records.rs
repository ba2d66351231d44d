//! What a source that reads the log publishes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::rig::{BIN, Db, Kind, Worker, merged, run, until};

/// A value that is stored outside its row, and that an update of another column leaves out of PostgreSQL's log.
pub const LARGE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)";

/// Returns each column type that the selftest tries, with its extreme values.
fn samples(kind: Kind) -> Vec<(String, Vec<String>)> {
    let file = if kind == Kind::Postgres { "postgresql" } else { "mysql" };
    let text = std::fs::read_to_string(crate::rig::repository(&format!("src/selftest/samples/{file}.txt"))).unwrap();
    let sample = |line: &str| {
        let mut parts = line.split(" | ").map(|part| part.trim().to_owned());
        (parts.next().unwrap(), parts.take(2).collect())
    };
    text.lines()
        .filter(|line| line.contains(" | ") && !line.starts_with('#') && !line.starts_with("shown"))
        .map(sample)
        .collect()
}

on_databases!(a_logged_row_has_the_bytes_of_the_same_row_in_a_backfill: postgres Postgres, mysql MySql);
async fn a_logged_row_has_the_bytes_of_the_same_row_in_a_backfill(kind: Kind) {
    let (worker, db) = (Worker::start().await, Db::logged(kind, "CREATE TABLE typed (id int PRIMARY KEY)").await);
    let more: &[(&str, &[&str])] = match kind {
        Kind::Postgres => &[
            ("char(5)", &["'a'", "''", "' a b '"]),
            ("inet", &["'10.0.0.1'", "'::1'", "'10.0.0.1/8'"]),
            ("timestamptz", &["'294276-12-31 23:59:59.5+00'", "'0044-03-15 01:02:03+00 BC'", "'-infinity'"]),
        ],
        _ => &[
            ("mediumint", &["-8388608", "-1", "8388607"]),
            ("year", &["0", "1901", "2155"]),
            ("time(1)", &["'-00:00:00.1'", "'-838:59:58.9'", "'01:02:03.4'"]),
            ("time(4)", &["'-00:00:00.0001'", "'-12:00:00.5'", "'23:59:59.9999'"]),
            ("binary(4)", &["x'00'", "x'6100'", "x'ffffffff'"]),
            ("varchar(5) CHARACTER SET latin1", &["'é€'", "''", "'a '"]),
            ("enum('é','b') CHARACTER SET latin1", &["'é'", "'b'", "NULL"]),
            (
                "json",
                &[
                    r#"'{"bb": [1, 2.5, 1e20, 1e-7, 100.0, null], "a": "é\t\"", "c": {}}'"#,
                    "'null'",
                    "'18446744073709551615'",
                ],
            ),
            ("inet6", &["'::1'", "'1:0:2:3:4:5:6:7'", "'::ffff:1.2.3.4'"]),
            (
                "uuid",
                &[
                    "'123e4567-e89b-12d3-a456-426614174000'",
                    "'00000000-0000-0000-0000-000000000000'",
                    "'ffffffff-ffff-4fff-bfff-ffffffffff00'",
                ],
            ),
            ("vector(2)", &["STRING_TO_VECTOR('[1,2]')", "NULL", "NULL"]),
            ("char(100)", &["'é '", "''", "NULL"]),
        ],
    };
    let more = more.iter().map(|(ty, values)| (ty.to_string(), values.iter().map(ToString::to_string).collect()));
    if kind == Kind::MySql {
        db.run("SET sql_mode = 'ALLOW_INVALID_DATES,ANSI_QUOTES,NO_BACKSLASH_ESCAPES'").await;
    }
    let mut columns = Vec::new();
    for (ty, values) in samples(kind).into_iter().chain(more) {
        // MySQL and MariaDB each lack some of the other's types.
        if db.try_rows(&format!("ALTER TABLE typed ADD c{} {ty} NULL", columns.len())).await.is_ok() {
            columns.push(values);
        }
    }
    assert!(columns.len() > 30);
    worker.topic("typed").create(1).await;
    worker.publish(&db, "typed", json!({})).await;
    for row in 0..4 {
        let values: Vec<&str> = columns.iter().map(|values| values.get(row).map_or("NULL", String::as_str)).collect();
        db.run(&format!("INSERT INTO typed VALUES ({row}, {})", values.join(", "))).await;
    }
    let records = async |count| {
        until("the records", async || worker.topic("typed").read_raw().await, |raw| raw.len() == count).await
    };
    records(4).await;
    let (code, text) = worker.command(&["backfill", &worker.name("out"), "typed"]).await;
    assert_eq!(code, 0, "{text}");
    let (raw, headers) = (records(8).await, worker.topic("typed").read_headers().await);
    for (logged, read) in (0..4).zip(4..) {
        assert_eq!([&headers[logged][0], &headers[read][0]], ["insert", "read"]);
        assert_eq!(headers[logged][1..], headers[read][1..]);
        let bytes = |place: usize| raw[place].value.as_ref().unwrap().escape_ascii().to_string();
        assert_eq!(bytes(logged), bytes(read));
    }
}

on_databases!(changes_are_published_as_triggers_publish_them: postgres Postgres, mysql MySql);
async fn changes_are_published_as_triggers_publish_them(kind: Kind) {
    let table = "CREATE TABLE item (id int PRIMARY KEY, site varchar(5) NOT NULL, qty int, note varchar(9), adb_source char(1), UNIQUE (id, site))";
    let changes =
        "INSERT INTO item VALUES (1, 'a', 1, 'x', NULL), (2, 'a', 2, 'y', 'T'); UPDATE item SET qty = 5 WHERE id = 1;
        UPDATE item SET note = 'z' WHERE id = 1; UPDATE item SET id = 3 WHERE id = 1;
        DELETE FROM item WHERE id = 2; INSERT INTO item VALUES (9, 'a', 9, 'last', NULL)";
    let worker = Worker::start().await;
    let options = [
        json!({}),
        json!({"events": "insert,update", "update.mode": "upsert", "columns.exclude": "note"}),
        json!({"update.trigger.columns": "qty", "loop.detection": true, "key.columns": "id, site"}),
    ];
    let (logged, triggered) = (Db::logged(kind, table).await, Db::new(kind, table).await);
    if kind == Kind::Postgres {
        logged.run("ALTER TABLE item REPLICA IDENTITY FULL").await;
    }
    for (number, more) in options.iter().enumerate() {
        let of_triggers = json!({"publishing.table": format!("p{number}")});
        for (name, db, own) in
            [(format!("log{number}"), &logged, json!({})), (format!("triggers{number}"), &triggered, of_triggers)]
        {
            let own = merged(own, json!({"topic": worker.name(&name), "backfill": false}));
            worker.topic(&name).create(1).await;
            worker.put(&name, worker.source_config(db, "item", merged(more.clone(), own))).await;
            worker.until_healthy(&name).await;
        }
    }
    for statement in changes.split(';') {
        logged.run(statement).await;
        triggered.run(statement).await;
    }
    for (number, more) in options.iter().enumerate() {
        let name = format!("triggers{number}");
        worker.drain(&[&name]).await;
        let count = worker.topic(&name).read().await.len();
        let expected = worker.topic(&name).until_story(count).await;
        assert!(count >= 5, "{expected:?}");
        assert_eq!(worker.topic(&format!("log{number}")).until_story(count).await, expected, "{more}");
    }
}

#[tokio::test]
async fn a_large_value_that_an_update_leaves_alone_is_published_and_no_older_row_follows() {
    let db = Db::logged(Kind::Postgres, "CREATE TABLE doc (id int PRIMARY KEY, version int, body text)").await;
    let worker = Worker::start().await;
    worker.publish(&db, "doc", json!({"batch.max.rows": 1})).await;
    worker.stop_connector("out").await;
    db.run(&format!("INSERT INTO doc VALUES (1, 1, {LARGE})")).await;
    db.run(&format!(
        "UPDATE doc SET version = 2; UPDATE doc SET version = 3, body = {LARGE} || 'x'; UPDATE doc SET version = 4"
    ))
    .await;
    worker.tell("PUT", "out", "/resume").await;
    let versions =
        async |count| {
            let seen = worker.topic("doc").until_count(count).await;
            Vec::from_iter(seen.iter().map(|one| {
                format!("{} {} {}", one.op(), one.value["version"], one.value["body"].as_str().unwrap().len())
            }))
        };
    assert_eq!(versions(4).await, ["insert 1 12800", "upsert 4 12801", "upsert 4 12801", "upsert 4 12801"]);
    db.run("ALTER TABLE doc REPLICA IDENTITY FULL").await;
    db.run("UPDATE doc SET version = 5; UPDATE doc SET version = 6").await;
    assert_eq!(versions(6).await[4..], ["update 5 12801", "update 6 12801"]);
}

#[tokio::test]
async fn no_older_row_follows_a_large_value_while_its_keys_are_written() {
    const CHANGES: i64 = 1500;
    let tables = format!(
        "CREATE TABLE doc (id int PRIMARY KEY, version int, body text);
         INSERT INTO doc SELECT id, 0, {LARGE} FROM generate_series(1, 20) id"
    );
    let (worker, db) = (Worker::start().await, Db::logged(Kind::Postgres, &tables).await);
    worker.publish(&db, "doc", json!({"backfill": false})).await;
    let (mut random, mut written) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    for version in 1..=CHANGES {
        let (id, body) = (random.i64(1..=20), if random.u8(..10) == 0 { "body" } else { "reverse(body)" });
        db.run(&format!("UPDATE doc SET version = {version}, body = {body} WHERE id = {id}")).await;
        written.insert(id, version);
    }
    worker.drain(&["out"]).await;
    let mut published = BTreeMap::new();
    for one in worker.topic("doc").read().await {
        let (id, version) = (one.key["id"].as_i64().unwrap(), one.value["version"].as_i64().unwrap());
        let before = published.insert(id, version);
        assert!(before <= Some(version), "row {id} went back from {before:?} to {version}");
    }
    assert_eq!(published, written);
}

on_databases!(a_watched_grandchild_publishes_its_parents: postgres Postgres, mysql MySql);
async fn a_watched_grandchild_publishes_its_parents(kind: Kind) {
    let tables = "CREATE TABLE orders (id int PRIMARY KEY);
        CREATE TABLE line (id int PRIMARY KEY, order_id int, FOREIGN KEY (order_id) REFERENCES orders (id));
        CREATE TABLE tag (line_id int, name char(1), PRIMARY KEY (line_id, name), FOREIGN KEY (line_id) REFERENCES line (id));
        INSERT INTO orders VALUES (1), (2); INSERT INTO line VALUES (10, 1), (20, 2); INSERT INTO tag VALUES (10, 'a')";
    let (worker, db) = (Worker::start().await, Db::logged(kind, tables).await);
    let children = json!({"children": "line, tag", "children.line.table": "line", "children.tag.table": "tag",
        "children.tag.parent": "line", "children.tag.watch": true});
    worker.topic("orders").create(1).await;
    worker.publish(&db, "orders", children).await;
    db.run("UPDATE tag SET line_id = 20").await;
    let story = worker.topic("orders").until_story(4).await;
    let expected = [
        "upsert {id:1} {id:1,line:[{id:10,order_id:1,tag:[]}]}",
        "upsert {id:2} {id:2,line:[{id:20,order_id:2,tag:[{line_id:20,name:a}]}]}",
    ];
    assert_eq!(story[2..], expected);
}

on_databases!(a_table_with_no_key_is_copied_once_and_its_updates_still_work: postgres Postgres, mysql MySql);
async fn a_table_with_no_key_is_copied_once_and_its_updates_still_work(kind: Kind) {
    let (mut worker, db) = (Worker::start().await, Db::logged(kind, "CREATE TABLE event (n int)").await);
    let (writer, count) = (db.another_session().await, std::cell::Cell::new(0));
    let writing = async {
        loop {
            writer.run(&format!("INSERT INTO event VALUES ({})", count.replace(count.get() + 1))).await;
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
    };
    tokio::select! {
        () = writing => {}
        () = worker.publish(&db, "event", json!({})) => {}
    }
    worker.kill();
    db.run("INSERT INTO event VALUES (-1); UPDATE event SET n = -2 WHERE n = -1; DELETE FROM event WHERE n = -2").await;
    worker.resume().await;
    worker.drain(&["out"]).await;
    let seen = worker.topic("event").read().await;
    let mut numbers = Vec::from_iter(seen.iter().map(|one| one.value["n"].as_i64().unwrap()));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(-1..db.number("SELECT count(*) FROM event").await));
    assert!(["read", "insert"].iter().all(|op| seen.iter().any(|one| one.op() == *op)));
}

on_databases!(rows_keep_their_columns_through_changes_while_no_worker_runs: postgres Postgres, mysql MySql);
async fn rows_keep_their_columns_through_changes_while_no_worker_runs(kind: Kind) {
    let (mut worker, db) = (Worker::start().await, Db::logged(kind, BIN).await);
    worker.topic("bin").create(1).await;
    worker
        .publish(&db, "bin", json!({"value.converter": "JsonConverter", "value.converter.schemas.enable": false}))
        .await;
    worker.kill();
    db.run("INSERT INTO bin VALUES ('A1', 1)").await;
    db.run("ALTER TABLE bin ADD size int DEFAULT 7").await;
    db.run("INSERT INTO bin VALUES ('B2', 2, 8)").await;
    db.run("ALTER TABLE bin DROP COLUMN qty").await;
    db.run("INSERT INTO bin VALUES ('C3', 9)").await;
    worker.resume().await;
    let texts = async || -> Vec<String> {
        let raw = worker.topic("bin").read_raw().await;
        raw.iter().map(|one| String::from_utf8_lossy(one.value.as_ref().unwrap()).replace('"', "")).collect()
    };
    let texts = until("the changes and the new column's backfill", texts, |texts| texts.len() >= 6).await;
    assert_eq!(texts[..4], ["{code:A1,qty:1}", "{code:B2,size:8,qty:2}", "{code:C3,size:9}", "{code:A1,size:7}"]);
    assert_eq!(worker.gap_causes("out").await, [""; 0]);
}

on_databases!(a_hidden_column_that_had_another_name_in_the_log_stays_hidden: postgres Postgres, mysql MySql);
async fn a_hidden_column_that_had_another_name_in_the_log_stays_hidden(kind: Kind) {
    let table = "CREATE TABLE person (id int PRIMARY KEY, secret varchar(9), note varchar(9))";
    let (mut worker, db) = (Worker::start().await, Db::logged(kind, table).await);
    worker.publish(&db, "person", json!({"columns.exclude": "secret"})).await;
    worker.kill();
    let swap = "ALTER TABLE person RENAME COLUMN secret TO x; ALTER TABLE person RENAME COLUMN note TO secret; ALTER TABLE person RENAME COLUMN x TO note";
    db.run(&format!("{swap}; INSERT INTO person VALUES (1, 'canary', 'open'); {swap}")).await;
    worker.resume().await;
    worker.drain(&["out"]).await;
    let seen = worker.topic("person").read().await;
    assert!(!seen.is_empty() && seen.iter().all(|one| one.value == json!({"id": 1, "note": "open"})), "{seen:?}");
}

on_databases!(generated_columns_have_their_values: postgres Postgres, mysql MySql);
async fn generated_columns_have_their_values(kind: Kind) {
    let second = if kind == Kind::MySql { "VIRTUAL" } else { "STORED" };
    let table = format!(
        "CREATE TABLE box (id int PRIMARY KEY, side int, a int GENERATED ALWAYS AS (side * 2) STORED, b int GENERATED ALWAYS AS (side * 3) {second})"
    );
    let (worker, db) = (Worker::start().await, Db::logged(kind, &table).await);
    worker.publish(&db, "box", json!({})).await;
    db.run("INSERT INTO box (id, side) VALUES (1, 1)").await;
    assert_eq!(worker.topic("box").until_count(1).await[0].value, json!({"id": 1, "side": 1, "a": 2, "b": 3}));
    db.run("UPDATE box SET side = 2").await;
    assert_eq!(worker.topic("box").until_count(2).await[1].value, json!({"id": 1, "side": 2, "a": 4, "b": 6}));
}

#[tokio::test]
async fn a_partition_s_rows_are_its_table_s_even_in_the_transaction_that_makes_it() {
    let table = "CREATE TABLE sale (id int, year int, PRIMARY KEY (id, year)) PARTITION BY LIST (year);
        CREATE TABLE old (year int NOT NULL, id int NOT NULL); ALTER TABLE sale ATTACH PARTITION old FOR VALUES IN (1)";
    let (worker, db) = (Worker::start().await, Db::logged(Kind::Postgres, table).await);
    worker.topic("sale").create(1).await;
    worker.publish(&db, "sale", json!({})).await;
    db.run("INSERT INTO sale VALUES (7, 1); CREATE TABLE new PARTITION OF sale FOR VALUES IN (2); UPDATE sale SET year = 2").await;
    let expected =
        ["insert {id:7,year:1} {id:7,year:1}", "delete {id:7,year:1} null", "insert {id:7,year:2} {id:7,year:2}"];
    assert_eq!(worker.topic("sale").until_story(3).await, expected);
    db.run("TRUNCATE new").await;
    worker.until_gap("out", "truncated").await;
}

on_databases!(a_large_transaction_is_published_once_through_a_kill_in_its_middle: postgres Postgres, mysql MySql);
async fn a_large_transaction_is_published_once_through_a_kill_in_its_middle(kind: Kind) {
    const ROWS: usize = 20_000;
    let (mut worker, db) = (Worker::start().await, Db::logged(kind, "CREATE TABLE big (id int PRIMARY KEY)").await);
    worker.topic("big").create(1).await;
    worker.publish(&db, "big", json!({"batch.max.rows": 100})).await;
    db.run(&format!("INSERT INTO big SELECT n FROM {} ORDER BY n", db.numbers(ROWS))).await;
    let passed = async || {
        let offsets = worker.get(&worker.path("out", "/offsets")).await["offsets"].clone();
        offsets.as_array().unwrap().iter().find_map(|one| one["offset"]["passed"].as_u64())
    };
    until("a position within the transaction", passed, |passed| *passed > Some(0)).await;
    worker.kill();
    worker.resume().await;
    worker.change("out", json!({"batch.max.rows": 5000})).await;
    let ids = Vec::from_iter(
        worker.topic("big").until_count(ROWS).await.iter().map(|one| one.key["id"].as_u64().unwrap() as usize),
    );
    assert!(ids.into_iter().eq(1..=ROWS));
}

on_databases!(two_databases_that_feed_each_other_publish_no_echo: postgres Postgres, mysql MySql);
async fn two_databases_that_feed_each_other_publish_no_echo(kind: Kind) {
    let (worker, one, other) = (Worker::start().await, Db::logged(kind, BIN).await, Db::logged(kind, BIN).await);
    other.forbid_when("INSERT", "bin", "new.qty = 2").await;
    for (name, from, to) in [("east", &one, &other), ("west", &other, &one)] {
        let more = json!({"topic": worker.name(name), "loop.detection": true, "backfill": false});
        worker.put(name, worker.source_config(from, "bin", more)).await;
        worker.until_healthy(name).await;
        worker.put(&format!("{name}-in"), worker.sink_config(to, "bin", json!({"topics": worker.name(name)}))).await;
    }
    one.run("INSERT INTO bin VALUES ('A1', 1), ('B2', 2)").await;
    other.until_rows("SELECT code FROM bin", &["A1"]).await;
    other.allow("INSERT", "bin").await;
    let (code, text) = run(&["dead-letters", "replay", &worker.name("east-in"), "--all", "--url", &worker.url]).await;
    assert_eq!(code, 0, "{text}");
    other.until_rows("SELECT code FROM bin ORDER BY 1", &["A1", "B2"]).await;
    other.run("INSERT INTO bin VALUES ('C3', 3)").await;
    let keys: Vec<Value> = worker.topic("west").until_count(1).await.into_iter().map(|one| one.key).collect();
    assert_eq!(keys, [json!({"code": "C3"})]);
}

#[tokio::test]
async fn a_row_that_replaces_another_under_a_deferred_key_is_not_deleted() {
    let table = "CREATE TABLE seat (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, holder text); ALTER TABLE seat REPLICA IDENTITY FULL";
    let (worker, db) = (Worker::start().await, Db::logged(Kind::Postgres, table).await);
    worker.publish(&db, "seat", json!({})).await;
    db.run(
        "INSERT INTO seat VALUES (1, 'old'); INSERT INTO seat VALUES (1, 'new'); DELETE FROM seat WHERE holder = 'old'",
    )
    .await;
    assert_eq!(worker.topic("seat").until_story(3).await[2], "upsert {id:1} {id:1,holder:new}");
}

#[tokio::test]
async fn a_row_that_was_written_while_its_table_had_another_name_is_published() {
    let (worker, db) = (Worker::start().await, Db::logged(Kind::Postgres, BIN).await);
    worker.publish(&db, "bin", json!({})).await;
    db.run("ALTER TABLE bin RENAME TO away; INSERT INTO away VALUES ('A1', 1)").await;
    db.run("SELECT pg_sleep(0.2); ALTER TABLE away RENAME TO bin").await;
    worker.tell("POST", "out", "/restart?includeTasks=true").await;
    assert_eq!(worker.topic("bin").until_story(1).await, ["insert {code:A1} {code:A1,qty:1}"]);
}

#[tokio::test]
async fn an_update_that_takes_the_place_of_a_backfilled_row_is_an_upsert() {
    let (db, worker) = (Db::logged(Kind::Postgres, BIN).await, Worker::start().await);
    db.run("INSERT INTO bin VALUES ('A1', 1)").await;
    worker.publish(&db, "bin", json!({"backfill": false})).await;
    worker.backfill_during(&db, "bin", "UPDATE bin SET qty = 2").await;
    let seen = worker.topic("bin").read().await;
    assert!(seen.iter().any(|one| ["upsert", "read"].contains(&one.op())), "{seen:?}");
}
