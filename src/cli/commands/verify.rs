//! `rowferry verify` has a worker compare a source's tables with a sink's, and prints what differs.

use indicatif::{ProgressBar, ProgressStyle};

use crate::cli::client::{ApiClient, Lines, WorkerAddress};
use crate::cli::failure::Failure;
use crate::cli::output::{printable, say, table};
use crate::connector::{CounterOutcome, MismatchKind};
use crate::verify::Verification;
use crate::verify::report::{CutoverVerdict, Finding, TableSummary, VerifyEvent, VerifyProgress};

#[derive(clap::Args)]
pub struct VerifyArguments {
    /// The source connector.
    source: String,
    /// The sink connector.
    sink: String,
    /// Only this table of the source. It may be given several times.
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    /// Publish the rows that differ again, and a delete for each extra row of the target.
    #[arg(long)]
    repair: bool,
    /// The most rows to list. All are counted.
    #[arg(long, default_value_t = 50, conflicts_with = "json")]
    limit: usize,
    #[command(flatten)]
    worker: WorkerAddress,
    /// Print a line of JSON for every row that differs, each table, and the end.
    #[arg(long)]
    json: bool,
}

pub async fn run(
    VerifyArguments { source, sink, tables, repair, limit, worker, json }: VerifyArguments,
) -> Result<(), Failure> {
    let asked = Verification { sink, tables, repair };
    let events = ApiClient::connect(worker)?.post_for_lines(&["connectors", &source, "verify"], &asked).await?;
    let Verified { agrees, summaries, .. } = follow(events, limit, repair, json).await?;
    if !agrees {
        return Err(disagreement(&summaries, repair).into());
    }
    if !json {
        let is_mended = summaries.iter().any(|summary| summary.repaired > 0);
        let verdict = if is_mended { "The tables agree now" } else { "The tables agree" };
        say(match summaries.iter().map(|summary| summary.changing).sum() {
            0_u64 => format!("{verdict}."),
            changing => format!("{verdict}, but for rows that changed too often to be compared: {changing}."),
        });
    }
    Ok(())
}

/// How a verification or a cutover has ended.
#[derive(Default)]
pub struct Verified {
    pub agrees: bool,
    pub summaries: Vec<TableSummary>,
    pub counters: Vec<CounterOutcome>,
    pub verdict: CutoverVerdict,
}

/// Shows the progress until the last event, and then prints the tables and up to `limit` of the rows that differ.
pub async fn follow(mut events: Lines, limit: usize, repair: bool, json: bool) -> Result<Verified, Failure> {
    let bar =
        ProgressBar::no_length().with_style(ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} {msg}")?);
    let (mut findings, mut unlisted, mut verified) = (Vec::new(), 0_u64, Verified::default());
    let ending = loop {
        let event = match events.next().await {
            Ok(event) => event,
            Err(failure) => break Err(failure),
        };
        if json && !matches!(event, VerifyEvent::Progress(_)) {
            let line = serde_json::to_string(&event)?;
            bar.suspend(|| say(line));
        }
        match event {
            VerifyEvent::Progress(progress) => show(&bar, &progress),
            VerifyEvent::Row(finding) if findings.len() < limit => findings.push(finding),
            VerifyEvent::Row(_) => unlisted += 1,
            VerifyEvent::Table(summary) => verified.summaries.push(summary),
            VerifyEvent::Step { .. } if json => {}
            VerifyEvent::Step { text } => bar.suspend(|| say(printable(&format!("{text}.")))),
            VerifyEvent::Counter(outcome) => verified.counters.push(outcome),
            VerifyEvent::Verdict(verdict) => verified.verdict = verdict,
            VerifyEvent::End { error: Some(error), .. } => break Err(printable(&error).into()),
            VerifyEvent::End { agrees, .. } => break Ok(agrees),
        }
    };
    bar.finish_and_clear();
    if !json {
        let more = (unlisted > 0).then(|| format!("{unlisted} more are not listed; raise --limit, or use --json."));
        let summaries = render_summaries(&verified.summaries, repair);
        for part in render_findings(&findings).into_iter().chain(more).chain(summaries) {
            say(format_args!("{part}\n"));
        }
    }
    Ok(Verified { agrees: ending?, ..verified })
}

