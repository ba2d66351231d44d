//! What to do with a property that has no counterpart here.

use super::Maker;
use crate::config::Reader;

pub enum Rule {
    /// It cannot change the data, so it is accepted with this as a warning.
    Moot(&'static str),
    /// Only these values, or none, say what rowferry does anyway. Any other is refused with this remedy.
    Only(&'static [&'static str], &'static str),
}

/// Keys with spaces between them. One that ends in `*` stands for all that start so.
pub type Rules = &'static [(&'static str, Rule)];

pub const RETRIED: Rule = Rule::Moot("rowferry retries after an outage for as long as it takes");
pub const UTC: Rule = Rule::Only(
    &["UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00"],
    "rowferry reads and writes times that have no zone as UTC; remove this only if that is right for the data",
);

const JDBC: Rules = &[("dialect.name", Rule::Moot("the URL tells the database")), ("db.timezone", UTC)];

const CONFLUENT: Rules = &[
    ("connection.attempts connection.backoff.ms", RETRIED),
    (
        "date.calendar.system",
        Rule::Only(&["PROLEPTIC_GREGORIAN"], "dates before 1582 are Gregorian here too; remove it if there are none"),
    ),
    (
        "jdbc.credentials.provider.class",
        Rule::Only(
            &["io.confluent.connect.jdbc.util.DefaultJdbcCredentialsProvider"],
            "rowferry runs no Java classes; give connection.password through a config provider",
        ),
    ),
];

/// For the JDBC source and sink alike.
pub fn apply_common(reader: &mut Reader, maker: Maker) {
    apply(reader, JDBC);
    if maker == Maker::Confluent {
        apply(reader, CONFLUENT);
    }
    let is_ours =
        |key: &&str| ["url", "user", "password", "name"].iter().any(|end| key.strip_prefix("connection.") == Some(end));
    for key in reader.keys().filter(|key| key.starts_with("connection.") && !is_ours(key)) {
        if !reader.is_known(key) {
            reader.refuse(
                key,
                "there is no JDBC driver to pass this to; if it is about TLS or a timeout, put it in connection.url",
            );
        }
    }
}

pub fn apply(reader: &mut Reader, rules: Rules) {
    for (keys, rule) in rules {
        let names = |key: &&str| {
            keys.split(' ')
                .any(|listed| listed.strip_suffix('*').map_or(listed == *key, |start| key.starts_with(start)))
        };
        for key in reader.keys().filter(names) {
            let value = reader.take(key).unwrap_or_default();
            match rule {
                Rule::Moot(reason) => reader.warn(format!("{key} is ignored: {reason}")),
                Rule::Only(values, _)
                    if value.is_empty() || values.iter().any(|known| known.eq_ignore_ascii_case(value)) => {}
                Rule::Only(_, remedy) => reader.refuse(key, format!("this cannot be honoured: {remedy}")),
            }
        }
    }
}
