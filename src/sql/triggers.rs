//! What triggers must do, and the SQL for it that all dialects share.

use serde::{Deserialize, Serialize};

use super::{Column, Dialect, Opcode, Table, TableName, adb, shorten};

/// A source column, and the column of the publishing table that receives it.
#[derive(Clone, Debug)]
pub struct Slot {
    pub column: Column,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Events {
    pub insert: bool,
    pub update: bool,
    pub delete: bool,
}

impl Events {
    pub const ALL: Self = Self { insert: true, update: true, delete: true };

    /// Each event's keyword, and whether it is staged.
    pub(super) fn each(self) -> [(&'static str, bool); 3] {
        [("insert", self.insert), ("update", self.update), ("delete", self.delete)]
    }
}

/// What the names of one table's triggers and their helpers are made from. Source databases store it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TriggerNames {
    pub publishing: TableName,
    /// Empty for the published table, and different for each watched child.
    pub tag: String,
    pub suffix: String,
}

impl TriggerNames {
    pub(super) fn of(&self, role: &str) -> TableName {
        self.publishing
            .sibling(shorten(&format!("{}{}", self.publishing.name, self.tag), &format!("_{role}{}", self.suffix)))
    }
}

#[derive(Debug, Default)]
pub struct Script {
    pub statements: Vec<String>,
    /// The triggers that they leave on the table.
    pub triggers: Vec<String>,
    /// Where the statements depend on what is there already: the text that says what they leave.
    pub definition: Option<String>,
    /// Facts that the triggers take account of. Until they did, they may have staged too little.
    pub circumstances: Vec<String>,
    /// Whether they are safe without keeping writers out from the first to the last.
    pub is_safe_unlocked: bool,
}

impl Script {
    pub fn digest(&self) -> String {
        let definition = self.definition.clone().unwrap_or_else(|| self.statements.join(";"));
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(definition.as_bytes()))
    }
}

#[derive(Clone, Debug)]
pub struct TriggerSpec<'a> {
    pub source: &'a Table,
    pub names: TriggerNames,
    pub shape: i64,
    pub slots: Vec<Slot>,
    /// Empty if the table has none.
    pub key: Vec<Slot>,
    /// The key and the columns that choose the topic. A change to any is a delete and an insert.
    pub identity: Vec<Slot>,
    /// What a delete stages.
    pub of_deleted: Vec<Slot>,
    pub events: Events,
    /// If any are listed, an update is staged only if it changes one of them, or the identity.
    pub update_columns: Vec<Column>,
    pub by_reference: bool,
    /// Whether to pass over what a sink writes, and what ADB's subscriber marks in `source_mark`.
    pub loop_detection: bool,
    pub source_mark: Option<Column>,
    /// Whether to wake a listener, where the database can.
    pub notify: bool,
    /// Whether an administrator makes the triggers, so that they must not depend on the account that asks.
    pub is_provided: bool,
}

impl TriggerSpec<'_> {
    /// `INSERT INTO publishing (slots, opcode, shape` with `more` columns, and `)`.
    pub fn insert_into(&self, dialect: &dyn Dialect, slots: &[Slot], more: &[&str]) -> String {
        let names = slots
            .iter()
            .map(|slot| dialect.quote(&slot.name))
            .chain([adb::OPCODE, adb::SHAPE].iter().chain(more).map(|name| (*name).to_owned()));
        format!("INSERT INTO {} ({})", dialect.qualify(&self.names.publishing), join(names, ", ", |name| name))
    }

    /// The values for [`TriggerSpec::insert_into`], taken from `row`.
    pub fn values(&self, dialect: &dyn Dialect, slots: &[Slot], row: &str, opcode: impl std::fmt::Display) -> String {
        let column = |slot: &Slot| format!("{row}.{}", dialect.quote(&slot.column.name));
        let value = |slot: &Slot| match dialect.capture().staging(self.source, &slot.column).as_text {
            true => format!("CAST({} AS text)", column(slot)),
            false => column(slot),
        };
        format!("{}, {opcode}, {}", join(slots, ", ", value), self.shape)
    }

    /// Stages `row` as it is given.
    pub(super) fn stage(&self, dialect: &dyn Dialect, row: &str, opcode: Opcode) -> String {
        let slots = if opcode == Opcode::Delete { &self.of_deleted } else { &self.slots };
        format!("{} VALUES ({})", self.insert_into(dialect, slots, &[]), self.values(dialect, slots, row, opcode as u8))
    }

    /// A condition: the row has ADB's mark.
    pub(super) fn has_mark(&self, dialect: &dyn Dialect, row: &str) -> Option<String> {
        Some(format!("COALESCE({row}.{}, '') = 'T'", dialect.quote(&self.source_mark.as_ref()?.name)))
    }

    /// A condition: this insert or update is what set ADB's mark. One that finds the mark there is a local edit.
    pub(super) fn is_marked(&self, dialect: &dyn Dialect, event: &str) -> Option<String> {
        let has_mark = |row| self.has_mark(dialect, row);
        match event {
            "insert" => has_mark("new"),
            "update" => Some(format!("({} AND NOT {})", has_mark("new")?, has_mark("old")?)),
            _ => None,
        }
    }
}

/// A child table, and how it joins to the table above it.
#[derive(Clone, Copy, Debug)]
pub struct Link<'a> {
    pub table: &'a Table,
    pub own_columns: &'a [Column],
    pub parent_columns: &'a [Column],
}

/// Triggers on a child that stage a reference to the published row above it.
#[derive(Clone, Debug)]
pub struct WatchSpec<'a> {
    pub root: &'a TriggerSpec<'a>,
    pub names: TriggerNames,
    /// The watched child first, then each table above it, up to a child of the published table.
    pub path: Vec<Link<'a>>,
}

impl WatchSpec<'_> {
    pub fn table(&self) -> &Table {
        self.path[0].table
    }

    /// `SELECT` of what to stage for the child row `row`. `from` is the table that has that row, if it is not a trigger's.
    /// `equals` gives the operator that compares with a column.
    pub(super) fn references(
        &self,
        dialect: &dyn Dialect,
        row: &str,
        from: Option<String>,
        equals: impl Fn(&Column) -> &str,
    ) -> String {
        let root = self.root;
        let mut tables = Vec::from_iter(from);
        let mut conditions = Vec::new();
        let parents = self.path[1..].iter().map(|link| link.table).chain([root.source]);
        for (level, (link, parent)) in self.path.iter().zip(parents).enumerate() {
            let below = if level == 0 { row.to_owned() } else { format!("up{}", level - 1) };
            tables.push(format!("{}{} AS up{level}", dialect.only(parent), dialect.qualify(&parent.name)));
            let pairs = link.own_columns.iter().zip(link.parent_columns);
            conditions.extend(pairs.map(|(own, above)| {
                format!(
                    "up{level}.{} {} {below}.{}",
                    dialect.quote(&above.name),
                    equals(above),
                    dialect.quote(&own.name)
                )
            }));
        }
        let values = root.values(dialect, &root.slots, &format!("up{}", self.path.len() - 1), Opcode::Upsert as u8);
        format!("SELECT {values} FROM {} WHERE {}", tables.join(", "), conditions.join(" AND "))
    }
}

pub(super) fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, each: impl FnMut(T) -> String) -> String {
    items.into_iter().map(each).collect::<Vec<_>>().join(separator)
}

pub(super) fn columns_of(slots: &[Slot]) -> Vec<Column> {
    slots.iter().map(|slot| slot.column.clone()).collect()
}
