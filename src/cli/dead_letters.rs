//! `rowferry dead-letters`

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Failure;
use super::client::{Client, WorkerAddress};
use super::output::{printable, say, table};
use crate::connector::{Cause, Letter, LetterState, OpenedLetter, Tally};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Count a sink's dead letters by cause, and list the oldest.
    List {
        #[command(flatten)]
        sink: Sink,
        #[command(flatten)]
        filter: Filter,
        /// Only those with a higher id, for the next page.
        #[arg(long, default_value_t = 0)]
        after: i64,
        /// How many to list, up to 1000.
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
    /// Show dead letters with their records.
    Show {
        #[command(flatten)]
        sink: Sink,
        #[arg(value_name = "ID", required = true)]
        ids: Vec<i64>,
    },
    /// Apply dead letters, in order for each key.
    Replay {
        #[command(flatten)]
        sink: Sink,
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        options: ReplayOptions,
        /// Stop a replay that is under way, and leave the rest waiting.
        #[arg(long, conflicts_with_all = ["Choice", "ReplayOptions", "Filter"])]
        cancel: bool,
    },
    /// Give dead letters up. Records that are parked behind them go on.
    Discard {
        #[command(flatten)]
        sink: Sink,
        #[command(flatten)]
        choice: Choice,
    },
}

#[derive(clap::Args)]
struct Sink {
    /// The sink connector.
    #[arg(value_name = "SINK")]
    name: String,
    #[command(flatten)]
    worker: WorkerAddress,
    /// Print JSON, for scripts.
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args, Serialize)]
struct Filter {
    /// Only those whose error has this text, or whose cause it is.
    #[arg(long)]
    error: Option<String>,
    /// Only those of this key, as the list shows it.
    #[arg(long)]
    key: Option<String>,
    /// Only those that failed at or after this time, date or age (15m, 2h, 7d).
    #[arg(long)]
    since: Option<String>,
    /// Only those that failed at or before it.
    #[arg(long)]
    until: Option<String>,
    /// waiting, retrying, parked, queued, applied, superseded, discarded, resolved or all. By default, the open ones.
    #[arg(long)]
    state: Option<String>,
}

#[derive(clap::Args, Serialize)]
struct Choice {
    #[arg(value_name = "ID")]
    ids: Vec<i64>,
    /// Every open dead letter that the filters let through.
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    #[serde(flatten)]
    filter: Filter,
    /// Say what would happen, and change nothing.
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args, Default, Serialize)]
struct ReplayOptions {
    /// JSON with fields to use in place of the value's own, or @FILE. For one ID.
    #[arg(long = "value", value_name = "JSON", value_parser = correction)]
    corrected_value: Option<Box<RawValue>>,
    /// The same, for the key.
    #[arg(long, value_name = "JSON", value_parser = correction)]
    corrected_key: Option<Box<RawValue>>,
    /// The most dead letters a second.
    #[arg(long)]
    rate: Option<u32>,
    /// Also replay those whose place among their key's changes is not known.
    #[arg(long)]
    force: bool,
}

#[derive(Serialize)]
struct Request<'a> {
    #[serde(flatten)]
    choice: &'a Choice,
    #[serde(flatten)]
    options: &'a ReplayOptions,
    after: i64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Listing {
    causes: Vec<Cause>,
    letters: Vec<Letter>,
    next: Option<i64>,
}

fn correction(argument: &str) -> Result<Box<RawValue>, String> {
    let text = match argument.strip_prefix('@') {
        Some(path) => crate::config::files::read_text(path.as_ref())?,
        None => argument.to_owned(),
    };
    RawValue::from_string(text).map_err(|error| format!("this is not JSON: {error}"))
}

pub async fn run(arguments: Arguments) -> Result<(), Failure> {
    match arguments.action {
        Action::List { sink, filter, after, limit } => Desk::of(sink)?.list(&filter, after, limit).await,
        Action::Show { sink, ids } => Desk::of(sink)?.show(&ids).await,
        Action::Replay { sink, cancel: true, .. } => Desk::of(sink)?.cancel().await,
        Action::Replay { sink, choice, options, .. } => Desk::of(sink)?.replay(&choice, &options).await,
        Action::Discard { sink, choice } => {
            let desk = Desk::of(sink)?;
            desk.report(&desk.post("discard", &choice, &ReplayOptions::default()).await?, choice.dry_run)
        }
    }
}

