//! The values that records and SQL rows hold.

use std::sync::Arc;

use bigdecimal::BigDecimal;

use super::{Field, Schema, Type};

/// What the bytes of a [`Value::untranslatable`] start with. No valid UTF-8 does, so they never pass for text.
const UNTRANSLATABLE: &[u8] = b"\xff\0untranslatable\0";

/// One value of a field, or a whole key or value. Temporal values count from 1970-01-01, in days or microseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Boolean(bool),
    Int(i64),
    Float32(f32),
    Float64(f64),
    Decimal(BigDecimal),
    Text(String),
    Bytes(Vec<u8>),
    Date(i32),
    Time(i64),
    Timestamp(i64),
    Instant(i64),
    Array(Vec<Value>),
    Map(Vec<(String, Value)>),
    Row(Row),
    Verbatim(Box<Verbatim>),
}

/// Values in the order of their schema's fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub schema: Arc<Schema>,
    pub values: Vec<Value>,
}

impl Row {
    pub fn get(&self, name: &str) -> Option<(&Field, &Value)> {
        self.schema.fields.iter().zip(&self.values).find(|(field, _)| field.name == name)
    }
}

/// A value that its field's type cannot hold exactly, such as an infinite date.
#[derive(Clone, Debug, PartialEq)]
pub struct Verbatim {
    /// The same value in the field's type, or null where there is none.
    pub typed: Value,
    /// What the database held: an integer, a float, text or bytes.
    pub original: Value,
}

impl Value {
    /// Returns the value of type `ty` that says nothing, such as 0 or empty text. A row has none.
    pub fn blank(&self, ty: &Type) -> Option<Self> {
        Some(match ty {
            Type::Boolean => Self::Boolean(false),
            Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64 => Self::Int(0),
            Type::Float32 => Self::Float32(0.0),
            Type::Float64 => Self::Float64(0.0),
            Type::Decimal { scale, .. } => Self::Decimal(BigDecimal::new(0.into(), (*scale).into())),
            Type::Number => "0".into(),
            Type::Text => "".into(),
            Type::Uuid => uuid::Uuid::nil().to_string().into(),
            Type::Json => "null".into(),
            Type::Bytes => Self::Bytes(Vec::new()),
            Type::Date => Self::Date(0),
            Type::Time => Self::Time(0),
            Type::Timestamp => Self::Timestamp(0),
            Type::Instant => Self::Instant(0),
            Type::Any if matches!(self, Self::Map(_)) => Self::Map(Vec::new()),
            Type::Array(_) | Type::Any => Self::Array(Vec::new()),
            Type::Row(_) => return None,
        })
    }

    pub fn verbatim(typed: Value, original: Value) -> Self {
        Self::Verbatim(Box::new(Verbatim { typed, original }))
    }

    /// Makes a value that its field's type cannot hold, and that is known only by its text.
    pub fn unfit(text: impl Into<String>) -> Self {
        Self::verbatim(Self::Null, Self::Text(text.into()))
    }

    /// Wraps text that has no UTF-8 form, as the database stores it. Such a value can find its row again, but cannot be
    /// published.
    pub fn untranslatable(stored: &[u8]) -> Self {
        Self::Bytes([UNTRANSLATABLE, stored].concat())
    }

    /// Returns the stored bytes, if this is untranslatable text in a column of type `ty`.
    #[inline]
    pub fn as_untranslatable(&self, ty: &Type) -> Option<&[u8]> {
        match (self, ty) {
            (Self::Bytes(bytes), Type::Text | Type::Json | Type::Array(_)) => bytes.strip_prefix(UNTRANSLATABLE),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Overwrites this value, which must be null. Decoders build a value where it will stay, since moving one that was
    /// just built stalls the processor for longer than decoding it took.
    #[inline(always)]
    pub fn fill(&mut self, value: Self) {
        debug_assert!(self.is_null());
        std::mem::forget(std::mem::replace(self, value));
    }

    pub fn nulls(count: usize) -> Vec<Self> {
        (0..count).map(|_| Self::Null).collect()
    }

    /// Unwraps a verbatim value: to its field's type if it has a value there, and otherwise to what the database held.
    pub fn plain(&self) -> &Self {
        match self {
            Self::Verbatim(verbatim) if verbatim.typed.is_null() => &verbatim.original,
            Self::Verbatim(verbatim) => &verbatim.typed,
            other => other,
        }
    }

    /// Returns the row's field, or the map's entry, that has this name.
    pub fn member(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Row(row) => row.values.get(row.schema.position(name)?),
            Self::Map(entries) => entries.iter().find(|(key, _)| key == name).map(|(_, value)| value),
            _ => None,
        }
    }

    pub fn member_mut(&mut self, name: &str) -> Option<&mut Self> {
        match self {
            Self::Row(row) => row.values.get_mut(row.schema.position(name)?),
            Self::Map(entries) => entries.iter_mut().find(|(key, _)| key == name).map(|(_, value)| value),
            _ => None,
        }
    }

    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::Boolean(flag) => Some(i64::from(*flag)),
            _ => None,
        }
    }

    /// Returns the whole number that a value of any numeric type holds, or that its text spells.
    pub fn as_whole_number(&self) -> Option<i64> {
        self.as_int().or_else(|| self.to_text().parse().ok())
    }

    /// Returns a date or a timestamp, or the text of one, as microseconds since 1970.
    pub fn as_micros(&self) -> Option<i64> {
        match self {
            Self::Instant(micros) | Self::Timestamp(micros) => Some(*micros),
            Self::Date(days) => i64::from(*days).checked_mul(super::temporal::MICROS_PER_DAY),
            Self::Text(text) => Self::parse(text, &Type::Timestamp)?.as_micros(),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Returns roughly the bytes of memory that the value holds, for bounding batches and queues.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                Self::Array(values) | Self::Row(Row { values, .. }) => Self::total_weight(values),
                Self::Map(entries) => entries.iter().map(|(key, value)| key.len() + value.weight()).sum(),
                Self::Verbatim(verbatim) => verbatim.typed.weight() + verbatim.original.weight(),
                _ => 0,
            }
    }

    pub fn total_weight(values: &[Self]) -> usize {
        values.iter().map(Self::weight).sum()
    }

    /// Appends bytes that are equal for equal values of one type, for use as a map key.
    pub fn write_identity(&self, out: &mut Vec<u8>) {
        let mut put = |tag: u8, bytes: &[u8]| {
            out.push(tag);
            out.extend((bytes.len() as u32).to_le_bytes());
            out.extend(bytes);
        };
        match self {
            Self::Null => put(0, &[]),
            Self::Int(number) | Self::Time(number) | Self::Timestamp(number) | Self::Instant(number) => {
                put(1, &number.to_le_bytes());
            }
            Self::Bytes(bytes) => put(2, bytes),
            Self::Decimal(number) => put(3, number.normalized().to_string().as_bytes()),
            Self::Verbatim(verbatim) => verbatim.original.write_identity(out),
            other => put(4, other.to_text().as_bytes()),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Joins truths with OR if `decisive` is true, and with AND if it is false. `None` is the unknown truth of a null.
pub fn decided_by(decisive: bool, truths: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut outcome = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
            None => outcome = None,
        }
    }
    outcome
}
