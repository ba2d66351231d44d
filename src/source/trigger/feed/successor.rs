//! Installs the triggers that take over from the log, and tells the log's feed which rows they have staged.

use std::collections::{BTreeSet, HashMap, HashSet};

use async_trait::async_trait;

use super::opening::OpenedTables;
use super::table_feed::TableFeed;
use crate::connector::{Result, SourceOffset, TaskContext};
use crate::source::table::config::source_config::TableSourceConfig;
use crate::source::table::feed::Successor;
use crate::source::trigger::read::pending_keys;
use crate::sql::{Session, TableName};

/// Captures whose triggers are in place, and whose staged rows wait until the log has been published up to them.
pub struct TriggerSuccessor(HashMap<TableName, TableFeed>);

impl TriggerSuccessor {
    pub async fn install(config: &TableSourceConfig, context: &TaskContext, offsets: &[SourceOffset]) -> Result<Self> {
        let opened = OpenedTables::of_config(config, context, offsets, &BTreeSet::new()).await?;
        Ok(Self(opened.tables.into_iter().map(|table| (table.captured.table.name.clone(), table)).collect()))
    }
}

#[async_trait]
impl Successor for TriggerSuccessor {
    async fn take_over(
        &mut self,
        session: &mut Session,
        table: &TableName,
        rows: HashSet<Vec<String>>,
    ) -> Result<HashSet<Vec<String>>> {
        let Some(TableFeed { staged, captured, .. }) = self.0.get_mut(table) else { return Ok(HashSet::new()) };
        session.begin().await?;
        let taken = match pending_keys::find(session, staged, captured, Vec::new()).await? {
            Some(keys) => keys.take_over(session, &staged.layout, rows).await?,
            None => {
                // The rows only grow in number, and reading them all for each batch could keep the log from catching up.
                self.0.remove(table);
                HashSet::new()
            }
        };
        session.commit().await.map(|()| taken)
    }
}
