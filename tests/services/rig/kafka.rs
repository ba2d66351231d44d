//! Topics, read and written with `rdkafka` and `apache-avro` rather than with the product's code.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::{DEADLINE, Worker, repository, server, until};

pub fn client_config(brokers: &str) -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", brokers).clone()
}

/// Runs one of Kafka's own tools, and returns all that it printed.
pub async fn kafka_tool(class: &str, arguments: &[&str]) -> String {
    kafka_tool_at(&server("KAFKA"), class, arguments).await
}

pub async fn kafka_tool_at(broker: &str, class: &str, arguments: &[&str]) -> String {
    let mut command = tokio::process::Command::new(repository("scripts/services/kafka"));
    let output = command.args(["tool", class, "--bootstrap-server", broker]).args(arguments).output().await.unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

/// A record to send.
#[derive(Clone, Debug, Default)]
pub struct Raw {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(&'static str, Vec<u8>)>,
}

/// A record that a `read_committed` consumer saw.
#[derive(Clone, Debug)]
pub struct Seen {
    /// Its partition and offset.
    pub place: (i32, i64),
    pub key: Value,
    pub value: Value,
    pub headers: HashMap<String, String>,
}

impl Seen {
    pub fn op(&self) -> &str {
        &self.headers["rowferry.op"]
    }
}

/// A registered schema, which turns JSON into the wire format.
pub struct Writer {
    id: u32,
    schema: apache_avro::Schema,
}

impl Writer {
    pub fn new(id: u32, schema: Value) -> Self {
        Self { id, schema: apache_avro::Schema::parse(schema).unwrap() }
    }
    pub fn encode(&self, json: Value) -> Option<Vec<u8>> {
        (!json.is_null()).then(|| {
            self.encode_value(apache_avro::types::Value::try_from(json).unwrap().resolve(&self.schema).unwrap())
        })
    }

    pub fn encode_value(&self, value: apache_avro::types::Value) -> Vec<u8> {
        let datum = GenericDatumWriter::builder(&self.schema).build().unwrap().write_value_to_vec(value).unwrap();
        [&[0][..], &self.id.to_be_bytes(), &datum].concat()
    }
}

impl Worker {
    /// Returns the ids of the members of a sink's group.
    pub fn group_members(&self, connector: &str) -> Vec<String> {
        let client: BaseConsumer = client_config(&self.brokers).create().unwrap();
        let listed = client.fetch_group_list(Some(&format!("connect-{}", self.name(connector))), DEADLINE).unwrap();
        listed.groups().iter().flat_map(|group| group.members()).map(|member| member.id().to_owned()).collect()
    }

    /// Fences every earlier producer with this id.
    pub fn transactional_producer(&self, id: &str) -> FutureProducer {
        let mut config = client_config(&self.brokers);
        config.set("transactional.id", id).set("transaction.timeout.ms", "300000");
        let producer: FutureProducer = config.create().unwrap();
        producer.init_transactions(DEADLINE).unwrap();
        producer
    }
}

pub struct Topic<'a> {
    worker: &'a Worker,
    pub name: String,
}

impl<'a> Topic<'a> {
    pub fn new(worker: &'a Worker, name: &str) -> Self {
        Self { worker, name: name.to_owned() }
    }

    pub async fn create(self, partitions: i32) -> Self {
        self.create_with(partitions, &[]).await
    }

    pub async fn create_with(self, partitions: i32, config: &[(&str, &str)]) -> Self {
        let topic = config
            .iter()
            .fold(NewTopic::new(&self.name, partitions, TopicReplication::Fixed(1)), |topic, (key, value)| {
                topic.set(key, value)
            });
        let admin = self.admin();
        let create = async || admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0);
        drop(until("the topic to be created", create, Result::is_ok).await);
        self
    }

    pub async fn delete(&self) {
        self.admin().delete_topics(&[&self.name], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    }

    pub async fn grow_to(&self, partitions: usize) {
        let more = NewPartitions::new(&self.name, partitions);
        self.admin().create_partitions([&more], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        let admin = self.admin();
        let count =
            async || admin.inner().fetch_metadata(Some(&self.name), DEADLINE).unwrap().topics()[0].partitions().len();
        until("the new partitions", count, |count| *count == partitions).await;
    }

    /// For a test whose names are fixed, on servers that an earlier run has used.
    pub async fn delete_if_present(&self) {
        self.admin().delete_topics(&[&self.name], &AdminOptions::new()).await.unwrap();
    }

    /// As retention would.
    pub async fn delete_records_before(&self, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name, 0, Offset::Offset(offset)).unwrap();
        self.admin().delete_records(&list, &AdminOptions::new()).await.unwrap();
    }

    /// Registers a schema for `side`, which is `key` or `value`.
    pub async fn writer(&self, side: &str, schema: Value) -> Writer {
        let path = format!("/registry/subjects/{}-{side}/versions", self.name);
        let (code, body) = self.worker.call("POST", &path, json!({"schema": schema.to_string()})).await;
        assert_eq!(code, 200, "{body}");
        Writer::new(body["id"].as_u64().unwrap() as u32, schema)
    }

    /// Registers a record with these names and types.
    pub async fn record_writer(&self, side: &str, fields: Value) -> Writer {
        let fields: Vec<Value> =
            fields.as_object().unwrap().iter().map(|(name, ty)| json!({"name": name, "type": ty})).collect();
        self.writer(side, json!({"type": "record", "name": side, "fields": fields})).await
    }

    /// Records for `bin(code, qty)`; no quantity makes a tombstone.
    pub async fn bins(&self, bins: impl IntoIterator<Item = (impl AsRef<str>, Option<i32>)>) -> Vec<Raw> {
        let keys = self.record_writer("key", json!({"code": "string"})).await;
        let values = self.record_writer("value", json!({"code": "string", "qty": ["null", "int"]})).await;
        let record = |code: &str, qty: Option<i32>| Raw {
            key: keys.encode(json!({"code": code})),
            value: qty.and_then(|qty| values.encode(json!({"code": code, "qty": qty}))),
            headers: Vec::new(),
        };
        bins.into_iter().map(|(code, qty)| record(code.as_ref(), qty)).collect()
    }

    pub async fn send_bins(&self, bins: impl IntoIterator<Item = (impl AsRef<str>, Option<i32>)>) {
        self.send(&self.bins(bins).await).await;
    }

    pub async fn send(&self, records: &[Raw]) {
        let mut config = client_config(&self.worker.brokers);
        let producer: FutureProducer = config
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("message.max.bytes", "100000000")
            .create()
            .unwrap();
        let send = |raw: &Raw| {
            let headers = raw
                .headers
                .iter()
                .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: Some(value) }));
            let record = FutureRecord {
                key: raw.key.as_deref(),
                payload: raw.value.as_deref(),
                ..FutureRecord::to(&self.name).headers(headers)
            };
            producer.send_result(record).map_err(|(error, _)| error).unwrap()
        };
        for delivery in records.iter().map(send).collect::<Vec<_>>() {
            delivery.await.unwrap().unwrap();
        }
    }

    /// Holds up the topic's readers with a transaction that stays open until the producer ends it.
    pub async fn open_transaction(&self) -> FutureProducer {
        let producer = self.worker.transactional_producer(&self.name);
        producer.begin_transaction().unwrap();
        producer.send(FutureRecord::<(), _>::to(&self.name).payload("open"), DEADLINE).await.unwrap();
        producer
    }

    /// Every committed record, partition by partition; none if the topic does not exist.
    pub async fn read(&self) -> Vec<Seen> {
        let messages = self.messages().await;
        let mut schemas = HashMap::new();
        let mut seen = Vec::new();
        for message in messages {
            seen.push(Seen {
                place: (message.partition(), message.offset()),
                key: self.decode(message.key(), &mut schemas).await,
                value: self.decode(message.payload(), &mut schemas).await,
                headers: headers_of(&message),
            });
        }
        seen
    }

    /// The same records, undecoded and without their headers.
    pub async fn read_raw(&self) -> Vec<Raw> {
        let messages = self.messages().await;
        let raw = |message: &OwnedMessage| Raw {
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: Vec::new(),
        };
        messages.iter().map(raw).collect()
    }

    /// The same records, where keys and values are JSON.
    pub async fn read_json(&self) -> Vec<Seen> {
        let json = |bytes: Option<&[u8]>| bytes.map_or(Value::Null, |bytes| serde_json::from_slice(bytes).unwrap());
        let seen = |message: &OwnedMessage| Seen {
            place: (message.partition(), message.offset()),
            key: json(message.key()),
            value: json(message.payload()),
            headers: headers_of(message),
        };
        self.messages().await.iter().map(seen).collect()
    }

    /// The values of the same records' headers.
    pub async fn read_headers(&self) -> Vec<Vec<String>> {
        let values = |message: &OwnedMessage| -> Vec<String> {
            let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
            headers.map(|header| header.value.unwrap_or_default().escape_ascii().to_string()).collect()
        };
        self.messages().await.iter().map(values).collect()
    }

    pub async fn until_count(&self, count: usize) -> Vec<Seen> {
        let seen =
            until(&format!("{count} records on {}", self.name), async || self.read().await, |seen| seen.len() >= count)
                .await;
        assert_eq!(seen.len(), count, "{:.3000}", format!("{seen:?}"));
        seen
    }

    /// Each record as `op key value`, once there are `count`.
    pub async fn until_story(&self, count: usize) -> Vec<String> {
        self.until_count(count)
            .await
            .iter()
            .map(|seen| format!("{} {} {}", seen.op(), seen.key, seen.value).replace('"', ""))
            .collect()
    }

    async fn messages(&self) -> Vec<OwnedMessage> {
        let (brokers, name) = (self.worker.brokers.clone(), self.name.clone());
        tokio::task::spawn_blocking(move || read_committed(&brokers, &name)).await.unwrap()
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        client_config(&self.worker.brokers).create().unwrap()
    }

    async fn decode(&self, bytes: Option<&[u8]>, schemas: &mut HashMap<u32, apache_avro::Schema>) -> Value {
        let Some(bytes) = bytes else { return Value::Null };
        assert_eq!(bytes[0], 0);
        let (id, mut datum) = (u32::from_be_bytes(bytes[1..5].try_into().unwrap()), &bytes[5..]);
        if let Entry::Vacant(unknown) = schemas.entry(id) {
            let text = self.worker.get(&format!("/registry/schemas/ids/{id}")).await;
            unknown.insert(apache_avro::Schema::parse_str(text["schema"].as_str().unwrap()).unwrap());
        }
        let value = GenericDatumReader::builder(&schemas[&id]).build().unwrap().read_value(&mut datum).unwrap();
        assert!(datum.is_empty());
        value.try_into().unwrap()
    }
}

