//! Databases, reached without any of the product's code. Every value is read as the database's own text.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, Connection as _, MySqlConnection, PgConnection, Row, SqliteConnection};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::{server, unique_name, until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Postgres,
    /// MariaDB, unless `scripts/test` was told otherwise.
    MySql,
    Sqlite,
}

impl Kind {
    /// The script under `scripts/services` that starts such a server.
    pub fn service(self) -> &'static str {
        if self == Self::MySql { "mysql" } else { "postgres" }
    }
}

enum Connection {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

/// One session on a database that only one test uses.
pub struct Db {
    pub kind: Kind,
    pub url: String,
    connection: Mutex<Connection>,
    folder: Option<Arc<TempDir>>,
}

impl Db {
    pub async fn new(kind: Kind, script: &str) -> Self {
        match kind {
            Kind::Postgres | Kind::MySql => {
                Self::on_server(kind, &server(&kind.service().to_uppercase()), script).await
            }
            Kind::Sqlite => {
                let folder = TempDir::new().unwrap();
                let url = format!("sqlite:{}/test.db", folder.path().display());
                std::fs::write(folder.path().join("test.db"), "").unwrap();
                let db = Self { folder: Some(Arc::new(folder)), ..Self::connect(kind, &url).await };
                db.run(script).await;
                db
            }
        }
    }

    pub async fn on_server(kind: Kind, address: &str, script: &str) -> Self {
        Self::named(kind, address, &unique_name(), script).await
    }

    pub async fn named(kind: Kind, address: &str, name: &str, script: &str) -> Self {
        let url = |database: &str| format!("{}://app@{address}/{database}", kind.service());
        Self::connect(kind, &url(kind.service())).await.run(&format!("CREATE DATABASE {name}")).await;
        let db = Self::connect(kind, &url(name)).await;
        db.run(script).await;
        db
    }

    async fn connect(kind: Kind, url: &str) -> Self {
        Self::try_connect(kind, url).await.unwrap()
    }

    pub async fn try_connect(kind: Kind, url: &str) -> Result<Self, String> {
        let connection = match kind {
            Kind::Postgres => PgConnection::connect(url).await.map(Connection::Postgres),
            Kind::MySql => MySqlConnection::connect(url).await.map(Connection::MySql),
            Kind::Sqlite => SqliteConnection::connect(url).await.map(Connection::Sqlite),
        };
        let connection = connection.map_err(|error| error.to_string())?;
        let db = Self { kind, url: url.to_owned(), connection: Mutex::new(connection), folder: None };
        if kind == Kind::MySql {
            // So that one text serves all three databases.
            db.try_rows("SET sql_mode = 'STRICT_ALL_TABLES,ANSI_QUOTES,NO_BACKSLASH_ESCAPES' /*M!, max_recursive_iterations = 1000000 */ /*!80003, cte_max_recursion_depth = 1000000 */").await?;
        }
        Ok(db)
    }

    pub async fn another_session(&self) -> Self {
        Self { folder: self.folder.clone(), ..Self::connect(self.kind, &self.url).await }
    }

    /// The server's `host:port`.
    pub fn address(&self) -> &str {
        self.url.split(['@', '/']).nth(3).unwrap()
    }

    /// Each row as its values with `|` between them.
    pub async fn try_rows(&self, sql: &str) -> Result<Vec<String>, String> {
        macro_rules! read {
            ($connection:expr) => {{
                let rows = sqlx::raw_sql(AssertSqlSafe(sql))
                    .fetch_all($connection)
                    .await
                    .map_err(|error| error.to_string())?;
                let text = |value: Option<String>| value.unwrap_or_else(|| "NULL".to_owned());
                rows.iter()
                    .map(|row| (0..row.len()).map(|index| text(row.get_unchecked(index))).collect::<Vec<_>>().join("|"))
                    .collect()
            }};
        }
        Ok(match &mut *self.connection.lock().await {
            Connection::Postgres(connection) => read!(connection),
            Connection::MySql(connection) => read!(connection),
            Connection::Sqlite(connection) => {
                // The driver panics on a `SELECT *` whose table gains a column after it is prepared.
                connection.clear_cached_statements().await.unwrap();
                let (hold, release) =
                    if sql.starts_with("SELECT *") { ("SAVEPOINT look;", "RELEASE look") } else { ("", "") };
                let rows = async {
                    let reload = AssertSqlSafe(format!("{hold} SELECT count(*) FROM sqlite_schema"));
                    sqlx::raw_sql(reload).execute(&mut *connection).await.map_err(|error| error.to_string())?;
                    Ok::<_, String>(read!(&mut *connection))
                }
                .await;
                if !release.is_empty() {
                    sqlx::raw_sql(release).execute(&mut *connection).await.map_err(|error| error.to_string())?;
                }
                rows?
            }
        })
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).await.unwrap_or_else(|error| panic!("{error} in: {sql:.500}"))
    }

