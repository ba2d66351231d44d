//! How a Kafka client proves who it is, and whom it trusts.

mod jaas;
mod kerberos;
pub mod oauth;
pub mod security;
pub mod tokens;
