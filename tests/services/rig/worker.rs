//! A `rowferry run` process, and its REST API.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Db, Topic, free_port, merged, server, unique_name, until};

/// The one that cargo has built, unless another is named.
pub(super) fn binary() -> String {
    std::env::var("ROWFERRY_TEST_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_rowferry").to_owned())
}

pub async fn rowferry(arguments: &[&str]) -> Output {
    rowferry_with(&[], arguments).await
}

async fn rowferry_with(variables: &[(&str, &str)], arguments: &[&str]) -> Output {
    let mut command = tokio::process::Command::new(binary());
    command.envs(variables.iter().copied()).args(arguments).kill_on_drop(true).output().await.unwrap()
}

/// The exit code, and all that was printed with runs of spaces as one.
pub async fn run(arguments: &[&str]) -> (i32, String) {
    run_with(&[], arguments).await
}

/// Like [`run`], with more environment variables.
pub async fn run_with(variables: &[(&str, &str)], arguments: &[&str]) -> (i32, String) {
    let output = rowferry_with(variables, arguments).await;
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "))
}

pub struct Worker {
    /// The group, and the start of every connector's and topic's name.
    pub id: String,
    pub url: String,
    pub brokers: String,
    pub folder: TempDir,
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    pub http: reqwest::Client,
    process: Option<Child>,
}

impl Worker {
    pub async fn start() -> Self {
        let mut worker = Self::prepare("");
        worker.resume().await;
        worker
    }

    /// Writes the properties, with `more` last, and starts nothing. One slot spares the shared broker partitions.
    pub fn prepare(more: &str) -> Self {
        Self::prepare_in(&unique_name(), &format!("slot.storage.partitions=1\n{more}"))
    }

    /// One of the workers of a group.
    pub fn prepare_in(group: &str, more: &str) -> Self {
        Self::prepare_at(server("KAFKA"), group, more)
    }

    pub fn prepare_at(brokers: String, group: &str, more: &str) -> Self {
        super::keep_panics();
        let (id, folder, url) =
            (group.to_owned(), TempDir::new().unwrap(), format!("http://127.0.0.1:{}", free_port()));
        let properties = format!(
            "bootstrap.servers={brokers}\ngroup.id={id}\nlisteners={url}\ntopic.creation.default.partitions=3\n{more}"
        );
        let path = folder.path().join("worker.properties");
        std::fs::write(&path, properties).unwrap();
        let http = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap();
        Self {
            id,
            url,
            brokers,
            folder,
            program: binary().into(),
            arguments: vec!["run".to_owned(), path.display().to_string()],
            variables: Vec::new(),
            http,
            process: None,
        }
    }

    /// From its next start on.
    pub fn limit_open_files(&mut self, count: usize) {
        let program = std::mem::replace(&mut self.program, "sh".into()).display().to_string();
        self.arguments.splice(..0, ["-c".to_owned(), format!(r#"ulimit -n {count} && exec "$0" "$@""#), program]);
    }

    /// In a zone that is neither UTC nor any database's, which must make no difference.
    pub fn spawn(&mut self) {
        let log = File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        let mut command = Command::new(&self.program);
        command.envs(self.variables.clone());
        self.process = Some(
            command.args(&self.arguments).env("TZ", "America/Denver").stdin(Stdio::null()).stderr(log).spawn().unwrap(),
        );
    }

    pub async fn resume(&mut self) {
        self.spawn();
        self.until_health(200).await;
    }

    pub async fn until_health(&self, code: u16) {
        let health = async || {
            self.http.get(format!("{}/health", self.url)).send().await.map(|reply| reply.status().as_u16()).ok()
        };
        until("the worker's health", health, |seen| *seen == Some(code)).await;
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            drop(process.kill());
            process.wait().unwrap();
        }
    }

    pub fn ending(&mut self) -> Option<ExitStatus> {
        self.process.as_mut().unwrap().try_wait().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn signal(&self, name: &str) {
        assert!(Command::new("kill").args([name, &self.pid().to_string()]).status().unwrap().success());
    }

    /// Sends SIGTERM, and returns the exit code.
    pub async fn terminate(&mut self) -> Option<i32> {
        self.signal("-TERM");
        self.exit_code().await
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        until("the worker to exit", async || self.ending(), Option::is_some).await.unwrap().code()
    }

    /// As statuses name it.
    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    pub fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method.parse().unwrap(), format!("{}{path}", self.url))
    }

    pub async fn send(request: reqwest::RequestBuilder) -> (u16, Value) {
        let reply = request.send().await.unwrap();
        (reply.status().as_u16(), reply.json().await.unwrap_or_default())
    }

    /// A null body is no body.
    pub async fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        Self::send(if body.is_null() { self.request(method, path) } else { self.request(method, path).json(&body) })
            .await
    }

