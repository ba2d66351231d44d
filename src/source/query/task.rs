//! Polls each of a query source's tables or queries in turn.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

use super::advice;
use super::bulk::BulkReader;
use super::call::CallReader;
use super::cursor::CursorReader;
use super::input::QueryInput;
use super::post::PostQueries;
use super::settings::{Method, QueryConfig};
use crate::connector::{Error, Result, SourceBatch, SourceOffset, SourceTask, TaskContext};
use crate::record::Record;
use crate::sql::{ConnectionPurpose, Database, Session};

/// The way in which one input is read.
enum InputReader {
    Everything(BulkReader),
    Call(CallReader),
    Cursor(CursorReader),
    Post(PostQueries),
}

/// Polls each input when it is due, on one connection, and makes a batch of each page.
pub struct QueryTask {
    session: Session,
    /// Each input, with the time of its next poll.
    inputs: Vec<(Arc<QueryConfig>, QueryInput, InputReader, Instant)>,
}

impl QueryTask {
    pub async fn start(
        database: &Database,
        configs: &[Arc<QueryConfig>],
        context: &TaskContext,
        offsets: &[SourceOffset],
    ) -> Result<Self> {
        let mut session = database.connect(ConnectionPurpose::Query).await?;
        if let Some(config) = configs.first() {
            for warning in advice::warnings(&mut session, config).await? {
                context.report.warn(warning);
            }
        }
        let mut inputs = Vec::new();
        for (config, listed) in QueryConfig::inputs(configs) {
            let input = QueryInput::open(&mut session, config, context, listed).await?;
            let reader = match config.method {
                _ if config.query.as_ref().is_some_and(|query| query.is_call()) => {
                    InputReader::Call(CallReader::default())
                }
                Method::Everything => InputReader::Everything(BulkReader::default()),
                Method::Cursor => InputReader::Cursor(CursorReader::open(&mut session, config, &input, offsets).await?),
                Method::AutoDelete | Method::PostQuery(_) => {
                    InputReader::Post(PostQueries::open(&mut session, config, context, &input, offsets).await?)
                }
            };
            inputs.push((config.clone(), input, reader, Instant::now()));
        }
        Ok(Self { session, inputs })
    }
}

#[async_trait]
impl SourceTask for QueryTask {
    async fn poll(&mut self) -> Result<Option<SourceBatch>> {
        let Self { session, inputs } = self;
        let began = Instant::now();
        while let Some((config, input, reader, due)) =
            inputs.iter_mut().filter(|(.., due)| *due <= began).min_by_key(|(.., due)| *due)
        {
            let mut pause = config.settings.poll_interval;
            let page = match reader {
                InputReader::Everything(bulk) => bulk.next(session, config, input).await?,
                InputReader::Call(call) => call.next(session, config, input).await?,
                InputReader::Post(post) => post.next(session, config, input).await?,
                InputReader::Cursor(cursor) => cursor.next(session, config, input).await.inspect(|_| {
                    pause = if cursor.is_holding_back() { pause.min(config.settings.delay) } else { pause };
                })?,
            };
            *due = match reader {
                // A session has one copy of a result, so one input is read to its end before the next begins.
                InputReader::Everything(_) if page.has_more => *due,
                _ if page.has_more => Instant::now(),
                _ => Instant::now() + pause,
            };
            if !page.records.is_empty() || page.offset.is_some() {
                // Until a batch's post queries have run, the query would find its rows again.
                let is_full = page.has_more && !matches!(reader, InputReader::Post(_));
                return Ok(Some(SourceBatch {
                    records: page.records,
                    offsets: Vec::from_iter(page.offset),
                    is_full,
                    ..SourceBatch::default()
                }));
            }
        }
        Ok(None)
    }

    async fn committed(&mut self) -> Result<()> {
        for (config, input, reader, _) in &mut self.inputs {
            if let InputReader::Post(post) = reader {
                post.run_pending(&mut self.session, config, input).await?;
            }
        }
        Ok(())
    }

    /// The task holds no transaction between calls.
    async fn rest(&mut self) -> Result<()> {
        Ok(())
    }

    async fn wait(&mut self, _idle_polls: u32) -> Result<()> {
        tokio::time::sleep_until(self.inputs.iter().map(|(.., due)| *due).min().unwrap_or_else(Instant::now)).await;
        Ok(())
    }

    async fn set_aside(&mut self, refused: Vec<(Record, String)>) -> Result<()> {
        refused.first().map_or(Ok(()), |(_, reason)| Err(Error::setup(format!("a row cannot be published: {reason}"))))
    }
}
