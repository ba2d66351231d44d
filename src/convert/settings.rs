//! The converters' settings, under Kafka's and Confluent's names.

use super::avro::{IdPlace, Strategy};
use super::json::{DecimalFormat, GivenSchema, TemporalFormat};
use super::number::NumberFormat;
use crate::config::key_stores::NameCheck;
use crate::config::{Parse, Secret, choice, settings};
use crate::https::TokenUrl;

/// The format that `key.converter` or `value.converter` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConverterClass {
    Avro,
    Json,
    Text,
    Bytes,
    Xml,
    Number(NumberFormat),
}

impl ConverterClass {
    /// The full name of each converter.
    pub const NAMES: [&str; 10] = [
        "io.confluent.connect.avro.AvroConverter",
        "org.apache.kafka.connect.json.JsonConverter",
        "org.apache.kafka.connect.storage.StringConverter",
        "org.apache.kafka.connect.converters.ByteArrayConverter",
        "rowferry.XmlConverter",
        "org.apache.kafka.connect.converters.ShortConverter",
        "org.apache.kafka.connect.converters.IntegerConverter",
        "org.apache.kafka.connect.converters.LongConverter",
        "org.apache.kafka.connect.converters.FloatConverter",
        "org.apache.kafka.connect.converters.DoubleConverter",
    ];
}

impl Parse for ConverterClass {
    /// As in Kafka Connect, the package and the word `Converter` may be left out.
    fn parse(text: &str) -> Result<Self, String> {
        let is_named = |(class, _): &(&str, Self)| {
            let short = class.rsplit('.').next().unwrap_or(class);
            [class, short, short.trim_end_matches("Converter")].iter().any(|name| name.eq_ignore_ascii_case(text))
        };
        let classes = [Self::Avro, Self::Json, Self::Text, Self::Bytes, Self::Xml];
        let mut all = Self::NAMES.into_iter().zip(classes.into_iter().chain(NumberFormat::ALL.map(Self::Number)));
        let found = all.find(is_named).map(|(_, class)| class);
        found.ok_or_else(|| format!("{text:?} is not supported; use {}", Self::NAMES.join(" or ")))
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
        OAuth = "OAUTHBEARER",
    }
}

choice! {
    pub enum Always {
        True = "true",
    }
}

choice! {
    pub enum Encoding {
        Utf8 = "UTF-8" | "UTF8",
    }
}

choice! {
    pub enum HeaderClass {
        Simple = "org.apache.kafka.connect.storage.SimpleHeaderConverter" | "SimpleHeaderConverter",
        Text = "org.apache.kafka.connect.storage.StringConverter",
    }
}

settings! {
    /// Each key stands after `key.` or `value.`.
    pub struct ConverterSettings {
        /// `AvroConverter`, `JsonConverter`, `StringConverter`, `ByteArrayConverter`, `XmlConverter` or one for numbers, such as `LongConverter`, with or without its package. See [formats](connectors/formats.md).
        "converter" class: ConverterClass = "io.confluent.connect.avro.AvroConverter",
        /// Avro: the schema registry, or several URLs of the same one. With none, the built-in registry is used.
        "converter.schema.registry.url" registry_urls: Vec<RegistryUrl> = "",
        /// Avro: `URL` for the user and password in the registry's URL, or `USER_INFO`.
        "converter.basic.auth.credentials.source" basic_source: BasicSource = "URL",
        /// Avro: `user:password` for the registry, with `USER_INFO`.
        "converter.basic.auth.user.info" user_info: Option<Secret> = "",
        /// Avro: the older name of `basic.auth.user.info`.
        "converter.schema.registry.basic.auth.user.info" old_user_info: Option<Secret> = "",
        /// Avro: `STATIC_TOKEN`, or `OAUTHBEARER` for tokens from an endpoint.
        "converter.bearer.auth.credentials.source" bearer_source: BearerSource = "STATIC_TOKEN",
        /// Avro: a bearer token for the registry.
        "converter.bearer.auth.token" token: Option<Secret> = "",
        /// Avro: with `OAUTHBEARER`, the endpoint that takes the client's credentials.
        "converter.bearer.auth.issuer.endpoint.url" token_url: Option<TokenUrl> = "",
        /// Avro: the client's id.
        "converter.bearer.auth.client.id" client_id: Option<String> = "",
        /// Avro: its secret.
        "converter.bearer.auth.client.secret" client_secret: Option<Secret> = "",
        /// Avro: the scope to ask for.
        "converter.bearer.auth.scope" scope: Option<String> = "",
        /// Avro: the header `target-sr-cluster`, which Confluent Cloud wants beside a token.
        "converter.bearer.auth.logical.cluster" logical_cluster: Option<String> = "",
        /// Avro: the header `Confluent-Identity-Pool-Id`.
        "converter.bearer.auth.identity.pool.id" identity_pool: Option<String> = "",
        /// Avro: empty turns off the check of the name in the registry's certificate. The `ssl.*` stores of Kafka's clients may stand after `schema.registry.` too.
        "converter.schema.registry.ssl.endpoint.identification.algorithm" name_check: NameCheck = "https",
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
        /// Avro: whether an external registry is asked to normalize a schema that is registered or looked up.
        "converter.normalize.schemas" normalizes: bool = "false",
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
        /// JSON: whether a null is read, or written, as the default in its field's schema.
        "converter.replace.null.with.default" replaces_null: bool = "false",
        /// String: only UTF-8.
        "converter.converter.encoding" _encoding: Encoding = "UTF-8",
    }
}

settings! {
    pub struct HeaderSettings {
        /// This one or `StringConverter`: transforms write header values as text.
        "header.converter" _class: HeaderClass = "org.apache.kafka.connect.storage.SimpleHeaderConverter",
    }
}

/// The value of `use.schema.id`, where -1 stands for none.
#[derive(Clone, Copy, Debug)]
pub struct FixedId(pub Option<u32>);

impl Parse for FixedId {
    fn parse(text: &str) -> Result<Self, String> {
        if text == "-1" { Ok(Self(None)) } else { usize::parse(text).map(|id| Self(Some(id as u32))) }
    }
}

/// An HTTP or HTTPS URL of a registry. It is a secret, because it may hold a password.
#[derive(Clone, Debug)]
pub struct RegistryUrl(pub Secret);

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
