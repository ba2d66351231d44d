//! Finds out which of the group's connectors drains each capture.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::databases::{self, KnownDatabase, connection_settings};
use super::listing::{CaptureList, CaptureStatus};
use super::survey::{MAX_DATABASES_AT_ONCE, MAX_STEP_TIME, Survey, Surveyed, within};
use crate::config::{Properties, secrets};
use crate::connector::{Error, Result};
use crate::kafka::Entry;
use crate::source::CAPTURE_ENTRY;
use crate::worker::resources::Resources;
use crate::worker::store::configs::StoredConnector;
use crate::worker::store::source_entries;

/// A survey, with the configs that it was judged by.
pub struct JudgedSurvey {
    pub survey: Survey,
    connectors: Vec<StoredConnector>,
    remembered: Vec<Entry<Properties>>,
}

/// Surveys the captures in every database that the worker knows, and judges them by the stored connectors.
#[derive(Clone)]
pub struct CaptureSurveyor {
    resources: Arc<Resources>,
}

impl CaptureSurveyor {
    pub(in crate::worker) fn new(resources: Arc<Resources>) -> Self {
        Self { resources }
    }

    /// Lists the captures that no connector drains, and forgets the remembered databases that have none left.
    pub async fn find_undrained(&self) -> Result<CaptureList> {
        self.resources.configs.catch_up().await?;
        let JudgedSurvey { mut survey, connectors, remembered } = self.survey_captures().await?;
        survey.captures.retain(|one| one.listed.status.is_undrained());
        for record in &remembered {
            // A database is remembered just before its source is deleted, and until then its captures count as drained.
            let is_in_use =
                connectors.iter().any(|stored| connection_settings(&stored.config).as_ref() == Some(&record.value));
            let Ok(known) = KnownDatabase::open(&record.value, &self.resources.config) else { continue };
            let is_there =
                |one: &Surveyed| one.seen_through.iter().any(|index| survey.databases[*index].has_login_of(&known));
            let has_leftovers =
                survey.captures.iter().any(|one| one.listed.status != CaptureStatus::Unread && is_there(one));
            let is_in_doubt = survey.problems.iter().any(|problem| problem.database == known.database.address());
            if !is_in_use && !has_leftovers && !is_in_doubt {
                self.resources.configs.forget_database(record).await?;
            }
        }
        Ok(survey.into_list().await)
    }

    pub async fn survey_captures(&self) -> Result<JudgedSurvey> {
        let (connectors, remembered) = (self.resources.configs.all()?, self.resources.configs.remembered_databases()?);
        let (known, problems) = databases::all_known(&self.resources.config, &connectors, &remembered);
        let [configs, ..] = &self.resources.internal_topics.logs;
        let mut survey = Survey::take(known, &source_entries::of_all_connectors(configs, CAPTURE_ENTRY)).await;
        survey.problems.extend(problems);
        // A connector that was created meanwhile may own a capture that has just been read.
        let current = self.resources.configs.all()?;
        let readers = self.resources.readers(&current);
        for Surveyed { listed, .. } in &mut survey.captures {
            listed.connector = listed.owner.as_deref().and_then(|owner| readers.connector_of(owner)).map(str::to_owned);
        }
        let owners: BTreeSet<&String> = survey.captures.iter().flat_map(|one| &one.listed.connector).collect();
        let mut questions = Vec::new();
        for stored in current.iter().filter(|stored| owners.contains(&stored.name)) {
            questions.push(async move { (stored.name.clone(), self.drained_by(stored).await) });
        }
        let drained: HashMap<_, _> = stream::iter(questions).buffered(MAX_DATABASES_AT_ONCE).collect().await;
        for Surveyed { found, listed, .. } in &mut survey.captures {
            let Some(name) = &listed.connector else { continue };
            (listed.status, listed.reason) = match drained.get(name) {
                None => (CaptureStatus::OwnerDeleted, format!("its connector {name} was deleted")),
                Some(Ok(identities)) if identities.contains(found.identity()) => {
                    (CaptureStatus::Drained, format!("{name} drains it"))
                }
                Some(Ok(_)) => (
                    CaptureStatus::NotSelected,
                    format!(
                        "{name} no longer lists its table, now uses another database, publishing table or slot, or is changing its capture.method"
                    ),
                ),
                Some(Err(error)) => {
                    (CaptureStatus::Drained, secrets::scrub(&format!("{name} is taken to drain it, but {error}")))
                }
            };
        }
        Ok(JudgedSurvey { survey, connectors, remembered })
    }

    async fn drained_by(&self, stored: &StoredConnector) -> Result<Vec<String>> {
        let definition =
            self.resources.definition(stored).map_err(|problems| Error::setup(format!("its {problems}")))?;
        match definition.connector.captures() {
            Some(captures) => {
                let context = self.resources.context_without_task(&definition);
                within(MAX_STEP_TIME, captures.drained_captures(&context)).await
            }
            None => Ok(Vec::new()),
        }
    }
}
