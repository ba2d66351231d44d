//! Turns a native or JDBC URL of SQL Server into a connection that is set up for us.

use std::time::Duration;

use async_trait::async_trait;
use tiberius::{AuthMethod, Client, Config, EncryptionLevel, SqlBrowser};
use tokio::net::TcpStream;
use tokio_util::compat::TokioAsyncWriteCompatExt;

use super::APPLYING;
use super::Connection;
use super::driver::SqlServerDriver;
use super::errors::classify;
use crate::config::attributes;
use crate::connector::Result;
use crate::sql::connection::driver::{BoundStatement, Driver, Rows};
use crate::sql::connection::endpoint::{ConnectionPurpose, DatabaseLogin, Endpoint, UrlNotes};
use crate::sql::connection::server_url::ServerUrl;
use crate::sql::connection::tls::TlsFiles;

const DEFAULT_PORT: u16 = 1433;
const BROWSER_PORT: u16 = 1434;

/// Settings of JDBC's own machinery, in lower case, which change no data and have no counterpart here.
const JDBC_TUNING: &[&str] = &[
    "disablestatementpooling",
    "lastupdatecount",
    "packetsize",
    "responsebuffering",
    "selectmethod",
    "sendstringparametersasunicode",
    "sendtimeasdatetime",
    "statementpoolingcachesize",
    "usebulkcopyforbatchinsert",
    "workstationid",
    "xopenstates",
];

/// These fix all that changes what our statements do, whatever the server or the login has as a default. Errors are
/// told apart by their English text.
const PINNED: &str = "SET LANGUAGE us_english; SET DATEFORMAT ymd; SET QUOTED_IDENTIFIER ON; SET ANSI_NULLS ON; \
    SET ANSI_PADDING ON; SET ANSI_WARNINGS ON; SET ANSI_NULL_DFLT_ON ON; SET ARITHABORT ON; SET CONCAT_NULL_YIELDS_NULL ON; \
    SET NUMERIC_ROUNDABORT OFF; SET XACT_ABORT OFF; SET IMPLICIT_TRANSACTIONS OFF; SET NOCOUNT ON; SET TEXTSIZE 2147483647; \
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED";

/// How long a source waits for a lock. The application's writes queue behind its DDL for as long.
const SOURCE_LOCK_WAIT: Duration = Duration::from_secs(1);

/// The servers of a URL. Of several, the first that takes writes is used.
pub struct SqlServerEndpoint {
    url: ServerUrl,
    config: Config,
    /// A named instance, whose port the SQL Server Browser tells unless the URL has one.
    instance: Option<String>,
    has_port: bool,
    tls_files: TlsFiles,
}

