//! Writes a schema as Avro's JSON, with the attributes that Java connectors read types from.

use std::collections::HashSet;

use serde_json::{Value as Json, json};

use super::{NUMBER, attribute, names};
use crate::record::{Field, Schema, Type};

pub fn schema_text(schema: &Schema) -> String {
    record(schema, &mut HashSet::new()).to_string()
}

/// Avro lets a record be defined once; after that it is named.
fn record(schema: &Schema, defined: &mut HashSet<String>) -> Json {
    let full_name = names::legal_dotted(&schema.name);
    if !defined.insert(full_name.clone()) {
        return full_name.into();
    }
    let (namespace, name) = full_name.rsplit_once('.').unwrap_or(("", &full_name));
    let fields: Vec<Json> = schema.fields.iter().map(|one| field(one, defined)).collect();
    json!({"type": "record", "name": name, "namespace": namespace, "fields": fields, "connect.name": full_name})
}

fn field(field: &Field, defined: &mut HashSet<String>) -> Json {
    let name = names::legal(&field.name);
    let mut json = if field.optional {
        json!({"name": name, "type": ["null", type_of(&field.ty, defined)], "default": null})
    } else {
        json!({"name": name, "type": type_of(&field.ty, defined)})
    };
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
    }
    json
}

fn type_of(ty: &Type, defined: &mut HashSet<String>) -> Json {
    let named = |base: &str, name: &str| json!({"type": base, "connect.name": name, "connect.version": 1});
    let logical = |base: &str, logical: &str, name: &str| {
        let mut json = named(base, name);
        json["logicalType"] = logical.into();
        json
    };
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
