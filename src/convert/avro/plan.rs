//! Compiles an Avro schema's JSON into the steps that decode it.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value as Json};

use crate::convert::SchemaText;
use crate::convert::logical::{self, Clock, Logical, NUMBER, Unit, attribute};
use crate::record::{ColumnDefinition, Field, Origin, Schema, Type};

/// Bounds the compiler's recursion, which references can drive past the JSON parser's own limit.
const MAX_DEPTH: usize = 128;
/// Bounds a type's full name, since each named type holds a copy of its namespace.
const MAX_NAME_BYTES: usize = 1000;
/// Bounds the size of the records that are used again by name, counted as if each use were written out.
const MAX_REUSED_BYTES: usize = 16 << 20;

/// How one Avro type is encoded, and what its values mean.
#[derive(Clone, Debug)]
pub enum AvroStep {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Text,
    Bytes(Length),
    Decimal {
        length: Length,
        /// The precision is 0 if the schema has none.
        precision: i64,
        scale: i64,
    },
    /// Avro's `big-decimal`, which carries its own scale.
    ScaledDecimal,
    Uuid(Length),
    Duration,
    Date,
    Clock(Clock, Unit),
    /// One of Debezium's types that is made from a plain value.
    Logical(Box<AvroStep>, Logical),
    Enum(Arc<[String]>),
    Array(Box<AvroStep>),
    Map(Box<AvroStep>),
    Union(Vec<AvroStep>),
    /// An index into [`AvroPlan::records`], so that a record can hold itself.
    Record(usize),
}

impl AvroStep {
    pub fn has_null_branch(&self) -> bool {
        matches!(self, Self::Union(branches) if branches.iter().any(|branch| matches!(branch, Self::Null)))
    }

    /// Returns whether the underlying Avro type is `bytes`.
    pub fn is_bytes(&self) -> bool {
        match self {
            Self::Bytes(length) | Self::Decimal { length, .. } | Self::Uuid(length) => {
                matches!(length, Length::Prefixed)
            }
            Self::Logical(base, _) => base.is_bytes(),
            other => matches!(other, Self::ScaledDecimal),
        }
    }
}

/// Whether bytes follow their length, as in Avro's `bytes`, or have a fixed size.
#[derive(Clone, Copy, Debug)]
pub enum Length {
    Prefixed,
    Fixed(usize),
}

/// The steps and the defaults of one record type, in the order of its fields.
#[derive(Debug)]
pub struct RecordPlan {
    pub schema: Arc<Schema>,
    pub fields: Vec<AvroStep>,
    pub defaults: Vec<Option<Json>>,
    /// The length of all its fields' names.
    pub name_bytes: usize,
}

/// A compiled Avro schema.
#[derive(Debug)]
pub struct AvroPlan {
    pub root: AvroStep,
    pub records: Vec<RecordPlan>,
}

type Compiled = Result<(AvroStep, Type), String>;
type JsonObject = Map<String, Json>;

#[derive(Default)]
struct Compiler<'a> {
    records: Vec<RecordPlan>,
    named: HashMap<String, (AvroStep, Type)>,
    /// Referenced schemas that nothing has needed yet.
    references: Vec<&'a Json>,
    depth: usize,
    reused_bytes: usize,
}

pub fn compile(text: &SchemaText) -> Result<AvroPlan, String> {
    let parse = |text: &String| serde_json::from_str::<Json>(text).map_err(|error| error.to_string());
    let references = text.references.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    let mut compiler = Compiler { references: references.iter().collect(), ..Compiler::default() };
    let (root, _) = compiler.any(&parse(&text.schema)?, "")?;
    Ok(AvroPlan { root, records: compiler.records })
}

