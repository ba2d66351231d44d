//! Parses `scheme://user:password@host:port,host:port/database?name=value`.
//!
//! A general URL parser takes only one host. No error repeats any part that could hold a password.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::deadline::within;
use super::endpoint::{DatabaseLogin, UrlNotes};
use crate::connector::{Error, Fault, Result};
use crate::sql::ConnectionPurpose;

/// The decoded parts of a database server's URL, which may list several hosts.
#[derive(Debug, PartialEq)]
pub struct ServerUrl {
    pub hosts: Vec<(String, u16)>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<String>,
    /// All parameters but `user` and `password`.
    pub parameters: Vec<(String, String)>,
    pub notes: UrlNotes,
    pub replicas: ReplicaUse,
    connect_timeout: Duration,
}

/// Whether a connection that only reads goes to a server that takes no writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplicaUse {
    LastResort,
    Preferred,
    Only,
}

const ESCAPE_ADVICE: &str = "percent-encode any of / ? # & @ in a password, or give it as connection.password";

impl ServerUrl {
    pub fn parse(url: &str, default_port: u16, login: DatabaseLogin) -> Result<Self, String> {
        let (front, query) = url.split_once('?').unwrap_or((url, ""));
        let (authority, path) = match front.split_once("://") {
            Some((_, rest)) => rest.split_once('/').unwrap_or((rest, "")),
            None => ("", front.split_once(':').map_or("", |(_, database)| database)),
        };
        if path.contains(['@', '/', ':', ';', '=', '&']) {
            return Err(format!("the URL is not scheme://user@host:port/database?name=value; {ESCAPE_ADVICE}"));
        }
        let (user_info, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        let mut parsed = Self {
            hosts: hosts.split(',').map(|host| parse_host(host, default_port)).collect::<Result<_, _>>()?,
            user: decode_unless_empty(user)?,
            password: decode_unless_empty(password)?,
            database: decode_unless_empty(path)?,
            parameters: Vec::new(),
            notes: UrlNotes::default(),
            replicas: ReplicaUse::LastResort,
            connect_timeout: Duration::from_secs(if hosts.contains(',') { 3 } else { 10 }),
        };
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let well_formed =
                |(name, _): &(&str, &str)| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
            let (name, value) = parameter
                .split_once('=')
                .or((parameter == "ssl").then_some(("ssl", "true")))
                .filter(well_formed)
                .ok_or_else(|| format!("a parameter of the URL is not name=value; {ESCAPE_ADVICE}"))?;
            match name {
                "user" => parsed.user = decode_unless_empty(value)?,
                "password" => parsed.password = decode_unless_empty(value)?,
                _ => parsed.parameters.push((name.to_owned(), decode(value)?)),
            }
        }
        parsed.user = login.user.map(str::to_owned).or(parsed.user);
        parsed.password = login.password.map(str::to_owned).or(parsed.password);
        Ok(parsed)
    }

    /// Sets how long connecting to each host may take. Zero, which drivers take for no limit, keeps our default.
    pub fn limit_connecting(&mut self, timeout: Duration) {
        if !timeout.is_zero() {
            self.connect_timeout = timeout.min(Duration::from_secs(600));
        }
    }

    /// Tries the hosts in turn. `connect` also returns whether its server takes writes; `refusal` is the error if not.
    /// A query needs no writes, so for it `replicas` decides.
    pub async fn first_to_take_writes<'a, T, F: Future<Output = Result<(T, bool)>>>(
        &'a self,
        purpose: ConnectionPurpose,
        refusal: &str,
        connect: impl Fn(&'a str, u16) -> F,
    ) -> Result<T> {
        let only_reads = purpose == ConnectionPurpose::Query;
        if !only_reads && self.replicas == ReplicaUse::Only {
            return Err(Error::setup("the URL asks for a standby, but this connector writes; ask for the primary"));
        }
        let wants_writes = !only_reads || self.replicas == ReplicaUse::LastResort;
        let (mut failure, mut other) = (Fault::Unavailable.error("the URL names no host"), None);
        for (host, port) in &self.hosts {
            match within(self.connect_timeout, connect(host, *port)).await {
                Ok((connected, takes_writes)) if takes_writes == wants_writes => return Ok(connected),
                Ok((connected, _)) => {
                    other.get_or_insert(connected);
                    failure =
                        Fault::Unavailable.error(if wants_writes { refusal } else { "the server is not a standby" });
                }
                Err(error) => failure = error,
            }
        }
        other.filter(|_| only_reads && self.replicas != ReplicaUse::Only).ok_or(failure)
    }

