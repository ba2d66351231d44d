//! Where a database is, and how to open a connection to it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::driver::Driver;
use crate::connector::Result;

/// One database that can be connected to, as a URL names it.
#[async_trait]
pub trait Endpoint: Send + Sync {
    /// Opens a connection, and sets every session setting that our statements rely on, whatever the server's defaults
    /// are. `timeout` is for the server's own limit on a statement.
    async fn connect(&self, purpose: ConnectionPurpose, timeout: Duration) -> Result<Box<dyn Driver>>;

    /// Listens for notifications on these channels. Returns `None` if the database has no notifications.
    async fn listen(&self, _channels: &[&str]) -> Result<Option<Notifications>> {
        Ok(None)
    }

    /// Returns where the database is, without credentials.
    fn address(&self) -> String;

    fn notes(&self) -> UrlNotes {
        UrlNotes::default()
    }

    /// Returns the file that holds the database, if the URL names one.
    fn file(&self) -> Option<String> {
        None
    }

    /// Returns the ODBC drivers and data sources that the URL names.
    fn odbc_drivers(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Returns the user that it logs in as, if one is named.
    fn user(&self) -> Option<&str> {
        None
    }
}

/// What a URL says that is not for its endpoint to act on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UrlNotes {
    /// The limit on a statement, unless `query.timeout.ms` gives one.
    pub timeout: Option<Duration>,
    /// The parameters that have no effect and weaken no connection. Each has a reason, such as "is not supported".
    pub ignored: Vec<(String, &'static str)>,
}

impl UrlNotes {
    /// Zero, which drivers take for no limit, keeps our default.
    pub fn limit_statements(&mut self, timeout: Duration) {
        self.timeout = Some(timeout.min(Duration::from_secs(86_400))).filter(|timeout| !timeout.is_zero());
    }

    /// Notes a parameter that we do not know. It fails for one that may be meant to protect the connection.
    pub fn note_unknown(&mut self, name: &str) -> Result<(), String> {
        // People copy these from the URLs of other drivers, and the right one passes them over.
        const MISPLACED: [&str; 6] = ["ssl", "ssl_mode", "sslMode", "useSSL", "requireSSL", "allowPublicKeyRetrieval"];
        if MISPLACED.contains(&name) {
            self.ignored.push((name.to_owned(), "is another driver's, and does not turn TLS on or off here"));
            return Ok(());
        }
        if may_protect(name) {
            return Err(format!(
                "the URL's parameter {name} is not supported, and the connection may be less safe without it"
            ));
        }
        self.ignored.push((name.to_owned(), "is not supported"));
        Ok(())
    }
}

/// Whether a driver's property may be meant to protect the connection.
pub fn may_protect(name: &str) -> bool {
    const WORDS: [&str; 12] =
        ["ssl", "tls", "store", "cert", "auth", "gss", "kerberos", "binding", "socks", "factory", "key", "encrypt"];
    WORDS.iter().any(|word| name.to_lowercase().contains(word))
}

/// The user and password given beside the URL. They win over the URL's.
#[derive(Clone, Copy)]
pub struct DatabaseLogin<'a> {
    pub user: Option<&'a str>,
    pub password: Option<&'a str>,
}

/// What a connection is for, which decides how long it waits for locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionPurpose {
    /// It reads the application's database, and gives way rather than make the application wait.
    Capture,
    /// Like `Capture`, but it runs a user's own queries, whose plans are left alone.
    Query,
    /// It writes to a sink's target.
    Apply,
}

/// Wakes its owner at each notification. Some may be missed, so the owner also polls.
pub struct Notifications {
    pub woken: Arc<tokio::sync::Notify>,
    pub _listening: tokio::task::JoinSet<()>,
}
