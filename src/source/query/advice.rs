//! Checks a query source before it runs. Nothing here changes the database.

use super::input::QueryInput;
use super::settings::{Method, QueryConfig, QueryMode};
use super::sql_text::SqlText;
use crate::connector::{Result, TaskContext, UnpublishedRead};
use crate::record::temporal;
use crate::sql::{ConnectionPurpose, PublicationsTable, Right, Session};

/// Returns the ways in which this server could make a cursor skip rows.
pub async fn warnings(session: &mut Session, config: &QueryConfig) -> Result<Vec<String>> {
    let (administration, mut warnings) = (session.dialect.administration(), Vec::new());
    if !matches!(config.method, Method::Cursor) {
        return Ok(warnings);
    }
    if administration.is_read_only(session).await? {
        warnings.push(
            "the server is read-only; if it is a replica, rows can be skipped while its lag is longer than timestamp.delay.interval.ms".to_owned(),
        );
    }
    let may_have_javas_offsets = config.jdbc_format.is_some() && config.settings.mode.is_some_and(QueryMode::has_time);
    let minutes = if may_have_javas_offsets { administration.minutes_ahead_for_jdbc(session).await? } else { 0 };
    let is_told =
        session.zone.as_ref().is_some_and(|zone| zone.offset_at(temporal::now_micros()) == minutes * 60_000_000);
    if minutes != 0 && !is_told {
        warnings.push(format!(
            "the server's time zone is {minutes:+} minutes from UTC. rowferry takes a stored cursor as UTC, but a Java connector \
             may have stored the local time of a TIMESTAMP column. If the offsets were imported, compare them with the last \
             record on the topic, or that many minutes of rows may be skipped or repeated"
        ));
    }
    Ok(warnings)
}

/// Returns all that the source reads outside the database's publications.
pub async fn unpublished(config: &QueryConfig) -> Result<Vec<UnpublishedRead>> {
    let (address, settings) = (config.database.address(), &config.settings);
    let post_query = settings.post_query.as_deref().filter(|_| matches!(config.method, Method::PostQuery(_)));
    let free_form = |(setting, text): (&'static str, Option<&str>)| {
        let reason = "free-form SQL is refused; read published tables by their names".to_owned();
        Some(UnpublishedRead { setting, identity: format!("{address} {}", text?), reason })
    };
    let mut found: Vec<_> = [("query", config.query.as_ref().map(SqlText::as_str)), ("post.query", post_query)]
        .into_iter()
        .filter_map(free_form)
        .collect();
    if !settings.tables.is_empty() {
        let (mut session, mut tables) = (config.database.connect(ConnectionPurpose::Query).await?, Vec::new());
        for listed in &settings.tables {
            tables.push(session.require(listed, "tables").await?.name);
        }
        let unlisted = PublicationsTable::unpublished(&mut session, tables).await?;
        found.extend(unlisted.iter().map(|table| UnpublishedRead::table(&address, &table.to_string())));
    }
    Ok(found)
}

/// Returns the rights that the account lacks. A query is run so that it finds no rows; the user's post query is not run.
pub async fn missing_rights(config: &QueryConfig, context: &TaskContext) -> Result<Vec<String>> {
    let (mut session, mut missing) = (config.database.connect(ConnectionPurpose::Query).await?, Vec::new());
    for listed in config.settings.tables.iter().map(Some).chain(config.query.as_ref().map(|_| None)) {
        let QueryInput { table, base, .. } = QueryInput::open(&mut session, config, context, listed).await?;
        if table.query.is_none() {
            missing.extend(session.missing_rights(&table.name, &[Right::Select]).await?);
        } else if !config.query.as_ref().is_some_and(SqlText::is_call) {
            let sql = session.sql("SELECT 1 FROM ").rows_of(&table).push(" WHERE 1 = 0").done();
            session.query(sql).await.map_err(|error| error.context("the query cannot be run"))?;
        }
        if let Some(base) = base {
            missing.extend(session.missing_rights(&base.name, &[Right::Delete]).await?);
        }
    }
    Ok(missing)
}
