//! Reads a whole config: it gathers every problem, and refuses or warns of the keys that no setting asked for.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use super::{AllowedPaths, NamedDatabase, NamedDatabases, Parse, Problem, Problems, Properties};

/// A default is read again for each table, and an alias is part of each of its keys, so a small config can be much work.
const MAX_BYTES_READ: usize = 64 << 20;
const MAX_PROBLEMS: usize = 1000;
/// The most comparisons between unknown keys and known ones that are made to suggest spellings.
const MAX_COMPARISONS: usize = 50_000;

/// One setting, as the settings reference shows it.
#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    pub key: &'static str,
    /// The default is `None` if the setting is required, and empty if it is optional and has no value by default.
    pub default: Option<&'static str>,
    pub doc: &'static str,
}

/// A setting that was asked for, under its whole key.
pub struct Asked {
    pub key: String,
    pub kind: &'static str,
    pub default: Option<&'static str>,
    pub doc: &'static str,
}

/// Reads one config, and gathers every problem instead of stopping at the first.
pub struct Reader<'a> {
    properties: &'a Properties,
    /// Every key that was asked for. The rest are unknown, and these are their likely spellings.
    known: BTreeSet<String>,
    problems: Vec<Problem>,
    warnings: Vec<String>,
    bytes_read: usize,
    allowed_paths: Option<&'a AllowedPaths>,
    allowed_drivers: &'a [String],
    asked: Option<&'a RefCell<Vec<Asked>>>,
    databases: Option<&'a NamedDatabases>,
    /// Whether the config was written for another program, which passes over more than rowferry does.
    pub is_lenient: bool,
}

impl<'a> Reader<'a> {
    pub fn new(properties: &'a Properties) -> Self {
        Self {
            properties,
            known: BTreeSet::new(),
            problems: Vec::new(),
            warnings: Vec::new(),
            bytes_read: 0,
            allowed_paths: None,
            allowed_drivers: &[],
            asked: None,
            databases: None,
            is_lenient: false,
        }
    }

    /// Limits the files that the config may name. It is for a config that comes from outside the worker.
    pub fn confined_to(self, allowed_paths: &'a AllowedPaths) -> Self {
        Self { allowed_paths: Some(allowed_paths), ..self }
    }

    /// Lets a confined config name these ODBC drivers and data sources.
    pub fn with_odbc_drivers(self, allowed_drivers: &'a [String]) -> Self {
        Self { allowed_drivers, ..self }
    }

    /// Adds each declared setting to `asked` as it is read.
    pub fn recording(self, asked: &'a RefCell<Vec<Asked>>) -> Self {
        Self { asked: Some(asked), ..self }
    }

    /// Lets the config refer to these databases with `connection.name`.
    pub fn with_databases(self, databases: &'a NamedDatabases) -> Self {
        Self { databases: Some(databases), ..self }
    }

