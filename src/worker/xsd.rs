//! The XML Schema of each table that a source publishes.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::{Refusal, Worker, removal, transformed};
use crate::connector::{Connector, Error, Fault};
use crate::convert::xml;
use crate::record::Outline;

const PATIENCE: Duration = Duration::from_secs(20);

impl Worker {
    /// For each table, the XSD of its keys and values as `XmlConverter` writes them, after the transforms.
    /// It reads the tables as they are now, whether or not the connector runs.
    pub async fn xml_schemas(&self, name: &str) -> Result<IndexMap<String, String>, Refusal> {
        let definition = self.define(&self.connector(name)?.config).map_err(Refusal::Invalid)?;
        let Connector::Source(source) = &definition.connector else {
            return Err(Refusal::Conflict(format!("Connector {name} is a sink; only a source's tables have an XSD")));
        };
        let context = self.services.context(&definition, 0, Arc::new(removal::ToLog));
        let too_slow = |_| Fault::Timeout.error(format!("the database of {name} did not describe its tables in time"));
        let mut schemas = IndexMap::new();
        for (table, blank) in
            tokio::time::timeout(PATIENCE, source.blank_records(&context)).await.map_err(too_slow)??
        {
            let mut records = vec![blank];
            let done = transformed::transform(&mut definition.transforms.open(), &mut records)?;
            if let Some((_, reason)) = done.refused.first() {
                return Err(Error::setup(format!("the records of {table} have no schema: {reason}")).into());
            }
            // A table whose inserts are filtered out has none.
            let Some(record) = records.first() else { continue };
            let outlines = done.extras.first().map_or([Outline::PLAIN; 2], |extra| [&extra.key, &extra.value]);
            let sides = outlines.into_iter().zip([&record.key, &record.value]);
            let roots: Vec<_> = sides
                .filter(|(outline, value)| !value.is_null() || outline.bare.is_some())
                .map(|(outline, value)| outline.root_of(value))
                .collect();
            schemas.insert(table, xml::xsd(&roots));
        }
        Ok(schemas)
    }
}
