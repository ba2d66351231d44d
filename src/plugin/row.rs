//! The rows and values that a user's source makes, and that a user's sink reads.

use std::sync::Arc;

use super::error::Error;
use crate::record::{self, Field, Schema, Type, parse_decimal};

/// A record's key or value: named fields, in order. Their names and types make its schema.
#[derive(Clone, Debug, Default)]
pub struct Row(Vec<(String, Value)>);

/// What a field holds. It is made from a `bool`, an `i64`, an `f64`, text or bytes, or from an `Option` of one, or
/// by the constructor for its [`Kind`]. Dates and times count days or microseconds from 1970, or from midnight.
#[derive(Clone, Debug)]
pub struct Value(Type, record::Value);

/// The type of a [`Value`], which a null has too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal {
        precision: u32,
        scale: u32,
    },
    /// A decimal number with no fixed scale.
    Number,
    Text,
    Bytes,
    Date,
    Time,
    /// A date and a time with no zone.
    Timestamp,
    Instant,
    Uuid,
    Json,
    List,
    Row,
}

impl Row {
    /// Makes a row with no fields, which is null. As a key it means no key, and as a value the deletion of its key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a field, or replaces the one of this name.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.retain(|(other, _)| other != name);
        self.0.push((name.to_owned(), value.into()));
        self
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// `last` is the schema of the row before, which this one shares if it can. Only a key's fields are required.
    pub(super) fn into_value(self, last: &mut Arc<Schema>, is_key: bool) -> record::Value {
        if self.0.is_empty() {
            return record::Value::Null;
        }
        let known = last.fields.iter().map(|field| (&field.name, &field.ty));
        if !known.eq(self.0.iter().map(|(name, Value(ty, _))| (name, ty))) {
            let fields = self.0.iter().map(|(name, Value(ty, _))| Field::new(name, ty.clone(), !is_key)).collect();
            *last = Arc::new(Schema { name: last.name.clone(), fields });
        }
        let mut values: Vec<_> = self.0.into_iter().map(|(_, Value(_, value))| value).collect();
        if is_key {
            return record::Record::key_of(last, &Vec::from_iter(0..values.len()), &mut values);
        }
        record::Value::Row(record::Row { schema: last.clone(), values })
    }
}

macro_rules! constructors {
    ($($name:ident($rust:ty) => $ty:ident $variant:ident,)+) => {$(
        pub fn $name(value: impl Into<Option<$rust>>) -> Self {
            Self(Type::$ty, value.into().map_or(record::Value::Null, |value| record::Value::$variant(value.into())))
        }
    )+};
}

// Another `From` for a number would change the type that a literal has in programs that exist.
impl Value {
    constructors! {
        int8(i8) => Int8 Int,
        int16(i16) => Int16 Int,
        int32(i32) => Int32 Int,
        float32(f32) => Float32 Float32,
        date(i32) => Date Date,
        time(i64) => Time Time,
        timestamp(i64) => Timestamp Timestamp,
        instant(i64) => Instant Instant,
    }

