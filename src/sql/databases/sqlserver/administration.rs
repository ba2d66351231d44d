//! Looks at SQL Server's rights, and says how its client runs a script.

use async_trait::async_trait;

use super::SqlServer;
use super::catalog::{about, ids_of, object_name};
use crate::connector::Result;
use crate::sql::dialect::SqlSyntax;
use crate::sql::{Administration, Right, ScriptStyle, Session, TableName};

#[async_trait]
impl Administration for SqlServer {
    async fn home_schema(&self, session: &mut Session) -> Result<Option<String>> {
        Ok(session.query_value(session.sql("SELECT SCHEMA_NAME()")).await?.into_text_unless_null())
    }

    /// A table belongs to its schema's owner and not to its creator, so one that is missing needs rights on the schema.
    async fn lacks(&self, session: &mut Session, table: &TableName, rights: &[Right]) -> Result<Vec<&'static str>> {
        let home = self.home_schema(session).await?;
        let schema = object_name(&TableName { schema: None, name: table.schema.clone().or(home).unwrap_or_default() });
        let exists = ids_of(session, std::slice::from_ref(table)).await? != [None];
        let (object, class) = if exists { (object_name(table), "OBJECT") } else { (schema.clone(), "SCHEMA") };
        let mut lacking = Vec::new();
        for right in rights {
            let needed = match right {
                Right::Create => vec![(None, "DATABASE", "CREATE TABLE"), (Some(&schema), "SCHEMA", "ALTER")],
                // A publishing table takes its numbers from a sequence, which the schema's owner owns.
                Right::Trigger => vec![(Some(&object), class, "ALTER"), (Some(&schema), "SCHEMA", "REFERENCES")],
                Right::Drop => vec![(Some(&schema), "SCHEMA", "ALTER")],
                Right::Alter | Right::Lock => vec![(Some(&object), class, "ALTER")],
                other => vec![(Some(&object), class, other.keyword())],
            };
            for (securable, class, permission) in needed {
                let mut sql = session.sql("SELECT HAS_PERMS_BY_NAME(");
                match securable {
                    Some(name) => sql.bind(name.as_str()),
                    None => sql.push("QUOTENAME(DB_NAME())"),
                };
                let held = session.query_value(sql.push(&format!(", '{class}', '{permission}')")).done()).await?;
                // Babelfish knows only some of the rights, and answers null or 0 for those on a schema.
                if held.as_int() == Some(0)
                    && !lacking.contains(&permission)
                    && (class == "OBJECT" || session.dialect.product() != "Babelfish")
                {
                    lacking.push(permission);
                }
            }
        }
        Ok(lacking)
    }

    async fn is_read_only(&self, session: &mut Session) -> Result<bool> {
        let query = "SELECT CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(20))";
        Ok(session.query_value(session.sql(query)).await? == "READ_ONLY".into())
    }

    async fn list_views(&self, session: &mut Session) -> Result<Vec<TableName>> {
        session
            .query_tables(session.sql("SELECT SCHEMA_NAME(schema_id), name FROM sys.views WHERE is_ms_shipped = 0"))
            .await
    }

    async fn referring_tables(&self, session: &mut Session, table: &TableName) -> Result<Vec<TableName>> {
        let id = ids_of(session, std::slice::from_ref(table)).await?;
        let query = "SELECT DISTINCT OBJECT_SCHEMA_NAME(parent_object_id), OBJECT_NAME(parent_object_id) FROM sys.foreign_keys \
                     WHERE referenced_object_id IN (?) ORDER BY 1, 2";
        session.query_tables(about(session, query, &id)).await
    }

    /// Rights go to the database's user, which may have another name than its login.
    async fn accounts(&self, session: &mut Session, user: Option<&str>) -> Result<Vec<String>> {
        let name = match user {
            Some(login) => {
                let mut sql = session.sql("SELECT name FROM sys.database_principals WHERE sid = SUSER_SID(");
                let found = session.query_value(sql.bind(login).push(")").done()).await?;
                found.into_text_unless_null().unwrap_or_else(|| login.to_owned())
            }
            None => session.query_value(session.sql("SELECT USER_NAME()")).await?.into_text(),
        };
        // The owner has every right, and can be granted none.
        Ok(Vec::from_iter((name != "dbo").then(|| self.quote(&name))))
    }

    fn now_millis(&self) -> String {
        "DATEDIFF_BIG(millisecond, CAST('1970-01-01' AS datetime2), SYSUTCDATETIME())".to_owned()
    }

    fn script_style(&self) -> ScriptStyle {
        ScriptStyle {
            how_to_run: "sqlcmd -b -x -f 65001 -i FILE",
            preamble: "SET QUOTED_IDENTIFIER ON; SET ANSI_NULLS ON; SET XACT_ABORT ON; SET LOCK_TIMEOUT 1000\nGO\n"
                .to_owned(),
            delimiter: "\nGO",
            has_transactional_ddl: true,
        }
    }
}
