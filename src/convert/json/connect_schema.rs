//! Compiles a Kafka Connect schema from its JSON, and gives a payload the types that the schema states.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::convert::Allowance;
use crate::convert::logical::{Logical, Unit, attribute};
use crate::record::{ColumnDefinition, Field, Origin, Row, Schema, Type, Value, json};

/// One type of a Kafka Connect schema, with the types inside it.
#[derive(Debug)]
pub struct ConnectSchema {
    base: BaseType,
    logical: Option<Logical>,
    optional: bool,
    default: Option<Value>,
}

#[derive(Debug)]
enum BaseType {
    Scalar(Type),
    Array(Box<ConnectSchema>),
    /// The schemas of the keys and of the values.
    Map(Box<[ConnectSchema; 2]>),
    /// The row's schema, the schema of each field, and the index of each field by its name.
    Struct(Arc<Schema>, Vec<ConnectSchema>, HashMap<String, usize>),
}

/// The options and the size bound for reading one payload.
pub struct PayloadContext {
    replaces_null: bool,
    /// Bounds what the schema adds to the payload, such as defaults.
    allowance: Allowance,
}

impl PayloadContext {
    pub fn new(replaces_null: bool, length: usize) -> Self {
        Self { replaces_null, allowance: Allowance::for_bytes(length) }
    }

    fn supply(&mut self, value: &Value) -> Result<Value, String> {
        self.allowance.spend_on(value)?;
        Ok(value.clone())
    }
}

impl ConnectSchema {
    /// Compiles a schema, and also returns the bytes that its defaults have grown by.
    pub fn compile(text: &str) -> Result<(Self, usize), String> {
        let mut context = PayloadContext::new(false, text.len());
        Ok((Self::of(&json::parse(text)?, &mut context)?, context.allowance.spent()))
    }

    fn of(json: &Value, context: &mut PayloadContext) -> Result<Self, String> {
        let kind = text_of(json, "type").ok_or("a type has no \"type\"")?;
        let mut part =
            |key: &str| Self::of(json.member(key).ok_or_else(|| format!("a type {kind:?} has no {key:?}"))?, context);
        let name = text_of(json, "name").unwrap_or_default();
        let base = match kind {
            "boolean" => BaseType::Scalar(Type::Boolean),
            "int8" => BaseType::Scalar(Type::Int8),
            "int16" => BaseType::Scalar(Type::Int16),
            "int32" => BaseType::Scalar(Type::Int32),
            "int64" => BaseType::Scalar(Type::Int64),
            "float" => BaseType::Scalar(Type::Float32),
            "double" => BaseType::Scalar(Type::Float64),
            "bytes" => BaseType::Scalar(Type::Bytes),
            "string" => BaseType::Scalar(Type::Text),
            "array" => BaseType::Array(Box::new(part("items")?)),
            "map" => BaseType::Map(Box::new([part("keys")?, part("values")?])),
            "struct" => Self::of_struct(name, json, context)?,
            _ => return Err(format!("there is no type {:?}", format!("{kind:.40}"))),
        };
        let logical = Logical::named(name, &base.ty(), |key| parameter(json, key));
        let optional = json.member("optional") == Some(&Value::Boolean(true));
        let mut field_schema = Self { base, logical, optional, default: None };
        if let Some(default) = json.member("default").filter(|default| !default.is_null()) {
            field_schema.default = Some(
                field_schema.read(Some(default.clone()), context).map_err(|reason| format!("a default: {reason}"))?,
            );
        }
        Ok(field_schema)
    }