struct Desk {
    client: Client,
    name: String,
    json: bool,
}

impl Desk {
    fn of(sink: Sink) -> Result<Self, Failure> {
        Ok(Self { client: Client::connect(sink.worker)?, name: sink.name, json: sink.json })
    }

    fn path<'a>(&'a self, rest: &'a str) -> Vec<&'a str> {
        ["connectors", &self.name, "dead-letters"]
            .into_iter()
            .chain(Some(rest).filter(|rest| !rest.is_empty()))
            .collect()
    }

    async fn causes(&self, query: &[(&str, String)]) -> Result<Vec<Cause>, Failure> {
        Ok(self.client.request::<Listing>(Method::GET, &self.path("causes"), query, None::<&()>).await?.causes)
    }

    async fn list(&self, filter: &Filter, after: i64, limit: usize) -> Result<(), Failure> {
        let query = [filter.query(), vec![("after", after.to_string()), ("limit", limit.to_string())]].concat();
        let mut listing: Listing = self.client.request(Method::GET, &self.path(""), &query, None::<&()>).await?;
        // Counting reads every letter, so later pages go without it.
        if after == 0 {
            listing.causes = self.causes(&filter.query()).await?;
        }
        if self.json {
            say(serde_json::to_string(&listing)?);
        } else if listing.letters.is_empty() {
            say(printable(&format!("{} has no such dead letters.", self.name)));
        } else {
            say(render_listing(&listing));
        }
        Ok(())
    }

    async fn show(&self, ids: &[i64]) -> Result<(), Failure> {
        for id in ids {
            let opened: OpenedLetter = self.client.get(&self.path(&id.to_string())).await?;
            say(if self.json { serde_json::to_string(&opened)? } else { render_letter(opened) });
        }
        Ok(())
    }

    /// Calls until the worker has gone through all that was chosen.
    async fn post(&self, action: &str, choice: &Choice, options: &ReplayOptions) -> Result<Tally, Failure> {
        let (mut whole, progress) = (Tally { next: Some(0), ..Tally::default() }, ProgressBar::new_spinner());
        while let Some(after) = whole.next {
            let request = Request { choice, options, after };
            let part: Tally = self.client.request(Method::POST, &self.path(action), &[], Some(&request)).await?;
            part.counts.into_iter().for_each(|(state, count)| whole.add(state, count as usize));
            whole.failures.extend(part.failures);
            whole.next = part.next;
            progress.set_message(format!("{} dead letters so far", whole.counts.values().sum::<u64>()));
        }
        progress.finish_and_clear();
        Ok(whole)
    }

    async fn replay(&self, choice: &Choice, options: &ReplayOptions) -> Result<(), Failure> {
        let tally = self.post("replay", choice, options).await?;
        let queued = tally.count(LetterState::Queued);
        if queued == 0 {
            return self.report(&tally, choice.dry_run);
        }
        eprintln!(
            "Replaying {queued} dead letters. The worker goes on if this command is stopped; --cancel ends the replay."
        );
        let progress = ProgressBar::new(queued)
            .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {per_sec:0} {eta}")?);
        loop {
            let left: u64 = self.causes(&[("state", "queued".to_owned())]).await?.iter().map(|cause| cause.count).sum();
            progress.set_position(queued.saturating_sub(left));
            if left == 0 {
                break;
            }
            tokio::time::sleep(PROGRESS_INTERVAL).await;
        }
        progress.finish_and_clear();
        let causes = self.causes(&choice.filter.query()).await?;
        let open: u64 = causes.iter().map(|cause| cause.count).sum();
        match (self.json, open) {
            (true, _) => say(serde_json::json!({"replayed": queued, "still_open": open, "causes": causes})),
            (false, 0) => say(format_args!("Replayed {queued} dead letters; none is left.")),
            (false, _) => {
                say(format_args!("Replayed {queued} dead letters. These are open now:\n{}", render_causes(&causes)))
            }
        }
        still_open(open)
    }

