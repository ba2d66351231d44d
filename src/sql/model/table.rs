//! Describes a table, with its columns and keys, as a database's catalog has it.

use serde::{Deserialize, Serialize};

use crate::connector::{Error, Result};
use crate::record::Type;
use crate::sql::{Identifier, TableName};

/// A table, a view or a user's query, as it was when it was described.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub name: TableName,
    pub kind: TableKind,
    /// The user's SELECT, if this describes a query and not a table.
    pub query: Option<String>,
    pub columns: Vec<Column>,
    /// The primary key comes first, if there is one.
    pub unique_keys: Vec<UniqueKey>,
    pub foreign_keys: Vec<ForeignKey>,
}

/// Says what kind of object a [`Table`] describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    Plain,
    Partitioned,
    /// A sink's target that hands each insert on to a table which inherits from it. Its rows are those tables' too.
    Routing,
    View,
    /// A materialized view, a foreign table or a query, which can be read but not locked.
    Other,
}

/// A primary key, a unique constraint or a unique index.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UniqueKey {
    /// The list is empty for an index on expressions, or on only some of the rows.
    pub columns: Vec<String>,
    pub primary: bool,
    /// Whether a duplicate need not fail its own statement, as under DEFERRABLE or SQL Server's IGNORE_DUP_KEY.
    pub deferrable: bool,
    /// Whether it covers only the start of a column.
    pub by_prefix: bool,
}

/// A foreign key from a table to its parent.
#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    pub name: String,
    pub parent: TableName,
    /// Pairs of this table's column and the parent's.
    pub columns: Vec<(String, String)>,
    /// Whether a change to the parent changes this table's rows.
    pub cascades: bool,
}

/// A column, with all that is needed to read and write it.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    pub nullable: bool,
    /// An insert may leave it out.
    pub has_default: bool,
    /// The database computes it, and it cannot be written.
    pub computed: bool,
    /// An insert may set it, but an update may not.
    pub write_once: bool,
    /// Different values can compare as equal, as `a1` and `A1` do under some collations.
    pub is_loose: bool,
    /// The digits after the point that a number or a time keeps, where its type does not say.
    pub fraction_digits: Option<i32>,
    /// Only the dialect reads these two: the type to cast a bound value to, and how to compare with such a value.
    pub cast: String,
    pub comparison: String,
}

/// All that is needed to read a column's values. Source databases store it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnType {
    #[serde(rename = "type")]
    pub ty: Type,
    /// The type, as the database spells it.
    pub sql: String,
    /// The most characters or bytes that a value may have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub length: Option<u32>,
}

impl Column {
    pub fn new(name: String, kind: ColumnType) -> Self {
        Self {
            name,
            kind,
            nullable: true,
            has_default: false,
            computed: false,
            write_once: false,
            is_loose: false,
            fraction_digits: None,
            cast: String::new(),
            comparison: String::new(),
        }
    }

    /// Whether an insert that leaves it out fails.
    pub fn needs_a_value(&self) -> bool {
        !(self.nullable || self.has_default || self.computed)
    }

    pub fn is_exact_number(&self) -> bool {
        matches!(
            self.kind.ty,
            Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64 | Type::Decimal { .. } | Type::Number
        )
    }

    /// Whether it holds a date, with or without a time. One that is finer than a microsecond travels as text.
    pub fn has_date(&self) -> bool {
        matches!(self.rounded_type(), Type::Timestamp | Type::Instant | Type::Date)
    }

    /// Whether it holds points in time, which need no `db.timezone`.
    pub fn has_zone(&self) -> bool {
        self.kind.ty == Type::Instant || self.kind.sql.starts_with("datetimeoffset")
    }

    /// Returns its type or, for a time that travels as text, the type that would hold that to the microsecond.
    pub fn rounded_type(&self) -> &Type {
        match (&self.kind.ty, self.fraction_digits) {
            (Type::Text, Some(_)) if self.kind.sql.starts_with("time(") => &Type::Time,
            (Type::Text, Some(_)) => &Type::Timestamp,
            (ty, _) => ty,
        }
    }
}

