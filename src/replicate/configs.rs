//! Writes the configs of a replication's two connectors.

use super::ends::{Ends, Survey};
use super::request::Replication;
use crate::config::Properties;
use crate::sink::table_of_topic;
use crate::sql::TableRef;

const MAPPING: &str = "topics.to.tables.mapping";

fn start(name: String, class: &str, connection: &Properties) -> Properties {
    let mut config = Properties::from([("name".to_owned(), name), ("connector.class".to_owned(), class.to_owned())]);
    config.extend(connection.clone());
    config
}

/// Adds those of the settings that have a value.
fn add<const N: usize>(mut config: Properties, settings: [(&str, String); N]) -> Properties {
    let given = settings.into_iter().filter(|(_, value)| !value.is_empty());
    config.extend(given.map(|(key, value)| (key.to_owned(), value)));
    config
}

fn flag(is_on: bool) -> String {
    if is_on { "true" } else { "" }.to_owned()
}

/// Returns the settings that both connectors need to keep transactions whole, with no values if they are not to.
fn of_transactions(request: &Replication, name: &str, ends: &Ends) -> [(&'static str, String); 2] {
    // The first copy goes table by table, and enforced foreign keys need its rows to be retried.
    let by_default = ends.source.dialect.has_snapshots() && request.constraints.as_deref() != Some("enforce");
    let values =
        request.transactions.unwrap_or(by_default).then(|| ("true".to_owned(), format!("{name}-transactions")));
    let (is_on, topic) = values.unwrap_or_default();
    [("transactions", is_on), ("transactions.topic", topic)]
}

pub fn source(request: &Replication, name: &str, ends: &Ends) -> Properties {
    let tables = match &request.tables[..] {
        [] if ends.source_has_schemas() => "%.%".to_owned(),
        [] => "%".to_owned(),
        listed => listed.join(","),
    };
    add(
        add(
            start(format!("{name}-out"), crate::source::PLUGIN.class, &ends.source_setting),
            of_transactions(request, name, ends),
        ),
        [
            ("tables", tables),
            ("tables.exclude", request.exclude.join(",")),
            ("capture.method", request.capture.clone().unwrap_or_default()),
            ("schema.mirror", flag(ends.can_mirror())),
            ("topic", format!("{name}.${{schema}}.${{table}}")),
        ],
    )
}

pub fn sink(request: &Replication, name: &str, ends: &Ends, survey: &Survey) -> Properties {
    let format = if ends.keeps_schemas() { r#""${source.schema}"."${source.table}""# } else { r#""${source.table}""# };
    // A topic cannot hold every character of a table's name.
    let exceptions =
        survey.targets.iter().filter(|(topic, table)| table_of_topic(format, topic).as_ref() != Some(*table));
    let mapping = Vec::from_iter(exceptions.map(|(topic, table)| format!("{topic}:{}", quoted(table))));
    let constraints = request.constraints.as_deref().or(survey.has_constraints.then_some("suspend"));
    add(
        add(
            start(format!("{name}-in"), crate::sink::PLUGIN.class, &ends.target_setting),
            of_transactions(request, name, ends),
        ),
        [
            ("topics.regex", format!("{name}\\..+")),
            ("table.name.format", format.to_owned()),
            (MAPPING, mapping.join(",")),
            ("auto.create", "true".to_owned()),
            ("auto.evolve", "true".to_owned()),
            ("schema.mirror", flag(ends.can_mirror())),
            ("schema.mirror.drop.columns", flag(request.drop_columns)),
            ("target.constraints", constraints.unwrap_or_default().to_owned()),
        ],
    )
}

fn quoted(table: &TableRef) -> String {
    let parts = table.schema.iter().chain([&table.name]);
    Vec::from_iter(parts.map(|part| format!("\"{}\"", part.text.replace('"', "\"\"")))).join(".")
}

/// Whether two sinks carry the same topics to the same database.
pub fn is_same_sink(one: &Properties, other: &Properties) -> bool {
    ["connection.url", "connection.name", "topics.regex"].iter().all(|key| one.get(*key) == other.get(*key))
}

/// Returns the sink's config with a list of topics in place of its pattern, since only listed tables can be checked. The
/// right to alter them is not asked for, as it is needed only once the source gains a column.
pub fn naming_each_table(sink: &Properties, survey: &Survey) -> Properties {
    let mut config = sink.clone();
    config.retain(|key, _| key != "topics.regex" && key != "auto.evolve" && !key.starts_with("schema.mirror"));
    add(config, [("topics", Vec::from_iter(survey.targets.keys().cloned()).join(","))])
}
