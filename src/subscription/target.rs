//! Matches fields with a target's tables and columns, creating those that are missing where it may.

use futures_util::future::BoxFuture;

use super::plan::{ChildPlan, Source, TablePlan};
use super::settings::{Config, KeyMode};
use crate::connector::{Decoded, Error, Fault, Result};
use crate::record::{Field, Schema, Type, Value};
use crate::sql::{Child, Column, Session, Table, TableRef, ddl};

type Fields = Vec<(Source, Field)>;

/// One table of the tree, and what the record has for it.
struct Level<'a> {
    alias: Option<&'a str>,
    children: &'a [Child<()>],
    /// None for a tombstone, and for a child that the record says nothing about.
    schema: Option<&'a Schema>,
}

/// The plan and the length of its key. Nothing for a tombstone whose table has yet to be created.
pub async fn plan_for(
    session: &mut Session,
    config: &Config,
    topic: &str,
    record: &Decoded,
) -> Result<Option<(TablePlan, usize)>> {
    let schema = match &record.value {
        Value::Null => None,
        Value::Row(row) => Some(&*row.schema),
        _ => return Err(Fault::BadValue.error("the value is not an Avro record, so it has no fields to write")),
    };
    let level = Level { alias: None, children: &config.children, schema };
    let mut fields = key_fields(config, topic, &record.key, schema)?;
    let key_len = fields.len();
    let value_fields = own_fields(config, &level)
        .filter(|(_, field)| fields.iter().all(|(_, key)| key.name != field.name))
        .collect::<Fields>();
    fields.extend(value_fields);

    let name = config.settings.table_format.table_of(topic);
    let table = match session.find(&name).await? {
        Some(table) => table,
        None if !config.settings.auto_create => return Err(missing_table(&name, "table.name.format")),
        None if schema.is_none() => return Ok(None),
        None => {
            create(
                session,
                &name,
                &fields,
                &fields[..key_len].iter().map(|(_, field)| field.name.as_str()).collect::<Vec<_>>(),
                &[],
            )
            .await?
        }
    };
    let plan = plan_table(session, config, &level, table, fields).await?;
    if plan.sources.iter().filter(|(source, _)| matches!(source, Source::WholeKey | Source::KeyField(_))).count()
        < key_len
    {
        return Err(Error::setup(format!(
            "{} computes a column of the record's key; choose other fields with pk.fields",
            plan.table.name
        )));
    }
    if plan.columns.is_empty() {
        return Err(Error::setup(format!(
            "no field of {topic} is left to write; check fields.include and fields.exclude"
        )));
    }
    Ok(Some((plan, key_len)))
}

fn key_fields(config: &Config, topic: &str, key: &Value, value: Option<&Schema>) -> Result<Fields> {
    let named = &config.settings.key_fields;
    match (config.settings.key_mode, key) {
        (KeyMode::None, _) => Ok(Vec::new()),
        (KeyMode::RecordKey, Value::Null) => Err(Fault::BadValue.error(no_key(topic))),
        (KeyMode::RecordKey, Value::Row(row)) => {
            let field = |place: usize| (Source::KeyField(place), row.schema.fields[place].clone());
            let place_of = |name: &String| {
                row.schema
                    .position(name)
                    .ok_or_else(|| Error::setup(format!("pk.fields names {name:?}, which the key of {topic} lacks")))
            };
            match &named[..] {
                [] if row.values.is_empty() => Err(Fault::BadValue.error("the key has no fields")),
                [] => Ok((0..row.values.len()).map(field).collect()),
                _ => named.iter().map(|name| place_of(name).map(field)).collect(),
            }
        }
        (KeyMode::RecordKey, bare) => {
            let [name] = &named[..] else {
                return Err(Error::setup(format!(
                    "the key of {topic} is one bare value; name its column in pk.fields"
                )));
            };
            let ty = if bare.as_int().is_some() { Type::Int64 } else { Type::Text };
            let in_value = value.and_then(|schema| schema.fields.iter().find(|field| field.name == *name));
            Ok(vec![(Source::WholeKey, in_value.cloned().unwrap_or_else(|| Field::new(name, ty, false)))])
        }
    }
}

