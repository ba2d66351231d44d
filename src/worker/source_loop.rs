//! One attempt at a source task: polls here, while a thread encodes and commits the batch before.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::runner::{Runner, thread_died};
use crate::connector::{Fault, Report, Result, Source, SourceBatch, SourceConnector};
use crate::convert::Converter;
use crate::kafka::{Outgoing, TransactionalProducer};
use crate::record::{Op, verbatim};

/// One being committed, and one waiting behind it.
const MOST_IN_FLIGHT: usize = 2;
/// How long a source may hold a snapshot while it waits for Kafka.
const PATIENCE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

pub async fn run(runner: &Arc<Runner>, connector: &dyn SourceConnector) -> Result<()> {
    let (batches, to_publish) = mpsc::unbounded_channel();
    let (acknowledge, mut outcomes) = mpsc::unbounded_channel();
    let publisher = runner.clone();
    runner.spawn_thread(async move || {
        if let Err(error) = publish_all(&publisher, to_publish, &acknowledge).await {
            drop(acknowledge.send(Err(error)));
        }
    })?;
    let start = async {
        outcomes.recv().await.ok_or_else(thread_died)??;
        confirm_current(runner).await?;
        let offsets = runner.services.offsets.read(&runner.id.connector).await?;
        connector.start(&runner.context(), offsets).await
    };
    let Some(source) = runner.stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
    runner.started();
    Pipeline { runner, source, batches, outcomes, in_flight: 0 }.run().await
}

/// A stale task fences the rightful one too. It must find that out before it writes anything.
async fn confirm_current(runner: &Runner) -> Result<()> {
    let configs = &runner.services.configs;
    configs.catch_up().await?;
    match configs.get(&runner.id.connector)? {
        Some(stored) if stored.version == runner.version => Ok(()),
        _ => Err(Fault::Fenced.error("the connector's config has changed")),
    }
}

struct Pipeline<'a> {
    runner: &'a Runner,
    source: Box<dyn Source>,
    batches: mpsc::UnboundedSender<SourceBatch>,
    outcomes: mpsc::UnboundedReceiver<Result<()>>,
    in_flight: usize,
}

impl Pipeline<'_> {
    async fn run(mut self) -> Result<()> {
        let mut pause = SHORTEST_PAUSE;
        while !self.runner.stop.is_cancelled() {
            let Some(batch) = self.source.poll().await? else {
                self.await_commits(0).await?;
                self.runner.succeeded();
                pause = pause.min(self.source.poll_interval());
                self.runner.stop.run_until_cancelled(sleep(pause)).await;
                pause = (pause + pause / 2).max(SHORTEST_PAUSE);
                continue;
            };
            // Reading ahead pays only under a backlog. Otherwise it would make two small transactions of one.
            let may_stay_in_flight = if batch.is_full { MOST_IN_FLIGHT - 1 } else { 0 };
            // If the thread has ended, its last outcome says why.
            drop(self.batches.send(batch));
            (self.in_flight, pause) = (self.in_flight + 1, SHORTEST_PAUSE);
            self.await_commits(may_stay_in_flight).await?;
        }
        self.await_commits(0).await?;
        self.source.rest().await
    }

    async fn await_commits(&mut self, may_stay_in_flight: usize) -> Result<()> {
        let mut slow_waits = 0;
        while self.in_flight > may_stay_in_flight {
            let Ok(outcome) = timeout(PATIENCE, self.outcomes.recv()).await else {
                self.source.rest().await?;
                slow_waits += 1;
                if slow_waits >= 5 {
                    self.runner.waiting("Kafka or the schema registry to take a batch");
                }
                continue;
            };
            outcome.ok_or_else(thread_died)??;
            self.in_flight -= 1;
            self.source.committed().await?;
            self.runner.succeeded();
        }
        Ok(())
    }
}

/// Sends one outcome when earlier tasks are fenced, and then one for each batch.
async fn publish_all(
    runner: &Runner,
    mut batches: mpsc::UnboundedReceiver<SourceBatch>,
    acknowledge: &mpsc::UnboundedSender<Result<()>>,
) -> Result<()> {
    let services = &runner.services;
    let id = format!("{}-{}-{}", services.config.group(), runner.id.connector, runner.id.number);
    let listener = acknowledge.clone();
    let producer = TransactionalProducer::fence(&services.cluster, &id, move || listener.is_closed())?;
    let (keys, values) = services.converters(&runner.definition)?;
    let mut publisher = Publisher { runner, producer, keys, values, topics: HashSet::new() };
    while acknowledge.send(Ok(())).is_ok()
        && let Some(batch) = batches.recv().await
    {
        publisher.publish(batch).await?;
    }
    Ok(())
}

struct Publisher<'a> {
    runner: &'a Runner,
    producer: TransactionalProducer,
    keys: Converter,
    values: Converter,
    /// Those known to exist.
    topics: HashSet<Arc<str>>,
}

impl Publisher<'_> {
    async fn publish(&mut self, batch: SourceBatch) -> Result<()> {
        let Runner { services, definition, id, .. } = self.runner;
        for records in batch.records.chunk_by(|a, b| Arc::ptr_eq(&a.topic, &b.topic)) {
            if self.topics.insert(records[0].topic.clone()) {
                services.cluster.ensure_topic(&records[0].topic, &definition.topic_creation).await?;
            }
        }
        // First, so that the offsets' partition joins the transaction in the same request as the records'.
        for offset in &batch.offsets {
            services.offsets.write(&mut self.producer, &id.connector, offset)?;
        }
        let (mut key_bytes, mut value_bytes) = (Vec::new(), Vec::new());
        let count = batch.records.len();
        for record in batch.records {
            let key = self.keys.encode(&record.topic, &record.key, &mut key_bytes).await?;
            let value = self.values.encode(&record.topic, &record.value, &mut value_bytes).await?;
            let exact = verbatim::header(&record.key, &record.value);
            let headers =
                [(Op::HEADER, record.op.name().as_bytes()), (verbatim::HEADER, exact.as_deref().unwrap_or_default())];
            self.producer.send(&Outgoing {
                topic: &record.topic,
                key,
                value,
                headers: &headers[..1 + usize::from(exact.is_some())],
            })?;
        }
        self.producer.commit()?;
        self.runner.count("published", count);
        Ok(())
    }
}
