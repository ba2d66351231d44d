//! Reads which converters a worker or a connector has, and what a connector inherits from its worker.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::avro::{AvroFormat, IdPlace, SchemaChoice};
use super::converter::ConverterFormat;
use super::external_registry::ExternalRegistry;
use super::json::{JsonFormat, JsonStyle};
use super::registry_access::RegistryAccess;
use super::settings::{BasicSource, BearerSource, ConverterClass, ConverterSettings, HeaderSettings};
use super::{Converter, Registry};
use crate::config::key_stores::KeyStores;
use crate::config::{Properties, Reader, Secret, Settings};
use crate::connector::Result;
use crate::record::{Guesser, Side};

const CLASS_KEY: &str = "converter";
const URL_KEY: &str = "converter.schema.registry.url";
const ISSUER_KEY: &str = "converter.bearer.auth.issuer.endpoint.url";
const STORES: &str = "converter.schema.registry.";
/// Confluent's default for these is false, so a config that says so asks for no more than one that is silent.
const FALSE_IN_JAVA: [&str; 2] = ["converter.scrub.invalid.names", "converter.ignore.default.for.nullables"];

/// The chosen converter of keys or of values, with its settings.
#[derive(Clone, Debug)]
struct ChosenConverter {
    side: Side,
    settings: ConverterSettings,
    stores: KeyStores,
    /// The text of each setting that is not a default, for a connector to inherit.
    given: BTreeMap<String, Secret>,
}

impl ChosenConverter {
    fn read(reader: &mut Reader, side: Side, inherited: Option<&Self>) -> Option<Self> {
        let prefix = format!("{}.", side.name());
        if let Some(inherited) = inherited
            && reader.is_lenient
            && reader.peek::<String>(&[&prefix], CLASS_KEY).is_none_or(|class| class.is_empty())
        {
            let reason = format!("as in Kafka Connect, it applies only if the connector sets {prefix}{CLASS_KEY} too");
            reader.take(&format!("{prefix}{CLASS_KEY}"));
            for (rest, _) in reader.take_under(&format!("{prefix}{CLASS_KEY}.")) {
                reader.ignore(&format!("{prefix}{CLASS_KEY}.{rest}"), &reason);
            }
            return Some(inherited.clone());
        }
        let mut changes = Properties::new();
        for key in FALSE_IN_JAVA {
            if reader.is_lenient && reader.peek::<bool>(&[&prefix], key) == Some(false) {
                reader.ignore(&format!("{prefix}{key}"), "it is always true here");
                changes.insert(format!("{prefix}{key}"), "true".to_owned());
            }
        }
        reader.as_if_given(changes, &Properties::new(), |reader| Self::read_own(reader, side, &prefix, inherited))
    }

    fn read_own(reader: &mut Reader, side: Side, prefix: &str, inherited: Option<&Self>) -> Option<Self> {
        let own_stores = KeyStores::read_under(reader, &[&format!("{prefix}{STORES}")]);
        ConverterSettings::read_under(reader, &[prefix])?;
        for (key, path) in own_stores?.files() {
            reader
                .check_path(path.as_ref())
                .unwrap_or_else(|message| reader.refuse(&format!("{prefix}{STORES}{key}"), message));
        }
        let keys = ConverterSettings::DECLARED.iter().map(|declared| declared.key.to_owned());
        let keys = keys.chain(KeyStores::DECLARED.iter().map(|declared| format!("{STORES}{}", declared.key)));
        let own: BTreeMap<_, Secret> =
            keys.filter_map(|key| reader.peek(&[prefix], &key).map(|text| (key, text))).collect();
        let is_inherited = |key: &str| {
            // The worker's credentials go only to the worker's registry, and naming a class does not leave that registry.
            let is_about_registry = key.starts_with(STORES) || key.contains(".auth.");
            let is_for_other_issuer = key.ends_with("client.secret") && own.contains_key(ISSUER_KEY);
            !own.contains_key(if is_about_registry { URL_KEY } else { CLASS_KEY }) && !is_for_other_issuer
        };
        let mut given = inherited.map(|inherited| inherited.given.clone()).unwrap_or_default();
        given.retain(|key, _| is_inherited(key));
        given.extend(own.clone());
        let merged: Properties = given.iter().map(|(key, text)| (key.clone(), text.expose().to_owned())).collect();
        let mut whole = Reader::new(&merged);
        // Each value has passed the reader of its own config.
        whole.is_lenient = true;
        let (settings, stores) = (ConverterSettings::read(&mut whole)?, KeyStores::read_under(&mut whole, &[STORES])?);
        let chosen = Self { side, settings, stores, given };
        if chosen.settings.class == ConverterClass::Avro && !own.is_empty() {
            chosen.check(reader, prefix);
        }
        Some(chosen)
    }