impl Compiler<'_> {
    fn any(&mut self, json: &Json, namespace: &str) -> Compiled {
        self.depth += 1;
        let compiled = match json {
            _ if self.depth > MAX_DEPTH => Err(format!("it nests more than {MAX_DEPTH} levels deep")),
            Json::String(name) => self.by_name(name, &JsonObject::new(), namespace),
            Json::Array(branches) => self.union(branches, namespace),
            Json::Object(object) => match object.get("type") {
                Some(Json::String(name)) => self.by_name(name, object, namespace),
                Some(inner) => self.any(inner, namespace),
                None => Err("a type has no \"type\"".to_owned()),
            },
            other => Err(format!("{other} is not a type")),
        };
        self.depth -= 1;
        compiled
    }

    fn by_name(&mut self, name: &str, object: &JsonObject, namespace: &str) -> Compiled {
        let member = |key: &str| object.get(key).ok_or_else(|| format!("a type {name:?} has no {key:?}"));
        Ok(match name {
            "null" => (AvroStep::Null, Type::Any),
            "boolean" => (AvroStep::Boolean, Type::Boolean),
            "float" => (AvroStep::Float, Type::Float32),
            "double" => (AvroStep::Double, Type::Float64),
            "int" => int(object),
            "long" => refine(object, long(object)),
            "string" => refine(object, (AvroStep::Text, string_type(object))),
            "bytes" => refine(object, binary(object, Length::Prefixed)?),
            "array" => {
                let (step, ty) = self.any(member("items")?, namespace)?;
                (AvroStep::Array(Box::new(step)), Type::Array(Box::new(ty)))
            }
            "map" => (AvroStep::Map(Box::new(self.any(member("values")?, namespace)?.0)), Type::Any),
            "fixed" => {
                let size =
                    member("size")?.as_u64().and_then(|size| size.try_into().ok()).ok_or("a fixed has a bad size")?;
                self.define(full_name(object, namespace)?, binary(object, Length::Fixed(size))?)
            }
            "enum" => {
                let symbols =
                    serde_json::from_value(member("symbols")?.clone()).map_err(|_| "an enum has bad symbols")?;
                self.define(full_name(object, namespace)?, (AvroStep::Enum(symbols), Type::Text))
            }
            "record" | "error" => {
                let name = full_name(object, namespace)?;
                let record = self.record(name.clone(), member("fields")?)?;
                self.define(name.clone(), refine_as(&name, object, record))
            }
            _ => self.reference(name, namespace)?,
        })
    }

    fn define(&mut self, name: String, compiled: (AvroStep, Type)) -> (AvroStep, Type) {
        self.named.insert(name, compiled.clone());
        compiled
    }

    fn reference(&mut self, name: &str, namespace: &str) -> Compiled {
        let spellings = [qualify(name, namespace), name.to_owned()];
        loop {
            if let Some((step, ty)) = spellings.iter().find_map(|spelling| self.named.get(spelling)).cloned() {
                // Whoever compares or drops a type walks all of it. Past the bounds, its values describe themselves.
                let is_bounded = !matches!(ty, Type::Row(_)) || self.may_reuse(&ty, self.depth);
                return Ok((step, if is_bounded { ty } else { Type::Any }));
            }
            // The wanted name is usually a referenced schema's own, but may be defined deep inside one.
            let defines = |json: &&Json| {
                json.as_object()
                    .and_then(|object| full_name(object, "").ok())
                    .is_some_and(|name| spellings.contains(&name))
            };
            let next = self.references.iter().position(defines).or(self.references.len().checked_sub(1));
            let json = self.references.remove(next.ok_or_else(|| format!("the type {name:?} is not defined"))?);
            self.any(json, "")?;
        }
    }

    fn may_reuse(&mut self, ty: &Type, depth: usize) -> bool {
        self.reused_bytes += size_of::<Field>();
        match ty {
            _ if depth > MAX_DEPTH || self.reused_bytes > MAX_REUSED_BYTES => false,
            Type::Array(item) => self.may_reuse(item, depth + 1),
            Type::Row(schema) => schema.fields.iter().all(|field| {
                self.reused_bytes += field.name.len();
                self.may_reuse(&field.ty, depth + 1)
            }),
            _ => true,
        }
    }

    fn union(&mut self, branches: &[Json], namespace: &str) -> Compiled {
        let compiled = branches.iter().map(|branch| self.any(branch, namespace)).collect::<Result<Vec<_>, _>>()?;
        let mut types = compiled.iter().filter(|(step, _)| !matches!(step, AvroStep::Null)).map(|(_, ty)| ty);
        let ty = match (types.next(), types.next()) {
            (Some(only), None) => only.clone(),
            _ => Type::Any,
        };
        Ok((AvroStep::Union(compiled.into_iter().map(|(step, _)| step).collect()), ty))
    }

    fn record(&mut self, name: String, fields: &Json) -> Compiled {
        let index = self.records.len();
        let mut schema = Schema { name: name.clone(), fields: Vec::new() };
        let unfinished = Arc::new(schema.clone());
        self.records.push(RecordPlan { schema: unfinished, fields: Vec::new(), defaults: Vec::new(), name_bytes: 0 });
        // Inside itself a record has no finished schema yet, so there its values describe themselves.
        self.define(name.clone(), (AvroStep::Record(index), Type::Any));

        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let (mut steps, mut defaults) = (Vec::new(), Vec::new());
        for json in fields.as_array().ok_or("a record's fields are not a list")? {
            let text = |key: &str| json.get(key).and_then(Json::as_str);
            let number = |key: &str| json.get(key).and_then(Json::as_u64).and_then(|number| number.try_into().ok());
            let (step, ty) = self.any(json.get("type").ok_or("a field has no type")?, namespace)?;
            let optional = step.has_null_branch() || matches!(step, AvroStep::Null);
            let origin = text(attribute::DIALECT).zip(text(attribute::TYPE)).map(|(dialect, sql_type)| Origin {
                dialect: dialect.to_owned(),
                sql_type: sql_type.to_owned(),
                length: number(attribute::LENGTH),
                key_position: number(attribute::KEY),
                definition: text(attribute::DEFINITION).and_then(ColumnDefinition::parse).map(Arc::new),
            });
            let name = text(attribute::COLUMN).or(text("name")).ok_or("a field has no name")?;
            schema.fields.push(Field { origin, in_millis: counts_millis(&step), ..Field::new(name, ty, optional) });
            steps.push(step);
            defaults.push(json.get("default").cloned());
        }
        let name_bytes = schema.fields.iter().map(|field| field.name.len()).sum();
        let schema = Arc::new(schema);
        self.records[index] = RecordPlan { schema: schema.clone(), fields: steps, defaults, name_bytes };
        Ok((AvroStep::Record(index), Type::Row(schema)))
    }
}

