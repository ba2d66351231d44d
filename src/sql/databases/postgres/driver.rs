//! Runs statements on a PostgreSQL connection, and classifies its errors.

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::encode::IsNull;
use sqlx::error::{BoxDynError, DatabaseError};
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgConnection, PgDatabaseError, PgTypeInfo};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Column, Connection, Executor, Row, SqlSafeStr, Statement, ValueRef};

use super::format::wire;
use crate::connector::{Error, Fault, Result};
use crate::record::Value;
use crate::sql::Rows;
use crate::sql::connection::driver::{Bind, BoundStatement, Driver, ResultColumn};
use crate::sql::connection::sqlx_support;

/// One connection to a PostgreSQL server.
pub struct PostgresDriver {
    pub connection: PgConnection,
    pub text_reader: Option<&'static str>,
    pub marks_log: bool,
}

#[async_trait]
impl Driver for PostgresDriver {
    fn text_reader(&self) -> Option<&'static str> {
        self.text_reader
    }

    fn marks_log(&self) -> bool {
        self.marks_log
    }

    async fn script(&mut self, text: &str) -> Result<()> {
        sqlx::raw_sql(AssertSqlSafe(text)).execute(&mut self.connection).await.map(drop).map_err(classify)
    }

    async fn execute(&mut self, statement: BoundStatement) -> Result<u64> {
        Ok(query(statement).execute(&mut self.connection).await.map_err(classify)?.rows_affected())
    }

    /// The data is sent in pieces, since the driver keeps a buffer as large as the largest piece.
    async fn copy(&mut self, statement: &str, data: &[u8]) -> Result<()> {
        let mut copy = self.connection.copy_in_raw(statement).await.map_err(classify)?;
        for piece in data.chunks(64 << 10) {
            copy.send(piece).await.map_err(classify)?;
        }
        copy.finish().await.map(drop).map_err(classify)
    }

    async fn describe_result(&mut self, query: &str) -> Result<Vec<ResultColumn>> {
        let prepared = self.connection.prepare(AssertSqlSafe(query).into_sql_str()).await.map_err(classify)?;
        let mut columns = Vec::new();
        for column in prepared.columns() {
            columns.push(ResultColumn {
                place: column.ordinal(),
                name: column.name().to_owned(),
                type_id: column.type_info().oid().map(|oid| oid.0),
                table_id: column.relation_id().map(|oid| oid.0),
                number: column.relation_attribute_no(),
            });
        }
        // The driver would otherwise give the same answer after a table has changed.
        self.connection.clear_cached_statements().await.map_err(classify)?;
        Ok(columns)
    }

    async fn fetch(&mut self, statement: BoundStatement, rows: &mut Rows) -> Result<()> {
        let mut stream = query(statement).fetch(&mut self.connection);
        let mut oids: Vec<u32> = Vec::new();
        while let Some(row) = stream.try_next().await.map_err(classify)? {
            if !rows.wants_more() {
                continue;
            }
            if oids.is_empty() {
                oids = row.columns().iter().map(|column| column.type_info().oid().map_or(0, |oid| oid.0)).collect();
            }
            let mut values = Value::nulls(oids.len());
            for (index, (oid, value)) in oids.iter().zip(&mut values).enumerate() {
                match &row.try_get_raw(index) {
                    Ok(raw) if raw.is_null() => Some(()),
                    Ok(raw) => raw.as_bytes().ok().and_then(|bytes| wire::decode(*oid, bytes, value)),
                    Err(_) => None,
                }
                .ok_or_else(|| {
                    Fault::Outdated.error(format!("column {} of a result has an unexpected type", index + 1))
                })?;
            }
            rows.push(values);
        }
        Ok(())
    }
}

fn query(statement: BoundStatement) -> Query<'static, sqlx::Postgres, PgArguments> {
    let query = sqlx::query(AssertSqlSafe(statement.text)).persistent(!statement.plan_each_time);
    statement.binds.into_iter().fold(query, |query, bind| match bind {
        Bind::Encoded(oid, bytes) => query.bind(EncodedBind(oid, bytes)),
        Bind::Value(value) => query.bind(value.to_text().into_owned()),
    })
}

