//! Surveys and installs the sets of triggers that fill one publishing table: its own table's, and each watched child's.

use xxhash_rust::xxh3::xxh3_64;

use super::continuity::TRIGGERS_MISSING;
use super::trigger_survey::TriggerSurvey;
use crate::connector::{Error, Fault, Result};
use crate::failpoint;
use crate::log_target;
use crate::source::table::children::ChildTable;
use crate::source::table::tracking::continuity::{self, differ};
use crate::source::trigger::state::capture_state::{CaptureState, TRIGGER_VERSION, TriggerSet, UnfinishedSet};
use crate::source::trigger::state::mutex::MutexRow;
use crate::source::trigger::state::trigger_table::TriggerTable;
use crate::sql::{
    Session, Table, TableIdentity, TriggerCapture, TriggerNames, TriggerScript, TriggerSpec, WatchLink, WatchSpec,
};

/// Specifies one set of triggers: those on the published table itself, or those on a watched child.
enum TriggerSetSpec<'a> {
    StagingMetadata(&'a TriggerSpec<'a>),
    Watch(WatchSpec<'a>),
}

impl TriggerSetSpec<'_> {
    fn names(&self) -> &TriggerNames {
        match self {
            Self::StagingMetadata(spec) => &spec.names,
            Self::Watch(watch) => &watch.names,
        }
    }

    fn table(&self) -> &Table {
        match self {
            Self::StagingMetadata(spec) => spec.source,
            Self::Watch(watch) => watch.table(),
        }
    }

    /// Returns the columns whose values the triggers depend on, or that the records have.
    fn columns(&self, captured: &TriggerTable) -> Vec<String> {
        let used = match self {
            Self::StagingMetadata(_) => [&captured.columns[..], &captured.key].concat(),
            Self::Watch(watch) => {
                let mut columns = Vec::new();
                ChildTable::walk(&captured.children, &mut |child| {
                    if child.table.name == watch.table().name {
                        columns.extend(child.columns.iter().cloned());
                    }
                });
                columns
            }
        };
        used.into_iter().map(|column| column.name).collect()
    }

    fn trigger_set(&self, script: TriggerScript, identity: Option<TableIdentity>) -> TriggerSet {
        TriggerSet {
            format_version: TRIGGER_VERSION,
            table: self.table().name.clone(),
            names: self.names().clone(),
            digest: script.digest(),
            triggers: script.triggers,
            identity,
        }
    }

    async fn identify(
        &self,
        session: &mut Session,
        captured: &TriggerTable,
        triggers: &[String],
    ) -> Result<TableIdentity> {
        Ok(session.identify(&self.table().name).await?.limited_to(triggers, &self.columns(captured)))
    }

    /// Returns the causes of gaps since `stored` was seen, and the table's identity as it is now. `is_hidden` says that
    /// the account cannot see the triggers.
    async fn compare(
        &self,
        session: &mut Session,
        captured: &TriggerTable,
        stored: Option<&TriggerSet>,
        is_hidden: bool,
    ) -> Result<(Vec<String>, TableIdentity)> {
        let (capture, table) = (session.triggers()?, &self.table().name);
        let (triggers, old) =
            (stored.map_or(&[][..], |stored| &stored.triggers), stored.and_then(|one| one.identity.as_ref()));
        let mut now = self.identify(session, captured, triggers).await?;
        let mut gap_causes = Vec::new();
        if is_hidden {
            // The triggers are taken to be there, in versions that are not known.
            now.triggers = triggers.iter().map(|name| (name.clone(), String::new())).collect();
        } else if stored.is_some_and(|stored| !has_triggers(stored, &now)) {
            gap_causes.push(TRIGGERS_MISSING.to_owned());
        }
        if let Some(old) = old {
            gap_causes.extend(continuity::gap_causes(old, &now, TRIGGERS_MISSING));
            for partition in now.partitions.keys().filter(|partition| !old.partitions.contains_key(*partition)) {
                if capture.may_hide_rows(session, table, partition).await? {
                    gap_causes.push(continuity::NEW_PARTITION.to_owned());
                    break;
                }
            }
        }
        if stored.is_some() && now.misses_replicated_writes && !old.is_some_and(|old| old.misses_replicated_writes) {
            gap_causes.push("replication writes to it, and fires no trigger".to_owned());
        }
        if let Self::Watch(_) = self {
            for cause in &mut gap_causes {
                *cause = format!("in its watched child {table}, {cause}");
            }
        }
        Ok((gap_causes, now))
    }

    async fn script(&self, session: &mut Session) -> Result<TriggerScript> {
        let capture = session.triggers()?;
        match self {
            Self::StagingMetadata(spec) => capture.trigger_script(session, spec).await,
            Self::Watch(watch) => capture.watch_script(session, watch).await,
        }
    }
}

