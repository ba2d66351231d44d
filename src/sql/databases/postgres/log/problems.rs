//! Finds what keeps a source from reading the log, and words the remedy as SQL.

use super::publication::{self, Leaf, Publication};
use super::slot;
use crate::connector::Result;
use crate::record::Value;
use crate::sql::databases::postgres::Postgres;
use crate::sql::databases::postgres::catalog::{about, is_true};
use crate::sql::databases::postgres::setup::settings::MAY_EMIT_MESSAGES;
use crate::sql::dialect::{SqlSyntax, join};
use crate::sql::{FollowedTable, LogSpec, Session, TableName};

pub async fn all(session: &mut Session, spec: &LogSpec) -> Result<Vec<String>> {
    let publications = publication::of(session, &spec.names).await?;
    let mut problems = of_server(session, spec, &publications).await?;
    for followed in &spec.tables {
        problems.extend(of_table(session, &publications, followed).await?);
        problems.extend(of_partition(session, spec, &publications, followed).await?);
        problems.extend(of_membership(session, spec, &publications, followed).await?);
    }
    Ok(problems)
}

/// Returns what keeps the table from being put in a publication.
pub async fn of_table(
    session: &mut Session,
    publications: &[Publication],
    followed: &FollowedTable,
) -> Result<Vec<String>> {
    let of_columns = of_generated_columns(session, publications, followed).await?;
    Ok(of_columns.into_iter().chain(of_replica_identity(session, followed).await?).collect())
}

/// From version 17, a failover slot gets nothing that the standbys in `synchronized_standby_slots` lack.
pub async fn absent_standbys(session: &mut Session, slot: &str) -> Result<Vec<String>> {
    let query = "SELECT name FROM regexp_split_to_table(lower(current_setting('synchronized_standby_slots', true)), '[\", ]+') AS name
        WHERE name <> '' AND name NOT IN (SELECT slot_name FROM pg_replication_slots WHERE active AND slot_type = 'physical')
            AND 'true' = (SELECT to_jsonb(s)->>'failover' FROM pg_replication_slots s WHERE slot_name = ";
    let warning = |[name]: [Value; 1]| {
        format!(
            "the server sends no new changes, because no standby uses the slot {} in its synchronized_standby_slots; start that \
             standby, or take the slot out of the setting",
            name.into_text()
        )
    };
    Ok(session.query_array(session.sql(query).bind(slot).push(")").done()).await?.into_iter().map(warning).collect())
}

/// Whether the setting `synchronous_standby_names` would take a connection of this name for a standby.
fn is_synchronous(setting: &str, application: &str) -> bool {
    let mut names = setting.split([',', '(', ')']).map(|name| name.trim().trim_matches('"'));
    names.any(|name| name == "*" || name.eq_ignore_ascii_case(application))
}

/// Whether the release with this `server_version_num` can decode a transaction by an out-of-date list of a publication's
/// tables, and so leave out its rows.
fn can_lose_rows(version: i64) -> bool {
    const FIRST_MENDED: [i64; 4] = [140_018, 150_013, 160_009, 170_005];
    FIRST_MENDED.into_iter().any(|mended| mended / 10_000 == version / 10_000 && version < mended)
}

async fn of_server(session: &mut Session, spec: &LogSpec, publications: &[Publication]) -> Result<Vec<String>> {
    let query = format!(
        "SELECT quote_ident(current_user), quote_ident(current_database()), current_setting('wal_level') = 'logical',
            EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication)
                OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
            (SELECT count(*) FROM pg_replication_slots) < current_setting('max_replication_slots')::int,
            current_setting('max_wal_senders') <> '0', current_setting('server_encoding') <> 'SQL_ASCII',
            has_database_privilege(current_database(), 'CREATE'), {MAY_EMIT_MESSAGES}, current_setting('synchronous_standby_names'),
            current_setting('server_version_num')::int"
    );
    let facts: [Value; 11] = session.query_array(session.sql(&query)).await?.pop().unwrap_or_default();
    let [
        user,
        database,
        is_logical,
        may_replicate,
        has_room,
        has_senders,
        has_encoding,
        may_create,
        may_emit,
        standbys,
        version,
    ] = &facts;
    let (user, database) = (user.to_text(), database.to_text());
    let has_slot = slot::find(session, &spec.names.slot).await?.is_some();
    let restart = "and restart the server";
    let checks = [
        (
            !version.as_int().is_some_and(can_lose_rows),
            "this minor release of PostgreSQL can leave rows out of the log when a publication changes; update the server to \
             the latest one of its version, or use capture.method=triggers"
                .to_owned(),
        ),
        (is_true(is_logical), format!("wal_level is not logical; run ALTER SYSTEM SET wal_level = logical, {restart}")),
        (is_true(has_senders), format!("max_wal_senders is 0; run ALTER SYSTEM SET max_wal_senders = 10, {restart}")),
        (
            has_slot || is_true(has_room),
            format!("no replication slot is free; drop one, or raise the limit with ALTER SYSTEM SET max_replication_slots, {restart}"),
        ),
        (
            !is_synchronous(&standbys.to_text(), &slot::application_name(&spec.names)),
            "synchronous_standby_names would take the source for a standby, and the application's commits would wait for it; \
             list the real standbys by name, with ALTER SYSTEM SET synchronous_standby_names"
                .to_owned(),
        ),
        (is_true(may_replicate), format!("{user} may not read the log; run ALTER ROLE {user} REPLICATION")),
        (
            is_true(may_emit),
            format!("{user} may not mark the log; run GRANT EXECUTE ON FUNCTION pg_logical_emit_message TO {user}, for text"),
        ),
        (
            !publications.is_empty() || is_true(may_create),
            format!(
                "{user} may not make a publication; run GRANT CREATE ON DATABASE {database} TO {user}, or have the tables' owner \
                 run what `rowferry validate --sql` prints"
            ),
        ),
        (
            is_true(has_encoding),
            "the log of a database in SQL_ASCII cannot be read past a byte that is not UTF-8; use capture.method=triggers".to_owned(),
        ),
    ];
    Ok(checks.into_iter().filter(|(holds, _)| !holds).map(|(_, problem)| problem).collect())
}

