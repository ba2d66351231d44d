//! What can be said of a sink before it runs. Nothing here changes the database.

use super::letters::{ledger, opaque, typed};
use super::offsets;
use super::settings::{Config, InsertMode, KeyMode};
use super::target::children_for;
use crate::connector::Result;
use crate::sql::ddl::Blueprint;
use crate::sql::{Column, Purpose, Right, Table};

pub async fn cautions(config: &Config) -> Vec<String> {
    let mut cautions = Vec::new();
    match (config.settings.serial, config.settings.key_mode) {
        (true, KeyMode::None) => cautions
            .push("serial order by key needs a key; with pk.mode=none, order holds for each partition".to_owned()),
        (false, _) if config.has_row_keys() => {
            cautions.push("serial=false changes nothing here: records with a key keep its order".to_owned())
        }
        _ => {}
    }
    // A database that cannot be read is left for the task to report.
    if config.has_row_keys()
        && let Ok(mut session) = config.database.connect(Purpose::Apply).await
    {
        for (name, _) in config.known_tables() {
            cautions.extend(session.find(&name).await.ok().flatten().iter().flat_map(|table| of_key(config, table)));
        }
    }
    cautions
}

fn of_key(config: &Config, table: &Table) -> Vec<String> {
    let named = config.settings.key_fields.iter().filter_map(|field| table.column(config.column_for(None, field)));
    let key: Vec<Column> = named.cloned().collect();
    let mut cautions = Vec::new();
    if key.iter().any(|column| column.nullable) || key.is_empty() && table.key().is_empty() {
        cautions.push(format!(
            "serial order needs a key that is not null, which {} does not ensure; a record whose key is null becomes a dead letter",
            table.name
        ));
    }
    if !key.is_empty() && table.unique_key_on(&key).is_none() && config.settings.insert_mode != InsertMode::Insert {
        cautions.push(format!(
            "{} has no unique index on pk.fields, so a change applies to every row with its key",
            table.name
        ));
    }
    cautions
}

/// It connects only for the typed exceptions tables, which copy their targets' columns.
pub async fn setup_sql(config: &Config) -> Result<Vec<String>> {
    let mut blueprints = own_tables(config);
    if config.errors.table.is_some() {
        let mut session = config.database.connect(Purpose::Apply).await?;
        blueprints.extend(typed::blueprints(&mut session, config).await?);
    }
    Ok(blueprints.iter().flat_map(|blueprint| blueprint.statements(config.database.dialect)).collect())
}

fn own_tables(config: &Config) -> Vec<Blueprint> {
    let mut blueprints = vec![offsets::blueprint()];
    blueprints.extend(config.errors.has_tables().then(ledger::blueprint));
    blueprints.extend(config.errors.opaque_table.as_ref().map(opaque::blueprint));
    blueprints.extend(config.replies.outbox());
    blueprints
}

/// On its own tables, and on the targets that are known before any record is read.
pub async fn missing_rights(config: &Config) -> Result<Vec<String>> {
    let (mut session, settings) = (config.database.connect(Purpose::Apply).await?, &config.settings);
    let mut on_target = vec![Right::Select];
    on_target.extend((settings.insert_mode != InsertMode::Update).then_some(Right::Insert));
    on_target.extend((settings.insert_mode != InsertMode::Insert).then_some(Right::Update));
    on_target.extend(config.deletes().then_some(Right::Delete));
    // Each table with the rights on it, and whether it is a target.
    let mut needs = Vec::new();
    for (table, topic) in config.known_tables() {
        needs.push((table, on_target.clone(), true));
        let mut children: Vec<_> = children_for(&config.children, topic).collect();
        while let Some(child) = children.pop() {
            needs.push((child.link.table.clone(), vec![Right::Select, Right::Insert, Right::Delete], true));
            children.extend(children_for(&child.children, topic));
        }
    }
    let mut own = own_tables(config);
    // These are named after the targets, and one that is missing is reported below.
    own.extend(typed::blueprints(&mut session, config).await.unwrap_or_default());
    needs.extend(own.into_iter().map(|blueprint| (blueprint.name, Right::READ_AND_WRITE.to_vec(), false)));

    let mut missing = Vec::new();
    for (table, mut rights, is_target) in needs {
        let found = session.find(&table).await?;
        if found.is_none() && is_target && !settings.auto_create {
            missing
                .push(format!("the account sees no table {table}; create it, grant rights on it, or set auto.create"));
            continue;
        }
        rights.extend(found.is_none().then_some(Right::Create));
        rights.extend((is_target && settings.auto_evolve).then_some(Right::Alter));
        let name = found.map_or_else(|| table.as_created(session.dialect), |found| found.name);
        missing.extend(session.missing_rights(&name, &rights).await?);
    }
    Ok(missing)
}
