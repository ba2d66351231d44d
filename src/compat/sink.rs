//! Runs the JDBC sinks as a SubscriptionSink. Any of its own settings may be added to their configs.

use super::rules::{self, PropertyRule, PropertyRules, RETRIED};
use super::vendor::JdbcVendor;
use crate::config::{Declaration, Properties, Reader, split_list};
use crate::connector::Connector;
use crate::sink;
use crate::sink::Naming;

const NO_JAVA: PropertyRule =
    PropertyRule::Only(&[], "rowferry runs no Java classes; use fields.rename or topics.to.tables.mapping");

const JDBC: PropertyRules = &[("max.retries retry.backoff.ms", RETRIED)];

const CONFLUENT: PropertyRules = &[
    ("table.types", PropertyRule::Ignored("any table or view that can be written is taken")),
    ("mssql.use.merge.holdlock trim.sensitive.log", PropertyRule::Ignored("it changes nothing on this database")),
    ("date.timezone", PropertyRule::Only(&["DB_TIMEZONE", "UTC"], "use UTC")),
    ("replace.null.with.default", PropertyRule::Ignored("a null always stays null")),
    ("timestamp.fields.list", PropertyRule::Only(&[], "convert those fields with the transform TimestampConverter")),
    ("timestamp.precision.mode", PropertyRule::Ignored("it is only for timestamp.fields.list")),
    (
        "string.output.value.column.name",
        PropertyRule::Only(&[], "give the string its column with the transform HoistField$Value"),
    ),
];

const DEBEZIUM: PropertyRules = &[
    ("flush.max.retries flush.retry.delay.ms connection.restart.on.errors", RETRIED),
    (
        "connection.pool.* connection.provider hibernate.c3p0.* hibernate.agroal.*",
        PropertyRule::Ignored("each lane has one connection"),
    ),
    (
        "hibernate.dialect dialect.sqlserver.identity.insert dialect.starrocks.catalog.name",
        PropertyRule::Ignored("the URL tells the database"),
    ),
    (
        "use.reduction.buffer dialect.postgres.unnest.insert.enabled",
        PropertyRule::Ignored("writes are always set-based"),
    ),
    ("dialect.postgres.postgis.schema", PropertyRule::Only(&["public"], "put that schema in the URL's currentSchema")),
    ("collection.table.format", PropertyRule::Only(&["${table}"], "use collection.name.format")),
    (
        "collection.naming.strategy",
        PropertyRule::Only(
            &["io.debezium.sink.naming.DefaultCollectionNamingStrategy"],
            "use topics.to.tables.mapping",
        ),
    ),
    (
        "table.naming.strategy",
        PropertyRule::Only(
            &["io.debezium.connector.jdbc.naming.DefaultTableNamingStrategy"],
            "use topics.to.tables.mapping",
        ),
    ),
    (
        "column.naming.strategy",
        PropertyRule::Only(&["io.debezium.connector.jdbc.naming.DefaultColumnNamingStrategy"], "use fields.rename"),
    ),
    (
        "collection.naming.prefix collection.naming.suffix collection.naming.style column.naming.prefix column.naming.suffix column.naming.style",
        NO_JAVA,
    ),
    ("cloud.events.schema.name.pattern", PropertyRule::Only(&[], "CloudEvents are not read; send plain envelopes")),
];

/// Translates a JDBC sink's config ("theirs") into a SubscriptionSink's ("ours").
struct Translation<'r, 'a> {
    reader: &'r mut Reader<'a>,
    ours: Properties,
    /// For each of our keys that was made from one of theirs, that key.
    origins: Properties,
}

