//! Notices that a published table, a child, a trigger or the match of a wildcard has changed.

use std::time::{Duration, Instant};

use super::selection::{self, Selected};
use crate::connector::{Fault, Result};
use crate::sql::{Session, TableName, TableRef};

const INTERVAL: Duration = Duration::from_secs(2);

pub struct CatalogWatch {
    tables: Vec<TableName>,
    wildcards: Vec<TableRef>,
    fingerprint: String,
    due: Instant,
}

impl CatalogWatch {
    pub async fn start(
        session: &mut Session,
        listed: &[TableRef],
        selected: impl Iterator<Item = &Selected>,
    ) -> Result<Self> {
        let tables: Vec<TableName> =
            selected.flat_map(|one| one.tables_read().into_iter().chain([&one.publishing])).cloned().collect();
        let is_wildcard = |listed: &&TableRef| {
            listed.to_string().contains('%')
                || tables.iter().all(|table| !table.name.eq_ignore_ascii_case(&listed.name.text))
        };
        let wildcards = listed.iter().filter(is_wildcard).cloned().collect();
        let mut watch = Self { tables, wildcards, fingerprint: String::new(), due: Instant::now() + INTERVAL };
        watch.fingerprint = watch.look(session).await?;
        Ok(watch)
    }

    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    async fn look(&self, session: &mut Session) -> Result<String> {
        let mut fingerprint = session.dialect.fingerprint(session, &self.tables).await?;
        if !self.wildcards.is_empty() {
            fingerprint
                .extend(selection::matching_names(session, &self.wildcards).await?.iter().map(TableName::to_string));
        }
        Ok(fingerprint)
    }

    /// Fails if anything has changed, so that a new task rebuilds the capture.
    pub async fn check(&mut self, session: &mut Session) -> Result<()> {
        let began = Instant::now();
        let found = self.look(session).await?;
        // With hundreds of tables a look is not cheap, and may take only a small share of the time.
        self.due = Instant::now() + (began.elapsed() * 20).clamp(INTERVAL, INTERVAL * 15);
        if found == self.fingerprint {
            Ok(())
        } else {
            Err(Fault::Outdated.error("a published table has changed; rebuilding its capture"))
        }
    }

    pub async fn check_if_due(&mut self, session: &mut Session) -> Result<()> {
        if Instant::now() < self.due { Ok(()) } else { self.check(session).await }
    }
}
