//! Writes a schema as Avro's JSON, with the attributes that Java connectors read types from.

use std::collections::HashMap;

use serde_json::{Value as Json, json};

use super::names;
use crate::convert::logical::{NUMBER, attribute};
use crate::record::{Annotation, Field, Schema, Type, Value};

/// What Confluent's converter calls a record that has no name.
const UNNAMED: &str = "io.confluent.connect.avro.ConnectDefault";

type Defined<'a> = HashMap<String, &'a Schema>;

/// Returns the Avro schema of a whole key or value.
pub fn schema_text(root: &Field, version: Option<i32>) -> String {
    let mut json = field_type(root, &mut Defined::new());
    if let Some(version) = version {
        json = if json.is_string() { json!({"type": json}) } else { json };
        json["connect.version"] = version.into();
    }
    if root.optional { json!(["null", json]) } else { json }.to_string()
}

pub fn record_name(schema: &Schema) -> String {
    if schema.name.is_empty() { UNNAMED.to_owned() } else { names::legal_dotted(&schema.name) }
}

/// Defines a record at its first use and names it after that, since Avro allows only one definition. A different record
/// of the same name gets a number.
fn record<'a>(schema: &'a Schema, defined: &mut Defined<'a>) -> Json {
    let mut full_name = record_name(schema);
    let mut number = 1;
    while let Some(earlier) = defined.get(&full_name) {
        if *earlier == schema {
            return full_name.into();
        }
        number += 1;
        full_name = format!("{}{number}", record_name(schema));
    }
    defined.insert(full_name.clone(), schema);
    let (namespace, name) = full_name.rsplit_once('.').unwrap_or(("", &full_name));
    let fields: Vec<Json> = schema.fields.iter().map(|one| field(one, defined)).collect();
    let mut json = json!({"type": "record", "name": name, "namespace": namespace, "fields": fields});
    if !schema.name.is_empty() {
        json["connect.name"] = full_name.into();
    }
    json
}

fn field<'a>(field: &'a Field, defined: &mut Defined<'a>) -> Json {
    let name = names::legal(&field.name);
    let mut json = if field.optional {
        json!({"name": name, "type": ["null", field_type(field, defined)], "default": null})
    } else {
        json!({"name": name, "type": field_type(field, defined)})
    };
    // An optional field's default stays null, so that no reader takes a null for anything else.
    if let Some(default) = field.default_value().filter(|_| !field.optional).and_then(|value| default_of(field, value))
    {
        if json["type"].is_string() {
            json["type"] = json!({"type": json["type"]});
        }
        json["type"]["connect.default"] = default.clone();
        json["default"] = default;
    }
    if field.origin.is_some() || name != field.name {
        json[attribute::COLUMN] = field.name.as_str().into();
    }
    if let Some(origin) = &field.origin {
        json[attribute::TYPE] = origin.sql_type.as_str().into();
        json[attribute::DIALECT] = origin.dialect.as_str().into();
        for (attribute, number) in [(attribute::LENGTH, origin.length), (attribute::KEY, origin.key_position)] {
            if let Some(number) = number {
                json[attribute] = number.into();
            }
        }
        if let Some(definition) = &origin.definition {
            json[attribute::DEFINITION] = definition.to_json().into();
        }
    }
    json
}

