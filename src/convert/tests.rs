//! Tests the JSON, XML and text converters, and how their settings are read.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;

use super::avro::tests::{random_schema, random_value};
use super::{Converter, Converters};
use crate::config::{Problems, Properties, Reader};
use crate::record::temporal::MICROS_PER_DAY;
use crate::record::{Outline, Schema, Type, Value};

pub fn schemaless() -> Converter {
    Converter::of_class("JsonConverter", &[("schemas.enable", "false")])
}

pub fn random_row(random: &mut Rng) -> Value {
    /// Only such values have a text form that reads back; a source sends others verbatim.
    fn tame(value: &mut Value) {
        match value {
            Value::Time(micros) => *micros = micros.rem_euclid(MICROS_PER_DAY),
            Value::Timestamp(micros) | Value::Instant(micros) => *micros /= 2,
            Value::Array(values) | Value::Row(crate::record::Row { values, .. }) => values.iter_mut().for_each(tame),
            Value::Text(text) if text.len() % 5 == 0 && uuid::Uuid::try_parse(text).is_err() => {
                text.push_str(" <a&b>\r\n\t]]> ")
            }
            _ => {}
        }
    }
    let schema = random_schema(random, "shop.Value", 0);
    let mut row = random_value(random, &Type::Row(schema)).0;
    tame(&mut row);
    row
}

#[test]
fn json_with_schemas_gives_back_every_value_and_type() {
    for settings in [&[][..], &[("decimal.format", "numeric"), ("temporal.format", "iso")]] {
        let mut converter = Converter::of_class("json", settings);
        for seed in 0..200 {
            let row = random_row(&mut Rng::with_seed(seed));
            let message = converter.write_now(&row, Outline::PLAIN).unwrap();
            assert_eq!(converter.read_now(&message).unwrap(), row, "seed {seed}");
        }
    }
}

#[test]
fn xml_gives_back_every_value() {
    for seed in 0..200 {
        let (mut converter, row) = (Converter::of_class("XmlConverter", &[]), random_row(&mut Rng::with_seed(seed)));
        let message = converter.write_now(&row, Outline::PLAIN).unwrap();
        assert_eq!(converter.read_now(&message).unwrap().to_json(), row.to_json(), "seed {seed}");
    }
}

#[test]
fn a_cut_message_is_refused() {
    for mut converter in [Converter::of_class("json", &[]), schemaless(), Converter::of_class("xml", &[])] {
        for seed in 0..60 {
            let mut random = Rng::with_seed(seed);
            let bytes = converter.write_now(&random_row(&mut random), Outline::PLAIN).unwrap().into_bytes();
            assert!(converter.read_now(&bytes[..random.usize(..bytes.len())]).is_err(), "seed {seed}");
        }
    }
}

