//! Implements the capture from a log for MySQL and MariaDB.

use std::time::Duration;

use async_trait::async_trait;

use super::connection::dump;
use super::layout::MapReader;
use super::place::{self, Token, file_of, place_of};
use super::stream::BinlogReader;
use super::values::Charset;
use super::{details, problems};
use crate::connector::{Error, Fault, LogBacklog, Result};
use crate::record::{Type, Value};
use crate::sql::capture::log::{LogStart, SKIPPED_ELSEWHERE};
use crate::sql::connection::deadline::within;
use crate::sql::databases::mysql::MySql;
use crate::sql::databases::mysql::catalog::is_mariadb;
use crate::sql::databases::mysql::endpoint::MySqlEndpoint;
use crate::sql::{
    Column, FollowedTable, ForeignPosition, LogCapture, LogNames, LogNaming, LogPosition, LogSnapshot, LogSpec,
    LogStream, OFFSETS_TABLE, Session, TableDetails, TableIdentity, TableName, TableRef, TriggerCapture,
};

/// How long the server may take to find a place in its binlog.
const MAX_SEARCH_TIME: Duration = Duration::from_secs(60);
const ANOTHER_SERVER: &str = "its database is on another server than before, as after a failover or a restore";
const PURGED_ELSEWHERE: &str = "its database is on another server than before, which has deleted transactions from its binlog that the source has not read";

/// The binlog of the server at one URL.
pub struct Binlog(pub MySqlEndpoint);

