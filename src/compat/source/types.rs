//! Gives columns the types and values that the JDBC sources give them in Kafka.

use std::sync::Arc;

use super::settings::{Granularity, NumericMapping, SourceSettings};
use crate::record::{Field, Type, Value, temporal};
use crate::sql::{Column, Zone, retype};

/// The type that the JDBC sources give a PostgreSQL `numeric` that has no scale of its own.
const UNBOUNDED: Type = Type::Decimal { precision: 1000, scale: 127 };

/// All that decides the fields and the values of one JDBC source.
pub struct JdbcTypes {
    pub settings: Arc<SourceSettings>,
    pub zone: Zone,
    /// The name of the dialect, unless the connector keeps the types that it had in an earlier release.
    pub originals_of: Option<&'static str>,
}

impl JdbcTypes {
    pub fn field(&self, column: &Column) -> Field {
        match self.drivers_type(column) {
            Some(ty) => Field::new(&column.name, ty, column.nullable),
            None => field(&self.settings, column),
        }
    }

    /// Returns the type that the JDBC driver makes of a column, where that is not ours.
    fn drivers_type(&self, column: &Column) -> Option<Type> {
        let sql = &column.kind.sql;
        Some(match (self.originals_of?, sql.split(['(', ' ']).next()?) {
            ("mysql", "bigint" | "mediumint") if sql.contains(" unsigned") => Type::Int64,
            ("mysql", "bit") if column.kind.length.is_none_or(|bits| bits <= 8) => Type::Int8,
            ("mysql", "year") => Type::Date,
            ("postgresql", "oid") => Type::Int64,
            ("postgresql", "money") => Type::Float64,
            _ => return None,
        })
    }

    pub fn value(&self, value: Value, column: &Column, field: &Field) -> Value {
        let converted = match (&value, &field.ty) {
            (Value::Timestamp(wall), _) if !column.has_zone() => Some(Value::Instant(self.zone.to_instant(*wall))),
            (Value::Verbatim(verbatim), _) if !verbatim.typed.is_null() => {
                return self.value(verbatim.typed.clone(), column, field);
            }
            (Value::Int(year), Type::Date) if column.kind.ty != Type::Date => {
                Value::parse(&format!("{year:04}-01-01"), &Type::Date)
            }
            (Value::Text(bits), Type::Int8) if column.kind.sql.starts_with("bit") => {
                u8::from_str_radix(bits, 2).ok().map(|byte| Value::Int(byte.cast_signed().into()))
            }
            (Value::Text(money), Type::Float64) if column.kind.sql == "money" => {
                Value::parse(&money.replace(['$', ','], ""), &field.ty)
            }
            _ => None,
        };
        rounded(self.settings.granularity, &self.zone, converted.unwrap_or(value), field)
    }
}

/// Returns a column's field. Types that the JDBC sources leave out with a warning, such as arrays, keep ours, since an
/// optional field breaks no reader.
fn field(settings: &SourceSettings, column: &Column) -> Field {
    let field = |ty| Field::new(&column.name, ty, column.nullable);
    match (column.rounded_type(), settings.granularity) {
        (Type::Decimal { .. } | Type::Number, _) => field(number_type(settings.properties.numeric_mapping, column)),
        (Type::Json | Type::Uuid, _) => field(Type::Text),
        (Type::Time, _) => Field { in_millis: true, ..field(Type::Time) },
        (Type::Timestamp | Type::Instant, Granularity::Millis) => Field { in_millis: true, ..field(Type::Instant) },
        (Type::Timestamp | Type::Instant, Granularity::MicrosLong | Granularity::NanosLong) => field(Type::Int64),
        (Type::Timestamp | Type::Instant, _) => field(Type::Text),
        (ty @ Type::Array(_), _) => Field { optional: true, ..field(ty.clone()) },
        (ty, _) => field(ty.clone()),
    }
}

/// Applies `numeric.mapping`, which is for JDBC's NUMERIC and never for its DECIMAL.
fn number_type(mapping: NumericMapping, column: &Column) -> Type {
    let own = if column.kind.ty == Type::Number { UNBOUNDED } else { column.kind.ty.clone() };
    match (mapping, &own) {
        _ if mapping == NumericMapping::None || !column.kind.sql.to_lowercase().starts_with("numeric") => own,
        (_, Type::Decimal { precision: ..=2, scale: 0 }) => Type::Int8,
        (_, Type::Decimal { precision: ..=4, scale: 0 }) => Type::Int16,
        (_, Type::Decimal { precision: ..=9, scale: 0 }) => Type::Int32,
        (_, Type::Decimal { precision: ..=18, scale: 0 }) => Type::Int64,
        (NumericMapping::BestFit, Type::Decimal { precision: ..=18, scale: 1.. })
        | (NumericMapping::EagerDouble, Type::Decimal { scale: 1.., .. }) => Type::Float64,
        _ => own,
    }
}

/// Converts a value for its field. It rounds where the settings ask for that: times to milliseconds, and numbers to
/// doubles.
fn rounded(granularity: Granularity, zone: &Zone, value: Value, field: &Field) -> Value {
    let to_millis = |micros: i64| micros - micros.rem_euclid(1000);
    match (value, &field.ty) {
        (Value::Time(micros), Type::Time) => Value::Time(to_millis(micros)),
        (Value::Timestamp(micros) | Value::Instant(micros), _) => match granularity {
            Granularity::Millis => Value::Instant(to_millis(micros)),
            Granularity::MicrosLong => Value::Int(micros),
            Granularity::MicrosText => micros.to_string().into(),
            Granularity::NanosLong => {
                micros.checked_mul(1000).map_or_else(|| Value::unfit(Value::Instant(micros).into_text()), Value::Int)
            }
            Granularity::NanosText => (i128::from(micros) * 1000).to_string().into(),
            Granularity::MicrosIso => iso(zone.to_wall(micros), "").into(),
            Granularity::NanosIso => iso(zone.to_wall(micros), "000").into(),
        },
        (number @ (Value::Decimal(_) | Value::Text(_)), Type::Float64) => {
            Value::parse(&number.to_text(), &Type::Float64).unwrap_or(number)
        }
        (other, ty) => retype(other, ty),
    }
}

fn iso(micros: i64, more_digits: &str) -> String {
    let fraction = micros.rem_euclid(temporal::MICROS_PER_SECOND);
    format!(
        "{}.{fraction:06}{more_digits}",
        temporal::format_timestamp((micros - fraction).into(), "").replacen(' ', "T", 1)
    )
}
