//! Schemas, values and records. Nothing here does I/O.

mod definition;
mod derived;
pub mod envelope;
pub mod group;
mod guess;
mod java;
pub mod json;
mod kafka_record;
mod outline;
mod schema;
pub mod temporal;
mod text;
pub mod unavailable;
mod value;
pub mod verbatim;

pub use definition::{ColumnDefinition, IndexDefinition, PortableDefault};
pub use derived::Derived;
pub use guess::Guesser;
pub use java::java_text;
pub use kafka_record::{Commit, Header, Op, Presentation, Provenance, Record, Side};
pub use outline::Outline;
pub use schema::{Annotation, Field, Origin, Schema, Type};
pub use text::parse_decimal;
pub use value::{Row, Value, Verbatim, decided_by};
