//! Reads Java's TLS and SASL settings, and translates them into librdkafka's.

use std::sync::Arc;

use super::jaas::Jaas;
use super::kerberos::KerberosLogin;
use super::oauth::{JAAS, TokenSettings, TokenSource};
use super::tokens::TokenRefresher;
use crate::config::key_stores::{KeyStores, NameCheck, to_pem};
use crate::config::{Reader, Settings, choice, settings};
use crate::connector::{Error, Result};

const KERBEROS_MODULE: &str = "Krb5LoginModule";

choice! {
    pub enum Protocol {
        Plaintext = "PLAINTEXT",
        Ssl = "SSL",
        SaslPlaintext = "SASL_PLAINTEXT",
        SaslSsl = "SASL_SSL",
    }
}

choice! {
    pub enum Mechanism {
        Plain = "PLAIN",
        Scram256 = "SCRAM-SHA-256",
        Scram512 = "SCRAM-SHA-512",
        OAuthBearer = "OAUTHBEARER",
        Kerberos = "GSSAPI",
    }
}

settings! {
    pub struct SecuritySettings {
        /// `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.
        "security.protocol" protocol: Protocol = "PLAINTEXT",
        /// `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER` or `GSSAPI`, which is the default with `Krb5LoginModule`.
        "sasl.mechanism" mechanism: Option<Mechanism> = "",
        /// The mechanism's login module, with its options.
        "sasl.jaas.config" jaas: Option<Jaas> = "",
        /// With `GSSAPI`, the first part of the brokers' principals, if not the login module's `serviceName`.
        "sasl.kerberos.service.name" service: Option<String> = "",
        /// Empty turns off the check that a broker's certificate has the broker's name.
        "ssl.endpoint.identification.algorithm" name_check: NameCheck = "https",
    }
}

#[derive(Clone)]
enum SaslLogin {
    Password { mechanism: &'static str, user: String, password: String },
    Token(Box<TokenSource>),
    Kerberos(KerberosLogin),
}

/// TLS and SASL settings that have been checked. No file has been read yet.
#[derive(Clone, Default)]
pub struct Security {
    tls: Option<(KeyStores, NameCheck)>,
    login: Option<SaslLogin>,
}

/// What a client needs to connect: librdkafka's security settings and, for OAUTHBEARER, its tokens.
pub struct ClientCredentials {
    pub native: Vec<(&'static str, String)>,
    pub tokens: Option<Arc<TokenRefresher>>,
}

impl Security {
    pub fn read(reader: &mut Reader) -> Option<Self> {
        let (settings, stores, tokens) =
            (SecuritySettings::read(reader), KeyStores::read(reader), TokenSettings::read(reader));
        let (settings, stores, tokens) = (settings?, stores?, tokens?);
        let has_tls = matches!(settings.protocol, Protocol::Ssl | Protocol::SaslSsl);
        let login = match settings.protocol {
            Protocol::Plaintext | Protocol::Ssl => None,
            Protocol::SaslPlaintext | Protocol::SaslSsl => {
                Some(login(&settings, tokens).map_err(|(key, message)| reader.refuse(key, message)).ok()?)
            }
        };
        Some(Self { tls: has_tls.then_some((stores, settings.name_check)), login })
    }

    /// Returns whether `security.protocol` leaves a key that would protect the connection without effect.
    pub fn ignores(&self, key: &str) -> bool {
        let names_a_store =
            key.starts_with("ssl.") && [".location", ".certificates", ".key"].iter().any(|end| key.ends_with(end));
        names_a_store && self.tls.is_none() || key == "sasl.jaas.config" && self.login.is_none()
    }

    /// Whether this logs in to Kerberos, and otherwise than `other` does. A process has one cache of tickets.
    pub fn needs_other_tickets_than(&self, other: &Self) -> bool {
        match (&self.login, &other.login) {
            (Some(SaslLogin::Kerberos(own)), Some(SaslLogin::Kerberos(other))) => own != other,
            (own, _) => matches!(own, Some(SaslLogin::Kerberos(_))),
        }
    }