    pub async fn run(&self, sql: &str) {
        if !sql.is_empty() {
            self.rows(sql).await;
        }
    }

    pub async fn affected(&self, sql: &str) -> u64 {
        self.try_affected(sql).await.unwrap()
    }

    pub async fn try_affected(&self, sql: &str) -> Result<u64, String> {
        let statement = sqlx::raw_sql(AssertSqlSafe(sql));
        let affected = match &mut *self.connection.lock().await {
            Connection::Postgres(connection) => statement.execute(connection).await.map(|done| done.rows_affected()),
            Connection::MySql(connection) => statement.execute(connection).await.map(|done| done.rows_affected()),
            Connection::Sqlite(connection) => statement.execute(connection).await.map(|done| done.rows_affected()),
        };
        affected.map_err(|error| error.to_string())
    }

    pub async fn number(&self, sql: &str) -> i64 {
        self.rows(sql).await[0].parse().unwrap()
    }

    /// The table may not exist yet.
    pub async fn until_rows(&self, sql: &str, expected: &[impl AsRef<str>]) {
        let expected: Vec<&str> = expected.iter().map(AsRef::as_ref).collect();
        let what = format!("{sql} to give {:.2000}", format!("{expected:?}"));
        drop(
            until(&what, async || self.try_rows(sql).await, |seen| seen.as_ref().is_ok_and(|rows| *rows == expected))
                .await,
        );
    }

    pub async fn until_same_as(&self, source: &Self, sql: &str) {
        self.until_rows(sql, &source.rows(sql).await).await;
    }

    pub async fn dead_letters(&self) -> Vec<String> {
        self.rows("SELECT adb_error_text FROM rowferry_exceptions ORDER BY kafka_partition, kafka_offset").await
    }

    /// Makes every `event` (INSERT, UPDATE or DELETE) on `table` fail.
    pub async fn forbid(&self, event: &str, table: &str) {
        self.forbid_when(event, table, "1 = 1").await;
    }

    pub async fn forbid_when(&self, event: &str, table: &str, condition: &str) {
        let trigger = format!("CREATE TRIGGER no_{event}_{table} BEFORE {event} ON {table} FOR EACH ROW");
        self.run(&match self.kind {
            Kind::Postgres => format!(
                "CREATE OR REPLACE FUNCTION forbid() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'forbidden'; END $$;
                 {trigger} WHEN ({condition}) EXECUTE FUNCTION forbid()"
            ),
            Kind::MySql => format!("{trigger} IF {condition} THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'forbidden'; END IF"),
Kind::Sqlite => format!("{trigger} WHEN {condition} BEGIN SELECT RAISE(ABORT, 'forbidden'); END"),
        })
        .await;
    }

    pub async fn allow(&self, event: &str, table: &str) {
        self.run(&format!(
            "DROP TRIGGER no_{event}_{table} {}",
            if self.kind == Kind::Postgres { format!("ON {table}") } else { String::new() }
        ))
        .await;
    }

    /// An expression for a column's bytes in lower-case hex.
    pub fn hex(&self, column: &str) -> String {
        if self.kind == Kind::Postgres {
            format!("encode({column}, 'hex')")
        } else {
            format!("CASE WHEN {column} IS NOT NULL THEN lower(hex({column})) END")
        }
    }

    /// A table `numbers` with one column `n`, from 1 to `count`.
    pub fn numbers(&self, count: usize) -> String {
        format!(
            "(WITH RECURSIVE counted(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < {count}) SELECT n FROM counted) AS numbers"
        )
    }
}
