use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use crate::record::{Row, Schema, Type, Value, Verbatim, temporal};

/// Writes rows of one schema. The schema's types are the plan: nothing is looked up by name.
pub struct Encoder {
    schema: Arc<Schema>,
}

impl Encoder {
    pub fn new(schema: Arc<Schema>) -> Self {
        Self { schema }
    }

    pub fn is_for(&self, schema: &Arc<Schema>) -> bool {
        Arc::ptr_eq(&self.schema, schema) || self.schema == *schema
    }

    pub fn encode(&self, row: &Row, out: &mut Vec<u8>) -> Result<(), String> {
        write_row(&self.schema, row, out)
    }
}

fn write_row(schema: &Schema, row: &Row, out: &mut Vec<u8>) -> Result<(), String> {
    if row.values.len() != schema.fields.len() {
        return Err(format!("{} values for the {} fields of {}", row.values.len(), schema.fields.len(), schema.name));
    }
    for (field, value) in schema.fields.iter().zip(&row.values) {
        let written = if field.optional { write_optional(&field.ty, value, out) } else { write(&field.ty, value, out) };
        written.map_err(|reason| format!("field {:?}: {reason}", field.name))?;
    }
    Ok(())
}

fn write_optional(ty: &Type, value: &Value, out: &mut Vec<u8>) -> Result<(), String> {
    let value = if let Value::Verbatim(verbatim) = value { &verbatim.typed } else { value };
    write_long(i64::from(!value.is_null()), out);
    if value.is_null() { Ok(()) } else { write(ty, value, out) }
}

fn write(ty: &Type, value: &Value, out: &mut Vec<u8>) -> Result<(), String> {
    match (ty, value) {
        (Type::Boolean, Value::Boolean(flag)) => out.push(u8::from(*flag)),
        (Type::Int8 | Type::Int16 | Type::Int32, Value::Int(number)) if i32::try_from(*number).is_ok() => {
            write_long(*number, out)
        }
        (Type::Int64, Value::Int(number))
        | (Type::Time, Value::Time(number))
        | (Type::Timestamp, Value::Timestamp(number))
        | (Type::Instant, Value::Instant(number)) => write_long(*number, out),
        (Type::Date, Value::Date(days)) => write_long((*days).into(), out),
        (Type::Float32, Value::Float32(number)) => out.extend(number.to_le_bytes()),
        (Type::Float64, Value::Float64(number)) => out.extend(number.to_le_bytes()),
        (Type::Decimal { scale, .. }, Value::Decimal(number))
            if number.fractional_digit_count() == i64::from(*scale) =>
        {
            write_bytes(&number.as_bigint_and_scale().0.to_signed_bytes_be(), out);
        }
        (Type::Number | Type::Text | Type::Uuid | Type::Json | Type::Any, Value::Text(text)) => {
            write_bytes(text.as_bytes(), out)
        }
        (Type::Bytes, Value::Bytes(bytes)) => write_bytes(bytes, out),
        (Type::Row(schema), Value::Row(row)) => write_row(schema, row, out)?,
        (Type::Array(item_type), Value::Array(items)) => {
            if !items.is_empty() {
                write_long(items.len() as i64, out);
            }
            let write_item = if matches!(**item_type, Type::Row(_)) { write } else { write_optional };
            items.iter().try_for_each(|item| write_item(item_type, item, out))?;
            out.push(0);
        }
        (_, Value::Verbatim(verbatim)) => write(ty, &stand_in(ty, verbatim), out)?,
        (_, Value::Null) => return Err("it is null, but the field is required".to_owned()),
        _ => return Err(format!("the value is not of type {ty:?}")),
    }
    Ok(())
}

/// What a required field (a key's) holds when its real value travels in the verbatim header.
/// It is drawn from that value, so that different keys stay different for partitioning and compaction.
fn stand_in(ty: &Type, verbatim: &Verbatim) -> Value {
    if !verbatim.typed.is_null() {
        return verbatim.typed.clone();
    }
    let text = verbatim.original.to_text();
    let hash = xxh3_128(text.as_bytes());
    let far_long = i64::MIN + i64::from(hash as u32);
    match ty {
        Type::Boolean => Value::Boolean(false),
        Type::Int8 | Type::Int16 | Type::Int32 => Value::Int(i64::from(i32::MIN) + i64::from(hash as u16)),
        Type::Int64 => Value::Int(far_long),
        Type::Float32 => Value::Float32(f32::from_bits(0x7fc0_0000 | u32::from(hash as u16))),
        Type::Float64 => Value::Float64(f64::from_bits(0x7ff8 << 48 | u64::from(hash as u32))),
        Type::Decimal { precision, scale } => {
            let unscaled =
                10_i128.pow((*precision).min(30)) - 1 - hash as u32 as i128 % 10_i128.pow((*precision).min(9));
            Value::Decimal(bigdecimal::BigDecimal::new((-unscaled).into(), (*scale).into()))
        }
        Type::Date => Value::Date(i32::MIN + (hash as u32 >> 8) as i32),
        Type::Time => Value::Time((hash % temporal::MICROS_PER_DAY as u128) as i64),
        Type::Timestamp => Value::Timestamp(far_long),
        Type::Instant => Value::Instant(far_long),
        Type::Uuid => Value::Text(uuid::Uuid::from_u128(hash).to_string()),
        Type::Bytes => Value::Bytes(text.as_bytes().to_vec()),
        Type::Array(item) => Value::Array(vec![stand_in(item, verbatim)]),
        Type::Number | Type::Text | Type::Json | Type::Any | Type::Row(_) => Value::Text(text.into_owned()),
    }
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

fn write_long(number: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}
