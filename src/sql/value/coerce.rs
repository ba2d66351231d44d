//! Makes a value ready for a column, exactly or not at all: databases round and cut without a word.

use std::sync::LazyLock;

use bigdecimal::{BigDecimal, ToPrimitive};
use regex::Regex;
use serde_json::value::RawValue;

use crate::record::temporal::MICROS_PER_DAY;
use crate::record::{Type, Value, parse_decimal};
use crate::sql::{Column, Dialect};

/// Converts `value` into what is bound for `column`. `from` is the type of the field that held the value. The error
/// says why the value does not fit.
pub fn coerce_for_write(dialect: &dyn Dialect, value: Value, from: &Type, column: &Column) -> Result<Value, String> {
    let value = match value {
        Value::Verbatim(verbatim) if dialect.is_dynamically_typed() => return Ok(verbatim.original),
        Value::Verbatim(verbatim) if verbatim.typed.is_null() || *from == Type::Any => verbatim.original,
        Value::Verbatim(verbatim) => verbatim.typed,
        Value::Text(text) if column.kind.ty == Type::Json && *from == Type::Any => {
            Value::Text(Value::Text(text).to_json())
        }
        other => other,
    };
    let coerced = convert(value, &column.kind.ty).map_err(|value| format!("cannot hold {}", sample(&value)));
    let coerced = coerced
        .and_then(|value| check_limits(&value, column).map(|()| value))
        .and_then(|value| dialect.check_lossless(value, from, column));
    coerced.map_err(|reason| format!("column {:?} ({}) {reason}", column.name, column.kind.sql))
}

/// Does the same as [`coerce_for_write`] in place. Most values need no change, and are then not moved.
#[inline]
pub fn coerce_in_place(dialect: &dyn Dialect, value: &mut Value, from: &Type, column: &Column) -> Result<(), String> {
    let ty = &column.kind.ty;
    if *ty == Type::Json || dialect.can_lose_values() || !is_of_type(value, ty) || check_limits(value, column).is_err()
    {
        *value = coerce_for_write(dialect, std::mem::take(value), from, column)?;
    }
    Ok(())
}

/// Makes one table's value ready to be compared with another table's `column`. A value that the column cannot hold
/// becomes null, since neither equals any of its values.
pub fn coerce_for_join(dialect: &dyn Dialect, value: &Value, column: &Column) -> Value {
    let may_be_held =
        dialect.guesses_limits() && (matches!(value, Value::Verbatim(_)) || is_of_type(value, &column.kind.ty));
    let is_comparable =
        may_be_held || dialect.is_dynamically_typed() || value.as_untranslatable(&column.kind.ty).is_some();
    let as_it_is = |_| if is_comparable { value.clone() } else { Value::Null };
    coerce_for_write(dialect, value.clone(), &column.kind.ty, column).unwrap_or_else(as_it_is)
}

/// Cuts a note of ours, such as an error or its time, to fit a column of a table that others may have made.
pub fn coerce_note(dialect: &dyn Dialect, value: Value, column: &Column) -> Result<Value, String> {
    let value = match (value, &column.kind.ty) {
        // PostgreSQL's text cannot hold NUL, and an error may quote a value that has one.
        (Value::Text(text), _) => {
            let most = column.kind.length.map_or(usize::MAX, |length| length as usize);
            let fitted = |text: String| {
                coerce_for_write(dialect, Value::Text(text.chars().take(most).collect()), &column.kind.ty, column)
            };
            // The column may count bytes, or have a code page that lacks a character.
            let text = text.replace('\0', "\\0");
            return fitted(text.clone()).or_else(|_| fitted(text.replace(|c: char| !c.is_ascii(), "?")));
        }
        (Value::Instant(micros), Type::Date) => Value::Instant(micros - micros % MICROS_PER_DAY),
        (Value::Instant(micros), _) => {
            let unit = 10_i64.pow(6 - column.fraction_digits.unwrap_or(6).clamp(0, 6) as u32);
            Value::Instant(micros - micros % unit)
        }
        (other, _) => other,
    };
    coerce_for_write(dialect, value, &column.kind.ty, column)
}

