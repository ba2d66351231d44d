//! Puts a capture in place, and decides for each table whether the log goes on from what was published of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::entries::{Capture, Entries};
use super::selection::{self, LogTable};
use super::state::{Published, StoredOffsets, TableState};
use crate::connector::{Error, Gap, Result, SourceOffset, TaskContext};
use crate::failpoint;
use crate::source::table::backfill_progress::{BackfillOrder, BackfillProgress};
use crate::source::table::config::compat::Predecessor;
use crate::source::table::config::settings::CaptureMethod;
use crate::source::table::config::source_config::TableSourceConfig;
use crate::source::table::hidden;
use crate::source::table::hidden::filter::FILTER_CHANGED;
use crate::source::table::selection::parents_first;
use crate::source::table::tracking::catalog_watch::{CatalogState, CatalogWatch};
use crate::source::table::tracking::continuity::{self, differ};
use crate::source::table::tracking::fields;
use crate::sql::{LogCapture, LogNames, LogSnapshot, LogSpec, Session, TableIdentity};

const NOT_LOGGED: &str = "it was taken out of the publication, or the publication was altered";
const MAY_SHOW_HIDDEN: &str =
    "it is new and has a column that the config hides in another table, so its first rows were not published";
const NEW_DEFAULT: &str = "it has a new column whose default the rows that were published earlier lack";

/// What becomes of the existing rows of a table that is new to the source.
enum FirstBackfill {
    AsConfigured,
    /// The connector that it has taken over from has published them.
    Done,
    /// The table has just been made, and the product that the source stands in for would have seen them inserted.
    Required,
}

/// A capture that is in place, with the tables as they were when it was checked.
pub struct Installed {
    pub log: Arc<dyn LogCapture>,
    pub spec: LogSpec,
    pub capture: Capture,
    pub catalog: CatalogWatch,
    /// The log's own fingerprint, from before the tables' identities were read.
    pub logging: String,
    pub tables: Vec<LogTable>,
    pub published: Published,
    pub stored_tables: BTreeMap<String, TableState>,
    first_backfill: FirstBackfill,
    /// Why the log does not go on from the offsets, if it does not.
    pub gap: Option<&'static str>,
}

/// Describes the selected tables, or fails with all that is missing to read their changes. `before` is the state that the
/// catalog was last seen in.
async fn describe_tables(
    session: &mut Session,
    config: &TableSourceConfig,
    log: &dyn LogCapture,
    names: LogNames,
    mut before: Option<CatalogState>,
) -> Result<(Vec<LogTable>, CatalogWatch, LogSpec)> {
    log.protect_writers(session, &names).await?;

    // The catalog must not have changed while the tables were described.
    let (tables, catalog) = loop {
        let tables = parents_first(selection::select(session, config).await?);
        let involved = tables.iter().flat_map(|table| table.involved()).collect();
        let catalog = CatalogWatch::start(session, config, involved).await?;
        if before.replace(catalog.state().clone()).as_ref() == Some(catalog.state()) {
            break (tables, catalog);
        }
    };
    let spec = selection::spec(names, &tables);
    let problems = log.problems(session, &spec).await?;
    if !problems.is_empty() {
        return Err(Error::setup(problems.join(". Also, ")));
    }
    Ok((tables, catalog, spec))
}

