//! The worker inside a Kafka stack: its API, its cluster and its security.

mod cluster;
