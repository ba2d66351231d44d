//! The change feed of a running task, which installs its captures, reads them and settles their rows.

mod opening;
mod shared_snapshot;
mod successor;
mod table_feed;
mod trigger_feed;

pub use successor::TriggerSuccessor;
pub use trigger_feed::TriggerFeed;
