//! Names the MySQL dialect, and ties its parts together.

use std::sync::Arc;

use super::MySql;
use super::endpoint::MySqlEndpoint;
use super::log::Binlog;
use crate::sql::connection::endpoint::{DatabaseLogin, Endpoint};
use crate::sql::{Administration, Counters, Dialect, LogCapture, Mirroring, TriggerCapture};

impl Dialect for MySql {
    fn name(&self) -> &'static str {
        "mysql"
    }

    fn product(&self) -> &'static str {
        "MySQL"
    }

    fn endpoint(&self, url: &str, login: DatabaseLogin) -> Result<Arc<dyn Endpoint>, String> {
        Ok(Arc::new(MySqlEndpoint::parse(url, login)?))
    }

    fn administration(&self) -> &'static dyn Administration {
        &Self
    }

    fn counters(&self) -> Option<&'static dyn Counters> {
        Some(&MySql)
    }

    fn mirroring(&self) -> Option<&'static dyn Mirroring> {
        Some(&Self)
    }

    fn triggers(&self) -> Option<&'static dyn TriggerCapture> {
        Some(&Self)
    }

    fn log(&self, url: &str, login: DatabaseLogin) -> Option<Arc<dyn LogCapture>> {
        Some(Arc::new(Binlog(MySqlEndpoint::parse(url, login).ok()?)))
    }
}
