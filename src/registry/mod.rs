//! The built-in schema registry: a log of changes, from whose order every worker derives the same ids and versions.

mod catalog;
mod compatibility;
mod refusal;
mod resolution;
mod validity;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;

pub use catalog::{Candidate, Catalog, Reference, StoredSchema, Version, Which};
pub use compatibility::Level;
pub use refusal::Refusal;

use crate::connector::{Error, Fault, Result};
use crate::convert::{Registered, Registry, SchemaId, SchemaText};
use crate::failpoint;
use crate::kafka::{Horizon, Log};
use catalog::{Change, Registration};

pub struct BuiltInRegistry {
    log: Arc<Log>,
    known: RwLock<Arc<Catalog>>,
}

impl BuiltInRegistry {
    pub fn new(log: Arc<Log>) -> Self {
        Self { log, known: RwLock::default() }
    }

    /// All that any worker has done so far.
    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        Ok(self.replay("").await?.0)
    }

    /// Also returns what came of the change with this key.
    async fn replay(&self, key: &str) -> Result<(Arc<Catalog>, Option<Result<Vec<Version>, Refusal>>)> {
        self.log.catch_up(Horizon::Written).await?;
        let mut changes = self.log.entries::<Change>("")?;
        changes.sort_by_key(|entry| entry.offset);
        let (mut catalog, mut wanted) = (Catalog::default(), None);
        for entry in changes {
            let outcome = catalog.apply(entry.value);
            if entry.key == key {
                wanted = Some(outcome);
            }
        }
        let catalog = Arc::new(catalog);
        *self.known.write() = catalog.clone();
        Ok((catalog, wanted))
    }

    /// Returns the versions that the change made or deleted. `seen` keeps one that must fail out of the log.
    async fn commit(&self, seen: &Catalog, change: Change) -> Result<(Arc<Catalog>, Vec<Version>), Refusal> {
        seen.clone().apply(change.clone())?;
        // Each change has a key of its own, so compaction removes none.
        let key = uuid::Uuid::new_v4().to_string();
        failpoint::around("worker.schema", self.log.put(&key, &change)).await?;
        let (catalog, outcome) = self.replay(&key).await?;
        let lost = || {
            Error::setup(format!(
                "a change written to {} could not be read back; was the topic deleted?",
                self.log.topic()
            ))
        };
        Ok((catalog, outcome.ok_or_else(lost)??))
    }

    /// The subject's version that holds the schema, which is a new one unless there is one already.
    pub async fn add(&self, subject: &str, candidate: &Candidate) -> Result<(Arc<Catalog>, Version), Refusal> {
        loop {
            let catalog = self.catalog().await?;
            if let Ok(version) = catalog.find(subject, candidate, false) {
                return Ok((catalog, version));
            }
            let level = catalog.level_for(subject);
            let objections = level.objections(&catalog, candidate, &level.earlier_versions(&catalog, subject))?;
            if !objections.is_empty() {
                return Err(Refusal::Incompatible { subject: subject.to_owned(), level, objections });
            }
            let revision = (level != Level::None).then(|| catalog.revision(subject));
            let registration = Registration { subject: subject.to_owned(), candidate: candidate.clone(), revision };
            match self.commit(&catalog, Change::Register(registration)).await {
                Err(Refusal::Overtaken) => {}
                outcome => {
                    let (catalog, versions) = outcome?;
                    return Ok((catalog, *versions.first().ok_or(Refusal::NoSuchSchema)?));
                }
            }
        }
    }

    /// Deletes one version or, with none, the whole subject. Returns their numbers.
    pub async fn delete(&self, subject: &str, which: Option<Which>, permanent: bool) -> Result<Vec<u32>, Refusal> {
        let catalog = self.catalog().await?;
        let version =
            which.map(|which| catalog.version(subject, which, permanent || which != Which::Latest)).transpose()?;
        let change =
            Change::Delete { subject: subject.to_owned(), version: version.map(|version| version.number), permanent };
        Ok(self.commit(&catalog, change).await?.1.iter().map(|version| version.number).collect())
    }

    /// Sets or removes the level of a subject or, with none, of the registry.
    pub async fn configure(&self, subject: Option<&str>, level: Option<Level>) -> Result<(), Refusal> {
        let change = Change::Configure { subject: subject.map(str::to_owned), level };
        self.commit(&Catalog::default(), change).await.map(drop)
    }

    /// A catalog that has the id, if any has. No id is ever removed, so only a miss needs a look at the log.
    pub async fn catalog_with(&self, id: SchemaId) -> Result<Arc<Catalog>> {
        let known = self.known.read().clone();
        if known.schema(id).is_ok() { Ok(known) } else { self.catalog().await }
    }
}

fn registered(catalog: &Catalog, version: Version) -> Registered {
    Registered { id: version.id, guid: Some(catalog.schema_of(version).guid) }
}

#[async_trait]
impl Registry for BuiltInRegistry {
    async fn register(&self, subject: &str, schema: &str) -> Result<Registered> {
        match self.add(subject, &Candidate::new(schema, Vec::new())).await {
            Ok((catalog, version)) => Ok(registered(&catalog, version)),
            Err(Refusal::Failed(error)) => Err(error),
            Err(refusal) => Err(Error::setup(format!(
                "{refusal}; change the subject's compatibility level, or undo the change to the table"
            ))),
        }
    }

    async fn look_up(&self, subject: &str, schema: &str) -> Result<Option<Registered>> {
        let catalog = self.catalog().await?;
        let found = catalog.find(subject, &Candidate::new(schema, Vec::new()), false);
        Ok(found.ok().map(|version| registered(&catalog, version)))
    }

    async fn latest(&self, subject: &str) -> Result<Option<Registered>> {
        let catalog = self.catalog().await?;
        Ok(catalog.version(subject, Which::Latest, false).ok().map(|version| registered(&catalog, version)))
    }

    async fn fetch(&self, id: SchemaId) -> Result<SchemaText> {
        let catalog = self.catalog_with(id).await?;
        let unknown =
            |_| Fault::UnknownSchema.error(format!("the built-in schema registry has no schema with id {id}"));
        Ok(catalog.text_of(catalog.schema(id).map_err(unknown)?))
    }
}
