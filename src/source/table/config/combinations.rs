//! Refuses settings that contradict each other, or that would do nothing together.

use super::settings::{CaptureMethod, CapturedEvent, PublicationSettings, RecordLayout, Storage, TableConfig};
use crate::config::Reader;
use crate::sql::{Database, NO_TRIGGERS, cannot_mirror};

const ONLY_FOR_TRIGGERS: [&str; 13] = [
    "poll.method",
    "poll.interval.ms",
    "confirm.batch.size",
    "confirm.timeout.ms",
    "load.balancing",
    "publishing.table",
    "publishing.schema",
    "publishing.tablespace",
    "index.suffix",
    "trigger.suffix",
    "triggers",
    "after.publish",
    "retention.ms",
];
const ONLY_FOR_A_LOG: [&str; 3] = ["slot.name", "log.publication.name", "database.server.id"];

/// Refuses the settings that belong to another method of capture, or to another database's log.
pub fn check_method(reader: &mut Reader, settings: &PublicationSettings, database: &Database) {
    let reads_log = settings.method == CaptureMethod::Log;
    let log_settings = match database.log() {
        Ok(log) if reads_log => log.settings(),
        Err(error) if reads_log => return reader.refuse("capture.method", error.message),
        _ => &[],
    };
    for key in reader.keys() {
        let is_for_triggers =
            |own: &&str| key == *own || key.starts_with("table.") && key.ends_with(&format!(".{own}"));
        if reader.peek::<String>(&[""], key).is_none() {
            continue;
        } else if reads_log && ONLY_FOR_TRIGGERS.iter().any(is_for_triggers) {
            reader.refuse(key, "this applies only to capture.method=triggers; remove it");
        } else if !reads_log && ONLY_FOR_A_LOG.contains(&key) {
            reader.refuse(key, "this applies only to capture.method=log; remove it");
        } else if ONLY_FOR_A_LOG.contains(&key) && !log_settings.contains(&key) {
            reader.refuse(key, format!("this does not apply to {}; remove it", database.dialect.product()));
        }
    }
    if settings.server_id.is_some_and(|id| u32::try_from(id.get()).is_err()) {
        reader.refuse("database.server.id", format!("this may be at most {}", u32::MAX));
    }
}

/// Refuses what would keep a source from telling where its transactions end.
pub fn check_transactions<'a>(
    reader: &mut Reader,
    settings: &PublicationSettings,
    database: &Database,
    mut tables: impl Iterator<Item = &'a TableConfig>,
) {
    if !settings.transactions {
        if settings.transactions_topic.is_some() {
            reader.warn("transactions.topic does nothing without transactions=true".to_owned());
        }
        return;
    }
    let no_snapshots = format!("{} gives no snapshot of several tables; remove it", database.dialect.product());
    let reads_tables = |table: &TableConfig| {
        !table.children.is_empty()
            || table.settings.referred.is_some()
            || table.settings.storage == Some(Storage::Reference)
    };
    reader.refuse_broken([
        ("transactions", !database.dialect.has_snapshots(), no_snapshots.as_str()),
        (
            "transactions",
            settings.method == CaptureMethod::Log && tables.any(reads_tables),
            "children and references are read from tables that are ahead of the log; remove them, or use capture.method=triggers",
        ),
        ("transactions.topic", settings.transactions_topic.is_none(), "this setting is required with transactions=true"),
        ("load.balancing", settings.load_balancing, "a source with transactions has one task; remove one of the two"),
        ("group.size", settings.group_size > 1, "a group's members cannot carry their transactions; remove one of the two"),
    ]);
}

