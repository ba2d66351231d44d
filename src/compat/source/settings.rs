//! Declares the JDBC sources' properties, and refuses those that contradict each other.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::compat::rules::{self, PropertyRule, PropertyRules, RETRIED};
use crate::compat::vendor::JdbcVendor;
use crate::config::{Parse, Pattern, Reader, Secret, Settings, choice, settings, split_list};
use crate::kafka::TopicText;
use crate::source::query::{QueryMode, SignedInteger};
use crate::sql::{Identifier, TableKind, TableRef};

const QUOTED: PropertyRule = PropertyRule::Ignored("names are read from the catalog, and always quoted");
const BATCHED: PropertyRule = PropertyRule::Ignored("rows are read a batch at a time");

const CONFLUENT: PropertyRules = &[
    ("quote.sql.identifiers", QUOTED),
    ("query.retry.attempts table.monitoring.startup.polling.limit.ms", RETRIED),
    ("max.buffer.size poll.linger.ms", BATCHED),
    (
        "transaction.isolation.mode",
        PropertyRule::Only(
            &["DEFAULT", "READ_COMMITTED", "REPEATABLE_READ", "SERIALIZABLE"],
            "each query sees one snapshot of committed rows; remove it",
        ),
    ),
];
const AIVEN: PropertyRules = &[("sql.quote.identifiers table.names.qualify", QUOTED)];

choice! {
    pub enum NumericMapping {
        None = "none" | "",
        PrecisionOnly = "precision_only",
        BestFit = "best_fit",
        EagerDouble = "best_fit_eager_double",
    }
}

choice! {
    pub enum Granularity {
        Millis = "connect_logical",
        MicrosLong = "micros_long",
        MicrosText = "micros_string",
        MicrosIso = "micros_iso_datetime_string",
        NanosLong = "nanos_long",
        NanosText = "nanos_string",
        NanosIso = "nanos_iso_datetime_string",
    }
}

choice! {
    pub enum TableType {
        Table = "TABLE",
        Partitioned = "PARTITIONED TABLE",
        View = "VIEW",
        Other = "MATERIALIZED VIEW" | "FOREIGN TABLE",
    }
}

choice! {
    pub enum ColumnTypes {
        Original = "original",
        Own = "rowferry",
    }
}

impl TableType {
    pub fn is(self, kind: TableKind) -> bool {
        kind == match self {
            Self::Table => TableKind::Plain,
            Self::Partitioned => TableKind::Partitioned,
            Self::View => TableKind::View,
            Self::Other => TableKind::Other,
        }
    }
}

settings! {
    pub struct JdbcSourceProperties {
        /// `bulk`, `incrementing`, `timestamp` or `timestamp+incrementing`.
        "mode" mode: QueryMode,
        /// The column that rises with each new row. By default, the table's automatic key.
        "incrementing.column.name" incrementing_column: Option<Identifier> = "",
        /// The columns with the time of the row's last change.
        "timestamp.column.name" timestamp_columns: Vec<Identifier> = "",
        /// The only tables to read. By default, all.
        "table.whitelist" whitelist: Vec<TableRef> = "",
        /// Tables not to read.
        "table.blacklist" blacklist: Vec<String> = "",
        /// The database, where one connection sees several.
        "catalog.pattern" catalog: Option<Identifier> = "",
        /// A LIKE pattern for the schemas to look in.
        "schema.pattern" schema: Option<Identifier> = "",
        /// The kinds of table to read.
        "table.types" types: Vec<TableType> = "TABLE",
        /// A SELECT in place of tables.
        "query" query: Option<String> = "",
        /// What stands before a table's name in its topic's. With a query, the topic.
        "topic.prefix" prefix: TopicText = "",
        /// The pause after a poll that has left nothing behind.
        "poll.interval.ms" poll_interval: Duration = "5000",
        /// How often to look for new tables.
        "table.poll.interval.ms" table_poll_interval: Duration = "60000",
        /// How far the cursor stays behind. A transaction that commits later than this loses its rows.
        "timestamp.delay.interval.ms" delay: Duration = "0",
        /// What a NUMERIC column becomes: `none`, `precision_only`, `best_fit` or `best_fit_eager_double`.
        "numeric.mapping" numeric_mapping: NumericMapping = "",
        /// An older way to say `precision_only`.
        "numeric.precision.mapping" maps_by_precision: bool = "false",
        /// rowferry's own: with `rowferry`, a few columns keep the types of a QuerySource. By default a connector keeps those that it first had.
        "column.types" column_types: Option<ColumnTypes> = "",
        /// Whether to refuse cursor columns that can be null.
        "validate.non.null" validates: bool = "true",
    }
}

