//! What a connector remembers across its tasks' restarts, so that a retry does not repeat a mistake.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::change::{Action, Change};
use super::settings::SubscriptionSettings;
use crate::connector::{Error, Fault, Result};

/// Dead letters in a row that have one cause.
#[derive(Clone, Default)]
pub struct FailureRun {
    cause: Option<(Fault, String)>,
    length: usize,
}

pub struct Guards {
    longest_run: usize,
    run: Mutex<FailureRun>,
    commit_size: usize,
    /// Lower than `commit_size` after timeouts.
    current_size: AtomicUsize,
}

impl Guards {
    pub fn new(settings: &SubscriptionSettings) -> Self {
        let commit_size = settings.commit_size.max(1);
        Self {
            longest_run: settings.most_consecutive_errors,
            run: Mutex::default(),
            commit_size,
            current_size: commit_size.into(),
        }
    }

    /// Fails if committing `changes` would complete too long a run: then the setup is at fault, not the records.
    pub fn admit(&self, changes: &[Change]) -> Result<()> {
        self.extend(&mut self.run.lock().clone(), changes)
    }

    pub fn committed(&self, changes: &[Change]) {
        drop(self.extend(&mut self.run.lock(), changes));
        if changes.len() >= self.batch_size() {
            self.current_size
                .store((changes.len() + changes.len().div_ceil(8)).min(self.commit_size), Ordering::Relaxed);
        }
    }

    fn extend(&self, run: &mut FailureRun, changes: &[Change]) -> Result<()> {
        for change in changes {
            match &change.action {
                Action::Skip => {}
                Action::Write(_) | Action::Delete(_) => *run = FailureRun::default(),
                Action::DeadLetter(error) => {
                    let cause = Some(cause_of(error));
                    *run = FailureRun { length: if run.cause == cause { run.length + 1 } else { 1 }, cause };
                    if self.longest_run > 0 && run.length >= self.longest_run {
                        return Err(Error::setup(format!(
                            "{} records in a row failed for one cause: {error}. Remove the cause, or raise errors.max.consecutive to keep them all as dead letters",
                            run.length
                        )));
                    }
                }
            }
        }
        Ok(())
    }

    pub fn batch_size(&self) -> usize {
        self.current_size.load(Ordering::Relaxed)
    }

    pub fn timed_out(&self, batch_size: usize) {
        self.current_size.fetch_min(batch_size.div_ceil(2), Ordering::Relaxed);
    }
}

/// A message's first words name the cause; its digits and its later words vary with the record.
fn cause_of(error: &Error) -> (Fault, String) {
    (error.fault, error.message.chars().filter(|c| !c.is_ascii_digit()).take(24).collect())
}
