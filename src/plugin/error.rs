//! The error that a user's connector returns.

/// Why a connector cannot go on. Its task is FAILED with this text, and is opened again each minute.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