/// Makes the server keep the tables' changes, or fails with all that is missing for that.
pub async fn install(
    session: &mut Session,
    config: &TableSourceConfig,
    context: &TaskContext,
    offsets: &[SourceOffset],
) -> Result<Installed> {
    let (log, entries) = (config.database.log()?, Entries(context));
    // Where only the config topic was lost, the offsets still say where to go on.
    let adopted = || Capture {
        id: StoredOffsets::capture_of(offsets).unwrap_or_else(|| Uuid::new_v4().to_string()),
        ..Capture::default()
    };
    let mut capture = entries.capture()?.unwrap_or_else(adopted);
    let wanted = selection::names(session, config, context).await?;
    let is_passing = capture.is_leaving || config.settings.method != CaptureMethod::Log;
    let names = capture.names.clone().filter(|_| is_passing).unwrap_or(wanted);
    let (tables, catalog, spec) = describe_tables(session, config, &*log, names, None).await?;
    // The server goes on making a slot after the task has ended. So a name that nobody else has is stored first.
    if capture.names.is_none() {
        let slots = log.slots(session, std::slice::from_ref(&spec.names)).await?;
        if slots.iter().all(|slot| slot.names.slot != spec.names.slot) {
            (capture.names, capture.database) = (Some(spec.names.clone()), config.database.address());
            entries.put_capture(&capture).await?;
        }
    }

    let StoredOffsets { published, tables: stored_tables } = StoredOffsets::read(offsets, &capture.id)?;
    let predecessor = match &config.compat {
        Some(compat) if published.is_none() => compat.predecessor(offsets)?,
        _ => None,
    };
    let has_lost_offsets = published.is_none() && predecessor.is_none() && capture.has_offsets;
    let selection = config.compat.as_ref().map(|compat| format!("{:016x}", xxh3_64(compat.identity().as_bytes())));
    let has_same_patterns = selection.is_some() && published.as_ref().is_some_and(|last| last.selection == selection);
    let stored = published.as_ref().map(|published| &published.position).or(capture.start.as_ref());
    let start = match &predecessor {
        Some(other) => log.take_over(session, &spec, &other.position).await?,
        None => failpoint::around("source.log.install", log.install(session, &spec, stored)).await?,
    };
    let first_backfill = match predecessor {
        Some(Predecessor { has_backfilled: true, .. }) => FirstBackfill::Done,
        None if has_same_patterns => FirstBackfill::Required,
        _ => FirstBackfill::AsConfigured,
    };
    for warning in start.warnings {
        context.report.warn(warning);
    }
    if let Some(former) = capture.names.as_ref().filter(|former| former.slot != spec.names.slot) {
        context.report.warn(format!(
            "the slot {} is no longer read, and keeps the log; drop it with `rowferry captures drop`",
            former.slot
        ));
    }
    let gap = if has_lost_offsets { Some("its offsets were lost or reset") } else { start.gap };
    if !capture.has_offsets && capture.start.is_none()
        || capture.names.as_ref() != Some(&spec.names)
        || capture.database != config.database.address()
    {
        capture.start = Some(start.position.clone()).filter(|_| !capture.has_offsets);
        (capture.names, capture.database) = (Some(spec.names.clone()), config.database.address());
        entries.put_capture(&capture).await?;
    }
    let micros = match published.filter(|_| gap.is_none()) {
        Some(published) => published.micros,
        None => session.now().await?,
    };
    let published = Published { capture: capture.id.clone(), position: start.position, micros, selection };
    let logging = log.fingerprint(session, &spec.names).await?;
    Ok(Installed { log, spec, capture, catalog, logging, tables, published, stored_tables, first_backfill, gap })
}

/// Does as [`install`] for a task that goes on reading the log. The caller fills in `stored_tables`.
pub async fn follow_catalog(
    session: &mut Session,
    config: &TableSourceConfig,
    (capture, names): (Capture, LogNames),
    published: Published,
    before: CatalogState,
) -> Result<Installed> {
    let log = config.database.log()?;
    let (tables, catalog, spec) = describe_tables(session, config, &*log, names, Some(before)).await?;
    failpoint::around("source.log.install", log.follow_tables(session, &spec, &published.position)).await?;
    Ok(Installed {
        logging: log.fingerprint(session, &spec.names).await?,
        stored_tables: BTreeMap::new(),
        first_backfill: if config.compat.is_some() { FirstBackfill::Required } else { FirstBackfill::AsConfigured },
        gap: None,
        log,
        spec,
        capture,
        catalog,
        tables,
        published,
    })
}

impl Installed {
    /// Returns the state of each selected table, and offsets that note which tables are no longer selected. Only those
    /// stay in `stored_tables`. It stores the gaps that it finds, which are found again until the states have been committed.
    pub async fn assess(
        &mut self,
        session: &mut Session,
        context: &TaskContext,
        identities: &[TableIdentity],
    ) -> Result<(Vec<TableState>, Vec<SourceOffset>)> {
        let (entries, mut states) = (Entries(context), Vec::new());
        let known_tables = Vec::from_iter(self.stored_tables.keys().cloned());
        for captured in &self.tables {
            let name = captured.table.name.to_string();
            let (stored, cut) =
                (self.stored_tables.remove(&name), entries.cut(&name)?.filter(|_| !self.capture.is_leaving));
            let mut causes = Vec::from_iter(self.gap.map(str::to_owned));
            let now = self.identities_of(captured, identities);
            if let Some(stored) = stored.as_ref().filter(|_| causes.is_empty()) {
                causes = gap_causes(session, captured, &stored.identities, &now).await?;
            }
            let is_new = stored.is_none();
            let has_published = !is_new || cut.as_ref().is_some_and(|cut| cut.inherited.is_some());
            let mut state = match (stored, cut) {
                (Some(stored), _) => stored,
                (None, Some(cut)) => {
                    let covered = Some(LogSnapshot { through: cut.offset, unfinished: None });
                    TableState { covered, ..cut.inherited.unwrap_or_default() }
                }
                (None, None) => TableState::default(),
            };
            if self.gap.is_some() {
                // Offsets in another log mean nothing.
                (state.covered, state.references_until) = (None, 0);
            }
            (state.capture, state.identities) = (self.capture.id.clone(), now);
            let filter = std::mem::replace(&mut state.filter, captured.filter_text().to_owned());
            if filter != state.filter && has_published {
                causes.push(FILTER_CHANGED.to_owned());
            }
            let has_gap = !causes.is_empty();
            causes.extend(follow_config(captured, context, &mut state, has_gap)?);
            match self.first_backfill {
                FirstBackfill::Done if is_new && !has_gap => state.backfill = BackfillOrder::carried_out(),
                FirstBackfill::Required if is_new && may_be_renamed(captured, &known_tables) => {
                    state.backfill = BackfillOrder::carried_out();
                    causes.push(MAY_SHOW_HIDDEN.to_owned());
                }
                FirstBackfill::Required if is_new => {
                    (state.backfill.is_requested, state.backfill.copied) = (true, false)
                }
                _ => {}
            }
            if let Some(order) = entries.order(&name)?.filter(|order| order.id != state.requested) {
                state.requested.clone_from(&order.id);
                // An earlier capture's request must not narrow the first backfill, nor one that a gap has ordered.
                if !is_new && (order.condition.is_none() || !state.is_backfilling(captured)) {
                    state.backfill = order;
                }
            }
            for cause in causes {
                entries.open_gap(&name, Gap::new(cause)).await?;
            }
            states.push(state);
        }
        let mut noted = Vec::new();
        for (name, state) in self.stored_tables.iter_mut().filter(|(_, state)| !state.identities.is_empty()) {
            state.identities.clear();
            noted.push(state.to_offset(name));
        }
        Ok((states, noted))
    }

