use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::avro::{Avro, Choice, IdPlace, Strategy};
use super::external::{Credentials, ExternalRegistry};
use super::json::{DecimalFormat, GivenSchema, Json, Style, TemporalFormat};
use super::{Converter, Format, Registry};
use crate::config::{Parse, Properties, Reader, Secret, Settings, choice, settings};
use crate::connector::Result;
use crate::record::{Guesser, Side};

const CLASS_KEY: &str = "converter";
const URL_KEY: &str = "converter.schema.registry.url";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Avro,
    Json,
    Text,
    Bytes,
    Xml,
}

impl Parse for Class {
    /// As in Kafka Connect, the package and the word `Converter` may be left out.
    fn parse(text: &str) -> Result<Self, String> {
        let is_named = |(class, _): &(&str, Self)| {
            let short = class.rsplit('.').next().unwrap_or(class);
            [class, short, short.trim_end_matches("Converter")].iter().any(|name| name.eq_ignore_ascii_case(text))
        };
        let mut all = Converters::CLASSES.into_iter().zip([Self::Avro, Self::Json, Self::Text, Self::Bytes, Self::Xml]);
        let found = all.find(is_named).map(|(_, class)| class);
        found.ok_or_else(|| format!("{text:?} is not supported; use {}", Converters::CLASSES.join(" or ")))
    }
}

choice! {
    pub enum BasicSource {
        Url = "URL",
        UserInfo = "USER_INFO",
    }
}

choice! {
    pub enum BearerSource {
        StaticToken = "STATIC_TOKEN",
    }
}

choice! {
    pub enum Always {
        True = "true",
    }
}

