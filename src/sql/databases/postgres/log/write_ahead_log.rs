//! Implements the capture from a log for PostgreSQL. An offset is a log sequence number.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;

use super::connection::ReplicationConnection;
use super::failover::{ANOTHER_SERVER, Timelines};
use super::publication::{self, Publication};
use super::relations::Relations;
use super::slot::{self, as_offset};
use super::stream::{SlotStream, unfinished_transactions};
use super::token::Token;
use super::{details, problems};
use crate::connector::{Error, Fault, LogBacklog, Result};
use crate::record::Value;
use crate::sql::capture::log::LogStart;
use crate::sql::connection::deadline::within;
use crate::sql::databases::postgres::Postgres;
use crate::sql::databases::postgres::capture::identity;
use crate::sql::databases::postgres::catalog::about;
use crate::sql::databases::postgres::endpoint::PostgresEndpoint;
use crate::sql::databases::postgres::format::literal::TEXT_FORM_SETTINGS;
use crate::sql::dialect::{SqlSyntax, join};
use crate::sql::{
    FollowedTable, ForeignPosition, FoundSlot, LogCapture, LogNames, LogNaming, LogPosition, LogSnapshot, LogSpec,
    LogStream, Session, TableDetails, TableIdentity, TableName,
};

/// The log of the server at one URL.
pub struct WriteAheadLog(pub PostgresEndpoint);

async fn offset(session: &mut Session, expression: &str) -> Result<u64> {
    let offset = session.query_value(session.sql(&format!("SELECT ({expression} - '0/0')::int8"))).await?;
    as_offset(&offset).ok_or_else(|| Fault::Unknown.error("the server does not tell where its log ends"))
}

/// A slot decodes with the catalog as it was, so it cannot be read through a publication that was made after it.
fn ids_of(publications: &[Publication]) -> String {
    join(publications, ",", |one| one.id.to_string())
}

impl WriteAheadLog {
    /// Puts the publications and the slot in place, and returns the slot's position. That has a gap if the slot does not
    /// go on from `stored`.
    async fn take_slot(
        &self,
        session: &mut Session,
        spec: &LogSpec,
        stored: Option<&LogPosition>,
    ) -> Result<(LogStart, Timelines)> {
        let (names, server) = (&spec.names, session.dialect.identify_server(session).await?);
        let mut publications = publication::of(session, names).await?;
        publication::check_available(&publications, names)?;
        let found = slot::take(session, names).await?;
        // A token says nothing about a slot of another name.
        let old_ids = stored.map(Token::of).filter(|token| token.slot == names.slot).map(|token| token.publications);
        if found.is_some() && publications.is_empty() && old_ids.is_none() {
            return Err(Error::setup(format!(
                "the replication slot {} exists, but the publication {} does not; set log.publication.name to the one that \
                 it was read through, or drop the slot",
                names.slot, names.publication
            )));
        }
        let has_other_publications = publications.is_empty() || old_ids.is_some_and(|ids| ids != ids_of(&publications));
        let usable =
            found.as_ref().filter(|slot| !slot.is_lost && !has_other_publications).and_then(|slot| slot.confirmed);
        if found.is_some() && usable.is_none() {
            slot::remove(session, &names.slot).await?;
        }
        if publications.is_empty() {
            let statements = publication::creation(session, names, true).await?;
            session.script(&statements.join("; ")).await?;
            publications = publication::of(session, names).await?;
        }
        publication::follow_tables(session, spec, &publications).await?;
        let confirmed = match usable {
            Some(confirmed) => confirmed,
            None => slot::create(session, names).await?,
        };

        let gap = match stored {
            None => None,
            _ if old_ids.is_none() => Some("it is read from another replication slot than before"),
            _ if has_other_publications => Some("its publication was dropped or made anew"),
            _ if usable.is_none() => Some("its replication slot was dropped, or the server gave it up"),
            Some(stored) => (confirmed > stored.offset)
                .then_some("its replication slot was made anew, or somebody else has read from it"),
        };
        let (timelines, ids) = (Timelines::read(&self.0, &server).await?, ids_of(&publications));
        let token =
            Token { server: &server, slot: &names.slot, publications: &ids, promotion: timelines.last_promotion() };
        let mut start = LogStart::new(token.at(confirmed), gap);
        if usable.is_some() && found.is_some_and(|slot| slot.is_not_copied) {
            start.warnings.push(slot::how_to_copy(&names.slot));
        }
        Ok((start, timelines))
    }
}