pub fn check(reader: &mut Reader, prefixes: &[&str], config: &TableConfig, database: Option<&Database>) {
    let settings = &config.settings;
    let watch = config.watched().map(|alias| format!("children.{alias}.watch"));
    let has_all_events = [CapturedEvent::Insert, CapturedEvent::Update, CapturedEvent::Delete]
        .iter()
        .all(|event| settings.events.contains(event));
    let mut refusals: Vec<(&str, bool, String)> = vec![
        ("events", settings.events.is_empty(), "list at least one of insert, update and delete".to_owned()),
        (
            "update.trigger.columns",
            !settings.update_columns.is_empty() && !settings.events.contains(&CapturedEvent::Update),
            "this does nothing, since events has no update".to_owned(),
        ),
        (
            "storage.mode",
            settings.storage == Some(Storage::Value) && settings.referred.is_some(),
            "referred.object is read by reference; remove one of the two".to_owned(),
        ),
        (
            "storage.mode",
            settings.storage == Some(Storage::Value) && watch.is_some(),
            "a watched child needs storage.mode=reference, or an old image could overtake a newer one".to_owned(),
        ),
        (
            "columns.mask.key",
            config.has_hashes() && settings.mask_key.as_ref().is_none_or(|key| key.expose().chars().count() < 16),
            "the mask hash needs a secret of at least 16 characters, or anyone could try values until one matches"
                .to_owned(),
        ),
        (
            "retention.ms",
            !settings.marks() && reader.peek::<String>(&prefixes[..1], "retention.ms").is_some(),
            "this does nothing without after.publish=mark".to_owned(),
        ),
        (
            "triggers",
            !settings.is_manual() && database.is_some_and(|database| database.dialect.triggers().is_none()),
            NO_TRIGGERS.to_owned(),
        ),
        (
            "publishing.tablespace",
            settings.tablespace.is_some()
                && database
                    .and_then(|database| database.dialect.triggers())
                    .is_some_and(|triggers| !triggers.has_tablespaces()),
            "this database has no tablespaces; remove it".to_owned(),
        ),
        (
            "publishing.schema",
            settings.publishing_schema.is_some() && database.is_some_and(|database| database.file().is_some()),
            "this database has no schemas; remove it".to_owned(),
        ),
        (
            "before.images",
            settings.before_images && settings.format != RecordLayout::Envelope,
            "only an envelope has a place for the old row; set record.format=envelope".to_owned(),
        ),
        (
            "before.images",
            settings.before_images
                && (settings.storage == Some(Storage::Reference) || settings.referred.is_some() || watch.is_some()),
            "rows that are read by reference have no old state; remove one of the two".to_owned(),
        ),
    ];
    if let Some(dialect) = database.map(|database| database.dialect) {
        let product = dialect.product();
        let lacks_old_rows = dialect.triggers().is_some_and(|triggers| !triggers.stages_old_rows());
        refusals.extend([
            (
                "before.images",
                settings.before_images && lacks_old_rows,
                format!("the triggers on {product} do not stage old rows; remove it"),
            ),
            ("schema.mirror", settings.mirror && dialect.mirroring().is_none(), cannot_mirror(product)),
        ]);
    }
    let shape_the_capture = [
        ("where", settings.filter.is_some()),
        ("before.images", settings.before_images),
        ("events", !has_all_events),
        ("update.trigger.columns", !settings.update_columns.is_empty()),
        ("loop.detection", settings.loop_detection),
        ("publishing.tablespace", settings.tablespace.is_some()),
        ("index.suffix", !settings.index_suffix.0.is_empty()),
        ("trigger.suffix", !settings.trigger_suffix.0.is_empty()),
        (watch.as_deref().unwrap_or_default(), watch.is_some()),
    ];
    let unmade = "this shapes triggers or a table that rowferry makes, but triggers=manual makes none";
    refusals.extend(shape_the_capture.map(|(key, is_set)| (key, is_set && settings.is_manual(), unmade.to_owned())));

    for (key, _, reason) in refusals.into_iter().filter(|(_, applies, _)| *applies) {
        let given_under = prefixes.iter().find(|prefix| reader.peek::<String>(&[prefix], key).is_some());
        reader.refuse(&format!("{}{key}", given_under.copied().unwrap_or_default()), reason);
    }
}
