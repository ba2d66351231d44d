//! Looks at PostgreSQL's rights and locks, and says how its client runs a script.

use async_trait::async_trait;

use super::format::literal;
use super::setup::settings;
use super::{Postgres, catalog, locks};
use crate::connector::Result;
use crate::record::Value;
use crate::sql::dialect::SqlSyntax;
use crate::sql::{
    Administration, ForeignKey, LockWait, Right, ScriptStyle, Session, Table, TableKind, TableName, TableTrigger,
    WhenSuspended, WriteTraits,
};

#[async_trait]
impl Administration for Postgres {
    async fn list_views(&self, session: &mut Session) -> Result<Vec<TableName>> {
        let query = "SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
                     WHERE c.relkind IN ('v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'";
        session.query_tables(session.sql(query)).await
    }

    async fn referring_tables(&self, session: &mut Session, table: &TableName) -> Result<Vec<TableName>> {
        let query = "SELECT DISTINCT n.nspname, c.relname FROM asked JOIN pg_constraint f ON f.confrelid = asked.oid AND f.contype = 'f' \
                     JOIN pg_class c ON c.oid = f.conrelid AND NOT c.relispartition JOIN pg_namespace n ON n.oid = c.relnamespace ORDER BY 1, 2";
        session.query_tables(catalog::about(session, table, query)).await
    }

    async fn all_foreign_keys(&self, session: &mut Session, table: &Table) -> Result<Vec<ForeignKey>> {
        let with_partitions = matches!(table.kind, TableKind::Partitioned | TableKind::Routing);
        if with_partitions {
            catalog::foreign_keys(session, &table.name, true).await
        } else {
            Ok(table.foreign_keys.clone())
        }
    }

    /// A trigger that routes inserts the row elsewhere, and returns null. Type 7 is BEFORE INSERT FOR EACH ROW.
    async fn write_traits(&self, session: &mut Session, table: &TableName) -> Result<WriteTraits> {
        let query = r"SELECT row_security_active(c.oid), c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AND (
                EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '3' AND is_instead)
                OR EXISTS (SELECT FROM pg_trigger g JOIN pg_proc f ON f.oid = tgfoid WHERE tgrelid = c.oid AND tgtype & 7 = 7
                    AND tgenabled <> 'D' AND prosrc ~* 'return\s+null'))
            FROM asked JOIN pg_class c USING (oid)";
        let found = session.query_array(catalog::about(session, table, query)).await?.pop().unwrap_or_default();
        let [has_row_security, routes_inserts] = found.map(|flag: Value| flag == Value::Boolean(true));
        Ok(WriteTraits { has_row_security, routes_inserts })
    }

    fn constraint_suspension(&self) -> Option<&'static str> {
        Some("SET session_replication_role = replica")
    }

    /// The bits 28 of a trigger's type stand for INSERT, UPDATE and DELETE. A sink never truncates.
    async fn triggers_on(&self, session: &mut Session, table: &TableName) -> Result<Vec<TableTrigger>> {
        let query = ", tree AS (SELECT oid FROM asked UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
            SELECT tgname, prosrc ILIKE '%adb_opcode%',
                CASE WHEN tgenabled = 'O' THEN format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', tgrelid::regclass, tgname) END
            FROM tree JOIN pg_trigger ON tgrelid = tree.oid JOIN pg_proc f ON f.oid = tgfoid
            WHERE NOT tgisinternal AND tgenabled <> 'D' AND tgtype & 28 <> 0 ORDER BY tgparentid <> 0, tgname";
        let rows = session.query_array(catalog::about(session, table, query)).await?;
        let trigger = |[name, is_capture, remedy]: [Value; 3]| TableTrigger {
            name: name.into_text(),
            is_capture: Some(catalog::is_true(&is_capture)),
            when_suspended: remedy
                .into_text_unless_null()
                .map_or(WhenSuspended::FiresByChoice, |remedy| WhenSuspended::Rests { remedy }),
        };
        Ok(rows.into_iter().map(trigger).collect())
    }

    async fn session_id(&self, session: &mut Session) -> Result<Option<i64>> {
        Ok(session.query_value(session.sql("SELECT pg_backend_pid()")).await?.as_int())
    }

    async fn lock_wait(&self, session: &mut Session, waiter: i64) -> Result<Option<LockWait>> {
        locks::wait_of(session, waiter).await
    }

    async fn is_read_only(&self, session: &mut Session) -> Result<bool> {
        let answer = session.query_value(session.sql("SELECT current_setting('transaction_read_only')")).await?;
        Ok(answer.as_str() == Some("on"))
    }

    async fn home_schema(&self, session: &mut Session) -> Result<Option<String>> {
        Ok(session.query_value(session.sql("SELECT current_schema()::text")).await?.as_str().map(str::to_owned))
    }

    async fn accounts(&self, session: &mut Session, user: Option<&str>) -> Result<Vec<String>> {
        let own = session.query_value(session.sql("SELECT current_user::text")).await?.into_text();
        Ok(vec![self.quote(user.unwrap_or(&own))])
    }

    /// Of a table that does not exist, only the right to create it can be lacking.
    async fn lacks(&self, session: &mut Session, table: &TableName, rights: &[Right]) -> Result<Vec<&'static str>> {
        let mut lacking = Vec::new();
        for right in rights {
            let keyword = right.keyword();
            let (test, words) = match right {
                Right::Create => (
                    format!(
                        "coalesce(has_schema_privilege({}, 'CREATE'), false)",
                        table.schema.as_deref().map_or("current_schema()".to_owned(), literal::string)
                    ),
                    "CREATE on the schema",
                ),
                Right::Alter | Right::Drop => (
                    "(SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = asked.oid)".to_owned(),
                    // The triggers' function runs as the present owner.
                    "its owner's role (grant that role, since another owner would make writes to the captured table fail)",
                ),
                Right::Lock => (
                    "has_table_privilege(oid, 'UPDATE, DELETE, TRUNCATE')".to_owned(),
                    "one of UPDATE, DELETE and TRUNCATE (to lock it)",
                ),
                Right::Trigger => (
                    "has_table_privilege(oid, 'TRIGGER') AND NOT EXISTS (SELECT FROM pg_partition_tree(oid) \
                     WHERE NOT has_table_privilege(relid, 'TRIGGER') AND NOT EXISTS (SELECT FROM pg_trigger g \
                     JOIN pg_proc f ON f.oid = tgfoid WHERE tgrelid = relid AND prosrc LIKE '%adb_opcode%'))"
                        .to_owned(),
                    "TRIGGER (also on any partitions)",
                ),
                Right::Delete => ("has_table_privilege(oid, 'DELETE')".to_owned(), keyword),
                Right::Select | Right::Insert | Right::Update => {
                    (format!("has_any_column_privilege(oid, '{keyword}')"), keyword)
                }
            };
            let has = session.query_value(catalog::about(session, table, &format!("SELECT {test} FROM asked"))).await?;
            if has == Value::Boolean(false) {
                lacking.push(words);
            }
        }
        Ok(lacking)
    }

    fn grant_entry(&self, table: &TableName, account: &str) -> Option<String> {
        Some(format!("GRANT USAGE ON SCHEMA {} TO {account}", self.quote(table.schema.as_ref()?)))
    }

    fn now_millis(&self) -> String {
        "(extract(epoch FROM clock_timestamp()) * 1000)::bigint".to_owned()
    }

    fn script_style(&self) -> ScriptStyle {
        ScriptStyle {
            how_to_run: "psql -f FILE, as the owner of the tables",
            preamble: format!(
                "SET client_encoding = 'UTF8';\nSET client_min_messages = warning;\nSET standard_conforming_strings = on;\n{};\n",
                settings::shorten_lock_wait(false)
            ),
            delimiter: ";",
            has_transactional_ddl: true,
        }
    }
}
