//! Compatibility levels: which earlier versions a new schema must agree with, and in which direction.

use serde::{Deserialize, Serialize};

use super::resolution::obstacle;
use super::{Candidate, Catalog, Refusal, Version};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Level {
    /// The default, because a source must go on publishing when a column changes its type.
    #[default]
    None,
    Backward,
    BackwardTransitive,
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
}

impl Level {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }

    pub fn earlier_versions(self, catalog: &Catalog, subject: &str) -> Vec<Version> {
        let is_transitive = matches!(self, Self::BackwardTransitive | Self::ForwardTransitive | Self::FullTransitive);
        let newest_first = catalog.versions(subject, false).unwrap_or_default().into_iter().rev();
        newest_first.take(if is_transitive { usize::MAX } else { 1 }).collect()
    }

    /// Why the schema cannot follow these versions. Nothing means that it can.
    pub fn objections(
        self,
        catalog: &Catalog,
        candidate: &Candidate,
        earlier: &[Version],
    ) -> Result<Vec<String>, Refusal> {
        let (reads_old, is_read_by_old) = match self {
            Self::None => return Ok(Vec::new()),
            Self::Backward | Self::BackwardTransitive => (true, false),
            Self::Forward | Self::ForwardTransitive => (false, true),
            Self::Full | Self::FullTransitive => (true, true),
        };
        let (new, mut objections) = (catalog.resolve(candidate)?, Vec::new());
        for version in earlier {
            let (old, number) = (catalog.text_of(catalog.schema_of(*version)), version.number);
            if reads_old && let Some(reason) = obstacle(&new, &old) {
                objections.push(format!("it cannot read data of version {number}: {reason}"));
            }
            if is_read_by_old && let Some(reason) = obstacle(&old, &new) {
                objections.push(format!("version {number} cannot read its data: {reason}"));
            }
        }
        Ok(objections)
    }
}
