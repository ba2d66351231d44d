//! PostgreSQL's binary formats. The driver's own types cannot hold NaN, infinity or the widest dates.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;

use super::literal;
use crate::record::temporal::{self, MICROS_PER_DAY};
use crate::record::{Type, Value};

pub const BOOL: u32 = 16;
pub const BYTEA: u32 = 17;
pub const NAME: u32 = 19;
pub const INT8: u32 = 20;
pub const INT2: u32 = 21;
pub const INT4: u32 = 23;
pub const TEXT: u32 = 25;
pub const JSON: u32 = 114;
pub const FLOAT4: u32 = 700;
pub const FLOAT8: u32 = 701;
pub const BPCHAR: u32 = 1042;
pub const VARCHAR: u32 = 1043;
pub const DATE: u32 = 1082;
pub const TIME: u32 = 1083;
pub const TIMESTAMP: u32 = 1114;
pub const TIMESTAMPTZ: u32 = 1184;
pub const NUMERIC: u32 = 1700;
pub const UUID: u32 = 2950;
pub const JSONB: u32 = 3802;
pub const TEXT_ARRAY: u32 = 1009;

/// PostgreSQL counts from 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_PER_DAY;

/// Nothing if the type is not one that we select.
pub fn decode(oid: u32, bytes: &[u8]) -> Option<Value> {
    let int = || Some(i32::from_be_bytes(bytes.try_into().ok()?));
    let long = || Some(i64::from_be_bytes(bytes.try_into().ok()?));
    Some(match oid {
        BOOL => Value::Boolean(*bytes.first()? != 0),
        INT2 => Value::Int(i16::from_be_bytes(bytes.try_into().ok()?).into()),
        INT4 => Value::Int(int()?.into()),
        INT8 => Value::Int(long()?),
        FLOAT4 => Value::Float32(f32::from_be_bytes(bytes.try_into().ok()?)),
        FLOAT8 => Value::Float64(f64::from_be_bytes(bytes.try_into().ok()?)),
        NUMERIC => numeric(bytes)?,
        TEXT | NAME | VARCHAR | BPCHAR => Value::Text(std::str::from_utf8(bytes).ok()?.to_owned()),
        BYTEA => Value::Bytes(bytes.to_vec()),
        DATE => match int()? {
            i32::MAX => Value::unfit("infinity"),
            i32::MIN => Value::unfit("-infinity"),
            days => Value::Date(days.checked_add(EPOCH_DAYS)?),
        },
        TIME => match long()? {
            MICROS_PER_DAY => Value::unfit("24:00:00"),
            micros => Value::Time(micros),
        },
        TIMESTAMP => timestamp(long()?, Value::Timestamp, ""),
        TIMESTAMPTZ => timestamp(long()?, Value::Instant, "+00:00"),
        _ => return None,
    })
}

fn timestamp(micros: i64, make: fn(i64) -> Value, zone: &str) -> Value {
    match (micros, micros.checked_add(EPOCH_MICROS)) {
        (i64::MAX, _) => Value::unfit("infinity"),
        (i64::MIN, _) => Value::unfit("-infinity"),
        (_, Some(since_1970)) => make(since_1970),
        (_, None) => Value::unfit(temporal::format_timestamp(i128::from(micros) + i128::from(EPOCH_MICROS), zone)),
    }
}

