//! A Kafka Connect schema, compiled from its JSON into what gives a payload its types.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::loose;
use crate::convert::Allowance;
use crate::convert::logical::{Logical, Unit, attribute};
use crate::record::{Field, Origin, Row, Schema, Type, Value};

#[derive(Debug)]
pub struct Shape {
    base: Base,
    logical: Option<Logical>,
    optional: bool,
    default: Option<Value>,
}

#[derive(Debug)]
enum Base {
    Scalar(Type),
    Array(Box<Shape>),
    /// Of keys and of values.
    Map(Box<[Shape; 2]>),
    /// With the place of each name.
    Struct(Arc<Schema>, Vec<Shape>, HashMap<String, usize>),
}

/// The reading of one payload.
pub struct Reading {
    replaces_null: bool,
    /// For what the schema adds to the payload.
    allowance: Allowance,
}

impl Reading {
    pub fn new(replaces_null: bool, length: usize) -> Self {
        Self { replaces_null, allowance: Allowance::for_bytes(length) }
    }

    fn invent(&mut self, value: &Value) -> Result<Value, String> {
        self.allowance.spend_on(value)?;
        Ok(value.clone())
    }
}

impl Shape {
    /// Also returns the bytes that its defaults have grown by.
    pub fn compile(text: &str) -> Result<(Self, usize), String> {
        let mut reading = Reading::new(false, text.len());
        Ok((Self::of(&loose::parse(text)?, &mut reading)?, reading.allowance.spent()))
    }

    fn of(json: &Value, reading: &mut Reading) -> Result<Self, String> {
        let kind = text_of(json, "type").ok_or("a type has no \"type\"")?;
        let mut part =
            |key: &str| Self::of(json.member(key).ok_or_else(|| format!("a type {kind:?} has no {key:?}"))?, reading);
        let name = text_of(json, "name").unwrap_or_default();
        let base = match kind {
            "boolean" => Base::Scalar(Type::Boolean),
            "int8" => Base::Scalar(Type::Int8),
            "int16" => Base::Scalar(Type::Int16),
            "int32" => Base::Scalar(Type::Int32),
            "int64" => Base::Scalar(Type::Int64),
            "float" => Base::Scalar(Type::Float32),
            "double" => Base::Scalar(Type::Float64),
            "bytes" => Base::Scalar(Type::Bytes),
            "string" => Base::Scalar(Type::Text),
            "array" => Base::Array(Box::new(part("items")?)),
            "map" => Base::Map(Box::new([part("keys")?, part("values")?])),
            "struct" => Self::of_struct(name, json, reading)?,
            _ => return Err(format!("there is no type {:?}", format!("{kind:.40}"))),
        };
        let logical = Logical::named(name, &base.ty(), |key| parameter(json, key));
        let optional = json.member("optional") == Some(&Value::Boolean(true));
        let mut shape = Self { base, logical, optional, default: None };
        if let Some(default) = json.member("default").filter(|default| !default.is_null()) {
            shape.default =
                Some(shape.read(Some(default.clone()), reading).map_err(|reason| format!("a default: {reason}"))?);
        }
        Ok(shape)
    }

    fn of_struct(name: &str, json: &Value, reading: &mut Reading) -> Result<Base, String> {
        let Some(Value::Array(list)) = json.member("fields") else {
            return Err("a struct has no list of fields".to_owned());
        };
        let (mut fields, mut shapes, mut places) = (Vec::new(), Vec::new(), HashMap::new());
        for json in list {
            let (name, shape) = (text_of(json, "field").ok_or("a field has no name")?, Self::of(json, reading)?);
            if places.insert(name.to_owned(), fields.len()).is_some() {
                return Err(format!("two fields are named {name:?}"));
            }
            let number = |key| parameter(json, key)?.parse().ok();
            let origin = parameter(json, attribute::DIALECT).zip(parameter(json, attribute::TYPE));
            let origin = origin.map(|(dialect, sql_type)| Origin {
                dialect: dialect.to_owned(),
                sql_type: sql_type.to_owned(),
                length: number(attribute::LENGTH),
                key_position: number(attribute::KEY),
            });
            let in_millis = matches!(shape.logical, Some(Logical::Clock(_, Unit::Millis)));
            fields.push(Field { origin, in_millis, ..Field::new(name, shape.ty(), shape.optional) });
            shapes.push(shape);
        }
        Ok(Base::Struct(Arc::new(Schema { name: name.to_owned(), fields }), shapes, places))
    }

    fn ty(&self) -> Type {
        self.logical.as_ref().map_or_else(|| self.base.ty(), Logical::ty)
    }