fn counts_millis(step: &AvroStep) -> bool {
    match step {
        AvroStep::Union(branches) => branches.iter().any(counts_millis),
        other => matches!(other, AvroStep::Clock(_, Unit::Millis)),
    }
}

/// Adds what a `connect.name` says about a type that is plain to Avro.
fn refine(object: &JsonObject, compiled: (AvroStep, Type)) -> (AvroStep, Type) {
    match (object.get("connect.name").and_then(Json::as_str), &compiled.0) {
        (Some(name), AvroStep::Long | AvroStep::Text | AvroStep::Bytes(_)) => refine_as(name, object, compiled),
        _ => compiled,
    }
}

fn refine_as(name: &str, object: &JsonObject, (step, ty): (AvroStep, Type)) -> (AvroStep, Type) {
    let parameter = |key: &str| object.get("connect.parameters")?.get(key)?.as_str();
    match Logical::named(name, &ty, parameter) {
        Some(Logical::Text(_)) | None => (step, ty),
        Some(logical) => (AvroStep::Logical(Box::new(step), logical.clone()), logical.ty()),
    }
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

fn full_name(object: &JsonObject, enclosing: &str) -> Result<String, String> {
    let name = object.get("name").and_then(Json::as_str).ok_or("a named type has no name")?;
    let full = qualify(name, object.get("namespace").and_then(Json::as_str).unwrap_or(enclosing));
    if full.len() > MAX_NAME_BYTES {
        return Err(format!("a type's full name may have at most {MAX_NAME_BYTES} bytes"));
    }
    Ok(full)
}

/// Returns the logical type or, failing that, what Kafka Connect or Debezium call the type.
fn meaning(object: &JsonObject) -> &str {
    let name = ["logicalType", "connect.name", "connect.type"].iter().find_map(|key| object.get(*key)?.as_str());
    let name = name.unwrap_or_default();
    ["org.apache.kafka.connect.data.", "io.debezium.time.", "io.debezium.data."]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name)
}