#[async_trait]
impl LogCapture for WriteAheadLog {
    fn settings(&self) -> &'static [&'static str] {
        &["slot.name", "log.publication.name"]
    }

    async fn problems(&self, session: &mut Session, spec: &LogSpec) -> Result<Vec<String>> {
        problems::all(session, spec).await
    }

    async fn blind_spots(&self, session: &mut Session, _table: &FollowedTable) -> Result<Vec<String>> {
        let encoding = session.query_value(session.sql("SELECT current_setting('server_encoding')")).await?.into_text();
        let warning = format!(
            "the database is in {encoding}, and a byte that has no character in Unicode would stop the source until its slot is \
             dropped; triggers have no such limit"
        );
        Ok(Vec::from_iter((!["UTF8", "LATIN1"].contains(&encoding.as_str())).then_some(warning)))
    }

    async fn obstacles(&self, session: &mut Session, names: &LogNames) -> Result<Vec<String>> {
        problems::absent_standbys(session, &names.slot).await
    }

    async fn setup_sql(&self, session: &mut Session, spec: &LogSpec) -> Result<Vec<String>> {
        let publications = publication::of(session, &spec.names).await?;
        let mut statements = match publications.is_empty() {
            true => publication::creation(session, &spec.names, false).await?,
            false => Vec::new(),
        };
        for followed in &spec.tables {
            if publication::serving(session, &publications, followed).await?.is_none() {
                // With the table in the publication, these would make the application's updates fail.
                let dangers = problems::of_table(session, &publications, followed).await?;
                if !dangers.is_empty() {
                    return Err(Error::setup(format!("this must be mended first: {}", dangers.join(". Also, "))));
                }
                statements.push(publication::addition(&spec.names, followed));
            }
        }
        Ok(statements)
    }

    async fn protect_writers(&self, session: &mut Session, names: &LogNames) -> Result<()> {
        publication::drop_unfit_tables(session, names).await
    }

    async fn install(&self, session: &mut Session, spec: &LogSpec, stored: Option<&LogPosition>) -> Result<LogStart> {
        let (mut start, timelines) = self.take_slot(session, spec, stored).await?;
        let Some(stored) = stored else { return Ok(start) };
        let mark = self.mark(session).await?;
        if let Some(parting) = timelines.parting(stored, start.position.offset, mark) {
            return Ok(parting.go_on(start, stored, &spec.names.slot));
        }
        if stored.offset > mark {
            start.gap = Some(ANOTHER_SERVER);
        } else if start.gap.is_none() {
            (start.position.offset, start.position.passed) = (stored.offset, stored.passed);
        }
        Ok(start)
    }

    async fn follow_tables(&self, session: &mut Session, spec: &LogSpec, position: &LogPosition) -> Result<()> {
        let publications = publication::of(session, &spec.names).await?;
        publication::check_available(&publications, &spec.names)?;
        if Token::of(position).publications != ids_of(&publications) {
            return Err(Fault::Outdated.error("the publication has been dropped or made anew"));
        }
        publication::follow_tables(session, spec, &publications).await
    }

    /// The slot may be ahead of the other reader's offsets, which that reader confirms only once they are stored.
    async fn take_over(&self, session: &mut Session, spec: &LogSpec, from: &ForeignPosition) -> Result<LogStart> {
        let has_slot = slot::find(session, &spec.names.slot).await?.is_some_and(|slot| !slot.is_lost);
        match *from {
            ForeignPosition::Sequence(offset) if has_slot && offset <= self.mark(session).await? => {
                let (start, timelines) = self.take_slot(session, spec, None).await?;
                let confirmed = start.position.offset;
                let reached = LogPosition { offset: offset.max(confirmed), ..start.position.clone() };
                Ok(match timelines.parting(&reached, confirmed, self.mark(session).await?) {
                    Some(parting) => parting.go_on(start, &reached, &spec.names.slot),
                    None => LogStart { position: reached, ..start },
                })
            }
            _ => Err(Error::setup(format!(
                "the offsets cannot be used, because the slot {} is missing or lost, or they are another server's; reset them \
                 to start with a snapshot",
                spec.names.slot
            ))),
        }
    }

    async fn is_on_server(&self, session: &mut Session, position: &LogPosition) -> Result<bool> {
        Ok(Token::of(position).server == identity::of_server(session).await?)
    }

    async fn tables(&self, session: &mut Session, by_partition: bool, publication: &str) -> Result<Vec<TableName>> {
        let by_partition = by_partition
            && !publication::all(session).await?.iter().any(|one| one.name == publication && one.is_via_root);
        let kinds = if by_partition { "relkind = 'r'" } else { "relkind IN ('r', 'p') AND NOT relispartition" };
        let query = format!(
            "SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
             WHERE {kinds} AND relpersistence = 'p' AND nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY 1, 2"
        );
        let table = |[schema, name]: [Value; 2]| TableName { schema: Some(schema.into_text()), name: name.into_text() };
        Ok(session.query_array(session.sql(&query)).await?.into_iter().map(table).collect())
    }

    async fn details(&self, session: &mut Session, table: &TableName) -> Result<TableDetails> {
        details::of(session, table).await
    }

    async fn naming(&self, session: &mut Session) -> Result<LogNaming> {
        let database = session.query_value(session.sql("SELECT current_database()")).await?.into_text();
        Ok(LogNaming { database, ..LogNaming::default() })
    }

    async fn has_publication(&self, session: &mut Session, name: &str) -> Result<bool> {
        Ok(publication::all(session).await?.iter().any(|one| one.name == name))
    }

    async fn identify(&self, session: &mut Session, spec: &LogSpec) -> Result<Vec<TableIdentity>> {
        let publications = publication::of(session, &spec.names).await?;
        let names = Vec::from_iter(spec.tables.iter().map(|followed| followed.table.name.clone()));
        let mut identities = session.dialect.identify(session, &names).await?;
        for (identity, followed) in identities.iter_mut().zip(&spec.tables) {
            let serving = publication::serving(session, &publications, followed).await?;
            let logs_truncates = serving.as_ref().is_some_and(|(one, _)| !one.is_via_root || !followed.has_updates());
            identity.triggers =
                serving.map(|(_, membership)| ("publication".to_owned(), membership)).into_iter().collect();
            for partition in identity.partitions.values_mut() {
                partition.triggers = if logs_truncates { identity.triggers.clone() } else { BTreeMap::new() };
            }
        }
        Ok(identities)
    }

    async fn fingerprint(&self, session: &mut Session, names: &LogNames) -> Result<String> {
        // A table's replica identity is here too, since the application's updates fail while it has none.
        let mut sql = session.sql(
            "SELECT concat(current_setting('synchronous_standby_names'),
                md5(string_agg(concat_ws(' ', p.oid, p.xmin, r.oid, c.relreplident), ',' ORDER BY p.oid, r.oid))) FROM pg_publication p
             LEFT JOIN pg_publication_rel r ON prpubid = p.oid LEFT JOIN pg_class c ON c.oid = prrelid WHERE ",
        );
        sql.among("pubname", [names.publication.clone(), publication::for_inserts(names)]);
        Ok(session.query_value(sql).await?.into_text())
    }

    async fn read(
        &self,
        session: &mut Session,
        spec: &LogSpec,
        from: LogPosition,
        timeout: Duration,
    ) -> Result<Box<dyn LogStream>> {
        let publications = join(publication::of(session, &spec.names).await?, ",", |one| Postgres.quote(&one.name));
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {:X}/{:X} (proto_version '1', publication_names '{}', messages 'true')",
            Postgres.quote(&spec.names.slot),
            from.offset >> 32,
            from.offset as u32,
            publications.replace('\'', "''")
        );
        // A busy server speaks only every half of its own timeout, which must outlast our slowest statement.
        let patience = timeout.max(Duration::from_secs(10));
        let (application, limit) =
            (slot::application_name(&spec.names), (patience * 3 / 2).as_millis().min(1 << 30).to_string());
        let mut parameters =
            vec![("application_name", &*application), ("client_encoding", "UTF8"), ("wal_sender_timeout", &limit)];
        let text_forms = TEXT_FORM_SETTINGS.iter().filter_map(|setting| setting.split_once(" = "));
        parameters.extend(text_forms.map(|(name, value)| (name, value.trim_matches('\''))));
        let open = async {
            let mut connection = ReplicationConnection::open(&self.0, Token::of(&from).server, &parameters).await?;
            connection.start(&command).await.map(|()| connection)
        };
        let relations = Relations::of(session, spec).await?;
        let connection = within(timeout, open).await?;
        Ok(Box::new(SlotStream::new(connection, relations, from, patience)))
    }

    async fn end(&self, session: &mut Session) -> Result<u64> {
        offset(session, "pg_current_wal_flush_lsn()").await
    }

    /// An asynchronous commit shows before it is flushed, and so before it can be read. Our own commit flushes it, if it
    /// has written something. That is a message which is rolled back, so that no reader of the log gets it.
    async fn mark(&self, session: &mut Session) -> Result<u64> {
        let mark = offset(session, "pg_current_wal_insert_lsn()").await?;
        let write =
            "DO $$ BEGIN PERFORM pg_logical_emit_message(true, 'rowferry.mark', ''::text); RAISE SQLSTATE 'RF000';
            EXCEPTION WHEN SQLSTATE 'RF000' THEN NULL; END $$";
        session.script(write).await.map(|()| mark)
    }

    async fn unlogged_writers(&self, session: &mut Session, followed: &FollowedTable) -> Result<Vec<String>> {
        let query = ", tree AS (SELECT oid FROM asked UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
            SELECT DISTINCT virtualtransaction FROM pg_locks JOIN tree ON tree.oid = relation
            WHERE mode = 'RowExclusiveLock' AND granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        let writers = session.query(about(session, &followed.table.name, query)).await?;
        Ok(writers.concat().into_iter().map(Value::into_text).collect())
    }

    async fn begin_copy(&self, session: &mut Session, followed: &FollowedTable) -> Result<&'static str> {
        session.script(&Postgres.begin_snapshot(&[&followed.table.name])).await.map(|()| "")
    }

    async fn end_copy(&self, session: &mut Session) -> Result<LogSnapshot> {
        let unfinished = Some(unfinished_transactions(session).await?);
        session.commit().await?;
        Ok(LogSnapshot { through: self.mark(session).await?, unfinished })
    }

    async fn backlog(
        &self,
        session: &mut Session,
        names: &LogNames,
        position: Option<&LogPosition>,
        _age: Duration,
    ) -> Result<LogBacklog> {
        let slot = slot::find(session, &names.slot).await?.filter(|slot| !slot.is_lost);
        let limit = "SELECT setting::int8 * 1024 * 1024 FROM pg_settings WHERE name = 'max_slot_wal_keep_size' AND setting <> '-1'";
        let end = self.end(session).await?;
        Ok(LogBacklog {
            name: names.slot.clone(),
            behind_bytes: position.filter(|_| slot.is_some()).and_then(|position| end.checked_sub(position.offset)),
            retained_bytes: slot.and_then(|slot| slot.retained_bytes),
            limit_bytes: as_offset(&session.query_value(session.sql(limit)).await?),
            expires_in_ms: None,
        })
    }

    async fn slots(&self, session: &mut Session, known: &[LogNames]) -> Result<Vec<FoundSlot>> {
        let (publications, mut found) = (publication::all(session).await?, Vec::<FoundSlot>::new());
        for names in known.iter().chain(publications.iter().flat_map(|one| &one.maker)) {
            let (slot, mut tables) = (slot::find(session, &names.slot).await?, Vec::new());
            let has_publication = publications.iter().any(|one| one.maker.as_ref() == Some(names));
            if found.iter().any(|earlier| earlier.names.slot == names.slot) || slot.is_none() && !has_publication {
                continue;
            }
            for publication in publication::of(session, names).await? {
                tables.extend(publication.tables(session).await?.iter().map(ToString::to_string));
            }
            found.push(FoundSlot {
                names: names.clone(),
                tables,
                retained_bytes: slot.and_then(|slot| slot.retained_bytes),
            });
        }
        Ok(found)
    }

    async fn remove(&self, session: &mut Session, names: &LogNames) -> Result<()> {
        let publications = publication::of(session, names).await?;
        // A connector that was refused another's slot must not remove it.
        if publication::check_available(&publications, names).is_err() {
            return Ok(());
        }
        if slot::take(session, names).await?.is_some() {
            slot::remove(session, &names.slot).await?;
        }
        for own in publications.iter().filter(|one| one.maker.as_ref().is_some_and(|maker| maker.slot == names.slot)) {
            session.script(&format!("DROP PUBLICATION {}", Postgres.quote(&own.name))).await?;
        }
        Ok(())
    }
}
