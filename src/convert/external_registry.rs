//! The client of a registry that speaks Confluent's API.
//!
//! The replies' types are `schema_registry_converter`'s. Its calls cannot name a subject beside an id, ask for a deleted
//! version, or show a schema's rules, so the requests are made here.

use std::collections::HashSet;
use std::error::Error as _;

use async_trait::async_trait;
use reqwest::{Method, RequestBuilder, Url, header};
use schema_registry_converter::schema_registry_common::{RawError, RawRegisteredSchema};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::registry_access::RegistryAccess;
use super::{Registered, Registry, SchemaId, SchemaText};
use crate::config::Secret;
use crate::connector::{Error, Fault, Result};

const SUBJECT_NOT_FOUND: u32 = 40401;
const VERSION_NOT_FOUND: u32 = 40402;
const SCHEMA_NOT_FOUND: u32 = 40403;
const MAX_REFERENCES: usize = 500;
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// Records may be older than the deletion of their schema, or of one that it refers to.
const WITH_DELETED: (&str, &str) = ("deleted", "true");

/// A schema registry that is reached over HTTP, at one of several URLs.
pub struct ExternalRegistry {
    pub urls: Vec<Secret>,
    pub access: RegistryAccess,
    pub normalizes: bool,
}

/// One request to the registry. It is a POST if it has a schema to send, and otherwise a GET.
#[derive(Clone, Copy, Default)]
struct RegistryCall<'a> {
    path: &'a [&'a str],
    query: &'a [(&'a str, &'a str)],
    schema: Option<&'a str>,
    /// The error codes which mean that there is no such thing.
    absent: &'a [u32],
}

#[derive(Deserialize)]
struct RegistryReply {
    #[serde(flatten)]
    found: RawRegisteredSchema,
    #[serde(default, rename = "ruleSet")]
    rules: Json,
}

impl RegistryReply {
    /// Refuses a schema whose rules would change records. Confluent's serializers run those on each record, for example
    /// to encrypt some fields.
    fn check_writable(&self) -> Result<()> {
        let mut rules =
            ["domainRules", "encodingRules"].iter().filter_map(|kind| self.rules[kind].as_array()).flatten();
        match rules.find(|rule| rule["kind"] != "CONDITION" && rule["mode"] != "READ" && rule["disabled"] != true) {
            None => Ok(()),
            Some(rule) => Err(Error::setup(format!(
                "the schema has the rule {:.100} of type {:.40}, which rowferry cannot run, so the values would be \
                 written as they are; use a schema without that rule",
                rule["name"].to_string(),
                rule["type"].to_string()
            ))),
        }
    }
}

impl ExternalRegistry {
    /// Asks each URL in turn until one answers.
    async fn call(&self, call: RegistryCall<'_>) -> Result<Option<RegistryReply>> {
        let mut outcome = Err(Error::setup("schema.registry.url names no registry"));
        for url in &self.urls {
            outcome = send(self.request(url, call).await?, call.absent).await;
            if !outcome.as_ref().is_err_and(|error| error.fault == Fault::Unavailable) {
                break;
            }
        }
        outcome
    }

    async fn request(&self, base: &Secret, call: RegistryCall<'_>) -> Result<RequestBuilder> {
        let mut url = Url::parse(base.expose()).map_err(|_| not_a_registry())?;
        url.path_segments_mut().map_err(|()| not_a_registry())?.pop_if_empty().extend(call.path);
        if !call.query.is_empty() {
            url.query_pairs_mut().extend_pairs(call.query);
        }
        let Some(schema) = call.schema else { return self.access.request(Method::GET, url).await };
        if self.normalizes {
            url.query_pairs_mut().append_pair("normalize", "true");
        }
        let request = self.access.request(Method::POST, url).await?.header(header::CONTENT_TYPE, MEDIA_TYPE);
        Ok(request.header(header::ACCEPT, MEDIA_TYPE).json(&json!({"schema": schema})))
    }

    /// Finds a version that records may be written under.
    async fn find(&self, call: RegistryCall<'_>) -> Result<Option<Registered>> {
        let Some(reply) = self.call(call).await? else { return Ok(None) };
        reply.check_writable()?;
        let guid = reply.found.guid.and_then(|guid| guid.parse().ok());
        Ok(Some(Registered { id: reply.found.id.ok_or_else(not_a_registry)?, guid }))
    }

    async fn by_id(&self, id: SchemaId, subject: Option<&str>) -> Result<RegistryReply> {
        let kind = if let SchemaId::Number(_) = id { "ids" } else { "guids" };
        let (name, mut query) = (id.to_string(), vec![WITH_DELETED]);
        query.extend(subject.map(|subject| ("subject", subject)));
        let call =
            RegistryCall { path: &["schemas", kind, &name], query: &query, schema: None, absent: &[SCHEMA_NOT_FOUND] };
        let mut found = self.call(call).await?;
        // The topic may have been renamed or mirrored, and its schemas registered under the old name.
        if found.is_none() && subject.is_some() {
            found = self.call(RegistryCall { query: &[WITH_DELETED], ..call }).await?;
        }
        found.ok_or_else(|| Fault::UnknownSchema.error(format!("the schema registry has no schema with id {id}")))
    }

