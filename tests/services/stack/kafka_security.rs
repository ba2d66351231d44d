//! A broker with TLS, SASL and ACLs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::rig::{BIN, BINS, Db, Kind, OwnServer, Worker, kafka_tool_at, merged, unique_name, until};

/// The password of every user in `scripts/services/kafka`.
const PASSWORD: &str = "kafka-secret";

struct Broker(OwnServer);

impl Broker {
    fn file(&self, name: &str) -> String {
        self.0.authority().replace("ca.pem", name)
    }

    /// A worker in a group that starts with `g`, on one of the listeners.
    fn worker(&self, listener: &str, more: &str) -> Worker {
        let port = std::fs::read_to_string(self.file(&format!("{listener}.port"))).unwrap();
        let own = format!("bootstrap.servers=localhost:{}\nsecurity.protocol={listener}", port.trim());
        Worker::prepare_in(&format!("g{}", unique_name()), &format!("slot.storage.partitions=2\n{own}\n{more}"))
    }

    /// What docs/running/security.md lists. Internal topics end in `-configs` and the like, and those of data in `.bin`.
    async fn grant_documented_rights(&self, group: &str) {
        let rights = [
            (
                "worker",
                format!(
                    "--topic {group}- --operation Read --operation Write --operation Create --operation DescribeConfigs"
                ),
            ),
            ("worker", format!("--group {group} --operation Read")),
            ("writer", format!("--topic {group}. --operation Write --operation Create --operation DescribeConfigs")),
            ("writer", format!("--topic {group}-offsets --transactional-id {group}- --operation Write")),
            ("reader", format!("--topic {group}. --group connect-{group}. --operation Read")),
        ];
        join_all(rights.iter().map(|(user, right)| self.grant(user, right))).await;
    }

    async fn grant(&self, user: &str, right: &str) {
        let arguments = format!("--add --resource-pattern-type prefixed --allow-principal User:{user} {right}");
        let printed = kafka_tool_at(&self.0.address(), "AclCommand", &arguments.split(' ').collect::<Vec<_>>()).await;
        assert!(printed.contains("Adding ACLs") && !printed.contains("Exception"), "{printed}");
    }
}

