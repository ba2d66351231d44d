//! Finds the tables that an entry of `tables` names.

use crate::connector::{Error, Result};
use crate::sql::{Identifier, Session, Table, TableName, TableRef, adb};

pub async fn find(session: &mut Session, listed: &TableRef, mutex_table: &str) -> Result<Vec<Table>> {
    if let Some(exact) = session.find(listed).await? {
        return Ok(vec![exact]);
    }
    let mut found = Vec::new();
    for name in matching_names(session, std::slice::from_ref(listed)).await? {
        let is_ours = |table: &Table| {
            table.name.name.starts_with("rowferry_")
                || table.name.name == mutex_table
                || table.column(adb::OPCODE).is_some()
        };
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
