//! An application's bulk writes and small transactions on PostgreSQL, and what triggers cost them.

use std::process::Stdio;

use serde_json::json;
use tokio::process::Command;

use crate::items;
use crate::meter::spread;
use crate::rig::{Db, Kind, OwnServer, Worker};

pub const WORKS: [&str; 3] = ["bulk inserts", "bulk updates", "pgbench"];
const TABLES: [&str; 5] = ["item", "pgbench_accounts", "pgbench_branches", "pgbench_history", "pgbench_tellers"];

/// One of PostgreSQL's programs.
pub fn program(name: &str) -> Command {
    let folder = std::env::var("ROWFERRY_POSTGRES_BIN").map(|folder| folder + "/").unwrap_or_default();
    Command::new(folder + name)
}

pub async fn tool(name: &str, db: &Db, arguments: &[&str]) -> String {
    let output = program(name).args(arguments).arg(db.url_as("app")).stderr(Stdio::piped()).output().await.unwrap();
    assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Runs `each` transactions on each of two connections, and returns the rate.
pub async fn pgbench(db: &Db, each: i64) -> f64 {
    let report = tool("pgbench", db, &["--no-vacuum", "--client=2", &format!("--transactions={each}")]).await;
    report.split_once("tps = ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

/// Makes a database with the tables of all [`WORKS`].
pub async fn prepare(server: &OwnServer) -> Db {
    let db = Db::on_server(Kind::Postgres, &server.address(), &items::table(Kind::Postgres, false)).await;
    tool("pgbench", &db, &["--initialize", "--scale=2", "--quiet"]).await;
    db
}

/// Returns for each database how long each of [`WORKS`] took, in the same unit on all.
pub async fn take_turns(dbs: &[Db], round: i64, rows: i64, transactions: i64, turns: i64) -> Vec<[f64; 3]> {
    let mut times = vec![[0.0; 3]; dbs.len()];
    for turn in 0..turns {
        let (first_id, first_side) = (round * rows + turn * rows / turns + 1, (round + turn) as usize);
        let ids = || first_id..first_id + rows / turns;
        for work in [0, 1, 2] {
            for side in (first_side..first_side + dbs.len()).map(|side| side % dbs.len()) {
                let rate = match work {
                    0 => items::write(&dbs[side], ids(), items::insert).await,
                    1 => items::write(&dbs[side], ids(), items::update).await,
                    _ => pgbench(&dbs[side], transactions / turns).await,
                };
                times[side][work] += rate.recip();
            }
        }
    }
    times
}

/// Three databases take turns: a bare one, one with the least that a row trigger can do, and one with a stopped source.
pub async fn triggers(rounds: i64) {
    let server = OwnServer::start("postgres");
    let mut dbs = Vec::new();
    for _ in 0..3 {
        dbs.push(prepare(&server).await.admin().await);
    }
    for table in TABLES {
        let script = format!(
            "CREATE TABLE copy_{table} (number bigserial PRIMARY KEY, LIKE {table});
             CREATE FUNCTION copy_{table}() RETURNS trigger LANGUAGE plpgsql AS $$
                BEGIN INSERT INTO copy_{table} VALUES (DEFAULT, new.*); RETURN NULL; END $$;
             CREATE TRIGGER copy AFTER INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION copy_{table}()"
        );
        dbs[1].run(&script).await;
    }
    let worker = Worker::start().await;
    worker
        .publish(&dbs[2], &TABLES.join(","), json!({"backfill": false, "connection.url": dbs[2].url_as("app")}))
        .await;
    worker.stop_connector("out").await;
    let mut times = Vec::new();
    for round in 0..rounds {
        times.push(take_turns(&dbs, round, 50_000, 2000, 5).await);
    }
    for (work, name) in WORKS.into_iter().enumerate() {
        let share =
            |of: usize, by: usize| spread(&Vec::from_iter(times.iter().map(|round| round[by][work] / round[of][work])));
        println!(
            "{name}: {} of the bare rate, and {} of that under a one-line trigger, which keeps {}",
            share(2, 0),
            share(2, 1),
            share(1, 0)
        );
    }
}