impl SqlServerEndpoint {
    pub fn parse(text: &str, login: DatabaseLogin) -> Result<Self, String> {
        // JDBC's form has attributes where the native one has a path.
        let is_jdbc = |(front, _): &(&str, &str)| !front.contains('?') && front.matches('/').count() == 2;
        let (front, more) = text.split_once(';').filter(is_jdbc).unwrap_or((text, ""));
        let mut url = ServerUrl::parse(front, 0, DatabaseLogin { user: None, password: None })?;
        let mut parameters = std::mem::take(&mut url.parameters);
        parameters.extend(attributes::parse(more)?.into_iter().map(|(name, value)| (name.to_owned(), value)));

        let (mut config, mut instance) = (Config::new(), None);
        config.application_name("rowferry");
        // The session puts its own deadline on every call.
        config.handshake_timeout(None);
        config.command_timeout(None);
        let (mut encryption, mut trusts_any, mut tls_files) = (EncryptionLevel::Required, false, TlsFiles::default());
        for (name, value) in parameters {
            let bad_value = |expected: &str| format!("the URL's {name} must be {expected}");
            let lower = value.to_ascii_lowercase();
            let flag = || lower.parse::<bool>().map_err(|_| bad_value("true or false"));
            match name.to_ascii_lowercase().as_str() {
                "databasename" | "database" => url.database = Some(value),
                "user" | "username" => url.user = Some(value),
                "password" => url.password = Some(value),
                "servername" => url.hosts[0].0 = value,
                "portnumber" | "port" => url.hosts[0].1 = value.parse().map_err(|_| bad_value("a port"))?,
                "instancename" => instance = Some(value),
                "encrypt" => {
                    encryption = match lower.as_str() {
                        "true" | "yes" | "mandatory" => EncryptionLevel::Required,
                        "false" | "no" | "optional" => EncryptionLevel::Off,
                        "strict" => EncryptionLevel::Strict,
                        _ => return Err(bad_value("true, false or strict")),
                    }
                }
                "trustservercertificate" => trusts_any = flag()?,
                "sslrootcert" | "truststore" => tls_files.authority = Some(value),
                "truststorepassword" => tls_files.authority_password = value,
                "truststoretype" if lower == "jks" || lower == "pkcs12" => {}
                "hostnameincertificate" if !value.contains('*') => config.hostname_in_certificate(value),
                "hostnameincertificate" => {}
                "logintimeout" => url.limit_connecting(
                    value.parse().map(Duration::from_secs).map_err(|_| bad_value("a number of seconds"))?,
                ),
                "applicationname" => config.application_name(value),
                "applicationintent" if lower == "readonly" || lower == "readwrite" => {
                    config.readonly(lower == "readonly")
                }
                "applicationintent" => return Err(bad_value("ReadOnly or ReadWrite")),
                "multisubnetfailover" => config.multi_subnet_failover(flag()?),
                "integratedsecurity" if !flag()? => {}
                "authentication" if lower == "sqlpassword" || lower == "notspecified" => {}
                "integratedsecurity" | "authentication" | "authenticationscheme" => {
                    return Err("only SQL Server's own logins are supported; give a user and a password".to_owned());
                }
                timeout @ ("sockettimeout" | "querytimeout") => {
                    let count = value.parse::<i32>().map_err(|_| bad_value("a number"))?.max(0).unsigned_abs();
                    url.notes.limit_statements(
                        Duration::from_millis(if timeout == "querytimeout" { 1000 } else { 1 }) * count,
                    );
                }
                other if JDBC_TUNING.contains(&other) => {}
                _ => url.notes.note_unknown(&name)?,
            }
        }
        config.encryption(encryption);
        match (&tls_files.authority, encryption) {
            // Without encryption only the login is protected, by a certificate that the server makes for itself.
            (None, EncryptionLevel::Off) => config.trust_cert(),
            (None, EncryptionLevel::Required) if trusts_any => config.trust_cert(),
            _ => {}
        }
        if let Some((host, named)) = url.hosts[0].0.clone().split_once('\\') {
            (url.hosts[0].0, instance) = (host.to_owned(), Some(named.to_owned()));
        }
        let has_port = url.hosts[0].1 != 0;
        for (_, port) in url.hosts.iter_mut().filter(|(_, port)| *port == 0) {
            *port = if instance.is_some() { BROWSER_PORT } else { DEFAULT_PORT };
        }
        url.user = login.user.map(str::to_owned).or(url.user);
        url.password = login.password.map(str::to_owned).or(url.password);
        config.authentication(AuthMethod::sql_server(
            url.user.as_deref().unwrap_or_default(),
            url.password.as_deref().unwrap_or_default(),
        ));
        url.database.iter().for_each(|database| config.database(database));
        Ok(Self { url, config, instance, has_port, tls_files })
    }

    async fn log_in(
        &self,
        host: &str,
        port: u16,
        instance: Option<&String>,
        authorities: &[Vec<u8>],
    ) -> tiberius::Result<Connection> {
        let mut config = self.config.clone();
        if !authorities.is_empty() {
            config.trust_cert_ca_bundle(authorities.concat());
        }
        config.host(host);
        config.port(port);
        instance.into_iter().for_each(|instance| config.instance_name(instance));
        let socket = TcpStream::connect_named(&config).await?;
        Client::connect(config, socket.compat_write()).await
    }

