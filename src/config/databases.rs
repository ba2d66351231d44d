//! The databases that the worker's properties name.

use std::collections::{BTreeMap, BTreeSet};

use super::{Reader, Secret, Settings, settings};

settings! {
    /// Each key stands after `databases.<name>.`.
    pub struct NamedDatabase {
        /// The database, as a native or JDBC URL. Its name has letters, digits, `_` and `-`.
        "url" url: Secret,
        /// The user, if not the URL's.
        "user" user: Option<String> = "",
        /// The password, if not the URL's.
        "password" password: Option<Secret> = "",
    }
}

#[derive(Clone, Debug, Default)]
pub struct NamedDatabases(pub BTreeMap<String, NamedDatabase>);

impl NamedDatabases {
    /// `check` says what is wrong with a database's URL.
    pub fn read(reader: &mut Reader, check: impl Fn(&NamedDatabase) -> Result<(), String>) -> Self {
        let names: BTreeSet<&str> =
            reader.keys().filter_map(|key| Some(key.strip_prefix("databases.")?.rsplit_once('.')?.0)).collect();
        let mut databases = Self::default();
        for name in names {
            let prefix = format!("databases.{name}.");
            let Some(database) = NamedDatabase::read_under(reader, &[&prefix]) else { continue };
            let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            let checked = if is_plain {
                check(&database)
            } else {
                Err("a database's name has only letters, digits, _ and -".to_owned())
            };
            match checked {
                Ok(()) => drop(databases.0.insert(name.to_owned(), database)),
                Err(message) => reader.refuse(&format!("{prefix}url"), message),
            }
        }
        databases
    }

    pub fn get(&self, name: &str) -> Result<&NamedDatabase, String> {
        self.0.get(name).ok_or_else(|| self.no_such(name))
    }

    pub fn no_such(&self, name: &str) -> String {
        match self.0.keys().map(String::as_str).collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => {
                format!("the worker has no database {name:?}; set databases.<name>.url in its properties")
            }
            known => format!("the worker has no database {name:?}; it has {known}"),
        }
    }
}