    pub async fn get(&self, path: &str) -> Value {
        let (code, body) = self.call("GET", path, Value::Null).await;
        assert_eq!(code, 200, "GET {path}: {body}");
        body
    }

    pub async fn metrics(&self) -> String {
        self.request("GET", "/metrics").send().await.unwrap().text().await.unwrap()
    }

    /// Runs a command that asks this worker.
    pub async fn command(&self, arguments: &[&str]) -> (i32, String) {
        run(&[arguments, &["--url", &self.url]].concat()).await
    }

    /// The full name of this test's connector or topic. Groups are shared by all tests, so names must differ.
    pub fn name(&self, short: &str) -> String {
        format!("{}.{short}", self.id)
    }

    pub fn path(&self, connector: &str, rest: &str) -> String {
        format!("/connectors/{}{rest}", self.name(connector))
    }

    /// Calls a connector's route, which must succeed.
    pub async fn tell(&self, method: &str, connector: &str, rest: &str) {
        let (code, body) = self.call(method, &self.path(connector, rest), Value::Null).await;
        assert!((200..300).contains(&code), "{method} {rest}: {body}");
    }

    pub async fn put(&self, connector: &str, config: Value) {
        let (code, body) = self.call("PUT", &self.path(connector, "/config"), config).await;
        assert!(code == 200 || code == 201, "{body}");
    }

    /// Changes some keys of a connector's config; null removes one.
    pub async fn change(&self, connector: &str, changes: Value) {
        self.put(connector, merged(self.get(&self.path(connector, "/config")).await, changes)).await;
    }

    /// A source whose topics are this test's, named after the tables.
    pub fn source_config(&self, db: &Db, tables: &str, more: Value) -> Value {
        let mut config = json!({"connector.class": "PublicationSource", "connection.url": db.source_url(), "tables": tables, "topic.prefix": self.name("")});
        if db.is_logged() {
            config["capture.method"] = "log".into();
        }
        merged(config, more)
    }

    /// A sink from the topic that is named after `table`.
    pub fn sink_config(&self, db: &Db, table: &str, more: Value) -> Value {
        merged(
            json!({"connector.class": "SubscriptionSink", "connection.url": db.sink_url(), "topics": self.name(table), "table.name.format": table}),
            more,
        )
    }

    /// Starts the connector `out`, and waits until its capture is in place and its backfill published.
    pub async fn publish(&self, db: &Db, tables: &str, more: Value) {
        let config = self.source_config(db, tables, more);
        let reads_log = config["capture.method"] == "log";
        self.put("out", config).await;
        self.until_healthy("out").await;
        if reads_log {
            self.until_backfilled("out").await;
        }
    }

    /// Starts the connector `in`.
    pub async fn subscribe(&self, db: &Db, table: &str, more: Value) {
        self.put("in", self.sink_config(db, table, more)).await;
    }