pub fn no_key(topic: &str) -> String {
    format!(
        "a record of {topic} has no key, which pk.mode=record_key needs. Give the source key.columns, or set pk.mode=none and insert.mode=insert"
    )
}

/// The fields that become columns. They are optional, so that a source may later drop one.
fn own_fields<'a>(config: &'a Config, level: &'a Level) -> impl Iterator<Item = (Source, Field)> + 'a {
    let fields = level.schema.into_iter().flat_map(|schema| schema.fields.iter().enumerate());
    let is_column = |(_, field): &(usize, &Field)| {
        level.children.iter().all(|child| child.alias != field.name) && config.writes_field(level.alias, &field.name)
    };
    fields.filter(is_column).map(|(place, field)| (Source::Field(place), Field { optional: true, ..field.clone() }))
}

fn missing_table(name: &TableRef, setting: &str) -> Error {
    Error::setup(format!("there is no table {name}; create it, correct {setting}, or set auto.create=true"))
}

async fn create(
    session: &mut Session,
    name: &TableRef,
    fields: &Fields,
    key: &[&str],
    lookup: &[&str],
) -> Result<Table> {
    let fields: Vec<Field> = fields.iter().map(|(_, field)| field.clone()).collect();
    ddl::ensure_indexed_table(session, name, &fields, key, lookup).await
}

fn plan_table<'a>(
    session: &'a mut Session,
    config: &'a Config,
    level: &'a Level,
    table: Table,
    fields: Fields,
) -> BoxFuture<'a, Result<TablePlan>> {
    Box::pin(async move {
        let table = add_missing_columns(session, config, table, &fields).await?;
        let mut plan = TablePlan { table, columns: Vec::new(), sources: Vec::new(), children: Vec::new() };
        for (source, field) in fields {
            let Some(column) = plan.table.column(&field.name).filter(|column| !column.computed) else { continue };
            if plan.columns.contains(column) {
                return Err(Error::setup(format!(
                    "two fields match the column {:?} of {}; list one in fields.exclude",
                    column.name, plan.table.name
                )));
            }
            plan.columns.push(column.clone());
            plan.sources.push((source, field.ty));
        }
        let is_unfillable = |column: &&Column| {
            !column.nullable && !column.has_default && !column.computed && !plan.columns.contains(column)
        };
        if let Some(column) = plan.table.columns.iter().find(is_unfillable).filter(|_| level.schema.is_some()) {
            return Err(Error::setup(format!(
                "the column {:?} of {} is NOT NULL and has no default, but the records have no such field; give it a default",
                column.name, plan.table.name
            )));
        }
        for child in level.children {
            let planned = plan_child(session, config, level.schema, &plan, child).await?;
            plan.children.extend(planned);
        }
        Ok(plan)
    })
}

async fn add_missing_columns(session: &mut Session, config: &Config, table: Table, fields: &Fields) -> Result<Table> {
    let missing: Vec<_> = fields.iter().filter(|(_, field)| table.column(&field.name).is_none()).collect();
    for (source, field) in &missing {
        let remedy = match source {
            Source::Field(_) if config.settings.auto_evolve => {
                ddl::add_column(session, &table.name, &field.name, &session.dialect.column_type(field, false)).await?;
                tracing::info!(table = ?table.name.to_string(), column = ?field.name, "added the column");
                continue;
            }
            Source::Field(_) if field.ty.row_items().is_some() => {
                "list it in children or in fields.exclude, or add a JSON column"
            }
            Source::Field(_) => "add the column, set auto.evolve=true, or list the field in fields.exclude",
            _ => "it is part of the key or of a join, so add the column or rename one to it",
        };
        return Err(Error::setup(format!("{} has no column for the field {:?}; {remedy}", table.name, field.name)));
    }
    if missing.is_empty() { Ok(table) } else { session.require(&TableRef::from(&table.name), "its name").await }
}