#[test]
fn input_past_a_limit_is_refused_with_the_reason() {
    let with_default =
        json!({"type": "struct", "fields": [{"field": "a", "type": "string", "default": "x".repeat(100_000)}]});
    let bomb = json!({"schema": {"type": "array", "items": with_default}, "payload": vec![json!({}); 1000]});
    let extra_field = json!({"schema": {"type": "struct", "fields": []}, "payload": {"a": 1}});
    for (mut converter, message, reason) in [
        (schemaless(), "[".repeat(100_000) + &"]".repeat(100_000), "levels deep"),
        (schemaless(), "1e99999".to_owned(), "exponent"),
        (schemaless(), String::new(), "is not JSON"),
        (Converter::of_class("json", &[]), r#"{"id": 1}"#.to_owned(), "schemas.enable=false"),
        (Converter::of_class("json", &[]), bomb.to_string(), "over 64 MiB"),
        (Converter::of_class("json", &[]), extra_field.to_string(), "no field \"a\""),
        (Converter::of_class("xml", &[]), "<a>".repeat(100_000), "levels deep"),
        (Converter::of_class("xml", &[]), r#"<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>"#.to_owned(), "DOCTYPE"),
        (Converter::of_class("xml", &[]), "<a/><b/>".to_owned(), "one whole element"),
    ] {
        let error = converter.read_now(message).unwrap_err();
        assert!(
            error.message.contains(reason) && error.class() == crate::connector::ErrorClass::Record,
            "{reason}: {error}"
        );
    }
}

#[test]
fn nulls_order_and_nested_keys_make_no_new_schema() {
    let mut converter = schemaless();
    let mut schema_of = |message: &str| -> Arc<Schema> {
        let Ok(Value::Row(row)) = converter.read_now(message) else { panic!("{message}") };
        row.schema
    };
    schema_of(r#"{"id": 1, "price": null, "spec": {"a": 1}, "lines": []}"#);
    let settled =
        schema_of(r#"{"id": null, "price": 1.5, "spec": null, "lines": [{"n": 1, "m": null}, {"n": 2, "m": "x"}]}"#);
    let types: Vec<_> = settled.fields.iter().take(3).map(|field| field.ty.clone()).collect();
    assert_eq!(types, [Type::Int64, Type::Number, Type::Any]);
    for message in [
        r#"{"id": 3, "price": null, "spec": {"b": 2}, "lines": null}"#,
        r#"{"lines": [], "spec": {}, "price": 2, "id": 4}"#,
        r#"{"id": 5, "price": 1.10, "spec": null, "lines": [{"m": null, "n": null}]}"#,
    ] {
        assert!(Arc::ptr_eq(&schema_of(message), &settled), "{message}");
    }
    assert_eq!(schema_of(r#"{"id": 6}"#).fields.len(), 1);
}

#[test]
fn plain_json_keeps_its_numbers_and_foreign_xml_its_attributes() {
    let exact = r#"{"wide":123456789012345678901234567890.10,"zero":-0.0,"spec":{"b":[1,"x"],"a":null}}"#;
    assert_eq!(schemaless().read_now(exact).unwrap().to_json(), exact);
    let foreign = r#"<?xml version="1.0"?> <order id="7"> <tag>a</tag> <tag><![CDATA[<b>]]>&#233;</tag> <note lang="de">x</note> </order>"#;
    assert_eq!(
        Converter::of_class("xml", &[]).read_now(foreign).unwrap().to_json(),
        r#"{"id":"7","tag":["a","<b>é"],"note":{"lang":"de","text":"x"}}"#
    );
}

#[test]
fn a_default_fills_a_missing_field_and_replaces_a_null_only_on_request() {
    let field = |name: &str| json!({"field": name, "type": "int32", "optional": true, "default": 5});
    let schema = json!({"type": "struct", "fields": [field("a"), field("b")]}).to_string();
    for (replaces, expected) in [("false", r#"{"a":null,"b":5}"#), ("true", r#"{"a":5,"b":5}"#)] {
        let mut converter =
            Converter::of_class("json", &[("schema.content", &schema), ("replace.null.with.default", replaces)]);
        assert_eq!(converter.read_now(r#"{"a": null}"#).unwrap().to_json(), expected);
    }
}

#[test]
fn settings_that_would_do_nothing_or_are_not_built_are_refused_by_name() {
    for (key, value, refused) in [
        ("value.converter", "io.confluent.connect.protobuf.ProtobufConverter", "value.converter"),
        ("value.converter.use.latest.version", "true", "value.converter.use.latest.version"),
        ("key.converter.basic.auth.user.info", "a:b", "key.converter.basic.auth.credentials.source"),
        ("key.converter.basic.auth.credentials.source", "USER_INFO", "key.converter.basic.auth.user.info"),
        (
            "value.converter.bearer.auth.credentials.source",
            "OAUTHBEARER",
            "value.converter.bearer.auth.issuer.endpoint.url",
        ),
        ("value.converter.converter.encoding", "UTF-16", "value.converter.converter.encoding"),
        ("header.converter", "JsonConverter", "header.converter"),
    ] {
        let properties = Properties::from([(key.to_owned(), value.to_owned())]);
        let mut reader = Reader::new(&properties);
        let converters = Converters::read(&mut reader, None);
        let Problems(problems) = reader.finish(converters).unwrap_err();
        assert_eq!(
            problems.iter().map(|problem| (&*problem.key, problem.is_unknown)).collect::<Vec<_>>(),
            [(refused, false)]
        );
    }
}
