//! Selects tables for capture by triggers: it chooses each one's publishing table and key, and how its rows are staged.

use std::sync::Arc;

use async_trait::async_trait;

use super::checkpoints;
use super::mutex::MutexRow;
use super::trigger_table::TriggerTable;
use crate::connector::{Error, Result};
use crate::source::table::config::settings::{CapturedEvent, Storage, TableConfig, TableSettings};
use crate::source::table::config::source_config::TableSourceConfig;
use crate::source::table::selection::{self, TableSelector, is_reserved};
use crate::sql::{Column, Identifier, Session, StagingColumn, Table, TableKind, TableName, TableRef, shorten};

struct TriggerSelector<'a> {
    mutex_table: &'a str,
}

#[async_trait]
impl TableSelector for TriggerSelector<'_> {
    type Table = TriggerTable;

    fn is_own(&self, table: &TableName) -> bool {
        table.name == self.mutex_table || table.name == checkpoints::table_name(self.mutex_table)
    }

    async fn apply(
        &self,
        session: &mut Session,
        table: Table,
        config: &TableConfig,
        assignment: usize,
    ) -> Result<TriggerTable> {
        apply(session, table, config, self.mutex_table, assignment).await
    }
}

/// Returns the tables that the config selects now.
pub async fn select(session: &mut Session, config: &TableSourceConfig) -> Result<Vec<TriggerTable>> {
    selection::select(session, config, &TriggerSelector { mutex_table: &config.settings.mutex_table.0 }).await
}

/// Applies the settings to one table, and fails if triggers cannot capture it that way.
pub async fn apply(
    session: &mut Session,
    mut table: Table,
    config: &TableConfig,
    mutex_table: &str,
    assignment: usize,
) -> Result<TriggerTable> {
    let settings = &config.settings;
    let stages_by_any_key = settings.is_manual() || session.triggers()?.stages_by_any_key();
    let publishing = publishing_name(session, &table, settings).await?;
    if publishing == table.name && settings.is_manual() {
        // An outbox is its own source.
        table.columns.retain(|column| !is_reserved(&column.name));
    }
    let refuse = |message: &str| Err(Error::setup(format!("{}: {message}", table.name)));
    if matches!(table.kind, TableKind::View | TableKind::Other) && !settings.is_manual() {
        return refuse(
            "it is not an ordinary table, so its changes cannot be captured; publish a table under it, with this as referred.object",
        );
    }
    let key = match &settings.key_columns[..] {
        [] => default_key(session, &table, mutex_table, &publishing).await?,
        listed => table.require_all(listed, "key.columns")?,
    };
    let route = selection::route_columns(&table, settings)?;
    // Under a deferrable key, two transactions can hold one key at once, and their images come in no order.
    let is_deferrable = table.unique_key_on(&key).is_some_and(|key| key.deferrable) && !settings.is_manual();
    let is_unguarded = !key.is_empty() && table.unique_key_on(&key).is_none() && !stages_by_any_key;
    let by_reference = settings
        .storage
        .map_or(is_deferrable || is_unguarded || settings.referred.is_some() || config.watched().is_some(), |mode| {
            mode == Storage::Reference
        });
    if is_deferrable && !by_reference {
        return refuse("its key is deferrable or has IGNORE_DUP_KEY, which needs storage.mode=reference");
    }
    if key.is_empty() && (by_reference || !settings.events.contains(&CapturedEvent::Insert)) {
        return refuse("it has no key, which references, updates and deletes need; set key.columns");
    }
    if by_reference && settings.before_images {
        return refuse("its rows are staged by reference, and so have no old state; remove before.images");
    }
    let base = Arc::new(selection::resolve(session, table, config, key, route, assignment, None).await?);
    if settings.before_images {
        let staged = |column: &Column| StagingColumn { column: column.clone(), name: column.name.clone() };
        let both_rows = Vec::from_iter(base.columns.iter().chain(&base.columns).map(staged));
        if !session.triggers()?.has_room_for(&both_rows) {
            let table = &base.table.name;
            return Err(Error::setup(format!(
                "{table} has too many columns for before.images; publish fewer, or read the log"
            )));
        }
    }
    Ok(TriggerTable { base, publishing, by_reference })
}

/// Among several unique keys, a capture keeps the one that it has, since the catalog's order changes with maintenance.
async fn default_key(
    session: &mut Session,
    table: &Table,
    mutex_table: &str,
    publishing: &TableName,
) -> Result<Vec<Column>> {
    if table.unique_keys.len() > 1
        && !table.unique_keys[0].primary
        && let Some(mutex_row) = MutexRow::of(session, mutex_table, publishing).await?
        && let Some(names) = mutex_row.state.key()
        && let Some(key) = names.iter().map(|name| table.column(name).cloned()).collect::<Option<Vec<_>>>()
        && !key.is_empty()
        && key.iter().all(|column| !column.nullable)
        && table.unique_key_on(&key).is_some()
    {
        return Ok(key);
    }
    Ok(table.key().into_iter().cloned().collect())
}

pub fn default_publishing_name(table: &TableName) -> TableName {
    table.sibling(shorten(&format!("p_{}", table.name), ""))
}

async fn publishing_name(session: &mut Session, table: &Table, settings: &TableSettings) -> Result<TableName> {
    let exact = |text: &String| Identifier { text: text.clone(), quoted: true };
    let schema = settings.publishing_schema.clone().or_else(|| table.name.schema.as_ref().map(exact));
    let name = match &settings.publishing_table {
        Some(own) => TableRef { schema: own.0.schema.clone().or(schema), name: own.0.name.clone() },
        // Tables of one name in two schemas must not meet there.
        None if settings.publishing_schema.is_some() => TableRef {
            schema,
            name: exact(&shorten(&format!("p_{}_{}", table.name.schema_name(), table.name.name), "")),
        },
        None if settings.is_manual() => {
            TableRef { schema, name: Identifier::bare(default_publishing_name(&table.name).name) }
        }
        None => return Ok(default_publishing_name(&table.name)),
    };
    // ADB's names are in capitals.
    let capitals = TableRef { name: Identifier::bare(name.name.text.to_uppercase()), ..name.clone() };
    for spelling in [&name].into_iter().chain(settings.is_manual().then_some(&capitals)) {
        if let Some(found) = session.find(spelling).await? {
            return Ok(found.name);
        }
    }
    let created = name.as_created(session.dialect);
    let created = TableName { schema: created.schema.filter(|_| table.name.schema.is_some()), name: created.name };
    session.dialect.name_once_created(session, created).await
}
