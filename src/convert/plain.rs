//! Keys and values that are just text, or just bytes.

use std::borrow::Cow;

use super::Writer;
use crate::record::{Field, Value, temporal};

pub fn utf8(bytes: &[u8]) -> Result<&str, String> {
    std::str::from_utf8(bytes).map_err(|error| format!("is not UTF-8 text ({error}); check the connector's converters"))
}

/// A value as Kafka Connect prints it in a header or in a cast to string.
pub fn java_text(value: &Value) -> Cow<'_, str> {
    let clock = |micros: i64| {
        let fraction = micros.rem_euclid(temporal::MICROS_PER_SECOND);
        let digits = if fraction % 1000 == 0 { format!("{:03}", fraction / 1000) } else { format!("{fraction:06}") };
        format!("{}.{digits}Z", temporal::format_time(micros - fraction))
    };
    let float = |size: f64, scientific: String| match scientific.split_once('E') {
        Some((digits, power)) if size != 0.0 && !(1e-3..1e7).contains(&size) => {
            Cow::Owned(format!("{digits}{}E{power}", if digits.contains('.') { "" } else { ".0" }))
        }
        _ => value.to_text(),
    };
    match value.plain() {
        Value::Float32(number) => float(number.abs().into(), format!("{number:E}")),
        Value::Float64(number) => float(number.abs(), format!("{number:E}")),
        Value::Time(micros) if *micros >= 0 => clock(*micros).into(),
        Value::Timestamp(micros) | Value::Instant(micros) => {
            let day = temporal::format_date(micros.div_euclid(temporal::MICROS_PER_DAY));
            let (day, era) = day.split_at(day.find(' ').unwrap_or(day.len()));
            format!("{day}T{}{era}", clock(micros.rem_euclid(temporal::MICROS_PER_DAY))).into()
        }
        other => other.to_text(),
    }
}

pub struct TextWriter;

impl Writer for TextWriter {
    fn write(&self, _: &Field, value: &Value, out: &mut Vec<u8>) -> Result<(), String> {
        out.extend(as_java_object(value).as_bytes());
        Ok(())
    }
}

/// Rows have the form that Kafka's converter gives them, so that a key stays in its partition.
fn as_java_object(value: &Value) -> Cow<'_, str> {
    match value.plain() {
        Value::Row(row) => {
            let pairs = row.schema.fields.iter().zip(&row.values).filter(|(_, value)| !value.plain().is_null());
            let members: Vec<_> =
                pairs.map(|(field, value)| format!("{}={}", field.name, as_java_object(value))).collect();
            format!("Struct{{{}}}", members.join(",")).into()
        }
        Value::Array(items) => format!("[{}]", items.iter().map(as_java_object).collect::<Vec<_>>().join(", ")).into(),
        other => java_text(other),
    }
}

pub struct BytesWriter;

impl Writer for BytesWriter {
    fn write(&self, _: &Field, value: &Value, out: &mut Vec<u8>) -> Result<(), String> {
        let Value::Bytes(bytes) = value.plain() else {
            return Err("ByteArrayConverter takes only bytes; pick a binary column with the transform ExtractField, \
                        or use another converter"
                .to_owned());
        };
        out.extend(bytes);
        Ok(())
    }
}
