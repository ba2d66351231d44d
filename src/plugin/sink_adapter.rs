//! Runs a user's [`Sink`] as one of the worker's own connectors. Its consumer group has its only offsets.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::calls::{call, read_settings};
use super::{BadRecord, Record, Sink, Task, Value};
use crate::config::Reader;
use crate::connector::{
    AssignedPartition, Connector, ConnectorPlugin, Direction, ErrantRecord, Error, ErrorTolerance, Fault,
    RecordFingerprint, RecordReading, Result, SinkBatch, SinkConnector, SinkHost, SinkOptions, SinkRecord, SinkTask,
    StartPosition, TaskContext, TopicPartition,
};
use crate::log_target;

const MEMORY_BUDGET: usize = 16 << 20;

pub fn sink_plugin<S: Sink>() -> ConnectorPlugin {
    ConnectorPlugin { class: S::CLASS, direction: Direction::Sink, configure: configure::<S> }
}

fn configure<S: Sink>(reader: &mut Reader) -> Option<Connector> {
    let (errors, own) = (ErrorTolerance::read_checked(reader), read_settings(reader, S::SETTINGS));
    Some(Connector::Sink(Arc::new(Configured::<S> { errors: errors?, own: own?, sink: PhantomData })))
}

struct Configured<S> {
    errors: ErrorTolerance,
    own: BTreeMap<&'static str, String>,
    sink: PhantomData<fn() -> S>,
}

#[async_trait]
impl<S: Sink> SinkConnector for Configured<S> {
    async fn start(
        &self,
        context: &TaskContext,
        host: Arc<dyn SinkHost>,
        partitions: &[AssignedPartition],
    ) -> Result<Box<dyn SinkTask>> {
        let task = Task { settings: self.own.clone(), position: None };
        let start = |assigned: &AssignedPartition| match assigned.start {
            StartPosition::StoredOr(offset) | StartPosition::Exactly(offset) => offset,
            StartPosition::StoredFor(_) => assigned.earliest,
        };
        Ok(Box::new(Running {
            sink: Arc::new(Mutex::new(call(move || S::open(&task)).await?)),
            partitions: partitions.iter().map(|assigned| assigned.partition.clone()).collect(),
            positions: partitions.iter().map(start).collect(),
            is_flushed: true,
            errors: self.errors.clone(),
            context: context.clone(),
            host,
        }))
    }

    fn options(&self) -> SinkOptions<'_> {
        SinkOptions {
            class: S::CLASS,
            memory_budget: MEMORY_BUDGET,
            keeps_key_order: false,
            errors: &self.errors,
            reading: RecordReading::default(),
            transactions_topic: None,
        }
    }

    fn table_of(&self, topic: &str) -> String {
        topic.to_owned()
    }
}

struct Running<S> {
    sink: Arc<Mutex<S>>,
    partitions: Arc<[TopicPartition]>,
    /// For each partition, the offset after all that was written.
    positions: Vec<i64>,
    is_flushed: bool,
    errors: ErrorTolerance,
    context: TaskContext,
    host: Arc<dyn SinkHost>,
}

/// Writes records until one is bad, and returns that one with the reason.
fn write_until_bad<S: Sink>(
    sink: &mut S,
    partitions: &[TopicPartition],
    records: &mut impl Iterator<Item = SinkRecord>,
) -> Result<Option<(SinkRecord, Error)>, super::Error> {
    for mut record in records {
        let decoded = match record.decoded.as_mut().map(std::mem::take) {
            Ok(decoded) => decoded,
            Err(error) => {
                let error = error.clone();
                return Ok(Some((record, error)));
            }
        };
        let TopicPartition { topic, number } = &partitions[record.partition_index];
        let given = Record {
            topic: topic.clone(),
            routed_topic: decoded.routed_to.unwrap_or_else(|| topic.clone()),
            partition: *number,
            position: (record.offset, record.member.unwrap_or(0)),
            timestamp_ms: record.timestamp_ms,
            key: Value::of(decoded.key),
            value: Value::of(decoded.value),
            headers: record.headers.clone(),
        };
        match sink.write(&given) {
            Err(error) if error.is::<BadRecord>() => {
                return Ok(Some((record, Fault::BadValue.error(error.to_string()))));
            }
            outcome => outcome?,
        }
    }
    Ok(None)
}

impl<S> Running<S> {
    async fn keep(&self, record: &SinkRecord, error: &Error) -> Result<()> {
        let errant = ErrantRecord { partition: &self.partitions[record.partition_index], record, error };
        let (place, reporter) =
            (format!("offset {} of {}", record.offset, errant.partition), self.host.errant_records());
        reporter.tolerate(&errant)?;
        reporter.send_to_topic(&self.context, &[errant]).await?;
        self.context.report.count("dead_letters", 1);
        if self.errors.logs_each {
            let reason = self.errors.logs_content.then_some(&error.message);
            tracing::warn!(target: log_target::PLUGIN_SINK, ?place, ?reason, "sent a record to the dead letter topic");
        }
        Ok(())
    }
}

#[async_trait]
impl<S: Sink> SinkTask for Running<S> {
    async fn put(&mut self, SinkBatch { records, positions, .. }: SinkBatch) -> Result<()> {
        let (mut written, mut rest) = (records.len(), records.into_iter());
        self.is_flushed &= written == 0;
        while rest.len() > 0 {
            let (sink, partitions) = (self.sink.clone(), self.partitions.clone());
            let bad;
            (bad, rest) = call(move || Ok((write_until_bad(&mut *sink.lock(), &partitions, &mut rest)?, rest))).await?;
            if let Some((record, error)) = bad {
                self.keep(&record, &error).await?;
                written -= 1;
            }
        }
        self.context.report.count("applied", written);
        self.positions = positions;
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        if !self.is_flushed {
            let sink = self.sink.clone();
            call(move || sink.lock().flush()).await?;
            self.is_flushed = true;
        }
        Ok(())
    }

    async fn checkpoint(&mut self, _last_read: &[Option<RecordFingerprint>]) -> Result<Vec<i64>> {
        self.flush().await.map(|()| self.positions.clone())
    }
}