fn headers_of<T: FromIterator<(String, String)>>(message: &OwnedMessage) -> T {
    let pairs = message.headers().into_iter().flat_map(Headers::iter);
    pairs
        .map(|header| (header.key.to_owned(), String::from_utf8_lossy(header.value.unwrap_or_default()).into_owned()))
        .collect()
}

fn read_committed(brokers: &str, topic: &str) -> Vec<OwnedMessage> {
    let mut config = client_config(brokers);
    config
        .set("group.id", "tests")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("fetch.wait.max.ms", "10");
    let consumer: BaseConsumer = config.set("isolation.level", "read_committed").create().unwrap();
    let mut partitions = consumer.fetch_metadata(Some(topic), DEADLINE).unwrap().topics()[0].partitions().len();
    let mut list = TopicPartitionList::new();
    for number in 0..partitions {
        list.add_partition_offset(topic, number as i32, Offset::Offset(0)).unwrap();
    }
    consumer.assign(&list).unwrap();
    let (mut messages, mut ended) = (Vec::new(), Vec::new());
    while partitions > 0 {
        match consumer.poll(DEADLINE).expect("the topic's end") {
            Ok(message) => messages.push(message.detach()),
            Err(KafkaError::PartitionEOF(number)) if !ended.contains(&number) => {
                ended.push(number);
                partitions -= 1;
            }
            Err(_) => {}
        }
    }
    messages.sort_by_key(|message| (message.partition(), message.offset()));
    messages
}
