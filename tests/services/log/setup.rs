//! What the log needs of a server, and what it costs it.

use serde_json::{Value, json};

use crate::rig::{BIN, Db, Kind, OwnServer, Worker, run, until};

async fn validate(worker: &Worker, config: &Value, flags: &[&str]) -> (i32, String) {
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    std::fs::write(&file, json!({"name": worker.name("out"), "config": config}).to_string()).unwrap();
    run(&[&["validate", file.path().to_str().unwrap()], flags].concat()).await
}

#[tokio::test]
async fn validate_names_all_that_is_missing() {
    let worker = Worker::prepare("");
    let tables = "CREATE TABLE item (id int PRIMARY KEY, code int NOT NULL)";
    for (kind, wanted) in [
        (
            Kind::Postgres,
            &[
                "SET wal_level = logical",
                " REPLICATION",
                "GRANT CREATE ON DATABASE",
                "ALTER TABLE public.item REPLICA IDENTITY FULL",
                "only the owner",
            ][..],
        ),
        (Kind::MySql, &["log_bin", "SET GLOBAL binlog_row_metadata = 'FULL'"]),
    ] {
        let config = worker.source_config(
            &Db::new(kind, tables).await,
            "item",
            json!({"capture.method": "log", "key.columns": "code"}),
        );
        let (code, text) = validate(&worker, &config, &[]).await;
        assert!(code == 1 && wanted.iter().all(|words| text.contains(words)), "{text}");
    }
    let db = Db::logged(Kind::MySql, tables).await;
    db.admin().await.run(&format!("REVOKE REPLICATION SLAVE ON *.* FROM {}_source", db.name())).await;
    let (code, text) = validate(&worker, &worker.source_config(&db, "item", json!({})), &[]).await;
    assert!(code == 1 && text.contains("GRANT REPLICATION SLAVE, REPLICATION CLIENT"), "{text}");
    let db = Db::logged(Kind::Postgres, tables).await;
    db.admin().await.run("DROP TABLE item; CREATE TABLE item (id int PRIMARY KEY)").await;
    let (code, text) = validate(&worker, &worker.source_config(&db, "item", json!({})), &[]).await;
    assert!(code == 1 && text.contains(r#"GRANT SELECT ON "public"."item" TO"#), "{text}");
}

#[tokio::test]
async fn a_setting_that_cannot_apply_is_refused_by_name() {
    let worker = Worker::prepare("");
    for (url, more, key) in [
        ("sqlite:shop.db", json!({"capture.method": "log"}), "capture.method"),
        (
            "postgresql://db/shop",
            json!({"capture.method": "log", "table.bin.after.publish": "mark"}),
            "table.bin.after.publish",
        ),
        ("postgresql://db/shop", json!({"capture.method": "log", "database.server.id": 5}), "database.server.id"),
        ("mysql://db/shop", json!({"capture.method": "log", "slot.name": "a"}), "slot.name"),
        ("postgresql://db/shop", json!({"slot.name": "a"}), "slot.name"),
    ] {
        let config = crate::rig::merged(
            json!({"connector.class": "PublicationSource", "connection.url": url, "tables": "bin"}),
            more,
        );
        let (code, text) = validate(&worker, &config, &[]).await;
        assert!(code == 1 && text.contains(&format!("{key}: ")), "{text}");
    }
}

#[tokio::test]
async fn an_account_that_may_only_read_uses_the_publication_that_validate_prints() {
    let (worker, db) =
        (Worker::start().await, Db::logged(Kind::Postgres, &format!("{BIN}; CREATE TABLE event (n int)")).await);
    db.admin()
        .await
        .run(&format!("REVOKE {0}_owner FROM {0}_source; REVOKE CREATE ON SCHEMA public FROM {0}_source", db.name()))
        .await;
    let names = json!({"slot.name": db.name()});
    let (code, script) = validate(&worker, &worker.source_config(&db, "bin, event", names.clone()), &["--sql"]).await;
    assert_eq!(code, 0, "{script}");
    db.run(&script).await;
    worker.publish(&db, "bin, event", names).await;
    db.run("INSERT INTO bin VALUES ('A1', 1); INSERT INTO event VALUES (1); UPDATE event SET n = 2").await;
    worker.topic("bin").until_count(1).await;
    worker.topic("event").until_count(1).await;

    // The slot is listed although no publication names it, and the owner's publications stay.
    worker.tell("DELETE", "out", "").await;
    let (_, listed) = worker.command(&["captures", "list"]).await;
    assert!(listed.contains(&format!("slot {}", db.name())) && listed.contains("was deleted"), "{listed}");
    let (code, text) = worker.command(&["captures", "drop", db.name()]).await;
    assert!(code == 1 && text.contains("--force"), "{text}");
    let (code, text) = worker.command(&["captures", "drop", db.name(), "--force"]).await;
    assert_eq!(
        (code, db.number(SLOTS).await, db.number("SELECT count(*) FROM pg_publication").await),
        (0, 0, 2),
        "{text}"
    );
}

const SLOTS: &str = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()";

#[tokio::test]
async fn a_slot_advances_while_its_tables_are_quiet_and_shows_what_it_keeps() {
    let (worker, db) =
        (Worker::start().await, Db::logged(Kind::Postgres, &format!("{BIN}; CREATE TABLE other (n int)")).await);
    worker.publish(&db, "bin", json!({})).await;
    let load = format!("INSERT INTO other SELECT n FROM {}", db.numbers(20_000));
    db.run(&load).await;
    let end = db.rows("SELECT pg_current_wal_lsn()").await.remove(0);
    db.until_rows(&format!("{SLOTS} AND confirmed_flush_lsn >= '{end}'"), &["1"]).await;

    worker.stop_connector("out").await;
    db.run(&load).await;
    let lag = worker.get(&worker.path("out", "/lag")).await;
    assert!(
        lag["log"]["retained_bytes"].as_u64() > Some(1_000_000)
            && lag["log"]["behind_bytes"].as_u64() > Some(1_000_000),
        "{lag}"
    );
    assert!(lag["tables"][0]["rows_waiting"].is_null() && lag["tables"][0]["oldest_age_ms"].is_number(), "{lag}");
    let (_, text) = worker.command(&["lag"]).await;
    assert!(text.contains("RETAINED") && text.contains(" MiB"), "{text}");
    until("the metric", async || worker.metrics().await, |text| text.contains("rowferry_source_log_retained_bytes{"))
        .await;
}

#[tokio::test]
async fn the_log_has_the_metrics_that_the_alerts_and_the_manual_name() {
    let (mut worker, mut servers) = (Worker::start().await, Vec::new());
    let limits = [
        (Kind::Postgres, "logical", ["ALTER SYSTEM SET max_slot_wal_keep_size = '1GB'", "SELECT pg_reload_conf()"]),
        (Kind::MySql, "binlog", ["SET GLOBAL binlog_expire_logs_seconds = 3600", "SELECT 1"]),
    ];
    for (kind, option, statements) in limits {
        let server = OwnServer::start_with(kind.service(), option);
        let db = Db::on_server(kind, &server.address(), BIN).await.admin().await;
        for statement in statements {
            db.run(statement).await;
        }
        let more = json!({"capture.method": "log", "connection.url": db.url, "topic": worker.name(option)});
        worker.put(option, worker.source_config(&db, "bin", more)).await;
        worker.until_healthy(option).await;
        worker.stop_connector(option).await;
        db.run("INSERT INTO bin VALUES ('A1', 1)").await;
        servers.push(server);
    }
    // A worker measures its stopped connectors as it starts, and then only rarely.
    worker.kill();
    worker.resume().await;
    let files = ["docker/prometheus-alerts.yml", "docs/running/monitoring.md"];
    let named = files.map(|file| std::fs::read_to_string(crate::rig::repository(file)).unwrap()).concat();
    let pattern = regex::Regex::new(r"rowferry_source_log_\w+").unwrap();
    let names = std::collections::BTreeSet::from_iter(pattern.find_iter(&named).map(|found| found.as_str()));
    assert_eq!(names.len(), 4);
    let has_all = |text: &String| names.iter().all(|name| text.contains(&format!("{name}{{")));
    until("the log's metrics", async || worker.metrics().await, has_all).await;
}

on_databases!(a_purge_refuses_to_lose_changes_and_then_leaves_nothing: postgres Postgres, mysql MySql);
async fn a_purge_refuses_to_lose_changes_and_then_leaves_nothing(kind: Kind) {
    let (worker, db) = (Worker::start().await, Db::logged(kind, BIN).await);
    worker.publish(&db, "bin", json!({})).await;
    worker.stop_connector("out").await;
    db.run("INSERT INTO bin VALUES ('A1', 1), ('B2', 2)").await;
    let (code, reply) = worker.call("DELETE", &worker.path("out", "?purge=true"), Value::Null).await;
    assert!(code == 409 && reply.to_string().contains("2 rows wait"), "{reply}");
    worker.tell("PUT", "out", "/resume").await;
    worker.topic("bin").until_count(2).await;
    worker.tell("DELETE", "out", "?purge=true").await;
    if kind == Kind::Postgres {
        assert_eq!((db.number(SLOTS).await, db.number("SELECT count(*) FROM pg_publication").await), (0, 0));
    }
    // A new connector of the name starts afresh.
    worker.publish(&db, "bin", json!({})).await;
    worker.topic("bin").until_count(4).await;
    assert_eq!(worker.gap_causes("out").await, [""; 0]);
}

#[tokio::test]
async fn a_table_that_loses_its_key_leaves_the_publication_so_that_updates_work() {
    let (worker, db) = (Worker::start().await, Db::logged(Kind::Postgres, BIN).await);
    worker.publish(&db, "bin", json!({"key.columns": "code"})).await;
    db.run("INSERT INTO bin VALUES ('A1', 1); ALTER TABLE bin DROP CONSTRAINT bin_pkey").await;
    assert!(worker.until_failed("out").await.contains("REPLICA IDENTITY FULL"));
    assert_eq!(db.affected("UPDATE bin SET qty = 2").await, 1);
}

#[tokio::test]
async fn a_second_connector_is_refused_the_slot_of_the_first() {
    let (worker, db) = (Worker::start().await, Db::logged(Kind::Postgres, BIN).await);
    worker.publish(&db, "bin", json!({"slot.name": db.name()})).await;
    worker.put("other", worker.source_config(&db, "bin", json!({"slot.name": db.name()}))).await;
    assert!(worker.until_failed("other").await.contains("belongs to connector"));
    worker.tell("DELETE", "other", "?purge=true&force=true").await;
    db.run("INSERT INTO bin VALUES ('A1', 1)").await;
    worker.topic("bin").until_count(1).await;
    assert_eq!(worker.gap_causes("out").await, [""; 0]);
}

on_databases!(the_log_is_read_over_verified_tls: postgres Postgres, mysql MySql);
async fn the_log_is_read_over_verified_tls(kind: Kind) {
    let (worker, server) = (Worker::start().await, OwnServer::start_with(kind.service(), "tls-log"));
    let db = Db::on_server(kind, &server.address(), BIN).await;
    let (admin, authority) = (db.admin().await, server.authority());
    let parameters = match kind {
        Kind::Postgres => format!("sslmode=verify-full&sslrootcert={authority}"),
        _ => format!("sslMode=VERIFY_IDENTITY&ssl-ca={authority}"),
    };
    if kind == Kind::MySql {
        admin.run("ALTER USER app REQUIRE SSL").await;
    }
    let url = format!("{}?{parameters}", admin.url.replace("127.0.0.1", "localhost"));
    worker.publish(&db, "bin", json!({"connection.url": url, "capture.method": "log"})).await;
    db.run("INSERT INTO bin VALUES ('A1', 1)").await;
    worker.topic("bin").until_count(1).await;
    if kind == Kind::Postgres {
        assert_eq!(admin.rows("SELECT ssl FROM pg_stat_replication JOIN pg_stat_ssl USING (pid)").await, ["t"]);
    }
}

#[tokio::test]
async fn no_sql_is_printed_that_would_make_the_application_s_updates_fail() {
    let db = Db::logged(Kind::Postgres, "CREATE TABLE tag (id int NOT NULL UNIQUE)").await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("out.json");
    let config = json!({"connector.class": "PublicationSource", "connection.url": db.source_url(), "tables": "tag", "capture.method": "log"});
    std::fs::write(&file, json!({"name": "out", "config": config}).to_string()).unwrap();
    let (code, text) = run(&["validate", "--sql", file.to_str().unwrap()]).await;
    assert!(code == 1 && text.contains("REPLICA IDENTITY FULL") && !text.contains("ADD TABLE"), "{text}");
}

/// Debezium would publish a message, and waits for ever if it cannot create a topic for that.
#[tokio::test]
async fn other_readers_of_the_log_get_no_message_from_a_source_or_a_sink() {
    let (worker, source, target) =
        (Worker::start().await, Db::logged(Kind::Postgres, BIN).await, Db::logged(Kind::Postgres, BIN).await);
    source.run("INSERT INTO bin VALUES ('A1', 1)").await;
    for db in [&source, &target] {
        db.run("CREATE PUBLICATION other").await;
        db.admin().await.run(&format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput')", db.name())).await;
    }
    worker.publish(&source, "bin", json!({})).await;
    worker.subscribe(&target, "bin", json!({})).await;
    target.until_rows("SELECT code FROM bin", &["A1"]).await;
    for db in [&source, &target] {
        let options = "'proto_version', '1', 'publication_names', 'other', 'messages', 'true'";
        let changes = format!("pg_logical_slot_get_binary_changes('{}', NULL, NULL, {options})", db.name());
        assert_eq!(
            db.admin()
                .await
                .number(&format!("SELECT count(*) FROM {changes} WHERE get_byte(data, 0) = ascii('M')"))
                .await,
            0
        );
    }
}

on_databases!(a_table_with_the_name_of_an_alias_changes_its_method_and_is_purged: postgres Postgres, mysql MySql);
async fn a_table_with_the_name_of_an_alias_changes_its_method_and_is_purged(kind: Kind) {
    let (worker, db) = (Worker::start().await, Db::logged(kind, "CREATE TABLE t (id int PRIMARY KEY)").await);
    let before = db.objects().await;
    worker.publish(&db, "t", json!({"connection.url": db.url_as("app"), "capture.method": "triggers"})).await;
    for (count, method) in (1..).zip(["log", "triggers"]) {
        worker.change("out", json!({"capture.method": method})).await;
        until("the capture to change", async || db.objects().await, |now| (*now == before) == (method == "log")).await;
        db.run(&format!("INSERT INTO t VALUES ({count})")).await;
        worker.topic("t").until_count(count).await;
    }
    worker.drain(&["out"]).await;
    worker.tell("DELETE", "out", "?purge=true").await;
    assert_eq!(db.objects().await, before);
}
