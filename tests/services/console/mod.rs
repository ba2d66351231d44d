//! Monitoring, and the console in a real browser.

mod browser;
mod monitoring;
