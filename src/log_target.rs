//! The names of the loggers, which users type in `RUST_LOG` and under `/admin/loggers`, and find in JSON logs.
//!
//! They are part of the released interface. So every log line names one, and does not take the path of its module.

pub const CATALOG_DESK: &str = "rowferry::catalog::desk";
pub const CATALOG_PUBLISH: &str = "rowferry::catalog::publish";
pub const CATALOG_UNPUBLISH: &str = "rowferry::catalog::unpublish";
pub const CLI: &str = "rowferry::cli";
pub const CLI_RUN: &str = "rowferry::cli::run";
pub const CLI_SERVER: &str = "rowferry::cli::server";
pub const HTTP_CONNECTIONS: &str = "rowferry::http::connections";
pub const HTTP_TLS: &str = "rowferry::http::tls";
pub const KAFKA_LOG: &str = "rowferry::kafka::log";
pub const KAFKA_MEMBERSHIP: &str = "rowferry::kafka::membership";
pub const KAFKA_TOKENS: &str = "rowferry::kafka::tokens";
pub const KAFKA_TOPICS: &str = "rowferry::kafka::topics";
pub const OUTAGE: &str = "rowferry::outage";
pub const PUBLICATION_ATTACHMENTS: &str = "rowferry::publication::attachments";
pub const PUBLICATION_BACKFILL: &str = "rowferry::publication::backfill";
pub const PUBLICATION_PURGE: &str = "rowferry::publication::purge";
pub const PUBLICATION_SHRINKER: &str = "rowferry::publication::shrinker";
pub const PUBLICATION_TABLE_TASK: &str = "rowferry::publication::table_task";
pub const PLUGIN_SINK: &str = "rowferry::plugin::sink";
pub const SQL_DDL: &str = "rowferry::sql::ddl";
pub const SUBSCRIPTION_BLOCKAGE: &str = "rowferry::subscription::blockage";
pub const SUBSCRIPTION_CALLOUT: &str = "rowferry::subscription::callout";
pub const SUBSCRIPTION_LETTERS_KEEPER: &str = "rowferry::subscription::letters::keeper";
pub const SUBSCRIPTION_LETTERS_KEEPING: &str = "rowferry::subscription::letters::keeping";
pub const SUBSCRIPTION_LETTERS_TYPED: &str = "rowferry::subscription::letters::typed";
pub const SUBSCRIPTION_TARGET: &str = "rowferry::subscription::target";
pub const TRANSFORM_CONFLUENT: &str = "rowferry::transform::confluent";
pub const TRANSFORM_OUTBOX: &str = "rowferry::transform::outbox";
pub const WORKER_CAPTURES: &str = "rowferry::worker::captures";
pub const WORKER_CATALOG: &str = "rowferry::worker::catalog";
pub const WORKER_DEAD_LETTERS: &str = "rowferry::worker::dead_letters";
pub const WORKER_GAPS: &str = "rowferry::worker::gaps";
pub const WORKER_GAP_STORE: &str = "rowferry::worker::gap_store";
pub const WORKER_INTERNAL_TOPICS: &str = "rowferry::worker::internal_topics";
pub const WORKER_MONITOR: &str = "rowferry::worker::monitor";
pub const WORKER_MONITOR_CAPTURES: &str = "rowferry::worker::monitor::captures";
pub const WORKER_REMOVAL: &str = "rowferry::worker::removal";
pub const WORKER_RUNNER: &str = "rowferry::worker::runner";
pub const WORKER_SERVICES: &str = "rowferry::worker::services";
pub const WORKER_SETTINGS: &str = "rowferry::worker::settings";
pub const WORKER_SUPERVISOR: &str = "rowferry::worker::supervisor";
pub const WORKER_UPKEEP: &str = "rowferry::worker::upkeep";
