//! The settings of Kafka's clients, under Java's names: the worker's, those with a prefix, and a connector's overrides.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;

use super::leniency::{is_security, reason_to_ignore};
use super::role::ClientRole::{self, Consumer};
use super::rules::{RULES, contradiction};
use crate::config::{Parse, Problems, Properties, Reader, choice, settings, split_list};
use crate::kafka::auth::oauth::{self, JAAS};
use crate::kafka::auth::security::Security;

const MAX_POLLED: &str = "max.poll.records";
const RESET: &str = "auto.offset.reset";

choice! {
    pub enum Policy {
        All = "All" | "org.apache.kafka.connect.connector.policy.AllConnectorClientConfigOverridePolicy",
        Allowlist = "Allowlist" | "org.apache.kafka.connect.connector.policy.AllowlistConnectorClientConfigOverridePolicy",
        Principal = "Principal" | "org.apache.kafka.connect.connector.policy.PrincipalConnectorClientConfigOverridePolicy",
        None = "None" | "org.apache.kafka.connect.connector.policy.NoneConnectorClientConfigOverridePolicy",
    }
}

settings! {
    pub struct OverridePolicy {
        /// Which client settings a connector may override: `All`, `None`, `Principal` (`security.protocol`, `sasl.mechanism`
        /// and `sasl.jaas.config`) or `Allowlist`.
        "connector.client.config.override.policy" policy: Policy = "All",
        /// The settings that `Allowlist` allows, without their prefix.
        "connector.client.config.override.allowlist" allowlist: Vec<String> = "",
    }
}

impl OverridePolicy {
    fn allows(&self, key: &str) -> bool {
        match self.policy {
            Policy::All => true,
            Policy::Allowlist => self.allowlist.iter().any(|allowed| allowed == key),
            Policy::Principal => ["security.protocol", "sasl.mechanism", "sasl.jaas.config"].contains(&key),
            Policy::None => false,
        }
    }
}

/// The settings of one kind of client.
#[derive(Clone, Default)]
pub struct ClientSettings {
    pub brokers: String,
    given: Properties,
    pub security: Security,
    pub native: Vec<(&'static str, String)>,
    /// Whether `auto.offset.reset` is `latest`, which only another connector's class heeds.
    starts_at_end: bool,
}

impl fmt::Debug for ClientSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.given.keys()).finish()
    }
}

impl ClientSettings {
    /// Reads the worker's own client settings, from the properties that have no prefix.
    pub fn read(reader: &mut Reader, brokers: &[String]) -> Option<Self> {
        let is_for_all =
            |key: &&str| is_security(key) || RULES.iter().any(|(name, role, _)| name == key && role.is_none());
        let own = reader.keys().filter(is_for_all).filter_map(|key| Some((key, reader.take(key)?))).collect();
        Self { brokers: brokers.join(","), ..Self::default() }.overlaid(reader, "", None, own)
    }

