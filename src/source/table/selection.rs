//! Decides what each table publishes, and which task publishes it.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use async_trait::async_trait;
use xxhash_rust::xxh3::xxh3_64;

use super::children::ChildTable;
use super::config::compat::CompatSelection;
use super::config::settings::{CapturedEvent, PublicationSettings, TableConfig, TableSettings};
use super::config::source_config::TableSourceConfig;
use super::hidden::filter::Filter;
use super::hidden::masks::Masks;
use super::tracking::mirror::Mirror;
use super::wildcards::{self, is_excluded, refers_to};
use crate::connector::{Error, Result, TaskContext};
use crate::kafka::TopicRouter;
use crate::sql::{Column, Events, Identifier, Session, Table, TableName, TableRef, Zone, adb};

/// A column that ADB adds to source tables.
pub const ADB_SOURCE: &str = "adb_source";

/// Describes what one table publishes once its settings are applied, under any method of capture.
pub struct CapturedTable {
    /// The table whose changes are captured. Rows are read from `read_from`, which is the same or the referred object.
    pub table: Table,
    pub read_from: Table,
    pub config: TableConfig,
    pub zone: Option<Zone>,
    pub router: TopicRouter,
    /// The published columns of `read_from`, in its order.
    pub columns: Vec<Column>,
    /// The columns of `table` that make the key, or none if it has no key. `route` has those that choose the topic.
    pub key: Vec<Column>,
    pub route: Vec<Column>,
    pub children: Vec<ChildTable>,
    pub masks: Masks,
    pub filter: Option<Filter>,
    pub mirror: Option<Mirror>,
    /// The other tables that its foreign keys lead to.
    pub parents: Vec<TableName>,
    /// Without load balancing, the task that publishes the table is this number modulo the count of tasks.
    pub assignment: usize,
    pub compat: Option<Arc<dyn CompatSelection>>,
}

impl CapturedTable {
    pub fn settings(&self) -> &TableSettings {
        &self.config.settings
    }

    /// Returns the children that the records hold.
    pub fn published_children(&self) -> &[ChildTable] {
        if self.settings().publish_children { &self.children } else { &[] }
    }

    pub fn descendants(&self) -> Vec<&Table> {
        let mut tables = Vec::new();
        ChildTable::walk(&self.children, &mut |child| tables.push(&child.table));
        tables
    }

    /// Returns the names of the table, its referred object and its children.
    pub fn involved(&self) -> Vec<TableName> {
        let referred = Some(&self.read_from).filter(|table| table.name != self.table.name);
        self.descendants().into_iter().chain([&self.table]).chain(referred).map(|table| table.name.clone()).collect()
    }

    /// Returns the column in which ADB's subscriber marks its own writes, if loops are to be detected.
    pub fn source_mark(&self) -> Option<Column> {
        self.table.column(ADB_SOURCE).filter(|_| self.settings().loop_detection).cloned()
    }

    /// Returns the columns that say where a row's records go: the key, and the others that choose the topic.
    pub fn address(&self) -> Vec<Column> {
        distinct(self.key.iter().chain(&self.route))
    }

    /// Returns the address, and after it the other columns of the filter. Even a delete or a reference has these.
    pub fn identity(&self) -> Vec<Column> {
        let of_filter =
            self.filter.iter().flat_map(Filter::columns).filter_map(|column| self.table.column(&column.name));
        distinct(self.key.iter().chain(&self.route).chain(of_filter))
    }

    /// Returns the setting `where`, which is empty if all rows are published.
    pub fn filter_text(&self) -> &str {
        self.settings().filter.as_deref().unwrap_or_default()
    }

    /// Whether this task publishes the table, or a share of its keys.
    pub fn is_assigned_to(&self, settings: &PublicationSettings, context: &TaskContext) -> bool {
        settings.load_balancing || self.assignment % context.task_count == context.task
    }

    pub fn events(&self) -> Events {
        let has = |event| self.settings().events.contains(&event);
        let has_old_rows = !self.key.is_empty() || self.compat.is_some();
        Events {
            insert: has(CapturedEvent::Insert),
            update: has(CapturedEvent::Update) && has_old_rows,
            delete: has(CapturedEvent::Delete) && has_old_rows,
        }
    }

    /// Returns what the user should know from the start.
    pub fn advice(&self) -> Option<String> {
        let advice = format!(
            "{} has no key, so only its inserts are published; updates and deletes need key.columns",
            self.table.name
        );
        let of_filter = || self.filter.as_ref()?.advice(&self.table.name);
        (self.key.is_empty() && self.compat.is_none()).then_some(advice).or_else(of_filter)
    }

    /// Whether a column of this name is published, where a row has one.
    pub fn wants(&self, name: &str) -> bool {
        let is_selected = self.compat.as_ref().is_none_or(|compat| compat.wants(&self.table.name.to_string(), name));
        self.columns.iter().any(|column| column.name == name)
            || is_selected && is_listed(self.settings(), name) && !is_reserved(name)
    }
}

