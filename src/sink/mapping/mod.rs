//! Decides which tables, rows and columns a record is written to.

pub mod change;
pub mod error_columns;
pub mod exceptions;
pub mod key_hash;
pub mod keys;
pub mod mirror;
mod opcode;
pub mod plan;
pub mod planner;
pub mod suspension;
pub mod target;
pub mod widening;
