//! Transforms that decide where a record goes, if anywhere.

use crate::config::settings;
use crate::connector::{Direction, Error, Fault, Result};
use crate::transform::context::TransformContext;
use crate::transform::interface::{SettingProblem, Transform, TransformOutcome};
use crate::transform::message::Message;
use crate::transform::syntax::date_format::DateFormat;
use crate::transform::syntax::replacement;
use crate::transform::syntax::topic_pattern::TopicPattern;

/// Kafka's `Filter`, which drops every record that its predicate lets it see.
pub struct FilterTransform;

impl Transform for FilterTransform {
    fn apply(&self, _: &mut Message, _: &mut TransformContext) -> Result<TransformOutcome> {
        Ok(TransformOutcome::Dropped)
    }
}

settings! {
    pub struct RegexRouter {
        /// A regular expression for the whole of the topic's name.
        "regex" pattern: TopicPattern,
        /// The new name, with `$1` or `${name}` for a group.
        "replacement" replacement: String,
    }
}

/// Returns the replacement for a name that the pattern matches, or `None` for any other.
pub fn replaced(pattern: &TopicPattern, replacement: &str, name: &str) -> Result<Option<String>> {
    let template = replacement::template(pattern.unanchored(), replacement).map_err(Error::setup)?;
    Ok(pattern.matches(name).then(|| pattern.unanchored().replace(name, template.as_str()).into_owned()))
}

pub fn replacement_problem(key: &'static str, pattern: &TopicPattern, replacement: &str) -> Option<SettingProblem> {
    replacement::template(pattern.unanchored(), replacement).err().map(|problem| (key, problem))
}

impl Transform for RegexRouter {
    fn only_routes(&self) -> bool {
        true
    }

    fn apply(&self, message: &mut Message, context: &mut TransformContext) -> Result<TransformOutcome> {
        let topic = &*message.topic;
        let route = || Ok(replaced(&self.pattern, &self.replacement, topic)?.unwrap_or_else(|| topic.to_owned()));
        message.topic = context.topic(topic, route)?;
        Ok(TransformOutcome::Kept)
    }

    fn setting_problem(&self, _: Direction) -> Option<SettingProblem> {
        replacement_problem("replacement", &self.pattern, &self.replacement)
    }
}

settings! {
    pub struct TimestampRouter {
        /// The new name, with `${topic}` and `${timestamp}`.
        "topic.format" template: String = "${topic}-${timestamp}",
        /// How the record's time is written, in UTC.
        "timestamp.format" format: DateFormat = "yyyyMMdd",
    }
}

impl Transform for TimestampRouter {
    fn only_routes(&self) -> bool {
        true
    }

    fn depends_on_write_context(&self) -> bool {
        true
    }

    fn apply(&self, message: &mut Message, context: &mut TransformContext) -> Result<TransformOutcome> {
        let micros = message.timestamp_ms.and_then(|millis| millis.checked_mul(1000));
        route_by_time(message, context, &self.template, &self.format, micros)
    }
}

/// Sends a record to the topic that `template` makes of its own and of the time.
pub fn route_by_time(
    message: &mut Message,
    context: &mut TransformContext,
    template: &str,
    format: &DateFormat,
    micros: Option<i64>,
) -> Result<TransformOutcome> {
    let time = micros.and_then(|micros| format.write(micros));
    let time = time.ok_or_else(|| Fault::BadValue.error("the record has no usable timestamp"))?;
    let topic = template.replace("${topic}", &message.topic).replace("${timestamp}", &time);
    message.topic = context.topic(&topic, || Ok(topic.clone()))?;
    Ok(TransformOutcome::Kept)
}