fn distinct<'a>(columns: impl Iterator<Item = &'a Column>) -> Vec<Column> {
    let mut distinct = Vec::new();
    for column in columns {
        if !distinct.contains(column) {
            distinct.push(column.clone());
        }
    }
    distinct
}

/// Puts each table after those that its foreign keys lead to, as far as cycles allow, and otherwise keeps the order.
pub fn parents_first<T: Deref<Target = CapturedTable>>(tables: Vec<T>) -> Vec<T> {
    let places: HashMap<TableName, usize> = tables.iter().map(|one| one.table.name.clone()).zip(0..).collect();
    let (mut waiting, mut ordered) = (Vec::from_iter(tables.into_iter().map(Some)), Vec::new());
    for first in 0..waiting.len() {
        let mut path = Vec::from_iter(waiting[first].take());
        while let Some(last) = path.last() {
            match last.parents.iter().find_map(|parent| waiting[*places.get(parent)?].take()) {
                Some(parent) => path.push(parent),
                None => ordered.extend(path.pop()),
            }
        }
    }
    ordered
}

fn is_listed(settings: &TableSettings, name: &str) -> bool {
    (settings.include.is_empty() || lists(&settings.include, name)) && !lists(&settings.exclude, name)
}

pub fn lists(list: &[Identifier], name: &str) -> bool {
    list.iter().any(|listed| listed.text == name || !listed.quoted && listed.text.to_lowercase() == name.to_lowercase())
}

pub fn is_reserved(name: &str) -> bool {
    name.to_lowercase().starts_with(adb::PREFIX)
}

/// The part of selecting tables that depends on the method of capture. No method changes the database.
#[async_trait]
pub trait TableSelector: Sync {
    /// A [`CapturedTable`] together with whatever else the method needs to know about it.
    type Table: Deref<Target = CapturedTable> + Send + Sync;

    /// Whether the method keeps its own state in this table, so that no wildcard may match it.
    fn is_own(&self, table: &TableName) -> bool;

    /// Chooses the table's key, refuses a table that the method cannot capture, and then calls [`resolve`].
    async fn apply(
        &self,
        session: &mut Session,
        table: Table,
        config: &TableConfig,
        assignment: usize,
    ) -> Result<Self::Table>;
}

/// Returns each table that the config selects now, once, in the order of the setting `tables`.
pub async fn select<S: TableSelector>(
    session: &mut Session,
    config: &TableSourceConfig,
    selector: &S,
) -> Result<Vec<S::Table>> {
    let mut captured: Vec<S::Table> = Vec::new();
    if let Some(compat) = &config.compat {
        for name in compat.tables(session).await? {
            // Another source's triggers may fill publishing tables in this database.
            let found = session.describe(&name).await?.filter(|table| table.column(adb::SHAPE).is_none());
            let Some(table) = found else { continue };
            let mut own = config.default.clone();
            compat.adapt(session, &table, &mut own.settings).await?;
            captured.push(selector.apply(session, table, &own, 0).await?);
        }
        return Ok(captured);
    }
    let mut unused_overrides: Vec<&TableRef> = config.overrides.iter().map(|(name, _)| name).collect();
    let excluded = &config.settings.excluded_tables;
    for (place, listed) in config.settings.tables.iter().enumerate() {
        for table in wildcards::find(session, listed, excluded, &|name| selector.is_own(name)).await? {
            if captured.iter().any(|earlier| earlier.table.name == table.name) {
                continue;
            }
            // A wildcard's tables come and go, and must not move the others to another task.
            let assignment = if refers_to(listed, &table.name) {
                place
            } else {
                xxh3_64(table.name.to_string().as_bytes()) as u32 as usize
            };
            let own = config.overrides.iter().find(|(name, _)| refers_to(name, &table.name));
            unused_overrides.retain(|name| own.is_none_or(|(own, _)| own != *name));
            let table_config = own.map_or(&config.default, |(_, own)| own);
            captured.push(selector.apply(session, table, table_config, assignment).await?);
        }
    }
    if captured.is_empty() {
        return Err(Error::setup("tables.exclude leaves no table to publish; correct it, or the setting tables"));
    }
    if let Some(read) = captured.iter().flat_map(|one| one.involved()).find(|table| is_excluded(excluded, table)) {
        return Err(Error::setup(format!(
            "tables.exclude lists {read}, whose rows would leave as children or as a referred.object; remove one of the two"
        )));
    }
    let mut by_topic = HashMap::new();
    for one in captured.iter().filter(|one| one.settings().topic.leaves_out_the_schema()) {
        if let Some(other) = by_topic.insert((one.table.name.name.as_str(), one.router.fixed()), &one.table.name) {
            return Err(Error::setup(format!(
                "{other} and {} would share a topic; put ${{schema}} in the setting topic",
                one.table.name
            )));
        }
    }
    match unused_overrides.first() {
        Some(name) => Err(Error::setup(format!(
            "the settings table.{name}.* match none of the published tables, or one that has others; correct the name"
        ))),
        None => Ok(captured),
    }
}