fn specs<'a>(captured: &'a TriggerTable, root: &'a TriggerSpec<'a>) -> Result<Vec<TriggerSetSpec<'a>>> {
    let mut specs = vec![TriggerSetSpec::StagingMetadata(root)];
    add_watches(&captured.children, &[], root, &mut specs);
    let watched = captured.children.iter().filter(|child| specs.iter().any(|spec| matches!(spec, TriggerSetSpec::Watch(watch) if watch.path.iter().any(|link| std::ptr::eq(link.table, &child.table)))));
    match watched.flat_map(|child| &child.parent_columns).find(|column| captured.table.column(&column.name).is_none()) {
        Some(column) => Err(Error::setup(format!(
            "a watched child joins to {:?}, which only the referred object has; join it to a column of {}",
            column.name, captured.table.name
        ))),
        None => Ok(specs),
    }
}

fn add_watches<'a>(
    children: &'a [ChildTable],
    above: &[WatchLink<'a>],
    root: &'a TriggerSpec<'a>,
    specs: &mut Vec<TriggerSetSpec<'a>>,
) {
    for child in children {
        let path = [
            &[WatchLink {
                table: &child.table,
                own_columns: &child.own_columns,
                parent_columns: &child.parent_columns,
            }],
            above,
        ]
        .concat();
        add_watches(&child.children, &path, root, specs);
        if child.is_watched {
            let tag = format!("_{:06x}", xxh3_64(format!("{}.{}", child.table.name, child.alias).as_bytes()) >> 40);
            specs.push(TriggerSetSpec::Watch(WatchSpec {
                root,
                names: TriggerNames { tag, ..root.names.clone() },
                path,
            }));
        }
    }
}

/// Compares each wanted set with what `state` says was installed. It changes nothing.
/// `may_repair` says that the account is to mend what is amiss with triggers whose definition is the wanted one.
pub async fn survey(
    session: &mut Session,
    captured: &TriggerTable,
    root: &TriggerSpec<'_>,
    state: &CaptureState,
    may_repair: bool,
) -> Result<Vec<TriggerSurvey>> {
    let mut wanted = Vec::new();
    for spec in specs(captured, root)? {
        let stored = state.trigger_sets.get(&spec.names().tag);
        let table = &spec.table().name;
        let is_hidden = state.is_provided && session.triggers()?.hides_triggers(session, table).await?;
        let (mut gap_causes, identity) = spec.compare(session, captured, stored, is_hidden).await?;
        if is_hidden && may_repair && stored.is_some() {
            gap_causes.push(
                "it was published again by an account that could not see whether its triggers were there".to_owned(),
            );
        } else if is_hidden
            && stored.and_then(|one| one.identity.as_ref()).is_some_and(|old| differ(&old.id, &identity.id))
        {
            // A gap is not enough, since it could be closed while the table has no triggers.
            return Err(Error::setup(format!(
                "{table} was truncated, rebuilt or swapped, and this account cannot see whether it still has its triggers; \
                 have an administrator publish it again"
            )));
        }
        let script = spec.script(session).await?;
        let has_triggers = stored.is_some_and(|stored| has_triggers(stored, &identity));
        let is_current = has_triggers
            && stored.is_some_and(|stored| stored.digest == script.digest())
            && !(may_repair && (script.repairs_triggers || is_hidden));
        wanted.push(TriggerSurvey { tag: spec.names().tag.clone(), is_current, has_triggers, gap_causes, identity });
    }
    Ok(wanted)
}

