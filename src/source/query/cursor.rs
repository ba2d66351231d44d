//! Publishes the rows past a cursor. Deletes are never seen, and a commit behind the cursor is lost, hence the delay.

use std::collections::VecDeque;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::input::{BATCH_BYTES, QueryInput};
use super::page::QueryPage;
use super::settings::{QueryConfig, SignedInteger};
use crate::connector::{Error, Fault, Result, SourceOffset};
use crate::record::verbatim::Stored;
use crate::record::{Op, Type, Value, temporal};
use crate::sql::statement::rows;
use crate::sql::{Column, Rows, Session, Sql, Table, Zone, coerce_for_join};

const KIND: &str = "cursor";
/// By how much the clock of a server may be behind that of the one which it has replaced.
const MAX_CLOCK_SKEW_MICROS: i64 = 60 * temporal::MICROS_PER_SECOND;

#[derive(Clone, Default, Serialize, Deserialize)]
struct CursorState {
    columns: Vec<String>,
    after: Vec<Stored>,
    /// The start that `timestamp.initial` gave, in microseconds.
    start: Option<i64>,
}

/// Reads an input's rows in the order of its cursor columns, and stores the last position as the offset.
pub struct CursorReader {
    /// The input's table, with one more column if several timestamp columns are combined into one.
    table: Table,
    /// The cursor's columns: the timestamp if there is one, and then those that tell rows of one timestamp apart.
    order: Vec<Column>,
    has_time: bool,
    /// The zone in which the timestamp column tells the time.
    zone: Zone,
    is_unique: bool,
    state: CursorState,
    is_stored: bool,
    /// For an incrementing column: its highest value at some recent times, oldest first.
    highest: VecDeque<(Instant, Value)>,
}

impl CursorReader {
    pub async fn open(
        session: &mut Session,
        config: &QueryConfig,
        input: &QueryInput,
        offsets: &[SourceOffset],
    ) -> Result<Self> {
        let settings = &config.settings;
        let mut table = input.table.clone();
        let mut times = table.require_all(&settings.timestamp_columns, "timestamp.column.name")?;
        if let Some(other) = times.iter().find(|column| !column.has_date()) {
            return Err(Error::setup(format!(
                "timestamp.column.name names {:?}, which is {:?}; use a timestamp or a date",
                other.name, other.kind.sql
            )));
        }
        if let [first, _, ..] = &times[..] {
            let mut sql = session.sql("SELECT t.*, COALESCE(");
            table.query =
                Some(sql.names(&times).push(") AS rowferry_time FROM ").rows_of(&input.table).text().to_owned());
            times = vec![Column { name: session.dialect.spell_own("rowferry_time"), ..first.clone() }];
        }
        let tie_breakers = match &settings.incrementing_column {
            Some(name) => vec![table.require(name, "incrementing.column.name")?.clone()],
            None => input.key(),
        };
        let (has_time, is_unique) = (!times.is_empty(), !tie_breakers.is_empty());
        let order: Vec<Column> =
            times.iter().chain(tie_breakers.iter().filter(|column| !times.contains(column))).cloned().collect();

        let columns: Vec<String> = order.iter().map(|column| column.name.clone()).collect();
        let is_local = times.first().is_some_and(|column| !column.has_zone());
        let zone = session.zone.clone().filter(|_| is_local).unwrap_or(Zone::UTC);
        let stored: Option<CursorState> = match &input.jdbc_format {
            Some(jdbc_format) => jdbc_format.stored_cursor(&input.table, &zone)?.map(|after| CursorState {
                columns: columns.clone(),
                after,
                start: None,
            }),
            None => input.stored(KIND, offsets)?,
        };
        if let Some(other) = stored.as_ref().filter(|stored| stored.columns != columns) {
            return Err(Error::setup(format!(
                "the stored cursor is on {}, not on {}; restore those settings, or give the connector a new name to start afresh",
                other.columns.join(", "),
                columns.join(", ")
            )));
        }
        let start = match settings.timestamp_initial {
            Some(SignedInteger(-1)) => Some(zone.settled_at(session.now().await?)),
            initial => initial.map(|millis| zone.settled_at(millis.0.saturating_mul(1000))),
        };
        if let Some(first) = stored.as_ref().and_then(|stored| stored.after.first()).filter(|_| has_time) {
            let time = first.clone().into_value().and_then(|value| value.as_micros());
            // Only a start that the user has chosen may lie ahead.
            if let Some(time) = time.filter(|time| Some(*time) > start) {
                check_is_past(&input.table, time, zone.to_wall(session.now().await?))?;
            }
        }
        let after = Vec::from_iter(settings.incrementing_initial.map(|initial| Stored::Int(initial.0)));
        let is_stored = stored.is_some() || start.is_none();
        Ok(Self {
            table,
            order,
            has_time,
            zone,
            is_unique,
            state: stored.unwrap_or(CursorState { columns, after, start }),
            is_stored,
            highest: VecDeque::new(),
        })
    }

    /// Whether rows are known to wait behind the delay.
    pub fn is_holding_back(&self) -> bool {
        self.highest.len() > 1
    }

