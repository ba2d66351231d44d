//! Checks a connector's config, and turns it into a [`Definition`].

mod formats;
pub mod log_reporter;

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use super::settings::CreationSettings;
use super::settings::WorkerConfig;
use crate::config::providers::Author;
use crate::config::{Asked, Parse, Pattern, Problems, Properties, Reader, Settings, nearest, settings};
use crate::connector::{
    Connector, ConnectorPlugin, Direction, MemoryStore, RecordReading, Result, TaskContext, TopicName, UnpublishedRead,
};
use crate::convert::Converters;
use crate::kafka::{Clients, TopicSpec};
use crate::source::query;
use crate::transform::{Mask, Transforms};
use crate::{compat, sink, source};
use log_reporter::LogReporter;

const OWN: [ConnectorPlugin; 3] = [source::PLUGIN, query::PLUGIN, sink::PLUGIN];
pub(super) const MAX_TASKS: usize = 256;

/// The connector classes that the program which uses this library has added.
static ADDED: OnceLock<Vec<ConnectorPlugin>> = OnceLock::new();

pub(super) fn plugins() -> impl Iterator<Item = ConnectorPlugin> {
    OWN.into_iter().chain(compat::PLUGINS).chain(ADDED.get().into_iter().flatten().copied())
}

pub fn add_plugins(added: Vec<ConnectorPlugin>) -> Result<(), String> {
    let mut classes = std::collections::HashSet::new();
    if let Some(twice) = plugins().chain(added.iter().copied()).find(|plugin| !classes.insert(plugin.class)) {
        return Err(format!("two connectors have the class {:?}; rename one", twice.class));
    }
    ADDED.set(added).map_err(|_| "a process may call Program::main only once".to_owned())
}

settings! {
    pub struct ConnectorSettings {
        /// The connector's name, up to 200 characters. A sink's consumer group is `connect-<name>`.
        "name" name: ConnectorName,
        /// `PublicationSource`, `QuerySource`, `SubscriptionSink`, or [a JDBC connector's class](kafka-connect.md).
        "connector.class" class: ConnectorClass,
        /// The most tasks, up to 256. A sink's tasks share its partitions, and a PublicationSource's its tables or keys.
        "tasks.max" max_tasks: NonZeroUsize = "1",
    }
}

settings! {
    pub struct SinkSettings {
        /// The topics to read. The sink waits for one that does not exist yet.
        "topics" topics: Vec<TopicName> = "",
        /// In place of `topics`: a regular expression for the whole of a topic's name. New topics are found within 5 seconds.
        "topics.regex" pattern: Option<Pattern> = "",
    }
}

impl SinkSettings {
    fn check(&self, reader: &mut Reader) {
        match (self.topics.is_empty(), &self.pattern) {
            (true, None) => reader.refuse("topics", "this setting is required, unless topics.regex is set"),
            (false, Some(_)) => reader.refuse("topics.regex", "this cannot be set together with topics; remove one"),
            _ => {}
        }
    }
}

/// A connector's name that has passed the checks of its length and characters.
#[derive(Clone, Debug)]
pub struct ConnectorName(String);

impl Parse for ConnectorName {
    fn parse(text: &str) -> Result<Self, String> {
        if text.chars().count() > 200 || text.contains(char::is_control) || text == "." || text == ".." {
            return Err("a name has up to 200 characters and no control character, and is not . or ..".to_owned());
        }
        Ok(Self(text.to_owned()))
    }
}

/// The plugin that a `connector.class` names.
#[derive(Clone, Copy, Debug)]
pub struct ConnectorClass(ConnectorPlugin);

impl Parse for ConnectorClass {
    fn parse(text: &str) -> Result<Self, String> {
        plugins().find(|plugin| plugin.class == text).map(Self).ok_or_else(|| {
            let is_short_for = |class: &&str| class.rsplit('.').next() == Some(text);
            let meant: Vec<&str> = plugins().map(|plugin| plugin.class).filter(is_short_for).collect();
            // Another maker's class is a long way from ours, however many letters they share.
            match nearest(text, plugins().map(|plugin| plugin.class))
                .filter(|class| strsim::levenshtein(class, text) <= 6)
            {
                _ if !meant.is_empty() => format!("several classes have the name {text:?}; use {}", meant.join(" or ")),
                Some(class) => format!("there is no connector class {text:?}; did you mean {class:?}?"),
                None => format!(
                    "there is no connector class {text:?}; use {}, or a JDBC connector's",
                    OWN.map(|plugin| plugin.class).join(" or ")
                ),
            }
        })
    }
}