fn has_triggers(stored: &TriggerSet, identity: &TableIdentity) -> bool {
    stored.triggers.iter().all(|name| identity.triggers.contains_key(name))
}

/// Returns what the operator should know about the triggers, besides their gaps.
pub async fn blind_spots(
    session: &mut Session,
    captured: &TriggerTable,
    root: &TriggerSpec<'_>,
    state: &CaptureState,
) -> Result<Vec<String>> {
    let capture = session.triggers()?;
    let mut warnings = capture.blind_spots(session, root).await?;
    for spec in specs(captured, root)? {
        if let TriggerSetSpec::Watch(watch) = &spec {
            warnings.extend(capture.watch_advice(session, watch).await?);
        }
        let identity = state.trigger_sets.get(&spec.names().tag).and_then(|stored| stored.identity.as_ref());
        if identity.is_some_and(|identity| identity.misses_replicated_writes) {
            warnings.push(format!(
                "what replication writes to {} is not published; capture it on the server that the application writes to \
                 or, on PostgreSQL, connect as the table's owner",
                spec.table().name
            ));
        }
    }
    Ok(warnings)
}

/// Makes the triggers that [`survey`] found missing or outdated, and stores each set in `mutex_row` as soon as it is
/// there.
pub async fn install_outdated(
    session: &mut Session,
    captured: &TriggerTable,
    root: &TriggerSpec<'_>,
    wanted: Vec<TriggerSurvey>,
    mutex_row: &mut MutexRow,
) -> Result<()> {
    let specs = specs(captured, root)?;
    for (spec, _) in specs.iter().zip(wanted).filter(|(_, wanted)| !wanted.is_current) {
        let table = &spec.table().name;
        failpoint::around("source.triggers", replace(session, captured, spec, mutex_row))
            .await
            .map_err(|error| error.context(format_args!("cannot install the triggers on {table}")))?;
        tracing::info!(target: log_target::PUBLICATION_ATTACHMENTS, table = ?table.to_string(), publishing_table = ?captured.publishing.to_string(), "installed the triggers");
    }
    let mut state = mutex_row.state.clone();
    session.run_all(&remove_unwanted(session.triggers()?, &specs, &mut state)).await?;
    mutex_row.save(session, state).await
}

/// Returns what [`install_outdated`] would run, for a script that has a transaction around it where DDL can be undone.
pub async fn statements(
    session: &mut Session,
    captured: &TriggerTable,
    root: &TriggerSpec<'_>,
    wanted: Vec<TriggerSurvey>,
    state: &mut CaptureState,
) -> Result<Vec<String>> {
    let (specs, dialect, mut statements) = (specs(captured, root)?, session.triggers()?, Vec::new());
    for (spec, _) in specs.iter().zip(wanted).filter(|(_, wanted)| !wanted.is_current) {
        let (table, names, script) = (&spec.table().name, spec.names(), spec.script(session).await?);
        let renamed = state.trigger_sets.get(&names.tag).map(|old| &old.names).filter(|old| *old != names);
        let locks = (!script.is_safe_unlocked || renamed.is_some())
            && !dialect.administration().script_style().has_transactional_ddl;
        if locks {
            statements.push(dialect.begin_exclusive(table, &names.publishing));
        }
        statements.extend(script.statements.iter().cloned());
        statements.extend(renamed.into_iter().flat_map(|old| dialect.removal_script(table, old)));
        if locks {
            statements.push(dialect.end_exclusive());
        }
        state.trigger_sets.insert(names.tag.clone(), spec.trigger_set(script, None));
    }
    statements.extend(remove_unwanted(dialect, &specs, state));
    Ok(statements)
}