    /// Returns each file that `open` would read, with the setting that names it.
    pub fn files(&self) -> Vec<(&'static str, String)> {
        let stores = self.tls.iter().flat_map(|(stores, _)| stores.files()).map(|(key, path)| (key, path.to_owned()));
        let tokens = if let Some(SaslLogin::Token(source)) = &self.login { source.file() } else { None };
        stores.chain(tokens).collect()
    }

    /// Reads the files, and starts to fetch tokens.
    pub fn open(&self) -> Result<ClientCredentials> {
        let protocol = match (&self.login, &self.tls) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        let mut credentials =
            ClientCredentials { native: vec![("security.protocol", protocol.to_owned())], tokens: None };
        if let Some((stores, name_check)) = &self.tls {
            credentials.native.extend(tls(stores, *name_check).map_err(Error::setup)?);
        }
        match self.login.clone() {
            Some(SaslLogin::Password { mechanism, user, password }) => credentials.native.extend([
                ("sasl.mechanisms", mechanism.to_owned()),
                ("sasl.username", user),
                ("sasl.password", password),
            ]),
            Some(SaslLogin::Token(source)) => {
                credentials.native.push(("sasl.mechanisms", "OAUTHBEARER".to_owned()));
                credentials.tokens = Some(TokenRefresher::start(*source)?);
            }
            Some(SaslLogin::Kerberos(login)) => credentials.native.extend(login.native()),
            None => {}
        }
        Ok(credentials)
    }
}

fn login(settings: &SecuritySettings, tokens: TokenSettings) -> Result<SaslLogin, (&'static str, String)> {
    let required = "SASL needs this: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or GSSAPI";
    let by_default = settings.jaas.as_ref().filter(|jaas| jaas.module == KERBEROS_MODULE).map(|_| Mechanism::Kerberos);
    let chosen = settings.mechanism.or(by_default).ok_or(("sasl.mechanism", required.to_owned()))?;
    let (mechanism, module) = match chosen {
        Mechanism::Plain => ("PLAIN", "PlainLoginModule"),
        Mechanism::Scram256 => ("SCRAM-SHA-256", "ScramLoginModule"),
        Mechanism::Scram512 => ("SCRAM-SHA-512", "ScramLoginModule"),
        Mechanism::OAuthBearer => ("OAUTHBEARER", "OAuthBearerLoginModule"),
        Mechanism::Kerberos => ("GSSAPI", KERBEROS_MODULE),
    };
    let mut options = match settings.jaas.clone() {
        Some(jaas) if jaas.module == module => jaas.options,
        Some(_) => return Err((JAAS, format!("{mechanism} needs the login module {module}"))),
        None => Default::default(),
    };
    if chosen == Mechanism::Kerberos {
        return KerberosLogin::new(settings.service.clone(), options).map(SaslLogin::Kerberos);
    }
    if chosen == Mechanism::OAuthBearer {
        return TokenSource::new(tokens, options).map(|source| SaslLogin::Token(Box::new(source)));
    }
    let mut take = |name: &str| options.remove(name).filter(|value| !value.is_empty() && !value.contains('\0'));
    match (take("username"), take("password")) {
        (Some(user), Some(password)) if options.is_empty() => Ok(SaslLogin::Password { mechanism, user, password }),
        _ => Err((JAAS, format!("{mechanism} needs {module} with a username and a password, and no other option"))),
    }
}

fn tls(stores: &KeyStores, name_check: NameCheck) -> Result<Vec<(&'static str, String)>, String> {
    let check = if name_check == NameCheck::Https { "https" } else { "none" };
    let mut native = vec![("ssl.endpoint.identification.algorithm", check.to_owned())];
    native.push(match stores.authorities()? {
        Some(authorities) => ("ssl.ca.pem", to_pem(&authorities)),
        // Our own build of OpenSSL does not know where this system keeps its trusted certificates.
        None => ("ssl.ca.location", "probe".to_owned()),
    });
    if let Some(identity) = stores.identity()? {
        let (chain, key) = identity.to_pem().map_err(|reason| format!("ssl.keystore.location: {reason}"))?;
        native.extend([("ssl.key.pem", key), ("ssl.certificate.pem", chain)]);
    }
    Ok(native)
}