    pub async fn next(
        &mut self,
        session: &mut Session,
        config: &QueryConfig,
        input: &mut QueryInput,
    ) -> Result<QueryPage> {
        let limit = config.settings.max_rows.get();
        let Some(mut sql) = self.start_statement(session, config, input).await? else {
            return Ok(QueryPage::default());
        };
        rows::end_page(&mut sql, &self.order, &self.state.after, limit);
        let Rows { mut rows, cut, .. } = session.query_up_to(sql, BATCH_BYTES).await?;
        let (has_more, width) = (cut || rows.len() == limit, input.table.columns.len());
        if let Some(last) = rows.last().map(|row| row[width..].to_vec()).filter(|_| has_more && !self.is_unique) {
            // Nothing tells the rows of one timestamp apart, so they must travel together.
            rows.retain(|row| row[width..] != last);
            if rows.is_empty() {
                let tuple =
                    [coerce_for_join(session.dialect, &Value::verbatim(Value::Null, last[0].clone()), &self.order[0])];
                let mut sql = session.sql("SELECT ");
                sql.list(", ", input.table.columns.iter().chain(&self.order), |sql, column| {
                    sql.read(&column.name, &column.kind)
                });
                rows = session
                    .query(rows::push_matching(&mut sql, &self.table, &self.order, &[&tuple], "").done())
                    .await?;
            }
        }
        if let Some(last) = rows.last() {
            input.check_columns(session).await?;
            self.state.after = last[width..].iter().map(Stored::from).collect();
        }
        // A start of "now" is stored at once, or a restart would move it.
        let offset = (!rows.is_empty() || !std::mem::replace(&mut self.is_stored, true))
            .then(|| self.offset(input))
            .transpose()?;
        let op = if self.has_time { Op::Upsert } else { Op::Insert };
        Ok(QueryPage {
            records: rows.into_iter().map(|values| input.record(session, op, values)).collect::<Result<_>>()?,
            offset,
            has_more,
        })
    }

    fn offset(&self, input: &QueryInput) -> Result<SourceOffset> {
        match (&input.jdbc_format, self.state.start) {
            (None, _) => Ok(input.offset(KIND, &self.state)),
            (Some(jdbc_format), Some(start)) if self.state.after.is_empty() => {
                jdbc_format.offset(&input.table, &[Stored::from(&Value::Timestamp(start))], &self.zone)
            }
            (Some(jdbc_format), _) => jdbc_format.offset(&input.table, &self.state.after, &self.zone),
        }
    }

    /// Starts the next page's SELECT, with its upper bound. Returns `None` if no row is old enough yet.
    async fn start_statement(
        &mut self,
        session: &mut Session,
        config: &QueryConfig,
        input: &QueryInput,
    ) -> Result<Option<Sql>> {
        let (dialect, delay, first) = (session.dialect, config.settings.delay, &self.order[0]);
        let mut sql = rows::start_page(session, &self.table, &input.table.columns, &self.order);
        rows::push_comparable(&mut sql, &self.order[..1]);
        if self.has_time {
            // Only ticks of the column's clock that are over are read, since a later row could still get the present
            // one.
            let tick = match (&first.kind.ty, first.fraction_digits) {
                (Type::Date, _) => temporal::MICROS_PER_DAY,
                _ if dialect.is_dynamically_typed() => temporal::MICROS_PER_SECOND,
                // Transact-SQL rounds these to a minute and to 1/300 of a second, which their digits do not tell.
                _ if first.kind.sql == "smalldatetime" => 60 * temporal::MICROS_PER_SECOND,
                (_, Some(3)) if first.kind.sql == "datetime" => 10_000,
                (_, digits) => 10_i64.pow(6 - digits.unwrap_or(6).clamp(0, 6) as u32),
            };
            let edge = self.zone.settled_at(session.now().await? - delay.as_micros() as i64);
            let below_tick = if dialect.is_dynamically_typed() { 1000 } else { tick };
            dialect.push_not_after(sql.push(" AND "), first, edge - edge.rem_euclid(tick) - below_tick);
            if let Some(start) = self.state.start.filter(|_| self.state.after.is_empty()) {
                dialect.push_not_after(sql.push(" AND NOT ("), first, start);
                sql.push(")");
            }
        } else if !delay.is_zero() {
            let mut probe = session.sql("SELECT max(t.");
            let highest =
                session.query_value(probe.name(&first.name).push(") FROM ").rows_of(&self.table).done()).await?;
            if self.highest.back().is_none_or(|(_, last)| *last != highest) {
                if self.highest.is_empty() {
                    self.highest.push_back((Instant::now(), Value::Null));
                }
                self.highest.push_back((Instant::now(), highest));
            }
            while self.highest.get(1).is_some_and(|(seen, _)| seen.elapsed() >= delay) {
                self.highest.pop_front();
            }
            let Some((_, bound)) = self.highest.front().filter(|(_, bound)| !bound.is_null()) else { return Ok(None) };
            dialect.push_after(sql.push(" AND NOT ("), &self.order, &[coerce_for_join(dialect, bound, first)]);
            sql.push(")");
        }
        Ok(Some(sql))
    }
}

/// Fails if the cursor lies in the future, since every row that is written before that time would be skipped.
fn check_is_past(table: &Table, cursor: i64, now: i64) -> Result<()> {
    if cursor <= now.saturating_add(MAX_CLOCK_SKEW_MICROS) {
        return Ok(());
    }
    let [cursor, now] = [cursor, now].map(|time| Value::Timestamp(time).into_text());
    Err(Fault::UntrustedOffsets.error(format!(
        "the stored cursor of {} was at {cursor} when the database's time was {now}, so rows would be skipped. Check db.timezone. A Java \
         connector may have stored a local time. Stop this connector, set the offset to the right time in UTC with PATCH \
         on its /offsets, and resume it",
        table.name
    )))
}
