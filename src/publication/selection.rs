//! Finds the tables that a config names, and decides what each publishes.

use std::sync::Arc;

use super::children::ChildTable;
use super::settings::{Config, TableConfig};
use crate::connector::{Error, Result};
use crate::sql::{Column, Identifier, Session, Table, TableKind, TableName, TableRef, adb, shorten};

/// Columns that ADB adds to source tables.
const ALLOWED_ADB_COLUMNS: [&str; 2] = ["adb_source", "adb_trackingid"];

/// A table with its settings applied.
pub struct Selected {
    pub table: Table,
    pub config: TableConfig,
    pub publishing: TableName,
    pub topic: Arc<str>,
    /// The published columns, in the table's order.
    pub columns: Vec<Column>,
    /// Empty if the table has no key.
    pub key: Vec<Column>,
    pub children: Vec<ChildTable>,
}

impl Selected {
    /// The table and all its descendants.
    pub fn tables_read(&self) -> Vec<&TableName> {
        let mut names = vec![&self.table.name];
        ChildTable::walk(&self.children, &mut |child| names.push(&child.table.name));
        names
    }

    /// What the user should know from the start.
    pub fn advice(&self) -> Option<String> {
        self.key.is_empty().then(|| {
            format!(
                "{} has no key, so only its inserts are published; updates and deletes need key.columns",
                self.table.name
            )
        })
    }

    /// Whether the column lists let a column of this name through.
    pub fn wants(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name) || is_listed(&self.config, name)
    }
}

fn is_listed(config: &TableConfig, name: &str) -> bool {
    let lists = |list: &[Identifier]| {
        list.iter()
            .any(|listed| listed.text == name || !listed.quoted && listed.text.to_lowercase() == name.to_lowercase())
    };
    (config.settings.include.is_empty() || lists(&config.settings.include)) && !lists(&config.settings.exclude)
}

pub async fn select(session: &mut Session, config: &Config) -> Result<Vec<Selected>> {
    let mut selected: Vec<Selected> = Vec::new();
    let mut unused_overrides: Vec<&TableRef> = config.overrides.iter().map(|(name, _)| name).collect();
    for listed in &config.settings.tables {
        for table in find(session, listed).await? {
            if selected.iter().any(|earlier| earlier.table.name == table.name) {
                continue;
            }
            let own = config.overrides.iter().find(|(name, _)| names(name, &table.name));
            unused_overrides.retain(|name| own.is_none_or(|(own, _)| own != *name));
            selected.push(apply(session, table, own.map_or(&config.default, |(_, own)| own)).await?);
        }
    }
    match unused_overrides.first() {
        Some(name) => Err(Error::setup(format!(
            "the settings table.{name}.* match none of the published tables, or one that has others; correct the name"
        ))),
        None => Ok(selected),
    }
}

fn names(reference: &TableRef, table: &TableName) -> bool {
    let same =
        |typed: &Identifier, real: &str| typed.text == real || !typed.quoted && typed.text.eq_ignore_ascii_case(real);
    same(&reference.name, &table.name)
        && reference.schema.as_ref().is_none_or(|schema| same(schema, table.schema.as_deref().unwrap_or("main")))
}

async fn find(session: &mut Session, listed: &TableRef) -> Result<Vec<Table>> {
    if let Some(exact) = session.find(listed).await? {
        return Ok(vec![exact]);
    }
    let mut found = Vec::new();
    for name in matching_names(session, std::slice::from_ref(listed)).await? {
        let is_ours = |table: &Table| table.name.name.starts_with("rowferry_") || table.column(adb::OPCODE).is_some();
        found.extend(session.describe(&name).await?.filter(|table| !is_ours(table)));
    }
    if found.is_empty() {
        return Err(Error::setup(format!("there is no table {listed}; create it, or correct the setting tables")));
    }
    Ok(found)
}

/// The tables that any of `patterns` matches.
pub async fn matching_names(session: &mut Session, patterns: &[TableRef]) -> Result<Vec<TableName>> {
    let all = session.dialect.list_tables(session).await?;
    let matches = |pattern: &TableRef, (table, is_visible): &(TableName, bool)| {
        is_like(&pattern.name, &table.name)
            && pattern
                .schema
                .as_ref()
                .map_or(*is_visible, |schema| is_like(schema, table.schema.as_deref().unwrap_or("main")))
    };
    Ok(all
        .into_iter()
        .filter(|table| patterns.iter().any(|pattern| matches(pattern, table)))
        .map(|(table, _)| table)
        .collect())
}

