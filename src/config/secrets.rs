//! Hides secrets in configs that leave the worker, and puts them back in configs that return.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::ops::Range;

use parking_lot::RwLock;

use super::{Parse, Problems, Properties, attributes, placeholder};

pub const MASK: &str = "********";
/// A longer URL is not searched for secrets, but hidden whole.
pub const MAX_URL_BYTES: usize = 16 << 10;

/// The values that providers have given. Databases and brokers repeat such values in their errors.
static PROVIDED: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl Parse for Secret {
    const KEEPS_SPACES: bool = true;
    const KIND: &str = "PASSWORD";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

/// Notes a value that a provider gave, so that [`scrub`] masks it from then on.
pub fn remember(value: &str) {
    // Hiding very short or very common values would garble every message, and give them away by doing so.
    const MIN_SECRET_BYTES: usize = 4;
    let value = value.trim();
    if value.len() >= MIN_SECRET_BYTES && !["true", "false", "null"].contains(&value) {
        let escaped = |text: &str| {
            let quoted = format!("{text:?}");
            quoted[1..quoted.len() - 1].to_owned()
        };
        PROVIDED.write().extend([value.to_owned(), escaped(value), escaped(&escaped(value))]);
    }
}

/// Masks each value from a provider that stands in `text` as a word of its own.
pub fn scrub(text: &str) -> String {
    let mut text = text.to_owned();
    // The set is walked backwards, so that a value comes before any other that it starts with.
    for value in PROVIDED.read().iter().rev() {
        let is_joined = |neighbour: Option<char>| neighbour.is_some_and(char::is_alphanumeric);
        let stands_alone = |at: &usize| {
            !is_joined(text[..*at].chars().next_back()) && !is_joined(text[at + value.len()..].chars().next())
        };
        let places: Vec<usize> = text.rmatch_indices(value.as_str()).map(|(at, _)| at).filter(stands_alone).collect();
        for at in places {
            text.replace_range(at..at + value.len(), MASK);
        }
    }
    text
}

fn names_a_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    [
        "password",
        "secret",
        "token",
        "user.info",
        "jaas.config",
        "key.pem",
        "keystore.key",
        "passphrase",
        "pwd",
        "query.masked",
        "mask.key",
        "access.key",
        "secret.key",
        "api.key",
        "license",
    ]
    .iter()
    .any(|end| key.ends_with(end))
}

/// Returns where the secrets stand in a value, each with a name. URLs are scanned as text, so malformed ones are
/// covered too.
fn secret_spans(key: &str, value: &str) -> Vec<(String, Range<usize>)> {
    if names_a_secret(key) || key.ends_with("url") && value.len() > MAX_URL_BYTES {
        return if value.is_empty() { Vec::new() } else { vec![(String::new(), 0..value.len())] };
    }
    if !key.ends_with("url") {
        return Vec::new();
    }
    let mut spans = Vec::new();
    let authorities = value.match_indices("://").map(|(at, _)| at + 3);
    for (number, start) in authorities.enumerate() {
        let rest = &value[start..];
        let authority = &rest[..rest.find(['/', '?']).unwrap_or(rest.len())];
        if let Some((user, password)) = authority.rsplit_once('@').and_then(|(info, _)| info.split_once(':')) {
            let first = start + user.len() + 1;
            spans.push((number.to_string(), first..first + password.len()));
        }
    }
    let mut named = Vec::new();
    let mut start = value.find('?').map_or(value.len(), |at| at + 1);
    for parameter in value[start..].split('&') {
        named
            .extend(parameter.split_once('=').map(|(name, _)| (name, start + name.len() + 1..start + parameter.len())));
        start += parameter.len() + 1;
    }
    // What stands before a `?` may be attributes, whose values can hold any character.
    let is_attribute = |attribute: &attributes::Attribute| !attribute.name.contains('?');
    named.extend(attributes::split(value).into_iter().filter(is_attribute).map(|one| (one.name, one.span)));
    let mut counts = HashMap::new();
    for (name, mut span) in named {
        if names_a_secret(&percent_encoding::percent_decode_str(name).decode_utf8_lossy()) {
            let Range { start, end } = span;
            for (_, earlier) in spans.extract_if(.., |(_, earlier)| earlier.end > start && earlier.start < end) {
                span.end = span.end.max(earlier.end);
            }
            // A name may stand twice, as it does in a list of URLs.
            let count = counts.entry(name).and_modify(|count| *count += 1).or_insert(1);
            spans.push((format!("{name} {count}"), span));
        }
    }
    spans.sort_by_key(|(_, span)| span.start);
    spans
}