impl Table {
    pub fn of_query(name: TableName, query: String, columns: Vec<Column>) -> Self {
        Self {
            name,
            kind: TableKind::Other,
            query: Some(query),
            columns,
            unique_keys: Vec::new(),
            foreign_keys: Vec::new(),
        }
    }

    /// Returns the columns that a setting lists. It fails if one is missing or is listed twice.
    pub fn require_all(&self, names: &[Identifier], setting: &str) -> Result<Vec<Column>> {
        let columns: Vec<Column> =
            names.iter().map(|name| self.require(name, setting).cloned()).collect::<Result<_>>()?;
        match columns.iter().enumerate().find(|(index, column)| columns[..*index].contains(column)) {
            Some((_, column)) => Err(Error::setup(format!("{setting} names the column {:?} twice", column.name))),
            None => Ok(columns),
        }
    }
    /// Returns the column of this name or, failing that, the only one that differs from it in letter case alone.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name).or_else(|| {
            let lower = name.to_lowercase();
            let mut alike = self.columns.iter().filter(|column| column.name.to_lowercase() == lower);
            alike.next().filter(|_| alike.next().is_none())
        })
    }

    /// Returns the column that a setting names, or an error that lists the table's columns.
    pub fn require(&self, name: &Identifier, setting: &str) -> Result<&Column> {
        self.column(&name.text).ok_or_else(|| {
            let names: Vec<&str> = self.columns.iter().map(|column| column.name.as_str()).collect();
            Error::setup(format!(
                "{setting} names the column {:?}, but {} has only: {}",
                name.text,
                self.name,
                names.join(", ")
            ))
        })
    }

    /// Returns the primary key or, failing that, a unique key with no nullable column. The list is empty if there is
    /// neither.
    pub fn key(&self) -> Vec<&Column> {
        let columns_of =
            |key: &UniqueKey| -> Vec<&Column> { key.columns.iter().filter_map(|name| self.column(name)).collect() };
        let identifies = |key: &&UniqueKey| {
            key.primary || !key.columns.is_empty() && columns_of(key).iter().all(|column| !column.nullable)
        };
        self.unique_keys.iter().find(identifies).map(columns_of).unwrap_or_default()
    }

    /// Returns the unique key made of exactly these columns, in any order.
    pub fn unique_key_on(&self, columns: &[Column]) -> Option<&UniqueKey> {
        let covers = |key: &&UniqueKey| {
            key.columns.len() == columns.len() && columns.iter().all(|column| key.columns.contains(&column.name))
        };
        self.unique_keys.iter().find(covers)
    }

    /// Pairs this table's columns with those of `parent`: as `given`, or else by the one foreign key between the two.
    pub fn join_to(&self, parent: &Table, given: &[JoinPair], setting: &str) -> Result<Vec<(Column, Column)>> {
        let mut links = self.foreign_keys.iter().filter(|key| key.parent == parent.name);
        let pairs: Vec<JoinPair> = match (given, links.next(), links.next()) {
            ([_, ..], ..) => given.to_vec(),
            ([], Some(only), None) => {
                let pair = |(child, parent): &(String, String)| JoinPair {
                    child: Identifier::bare(child),
                    parent: Identifier::bare(parent),
                };
                only.columns.iter().map(pair).collect()
            }
            ([], first, _) => {
                let count = if first.is_some() { "several foreign keys" } else { "no foreign key" };
                return Err(Error::setup(format!(
                    "{} has {count} to {}; set {setting} to child_column=parent_column",
                    self.name, parent.name
                )));
            }
        };
        pairs
            .iter()
            .map(|pair| {
                Ok((self.require(&pair.child, setting)?.clone(), parent.require(&pair.parent, setting)?.clone()))
            })
            .collect()
    }
}

/// One `child_column=parent_column` of a config.
#[derive(Clone, Debug)]
pub struct JoinPair {
    pub child: Identifier,
    pub parent: Identifier,
}

impl crate::config::Parse for JoinPair {
    fn parse(text: &str) -> Result<Self, String> {
        match crate::config::split_list(text, '=').collect::<Vec<_>>()[..] {
            [child, parent] => Ok(Self { child: Identifier::parse(child)?, parent: Identifier::parse(parent)? }),
            _ => Err(format!("{text:?} is not child_column=parent_column")),
        }
    }
}
