//! Makes a follower for each table of a capture that is in place.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::connector::{Result, SourceOffset, TaskContext};
use crate::source::log::entries::Entries;
use crate::source::log::follower::Follower;
use crate::source::log::install::Installed;
use crate::source::log::state::TableState;
use crate::source::table::config::source_config::TableSourceConfig;
use crate::source::table::hidden;
use crate::source::table::tracking::catalog_watch::CatalogWatch;
use crate::sql::{LogSpec, RowLayout, Session, TableIdentity};

/// What one table of the log is to a published table.
#[derive(Clone, Copy)]
pub enum Use {
    Own(usize),
    /// The watched child of the second index.
    Child(usize, usize),
}

/// A capture with what the database says about each table of its `spec`. Reading that takes no part of a feed's state.
pub struct Surveyed {
    pub installed: Installed,
    identities: Vec<TableIdentity>,
    blind_spots: Vec<Vec<String>>,
}

/// The tables that a feed publishes, and the state of the catalog that they were described in.
pub struct OpenTables {
    pub spec: LogSpec,
    pub catalog: CatalogWatch,
    /// What made the server log the tables.
    pub logging: String,
    pub followers: Vec<Follower>,
    /// For each table of `spec`.
    pub uses: Vec<Vec<Use>>,
    /// The layout that the log last told of, by the place in `spec`.
    pub last_layouts: HashMap<usize, Arc<RowLayout>>,
    /// The states of the tables that were published once, and are no longer selected.
    pub left_out: BTreeMap<String, TableState>,
}

impl Surveyed {
    pub async fn take(session: &mut Session, installed: Installed) -> Result<Self> {
        let Installed { log, spec, .. } = &installed;
        let (identities, mut blind_spots) = (log.identify(session, spec).await?, Vec::new());
        for followed in &spec.tables {
            blind_spots.push(log.blind_spots(session, followed).await?);
        }
        Ok(Self { installed, identities, blind_spots })
    }

    /// Opens the tables at the capture's `published` position. It also returns the offsets of those that have just been
    /// left out.
    pub async fn open(
        self,
        session: &mut Session,
        config: &TableSourceConfig,
        context: &TaskContext,
    ) -> Result<(OpenTables, Vec<SourceOffset>)> {
        let Self { mut installed, identities, blind_spots } = self;
        let (states, offsets) = installed.assess(session, context, &identities).await?;
        let Installed { spec, capture, catalog, tables, logging, stored_tables, .. } = installed;
        for warning in hidden::warnings(config, &tables) {
            context.report.warn(warning);
        }
        let (mut uses, mut followers) = (vec![Vec::new(); spec.tables.len()], Vec::new());
        for (index, (captured, state)) in tables.into_iter().zip(states).enumerate() {
            let mut warnings = Vec::from_iter(captured.advice());
            let children = captured
                .watched_paths()
                .into_iter()
                .enumerate()
                .map(|(child, path)| (&path[0].table.name, Use::Child(index, child)));
            for (table, own) in [(&captured.table.name, Use::Own(index))].into_iter().chain(children) {
                let place = spec.place_of(table);
                uses[place].push(own);
                warnings.extend_from_slice(&blind_spots[place]);
            }
            let mut follower = Follower::new(session.dialect, captured, state);
            follower.cut = Entries(context).cut(&follower.name)?.filter(|_| capture.is_leaving).map(|cut| cut.offset);
            follower.notes_commits |= config.settings.transactions;
            context.report.warn_of_table(&follower.name, warnings);
            followers.push(follower);
        }
        let last_layouts = HashMap::new();
        Ok((OpenTables { spec, catalog, logging, followers, uses, last_layouts, left_out: stored_tables }, offsets))
    }
}

impl OpenTables {
    /// Whether a table has changed that may hide columns, as a child may. Its old description could name a hidden one.
    pub fn may_show_hidden(&self) -> bool {
        let Some(changed) = self.catalog.changed() else { return false };
        let mut hiding = self
            .followers
            .iter()
            .map(|one| &one.captured)
            .filter(|one| hidden::hides_any(one, &[]) || !one.children.is_empty());
        hiding.any(|one| one.involved().iter().any(|table| changed.contains(table)))
    }

    /// Returns the index of the follower that publishes the table at this place of `spec`, if one does.
    pub fn follower_of(&self, place: usize) -> Option<usize> {
        self.uses[place].iter().find_map(|own| if let Use::Own(table) = own { Some(*table) } else { None })
    }
}
