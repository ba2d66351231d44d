//! Finds the fields that make a row's key, under each `pk.mode`.

use super::plan::ColumnSource;
use crate::connector::{Error, Fault, Result, SinkRecord};
use crate::record::{Field, Schema, Type, Value};
use crate::sink::settings::{KeyMode, SinkConfig};
use crate::sql::schema::ddl::short_text;

const KAFKA_COLUMNS: [&str; 3] = ["__connect_topic", "__connect_partition", "__connect_offset"];

pub type Fields = Vec<(ColumnSource, Field)>;

/// Returns the fields of the row's key, under the names that they have in the record.
pub fn key_fields(config: &SinkConfig, topic: &str, key: &Value, value: Option<&Schema>) -> Result<Fields> {
    let named = &config.settings.key_fields;
    match (config.settings.key_mode, key, value) {
        (KeyMode::None, ..) => Ok(Vec::new()),
        (KeyMode::Kafka, ..) => Ok(coordinates(named)),
        (KeyMode::RecordValue, _, Some(schema)) => {
            let is_column = |(_, field): &(ColumnSource, Field)| {
                !named.is_empty()
                    || !config.settings.aliases.contains(&field.name) && config.writes_field(None, &field.name)
            };
            let fields = chosen(named, schema, ColumnSource::Field, &format!("the value of {topic}"))?;
            Ok(fields.into_iter().filter(is_column).collect())
        }
        (KeyMode::RecordValue, key, None) => Some(key)
            .filter(|key| !key.is_null() && !named.is_empty())
            .and_then(|key| of_key(named, topic, key, None).ok())
            .ok_or_else(|| {
                Fault::BadValue.error("a tombstone has no value, and its key lacks the fields that pk.fields names")
            }),
        (KeyMode::RecordKey | KeyMode::RecordHeader, Value::Null, _) => Err(Fault::BadValue.error(no_key(topic))),
        (KeyMode::RecordKey | KeyMode::RecordHeader, key, _) => of_key(named, topic, key, value),
    }
}

pub fn no_key(topic: &str) -> String {
    format!(
        "a record of {topic} has no key, which pk.mode=record_key or record_header needs. Give the source key.columns, or set pk.mode=none and insert.mode=insert"
    )
}

fn of_key(named: &[String], topic: &str, key: &Value, value: Option<&Schema>) -> Result<Fields> {
    match (key, named) {
        (Value::Row(row), []) if row.values.is_empty() => Err(Fault::BadValue.error("the key has no fields")),
        (Value::Row(row), _) => chosen(named, &row.schema, ColumnSource::KeyField, &format!("the key of {topic}")),
        (bare, [name]) => {
            let ty = if bare.as_int().is_some() { Type::Int64 } else { Type::Text };
            let in_value = value.and_then(|schema| schema.fields.iter().find(|field| field.name == *name));
            Ok(vec![(ColumnSource::WholeKey, in_value.cloned().unwrap_or_else(|| Field::new(name, ty, false)))])
        }
        _ => Err(Error::setup(format!("the key of {topic} is one bare value; name its column in pk.fields"))),
    }
}

fn chosen(named: &[String], schema: &Schema, source: fn(usize) -> ColumnSource, holder: &str) -> Result<Fields> {
    let field = |place: usize| (source(place), schema.fields[place].clone());
    if named.is_empty() {
        return Ok((0..schema.fields.len()).map(field).collect());
    }
    let find = |name: &String| {
        let place =
            schema.position(name).or_else(|| schema.fields.iter().position(|one| one.name.eq_ignore_ascii_case(name)));
        place.map(field).ok_or_else(|| Error::setup(format!("pk.fields names {name:?}, which {holder} lacks")))
    };
    named.iter().map(find).collect()
}

fn coordinates(named: &[String]) -> Fields {
    let name = |place: usize| named.get(place).map_or(KAFKA_COLUMNS[place], String::as_str);
    let mut fields = vec![
        (ColumnSource::Topic, short_text(name(0), 249, false)),
        (ColumnSource::Partition, Field::new(name(1), Type::Int32, false)),
        (ColumnSource::Offset, Field::new(name(2), Type::Int64, false)),
    ];
    fields.extend(named.get(3).map(|name| (ColumnSource::Member, Field::new(name, Type::Int32, false))));
    fields
}

/// Returns the key's bytes without their schema id.
pub fn key_datum(record: &SinkRecord) -> Option<&[u8]> {
    record.key.as_deref().map(|([0, _, _, _, _, datum @ ..] | datum)| datum)
}