    /// Connects to one host, and also returns whether that database takes writes.
    async fn connect_to(&self, host: &str, port: u16, settings: &str) -> Result<(SqlServerDriver, bool)> {
        let authorities = self.tls_files.read_authorities()?;
        let connection =
            match self.log_in(host, port, self.instance.as_ref().filter(|_| !self.has_port), &authorities).await {
                // Azure's gateway and an availability group's listener send the client on.
                Err(tiberius::error::Error::Routing { host, port }) => {
                    self.log_in(host.split('\\').next().unwrap_or_default(), port, None, &authorities).await
                }
                connection => connection,
            };
        let mut driver = SqlServerDriver {
            connection: connection.map_err(classify)?,
            is_babelfish: false,
            reads_versions: false,
            takes_bulk_inserts: true,
        };
        driver.script(settings).await?;
        let text = "SELECT CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(20)), \
                    CAST(SERVERPROPERTY('Babelfish') AS int), \
                    (SELECT CAST(is_read_committed_snapshot_on AS int) FROM sys.databases WHERE name = DB_NAME())";
        let mut facts = Rows::with_budget(usize::MAX);
        driver.fetch(BoundStatement::of(text), &mut facts).await?;
        let facts = facts.rows.concat();
        driver.is_babelfish = facts.get(1).is_some_and(|flag| !flag.is_null());
        driver.reads_versions = facts.get(2) == Some(&1.into());
        Ok((driver, facts.first() != Some(&"READ_ONLY".into())))
    }
}

#[async_trait]
impl Endpoint for SqlServerEndpoint {
    async fn connect(&self, purpose: ConnectionPurpose, timeout: Duration) -> Result<Box<dyn Driver>> {
        let lock_wait = if purpose == ConnectionPurpose::Capture { SOURCE_LOCK_WAIT } else { timeout };
        // In a deadlock with the application, the server ends our transaction.
        let mut settings =
            format!("{PINNED}; SET DEADLOCK_PRIORITY LOW; SET LOCK_TIMEOUT {}", lock_wait.as_millis().min(1 << 30));
        if purpose == ConnectionPurpose::Apply {
            settings += &format!("; EXEC sp_set_session_context {APPLYING}, 1");
        }
        let connect = |host, port| self.connect_to(host, port, &settings);
        Ok(Box::new(self.url.first_to_take_writes(purpose, "the database is read-only", connect).await?))
    }

    fn notes(&self) -> UrlNotes {
        self.url.notes.clone()
    }

    fn user(&self) -> Option<&str> {
        self.url.user.as_deref()
    }

    fn address(&self) -> String {
        match self.instance.as_ref().filter(|_| !self.has_port) {
            Some(instance) => self.url.address().replace(&format!(":{BROWSER_PORT}"), &format!("\\{instance}")),
            None => self.url.address(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<SqlServerEndpoint, String> {
        SqlServerEndpoint::parse(url, DatabaseLogin { user: None, password: None })
    }

    #[test]
    fn native_and_jdbc_urls_name_the_same_database() {
        for (url, address) in [
            ("sqlserver://app:a%3Bb@db/shop?encrypt=strict", "db:1433/shop"),
            (
                "sqlserver://db:7;DatabaseName=shop;user=app;password={a;b};sendStringParametersAsUnicode=false;",
                "db:7/shop",
            ),
            ("sqlserver://;serverName=db;portNumber=7;database=shop;userName=app;password={a;b}", "db:7/shop"),
            (r"sqlserver://db\sales;databaseName=shop;user=app;password={a;b}", r"db\sales/shop"),
            (r"sqlserver://db\sales:7;databaseName=shop;user=app;password={a;b}", "db:7/shop"),
        ] {
            let endpoint = parse(url).unwrap();
            assert_eq!(endpoint.address(), address);
            assert_eq!((endpoint.user(), endpoint.url.password.as_deref()), (Some("app"), Some("a;b")), "{url}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_without_showing_a_password() {
        for (url, remedy) in [
            ("sqlserver://db;integratedSecurity=true;password=canary", "a user and a password"),
            ("sqlserver://db;keyStoreLocation=/a.jks;keyStoreSecret=canary", "less safe"),
            ("sqlserver://db;encrypt=canary", "true, false or strict"),
            ("sqlserver://db;password=a;canary", "in braces"),
            ("sqlserver://app:canary;b@db/shop", "percent-encode"),
            ("sqlserver://db;columnEncryptionSetting=Enabled", "not supported"),
        ] {
            let refusal = parse(url).err().unwrap();
            assert!(refusal.contains(remedy) && !refusal.contains("canary"), "{refusal}");
        }
    }
}
