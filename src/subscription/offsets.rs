//! The offsets table, which commits with the rows.
//!
//! Each partition has a floor, below which everything is applied, and a row for each lane, below which that
//! lane's records are. A record is applied already if it is below the floor, or below its lane's row in any layout.

use std::collections::BTreeMap;

use crate::connector::{Claim, Error, Fault, Result, Start};
use crate::record::{Field, Type, Value};
use crate::sql::ddl::{ensure_table, short_text};
use crate::sql::{Identifier, Session, Sql, TableName, TableRef};

const TABLE: &str = "rowferry_offsets";
/// The layout that holds the floor, in its only lane.
const FLOOR: Lane = Lane { of: 0, number: 0 };
const PARTITIONS_PER_STATEMENT: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    /// How many lanes the layout has.
    pub of: u64,
    pub number: u64,
}

/// What the table said about one partition when it was taken.
pub struct Taken {
    pub floor: i64,
    lanes: BTreeMap<Lane, i64>,
    /// No lane had passed this offset.
    ceiling: i64,
}

impl Taken {
    /// `hash` is the one that deals the record to a lane.
    pub fn is_applied(&self, offset: i64, hash: u64) -> bool {
        let by_a_lane =
            || self.lanes.iter().any(|(lane, next)| offset < *next && hash.checked_rem(lane.of) == Some(lane.number));
        offset < self.floor || offset < self.ceiling && by_a_lane()
    }

    pub fn next_of(&self, lane: Lane) -> i64 {
        self.lanes.get(&lane).copied().unwrap_or(self.floor)
    }
}

/// A task's hold on its partitions. It ends when another task takes one, which raises that partition's epoch.
pub struct Offsets {
    table: TableName,
    connector: String,
    pub claims: Vec<Claim>,
    epochs: Vec<i64>,
}

/// One partition's offset, to be moved from what the mover last wrote.
#[derive(Clone, Copy)]
pub struct Move {
    pub claim: usize,
    pub from: i64,
    pub to: i64,
}

impl Offsets {
    pub async fn take(
        session: &mut Session,
        connector: &str,
        claims: &[Claim],
        lane_count: u64,
    ) -> Result<(Self, Vec<Taken>)> {
        let number = |name| Field::new(name, Type::Int64, false);
        let fields =
            [short_text("connector", 200, false), short_text("topic", 249, false), short_text("topic_id", 24, false)];
        let fields = [&fields[..], &["partition_number", "lanes", "lane", "next_offset", "epoch"].map(number)].concat();
        let key: Vec<&str> = fields[..6].iter().map(|field| field.name.as_str()).collect();
        let table =
            ensure_table(session, &TableRef { schema: None, name: Identifier::bare(TABLE) }, &fields, &key).await?.name;

        let mut offsets = Self { table, connector: connector.to_owned(), claims: claims.to_vec(), epochs: Vec::new() };
        let mut taken = Vec::new();
        for claim in claims {
            session.begin().await?;
            let (epoch, found) = offsets.take_one(session, claim, lane_count).await.map_err(Error::or_lost_race)?;
            session.commit().await?;
            offsets.epochs.push(epoch);
            taken.push(found);
        }
        Ok((offsets, taken))
    }

    /// The first update waits out any commit of the old owner, and its later ones will match no row.
    async fn take_one(&self, session: &mut Session, claim: &Claim, lane_count: u64) -> Result<(i64, Taken)> {
        let statement = |session: &Session, before: &str, after: &str| {
            self.of_partition(session.sql(before).table(&self.table).push(after).push(" WHERE "), claim).done()
        };
        session.execute(statement(session, "UPDATE ", " SET epoch = epoch + 1")).await?;
        let rows = session.query_array(statement(session, "SELECT lanes, lane, next_offset, epoch FROM ", "")).await?;
        let number = |value: &Value| value.as_int().unwrap_or(0);
        let epoch = rows.iter().map(|[.., epoch]: &[Value; 4]| number(epoch)).max().unwrap_or(1);
        let mut lanes: BTreeMap<Lane, i64> = rows
            .iter()
            .map(|[of, lane, next, _]| (Lane { of: number(of) as u64, number: number(lane) as u64 }, number(next)))
            .collect();

        let floor = match claim.start {
            Start::StoredOr(earliest) => lanes.get(&FLOOR).copied().unwrap_or(earliest),
            Start::Exactly(offset) => {
                lanes.clear();
                offset
            }
        };
        lanes.retain(|_, next| *next > floor);
        for lane in (0..lane_count).map(|number| Lane { of: lane_count, number }).chain([FLOOR]) {
            lanes.entry(lane).or_insert(floor);
        }
        session.execute(statement(session, "DELETE FROM ", "")).await?;
        let mut sql = session.sql("INSERT INTO ");
        sql.table(&self.table)
            .push(" (connector, topic, topic_id, partition_number, lanes, lane, next_offset, epoch) VALUES ");
        sql.list(", ", &lanes, |sql, (lane, next)| {
            sql.push("(").list(", ", [&*self.connector, &claim.partition.topic, &claim.topic_id], Sql::bind).push(", ");
            sql.list(", ", [claim.partition.number.into(), lane.of as i64, lane.number as i64, *next, epoch], Sql::bind)
                .push(")")
        });
        session.execute(sql).await?;
        Ok((epoch, Taken { floor, ceiling: lanes.values().copied().max().unwrap_or(floor), lanes }))
    }

    pub async fn move_floors(&self, session: &mut Session, moves: &[Move]) -> Result<()> {
        self.move_lane(session, FLOOR, moves).await
    }

    /// Fails unless each row still has this task's epoch and the offset that it last wrote.
    pub async fn move_lane(&self, session: &mut Session, lane: Lane, moves: &[Move]) -> Result<()> {
        for moves in moves.chunks(PARTITIONS_PER_STATEMENT) {
            let mut sql = session.sql("UPDATE ");
            sql.table(&self.table).push(" SET next_offset = CASE ");
            sql.list(" ", moves, |sql, one| {
                self.of_partition(sql.push("WHEN "), &self.claims[one.claim]).push(" THEN ").bind(one.to)
            });
            sql.push(" END WHERE lanes = ")
                .bind(lane.of as i64)
                .push(" AND lane = ")
                .bind(lane.number as i64)
                .push(" AND (");
            sql.list(" OR ", moves, |sql, one| {
                self.of_partition(sql, &self.claims[one.claim])
                    .push(" AND epoch = ")
                    .bind(self.epochs[one.claim])
                    .push(" AND next_offset = ")
                    .bind(one.from)
            });
            if session.execute(sql.push(")").done()).await.map_err(Error::blaming_no_record)? != moves.len() as u64 {
                return Err(Fault::Fenced
                    .error(format!("another task has taken a partition of this one, or {} was changed", self.table)));
            }
        }
        Ok(())
    }

    fn of_partition<'a>(&self, sql: &'a mut Sql, claim: &Claim) -> &'a mut Sql {
        sql.push("connector = ").bind(self.connector.as_str()).push(" AND topic = ").bind(&*claim.partition.topic);
        sql.push(" AND topic_id = ")
            .bind(claim.topic_id.as_str())
            .push(" AND partition_number = ")
            .bind(i64::from(claim.partition.number))
    }
}