    fn check(&self, reader: &mut Reader, prefix: &str) {
        let settings = &self.settings;
        let has_user_info = settings.user_info.is_some() || settings.old_user_info.is_some();
        let wants_user_info = settings.basic_source == BasicSource::UserInfo;
        let wants_oauth = settings.bearer_source == BearerSource::OAuth;
        let url_has_user = settings.registry_urls.iter().any(|url| url.0.expose().contains('@'));
        let needs_no_registering =
            "this has no effect while schemas are registered; set auto.register.schemas=false beside it";
        let without_effect = [
            (settings.registers && settings.uses_latest, "use.latest.version", needs_no_registering),
            (settings.registers && settings.fixed_id.0.is_some(), "use.schema.id", needs_no_registering),
            (
                has_user_info && !wants_user_info,
                "basic.auth.credentials.source",
                "set this to USER_INFO, or basic.auth.user.info is not sent",
            ),
            (
                settings.token_url.is_some() && !wants_oauth,
                "bearer.auth.issuer.endpoint.url",
                "this needs bearer.auth.credentials.source=OAUTHBEARER",
            ),
        ];
        for (_, key, reason) in without_effect.into_iter().filter(|(applies, ..)| *applies) {
            reader.refuse_or_ignore(&format!("{prefix}converter.{key}"), reason);
        }
        if settings.normalizes && settings.registry_urls.is_empty() {
            reader.ignore(&format!("{prefix}converter.normalize.schemas"), "it is only for an external registry");
        }
        let logins = [
            has_user_info && wants_user_info,
            settings.token.is_some(),
            wants_oauth,
            url_has_user && !(reader.is_lenient && wants_user_info),
        ];
        let problems = [
            (wants_user_info && !has_user_info, "basic.auth.user.info", "USER_INFO needs this, as user:password"),
            (
                wants_oauth && settings.token_endpoint().is_none(),
                "bearer.auth.issuer.endpoint.url",
                "OAUTHBEARER needs an http or https URL here, with bearer.auth.client.id and bearer.auth.client.secret",
            ),
            (
                logins.iter().filter(|given| **given).count() > 1,
                "schema.registry.url",
                "give only one of a user in the URL, basic.auth.user.info, bearer.auth.token and OAUTHBEARER",
            ),
        ];
        for (_, key, problem) in problems.into_iter().filter(|(applies, ..)| *applies) {
            reader.refuse(&format!("{prefix}converter.{key}"), problem);
        }
    }

    fn id_place(&self) -> IdPlace {
        if self.side == Side::Key { self.settings.key_id_place } else { self.settings.value_id_place }
    }

    fn avro(&self, built_in: &Arc<dyn Registry>) -> Result<AvroFormat> {
        let settings = &self.settings;
        let urls: Vec<Secret> = settings.registry_urls.iter().map(|url| url.0.clone()).collect();
        let registry: Arc<dyn Registry> = if urls.is_empty() {
            built_in.clone()
        } else {
            let access = RegistryAccess::open(settings, &self.stores)?;
            Arc::new(ExternalRegistry { urls, access, normalizes: settings.normalizes })
        };
        let choice = match settings.fixed_id.0 {
            _ if settings.registers => SchemaChoice::Register,
            Some(id) => SchemaChoice::Id { id, is_strict: settings.id_is_strict },
            None if settings.uses_latest => SchemaChoice::Latest { is_strict: settings.latest_is_strict },
            None => SchemaChoice::LookUp,
        };
        let strategy = if self.side == Side::Key { settings.key_strategy } else { settings.value_strategy };
        Ok(AvroFormat {
            side: self.side,
            registry,
            strategy,
            choice,
            id_place: self.id_place(),
            decoders: HashMap::default(),
            cached_bytes: 0,
        })
    }
}

/// The converters of a worker, or of a connector that overrides them.
#[derive(Clone, Debug)]
pub struct Converters {
    key: ChosenConverter,
    value: ChosenConverter,
}

impl Converters {
    pub const CLASSES: [&str; 10] = ConverterClass::NAMES;

    /// Reads both converters. What the config does not say is taken from `inherited`, but a side that names its own
    /// class inherits only the registry.
    pub fn read(reader: &mut Reader, inherited: Option<&Self>) -> Option<Self> {
        let key = ChosenConverter::read(reader, Side::Key, inherited.map(|converters| &converters.key));
        let value = ChosenConverter::read(reader, Side::Value, inherited.map(|converters| &converters.value));
        HeaderSettings::read(reader);
        reader.refuse_unsupported(&[
            "*.converter.schema.registry.ssl.cipher.suites",
            "*.converter.use.schema.guid",
            "*.converter.use.latest.with.metadata",
            "*.converter.context.name.strategy",
        ]);
        Some(Self { key: key?, value: value? })
    }

    /// Returns why a source could not send group messages with these converters, if it could not.
    pub fn objection_to_groups(&self) -> Option<&'static str> {
        let has_id_header = |chosen: &ChosenConverter| {
            chosen.settings.class == ConverterClass::Avro && chosen.id_place() == IdPlace::Header
        };
        let value = &self.value.settings;
        match value.class {
            _ if has_id_header(&self.key) || has_id_header(&self.value) => {
                Some("a group's members have no headers for their schema ids; use PrefixSchemaIdSerializer")
            }
            ConverterClass::Avro if value.fixed_id.0.is_some() => {
                Some("a group has a schema of its own; remove use.schema.id")
            }
            ConverterClass::Avro => None,
            ConverterClass::Json if value.has_schemas => None,
            _ => {
                Some("a sink knows a group by its schema; use AvroConverter for values, or JsonConverter with schemas")
            }
        }
    }

    pub fn takes_only_bytes(&self) -> bool {
        self.value.settings.class == ConverterClass::Bytes
    }

    pub fn open(&self, side: Side, built_in: &Arc<dyn Registry>) -> Result<Converter> {
        let chosen = if side == Side::Key { &self.key } else { &self.value };
        let settings = &chosen.settings;
        let format = match settings.class {
            ConverterClass::Avro => ConverterFormat::Avro(chosen.avro(built_in)?),
            ConverterClass::Json => ConverterFormat::Json(JsonFormat::new(
                settings.has_schemas,
                JsonStyle { decimals: settings.decimals, temporals: settings.temporals },
                settings.given_schema.clone(),
                settings.replaces_null,
            )),
            ConverterClass::Xml => ConverterFormat::Xml(Guesser::default()),
            ConverterClass::Text => ConverterFormat::Text,
            ConverterClass::Bytes => ConverterFormat::Bytes,
            ConverterClass::Number(number) => ConverterFormat::Number(number),
        };
        Ok(Converter::new(side, format))
    }
}
