//! Names the SQLite dialect, and ties its parts together.

use std::sync::Arc;

use super::Sqlite;
use super::endpoint::SqliteEndpoint;
use crate::sql::connection::endpoint::{DatabaseLogin, Endpoint};
use crate::sql::{Administration, Counters, Dialect, Mirroring, TriggerCapture};

impl Dialect for Sqlite {
    fn name(&self) -> &'static str {
        "sqlite"
    }

    fn product(&self) -> &'static str {
        "SQLite"
    }

    fn endpoint(&self, url: &str, login: DatabaseLogin) -> Result<Arc<dyn Endpoint>, String> {
        Ok(Arc::new(SqliteEndpoint::parse(url, login)?))
    }

    fn administration(&self) -> &'static dyn Administration {
        &Self
    }

    fn counters(&self) -> Option<&'static dyn Counters> {
        Some(&Sqlite)
    }

    fn mirroring(&self) -> Option<&'static dyn Mirroring> {
        Some(&Self)
    }

    fn triggers(&self) -> Option<&'static dyn TriggerCapture> {
        Some(&Self)
    }
}
