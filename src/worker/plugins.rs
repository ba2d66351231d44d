//! The connector classes, and their settings.

use std::cell::RefCell;
use std::collections::HashSet;

use super::definition::PLUGINS;
use super::{Definition, WorkerConfig};
use crate::config::{Asked, Problems, Properties};
use crate::connector::Direction;

pub fn all() -> impl Iterator<Item = (&'static str, Direction)> {
    PLUGINS.into_iter().map(|plugin| (plugin.class, plugin.direction))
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
pub fn examine(config: &Properties, worker: &WorkerConfig) -> (Vec<Asked>, Problems) {
    let asked = RefCell::default();
    let problems = Definition::read_noting(config, worker, &asked).err().unwrap_or(Problems(Vec::new()));
    let (mut asked, mut seen) = (asked.into_inner(), HashSet::new());
    asked.retain(|setting| seen.insert(setting.key.clone()));
    (asked, problems)
}
