//! Between values and the bytes on a topic.

pub mod avro;
mod registry;
mod settings;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

pub use registry::{ExternalRegistry, Registry, SchemaText};
#[cfg(test)]
pub use settings::ConverterSettings;
pub use settings::Converters;

use crate::connector::{Error, Fault, Result};
use crate::record::{Schema, Value, group};

/// The first byte of the registry wire format. A big-endian schema id follows, then the datum.
const MAGIC: u8 = 0;
/// Ids come from the records, so the cache needs a bound.
const MOST_CACHED_SCHEMAS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Key,
    Value,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }
}

/// One task's converter for keys or for values: Avro in the registry wire format.
pub struct Converter {
    side: Side,
    registry: Arc<dyn Registry>,
    /// For each topic, the schemas written to it, with their ids.
    encoders: HashMap<Arc<str>, Vec<(u32, avro::Encoder)>>,
    decoders: HashMap<u32, avro::Decoder>,
}

impl Converter {
    pub fn new(side: Side, registry: Arc<dyn Registry>) -> Self {
        Self { side, registry, encoders: HashMap::new(), decoders: HashMap::new() }
    }

    /// Registers the schemas of `values` that are new to the topic.
    pub async fn prepare(&mut self, topic: &Arc<str>, values: impl Iterator<Item = &Value>) -> Result<()> {
        let mut last: Option<&Arc<Schema>> = None;
        for schema in values.filter_map(|value| if let Value::Row(row) = value { Some(&row.schema) } else { None }) {
            if !last.replace(schema).is_some_and(|last| Arc::ptr_eq(last, schema))
                && self.encoder(topic, schema).is_none()
            {
                let subject = if schema.name == group::NAME {
                    schema.name.clone()
                } else {
                    format!("{topic}-{}", self.side.name())
                };
                let id = self.registry.register(&subject, &avro::schema_text(schema)).await?;
                self.encoders.entry(topic.clone()).or_default().push((id, avro::Encoder::new(schema.clone())));
            }
        }
        Ok(())
    }

    fn encoder(&self, topic: &str, schema: &Arc<Schema>) -> Option<&(u32, avro::Encoder)> {
        self.encoders.get(topic)?.iter().rfind(|(_, encoder)| encoder.is_for(schema))
    }

    /// Appends a value that has been prepared to `out`, and says where it stands. Null stays null.
    pub fn encode(&self, topic: &str, value: &Value, out: &mut Vec<u8>) -> Result<Option<Range<usize>>> {
        let cannot = |reason: &str| {
            Error::setup(format!("cannot encode the {} of a record for {topic}: {reason}", self.side.name()))
        };
        let row = match value {
            Value::Null => return Ok(None),
            Value::Row(row) => row,
            _ => return Err(cannot("it is not a row")),
        };
        let (id, encoder) = self.encoder(topic, &row.schema).ok_or_else(|| cannot("its schema is not registered"))?;
        let start = out.len();
        out.push(MAGIC);
        out.extend(id.to_be_bytes());
        encoder.encode(row, out).map_err(|reason| cannot(&reason))?;
        Ok(Some(start..out.len()))
    }

    pub async fn decode(&mut self, bytes: Option<&[u8]>) -> Result<Value> {
        let side = self.side.name();
        let undecodable = |reason: String| Fault::Undecodable.error(format!("the {side} {reason}"));
        let Some(bytes) = bytes else { return Ok(Value::Null) };
        let Some(([MAGIC, id @ ..], datum)) = bytes.split_first_chunk::<5>() else {
            return Err(undecodable(
                "is not Avro in the registry wire format (a zero byte, then a 4-byte schema id)".to_owned(),
            ));
        };
        let id = u32::from_be_bytes(*id);
        loop {
            if let Some(decoder) = self.decoders.get(&id) {
                return decoder
                    .decode(datum)
                    .map_err(|reason| undecodable(format!("does not match its Avro schema {id}: {reason}")));
            }
            let text = self
                .registry
                .fetch(id)
                .await
                .map_err(|error| error.context(format_args!("the {side} cannot be decoded")))?;
            let decoder = avro::Decoder::new(&text)
                .map_err(|reason| undecodable(format!("has the schema {id}, which is not valid Avro: {reason}")))?;
            if self.decoders.len() >= MOST_CACHED_SCHEMAS {
                self.decoders.clear();
            }
            self.decoders.insert(id, decoder);
        }
    }
}
