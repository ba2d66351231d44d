//! Finds the tables that an entry of `tables` or of `tables.exclude` names.

use crate::connector::{Error, Result};
use crate::sql::{Identifier, Session, Table, TableName, TableRef, adb};

/// A wildcard matches neither rowferry's tables nor those for which `is_own` holds. It does not look at excluded tables,
/// since the account may have no right to.
pub async fn find(
    session: &mut Session,
    listed: &TableRef,
    excluded: &[TableRef],
    is_own: &(dyn Fn(&TableName) -> bool + Sync),
) -> Result<Vec<Table>> {
    if let Some(exact) = session.find(listed).await? {
        return Ok(Vec::from_iter(Some(exact).filter(|table| !is_excluded(excluded, &table.name))));
    }
    let (mut found, names) = (Vec::new(), matching_names(session, std::slice::from_ref(listed)).await?);
    let (left_out, names): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| is_excluded(excluded, name));
    for name in names {
        let is_ours =
            |table: &Table| table.name.has_our_prefix() || is_own(&table.name) || table.column(adb::OPCODE).is_some();
        found.extend(session.describe(&name).await?.filter(|table| !is_ours(table)));
    }
    if found.is_empty() && left_out.is_empty() {
        return Err(Error::setup(format!(
            "there is no table {listed}; create it, grant the connector's user SELECT on it, or correct the setting tables"
        )));
    }
    Ok(found)
}

/// Returns the tables that any of `patterns` matches.
pub async fn matching_names(session: &mut Session, patterns: &[TableRef]) -> Result<Vec<TableName>> {
    let all = session.dialect.list_tables(session).await?;
    Ok(all
        .into_iter()
        .filter(|(table, is_visible)| patterns.iter().any(|pattern| pattern.is_like(table, *is_visible)))
        .map(|(table, _)| table)
        .collect())
}

pub fn refers_to(reference: &TableRef, table: &TableName) -> bool {
    let same =
        |typed: &Identifier, real: &str| typed.text == real || !typed.quoted && typed.text.eq_ignore_ascii_case(real);
    same(&reference.name, &table.name)
        && reference.schema.as_ref().is_none_or(|schema| same(schema, table.schema_name()))
}

/// Whether one of the entries of `tables.exclude` names the table. An underscore alone is no wildcard here, since it would
/// hold back tables that nobody meant.
pub fn is_excluded(excluded: &[TableRef], table: &TableName) -> bool {
    excluded
        .iter()
        .any(|entry| refers_to(entry, table) || entry.to_string().contains('%') && entry.is_like(table, true))
}

/// Returns a warning for each entry of `tables.exclude` that names no table, and so may be misspelt.
pub async fn unused_exclusions(session: &mut Session, excluded: &[TableRef]) -> Result<Vec<String>> {
    if excluded.is_empty() {
        return Ok(Vec::new());
    }
    let all = session.dialect.list_tables(session).await?;
    let is_unused = |entry: &&TableRef| !all.iter().any(|(table, _)| is_excluded(std::slice::from_ref(entry), table));
    let warning = |entry| format!("tables.exclude lists {entry}, which matches no table; check the name");
    Ok(excluded.iter().filter(is_unused).map(warning).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Parse;

    #[test]
    fn an_exclusion_has_wildcards_only_if_it_has_a_percent_sign() {
        let excludes = |list: &str, name: &str| {
            is_excluded(&Vec::parse(list).unwrap(), &TableName { schema: Some("hr".into()), name: name.into() })
        };
        assert!(excludes("PAY_SLIP", "pay_slip") && excludes("a, pay%", "payroll") && excludes("hr.%", "staff"));
        assert!(!excludes("pay_slip", "pay-slip") && !excludes("sales.%", "staff") && !excludes("\"pay%\"", "payroll"));
    }
}