/// Returns the value in another type, or verbatim if that type cannot hold it.
pub fn retype(value: Value, to: &Type) -> Value {
    match value {
        Value::Verbatim(_) => value,
        _ => convert(value, to).unwrap_or_else(|value| Value::verbatim(Value::Null, value)),
    }
}

fn is_of_type(value: &Value, ty: &Type) -> bool {
    match (value, ty) {
        (Value::Null, _)
        | (Value::Boolean(_), Type::Boolean)
        | (Value::Int(_), Type::Int64)
        | (Value::Float32(_), Type::Float32)
        | (Value::Float64(_), Type::Float64)
        | (Value::Text(_), Type::Text | Type::Json)
        | (Value::Bytes(_), Type::Bytes)
        | (Value::Date(_), Type::Date)
        | (Value::Time(_), Type::Time)
        | (Value::Timestamp(_), Type::Timestamp)
        | (Value::Instant(_), Type::Instant) => true,
        (Value::Int(number), Type::Int32) => i32::try_from(*number).is_ok(),
        (Value::Decimal(number), Type::Decimal { precision, scale }) => {
            number.fractional_digit_count() == i64::from(*scale) && number.digits() <= u64::from(*precision)
        }
        _ => false,
    }
}

/// Returns the same value in the type `to`. If that would change it, the error is the value itself.
pub fn convert(value: Value, to: &Type) -> Result<Value, Value> {
    if *to == Type::Any || is_of_type(&value, to) {
        return Ok(value);
    }
    match (value, to) {
        (Value::Timestamp(micros) | Value::Instant(micros), Type::Timestamp) => Ok(Value::Timestamp(micros)),
        (Value::Timestamp(micros) | Value::Instant(micros), Type::Instant) => Ok(Value::Instant(micros)),
        (Value::Text(text), Type::Bytes) => Ok(Value::Bytes(text.into_bytes())),
        (Value::Bytes(bytes), Type::Text | Type::Json) => {
            String::from_utf8(bytes).map(Value::Text).map_err(|error| Value::Bytes(error.into_bytes()))
        }
        (Value::Array(items), Type::Array(item_type)) => {
            let each = |item| if let Value::Array(_) = item { convert(item, to) } else { convert(item, item_type) };
            items.into_iter().map(each).collect::<Result<_, _>>().map(Value::Array)
        }
        (value, _) => reinterpret(&value, to).or_else(|| special(&value, to)).ok_or(value),
    }
}

fn reinterpret(value: &Value, to: &Type) -> Option<Value> {
    let within =
        |least: i64, most: i64| integer(value).filter(|number| (least..=most).contains(number)).map(Value::Int);
    match (value, to) {
        (_, Type::Text) => Some(Value::Text(value.to_text().into_owned())),
        (_, Type::Json) => Some(Value::Text(value.to_json())),
        (_, Type::Int8) => within(i8::MIN.into(), i8::MAX.into()),
        (_, Type::Int16) => within(i16::MIN.into(), i16::MAX.into()),
        (_, Type::Int32) => within(i32::MIN.into(), i32::MAX.into()),
        (_, Type::Int64) => integer(value).map(Value::Int),
        (_, Type::Decimal { precision, scale }) => Value::decimal(&number(value)?, *precision, *scale),
        (_, Type::Number) => Some(Value::Text(Value::Decimal(number(value)?).into_text())),
        (Value::Float32(number), Type::Float64) => Some(Value::Float64((*number).into())),
        (Value::Float64(number), Type::Float32) if f64::from(*number as f32) == *number => {
            Some(Value::Float32(*number as f32))
        }
        (_, Type::Float32 | Type::Float64) => {
            // A float holds a number if it prints as that number.
            let float = Value::parse(&value.to_text(), to)?;
            (number(&float) == number(value) && (number(value).is_some() || is_non_finite(&value.to_text())))
                .then_some(float)
        }
        (Value::Int(flag @ (0 | 1)), Type::Boolean) => Some(Value::Boolean(*flag == 1)),
        (Value::Bytes(bytes), Type::Uuid) => Some(Value::Text(uuid::Uuid::from_slice(bytes).ok()?.to_string())),
        (Value::Date(days), Type::Timestamp | Type::Instant) => {
            convert(Value::Timestamp(i64::from(*days).checked_mul(MICROS_PER_DAY)?), to).ok()
        }
        (Value::Timestamp(micros) | Value::Instant(micros), Type::Date) if micros % MICROS_PER_DAY == 0 => {
            Some(Value::Date((micros / MICROS_PER_DAY) as i32))
        }
        (Value::Text(text), Type::Array(_)) => convert(json_array(text, 0)?, to).ok(),
        (Value::Text(text), Type::Date) => {
            Value::parse(text, to).or_else(|| reinterpret(&Value::parse(text, &Type::Timestamp)?, to))
        }
        (Value::Text(text), _) => Value::parse(text, to),
        _ => None,
    }
}