/// From version 18, the server refuses updates of a table whose replica identity has a column that is not published.
async fn of_generated_columns(
    session: &mut Session,
    publications: &[Publication],
    followed: &FollowedTable,
) -> Result<Option<String>> {
    let Some(main) = publications.first().filter(|main| !main.has_generated_columns && followed.has_updates()) else {
        return Ok(None);
    };
    if !followed.table.columns.iter().any(|column| column.computed) || publication::server_version(session).await? < 18
    {
        return Ok(None);
    }
    let needs_whole_rows =
        |leaf: &Leaf| leaf.is_full || followed.old_columns.iter().any(|column| !leaf.identity.contains(&column.name));
    Ok(publication::leaves(session, &followed.table.name).await?.iter().any(needs_whole_rows).then(|| {
        format!(
            "the server would refuse updates of {}, which has a generated column; first run ALTER PUBLICATION {} SET \
             (publish_generated_columns = stored)",
            followed.table.name,
            Postgres.quote(&main.name)
        )
    }))
}

/// A change is logged under one table's name, so a partition cannot be followed together with a table above it.
async fn of_partition(
    session: &mut Session,
    spec: &LogSpec,
    publications: &[Publication],
    followed: &FollowedTable,
) -> Result<Option<String>> {
    let table = &followed.table.name;
    let query = "SELECT nspname, relname FROM asked, pg_partition_ancestors(asked.oid) JOIN pg_class c ON c.oid = relid
        JOIN pg_namespace n ON n.oid = relnamespace WHERE relid <> asked.oid";
    for [schema, name] in session.query_array(about(session, table, query)).await? {
        let above = TableName { schema: Some(schema.into_text()), name: name.into_text() };
        if spec.tables.iter().any(|other| other.table.name == above) {
            return Ok(Some(format!("{table} is a partition of {above}; select only one of the two")));
        }
        for publication in publications.iter().filter(|one| one.is_via_root) {
            if publication.membership(session, &above).await?.is_some() {
                let name = &publication.name;
                return Ok(Some(format!(
                    "the publication {name} has the changes of {table} as those of {above}; select that table"
                )));
            }
        }
    }
    Ok(None)
}

