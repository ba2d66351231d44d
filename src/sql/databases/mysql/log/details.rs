//! Reads what other products put in their schemas: columns' defaults, and the members of enums and sets.

use crate::connector::Result;
use crate::record::Value;
use crate::sql::databases::mysql::catalog::{BY_TABLE, about, is_mariadb};
use crate::sql::databases::mysql::family::{choices, parts};
use crate::sql::databases::mysql::mirroring::default_of;
use crate::sql::{ColumnDetails, Session, TableDetails, TableName};

pub async fn of(session: &mut Session, table: &TableName) -> Result<TableDetails> {
    let is_mariadb = is_mariadb(session).await?;
    let select = "SELECT column_name, CAST(column_type AS CHAR), CAST(column_default AS CHAR), extra FROM information_schema.columns";
    let column = |[name, sql_type, default, extra]: [Value; 4]| {
        let is_expression = extra.to_text().contains("DEFAULT_GENERATED");
        let details = ColumnDetails {
            default: default.as_str().and_then(|text| default_of(text, is_mariadb, is_expression)),
            labels: choices(parts(&sql_type.to_text()).1).unwrap_or_default(),
        };
        (name.into_text(), details)
    };
    let rows = session.query_array(about(session, table, select, BY_TABLE, "")).await?;
    Ok(TableDetails { has_old_keys: true, has_old_rows: true, columns: rows.into_iter().map(column).collect() })
}
