//! Where a pass stands in a publishing table.

use super::receipt::Published;
use crate::connector::{Error, Result};
use crate::record::Value;
use crate::sql::{PublishingLayout, Session, Sql, Status};

/// Below this, reading published rows and dropping them is cheaper than a query to jump over them.
const ROWS_WORTH_A_JUMP: usize = 500;

#[derive(Clone, Copy)]
pub struct Stamp {
    pub sequence: i64,
    pub staged_at: i64,
}

impl Stamp {
    /// In a table that others fill, the timestamp may be missing or no time at all.
    pub fn of(layout: &PublishingLayout, sequence: &Value, staged_at: &Value) -> Result<Self> {
        let bad = || {
            Error::setup(format!(
                "{} has the ADB_SEQUENCE {}, which is not a 64-bit whole number; correct that row",
                layout.table.name,
                sequence.to_text()
            ))
        };
        Ok(Self {
            sequence: sequence.as_whole_number().ok_or_else(bad)?,
            staged_at: staged_at.as_micros().unwrap_or(0),
        })
    }
}

/// It is valid only within the pass's snapshot.
pub struct Position {
    pub after: i64,
    status: Status,
    /// The rows that were published but not settled before the snapshot was taken, oldest batch first.
    skip: Vec<Published>,
    /// Whether the table's description is known to be no older than the snapshot.
    pub accepts_drift: bool,
}

impl Position {
    pub fn start(status: Status, skip: Vec<Published>) -> Self {
        Self { after: i64::MIN, status, skip, accepts_drift: false }
    }

    pub fn skips(&self, stamp: Stamp) -> bool {
        self.skip.iter().any(|published| published.end_of_run_with(stamp.sequence, stamp.staged_at).is_some())
    }

    /// How many more rows to ask for than are wanted.
    pub fn rows_to_read_past(&self) -> usize {
        let ahead =
            self.skip.iter().filter(|published| published.runs.last().is_some_and(|run| *run.end() > self.after));
        ahead.map(Published::row_count).sum::<usize>().min(ROWS_WORTH_A_JUMP)
    }

    pub fn push_next_rows(&self, sql: &mut Sql, layout: &PublishingLayout, limit: usize) -> Sql {
        layout.push_rows(sql, self.status).push(" AND t.").name(&layout.sequence.name).push(" > ").bind(self.after);
        sql.push(" ORDER BY t.").name(&layout.sequence.name).push(" LIMIT ").bind(limit as i64).done()
    }

    /// Only from a row that is seen to be published, since the table may have started again with the same numbers.
    /// That row also vouches for later batches that follow its run without a gap.
    pub async fn jump_over_published(&mut self, session: &mut Session, layout: &PublishingLayout) -> Result<()> {
        const MOST_JUMPS: usize = 4;
        for _ in 0..MOST_JUMPS {
            if self.rows_to_read_past() < ROWS_WORTH_A_JUMP {
                break;
            }
            let mut sql = session.sql("SELECT ");
            sql.list(", ", [&layout.sequence, &layout.timestamp], |sql, column| sql.read(&column.name, &column.kind));
            let Some([sequence, staged_at]) =
                session.query_array(self.push_next_rows(&mut sql, layout, 1)).await?.pop()
            else {
                break;
            };
            let stamp = Stamp::of(layout, &sequence, &staged_at)?;
            let mut batches = self.skip.iter();
            let Some(end) = batches.find_map(|published| published.end_of_run_with(stamp.sequence, stamp.staged_at))
            else {
                break;
            };
            self.after = batches
                .fold(end, |end, later| later.end_of_run_with(end.saturating_add(1), later.latest).unwrap_or(end));
        }
        Ok(())
    }
}
