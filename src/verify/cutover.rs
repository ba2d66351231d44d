//! Makes a target ready for the application: waits for the last changes, verifies, and advances the counters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::in_flight_changes::{partitions, wait_until_consumed, wait_until_published};
use super::report::{CutoverVerdict, VerifyEvent};
use super::table_pair::TablePair;
use super::verifier::{Verification, Verifier};
use crate::config::secrets;
use crate::connector::{CounterOutcome, Error, Result, SourceTable};
use crate::failpoint;
use crate::outage;
use crate::worker::{RequestError, Worker};

const BACKFILL_POLL: Duration = Duration::from_millis(500);
const MAX_QUIET_MS: u64 = 3_600_000;

/// A request to make a sink's target ready for the application.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CutoverRequest {
    pub sink: String,
    /// For how long the source must have no change before the verification starts. By default, 5 seconds.
    pub quiet_ms: Option<u64>,
    /// Whether to go on although the source is still written, hides columns, or has counters that cannot be read.
    #[serde(default)]
    pub force: bool,
}

/// For each of the sink's topics, the sum of its partitions' end offsets.
type TopicEnds = BTreeMap<String, i64>;

/// One cutover. It changes no row, and moves counters only forward, so it can be repeated.
pub struct Cutover {
    verifier: Verifier,
    request: CutoverRequest,
    verdict: CutoverVerdict,
}

impl Cutover {
    /// Checks the request, and starts the work. It goes on for as long as its events are read.
    pub async fn start(
        worker: Arc<Worker>,
        source: &str,
        request: CutoverRequest,
    ) -> Result<mpsc::Receiver<VerifyEvent>, RequestError> {
        if request.quiet_ms > Some(MAX_QUIET_MS) {
            return Err(RequestError::BadRequest("the quiet time may be at most an hour".to_owned()));
        }
        let verification = Verification { sink: request.sink.clone(), tables: Vec::new(), repair: false };
        let (verifier, received) = Verifier::open(worker, source, &verification).await?;
        verifier.choose_tables(&[]).await?;
        let mut cutover = Self { verifier, request, verdict: CutoverVerdict::default() };
        cutover.check_running().map_err(|error| RequestError::Conflict(error.message))?;
        tokio::spawn(async move {
            let outcome = cutover.run().await;
            cutover.verifier.end(outcome).await;
        });
        Ok(received)
    }

    /// Returns whether the tables were compared, and agree.
    async fn run(&mut self) -> Result<bool> {
        self.step("Waiting for the changes that are on their way").await?;
        self.wait_for_backfills().await?;
        let ends = failpoint::around("cutover.drain", self.drain()).await?;
        self.step("Watching whether the source is still written").await?;
        tokio::time::sleep(Duration::from_millis(self.request.quiet_ms.unwrap_or(5000))).await;
        let mut agrees = false;
        if self.request.force || self.check_quiet_since(&ends).await? {
            self.step("Verifying").await?;
            self.mirror_tables().await?;
            agrees = self.verifier.check_all(self.tables().await?).await?;
            if agrees {
                self.check_dead_letters().await?;
                self.step("Setting sequences and counters").await?;
                self.advance_counters().await?;
            } else {
                let problem = "the tables differ, or could not all be compared; `rowferry verify --repair` mends rows that differ";
                self.verdict.problems.push(problem.to_owned());
            }
            self.check_quiet_since(&ends).await?;
        }
        self.verdict.is_safe = self.verdict.problems.is_empty();
        self.verifier.context.emit(VerifyEvent::Verdict(std::mem::take(&mut self.verdict))).await?;
        Ok(agrees)
    }

    async fn step(&self, text: &str) -> Result<()> {
        self.verifier.context.emit(VerifyEvent::Step { text: text.to_owned() }).await
    }

    fn check_running(&self) -> Result<()> {
        let context = &self.verifier.context;
        let mut halted = [&context.source, &context.sink]
            .into_iter()
            .filter_map(|connector| context.worker.connectors().why_halted(&connector.name));
        halted
            .next()
            .map_or(Ok(()), |reason| Err(Error::setup(format!("a cutover needs both connectors, but {reason}"))))
    }

    /// Lists the tables anew, since a table can be opened only once.
    async fn tables(&self) -> Result<Vec<(Box<dyn SourceTable>, bool)>> {
        outage::outlast(|| async { self.verifier.choose_tables(&[]).await.map_err(failure_of) }).await
    }

    async fn wait_for_backfills(&self) -> Result<()> {
        while self.tables().await?.iter().any(|(table, _)| table.is_backfilling()) {
            self.verifier.context.check_wanted()?;
            self.check_running()?;
            tokio::time::sleep(BACKFILL_POLL).await;
        }
        Ok(())
    }

    /// Waits until the sink is done with every change that has committed by now.
    async fn drain(&self) -> Result<TopicEnds> {
        let context = &self.verifier.context;
        for (table, _) in self.tables().await? {
            let name = table.name();
            let mut rows = table.open().await.map_err(|error| error.context(format_args!("cannot verify {name}")))?;
            wait_until_published(context, &mut *rows).await?;
        }
        wait_until_consumed(context, None).await?;
        // A transaction's marker may be written after its commit has returned, but before a sink can read its records.
        let mut ends = TopicEnds::new();
        for partition in partitions(context, None).await? {
            *ends.entry(partition.topic).or_default() += partition.end_offset;
        }
        Ok(ends)
    }