    /// Fails if the number would have to be rounded.
    pub fn decimal<'a>(text: impl Into<Option<&'a str>>, precision: u32, scale: u32) -> Result<Self, Error> {
        if !(1..=1000).contains(&precision) || scale > precision {
            return Err("a decimal's precision is from 1 to 1000, and no less than its scale".into());
        }
        Self::parsed(text.into(), Type::Decimal { precision, scale }, |_| true)
    }

    pub fn number<'a>(text: impl Into<Option<&'a str>>) -> Result<Self, Error> {
        Self::parsed(text.into(), Type::Number, |text| parse_decimal(text).is_some())
    }

    pub fn uuid<'a>(text: impl Into<Option<&'a str>>) -> Result<Self, Error> {
        Self::parsed(text.into(), Type::Uuid, |_| true)
    }

    pub fn json<'a>(text: impl Into<Option<&'a str>>) -> Result<Self, Error> {
        Self::parsed(text.into(), Type::Json, |text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok())
    }

    fn parsed(text: Option<&str>, ty: Type, is_valid: fn(&str) -> bool) -> Result<Self, Error> {
        let Some(text) = text else { return Ok(Self(ty, record::Value::Null)) };
        let value = record::Value::parse(text, &ty).filter(|_| is_valid(text));
        Ok(Self(ty.clone(), value.ok_or_else(|| format!("{text:.80} does not fit the type {ty:?}"))?))
    }

    /// Makes a field that has fields of its own.
    pub fn row(row: Row) -> Self {
        let (fields, values) =
            row.0.into_iter().map(|(name, Self(ty, value))| (Field::new(&name, ty, true), value)).unzip();
        let schema = Arc::new(Schema { name: String::new(), fields });
        Self(Type::Row(schema.clone()), record::Value::Row(record::Row { schema, values }))
    }

    /// Makes a list. `like` only gives the type that each item must have, which an empty list needs too.
    pub fn list(like: &Self, items: impl IntoIterator<Item = Self>) -> Result<Self, Error> {
        let check =
            |Self(ty, value)| if ty == like.0 { Ok(value) } else { Err("the items of a list must all be of its type") };
        let items = items.into_iter().map(check).collect::<Result<_, _>>()?;
        Ok(Self(Type::Array(Box::new(like.0.clone())), record::Value::Array(items)))
    }

    /// Makes a list of rows, which a `SubscriptionSink` writes to a child table. Each must have the fields of `like`.
    pub fn children(like: &Row, rows: impl IntoIterator<Item = Row>) -> Result<Self, Error> {
        Self::list(&Self::row(like.clone()), rows.into_iter().map(Self::row))
    }

    /// Returns the null of this value's type.
    #[must_use]
    pub fn to_null(&self) -> Self {
        Self(self.0.clone(), record::Value::Null)
    }

    pub(super) fn of(value: record::Value) -> Self {
        Self::typed(&Type::Any, value)
    }

    fn typed(ty: &Type, value: record::Value) -> Self {
        Self(if *ty == Type::Any { Type::of(value.plain()) } else { ty.clone() }, value)
    }

    pub fn kind(&self) -> Kind {
        match self.0 {
            Type::Boolean => Kind::Boolean,
            Type::Int8 => Kind::Int8,
            Type::Int16 => Kind::Int16,
            Type::Int32 => Kind::Int32,
            Type::Int64 => Kind::Int64,
            Type::Float32 => Kind::Float32,
            Type::Float64 => Kind::Float64,
            Type::Decimal { precision, scale } => Kind::Decimal { precision, scale },
            Type::Number => Kind::Number,
            Type::Text => Kind::Text,
            Type::Bytes => Kind::Bytes,
            Type::Date => Kind::Date,
            Type::Time => Kind::Time,
            Type::Timestamp => Kind::Timestamp,
            Type::Instant => Kind::Instant,
            Type::Uuid => Kind::Uuid,
            Type::Json => Kind::Json,
            Type::Array(_) => Kind::List,
            Type::Any if matches!(self.1, record::Value::Array(_)) => Kind::List,
            Type::Row(_) | Type::Any => Kind::Row,
        }
    }

    pub fn is_null(&self) -> bool {
        self.1.plain().is_null()
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let record::Value::Boolean(flag) = self.1.plain() { Some(*flag) } else { None }
    }

    /// Returns an integer of any size, a date's days, or a time's microseconds.
    pub fn as_i64(&self) -> Option<i64> {
        use record::Value::{Date, Instant, Int, Time, Timestamp};
        match self.1.plain() {
            Int(count) | Time(count) | Timestamp(count) | Instant(count) => Some(*count),
            Date(days) => Some((*days).into()),
            _ => None,
        }
    }

    pub fn as_f64(&self) -> Option<f64> {
        match self.1.plain() {
            record::Value::Float32(number) => Some((*number).into()),
            record::Value::Float64(number) => Some(*number),
            _ => None,
        }
    }

    /// Returns text, JSON, a UUID, or what a database had where its type could not hold that, such as `infinity`.
    pub fn as_str(&self) -> Option<&str> {
        self.1.plain().as_str()
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let record::Value::Bytes(bytes) = self.1.plain() { Some(bytes) } else { None }
    }

    pub fn to_row(&self) -> Option<Row> {
        let field = |name: &String, ty, value: &record::Value| (name.clone(), Self::typed(ty, value.clone()));
        Some(Row(match &self.1 {
            record::Value::Row(row) => {
                row.schema.fields.iter().zip(&row.values).map(|(own, value)| field(&own.name, &own.ty, value)).collect()
            }
            record::Value::Map(entries) => entries.iter().map(|(name, value)| field(name, &Type::Any, value)).collect(),
            _ => return None,
        }))
    }

    /// Returns the items of a list, such as a row's children.
    pub fn to_list(&self) -> Option<Vec<Self>> {
        let record::Value::Array(items) = &self.1 else { return None };
        let ty = if let Type::Array(ty) = &self.0 { ty } else { &Type::Any };
        Some(items.iter().map(|item| Self::typed(ty, item.clone())).collect())
    }

    /// Returns any value but null as SQL would print it. A decimal keeps all its digits.
    pub fn to_text(&self) -> Option<String> {
        (!self.is_null()).then(|| self.1.to_text().into_owned())
    }

    /// Returns any value as JSON on one line.
    pub fn to_json(&self) -> String {
        self.1.to_json()
    }
}