    pub fn database(&self, name: &str) -> Result<&'a NamedDatabase, String> {
        self.databases.ok_or_else(|| "only a worker has named databases; set connection.url".to_owned())?.get(name)
    }

    /// Fails unless this config may name the file.
    pub fn check_path(&self, path: &Path) -> Result<(), String> {
        self.allowed_paths.map_or(Ok(()), |allowed| allowed.check(path))
    }

    /// Fails unless this config may name the ODBC driver or data source, which loads a library into the worker.
    pub fn check_odbc_driver(&self, name: &str) -> Result<(), String> {
        if self.allowed_paths.is_none() || self.allowed_drivers.iter().any(|allowed| allowed == name) {
            return Ok(());
        }
        Err(format!("the worker does not allow {name:?}; add it to the worker's connector.allowed.odbc.drivers"))
    }

    /// Returns the value of a key that has no declaration, and marks the key as known.
    pub fn take(&mut self, key: &str) -> Option<&'a str> {
        self.known.insert(key.to_owned());
        self.properties.get(key).map(|value| value.trim())
    }

    pub fn read<T: Parse>(&mut self, prefixes: &[&str], declared: &Declaration) -> Option<T> {
        if self.is_exhausted() {
            return None;
        }
        let keys: Vec<String> = prefixes.iter().map(|prefix| format!("{prefix}{}", declared.key)).collect();
        self.known.extend(keys.iter().cloned());
        let given = keys.iter().find_map(|key| Some((key, self.properties.get(key)?.as_str())));
        let (key, text) = given.unwrap_or((keys.last()?, declared.default.unwrap_or_default()));
        self.bytes_read += text.len() + keys.iter().map(|key| size_of::<String>() + key.len()).sum::<usize>();
        if let Some(asked) = self.asked {
            asked.borrow_mut().push(Asked {
                key: key.clone(),
                kind: T::KIND,
                default: declared.default,
                doc: declared.doc,
            });
        }
        let text = if T::KEEPS_SPACES { text } else { text.trim() };
        if declared.default.is_none() && text.trim_matches([',', ' ']).is_empty() {
            self.refuse(key, format!("this setting is required. {}", declared.doc.trim()));
            return None;
        }
        let default = declared.default.filter(|_| self.is_lenient && text.trim().is_empty());
        T::parse(text)
            .or_else(|message| default.map_or(Err(message), T::parse))
            .map_err(|message| self.refuse(key, message))
            .ok()
    }

    fn is_exhausted(&self) -> bool {
        self.bytes_read > MAX_BYTES_READ
    }

    /// Takes every key under `prefix` that no declaration has read, as (rest of the key, value).
    pub fn take_under(&mut self, prefix: &str) -> Vec<(&'a str, &'a str)> {
        let unread = self.properties.iter().filter(|(key, _)| !self.known.contains(*key));
        let taken: Vec<_> = unread.filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, value.trim()))).collect();
        self.known.extend(taken.iter().map(|(rest, _)| format!("{prefix}{rest}")));
        taken
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.properties.keys().map(String::as_str)
    }

    /// Returns a setting's value if it is valid, and reports nothing if it is not. It is for keys that decide which
    /// others exist.
    pub fn peek<T: Parse>(&self, prefixes: &[&str], key: &str) -> Option<T> {
        let text = prefixes.iter().find_map(|prefix| self.properties.get(&format!("{prefix}{key}")))?;
        (!self.is_exhausted()).then(|| T::parse(text.trim()).ok())?
    }

    pub fn refuse(&mut self, key: &str, message: impl Into<String>) {
        let problem = Problem { key: key.to_owned(), message: message.into(), is_unknown: false };
        self.known.insert(problem.key.clone());
        if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Refuses a key that can have no effect or, if the reader is lenient, warns of it. Returns whether it only warned.
    pub fn refuse_or_ignore(&mut self, key: &str, reason: &str) -> bool {
        if self.is_lenient {
            self.ignore(key, reason);
        } else {
            self.refuse(key, reason);
        }
        self.is_lenient
    }

    pub fn ignore(&mut self, key: &str, reason: &str) {
        self.known.insert(key.to_owned());
        self.warn(format!("{key:.200} is ignored: {reason}"));
    }

    /// Reports each broken rule. A rule is a key, whether its value is wrong, and what to say if so.
    pub fn refuse_broken<'r>(&mut self, rules: impl IntoIterator<Item = (&'r str, bool, &'r str)>) {
        for (key, _, message) in rules.into_iter().filter(|(_, is_broken, _)| *is_broken) {
            self.refuse(key, message);
        }
    }

    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_PROBLEMS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Reads the config as if `changes` had been made to it. `origins` maps each changed key to the key that the user
    /// wrote, under which its problems are reported.
    pub fn as_if_given<T>(
        &mut self,
        changes: Properties,
        origins: &Properties,
        read: impl FnOnce(&mut Reader) -> T,
    ) -> T {
        let properties = self.properties.clone().into_iter().chain(changes).collect();
        let (known, warnings) = (std::mem::take(&mut self.known), self.take_warnings());
        let mut changed = Reader { properties: &properties, known, warnings, problems: Vec::new(), ..*self };
        let outcome = read(&mut changed);
        (self.known, self.warnings, self.bytes_read) = (changed.known, changed.warnings, changed.bytes_read);
        for Problem { key, message, .. } in changed.problems {
            let message = origins.iter().fold(message, |message, (ours, theirs)| message.replace(ours, theirs));
            self.refuse(origins.get(&key).unwrap_or(&key), message);
        }
        outcome
    }

    /// Reads the config as if each old name under `prefix` were the present one that it is paired with.
    pub fn with_old_names<T>(
        &mut self,
        prefix: &str,
        names: &[(&str, &str)],
        read: impl FnOnce(&mut Reader) -> T,
    ) -> T {
        let (mut changes, mut origins) = (Properties::new(), Properties::new());
        for (old, new) in names.iter().map(|(old, new)| (format!("{prefix}{old}"), format!("{prefix}{new}"))) {
            let Some(value) = self.properties.get(&old) else { continue };
            if self.properties.contains_key(&new) {
                self.ignore(&old, &format!("{new} takes its place"));
            } else {
                self.known.insert(old.clone());
                changes.insert(new.clone(), value.trim().to_owned());
                origins.insert(new, old);
            }
        }
        if changes.is_empty() { read(self) } else { self.as_if_given(changes, &origins, read) }
    }

    /// Refuses keys that Kafka Connect has and rowferry lacks, so that they are not taken for misspellings. In a
    /// pattern, `*` stands for any text.
    pub fn refuse_unsupported(&mut self, patterns: &[&str]) {
        for key in self.keys() {
            if !self.known.contains(key) && patterns.iter().any(|pattern| matches(pattern, key)) {
                self.refuse(key, "this version of rowferry does not support this setting; remove it");
            }
        }
    }

    /// Warns of each key that nothing read, unless `matters` holds for it or for the key that it seems to misspell.
    pub fn ignore_unknown(&mut self, matters: impl Fn(&str) -> bool) {
        for (key, spelling) in self.unknown_keys() {
            if !matters(key) && !spelling.as_deref().is_some_and(&matters) {
                self.ignore(key, &no_such_setting(spelling.as_deref()));
            }
        }
    }

    /// Returns the keys that nothing read, each with its likely spelling.
    fn unknown_keys(&self) -> Vec<(&'a str, Option<String>)> {
        let with_spelling = |(count, key): (usize, &'a str)| {
            let is_affordable = count * self.known.len() <= MAX_COMPARISONS;
            let spelling = is_affordable.then(|| nearest(key, self.known.iter().map(String::as_str))).flatten();
            (key, spelling.map(str::to_owned))
        };
        (1..).zip(self.keys().filter(|key| !self.known.contains(*key))).map(with_spelling).collect()
    }

    /// Refuses the keys that nothing read, and gives `settings` if there was no problem.
    pub fn finish<T>(mut self, settings: Option<T>) -> Result<T, Problems> {
        if self.is_exhausted() {
            let message = "the settings come to over 64 MiB once each table and child has its own; split the connector";
            return Err(Problems::one("name", message));
        }
        for (key, spelling) in self.unknown_keys() {
            self.problems.push(Problem {
                key: key.to_owned(),
                message: no_such_setting(spelling.as_deref()),
                is_unknown: true,
            });
        }
        settings.filter(|_| self.problems.is_empty()).ok_or(Problems(self.problems))
    }
}

