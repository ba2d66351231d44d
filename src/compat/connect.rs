//! Accepts or refuses the properties that Kafka Connect itself reads from any connector's config.

use super::rules::{self, PropertyRule, PropertyRules, RETRIED};
use crate::config::Reader;
use crate::connector::Direction;
use crate::sql::may_protect;

const ANY: PropertyRules = &[
    ("errors.retry.timeout errors.retry.delay.max.ms", RETRIED),
    ("tasks.max.enforce", PropertyRule::Ignored("a connector never has more tasks than tasks.max")),
    ("config.action.reload", PropertyRule::Ignored("a provider's values are read whenever the connector's config is")),
    (
        "connector.plugin.version key.converter.plugin.version value.converter.plugin.version header.converter.plugin.version",
        PropertyRule::Ignored("there is one version of each class"),
    ),
];

const SOURCE: PropertyRules = &[
    (
        "exactly.once.support",
        PropertyRule::Only(
            &["requested", "required"],
            "use requested or required; a source here is always exactly once",
        ),
    ),
    ("transaction.boundary", PropertyRule::Only(&["poll"], "each batch is one transaction; remove it")),
    ("offsets.storage.topic", PropertyRule::Only(&[], "offsets are kept in the worker's topic; remove it")),
    ("errors.tolerance", PropertyRule::Only(&["none", "all"], "use none or all")),
    (
        "errors.log.enable errors.log.include.messages",
        PropertyRule::Ignored("a source's errors are always logged, and shown in its status"),
    ),
];

pub fn take_runtime_settings(reader: &mut Reader, direction: Direction) {
    // They would choose the partitions and the retention of some topics.
    reader.refuse_unsupported(&["topic.creation.*.include"]);
    rules::apply(reader, ANY);
    if direction == Direction::Source {
        rules::apply(reader, SOURCE);
        if reader.take("errors.tolerance").is_some_and(|value| value.eq_ignore_ascii_case("all")) {
            reader.warn("errors.tolerance is ignored: a source never drops a row that it cannot publish".to_owned());
        }
    }
}

/// Whether Debezium would give a key that we do not know to its driver, where it may matter.
pub fn must_be_known(key: &str) -> bool {
    const CHANGING: [&str; 4] =
        ["database.options", "hibernate.connection.", "hibernate.jdbc.time_zone", "hibernate.default_"];
    key.strip_prefix("database.").is_some_and(may_protect) || CHANGING.iter().any(|start| key.starts_with(start))
}
