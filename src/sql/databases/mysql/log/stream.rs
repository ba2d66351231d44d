//! Follows the events of a binlog, and keeps track of where its transactions begin and end.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt};
use mysql_async::BinlogStream;
use mysql_async::binlog::events::{Event, EventData, GtidEvent, QueryEvent, RowsEventData, TableMapEvent};

use super::connection::{Dump, classify, has_ended, rotated_to};
use super::layout::{MapReader, MappedTable};
use super::place::{self, Token, place_of};
use super::statements::{Effect, Statement};
use crate::connector::{Error, Fault, Result};
use crate::record::Value;
use crate::sql::capture::log::LogCursor;
use crate::sql::{FollowedTable, LogEvent, LogPosition, LogSpec, LogStream, LoggedTransaction, Session, TableName};

const NO_NAMES: &str = "it was written while binlog_row_metadata was not FULL";
const COMPRESSED: &str = "it was written while log_bin_compress was on";
const IN_XA: &str = "it was written in an XA transaction, whose rows are logged before it is known whether it commits";
const ROLLED_BACK: &str =
    "the binlog has changes to it that were rolled back, as after a write to a table with no transactions";
const INCIDENT: &str = "the server has noted an incident in its binlog, such as events that it could not write";

/// How long `next` may pass over other tables' events before it lets the caller do its other work.
const MAX_SILENT_READING: Duration = Duration::from_millis(500);

/// The numbers of the events, which the driver does not know for MariaDB's own.
mod kind {
    pub const QUERY: u8 = 2;
    pub const ROTATE: u8 = 4;
    pub const FORMAT_DESCRIPTION: u8 = 15;
    pub const XID: u8 = 16;
    pub const LOAD_QUERY: u8 = 18;
    pub const TABLE_MAP: u8 = 19;
    pub const ROWS: [u8; 7] = [23, 24, 25, 30, 31, 32, 39];
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEATS: [u8; 2] = [27, 41];
    pub const GTIDS: [u8; 3] = [33, 34, 42];
    pub const XA_PREPARE: u8 = 38;
    pub const MARIADB_GTID: u8 = 162;
    pub const COMPRESSED_QUERY: u8 = 165;
    pub const COMPRESSED_ROWS: std::ops::RangeInclusive<u8> = 166..=171;
}

/// What a table id stands for in the present transaction.
#[derive(Clone, Copy)]
enum Mapped {
    Followed(usize),
    SinkOffsets,
    Other,
}

/// The events of one transaction, or of one statement that commits by itself.
#[derive(Default)]
struct Group {
    /// Whether it goes on after a statement, until a commit.
    is_transaction: bool,
    is_xa: bool,
    xa_id: String,
    /// Each map is kept, since the followed tables may change before its rows come.
    ids: HashMap<u64, (Mapped, Event)>,
    written: BTreeSet<usize>,
}

/// The changes of one binlog.
pub struct BinlogReader {
    events: BinlogStream,
    /// An event that `wait` has received, and events of ours that one event has given besides the first.
    received: Option<Event>,
    ready: VecDeque<LogEvent>,
    map_reader: MapReader,
    tables: Vec<FollowedTable>,
    /// The name of the table that each transaction of a sink changes first.
    sink_offsets: String,
    /// The last map of each table, as it was logged and as it was read.
    maps: HashMap<usize, (Vec<u8>, Option<MappedTable>)>,
    /// The other tables that have been told of.
    strays: BTreeSet<TableName>,
    cursor: LogCursor,
    token: Token,
    /// Whether the server was asked by GTIDs, and so passes over the transactions that the token had.
    is_by_gtids: bool,
    /// Where the last event ended.
    offset: u64,
    group: Option<Group>,
    transaction: LoggedTransaction,
    /// The last transaction that has been delivered, as MySQL's GTID, unless a snapshot has shown it.
    unseen: Option<String>,
    heard_at: Instant,
    timeout: Duration,
}

fn malformed(error: impl std::fmt::Display) -> Error {
    Fault::Unknown.error(format!("the server has sent an event of its binlog that cannot be read: {error}"))
}

impl BinlogReader {
    pub fn new(
        dump: Dump,
        map_reader: MapReader,
        tables: Vec<FollowedTable>,
        sink_offsets: String,
        from: LogPosition,
        timeout: Duration,
    ) -> Result<Self> {
        Ok(Self {
            events: dump.events,
            received: None,
            ready: VecDeque::new(),
            map_reader,
            tables,
            sink_offsets,
            maps: HashMap::new(),
            strays: BTreeSet::new(),
            token: Token { base: dump.base, begun: dump.begun, ..Token::of(&from)? },
            is_by_gtids: dump.is_by_gtids,
            offset: dump.offset,
            cursor: LogCursor::new(from),
            group: None,
            transaction: LoggedTransaction::default(),
            unseen: None,
            heard_at: Instant::now(),
            timeout: timeout.max(Duration::from_secs(5)),
        })
    }

