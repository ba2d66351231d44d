//! Compares one table with its target: the source's rows first, then the target's keys.

use std::sync::Arc;

use indexmap::IndexMap;

use super::context::VerifyContext;
use super::in_flight_changes::InFlightChanges;
use super::recheck::{RecheckOutcome, Suspect};
use super::report::{Finding, TableSummary, VerifyEvent, VerifyProgress};
use super::table_pair::TablePair;
use crate::connector::{Comparison, Error, Mismatch, MismatchKind, Result, RowKey};
use crate::record::{Op, Record, Value};

/// Keys that differ are rechecked once there are this many of them, or they take this many bytes.
const MAX_SUSPECTS: usize = 20_000;
const MAX_SUSPECT_BYTES: usize = 8 << 20;
const KEYS_PER_LOOKUP: usize = 1000;

/// The comparison of one table. It reports a row only after rechecks have ruled out changes in flight.
pub struct TableCheck<'a> {
    context: &'a Arc<VerifyContext>,
    pair: TablePair,
    summary: &'a mut TableSummary,
    progress: VerifyProgress,
    /// The keys to recheck, by their identity, so that one which both passes find is listed once.
    suspects: IndexMap<Vec<u8>, RowKey>,
    suspect_bytes: usize,
    /// Why the target's keys cannot be mapped back to the source's, if they cannot.
    key_mapping_error: Option<String>,
}

impl<'a> TableCheck<'a> {
    pub async fn run(
        context: &'a Arc<VerifyContext>,
        mut pair: TablePair,
        summary: &'a mut TableSummary,
    ) -> Result<()> {
        let looks_for_extras = pair.why_extras_are_allowed.is_none();
        summary.target = Some(pair.target_name.clone());
        summary.schema_differences = pair.target.schema_differences();
        summary.note =
            pair.why_extras_are_allowed.as_ref().map(|reason| format!("extra rows are not looked for: {reason}"));
        let of_target = if looks_for_extras { pair.target.count().await } else { Some(0) };
        let total = pair.source.count().await.zip(of_target).map(|(one, other)| one + other);
        let progress = VerifyProgress { table: summary.table.clone(), total, ..VerifyProgress::default() };
        let mut check = Self {
            context,
            pair,
            summary,
            progress,
            suspects: IndexMap::new(),
            suspect_bytes: 0,
            key_mapping_error: None,
        };
        check.read_source().await?;
        if looks_for_extras && check.key_mapping_error.is_none() {
            check.read_target().await?;
        }
        check.resolve_suspects().await?;
        check.key_mapping_error.filter(|_| looks_for_extras).map_or(Ok(()), |reason| Err(Error::setup(reason)))
    }

    async fn read_source(&mut self) -> Result<()> {
        loop {
            let records = self.pair.source.next_rows().await?;
            if records.is_empty() {
                return Ok(());
            }
            let keys: Vec<RowKey> = records.iter().map(key_of).collect();
            let count = keys.len();
            for (key, comparison) in keys.into_iter().zip(self.compare(records).await?) {
                self.check_key_mapping(&key, &comparison)?;
                if comparison.mismatch.is_some() {
                    self.suspect(key);
                }
            }
            self.summary.rows += count as u64;
            self.advance(count).await?;
        }
    }

    /// Notes a key that changes on its way. If `007` arrives as `7`, the target's row would be taken for an extra one,
    /// and a repair would delete it.
    fn check_key_mapping(&mut self, key: &RowKey, comparison: &Comparison) -> Result<()> {
        let unreadable = || Error::setup(format!("its key {} is not of its columns' types; correct it", text_of(key)));
        let identity = self.pair.source.identity(key).ok_or_else(unreadable)?;
        if let Some(stored) = comparison.key.as_ref().filter(|_| self.key_mapping_error.is_none())
            && let stored = self.pair.in_source_order(stored)
            && self.pair.source.identity(&stored) != Some(identity)
        {
            self.key_mapping_error = Some(format!(
                "extra rows cannot be found, since the key {:?} is stored as {:?}; give the target's key the source's types",
                text_of(key),
                text_of(&stored)
            ));
        }
        Ok(())
    }

    async fn read_target(&mut self) -> Result<()> {
        loop {
            let keys: Vec<RowKey> = self.pair.target.next_keys().await?;
            let keys: Vec<RowKey> = keys.iter().map(|key| self.pair.in_source_order(key)).collect();
            if keys.is_empty() {
                return Ok(());
            }
            let (count, found) = (keys.len(), self.pair.source.has(&keys).await?);
            for (key, is_found) in keys.into_iter().zip(found) {
                if !is_found {
                    self.suspect(key);
                }
            }
            self.advance(count).await?;
        }
    }

    fn suspect(&mut self, key: RowKey) {
        let identity = self.pair.source.identity(&key).unwrap_or_else(|| format!("{key:?}").into_bytes());
        self.suspect_bytes += identity.len() + Value::total_weight(&key);
        self.suspects.insert(identity, key);
    }

    async fn advance(&mut self, rows: usize) -> Result<()> {
        self.progress.read += rows as u64;
        if self.suspects.len() >= MAX_SUSPECTS || self.suspect_bytes >= MAX_SUSPECT_BYTES {
            self.resolve_suspects().await?;
        }
        self.show_progress(0).await
    }

