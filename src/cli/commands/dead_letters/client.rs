//! The requests that are made about one sink's dead letters.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::options::{DeadLetterChoice, FilterOptions, ReplayOptions, SinkArguments};
use super::render;
use crate::cli::client::ApiClient;
use crate::cli::failure::Failure;
use crate::cli::output::{printable, say, table};
use crate::connector::{ActionOutcome, CauseGroup, DeadLetter, DeadLetterDetail, DeadLetterState};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Serialize)]
struct ActionRequest<'a> {
    #[serde(flatten)]
    choice: &'a DeadLetterChoice,
    #[serde(flatten)]
    options: &'a ReplayOptions,
    after: i64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ListReply {
    causes: Vec<CauseGroup>,
    #[serde(rename = "letters")]
    dead_letters: Vec<DeadLetter>,
    next: Option<i64>,
}

/// Asks a worker about one sink's dead letters, and prints the replies.
pub(super) struct DeadLetterClient {
    client: ApiClient,
    name: String,
    json: bool,
}

impl DeadLetterClient {
    pub(super) fn of(sink: SinkArguments) -> Result<Self, Failure> {
        Ok(Self { client: ApiClient::connect(sink.asking.worker)?, name: sink.name, json: sink.asking.json })
    }

    fn path<'a>(&'a self, rest: &'a str) -> Vec<&'a str> {
        ["connectors", &self.name, "dead-letters"]
            .into_iter()
            .chain(Some(rest).filter(|rest| !rest.is_empty()))
            .collect()
    }

    pub(super) async fn list(&self, filter: &FilterOptions, after: i64, limit: usize) -> Result<(), Failure> {
        let query = [filter.query(), vec![("after", after.to_string()), ("limit", limit.to_string())]].concat();
        let mut listing: ListReply = self.client.query(&self.path(""), &query).await?;
        // Counting reads every dead letter, so later pages go without it.
        if after == 0 {
            listing.causes = self.client.query::<ListReply>(&self.path("causes"), &filter.query()).await?.causes;
        }
        if self.json {
            say(serde_json::to_string(&listing)?);
        } else if listing.dead_letters.is_empty() {
            say(printable(&format!("{} has no such dead letters.", self.name)));
        } else {
            say(render::listing(&listing.causes, &listing.dead_letters, listing.next));
        }
        Ok(())
    }

    pub(super) async fn show(&self, ids: &[i64]) -> Result<(), Failure> {
        for id in ids {
            let opened: DeadLetterDetail = self.client.get(&self.path(&id.to_string())).await?;
            say(if self.json { serde_json::to_string(&opened)? } else { render::detail(opened) });
        }
        Ok(())
    }

    /// Repeats the request until the worker has gone through every chosen dead letter, and adds up the outcomes.
    async fn post(
        &self,
        action: &str,
        choice: &DeadLetterChoice,
        options: &ReplayOptions,
    ) -> Result<ActionOutcome, Failure> {
        let (mut whole, progress) =
            (ActionOutcome { next: Some(0), ..ActionOutcome::default() }, ProgressBar::new_spinner());
        while let Some(after) = whole.next {
            let request = ActionRequest { choice, options, after };
            let part: ActionOutcome =
                self.client.request(Method::POST, &self.path(action), &[], Some(&request)).await?;
            for (state, count) in part.counts {
                whole.add(state, count as usize);
            }
            whole.failures.extend(part.failures);
            whole.warnings.extend(part.warnings);
            whole.next = part.next;
            progress.set_message(format!("{} dead letters so far", whole.counts.values().sum::<u64>()));
        }
        progress.finish_and_clear();
        Ok(whole)
    }

    pub(super) async fn replay(&self, choice: &DeadLetterChoice, options: &ReplayOptions) -> Result<(), Failure> {
        let outcome = self.post("replay", choice, options).await?;
        let queued = outcome.count(DeadLetterState::Queued);
        if queued == 0 {
            return self.report(&outcome, choice.dry_run);
        }
        eprintln!(
            "Replaying {queued} dead letters. The worker goes on if this command is stopped; --cancel ends the replay."
        );
        let progress = ProgressBar::new(queued)
            .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {per_sec:0} {eta}")?);
        let causes = async |query: &[(&str, String)]| {
            self.client.poll(&self.path("causes"), query, &progress).await.map(|reply: ListReply| reply.causes)
        };
        loop {
            let left: u64 = causes(&[("state", "queued".to_owned())]).await?.iter().map(|cause| cause.count).sum();
            progress.set_position(queued.saturating_sub(left));
            if left == 0 {
                break;
            }
            tokio::time::sleep(PROGRESS_INTERVAL).await;
        }
        progress.finish_and_clear();
        let causes = causes(&choice.filter.query()).await?;
        let open: u64 = causes.iter().map(|cause| cause.count).sum();
        match (self.json, open) {
            (true, _) => say(serde_json::json!({"replayed": queued, "still_open": open, "causes": causes})),
            (false, 0) => say(format_args!("Replayed {queued} dead letters; none is left.")),
            (false, _) => say(format_args!(
                "The replay of {queued} dead letters has ended. These are open now:\n{}",
                render::causes(&causes)
            )),
        }
        still_open(open)
    }

    pub(super) async fn discard(&self, choice: &DeadLetterChoice) -> Result<(), Failure> {
        self.report(&self.post("discard", choice, &ReplayOptions::default()).await?, choice.dry_run)
    }

    pub(super) async fn cancel(&self) -> Result<(), Failure> {
        let mut whole = ActionOutcome { next: Some(0), ..ActionOutcome::default() };
        while whole.next.is_some() {
            let part: ActionOutcome = self.client.call(Method::DELETE, &self.path("replay"), None).await?;
            whole.add(DeadLetterState::Waiting, part.count(DeadLetterState::Waiting) as usize);
            whole.next = part.next;
        }
        let count = whole.count(DeadLetterState::Waiting);
        say(if self.json { serde_json::to_string(&whole)? } else { format!("{count} dead letters wait again.") });
        Ok(())
    }

    fn report(&self, outcome: &ActionOutcome, dry_run: bool) -> Result<(), Failure> {
        let counts: Vec<String> =
            outcome.counts.iter().map(|(state, count)| format!("{count} {}", state.name())).collect();
        if self.json {
            say(serde_json::to_string(outcome)?);
        } else if counts.is_empty() {
            say("No open dead letter was chosen.");
        } else {
            say(format_args!(
                "{}{}.",
                if dry_run { "Nothing was changed. There would be " } else { "" },
                counts.join(", ")
            ));
            for warning in &outcome.warnings {
                say(printable(&format!("Warning: {warning}.")));
            }
            if !outcome.failures.is_empty() {
                say(table(
                    &["ID", "REASON"],
                    outcome.failures.iter().map(|failure| vec![failure.id.to_string(), failure.error.clone()]),
                ));
            }
        }
        still_open(DeadLetterState::OPEN.into_iter().map(|state| outcome.count(state)).sum())
    }
}

fn still_open(count: u64) -> Result<(), Failure> {
    if count == 0 { Ok(()) } else { Err(format!("dead letters that are still open: {count}").into()) }
}
