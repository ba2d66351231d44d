use std::collections::HashSet;
use std::error::Error as _;
use std::time::Duration;

use async_trait::async_trait;
use schema_registry_converter::async_impl::schema_registry::{
    SrSettings, get_referenced_schema, get_schema_by_id, post_schema,
};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{RawError, SchemaType, SuppliedSchema};

use crate::connector::{Error, Fault, Result};

const SCHEMA_NOT_FOUND: u32 = 40403;
const MOST_REFERENCES: usize = 500;

#[async_trait]
pub trait Registry: Send + Sync {
    /// The id of `schema`, which becomes a version of `subject` unless it is one already.
    async fn register(&self, subject: &str, schema: &str) -> Result<u32>;

    /// Fails with [`Fault::UnknownSchema`] only if the registry says that there is no such id.
    async fn fetch(&self, id: u32) -> Result<SchemaText>;
}

/// A schema, with those that it refers to by name.
#[derive(Clone, Debug, Default)]
pub struct SchemaText {
    pub schema: String,
    pub references: Vec<String>,
}

/// A registry that speaks Confluent's API.
pub struct ExternalRegistry {
    settings: SrSettings,
}

impl ExternalRegistry {
    pub fn new(first_url: &str, other_urls: &[&str]) -> Result<Self> {
        let mut builder = SrSettings::new_builder(first_url.to_owned());
        for url in other_urls {
            builder.add_url((*url).to_owned());
        }
        let settings = builder.set_timeout(Duration::from_secs(10)).build().map_err(|error| classify(&error))?;
        Ok(Self { settings })
    }
}

#[async_trait]
impl Registry for ExternalRegistry {
    async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let supplied = SuppliedSchema::new(None, SchemaType::Avro, schema.to_owned());
        let registered = post_schema(&self.settings, subject.to_owned(), supplied).await;
        Ok(registered
            .map_err(|error| classify(&error).context(format_args!("cannot register a schema for {subject}")))?
            .id)
    }

    async fn fetch(&self, id: u32) -> Result<SchemaText> {
        let found = get_schema_by_id(id, &self.settings).await.map_err(|error| match reply_of(&error) {
            Some(reply) if reply.error_code == SCHEMA_NOT_FOUND => {
                Fault::UnknownSchema.error(format!("the schema registry has no schema with id {id}"))
            }
            _ => classify(&error),
        })?;
        if found.schema_type != SchemaType::Avro {
            return Err(Fault::Undecodable.error(format!("schema {id} is {:?}, not Avro", found.schema_type)));
        }
        let mut text = SchemaText { schema: found.schema, references: Vec::new() };
        let (mut waiting, mut seen) = (found.references, HashSet::new());
        while let Some(reference) = waiting.pop() {
            if !seen.insert((reference.subject.clone(), reference.version)) {
                continue;
            }
            if seen.len() > MOST_REFERENCES {
                return Err(
                    Fault::Undecodable.error(format!("schema {id} refers to more than {MOST_REFERENCES} others"))
                );
            }
            let referred = get_referenced_schema(&self.settings, &reference).await.map_err(|error| classify(&error))?;
            text.references.push(referred.schema);
            waiting.extend(referred.references);
        }
        Ok(text)
    }
}

fn reply_of(error: &SRCError) -> Option<&RawError> {
    error.source()?.downcast_ref()
}

/// The client library calls most outages permanent, and keeps the HTTP status only in its message.
fn classify(error: &SRCError) -> Error {
    let status = error.error.split_once("with status ").and_then(|(_, rest)| rest.get(..3)?.parse::<u16>().ok());
    let reason = reply_of(error).filter(|reply| reply.error_code != 0).map_or("", |reply| &reply.message);
    match status {
        None => {
            // The innermost cause says the most, and unlike the outer ones it does not repeat the URL.
            let causes = std::iter::successors(error.source(), |cause| (*cause).source());
            let cause = causes.skip(1).last().map_or_else(|| error.error.clone(), ToString::to_string);
            Fault::Unavailable.error(format!("the schema registry does not answer: {cause}"))
        }
        Some(status @ (408 | 429 | 500..)) => {
            Fault::Unavailable.error(format!("the schema registry answered {status} {reason}"))
        }
        Some(409) => Error::setup(format!(
            "the schema registry refuses the schema as incompatible ({reason}); change the subject's compatibility level, or undo the change to the table"
        )),
        Some(status) => Error::setup(format!(
            "the schema registry answered {status} {reason}; check schema.registry.url and its credentials"
        )),
    }
}