    async fn show_progress(&mut self, rechecking: usize) -> Result<()> {
        self.context.emit(VerifyEvent::Progress(VerifyProgress { rechecking, ..self.progress.clone() })).await
    }

    async fn compare(&mut self, records: Vec<Record>) -> Result<Vec<Comparison>> {
        // Where deletes do not reach the target, a row that was just deleted leaves nothing to compare.
        let is_skipped = |record: &Record| record.op == Op::Delete && self.pair.why_extras_are_allowed.is_some();
        let skipped: Vec<bool> = records.iter().map(is_skipped).collect();
        let mut received = Vec::with_capacity(records.len());
        for (record, _) in records.into_iter().zip(&skipped).filter(|(_, is_skipped)| !**is_skipped) {
            let dropped = || Error::setup("a transform drops some of its rows and not others; leave it out");
            received.push(self.pair.dry_run.carry(record).await?.ok_or_else(dropped)?);
        }
        let mut compared = self.pair.target.compare(received).await?.into_iter();
        Ok(skipped
            .into_iter()
            .map(|is_skipped| if is_skipped { None } else { compared.next() }.unwrap_or_default())
            .collect())
    }

    /// Reports the suspects that do differ, and repairs them if that is wanted.
    async fn resolve_suspects(&mut self) -> Result<()> {
        self.suspect_bytes = 0;
        let keys: Vec<RowKey> = std::mem::take(&mut self.suspects).into_values().collect();
        let mismatches_by_key = self.recheck(&keys).await?;
        let (keys, mismatches): (Vec<RowKey>, Vec<Mismatch>) =
            keys.into_iter().zip(mismatches_by_key).filter_map(|(key, mismatch)| Some((key, mismatch?))).unzip();
        let is_faulty = |mismatch: &Mismatch| mismatch.kind != MismatchKind::Changing;
        let mut after_repair = Vec::new().into_iter();
        if self.context.repairs {
            let faulty = keys.iter().zip(&mismatches).filter(|(_, mismatch)| is_faulty(mismatch));
            let faulty: Vec<RowKey> = faulty.map(|(key, _)| key.clone()).collect();
            self.context.check_wanted()?;
            self.pair.source.republish(&faulty).await?;
            after_repair = self.recheck(&faulty).await?.into_iter();
        }
        for (key, mismatch) in keys.iter().zip(mismatches) {
            let (mismatch, repaired) = match if is_faulty(&mismatch) { after_repair.next() } else { None } {
                None => (mismatch, false),
                Some(Some(left)) if is_faulty(&left) => (self.with_reason_if_unrepairable(key, left), false),
                // A row that keeps changing counts as repaired, since each of its records overwrites all of it.
                Some(_) => (mismatch, true),
            };
            let finding = Finding { table: self.summary.table.clone(), key: text_of(key), mismatch, repaired };
            self.summary.count(&finding);
            self.context.emit(VerifyEvent::Row(finding)).await?;
        }
        Ok(())
    }

    fn with_reason_if_unrepairable(&self, key: &RowKey, mut mismatch: Mismatch) -> Mismatch {
        if self.pair.source.identity(key).is_none() {
            mismatch.reason = Some("the source cannot hold this key; delete the row by hand".to_owned());
        }
        mismatch
    }

    /// Returns each key's mismatch, or `None` if it agrees once the changes in flight have been applied.
    async fn recheck(&mut self, keys: &[RowKey]) -> Result<Vec<Option<Mismatch>>> {
        let mut mismatches_by_key = vec![None; keys.len()];
        if keys.is_empty() {
            return Ok(mismatches_by_key);
        }
        let mut open: Vec<(usize, Suspect)> = (0..keys.len()).map(|index| (index, Suspect::default())).collect();
        let (mut in_flight, mut was_quiet) = (InFlightChanges::watch(self.context, &self.pair.topic).await?, false);
        loop {
            let mut still_open = Vec::new();
            while !open.is_empty() {
                self.show_progress(open.len() + still_open.len()).await?;
                let requested: Vec<RowKey> =
                    open.iter().take(KEYS_PER_LOOKUP).map(|(index, _)| keys[*index].clone()).collect();
                let records = self.pair.source.find(&requested).await?;
                let comparisons = self.compare(records).await?;
                for ((index, mut suspect), comparison) in open.drain(..comparisons.len()).zip(comparisons) {
                    match suspect.judge(comparison, was_quiet) {
                        RecheckOutcome::Agrees => {}
                        RecheckOutcome::CheckAgain => still_open.push((index, suspect)),
                        RecheckOutcome::Differs(mismatch) => mismatches_by_key[index] = Some(mismatch),
                    }
                }
            }
            if still_open.is_empty() {
                return Ok(mismatches_by_key);
            }
            (open, was_quiet) = (still_open, in_flight.wait_until_applied(&mut *self.pair.source).await?);
        }
    }
}

fn key_of(record: &Record) -> RowKey {
    if let Value::Row(key) = &record.key { key.values.clone() } else { Vec::new() }
}

/// Formats a key as a dead letter shows it.
fn text_of(key: &RowKey) -> String {
    key.iter().map(Value::to_text).collect::<Vec<_>>().join(",")
}
