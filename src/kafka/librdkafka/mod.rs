//! The thin layer over librdkafka itself: its errors, its log, and the calls that the `rdkafka` crate lacks.

pub mod contexts;
pub mod errors;
#[allow(unsafe_code)]
pub mod native;
pub mod offsets;
pub mod token;
pub mod topic_info;
