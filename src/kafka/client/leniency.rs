//! Decides which of the client settings in a config of Kafka Connect's can be passed over.

use super::role::ClientRole;
use super::rules::RULES;
use crate::config::{nearest, no_such_setting, split_list};

/// Other values of these would only trade safety for speed.
const TUNING: [&str; 12] = [
    "acks",
    "enable.idempotence",
    "retries",
    "max.in.flight.requests.per.connection",
    "delivery.timeout.ms",
    "transaction.timeout.ms",
    "transactional.id",
    "enable.auto.commit",
    "isolation.level",
    "fetch.max.bytes",
    "group.instance.id",
    "group.protocol",
];
/// The starts of security settings that only steer Java's own machinery.
const JAVA_SECURITY: [&str; 11] = [
    "sasl.kerberos.kinit.",
    "sasl.kerberos.min.",
    "sasl.kerberos.ticket.",
    "sasl.login.connect.",
    "sasl.login.read.",
    "sasl.login.refresh.",
    "sasl.login.retry.",
    "security.inter.broker.",
    "ssl.keymanager.",
    "ssl.secure.random.",
    "ssl.trustmanager.",
];
/// Words in the names of interceptors that only watch. Any other may change the records.
const WATCHERS: [&str; 3] = ["monitoring", "tracing", "opentelemetry"];

pub fn is_security(key: &str) -> bool {
    ["security.", "ssl.", "sasl."].iter().any(|start| key.starts_with(start))
}

/// Returns why a setting is passed over, if that changes no data and weakens no connection.
pub fn reason_to_ignore(role: Option<ClientRole>, key: &str, value: &str) -> Option<String> {
    let rules = || RULES.iter().filter(|(_, only, _)| only.is_none() || *only == role);
    let Some((name, _, rule)) = rules().find(|(name, ..)| *name == key) else {
        return match key {
            _ if JAVA_SECURITY.iter().any(|start| key.starts_with(start)) => {
                Some("it is for Java's clients".to_owned())
            }
            "bootstrap.servers" => None,
            "max.poll.records" if role == Some(ClientRole::Consumer) && !value.is_empty() => None,
            _ if is_security(key) => None,
            _ => Some(no_such_setting(nearest(key, rules().map(|(name, ..)| *name)))),
        };
    };
    rule.apply(name, value).err()?;
    let only_watches = |class: &str| WATCHERS.iter().any(|word| class.to_lowercase().contains(word));
    let reason = match key {
        _ if value.is_empty() => "it is empty",
        _ if TUNING.contains(&key) => "rowferry keeps the value with which each record arrives once",
        "interceptor.classes" if split_list(value, ',').all(only_watches) => "rowferry loads no Java classes",
        "partitioner.class" if value.ends_with(".DefaultPartitioner") => "keys are partitioned that way anyway",
        "ssl.protocol" | "ssl.enabled.protocols" if value.contains("TLSv1.2") => "rowferry offers TLS 1.2 and 1.3",
        _ => return None,
    };
    Some(reason.to_owned())
}
