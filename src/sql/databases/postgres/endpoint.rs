//! Turns a libpq or JDBC URL into a connection that is set up for us.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Executor, Row};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::driver::{PostgresDriver, classify};
use super::setup::{pooler, settings};
use crate::connector::Result;
use crate::sql::connection::driver::Driver;
use crate::sql::connection::endpoint::{DatabaseLogin, Endpoint, UrlNotes};
use crate::sql::connection::server_url::{ReplicaUse, ServerUrl};
use crate::sql::connection::tls::{PemIdentity, TlsFiles};
use crate::sql::{ConnectionPurpose, Notifications};

/// Settings of JDBC's own machinery, which change no data and have no counterpart here.
const JDBC_TUNING: [&str; 6] =
    ["stringtype", "reWriteBatchedInserts", "prepareThreshold", "tcpKeepAlive", "defaultRowFetchSize", "loggerLevel"];

/// The servers of a URL. Of several, the first that takes writes is used.
pub struct PostgresEndpoint {
    pub url: ServerUrl,
    options: PgConnectOptions,
    pub tls_files: TlsFiles,
    /// The session settings that the URL's `currentSchema` and `options` ask for.
    chosen_settings: Vec<(String, String)>,
}

impl PostgresEndpoint {
    pub fn parse(url: &str, login: DatabaseLogin) -> Result<Self, String> {
        let mut url = ServerUrl::parse(url, 5432, login)?;
        // PgBouncer refuses a login that carries `extra_float_digits`.
        let mut options = PgConnectOptions::new_without_pgpass()
            .application_name("rowferry")
            .extra_float_digits(None)
            .disable_statement_logging();
        let mut chosen_settings = Vec::new();
        let (mut mode, mut tls_files, mut factory_verifies) = (None, TlsFiles::default(), None);
        for (name, value) in std::mem::take(&mut url.parameters) {
            let bad_value = |expected: &str| format!("the URL's {name} must be {expected}");
            let seconds = || value.parse().map(Duration::from_secs).map_err(|_| bad_value("a number of seconds"));
            match name.as_str() {
                "sslmode" => {
                    mode = Some(
                        value
                            .parse()
                            .map_err(|_| bad_value("disable, allow, prefer, require, verify-ca or verify-full"))?,
                    )
                }
                "ssl" => match value.to_ascii_lowercase().as_str() {
                    "true" | "" => mode = mode.or(Some(PgSslMode::VerifyFull)),
                    "false" => {}
                    _ => url
                        .notes
                        .ignored
                        .push((name, "is neither true nor false, and only sslmode=require insists on TLS")),
                },
                "sslfactory" => match value.strip_prefix("org.postgresql.ssl.") {
                    Some("NonValidatingFactory") => factory_verifies = Some(false),
                    Some("DefaultJavaSSLFactory") => factory_verifies = Some(true),
                    Some("LibPQFactory" | "jdbc4.LibPQFactory") => {}
                    _ => return Err(bad_value("one of the driver's own; name the authority with sslrootcert")),
                },
                "sslrootcert" => tls_files.authority = Some(value),
                "sslcert" => tls_files.certificate = Some(value),
                "sslkey" => tls_files.key = Some(value),
                "sslpassword" => tls_files.store_password = value,
                "gssEncMode" | "gssencmode" | "channelBinding" | "channel_binding" if value != "require" => {}
                "application_name" | "ApplicationName" => options = options.application_name(&value),
                "currentSchema" => chosen_settings.push(("search_path".to_owned(), value)),
                "options" => {
                    chosen_settings.extend(server_options(&value).ok_or_else(|| bad_value("-c name=value ..."))?)
                }
                "connect_timeout" | "connectTimeout" | "loginTimeout" => url.limit_connecting(seconds()?),
                "socketTimeout" => url.notes.limit_statements(seconds()?),
                "host" => url.hosts.iter_mut().for_each(|(host, _)| host.clone_from(&value)),
                "targetServerType" | "target_session_attrs" => {
                    url.replicas = match value.as_str() {
                        "primary" | "master" | "read-write" | "any" | "preferPrimary" => ReplicaUse::LastResort,
                        "preferSecondary" | "preferSlave" | "prefer-standby" => ReplicaUse::Preferred,
                        "secondary" | "slave" | "standby" | "read-only" => ReplicaUse::Only,
                        _ => return Err(bad_value("primary, preferSecondary, secondary or any")),
                    }
                }
                "dbname" | "port" | "PGDBNAME" | "PGHOST" | "PGPORT" => {
                    return Err(format!("give the URL's {name} in its usual place, as in postgresql://host:5432/shop"));
                }
                _ if JDBC_TUNING.contains(&name.as_str()) => {}
                _ => url.notes.note_unknown(&name)?,
            }
        }
        options = match mode {
            Some(PgSslMode::Require | PgSslMode::VerifyCa | PgSslMode::VerifyFull)
                if factory_verifies == Some(false) =>
            {
                options.ssl_mode(PgSslMode::Require)
            }
            None | Some(PgSslMode::Allow | PgSslMode::Prefer | PgSslMode::Require)
                if factory_verifies == Some(true) =>
            {
                options.ssl_mode(PgSslMode::VerifyCa)
            }
            // As in libpq: whoever names a root certificate expects it to be checked.
            Some(PgSslMode::Require) if tls_files.authority.is_some() => options.ssl_mode(PgSslMode::VerifyCa),
            // The driver's `allow` never tries TLS, so it fails where the server insists.
            Some(PgSslMode::Allow) => options.ssl_mode(PgSslMode::Prefer),
            Some(mode) => options.ssl_mode(mode),
            None => options,
        };
        options = url.user.iter().fold(options, |options, user| options.username(user));
        options = url.password.iter().fold(options, |options, password| options.password(password));
        options = url.database.iter().fold(options, |options, database| options.database(database));
        if matches!(mode, Some(PgSslMode::Disable)) {
            tls_files = TlsFiles::default();
        }
        Ok(Self { url, options, tls_files, chosen_settings })
    }