async fn of_replica_identity(session: &mut Session, followed: &FollowedTable) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for leaf in publication::leaves(session, &followed.table.name).await? {
        let name = &leaf.name;
        if !leaf.is_logged {
            problems.push(format!(
                "{name} is not in the log; run ALTER TABLE {name} SET LOGGED, or use capture.method=triggers"
            ));
        } else if !followed.has_updates() {
            continue;
        } else if leaf.is_full && leaf.would_refuse_updates {
            problems.push(format!(
                "the server would refuse updates of {name}, which has REPLICA IDENTITY FULL and a virtual column; run \
                 ALTER TABLE {name} REPLICA IDENTITY DEFAULT, or use capture.method=triggers"
            ));
        } else if !leaf.is_full {
            let lacking = followed.old_columns.iter().filter(|column| !leaf.identity.contains(&column.name));
            let lacking = join(lacking, ", ", |column| Postgres.quote(&column.name));
            if !lacking.is_empty() && leaf.has_virtual_column {
                problems.push(format!(
                    "the log of {name} lacks the old values of {lacking}, and with its virtual column it cannot have them; use \
                     capture.method=triggers"
                ));
            } else if !lacking.is_empty() {
                problems.push(format!(
                    "the log of {name} lacks the old values of {lacking}; run ALTER TABLE {name} REPLICA IDENTITY FULL"
                ));
            }
        }
    }
    Ok(problems)
}

async fn of_membership(
    session: &mut Session,
    spec: &LogSpec,
    publications: &[Publication],
    followed: &FollowedTable,
) -> Result<Vec<String>> {
    let (table, mut problems) = (&followed.table.name, Vec::new());
    let serving = publication::serving(session, publications, followed).await?.map(|(one, _)| one);
    let has_generated_columns = match serving.or(publications.first()) {
        Some(publication) => publication.has_generated_columns,
        None => publication::server_version(session).await? >= 18,
    };
    if let Some(generated) = followed.required_columns.iter().find(|column| column.computed && !has_generated_columns) {
        problems.push(format!(
            "the log lacks the generated column {:?} of {table}, which cannot be read later; leave it out, or use capture.method=triggers",
            generated.name
        ));
    }
    if let Some(publication) = serving {
        let mut sql = about(
            session,
            table,
            "SELECT to_jsonb(r)->>'prqual' IS NOT NULL OR to_jsonb(r)->>'prattrs' IS NOT NULL
             FROM pg_publication_rel r JOIN asked ON asked.oid = prrelid WHERE prpubid::int8 = ",
        );
        if is_true(&session.query_value(sql.bind(publication.id).done()).await?) {
            problems.push(format!(
                "the publication {} has only some rows or columns of {table}; add the whole table to it, and hide columns with columns.exclude",
                publication.name
            ));
        }
        return Ok(problems);
    }
    let owns = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class JOIN asked USING (oid)";
    let owns = is_true(&session.query_value(about(session, table, owns)).await?);
    if publications.first().is_some_and(|main| !main.has_all_operations && followed.has_updates()) {
        problems.push(format!(
            "the publication leaves out some changes; use another or, if all its tables have a replica identity, run \
             ALTER PUBLICATION {} SET (publish = 'insert, update, delete, truncate')",
            Postgres.quote(&spec.names.publication)
        ));
    } else if publications.len() == 1 && !followed.has_updates() {
        problems.push(format!(
            "{table} is not in the publication, where its updates could fail; run CREATE PUBLICATION {} FOR TABLE ONLY {} WITH (publish = 'insert')",
            Postgres.quote(&publication::for_inserts(&spec.names)),
            Postgres.qualify(table)
        ));
    } else if publications.is_empty() && !owns {
        problems.push(format!("only the owner of {table} may put it in a publication; have that account run what `rowferry validate --sql` prints"));
    } else if !owns || publications.iter().any(|one| one.maker.is_none()) {
        problems.push(format!(
            "{table} is not in the publication; do not select it, or have its owner run {}",
            publication::addition(&spec.names, followed)
        ));
    }
    Ok(problems)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_minor_releases_from_before_the_mend_can_lose_rows() {
        let versions = [140_017, 150_012, 150_013, 170_000, 170_005, 180_000];
        assert_eq!(versions.map(super::can_lose_rows), [true, true, false, true, false, false]);
    }

    #[test]
    fn a_star_or_our_own_name_makes_us_a_synchronous_standby() {
        let settings = ["*", "ANY 1 (a, \"*\")", "a, \"Rowferry 1\"", "", "FIRST 2 (a, b)"];
        assert_eq!(
            settings.map(|setting| super::is_synchronous(setting, "rowferry 1")),
            [true, true, true, false, false]
        );
    }
}