    /// Returns these settings with `own` on top. Each key of `own` stands after `prefix` in the reader's config.
    fn overlaid(
        &self,
        reader: &mut Reader,
        prefix: &str,
        role: Option<ClientRole>,
        mut own: Vec<(&str, &str)>,
    ) -> Option<Self> {
        let mut starts_at_end = self.starts_at_end;
        if reader.is_lenient {
            own.retain(|(key, value)| {
                if *key == RESET && role == Some(Consumer) && !value.is_empty() {
                    starts_at_end = value.eq_ignore_ascii_case("latest");
                    return !starts_at_end;
                }
                reason_to_ignore(role, key, value)
                    .inspect(|reason| reader.ignore(&format!("{prefix}{key}"), reason))
                    .is_none()
            });
        }
        let mut given = self.given.clone();
        // The worker's secret is for the worker's own token endpoint.
        if own.iter().any(|(key, url)| *key == oauth::URL && given.get(*key).is_none_or(|inherited| inherited != url)) {
            given.retain(|key, _| key != "sasl.jaas.config" && !key.ends_with("client.secret"));
        }
        given.extend(own.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())));
        let mut inner = Reader::new(&given);
        let (security, native) = (Security::read(&mut inner), self.translate(&mut inner, role));
        if let Some(security) = &security {
            for (key, _) in own.iter().filter(|(key, value)| security.ignores(key) && !value.is_empty()) {
                let reason = "security.protocol leaves this without effect; change that, or remove this";
                if reader.is_lenient {
                    reader.ignore(&format!("{prefix}{key}"), reason)
                } else {
                    inner.refuse(key, reason)
                }
            }
            if role.is_some() && security.needs_other_tickets_than(&self.security) {
                inner
                    .refuse(JAAS, "a worker has one Kerberos principal; give its login without a prefix, and no other");
            }
            let inherited = self.security.files();
            for (key, path) in security.files().into_iter().filter(|file| !inherited.contains(file)) {
                reader.check_path(Path::new(&path)).unwrap_or_else(|message| inner.refuse(key, message));
            }
        }
        match inner.finish(security) {
            Ok(security) => Some(Self { brokers: self.brokers.clone(), given, security, native, starts_at_end }),
            Err(Problems(problems)) => {
                for problem in problems {
                    reader.refuse(&format!("{prefix}{}", problem.key), problem.message);
                }
                None
            }
        }
    }

    fn translate(&self, reader: &mut Reader, role: Option<ClientRole>) -> Vec<(&'static str, String)> {
        let is_ours = |brokers: &str| split_list(brokers, ',').eq(split_list(&self.brokers, ','));
        if reader.take("bootstrap.servers").is_some_and(|brokers| !is_ours(brokers)) {
            reader.refuse(
                "bootstrap.servers",
                "connectors use the worker's own Kafka cluster; run a worker on the other one",
            );
        }
        if role == Some(Consumer)
            && let Some(Err(message)) = reader.take(MAX_POLLED).map(NonZeroUsize::parse)
        {
            reader.refuse(MAX_POLLED, message);
        }
        let mut native = Vec::new();
        for (key, _, rule) in RULES.iter().filter(|(_, only, _)| only.is_none() || *only == role) {
            match reader.take(key).map(|value| rule.apply(key, value)) {
                Some(Ok(translated)) => native.extend(translated),
                Some(Err(message)) => reader.refuse(key, message),
                None => {}
            }
        }
        if let Some((key, message)) = contradiction(&native) {
            reader.refuse(key, message);
        }
        native
    }

    pub fn has_security_of(&self, other: &Self) -> bool {
        let secure = |(key, _): &(&String, &String)| is_security(key);
        self.given.iter().filter(secure).eq(other.given.iter().filter(secure))
    }
}

/// The settings of a producer, a consumer and an admin client.
#[derive(Clone, Debug)]
pub struct Clients([ClientSettings; 3]);

impl Clients {
    pub fn all_alike(settings: &ClientSettings) -> Self {
        Self(ClientRole::ALL.map(|_| settings.clone()))
    }

    /// Returns these settings with the worker's `producer.`, `consumer.` and `admin.` properties on top.
    pub fn with_prefixed(&self, reader: &mut Reader) -> Option<Self> {
        self.overlaid(reader, "", |_| true)
    }

    /// Returns these settings with a connector's `producer.override.`, `consumer.override.` and `admin.override.`
    /// properties on top.
    pub fn with_overrides(&self, reader: &mut Reader, policy: &OverridePolicy) -> Option<Self> {
        self.overlaid(reader, "override.", |key| policy.allows(key))
    }

    fn overlaid(&self, reader: &mut Reader, infix: &str, allows: impl Fn(&str) -> bool) -> Option<Self> {
        let [producer, consumer, admin] = ClientRole::ALL.map(|role| {
            let prefix = format!("{}.{infix}", role.name());
            let (own, forbidden): (Vec<_>, Vec<_>) =
                reader.take_under(&prefix).into_iter().partition(|(key, _)| allows(key));
            for (key, _) in forbidden {
                reader.refuse(
                    &format!("{prefix}{key}"),
                    "the worker's connector.client.config.override.policy forbids this",
                );
            }
            self.of(role).overlaid(reader, &prefix, Some(role), own)
        });
        Some(Self([producer?, consumer?, admin?]))
    }

    pub fn of(&self, role: ClientRole) -> &ClientSettings {
        &self.0[role as usize]
    }

    pub fn starts_at_end(&self) -> bool {
        self.of(Consumer).starts_at_end
    }

    /// Returns the producer's `compression.type`, unless it compresses nothing.
    pub fn compression(&self) -> Option<&str> {
        self.of(ClientRole::Producer).given.get("compression.type").map(String::as_str).filter(|name| *name != "none")
    }