fn integer(value: &Value) -> Option<i64> {
    value.as_int().or_else(|| number(value).filter(BigDecimal::is_integer)?.to_i64())
}

fn number(value: &Value) -> Option<BigDecimal> {
    match value {
        Value::Decimal(number) => Some(number.clone()),
        Value::Int(_) | Value::Boolean(_) => value.as_int().map(BigDecimal::from),
        Value::Float32(_) | Value::Float64(_) => parse_decimal(value.to_text().trim_end_matches(".0")),
        Value::Text(text) => parse_decimal(text),
        _ => None,
    }
}

fn is_non_finite(text: &str) -> bool {
    ["nan", "infinity", "-infinity"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Keeps a value that only some databases have, such as `infinity`, as text for the target to take or refuse.
/// Other text is not passed on, since a database would guess at `01/02/03` or `yesterday`.
fn special(value: &Value, to: &Type) -> Option<Value> {
    let text = value.to_text();
    let is_plain = |others: &str| text.chars().all(|c| c.is_ascii_digit() || others.contains(c));
    let keeps_all_digits =
        text.split_once('.').is_none_or(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count() <= 6);
    let has_full_year = text.find('-').is_some_and(|at| at >= 4);
    let passes = match (value, to) {
        (_, Type::Decimal { .. } | Type::Number) => is_non_finite(&text),
        (Value::Text(_), Type::Date) => is_non_finite(&text) || has_full_year && is_plain("-"),
        (Value::Text(_), Type::Timestamp | Type::Instant) => {
            is_non_finite(&text) || has_full_year && is_plain("-:. +") && keeps_all_digits
        }
        (Value::Text(_), Type::Time) => {
            text.contains(':') && text.rfind('-').is_none_or(|at| at == 0) && is_plain("-:.") && keeps_all_digits
        }
        (Value::Text(_), Type::Array(_)) => text.ends_with('}'),
        _ => false,
    };
    passes.then(|| Value::unfit(text))
}

/// Parses a JSON array with each item as text, so that no number is rounded on the way.
fn json_array(text: &str, depth: usize) -> Option<Value> {
    const MAX_DIMENSIONS: usize = 6;
    let items: Vec<&RawValue> = serde_json::from_str(text).ok().filter(|_| depth < MAX_DIMENSIONS)?;
    let item = |raw: &RawValue| match raw.get() {
        "null" => Some(Value::Null),
        text if text.starts_with('[') => json_array(text, depth + 1),
        text if text.starts_with('"') => serde_json::from_str(text).ok().map(Value::Text),
        text => Some(text.into()),
    };
    items.into_iter().map(item).collect::<Option<_>>().map(Value::Array)
}

/// Checks each item of an array that travels as its text, such as `{{1.5},{NaN}}`, since it would be rounded like any
/// other.
fn check_array_text(text: &str, item_type: &Type, column: &Column) -> Result<(), String> {
    static ITEM: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s)"((?:[^"\\]|\\.)*)"|[^{},"]+"#).expect("the pattern is fixed"));
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\\(.)").expect("the pattern is fixed"));
    if matches!(item_type, Type::Boolean | Type::Bytes) {
        return Ok(());
    }
    // The array's bounds may stand before its first brace.
    for found in ITEM.captures_iter(&text[text.find('{').unwrap_or(0)..]) {
        let item = match found.get(1) {
            Some(quoted) => ESCAPE.replace_all(quoted.as_str(), "$1"),
            None if found[0].trim().is_empty() || found[0].trim().eq_ignore_ascii_case("null") => continue,
            None => found[0].trim().into(),
        };
        let item = if *item_type == Type::Text { &item } else { item.trim_end_matches(" BC") };
        let coerced = convert(item.into(), item_type).map_err(|item| format!("cannot hold {}", sample(&item)))?;
        check_limits(&coerced, column)?;
    }
    Ok(())
}

