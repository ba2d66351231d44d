//! Runs a sink as the worker would, with a list in the place of its topic.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::bench::{Bench, require};
use crate::connector::{
    AssignedPartition, Connector, DeadLetter, DeadLetterAdmin, DeadLetterFilter, DecodedRecord, ErrantRecord,
    ErrantRecordReporter, Error, OutgoingRecord, PartitionContext, Result, SinkBatch, SinkConnector, SinkHost,
    SinkRecord, SinkTask, StartPosition, TaskContext, TopicPartition,
};
use crate::record::{Field, Header, Op, Record, Row, Schema, Type, Value};

const TOPIC: &str = "selftest";

/// A sink with its topic, which has one partition.
pub struct Applier {
    connector: Arc<dyn SinkConnector>,
    context: TaskContext,
    topic: Arc<Topic>,
}

impl Applier {
    pub fn new(bench: &mut Bench, table: &str, settings: &[(&str, &str)]) -> Result<Self> {
        let table = format!("<<{table}>>");
        let settings = [&[("table.name.format", table.as_str())], settings].concat();
        let (Connector::Sink(connector), context) = bench.connector(crate::sink::PLUGIN, &settings)? else {
            return Err(Error::setup("this is not a sink"));
        };
        Ok(Self { connector, context, topic: Arc::default() })
    }

    /// Starts a task, which takes the partition from any earlier one.
    pub async fn start(&self) -> Result<Box<dyn SinkTask>> {
        let partition = AssignedPartition {
            partition: TopicPartition { topic: TOPIC.into(), number: 0 },
            topic_id: "1".to_owned(),
            start: StartPosition::StoredOr(0),
            earliest: 0,
            partition_context: PartitionContext { cluster: 1, partition_count: 1, destination: 1 },
            is_first: true,
        };
        let mut task = self.connector.start(&self.context, self.topic.clone(), &[partition]).await?;
        task.checkpoint(&[None]).await.map(|_| task)
    }

    pub fn append(&self, records: impl IntoIterator<Item = Record>) {
        self.topic.0.lock().extend(records);
    }

    /// Gives the task the topic from the offset `from`, and waits until it is applied.
    pub async fn deliver(&self, task: &mut Box<dyn SinkTask>, from: usize) -> Result<()> {
        let records: Vec<SinkRecord> = (0..).zip(self.topic.0.lock().iter()).skip(from).map(as_fetched).collect();
        let positions = vec![(from + records.len()) as i64];
        task.put(SinkBatch { records, positions, end: None }).await?;
        task.flush().await
    }

    /// Appends the records, and has a new task apply what it finds unapplied.
    pub async fn apply(&self, records: impl IntoIterator<Item = Record>) -> Result<()> {
        self.append(records);
        self.deliver(&mut self.start().await?, 0).await
    }

    /// Like [`Applier::apply`], but it fails if there is a dead letter.
    pub async fn apply_all(&self, records: impl IntoIterator<Item = Record>) -> Result<()> {
        self.apply(records).await?;
        let refused = self.dead_letters().await?;
        require(refused.is_empty(), || format!("a record became a dead letter: {}", refused[0].error))
    }

    pub async fn admin(&self) -> Result<Box<dyn DeadLetterAdmin>> {
        let store =
            self.connector.dead_letter_store().ok_or_else(|| Error::setup("this sink keeps no dead letters"))?;
        store.dead_letters(&self.context, self.topic.clone()).await
    }

    pub async fn dead_letters(&self) -> Result<Vec<DeadLetter>> {
        self.admin().await?.list(&DeadLetterFilter::default(), 1000).await
    }
}

/// Returns the fields of a row whose key is the integer `id`.
pub fn schema(others: impl IntoIterator<Item = Field>) -> Arc<Schema> {
    Arc::new(Schema {
        name: "row".to_owned(),
        fields: [Field::new("id", Type::Int32, false)].into_iter().chain(others).collect(),
    })
}

/// Returns the record of the row that has `id` and then `values`, or a tombstone if there are none.
pub fn record(row_schema: &Arc<Schema>, id: i64, values: Vec<Value>) -> Record {
    // A sink plans its writes once for each schema that it is given.
    static KEY: LazyLock<Arc<Schema>> = LazyLock::new(|| schema([]));
    let key = Value::Row(Row { schema: KEY.clone(), values: vec![id.into()] });
    let (op, value) = match values.is_empty() {
        true => (Op::Delete, Value::Null),
        false => {
            (Op::Insert, Value::Row(Row { schema: row_schema.clone(), values: [vec![id.into()], values].concat() }))
        }
    };
    Record::new(TOPIC.into(), key, value, op)
}

/// The bytes are the record's JSON.
fn as_fetched((offset, record): (i64, &Record)) -> SinkRecord {
    let bytes = |value: &Value| (!value.is_null()).then(|| value.to_json().into_bytes());
    SinkRecord {
        partition_index: 0,
        offset,
        member: None,
        timestamp_ms: None,
        key: bytes(&record.key),
        value: bytes(&record.value),
        headers: [Header::new(Op::HEADER, record.op.name())].into(),
        decoded: Ok(DecodedRecord { key: record.key.clone(), value: record.value.clone(), ..DecodedRecord::default() }),
    }
}

#[derive(Default)]
struct Topic(Mutex<Vec<Record>>);

fn no_kafka<T>() -> Result<T> {
    Err(Error::setup("a selftest has no Kafka"))
}

#[async_trait]
impl SinkHost for Topic {
    /// A dead letter decodes only if the database has given back every byte of it.
    async fn decode(&self, _partition: &TopicPartition, record: &SinkRecord) -> Result<Vec<SinkRecord>> {
        let sent = self.0.lock().get(record.offset as usize).map(|sent| as_fetched((record.offset, sent)));
        let sent = sent
            .filter(|sent| (&sent.key, &sent.value, &sent.headers) == (&record.key, &record.value, &record.headers));
        sent.map(|sent| vec![sent])
            .ok_or_else(|| Error::setup("a dead letter came back with other bytes than were stored"))
    }

    async fn encode(&self, _topic: &Arc<str>, _values: &[Value]) -> Result<Vec<Vec<u8>>> {
        no_kafka()
    }

    async fn topics(&self) -> Result<Vec<Arc<str>>> {
        Ok(vec![TOPIC.into()])
    }

    fn transforms_keys(&self) -> bool {
        false
    }

    fn may_write(&self, _topic: &str) -> bool {
        false
    }

    async fn ensure_topic(&self, _topic: &Arc<str>) -> Result<()> {
        no_kafka()
    }

    fn errant_records(&self) -> &dyn ErrantRecordReporter {
        self
    }

    async fn send(&self, _messages: &[OutgoingRecord]) -> Result<()> {
        no_kafka()
    }

    async fn caught_up_to(&self) -> Result<i64> {
        Ok(0)
    }
}

#[async_trait]
impl ErrantRecordReporter for Topic {
    fn tolerate(&self, _record: &ErrantRecord<'_>) -> Result<()> {
        Ok(())
    }

    async fn send_to_topic(&self, _context: &TaskContext, records: &[ErrantRecord<'_>]) -> Result<()> {
        records
            .first()
            .map_or(Ok(()), |record| Err(Error::setup(format!("{}, and no table took it", record.describe()))))
    }
}
