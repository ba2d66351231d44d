//! Confluent's transforms, as their documentation describes them.

use super::routers::route_by_time;
use crate::config::{Parse, choice, settings};
use crate::connector::{Direction, Error, Fault, Result};
use crate::log_target;
use crate::record::{Header, Value, java_text};
use crate::transform::context::TransformContext;
use crate::transform::interface::{SettingProblem, Transform, TransformOutcome};
use crate::transform::message::{Datum, Message};
use crate::transform::syntax::date_format::DateFormat;
use crate::transform::syntax::json_path::JsonPath;

choice! {
    pub enum Verdict {
        Include = "include",
        Exclude = "exclude",
    }
}

choice! {
    pub enum IfMissing {
        Fail = "fail",
        Include = "include",
        Exclude = "exclude",
    }
}

settings! {
    pub struct ConditionFilter {
        /// A JSON path, such as `$[?(@.total > 10)]`. A record matches if it finds anything.
        "filter.condition" condition: JsonPath,
        /// Whether to `include` or to `exclude` the records that match.
        "filter.type" verdict: Verdict,
        /// For a record that is null or lacks one of the fields: `fail`, `include` or `exclude`.
        "missing.or.null.behavior" if_missing: IfMissing = "fail",
    }
}

impl Transform for ConditionFilter {
    fn apply(&self, message: &mut Message, context: &mut TransformContext) -> Result<TransformOutcome> {
        let is_kept = match (self.condition.find(&context.datum(message).value), self.if_missing) {
            (Some(found), _) => found.is_empty() == (self.verdict == Verdict::Exclude),
            (None, IfMissing::Fail) => {
                return Err(Fault::BadValue
                    .error("the record is null or lacks a field of the condition; set missing.or.null.behavior"));
            }
            (None, chosen) => chosen == IfMissing::Include,
        };
        Ok(if is_kept { TransformOutcome::Kept } else { TransformOutcome::Dropped })
    }
}

choice! {
    pub enum SchemaBehavior {
        Nullify = "nullify",
        Retain = "retain",
        Validate = "validate",
        ForceOptional = "force_optional",
    }
}

settings! {
    pub struct DropDatum {
        /// A null is written without a schema, so only `validate` differs: it fails unless the key or the value is optional.
        "schema.behavior" behavior: SchemaBehavior = "nullify",
    }
}

impl Transform for DropDatum {
    fn apply(&self, message: &mut Message, context: &mut TransformContext) -> Result<TransformOutcome> {
        let Datum { value, outline } = std::mem::take(context.datum(message));
        if self.behavior == SchemaBehavior::Validate && !value.is_null() && !outline.root_of(&value).optional {
            return Err(Error::setup("the schema is not optional; choose another schema.behavior"));
        }
        Ok(TransformOutcome::Kept)
    }
}

choice! {
    pub enum FieldFormat {
        Plain = "PLAIN",
        JsonPath = "JSON_PATH",
    }
}

/// A field's name, and that name as a path, so that no record pays for reading it. `field.format` chooses between them.
#[derive(Clone, Debug)]
pub struct TopicField {
    name: String,
    path: Result<JsonPath, String>,
}

impl Parse for TopicField {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self { name: text.to_owned(), path: JsonPath::parse(text) })
    }
}

settings! {
    pub struct ExtractTopic {
        /// The field that has the topic's name. By default, the whole key or value.
        "field" field: Option<TopicField> = "",
        /// With `JSON_PATH`, the field is given as a path.
        "field.format" format: FieldFormat = "PLAIN",
        /// Whether a record without that name keeps its topic, and does not fail.
        "skip.missing.or.null" skips: bool = "false",
    }
}

