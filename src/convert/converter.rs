//! Encodes and decodes one task's keys or values, in whichever format its config chose.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::number::NumberFormat;
use super::writer::FormatWriter;
use super::{Allowance, avro, json, plain, xml};
use crate::connector::{Error, Fault, Result};
use crate::record::{Field, Guesser, Header, Outline, Side, Type, Value, verbatim};

/// The format of one converter, with whatever that format keeps between records.
pub(super) enum ConverterFormat {
    Avro(avro::AvroFormat),
    Json(json::JsonFormat),
    Xml(Guesser),
    Text,
    Bytes,
    Number(NumberFormat),
}

impl ConverterFormat {
    async fn prepare(&self, topic: &str, value: &Value, outline: &Outline) -> Result<PreparedSchema> {
        let (root, version) = (outline.root_of(value), outline.version);
        let writer: Box<dyn FormatWriter> = match self {
            Self::Avro(avro) => Box::new(avro.writer(topic, &root, version).await?),
            Self::Json(json) => Box::new(json.writer(&root, version)),
            Self::Xml(_) => Box::new(xml::XmlWriter),
            Self::Text => Box::new(plain::TextWriter),
            Self::Bytes => Box::new(plain::BytesWriter),
            Self::Number(number) => Box::new(*number),
        };
        Ok(PreparedSchema { root, version, writer })
    }
}

/// A schema that has been written to a topic, with its writer.
struct PreparedSchema {
    root: Field,
    version: Option<i32>,
    writer: Box<dyn FormatWriter>,
}

impl PreparedSchema {
    fn is_for(&self, value: &Value, outline: &Outline) -> bool {
        self.version == outline.version
            && match (value, &self.root.ty, &outline.bare) {
                (Value::Row(row), Type::Row(schema), _) => Arc::ptr_eq(schema, &row.schema) || *schema == row.schema,
                (Value::Row(_), ..) => false,
                (_, _, Some(field)) => *field == self.root,
                (_, ty, None) => *ty == Type::of(value),
            }
    }
}

/// One task's converter for keys or for values.
pub struct Converter {
    side: Side,
    format: ConverterFormat,
    /// For each topic, the schemas written to it.
    prepared: HashMap<Arc<str>, Vec<PreparedSchema>, foldhash::fast::RandomState>,
}

impl Converter {
    pub(super) fn new(side: Side, format: ConverterFormat) -> Self {
        Self { side, format, prepared: HashMap::default() }
    }

    /// Puts a schema's id before the datum rather than in a header. It is for records that cannot carry such a header.
    pub fn without_headers(mut self) -> Self {
        if let ConverterFormat::Avro(avro) = &mut self.format {
            avro.id_place = avro::IdPlace::Prefix;
        }
        self
    }

    /// Prepares writers for the schemas that are new to the topic, which may mean registering them.
    pub async fn prepare(&mut self, topic: &Arc<str>, values: impl Iterator<Item = (&Value, &Outline)>) -> Result<()> {
        let known = self.prepared.entry(topic.clone()).or_default();
        for (value, outline) in values.filter(|(value, _)| !value.is_null()) {
            if let Some(found) = known.iter_mut().rfind(|prepared| prepared.is_for(value, outline)) {
                // An equal schema is found quickest by its address.
                if let (Value::Row(row), Type::Row(schema)) = (value, &mut found.root.ty)
                    && !Arc::ptr_eq(schema, &row.schema)
                {
                    *schema = row.schema.clone();
                }
                continue;
            }
            known.push(self.format.prepare(topic, value, outline).await?);
        }
        Ok(())
    }

    /// Prepares writers for the first value of each of several new topics. Their requests to the registry run
    /// concurrently.
    pub async fn prepare_new_topics(&mut self, firsts: &[(&Arc<str>, &Value, &Outline)]) -> Result<()> {
        const AT_ONCE: usize = 50;
        let firsts: Vec<_> = firsts.iter().filter(|(_, value, _)| !value.is_null()).collect();
        for some in firsts.chunks(AT_ONCE) {
            let preparing = some.iter().map(|(topic, value, outline)| self.format.prepare(topic, value, outline));
            for ((topic, ..), prepared) in some.iter().zip(try_join_all(preparing).await?) {
                self.prepared.entry(Arc::clone(topic)).or_default().push(prepared);
            }
        }
        Ok(())
    }

    fn find(&self, topic: &str, value: &Value, outline: &Outline) -> Option<&PreparedSchema> {
        self.prepared.get(topic)?.iter().rfind(|prepared| prepared.is_for(value, outline))
    }

    /// Appends a value whose schema has been prepared to `out`, and returns its range there, or `None` for null.
    pub fn encode(
        &self,
        topic: &str,
        value: &Value,
        outline: &Outline,
        out: &mut Vec<u8>,
    ) -> Result<Option<Range<usize>>> {
        let cannot = |reason: &str| {
            Error::setup(format!("cannot encode the {} of a record for {topic}: {reason}", self.side.name()))
        };
        if value.is_null() {
            return Ok(None);
        }
        let PreparedSchema { root, writer, .. } =
            self.find(topic, value, outline).ok_or_else(|| cannot("its schema is not prepared"))?;
        let start = out.len();
        match &self.format {
            ConverterFormat::Text | ConverterFormat::Bytes | ConverterFormat::Number(_) => {
                writer.write(root, value, out)
            }
            // A verbatim value gets a stand-in even where null is allowed, since a null value would read as a delete.
            _ => writer.write(root, &verbatim::written(&root.ty, false, value), out),
        }
        .map_err(|reason| cannot(&reason))?;
        Ok(Some(start..out.len()))
    }

    /// Returns the header with the schema id of a prepared value, if the id travels in a header.
    pub fn header(&self, topic: &str, value: &Value, outline: &Outline) -> Option<(&str, &[u8])> {
        match &self.format {
            ConverterFormat::Avro(avro) if avro.id_place == avro::IdPlace::Header && !value.is_null() => {
                self.find(topic, value, outline)?.writer.header()
            }
            _ => None,
        }
    }

    /// Returns how many bytes of members fit in a group of `limit` bytes. JSON has them as base64, after the group's
    /// schema.
    pub fn room_in_group(&self, limit: usize) -> usize {
        const SCHEMA_BYTES: usize = 600;
        if matches!(self.format, ConverterFormat::Json(_)) { limit.saturating_sub(SCHEMA_BYTES) / 4 * 3 } else { limit }
    }

    pub async fn decode(&mut self, topic: &str, bytes: Option<&[u8]>, headers: &[Header]) -> Result<Value> {
        let Some(bytes) = bytes else { return Ok(Value::Null) };
        let read = match &mut self.format {
            ConverterFormat::Avro(avro) => return avro.read(topic, bytes, headers).await,
            ConverterFormat::Json(json) => json.read(bytes),
            ConverterFormat::Xml(guesser) => xml::read(bytes, guesser),
            ConverterFormat::Text => plain::utf8(bytes).map(Value::from),
            ConverterFormat::Bytes => Ok(Value::Bytes(bytes.to_vec())),
            ConverterFormat::Number(number) => number.read(bytes),
        };
        let bounded =
            |value| Allowance::for_bytes(bytes.len()).buy(value).map_err(|reason| format!("is too large: {reason}"));
        read.and_then(bounded).map_err(|reason| Fault::Undecodable.error(format!("the {} {reason}", self.side.name())))
    }
}
