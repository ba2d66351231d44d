//! What a connector would do, and whether it may, before it is created. Nothing here changes anything.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value as Json;

use super::{Definition, Refusal, Worker, WorkerConfig, removal, transformed};
use crate::config::{Properties, secrets};
use crate::connector::{Connector, Error, Result, TaskContext};
use crate::convert::avro;
use crate::record::{Outline, Record, Value};

#[derive(Serialize)]
pub struct Preview {
    tables: Vec<TablePreview>,
    sql: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct TablePreview {
    table: String,
    topic: String,
    key_schema: Option<Json>,
    value_schema: Option<Json>,
}

impl Worker {
    pub async fn preview(&self, mut config: Properties) -> Result<Preview, Refusal> {
        let name = config.entry("name".to_owned()).or_insert_with(|| "preview".to_owned());
        let existing = self.services.configs.get(name.trim())?;
        secrets::restore(&mut config, existing.as_ref().map(|stored| &stored.config)).map_err(Refusal::Invalid)?;
        let definition = self.define(&config).map_err(Refusal::Invalid)?;
        let Connector::Source(source) = &definition.connector else {
            return Err(Refusal::BadRequest(
                "only a source has a preview; a sink's schemas come with its records".to_owned(),
            ));
        };
        let context = self.services.context(&definition, 0, Arc::new(removal::ToLog));
        let mut tables = Vec::new();
        for (table, blank) in source.blank_records(&context).await? {
            tables.extend(table_preview(&definition, table, blank)?);
        }
        let sql = source.setup_sql(&context).await?;
        let mut warnings = source.advise().await?;
        warnings.extend(source.missing_rights(&context).await?);
        warnings.extend(definition.unpublished(&self.services.config).await?.into_iter().map(|one| one.reason));
        Ok(Preview { tables, sql, warnings: warnings.iter().map(|warning| secrets::scrub(warning)).collect() })
    }
}

/// A table whose inserts are filtered out has none.
fn table_preview(definition: &Definition, table: String, blank: Record) -> Result<Option<TablePreview>> {
    let mut records = vec![blank];
    let done = transformed::transform(&mut definition.transforms.open(), &mut records)?;
    if let Some((_, reason)) = done.refused.first() {
        return Err(Error::setup(format!("the records of {table} have no schema: {reason}")));
    }
    let [key, value] = done.extras.first().map_or([Outline::PLAIN; 2], |extra| [&extra.key, &extra.value]);
    let schema = |outline: &Outline, value: &Value| {
        let root = (!value.is_null() || outline.bare.is_some()).then(|| outline.root_of(value))?;
        serde_json::from_str(&avro::schema_text(&root, outline.version)).ok()
    };
    Ok(records.first().map(|record| TablePreview {
        table,
        topic: record.topic.to_string(),
        key_schema: schema(key, &record.key),
        value_schema: schema(value, &record.value),
    }))
}

impl Definition {
    /// Each right that its account lacks, as a sentence. It needs no worker and no Kafka.
    pub async fn missing_rights(&self, worker: &WorkerConfig) -> Result<Vec<String>> {
        let context = TaskContext {
            connector: self.name.clone(),
            task: 0,
            task_count: 1,
            group: worker.group().to_owned(),
            kafka_cluster: String::new(),
            report: Arc::new(removal::ToLog),
        };
        match &self.connector {
            Connector::Source(source) => source.missing_rights(&context).await,
            Connector::Sink(sink) => sink.missing_rights().await,
        }
    }
}
