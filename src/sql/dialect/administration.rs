//! The part of a dialect that looks around a database, checks and grants rights, and writes scripts for a DBA.

use async_trait::async_trait;

use super::join;
use crate::connector::{Error, Fault, Result};
use crate::record::Value;
use crate::sql::{ForeignKey, Session, Sql, Table, TableName, adb};

/// A right on a table that a connector may need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Select,
    Insert,
    Update,
    Delete,
    Trigger,
    /// The right to create a table of this name.
    Create,
    Alter,
    Drop,
    /// The right to lock the table against writers.
    Lock,
}

impl Right {
    pub const READ_AND_WRITE: &[Self] = &[Self::Select, Self::Insert, Self::Update, Self::Delete];

    pub fn keyword(self) -> &'static str {
        match self {
            Self::Select => "SELECT",
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Trigger => "TRIGGER",
            Self::Create => "CREATE",
            Self::Alter => "ALTER",
            Self::Drop => "DROP",
            Self::Lock => "LOCK TABLES",
        }
    }
}

/// The properties of a table that make a write do something other than its statement says.
#[derive(Clone, Copy, Default)]
pub struct WriteTraits {
    /// Policies apply to this account, and may make a delete pass over a row.
    pub has_row_security: bool,
    /// A trigger or a rule hands each insert on to a table that inherits from this one.
    pub routes_inserts: bool,
}

/// A trigger on a table, as far as a sink that suspends constraints must know it.
pub struct TableTrigger {
    pub name: String,
    /// Whether it fills a publishing table. It is `None` if the account may not read the trigger's body.
    pub is_capture: Option<bool>,
    pub when_suspended: WhenSuspended,
}

impl TableTrigger {
    /// Describes a trigger by its name and its body, in a database that cannot suspend triggers.
    pub fn that_always_fires([name, body]: [Value; 2]) -> Self {
        let is_capture = body.into_text_unless_null().map(|body| body.to_lowercase().contains(adb::OPCODE));
        Self { name: name.into_text(), is_capture, when_suspended: WhenSuspended::Fires }
    }
}

/// What a trigger does in a session that has suspended constraints.
#[derive(Clone, PartialEq)]
pub enum WhenSuspended {
    /// It fires, because the database cannot suspend triggers.
    Fires,
    /// It fires, because its owner has asked for that.
    FiresByChoice,
    /// It does not fire, unless its owner runs this statement.
    Rests { remedy: String },
}

/// A lock that another session is waiting for.
pub struct LockWait {
    pub table: Option<String>,
    /// A clause such as "held by session 7", or why the holder is not known.
    pub holder: String,
}

/// Answers questions about accounts, rights and locks, for checks, warnings and a DBA's scripts. No method changes the
/// database. A database that is only a target needs just the first two methods.
#[async_trait]
pub trait Administration: Send + Sync {
    /// Returns the schema in which a table without one is created, or `None` if the database has no schemas.
    async fn home_schema(&self, session: &mut Session) -> Result<Option<String>>;

    /// Returns which of `rights` the session's account lacks on `table`, in the database's own words.
    async fn lacks(&self, session: &mut Session, table: &TableName, rights: &[Right]) -> Result<Vec<&'static str>>;

    /// Returns the statements that create and drop an empty schema, or `None` if the database has no such thing.
    fn schema_statements(&self, quoted_name: &str) -> Option<[String; 2]> {
        Some([format!("CREATE SCHEMA {quoted_name}"), format!("DROP SCHEMA {quoted_name}")])
    }

    /// Returns the table's foreign keys, including those that only some of its partitions have.
    async fn all_foreign_keys(&self, _session: &mut Session, table: &Table) -> Result<Vec<ForeignKey>> {
        Ok(table.foreign_keys.clone())
    }

    /// Looks for policies, triggers or rules that change what a write to `table` does.
    async fn write_traits(&self, _session: &mut Session, _table: &TableName) -> Result<WriteTraits> {
        Ok(WriteTraits::default())
    }

