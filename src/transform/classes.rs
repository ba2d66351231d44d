//! Lists the classes of transform, and reads `transforms` and `predicates` from a config.

use std::collections::HashMap;
use std::sync::Arc;

use super::builtin::{
    cast, confluent, fields, flatten, headers, insert, logical_table, mask, new_record_state, outbox, routers,
    timestamp,
};
use super::chain::TransformStep;
use super::interface::Transform;
use super::predicate::{Predicate, StepCondition};
use super::transforms::Transforms;
use crate::config::{Reader, Settings, nearest, settings};
use crate::connector::Direction;
use crate::record::Side;

const KAFKA: &str = "org.apache.kafka.connect.transforms.";
const CONFLUENT: &str = "io.confluent.connect.transforms.";
const MAX_ALIASES: usize = 100;

type ReadTransform = fn(&mut Reader, &str) -> Option<Arc<dyn Transform>>;

fn read<T: Settings + Transform + 'static>(reader: &mut Reader, prefix: &str) -> Option<Arc<dyn Transform>> {
    Some(Arc::new(T::read_under(reader, &[prefix])?))
}

/// The transforms that have both a `$Key` and a `$Value` class.
const KEY_OR_VALUE_CLASSES: [(&str, &str, ReadTransform); 13] = [
    (KAFKA, "Cast", read::<cast::Cast>),
    (KAFKA, "ExtractField", read::<fields::ExtractField>),
    (KAFKA, "Flatten", read::<flatten::Flatten>),
    (KAFKA, "HeaderFrom", read::<headers::HeaderFrom>),
    (KAFKA, "HoistField", read::<fields::HoistField>),
    (KAFKA, "InsertField", read::<insert::InsertField>),
    (KAFKA, "MaskField", read::<mask::MaskField>),
    (KAFKA, "ReplaceField", |reader, prefix| {
        let old_names = [("blacklist", "exclude"), ("whitelist", "include")];
        reader.with_old_names(prefix, &old_names, |reader| read::<fields::ReplaceField>(reader, prefix))
    }),
    (KAFKA, "SetSchemaMetadata", read::<fields::SetSchemaMetadata>),
    (KAFKA, "TimestampConverter", read::<timestamp::TimestampConverter>),
    (CONFLUENT, "Drop", read::<confluent::DropDatum>),
    (CONFLUENT, "ExtractTopic", read::<confluent::ExtractTopic>),
    (CONFLUENT, "Filter", read::<confluent::ConditionFilter>),
];
const WHOLE_RECORD_CLASSES: [(&str, &str, ReadTransform); 13] = [
    (KAFKA, "DropHeaders", read::<headers::DropHeaders>),
    (KAFKA, "Filter", |_, _| Some(Arc::new(routers::FilterTransform))),
    (KAFKA, "InsertHeader", read::<headers::InsertHeader>),
    (KAFKA, "RegexRouter", read::<routers::RegexRouter>),
    (KAFKA, "TimestampRouter", read::<routers::TimestampRouter>),
    (KAFKA, "ValueToKey", read::<fields::ValueToKey>),
    (CONFLUENT, "ExtractTopic$Header", read::<confluent::TopicFromHeader>),
    (CONFLUENT, "MessageTimestampRouter", read::<confluent::MessageTimestampRouter>),
    (CONFLUENT, "TombstoneHandler", read::<confluent::TombstoneHandler>),
    ("io.debezium.transforms.", "ExtractNewRecordState", read::<new_record_state::ExtractNewRecordState>),
    ("io.debezium.transforms.", "UnwrapFromEnvelope", read::<new_record_state::ExtractNewRecordState>),
    ("io.debezium.transforms.", "ByLogicalTableRouter", read::<logical_table::ByLogicalTableRouter>),
    ("io.debezium.transforms.outbox.", "EventRouter", read::<outbox::EventRouter>),
];

fn classes() -> impl Iterator<Item = (String, Side, ReadTransform)> {
    let sided = KEY_OR_VALUE_CLASSES.into_iter().flat_map(|(package, name, read)| {
        [(format!("{package}{name}$Key"), Side::Key, read), (format!("{package}{name}$Value"), Side::Value, read)]
    });
    sided.chain(
        WHOLE_RECORD_CLASSES.into_iter().map(|(package, name, read)| (format!("{package}{name}"), Side::Value, read)),
    )
}

settings! {
    pub struct TransformSettings {
        /// Aliases of the [transforms](connectors/transforms.md), in their order. Each has its class in `transforms.<alias>.type`.
        "transforms" transforms: Vec<String> = "",
        /// Aliases of the predicates. Each has its class in `predicates.<alias>.type`.
        "predicates" predicates: Vec<String> = "",
    }
}

settings! {
    pub struct ClassSetting {
        /// The class, with or without its package.
        "type" class: String,
    }
}

settings! {
    pub struct StepSettings {
        /// The alias of a predicate. The transform applies only where it holds.
        "predicate" predicate: Option<String> = "",
        /// Whether it applies only where the predicate does not hold.
        "negate" is_negated: bool = "false",
        /// A transform never replaces a null. A sink refuses true.
        "replace.null.with.default" replaces_null: bool = "false",
    }
}