fn int(object: &JsonObject) -> (AvroStep, Type) {
    match meaning(object) {
        "date" | "Date" => (AvroStep::Date, Type::Date),
        "time-millis" | "Time" => (AvroStep::Clock(Clock::Time, Unit::Millis), Type::Time),
        "int8" => (AvroStep::Int, Type::Int8),
        "int16" => (AvroStep::Int, Type::Int16),
        _ => (AvroStep::Int, Type::Int32),
    }
}

fn long(object: &JsonObject) -> (AvroStep, Type) {
    let (clock, unit) = match meaning(object) {
        "time-micros" | "MicroTime" => (Clock::Time, Unit::Micros),
        "NanoTime" => (Clock::Time, Unit::Nanos),
        "timestamp-millis" => (Clock::Instant, Unit::Millis),
        "timestamp-micros" => (Clock::Instant, Unit::Micros),
        "timestamp-nanos" => (Clock::Instant, Unit::Nanos),
        "Timestamp"
            if object.get("connect.name").is_some_and(|name| name == "org.apache.kafka.connect.data.Timestamp") =>
        {
            (Clock::Instant, Unit::Millis)
        }
        "local-timestamp-millis" | "Timestamp" => (Clock::Timestamp, Unit::Millis),
        "local-timestamp-micros" | "MicroTimestamp" => (Clock::Timestamp, Unit::Micros),
        "local-timestamp-nanos" | "NanoTimestamp" => (Clock::Timestamp, Unit::Nanos),
        _ => return (AvroStep::Long, Type::Int64),
    };
    (AvroStep::Clock(clock, unit), clock.ty())
}

fn string_type(object: &JsonObject) -> Type {
    match meaning(object) {
        "uuid" | "Uuid" => Type::Uuid,
        "Json" => Type::Json,
        NUMBER => Type::Number,
        _ => Type::Text,
    }
}

fn binary(object: &JsonObject, length: Length) -> Compiled {
    Ok(match (meaning(object), length) {
        ("decimal" | "Decimal", _) => {
            let parameter = |key: &str| object.get("connect.parameters")?.get(key)?.as_str()?.parse::<i64>().ok();
            let number = |key: &str| object.get(key).and_then(Json::as_i64);
            let scale = number("scale").or_else(|| parameter("scale")).unwrap_or(0);
            let precision = number("precision").or_else(|| parameter("connect.decimal.precision")).unwrap_or(0);
            if scale.unsigned_abs() > logical::MAX_FIXED_SCALE {
                return Err(format!("a decimal's scale may be at most {}", logical::MAX_FIXED_SCALE));
            }
            (AvroStep::Decimal { length, precision, scale }, logical::decimal_type(precision, scale))
        }
        ("big-decimal", Length::Prefixed) => (AvroStep::ScaledDecimal, Type::Number),
        ("uuid", Length::Prefixed | Length::Fixed(16)) => (AvroStep::Uuid(length), Type::Uuid),
        ("duration", Length::Fixed(12)) => (AvroStep::Duration, Type::Text),
        _ => (AvroStep::Bytes(length), Type::Bytes),
    })
}