    fn of_struct(name: &str, json: &Value, context: &mut PayloadContext) -> Result<BaseType, String> {
        let Some(Value::Array(list)) = json.member("fields") else {
            return Err("a struct has no list of fields".to_owned());
        };
        let (mut fields, mut schemas, mut places) = (Vec::new(), Vec::new(), HashMap::new());
        for json in list {
            let (name, field_schema) = (text_of(json, "field").ok_or("a field has no name")?, Self::of(json, context)?);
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
                definition: parameter(json, attribute::DEFINITION).and_then(ColumnDefinition::parse).map(Arc::new),
            });
            let in_millis = matches!(field_schema.logical, Some(Logical::Clock(_, Unit::Millis)));
            fields.push(Field { origin, in_millis, ..Field::new(name, field_schema.ty(), field_schema.optional) });
            schemas.push(field_schema);
        }
        Ok(BaseType::Struct(Arc::new(Schema { name: name.to_owned(), fields }), schemas, places))
    }

    fn ty(&self) -> Type {
        self.logical.as_ref().map_or_else(|| self.base.ty(), Logical::ty)
    }

    /// Gives `value` this type. It is as the JSON has it, or `None` for a field that the payload leaves out.
    pub fn read(&self, value: Option<Value>, context: &mut PayloadContext) -> Result<Value, String> {
        let plain = match (value, &self.default) {
            (None, Some(default)) => return context.supply(default),
            (Some(Value::Null), Some(default)) if context.replaces_null || !self.optional => {
                return context.supply(default);
            }
            (None | Some(Value::Null), _) if self.optional => return context.supply(&Value::Null),
            (None | Some(Value::Null), _) => return Err("it is null, but required".to_owned()),
            (Some(number @ (Value::Int(_) | Value::Float64(_) | Value::Decimal(_))), _)
                if matches!(self.logical, Some(Logical::Decimal { .. })) =>
            {
                number
            }
            (Some(value), _) => self.base.read(value, context)?,
        };
        match &self.logical {
            Some(logical) => Ok(context.allowance.buy(logical.read(plain)?)?),
            None => Ok(plain),
        }
    }
}

impl BaseType {
    fn ty(&self) -> Type {
        match self {
            Self::Scalar(ty) => ty.clone(),
            Self::Array(item) => Type::Array(Box::new(item.ty())),
            Self::Map(_) => Type::Any,
            Self::Struct(schema, ..) => Type::Row(schema.clone()),
        }
    }

    fn read(&self, value: Value, context: &mut PayloadContext) -> Result<Value, String> {
        let mut read = |field_schema: &ConnectSchema, value| field_schema.read(Some(value), context);
        Ok(match (self, value) {
            (Self::Scalar(ty), value) => scalar(ty, value).ok_or_else(|| format!("it is not of type {ty:?}"))?,
            (Self::Array(item), Value::Array(items)) => {
                Value::Array(items.into_iter().map(|value| read(item, value)).collect::<Result<_, _>>()?)
            }
            (Self::Map(schemas), Value::Map(entries)) => {
                let entry = |(key, value)| read(&schemas[1], value).map(|value| (key, value));
                Value::Map(entries.into_iter().map(entry).collect::<Result<_, _>>()?)
            }
            // Keys that are not strings make a map a list of pairs.
            (Self::Map(schemas), Value::Array(pairs)) => {
                let entry = |pair| {
                    let pair = if let Value::Array(pair) = pair { <[Value; 2]>::try_from(pair).ok() } else { None };
                    let [key, value] = pair.ok_or("a map's entry is not a pair")?;
                    // A key that holds keys has their quotes escaped again, which doubles it on each level.
                    let key = schemas[0].read(Some(key), context)?;
                    Ok((context.allowance.buy(key)?.into_text(), schemas[1].read(Some(value), context)?))
                };
                Value::Map(pairs.into_iter().map(entry).collect::<Result<_, String>>()?)
            }
            (Self::Struct(schema, schemas, places), Value::Map(entries)) => {
                let mut given = vec![None; schemas.len()];
                for (name, value) in entries {
                    given[*places.get(&name).ok_or_else(|| format!("the schema has no field {name:?}"))?] = Some(value);
                }
                let field = |((field_schema, value), field): ((&ConnectSchema, _), &Field)| {
                    field_schema.read(value, context).map_err(|reason| format!("field {:?}: {reason}", field.name))
                };
                let values = schemas.iter().zip(given).zip(&schema.fields).map(field).collect::<Result<_, _>>()?;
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
        // Small integers may be as wide as Avro's int, because the stand-in of a verbatim key needs that range.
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
