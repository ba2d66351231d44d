//! Reads a user's connector's settings, and calls its code.

use std::collections::BTreeMap;

use crate::config::{Declaration, Reader};
use crate::connector::{Error, Result};

pub fn read_settings(reader: &mut Reader, keys: &[&'static str]) -> Option<BTreeMap<&'static str, String>> {
    let read = |&key: &&'static str| Some((key, reader.read(&[""], &Declaration { key, default: None, doc: "" })?));
    // All settings are read before a missing one ends this, so that each problem is reported.
    Vec::from_iter(keys.iter().map(read)).into_iter().collect()
}

/// Runs the user's code on another thread, since it may block, and may panic.
pub async fn call<T: Send + 'static>(work: impl FnOnce() -> Result<T, super::Error> + Send + 'static) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await.unwrap_or_else(|panic| Err(panic.into()));
    outcome.map_err(|error| Error::setup(error.to_string()))
}
