//! Defines the events that a verification or a cutover streams to its client.

use serde::{Deserialize, Serialize};

use crate::connector::{CounterOutcome, Mismatch, MismatchKind};

/// One event in the stream of a verification.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = VerificationEvent)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum VerifyEvent {
    Progress(VerifyProgress),
    Row(Finding),
    Table(TableSummary),
    /// A cutover says what it does next.
    Step {
        text: String,
    },
    /// A cutover has set a counter, or could not.
    Counter(CounterOutcome),
    /// A cutover says whether it is safe to switch, just before its end.
    Verdict(CutoverVerdict),
    /// The last event. A stream that lacks it was cut short.
    End {
        agrees: bool,
        error: Option<String>,
    },
}

/// Whether the application may switch to the target. It may if there is no problem.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct CutoverVerdict {
    pub is_safe: bool,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

/// How far the comparison of one table has got.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct VerifyProgress {
    pub table: String,
    /// The rows read so far, from the source and the target together.
    pub read: u64,
    pub total: Option<u64>,
    /// How many keys differed and are being checked again.
    pub rechecking: usize,
}

/// A row that differs between the source and the target.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Finding {
    pub table: String,
    pub key: String,
    #[serde(flatten)]
    pub mismatch: Mismatch,
    pub repaired: bool,
}

/// The result of comparing one table.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TableSummary {
    pub table: String,
    pub target: Option<String>,
    /// How many of the source's rows were read.
    pub rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    pub changing: u64,
    /// How many of the missing, extra and different rows have an open dead letter. `repaired` is how many of those
    /// three kinds agree after a repair.
    pub explained: u64,
    pub repaired: u64,
    /// Why extra rows are allowed in this target, and so were not looked for.
    pub note: Option<String>,
    /// How the target's columns and keys differ from the source's. That does not keep the tables from agreeing.
    #[serde(default)]
    pub schema_differences: Vec<String>,
    /// Why the table was not compared, or not to the end.
    pub refused: Option<String>,
    /// How many of the table's gaps were closed because it agrees.
    #[serde(default)]
    pub gaps_closed: usize,
    /// Why the table's gaps are still open although it agrees.
    #[serde(default)]
    pub gaps_error: Option<String>,
}

impl TableSummary {
    pub fn count(&mut self, Finding { mismatch, repaired, .. }: &Finding) {
        match mismatch.kind {
            MismatchKind::Missing => self.missing += 1,
            MismatchKind::Extra => self.extra += 1,
            MismatchKind::Different => self.different += 1,
            MismatchKind::Changing => return self.changing += 1,
        }
        self.explained += u64::from(mismatch.dead_letter.is_some());
        self.repaired += u64::from(*repaired);
    }

    pub fn still_differing(&self) -> u64 {
        (self.missing + self.extra + self.different).saturating_sub(self.repaired)
    }
}
