//! From a libpq or JDBC URL to a connection that is set up for us.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Row};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::driver::{PostgresDriver, classify};
use crate::connector::{Fault, Result};
use crate::sql::dialect::{Endpoint, Login};
use crate::sql::server_url::ServerUrl;
use crate::sql::session::Driver;
use crate::sql::{Alerts, Purpose};

/// Below the default `deadlock_timeout`, so that in a deadlock with the application it is we who give way.
pub const SHORT_LOCK_WAIT_MS: u32 = 500;

/// Settings of JDBC's own machinery, which change no data and have no counterpart here.
const JDBC_TUNING: [&str; 6] =
    ["stringtype", "reWriteBatchedInserts", "prepareThreshold", "tcpKeepAlive", "defaultRowFetchSize", "loggerLevel"];

/// The servers of a URL. Of several, the first that takes writes is used.
pub struct Servers {
    url: ServerUrl,
    options: PgConnectOptions,
}

impl Servers {
    pub fn parse(url: &str, login: Login) -> Result<Self, String> {
        let mut url = ServerUrl::parse(url, 5432, login)?;
        let mut options =
            PgConnectOptions::new_without_pgpass().application_name("rowferry").disable_statement_logging();
        let (mut mode, mut has_root_certificate) = (None, false);
        for (name, value) in std::mem::take(&mut url.parameters) {
            let bad_value = |expected: &str| format!("the URL's {name} must be {expected}");
            match name.as_str() {
                "sslmode" => {
                    mode = Some(
                        value
                            .parse()
                            .map_err(|_| bad_value("disable, allow, prefer, require, verify-ca or verify-full"))?,
                    )
                }
                "ssl" if value.parse().map_err(|_| bad_value("true or false"))? => {
                    mode = mode.or(Some(PgSslMode::VerifyFull))
                }
                "ssl" => {}
                "sslrootcert" => (options, has_root_certificate) = (options.ssl_root_cert(&value), true),
                "sslcert" => options = options.ssl_client_cert(&value),
                "sslkey" => options = options.ssl_client_key(&value),
                "application_name" | "ApplicationName" => options = options.application_name(&value),
                "currentSchema" => options = options.options([("search_path", &value)]),
                "options" => {
                    options = options.options(server_options(&value).ok_or_else(|| bad_value("-c name=value ..."))?)
                }
                "connect_timeout" | "connectTimeout" => url.limit_connecting(
                    value.parse().map(Duration::from_secs).map_err(|_| bad_value("a number of seconds"))?,
                ),
                "host" => url.hosts.iter_mut().for_each(|(host, _)| host.clone_from(&value)),
                "targetServerType" | "target_session_attrs"
                    if ["primary", "master", "read-write", "any"].contains(&value.as_str()) => {}
                "targetServerType" | "target_session_attrs" => return Err(bad_value("primary, since rowferry writes")),
                "socketTimeout" => return Err("remove socketTimeout from the URL, and set query.timeout.ms".to_owned()),
                _ if JDBC_TUNING.contains(&name.as_str()) => {}
                _ => return Err(format!("the URL's parameter {name} is not supported; remove it")),
            }
        }
        options = match mode {
            // As in libpq: whoever names a root certificate expects it to be checked.
            Some(PgSslMode::Require) if has_root_certificate => options.ssl_mode(PgSslMode::VerifyCa),
            // The driver's `allow` never tries TLS, so it fails where the server insists.
            Some(PgSslMode::Allow) => options.ssl_mode(PgSslMode::Prefer),
            Some(mode) => options.ssl_mode(mode),
            None => options,
        };
        options = url.user.iter().fold(options, |options, user| options.username(user));
        options = url.password.iter().fold(options, |options, password| options.password(password));
        options = url.database.iter().fold(options, |options, database| options.database(database));
        Ok(Self { url, options })
    }

    fn options_for(&self, host: &str, port: u16) -> PgConnectOptions {
        let options = self.options.clone().port(port);
        if host.starts_with('/') { options.socket(host) } else { options.host(host) }
    }

    async fn connect_to(&self, host: &str, port: u16) -> Result<PostgresDriver> {
        let mut connection = self.options_for(host, port).connect().await.map_err(classify)?;
        let standby = sqlx::query("SELECT pg_is_in_recovery()").fetch_one(&mut connection).await.map_err(classify)?;
        if standby.try_get(0).map_err(classify)? {
            return Err(Fault::Unavailable.error("the server is a standby, and takes no writes"));
        }
        Ok(PostgresDriver(connection))
    }
}

fn server_options(text: &str) -> Option<Vec<(&str, &str)>> {
    let words = text.split_whitespace().filter(|word| *word != "-c");
    words.map(|word| word.trim_start_matches("--").trim_start_matches("-c").split_once('=')).collect()
}

#[async_trait]
impl Endpoint for Servers {
    async fn connect(&self, purpose: Purpose, timeout: Duration) -> Result<Box<dyn Driver>> {
        let mut driver = self.url.first_to_answer(|host, port| self.connect_to(host, port)).await?;
        driver.script(&session_settings(purpose, timeout)).await?;
        Ok(Box::new(driver))
    }

    async fn listen(&self, channels: &[&str]) -> Result<Option<Alerts>> {
        let primary = self
            .url
            .first_to_answer(|host, port| async move {
                self.connect_to(host, port).await.map(|_| self.options_for(host, port))
            })
            .await?;
        let pool =
            PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None).connect_lazy_with(primary);
        let mut listener = PgListener::connect_with(&pool).await.map_err(classify)?;
        listener.listen_all(channels.iter().copied()).await.map_err(classify)?;
        let (woken, mut listening) = (Arc::new(Notify::new()), JoinSet::new());
        let wake = woken.clone();
        listening.spawn(async move {
            loop {
                // It connects again by itself. What was missed meanwhile is found by the poll that this starts.
                if listener.try_recv().await.is_err() {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                wake.notify_one();
            }
        });
        Ok(Some(Alerts { woken, _listening: listening }))
    }

    fn user(&self) -> Option<&str> {
        self.url.user.as_deref()
    }

    fn address(&self) -> String {
        self.url.address()
    }
}

fn session_settings(purpose: Purpose, timeout: Duration) -> String {
    let timeout_ms = timeout.as_millis().min(i32::MAX as u128);
    let text_forms: String =
        super::literal::TEXT_FORM_SETTINGS.iter().map(|setting| format!("SET {setting}; ")).collect();
    let for_purpose = match purpose {
        // The statistics of a queue are always stale, and a policy that hides rows must fail instead.
        Purpose::Capture => format!(
            "SET lock_timeout = {SHORT_LOCK_WAIT_MS}; SET enable_seqscan = off; SET enable_bitmapscan = off; SET row_security = off;"
        ),
        Purpose::Query => format!("SET lock_timeout = {SHORT_LOCK_WAIT_MS};"),
        Purpose::Apply => format!("SET {} = 'on';", super::trigger::APPLYING),
    };
    // The idle limit frees the locks of a frozen worker. A commit that a crash could undo would repeat rows.
    format!(
        "{text_forms}{for_purpose} SET jit = off; SET client_min_messages = error; SET standard_conforming_strings = on; \
         SET statement_timeout = {timeout_ms}; SET idle_in_transaction_session_timeout = 10000; \
         SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'"
    )
}
