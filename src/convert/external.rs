//! The client of a registry that speaks Confluent's API.

use std::collections::{BTreeMap, HashSet};
use std::error::Error as _;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schema_registry_converter::async_impl::schema_registry::{SrSettings, perform_sr_call};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{RawError, RawRegisteredSchema, SrCall};
use serde_json::json;

use super::{Registered, Registry, SchemaId, SchemaText};
use crate::config::Secret;
use crate::connector::{Error, Fault, Result};

const SUBJECT_NOT_FOUND: u32 = 40401;
const VERSION_NOT_FOUND: u32 = 40402;
const SCHEMA_NOT_FOUND: u32 = 40403;
const MOST_REFERENCES: usize = 500;
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub enum Credentials {
    /// Those of each URL, if it has any.
    InUrl,
    /// `user:password`.
    Basic(Secret),
    Bearer(Secret),
}

pub struct ExternalRegistry {
    /// One for each URL: the library would go on to the next after any answer, and report only the last.
    servers: Vec<Arc<SrSettings>>,
}

impl ExternalRegistry {
    pub fn new(urls: &[Secret], credentials: &Credentials) -> Result<Self> {
        Ok(Self { servers: urls.iter().map(|url| shared_client(url, credentials)).collect::<Result<_>>()? })
    }

    /// Asks each URL in turn until one answers. Nothing if the answer has one of the codes in `absent`.
    async fn call(&self, call: SrCall<'_>, absent: &[u32]) -> Result<Option<RawRegisteredSchema>> {
        let mut outcome = Err(Error::setup("schema.registry.url names no registry"));
        for server in &self.servers {
            outcome = match perform_sr_call(server, call).await {
                Err(error) if reply_of(&error).is_some_and(|reply| absent.contains(&reply.error_code)) => Ok(None),
                answer => answer.map(Some).map_err(|error| classify(&error)),
            };
            if !outcome.as_ref().is_err_and(|error| error.fault == Fault::Unavailable) {
                break;
            }
        }
        outcome
    }

    async fn find(&self, call: SrCall<'_>, absent: &[u32]) -> Result<Option<Registered>> {
        let registered = |reply: RawRegisteredSchema| {
            Ok(Registered {
                id: reply.id.ok_or_else(not_a_registry)?,
                guid: reply.guid.and_then(|guid| guid.parse().ok()),
            })
        };
        self.call(call, absent).await?.map(registered).transpose()
    }
}

/// Each client holds a copy of the system's certificates, so converters with one URL and one login have the same.
fn shared_client(url: &Secret, credentials: &Credentials) -> Result<Arc<SrSettings>> {
    static IN_USE: Mutex<BTreeMap<[String; 2], Weak<SrSettings>>> = Mutex::new(BTreeMap::new());
    let mut builder = SrSettings::new_builder(url.expose().to_owned());
    let login = match credentials {
        Credentials::InUrl => String::new(),
        Credentials::Bearer(token) => {
            builder.set_token_authorization(token.expose());
            format!("Bearer {}", token.expose())
        }
        Credentials::Basic(info) => {
            let (user, password) = info.expose().split_once(':').unwrap_or((info.expose(), ""));
            builder.set_basic_authorization(user, Some(password));
            format!("Basic {}", info.expose())
        }
    };
    let mut in_use = IN_USE.lock();
    in_use.retain(|_, client| client.strong_count() > 0);
    let known = in_use.entry([url.expose().to_owned(), login]).or_default();
    if let Some(client) = known.upgrade() {
        return Ok(client);
    }
    let client = Arc::new(builder.set_timeout(Duration::from_secs(10)).build().map_err(|error| classify(&error))?);
    *known = Arc::downgrade(&client);
    Ok(client)
}

#[async_trait]
impl Registry for ExternalRegistry {
    async fn register(&self, subject: &str, schema: &str) -> Result<Registered> {
        self.find(SrCall::PostNew(&in_path(subject), &body(schema)), &[]).await?.ok_or_else(not_a_registry)
    }

