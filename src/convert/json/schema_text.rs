//! Writes a schema as Kafka Connect's JSON, under the names that Java connectors read types from.

use serde_json::{Value as Json, json};

use super::write::JsonWriter;
use super::{JsonStyle, TemporalFormat};
use crate::convert::logical::{NUMBER, attribute};
use crate::record::{Annotation, Field, Type};

pub fn schema_text(root: &Field, version: Option<i32>, style: JsonStyle) -> String {
    let mut json = describe(root, style);
    if let Some(version) = version {
        json["version"] = version.into();
    }
    json.to_string()
}

fn describe(field: &Field, style: JsonStyle) -> Json {
    let (base, name) = names_of(field, style);
    let mut json = json!({"type": base});
    match &field.ty {
        Type::Array(item) => {
            json["items"] = describe(&Field::new("", (**item).clone(), !matches!(**item, Type::Row(_))), style)
        }
        Type::Row(schema) => {
            let member = |field: &Field| {
                let mut json = describe(field, style);
                json["field"] = field.name.as_str().into();
                json
            };
            json["fields"] = schema.fields.iter().map(member).collect();
        }
        _ => {}
    }
    json["optional"] = field.optional.into();
    if !name.is_empty() {
        json["name"] = name.into();
        if base != "struct" {
            json["version"] = 1.into();
        }
    }
    for (key, text) in parameters(field, base) {
        json["parameters"][key] = text.into();
    }
    if let Some(annotation) = field.annotation() {
        annotate(&mut json, field, annotation, style);
    }
    json
}

fn annotate(json: &mut Json, field: &Field, annotation: &Annotation, style: JsonStyle) {
    let Annotation { name, version, doc, parameters, default, items, is_map, .. } = annotation;
    let default = default.as_ref().and_then(|default| {
        let mut text = Vec::new();
        JsonWriter { schema: None, style, replaces_null: false }
            .value(&field.ty, field.in_millis, default, &mut text)
            .ok()?;
        serde_json::from_slice(&text).ok()
    });
    let text = || is_map.then(|| json!({"type": "string", "optional": false}));
    let members = [
        ("type", is_map.then(|| "map".into())),
        ("keys", text()),
        ("values", text()),
        ("items", items.as_ref().map(|items| describe(items, style))),
        ("name", name.map(Json::from)),
        ("version", version.map(Json::from)),
        ("doc", doc.map(Json::from)),
        ("parameters", (!parameters.is_empty()).then(|| parameters.iter().cloned().collect())),
        ("default", default),
    ];
    for (key, member) in members {
        if let Some(member) = member {
            json[key] = member;
        }
    }
}

fn parameters(field: &Field, base: &str) -> Vec<(&'static str, String)> {
    let mut all = Vec::new();
    match field.ty {
        Type::Decimal { precision, scale } => {
            all.extend([("scale", scale.to_string()), ("connect.decimal.precision", precision.to_string())]);
        }
        Type::Instant if base == "int64" && !field.in_millis => all.push((attribute::ZONE, "UTC".to_owned())),
        _ => {}
    }
    if let Some(origin) = &field.origin {
        all.extend([(attribute::TYPE, origin.sql_type.clone()), (attribute::DIALECT, origin.dialect.clone())]);
        all.extend(origin.length.map(|length| (attribute::LENGTH, length.to_string())));
        all.extend(origin.key_position.map(|position| (attribute::KEY, position.to_string())));
        all.extend(origin.definition.as_ref().map(|definition| (attribute::DEFINITION, definition.to_json())));
    }
    all
}

/// Returns a field's plain type, and the name of its logical type, which is empty if it has none.
fn names_of(field: &Field, style: JsonStyle) -> (&'static str, &str) {
    let is_iso = style.temporals == TemporalFormat::Iso;
    match &field.ty {
        Type::Boolean => ("boolean", ""),
        Type::Int8 => ("int8", ""),
        Type::Int16 => ("int16", ""),
        Type::Int32 => ("int32", ""),
        Type::Int64 => ("int64", ""),
        Type::Float32 => ("float", ""),
        Type::Float64 => ("double", ""),
        Type::Decimal { .. } => ("bytes", "org.apache.kafka.connect.data.Decimal"),
        Type::Number => ("string", NUMBER),
        Type::Text | Type::Any => ("string", ""),
        Type::Bytes => ("bytes", ""),
        Type::Date if is_iso => ("string", "io.debezium.time.IsoDate"),
        Type::Time if is_iso => ("string", "io.debezium.time.IsoTime"),
        Type::Timestamp if is_iso => ("string", "io.debezium.time.IsoTimestamp"),
        Type::Instant if is_iso => ("string", "io.debezium.time.ZonedTimestamp"),
        Type::Date => ("int32", "org.apache.kafka.connect.data.Date"),
        Type::Time if field.in_millis => ("int32", "org.apache.kafka.connect.data.Time"),
        Type::Time => ("int64", "io.debezium.time.MicroTime"),
        Type::Timestamp | Type::Instant if field.in_millis => ("int64", "org.apache.kafka.connect.data.Timestamp"),
        Type::Timestamp | Type::Instant => ("int64", "io.debezium.time.MicroTimestamp"),
        Type::Uuid => ("string", "io.debezium.data.Uuid"),
        Type::Json => ("string", "io.debezium.data.Json"),
        Type::Array(_) => ("array", ""),
        Type::Row(schema) => ("struct", &schema.name),
    }
}