    fn options_for(
        &self,
        host: &str,
        port: u16,
        authority: Option<Vec<u8>>,
        identity: Option<PemIdentity>,
    ) -> PgConnectOptions {
        let options =
            authority.into_iter().fold(self.options.clone().port(port), PgConnectOptions::ssl_root_cert_from_pem);
        let options = identity.into_iter().fold(options, |options, (chain, key)| {
            options.ssl_client_cert_from_pem(chain).ssl_client_key_from_pem(key)
        });
        if host.starts_with('/') { options.socket(host) } else { options.host(host) }
    }

    /// Connects to one host, and also returns the options that did it, and whether the session takes writes.
    async fn connect_to(&self, host: &str, port: u16) -> Result<((PostgresDriver, PgConnectOptions), bool)> {
        let connect = |authority, identity| async move {
            let options = self.options_for(host, port, authority, identity);
            Ok((options.connect().await?, options))
        };
        let (mut connection, options) = self.tls_files.connect(connect).await?.map_err(classify)?;
        pooler::require_own_session(&mut connection, &options).await?;
        let mut driver = PostgresDriver { connection, text_reader: None, marks_log: false };
        settings::apply_chosen(&mut driver, &self.chosen_settings).await?;
        let query = "SELECT NOT pg_is_in_recovery() AND current_setting('default_transaction_read_only') = 'off'";
        let row = sqlx::raw_sql(query).fetch_one(&mut driver.connection).await.map_err(classify)?;
        Ok(((driver, options), row.try_get(0).map_err(classify)?))
    }

    pub async fn choose_host(&self, purpose: ConnectionPurpose) -> Result<(PostgresDriver, PgConnectOptions)> {
        let connect = |host, port| self.connect_to(host, port);
        let refusal = "the server takes no writes, because it is a standby or default_transaction_read_only is on";
        self.url.first_to_take_writes(purpose, refusal, connect).await
    }
}

fn server_options(text: &str) -> Option<Vec<(String, String)>> {
    let words = text.split_whitespace().filter(|word| *word != "-c");
    let pairs = words.map(|word| word.trim_start_matches("--").trim_start_matches("-c").split_once('='));
    // As on the server's command line, a dash in a name stands for an underscore.
    pairs.map(|pair| pair.map(|(name, value)| (name.replace('-', "_"), value.to_owned()))).collect()
}

#[async_trait]
impl Endpoint for PostgresEndpoint {
    async fn connect(&self, purpose: ConnectionPurpose, timeout: Duration) -> Result<Box<dyn Driver>> {
        let (mut driver, _) = self.choose_host(purpose).await?;
        settings::pin(&mut driver, &self.chosen_settings, purpose, timeout).await?;
        Ok(Box::new(driver))
    }

    async fn listen(&self, channels: &[&str]) -> Result<Option<Notifications>> {
        let (_, primary) = self.choose_host(ConnectionPurpose::Capture).await?;
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .max_lifetime(None)
            .idle_timeout(None)
            .after_connect(|connection, _| {
                Box::pin(async { connection.execute("SET idle_session_timeout = 0").await.map(drop) })
            })
            .connect_lazy_with(primary);
        let mut listener = PgListener::connect_with(&pool).await.map_err(classify)?;
        listener.listen_all(channels.iter().copied()).await.map_err(classify)?;
        let (woken, mut listening) = (Arc::new(Notify::new()), JoinSet::new());
        let wake = woken.clone();
        listening.spawn(async move {
            loop {
                // The listener reconnects by itself. What was missed meanwhile is found by the poll that this starts.
                if listener.try_recv().await.is_err() {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                wake.notify_one();
            }
        });
        Ok(Some(Notifications { woken, _listening: listening }))
    }

    fn notes(&self) -> UrlNotes {
        self.url.notes.clone()
    }

    fn user(&self) -> Option<&str> {
        self.url.user.as_deref()
    }

    fn address(&self) -> String {
        self.url.address()
    }
}
