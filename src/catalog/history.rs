//! `rowferry_publication_history`: who did what, and how much of it succeeded.

use serde::Serialize;

use super::Catalog;
use crate::connector::{FormatVersion, Result};
use crate::record::{Field, Type, Value};
use crate::sql::ddl::Blueprint;
use crate::sql::{Dialect, Register, Sql, TableName, TableRef};

const COLUMNS: &str = "at_ms, action, actor, account, requested, succeeded";
const MOST_SHOWN: usize = 1000;

pub fn table(register: &Register) -> TableName {
    register.name.sibling("rowferry_publication_history")
}

pub fn blueprint(register: &Register) -> Blueprint {
    let fields = vec![
        Field::new("at_ms", Type::Int64, false),
        Field::new("action", Type::Text, false),
        Field::new("actor", Type::Text, false),
        Field::new("account", Type::Text, true),
        Field::new("requested", Type::Int32, false),
        Field::new("succeeded", Type::Int32, false),
    ];
    Blueprint::numbered(&TableRef::from(&table(register)), fields).versioned(FormatVersion::FIRST)
}

pub struct Entry<'a> {
    pub action: &'a str,
    pub by: &'a str,
    pub account: Option<&'a str>,
    pub requested: usize,
    /// As SQL, since a script has to count them.
    pub succeeded: String,
}

impl Entry<'_> {
    pub fn insertion(&self, dialect: &'static dyn Dialect, register: &Register) -> String {
        let values: [Value; 4] =
            [self.action.into(), self.by.into(), self.account.into(), (self.requested as i64).into()];
        let mut sql = Sql::inline(dialect, "INSERT INTO ");
        sql.table(&table(register)).push(&format!(" ({COLUMNS}) VALUES ({}, ", dialect.administration().now_millis()));
        sql.list(", ", values, Sql::bind).push(", ").push(&self.succeeded).push(")").text().to_owned()
    }
}

#[derive(Serialize)]
pub struct Action {
    at_ms: Option<i64>,
    action: String,
    by: String,
    account: Option<String>,
    requested: Option<i64>,
    succeeded: Option<i64>,
}

impl Catalog {
    /// The newest first.
    pub async fn history(&self) -> Result<Vec<Action>> {
        let mut session = self.connect().await?;
        let register = Register::locate(&mut session).await?;
        let Some(table) = blueprint(&register).find(&mut session).await? else { return Ok(Vec::new()) };
        let mut sql = session.sql(&format!("SELECT {COLUMNS} FROM "));
        sql.table(&table.name).push(&format!(" ORDER BY id DESC LIMIT {MOST_SHOWN}"));
        let action = |[at, action, by, account, requested, succeeded]: [Value; 6]| Action {
            at_ms: at.as_int(),
            action: action.into_text(),
            by: by.into_text(),
            account: account.as_str().map(str::to_owned),
            requested: requested.as_int(),
            succeeded: succeeded.as_int(),
        };
        Ok(session.query_array(sql).await?.into_iter().map(action).collect())
    }
}