    fn read(&mut self, owned: Event) -> Result<()> {
        let (event, header, start) = (&owned, owned.header(), self.offset);
        let number = header.event_type_raw();
        // Only a heartbeat says how far MySQL has passed over transactions.
        let tells_of_skipping = self.is_by_gtids && u64::from(header.log_pos()) > place_of(start);
        if kind::HEARTBEATS.contains(&number) && !tells_of_skipping {
            return Ok(());
        }
        // An event's end has only 32 bits, though one large transaction can make a file longer than that.
        if header.log_pos() > 0 {
            self.offset += u64::from(header.log_pos().wrapping_sub(self.offset as u32));
        }
        match number {
            kind::ROTATE => {
                (self.token.base, self.offset) = rotated_to(event).ok_or_else(|| malformed("a file has no number"))?;
                return Ok(());
            }
            kind::FORMAT_DESCRIPTION => (self.token.begun, self.group) = (header.timestamp(), None),
            kind::MARIADB_GTID => self.begin_of_mariadb(event, start)?,
            _ if kind::GTIDS.contains(&number) => self.begin_of_mysql(event, start)?,
            kind::QUERY => self.read_query(&event.read_event::<QueryEvent>().map_err(malformed)?),
            kind::XID => self.group = None,
            kind::XA_PREPARE => {
                let is_committed_too = event.data().first() == Some(&1);
                if let Some(group) = self.group.take().filter(|group| !is_committed_too && !group.written.is_empty()) {
                    let names = group.written.iter().map(|table| self.tables[*table].table.name.to_string());
                    self.token.prepared.insert(group.xa_id, names.collect());
                }
            }
            kind::TABLE_MAP => self.read_map(owned)?,
            _ if kind::ROWS.contains(&number) || kind::COMPRESSED_ROWS.contains(&number) => self.read_rows(event)?,
            kind::LOAD_QUERY => self.gap_in_all(super::statements::AS_STATEMENT),
            kind::INCIDENT => self.gap_in_all(INCIDENT),
            kind::COMPRESSED_QUERY => {
                self.gap_in_all(COMPRESSED);
                self.group.take_if(|group| !group.is_transaction);
            }
            _ => {}
        }
        // The server cannot be asked to start beyond 4 GiB. It begins a new file straight after such a transaction.
        if self.group.is_none() && u32::try_from(place_of(self.offset)).is_ok() && self.cursor.reach(self.offset) {
            self.cursor.position = self.token.at(self.offset);
            self.ready.push_back(LogEvent::Progress);
        }
        Ok(())
    }

    fn begin(&mut self, group: Group, id: u64, offset: u64, micros: i64) {
        (self.group, self.transaction) = (Some(group), LoggedTransaction { id, offset, micros, is_applied: false });
    }

    fn begin_of_mariadb(&mut self, event: &Event, start: u64) -> Result<()> {
        const STANDALONE: u8 = 1;
        const PREPARED_XA: u8 = 64;
        let mut data = mysql_common::io::ParseBuf(event.data());
        let fields = (data.checked_eat_u64_le(), data.checked_eat_u32_le(), data.checked_eat_u8());
        let (Some(number), Some(domain), Some(flags)) = fields else { return Err(malformed("a GTID is cut short")) };
        self.token.gtids.add_of_domain(domain, event.header().server_id(), number);
        let group =
            Group { is_transaction: flags & STANDALONE == 0, is_xa: flags & PREPARED_XA != 0, ..Group::default() };
        self.begin(group, number, start, i64::from(event.header().timestamp()) * 1_000_000);
        self.unseen = Some(format!("{domain}-{}-{number}", event.header().server_id()));
        Ok(())
    }

    fn begin_of_mysql(&mut self, event: &Event, start: u64) -> Result<()> {
        let gtid: GtidEvent = match event.read_data().map_err(malformed)? {
            Some(EventData::GtidEvent(gtid)) => gtid,
            Some(EventData::AnonymousGtidEvent(anonymous)) => anonymous.0,
            _ => return Err(malformed("a GTID is of an unknown kind")),
        };
        if gtid.gno() > 0 {
            let tag = gtid.tag().map(|tag| format!(":{}", tag.as_str())).unwrap_or_default();
            let source = format!("{}{tag}", uuid::Uuid::from_bytes(gtid.sid()));
            self.unseen = Some(format!("{source}:{}", gtid.gno()));
            self.token.gtids.add_of_source(source, gtid.gno());
        }
        self.begin(Group::default(), gtid.gno(), start, gtid.immediate_commit_timestamp().cast_signed());
        Ok(())
    }