    pub fn address(&self) -> String {
        let hosts: Vec<String> = self.hosts.iter().map(|(host, port)| format!("{host}:{port}")).collect();
        format!("{}/{}", hosts.join(","), self.database.as_deref().unwrap_or_default())
    }
}

fn parse_host(text: &str, default_port: u16) -> Result<(String, u16), String> {
    let malformed = || format!("the URL's host is not host or host:port; {ESCAPE_ADVICE}");
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().map_err(|_| malformed())?),
        None => (text, default_port),
    };
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().map_err(|_| malformed())?.to_string(),
        None if host.contains([':', ' ', '#', '[', ';', '=']) => return Err(malformed()),
        None => decode_unless_empty(host)?.unwrap_or_else(|| "localhost".to_owned()),
    };
    Ok((host, port))
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    decoded.map(Into::into).ok_or_else(|| "the URL has a percent escape that is not text".to_owned())
}

fn decode_unless_empty(text: &str) -> Result<Option<String>, String> {
    decode(text).map(|text| Some(text).filter(|text| !text.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_LOGIN: DatabaseLogin = DatabaseLogin { user: None, password: None };

    #[test]
    fn every_part_is_decoded() {
        let url =
            ServerUrl::parse("postgresql://a%40b:p%2F@one,[::1]:7/my%20db?sslmode=require", 5432, NO_LOGIN).unwrap();
        assert_eq!(url.address(), "one:5432,::1:7/my db");
        assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("a@b"), Some("p/")));
        assert_eq!(url.parameters, [("sslmode".to_owned(), "require".to_owned())]);
    }

    #[test]
    fn an_unescaped_password_is_refused_without_being_shown() {
        for url in [
            "x://app:canary/1@db/shop",
            "x://app:12/canary@db",
            "x://app:canary?@db",
            "x://app:1?canary@db/a=b",
            "x:/app:canary@db",
            "x://db/a;password=canary",
        ] {
            assert!(!ServerUrl::parse(url, 1, NO_LOGIN).unwrap_err().contains("canary"), "{url}");
        }
    }

    #[tokio::test]
    async fn only_a_query_goes_to_a_standby() {
        use ConnectionPurpose::{Apply, Query};
        for (hosts, replicas, purpose, expected) in [
            ("standby,primary", ReplicaUse::LastResort, Query, Some("primary")),
            ("standby", ReplicaUse::LastResort, Query, Some("standby")),
            ("primary,standby", ReplicaUse::Preferred, Query, Some("standby")),
            ("primary", ReplicaUse::Preferred, Query, Some("primary")),
            ("standby,primary", ReplicaUse::Preferred, Apply, Some("primary")),
            ("primary", ReplicaUse::Only, Query, None),
            ("primary,standby", ReplicaUse::Only, Apply, None),
        ] {
            let url =
                ServerUrl { replicas, ..ServerUrl::parse(&format!("postgresql://{hosts}/db"), 1, NO_LOGIN).unwrap() };
            let chosen =
                url.first_to_take_writes(purpose, "", |host, _| async move { Ok((host, host == "primary")) }).await;
            assert_eq!(chosen.ok(), expected, "{hosts} {replicas:?}");
        }
    }
}
