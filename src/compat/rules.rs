//! Decides what to do with another connector's property that has no counterpart in rowferry.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::vendor::JdbcVendor;
use crate::config::{Properties, Reader};

/// Says what becomes of a property that rowferry does not have.
pub enum PropertyRule {
    /// The property cannot change the data, so it is accepted, with this reason in a warning.
    Ignored(&'static str),
    /// Only these values, or no value, say what rowferry does anyway. Any other is refused with this remedy.
    Only(&'static [&'static str], &'static str),
}

/// Each rule has its keys, with spaces between them. A key that ends in `*` stands for all that start so.
pub type PropertyRules = &'static [(&'static str, PropertyRule)];

pub const RETRIED: PropertyRule = PropertyRule::Ignored("rowferry retries after an outage for as long as it takes");
const JDBC: PropertyRules = &[("dialect.name", PropertyRule::Ignored("the URL tells the database"))];

const CONFLUENT: PropertyRules = &[
    ("connection.attempts connection.backoff.ms", RETRIED),
    (
        "date.calendar.system",
        PropertyRule::Only(
            &["PROLEPTIC_GREGORIAN"],
            "dates before 1582 are Gregorian here too; remove it if there are none",
        ),
    ),
    (
        "jdbc.credentials.provider.class",
        PropertyRule::Only(
            &["io.confluent.connect.jdbc.util.DefaultJdbcCredentialsProvider"],
            "rowferry runs no Java classes; give connection.password through a config provider",
        ),
    ),
];

/// Applies the rules that hold for the JDBC source and sink alike.
pub fn apply_jdbc(reader: &mut Reader, vendor: JdbcVendor) {
    apply(reader, JDBC);
    if vendor == JdbcVendor::Confluent {
        apply(reader, CONFLUENT);
    }
}

/// Reads the config as if each `connection.<name>` that Confluent's classes give to the driver stood in the URL.
pub fn with_driver_properties<T>(reader: &mut Reader, vendor: JdbcVendor, read: impl FnOnce(&mut Reader) -> T) -> T {
    const URL: &str = "connection.url";
    const OWN: [&str; 6] = ["url", "user", "password", "name", "attempts", "backoff.ms"];
    let url = reader.peek::<String>(&[""], URL).filter(|_| vendor == JdbcVendor::Confluent);
    let Some(mut url) = url.filter(|url| !url.starts_with("jdbc:sqlite:")) else { return read(reader) };
    for key in reader.keys() {
        let Some(name) = key.strip_prefix("connection.").filter(|name| !OWN.contains(name)) else { continue };
        let value = reader.take(key).unwrap_or_default();
        url += &match url.starts_with("jdbc:sqlserver:") {
            true => format!(";{name}={{{}}}", value.replace('}', "}}")),
            false => {
                let separator = if url.contains('?') { '&' } else { '?' };
                format!("{separator}{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
            }
        };
    }
    reader.as_if_given([(URL.to_owned(), url)].into(), &Properties::new(), read)
}

pub fn apply(reader: &mut Reader, rules: PropertyRules) {
    for (keys, rule) in rules {
        let names = |key: &&str| {
            keys.split(' ')
                .any(|listed| listed.strip_suffix('*').map_or(listed == *key, |start| key.starts_with(start)))
        };
        for key in reader.keys().filter(names) {
            let value = reader.take(key).unwrap_or_default();
            match rule {
                PropertyRule::Ignored(reason) => reader.warn(format!("{key} is ignored: {reason}")),
                PropertyRule::Only(values, _)
                    if value.is_empty() || values.iter().any(|known| known.eq_ignore_ascii_case(value)) => {}
                PropertyRule::Only(_, remedy) => reader.refuse(key, format!("this cannot be honoured: {remedy}")),
            }
        }
    }
}