struct EncodedBind(u32, Vec<u8>);

impl sqlx::Type<sqlx::Postgres> for EncodedBind {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(wire::TEXT))
    }
}

impl sqlx::Encode<'_, sqlx::Postgres> for EncodedBind {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.1);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(PgTypeInfo::with_oid(Oid(self.0)))
    }

    fn size_hint(&self) -> usize {
        self.1.len()
    }
}

pub fn classify(error: sqlx::Error) -> Error {
    sqlx_support::classify(error, by_state)
}

fn by_state(error: &dyn DatabaseError) -> Error {
    let own = error.try_downcast_ref::<PgDatabaseError>();
    let (routine, detail) = (own.and_then(PgDatabaseError::routine), own.and_then(PgDatabaseError::detail));
    server_error(&error.code().unwrap_or_default(), error.message(), routine, detail)
}

/// Classifies an error by its SQLSTATE, and by the server's routine that raised it.
pub fn server_error(state: &str, message: &str, routine: Option<&str>, detail: Option<&str>) -> Error {
    let (fault, remedy) = match (state.get(..2).unwrap_or_default(), state) {
        (_, "57014" | "25P03") => (Fault::Timeout, ""),
        ("40", _) | (_, "55P03" | "42P07" | "42701") => (Fault::Contention, ""),
        // A replication slot is still in use.
        (_, "55006") if routine == Some("ReplicationSlotAcquire") => (Fault::Contention, ""),
        (_, "58P01") if routine == Some("WalSndSegmentOpen") => (
            Fault::Misconfigured,
            "; put the file back from an archive, or run pg_drop_replication_slot on the source's slot, which opens a gap",
        ),
        ("08" | "53" | "57" | "58", _) | (_, "25006") => (Fault::Unavailable, ""),
        (_, "42P01" | "42703" | "42804" | "42P10") => (Fault::Outdated, ""),
        // A cached plan's result has changed. The message is in the server's language, but the routine's name is not.
        (_, "0A000") if routine == Some("RevalidateCachedQuery") => (Fault::Outdated, ""),
        (_, "42501") if routine == Some("check_enable_rls") => {
            (Fault::Misconfigured, "; hidden rows would look deleted, so give the connector's user BYPASSRLS")
        }
        (_, "42501") if routine == Some("ExecWithCheckOptions") => {
            (Fault::Misconfigured, "; give the connector's user a policy that allows this, or BYPASSRLS")
        }
        // An exhausted sequence fails every row alike.
        (_, "2200H") => (Fault::Misconfigured, "; widen or restart the sequence"),
        // 21000: two keys of one statement are equal under the target's collation. 54000: too long for an index.
        ("22", _) | (_, "21000" | "54000") => (Fault::BadValue, ""),
        (_, "23505" | "23503" | "23001" | "23P01") => (Fault::Conflict, ""),
        // P0001 is a trigger's plain RAISE EXCEPTION.
        ("23" | "44", _) | (_, "P0001") => (Fault::Rejected, ""),
        ("28", _) => (Fault::Misconfigured, "; check connection.user and connection.password"),
        (_, "42501") if message.starts_with("must be owner") => (
            Fault::Misconfigured,
            "; grant the owner's role to the connector's user, or have the owner make the change",
        ),
        (_, "42501") if message.starts_with("permission denied for schema") => (
            Fault::Misconfigured,
            "; grant the right to the connector's user with GRANT USAGE ON SCHEMA, or with GRANT CREATE to make tables there",
        ),
        (_, "42501") => (Fault::Misconfigured, "; grant the right to the connector's user"),
        ("3D" | "3F", _) => (Fault::Misconfigured, "; create it, or correct the connector's config"),
        _ => (Fault::Unknown, ""),
    };
    let detail = detail.map_or(String::new(), |detail| format!(". {detail}"));
    fault.error(format!("{message}{detail} (SQLSTATE {state}){remedy}"))
}