fn remove_unwanted(dialect: &dyn TriggerCapture, specs: &[TriggerSetSpec], state: &mut CaptureState) -> Vec<String> {
    let unwanted = state.trigger_sets.extract_if(.., |tag, _| specs.iter().all(|spec| spec.names().tag != *tag));
    let abandoned = state.unfinished_sets.drain(..).filter(|set| specs.iter().all(|spec| *spec.names() != set.names));
    let sets = unwanted.map(|(_, old)| (old.table, old.names)).chain(abandoned.map(|set| (set.table, set.names)));
    sets.flat_map(|(table, names)| dialect.removal_script(&table, &names)).collect()
}

/// Whether the table's own triggers are as they were left.
pub async fn is_on(session: &mut Session, state: &CaptureState) -> Result<bool> {
    let Some(own) = state.trigger_sets.get("") else { return Ok(false) };
    Ok(has_triggers(own, &session.identify(&own.table).await?))
}

/// Replaces one set of triggers. That gives them new versions, which must neither be taken for somebody else's change
/// nor hide one. Where DDL can be undone, the check, the change and the new identity share a transaction. Elsewhere the
/// old versions are forgotten first, and new names are noted first.
async fn replace(
    session: &mut Session,
    captured: &TriggerTable,
    spec: &TriggerSetSpec<'_>,
    mutex_row: &mut MutexRow,
) -> Result<()> {
    let (capture, table, names) = (session.triggers()?, spec.table(), spec.names());
    let is_transactional = session.dialect.administration().script_style().has_transactional_ddl;
    let mut state = mutex_row.state.clone();
    let old = state.trigger_sets.get(&names.tag).cloned();
    let renamed_from = old.as_ref().map(|old| &old.names).filter(|old| *old != names);
    if !is_transactional {
        if let Some(identity) = state.trigger_sets.get_mut(&names.tag).and_then(|old| old.identity.as_mut()) {
            identity.triggers.clear();
        }
        if state.possible_sets().all(|(_, known)| known != names) {
            state.unfinished_sets.push(UnfinishedSet { table: table.name.clone(), names: names.clone() });
        }
        mutex_row.save(session, state.clone()).await?;
    }
    let mut script = spec.script(session).await?;
    let locks = !script.is_safe_unlocked || renamed_from.is_some();
    if locks {
        let begin = match script.drops_triggers || renamed_from.is_some() {
            true => capture.begin_exclusive(&table.name, &names.publishing),
            false => capture.begin_replacing(&table.name, &names.publishing),
        };
        session.script(&begin).await?;
        if session.describe(&table.name).await?.as_ref() != Some(table) {
            return Err(Fault::Outdated.error("the table has just changed"));
        }
        script = spec.script(session).await?;
    }
    let seen = old.as_ref().and_then(|old| old.identity.as_ref());
    if is_transactional && let Some((old, seen)) = old.as_ref().zip(seen) {
        let now = spec.identify(session, captured, &old.triggers).await?;
        if !continuity::gap_causes(seen, &now, TRIGGERS_MISSING).is_empty()
            || !now.partitions.keys().eq(seen.partitions.keys())
        {
            return Err(Fault::Outdated.error("the table has just changed"));
        }
    }
    session.run_all(&script.statements).await?;
    session.run_all(&renamed_from.map(|old| capture.removal_script(&table.name, old)).unwrap_or_default()).await?;
    if locks && !is_transactional {
        session.script(&capture.end_exclusive()).await?;
    }
    let now = spec.identify(session, captured, &script.triggers).await?;
    let identity = match seen {
        // Anything else that has changed meanwhile is for the next survey to find.
        Some(seen) if !is_transactional => TableIdentity { triggers: now.triggers, ..seen.clone() },
        // The next survey must also be the one to find that replication bypasses the new triggers.
        _ => TableIdentity { misses_replicated_writes: seen.is_some_and(|seen| seen.misses_replicated_writes), ..now },
    };
    state.trigger_sets.insert(names.tag.clone(), spec.trigger_set(script, Some(identity)));
    state.unfinished_sets.retain(|set| set.names != *names);
    mutex_row.save(session, state).await?;
    if locks && is_transactional { session.script(&capture.end_exclusive()).await } else { Ok(()) }
}