choice! { pub enum Encoding {
        Utf8 = "UTF-8" | "UTF8",
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Unnormalized;

impl Parse for Unnormalized {
    fn parse(text: &str) -> Result<Self, String> {
        let remedy = "this cannot be honoured; turn normalize on in the registry's config, and remove this";
        if bool::parse(text)? { Err(remedy.to_owned()) } else { Ok(Self) }
    }
}

choice! {
    pub enum HeaderClass {
        Simple = "org.apache.kafka.connect.storage.SimpleHeaderConverter" | "SimpleHeaderConverter",
    }
}

settings! {
    /// Each key stands after `key.` or `value.`.
    pub struct ConverterSettings {
        /// `AvroConverter`, `JsonConverter`, `StringConverter`, `ByteArrayConverter` or `XmlConverter`, with or without its package. See [formats](formats.md).
        "converter" class: Class = "io.confluent.connect.avro.AvroConverter",
        /// Avro: the schema registry, or several URLs of the same one. With none, the built-in registry is used.
        "converter.schema.registry.url" registry_urls: Vec<RegistryUrl> = "",
        /// Avro: `URL` for the user and password in the registry's URL, or `USER_INFO`.
        "converter.basic.auth.credentials.source" basic_source: BasicSource = "URL",
        /// Avro: `user:password` for the registry, with `USER_INFO`.
        "converter.basic.auth.user.info" user_info: Option<Secret> = "",
        /// Avro: the older name of `basic.auth.user.info`.
        "converter.schema.registry.basic.auth.user.info" old_user_info: Option<Secret> = "",
        /// Avro: only `STATIC_TOKEN`.
        "converter.bearer.auth.credentials.source" _bearer_source: BearerSource = "STATIC_TOKEN",
        /// Avro: a bearer token for the registry.
        "converter.bearer.auth.token" token: Option<Secret> = "",
        /// Avro: whether a source registers its schemas. If not, each must be a version of its subject already.
        "converter.auto.register.schemas" registers: bool = "true",
        /// Avro: write under the subject's latest schema. It needs `auto.register.schemas=false`.
        "converter.use.latest.version" uses_latest: bool = "false",
        /// Avro: whether it is an error that the latest schema lacks a field. If not, the field is left out.
        "converter.latest.compatibility.strict" latest_is_strict: bool = "true",
        /// Avro: write under the schema with this id, or -1 for none. It needs `auto.register.schemas=false`.
        "converter.use.schema.id" fixed_id: FixedId = "-1",
        /// Avro: whether it is an error that the schema with that id lacks a field. If not, the field is left out.
        "converter.id.compatibility.strict" id_is_strict: bool = "true",
        /// Avro: only `false`. Set `normalize` in the registry's own config instead.
        "converter.normalize.schemas" _normalizes: Unnormalized = "false",
        /// Avro: the subject of keys. `TopicNameStrategy`, `RecordNameStrategy` or `TopicRecordNameStrategy`, with or without its package.
        "converter.key.subject.name.strategy" key_strategy: Strategy = "TopicNameStrategy",
        /// Avro: the subject of values.
        "converter.value.subject.name.strategy" value_strategy: Strategy = "TopicNameStrategy",
        /// Avro: where a source puts a key's schema id. `PrefixSchemaIdSerializer` or `HeaderSchemaIdSerializer`, with or without its package.
        "converter.key.schema.id.serializer" key_id_place: IdPlace = "PrefixSchemaIdSerializer",
        /// Avro: where a source puts a value's schema id.
        "converter.value.schema.id.serializer" value_id_place: IdPlace = "PrefixSchemaIdSerializer",
        /// Avro: either value gives the same records, since no source makes an enum or a union.
        "converter.enhanced.avro.schema.support" _is_enhanced: bool = "false",
        /// Avro: only true. Schemas carry the attributes that Java connectors read types from.
        "converter.connect.meta.data" _has_meta_data: Always = "true",
        /// Avro: only true. Names that Avro forbids are made legal.
        "converter.scrub.invalid.names" _scrubs_names: Always = "true",
        /// Avro: only true. A null is never replaced with a default.
        "converter.ignore.default.for.nullables" _keeps_nulls: Always = "true",
        /// JSON: whether each message holds its `schema` beside its `payload`.
        "converter.schemas.enable" has_schemas: bool = "true",
        /// JSON: for a sink, the schema of messages that are only a payload.
        "converter.schema.content" given_schema: Option<GivenSchema> = "",
        /// JSON: how a source writes decimals. `BASE64` or `NUMERIC`.
        "converter.decimal.format" decimals: DecimalFormat = "BASE64",
        /// JSON: how a source writes dates and times. `NUMERIC`, or `ISO` for text.
        "converter.temporal.format" temporals: TemporalFormat = "NUMERIC",
        /// JSON: whether a sink reads a null as the default in its field's schema.
        "converter.replace.null.with.default" replaces_null: bool = "false",
        /// String: only UTF-8.
        "converter.converter.encoding" _encoding: Encoding = "UTF-8",
    }
}

settings! {
    pub struct HeaderSettings {
        /// Only this one: transforms write header values as text.
        "header.converter" _class: HeaderClass = "org.apache.kafka.connect.storage.SimpleHeaderConverter",
    }
}

#[derive(Clone, Copy, Debug)]
pub struct FixedId(Option<u32>);

impl Parse for FixedId {
    fn parse(text: &str) -> Result<Self, String> {
        if text == "-1" { Ok(Self(None)) } else { usize::parse(text).map(|id| Self(Some(id as u32))) }
    }
}

#[derive(Clone, Debug)]
pub struct RegistryUrl(Secret);

impl Parse for RegistryUrl {
    fn parse(text: &str) -> Result<Self, String> {
        match url::Url::parse(text) {
            Ok(url)
                if matches!(url.scheme(), "http" | "https")
                    && !url.path().contains('@')
                    && url.fragment().is_none()
                    && url.query().is_none() =>
            {
                Secret::parse(text.trim_end_matches('/')).map(Self)
            }
            _ => Err("this is not a URL such as http://registry:8081".to_owned()),
        }
    }
}

/// The converter of keys or of values.
#[derive(Clone, Debug)]
struct Chosen {
    side: Side,
    settings: ConverterSettings,
    /// The text of each setting that is not a default, for a connector to inherit.
    given: BTreeMap<&'static str, Secret>,
}

impl Chosen {
    fn read(reader: &mut Reader, side: Side, inherited: Option<&Self>) -> Option<Self> {
        let prefix = format!("{}.", side.name());
        ConverterSettings::read_under(reader, &[&prefix])?;
        let keys = ConverterSettings::DECLARED.iter().map(|declared| declared.key);
        let own: BTreeMap<_, Secret> = keys.filter_map(|key| Some((key, reader.peek(&[&prefix], key)?))).collect();
        let is_inherited = |key: &str| {
            // The worker's credentials go only to the worker's registry, and naming a class does not leave that registry.
            let is_about_registry = key == URL_KEY || key.contains(".auth.");
            !own.contains_key(if is_about_registry { URL_KEY } else { CLASS_KEY })
        };
        let mut given = inherited.map(|inherited| inherited.given.clone()).unwrap_or_default();
        given.retain(|key, _| is_inherited(key));
        given.extend(own);
        let merged: Properties =
            given.iter().map(|(key, text)| ((*key).to_owned(), text.expose().to_owned())).collect();
        let chosen = Self { side, settings: ConverterSettings::read(&mut Reader::new(&merged))?, given };
        if let Some((key, problem)) = chosen.contradiction() {
            reader.refuse(&format!("{prefix}converter.{key}"), problem);
        }
        Some(chosen)
    }

    fn contradiction(&self) -> Option<(&'static str, &'static str)> {
        let settings = &self.settings;
        let has_user_info = settings.user_info.is_some() || settings.old_user_info.is_some();
        let wants_user_info = settings.basic_source == BasicSource::UserInfo;
        let url_has_user = settings.registry_urls.iter().any(|url| url.0.expose().contains('@'));
        let needs_no_registering =
            "this has no effect while schemas are registered; set auto.register.schemas=false beside it";
        let problems = [
            (settings.registers && settings.uses_latest, "use.latest.version", needs_no_registering),
            (settings.registers && settings.fixed_id.0.is_some(), "use.schema.id", needs_no_registering),
            (wants_user_info && !has_user_info, "basic.auth.user.info", "USER_INFO needs this, as user:password"),
            (
                has_user_info && !wants_user_info,
                "basic.auth.credentials.source",
                "set this to USER_INFO, or basic.auth.user.info is not sent",
            ),
            (
                [has_user_info, settings.token.is_some(), url_has_user].iter().filter(|given| **given).count() > 1,
                "schema.registry.url",
                "give only one of a user in the URL, basic.auth.user.info and bearer.auth.token",
            ),
        ];
        problems
            .into_iter()
            .find(|(applies, ..)| *applies && settings.class == Class::Avro)
            .map(|(_, key, problem)| (key, problem))
    }

    fn id_place(&self) -> IdPlace {
        if self.side == Side::Key { self.settings.key_id_place } else { self.settings.value_id_place }
    }

    fn avro(&self, built_in: &Arc<dyn Registry>) -> Result<Avro> {
        let settings = &self.settings;
        let urls: Vec<Secret> = settings.registry_urls.iter().map(|url| url.0.clone()).collect();
        let credentials = match (settings.user_info.as_ref().or(settings.old_user_info.as_ref()), &settings.token) {
            (Some(info), _) => Credentials::Basic(info.clone()),
            (None, Some(token)) => Credentials::Bearer(token.clone()),
            (None, None) => Credentials::InUrl,
        };
        let registry: Arc<dyn Registry> =
            if urls.is_empty() { built_in.clone() } else { Arc::new(ExternalRegistry::new(&urls, &credentials)?) };
        let choice = match settings.fixed_id.0 {
            _ if settings.registers => Choice::Register,
            Some(id) => Choice::Id { id, is_strict: settings.id_is_strict },
            None if settings.uses_latest => Choice::Latest { is_strict: settings.latest_is_strict },
            None => Choice::LookUp,
        };
        let strategy = if self.side == Side::Key { settings.key_strategy } else { settings.value_strategy };
        Ok(Avro {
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
    key: Chosen,
    value: Chosen,
}

impl Converters {
    /// The full name of each converter.
    pub const CLASSES: [&str; 5] = [
        "io.confluent.connect.avro.AvroConverter",
        "org.apache.kafka.connect.json.JsonConverter",
        "org.apache.kafka.connect.storage.StringConverter",
        "org.apache.kafka.connect.converters.ByteArrayConverter",
        "rowferry.XmlConverter",
    ];

    /// What the config does not say is taken from `inherited`, but a side that names its class takes only the registry.
    pub fn read(reader: &mut Reader, inherited: Option<&Self>) -> Option<Self> {
        let key = Chosen::read(reader, Side::Key, inherited.map(|converters| &converters.key));
        let value = Chosen::read(reader, Side::Value, inherited.map(|converters| &converters.value));
        HeaderSettings::read(reader);
        reader.refuse_unsupported(&[
            "header.converter.*",
            "key.converter.schema.registry.ssl.*",
            "value.converter.schema.registry.ssl.*",
            "key.converter.bearer.auth.*",
            "value.converter.bearer.auth.*",
            "*.converter.use.schema.guid",
        ]);
        Some(Self { key: key?, value: value? })
    }

    /// Why a source could not send group messages with these.
    pub fn objection_to_groups(&self) -> Option<&'static str> {
        let has_id_header =
            |chosen: &Chosen| chosen.settings.class == Class::Avro && chosen.id_place() == IdPlace::Header;
        let value = &self.value.settings;
        match value.class {
            _ if has_id_header(&self.key) || has_id_header(&self.value) => {
                Some("a group's members have no headers for their schema ids; use PrefixSchemaIdSerializer")
            }
            Class::Avro if value.fixed_id.0.is_some() => Some("a group has a schema of its own; remove use.schema.id"),
            Class::Avro => None,
            Class::Json if value.has_schemas => None,
            _ => {
                Some("a sink knows a group by its schema; use AvroConverter for values, or JsonConverter with schemas")
            }
        }
    }

    pub fn takes_only_bytes(&self) -> bool {
        self.value.settings.class == Class::Bytes
    }

    pub fn open(&self, side: Side, built_in: &Arc<dyn Registry>) -> Result<Converter> {
        let chosen = if side == Side::Key { &self.key } else { &self.value };
        let settings = &chosen.settings;
        let format = match settings.class {
            Class::Avro => Format::Avro(chosen.avro(built_in)?),
            Class::Json => Format::Json(Json::new(
                settings.has_schemas,
                Style { decimals: settings.decimals, temporals: settings.temporals },
                settings.given_schema.clone(),
                settings.replaces_null,
            )),
            Class::Xml => Format::Xml(Guesser::default()),
            Class::Text => Format::Text,
            Class::Bytes => Format::Bytes,
        };
        Ok(Converter::new(side, format))
    }
}
