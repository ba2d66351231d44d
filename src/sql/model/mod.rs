//! Describes tables, their columns and their names as plain data. Nothing here writes SQL or does I/O.

pub mod children;
pub mod identity;
pub mod like;
pub mod names;
pub mod table;
pub mod zone;