    /// Returns whether no change has come since the topics had these ends, and otherwise notes that.
    async fn check_quiet_since(&mut self, before: &TopicEnds) -> Result<bool> {
        let mut now = self.drain().await?;
        now.retain(|topic, end| *end != before.get(topic).copied().unwrap_or(0));
        let Some(topic) = now.keys().next() else { return Ok(true) };
        let others = if now.len() > 1 { format!(" and {} more", now.len() - 1) } else { String::new() };
        let written = format!("the source is still written: changes have reached the topic {topic}{others}");
        if self.request.force {
            self.verdict.warnings.push(format!("{written}, and may have used numbers that the target gives again"));
        } else {
            self.verdict.problems.push(format!("{written}. Stop the application, or add --force"));
        }
        Ok(false)
    }

    async fn mirror_tables(&mut self) -> Result<()> {
        let context = self.verifier.context.clone();
        let Some(reader) = context.sink_connector.read_back() else { return Ok(()) };
        let mut dry_run =
            context.worker.inspector().dry_run(&context.source, &context.sink, &*context.sink_connector)?;
        for (table, _) in self.tables().await? {
            // The verification says why a table has no sample.
            let Some(blank) = table.blank().filter(|_| table.topic().is_some()) else { continue };
            let Ok(Some(sample)) = dry_run.carry(blank).await else { continue };
            if let Err(error) = reader.mirror(sample).await {
                let reason = secrets::scrub(&error.message);
                self.object(format!("the target of {} may refuse rows that the source takes: {reason}", table.name()));
            }
        }
        Ok(())
    }

    /// A dead letter that is replayed after the switch would overwrite what the application has written.
    async fn check_dead_letters(&mut self) -> Result<()> {
        let (context, sink) = (&self.verifier.context, &self.request.sink);
        let mut dead_letters = context.worker.dead_letters().open(sink).await.map_err(failure_of)?;
        let open: u64 = dead_letters.count_open().await?.values().sum();
        if open > 0 {
            self.verdict.problems.push(format!("{sink} has {open} open dead letters; replay or discard them"));
        }
        Ok(())
    }

    /// Notes what makes the switch unsafe, unless the operator has accepted it.
    fn object(&mut self, objection: String) {
        let (list, text) = match self.request.force {
            true => (&mut self.verdict.warnings, objection),
            false => (&mut self.verdict.problems, format!("{objection}. Add --force to accept that")),
        };
        if !list.contains(&text) {
            list.push(text);
        }
    }

    async fn advance_counters(&mut self) -> Result<()> {
        let (context, mut outcomes) = (self.verifier.context.clone(), BTreeMap::<String, CounterOutcome>::new());
        for connector in [&context.source, &context.sink].into_iter().filter(|one| !one.transforms.is_empty()) {
            self.verdict.warnings.push(format!("{} has transforms, which may change the rows", connector.name));
        }
        for (table, shares_topic) in self.tables().await? {
            let name = table.name();
            let mut pair = TablePair::open(&context, table, shares_topic).await?;
            if pair.source.withholds_data() {
                self.object(format!("the target lacks the values of {name} that the source masks or leaves out"));
            }
            self.verdict.warnings.extend(missing_triggers(&name, &mut pair).await?);
            let of_source = pair.source.counters().await?.unwrap_or_else(|| {
                self.object("the source's counters cannot be read; see that the target has each of them".to_owned());
                Vec::new()
            });
            context.check_wanted()?;
            // A sequence can come with several tables. Its last number is the highest, but no problem may be forgotten.
            for outcome in pair.target.advance_counters(&of_source).await? {
                if outcomes.get(&outcome.name).is_none_or(|earlier| earlier.problem.is_none()) {
                    outcomes.insert(outcome.name.clone(), outcome);
                }
            }
        }
        for (name, mut outcome) in outcomes {
            outcome.problem = outcome.problem.map(|problem| secrets::scrub(&problem));
            self.verdict.problems.extend(outcome.problem.iter().map(|problem| format!("{name}: {problem}")));
            self.verdict.warnings.extend(outcome.warning.iter().map(|warning| format!("{name}: {warning}")));
            context.emit(VerifyEvent::Counter(outcome)).await?;
        }
        Ok(())
    }
}

/// Returns a warning if the source's table has triggers whose names its target lacks, since the application may rely on them.
async fn missing_triggers(table: &str, pair: &mut TablePair) -> Result<Option<String>> {
    let (mut missing, present) =
        (BTreeSet::from_iter(pair.source.trigger_names().await?), pair.target.trigger_names().await?);
    missing.retain(|name| !present.iter().any(|other| other.eq_ignore_ascii_case(name)));
    let names = Vec::from_iter(missing).join(", ");
    Ok((!names.is_empty())
        .then(|| format!("the target of {table} lacks the triggers {names}; create those that the application needs")))
}

/// The answer's status has been sent by now, so a refusal becomes the error of the last event.
fn failure_of(refusal: RequestError) -> Error {
    match refusal {
        RequestError::Failed(error) => error,
        RequestError::BadRequest(reason) | RequestError::Conflict(reason) | RequestError::Overtaken(reason) => {
            Error::setup(reason)
        }
        RequestError::Invalid(problems) => Error::setup(problems.to_string()),
        RequestError::Exists | RequestError::NotFound => Error::setup("a connector was deleted meanwhile"),
    }
}
