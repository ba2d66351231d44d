//! The names that Kafka Connect and Debezium give to types, and what their values mean, in any format.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;

use crate::record::{Type, Value, parse_decimal, temporal};

/// The name of a string that holds a decimal number of any scale.
pub const NUMBER: &str = "rowferry.data.Number";

/// The names of the attributes that rowferry adds to a field.
pub mod attribute {
    pub const COLUMN: &str = "sql.column";
    pub const DIALECT: &str = "sql.dialect";
    pub const TYPE: &str = "sql.type";
    pub const LENGTH: &str = "sql.length";
    pub const KEY: &str = "sql.key";
    pub const DEFINITION: &str = "sql.definition";
    /// Marks a `MicroTimestamp` that is a point in time, where the format has no type for that.
    pub const ZONE: &str = "sql.zone";
}

/// Bounds the work of rescaling, which a schema from outside controls.
pub const MAX_FIXED_SCALE: u64 = 16_383;
const MAX_DECIMAL_BYTES: usize = 64 << 10;
const MAX_DECIMAL_SCALE: u64 = 147_455;
/// A longer `length` is Debezium's way to say that a bit string has none.
const MAX_FIXED_BITS: usize = 4096;
/// Debezium's numbers for PostgreSQL's infinite timestamps, in any unit.
const INFINITY: i64 = 9_223_372_036_825_200_000;
const NEGATIVE_INFINITY: i64 = -9_223_372_036_832_400_000;

type ReadResult<T> = Result<T, &'static str>;

/// Which kind of time a number counts.
#[derive(Clone, Copy, Debug)]
pub enum Clock {
    Time,
    Timestamp,
    Instant,
}

impl Clock {
    pub fn ty(self) -> Type {
        match self {
            Self::Time => Type::Time,
            Self::Timestamp => Type::Timestamp,
            Self::Instant => Type::Instant,
        }
    }
}

/// The unit that a time or a duration is counted in.
#[derive(Clone, Copy, Debug)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
}

/// A named type that gives a meaning to the values of a plain one.
#[derive(Clone, Debug)]
pub enum Logical {
    Date,
    Clock(Clock, Unit),
    Decimal {
        precision: i64,
        scale: i64,
    },
    /// A record of a scale and an unscaled value.
    VariableDecimal,
    /// A date or a time as ISO 8601 text.
    Iso(Type),
    Duration(Unit),
    /// Little-endian bytes, and how many bits they stand for.
    Bits(Option<usize>),
    /// Text that stays as it is.
    Text(Type),
}

impl Logical {
    /// Returns the logical type of this name, if it is known. `base` is the plain type that carries the values.
    pub fn named<'a>(name: &str, base: &Type, parameter: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let number = |key| parameter(key).and_then(|text| text.parse::<i64>().ok());
        let is_whole = matches!(base, Type::Int32 | Type::Int64);
        let zoned = if parameter(attribute::ZONE).is_some() { Clock::Instant } else { Clock::Timestamp };
        Some(match (name.rsplit_once('.')?, base) {
            (("org.apache.kafka.connect.data" | "io.debezium.time", "Date"), _) if is_whole => Self::Date,
            (("org.apache.kafka.connect.data", "Timestamp"), Type::Int64) => Self::Clock(Clock::Instant, Unit::Millis),
            (("org.apache.kafka.connect.data", "Time"), Type::Int32) => Self::Clock(Clock::Time, Unit::Millis),
            (("org.apache.kafka.connect.data", "Decimal"), Type::Bytes) => Self::Decimal {
                precision: number("connect.decimal.precision").unwrap_or(0),
                scale: number("scale").unwrap_or(0),
            },
            (("io.debezium.time", name), _) if is_whole => match name {
                "Time" => Self::Clock(Clock::Time, Unit::Millis),
                "MicroTime" => Self::Clock(Clock::Time, Unit::Micros),
                "NanoTime" => Self::Clock(Clock::Time, Unit::Nanos),
                "Timestamp" => Self::Clock(zoned, Unit::Millis),
                "MicroTimestamp" => Self::Clock(zoned, Unit::Micros),
                "NanoTimestamp" => Self::Clock(zoned, Unit::Nanos),
                "MicroDuration" => Self::Duration(Unit::Micros),
                "NanoDuration" => Self::Duration(Unit::Nanos),
                _ => return None,
            },
            (("io.debezium.time", "ZonedTimestamp"), Type::Text) => Self::Iso(Type::Instant),
            (("io.debezium.time", "IsoTimestamp"), Type::Text) => Self::Iso(Type::Timestamp),
            (("io.debezium.time", "IsoDate"), Type::Text) => Self::Iso(Type::Date),
            (("io.debezium.time", "IsoTime"), Type::Text) => Self::Iso(Type::Time),
            (("io.debezium.data", "Json"), Type::Text) => Self::Text(Type::Json),
            (("io.debezium.data", "Uuid"), Type::Text) => Self::Text(Type::Uuid),
            (("io.debezium.data", "VariableScaleDecimal"), Type::Row(_)) => Self::VariableDecimal,
            (("io.debezium.data", "Bits"), Type::Bytes) => Self::Bits(
                number("length").and_then(|length| length.try_into().ok()).filter(|bits| *bits <= MAX_FIXED_BITS),
            ),
            (_, Type::Text) if name == NUMBER => Self::Text(Type::Number),
            _ => return None,
        })
    }

    pub fn ty(&self) -> Type {
        match self {
            Self::Date => Type::Date,
            Self::Clock(clock, _) => clock.ty(),
            Self::Decimal { precision, scale } => decimal_type(*precision, *scale),
            Self::VariableDecimal => Type::Number,
            Self::Duration(_) | Self::Bits(_) => Type::Text,
            Self::Iso(ty) | Self::Text(ty) => ty.clone(),
        }
    }

    /// Converts a value of the base type to what it stands for.
    pub fn read(&self, value: Value) -> ReadResult<Value> {
        Ok(match (self, value) {
            (Self::Date, Value::Int(days)) => Value::Date(days.try_into().map_err(|_| "a date is out of range")?),
            (Self::Clock(clock, unit), Value::Int(count)) => clock_value(*clock, *unit, count),
            (Self::Decimal { scale, .. }, Value::Bytes(unscaled)) => decimal(&unscaled, *scale)?,
            (Self::Decimal { .. }, number @ (Value::Int(_) | Value::Float64(_) | Value::Decimal(_))) => {
                Value::Decimal(parse_decimal(&number.to_text()).ok_or("a decimal is too wide")?)
            }
            (Self::VariableDecimal, record) => match (record.member("scale"), record.member("value")) {
                (Some(Value::Int(scale)), Some(Value::Bytes(unscaled))) => decimal(unscaled, *scale)?,
                _ => return Err("a VariableScaleDecimal lacks its scale or its value"),
            },
            (Self::Iso(ty), Value::Text(text)) => {
                let local = text.strip_suffix('Z').unwrap_or(&text);
                Value::parse(local.trim_start_matches('+'), ty).unwrap_or_else(|| Value::unfit(text))
            }
            (Self::Duration(unit), Value::Int(count)) => {
                let digits = if matches!(unit, Unit::Nanos) { 9 } else { 6 };
                Value::Text(format!("PT{}S", BigDecimal::new(count.into(), digits).to_plain_string()))
            }
            (Self::Bits(length), Value::Bytes(bytes)) => {
                let digits = BigInt::from_bytes_le(bigdecimal::num_bigint::Sign::Plus, &bytes).to_str_radix(2);
                Value::Text(format!("{digits:0>width$}", width = length.unwrap_or(0)))
            }
            (Self::Text(_), text @ Value::Text(_)) => text,
            _ => return Err("a value is not of its logical type"),
        })
    }
}

