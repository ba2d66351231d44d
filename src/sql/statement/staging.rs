//! Writes the statements that stage a row in a publishing table, as far as they are the same for every database.

use crate::sql::dialect::join;
use crate::sql::{Column, Opcode, StagingColumn, TriggerCapture, TriggerSpec, WatchSpec, adb};

impl TriggerSpec<'_> {
    /// Returns `INSERT INTO publishing (...)`, which lists the staging columns, the opcode, the shape and then `more`.
    pub fn insert_into(
        &self,
        dialect: &dyn TriggerCapture,
        staging_columns: &[StagingColumn],
        more: &[&str],
    ) -> String {
        let values = match dialect.pack(staging_columns, "") {
            Some(_) => adb::DRIFT.to_owned(),
            None => join(staging_columns, ", ", |staged| dialect.quote(&staged.name)),
        };
        let own = [&[adb::OPCODE, adb::SHAPE], more].concat().join(", ");
        format!("{}INSERT INTO {} ({values}, {own})", self.before_insert, dialect.qualify(&self.names.publishing))
    }

    /// Returns the values of `staging_columns` alone, taken from `row`.
    pub fn staging_values(&self, dialect: &dyn TriggerCapture, staging_columns: &[StagingColumn], row: &str) -> String {
        let value = |staged: &StagingColumn| {
            dialect.staging_value(&staged.column, format!("{row}.{}", dialect.quote(&staged.column.name)))
        };
        dialect.pack(staging_columns, row).unwrap_or_else(|| join(staging_columns, ", ", value))
    }

    /// Returns the values for [`TriggerSpec::insert_into`], taken from `row`.
    pub fn values(
        &self,
        dialect: &dyn TriggerCapture,
        staging_columns: &[StagingColumn],
        row: &str,
        opcode: impl std::fmt::Display,
    ) -> String {
        format!("{}, {opcode}, {}", self.staging_values(dialect, staging_columns, row), self.shape)
    }

    /// Stages `row` as a reference, so that the task reads the table itself. It is what a trigger does when in doubt.
    /// The task passes over a delete if the table has the row, and sends one for any other opcode if it has not.
    pub fn stage_reference(&self, dialect: &dyn TriggerCapture, row: &str, opcode: Opcode) -> String {
        let staging_columns = if opcode == Opcode::Delete { &self.of_deleted } else { &self.identity };
        let (into, values) =
            (self.insert_into(dialect, staging_columns, &[]), self.staging_values(dialect, staging_columns, row));
        format!("{into} VALUES ({values}, {}, {})", opcode as u8, self.reference_shape())
    }

    /// Stages a row that tells the task of a gap. `cause` is an expression.
    pub fn stage_gap(&self, dialect: &dyn TriggerCapture, cause: &str) -> String {
        let (before, publishing) = (self.before_insert, dialect.qualify(&self.names.publishing));
        format!(
            "{before}INSERT INTO {publishing} ({}, {}) VALUES ({}, {cause})",
            adb::OPCODE,
            adb::DRIFT,
            adb::GAP_OPCODE
        )
    }

    /// Stages `row` as it is given.
    pub fn stage(&self, dialect: &dyn TriggerCapture, row: &str, opcode: Opcode) -> String {
        let staging_columns = if opcode == Opcode::Delete { &self.of_deleted } else { &self.staging_columns };
        let (old_columns, old_values) = self.old_row(dialect, opcode == Opcode::Update);
        format!(
            "{} VALUES ({}{old_values})",
            self.insert_into(dialect, staging_columns, old_columns.as_deref().as_slice()),
            self.values(dialect, staging_columns, row, opcode as u8)
        )
    }

    /// Returns what an update's INSERT needs to stage the old row too: more columns, and the text that follows its values.
    pub fn old_row(&self, dialect: &dyn TriggerCapture, is_update: bool) -> (Option<String>, String) {
        if !is_update || self.of_old_row.is_empty() {
            return (None, String::new());
        }
        let columns = join(&self.of_old_row, ", ", |staged| dialect.quote(&staged.name));
        (Some(columns), format!(", {}", self.staging_values(dialect, &self.of_old_row, "old")))
    }

    /// Returns the condition that `row` has the mark of ADB's subscriber, if the table has a column for it.
    pub fn has_mark(&self, dialect: &dyn TriggerCapture, row: &str) -> Option<String> {
        Some(format!("COALESCE({row}.{}, '') = 'T'", dialect.quote(&self.source_mark.as_ref()?.name)))
    }

    /// Returns the condition that this insert or update is what set ADB's mark. One that finds the mark there is a
    /// local edit.
    pub fn is_marked(&self, dialect: &dyn TriggerCapture, event: &str) -> Option<String> {
        let has_mark = |row| self.has_mark(dialect, row);
        match event {
            "insert" => has_mark("new"),
            "update" => Some(format!("({} AND NOT {})", has_mark("new")?, has_mark("old")?)),
            _ => None,
        }
    }
}

impl WatchSpec<'_> {
    /// Finds the published rows above the child row `row`. If that row has their key, no table is read: a read would
    /// miss a parent that the writer's snapshot lacks. `equals` gives the operator that compares with a column.
    pub fn parents_of(&self, dialect: &dyn TriggerCapture, row: &str, equals: impl Fn(&Column) -> &str) -> Parents {
        let value = |row: &str, column: &Column| format!("{row}.{}", dialect.quote(&column.name));
        if let Some(columns) = self.own_columns_for_root() {
            let values: Vec<String> = columns.iter().map(|column| value(row, column)).collect();
            let condition = join(&values, " AND ", |value| format!("{value} IS NOT NULL"));
            return Parents { values, tables: Vec::new(), condition };
        }
        let (mut tables, mut conditions, mut below) = (Vec::new(), Vec::new(), row.to_owned());
        let parents = self.path[1..].iter().map(|link| link.table).chain([self.root.source]);
        for (level, (link, parent)) in self.path.iter().zip(parents).enumerate() {
            let alias = format!("up{level}");
            tables.push(format!("{}{} AS {alias}", dialect.only(parent), dialect.qualify(&parent.name)));
            for (own, above) in link.own_columns.iter().zip(link.parent_columns) {
                conditions.push(format!("{} {} {}", value(&alias, above), equals(above), value(&below, own)));
            }
            below = alias;
        }
        let values = self.root.staging_columns.iter().map(|staged| value(&below, &staged.column)).collect();
        Parents { values, tables, condition: conditions.join(" AND ") }
    }
}

/// The parts of a query for the published rows above a child row.
pub struct Parents {
    /// An expression for each of the root's staging columns.
    pub values: Vec<String>,
    pub tables: Vec<String>,
    pub condition: String,
}

impl Parents {
    /// Returns the query's FROM, if it has tables, and its WHERE.
    pub fn clauses(&self) -> String {
        let from = if self.tables.is_empty() { String::new() } else { format!("FROM {} ", self.tables.join(", ")) };
        format!("{from}WHERE {}", self.condition)
    }

    /// Returns the values for [`TriggerSpec::insert_into`] that stage a reference to each parent.
    pub fn references(&self, dialect: &dyn TriggerCapture, root: &TriggerSpec) -> String {
        let value = |(staged, value): (&StagingColumn, &String)| dialect.staging_value(&staged.column, value.clone());
        format!(
            "{}, {}, {}",
            join(root.staging_columns.iter().zip(&self.values), ", ", value),
            Opcode::Upsert as u8,
            root.shape
        )
    }
}