fn default_of(field: &Field, value: &Value) -> Option<Json> {
    let as_text = |bytes: &[u8]| String::from_iter(bytes.iter().copied().map(char::from)).into();
    Some(match value {
        Value::Bytes(bytes) => as_text(bytes),
        Value::Decimal(number) => as_text(&number.as_bigint_and_scale().0.to_signed_bytes_be()),
        Value::Date(days) => (*days).into(),
        Value::Time(micros) | Value::Timestamp(micros) if field.in_millis => micros.div_euclid(1000).into(),
        Value::Boolean(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Float32(number) if number.is_finite() => (*number).into(),
        Value::Float64(number) if number.is_finite() => (*number).into(),
        Value::Text(text) => text.as_str().into(),
        _ => return None,
    })
}

fn named(base: &str, name: &str) -> Json {
    json!({"type": base, "connect.name": name, "connect.version": 1})
}

fn logical(base: &str, logical: &str, name: &str) -> Json {
    let mut json = named(base, name);
    json["logicalType"] = logical.into();
    json
}

fn field_type<'a>(field: &'a Field, defined: &mut Defined<'a>) -> Json {
    let Some(Annotation { name, version, doc, parameters, items, is_map, .. }) = field.annotation() else {
        return plain_field_type(field, defined);
    };
    let mut json = match items {
        _ if *is_map => json!({"type": "map", "values": "string"}),
        Some(items) if matches!(items.ty, Type::Row(_)) => {
            json!({"type": "array", "items": field_type(items, defined)})
        }
        Some(items) => json!({"type": "array", "items": ["null", field_type(items, defined)]}),
        None => plain_field_type(field, defined),
    };
    let attributes = [
        ("connect.name", name.map(Json::from)),
        ("connect.version", version.map(Json::from)),
        ("connect.doc", doc.map(Json::from)),
        ("connect.parameters", (!parameters.is_empty()).then(|| parameters.iter().cloned().collect())),
    ];
    // A record that is only named here has its attributes where it is defined.
    if json.is_object() || !matches!(field.ty, Type::Row(_)) {
        for (key, attribute) in attributes.into_iter().filter_map(|(key, attribute)| Some((key, attribute?))) {
            json = if json.is_string() { json!({"type": json}) } else { json };
            json[key] = attribute;
        }
    }
    json
}

fn plain_field_type<'a>(field: &'a Field, defined: &mut Defined<'a>) -> Json {
    match &field.ty {
        Type::Time if field.in_millis => logical("int", "time-millis", "org.apache.kafka.connect.data.Time"),
        Type::Timestamp | Type::Instant if field.in_millis => {
            logical("long", "timestamp-millis", "org.apache.kafka.connect.data.Timestamp")
        }
        ty => type_of(ty, defined),
    }
}

fn type_of<'a>(ty: &'a Type, defined: &mut Defined<'a>) -> Json {
    match ty {
        Type::Boolean => "boolean".into(),
        Type::Int8 => json!({"type": "int", "connect.type": "int8"}),
        Type::Int16 => json!({"type": "int", "connect.type": "int16"}),
        Type::Int32 => "int".into(),
        Type::Int64 => "long".into(),
        Type::Float32 => "float".into(),
        Type::Float64 => "double".into(),
        Type::Decimal { precision, scale } => {
            let mut json = logical("bytes", "decimal", "org.apache.kafka.connect.data.Decimal");
            json["precision"] = (*precision).into();
            json["scale"] = (*scale).into();
            json["connect.parameters"] =
                json!({"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()});
            json
        }
        Type::Number => named("string", NUMBER),
        Type::Text | Type::Any => "string".into(),
        Type::Bytes => "bytes".into(),
        Type::Date => logical("int", "date", "org.apache.kafka.connect.data.Date"),
        Type::Time => logical("long", "time-micros", "io.debezium.time.MicroTime"),
        Type::Timestamp => logical("long", "local-timestamp-micros", "io.debezium.time.MicroTimestamp"),
        Type::Instant => logical("long", "timestamp-micros", "io.debezium.time.MicroTimestamp"),
        Type::Uuid => logical("string", "uuid", "io.debezium.data.Uuid"),
        Type::Json => named("string", "io.debezium.data.Json"),
        Type::Array(item) => match **item {
            Type::Row(_) => json!({"type": "array", "items": type_of(item, defined)}),
            _ => json!({"type": "array", "items": ["null", type_of(item, defined)]}),
        },
        Type::Row(schema) => record(schema, defined),
    }
}
