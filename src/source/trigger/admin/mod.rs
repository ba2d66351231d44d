//! Inspects and removes captures for an operator, whether or not a task runs.

pub mod advice;
pub mod backlog;
pub mod capture_admin;
pub mod inventory;
pub mod leaving;
mod publication_entries;
pub mod published;
pub mod purge;
mod restage;
pub mod table_capture;
