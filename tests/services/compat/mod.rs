//! Other connectors' configs, and Kafka Connect itself on the other end of a topic.

mod connect;
mod debezium;
mod debezium_sources;
mod differential;
mod jdbc_sink;
mod jdbc_source;
mod time_zones;

use serde_json::{Value, json};

use crate::rig::{Db, Kind, PASSWORD, Worker, merged, rowferry};

/// With the URL as a Java connector has it.
fn config(class: &str, db: &Db, more: Value) -> Value {
    let url = db.url_as("").replace("postgres://@", "postgresql://").replace("://@", "://");
    let account = format!("{}_{}", db.name(), if class.contains("Sink") { "sink" } else { "source" });
    let user = if class.contains("debezium") { "connection.username" } else { "connection.user" };
    let login = match db.kind {
        Kind::Postgres => json!({user: account, "connection.password": PASSWORD}),
        Kind::MySql => json!({user: account}),
        Kind::Sqlite => json!({}),
    };
    merged(merged(json!({"connector.class": class, "connection.url": format!("jdbc:{url}")}), login), more)
}

/// The status and the whole answer to a PUT of the config.
async fn register(worker: &Worker, name: &str, config: Value) -> (u16, String) {
    let (code, body) = worker.call("PUT", &worker.path(name, "/config"), config).await;
    (code, body.to_string())
}

/// The exit code, and all that was printed.
async fn import(from: &str, to: &Worker, more: &[&str]) -> (i32, String) {
    let output = rowferry(&[&["import", "--from", from, "--url", &to.url], more].concat()).await;
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}
