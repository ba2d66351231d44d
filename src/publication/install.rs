//! Brings a table's publishing table and triggers in line with its columns. Each step can be repeated after a crash.

use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use super::children::ChildTable;
use super::mutex::{BackfillOrder, CaptureState, Claim, FieldPath, Shape, StagedColumn};
use super::receipt::Receipt;
use super::selection::Selected;
use crate::connector::{Fault, Result, TaskContext};
use crate::record::Type;
use crate::sql::{Dialect, Opcode, PublishingLayout, Session, Slot, TableRef, TriggerSpec, adb, ddl};

pub struct Installed {
    pub layout: PublishingLayout,
    pub state: CaptureState,
}

/// Takes no lock on the table if all is in place already.
pub async fn install(
    session: &mut Session,
    context: &TaskContext,
    selected: &Selected,
    receipt: Option<&Receipt>,
) -> Result<Installed> {
    let capture = session.dialect.capture();
    let mut claim = Claim::take(session, context, selected).await?;
    let existing = session.describe(&selected.publishing).await?;
    let mut state = claim.state.clone();
    let was_installed = !state.triggers.is_empty();
    if existing.is_none() {
        state.id = Uuid::new_v4().to_string();
    }
    state.source = Some(selected.table.name.clone());
    add_shape(session.dialect, selected, &mut state);
    let spec = trigger_spec(selected, &state);

    let has_triggers = capture.has_triggers(session, &spec).await?;
    let may_have_missed_changes = existing.is_none() || was_installed && !has_triggers;
    if was_installed && may_have_missed_changes {
        context.report.warn(format!(
            "the publishing table or triggers of {} were missing, and are made again; changes in between were not staged",
            selected.table.name
        ));
    }
    let key_of = |state: &CaptureState| state.shapes.last().map(|shape| shape.key.clone());
    let everything = may_have_missed_changes || key_of(&state) != key_of(&claim.state);
    order_backfill(selected, &mut state, receipt, everything);
    claim.save(session, state.clone()).await?;

    let layout = provide_publishing_table(session, selected, &state).await?;
    if !has_triggers || digest(&capture.trigger_script(session, &spec).await?) != state.triggers {
        state.triggers = replace_triggers(session, &spec).await?;
        claim.save(session, state.clone()).await?;
        tracing::info!(table = ?selected.table.name.to_string(), publishing_table = ?selected.publishing.to_string(), "installed the triggers");
    }
    if selected.key.is_empty() {
        let has_published = receipt.is_some_and(|receipt| receipt.capture == state.id);
        if selected.config.settings.backfill && !state.backfill.copied && !has_published {
            copy_existing_rows(session, &spec, &mut claim).await?;
        }
    }
    capture
        .blind_spots(session, &spec)
        .await?
        .into_iter()
        .chain(selected.advice())
        .for_each(|warning| context.report.warn(warning));
    Ok(Installed { layout, state })
}

/// A column keeps its slot while its type stays. Old slots are never changed, since waiting rows may fill them.
fn add_shape(dialect: &dyn Dialect, selected: &Selected, state: &mut CaptureState) {
    let mut columns = Vec::new();
    for column in &selected.columns {
        let sql_type = dialect.capture().staging(&selected.table, column).sql_type;
        let earlier = state
            .shapes
            .iter()
            .flat_map(|shape| &shape.columns)
            .find(|staged| staged.name == column.name && state.slots.get(&staged.slot) == Some(&sql_type));
        let lower = column.name.to_lowercase();
        let slot = match earlier {
            Some(staged) => staged.slot.clone(),
            None if lower.starts_with(adb::PREFIX) || state.slots.keys().any(|slot| slot.to_lowercase() == lower) => {
                format!("{}column_{}", adb::PREFIX, state.slots.len() + 1)
            }
            None => column.name.clone(),
        };
        state.slots.insert(slot.clone(), sql_type);
        columns.push(StagedColumn { name: column.name.clone(), slot, kind: column.kind.clone() });
    }
    let shape = Shape { columns, key: selected.key.iter().map(|column| column.name.clone()).collect() };
    if state.shapes.last() != Some(&shape) {
        state.shapes.push(shape);
    }
}

fn trigger_spec<'a>(selected: &'a Selected, state: &CaptureState) -> TriggerSpec<'a> {
    let staged = state.shapes.last().into_iter().flat_map(|shape| &shape.columns);
    let slots: Vec<Slot> = selected
        .columns
        .iter()
        .zip(staged)
        .map(|(column, staged)| Slot { column: column.clone(), name: staged.slot.clone() })
        .collect();
    let key =
        selected.key.iter().filter_map(|column| slots.iter().find(|slot| slot.column == *column)).cloned().collect();
    TriggerSpec {
        source: &selected.table,
        publishing: &selected.publishing,
        slots,
        key,
        shape: state.shapes.len() as i64,
    }
}