    /// Returns the statement that keeps foreign keys from checking or cascading a session's writes, and triggers from
    /// firing where the database allows that. It is `None` if the database has no such statement.
    fn constraint_suspension(&self) -> Option<&'static str> {
        None
    }

    /// Lists the enabled triggers that the account can see on a table and on its partitions.
    async fn triggers_on(&self, _session: &mut Session, _table: &TableName) -> Result<Vec<TableTrigger>> {
        Ok(Vec::new())
    }

    /// Returns the number by which the server knows this session, if it has one.
    async fn session_id(&self, _session: &mut Session) -> Result<Option<i64>> {
        Ok(None)
    }

    /// Returns the lock that the session with the number `waiter` is waiting for, if any.
    async fn lock_wait(&self, _session: &mut Session, _waiter: i64) -> Result<Option<LockWait>> {
        Ok(None)
    }

    /// Returns whether the server refuses writes, as a replica does.
    async fn is_read_only(&self, _session: &mut Session) -> Result<bool> {
        Ok(false)
    }

    /// Returns how many minutes ahead of UTC the server shows its instants to a client that names no time zone, if
    /// Java's drivers take that time for UTC. Otherwise it returns 0.
    async fn minutes_ahead_for_jdbc(&self, _session: &mut Session) -> Result<i64> {
        Ok(0)
    }

    // Only publications and trigger capture call the rest, so a database that is only a target keeps the defaults.

    /// Lists the users' views, which can be published as tables can.
    async fn list_views(&self, _session: &mut Session) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    /// Lists the tables that have a foreign key to `table`.
    async fn referring_tables(&self, _session: &mut Session, _table: &TableName) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    /// Returns the accounts of `user`, or else the session's own, as GRANT names them. The list is empty if the
    /// database has no accounts.
    async fn accounts(&self, _session: &mut Session, _user: Option<&str>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Returns the GRANT that an account needs before any right on `table` is of use, such as one on its schema.
    fn grant_entry(&self, _table: &TableName, _account: &str) -> Option<String> {
        None
    }

    /// Returns the address of the database that holds `table`, which a session on `connected_to` has found.
    fn address_of(&self, connected_to: &str, _table: &TableName) -> String {
        connected_to.to_owned()
    }

    /// Returns an expression for the server's clock, in milliseconds since 1970. The default is this machine's clock,
    /// as a constant.
    fn now_millis(&self) -> String {
        std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().to_string()
    }

    /// Says how to write a script for the database's own client.
    fn script_style(&self) -> ScriptStyle {
        let how_to_run = "the database's own client";
        ScriptStyle { how_to_run, preamble: String::new(), delimiter: ";", has_transactional_ddl: false }
    }
}

/// Returns the refusal for a database that has no [`Administration::constraint_suspension`].
pub fn cannot_suspend(product: &str) -> String {
    format!("constraints cannot be suspended on {product}; disable them by hand, and set target.constraints=enforce")
}

/// Says how the database's own client reads a script.
pub struct ScriptStyle {
    pub how_to_run: &'static str,
    pub preamble: String,
    /// The text that ends each statement.
    pub delimiter: &'static str,
    /// Whether a transaction can undo DDL.
    pub has_transactional_ddl: bool,
}

impl Session {
    /// Suspends foreign keys, and triggers where the database can, for the rest of the session.
    pub async fn suspend_constraints(&mut self) -> Result<()> {
        let statement = self.dialect.administration().constraint_suspension();
        let statement = statement.ok_or_else(|| Error::setup(cannot_suspend(self.dialect.product())))?;
        // Only PostgreSQL asks for a right.
        self.script(statement).await.map_err(|error| match error.fault {
            Fault::Misconfigured => Error::setup(format!(
                "the account may not suspend the target's constraints ({error}); have a superuser run GRANT SET ON PARAMETER \
                 session_replication_role TO the account, or set target.constraints=enforce"
            )),
            _ => error,
        })
    }

    /// Lists the triggers on a table that are known not to be a capture's.
    pub async fn application_triggers(&mut self, table: &TableName) -> Result<Vec<String>> {
        let all = self.dialect.administration().triggers_on(self, table).await?;
        Ok(all.into_iter().filter(|trigger| trigger.is_capture == Some(false)).map(|trigger| trigger.name).collect())
    }

    /// Returns one sentence on which of `rights` the account lacks, or `None` if it has them all.
    pub async fn missing_rights(&mut self, table: &TableName, rights: &[Right]) -> Result<Option<String>> {
        let lacking = self.dialect.administration().lacks(self, table, rights).await?;
        Ok((!lacking.is_empty()).then(|| format!("the account lacks {} for {table}", lacking.join(", "))))
    }

    /// Returns the statements that grant `rights` on `table` to each of `accounts`.
    pub fn grants(&self, table: &TableName, rights: &[Right], accounts: &[String]) -> Vec<String> {
        let rights = join(rights, ", ", |right| right.keyword().to_owned());
        let to_account = |account: &String| {
            let grant = format!("GRANT {rights} ON {} TO {account}", self.dialect.qualify(table));
            self.dialect.administration().grant_entry(table, account).into_iter().chain([grant])
        };
        accounts.iter().flat_map(to_account).collect()
    }

    /// Runs a query whose two columns are a schema and a table's name.
    pub async fn query_tables(&mut self, sql: Sql) -> Result<Vec<TableName>> {
        let rows = self.query_array(sql).await?;
        let table =
            |[schema, name]: [Value; 2]| TableName { schema: schema.into_text_unless_null(), name: name.into_text() };
        Ok(rows.into_iter().map(table).collect())
    }
}