/// Returns the columns of `table` whose values choose the topic.
pub fn route_columns(table: &Table, settings: &TableSettings) -> Result<Vec<Column>> {
    settings.topic.columns().map(|name| table.require(&Identifier::bare(name), "topic").cloned()).collect()
}

/// Works out what a table with this key publishes: where its rows are read from, its columns, children and topics.
pub async fn resolve(
    session: &mut Session,
    table: Table,
    config: &TableConfig,
    key: Vec<Column>,
    route: Vec<Column>,
    assignment: usize,
    compat: Option<Arc<dyn CompatSelection>>,
) -> Result<CapturedTable> {
    let settings = &config.settings;
    let read_from = match &settings.referred {
        Some(referred) => session.require(referred, "referred.object").await?,
        None => table.clone(),
    };
    check_referred(&table, &read_from, key.iter().chain(&route))?;
    read_from.require_all(&settings.include, "columns.include")?;
    table.require_all(&settings.update_columns, "update.trigger.columns")?;

    // A view has no foreign keys that lead to it, so it takes the table's name for finding the joins.
    let parent = Table { name: table.name.clone(), ..read_from.clone() };
    let children = ChildTable::resolve(session, &parent, config, settings.join_keys_only.then_some(&key)).await?;
    let needed: Vec<&Column> = key
        .iter()
        .chain(&route)
        .chain(children.iter().flat_map(|child| &child.parent_columns))
        .filter_map(|column| read_from.column(&column.name))
        .collect();
    let is_selected = |name: &str| compat.as_ref().is_none_or(|compat| compat.wants(&table.name.to_string(), name));
    let columns: Vec<Column> = read_from
        .columns
        .iter()
        .filter(|column| needed.contains(column) || is_listed(settings, &column.name) && is_selected(&column.name))
        .cloned()
        .collect();
    check_columns(&read_from, settings, &columns, &needed)?;
    let masks = Masks::new(&table.name, &settings.masks, settings.mask_key.as_ref(), needed.into_iter())?;
    let filter =
        settings.filter.as_ref().map(|text| Filter::parse(session.dialect, &table.name, text, &columns, &masks));
    let filter = filter.transpose()?;
    for column in filter.iter().flat_map(Filter::columns) {
        check_referred(&table, &read_from, [table.require(&Identifier::bare(&column.name), "where")?])?;
    }
    let mirror = if settings.mirror { Some(Mirror::read(session, &read_from, &columns, &masks).await?) } else { None };
    let foreign_keys = session.dialect.administration().all_foreign_keys(session, &table).await?;
    let parents = foreign_keys.into_iter().map(|key| key.parent).filter(|parent| *parent != table.name).collect();
    let router = settings.topic.router(&settings.topic_prefix, table.name.schema.as_deref(), &table.name.name)?;
    Ok(CapturedTable {
        config: config.clone(),
        zone: session.zone.clone(),
        router,
        columns,
        key,
        route,
        children,
        masks,
        filter,
        mirror,
        parents,
        assignment,
        table,
        read_from,
        compat,
    })
}

/// Fails unless `referred` has the columns of `identity` with the same types, since a reference is looked up by them.
pub fn check_referred<'a>(
    table: &Table,
    referred: &Table,
    identity: impl IntoIterator<Item = &'a Column>,
) -> Result<()> {
    for column in identity {
        let problem = match referred.column(&column.name) {
            None => "lacks it".to_owned(),
            Some(other) if other.kind.ty != column.kind.ty => format!("has it as {:?}", other.kind.sql),
            Some(_) => continue,
        };
        return Err(Error::setup(format!(
            "{} is referred to by the column {:?} ({}) of {}, but {problem}; give it that name and type",
            referred.name, column.name, column.kind.sql, table.name
        )));
    }
    Ok(())
}

fn check_columns(table: &Table, settings: &TableSettings, columns: &[Column], needed: &[&Column]) -> Result<()> {
    let refuse = |message: String| Err(Error::setup(format!("{}: {message}", table.name)));
    if let Some(needed) =
        settings.exclude.iter().filter_map(|name| table.column(&name.text)).find(|column| needed.contains(column))
    {
        return refuse(format!(
            "the column {:?} is part of the key, the topic or a join; take it out of columns.exclude",
            needed.name
        ));
    }
    for column in columns {
        if is_reserved(&column.name) && ![ADB_SOURCE, "adb_trackingid"].contains(&column.name.to_lowercase().as_str()) {
            return refuse(format!(
                "names that begin ADB_ belong to the publishing table; rename the column {:?}, or list it in columns.exclude",
                column.name
            ));
        }
        if settings.aliases.contains(&column.name) {
            return refuse(format!(
                "{:?} is both a column and an alias in children; choose another alias",
                column.name
            ));
        }
    }
    if columns.is_empty() {
        refuse("no column is left to publish; check columns.include and columns.exclude".to_owned())
    } else {
        Ok(())
    }
}