    /// Returns the identities of the table and of its watched children, limited to what is published of them.
    fn identities_of(&self, captured: &LogTable, identities: &[TableIdentity]) -> BTreeMap<String, TableIdentity> {
        let watched = captured.watched_paths().into_iter().map(|path| (&path[0].table.name, &path[0].columns));
        let mut own = BTreeMap::new();
        for (table, columns) in [(&captured.table.name, &captured.columns)].into_iter().chain(watched) {
            let identity = &identities[self.spec.place_of(table)];
            let columns = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
            own.insert(
                table.to_string(),
                identity.clone().limited_to(&Vec::from_iter(identity.triggers.keys().cloned()), &columns),
            );
        }
        own
    }
}

/// Whether a new table may be one of the `known` ones under a name for which the config hides less.
fn may_be_renamed(captured: &LogTable, known: &[String]) -> bool {
    let is_hidden_elsewhere = |name: &str| {
        captured.compat.as_ref().is_some_and(|compat| known.iter().any(|table| !compat.wants(table, name)))
    };
    captured.columns.iter().any(|column| !captured.key.contains(column) && is_hidden_elsewhere(&column.name))
}

async fn gap_causes(
    session: &mut Session,
    captured: &LogTable,
    before: &BTreeMap<String, TableIdentity>,
    now: &BTreeMap<String, TableIdentity>,
) -> Result<Vec<String>> {
    if before.is_empty() {
        return Ok(vec!["the connector's config left it out for a time".to_owned()]);
    }
    let mut causes = Vec::new();
    for (old, new) in now.iter().filter_map(|(name, new)| Some((before.get(name)?, new))) {
        causes.extend(continuity::gap_causes(old, new, NOT_LOGGED));
        for partition in new.partitions.keys().filter(|partition| !old.partitions.contains_key(*partition)) {
            if !differ(&old.id, &new.id)
                && session.triggers()?.may_hide_rows(session, &captured.table.name, partition).await?
            {
                causes.push(continuity::NEW_PARTITION.to_owned());
            }
        }
    }
    causes.dedup();
    Ok(causes)
}

/// Orders a backfill of whatever the records have gained, or of everything after a gap or with a new key or topic.
///
/// A source that stands in for another product's must not repeat rows for a new column, since they may be an outbox's
/// events. The cause of a gap is returned instead.
fn follow_config(
    captured: &LogTable,
    context: &TaskContext,
    state: &mut TableState,
    has_gap: bool,
) -> Result<Option<String>> {
    hidden::check_renames(captured, &context.hidden_fields, &mut state.seen_columns)?;
    let (gained, has_regained) = fields::follow(captured, &mut state.fields, &mut state.former_fields);
    let key = Vec::from_iter(captured.key.iter().map(|column| column.name.clone()));
    let has_new_key = std::mem::replace(&mut state.key, key) != state.key;
    let destination = std::mem::replace(&mut state.destination, fields::destination(captured, context));
    let is_filled_by_mirror = captured.mirror.as_ref().is_some_and(|mirror| mirror.follow(&mut state.columns));
    let everything = has_gap
        || is_filled_by_mirror
        || has_regained
        || has_new_key
        || differ(&destination, &state.destination)
        || state.backfill.id.is_empty();
    let is_filled = |path: &Vec<String>| {
        captured.columns.iter().any(|column| path[0] == column.name && (column.has_default || column.computed))
    };
    let gap =
        (captured.compat.is_some() && !everything && gained.iter().any(is_filled)).then(|| NEW_DEFAULT.to_owned());
    if everything || !gained.is_empty() && captured.compat.is_none() {
        let is_done = state.present_progress().iter().all(BackfillProgress::is_done);
        state.backfill.add_fields(gained, everything, is_done);
    }
    // A table that has had a key, or no backfill, has published rows, which a copy would repeat.
    state.backfill.copied |=
        !captured.key.is_empty() || !captured.settings().backfills() && !state.backfill.is_requested;
    Ok(gap)
}
