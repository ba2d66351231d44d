use std::sync::Arc;
use std::time::Duration;

use super::dialect::{Endpoint, Login};
use super::session::within;
use super::{Alerts, Dialect, Purpose, Session, mysql, postgres, sqlite};
use crate::config::{Reader, Secret, Settings, settings};
use crate::connector::Result;

const SUPPORTED: &str = "postgresql://user@host/database, mysql://user@host/database or sqlite:path/to/file.db";

settings! {
    pub struct ConnectionSettings {
        /// The database, as a native or JDBC URL.
        "connection.url" url: Secret,
        /// The user, if not the URL's.
        "connection.user" user: Option<String> = "",
        /// The password, if not the URL's.
        "connection.password" password: Option<Secret> = "",
        /// The longest that one statement may take. After that the task connects again and retries.
        "query.timeout.ms" timeout: Duration = "60000",
    }
}

/// A database that a connector's settings name.
#[derive(Clone)]
pub struct Database {
    pub dialect: &'static dyn Dialect,
    endpoint: Arc<dyn Endpoint>,
    timeout: Duration,
}

impl Database {
    pub fn read(reader: &mut Reader) -> Option<Self> {
        let ConnectionSettings { url, user, password, timeout } = ConnectionSettings::read(reader)?;
        if timeout.is_zero() {
            reader.refuse("query.timeout.ms", "this must be at least 1");
        }
        let login = Login { user: user.as_deref(), password: password.as_ref().map(Secret::expose) };
        let opened = Self::open(url.expose().trim(), login, timeout).and_then(|database| {
            let file = (database.dialect.name() == sqlite::Sqlite.name()).then(|| database.endpoint.address());
            file.map_or(Ok(()), |file| reader.check_path(file.as_ref())).map(|()| database)
        });
        opened.map_err(|message| reader.refuse("connection.url", message)).ok()
    }

    fn open(url: &str, login: Login, timeout: Duration) -> Result<Self, String> {
        let url = url.strip_prefix("jdbc:").unwrap_or(url);
        let dialect = dialect_of(url)?;
        Ok(Self { dialect, endpoint: dialect.endpoint(url, login)?, timeout })
    }

    pub async fn listen(&self, channels: &[&str]) -> Result<Option<Alerts>> {
        within(self.timeout, self.endpoint.listen(channels)).await
    }

    pub async fn connect(&self, purpose: Purpose) -> Result<Session> {
        let driver = within(self.timeout, self.endpoint.connect(purpose, self.timeout)).await;
        let driver =
            driver.map_err(|error| error.context(format_args!("cannot connect to {}", self.endpoint.address())))?;
        Ok(Session::new(self.dialect, driver, self.timeout))
    }
}

fn dialect_of(url: &str) -> Result<&'static dyn Dialect, String> {
    let unsupported = match url.split(':').next().unwrap_or_default().to_ascii_lowercase().as_str() {
        "postgresql" | "postgres" => return Ok(&postgres::Postgres),
        "sqlite" => return Ok(&sqlite::Sqlite),
        "mysql" | "mysql+srv" | "mariadb" => return Ok(&mysql::MySql),
        "oracle" => "Oracle",
        "sqlserver" | "mssql" | "jtds" => "SQL Server",
        "db2" | "as400" => "Db2",
        _ => return Err(format!("this is not the URL of a supported database; use {SUPPORTED}")),
    };
    Err(format!("rowferry does not support {unsupported}; use {SUPPORTED}"))
}
