//! Keeps back the rows that the setting `where` does not select.
//!
//! The columns of the condition are captured as the key's are, so even a delete or a reference shows whether its row met it.

use std::sync::Arc;

use super::masks::Masks;
use crate::connector::{Error, Result};
use crate::record::{Type, Value};
use crate::sql::{Column, Dialect, TableName, WhereClause};

pub const FILTER_CHANGED: &str = "the setting where has changed, so targets may keep rows that no longer meet it";

/// The condition of one table.
#[derive(Clone)]
pub struct Filter(Arc<WhereClause>);

/// A condition, with the place of each of its columns in one list of columns, unless that lacks one.
pub struct PlacedFilter {
    filter: Filter,
    pub places: Option<Vec<usize>>,
}

impl Filter {
    /// The condition may name only columns that leave as they are, since it would give the others' values away.
    pub fn parse(
        dialect: &dyn Dialect,
        table: &TableName,
        text: &str,
        published: &[Column],
        masks: &Masks,
    ) -> Result<Self> {
        let refused = |reason| Error::setup(format!("the setting where cannot be used for {table}: {reason}"));
        let shown = Vec::from_iter(published.iter().filter(|column| !masks.has(&column.name)).cloned());
        let clause = WhereClause::parse(dialect, text, &shown).map_err(refused)?;
        let has_no_order = |column: &&Column| {
            matches!(column.kind.ty, Type::Bytes | Type::Json | Type::Array(_) | Type::Row(_) | Type::Any)
        };
        if let Some(Column { name, kind, .. }) = clause.compared_columns().into_iter().find(has_no_order) {
            return Err(refused(format!("{name:?} is of the type {:?}, which only IS NULL can test", kind.sql)));
        }
        if let Some(Column { name, kind, .. }) = clause.ordered_columns().into_iter().find(is_only_written_as_text) {
            return Err(refused(format!(
                "{name:?} is of the type {:?}, whose order is unknown; use = or IN",
                kind.sql
            )));
        }
        // Neither a trigger nor the log has the old value of one that is not stored.
        if let Some(Column { name, .. }) = clause.columns.iter().find(|column| column.computed) {
            return Err(refused(format!("{name:?} is generated; test the columns that it is made from")));
        }
        Ok(Self(Arc::new(clause)))
    }

    pub fn columns(&self) -> &[Column] {
        &self.0.columns
    }

    /// Warns of a column whose text the database compares more loosely than the condition does.
    pub fn advice(&self, table: &TableName) -> Option<String> {
        let is_loose_text = |column: &&Column| column.is_loose && column.kind.ty == Type::Text;
        let Column { name, .. } = self.0.compared_columns().into_iter().find(is_loose_text)?;
        Some(format!("the setting where compares {name:?} of {table} exactly, though its collation may ignore case"))
    }

    pub fn place<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> PlacedFilter {
        let places = self.columns().iter().map(|column| names.clone().position(|name| name == column.name));
        PlacedFilter { filter: self.clone(), places: places.collect() }
    }
}

impl PlacedFilter {
    /// Whether the row that has these values at each place may be published. One that lacks a column may not.
    pub fn selects<'a>(&self, value_at: impl Fn(usize) -> &'a Value) -> bool {
        self.places.as_ref().is_some_and(|places| self.filter.0.holds(|index| value_at(places[index])))
    }
}

/// Whether the column is an enum, an interval or the like, which is published as text but does not sort as that does.
fn is_only_written_as_text(column: &&Column) -> bool {
    let sql = column.kind.sql.to_lowercase();
    let name = sql.split('(').next().unwrap_or_default();
    column.kind.ty == Type::Text && !["char", "text", "clob"].iter().any(|word| name.contains(word))
}
