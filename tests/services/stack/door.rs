//! Who may use the API, and what their connectors may reach.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{BIN, Db, Kind, Worker, free_port, repository, rowferry, unique_name};

const TOKEN: &str = "a-token-that-only-reads";

/// The files of `make_certificate` and `make_client_certificate`, with `both.pem` as the server's key store.
fn certificates() -> TempDir {
    let folder = TempDir::new().unwrap();
    let script =
        r#"source "$0"; make_certificate "$1"; make_client_certificate "$1"; cat "$1"/server.* >"$1/both.pem""#;
    let mut bash = std::process::Command::new("bash");
    assert!(
        bash.args(["-ec", script])
            .arg(repository("scripts/services/common"))
            .arg(folder.path())
            .status()
            .unwrap()
            .success()
    );
    folder
}

fn trusting(folder: &Path) -> reqwest::ClientBuilder {
    let authority = reqwest::Certificate::from_pem(&std::fs::read(folder.join("ca.pem")).unwrap()).unwrap();
    reqwest::Client::builder().no_proxy().tls_certs_only([authority])
}

fn on_https(folder: &Path, more: &str) -> Worker {
    let (port, keys) = (free_port(), folder.join("both.pem"));
    let listener =
        format!("listeners=https://127.0.0.1:{port}\nlisteners.https.ssl.keystore.location={}", keys.display());
    let mut worker = Worker::prepare(&format!("{listener}\n{more}"));
    (worker.url, worker.http) = (format!("https://localhost:{port}"), trusting(folder).build().unwrap());
    worker
}

#[tokio::test]
async fn over_https_each_role_may_do_its_own_and_the_command_line_can_log_in() {
    let folder = certificates();
    let users =
        "config.providers=env\nlisteners.admin.users=ops:${env:OPS_PASSWORD}\nlisteners.readonly.users=a:b, dash:board";
    let mut worker = on_https(folder.path(), &format!("{users}\nlisteners.readonly.tokens={TOKEN}"));
    worker.variables.push(("OPS_PASSWORD", "pass:wörd".to_owned()));
    worker.resume().await;
    // A client that never begins its handshake holds up nobody.
    let _silent = std::net::TcpStream::connect(worker.address().replace("localhost", "127.0.0.1")).unwrap();

    let (list, delete) = (|| worker.request("GET", "/connectors"), || worker.request("DELETE", "/connectors/none"));
    let schema = |path: &str| worker.request("POST", path).json(&json!({"schema": "\"int\""})).bearer_auth(TOKEN);
    for (number, (request, code)) in [
        (list(), 401),
        (worker.request("GET", "/registry/subjects"), 401),
        (list().basic_auth("ops", Some("pass")), 401),
        (list().basic_auth(TOKEN, None::<&str>), 401),
        (list().bearer_auth("dash:board"), 401),
        (list().bearer_auth(TOKEN), 200),
        (list().basic_auth("dash", Some("board")), 200),
        (delete().basic_auth("dash", Some("board")), 403),
        (delete().basic_auth("ops", Some("pass:wörd")), 404),
        (schema("/registry/subjects/a/versions"), 403),
        (schema("/registry/subjects/a"), 404),
    ]
    .into_iter()
    .enumerate()
    {
        let (status, body) = Worker::send(request).await;
        assert_eq!(status, code, "request {number}: {body}");
    }

    let authority = folder.path().join("ca.pem").display().to_string();
    for (arguments, phrase) in [
        (&["--cacert", &authority, "--token", TOKEN][..], "no connectors"),
        (&["--cacert", &authority, "--user", "dash:board"], "no connectors"),
        (&["--cacert", &authority], "--user or --token"),
        (&["--token", TOKEN], "--cacert"),
    ] {
        let output = rowferry(&[&["lag", "--url", &worker.url], arguments].concat()).await;
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(printed.contains(phrase), "{printed}");
    }
}

#[tokio::test]
async fn a_listener_can_require_a_clients_certificate() {
    let folder = certificates();
    let trust = format!("listeners.https.ssl.truststore.location={}/ca.pem", folder.path().display());
    let mut worker = on_https(folder.path(), &format!("{trust}\nlisteners.https.ssl.client.auth=required"));
    let identity =
        reqwest::Identity::from_pkcs12_der(&std::fs::read(folder.path().join("client.p12")).unwrap(), "store-secret");
    let stranger =
        std::mem::replace(&mut worker.http, trusting(folder.path()).identity(identity.unwrap()).build().unwrap());
    worker.resume().await;
    assert_eq!(worker.get("/connectors").await, json!([]));
    assert!(stranger.get(format!("{}/connectors", worker.url)).send().await.is_err());

    // Its registry stands in for an external one.
    let (source, root) = (Db::new(Kind::Sqlite, BIN).await, folder.path().display());
    source.run("INSERT INTO bin VALUES ('A1', 1)").await;
    let trusting = json!({"value.converter.schema.registry.url": format!("{}/registry", worker.url),
        "value.converter.schema.registry.ssl.truststore.location": format!("{root}/ca.pem")});
    worker.put("out", worker.source_config(&source, "bin", trusting)).await;
    assert!(worker.until_retrying("out").await.contains("the schema registry does not answer"));
    let identity = json!({"value.converter.schema.registry.ssl.keystore.location": format!("{root}/client.p12"),
        "value.converter.schema.registry.ssl.keystore.password": "store-secret"});
    worker.change("out", identity).await;
    worker.topic("bin").until_count(1).await;
}