settings! {
    pub struct ConfluentProperties {
        /// The most rows in one batch.
        "batch.max.rows" max_rows: NonZeroUsize = "1000",
        /// Only rows after this many milliseconds since 1970 are read at first; -1 for now.
        "timestamp.initial" timestamp_initial: Option<SignedInteger> = "",
        /// Regular expressions for the tables to read.
        "table.include.list" include: Vec<Pattern> = "",
        /// Regular expressions for tables not to read.
        "table.exclude.list" exclude: Vec<Pattern> = "",
        /// `regex:column,...`
        "incrementing.column.mapping" incrementing_mapping: Vec<ColumnMapping> = "",
        /// `regex:[column|column],...`
        "timestamp.columns.mapping" timestamp_mapping: Vec<ColumnMapping> = "",
        /// The query, if it is to be kept secret.
        "query.masked" masked_query: Option<Secret> = "",
        /// Only `LIMIT n` is supported, and only with a cursor.
        "query.suffix" suffix: Option<LimitSuffix> = "",
        /// What a timestamp becomes. `connect_logical` keeps milliseconds.
        "timestamp.granularity" granularity: Granularity = "connect_logical",
    }
}

settings! {
    pub struct AivenProperties {
        /// The most rows in one batch.
        "batch.max.rows" max_rows: NonZeroUsize = "100",
        /// Only rows after this many milliseconds since 1970 are read at first.
        "timestamp.initial.ms" timestamp_initial: Option<SignedInteger> = "",
        /// Only rows above this are read at first.
        "incrementing.initial" incrementing_initial: Option<SignedInteger> = "",
    }
}

/// The columns of the tables that a pattern matches.
#[derive(Clone, Debug)]
pub struct ColumnMapping {
    pub tables: Pattern,
    pub columns: Vec<Identifier>,
}

impl Parse for ColumnMapping {
    fn parse(text: &str) -> Result<Self, String> {
        let (tables, columns) = text.rsplit_once(':').ok_or_else(|| format!("{text:?} is not regex:column"))?;
        let columns = split_list(columns.trim().trim_matches(['[', ']']), '|')
            .map(Identifier::parse)
            .collect::<Result<_, _>>()?;
        Ok(Self { tables: Pattern::parse(tables.trim())?, columns })
    }
}

/// The number of rows in a `query.suffix` of the form `LIMIT n`.
#[derive(Clone, Copy, Debug)]
pub struct LimitSuffix(NonZeroUsize);

impl Parse for LimitSuffix {
    fn parse(text: &str) -> Result<Self, String> {
        let rows = text.to_uppercase().strip_prefix("LIMIT ").and_then(|rows| NonZeroUsize::parse(rows.trim()).ok());
        rows.map(Self).ok_or_else(|| "only LIMIT and a number is supported here; put anything else in query".to_owned())
    }
}

/// Holds the properties of either vendor's source in one form.
pub struct SourceSettings {
    pub properties: JdbcSourceProperties,
    pub max_rows: NonZeroUsize,
    pub timestamp_initial: Option<SignedInteger>,
    pub incrementing_initial: Option<SignedInteger>,
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
    pub incrementing_mapping: Vec<ColumnMapping>,
    pub timestamp_mapping: Vec<ColumnMapping>,
    pub granularity: Granularity,
}

impl SourceSettings {
    pub fn read(reader: &mut Reader, vendor: JdbcVendor) -> Option<Self> {
        let properties = JdbcSourceProperties::read(reader);
        rules::apply(reader, if vendor == JdbcVendor::Aiven { AIVEN } else { CONFLUENT });
        rules::apply_jdbc(reader, vendor);
        let mut settings = if vendor == JdbcVendor::Aiven {
            Self::of_aiven(reader, properties)
        } else {
            Self::of_confluent(reader, properties)
        }?;
        if settings.properties.maps_by_precision && settings.properties.numeric_mapping == NumericMapping::None {
            settings.properties.numeric_mapping = NumericMapping::PrecisionOnly;
        }
        settings.check(reader);
        Some(settings)
    }

