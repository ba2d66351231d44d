//! Says where in the binlog a source is, and asks the server what its binlog holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::gtids::Gtids;
use crate::connector::{Error, Result};
use crate::record::Value;
use crate::sql::databases::mysql::catalog::is_mariadb;
use crate::sql::{LogPosition, Session};

/// An offset is the number of a file, above this many bits for the place within it.
pub const PLACE_BITS: u32 = 40;

/// What a position holds besides its offset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub server: String,
    /// The files' name, without their number.
    pub base: String,
    /// When the file was begun. A binlog that is reset has files of the same names again.
    pub begun: u32,
    /// The transactions before the position, by which another server of the topology finds the same place.
    pub gtids: Gtids,
    /// Up to this offset, the binlog may have transactions that were published from another server or by another reader.
    /// Only the GTIDs tell which, so they are what the server is asked by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mixed_until: Option<u64>,
    /// The XA transactions that are prepared, by the text of their ids, with the followed tables that they have written.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub prepared: BTreeMap<String, Vec<String>>,
}

impl Token {
    pub fn of(position: &LogPosition) -> Result<Self> {
        serde_json::from_str(&position.token)
            .map_err(|_| Error::setup("the source's offsets are not a place in a binlog; reset them"))
    }

    pub fn at(&self, offset: u64) -> LogPosition {
        LogPosition { offset, passed: 0, token: serde_json::to_string(self).unwrap_or_default().into() }
    }

    /// Whether a reader at `offset` must go on by its GTIDs. Offset 0 stands for whichever place those name.
    pub fn needs_gtids(&self, offset: u64) -> bool {
        // The server cannot be told of a tagged GTID.
        let has_tags = || self.gtids.sources().keys().any(|source| source.contains(':'));
        offset == 0 || self.mixed_until.is_some_and(|until| offset < until) && !has_tags()
    }

    pub fn file_name(&self, offset: u64) -> String {
        format!("{}.{:06}", self.base, file_of(offset))
    }
}

pub fn file_of(offset: u64) -> u64 {
    offset >> PLACE_BITS
}

pub fn place_of(offset: u64) -> u64 {
    offset & ((1 << PLACE_BITS) - 1)
}

/// Returns the base of a file's name, and the offset of a place in that file.
pub fn parse(file: &str, place: u64) -> Option<(&str, u64)> {
    let (base, number) = file.rsplit_once('.')?;
    Some((base, u64::from(number.parse::<u32>().ok()?) << PLACE_BITS | place))
}

/// The end of the binlog, as the server reports it.
pub struct Status {
    pub base: String,
    pub offset: u64,
    /// The databases that alone are logged, and those that are not.
    pub only: String,
    pub ignored: String,
    /// Only MySQL tells this here.
    pub executed: String,
}

pub async fn status(session: &mut Session) -> Result<Status> {
    let version = session.query_value(session.sql("SELECT VERSION()")).await?.into_text();
    let has_old_words =
        version.contains("MariaDB") || ["5.", "8.0.", "8.1."].iter().any(|old| version.starts_with(old));
    let rows =
        session.query(session.sql(if has_old_words { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" })).await?;
    let text = |place: usize| rows.first().and_then(|row| row.get(place)?.as_str()).unwrap_or_default().to_owned();
    let (file, place) = (text(0), rows.first().and_then(|row| number(row.get(1)?)));
    let found = place.and_then(|place| parse(&file, place));
    let (base, offset) = found.ok_or_else(|| Error::setup("the server has no binlog; start it with log_bin"))?;
    Ok(Status { base: base.to_owned(), offset, only: text(2), ignored: text(3), executed: text(4) })
}

pub fn number(value: &Value) -> Option<u64> {
    value.to_text().parse().ok()
}

/// Returns the offset of the end of each file that the server still has.
pub async fn file_ends(session: &mut Session) -> Result<Vec<u64>> {
    let files = session.query(session.sql("SHOW BINARY LOGS")).await?;
    Ok(files.iter().filter_map(|row| Some(parse(row.first()?.as_str()?, number(row.get(1)?)?)?.1)).collect())
}

/// Returns the end of the binlog, with the transactions before it.
pub async fn present(session: &mut Session) -> Result<(u64, Token)> {
    let Status { base, offset, executed, .. } = status(session).await?;
    Ok((offset, token_at(session, base, offset, executed).await?))
}

/// `executed` is MySQL's set of the transactions before the offset. MariaDB is asked for its own.
pub async fn token_at(session: &mut Session, base: String, offset: u64, executed: String) -> Result<Token> {
    let mut token = Token { server: session.dialect.identify_server(session).await?, base, ..Token::default() };
    token.gtids = Gtids::parse(&match is_mariadb(session).await? {
        true => {
            let mut sql = session.sql("SELECT BINLOG_GTID_POS(");
            sql.bind(token.file_name(offset)).push(", ").bind(place_of(offset).cast_signed()).push(")");
            session.query_value(sql).await?.into_text_unless_null().unwrap_or_default()
        }
        false => executed,
    });
    Ok(token)
}

/// Makes GTIDs that were read elsewhere fit this server, which would refuse to send its binlog otherwise. It leaves out
/// those that a failover has lost, whose numbers may be used again. It adds those that MySQL no longer has in its binlog,
/// and also returns whether there were any.
pub async fn fit_gtids(session: &mut Session, mut gtids: Gtids) -> Result<(Gtids, bool)> {
    if is_mariadb(session).await? {
        gtids.limit_to(&session.query_value(session.sql("SELECT @@gtid_binlog_state")).await?.to_text());
        return Ok((gtids, false));
    }
    let mut sql = session.sql(
        "SELECT GTID_SUBTRACT(CONCAT(gtids, ',', @@GLOBAL.gtid_purged), GTID_SUBTRACT(gtids, @@GLOBAL.gtid_executed)),
            GTID_SUBTRACT(@@GLOBAL.gtid_purged, gtids) FROM (SELECT ",
    );
    sql.bind(gtids.text()).push(" AS gtids) AS published");
    let [fitting, purged] = session.query_array(sql).await?.pop().unwrap_or_default();
    Ok((Gtids::parse(&fitting.to_text()), !purged.to_text().is_empty()))
}
