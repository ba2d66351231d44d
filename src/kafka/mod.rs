//! Kafka clients: their settings, topics, internal logs, transactions and consumer groups.

mod cluster;
mod errors;
pub mod group;
mod log;
pub mod mock;
#[allow(unsafe_code)]
mod native;
mod topics;
mod transactions;

pub use cluster::{Cluster, Tuning, blocking};
pub use log::{Horizon, Log};
pub use topics::{TopicInfo, TopicName, TopicSpec, check_topic_name, is_topic_character};
pub use transactions::{Outgoing, TransactionalProducer};