impl Transforms {
    #[cfg(test)]
    pub const DECLARED: &[crate::config::Declaration] = TransformSettings::DECLARED;

    /// Returns the full class name of each transform.
    pub fn classes() -> Vec<String> {
        classes().map(|(name, ..)| name).collect()
    }

    /// Returns the full class name of each predicate.
    pub fn predicate_classes() -> Vec<String> {
        Predicate::NAMES.iter().map(|name| format!("{KAFKA}predicates.{name}")).collect()
    }

    pub fn read(reader: &mut Reader, direction: Direction) -> Option<Self> {
        let TransformSettings { transforms, predicates } = TransformSettings::read(reader)?;
        let read_predicate = |alias: &String| {
            let prefix = format!("predicates.{alias}.");
            let class = read_class(reader, &prefix, &Self::predicate_classes());
            (alias.clone(), class.and_then(|class| Predicate::read(reader, &prefix, class)))
        };
        let known: HashMap<_, _> = predicates.iter().take(MAX_ALIASES).map(read_predicate).collect();
        let steps: Vec<_> =
            transforms.iter().take(MAX_ALIASES).map(|alias| read_step(reader, alias, &known, direction)).collect();
        check_aliases(reader, "transforms", &transforms);
        check_aliases(reader, "predicates", &predicates);
        steps.into_iter().collect::<Option<_>>().map(Self)
    }
}

/// Returns the index of the configured class among `names`. If the class is unknown, the other keys under `prefix` are
/// accepted unread, since nothing can be said about them.
fn read_class(reader: &mut Reader, prefix: &str, names: &[String]) -> Option<usize> {
    let short = |name: &'_ str| name.rsplit('.').next().unwrap_or_default().to_owned();
    let found = ClassSetting::read_under(reader, &[prefix]).and_then(|ClassSetting { class }| {
        let found = names.iter().position(|name| *name == class || short(name) == class);
        if found.is_none() {
            let shorts: Vec<String> = names.iter().map(|name| short(name)).collect();
            let with_side = format!("{}$Value", short(&class));
            let candidates = || shorts.iter().map(String::as_str);
            let remedy =
                match candidates().find(|name| *name == with_side).or_else(|| nearest(&short(&class), candidates())) {
                    Some(name) => format!("did you mean {name:?}?"),
                    None => format!("use {}", shorts.join(", ")),
                };
            reader.refuse(&format!("{prefix}type"), format!("there is no class {class:?}; {remedy}"));
        }
        found
    });
    if found.is_none() {
        reader.take_under(prefix);
    }
    found
}

fn read_step(
    reader: &mut Reader,
    alias: &str,
    predicates: &HashMap<String, Option<Predicate>>,
    direction: Direction,
) -> Option<TransformStep> {
    let prefix = format!("transforms.{alias}.");
    let (_, side, read) = classes().nth(read_class(reader, &prefix, &Transforms::classes())?)?;
    let (settings, transform) = (StepSettings::read_under(reader, &[&prefix]), read(reader, &prefix));
    if direction == Direction::Sink && settings.as_ref().is_some_and(|settings| settings.replaces_null) {
        let reason = "a transform never replaces a null with a default; remove this setting";
        reader.refuse_or_ignore(&format!("{prefix}replace.null.with.default"), reason);
    }
    let mut refuse = |key: &str, problem: &str| reader.refuse(&format!("{prefix}{key}"), problem);
    if let Some((key, problem)) = transform.as_ref().and_then(|transform| transform.setting_problem(direction)) {
        refuse(key, &problem);
    }
    let StepSettings { predicate, is_negated, .. } = settings?;
    let condition = match predicate.as_ref().map(|name| predicates.get(name)) {
        Some(Some(predicate)) => Some(StepCondition { predicate: predicate.clone()?, is_negated }),
        Some(None) => {
            refuse("predicate", "this is not one of the aliases in predicates; list it there");
            None
        }
        None if is_negated => {
            refuse("negate", "there is no predicate to negate; name one");
            None
        }
        None => None,
    };
    Some(TransformStep { alias: alias.to_owned(), transform: transform?, side, condition })
}

fn check_aliases(reader: &mut Reader, setting: &str, aliases: &[String]) {
    if aliases.len() > MAX_ALIASES {
        reader.take_under(&format!("{setting}."));
        return reader.refuse(setting, format!("this may list at most {MAX_ALIASES}"));
    }
    if let Some((_, twice)) = aliases.iter().enumerate().find(|(place, alias)| aliases[..*place].contains(alias)) {
        reader.refuse(setting, format!("{twice:?} stands twice; give each an alias of its own"));
    }
    for key in reader.keys() {
        let Some(rest) = key.strip_prefix(setting).and_then(|rest| rest.strip_prefix('.')) else { continue };
        if !aliases.iter().any(|alias| rest.strip_prefix(alias.as_str()).is_some_and(|rest| rest.starts_with('.'))) {
            reader.refuse_or_ignore(
                key,
                &format!("its alias is not in {setting}, so it would do nothing; list it there, or remove it"),
            );
        }
    }
}
