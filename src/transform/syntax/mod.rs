//! Parses the small languages that transforms' settings are written in, as Java does.

pub mod date_format;
pub mod json_path;
pub mod path;
pub mod replacement;
pub mod topic_pattern;
