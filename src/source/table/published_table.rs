//! Lets the worker ask about a table's backfill, order one, or read the table for a verification.

use std::sync::Arc;

use async_trait::async_trait;

use super::capture::{TableCapture, TableCaptureStatus};
use super::current_rows::CurrentRows;
use super::record_builder::{CapturedChange, RecordBuilder};
use super::selection::CapturedTable;
use super::wildcards;
use crate::config::Parse;
use crate::connector::{Error, Fault, Gap, Result, SourceRows, SourceTable};
use crate::record::{Op, Record, Value};
use crate::sql::{ConnectionPurpose, Database, Dialect, Session, TableRef, WhereClause};

/// Offers the worker one table of a source, under any method of capture.
pub struct PublishedTable<C> {
    pub database: Database,
    pub captured: Arc<CapturedTable>,
    pub capture: C,
    pub status: TableCaptureStatus,
}

/// Returns the record of an insert of nulls, which shows the table's schemas.
pub fn blank_record(dialect: &dyn Dialect, captured: &CapturedTable) -> Option<Record> {
    let record_builder = RecordBuilder::of_columns(dialect, captured, &captured.columns);
    record_builder.record(
        &mut captured.router.clone(),
        CapturedChange::unfiltered(Op::Insert, vec![Value::Null; record_builder.width]),
    )
}

impl<C: TableCapture> PublishedTable<C> {
    async fn connect(&self) -> Result<(Session, C::Installed)> {
        if self.captured.key.is_empty() {
            return Err(Error::setup("it has no key, so its rows cannot be told apart; set key.columns"));
        }
        let mut session = self.database.connect(ConnectionPurpose::Capture).await?;
        let installed = self.capture.inspect(&mut session).await?;
        Ok((session, installed))
    }

    /// Counts the rows that meet a condition. That also shows that the database takes it, and can search by it in time.
    async fn count_meeting(&self, session: &mut Session, text: &str) -> Result<u64> {
        let CapturedTable { read_from, columns, masks, .. } = &*self.captured;
        // The count would give a masked value away.
        let columns = &Vec::from_iter(columns.iter().filter(|column| !masks.has(&column.name)).cloned());
        let refused = |reason| Error::setup(format!("the condition cannot be used: {reason}"));
        let condition = WhereClause::parse(session.dialect, text, columns).map_err(refused)?;
        let sql = condition.push(session.sql("SELECT count(*) FROM ").rows_of(read_from).push(" WHERE ")).done();
        let count = session.query_value(sql).await.map_err(|error| match error.fault {
            Fault::Timeout => refused(format!("{error}; index its columns, or backfill the whole table")),
            Fault::BadValue | Fault::Unknown => refused(error.message),
            _ => error,
        })?;
        Ok(count.as_whole_number().unwrap_or(0).unsigned_abs())
    }
}

#[async_trait]
impl<C: TableCapture> SourceTable for PublishedTable<C> {
    fn name(&self) -> String {
        self.captured.table.name.to_string()
    }

    fn is_named(&self, typed: &str) -> bool {
        typed == self.name()
            || TableRef::parse(typed).is_ok_and(|name| wildcards::refers_to(&name, &self.captured.table.name))
    }

    fn topic(&self) -> Option<&str> {
        self.captured.router.fixed()
    }

    fn blank(&self) -> Option<Record> {
        blank_record(self.database.dialect, &self.captured)
    }

    fn is_backfilling(&self) -> bool {
        self.status.is_backfilling
    }

    fn gaps(&self) -> &[Gap] {
        &self.status.gaps
    }

    async fn order_backfill(&self, condition: Option<&str>) -> Result<Option<u64>> {
        let (mut session, installed) = self.connect().await?;
        let count = match condition {
            // A table has one order at a time, and the rest of the earlier one would be lost.
            Some(_) if self.status.is_backfilling => {
                return Err(Error::setup("its backfill is under way; wait for that, or backfill the whole table"));
            }
            Some(text) => Some(self.count_meeting(&mut session, text).await?),
            None => None,
        };
        self.capture.order_backfill(&mut session, installed, condition).await.map(|()| count)
    }

    async fn open(self: Box<Self>) -> Result<Box<dyn SourceRows>> {
        let (session, installed) = self.connect().await?;
        if self.status.is_backfilling {
            return Err(Error::setup("its backfill is under way; try again when that is done"));
        }
        if let Some(objection) = self.status.objection_to_compare {
            return Err(Error::setup(objection));
        }
        let Self { database, captured, capture, status } = *self;
        Ok(Box::new(
            CurrentRows::open(database, session, captured, capture, installed, status.why_not_repairable).await?,
        ))
    }
}