    fn read_query(&mut self, query: &QueryEvent) {
        let group = self.group.get_or_insert_default();
        if query.query_raw() == b"BEGIN" {
            group.is_transaction = true;
            return;
        }
        let text = query.query();
        let statement = Statement::parse(&text, &query.schema());
        let starts_xa = statement.starts_with(&["xa", "start"]);
        group.is_xa |= starts_xa;
        group.is_transaction |= starts_xa;
        let is_rollback = statement.starts_with(&["rollback"]);
        let ends = !group.is_transaction
            || statement.starts_with(&["commit"])
            || is_rollback && !statement.starts_with(&["rollback", "to"]);
        let mut events = Vec::new();
        if is_rollback {
            events.push(LogEvent::Gap { tables: group.written.iter().copied().collect(), cause: ROLLED_BACK });
        } else if let Some(id) = text.strip_prefix("XA END ") {
            group.xa_id = id.to_owned();
        } else if let Some(id) = text.strip_prefix("XA ROLLBACK ") {
            self.token.prepared.remove(id);
        } else if let Some(names) = text.strip_prefix("XA COMMIT ").and_then(|id| self.token.prepared.remove(id)) {
            // The backfill that the first gap has ordered may have read the rows before they were committed.
            let tables =
                (0..self.tables.len()).filter(|table| names.contains(&self.tables[*table].table.name.to_string()));
            events.push(LogEvent::Gap { tables: tables.collect(), cause: IN_XA });
        }
        for (table, followed) in self.tables.iter().enumerate() {
            events.extend(statement.effect_on(&followed.table).map(|effect| match effect {
                Effect::Truncated => LogEvent::Truncated { tables: vec![table] },
                Effect::Gap(cause) => LogEvent::Gap { tables: vec![table], cause },
            }));
        }
        if self.cursor.count() {
            self.ready.extend(events);
        }
        if ends {
            self.group = None;
        }
    }

    fn gap_in_all(&mut self, cause: &'static str) {
        if self.cursor.count() {
            self.ready.push_back(LogEvent::Gap { tables: (0..self.tables.len()).collect(), cause });
        }
    }

    fn read_map(&mut self, event: Event) -> Result<()> {
        /// The table's id and the flags come first, and differ between maps that say the same.
        const VARYING_BYTES: usize = 8;
        let map: TableMapEvent = event.read_event().map_err(malformed)?;
        let is_named = |followed: &FollowedTable| {
            let name = &followed.table.name;
            name.name.as_bytes() == map.table_name_raw() && name.schema_name().as_bytes() == map.database_name_raw()
        };
        let mapped = match self.tables.iter().position(is_named) {
            Some(table) => Mapped::Followed(table),
            None if map.table_name_raw() == self.sink_offsets.as_bytes() => Mapped::SinkOffsets,
            None => {
                const MAX_STRAYS: usize = 100_000;
                let name =
                    TableName { schema: Some(map.database_name().into_owned()), name: map.table_name().into_owned() };
                if self.strays.len() >= MAX_STRAYS {
                    self.strays.clear();
                }
                if !self.strays.contains(&name) && !self.map_reader.is_of_publishing_table(&map) {
                    self.strays.insert(name.clone());
                    self.ready.push_back(LogEvent::Stray(name));
                }
                Mapped::Other
            }
        };
        let logged = event.data().get(VARYING_BYTES..).unwrap_or_default();
        if let Mapped::Followed(table) = mapped
            && self.maps.get(&table).is_none_or(|(known, _)| known != logged)
        {
            let read = self.map_reader.read(&map, table, &self.tables[table]).map_err(malformed)?;
            self.ready.extend(read.as_ref().map(|read| LogEvent::Layout(read.layout.clone())));
            self.maps.insert(table, (logged.to_vec(), read));
        }
        let id = map.table_id();
        self.group.get_or_insert_default().ids.insert(id, (mapped, event));
        Ok(())
    }