/// A connector whose config is valid.
#[derive(Clone)]
pub struct Definition {
    pub name: String,
    pub connector: Connector,
    pub task_count: u32,
    pub converters: Converters,
    pub transforms: Transforms,
    /// The settings of the transforms that choose topics, as text to compare.
    pub routing: String,
    /// The topics that a sink reads. It is empty for a source.
    pub topics: Vec<TopicName>,
    pub topic_pattern: Option<Pattern>,
    /// The one of `topics` that holds manifests and no rows, if the sink applies whole transactions.
    pub transactions_topic: Option<TopicName>,
    /// Whether a sink skips what a partition holds when it first gets that.
    pub starts_at_end: bool,
    /// How a source creates its topics.
    pub topic_creation: TopicSpec,
    pub clients: Clients,
    /// Warnings about settings that are accepted and ignored.
    pub warnings: Vec<String>,
    /// A digest of the config, with what providers have filled in.
    pub digest: [u8; 32],
}

impl Definition {
    pub fn read(properties: &Properties, worker: &WorkerConfig) -> Result<Self, Problems> {
        Self::read_noting(properties, worker, &RefCell::default())
    }

    pub(super) fn read_noting(
        properties: &Properties,
        worker: &WorkerConfig,
        asked: &RefCell<Vec<Asked>>,
    ) -> Result<Self, Problems> {
        worker.providers.fill_and(properties, Author::Connector, |filled| Self::read_filled(filled, worker, asked))
    }

    fn read_filled(
        properties: &Properties,
        worker: &WorkerConfig,
        asked: &RefCell<Vec<Asked>>,
    ) -> Result<Self, Problems> {
        let mut reader =
            worker.access.confine(Reader::new(properties)).with_databases(&worker.databases).recording(asked);
        let class: Option<ConnectorClass> = reader.peek(&[""], "connector.class");
        reader.is_lenient =
            class.is_some_and(|class| compat::PLUGINS.iter().any(|foreign| foreign.class == class.0.class));
        let settings = ConnectorSettings::read(&mut reader);
        let class = settings.as_ref().map(|settings| settings.class).or(class);
        let Some(plugin) = class.map(|class| class.0) else {
            // Without a class, nothing can be said about the other keys.
            reader.take_under("");
            return reader.finish(None);
        };
        if settings.as_ref().is_some_and(|settings| settings.max_tasks.get() > MAX_TASKS) {
            reader.refuse("tasks.max", format!("this may be at most {MAX_TASKS}"));
        }
        compat::take_runtime_settings(&mut reader, plugin.direction);
        let converters = Converters::read(&mut reader, Some(&worker.converters));
        let transforms = formats::read_transforms(&mut reader, plugin.direction, converters.as_ref());
        let (topics, topic_creation) = match plugin.direction {
            Direction::Sink => {
                (SinkSettings::read(&mut reader).inspect(|sink| sink.check(&mut reader)), Some(TopicSpec::default()))
            }
            Direction::Source => (
                Some(SinkSettings { topics: Vec::new(), pattern: None }),
                CreationSettings::read_spec(&mut reader, &worker.topic_creation),
            ),
        };
        let connector = (plugin.configure)(&mut reader);
        let transactions_topic = match &connector {
            Some(Connector::Sink(sink)) => sink.options().transactions_topic.cloned(),
            _ => None,
        };
        let [configs, ..] = worker.internal_topics(1);
        let listed = topics.iter().flat_map(|sink| &sink.topics);
        if listed.chain(&transactions_topic).any(|topic| *topic.0 == configs.name) {
            reader.refuse("topics", "a sink may not read the worker's config topic, which holds secrets");
        }
        let clients = worker.connector_clients.with_overrides(&mut reader, &worker.override_policy);
        let starts_at_end = reader.is_lenient
            && plugin.direction == Direction::Sink
            && clients.as_ref().is_some_and(Clients::starts_at_end);
        if starts_at_end {
            reader.warn(
                "auto.offset.reset is latest, so a partition's records from before the sink first got it are skipped"
                    .to_owned(),
            );
        }
        // A reader that has given up early has not asked for every key that it knows.
        if reader.is_lenient && connector.is_none() {
            reader.take_under("");
        } else if reader.is_lenient {
            reader.ignore_unknown(compat::must_be_known);
        }
        let warnings = reader.take_warnings();
        let definition = (|| {
            let (ConnectorSettings { name, max_tasks, .. }, SinkSettings { mut topics, pattern }) =
                (settings?, topics?);
            topics.extend(transactions_topic.clone());
            topics.sort();
            topics.dedup();
            let task_count = match connector.as_ref()? {
                Connector::Source(source) => max_tasks.get().min(source.max_tasks()),
                Connector::Sink(_) if transactions_topic.is_some() => 1,
                Connector::Sink(_) => max_tasks.get(),
            } as u32;
            Some(Self {
                name: name.0,
                connector: connector?,
                task_count,
                converters: converters?,
                transforms: transforms?,
                routing: routing_of(properties),
                topics,
                topic_pattern: pattern,
                transactions_topic,
                starts_at_end,
                topic_creation: topic_creation?,
                clients: clients?,
                warnings,
                digest: openssl::sha::sha256(format!("{properties:?}").as_bytes()),
            })
        })();
        reader.finish(definition)
    }