    /// `value` is as the JSON has it, or nothing for a field that the payload leaves out.
    pub fn read(&self, value: Option<Value>, reading: &mut Reading) -> Result<Value, String> {
        let plain = match (value, &self.default) {
            (None, Some(default)) => return reading.invent(default),
            (Some(Value::Null), Some(default)) if reading.replaces_null || !self.optional => {
                return reading.invent(default);
            }
            (None | Some(Value::Null), _) if self.optional => return reading.invent(&Value::Null),
            (None | Some(Value::Null), _) => return Err("it is null, but required".to_owned()),
            (Some(number @ (Value::Int(_) | Value::Float64(_) | Value::Decimal(_))), _)
                if matches!(self.logical, Some(Logical::Decimal { .. })) =>
            {
                number
            }
            (Some(value), _) => self.base.read(value, reading)?,
        };
        match &self.logical {
            Some(logical) => Ok(reading.allowance.buy(logical.read(plain)?)?),
            None => Ok(plain),
        }
    }
}

impl Base {
    fn ty(&self) -> Type {
        match self {
            Self::Scalar(ty) => ty.clone(),
            Self::Array(item) => Type::Array(Box::new(item.ty())),
            Self::Map(_) => Type::Any,
            Self::Struct(schema, ..) => Type::Row(schema.clone()),
        }
    }

    fn read(&self, value: Value, reading: &mut Reading) -> Result<Value, String> {
        let mut read = |shape: &Shape, value| shape.read(Some(value), reading);
        Ok(match (self, value) {
            (Self::Scalar(ty), value) => scalar(ty, value).ok_or_else(|| format!("it is not of type {ty:?}"))?,
            (Self::Array(item), Value::Array(items)) => {
                Value::Array(items.into_iter().map(|value| read(item, value)).collect::<Result<_, _>>()?)
            }
            (Self::Map(shapes), Value::Map(entries)) => {
                let entry = |(key, value)| read(&shapes[1], value).map(|value| (key, value));
                Value::Map(entries.into_iter().map(entry).collect::<Result<_, _>>()?)
            }
            // Keys that are not strings make a map a list of pairs.
            (Self::Map(shapes), Value::Array(pairs)) => {
                let entry = |pair| {
                    let pair = if let Value::Array(pair) = pair { <[Value; 2]>::try_from(pair).ok() } else { None };
                    let [key, value] = pair.ok_or("a map's entry is not a pair")?;
                    // A key that holds keys has their quotes escaped again, which doubles it on each level.
                    let key = shapes[0].read(Some(key), reading)?;
                    Ok((reading.allowance.buy(key)?.into_text(), shapes[1].read(Some(value), reading)?))
                };
                Value::Map(pairs.into_iter().map(entry).collect::<Result<_, String>>()?)
            }
            (Self::Struct(schema, shapes, places), Value::Map(entries)) => {
                let mut given = vec![None; shapes.len()];
                for (name, value) in entries {
                    given[*places.get(&name).ok_or_else(|| format!("the schema has no field {name:?}"))?] = Some(value);
                }
                let field = |((shape, value), field): ((&Shape, _), &Field)| {
                    shape.read(value, reading).map_err(|reason| format!("field {:?}: {reason}", field.name))
                };
                let values = shapes.iter().zip(given).zip(&schema.fields).map(field).collect::<Result<_, _>>()?;
                Value::Row(Row { schema: schema.clone(), values })
            }
            (Self::Array(_), _) => return Err("it is not an array".to_owned()),
            (Self::Map(_) | Self::Struct(..), _) => return Err("it is not an object".to_owned()),
        })
    }
}

fn scalar(ty: &Type, value: Value) -> Option<Value> {
    match (ty, value) {
        (Type::Boolean, value @ Value::Boolean(_))
        | (Type::Int64, value @ Value::Int(_))
        | (Type::Float64, value @ Value::Float64(_))
        | (Type::Text, value @ Value::Text(_)) => Some(value),
        // As wide as in Avro, for the stand-in of a verbatim key.
        (Type::Int8 | Type::Int16 | Type::Int32, Value::Int(number)) => {
            i32::try_from(number).ok().map(|_| Value::Int(number))
        }
        (Type::Float32 | Type::Float64, number @ (Value::Int(_) | Value::Float64(_) | Value::Decimal(_))) => {
            Value::parse(&number.to_text(), ty).filter(|float| !float.to_text().ends_with("Infinity"))
        }
        (Type::Float32 | Type::Float64, Value::Text(text)) if matches!(&*text, "NaN" | "Infinity" | "-Infinity") => {
            Value::parse(&text, ty)
        }
        (Type::Bytes, Value::Text(text)) => BASE64_STANDARD.decode(text).ok().map(Value::Bytes),
        _ => None,
    }
}

fn text_of<'a>(json: &'a Value, key: &str) -> Option<&'a str> {
    json.member(key)?.as_str()
}

fn parameter<'a>(json: &'a Value, key: &str) -> Option<&'a str> {
    text_of(json.member("parameters")?, key)
}