/// Returns a decimal's type. Confluent's converter also writes scales that Avro forbids (negative, or above the
/// precision), and those become [`Type::Number`].
pub fn decimal_type(precision: i64, scale: i64) -> Type {
    let regular = (0..=precision).contains(&scale) && (1..=1000).contains(&precision);
    if regular { Type::Decimal { precision: precision as u32, scale: scale as u32 } } else { Type::Number }
}

pub fn decimal(unscaled: &[u8], scale: i64) -> ReadResult<Value> {
    if unscaled.len() > MAX_DECIMAL_BYTES || scale.unsigned_abs() > MAX_DECIMAL_SCALE {
        return Err("a decimal is wider than any database holds");
    }
    let unscaled = match unscaled {
        [first, rest @ ..] if rest.len() < 8 => {
            rest.iter().fold(i64::from(*first as i8), |number, byte| number << 8 | i64::from(*byte)).into()
        }
        wide => BigInt::from_signed_bytes_be(wide),
    };
    Ok(Value::Decimal(BigDecimal::new(unscaled, scale)))
}

/// Converts a count of `unit` to a time. One that microseconds cannot hold is kept as text, so that it is never rounded
/// unseen.
pub fn clock_value(clock: Clock, unit: Unit, count: i64) -> Value {
    if let (INFINITY | NEGATIVE_INFINITY, Clock::Timestamp) = (count, clock) {
        return Value::unfit(if count > 0 { "infinity" } else { "-infinity" });
    }
    let (micros, nanos) = match unit {
        Unit::Millis => (i128::from(count) * 1000, 0),
        Unit::Micros => (count.into(), 0),
        Unit::Nanos => (count.div_euclid(1000).into(), count.rem_euclid(1000)),
    };
    match (i64::try_from(micros), nanos, clock) {
        (Ok(micros), 0, Clock::Time) => Value::Time(micros),
        (Ok(micros), 0, Clock::Timestamp) => Value::Timestamp(micros),
        (Ok(micros), 0, Clock::Instant) => Value::Instant(micros),
        _ => {
            let seconds = micros - micros.rem_euclid(1_000_000);
            let fraction = format!(".{:06}{nanos:03}", micros.rem_euclid(1_000_000));
            Value::unfit(match clock {
                Clock::Time => temporal::format_time(seconds as i64) + &fraction,
                Clock::Timestamp => temporal::format_timestamp(seconds, &fraction),
                Clock::Instant => temporal::format_timestamp(seconds, &format!("{fraction}+00:00")),
            })
        }
    }
}