/// A field that is new has values that no trigger has staged, such as a new column's default.
fn order_backfill(selected: &Selected, state: &mut CaptureState, receipt: Option<&Receipt>, everything: bool) {
    let mut fields: Vec<(FieldPath, Type)> =
        selected.columns.iter().map(|column| (vec![column.name.clone()], column.kind.ty.clone())).collect();
    child_fields(&selected.children, &[], &mut fields);
    let gained: Vec<FieldPath> =
        fields.iter().filter(|field| !state.fields.contains(field)).map(|(path, _)| path.clone()).collect();
    state.fields = fields;
    if gained.is_empty() && !everything {
        return;
    }
    let earlier = &state.backfill;
    let earlier_is_done = receipt
        .and_then(|receipt| receipt.backfill.as_ref())
        .is_some_and(|progress| progress.has_finished(&earlier.id));
    let only = match () {
        () if everything => Vec::new(),
        () if earlier_is_done => gained,
        () if earlier.only.is_empty() => Vec::new(),
        () => [earlier.only.clone(), gained].concat(),
    };
    state.backfill = BackfillOrder { id: Uuid::new_v4().to_string(), only, copied: earlier.copied };
}

fn child_fields(children: &[ChildTable], above: &[String], fields: &mut Vec<(FieldPath, Type)>) {
    for child in children {
        let path = [above, std::slice::from_ref(&child.alias)].concat();
        fields.extend(
            child
                .table
                .columns
                .iter()
                .map(|column| ([&path[..], std::slice::from_ref(&column.name)].concat(), column.kind.ty.clone())),
        );
        child_fields(&child.children, &path, fields);
    }
}

async fn provide_publishing_table(
    session: &mut Session,
    selected: &Selected,
    state: &CaptureState,
) -> Result<PublishingLayout> {
    let name = &selected.publishing;
    // In the source's order, as ADB has them.
    let mut slots: Vec<(&String, &String)> = Vec::new();
    for slot in state
        .shapes
        .iter()
        .flat_map(|shape| &shape.columns)
        .filter_map(|column| state.slots.get_key_value(&column.slot))
    {
        if !slots.contains(&slot) {
            slots.push(slot);
        }
    }
    match session.describe(name).await? {
        Some(existing) => {
            for (slot, sql_type) in
                slots.into_iter().filter(|(slot, _)| existing.columns.iter().all(|column| column.name != **slot))
            {
                ddl::add_column(session, name, slot, sql_type).await?;
            }
        }
        None => {
            let definitions: Vec<String> =
                slots.iter().map(|(slot, sql_type)| format!("{} {sql_type}", session.dialect.quote(slot))).collect();
            let create = session.dialect.capture().create_publishing_table(name, &definitions.join(", "));
            session
                .script(&create)
                .await
                .map_err(|error| error.context(format_args!("cannot create the publishing table {name}")))?;
        }
    }
    PublishingLayout::of(session.require(&TableRef::from(name), "publishing.table").await?)
}

/// Returns the digest of what it ran.
async fn replace_triggers(session: &mut Session, spec: &TriggerSpec<'_>) -> Result<String> {
    let capture = session.dialect.capture();
    let replace = async {
        session.script(&capture.begin_exclusive(&spec.source.name, spec.publishing)).await?;
        if session.describe(&spec.source.name).await?.as_ref() != Some(spec.source) {
            return Err(Fault::Outdated.error("the table has just changed"));
        }
        let script = capture.trigger_script(session, spec).await?;
        for statement in &script {
            session.script(statement).await?;
        }
        session.script(&capture.end_exclusive()).await?;
        Ok(digest(&script))
    };
    replace.await.map_err(|error| error.context(format_args!("cannot install the triggers on {}", spec.source.name)))
}

fn digest(script: &[String]) -> String {
    format!("{:032x}", xxh3_128(script.join(";").as_bytes()))
}

/// With no key there is no cursor to resume from, and a row sent twice would stay twice.
/// So in one snapshot, the table's rows take the place of the changes staged so far.
async fn copy_existing_rows(session: &mut Session, spec: &TriggerSpec<'_>, claim: &mut Claim) -> Result<()> {
    let dialect = session.dialect;
    let copied = Opcode::Upsert as u8;
    session.script(&dialect.capture().begin_copy()).await?;
    let mut sql = session.sql(&spec.insert_into(dialect, &spec.slots));
    session
        .execute(
            sql.push(" SELECT ")
                .push(&spec.values(dialect, &spec.slots, "t", copied))
                .push(" FROM ")
                .rows_of(spec.source)
                .done(),
        )
        .await?;
    session
        .execute(
            session
                .sql("DELETE FROM ")
                .table(spec.publishing)
                .push(&format!(" WHERE {} <> {copied}", adb::OPCODE))
                .done(),
        )
        .await?;
    let mut state = claim.state.clone();
    state.backfill.copied = true;
    claim.save(session, state).await?;
    session.commit().await
}
