//! Runs the JDBC connectors of Confluent, Aiven and Debezium, and Debezium's sources, on top of ours, under their own
//! class names, properties and defaults.

mod connect;
mod debezium;
mod rules;
mod sink;
mod source;
mod vendor;

pub use connect::{must_be_known, take_runtime_settings};

use crate::connector::{ConnectorPlugin, Direction};
use debezium::Product;
use vendor::JdbcVendor;

pub const PLUGINS: [ConnectorPlugin; 8] = [
    ConnectorPlugin {
        class: "io.confluent.connect.jdbc.JdbcSourceConnector",
        direction: Direction::Source,
        configure: |reader| source::configure(reader, JdbcVendor::Confluent),
    },
    ConnectorPlugin {
        class: "io.confluent.connect.jdbc.JdbcSinkConnector",
        direction: Direction::Sink,
        configure: |reader| sink::configure(reader, JdbcVendor::Confluent),
    },
    ConnectorPlugin {
        class: "io.aiven.connect.jdbc.JdbcSourceConnector",
        direction: Direction::Source,
        configure: |reader| source::configure(reader, JdbcVendor::Aiven),
    },
    ConnectorPlugin {
        class: "io.aiven.connect.jdbc.JdbcSinkConnector",
        direction: Direction::Sink,
        configure: |reader| sink::configure(reader, JdbcVendor::Aiven),
    },
    ConnectorPlugin {
        class: "io.debezium.connector.jdbc.JdbcSinkConnector",
        direction: Direction::Sink,
        configure: |reader| sink::configure(reader, JdbcVendor::Debezium),
    },
    ConnectorPlugin {
        class: "io.debezium.connector.postgresql.PostgresConnector",
        direction: Direction::Source,
        configure: |reader| debezium::configure(reader, Product::Postgres),
    },
    ConnectorPlugin {
        class: "io.debezium.connector.mysql.MySqlConnector",
        direction: Direction::Source,
        configure: |reader| debezium::configure(reader, Product::MySql),
    },
    ConnectorPlugin {
        class: "io.debezium.connector.mariadb.MariaDbConnector",
        direction: Direction::Source,
        configure: |reader| debezium::configure(reader, Product::MariaDb),
    },
];