    /// Returns whether the connector is a sink that reads this topic.
    pub fn reads(&self, topic: &str) -> bool {
        self.topic_pattern.iter().any(|pattern| pattern.matches(topic))
            || self.topics.iter().any(|name| *name.0 == *topic)
    }

    /// Returns whether a topic that the sink reads holds manifests, which go to no table.
    pub fn has_manifests_in(&self, topic: &str) -> bool {
        self.transactions_topic.as_ref().is_some_and(|name| *name.0 == *topic)
    }

    pub fn reading(&self) -> RecordReading {
        match &self.connector {
            Connector::Source(_) => RecordReading::default(),
            Connector::Sink(sink) => sink.options().reading,
        }
    }

    pub fn direction(&self) -> Direction {
        match self.connector {
            Connector::Source(_) => Direction::Source,
            Connector::Sink(_) => Direction::Sink,
        }
    }

    /// Returns the connector's own warnings, and those about its transforms. It changes nothing.
    pub async fn advise(&self, context: &TaskContext) -> Result<Vec<String>> {
        let own = match self.connector.checks() {
            Some(checks) => checks.advise().await?,
            None => Vec::new(),
        };
        Ok([own, self.mask_warnings(context).await].concat())
    }

    /// Returns a warning for each field that a source's transform should hide and does not. A source that cannot
    /// describe its records gives none.
    pub async fn mask_warnings(&self, context: &TaskContext) -> Vec<String> {
        self.try_masks(context).await.unwrap_or_default().iter().filter_map(Mask::warning).collect()
    }

    /// Runs a blank record of each table through the transforms, and returns what became of each field that they should
    /// hide.
    pub async fn try_masks(&self, context: &TaskContext) -> Result<Vec<Mask>> {
        Ok(match self.connector.preview() {
            Some(preview) if self.transforms.hide_any() => {
                let blanks = preview.blank_records(context).await?;
                self.transforms.try_masks(blanks.into_iter().map(|(_, blank)| blank).collect())
            }
            _ => Vec::new(),
        })
    }

    /// Returns a context for questions that need no worker and no Kafka.
    pub fn context_without_worker(&self, worker: &WorkerConfig) -> TaskContext {
        TaskContext {
            connector: self.name.clone(),
            task: 0,
            task_count: 1,
            group: worker.group().to_owned(),
            kafka_cluster: String::new(),
            hidden_fields: self.transforms.hidden_fields(),
            routing: self.routing.clone(),
            has_used_topics: false,
            report: Arc::new(LogReporter),
            store: Arc::new(MemoryStore::default()),
        }
    }

    /// Returns a sentence for each right that the connector's database account lacks.
    pub async fn missing_rights(&self, worker: &WorkerConfig) -> Result<Vec<String>> {
        let Some(checks) = self.connector.checks() else { return Ok(Vec::new()) };
        checks.missing_rights(&self.context_without_worker(worker)).await
    }

    /// Returns what the connector reads against `require.publication`, or nothing if the worker does not set that.
    pub async fn unpublished(&self, worker: &WorkerConfig) -> Result<Vec<UnpublishedRead>> {
        let Some(preview) = self.connector.preview() else { return Ok(Vec::new()) };
        let found = if worker.publications.is_required { preview.unpublished().await? } else { Vec::new() };
        let explained = |one: UnpublishedRead| UnpublishedRead {
            reason: format!("under require.publication, {}", one.reason),
            ..one
        };
        Ok(found.into_iter().map(explained).collect())
    }
}

/// Returns the routers' settings as text. A digest of it is stored, so it has no alias in it, and its form must never
/// change.
fn routing_of(properties: &Properties) -> String {
    let mut settings = Vec::new();
    for alias in properties.get("transforms").into_iter().flat_map(|list| list.split(',')) {
        let prefix = format!("transforms.{}.", alias.trim());
        if properties.get(&format!("{prefix}type")).is_some_and(|class| class.trim().ends_with("Router")) {
            let own = properties.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value.trim())));
            let mut own: Vec<_> = own.filter(|(key, _)| !["type", "predicate"].contains(key)).collect();
            own.sort_unstable();
            settings.extend(own.into_iter().map(|(key, value)| format!("{key}={value}")));
        }
    }
    settings.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_added_class_may_not_hide_behind_another() {
        assert!(add_plugins(vec![query::PLUGIN]).unwrap_err().contains("the class \"QuerySource\""));
    }
}