/// Returns the config with a mask in the place of each secret. A provider's placeholder stays as it is.
pub fn redact(properties: &Properties) -> Properties {
    properties.iter().map(|(key, value)| (key.clone(), masked(key, value))).collect()
}

fn masked(key: &str, value: &str) -> String {
    let mut shown = value.to_owned();
    for (_, span) in secret_spans(key, value).into_iter().rev() {
        if !placeholder::is_placeholder(&value[span.clone()]) {
            shown.replace_range(span, MASK);
        }
    }
    shown
}

/// Replaces each mask in `incoming` with the secret that stands in the same place in `stored`.
pub fn restore(incoming: &mut Properties, stored: Option<&Properties>) -> Result<(), Problems> {
    for (key, value) in incoming {
        let old = stored.and_then(|stored| stored.get(key)).map_or("", String::as_str);
        // Masks can change how an odd URL is scanned, so one that comes back as it was shown is not scanned.
        if *value == masked(key, old) {
            old.clone_into(value);
            continue;
        }
        let old_spans = secret_spans(key, old);
        for (name, span) in secret_spans(key, value).into_iter().rev() {
            if &value[span.clone()] != MASK {
                continue;
            }
            let Some((_, old_span)) = old_spans.iter().find(|(old_name, _)| *old_name == name) else {
                return Err(Problems::one(
                    key,
                    format!("{MASK} stands for a stored secret, but there is none; give the real one"),
                ));
            };
            value.replace_range(span, &old[old_span.clone()]);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(url: &str, password: &str) -> Properties {
        [("connection.url", url), ("connection.password", password)].map(|(k, v)| (k.to_owned(), v.to_owned())).into()
    }

    #[test]
    fn an_edited_config_keeps_its_secrets() {
        let stored = config("postgresql://app:a@b:c@db/shop?password=x@y&sslmode=require", "one");
        let shown = redact(&stored);
        assert_eq!(shown, config("postgresql://app:********@db/shop?password=********&sslmode=require", MASK));

        let mut edited = config(&shown["connection.url"].replace("shop", "store"), MASK);
        restore(&mut edited, Some(&stored)).unwrap();
        assert_eq!(edited, config("postgresql://app:a@b:c@db/store?password=x@y&sslmode=require", "one"));
    }

    #[test]
    fn passwords_among_attributes_are_hidden_and_come_back() {
        for (url, shown) in [
            (
                "jdbc:sqlserver://db:1433;password={a;b@c?d/};user=app",
                "jdbc:sqlserver://db:1433;password=********;user=app",
            ),
            ("odbc:PWD=a&b;DSN=shop", "odbc:PWD=********;DSN=shop"),
            ("odbc:DSN=shop;Pwd={left;open", "odbc:DSN=shop;Pwd=********"),
        ] {
            let stored = config(url, "");
            assert_eq!(redact(&stored)["connection.url"], shown);
            let mut edited = config(&shown.replace("app", "shop"), "");
            restore(&mut edited, Some(&stored)).unwrap();
            assert_eq!(edited["connection.url"], url.replace("app", "shop"));
        }
    }

    #[test]
    fn a_mask_is_never_stored_as_the_secret() {
        let Problems(problems) = restore(&mut config("sqlite:a.db", MASK), None).unwrap_err();
        assert_eq!(problems[0].key, "connection.password");
    }

    #[test]
    fn an_odd_or_overlong_url_is_hidden_and_comes_back_whole() {
        let overlong = format!("mysql://db/shop?{}", "pwd=a&".repeat(150_000));
        for (url, masked) in [(&*overlong, MASK), ("a?b://c:d@e/pwd=f", "a?b://c:********@e/pwd=********")] {
            let (stored, mut shown) = (config(url, ""), config(masked, ""));
            assert_eq!(redact(&stored), shown);
            assert!(restore(&mut shown, Some(&stored)).is_ok() && shown == stored);
        }
    }

    #[test]
    fn secrets_of_one_name_keep_their_places() {
        let stored = config("mysql://db/shop?password=old&password=new", "");
        let mut edited = config("mysql://db/store?password=********&password=********", "");
        restore(&mut edited, Some(&stored)).unwrap();
        assert_eq!(edited, config("mysql://db/store?password=old&password=new", ""));
    }
}
