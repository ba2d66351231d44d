//! A transactional producer. Every call blocks, so it lives on a thread of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, Message, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig};

use crate::connector::{Error, Fault, Result};
use crate::kafka::ClientRole;
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::factory::BATCH_BYTES;
use crate::kafka::librdkafka::contexts::LoggingContext;
use crate::kafka::librdkafka::errors::{classify, classify_code};
use crate::kafka::librdkafka::native;

/// How long a dead worker's open transaction can hold up readers.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);
/// Long calls are made in slices of this length, to notice in between that the task has been stopped.
const SLICE: Duration = Duration::from_secs(1);

/// An encoded record that is sent in a transaction.
pub struct Outgoing<'a> {
    pub topic: &'a str,
    /// With `None`, the key chooses the partition.
    pub partition: Option<i32>,
    /// With `None`, the record has the time at which it is sent.
    pub timestamp_ms: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(&'a str, &'a [u8])],
}

/// Returns an upper bound on the bytes of a batch that holds only this record, even if compression makes it a little
/// longer.
pub fn batched_length<'a>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
) -> usize {
    let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers: usize = headers.map(|(name, value)| 10 + name.len() + length(value)).sum();
    100 + (length(key) + length(value) + headers) * 65 / 64
}

/// What librdkafka has reported of the producer's requests.
#[derive(Default)]
struct Deliveries {
    /// The first delivery that failed. Successes are not reported.
    failure: Mutex<Option<Error>>,
    /// Whether a request to commit got no answer, and so may still be on its way although it has been sent again.
    has_stray_commit: AtomicBool,
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // Only the debug log tells of that. The name of an error that is not a broker's answer begins with an underscore.
        if message.contains("EndTxn returned _") {
            self.has_stray_commit.store(true, Ordering::Relaxed);
        }
        LoggingContext.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        LoggingContext.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, message)) = result {
            let doing = format_args!(
                "cannot write a record of {} bytes to {}",
                message.key_len() + message.payload_len(),
                message.topic()
            );
            self.failure.lock().get_or_insert_with(|| classify(error.clone()).context(doing));
        }
    }
}

/// A producer that holds a transactional id. Dropping it tries to abort its open transaction.
pub struct TransactionalProducer {
    producer: Arc<BaseProducer<Deliveries>>,
    is_abandoned: Box<dyn Fn() -> bool + Send>,
    in_transaction: bool,
    /// Where a topic takes less than a whole batch, sending waits for Kafka before more than this is under way.
    max_unflushed: Option<usize>,
    unflushed: usize,
}

impl TransactionalProducer {
    /// Fences every earlier producer with this id, and ends its open transaction. `topic` is one that it may write to.
    pub fn fence(
        cluster: &Cluster,
        id: &str,
        topic: &str,
        is_abandoned: impl Fn() -> bool + Send + 'static,
    ) -> Result<Self> {
        let mut config = cluster.producer_config("rowferry-source");
        config.set("transactional.id", id).set("transaction.timeout.ms", TRANSACTION_TIMEOUT.as_millis().to_string());
        // A commit flushes, so a long linger costs no latency. The short back-off is for a commit that is still being completed.
        config.set("linger.ms", "100").set("retry.backoff.ms", "1").set("compression.type", "lz4");
        config.set("delivery.report.only.error", "true").set("queue.buffering.max.kbytes", "65536");
        config.set("debug", "eos").set_log_level(RDKafkaLogLevel::Debug);
        let producer = cluster.create(ClientRole::Producer, &config, Deliveries::default())?;
        let fenced = Self {
            producer,
            is_abandoned: Box::new(is_abandoned),
            in_transaction: false,
            max_unflushed: None,
            unflushed: 0,
        };
        fenced.connect(topic);
        fenced.retry_until_final(Duration::from_secs(10), |producer| producer.init_transactions(SLICE))?;
        Ok(fenced)
    }

    /// librdkafka closes its first connection once it knows the brokers, and if it then has no other, waits half a second
    /// before it looks for the transactions' coordinator. The second request here waits for that other connection.
    fn connect(&self, topic: &str) {
        for _ in 0..2 {
            drop(self.producer.client().fetch_metadata(Some(topic), Duration::from_millis(300)));
        }
    }

    /// Keeps each batch within `limit` bytes. A topic's `max.message.bytes` holds for a batch of records, and
    /// librdkafka does not split one that is refused.
    pub fn keep_batches_within(&mut self, limit: usize) {
        self.max_unflushed = (limit < BATCH_BYTES).then_some(limit);
    }

