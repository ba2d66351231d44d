//! `QuerySource`: publishes what a query finds, and then runs a post query for each row or moves a cursor.

mod advice;
mod bulk;
mod call;
mod cursor;
mod input;
mod jdbc_format;
mod page;
mod post;
mod settings;
mod sql_text;
mod task;

use std::sync::Arc;

use async_trait::async_trait;

pub use advice::{missing_rights, unpublished, warnings};
pub use jdbc_format::JdbcCompatFormat;
pub use settings::{Method, QueryConfig, QueryMode, QuerySettings, SignedInteger};
pub use sql_text::SqlText;
pub use task::QueryTask;

use crate::connector::{
    Connector, ConnectorPlugin, DatabaseChecks, Direction, Result, SourceConnector, SourceOffset, SourcePreview,
    SourceTask, TaskContext, UnpublishedRead,
};
use crate::record::{Op, Record, Value};
use crate::sql::{ConnectionPurpose, Database};

pub const PLUGIN: ConnectorPlugin = ConnectorPlugin {
    class: "QuerySource",
    direction: Direction::Source,
    configure: |reader| Some(Connector::Source(Arc::new(QuerySource(Arc::new(QueryConfig::read(reader)?))))),
};

/// Returns for each table or query, the record of a row of nulls.
pub async fn blank_records(
    database: &Database,
    configs: &[Arc<QueryConfig>],
    context: &TaskContext,
) -> Result<Vec<(String, Record)>> {
    let (mut session, mut blanks) = (database.connect(ConnectionPurpose::Query).await?, Vec::new());
    for (config, listed) in QueryConfig::inputs(configs) {
        let mut input = input::QueryInput::open(&mut session, config, context, listed).await?;
        let nulls = vec![Value::Null; input.table.columns.len()];
        blanks.push((input.table.name.to_string(), input.record(&session, Op::Insert, nulls)?));
    }
    Ok(blanks)
}

struct QuerySource(Arc<QueryConfig>);

#[async_trait]
impl SourceConnector for QuerySource {
    async fn start(&self, context: &TaskContext, offsets: Vec<SourceOffset>) -> Result<Box<dyn SourceTask>> {
        Ok(Box::new(QueryTask::start(&self.0.database, std::slice::from_ref(&self.0), context, &offsets).await?))
    }

    fn checks(&self) -> Option<&dyn DatabaseChecks> {
        Some(self)
    }

    fn preview(&self) -> Option<&dyn SourcePreview> {
        Some(self)
    }
}

#[async_trait]
impl DatabaseChecks for QuerySource {
    async fn ping(&self) -> Result<()> {
        self.0.database.connect(ConnectionPurpose::Query).await.map(drop)
    }

    async fn advise(&self) -> Result<Vec<String>> {
        warnings(&mut self.0.database.connect(ConnectionPurpose::Query).await?, &self.0).await
    }

    async fn missing_rights(&self, context: &TaskContext) -> Result<Vec<String>> {
        missing_rights(&self.0, context).await
    }
}

#[async_trait]
impl SourcePreview for QuerySource {
    async fn blank_records(&self, context: &TaskContext) -> Result<Vec<(String, Record)>> {
        blank_records(&self.0.database, std::slice::from_ref(&self.0), context).await
    }

    async fn unpublished(&self) -> Result<Vec<UnpublishedRead>> {
        unpublished(&self.0).await
    }
}
