//! What a table's triggers depend on besides its columns.

use super::{catalog, literal};
use crate::connector::{Error, Fault, Result};
use crate::record::Value;
use crate::sql::{Column, Session, TableName};

pub struct Facts {
    oid: i64,
    /// The columns that matter, as a SQL constant; NULL for all.
    columns: String,
    /// What the shape function returns for the table as it is now.
    shape: String,
    /// The application's own triggers may rewrite a row before ours sees it.
    pub has_other_triggers: bool,
    /// Only an owner can make a trigger fire for replicated writes.
    pub is_owner: bool,
    pub has_unlogged_sequences: bool,
    pub partitions: Vec<String>,
}

/// A digest of the table's name and of its columns, or of those that `columns` lists.
///
/// A transaction with an old snapshot sees old catalog rows, but with `xmax` set. Then there is no digest of all columns.
pub fn shape_query(oid: &str, columns: &str) -> String {
    format!(
        "SELECT md5(concat_ws(';', min(c.relnamespace::regnamespace::text), min(c.relname::text), \
             string_agg(concat_ws(',', a.attname, a.atttypid, a.atttypmod), ';' ORDER BY a.attnum))) \
         FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid \
         WHERE c.oid = {oid} AND a.attnum > 0 AND NOT a.attisdropped AND coalesce(a.attname::text = ANY({columns}), true) \
         HAVING {columns} IS NOT NULL OR current_setting('transaction_isolation') = 'read committed' \
             OR bool_and(c.xmax::text = '0' AND a.xmax::text = '0')"
    )
}

impl Facts {
    pub async fn read(session: &mut Session, table: &TableName, columns: Option<&[&Column]>) -> Result<Self> {
        let names =
            columns.map(|columns| Value::Array(columns.iter().map(|column| column.name.as_str().into()).collect()));
        let columns = names.map_or("NULL".to_owned(), |names| literal::string(&literal::text_of(&names))) + "::text[]";

        let query = format!(
            "SELECT asked.oid::int8, ({}), EXISTS (SELECT FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid
                    WHERE g.tgrelid IN (SELECT asked.oid UNION SELECT relid FROM pg_partition_tree(asked.oid))
                    AND NOT g.tgisinternal  AND p.prosrc NOT LIKE '%application_id := lastval()%'),
                (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = asked.oid),
                current_setting('server_version_num')::int >= 150000,
                (SELECT json_agg(format('%s.%I', c.relnamespace::regnamespace, c.relname) ORDER BY c.oid)::text
                    FROM pg_partition_tree(asked.oid) p JOIN pg_class c ON c.oid = p.relid WHERE p.level > 0 AND c.relkind = 'r'),
                row_security_active(asked.oid)
             FROM asked",
            shape_query("asked.oid", &columns),
        );
        let row = session.query_array(catalog::about(session, table, &query)).await?.pop();
        let Some([Value::Int(oid), Value::Text(shape), others, owner, unlogged, partitions, is_filtered]) = row else {
            return Err(Fault::Outdated.error(format!("{table} was dropped or renamed")));
        };
        let yes = Value::Boolean(true);
        if is_filtered == yes {
            return Err(Error::setup(format!(
                "row-level security hides rows of {table} from the connector's user, and they would look deleted; give it BYPASSRLS"
            )));
        }
        let partitions = serde_json::from_str(partitions.as_str().unwrap_or_default()).unwrap_or_default();
        Ok(Self {
            oid,
            columns,
            shape,
            has_other_triggers: others == yes,
            is_owner: owner == yes,
            has_unlogged_sequences: unlogged == yes,
            partitions,
        })
    }

    /// A condition: the table is still as it is now. The `regclass` constant ties the plan to the table.
    pub fn guard(&self, shape_function: &str) -> String {
        format!("{shape_function}({}, {}) = '{}'", self.regclass(), self.columns, self.shape)
    }

    /// The table, as a constant that follows it through a rename.
    pub fn regclass(&self) -> String {
        format!("'{}'::regclass", self.oid)
    }
}
