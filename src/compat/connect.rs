//! Properties that Kafka Connect itself reads from any connector's config.

use super::rules::{self, RETRIED, Rule, Rules};
use crate::config::Reader;
use crate::connector::Direction;

const ANY: Rules = &[
    ("errors.retry.timeout errors.retry.delay.max.ms", RETRIED),
    ("tasks.max.enforce", Rule::Moot("a connector never has more tasks than tasks.max")),
    ("config.action.reload", Rule::Moot("a provider's values are read whenever the connector's config is")),
    (
        "connector.plugin.version key.converter.plugin.version value.converter.plugin.version header.converter.plugin.version",
        Rule::Moot("there is one version of each class"),
    ),
];

const SOURCE: Rules = &[
    (
        "exactly.once.support",
        Rule::Only(&["requested", "required"], "use requested or required; a source here is always exactly once"),
    ),
    ("transaction.boundary", Rule::Only(&["poll"], "each batch is one transaction; remove it")),
    ("offsets.storage.topic", Rule::Only(&[], "offsets are kept in the worker's topic; remove it")),
    ("errors.tolerance", Rule::Only(&["none", "all"], "use none or all")),
    (
        "errors.log.enable errors.log.include.messages",
        Rule::Moot("a source's errors are always logged, and shown in its status"),
    ),
];

pub fn take_runtime_settings(reader: &mut Reader, direction: Direction) {
    rules::apply(reader, ANY);
    if direction == Direction::Source {
        rules::apply(reader, SOURCE);
        if reader.take("errors.tolerance").is_some_and(|value| value.eq_ignore_ascii_case("all")) {
            reader.warn("errors.tolerance is ignored: a source never drops a row that it cannot publish".to_owned());
        }
    }
}