/// Nothing if the child's table has yet to be created, and this record does not call for that.
async fn plan_child(
    session: &mut Session,
    config: &Config,
    parent_schema: Option<&Schema>,
    parent: &TablePlan,
    child: &Child<()>,
) -> Result<Option<ChildPlan>> {
    let setting = |key: &str| format!("children.{}.{key}", child.alias);
    let field = parent_schema.and_then(|schema| schema.position(&child.alias));
    let schema = match parent_schema.zip(field).map(|(schema, place)| &schema.fields[place].ty) {
        None => None,
        Some(ty) => Some(ty.row_items().ok_or_else(|| {
            Error::setup(format!("children lists {:?}, but that field is not an array of records", child.alias))
        })?),
    };
    let level = Level { alias: Some(&child.alias), children: &child.children, schema };
    let mut fields: Fields = own_fields(config, &level).collect();
    let table = match session.find(&child.link.table).await? {
        Some(table) => table,
        None if !config.settings.auto_create => return Err(missing_table(&child.link.table, &setting("table"))),
        None if schema.is_none() => return Ok(None),
        None => create_child(session, parent, child, &fields).await?,
    };
    let (own_columns, parent_columns): (Vec<_>, Vec<_>) =
        table.join_to(&parent.table, &child.link.join, &setting("join"))?.into_iter().unzip();
    let parent_places: Option<Vec<usize>> =
        parent_columns.iter().map(|wanted| parent.columns.iter().position(|column| column == wanted)).collect();
    if schema.is_some() {
        let places = parent_places.as_ref().ok_or_else(|| {
            Error::setup(format!(
                "{} joins to a column of {} that the records do not fill",
                setting("join"),
                parent.table.name
            ))
        })?;
        for (own, place) in own_columns.iter().zip(places) {
            if fields.iter().all(|(_, field)| table.column(&field.name) != Some(own)) {
                fields.push((Source::Parent(*place), Field::new(&own.name, own.kind.ty.clone(), true)));
            }
        }
    }
    let plan = plan_table(session, config, &level, table, fields).await?;
    Ok(Some(ChildPlan { alias: child.alias.clone(), field, own_columns, parent_columns, parent_places, plan }))
}

/// The table gets the key that its source had, and an index to find a parent's children by.
async fn create_child(session: &mut Session, parent: &TablePlan, child: &Child<()>, fields: &Fields) -> Result<Table> {
    let setting = format!("children.{}.join", child.alias);
    if child.link.join.is_empty() {
        return Err(Error::setup(format!(
            "to create {}, set {setting} to child_column=parent_column",
            child.link.table
        )));
    }
    let mut fields = fields.clone();
    let mut join = Vec::new();
    for pair in &child.link.join {
        let carried = fields
            .iter()
            .find(|(_, field)| field.name.eq_ignore_ascii_case(&pair.child.text))
            .map(|(_, field)| field.name.clone());
        if carried.is_none() {
            fields.push((
                Source::Parent(0),
                Field::new(&pair.child.text, parent.table.require(&pair.parent, &setting)?.kind.ty.clone(), true),
            ));
        }
        join.push(carried.unwrap_or_else(|| pair.child.text.clone()));
    }
    let mut key: Vec<(u32, &str)> = fields
        .iter()
        .filter_map(|(_, field)| Some((field.origin.as_ref()?.key_position?, field.name.as_str())))
        .collect();
    key.sort_unstable();
    let key: Vec<&str> = key.into_iter().map(|(_, name)| name).collect();
    let join: Vec<&str> = join.iter().map(String::as_str).collect();
    create(session, &child.link.table, &fields, &key, &join).await
}