fn login(module: &str, user: &str, password: &str) -> String {
    format!(r#"org.apache.kafka.common.security.{module}LoginModule required username="{user}" password="{password}";"#)
}

fn scram(user: &str) -> String {
    login("scram.Scram", user, PASSWORD)
}

/// Starts the worker, and carries a backfill and a change between two databases.
async fn carry(worker: &mut Worker, source_options: Value, sink_options: Value) -> (Db, Db) {
    let (source, target) = (Db::new(Kind::Sqlite, BIN).await, Db::new(Kind::Sqlite, BIN).await);
    source.run("INSERT INTO bin VALUES ('A1', 1)").await;
    worker.resume().await;
    worker.publish(&source, "bin", source_options).await;
    worker.subscribe(&target, "bin", sink_options).await;
    source.run("INSERT INTO bin VALUES ('B2', 2)").await;
    worker.drain(&["out", "in"]).await;
    assert_eq!(target.rows(BINS).await, ["A1|1", "B2|2"]);
    (source, target)
}

/// Three principals, each with no more rights than the docs ask for.
async fn scram_with_acls(broker: &Broker) {
    let truststore =
        format!("ssl.truststore.location={}\nssl.truststore.password=store-secret", broker.file("truststore.p12"));
    let (own, reader) = (scram("worker"), scram("reader"));
    let logins = format!("sasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config={own}\nconsumer.sasl.jaas.config={reader}");
    let mut worker = broker.worker("SASL_SSL", &format!("{truststore}\n{logins}\nproducer.compression.type=zstd"));
    broker.grant_documented_rights(&worker.id).await;
    let as_writer = json!({"producer.override.sasl.jaas.config": scram("writer"), "admin.override.sasl.jaas.config": scram("writer")});
    let (source, target) = carry(&mut worker, as_writer.clone(), json!({})).await;

    worker
        .change("out", json!({"producer.override.sasl.jaas.config": login("scram.Scram", "writer", "wrong-secret")}))
        .await;
    assert!(worker.until_failed("out").await.contains("correct sasl.mechanism or sasl.jaas.config"));
    worker.change("out", json!({"producer.override.sasl.jaas.config": null})).await;
    assert!(worker.until_failed("out").await.contains("grant the client's principal"));
    source.run("UPDATE bin SET qty = qty + 1").await;
    worker.change("out", merged(as_writer, json!({"admin.override.sasl.jaas.config": "********"}))).await;
    target.until_same_as(&source, BINS).await;

    let shown = worker.get("/connectors?expand=info&expand=status").await.to_string() + &worker.log();
    assert!(!shown.contains("-secret"), "{shown}");
}

/// The refusal is a fatal error for the producer that meets it.
async fn a_worker_that_may_not_write_is_unhealthy_until_it_may(broker: &Broker, trust: &str) {
    let logins = format!("{trust}\nsasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config={}", scram("worker"));
    let mut worker = broker.worker("SASL_SSL", &logins);
    let (group, reading) = (worker.id.clone(), "--operation Read --operation Create --operation DescribeConfigs");
    broker.grant("worker", &format!("--topic {group} {reading}")).await;
    broker.grant("worker", &format!("--group {group} --operation Read")).await;
    worker.spawn();
    let source = Db::new(Kind::Sqlite, BIN).await;
    let config = worker.source_config(&source, "bin", json!({}));
    let try_to_write = async || {
        drop(worker.request("PUT", &worker.path("out", "/config")).json(&config).send().await);
        Some(worker.request("GET", "/health").send().await.ok()?.text().await.unwrap())
    };
    let is_told = |health: &Option<String>| health.as_ref().is_some_and(|text| text.contains("cannot write"));
    until("the worker to be unhealthy", try_to_write, is_told).await;

    broker.grant("worker", &format!("--topic {group} --transactional-id {group} --operation Write")).await;
    worker.until_health(200).await;
    worker.publish(&source, "bin", json!({})).await;
}

/// Unsigned, which is what the broker's default validator takes.
fn token(seconds: f64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let parts = [json!({"alg": "none"}), json!({"sub": "app", "iat": now - 1.0, "exp": now + seconds})];
    parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat()
}

/// Tokens last twelve seconds, and the broker ends a session whose token has expired. A client logs in again when a tenth
/// of its session is left, which would be too late on a slow host if tokens were shorter.
async fn oauth(broker: &Broker, trust: &str) {
    let (issued, listener) =
        (Arc::new(AtomicUsize::new(0)), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, counter) = (format!("http://{}/token", listener.local_addr().unwrap()), issued.clone());
    let issue = async move |headers: HeaderMap, form: String| {
        let is_known = headers["authorization"] == format!("Basic {}", STANDARD.encode("ferry:oauth-secret"));
        if !is_known || form != "grant_type=client_credentials&scope=kafka+rows" {
            return Err(StatusCode::UNAUTHORIZED);
        }
        counter.fetch_add(1, SeqCst);
        Ok(axum::Json(json!({"access_token": token(12.0)})))
    };
    let serving = axum::serve(listener, axum::Router::new().route("/token", axum::routing::post(issue)));
    let prepare = |secret: &str| {
        let jaas = format!(
            r#"OAuthBearerLoginModule required clientId="ferry" clientSecret="{secret}" scope="kafka rows" extension_pool="a";"#
        );
        let settings =
            format!("sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url={url}\nsasl.jaas.config={jaas}");
        broker.worker("SASL_SSL", &format!("{trust}\n{settings}"))
    };
    let job = async {
        let mut worker = prepare("oauth-secret");
        let (source, target) = carry(&mut worker, json!({}), json!({})).await;
        let before = issued.load(SeqCst);
        until("the tokens so far to expire", async || issued.load(SeqCst), |count| *count > before + 2).await;
        source.run("INSERT INTO bin VALUES ('C3', 3)").await;
        target.until_same_as(&source, BINS).await;
        assert_refused(prepare("wrong-secret"), "answered 401").await;
    };
    tokio::select! {
        _ = serving => unreachable!(),
        () = job => {}
    }
}

async fn kerberos(broker: &Broker) {
    let prepare = |keytab: &str| {
        let keytab = broker.file(&format!("kerberos/{keytab}.keytab"));
        let jaas = format!(
            r#"Krb5LoginModule required useKeyTab=true storeKey=true keyTab="{keytab}" principal="app@ROWFERRY.TEST";"#
        );
        let mut worker =
            broker.worker("SASL_PLAINTEXT", &format!("sasl.kerberos.service.name=kafka\nsasl.jaas.config={jaas}"));
        let cache = format!("FILE:{}/tickets", worker.folder.path().display());
        worker.variables.extend([("KRB5_CONFIG", broker.file("kerberos/krb5.conf")), ("KRB5CCNAME", cache)]);
        worker
    };
    if !cfg!(feature = "kerberos") {
        return assert_refused(prepare("app"), "--features kerberos").await;
    }
    carry(&mut prepare("app"), json!({}), json!({})).await;
    // The KDC may only be down, so a worker without a ticket goes on trying.
    let mut stranger = prepare("kafka");
    stranger.spawn();
    until("the reason", async || stranger.log().contains("No Kerberos credentials"), |is_told| *is_told).await;
}

async fn assert_refused(mut worker: Worker, phrase: &str) {
    worker.spawn();
    assert_eq!(worker.exit_code().await, Some(1));
    assert!(worker.log().contains(phrase) && !worker.log().contains("-secret"), "{}", worker.log());
}

/// One test, since a broker is slow to start.
#[tokio::test]
async fn every_kind_of_login_carries_rows_and_a_wrong_one_is_explained() {
    let broker = Broker(OwnServer::with_tls("kafka"));
    scram_with_acls(&broker).await;

    let one_line = |file: &str| std::fs::read_to_string(broker.file(file)).unwrap().replace('\n', " ");
    let trust = format!("ssl.truststore.type=PEM\nssl.truststore.location={}", broker.file("ca.pem"));
    let plain = |password| format!("sasl.mechanism=PLAIN\nsasl.jaas.config={}", login("plain.Plain", "app", password));
    let key_store = |password| {
        format!("{trust}\nssl.keystore.location={}\nssl.keystore.password={password}", broker.file("client.p12"))
    };
    let pem_text = format!(
        "ssl.truststore.certificates={}\nssl.keystore.key={}\nssl.keystore.certificate.chain={}",
        one_line("ca.pem"),
        one_line("client.key"),
        one_line("client.pem")
    );
    let java_stores = |password| {
        let [trust, keys] = ["truststore.jks", "client.jks"].map(|name| broker.file(name));
        format!("ssl.truststore.location={trust}\nssl.keystore.location={keys}\nssl.keystore.password={password}")
    };
    let token_file = broker.file("token");
    std::fs::write(&token_file, token(600.0) + "\n").unwrap();
    let logins = [
        (
            "SASL_SSL",
            format!("{trust}\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file://{token_file}"),
        ),
        ("SASL_SSL", format!("{trust}\n{}", plain(PASSWORD))),
        ("SASL_PLAINTEXT", format!("sasl.mechanism=SCRAM-SHA-256\nsasl.jaas.config={}", scram("app"))),
        ("SSL", key_store("store-secret")),
        ("SSL", pem_text),
        ("SSL", java_stores("store-secret")),
    ];
    let carry_with = async |(listener, settings): (&str, String)| {
        carry(&mut broker.worker(listener, &settings), json!({}), json!({})).await
    };
    tokio::join!(join_all(logins.map(carry_with)), oauth(&broker, &trust), kerberos(&broker));
    a_worker_that_may_not_write_is_unhealthy_until_it_may(&broker, &trust).await;

    for (listener, settings, phrase) in [
        ("SASL_SSL", format!("{trust}\n{}", plain("wrong-secret")), "correct sasl.mechanism or sasl.jaas.config"),
        ("SASL_SSL", plain(PASSWORD), "certificate is not trusted"),
        ("SSL", key_store("wrong-secret"), "ssl.keystore.location: the password does not open"),
        ("SSL", java_stores("wrong-secret"), "ssl.keystore.location: the password does not open"),
    ] {
        assert_refused(broker.worker(listener, &settings), phrase).await;
    }
}
