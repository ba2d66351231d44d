//! Metrics, lag, and the console in a real browser.
