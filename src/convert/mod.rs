//! Converts between values and the bytes on a topic, as Kafka Connect's converters do.

mod allowance;
pub mod avro;
mod converter;
mod converters;
mod external_registry;
#[cfg(test)]
mod fuzz;
mod json;
mod logical;
mod number;
mod plain;
mod registry;
mod registry_access;
mod settings;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod writer;
pub mod xml;

pub use allowance::Allowance;
pub use converter::Converter;
pub use converters::Converters;
pub use registry::{Registered, Registry, SchemaId, SchemaText};
#[cfg(test)]
pub use settings::{ConverterSettings, HeaderSettings};