/// Four 16-bit words (digit count, weight of the first digit, sign, display scale), then digits in base 10,000.
fn numeric(bytes: &[u8]) -> Option<Value> {
    let mut words = bytes.as_chunks::<2>().0.iter().map(|pair| u16::from_be_bytes(*pair));
    let (count, weight, sign, scale) = (words.next()?, words.next()? as i16, words.next()?, words.next()?);
    let negative = match sign {
        0x0000 => false,
        0x4000 => true,
        0xD000 => return Some(Value::unfit("Infinity")),
        0xF000 => return Some(Value::unfit("-Infinity")),
        _ => return Some(Value::unfit("NaN")),
    };
    let zeros = i64::from(scale) - (i64::from(count) - 1 - i64::from(weight)) * 4;
    let unscaled = if count <= 6 && (-3..=12).contains(&zeros) {
        let digits = words.fold(0_i128, |sum, word| sum * 10_000 + i128::from(word));
        let power = 10_i128.pow(zeros.unsigned_abs() as u32);
        BigInt::from(if zeros < 0 { digits / power } else { digits * power })
    } else {
        let digits = words.fold(BigInt::default(), |sum, word| sum * 10_000 + word);
        BigDecimal::new(digits, -zeros).with_scale(0).into_bigint_and_scale().0
    };
    Some(Value::Decimal(BigDecimal::new(if negative { -unscaled } else { unscaled }, scale.into())))
}

pub struct Array {
    pub oid: u32,
    pub name: &'static str,
    pub bytes: Vec<u8>,
}

/// A one-dimensional array: of the column's own type if that is simple and every value has it, else of text.
pub fn encode_array<'a>(ty: &Type, values: impl ExactSizeIterator<Item = &'a Value> + Clone) -> Array {
    let binary = match ty {
        Type::Boolean => Some((BOOL, 1000, "bool[]")),
        Type::Int16 | Type::Int32 | Type::Int64 => Some((INT8, 1016, "int8[]")),
        Type::Float32 => Some((FLOAT4, 1021, "float4[]")),
        Type::Float64 => Some((FLOAT8, 1022, "float8[]")),
        Type::Bytes => Some((BYTEA, 1001, "bytea[]")),
        Type::Date => Some((DATE, 1182, "date[]")),
        Type::Time => Some((TIME, 1183, "time[]")),
        Type::Timestamp => Some((TIMESTAMP, 1115, "timestamp[]")),
        Type::Instant => Some((TIMESTAMPTZ, 1185, "timestamptz[]")),
        _ => None,
    };
    let typed = binary
        .and_then(|(item, oid, name)| Some(Array { oid, name, bytes: array_bytes(item, values.clone(), put_binary)? }));
    typed.unwrap_or_else(|| {
        let bytes = array_bytes(TEXT, values, |value, out| put(literal::text_of(value).as_bytes(), out));
        Array { oid: TEXT_ARRAY, name: "text[]", bytes: bytes.unwrap_or_default() }
    })
}

fn array_bytes<'a>(
    item_oid: u32,
    values: impl ExactSizeIterator<Item = &'a Value>,
    put_item: fn(&Value, &mut Vec<u8>) -> Option<()>,
) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(20 + values.len() * 12);
    let (dimensions, flags, lower_bound) = (1, 0, 1);
    for word in [dimensions, flags, item_oid, values.len() as u32, lower_bound] {
        out.extend(word.to_be_bytes());
    }
    for value in values {
        if value.is_null() { out.extend((-1_i32).to_be_bytes()) } else { put_item(value, &mut out)? }
    }
    Some(out)
}

/// The extreme counts mean infinity to the server, so a finite value that lands on one goes as text and is refused.
fn put_binary(value: &Value, out: &mut Vec<u8>) -> Option<()> {
    match value {
        Value::Boolean(flag) => put(&[u8::from(*flag)], out),
        Value::Int(number) | Value::Time(number) => put(&number.to_be_bytes(), out),
        Value::Float32(number) => put(&number.to_be_bytes(), out),
        Value::Float64(number) => put(&number.to_be_bytes(), out),
        Value::Bytes(bytes) => put(bytes, out),
        Value::Date(days) => put(&days.checked_sub(EPOCH_DAYS).filter(|days| *days != i32::MIN)?.to_be_bytes(), out),
        Value::Timestamp(micros) | Value::Instant(micros) => {
            put(&micros.checked_sub(EPOCH_MICROS).filter(|micros| *micros != i64::MIN)?.to_be_bytes(), out)
        }
        _ => None,
    }
}

fn put(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend(i32::try_from(bytes.len()).ok()?.to_be_bytes());
    out.extend_from_slice(bytes);
    Some(())
}