/// SQL's LIKE, in any letter case. A quoted name has no wildcards.
pub fn is_like(pattern: &Identifier, name: &str) -> bool {
    if pattern.quoted {
        return pattern.text == name;
    }
    let name: Vec<char> = name.to_lowercase().chars().collect();
    // Whether the pattern so far can match the first n characters.
    let mut reachable: Vec<bool> = (0..=name.len()).map(|count| count == 0).collect();
    for symbol in pattern.text.to_lowercase().chars() {
        if symbol == '%' {
            (1..=name.len()).for_each(|count| reachable[count] |= reachable[count - 1]);
        } else {
            (1..=name.len()).rev().for_each(|count| {
                reachable[count] = reachable[count - 1] && (symbol == '_' || symbol == name[count - 1])
            });
            reachable[0] = false;
        }
    }
    reachable[name.len()]
}

async fn apply(session: &mut Session, table: Table, config: &TableConfig) -> Result<Selected> {
    let settings = &config.settings;
    if table.kind == TableKind::View {
        return Err(Error::setup(format!(
            "{} is not an ordinary table, so its changes cannot be captured; publish the tables under it",
            table.name
        )));
    }
    let mut key: Vec<Column> = table.key().into_iter().cloned().collect();
    if !settings.key_columns.is_empty() {
        key = settings
            .key_columns
            .iter()
            .map(|name| table.require(name, "key.columns").cloned())
            .collect::<Result<_>>()?;
    }
    if key.iter().enumerate().any(|(index, column)| key[..index].contains(column)) {
        return Err(Error::setup("key.columns names a column twice"));
    }
    for name in &settings.include {
        table.require(name, "columns.include")?;
    }
    let children = ChildTable::resolve(session, &table, &config.children).await?;
    let is_needed =
        |column: &Column| key.contains(column) || children.iter().any(|child| child.parent_columns.contains(column));
    let columns: Vec<Column> =
        table.columns.iter().filter(|column| is_needed(column) || is_listed(config, &column.name)).cloned().collect();
    check_columns(&table, config, &columns, is_needed)?;

    let publishing = match &settings.publishing_table {
        Some(own) => {
            let existing = session
                .find(&own.0)
                .await?
                .filter(|found| own.0.schema.is_some() || found.name.schema == table.name.schema);
            let name = existing.map_or_else(|| own.0.as_created(session.dialect), |found| found.name);
            TableName { schema: table.name.schema.clone().map(|beside| name.schema.unwrap_or(beside)), name: name.name }
        }
        None => table.name.sibling(shorten(&format!("p_{}", table.name.name), "")),
    };
    let topic = settings.topic.topic_of(&settings.topic_prefix, &table.name)?;
    Ok(Selected { config: config.clone(), publishing, topic, columns, key, children, table })
}

fn check_columns(
    table: &Table,
    config: &TableConfig,
    columns: &[Column],
    is_needed: impl Fn(&Column) -> bool,
) -> Result<()> {
    let refuse = |message: String| Err(Error::setup(format!("{}: {message}", table.name)));
    if let Some(needed) =
        config.settings.exclude.iter().filter_map(|name| table.column(&name.text)).find(|column| is_needed(column))
    {
        return refuse(format!(
            "the column {:?} is part of the key or of a join; take it out of columns.exclude",
            needed.name
        ));
    }
    for column in columns {
        let lower = column.name.to_lowercase();
        if lower.starts_with(adb::PREFIX) && !ALLOWED_ADB_COLUMNS.contains(&lower.as_str()) {
            return refuse(format!(
                "names that begin ADB_ belong to the publishing table; rename the column {:?}, or list it in columns.exclude",
                column.name
            ));
        }
        if config.settings.aliases.contains(&column.name) {
            return refuse(format!(
                "{:?} is both a column and an alias in children; choose another alias",
                column.name
            ));
        }
    }
    if columns.is_empty() {
        refuse("no column is left to publish; check columns.include and columns.exclude".to_owned())
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_follow_like() {
        let like = |pattern: &str, name| is_like(&Identifier::bare(pattern), name);
        assert!(like("ORDER%", "order_lines") && like("%", "a") && like("t_b%1", "tab1") && like("gr__e", "größe"));
        assert!(!like("order_", "order") && !like("%s", "stock") && !like("a", "ab"));
    }
}
