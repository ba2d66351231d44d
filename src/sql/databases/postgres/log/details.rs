//! Reads what other products put in their schemas: columns' defaults, and the members of enums.

use super::publication;
use crate::connector::Result;
use crate::record::Value;
use crate::sql::databases::postgres::catalog::{about, names};
use crate::sql::databases::postgres::mirroring::default_of;
use crate::sql::{ColumnDetails, Session, TableDetails, TableName};

pub async fn of(session: &mut Session, table: &TableName) -> Result<TableDetails> {
    let query = "SELECT attname, pg_get_expr(adbin, adrelid),
            (SELECT json_agg(enumlabel ORDER BY enumsortorder)::text FROM pg_enum WHERE enumtypid IN (t.oid, typelem, typbasetype))
        FROM asked JOIN pg_attribute ON attrelid = asked.oid JOIN pg_type t ON t.oid = atttypid
            LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum AND attgenerated = ''
        WHERE attnum > 0 AND NOT attisdropped";
    let column = |[name, default, labels]: [Value; 3]| {
        (name.into_text(), ColumnDetails { default: default.as_str().and_then(default_of), labels: names(&labels) })
    };
    let columns = session.query_array(about(session, table, query)).await?.into_iter().map(column).collect();
    let leaves = publication::leaves(session, table).await?;
    let has_old_keys = leaves.iter().all(|leaf| !leaf.would_refuse_updates);
    Ok(TableDetails { has_old_keys, has_old_rows: has_old_keys && leaves.iter().all(|leaf| leaf.is_full), columns })
}