fn check_limits(value: &Value, column: &Column) -> Result<(), String> {
    if let (Value::Verbatim(_), Type::Array(item_type)) = (value, &column.kind.ty)
        && let text = value.to_text()
        && text.ends_with('}')
    {
        return check_array_text(&text, item_type, column);
    }
    let too_long = |count: usize, unit: &str| match column.kind.length {
        Some(most) if count > most as usize => Err(format!("holds {most} {unit}, but the value has {count}")),
        _ => Ok(()),
    };
    let rounds = match (value, column.fraction_digits) {
        (Value::Array(items), _) => return items.iter().try_for_each(|item| check_limits(item, column)),
        (Value::Text(text), _) if column.kind.length.is_some() => return too_long(text.chars().count(), "characters"),
        (Value::Bytes(bytes), _) => return too_long(bytes.len(), "bytes"),
        (Value::Time(micros) | Value::Timestamp(micros) | Value::Instant(micros), Some(digits @ 0..6)) => {
            micros % 10_i64.pow(6 - digits as u32) != 0
        }
        (Value::Text(_) | Value::Float32(_) | Value::Float64(_), Some(digits)) => {
            number(value).is_some_and(|number| number.with_scale(digits.into()) != number)
        }
        _ => false,
    };
    if rounds { Err(format!("would round {}", sample(value))) } else { Ok(()) }
}

/// Returns the start of a value, for an error message.
pub fn sample(value: &Value) -> String {
    let text = value.to_text();
    let shown = &text[..text.floor_char_boundary(80)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(value: impl Into<Value>, to: Type) -> Option<String> {
        convert(value.into(), &to).ok().map(|value| value.to_text().into_owned())
    }

    #[test]
    fn numbers_change_type_only_when_nothing_is_lost() {
        let money = || Type::Decimal { precision: 6, scale: 2 };
        assert_eq!(converted(Value::Float64(0.1), Type::Float32).as_deref(), Some("0.1"));
        assert_eq!(converted(Value::Float64(12.5), money()).as_deref(), Some("12.50"));
        assert_eq!(converted(Value::Float64(100.0), Type::Int8).as_deref(), Some("100"));
        assert_eq!(converted(Value::Float64(f64::NAN), money()).as_deref(), Some("NaN"));
        assert_eq!(converted("-Infinity", Type::Float32).as_deref(), Some("-Infinity"));
        assert_eq!(converted(Value::Float64(0.1 + 0.2), Type::Float32), None);
        assert_eq!(converted(Value::Float64(1e300), Type::Float32), None);
        assert_eq!(converted(Value::Float64(1.5), Type::Int64), None);
        assert_eq!(converted(9_007_199_254_740_993, Type::Float64), None);
        assert_eq!(converted(128, Type::Int8), None);
        assert_eq!(converted("0.001", money()), None);
        assert_eq!(converted(2, Type::Boolean), None);
    }

    #[test]
    fn a_date_is_never_guessed_or_cut() {
        assert_eq!(converted("2025-01-02T00:00:00", Type::Date).as_deref(), Some("2025-01-02"));
        assert_eq!(converted("2025-01-02 03:00:00+02", Type::Instant).as_deref(), Some("2025-01-02 01:00:00+00:00"));
        for text in ["2025-01-02 03:00:00", "01-02-2025", "yesterday", "20250102"] {
            assert_eq!(converted(text, Type::Date), None, "{text}");
        }
        assert_eq!(converted("2025-01-02 03:00:00.000000001", Type::Timestamp), None);
        assert_eq!(converted("é:", Type::Time), None);
    }

    #[test]
    fn a_json_array_fills_an_array_column() {
        assert_eq!(converted("[3, null, \"4\"]", Type::Array(Box::new(Type::Int32))).as_deref(), Some("[3,null,4]"));
        assert_eq!(converted("[1.5]", Type::Array(Box::new(Type::Int32))), None);
    }
}
