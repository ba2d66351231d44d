//! Says what the triggers of a published table, and of its watched children, must stage.

use serde::{Deserialize, Serialize};

use crate::sql::{Column, Table, TableName, shorten};

/// A source column, and the column of the publishing table that receives it.
#[derive(Clone, Debug)]
pub struct StagingColumn {
    pub column: Column,
    pub name: String,
}

/// Says which kinds of change are staged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Events {
    pub insert: bool,
    pub update: bool,
    pub delete: bool,
}

impl Events {
    pub const ALL: Self = Self { insert: true, update: true, delete: true };

    /// Returns each event's keyword, and whether it is staged.
    pub fn each(self) -> [(&'static str, bool); 3] {
        [("insert", self.insert), ("update", self.update), ("delete", self.delete)]
    }
}

/// The parts from which the names of one table's triggers and their helpers are made. Source databases store it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TriggerNames {
    pub publishing: TableName,
    /// This is empty for the published table, and different for each watched child.
    pub tag: String,
    pub suffix: String,
}

impl TriggerNames {
    pub fn of(&self, role: &str) -> TableName {
        self.publishing
            .sibling(shorten(&format!("{}{}", self.publishing.name, self.tag), &format!("_{role}{}", self.suffix)))
    }
}

/// The statements that install a table's triggers, and what the installer must know to run them.
#[derive(Debug, Default)]
pub struct TriggerScript {
    pub statements: Vec<String>,
    /// The triggers that the statements leave on the table.
    pub triggers: Vec<String>,
    /// If the statements depend on what is there already, this text says what they leave. It is digested in their
    /// place.
    pub definition: Option<String>,
    /// Whether a trigger is to be made or dropped, even if the definition is the one that was last installed.
    pub repairs_triggers: bool,
    /// Whether the statements drop a trigger, which may take a stronger lock than making one.
    pub drops_triggers: bool,
    /// Whether the statements are safe without keeping writers out from the first to the last.
    pub is_safe_unlocked: bool,
}

impl TriggerScript {
    pub fn digest(&self) -> String {
        let definition = self.definition.clone().unwrap_or_else(|| self.statements.join(";"));
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(definition.as_bytes()))
    }
}

/// Says what the triggers on one published table must stage, in terms that hold for every database.
#[derive(Clone, Debug)]
pub struct TriggerSpec<'a> {
    pub source: &'a Table,
    pub names: TriggerNames,
    /// The number of this list of columns, which each staged row has in `adb_shape`.
    pub shape: i64,
    pub staging_columns: Vec<StagingColumn>,
    /// The key's columns. The list is empty if the table has no key.
    pub key: Vec<StagingColumn>,
    /// The key, and the columns of the topic and of the filter. A change to any is a delete and an insert.
    pub identity: Vec<StagingColumn>,
    /// The columns that a delete stages.
    pub of_deleted: Vec<StagingColumn>,
    /// The columns that receive an update's old row, if that is wanted.
    pub of_old_row: Vec<StagingColumn>,
    pub events: Events,
    /// If any are listed, an update is staged only if it changes one of them, or the identity.
    pub update_columns: Vec<Column>,
    /// Whether only keys are staged, and the task reads the rows from the table itself.
    pub by_reference: bool,
    /// Whether to pass over what a sink writes, and what ADB's subscriber marks in `source_mark`.
    pub loop_detection: bool,
    pub source_mark: Option<Column>,
    /// Whether to wake a listener, where the database can.
    pub notify: bool,
    /// Whether an administrator makes the triggers, so that they must not depend on the account that asks.
    pub is_provided: bool,
    /// The text that a dialect puts in front of each INSERT that it makes from this.
    pub before_insert: &'static str,
}

impl TriggerSpec<'_> {
    /// Returns the shape of a reference. Among rows that are staged by value, a negative number marks one.
    pub fn reference_shape(&self) -> i64 {
        if self.by_reference { self.shape } else { -self.shape }
    }
}

/// A child table, and how it joins to the table above it.
#[derive(Clone, Copy, Debug)]
pub struct WatchLink<'a> {
    pub table: &'a Table,
    pub own_columns: &'a [Column],
    pub parent_columns: &'a [Column],
}

/// Describes the triggers on a child table, which stage a reference to the published row above the changed one.
#[derive(Clone, Debug)]
pub struct WatchSpec<'a> {
    pub root: &'a TriggerSpec<'a>,
    pub names: TriggerNames,
    /// The watched child first, then each table above it, up to a child of the published table.
    pub path: Vec<WatchLink<'a>>,
}

impl WatchSpec<'_> {
    pub fn table(&self) -> &Table {
        self.path[0].table
    }

    /// Returns the child's columns that hold exactly the root's staged ones, through the joins, if there is one for
    /// each.
    pub fn own_columns_for_root(&self) -> Option<Vec<Column>> {
        let follow = |staged: &StagingColumn| {
            self.path.iter().rev().try_fold(staged.column.clone(), |above, link| {
                let place = link.parent_columns.iter().position(|column| column.name == above.name)?;
                let own = &link.own_columns[place];
                (own.kind.ty == above.kind.ty && !above.is_loose && !own.is_loose).then(|| own.clone())
            })
        };
        self.root.staging_columns.iter().map(follow).collect()
    }
}

pub fn columns_of(staging_columns: &[StagingColumn]) -> Vec<Column> {
    staging_columns.iter().map(|staged| staged.column.clone()).collect()
}
