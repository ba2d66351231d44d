//! The connector classes, and their settings.

use std::cell::RefCell;
use std::collections::HashSet;

use super::definition::plugins;
use super::{Definition, WorkerConfig};
use crate::config::{Asked, Problems, Properties};
use crate::connector::Direction;

pub fn all() -> impl Iterator<Item = (&'static str, Direction)> {
    plugins().map(|plugin| (plugin.class, plugin.direction))
}

/// As in Kafka Connect, a class goes by its name without the package too, if no other has that name.
pub fn full_name(name: &str) -> &str {
    let is_short_for = |class: &&str| {
        class.rsplit('.').next().is_some_and(|short| short == name || short.strip_suffix("Connector") == Some(name))
    };
    match all().map(|(class, _)| class).filter(is_short_for).collect::<Vec<_>>()[..] {
        [class] => class,
        _ => name,
    }
}

/// The settings that a config has, given or not, and what is wrong with it. Which exist depends on what is given.
pub fn examine(config: &Properties, worker: &WorkerConfig) -> (Vec<Asked>, Result<Definition, Problems>) {
    let asked = RefCell::default();
    let definition = Definition::read_noting(config, worker, &asked);
    let (mut asked, mut seen) = (asked.into_inner(), HashSet::new());
    asked.retain(|setting| seen.insert(setting.key.clone()));
    (asked, definition)
}