    pub fn topic(&self, short: &str) -> Topic<'_> {
        Topic::new(self, &self.name(short))
    }

    pub async fn task(&self, connector: &str) -> Value {
        self.get(&self.path(connector, "/status")).await["tasks"][0].clone()
    }

    pub async fn until_task(&self, connector: &str, what: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        until(&format!("{connector} to be {what}"), async || self.task(connector).await, is_wanted).await
    }

    /// Waits until the task has got something done since this call.
    pub async fn until_healthy(&self, connector: &str) -> Value {
        let before = self.task(connector).await["last_success_ms"].clone();
        let is_healthy =
            |task: &Value| task["state"] == "RUNNING" && task["trace"].is_null() && task["last_success_ms"] != before;
        self.until_task(connector, "healthy", |task| {
            assert!(task["state"] != "FAILED", "{connector} failed: {}", task["trace"]);
            is_healthy(task)
        })
        .await
    }

    /// Returns the reason.
    pub async fn until_failed(&self, connector: &str) -> String {
        self.until_task(connector, "FAILED", |task| task["state"] == "FAILED").await["trace"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Waits for several failed attempts, and returns the reason.
    pub async fn until_retrying(&self, connector: &str) -> String {
        let task = self
            .until_task(connector, "retrying", |task| task["retries"].as_u64() >= Some(3) || task["state"] == "FAILED")
            .await;
        assert_eq!(task["state"], "RUNNING", "{task}");
        task["trace"].as_str().unwrap().to_owned()
    }

    pub async fn warnings(&self, connector: &str) -> String {
        self.task(connector).await["warnings"].to_string()
    }

    /// The causes of a connector's open gaps.
    pub async fn gap_causes(&self, connector: &str) -> Vec<String> {
        let reply = self.get(&self.path(connector, "/gaps")).await;
        reply["gaps"].as_array().unwrap().iter().map(|gap| gap["cause"].as_str().unwrap().to_owned()).collect()
    }

    /// Waits until the task warns of a gap whose cause has these words.
    pub async fn until_gap(&self, connector: &str, words: &str) {
        let is_that_gap = |text: &str| text.starts_with("gap in ") && text.contains(words);
        self.until_task(connector, &format!("warning of a gap with {words:?}"), |task| {
            task["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str).any(is_that_gap)
        })
        .await;
    }

    /// Waits until a source has looked at its tables, and has brought its triggers up to date.
    pub async fn until_refreshed(&self, connector: &str) {
        let refresh = async || self.call("POST", &self.path(connector, "/refresh"), Value::Null).await;
        until("a refresh", refresh, |(code, _)| (200..300).contains(code)).await;
    }

    pub async fn until_backfilled(&self, connector: &str) {
        let look = async || self.call("GET", &self.path(connector, "/backfill"), Value::Null).await.1;
        until("the backfill to end", look, |seen| seen["tables"] == json!([])).await;
    }

    /// Has `out` backfill a table of PostgreSQL, and commits `change` while the backfill waits to read it.
    pub async fn backfill_during(&self, db: &Db, table: &str, change: &str) {
        let writer = db.another_session().await;
        writer.run(&format!("BEGIN; LOCK TABLE {table}")).await;
        assert_eq!(self.call("POST", &self.path("out", "/backfill"), json!({"table": table})).await.0, 202);
        let waits = format!("SELECT count(*) > 0 FROM pg_locks WHERE relation = '{table}'::regclass AND NOT granted");
        db.until_rows(&waits, &["t"]).await;
        writer.run(&format!("{change}; COMMIT")).await;
        self.until_backfilled("out").await;
        self.drain(&["out"]).await;
    }

    pub async fn stop_connector(&self, connector: &str) {
        self.tell("PUT", connector, "/stop").await;
        self.until_task(connector, "stopped", Value::is_null).await;
    }

    /// Rows waiting for a source, or records for a sink. None while a sink has no topic.
    pub async fn lag(&self, connector: &str) -> Option<i64> {
        count_of(&self.call("GET", &self.path(connector, "/lag"), Value::Null).await.1)
    }

    /// Waits until each of the connectors, in order, has nothing left to do.
    pub async fn drain(&self, connectors: &[&str]) {
        for connector in connectors {
            let began = Instant::now();
            let look = async || {
                let waited = began.elapsed().as_millis() as u64;
                let lag = self.call("GET", &self.path(connector, "/lag"), Value::Null).await.1;
                // Other tests keep writing to a log, so it is enough that all before this call has been published.
                let is_past = lag["log"].is_object()
                    && lag["tables"][0]["oldest_age_ms"].as_u64().is_some_and(|age| age < waited);
                (if is_past { Some(0) } else { count_of(&lag) }, self.task(connector).await)
            };
            let (_, task) = until(&format!("{connector} to catch up"), look, |(lag, task)| {
                *lag == Some(0) || task["state"] == "FAILED"
            })
            .await;
            assert!(task["state"] != "FAILED", "{connector} failed: {}", task["trace"]);
        }
    }
}

fn count_of(lag: &Value) -> Option<i64> {
    let parts = lag["tables"].as_array().or(lag["partitions"].as_array()).filter(|parts| !parts.is_empty())?;
    parts.iter().map(|part| part["rows_waiting"].as_i64().or(part["lag"].as_i64())).sum()
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- the end of the worker's log ---\n{}", lines[lines.len().saturating_sub(12)..].join("\n"));
            eprintln!("--- why the test failed ---\n{}", super::last_panic());
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
