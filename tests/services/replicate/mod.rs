//! `rowferry replicate` and `rowferry cutover`.

mod changing_tables;
mod cutover;
mod foreign_keys;
mod mirror;
mod outages;
mod setup;
mod transactions;

use crate::rig::{Db, Kind, Worker};

/// Orders with their lines. Keys number themselves.
fn shop(kind: Kind) -> String {
    let serial = match kind {
        Kind::Postgres => "serial PRIMARY KEY",
        Kind::MySql => "int AUTO_INCREMENT PRIMARY KEY",
        Kind::Sqlite => "integer PRIMARY KEY AUTOINCREMENT",
    };
    format!(
        "CREATE TABLE orders (id {serial}, note varchar(20));
         CREATE TABLE line (id {serial}, order_id int NOT NULL, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE)"
    )
}

const TABLES: [&str; 2] = ["SELECT * FROM orders ORDER BY id", "SELECT * FROM line ORDER BY id"];

/// A worker, and the two databases of a replication that has the worker's name.
struct Pair {
    worker: Worker,
    source: Db,
    target: Db,
}

impl Pair {
    async fn new(source: Db, target: Db) -> Self {
        Self { worker: Worker::start().await, source, target }
    }

    async fn replicate(&self, more: &[&str]) -> (i32, String) {
        let (from, to) = (self.source.source_url(), self.target.sink_url());
        self.worker.command(&[&["replicate", &from, &to, "--name", &self.worker.id], more].concat()).await
    }

    async fn copy(&self, more: &[&str]) -> String {
        let (code, text) = self.replicate(more).await;
        assert!(code == 0 && text.contains("The first copy is done"), "{text}");
        text
    }

    fn connectors(&self) -> [String; 2] {
        ["out", "in"].map(|end| format!("{}-{end}", self.worker.id))
    }

    async fn cut_over(&self, more: &[&str]) -> (i32, String) {
        let [source, sink] = self.connectors();
        self.worker.command(&[&["cutover", &source, &sink], more].concat()).await
    }
}
