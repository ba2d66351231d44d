//! Accepts or refuses the properties of Debezium's sources that have no counterpart in rowferry.

use crate::compat::rules::PropertyRule::{Ignored, Only};
use crate::compat::rules::{self, PropertyRules, RETRIED};
use crate::config::Reader;

/// The names that Debezium 1 had, each with the present one.
const OLD_NAMES: [(&str, &str); 10] = [
    ("database.server.name", "topic.prefix"),
    ("table.whitelist", "table.include.list"),
    ("table.blacklist", "table.exclude.list"),
    ("column.whitelist", "column.include.list"),
    ("column.blacklist", "column.exclude.list"),
    ("schema.whitelist", "schema.include.list"),
    ("schema.blacklist", "schema.exclude.list"),
    ("database.whitelist", "database.include.list"),
    ("database.blacklist", "database.exclude.list"),
    ("toasted.value.placeholder", "unavailable.value.placeholder"),
];

const NO_JAVA: &str = "rowferry runs no Java classes; remove it";

const COMMON: PropertyRules = &[
    (
        "max.batch.size max.queue.size* poll.interval.ms query.fetch.size streaming.delay.ms topic.cache.size",
        Ignored("batches go by batch.max.rows and batch.max.bytes"),
    ),
    ("errors.max.retries retriable.restart.connector.wait.ms connect.* database.tcpKeepAlive", RETRIED),
    ("database.query.timeout.ms connection.validation.timeout.ms", Ignored("statements go by query.timeout.ms")),
    (
        "snapshot.delay.ms snapshot.fetch.size snapshot.max.threads* snapshot.lock* snapshot.isolation.mode \
         snapshot.tables.order.by.row.count min.row.count.to.stream.results incremental.snapshot.* read.only",
        Ignored("a snapshot is read in chunks among the changes, and locks no table that has a key"),
    ),
    (
        "signal.* notification.*",
        Ignored("there are no signals or notifications; order a snapshot with `rowferry backfill`"),
    ),
    ("heartbeat.action.query", Ignored("it is never run, since the position moves on while the tables are quiet")),
    (
        "schema.history.* database.history* schema.refresh.mode memory.management.* include.schema.comments",
        Ignored("columns are read from the log and the catalog, and no history of them is kept"),
    ),
    (
        "event.processing.failure.handling.mode event.deserialization.failure.handling.mode \
         event.converting.failure.handling.mode inconsistent.schema.handling.mode",
        Ignored("a change that cannot be read is never passed over in silence"),
    ),
    (
        "custom.metric.tags custom.sanitize.pattern statistics.metrics.enabled openlineage.* guardrail.* internal.* \
         executor.shutdown.timeout.ms table.ignore.builtin",
        Ignored("it is for Debezium's own runtime"),
    ),
    ("connection.url connection.user connection.password", Ignored("the connection goes by database.*")),
    ("db.timezone", Ignored("as in Debezium, a time without a zone is published as it is")),
    ("provide.transaction.metadata", Only(&["false"], "there is no topic of transactions; remove it")),
    ("converters post.processors sourceinfo.struct.maker transaction.metadata.factory", Only(&[], NO_JAVA)),
    ("topic.transaction snapshot.new.tables gtid.new.channel.position", Ignored("what it is for does not apply here")),
    ("topic.heartbeat.name", Only(&[], "use topic.heartbeat.prefix, or the transform RegexRouter")),
    ("sanitize.field.names", Only(&["false"], "use field.name.adjustment.mode=avro")),
    ("truncate.handling.mode", Only(&["skip"], "use skipped.operations=none")),
    ("source.struct.version", Only(&["v2"], "remove it")),
    ("snapshot.query.mode", Only(&["select_all"], NO_JAVA)),
    ("driver.*", Only(&[], "there is no JDBC driver to pass this to; remove it")),
    ("column.mask.* column.truncate.*", Only(&[], "use column.exclude.list, or the transform MaskField")),
    (
        "column.propagate.source.type datatype.propagate.source.type",
        Only(&[], "a PublicationSource has each column's type in its schemas"),
    ),
    (
        "snapshot.select.statement.overrides*",
        Only(&[], "use snapshot.mode=no_data, and then `rowferry backfill --where`"),
    ),
    ("database.initial.statements", Only(&[], "rowferry sets up its own sessions; remove it")),
];

