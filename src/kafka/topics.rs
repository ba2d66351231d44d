//! Names, describes and creates topics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::Producer;

use super::cluster::{Cluster, REQUEST_TIMEOUT, blocking};
use super::contexts::Logged;
use super::errors::{by_code, classify};
use super::{Role, native};
use crate::config::Parse;
use crate::connector::{Error, Fault, Partition, Result};

pub const LONGEST_NAME: usize = 249;

pub fn is_topic_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-')
}

pub fn check_topic_name(name: &str) -> Result<(), String> {
    if (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(is_topic_character) && name != "." && name != ".." {
        return Ok(());
    }
    Err(format!("{name:?} is not a topic's name, which is up to 249 letters, digits, '.', '_' and '-'"))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicName(pub Arc<str>);

impl Parse for TopicName {
    fn parse(text: &str) -> Result<Self, String> {
        check_topic_name(text).map(|()| Self(text.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicInfo {
    pub name: Arc<str>,
    /// Empty if the broker has no topic ids.
    pub id: String,
    pub partition_count: i32,
}

impl TopicInfo {
    pub fn partitions(&self) -> impl Iterator<Item = Partition> {
        (0..self.partition_count).map(|number| Partition { topic: self.name.clone(), number })
    }
}

/// How to create a topic. What is not given is the broker's default.
#[derive(Clone, Debug, Default)]
pub struct TopicSpec {
    pub partitions: Option<i32>,
    pub replicas: Option<i32>,
    pub config: Vec<(String, String)>,
}

impl Cluster {
    /// Those of the topics that exist. It blocks.
    pub fn describe_topics(&self, names: &[&str]) -> Result<Vec<TopicInfo>> {
        native::describe_topics(self.producer.client(), names, REQUEST_TIMEOUT)
    }

    /// It blocks.
    pub fn topic_names(&self) -> Result<Vec<String>> {
        let metadata = self.producer.client().fetch_metadata(None, REQUEST_TIMEOUT).map_err(classify)?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    async fn describe_topic(self: &Arc<Self>, name: &str) -> Result<Option<TopicInfo>> {
        let (cluster, name) = (self.clone(), name.to_owned());
        blocking(move || Ok(cluster.describe_topics(&[&name])?.pop())).await
    }

    /// Creates the topic if it is missing, and says whether it was.
    pub async fn ensure_topic(self: &Arc<Self>, name: &str, spec: &TopicSpec) -> Result<(TopicInfo, bool)> {
        if self.reserved.iter().any(|reserved| reserved == name) {
            return Err(Error::setup(format!("the topic {name} is the worker's own; give the connector another")));
        }
        if let Some(found) = self.describe_topic(name).await? {
            return Ok((found, false));
        }
        let topic =
            NewTopic::new(name, spec.partitions.unwrap_or(-1), TopicReplication::Fixed(spec.replicas.unwrap_or(-1)));
        let topic = spec.config.iter().fold(topic, |topic, (key, value)| topic.set(key, value));
        for outcome in self.with_admin(|admin| admin.create_topics([&topic], &admin_options())).await? {
            match outcome {
                Ok(_) => tracing::info!(topic = name, "created the topic"),
                Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
                Err((_, code)) => return Err(by_code(code, &format!("cannot create the topic {name}: {code}"))),
            }
        }
        // Brokers learn of a new topic a moment after the controller has answered.
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(found) = self.describe_topic(name).await? {
                return Ok((found, true));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Err(Fault::Unavailable.error(format!("the new topic {name} has not appeared yet")))
    }

    /// The most bytes that the topic takes in one batch of records, if the broker tells.
    pub async fn batch_limit(&self, topic: &str) -> Result<Option<usize>> {
        Ok(self.topic_setting(topic, "max.message.bytes").await?.and_then(|limit| limit.parse().ok()))
    }

    /// A topic's setting, if the broker tells.
    pub async fn topic_setting(&self, topic: &str, key: &str) -> Result<Option<String>> {
        if self.tuning.is_mock {
            return Ok(None);
        }
        let specifier = ResourceSpecifier::Topic(topic);
        let described = self.with_admin(|admin| admin.describe_configs([&specifier], &admin_options())).await?;
        Ok(described.into_iter().flatten().find_map(|resource| resource.get(key)?.value.clone()))
    }

    pub async fn delete_topics(&self, names: &[&str]) -> Result<()> {
        self.with_admin(|admin| admin.delete_topics(names, &admin_options())).await.map(drop)
    }

    /// Admin calls are rare, so each has its own client. Closing one blocks, and is not waited for.
    async fn with_admin<T, F: Future<Output = KafkaResult<T>>>(
        &self,
        call: impl FnOnce(&AdminClient<Logged>) -> F,
    ) -> Result<T> {
        let admin: Arc<AdminClient<Logged>> = self.create(Role::Admin, &self.admin_config(), Logged)?;
        let outcome = call(&admin).await;
        tokio::task::spawn_blocking(move || drop(admin));
        outcome.map_err(classify)
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT * 3)).operation_timeout(Some(REQUEST_TIMEOUT * 2))
}