fn show(bar: &ProgressBar, VerifyProgress { table, read, total, rechecking }: &VerifyProgress) {
    bar.set_prefix(printable(table));
    match total {
        Some(total) => bar.set_length(*total.max(read)),
        None => bar.unset_length(),
    }
    bar.set_position(*read);
    bar.set_message(if *rechecking > 0 { format!("rechecking {rechecking}") } else { String::new() });
}

fn disagreement(summaries: &[TableSummary], repair: bool) -> String {
    let differing: u64 = summaries.iter().map(TableSummary::still_differing).sum();
    let refused = summaries.iter().filter(|summary| summary.refused.is_some()).count();
    let rows = match repair {
        true => format!("rows that still differ: {differing}"),
        false => format!("rows that differ: {differing}; --repair publishes them again"),
    };
    let parts = [(differing > 0, rows), (refused > 0, format!("tables that could not be verified: {refused}"))];
    parts.into_iter().filter_map(|(applies, part)| applies.then_some(part)).collect::<Vec<_>>().join("; ")
}

fn render_findings(findings: &[Finding]) -> Option<String> {
    let row = |Finding { table, key, mismatch, repaired }: &Finding| {
        let kind = match mismatch.kind {
            MismatchKind::Missing => "missing",
            MismatchKind::Extra => "extra",
            MismatchKind::Different => "different",
            MismatchKind::Changing => "changing",
        };
        let dead_letter = mismatch.dead_letter.as_ref().map(|open| format!("dead letter {}: {}", open.id, open.cause));
        let details = [
            (!mismatch.columns.is_empty()).then(|| format!("in {}", mismatch.columns.join(", "))),
            dead_letter.or_else(|| mismatch.reason.clone()),
            repaired.then(|| "repaired".to_owned()),
        ];
        vec![table.clone(), key.clone(), kind.to_owned(), details.into_iter().flatten().collect::<Vec<_>>().join("; ")]
    };
    (!findings.is_empty()).then(|| table(&["TABLE", "KEY", "ROW", "DETAIL"], findings.iter().map(row)))
}

/// Lays out the counts of the tables that were compared, and the notes on them.
fn render_summaries(summaries: &[TableSummary], repair: bool) -> impl Iterator<Item = String> {
    let header = ["TABLE", "TARGET", "ROWS", "MISSING", "EXTRA", "DIFFERENT", "DEAD LETTERS", "REPAIRED"];
    let width = header.len() - usize::from(!repair);
    let row = |one: &TableSummary| {
        let counts = [one.rows, one.missing, one.extra, one.different, one.explained, one.repaired];
        let names = [one.table.clone(), one.target.clone()?];
        Some(names.into_iter().chain(counts.map(|count| count.to_string())).take(width).collect())
    };
    let remarks = |one: &TableSummary| {
        let refusal = one.refused.as_ref().map(|reason| format!("{} is not verified: {reason}", one.table));
        let gaps = match (&one.gaps_error, one.gaps_closed) {
            (Some(error), _) => Some(format!(
                "{} agrees, but its gaps could not be closed: {error}. Verify it again, or use `rowferry gaps dismiss`",
                one.table
            )),
            (None, 0) => None,
            (None, 1) => Some(format!("{} agrees, so its gap is closed.", one.table)),
            (None, count) => Some(format!("{} agrees, so its {count} gaps are closed.", one.table)),
        };
        let notes =
            Vec::from_iter(one.note.iter().chain(&one.schema_differences).map(|note| format!("{}: {note}", one.table)));
        notes.into_iter().chain(refusal).chain(gaps)
    };
    let rows: Vec<Vec<String>> = summaries.iter().filter_map(row).collect();
    let remarks: Vec<String> = summaries.iter().flat_map(remarks).map(|remark| printable(&remark)).collect();
    let counts = (!rows.is_empty()).then(|| table(&header[..width], rows));
    counts.into_iter().chain((!remarks.is_empty()).then(|| remarks.join("\n")))
}