    fn read_rows(&mut self, event: &Event) -> Result<()> {
        let (is_new, group) = (self.cursor.count(), self.group.get_or_insert_default());
        let id = mysql_common::io::ParseBuf(event.data()).checked_eat_u48_le();
        let table = match id.and_then(|id| group.ids.get(&id)) {
            Some((Mapped::Followed(table), _)) => *table,
            Some((Mapped::SinkOffsets, _)) => {
                self.transaction.is_applied = true;
                return Ok(());
            }
            _ => return Ok(()),
        };
        group.written.insert(table);
        if !is_new {
            return Ok(());
        }
        let gap = |cause| LogEvent::Gap { tables: vec![table], cause };
        let mapped = self.maps.get(&table).and_then(|(_, mapped)| mapped.as_ref());
        self.ready.push_back(match (mapped, event.read_data()) {
            _ if group.is_xa => gap(IN_XA),
            _ if kind::COMPRESSED_ROWS.contains(&event.header().event_type_raw()) => gap(COMPRESSED),
            (None, _) => gap(NO_NAMES),
            (Some(mapped), Ok(Some(EventData::RowsEvent(rows)))) => self.rows_event(mapped, &rows)?,
            (_, outcome) => {
                return Err(malformed(outcome.err().map_or("it has no rows".to_owned(), |error| error.to_string())));
            }
        });
        Ok(())
    }

    fn rows_event(&self, mapped: &MappedTable, rows: &RowsEventData) -> Result<LogEvent> {
        let changes = mapped.rows(rows).map_err(malformed)?;
        Ok(LogEvent::Rows {
            layout: mapped.layout.clone(),
            changes,
            offset: self.offset,
            bytes: rows.rows_data().len(),
        })
    }
}

#[async_trait]
impl LogStream for BinlogReader {
    async fn next(&mut self, _session: &mut Session) -> Result<Option<LogEvent>> {
        let began = Instant::now();
        while self.ready.is_empty() && began.elapsed() < MAX_SILENT_READING {
            let arrived = match self.received.take() {
                Some(event) => Some(Some(Ok(event))),
                None => tokio::task::unconstrained(self.events.next()).now_or_never(),
            };
            let Some(arrived) = arrived else {
                return if self.heard_at.elapsed() > self.timeout { Err(has_ended()) } else { Ok(None) };
            };
            self.heard_at = began;
            self.read(arrived.ok_or_else(has_ended)?.map_err(classify)?)?;
        }
        Ok(self.ready.pop_front())
    }

    async fn follow(&mut self, _session: &mut Session, spec: &LogSpec) -> Result<()> {
        let earlier = std::mem::replace(&mut self.tables, spec.tables.clone());
        // Only an earlier call can have left events, which are told again.
        self.ready.clear();
        self.maps.clear();
        self.strays.clear();
        let Some(group) = &mut self.group else { return Ok(()) };
        let new_place = |old: &usize| spec.tables.iter().position(|one| one.table.name == earlier[*old].table.name);
        group.written = group.written.iter().filter_map(new_place).collect();
        std::mem::take(&mut group.ids).into_values().try_for_each(|(_, map)| self.read_map(map))
    }

    async fn wait(&mut self) -> Result<()> {
        if self.received.is_none() && self.ready.is_empty() {
            self.received = Some(self.events.next().await.ok_or_else(has_ended)?.map_err(classify)?);
        }
        Ok(())
    }

    fn position(&self) -> Option<&LogPosition> {
        self.ready.is_empty().then_some(&self.cursor.position)
    }

    fn transaction(&self) -> &LoggedTransaction {
        &self.transaction
    }

    /// Both servers show their commits in the order of the binlog, so only the last one is asked about.
    async fn is_visible(&mut self, session: &mut Session) -> Result<bool> {
        let Some(gtid) = &self.unseen else { return Ok(true) };
        let is_visible = if self.map_reader.is_mariadb {
            let mut committed = session.query_array::<2>(session.sql("SHOW STATUS LIKE 'binlog_snapshot_%'")).await?;
            committed.sort_by_key(|[name, _]| name.to_text().into_owned());
            let [[_, file], [_, place]] = &committed[..] else {
                return Err(malformed("the server has no binlog_snapshot_file"));
            };
            let committed = place::number(place).and_then(|place| Some(place::parse(file.as_str()?, place)?.1));
            committed.is_some_and(|committed| committed > self.transaction.offset)
        } else {
            let sql = session.sql("SELECT GTID_SUBSET(").bind(gtid.as_str()).push(", @@GLOBAL.gtid_executed)").done();
            session.query_value(sql).await? == Value::Int(1)
        };
        if is_visible {
            self.unseen = None;
        }
        Ok(is_visible)
    }
}
