//! Avro's binary encoding, through a plan that is compiled once for each schema.
//!
//! `apache-avro` builds a named tree for every datum and drops the attributes that Kafka Connect needs,
//! so it serves here as the reference that the plans are tested against.

mod decode;
mod encode;
mod names;
mod plan;
mod schema_text;
#[cfg(test)]
mod tests;

pub use decode::Decoder;
pub use encode::Encoder;
pub use schema_text::schema_text;

/// Attributes of ours on a field.
mod attribute {
    pub const COLUMN: &str = "sql.column";
    pub const DIALECT: &str = "sql.dialect";
    pub const TYPE: &str = "sql.type";
    pub const LENGTH: &str = "sql.length";
    pub const KEY: &str = "sql.key";
}

/// The `connect.name` of a string that holds a decimal number of any scale.
const NUMBER: &str = "rowferry.data.Number";