impl Transform for ExtractTopic {
    fn apply(&self, message: &mut Message, context: &mut TransformContext) -> Result<TransformOutcome> {
        let whole = &context.datum(message).value;
        let found = match (&self.field, self.format) {
            (None, _) => Some(whole),
            (Some(field), FieldFormat::Plain) => whole.member(&field.name),
            (Some(field), FieldFormat::JsonPath) => {
                field.path.as_ref().map_err(Error::setup)?.find(whole).and_then(|found| found.first().copied())
            }
        };
        let is_name = |value: &&Value| !matches!(value, Value::Null | Value::Row(_) | Value::Map(_) | Value::Array(_));
        let name = found.map(Value::plain).filter(is_name).map(|name| java_text(name).into_owned());
        route_to(message, context, name, self.skips)
    }

    fn setting_problem(&self, _: Direction) -> Option<SettingProblem> {
        let field = self.field.as_ref().filter(|_| self.format == FieldFormat::JsonPath)?;
        field.path.as_ref().err().map(|problem| ("field", problem.clone()))
    }
}

settings! {
    pub struct TopicFromHeader {
        /// The header that has the topic's name.
        "field" header: String,
        /// Whether a record without that header keeps its topic, and does not fail.
        "skip.missing.or.null" skips: bool = "false",
    }
}

impl Transform for TopicFromHeader {
    fn apply(&self, message: &mut Message, context: &mut TransformContext) -> Result<TransformOutcome> {
        let name = Header::last(&message.headers, &self.header).map(|name| String::from_utf8_lossy(name).into_owned());
        route_to(message, context, name, self.skips)
    }
}

fn route_to(
    message: &mut Message,
    context: &mut TransformContext,
    name: Option<String>,
    skips: bool,
) -> Result<TransformOutcome> {
    match name.filter(|name| !name.is_empty()) {
        Some(name) => message.topic = context.topic(&name, || Ok(name.clone()))?,
        None if skips => {}
        None => {
            return Err(Fault::BadValue.error("the record has no name for its topic; set skip.missing.or.null=true"));
        }
    }
    Ok(TransformOutcome::Kept)
}

settings! {
    pub struct MessageTimestampRouter {
        /// The new name, with `${topic}` and `${timestamp}`.
        "topic.format" template: String = "${topic}-${timestamp}",
        /// Fields of the value, of which the first that is not null has the time.
        "message.timestamp.keys" fields: Vec<String>,
        /// How a time that is text is read. Without it, a time is a number of milliseconds.
        "message.timestamp.format" given_format: Option<DateFormat> = "",
        /// How the time is written, in UTC.
        "topic.timestamp.format" format: DateFormat = "yyyy.MM.dd",
    }
}

impl Transform for MessageTimestampRouter {
    fn apply(&self, message: &mut Message, context: &mut TransformContext) -> Result<TransformOutcome> {
        let mut given = self.fields.iter().filter_map(|name| message.value.value.member(name)).map(Value::plain);
        let micros = given.find(|time| !time.is_null()).and_then(|time| match (time, &self.given_format) {
            (Value::Text(text), Some(format)) => format.read(text),
            (Value::Text(_) | Value::Int(_), _) => time.as_whole_number()?.checked_mul(1000),
            _ => time.as_micros(),
        });
        route_by_time(message, context, &self.template, &self.format, micros)
    }
}

choice! {
    pub enum TombstoneBehavior {
        Warn = "warn",
        Ignore = "ignore",
        Fail = "fail",
    }
}

settings! {
    pub struct TombstoneHandler {
        /// `ignore` drops a tombstone, `warn` also logs that, and `fail` makes it an error.
        "behavior" behavior: TombstoneBehavior = "warn",
    }
}

impl Transform for TombstoneHandler {
    fn apply(&self, message: &mut Message, _: &mut TransformContext) -> Result<TransformOutcome> {
        match self.behavior {
            _ if !message.value.value.is_null() => return Ok(TransformOutcome::Kept),
            TombstoneBehavior::Fail => {
                return Err(Fault::BadValue.error("the record is a tombstone; choose another behavior"));
            }
            TombstoneBehavior::Warn => {
                tracing::warn!(target: log_target::TRANSFORM_CONFLUENT, topic = ?message.topic, offset = message.offset, "dropped a tombstone");
            }
            TombstoneBehavior::Ignore => {}
        }
        Ok(TransformOutcome::Dropped)
    }
}
