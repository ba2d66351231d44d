//! Reads the identities of the server and of tables.
//!
//! `TRUNCATE` fires no trigger, and shows only in the id that InnoDB gives a table or a partition. That id is also new
//! after a rebuild such as `OPTIMIZE TABLE`, which cannot be told from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::connector::{Fault, Result};
use crate::record::Value;
use crate::sql::databases::mysql::catalog::{BY_TABLE, about, is_mariadb, triggers_on};
use crate::sql::databases::mysql::processes::processes;
use crate::sql::{ColumnIdentity, PartitionIdentity, Session, TableIdentity, TableName};

/// Gives the server's id, in which the servers of one replication topology must differ.
pub const OF_SERVER: &str = "SELECT CAST(/*M! @@server_id */ /*!50700 @@server_uuid */ AS CHAR)";

pub async fn of_server(session: &mut Session) -> Result<String> {
    Ok(session.query_value(session.sql(OF_SERVER)).await?.into_text())
}

/// InnoDB spells a name as a file's: most symbols as `@` and four hex digits, and accented, Greek and Cyrillic letters as
/// `@` and two characters. Those letters are not decoded, so two names may share a form, which only costs a needless gap.
fn comparable(name: &str, is_encoded: bool) -> String {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("@@@$|@([0-9a-f]{4})|@..").expect("the pattern is fixed"));
    let decode = |escape: &Captures| match escape.get(1) {
        Some(digits) => String::from_iter(u32::from_str_radix(digits.as_str(), 16).ok().and_then(char::from_u32)),
        None if &escape[0] == "@@@" => String::new(),
        None => "\u{80}".to_owned(),
    };
    let name = if is_encoded { ESCAPE.replace_all(name, decode) } else { name.into() };
    let blur = |symbol| match symbol {
        '\u{80}'..'\u{3000}' | '\u{ff21}'..='\u{ff5a}' => '?',
        _ => symbol.to_ascii_lowercase(),
    };
    name.chars().map(blur).collect()
}

/// InnoDB's table ids by schema, table and partition, with each name in its [`comparable`] form.
type InnodbIds = BTreeMap<[String; 3], BTreeSet<i64>>;

/// Returns InnoDB's ids in the schemas of `tables`, or `None` if the account lacks the PROCESS right.
pub async fn innodb_ids(session: &mut Session, tables: &[TableName]) -> Result<Option<InnodbIds>> {
    let view = if is_mariadb(session).await? { "innodb_sys_tables" } else { "innodb_tables" };
    let plain_start = |table: &TableName| -> String {
        table.schema_name().chars().take_while(|symbol| symbol.is_ascii_alphanumeric() || *symbol == '_').collect()
    };
    let mut sql = session.sql(&format!("SELECT name, table_id FROM information_schema.{view} WHERE name = ''"));
    for start in tables.iter().map(plain_start).collect::<BTreeSet<_>>() {
        sql.push(" OR LOWER(name) LIKE ").bind(start.to_lowercase() + "%");
    }
    let rows: Vec<[Value; 2]> = match session.query_array(sql).await {
        Err(error) if error.fault == Fault::Misconfigured => return Ok(None),
        rows => rows?,
    };
    let mut ids = InnodbIds::new();
    for [name, id] in rows {
        // The name has the form `schema/table#P#partition#SP#subpartition`.
        let name = name.into_text();
        let mut parts = name.split(['/', '#']);
        let place = [parts.next(), parts.next(), parts.nth(1)].map(|part| comparable(part.unwrap_or_default(), true));
        ids.entry(place).or_default().extend(id.as_whole_number());
    }
    Ok(Some(ids))
}

/// Replication's threads show to an account with the PROCESS right. MariaDB also counts them for any account.
async fn is_replica(session: &mut Session) -> Result<bool> {
    let counted = "SHOW GLOBAL STATUS LIKE 'Slaves_running'";
    let counted = session.query_array::<2>(session.sql(counted)).await?;
    Ok(counted.iter().any(|[_, count]| count.to_text() != "0")
        || processes(session).await?.iter().any(|one| one.user == "system user" && one.command != "Daemon"))
}

/// A column's expression, and the spelling of its labels, can be changed with no rebuild of the table.
fn of_column([name, sql_type, expression]: [Value; 3]) -> ColumnIdentity {
    let sql_type = sql_type.into_text();
    let list =
        sql_type.strip_prefix("enum('").or(sql_type.strip_prefix("set('")).and_then(|list| list.strip_suffix("')"));
    let labels = list.into_iter().flat_map(|list| list.split("','")).enumerate();
    ColumnIdentity {
        name: name.into_text(),
        id: expression.into_text_unless_null().unwrap_or_default(),
        labels: labels.map(|(place, label)| (place.to_string(), label.to_owned())).collect(),
        ..ColumnIdentity::default()
    }
}

pub async fn of_tables(session: &mut Session, tables: &[TableName]) -> Result<Vec<TableIdentity>> {
    let ids = innodb_ids(session, tables).await?.unwrap_or_default();
    let misses_replicated_writes = is_replica(session).await?;
    let mut identities = Vec::new();
    for table in tables {
        let id_of = |partition: &str| {
            let place = [table.schema_name(), &table.name, partition].map(|part| comparable(part, false));
            ids.get(&place).map(|ids| format!("{ids:?}")).unwrap_or_default()
        };
        let select = "SELECT column_name, column_type, generation_expression FROM information_schema.columns";
        let columns = session.query_array(about(session, table, select, BY_TABLE, "ORDER BY ordinal_position")).await?;
        let select = "SELECT DISTINCT partition_name FROM information_schema.partitions";
        let partitions =
            session.query(about(session, table, select, BY_TABLE, "AND partition_name IS NOT NULL")).await?;
        let partition = |name: Value| {
            let id = id_of(&name.to_text());
            (name.into_text(), PartitionIdentity { id, ..PartitionIdentity::default() })
        };
        identities.push(TableIdentity {
            id: id_of(""),
            triggers: triggers_on(session, table).await?,
            columns: columns.into_iter().map(of_column).collect(),
            partitions: partitions.concat().into_iter().map(partition).collect(),
            misses_replicated_writes,
            ..TableIdentity::default()
        });
    }
    Ok(identities)
}

#[cfg(test)]
mod tests {
    use super::comparable;

    #[test]
    fn a_name_matches_the_spelling_of_its_file() {
        for (name, file) in [("ü a.b", "@1o@0020a@002eb"), ("Up-x", "up@002dx"), ("表", "@8868"), ("con", "con@@@")] {
            assert_eq!(comparable(name, false), comparable(file, true));
        }
        assert_ne!(comparable("表", false), comparable("@8a18", true));
    }
}