macro_rules! value_from {
    ($($rust:ty => $ty:ident $variant:ident,)+) => {$(
        impl From<$rust> for Value {
            fn from(value: $rust) -> Self {
                Some(value).into()
            }
        }

        impl From<Option<$rust>> for Value {
            fn from(value: Option<$rust>) -> Self {
                Self(Type::$ty, value.map_or(record::Value::Null, |value| record::Value::$variant(value.into())))
            }
        }
    )+};
}

value_from! {
    bool => Boolean Boolean,
    i64 => Int64 Int,
    f64 => Float64 Float64,
    &str => Text Text,
    String => Text Text,
    Vec<u8> => Bytes Bytes,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_null_keeps_its_type_and_only_other_fields_make_another_schema() {
        let mut last = Arc::new(Schema { name: "t".to_owned(), fields: Vec::new() });
        let mut convert = |row: Row| (row.into_value(&mut last, false).to_json(), last.clone());
        let (null, first) = convert(Row::new().with("a", "replaced").with("a", None::<i64>));
        let (number, second) = convert(Row::new().with("a", 5));
        let (text, third) = convert(Row::new().with("a", "x"));
        assert_eq!(
            [null, number, text, convert(Row::new()).0],
            [r#"{"a":null}"#, r#"{"a":5}"#, r#"{"a":"x"}"#, "null"]
        );
        assert!(Arc::ptr_eq(&first, &second) && third.fields[0].ty == Type::Text);
    }

    #[test]
    fn what_a_source_makes_is_what_a_sink_reads() {
        let line = |qty: i16| Row::new().with("qty", Value::int16(qty)).with("day", Value::date(None));
        let order = Row::new()
            .with("total", Value::decimal("12.5", 6, 2).unwrap())
            .with("paid", Value::instant(7))
            .with("lines", Value::children(&line(0), [line(1), line(2)]).unwrap());
        let mut schema = Arc::new(Schema { name: "Order".to_owned(), fields: Vec::new() });
        let mut json = crate::convert::Converter::of_class("json", &[]);
        let written = json.write_now(&order.into_value(&mut schema, false), record::Outline::PLAIN).unwrap();
        let read = Value::of(json.read_now(written).unwrap()).to_row().unwrap();
        let kinds = Vec::from_iter(read.fields().map(|(_, value)| value.kind()));
        assert_eq!(kinds, [Kind::Decimal { precision: 6, scale: 2 }, Kind::Instant, Kind::List]);
        assert_eq!(read.get("total").unwrap().to_text().unwrap(), "12.50");
        let last = read.get("lines").unwrap().to_list().unwrap()[1].to_row().unwrap();
        let [qty, day] = ["qty", "day"].map(|name| last.get(name).unwrap());
        assert_eq!((qty.as_i64(), day.kind(), day.is_null()), (Some(2), Kind::Date, true));
        assert!(Value::decimal("0.125", 6, 2).is_err() && Value::json("{").is_err() && Value::uuid("7").is_err());
        assert!(Value::children(&line(0), [Row::new().with("qty", 1)]).is_err());
    }
}
