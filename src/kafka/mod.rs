//! Kafka clients: their settings, topics, internal logs, transactions and consumer groups.

mod cluster;
mod errors;
pub mod group;
mod log;
mod membership;
pub mod mock;
#[allow(unsafe_code)]
mod native;
mod template;
mod topics;
mod transactions;

pub use cluster::{Cluster, Tuning, blocking};
pub use log::{Entry, Horizon, Log};
pub use membership::{Enrolment, Holding, Membership, Slots};
pub use native::partition_for;
pub use template::{Router, TopicTemplate, TopicText};
pub use topics::{TopicInfo, TopicName, TopicSpec};
pub use transactions::{Outgoing, TransactionalProducer};
