//! The built-in schema registry: a log of registrations, from whose order every worker derives the same ids.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::connector::{Error, Fault, Result};
use crate::convert::{Registry, SchemaText, avro};
use crate::kafka::{Horizon, Log};

/// Each has a key of its own, so compaction removes none.
#[derive(Serialize, Deserialize)]
struct Registration {
    subject: String,
    schema: String,
}

#[derive(Default)]
pub struct Catalog {
    /// The schema with id n is at n - 1.
    schemas: Vec<String>,
    ids: HashMap<String, u32>,
    /// The id of each version, from version 1.
    subjects: BTreeMap<String, Vec<u32>>,
}

impl Catalog {
    pub fn schema(&self, id: u32) -> Option<&str> {
        self.schemas.get(id.checked_sub(1)? as usize).map(String::as_str)
    }

    pub fn subjects(&self) -> impl Iterator<Item = &str> {
        self.subjects.keys().map(String::as_str)
    }

    pub fn versions(&self, subject: &str) -> Option<&[u32]> {
        self.subjects.get(subject).map(Vec::as_slice)
    }

    /// The id, if the schema is a version of the subject.
    pub fn find(&self, subject: &str, schema: &str) -> Option<u32> {
        self.ids.get(&compact(schema)).copied().filter(|id| self.versions(subject).is_some_and(|ids| ids.contains(id)))
    }

    fn add(&mut self, Registration { subject, schema }: Registration) {
        let id = *self.ids.entry(schema).or_insert_with_key(|schema| {
            self.schemas.push(schema.clone());
            self.schemas.len() as u32
        });
        let versions = self.subjects.entry(subject).or_default();
        if !versions.contains(&id) {
            versions.push(id);
        }
    }
}

/// Spacing does not make a schema a different one.
fn compact(schema: &str) -> String {
    serde_json::from_str::<serde_json::Value>(schema).map_or_else(|_| schema.to_owned(), |json| json.to_string())
}

pub struct BuiltInRegistry {
    log: Arc<Log>,
    known: RwLock<Arc<Catalog>>,
}

impl BuiltInRegistry {
    pub fn new(log: Arc<Log>) -> Self {
        Self { log, known: RwLock::default() }
    }

    /// All that any worker has registered so far.
    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        self.log.catch_up(Horizon::Written).await?;
        let mut registrations = self.log.entries::<Registration>("")?;
        registrations.sort_by_key(|entry| entry.offset);
        let mut catalog = Catalog::default();
        registrations.into_iter().for_each(|entry| catalog.add(entry.value));
        let catalog = Arc::new(catalog);
        *self.known.write() = catalog.clone();
        Ok(catalog)
    }

    /// Nothing is ever removed, so only a miss needs a look at the log.
    async fn look_up<T>(&self, find: impl Fn(&Catalog) -> Option<T>) -> Result<Option<T>> {
        let known = find(&self.known.read());
        if known.is_some() { Ok(known) } else { Ok(find(&*self.catalog().await?)) }
    }

    /// The error says why this is not an Avro schema.
    pub fn check(schema: &str) -> Result<(), String> {
        avro::Decoder::new(&SchemaText { schema: schema.to_owned(), references: Vec::new() })?;
        apache_avro::Schema::parse_str(schema).map(drop).map_err(|error| error.to_string())
    }
}

#[async_trait]
impl Registry for BuiltInRegistry {
    async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        if let Some(id) = self.look_up(|catalog| catalog.find(subject, schema)).await? {
            return Ok(id);
        }
        self.log
            .put(
                &uuid::Uuid::new_v4().to_string(),
                &Registration { subject: subject.to_owned(), schema: compact(schema) },
            )
            .await?;
        let id = self.catalog().await?.find(subject, schema);
        id.ok_or_else(|| {
            Error::setup(format!(
                "a schema written to {} could not be read back; was the topic deleted?",
                self.log.topic()
            ))
        })
    }

    async fn fetch(&self, id: u32) -> Result<SchemaText> {
        let schema = self.look_up(|catalog| catalog.schema(id).map(str::to_owned)).await?;
        let unknown = || Fault::UnknownSchema.error(format!("the built-in schema registry has no schema with id {id}"));
        Ok(SchemaText { schema: schema.ok_or_else(unknown)?, references: Vec::new() })
    }
}