pub fn no_such_setting(spelling: Option<&str>) -> String {
    match spelling {
        Some(spelling) => format!("there is no such setting; did you mean {spelling:?}?"),
        None => "there is no such setting; remove it".to_owned(),
    }
}

fn matches(pattern: &str, key: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => key.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == key,
    }
}

/// Returns the candidate that `typed` most likely misspells, if any is close.
pub fn nearest<'a>(typed: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    const MAX_COMPARED_BYTES: usize = 200;
    if typed.len() > MAX_COMPARED_BYTES {
        return None;
    }
    let typed = typed.to_lowercase();
    let max_edits = 2.max(typed.len() / 3);
    let near = candidates.filter(|candidate| candidate.len().abs_diff(typed.len()) <= max_edits);
    let scored = near.map(|candidate| (strsim::osa_distance(&typed, &candidate.to_lowercase()), candidate));
    scored.min().filter(|(distance, _)| *distance <= max_edits).map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::{Settings, settings};

    settings! {
        pub struct Sample {
            /// The tables to read.
            "tables" tables: Vec<String>,
            /// How long to wait.
            "poll.interval.ms" interval: Duration = "100",
            /// Whether to start with the old rows.
            "backfill" backfill: bool = "true",
        }
    }

    fn read(pairs: &[(&str, &str)]) -> Result<Sample, Problems> {
        let properties = pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let mut reader = Reader::new(&properties);
        let sample = Sample::read_under(&mut reader, &["table.a.", ""]);
        reader.refuse_unsupported(&["group.*"]);
        reader.finish(sample)
    }

    #[test]
    fn the_narrowest_prefix_wins_and_defaults_fill_the_rest() {
        let sample =
            read(&[("tables", r#" a , "b,c" ,"#), ("backfill", "true"), ("table.a.backfill", " FALSE ")]).unwrap();
        assert_eq!(sample.tables, ["a", r#""b,c""#]);
        assert_eq!((sample.interval, sample.backfill), (Duration::from_millis(100), false));
    }

    #[test]
    fn every_problem_is_reported_with_its_key() {
        let Problems(problems) =
            read(&[("backfill", "yes"), ("pol.interval.ms", "5"), ("group.size", "2")]).unwrap_err();
        let shown: Vec<_> = problems.iter().map(|problem| format!("{}: {}", problem.key, problem.message)).collect();
        assert_eq!(
            shown,
            [
                "tables: this setting is required. The tables to read.",
                r#"backfill: "yes" is neither true nor false"#,
                "group.size: this version of rowferry does not support this setting; remove it",
                r#"pol.interval.ms: there is no such setting; did you mean "poll.interval.ms"?"#,
            ]
        );
    }
}