impl Translation<'_, '_> {
    /// Returns the first of `keys` that is given, with its value, or else the default. The keys after the first are
    /// older names.
    fn read(&mut self, keys: &[&'static str], default: &'static str, doc: &'static str) -> (&'static str, String) {
        let given: Vec<(&'static str, &str)> = keys
            .iter()
            .filter_map(|key| Some((*key, self.reader.take(key)?)))
            .filter(|(_, text)| !text.is_empty())
            .collect();
        // This lists the key among the class's settings.
        self.reader.read::<String>(&[""], &Declaration { key: keys[0], default: Some(default), doc });
        given.first().map_or((keys[0], default.to_owned()), |(key, text)| (key, (*text).to_owned()))
    }

    /// Sets one of our settings from one of theirs, unless the config gives ours as well.
    fn set(&mut self, ours: &str, (theirs, value): (&str, String)) {
        if theirs == ours || !self.reader.keys().any(|key| key == ours) {
            self.origins.insert(ours.to_owned(), theirs.to_owned());
            self.ours.insert(ours.to_owned(), value);
        }
    }

    fn rename(&mut self, theirs: &[&'static str], ours: &str, default: &'static str, doc: &'static str) {
        let read = self.read(theirs, default, doc);
        self.set(ours, read);
    }

    /// Like `rename`, but theirs wins. Ours is Confluent's name too, which the original would pass over.
    fn replace(&mut self, theirs: &[&'static str], ours: &str, default: &'static str, doc: &'static str) {
        let (key, value) = self.read(theirs, default, doc);
        if self.reader.take(key).is_some() && self.reader.take(ours).is_some() {
            self.reader.ignore(ours, &format!("{key} takes its place"));
            self.origins.insert(ours.to_owned(), key.to_owned());
            self.ours.insert(ours.to_owned(), value.clone());
        }
        self.set(ours, (key, value));
    }

    /// Reads a setting that takes one of `words`, in any letter case.
    fn choose(&mut self, key: &'static str, words: &[&'static str], doc: &'static str) -> &'static str {
        let (_, given) = self.read(&[key], words[0], doc);
        words.iter().copied().find(|word| word.eq_ignore_ascii_case(&given)).unwrap_or_else(|| {
            self.reader.refuse(key, format!("{given:?} is not supported; use {}", words.join(" or ")));
            words[0]
        })
    }
}

pub fn configure(reader: &mut Reader, vendor: JdbcVendor) -> Option<Connector> {
    let mut config = Translation { reader, ours: Properties::new(), origins: Properties::new() };
    let mut modes = vec!["insert", "upsert", "update"];
    if vendor == JdbcVendor::Aiven {
        modes.push("multi");
    }
    let mode = config.choose("insert.mode", &modes, "`insert`, `upsert` or `update`.");
    config.set("insert.mode", ("insert.mode", mode.replace("multi", "insert")));
    config.rename(&["delete.enabled"], "delete.enabled", "false", "Whether a tombstone deletes its row.");
    // The JDBC sinks apply a partition in its order, which a table that refers to itself depends on.
    config.rename(&["threads"], "threads", "1", "The lanes of each task.");
    let naming = if vendor == JdbcVendor::Debezium { debezium(&mut config) } else { jdbc(&mut config, vendor) };
    errors(&mut config);

    let given =
        |key: &str| config.ours.get(key).cloned().or_else(|| config.reader.peek(&[""], key)).unwrap_or_default();
    if given("pk.mode").eq_ignore_ascii_case("none") && !given("pk.fields").is_empty() {
        config
            .reader
            .ignore(config.origins.get("pk.fields").map_or("pk.fields", String::as_str), "the rows have no key");
        config.ours.insert("pk.fields".to_owned(), String::new());
    }
    // SQLite's JDBC driver creates a missing file.
    let url = config.reader.peek::<String>(&[""], "connection.url").unwrap_or_default();
    if url.starts_with("jdbc:sqlite:") && !url.contains('?') {
        config.ours.insert("connection.url".to_owned(), url + "?mode=rwc");
    }
    let Translation { reader, ours, origins } = config;
    let configure =
        |reader: &mut Reader| rules::with_driver_properties(reader, vendor, |reader| sink::configure(reader, naming));
    reader.as_if_given(ours, &origins, configure)
}

fn jdbc(config: &mut Translation, vendor: JdbcVendor) -> Naming {
    rules::apply_jdbc(config.reader, vendor);
    rules::apply(config.reader, JDBC);
    config.rename(&["pk.mode"], "pk.mode", "none", "`none`, `kafka`, `record_key` or `record_value`.");
    config.rename(&["fields.whitelist"], "fields.include", "", "The only fields to write, beside the key.");
    config.rename(&["batch.size"], "batch.commit.size", "3000", "The most records in one transaction.");
    let quoting = "Whether names keep their letter case.";
    if vendor == JdbcVendor::Confluent {
        rules::apply(config.reader, CONFLUENT);
        let keeps_case = config.choose("quote.sql.identifiers", &["always", "never"], quoting) == "always";
        return Naming { dots: sink::Dots::NameSchema, ..Naming::keeping_case(keeps_case) };
    }
    let keeps_case = config.choose("sql.quote.identifiers", &["true", "false"], quoting) == "true";
    let normalizes = config.choose(
        "table.name.normalize",
        &["false", "true"],
        "Whether all but letters and digits in a table's name become `_`.",
    );
    let dots = if normalizes == "true" { sink::Dots::AndOtherMarksAreUnderscores } else { sink::Dots::NameSchema };
    Naming { dots, ..Naming::keeping_case(keeps_case) }
}

fn debezium(config: &mut Translation) -> Naming {
    rules::apply(config.reader, DEBEZIUM);
    config.rename(&["connection.username"], "connection.user", "", "The user, if not the URL's.");
    let (key, format) = config.read(&["collection.name.format", "table.name.format"], "${topic}", "The target table.");
    let follows_source = format.contains("${source.");
    if follows_source
        && (format.contains("${topic}") || config.reader.keys().any(|key| key == "topics.to.tables.mapping"))
    {
        config.reader.refuse(key, "a table is named after the topic or after a record's source, but not both");
    }
    config.set("table.name.format", (key, format));
    let modes = "`none`, `kafka`, `record_key`, `record_value` or `record_header`.";
    config.replace(&["primary.key.mode"], "pk.mode", "none", modes);
    config.replace(&["primary.key.fields"], "pk.fields", "", "The fields that make the key; by default, all.");
    config.replace(
        &["use.time.zone", "database.time_zone"],
        "db.timezone",
        "",
        "The zone of the times that have none.",
    );
    config.rename(&["truncate.enabled"], "truncate.enabled", "false", "Whether a truncate event empties its table.");
    config.rename(&["batch.size"], "batch.commit.size", "500", "The most records in one transaction.");
    let evolves = config.choose(
        "schema.evolution",
        &["none", "basic", "validate-only"],
        "`basic` creates tables and adds columns.",
    ) == "basic";
    for ours in ["auto.create", "auto.evolve"] {
        config.set(ours, ("schema.evolution", evolves.to_string()));
    }
    let batching = config.choose(
        "keyed.message.batch.mode",
        &["deduplication", "passthrough"],
        "`passthrough` applies every change of a key.",
    );
    config.set("batch.collapse", ("keyed.message.batch.mode", (batching == "deduplication").to_string()));
    for (theirs, ours) in [("field.include.list", "fields.include"), ("field.exclude.list", "fields.exclude")] {
        let (_, list) = config.read(&[theirs], "", "Fields, each as `field` or `topic:field`.");
        let fields = fields_of_the_topic(config.reader, theirs, &list);
        config.set(ours, (theirs, fields));
    }
    let keeps_case =
        config.choose("quote.identifiers", &["false", "true"], "Whether names keep their letter case.") == "true";
    Naming { follows_source, ..Naming::keeping_case(keeps_case) }
}

/// Turns a list of `field` and `topic:field` into plain fields, since our lists hold for all of a sink's topics.
fn fields_of_the_topic(reader: &mut Reader, key: &str, list: &str) -> String {
    let topics: Vec<String> = reader.peek(&[""], "topics").unwrap_or_default();
    let field = |entry: &'_ str| match (entry.split_once(':'), &topics[..]) {
        (None, _) => Some(entry.to_owned()),
        (Some((topic, field)), [only]) if topic.trim() == only => Some(field.to_owned()),
        (Some((topic, _)), [_, ..]) if topics.iter().all(|own| own != topic.trim()) => None,
        (Some(_), _) => {
            reader.refuse(key, "a field can be listed for one topic only if that is the sink's only one; give each topic its own connector");
            None
        }
    };
    split_list(list, ',').filter_map(field).collect::<Vec<_>>().join(",")
}

/// Kafka Connect stops at a bad record, or sends it to a topic. Where it would drop one, we keep it in a table.
fn errors(config: &mut Translation) {
    let is_set = |key: &str| config.reader.peek::<String>(&[""], key).is_some_and(|value| !value.is_empty());
    let has_place =
        ["errors.deadletterqueue.topic.name", "exceptions.table", "opaque.exceptions.table"].into_iter().any(is_set);
    let tolerance =
        config.choose("errors.tolerance", &["none", "all"], "With `all`, a bad record becomes a dead letter.");
    config.set("errors.tolerance", ("errors.tolerance", tolerance.to_owned()));
    if tolerance == "all" && !has_place {
        config.reader.warn(
            "there is no dead letter topic, so bad records are kept in the table rowferry_exceptions, not dropped"
                .to_owned(),
        );
    } else {
        config.rename(
            &["opaque.exceptions.table"],
            "opaque.exceptions.table",
            "",
            "A table for bad records, tried before the topic.",
        );
    }
}
