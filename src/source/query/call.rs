//! Publishes the result of a procedure in batches. No database can keep a copy of that, so the task holds it.

use std::collections::VecDeque;

use super::input::{BATCH_BYTES, QueryInput};
use super::page::QueryPage;
use super::settings::QueryConfig;
use crate::connector::{Error, Result};
use crate::record::{Op, Type, Value};
use crate::sql::{Column, Session, Table};

const MAX_RESULT_BYTES: usize = 256 << 20;

/// Calls the procedure on each poll, unless rows of the last call are left.
#[derive(Default)]
pub struct CallReader {
    rows: VecDeque<Vec<Value>>,
}

impl CallReader {
    pub async fn next(
        &mut self,
        session: &mut Session,
        config: &QueryConfig,
        input: &mut QueryInput,
    ) -> Result<QueryPage> {
        if self.rows.is_empty() {
            self.call(session, config, input).await?;
        }
        let (mut records, mut weight) = (Vec::new(), 0);
        while records.len() < config.settings.max_rows.get()
            && weight < BATCH_BYTES
            && let Some(values) = self.rows.pop_front()
        {
            weight += Value::total_weight(&values);
            records.push(input.record(session, Op::Read, values)?);
        }
        Ok(QueryPage { records, offset: None, has_more: !self.rows.is_empty() })
    }

    async fn call(&mut self, session: &mut Session, config: &QueryConfig, input: &mut QueryInput) -> Result<()> {
        let outcome = session.call(input.table.query.as_deref().unwrap_or_default(), MAX_RESULT_BYTES).await;
        let (named, found) = outcome.map_err(|error| error.blaming_no_record().context("the query cannot be run"))?;
        if found.cut {
            return Err(Error::setup("the procedure's result takes over 256 MiB; read it with a SELECT"));
        }
        let mut columns = Vec::new();
        for (place, (name, type_name)) in named.into_iter().enumerate() {
            // Nulls show no scale.
            let known = input.table.column(&name).filter(|_| found.rows.iter().all(|row| row[place].is_null()));
            if let Some(known) = known {
                columns.push(known.clone());
                continue;
            }
            columns.extend(session.dialect.describe_called(
                name,
                &type_name,
                &mut found.rows.iter().map(|row| &row[place]),
            ));
        }
        for (place, Column { name, kind, .. }) in columns.iter().enumerate() {
            if columns[..place].iter().any(|other| other.name == *name) {
                return Err(Error::setup(format!("the procedure's result has two columns named {name:?}; rename one")));
            }
            // The JDBC sources round it in the same way.
            if kind.ty == Type::Float32 && config.jdbc_format.is_none() {
                return Err(Error::setup(format!(
                    "the server rounds the FLOAT {name:?} in a procedure's result; cast it to DOUBLE"
                )));
            }
        }
        if !columns.is_empty() && columns != input.table.columns {
            *input = QueryInput::of_table(session, config, Table { columns, ..input.table.clone() }, None)?;
        }
        self.rows = found.rows.into();
        Ok(())
    }
}