    async fn with_references(&self, id: SchemaId, found: RawRegisteredSchema) -> Result<SchemaText> {
        if let Some(kind) = found.schema_type.filter(|kind| kind != "AVRO") {
            return Err(Fault::Undecodable.error(format!("schema {id} is {kind:.20}, not Avro")));
        }
        let mut text = SchemaText { schema: found.schema.ok_or_else(not_a_registry)?, references: Vec::new() };
        let (mut waiting, mut seen) = (vec![(found.subject, found.references)], HashSet::new());
        while let Some((referrer, references)) = waiting.pop() {
            for reference in references.unwrap_or_default() {
                let subject = in_context_of(referrer.as_deref(), &reference.subject);
                if !seen.insert((subject.clone(), reference.version)) {
                    continue;
                }
                if seen.len() > MAX_REFERENCES {
                    let too_many = format!("schema {id} refers to more than {MAX_REFERENCES} others");
                    return Err(Fault::Undecodable.error(too_many));
                }
                let path = ["subjects", &subject, "versions", &reference.version.to_string()];
                let referred =
                    self.call(RegistryCall { path: &path, query: &[WITH_DELETED], ..RegistryCall::default() }).await?;
                let referred = referred.ok_or_else(not_a_registry)?.found;
                text.references.push(referred.schema.ok_or_else(not_a_registry)?);
                waiting.push((Some(subject), referred.references));
            }
        }
        Ok(text)
    }
}

/// Qualifies a reference that names no context with the context of the schema that has it. A context is written as
/// `:.name:`.
fn in_context_of(referrer: Option<&str>, subject: &str) -> String {
    match referrer.and_then(|referrer| referrer.strip_prefix(":.")?.split_once(':')) {
        Some((context, _)) if !subject.starts_with(":.") => format!(":.{context}:{subject}"),
        _ => subject.to_owned(),
    }
}

#[async_trait]
impl Registry for ExternalRegistry {
    async fn register(&self, subject: &str, schema: &str) -> Result<Registered> {
        let call =
            RegistryCall { path: &["subjects", subject, "versions"], schema: Some(schema), ..RegistryCall::default() };
        self.find(call).await?.ok_or_else(not_a_registry)
    }

    async fn look_up(&self, subject: &str, schema: &str) -> Result<Option<Registered>> {
        let (path, absent) = (&["subjects", subject], &[SUBJECT_NOT_FOUND, SCHEMA_NOT_FOUND]);
        self.find(RegistryCall { path, query: &[("deleted", "false")], schema: Some(schema), absent }).await
    }

    async fn latest(&self, subject: &str) -> Result<Option<Registered>> {
        let (path, absent) = (&["subjects", subject, "versions", "latest"], &[SUBJECT_NOT_FOUND, VERSION_NOT_FOUND]);
        self.find(RegistryCall { path, absent, ..RegistryCall::default() }).await
    }

    async fn fetch(&self, id: SchemaId, subject: Option<&str>) -> Result<SchemaText> {
        self.with_references(id, self.by_id(id, subject).await?.found).await
    }

    async fn fetch_for_writing(&self, id: SchemaId, subject: &str) -> Result<SchemaText> {
        let reply = self.by_id(id, Some(subject)).await?;
        reply.check_writable()?;
        self.with_references(id, reply.found).await
    }

    fn has_contexts(&self) -> bool {
        true
    }
}

/// Sends a request. Returns `None` if the answer has one of the error codes in `absent`.
async fn send(request: RequestBuilder, absent: &[u32]) -> Result<Option<RegistryReply>> {
    let response = request.send().await.map_err(unanswered)?;
    let status = response.status().as_u16();
    let body = response.bytes().await.map_err(unanswered)?;
    if (200..300).contains(&status) {
        return serde_json::from_slice(&body).map(Some).map_err(|_| not_a_registry());
    }
    let refusal = serde_json::from_slice::<RawError>(&body).ok();
    if refusal.as_ref().is_some_and(|refusal| absent.contains(&refusal.error_code)) {
        return Ok(None);
    }
    let reason = format!("{:.2000}", refusal.map(|refusal| refusal.message).unwrap_or_default());
    let answered = format!("the schema registry answered {status} {reason}");
    Err(match status {
        408 | 429 | 500.. => Fault::Unavailable.error(answered.trim_end()),
        409 => Error::setup(format!(
            "the schema registry refuses the schema as incompatible ({reason}); change the subject's compatibility level, or undo the change to the table"
        )),
        _ => Error::setup(format!("{}; check schema.registry.url and its credentials", answered.trim_end())),
    })
}

fn not_a_registry() -> Error {
    Error::setup("the answer is not that of a schema registry; check schema.registry.url")
}

/// Describes a failed request by its innermost cause, which says the most. The URL is left out, since it may hold a
/// password.
fn unanswered(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    let cause = innermost.map_or_else(|| error.to_string(), ToString::to_string);
    Fault::Unavailable.error(format!("the schema registry does not answer: {cause}"))
}
