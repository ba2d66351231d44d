//! A source database as it is run in production: on a server of its own, with a DBA, standbys and backups. The
//! connector has exactly the documented rights, and the application is a plain account.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{Db, Kind, OwnServer, unique_name, until};

const DATABASE: &str = "shop";

pub struct Production {
    pub kind: Kind,
    /// The superuser's session.
    pub dba: Db,
    /// SQLite has none.
    server: Option<OwnServer>,
    /// For backups, and for SQLite's file.
    folder: TempDir,
}

impl Production {
    /// The accounts get their rights on the tables that `script` creates.
    pub async fn start(kind: Kind, script: &str) -> Self {
        Self::start_on(kind, Self::prepare_server(kind), script).await
    }

    pub fn prepare_server(kind: Kind) -> Option<OwnServer> {
        match kind {
            Kind::Postgres => Some(OwnServer::prepare("postgres", "logical")),
            Kind::MySql => Some(OwnServer::prepare("mysql", "binlog")),
            Kind::Sqlite => None,
        }
    }

    pub async fn start_on(kind: Kind, server: Option<OwnServer>, script: &str) -> Self {
        let this = Self::empty(kind, server).await;
        this.dba.run("CREATE TABLE heartbeat (mark varchar(20) PRIMARY KEY)").await;
        this.dba.run(script).await;
        this.grant_rights().await;
        this
    }

    /// A server with the accounts, and a database with no tables.
    pub async fn empty(kind: Kind, server: Option<OwnServer>) -> Self {
        if let Some(server) = &server {
            server.resume_async().await;
            let session = connect(kind, &server_url(kind, server, "app", kind.service())).await;
            session.run(&format!("CREATE DATABASE {DATABASE}")).await;
            let password = if kind == Kind::Postgres { "PASSWORD" } else { "IDENTIFIED BY" };
            for account in ["connector", "writer", "colleague"] {
                session.run(&format!("CREATE USER {account} {password} 'secret'")).await;
            }
        }
        Self::open(kind, server).await
    }

    /// Connects to a server that runs and has the database.
    pub async fn open(kind: Kind, server: Option<OwnServer>) -> Self {
        let folder = TempDir::new().unwrap();
        let url = if let Some(server) = &server {
            server_url(kind, server, "app", DATABASE)
        } else {
            let file = folder.path().join("shop.db");
            std::fs::write(&file, "").unwrap();
            format!("sqlite:{}", file.display())
        };
        Self { kind, dba: connect(kind, &url).await, server, folder }
    }

