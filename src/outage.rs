//! Lets a long wait outlast a short outage of the server that it keeps asking.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::connector::{Error, ErrorClass, Result};
use crate::log_target;

const MAX_OUTAGE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(1);

/// Repeats `ask` for up to a minute while its failure is transient, and logs why.
pub async fn outlast<T, F: Future<Output = Result<T>>>(ask: impl FnMut() -> F) -> Result<T> {
    let log = |error: &Error| tracing::warn!(target: log_target::OUTAGE, error = ?error.message, "asking again");
    outlast_telling(log, ask).await
}

/// Does as [`outlast`], but gives `tell` each failure that differs from the one before.
pub async fn outlast_telling<T, F: Future<Output = Result<T>>>(
    mut tell: impl FnMut(&Error),
    mut ask: impl FnMut() -> F,
) -> Result<T> {
    let (deadline, mut told) = (Instant::now() + MAX_OUTAGE, None);
    loop {
        let error = match ask().await {
            Err(error) if error.class() == ErrorClass::Transient && Instant::now() < deadline => error,
            outcome => return outcome,
        };
        if told.as_ref() != Some(&error) {
            tell(told.insert(error));
        }
        sleep(PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connector::Fault;

    /// Returns the outcome, the failures that were told, and how many seconds it all took.
    async fn outcome_of(failures: impl IntoIterator<Item = Error>) -> (Result<()>, Vec<String>, u64) {
        let (mut failures, mut told, began) = (failures.into_iter(), Vec::new(), Instant::now());
        let ask = || std::future::ready(failures.next().map_or(Ok(()), Err));
        let outcome = outlast_telling(|error| told.push(error.message.clone()), ask).await;
        (outcome, told, began.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_short_outage_is_outlasted_and_each_new_reason_is_told_once() {
        let failures = ["down", "down", "starting"].map(|reason| Fault::Unavailable.error(reason));
        assert_eq!(outcome_of(failures).await, (Ok(()), vec!["down".to_owned(), "starting".to_owned()], 3));
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_that_lasts_fails_after_a_minute_and_a_wrong_setting_at_once() {
        let (down, wrong) = (Fault::Unavailable.error("down"), Error::setup("wrong"));
        assert_eq!(outcome_of(std::iter::repeat(down.clone())).await, (Err(down), vec!["down".to_owned()], 60));
        assert_eq!(outcome_of([wrong.clone()]).await, (Err(wrong), Vec::new(), 0));
    }
}