    fn plain(
        properties: JdbcSourceProperties,
        max_rows: NonZeroUsize,
        timestamp_initial: Option<SignedInteger>,
    ) -> Self {
        let (include, exclude, incrementing_mapping, timestamp_mapping) = Default::default();
        let (incrementing_initial, granularity) = (None, Granularity::Millis);
        Self {
            properties,
            max_rows,
            timestamp_initial,
            incrementing_initial,
            include,
            exclude,
            incrementing_mapping,
            timestamp_mapping,
            granularity,
        }
    }

    fn of_aiven(reader: &mut Reader, properties: Option<JdbcSourceProperties>) -> Option<Self> {
        let AivenProperties { max_rows, timestamp_initial, incrementing_initial } = AivenProperties::read(reader)?;
        if timestamp_initial.is_some_and(|initial| initial.0 == -1) {
            reader.refuse("timestamp.initial.ms", "-1 is a moment in 1969 here, not the present; use 0, or remove it");
        }
        let properties = properties?;
        if incrementing_initial.is_some_and(|initial| initial.0 != -1)
            && properties.mode == QueryMode::TimestampAndIncrementing
        {
            reader.refuse(
                "incrementing.initial",
                "with a timestamp, the start is given by timestamp.initial.ms; remove it",
            );
        }
        Some(Self { incrementing_initial, ..Self::plain(properties, max_rows, timestamp_initial) })
    }

    fn of_confluent(reader: &mut Reader, properties: Option<JdbcSourceProperties>) -> Option<Self> {
        let own = ConfluentProperties::read(reader)?;
        let mut properties = properties?;
        if own.masked_query.is_some() && properties.query.is_some() {
            reader.refuse("query.masked", "give either query or this");
        }
        properties.query = properties.query.or(own.masked_query.map(|query| query.expose().to_owned()));
        if own.suffix.is_some() && properties.mode == QueryMode::Bulk {
            reader.refuse("query.suffix", "in bulk mode, put the limit in query");
        }
        let max_rows = own.suffix.map_or(own.max_rows, |LimitSuffix(rows)| rows.min(own.max_rows));
        let ConfluentProperties { include, exclude, incrementing_mapping, timestamp_mapping, granularity, .. } = own;
        Some(Self {
            include,
            exclude,
            incrementing_mapping,
            timestamp_mapping,
            granularity,
            ..Self::plain(properties, max_rows, own.timestamp_initial)
        })
    }

    fn check(&self, reader: &mut Reader) {
        let properties = &self.properties;
        let (has_query, has_patterns) =
            (properties.query.is_some(), !self.include.is_empty() || !self.exclude.is_empty());
        let has_names = !properties.whitelist.is_empty() || !properties.blacklist.is_empty();
        let lists_only_tables =
            properties.types.iter().all(|kind| matches!(kind, TableType::Table | TableType::Partitioned));
        let rules = [
            ("query", has_query && (has_names || has_patterns), "give either a query or lists of tables"),
            (
                "table.blacklist",
                !properties.whitelist.is_empty() && !properties.blacklist.is_empty(),
                "give either table.whitelist or this",
            ),
            (
                "table.include.list",
                has_names && has_patterns,
                "this cannot be mixed with table.whitelist or table.blacklist",
            ),
            ("table.exclude.list", self.include.is_empty() && has_patterns, "this needs table.include.list"),
            (
                "table.types",
                !has_query && !lists_only_tables && properties.whitelist.is_empty(),
                "views are found only by name; list them in table.whitelist",
            ),
            (
                "topic.prefix",
                has_query && properties.prefix.is_empty(),
                "with a query this is the topic, and is required",
            ),
            (
                "incrementing.column.name",
                has_query && properties.mode.increments() && properties.incrementing_column.is_none(),
                "a query needs it in this mode",
            ),
            (
                "timestamp.column.name",
                properties.mode.has_time()
                    && properties.timestamp_columns.is_empty()
                    && (has_query || self.timestamp_mapping.is_empty()),
                "this mode needs it",
            ),
        ];
        reader.refuse_broken(rules);
    }
}