    async fn grant_rights(&self) {
        match self.kind {
            Kind::Postgres => {
                let grants = "GRANT USAGE, CREATE ON SCHEMA public TO connector;
                    GRANT SELECT, TRIGGER, UPDATE ON ALL TABLES IN SCHEMA public TO connector;
                    GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO writer;
                    GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO writer";
                self.dba.run(grants).await;
            }
            Kind::MySql => {
                let rights = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, TRIGGER, LOCK TABLES, DROP";
                self.dba.run(&format!("GRANT {rights} ON {DATABASE}.* TO connector")).await;
                self.dba.run("GRANT PROCESS ON *.* TO connector").await;
                for table in self.dba.rows("SHOW TABLES").await {
                    self.dba.run(&format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO writer")).await;
                }
            }
            Kind::Sqlite => {}
        }
    }

    /// On PostgreSQL it makes its own publication, for which it must be a member of the tables' owner.
    pub async fn let_connector_read_log(&self) {
        let rights = match self.kind {
            Kind::Postgres => "ALTER ROLE connector REPLICATION; GRANT app, colleague TO connector",
            _ => "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO connector",
        };
        self.dba.run(rights).await;
    }

    pub fn server(&self) -> &OwnServer {
        self.server.as_ref().expect("SQLite has no server")
    }

    fn url(&self, account: &str) -> String {
        match &self.server {
            Some(server) => server_url(self.kind, server, &format!("{account}:secret"), DATABASE),
            None => self.dba.url.clone(),
        }
    }

    pub fn connector_url(&self) -> String {
        self.url("connector")
    }

    /// A new session of the application.
    pub async fn writer(&self) -> Db {
        connect(self.kind, &self.url("writer")).await
    }

    pub async fn reconnect(&mut self) {
        self.dba = connect(self.kind, &self.dba.url).await;
    }

    /// A standby or replica that has caught up, and goes on following.
    pub async fn standby(&self) -> Self {
        let (server, port) = (Self::prepare_server(self.kind).unwrap(), self.server().port());
        if self.kind == Kind::Postgres {
            server.act("standby", &port.to_string()).await;
        }
        server.resume_async().await;
        if self.kind == Kind::MySql {
            // The replica starts empty, and applies the binary log from its beginning.
            let session = connect(self.kind, &server_url(self.kind, &server, "app", "mysql")).await;
            let follow = if session.rows("SELECT version()").await[0].contains("MariaDB") {
                format!(
                    "MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'app', MASTER_USE_GTID = no"
                )
            } else {
                format!("REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'app'")
            };
            session.run(&format!("CHANGE {follow}; START REPLICA")).await;
        }
        let standby = Self::open(self.kind, Some(server)).await;
        self.until_replicated_to(&standby).await;
        standby
    }

    /// Waits until `standby` has all that was committed before this call.
    pub async fn until_replicated_to(&self, standby: &Self) {
        let mark = unique_name();
        self.dba.run(&format!("INSERT INTO heartbeat VALUES ('{mark}')")).await;
        standby.dba.until_rows(&format!("SELECT mark FROM heartbeat WHERE mark = '{mark}'"), &[&mark]).await;
    }

    /// Gives a PostgreSQL standby a copy of a slot as it is now. Before version 17, that takes a copy of the slot's file.
    pub async fn copy_slot_to(&self, standby: &mut Self, slot: &str) {
        self.dba.run("CHECKPOINT").await;
        self.until_replicated_to(standby).await;
        if self.dba.number("SHOW server_version_num").await < 170_000 {
            let [from, to] = [self, standby].map(|one| one.server().data().join("pg_replslot"));
            standby.server().stop();
            assert!(Command::new("cp").arg("-a").arg(from.join(slot)).arg(to).status().unwrap().success());
            standby.server().resume_async().await;
            return standby.reconnect().await;
        }
        let (link, port) = (format!("standby_{}", standby.server().port()), self.server().port());
        self.dba.run(&format!("SELECT pg_create_physical_replication_slot('{link}')")).await;
        for setting in [
            format!("primary_conninfo = 'host=127.0.0.1 port={port} user=app dbname={DATABASE}'"),
            format!("primary_slot_name = '{link}'"),
            "hot_standby_feedback = on".to_owned(),
        ] {
            standby.dba.run(&format!("ALTER SYSTEM SET {setting}")).await;
        }
        standby.dba.run("SELECT pg_reload_conf()").await;
        self.dba
            .until_rows(&format!("SELECT active FROM pg_replication_slots WHERE slot_name = '{link}'"), &["t"])
            .await;
        // The standby keeps no copy until the slot has passed the last transaction, which takes a reader.
        let advance = format!(
            "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots
             WHERE slot_name = '{slot}' AND NOT active"
        );
        let synchronize = async || {
            self.dba.run("SELECT pg_log_standby_snapshot()").await;
            self.dba.run(&advance).await;
            standby.dba.run("SELECT pg_sync_replication_slots()").await;
            standby.dba.rows("SELECT slot_name FROM pg_replication_slots").await
        };
        until("the slot's copy", synchronize, |slots| slots == &[slot]).await;
    }

    /// This standby receives nothing more.
    pub async fn stop_following(&self) {
        if self.kind == Kind::Postgres {
            self.dba.run("ALTER SYSTEM SET primary_conninfo = ''").await;
            self.dba.run("SELECT pg_reload_conf()").await;
            self.dba.until_rows("SELECT count(*) FROM pg_stat_wal_receiver", &["0"]).await;
        } else {
            self.dba.run("STOP REPLICA").await;
        }
    }

    /// This server crashes, and `standby` is promoted in its place, at its own address.
    pub async fn fail_over_to(&mut self, standby: Self) {
        if self.kind == Kind::MySql {
            standby.dba.run("STOP REPLICA; RESET REPLICA ALL").await;
        }
        self.server().stop();
        if self.kind == Kind::Postgres {
            assert_eq!(standby.dba.rows("SELECT pg_promote()").await, ["t"]);
        }
        *self = standby;
    }

    pub fn backup_file(&self) -> PathBuf {
        self.folder.path().join("backup")
    }

    fn sqlite_file(&self) -> &str {
        self.dba.url.strip_prefix("sqlite:").unwrap()
    }

    /// A dump, or a copy of SQLite's file. It replaces the last one.
    pub async fn back_up(&self) {
        let file = self.backup_file();
        if let Some(server) = &self.server {
            server.dump(DATABASE, &[], &file).await;
        } else {
            std::fs::write(&file, "").unwrap();
            self.dba.run(&format!("VACUUM INTO '{}'", file.display())).await;
        }
    }

    /// Replaces the database with its backup, under the same name. Nothing else may be using it.
    pub async fn restore(&mut self) {
        if let Some(server) = &self.server {
            let session = connect(self.kind, &server_url(self.kind, server, "app", self.kind.service())).await;
            let force = if self.kind == Kind::Postgres { "WITH (FORCE)" } else { "" };
            session.run(&format!("DROP DATABASE {DATABASE} {force}")).await;
            session.run(&format!("CREATE DATABASE {DATABASE}")).await;
            server.load(DATABASE, &self.backup_file()).await;
        } else {
            std::fs::copy(self.backup_file(), self.sqlite_file()).unwrap();
        }
        self.reconnect().await;
    }

    /// Renames SQLite's backup over its file, which others may have open.
    pub async fn rename_backup_over_file(&mut self) {
        // The journal of a transaction in the old file would be rolled back into the new one.
        self.dba.run("BEGIN EXCLUSIVE").await;
        std::fs::rename(self.backup_file(), self.sqlite_file()).unwrap();
        self.dba.run("ROLLBACK").await;
        self.reconnect().await;
    }
}

fn server_url(kind: Kind, server: &OwnServer, account: &str, database: &str) -> String {
    format!("{}://{account}@{}/{database}", kind.service(), server.address())
}

/// Waits for a server that is still starting. A statement that is kept from its locks fails, so that no test hangs.
async fn connect(kind: Kind, url: &str) -> Db {
    let session = std::cell::Cell::new(None);
    let attempt = async || Db::try_connect(kind, url).await.map(|db| session.set(Some(db)));
    drop(until(&format!("a session at {url}"), attempt, Result::is_ok).await);
    let session = session.into_inner().unwrap();
    let settings = match kind {
        Kind::Postgres => "SET lock_timeout = '20s'",
        // With gap locks, the tests' own sessions would deadlock each other.
        Kind::MySql => {
            "SET lock_wait_timeout = 20, innodb_lock_wait_timeout = 20; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
        }
        Kind::Sqlite => "PRAGMA busy_timeout = 20000; PRAGMA synchronous = OFF",
    };
    session.run(settings).await;
    session
}
