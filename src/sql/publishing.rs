//! The layout of a publishing table, which is that of TIBCO's Adapter for Database (ADB).

use super::{Column, Sql, Table};
use crate::connector::{Error, Result};

pub mod adb {
    pub const PREFIX: &str = "adb_";
    pub const SEQUENCE: &str = "adb_sequence";
    pub const TIMESTAMP: &str = "adb_timestamp";
    pub const OPCODE: &str = "adb_opcode";
    pub const STATUS: &str = "adb_l_delivery_status";
    /// The number of the column list that the row was staged with. This and the next two are ours.
    pub const SHAPE: &str = "adb_shape";
    /// The whole row, where the table changed after the triggers were made.
    pub const DRIFT: &str = "adb_drift";
    /// Why the row is marked `F`.
    pub const ERROR: &str = "adb_error_text";

    /// The column definitions in ADB's order, given the three that differ between databases.
    pub fn definitions(sequence: &str, timestamp: &str, text: &str) -> String {
        format!(
            "adb_subject varchar(255), {SEQUENCE} {sequence}, adb_set_sequence integer, {TIMESTAMP} {timestamp}, \
             {OPCODE} integer NOT NULL DEFAULT 1, adb_update_all integer, adb_ref_object varchar(64), \
             {STATUS} char(1) NOT NULL DEFAULT 'N', adb_l_cmsequence decimal(28,0), adb_trackingid varchar(40), \
             {SHAPE} integer, {DRIFT} {text}, {ERROR} {text}"
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Insert = 1,
    Update = 2,
    Delete = 3,
    Upsert = 4,
    Bypass = 10,
}

impl Opcode {
    pub fn from_number(number: i64) -> Option<Self> {
        [Self::Insert, Self::Update, Self::Delete, Self::Upsert, Self::Bypass]
            .into_iter()
            .find(|opcode| *opcode as i64 == number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Waiting,
    Complete,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// Delete waiting rows.
    Delete,
    /// Mark waiting rows complete.
    Mark,
    /// Delete complete rows.
    Expire,
}

/// A publishing table, with its own columns as it spells them. One that others made may lack the optional ones.
#[derive(Clone, Debug)]
pub struct PublishingLayout {
    pub table: Table,
    pub sequence: Column,
    pub timestamp: Column,
    pub opcode: Column,
    pub status: Column,
    pub subject: Option<Column>,
    pub referred_object: Option<Column>,
    pub shape: Option<Column>,
    pub drift: Option<Column>,
    pub error: Option<Column>,
}

impl PublishingLayout {
    pub fn of(table: Table) -> Result<Self> {
        let optional = |name: &str| table.column(name).cloned();
        let required = |name: &str| {
            optional(name).ok_or_else(|| {
                Error::setup(format!("the publishing table {} has no column {}", table.name, name.to_uppercase()))
            })
        };
        Ok(Self {
            sequence: required(adb::SEQUENCE)?,
            timestamp: required(adb::TIMESTAMP)?,
            opcode: required(adb::OPCODE)?,
            status: optional("adb_l_delivery").map_or_else(|| required(adb::STATUS), Ok)?,
            subject: optional("adb_subject"),
            referred_object: optional("adb_ref_object"),
            shape: optional(adb::SHAPE),
            drift: optional(adb::DRIFT),
            error: optional(adb::ERROR),
            table,
        })
    }

    /// ` FROM publishing AS t WHERE` the row has this status.
    pub fn push_rows<'a>(&self, sql: &'a mut Sql, status: Status) -> &'a mut Sql {
        self.push_has(sql.push(" FROM ").rows_of(&self.table).push(" WHERE "), status)
    }

    /// ADB leaves a row at `S` when it has claimed it, and at `P` when it has sent it without confirmation.
    pub fn push_has<'a>(&self, sql: &'a mut Sql, status: Status) -> &'a mut Sql {
        sql.push("t.").name(&self.status.name).push(match status {
            Status::Waiting if self.shape.is_none() => " IN ('N', 'S', 'P')",
            Status::Waiting => " = 'N'",
            Status::Complete => " = 'C'",
            Status::Failed => " = 'F'",
        })
    }

    /// The part of a settling statement's condition that is not about sequence numbers.
    pub(super) fn push_may_settle<'a>(&self, sql: &'a mut Sql, latest: i64, how: Settlement) -> &'a mut Sql {
        self.push_has(sql, if how == Settlement::Expire { Status::Complete } else { Status::Waiting })
            .push(" AND COALESCE(");
        sql.dialect.push_not_after(sql, &self.timestamp, latest);
        sql.push(", TRUE)")
    }
}