#[tokio::test]
async fn a_door_that_would_stand_open_stops_the_start() {
    for (properties, phrase) in [
        ("listeners=http://0.0.0.0:1", "anyone who reaches this address"),
        ("listeners.admin.users=ops:", "name:password"),
        ("listeners=https://127.0.0.1:0", "listeners.https.ssl.keystore.location"),
        ("listeners.https.ssl.keystore.location=a.p12", "starts with https://"),
    ] {
        let mut worker = Worker::prepare(properties);
        worker.spawn();
        assert!(worker.exit_code().await == Some(1) && worker.log().contains(phrase), "{}", worker.log());
    }
}

#[tokio::test]
async fn connectors_reach_only_what_the_worker_allows_and_provided_values_show_nowhere() {
    let (folder, source, outside) =
        (TempDir::new().unwrap(), Db::new(Kind::Postgres, BIN).await, Db::new(Kind::Sqlite, BIN).await);
    let (root, role) = (folder.path().display(), unique_name());
    let provide =
        |password: &str| std::fs::write(format!("{root}/db"), format!("user={role}\npassword={password}")).unwrap();
    let mut worker = Worker::prepare(&format!(
        "config.providers=env,file\nconfig.providers.env.param.allowlist.pattern=SHOP_.*\n\
         config.providers.file.param.allowed.paths={root}\nconnector.allowed.paths={root}"
    ));
    worker.variables.extend([("SHOP_TABLE", "canary table".to_owned()), ("OTHER", "canary".to_owned())]);
    worker.resume().await;

    let (outside_file, mut shown) = (outside.url.trim_start_matches("sqlite:"), String::new());
    for (key, value, phrase) in [
        ("connection.url", outside.url.clone(), "connector.allowed.paths"),
        ("connection.url", format!("sqlite:{root}/%2E%2E/a.db?mode=rwc"), "connector.allowed.paths"),
        ("connection.password", "${env:OTHER}".to_owned(), "allowlist.pattern"),
        ("connection.password", format!("${{file:{outside_file}:a}}"), "allowed.paths"),
        ("connection.password", format!("${{directory:{root}:db}}"), "config.providers"),
        ("poll.interval.ms", "${env:SHOP_TABLE}".to_owned(), "******** is not a number"),
        ("producer.override.acks", "1".to_owned(), "could be lost"),
    ] {
        let config = worker.source_config(&source, "bin", json!({key: value}));
        let (code, body) = worker.call("PUT", &worker.path("bad", "/config"), config).await;
        assert!(code == 400 && body["errors"][0]["key"] == key && body.to_string().contains(phrase), "{value}: {body}");
        shown += &body.to_string();
    }

    source
        .admin()
        .await
        .run(&format!("CREATE USER {role} PASSWORD 'canary-right' IN ROLE {}_source", source.name()))
        .await;
    provide("canary-wrong");
    let login = json!({"connection.user": format!("${{file:{root}/db:user}}"), "connection.password": format!("${{file:{root}/db:password}}")});
    worker.put("out", worker.source_config(&source, "bin", login.clone())).await;
    let reason = worker.until_failed("out").await;
    assert!(reason.contains("password authentication failed for user \"********\""), "{reason}");
    shown += &worker.call("GET", &worker.path("out", "/lag"), Value::Null).await.1.to_string();
    provide("canary-right");
    worker.tell("POST", "out", "/restart").await;
    worker.until_healthy("out").await;
    assert_eq!(worker.get(&worker.path("out", "/config")).await["connection.password"], login["connection.password"]);
    shown += &(worker.get("/connectors?expand=info&expand=status").await.to_string() + &worker.log());
    assert!(!shown.contains("canary") && !shown.contains(&role), "{shown}");
}

#[tokio::test]
async fn a_post_query_reaches_no_other_sqlite_file() {
    let (worker, source) = (Worker::start().await, Db::new(Kind::Sqlite, BIN).await);
    source.run("INSERT INTO bin VALUES ('A1', 1)").await;
    let copy = worker.folder.path().join("copy.db");
    let config = json!({
        "connector.class": "QuerySource", "connection.url": source.url, "query": "SELECT * FROM bin", "topic": worker.name("bin"),
        "post.query": format!("/* tidy */ VACUUM INTO '{}'", copy.display()), "post.query.allow.unbound": true});
    worker.put("out", config).await;
    assert!(worker.until_failed("out").await.contains("ATTACH or VACUUM"));
    assert!(!copy.exists());
}

#[tokio::test]
async fn a_procedures_later_statement_reaches_no_other_sqlite_file() {
    let (worker, target) = (Worker::start().await, Db::new(Kind::Sqlite, BIN).await);
    worker.topic("bin").create(1).await.send_bins([("A1", Some(1))]).await;
    let other = worker.folder.path().join("other.db");
    let procedure = format!("SELECT 0, 'ok', 0; /* then */ ATTACH '{}' AS other", other.display());
    worker.put("in", worker.sink_config(&target, "bin", json!({"pre.commit.procedure": procedure}))).await;
    assert!(worker.until_failed("in").await.contains("ATTACH or VACUUM"));
    assert!(!other.exists());
}

#[tokio::test]
async fn connectors_can_neither_read_nor_write_the_config_topic() {
    let (worker, db) = (Worker::start().await, Db::new(Kind::Sqlite, BIN).await);
    let configs = format!("{}-configs", worker.id);
    let (code, body) = worker
        .call("PUT", &worker.path("in", "/config"), worker.sink_config(&db, "bin", json!({"topics": configs})))
        .await;
    assert!(code == 400 && body.to_string().contains("holds secrets"), "{body}");
    db.run("INSERT INTO bin VALUES ('A1', 1)").await;
    worker.put("out", worker.source_config(&db, "bin", json!({"topic": configs}))).await;
    assert!(worker.until_failed("out").await.contains("the worker's own"));
}
