//! The client of a registry that speaks Confluent's API.

use std::collections::HashSet;
use std::error::Error as _;
use std::time::Duration;

use async_trait::async_trait;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};

use super::{Registered, Registry, SchemaId, SchemaText};
use crate::config::Secret;
use crate::connector::{Error, Fault, Result};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const SUBJECT_NOT_FOUND: u64 = 40401;
const VERSION_NOT_FOUND: u64 = 40402;
const SCHEMA_NOT_FOUND: u64 = 40403;
const MOST_REFERENCES: usize = 500;
const MOST_REPLY_BYTES: usize = 16 << 20;
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub enum Credentials {
    /// Those of each URL, if it has any.
    InUrl,
    /// `user:password`.
    Basic(Secret),
    Bearer(Secret),
}

pub struct ExternalRegistry {
    http: reqwest::Client,
    urls: Vec<Secret>,
    credentials: Credentials,
    normalize: bool,
}

impl ExternalRegistry {
    pub fn new(urls: Vec<Secret>, credentials: Credentials, normalize: bool) -> Result<Self> {
        let http = reqwest::Client::builder().timeout(Duration::from_secs(10)).build();
        Ok(Self { http: http.map_err(unreachable)?, urls, credentials, normalize })
    }

    /// Asks each URL in turn until one answers. Nothing if the answer has one of the codes in `absent`.
    async fn call(&self, path: &str, body: Option<&Json>, absent: &[u64]) -> Result<Option<Json>> {
        let mut outcome = Err(Error::setup("schema.registry.url names no registry"));
        for url in &self.urls {
            outcome = self.call_at(url, path, body, absent).await;
            if !outcome.as_ref().is_err_and(|error| error.fault == Fault::Unavailable) {
                break;
            }
        }
        outcome
    }

    async fn call_at(&self, url: &Secret, path: &str, body: Option<&Json>, absent: &[u64]) -> Result<Option<Json>> {
        let url = format!("{}/{path}", url.expose());
        let request = match body {
            Some(body) => self.http.post(url).header("Content-Type", MEDIA_TYPE).body(body.to_string()),
            None => self.http.get(url),
        };
        let request = match &self.credentials {
            Credentials::InUrl => request,
            Credentials::Bearer(token) => request.bearer_auth(token.expose()),
            Credentials::Basic(info) => {
                let (user, password) = info.expose().split_once(':').unwrap_or((info.expose(), ""));
                request.basic_auth(user, Some(password))
            }
        };
        let mut response =
            request.header("Accept", format!("{MEDIA_TYPE}, application/json")).send().await.map_err(unreachable)?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            bytes.extend(chunk);
            if bytes.len() > MOST_REPLY_BYTES {
                return Err(not_a_registry());
            }
        }
        let reply: Json = serde_json::from_slice(&bytes).unwrap_or_default();
        let reason = format!("{:.2000}", reply["message"].as_str().unwrap_or_default());
        let answered = format!("the schema registry answered {} {reason}", response.status().as_u16());
        match response.status().as_u16() {
            200..300 => Ok(Some(reply)),
            404 if reply["error_code"].as_u64().is_some_and(|code| absent.contains(&code)) => Ok(None),
            408 | 429 | 500.. => Err(Fault::Unavailable.error(answered.trim_end())),
            409 => Err(Error::setup(format!(
                "the schema registry refuses the schema as incompatible ({reason}); change the subject's compatibility level, or undo the change to the table"
            ))),
            _ => Err(Error::setup(format!("{}; check schema.registry.url and its credentials", answered.trim_end()))),
        }
    }

    async fn post_schema(&self, path: String, schema: &str, absent: &[u64]) -> Result<Option<Registered>> {
        let path = if self.normalize { path + "?normalize=true" } else { path };
        self.call(&path, Some(&json!({"schema": schema})), absent).await?.as_ref().map(registered).transpose()
    }
}

#[async_trait]
impl Registry for ExternalRegistry {
    async fn register(&self, subject: &str, schema: &str) -> Result<Registered> {
        self.post_schema(subject_path(subject) + "/versions", schema, &[]).await?.ok_or_else(not_a_registry)
    }

    async fn look_up(&self, subject: &str, schema: &str) -> Result<Option<Registered>> {
        self.post_schema(subject_path(subject), schema, &[SUBJECT_NOT_FOUND, SCHEMA_NOT_FOUND]).await
    }

    async fn latest(&self, subject: &str) -> Result<Option<Registered>> {
        let path = subject_path(subject) + "/versions/latest";
        self.call(&path, None, &[SUBJECT_NOT_FOUND, VERSION_NOT_FOUND]).await?.as_ref().map(registered).transpose()
    }

    async fn fetch(&self, id: SchemaId) -> Result<SchemaText> {
        let path = match id {
            SchemaId::Number(number) => format!("schemas/ids/{number}"),
            SchemaId::Guid(guid) => format!("schemas/guids/{guid}"),
        };
        let unknown = || Fault::UnknownSchema.error(format!("the schema registry has no schema with id {id}"));
        let found = self.call(&path, None, &[SCHEMA_NOT_FOUND]).await?.ok_or_else(unknown)?;
        if let Some(kind) = found["schemaType"].as_str().filter(|kind| *kind != "AVRO") {
            return Err(Fault::Undecodable.error(format!("schema {id} is {kind:.20}, not Avro")));
        }
        let text_of = |reply: &Json| reply["schema"].as_str().map(str::to_owned).ok_or_else(not_a_registry);
        let references_of = |reply: &Json| reply["references"].as_array().cloned().unwrap_or_default();
        let mut text = SchemaText { schema: text_of(&found)?, references: Vec::new() };
        let (mut waiting, mut seen) = (references_of(&found), HashSet::new());
        while let Some(reference) = waiting.pop() {
            let (subject, version) =
                reference["subject"].as_str().zip(reference["version"].as_i64()).ok_or_else(not_a_registry)?;
            let path = format!("{}/versions/{version}?deleted=true", subject_path(subject));
            if !seen.insert(path.clone()) {
                continue;
            }
            if seen.len() > MOST_REFERENCES {
                return Err(
                    Fault::Undecodable.error(format!("schema {id} refers to more than {MOST_REFERENCES} others"))
                );
            }
            let referred = self.call(&path, None, &[]).await?.ok_or_else(not_a_registry)?;
            text.references.push(text_of(&referred)?);
            waiting.extend(references_of(&referred));
        }
        Ok(text)
    }
}

fn subject_path(subject: &str) -> String {
    format!("subjects/{}", utf8_percent_encode(subject, IN_PATH))
}

fn registered(reply: &Json) -> Result<Registered> {
    let id = reply["id"].as_u64().and_then(|id| id.try_into().ok()).ok_or_else(not_a_registry)?;
    Ok(Registered { id, guid: reply["guid"].as_str().and_then(|guid| guid.parse().ok()) })
}

fn not_a_registry() -> Error {
    Error::setup("the answer is not that of a schema registry; check schema.registry.url")
}

fn unreachable(error: reqwest::Error) -> Error {
    let error = error.without_url();
    // The innermost cause says the most.
    let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    let cause = innermost.map_or_else(|| error.to_string(), ToString::to_string);
    if error.is_builder() {
        return Error::setup(format!("cannot call the schema registry ({cause}); check its URL and credentials"));
    }
    Fault::Unavailable.error(format!("the schema registry does not answer: {cause}"))
}
