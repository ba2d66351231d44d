//! The request to replicate a database.

use serde::{Deserialize, Serialize};

use crate::sql::Database;
use crate::worker::RequestError;

const MAX_NAME_LENGTH: usize = 100;

/// A request to copy one database's tables into another, and to keep them equal.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Replication {
    /// A database's URL, or the name of one of the worker's databases.
    pub source: String,
    pub target: String,
    /// It starts the names of the connectors and of the topics. By default, the name of the source's database.
    pub name: Option<String>,
    /// The entries of the source's `tables`. By default, all the tables of the database.
    #[serde(default)]
    pub tables: Vec<String>,
    /// The entries of the source's `tables.exclude`.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// The source's `capture.method`.
    pub capture: Option<String>,
    /// The sink's `target.constraints`. By default `suspend`, if one of the target's tables has a foreign key or a trigger.
    pub constraints: Option<String>,
    /// The setting `transactions` of both connectors. By default true, if the source's database allows it and the target's
    /// constraints are not enforced on request.
    pub transactions: Option<bool>,
    /// The sink's `schema.mirror.drop.columns`.
    #[serde(default)]
    pub drop_columns: bool,
    /// Whether only to check, and to create nothing.
    #[serde(default)]
    pub dry_run: bool,
}

impl Replication {
    /// A name has no dot, so that no replication's topics start with the name of another.
    pub(super) fn name_for(&self, source: &Database) -> Result<String, RequestError> {
        let is_allowed = |symbol: char| symbol.is_ascii_alphanumeric() || matches!(symbol, '_' | '-');
        let name = self.name.clone().unwrap_or_else(|| {
            let address = source.address();
            let database = address.rsplit('/').next().and_then(|last| last.split('.').next()).unwrap_or_default();
            database.replace(|symbol| !is_allowed(symbol), "_")
        });
        // Kafka's own topics start with two underscores, and a sink's pattern never matches those.
        if !(1..=MAX_NAME_LENGTH).contains(&name.len()) || !name.chars().all(is_allowed) || name.starts_with("__") {
            return Err(RequestError::BadRequest(format!(
                "{name:?} cannot name a replication; give a name of up to {MAX_NAME_LENGTH} letters, digits, '_' and '-'"
            )));
        }
        Ok(name)
    }
}
