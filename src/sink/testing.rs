//! What the sink's unit tests share: seeds, configs, records, and a target in a temporary SQLite file.

use std::sync::{Arc, LazyLock};

use tempfile::TempDir;

use super::mapping::change::SinkChange;
use super::mapping::planner::Planner;
use super::settings::{Naming, SinkConfig};
use crate::config::{Properties, Reader};
use crate::connector::{DecodedRecord, SinkRecord, TopicPartition};
use crate::record::{Field, Row, Schema, Type, Value};
use crate::sql::{ConnectionPurpose, Session};

pub use crate::fuzzer::seeded;

/// Returns the config of a sink that reads the topic `item`. Its database is never opened.
pub fn config(settings: &[(&str, &str)]) -> SinkConfig {
    let defaults = [("connection.url", "sqlite:unused.db"), ("topics", "item")];
    let properties: Properties =
        defaults.iter().chain(settings).map(|(key, value)| (key.to_string(), value.to_string())).collect();
    SinkConfig::read(&mut Reader::new(&properties), Naming::default()).unwrap()
}

pub fn partition() -> TopicPartition {
    TopicPartition { topic: "item".into(), number: 0 }
}

pub fn record(offset: i64, key: Option<&[u8]>) -> SinkRecord {
    SinkRecord {
        partition_index: 0,
        offset,
        member: None,
        timestamp_ms: None,
        key: key.map(<[u8]>::to_vec),
        value: None,
        headers: Default::default(),
        decoded: Ok(DecodedRecord::default()),
    }
}

/// A database with the table `item (id, a, b)`.
pub struct TestTarget {
    pub config: Arc<SinkConfig>,
    pub session: Session,
    planner: Planner,
    _folder: TempDir,
}

impl TestTarget {
    pub async fn open(settings: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite:{}/target.db?mode=rwc&journal_mode=memory&synchronous=off", folder.path().display());
        let config = Arc::new(config(&[&[("connection.url", url.as_str()), ("pk.fields", "id")], settings].concat()));
        let mut session = config.database.connect(ConnectionPurpose::Apply).await.unwrap();
        session.script("CREATE TABLE item (id integer PRIMARY KEY, a integer, b integer)").await.unwrap();
        Self { planner: Planner::new(config.clone()), config, session, _folder: folder }
    }

    /// Returns an upsert of the columns `a` and `b`, or of `a` alone if there is one value, or a delete if there is none.
    pub async fn change(&mut self, id: i64, values: &[i64]) -> SinkChange {
        static SCHEMAS: LazyLock<[Arc<Schema>; 2]> = LazyLock::new(|| {
            [&["a"][..], &["a", "b"]].map(|names| {
                let fields = names.iter().map(|name| Field::new(*name, Type::Int64, true)).collect();
                Arc::new(Schema { name: "item".to_owned(), fields })
            })
        });
        let value = match values.len() {
            0 => Value::Null,
            count => Value::Row(Row {
                schema: SCHEMAS[count - 1].clone(),
                values: values.iter().copied().map(Value::Int).collect(),
            }),
        };
        let (partition, decoded) =
            (partition(), DecodedRecord { key: Value::Int(id), value, ..DecodedRecord::default() });
        let planned = match self.planner.known(&partition.topic, &decoded) {
            Some(planned) => planned,
            None => self.planner.learn(&mut self.session, &partition.topic, &decoded).await.unwrap(),
        };
        let record = SinkRecord { decoded: Ok(decoded), ..record(0, Some(id.to_string().as_bytes())) };
        let change = SinkChange::prepare(&self.config, &partition, record, planned);
        assert!(change.rows().is_some(), "{:?}", change.failure);
        change
    }
}
