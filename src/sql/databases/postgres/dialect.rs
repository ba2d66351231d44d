//! Names the PostgreSQL dialect, and ties its parts together.

use std::sync::Arc;

use super::Postgres;
use super::endpoint::PostgresEndpoint;
use super::log::WriteAheadLog;
use crate::sql::connection::endpoint::{DatabaseLogin, Endpoint};
use crate::sql::{Administration, Counters, Dialect, LogCapture, Mirroring, TriggerCapture};

impl Dialect for Postgres {
    fn name(&self) -> &'static str {
        "postgresql"
    }

    fn product(&self) -> &'static str {
        "PostgreSQL"
    }

    fn endpoint(&self, url: &str, login: DatabaseLogin) -> Result<Arc<dyn Endpoint>, String> {
        Ok(Arc::new(PostgresEndpoint::parse(url, login)?))
    }

    fn administration(&self) -> &'static dyn Administration {
        &Self
    }

    fn counters(&self) -> Option<&'static dyn Counters> {
        Some(&Postgres)
    }

    fn mirroring(&self) -> Option<&'static dyn Mirroring> {
        Some(&Self)
    }

    fn triggers(&self) -> Option<&'static dyn TriggerCapture> {
        Some(&Self)
    }

    fn log(&self, url: &str, login: DatabaseLogin) -> Option<Arc<dyn LogCapture>> {
        Some(Arc::new(WriteAheadLog(PostgresEndpoint::parse(url, login).ok()?)))
    }
}