    /// Adds a record to the open transaction, starting one if need be.
    pub fn send(&mut self, outgoing: &Outgoing) -> Result<()> {
        if !self.in_transaction {
            self.begin()?;
        }
        if let Some(max_unflushed) = self.max_unflushed {
            let headers = outgoing.headers.iter().map(|(name, value)| (name.as_bytes(), Some(*value)));
            let length = batched_length(outgoing.key, outgoing.value, headers);
            self.unflushed += length;
            if self.unflushed > max_unflushed {
                self.flush()?;
                self.unflushed = length;
            }
        }
        let add =
            |headers: OwnedHeaders, (key, value): &(&str, &[u8])| headers.insert(Header { key, value: Some(*value) });
        let headers = (!outgoing.headers.is_empty())
            .then(|| outgoing.headers.iter().fold(OwnedHeaders::new_with_capacity(outgoing.headers.len()), add));
        let mut record = BaseRecord {
            key: outgoing.key,
            payload: outgoing.value,
            partition: outgoing.partition,
            timestamp: outgoing.timestamp_ms,
            headers,
            ..BaseRecord::to(outgoing.topic)
        };
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), returned))
                    if self.producer.in_flight_count() > 0 =>
                {
                    record = returned;
                    self.flush()?;
                }
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    return Err(Error::setup(format!(
                        "a record for {} is larger than producer.buffer.memory, 64 MiB by default; leave out its largest column",
                        outgoing.topic
                    )));
                }
                Err((error, _)) => return Err(self.explain(error)),
            }
        }
    }

    /// A request to commit names only the producer, so a stray one would commit whatever part of this transaction the
    /// brokers had by then (KAFKA-17754). A new producer fences it.
    fn begin(&mut self) -> Result<()> {
        // No record is under way, so this is the count of the events.
        for _ in 0..self.producer.in_flight_count() {
            self.producer.poll(Duration::ZERO);
        }
        if self.producer.context().has_stray_commit.load(Ordering::Relaxed) {
            return Err(Fault::Unavailable
                .error("a request to commit had to be sent to Kafka again, so a new producer is needed"));
        }
        self.producer.begin_transaction().map_err(|error| self.explain(error))?;
        self.in_transaction = true;
        Ok(())
    }

    /// Commits the open transaction. After an error the outcome is unknown, and only a new producer can find it out.
    pub fn commit(&mut self) -> Result<()> {
        self.flush()?;
        self.retry_until_final(TRANSACTION_TIMEOUT, |producer| producer.commit_transaction(SLICE))?;
        (self.in_transaction, self.unflushed) = (false, 0);
        Ok(())
    }

    /// Waits for every record that was sent. Each is delivered or fails within the transaction's timeout, so this ends.
    fn flush(&self) -> Result<()> {
        loop {
            let is_flushed = native::flush(self.producer.client(), Duration::from_millis(100));
            self.serve_events();
            if let Some(failure) = self.producer.context().failure.lock().take() {
                // A producer that has been fenced purges its records, and their deliveries say only that.
                return Err(self.fatal_error().unwrap_or(failure));
            }
            if is_flushed {
                return Ok(());
            }
            self.check_wanted()?;
        }
    }

    fn serve_events(&self) {
        for _ in 0..self.producer.in_flight_count().min(1000) {
            self.producer.poll(Duration::ZERO);
        }
    }

    /// Repeats a transactional call while it says that it may be repeated.
    fn retry_until_final(
        &self,
        max_wait: Duration,
        call: impl Fn(&BaseProducer<Deliveries>) -> KafkaResult<()>,
    ) -> Result<()> {
        let deadline = Instant::now() + max_wait;
        loop {
            match call(&self.producer) {
                Err(KafkaError::Transaction(error)) if error.is_retriable() && Instant::now() < deadline => {
                    self.check_wanted()?
                }
                outcome => return outcome.map_err(|error| self.explain(error)),
            }
            self.serve_events();
        }
    }

    fn check_wanted(&self) -> Result<()> {
        if (self.is_abandoned)() { Err(Fault::Fenced.error("the task has been stopped")) } else { Ok(()) }
    }

    /// Returns the real cause of an error. After a failure, calls report only that the state is wrong, so the cause is
    /// taken from the client or from a failed delivery.
    fn explain(&self, error: KafkaError) -> Error {
        self.serve_events();
        self.fatal_error().or_else(|| self.producer.context().failure.lock().take()).unwrap_or_else(|| classify(error))
    }

    fn fatal_error(&self) -> Option<Error> {
        self.producer.client().fatal_error().map(|(code, reason)| classify_code(code, &reason))
    }
}

impl Drop for TransactionalProducer {
    /// Aborts an open transaction, since readers would wait for it until it timed out or the next task fenced it.
    fn drop(&mut self) {
        if self.in_transaction {
            self.producer.purge(PurgeConfig::default().queue().inflight());
            self.producer.poll(Duration::from_millis(100));
            drop(self.producer.abort_transaction(SLICE));
        }
    }
}
