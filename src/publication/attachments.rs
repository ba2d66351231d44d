//! The sets of triggers that fill one publishing table: its own table's, and each watched child's.

use xxhash_rust::xxh3::xxh3_64;

use super::capture_state::{Attachment, CaptureState, TRIGGER_VERSION};
use super::children::ChildTable;
use super::selection::Selected;
use crate::connector::{Error, Fault, Result};
use crate::failpoint;
use crate::sql::{Dialect, Link, Script, Session, Table, TriggerNames, TriggerSpec, WatchSpec};

/// How one wanted set compares with what is there.
pub struct Wanted {
    pub is_current: bool,
    /// It was installed, but somebody has dropped or disabled a trigger.
    pub was_missing: bool,
    /// Something has changed that the old triggers took no account of.
    pub may_have_missed: bool,
}

enum Spec<'a> {
    Own(&'a TriggerSpec<'a>),
    Watch(WatchSpec<'a>),
}

impl Spec<'_> {
    fn names(&self) -> &TriggerNames {
        match self {
            Self::Own(spec) => &spec.names,
            Self::Watch(watch) => &watch.names,
        }
    }

    fn table(&self) -> &Table {
        match self {
            Self::Own(spec) => spec.source,
            Self::Watch(watch) => watch.table(),
        }
    }

    fn attachment(&self, script: Script) -> Attachment {
        Attachment {
            format_version: TRIGGER_VERSION,
            table: self.table().name.clone(),
            names: self.names().clone(),
            digest: script.digest(),
            circumstances: circumstances(self, &script),
            triggers: script.triggers,
        }
    }

    async fn script(&self, session: &mut Session) -> Result<Script> {
        let capture = session.dialect.capture();
        match self {
            Self::Own(spec) => capture.trigger_script(session, spec).await,
            Self::Watch(watch) => capture.watch_script(session, watch).await,
        }
    }
}

fn specs<'a>(selected: &'a Selected, root: &'a TriggerSpec<'a>) -> Result<Vec<Spec<'a>>> {
    let mut specs = vec![Spec::Own(root)];
    add_watches(&selected.children, &[], root, &mut specs);
    let watched = selected.children.iter().filter(|child| specs.iter().any(|spec| matches!(spec, Spec::Watch(watch) if watch.path.iter().any(|link| std::ptr::eq(link.table, &child.table)))));
    match watched.flat_map(|child| &child.parent_columns).find(|column| selected.table.column(&column.name).is_none()) {
        Some(column) => Err(Error::setup(format!(
            "a watched child joins to {:?}, which only the referred object has; join it to a column of {}",
            column.name, selected.table.name
        ))),
        None => Ok(specs),
    }
}

fn add_watches<'a>(
    children: &'a [ChildTable],
    above: &[Link<'a>],
    root: &'a TriggerSpec<'a>,
    specs: &mut Vec<Spec<'a>>,
) {
    for child in children {
        let path = [
            &[Link { table: &child.table, own_columns: &child.own_columns, parent_columns: &child.parent_columns }],
            above,
        ]
        .concat();
        add_watches(&child.children, &path, root, specs);
        if child.is_watched {
            let tag = format!("_{:06x}", xxh3_64(format!("{}.{}", child.table.name, child.alias).as_bytes()) >> 40);
            specs.push(Spec::Watch(WatchSpec { root, names: TriggerNames { tag, ..root.names.clone() }, path }));
        }
    }
}

pub async fn survey(
    session: &mut Session,
    selected: &Selected,
    root: &TriggerSpec<'_>,
    state: &CaptureState,
) -> Result<Vec<Wanted>> {
    let mut wanted = Vec::new();
    for spec in specs(selected, root)? {
        let stored = state.attachments.get(&spec.names().tag);
        let present = session.dialect.capture().triggers_on(session, &spec.table().name).await?;
        let was_missing = stored
            .is_some_and(|stored| stored.triggers.iter().any(|name| !present.contains(&name.as_str().into())))
            && !(state.is_provided && session.dialect.capture().hides_triggers(session, &spec.table().name).await?);
        let script = spec.script(session).await?;
        let is_current = !was_missing && stored.is_some_and(|stored| stored.digest == script.digest());
        let is_news =
            |stored: &Attachment| circumstances(&spec, &script).iter().any(|fact| !stored.circumstances.contains(fact));
        wanted.push(Wanted { is_current, was_missing, may_have_missed: stored.is_some_and(is_news) });
    }
    Ok(wanted)
}