impl Binlog {
    /// Returns the position at which the server would start to send, or `None` if it does not have what is asked for.
    async fn find(&self, spec: &LogSpec, token: &Token, offset: Option<u64>) -> Result<Option<(u64, Token)>> {
        match within(MAX_SEARCH_TIME, dump(&self.0, spec.names.server_id, token, offset)).await {
            Ok(found) => Ok(Some((found.offset, Token { base: found.base, begun: found.begun, ..token.clone() }))),
            Err(error) if error.fault == Fault::Outdated => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn still_has(&self, session: &mut Session, spec: &LogSpec, token: &Token, offset: u64) -> Result<bool> {
        if token.needs_gtids(offset) && self.find(spec, token, None).await?.is_none() {
            return Ok(false);
        } else if offset == 0 {
            return Ok(true);
        }
        let has_file =
            place::file_ends(session).await?.iter().any(|end| file_of(*end) == file_of(offset) && offset <= *end);
        Ok(has_file && self.find(spec, token, Some(offset)).await?.is_some_and(|(_, found)| found == *token))
    }
}

#[async_trait]
impl LogCapture for Binlog {
    fn settings(&self) -> &'static [&'static str] {
        &["database.server.id"]
    }

    async fn problems(&self, session: &mut Session, spec: &LogSpec) -> Result<Vec<String>> {
        problems::all(session, spec).await
    }

    async fn blind_spots(&self, session: &mut Session, followed: &FollowedTable) -> Result<Vec<String>> {
        let (table, variables) = (&followed.table.name, problems::variables(session).await?);
        let mut warnings = Vec::new();
        // MySQL 9.6 logs cascades, unless it is told to leave them to InnoDB as earlier versions did.
        let native = session.query_array::<2>(session.sql("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'")).await?;
        let logs_cascades = native.iter().any(|[_, value]| value.to_text() == "OFF");
        for key in followed.table.foreign_keys.iter().filter(|key| key.cascades && !logs_cascades) {
            warnings.push(format!(
                "the foreign key {} cascades from {} to {table}, and a cascade is not in the binlog; publish {table} as a child \
                 of that table, or cascade at the target too",
                key.name, key.parent
            ));
        }
        let is_read_again =
            |column: &&Column| column.kind.ty == Type::Text && Charset::named(&column.comparison) == Charset::Other;
        warnings.extend(followed.columns.iter().find(is_read_again).map(|Column { name, comparison, .. }| {
            format!(
                "the column {name:?} of {table} is in {comparison}, so its rows are read from the table, in their latest state; \
                 convert it to utf8mb4 to have each change"
            )
        }));
        if variables.get("log_slave_updates").is_some_and(|value| value == "OFF")
            && session.identify(table).await?.misses_replicated_writes
        {
            warnings.push(format!(
                "what replication writes to {table} is not in the binlog; start the server with log_slave_updates"
            ));
        }
        Ok(warnings)
    }

    async fn install(&self, session: &mut Session, spec: &LogSpec, stored: Option<&LogPosition>) -> Result<LogStart> {
        let (end, present) = place::present(session).await?;
        let mut gap = None;
        if let Some(stored) = stored {
            let token = Token::of(stored)?;
            if token.server != present.server {
                gap = Some(SKIPPED_ELSEWHERE);
                let (gtids, has_purged) = place::fit_gtids(session, token.gtids.clone()).await?;
                let moved = Token { server: present.server.clone(), mixed_until: Some(end), gtids, ..token };
                if !moved.gtids.text().is_empty()
                    && let Some((_, found)) = self.find(spec, &moved, None).await?
                {
                    return Ok(LogStart::new(
                        found.at(0),
                        Some(if has_purged { PURGED_ELSEWHERE } else { ANOTHER_SERVER }),
                    ));
                }
            } else if self.still_has(session, spec, &token, stored.offset).await? {
                return Ok(LogStart::new(stored.clone(), gap));
            } else {
                gap = Some("the server has deleted or reset the binlog that had yet to be published");
            }
        }
        let found = self.find(spec, &present, Some(end)).await?;
        let (_, token) = found.ok_or_else(|| Fault::Outdated.error("the server's binlog has just been reset"))?;
        Ok(LogStart::new(token.at(end), gap))
    }

    /// On MySQL the GTIDs are used, since the other reader's place may lie just after its transaction's GTID.
    async fn take_over(&self, session: &mut Session, spec: &LogSpec, from: &ForeignPosition) -> Result<LogStart> {
        let unusable = || {
            Error::setup(
                "the offsets cannot be used, because the server's binlog does not have that place; reset them to start with a snapshot",
            )
        };
        let ForeignPosition::File { name, place, gtids } = from else { return Err(unusable()) };
        let (base, offset) = place::parse(name, *place).ok_or_else(unusable)?;
        let mut token = place::token_at(session, base.to_owned(), offset, gtids.clone()).await?;
        let offset = Some(offset).filter(|_| token.gtids.sources().is_empty());
        token.mixed_until = offset.is_none().then_some(self.end(session).await?);
        let (_, found) = self.find(spec, &token, offset).await?.ok_or_else(unusable)?;
        Ok(LogStart::new(found.at(offset.unwrap_or(0)), None))
    }

    async fn is_on_server(&self, session: &mut Session, position: &LogPosition) -> Result<bool> {
        Ok(Token::of(position)?.server == session.dialect.identify_server(session).await?)
    }

    async fn details(&self, session: &mut Session, table: &TableName) -> Result<TableDetails> {
        details::of(session, table).await
    }

    async fn naming(&self, session: &mut Session) -> Result<LogNaming> {
        let server_id = session.query_value(session.sql("SELECT @@server_id")).await?.as_whole_number().unwrap_or(0);
        let file_base = place::status(session).await?.base;
        Ok(LogNaming { server_id, file_base, place_bits: place::PLACE_BITS, ..LogNaming::default() })
    }

    /// The binlog has each statement that replaces rows, so InnoDB's ids, which also change with a rebuild, are left out.
    async fn identify(&self, session: &mut Session, spec: &LogSpec) -> Result<Vec<TableIdentity>> {
        let names = Vec::from_iter(spec.tables.iter().map(|followed| followed.table.name.clone()));
        let identities = session.dialect.identify(session, &names).await?.into_iter();
        Ok(identities.map(|identity| TableIdentity { columns: identity.columns, ..TableIdentity::default() }).collect())
    }

    async fn fingerprint(&self, session: &mut Session, _names: &LogNames) -> Result<String> {
        let query =
            "SELECT CONCAT_WS(' ', @@GLOBAL.binlog_format, @@GLOBAL.binlog_row_image, @@GLOBAL.binlog_row_metadata)";
        Ok(session.query_value(session.sql(query)).await?.into_text())
    }

    async fn read(
        &self,
        session: &mut Session,
        spec: &LogSpec,
        from: LogPosition,
        timeout: Duration,
    ) -> Result<Box<dyn LogStream>> {
        let is_mariadb = is_mariadb(session).await?;
        let mut collations =
            session.query(session.sql("SELECT id, character_set_name FROM information_schema.collations")).await?;
        // From version 10.10, MariaDB has most of its ids only here.
        let more =
            session.sql("SELECT id, character_set_name FROM information_schema.collation_character_set_applicability");
        match session.query(more).await {
            Err(error) if error.fault == Fault::Outdated => {}
            found => collations.extend(found?),
        }
        let entry =
            |row: &Vec<Value>| Some((place::number(row.first()?)? as u16, Charset::named(row.get(1)?.as_str()?)));
        let map_reader = MapReader { is_mariadb, charsets: collations.iter().filter_map(entry).collect() };
        let token = Token::of(&from)?;
        let offset = Some(from.offset).filter(|offset| !token.needs_gtids(*offset));
        let dump = within(MAX_SEARCH_TIME, dump(&self.0, spec.names.server_id, &token, offset)).await?;
        let sink_offsets = session.own_table(&TableRef::bare(OFFSETS_TABLE)).name.text;
        Ok(Box::new(BinlogReader::new(dump, map_reader, spec.tables.clone(), sink_offsets, from, timeout)?))
    }

    async fn end(&self, session: &mut Session) -> Result<u64> {
        Ok(place::status(session).await?.offset)
    }

    /// The read locks the table's rows and the gaps between them, so no insert can commit until the copy has ended.
    async fn begin_copy(&self, session: &mut Session, _table: &FollowedTable) -> Result<&'static str> {
        session.script(&TriggerCapture::begin_copy(&MySql)).await.map(|()| " LOCK IN SHARE MODE")
    }

    async fn end_copy(&self, session: &mut Session) -> Result<LogSnapshot> {
        let through = self.end(session).await?;
        session.commit().await.map(|()| LogSnapshot { through, unfinished: None })
    }

    async fn backlog(
        &self,
        session: &mut Session,
        _names: &LogNames,
        position: Option<&LogPosition>,
        age: Duration,
    ) -> Result<LogBacklog> {
        let Some(position) = position else { return Ok(LogBacklog::default()) };
        let (file, mut ends) = (file_of(position.offset), place::file_ends(session).await?);
        ends.retain(|end| file_of(*end) >= file);
        let total: u64 = ends.iter().map(|end| place_of(*end)).sum();
        let behind_bytes = total
            .checked_sub(place_of(position.offset))
            .filter(|_| ends.first().is_some_and(|end| file_of(*end) == file));
        let variables = problems::variables(session).await?;
        let seconds = variables.get("binlog_expire_logs_seconds").and_then(|seconds| seconds.parse().ok());
        let kept_for = seconds.filter(|seconds| *seconds > 0 && behind_bytes != Some(0)).map(Duration::from_secs);
        Ok(LogBacklog {
            name: Token::of(position)?.file_name(position.offset),
            behind_bytes,
            expires_in_ms: kept_for.map(|kept_for| kept_for.saturating_sub(age).as_millis() as u64),
            ..LogBacklog::default()
        })
    }
}