    async fn cancel(&self) -> Result<(), Failure> {
        let mut whole = Tally { next: Some(0), ..Tally::default() };
        while whole.next.is_some() {
            let part: Tally = self.client.call(Method::DELETE, &self.path("replay"), None).await?;
            whole.add(LetterState::Waiting, part.count(LetterState::Waiting) as usize);
            whole.next = part.next;
        }
        let count = whole.count(LetterState::Waiting);
        say(if self.json { serde_json::to_string(&whole)? } else { format!("{count} dead letters wait again.") });
        Ok(())
    }

    fn report(&self, tally: &Tally, dry_run: bool) -> Result<(), Failure> {
        let counts: Vec<String> =
            tally.counts.iter().map(|(state, count)| format!("{count} {}", state.name())).collect();
        if self.json {
            say(serde_json::to_string(tally)?);
        } else if counts.is_empty() {
            say("No open dead letter was chosen.");
        } else {
            say(format_args!(
                "{}{}.",
                if dry_run { "Nothing was changed. There would be " } else { "" },
                counts.join(", ")
            ));
            if !tally.failures.is_empty() {
                say(table(
                    &["ID", "REASON"],
                    tally.failures.iter().map(|failure| vec![failure.id.to_string(), failure.error.clone()]),
                ));
            }
        }
        still_open(LetterState::OPEN.into_iter().map(|state| tally.count(state)).sum())
    }
}

fn still_open(count: u64) -> Result<(), Failure> {
    if count == 0 { Ok(()) } else { Err(format!("dead letters that are still open: {count}").into()) }
}

impl Filter {
    fn query(&self) -> Vec<(&'static str, String)> {
        let all = [
            ("error", &self.error),
            ("key", &self.key),
            ("since", &self.since),
            ("until", &self.until),
            ("state", &self.state),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value.clone()?))).collect()
    }
}

fn render_causes(causes: &[Cause]) -> String {
    let row = |cause: &Cause| vec![cause.count.to_string(), cause.state.name().to_owned(), cause.cause.clone()];
    table(&["COUNT", "STATE", "CAUSE"], causes.iter().map(row))
}

fn render_listing(listing: &Listing) -> String {
    let row = |letter: &Letter| {
        let to_the_second =
            letter.failed_at.split_once('.').map_or(letter.failed_at.clone(), |(whole, _)| format!("{whole}Z"));
        let key = letter.key.clone().unwrap_or_else(|| "-".to_owned());
        vec![
            letter.id.to_string(),
            letter.state.name().to_owned(),
            to_the_second,
            letter.table.clone(),
            key,
            letter.cause.clone(),
        ]
    };
    let causes = (!listing.causes.is_empty()).then(|| render_causes(&listing.causes));
    let letters = table(&["ID", "STATE", "FAILED", "TABLE", "KEY", "CAUSE"], listing.letters.iter().map(row));
    let more = listing.next.map(|id| format!("There are more; add --after {id}."));
    causes.into_iter().chain([letters]).chain(more).collect::<Vec<_>>().join("\n\n")
}

fn render_letter(opened: OpenedLetter) -> String {
    let letter = opened.letter;
    let decoded = |json: Option<Box<RawValue>>, base64: Option<String>| {
        json.map(|json| json.get().to_owned())
            .or(base64.map(|text| format!("(base64) {text}")))
            .unwrap_or_else(|| "null".to_owned())
    };
    let lines = [
        ("Id", Some(letter.id.to_string())),
        ("State", Some(letter.state.name().to_owned())),
        ("Failed", Some(letter.failed_at)),
        ("Resolved", letter.resolved_at),
        ("From", Some(format!("{}, partition {}, offset {}", letter.topic, letter.partition, letter.offset))),
        ("Table", Some(letter.table)),
        ("Tracking id", Some(letter.tracking_id)),
        ("Error", Some(letter.error)),
        ("Not decoded", opened.decode_error),
        ("Headers", Some(opened.headers.to_string())),
        ("Key", Some(decoded(opened.key, opened.key_base64))),
        ("Value", Some(decoded(opened.value, opened.value_base64))),
    ];
    lines.into_iter().filter_map(|(name, text)| Some(format!("{name:<13}{}\n", printable(&text?)))).collect()
}