/// The script's own or, for a watch, the columns that it depends on.
fn circumstances(spec: &Spec, script: &Script) -> Vec<String> {
    let Spec::Watch(watch) = spec else { return script.circumstances.clone() };
    let columns = watch
        .path
        .iter()
        .flat_map(|link| link.own_columns.iter().chain(link.parent_columns))
        .chain(watch.root.slots.iter().map(|slot| &slot.column));
    columns.map(|column| format!("{} {}", column.name, column.kind.sql)).collect()
}

/// `wanted` is what [`survey`] found.
pub async fn bring_in_line(
    session: &mut Session,
    selected: &Selected,
    root: &TriggerSpec<'_>,
    wanted: Vec<Wanted>,
    state: &mut CaptureState,
) -> Result<()> {
    let specs = specs(selected, root)?;
    for (spec, _) in specs.iter().zip(wanted).filter(|(_, wanted)| !wanted.is_current) {
        let (table, names) = (spec.table().name.clone(), spec.names().clone());
        let renamed = state.attachments.get(&names.tag).map(|old| &old.names).filter(|old| **old != names);
        let script = failpoint::around("source.triggers", replace(session, spec, renamed))
            .await
            .map_err(|error| error.context(format_args!("cannot install the triggers on {table}")))?;
        tracing::info!(table = ?table.to_string(), publishing_table = ?selected.publishing.to_string(), "installed the triggers");
        state.attachments.insert(names.tag, spec.attachment(script));
    }
    session.run_all(&remove_unwanted(session.dialect, &specs, state)).await
}

/// What [`bring_in_line`] would run, for a script that has a transaction around it where DDL can be undone.
pub async fn statements(
    session: &mut Session,
    selected: &Selected,
    root: &TriggerSpec<'_>,
    wanted: Vec<Wanted>,
    state: &mut CaptureState,
) -> Result<Vec<String>> {
    let (specs, dialect, mut statements) = (specs(selected, root)?, session.dialect, Vec::new());
    for (spec, _) in specs.iter().zip(wanted).filter(|(_, wanted)| !wanted.is_current) {
        let (table, names, script) = (&spec.table().name, spec.names(), spec.script(session).await?);
        let renamed = state.attachments.get(&names.tag).map(|old| &old.names).filter(|old| *old != names);
        let locks = (!script.is_safe_unlocked || renamed.is_some())
            && !dialect.administration().script_style().has_transactional_ddl;
        statements.extend(locks.then(|| dialect.capture().begin_exclusive(table, &names.publishing)));
        statements.extend(script.statements.iter().cloned());
        statements.extend(renamed.into_iter().flat_map(|old| dialect.capture().removal_script(table, old)));
        statements.extend(locks.then(|| dialect.capture().end_exclusive()));
        state.attachments.insert(names.tag.clone(), spec.attachment(script));
    }
    statements.extend(remove_unwanted(dialect, &specs, state));
    Ok(statements)
}

fn remove_unwanted(dialect: &dyn Dialect, specs: &[Spec], state: &mut CaptureState) -> Vec<String> {
    let unwanted = state.attachments.extract_if(.., |tag, _| specs.iter().all(|spec| spec.names().tag != *tag));
    unwanted.flat_map(|(_, old)| dialect.capture().removal_script(&old.table, &old.names)).collect()
}

/// Whether the table's own triggers are as they were left.
pub async fn is_on(session: &mut Session, state: &CaptureState) -> Result<bool> {
    let Some(own) = state.attachments.get("") else { return Ok(false) };
    let present = session.dialect.capture().triggers_on(session, &own.table).await?;
    Ok(own.triggers.iter().all(|name| present.contains(&name.as_str().into())))
}

async fn replace(session: &mut Session, spec: &Spec<'_>, renamed_from: Option<&TriggerNames>) -> Result<Script> {
    let (capture, table) = (session.dialect.capture(), spec.table());
    let script = spec.script(session).await?;
    if script.is_safe_unlocked && renamed_from.is_none() {
        return session.run_all(&script.statements).await.map(|()| script);
    }
    session.script(&capture.begin_exclusive(&table.name, &spec.names().publishing)).await?;
    if session.describe(&table.name).await?.as_ref() != Some(table) {
        return Err(Fault::Outdated.error("the table has just changed"));
    }
    let script = spec.script(session).await?;
    session.run_all(&script.statements).await?;
    session.run_all(&renamed_from.map(|old| capture.removal_script(&table.name, old)).unwrap_or_default()).await?;
    session.script(&capture.end_exclusive()).await.map(|()| script)
}