    async fn look_up(&self, subject: &str, schema: &str) -> Result<Option<Registered>> {
        self.find(SrCall::PostForVersion(&in_path(subject), &body(schema)), &[SUBJECT_NOT_FOUND, SCHEMA_NOT_FOUND])
            .await
    }

    async fn latest(&self, subject: &str) -> Result<Option<Registered>> {
        self.find(SrCall::GetLatest(&in_path(subject)), &[SUBJECT_NOT_FOUND, VERSION_NOT_FOUND]).await
    }

    async fn fetch(&self, id: SchemaId) -> Result<SchemaText> {
        let name = id.to_string();
        let call = if let SchemaId::Number(number) = id { SrCall::GetById(number) } else { SrCall::GetByGuid(&name) };
        let unknown = || Fault::UnknownSchema.error(format!("the schema registry has no schema with id {id}"));
        let found = self.call(call, &[SCHEMA_NOT_FOUND]).await?.ok_or_else(unknown)?;
        if let Some(kind) = found.schema_type.filter(|kind| kind != "AVRO") {
            return Err(Fault::Undecodable.error(format!("schema {id} is {kind:.20}, not Avro")));
        }
        let mut text = SchemaText { schema: found.schema.ok_or_else(not_a_registry)?, references: Vec::new() };
        let (mut waiting, mut seen) = (found.references.unwrap_or_default(), HashSet::new());
        while let Some(reference) = waiting.pop() {
            let subject = in_path(&reference.subject);
            if !seen.insert((subject.clone(), reference.version)) {
                continue;
            }
            if seen.len() > MOST_REFERENCES {
                return Err(
                    Fault::Undecodable.error(format!("schema {id} refers to more than {MOST_REFERENCES} others"))
                );
            }
            let referred = self
                .call(SrCall::GetBySubjectAndVersion(&subject, reference.version), &[])
                .await?
                .ok_or_else(not_a_registry)?;
            text.references.push(referred.schema.ok_or_else(not_a_registry)?);
            waiting.extend(referred.references.unwrap_or_default());
        }
        Ok(text)
    }
}

/// The library escapes only a slash.
fn in_path(subject: &str) -> String {
    utf8_percent_encode(subject, IN_PATH).to_string()
}

fn body(schema: &str) -> String {
    json!({"schema": schema}).to_string()
}

fn not_a_registry() -> Error {
    Error::setup("the answer is not that of a schema registry; check schema.registry.url")
}

fn reply_of(error: &SRCError) -> Option<&RawError> {
    error.source()?.downcast_ref()
}

/// The library calls most outages permanent, and keeps the HTTP status only in its message.
fn classify(error: &SRCError) -> Error {
    let status = error.error.split_once("with status ").and_then(|(_, rest)| rest.get(..3)?.parse::<u16>().ok());
    let reason =
        format!("{:.2000}", reply_of(error).filter(|reply| reply.error_code != 0).map_or("", |reply| &reply.message));
    let Some(status) = status else {
        // The innermost cause says the most, and unlike the outer ones it does not repeat the URL.
        let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).skip(1).last();
        if innermost.is_some_and(|cause| cause.is::<serde_json::Error>()) {
            return not_a_registry();
        }
        let cause = innermost.map_or_else(|| error.error.clone(), ToString::to_string);
        return Fault::Unavailable.error(format!("the schema registry does not answer: {cause}"));
    };
    let answered = format!("the schema registry answered {status} {reason}");
    match status {
        408 | 429 | 500.. => Fault::Unavailable.error(answered.trim_end()),
        409 => Error::setup(format!(
            "the schema registry refuses the schema as incompatible ({reason}); change the subject's compatibility level, or undo the change to the table"
        )),
        _ => Error::setup(format!("{}; check schema.registry.url and its credentials", answered.trim_end())),
    }
}
