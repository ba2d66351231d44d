//! What can be said of a sink before it runs. Nothing here changes the database.

use super::letters::{ledger, opaque, typed};
use super::offsets;
use super::settings::{Config, InsertMode, KeyMode};
use crate::connector::Result;
use crate::sql::{Column, Purpose, Table};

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
    let mut blueprints = vec![offsets::blueprint()];
    blueprints.extend(config.errors.has_tables().then(ledger::blueprint));
    blueprints.extend(config.errors.opaque_table.as_ref().map(opaque::blueprint));
    blueprints.extend(config.replies.outbox());
    if config.errors.table.is_some() {
        let mut session = config.database.connect(Purpose::Apply).await?;
        blueprints.extend(typed::blueprints(&mut session, config).await?);
    }
    Ok(blueprints.iter().flat_map(|blueprint| blueprint.statements(config.database.dialect)).collect())
}
