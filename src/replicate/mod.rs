//! Sets up the replication of a whole database, as one ordinary source and one ordinary sink.

mod configs;
mod ends;
mod request;

use serde::{Deserialize, Serialize};

use crate::config::{Properties, secrets};
use crate::connector::{Connector, Error, ErrorClass, Result};
use crate::kafka::blocking;
use crate::worker::admin::Save;
use crate::worker::{Definition, RequestError, TargetState, Worker};
use ends::Ends;

pub use ends::PlannedTable;
pub use request::Replication;

/// What a replication does, and what keeps it from starting.
#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ReplicationPlan {
    /// The configs of the two connectors, with their secrets masked.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub source: Properties,
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub sink: Properties,
    pub tables: Vec<PlannedTable>,
    pub warnings: Vec<String>,
    /// Nothing is created while there is a problem.
    pub problems: Vec<String>,
    /// Whether both connectors exist now.
    pub is_running: bool,
}

/// Checks both ends and, unless there is a problem or the request is a dry run, creates the connectors that are missing.
pub async fn set_up(worker: &Worker, request: &Replication) -> Result<ReplicationPlan, RequestError> {
    let ends = Ends::open(worker.config(), request)?;
    let name = request.name_for(&ends.source)?;
    let source = configs::source(request, &name, &ends);
    let source_definition = worker.connectors().define(&source).map_err(RequestError::Invalid)?;
    let mut plan = ReplicationPlan::default();

    let survey = ends.survey(&source, &source_definition, worker.config()).await.map_err(refusal)?;
    let existing = |connector: &str| worker.connectors().get(connector).ok().map(|stored| stored.config);
    let (mut sink, is_new) =
        (configs::sink(request, &name, &ends, &survey), existing(&source_definition.name).is_none());
    // Tables may have joined since the sink was made, and its owner may have tuned it.
    if let Some(earlier) = existing(&sink["name"]).filter(|earlier| configs::is_same_sink(earlier, &sink)) {
        sink = earlier;
    }
    plan.problems = survey.problems.clone();
    for config in [&source, &sink] {
        if existing(&config["name"]).is_some_and(|earlier| earlier != *config) {
            plan.problems
                .push(format!("{} exists with another config; choose another name, or delete it", config["name"]));
        }
    }
    if is_new {
        plan.problems.extend(earlier_topics(worker, &name).await?);
        plan.warnings = survey.warnings.clone();
    }
    if is_new
        && survey.has_cascades
        && request.constraints.as_deref() == Some("enforce")
        && request.transactions.is_none()
    {
        plan.problems.push(
            "the target's foreign keys cascade, and a delete that is applied late would take newer rows. Give --transactions true, \
             and keep the source quiet during the first copy, or accept that with --transactions false"
                .to_owned(),
        );
    }
    if !survey.uncaptured_cascades.is_empty() {
        let missed = format!(
            "what a foreign key's cascade changes in {} may not be captured",
            survey.uncaptured_cascades.join(", ")
        );
        if is_new && request.constraints.is_none() {
            plan.problems.push(format!(
                "{missed}. Give --constraints enforce, for a target with the same foreign keys to cascade by itself, or \
                 --constraints suspend, and mend those tables with `rowferry verify --repair`"
            ));
        } else {
            plan.warnings
                .push(format!("{missed}; unless the target cascades too, `rowferry verify --repair` mends that"));
        }
    }
    if survey.problems.is_empty() {
        worker.connectors().define(&sink).map_err(RequestError::Invalid)?;
        let of_each_table = configs::naming_each_table(&sink, &survey);
        let sink_definition = worker.connectors().define(&of_each_table).map_err(RequestError::Invalid)?;
        for (end, definition) in [("the source", &source_definition), ("the target", &sink_definition)] {
            check(worker, end, definition, &mut plan).await.map_err(refusal)?;
        }
    }

    if plan.problems.is_empty() && !request.dry_run {
        // The sink comes first, so that no capture is left with nobody to read it.
        for config in [&sink, &source].into_iter().filter(|config| existing(&config["name"]).is_none()) {
            worker.connector_admin().save(config.clone(), Save::New(TargetState::Running)).await?;
        }
        plan.is_running = true;
    }
    for text in plan.problems.iter_mut().chain(&mut plan.warnings) {
        *text = secrets::scrub(text);
    }
    Ok(ReplicationPlan {
        source: secrets::redact(&source),
        sink: secrets::redact(&sink),
        tables: survey.tables,
        ..plan
    })
}

fn refusal(error: Error) -> RequestError {
    RequestError::BadRequest(secrets::scrub(&error.message))
}

async fn check(worker: &Worker, end: &str, definition: &Definition, plan: &mut ReplicationPlan) -> Result<()> {
    let checked = async {
        let context = worker.inspector().context(definition);
        let warnings = definition.advise(&context).await?;
        let mut problems = definition.missing_rights(worker.config()).await?;
        problems.extend(definition.unpublished(worker.config()).await?.into_iter().map(|one| one.reason));
        if let Connector::Source(source) = &definition.connector
            && let Some(checks) = source.checks()
        {
            // This also fails if another connector has the publishing tables.
            match checks.setup_sql(&context).await {
                Err(error) if problems.is_empty() => return Err(error),
                Ok(statements) if source.reads_log() && !problems.is_empty() && !statements.is_empty() => {
                    problems
                        .push(format!("for this replication, the tables' owner would run: {};", statements.join("; ")));
                }
                _ => {}
            }
        }
        Ok::<_, Error>((warnings, problems))
    };
    let (warnings, problems) = match checked.await {
        Err(error) if error.class() != ErrorClass::Transient => (Vec::new(), vec![error.message]),
        outcome => outcome.map_err(|error| error.context(end))?,
    };
    plan.warnings.extend(warnings);
    for problem in problems.iter().map(|problem| format!("{end}: {problem}")) {
        if !plan.problems.contains(&problem) {
            plan.problems.push(problem);
        }
    }
    Ok(())
}

/// The sink would apply whatever such topics hold, such as the rows of an earlier replication that have been deleted since.
async fn earlier_topics(worker: &Worker, name: &str) -> Result<Option<String>> {
    let (cluster, prefix, of_manifests) = (worker.kafka().clone(), format!("{name}."), format!("{name}-transactions"));
    let first = blocking(move || cluster.topic_names())
        .await?
        .into_iter()
        .filter(|topic| topic.starts_with(&prefix) || *topic == of_manifests)
        .min();
    Ok(first.map(|topic| {
        format!(
            "topics such as {topic} exist already, and the sink would apply them; choose another name, or delete them"
        )
    }))
}