    /// Returns `max.poll.records`, the most records that a sink is given at once, if it is set.
    pub fn max_polled(&self) -> Option<usize> {
        self.of(Consumer).given.get(MAX_POLLED)?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{AllowedPaths, Settings};
    use ClientRole::Producer;

    fn properties(text: &str) -> Properties {
        text.lines()
            .filter_map(|line| line.trim().split_once('='))
            .map(|(key, value)| (key.into(), value.into()))
            .collect()
    }

    /// Returns the connector's client settings, or each key that is refused.
    fn read(worker: &str, connector: &str) -> Result<Clients, Vec<String>> {
        let keys = |Problems(problems)| problems.into_iter().map(|problem| problem.key).collect::<Vec<_>>();
        let (worker, connector) = (properties(worker), properties(connector));
        let mut reader = Reader::new(&worker);
        let own = ClientSettings::read(&mut reader, &["a:1".to_owned()]);
        let read = own
            .and_then(|own| Clients::all_alike(&own).with_prefixed(&mut reader))
            .zip(OverridePolicy::read(&mut reader));
        let (clients, policy) = reader.finish(read).map_err(keys)?;
        let allowed = AllowedPaths::new("allowed", ["/allowed"]);
        let mut reader = Reader::new(&connector).confined_to(&allowed);
        let overridden = clients.with_overrides(&mut reader, &policy);
        reader.finish(overridden).map_err(keys)
    }

    #[test]
    fn the_narrowest_setting_wins() {
        let worker = "client.rack=r\nproducer.linger.ms=5\nproducer.buffer.memory=2048\nproducer.bootstrap.servers=a:1";
        let clients = read(worker, "producer.override.linger.ms=7\nconsumer.override.max.poll.records=9").unwrap();
        let shown = |role| format!("{:?}", clients.of(role).native).replace('"', "");
        assert_eq!(shown(Producer), "[(client.rack, r), (queue.buffering.max.kbytes, 2), (linger.ms, 7)]");
        assert_eq!((shown(Consumer), clients.max_polled()), ("[(client.rack, r)]".to_owned(), Some(9)));
    }

    #[test]
    fn what_would_break_a_promise_or_leave_the_workers_bounds_is_refused() {
        let tls = "security.protocol=SSL\nssl.truststore.location=/workers.pem";
        for line in [
            "producer.override.acks=1",
            "producer.override.enable.idempotence=false",
            "producer.override.transactional.id=a",
            "producer.override.max.in.flight.requests.per.connection=6",
            "producer.override.compression.type=rar",
            "producer.override.linger.ms=30000",
            "producer.override.delivery.timeout.ms=100",
            "consumer.override.heartbeat.interval.ms=10000",
            "consumer.override.max.poll.interval.ms=9000",
            "producer.override.bootstrap.servers=b:1",
            "producer.override.max.poll.records=5",
            "producer.override.plugin.library.paths=/allowed/a.so",
            "consumer.override.isolation.level=read_uncommitted",
            "consumer.override.enable.auto.commit=true",
            "consumer.override.group.id=a",
            "admin.override.ssl.keystore.location=/elsewhere.p12",
            "admin.override.sasl.jaas.config=PlainLoginModule required username=a password=b;",
        ] {
            assert_eq!(read(tls, line).unwrap_err(), [line.split_once('=').unwrap().0]);
        }
        assert!(read(tls, "admin.override.ssl.keystore.location=/allowed/a.p12\nproducer.override.acks=ALL").is_ok());
    }

    #[test]
    fn the_policy_limits_overrides_and_the_workers_secret_goes_to_no_other_endpoint() {
        let worker =
            "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=https://a/
            sasl.jaas.config=OAuthBearerLoginModule required clientId=a clientSecret=b;";
        let elsewhere = "producer.override.sasl.oauthbearer.token.endpoint.url=https://b/";
        assert_eq!(read(worker, elsewhere).unwrap_err(), ["producer.override.sasl.jaas.config"]);
        let principal = format!("{worker}\nconnector.client.config.override.policy=Principal");
        let both = "admin.override.security.protocol=SSL\nadmin.override.client.id=a";
        assert_eq!(read(&principal, both).unwrap_err(), ["admin.override.client.id"]);
    }
}
