//! Topics as bytes, and configs for converters and transforms.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::rig::{Raw, Worker, merged, server};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Bytes {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: BTreeMap<String, Vec<u8>>,
}

impl Bytes {
    /// `key value`, where both are text.
    pub fn text(&self) -> String {
        [&self.key, &self.value].map(|bytes| String::from_utf8_lossy(bytes.as_deref().unwrap_or(b"null"))).join(" ")
    }
}

/// Every committed record of a topic that exists, partition by partition.
pub async fn read_bytes(topic: &str) -> Vec<Bytes> {
    let topic = topic.to_owned();
    tokio::task::spawn_blocking(move || {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", server("KAFKA")).set("group.id", "tests").set("fetch.wait.max.ms", "10");
        let consumer: BaseConsumer =
            config.set("enable.auto.commit", "false").set("enable.partition.eof", "true").create().unwrap();
        let count = consumer.fetch_metadata(Some(&topic), PATIENCE).unwrap().topics()[0].partitions().len();
        (0..count as i32).flat_map(|partition| read_partition(&consumer, &topic, partition)).collect()
    })
    .await
    .unwrap()
}

fn read_partition(consumer: &BaseConsumer, topic: &str, partition: i32) -> Vec<Bytes> {
    let (mut list, mut all) = (TopicPartitionList::new(), Vec::new());
    list.add_partition_offset(topic, partition, Offset::Offset(0)).unwrap();
    consumer.assign(&list).unwrap();
    loop {
        match consumer.poll(PATIENCE).expect("the partition's end") {
            Ok(message) => {
                let headers = message.headers().into_iter().flat_map(Headers::iter);
                all.push(Bytes {
                    key: message.key().map(<[u8]>::to_vec),
                    value: message.payload().map(<[u8]>::to_vec),
                    headers: headers
                        .map(|header| (header.key.to_owned(), header.value.unwrap_or_default().to_vec()))
                        .collect(),
                });
            }
            Err(KafkaError::PartitionEOF(ended)) if ended == partition => return all,
            Err(_) => {}
        }
    }
}

/// A record whose key and value are plain JSON, or absent where they are null.
pub fn json_record(key: Value, value: Value) -> Raw {
    let bytes = |json: Value| (!json.is_null()).then(|| json.to_string().into_bytes());
    Raw { key: bytes(key), value: bytes(value), headers: Vec::new() }
}

/// The same converter for keys and values. `settings` stand after `<side>.converter.`.
pub fn converters(class: &str, settings: Value) -> Value {
    let mut config = json!({});
    for side in ["key", "value"] {
        config[format!("{side}.converter")] = class.into();
        for (key, value) in settings.as_object().unwrap() {
            config[format!("{side}.converter.{key}")] = value.clone();
        }
    }
    config
}

pub fn plain_json() -> Value {
    converters("org.apache.kafka.connect.json.JsonConverter", json!({"schemas.enable": false}))
}

/// `config` with transforms, from each alias to its settings.
pub fn with_transforms(config: Value, transforms: Value) -> Value {
    let transforms = transforms.as_object().unwrap();
    let mut config = merged(config, json!({"transforms": transforms.keys().cloned().collect::<Vec<_>>().join(",")}));
    for (alias, settings) in transforms {
        for (key, value) in settings.as_object().unwrap() {
            config[format!("transforms.{alias}.{key}")] = value.clone();
        }
    }
    config
}

/// The message with which a config is refused.
pub async fn refusal(worker: &Worker, config: Value) -> String {
    let (code, body) = worker.call("PUT", &worker.path("refused", "/config"), config).await;
    assert_eq!(code, 400, "{body}");
    body["message"].as_str().unwrap().to_owned()
}