const POSTGRES: PropertyRules = &[
    ("topic.naming.strategy", Only(&["io.debezium.schema.SchemaTopicNamingStrategy"], NO_JAVA)),
    ("database.server.id database.ApplicationName", Ignored("the slot names the connector to the server")),
    ("slot.max.retries slot.retry.delay.ms", RETRIED),
    ("slot.failover", Ignored("a new slot is a failover slot wherever the server has them")),
    ("slot.drop.on.stop", Ignored("the slot stays, and keeps the log, until the connector is deleted with --purge")),
    (
        "publication.autocreate.mode",
        Ignored(
            "a missing publication is made for the selected tables, and one that others have made is never altered",
        ),
    ),
    (
        "status.update.interval.ms flush.lsn.source lsn.flush.* xmin.fetch.interval.ms offset.mismatch.strategy",
        Ignored("the slot is confirmed after each commit to Kafka"),
    ),
    ("message.prefix.*", Ignored("messages in the log are not published")),
    ("database.include.list database.exclude.list", Ignored("a slot has only the database of database.dbname")),
    ("hstore.handling.mode", Only(&["json"], "an hstore is published as JSON; remove it")),
    ("money.fraction.digits", Only(&["2"], "money is published with two digits after the point; remove it")),
    (
        "replica.identity.autoset.values",
        Only(&[], "rowferry never alters a table; run ALTER TABLE ... REPLICA IDENTITY"),
    ),
    ("slot.stream.params database.sslfactory", Only(&[], "remove it")),
];

const BINLOG: PropertyRules = &[
    (
        "binlog.* use.nongraceful.disconnect database.jdbc.driver database.protocol database.allowPublicKeyRetrieval \
         database.dbname connector.adapter database.characterEncoding database.zeroDateTimeBehavior",
        Ignored("it is for Debezium's drivers"),
    ),
    (
        "database.connectionTimeZone database.serverTimezone",
        Ignored("a TIMESTAMP is published in UTC, and a DATETIME as it is"),
    ),
    ("topic.naming.strategy", Only(&["io.debezium.schema.DefaultTopicNamingStrategy"], NO_JAVA)),
    ("schema.include.list schema.exclude.list", Ignored("as in Debezium, only database.include.list applies")),
    ("database.useSSL", Only(&["false"], "use database.ssl.mode")),
    ("enable.time.adjuster", Ignored("a year below 100 is published as it is")),
    ("include.query", Only(&["false"], "statements are not published; remove it")),
    ("gtid.source.*", Only(&[], "the changes of every server in the binlog are published; remove it")),
];

/// Reads the config as if each old name were the present one.
pub fn with_old_names<T>(reader: &mut Reader, read: impl FnOnce(&mut Reader) -> T) -> T {
    reader.with_old_names("", &OLD_NAMES, read)
}

pub fn apply_rules(reader: &mut Reader, is_postgres: bool) {
    rules::apply(reader, COMMON);
    rules::apply(reader, if is_postgres { POSTGRES } else { BINLOG });
    if is_postgres && reader.take("plugin.name").is_some_and(|name| name != "pgoutput") {
        reader.warn("plugin.name is ignored: the log is always read with pgoutput".to_owned());
    }
    let schema_changes = reader.take("include.schema.changes");
    if !is_postgres && schema_changes.is_none_or(|value| !value.eq_ignore_ascii_case("false")) {
        reader.warn(
            "changes of schemas are not published; set include.schema.changes=false if nothing reads them".to_owned(),
        );
    }
}
