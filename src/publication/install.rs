//! Brings a table's publishing table and triggers in line with its columns. Each step can be repeated after a crash.

use uuid::Uuid;

use super::attachments::{self, Wanted};
use super::backfill::Progress;
use super::children::ChildTable;
use super::mutex::{BackfillOrder, CaptureState, Claim, FieldPath, Shape, StagedColumn};
use super::receipt::Receipt;
use super::selection::{Selected, is_reserved};
use super::settings::{Format, PollMethod, PublicationSettings};
use super::share::Buckets;
use crate::connector::{Error, Fault, Result, TaskContext};
use crate::failpoint;
use crate::record::Type;
use crate::sql::{
    Column, Dialect, Opcode, PublishingLayout, Right, Session, Slot, TableRef, TriggerNames, TriggerSpec, adb, ddl,
    shorten,
};

pub struct Installed {
    pub layout: PublishingLayout,
    pub state: CaptureState,
    /// The stored shapes or, for a table that others made, the one that it has.
    pub shapes: Vec<Shape>,
}

pub struct Installer<'a> {
    pub context: &'a TaskContext,
    pub settings: &'a PublicationSettings,
    pub selected: &'a Selected,
    pub receipts: &'a [Receipt],
    pub shards: usize,
}

impl Installer<'_> {
    /// Takes no lock on the table if all is in place already.
    pub async fn install(&self, session: &mut Session) -> Result<Installed> {
        let Self { context, selected, .. } = self;
        let mut claim = Claim::take(session, context, &self.settings.mutex_table.0, selected).await?;
        let (mut state, wanted) = self.plan(session, &claim.state).await?;
        if claim.state.is_provided && !state.is_provided {
            self.check_may_rebuild(session).await?;
        }
        if self.has_outlived_its_condition(&state) {
            state.backfill.start_again();
        }
        claim.save(session, state.clone()).await?;
        if !selected.settings().is_manual() {
            let steps = publishing_table_steps(session, selected, &mut state).await?;
            run_steps(session, steps).await?;
            let spec = trigger_spec(selected, &claim.state, self.notifies());
            attachments::bring_in_line(session, selected, &spec, wanted, &mut state).await?;
            claim.save(session, state).await?;
            let has_published = self.receipts.iter().any(|receipt| receipt.capture == claim.state.id);
            if selected.key.is_empty()
                && selected.settings().backfills()
                && !claim.state.backfill.copied
                && !has_published
            {
                copy_existing_rows(session, &spec, &mut claim).await?;
            }
            let blind_spots = session.dialect.capture().blind_spots(session, &spec).await?;
            blind_spots.into_iter().chain(selected.advice()).for_each(|warning| context.report.warn(warning));
        }
        self.describe(session, claim.state).await
    }

    /// For those who must change nothing: it fails until the task that installs has done so.
    pub async fn inspect(&self, session: &mut Session) -> Result<Installed> {
        if let Some(Claim { state, .. }) =
            Claim::find(session, self.context, &self.settings.mutex_table.0, self.selected).await?
            && let (planned, wanted) = self.plan(session, &state).await?
            && planned == state
            && !(self.context.task > 0 && self.has_outlived_its_condition(&state))
            && wanted.iter().all(|one| one.is_current)
            && (state.backfill.copied
                || !self.selected.key.is_empty()
                || !self.selected.settings().backfills()
                || self.receipts.iter().any(|receipt| receipt.capture == state.id))
        {
            return self.describe(session, state).await;
        }
        Err(Fault::Contention.error(format!(
            "the connector's first task has yet to install the capture of {}",
            self.selected.table.name
        )))
    }

    /// With its offsets reset, a source backfills every row, and not just those that were last asked for.
    fn has_outlived_its_condition(&self, state: &CaptureState) -> bool {
        self.receipts.is_empty() && state.backfill.condition.is_some() && self.selected.settings().backfills()
    }

    /// Before anything is stored, so that an administrator's capture serves again once the settings fit it.
    async fn check_may_rebuild(&self, session: &mut Session) -> Result<()> {
        let Selected { table, publishing, .. } = self.selected;
        let on_table = session.missing_rights(&table.name, &[Right::Trigger]).await?;
        match on_table.or(session.missing_rights(publishing, &[Right::Alter]).await?) {
            None => Ok(()),
            Some(missing) => Err(Error::setup(format!(
                "the capture that an administrator made for {} does not fit, and {missing}. If the table has changed, publish it again; \
 otherwise remove the settings that shape the triggers",
                table.name
            ))),
        }
    }

    pub fn notifies(&self) -> bool {
        self.settings.poll_method == PollMethod::Alerter
    }

    /// The state to store before anything is changed, and the triggers that are wanted.
    pub async fn plan(&self, session: &mut Session, stored: &CaptureState) -> Result<(CaptureState, Vec<Wanted>)> {
        let selected = self.selected;
        let mut state = CaptureState { shards: self.shards, ..stored.clone() };
        let is_missing = session.describe(&selected.publishing).await?.is_none();
        if is_missing || state.id.is_empty() {
            state.id = Uuid::new_v4().to_string();
        }
        let mut wanted = Vec::new();
        if !selected.settings().is_manual() {
            add_shape(session.dialect, selected, &mut state);
            wanted = attachments::survey(session, selected, &trigger_spec(selected, &state, self.notifies()), &state)
                .await?;
            if state.is_provided && wanted.iter().any(|one| !one.is_current) {
                state.is_provided = false;
                wanted =
                    attachments::survey(session, selected, &trigger_spec(selected, &state, self.notifies()), &state)
                        .await?;
            }
        }
        let was_blind = !state.attachments.is_empty() && is_missing || wanted.iter().any(|one| one.was_missing);
        if was_blind {
            self.context.report.warn(format!("the publishing table or triggers of {} were missing, and are made again; changes in between were not staged", selected.table.name));
        }
        let key_of = |state: &CaptureState| state.shapes.last().map(|shape| shape.key.clone());
        let everything = state.id != stored.id
            || was_blind
            || key_of(&state) != key_of(stored)
            || wanted.iter().any(|one| one.may_have_missed);
        self.order_backfill(&mut state, everything);
        Ok((state, wanted))
    }

    /// A field that is new has values that no trigger has staged, such as a new column's default.
    fn order_backfill(&self, state: &mut CaptureState, everything: bool) {
        let mut fields: Vec<(FieldPath, Type)> =
            self.selected.columns.iter().map(|column| (vec![column.name.clone()], column.kind.ty.clone())).collect();
        child_fields(self.selected.published_children(), &[], &mut fields);
        let gained: Vec<FieldPath> =
            fields.iter().filter(|field| !state.fields.contains(field)).map(|(path, _)| path.clone()).collect();
        state.fields = fields;
        if gained.is_empty() && !everything {
            return;
        }
        let earlier = &state.backfill;
        let progress =
            Progress::gather(&earlier.id, Buckets::ALL, self.receipts.iter().flat_map(|receipt| &receipt.backfill));
        let only = match () {
            () if everything => Vec::new(),
            () if progress.iter().all(Progress::is_done) => gained,
            () if earlier.only.is_empty() => Vec::new(),
            () => [earlier.only.clone(), gained].concat(),
        };
        let is_requested = earlier.is_requested && !progress.iter().all(Progress::is_done);
        let id = Uuid::new_v4().to_string();
        state.backfill = BackfillOrder { id, only, copied: earlier.copied, is_requested, condition: None };
    }

    async fn layout(&self, session: &mut Session) -> Result<PublishingLayout> {
        PublishingLayout::of(session.require(&TableRef::from(&self.selected.publishing), "publishing.table").await?)
    }

    async fn describe(&self, session: &mut Session, state: CaptureState) -> Result<Installed> {
        let layout = self.layout(session).await?;
        let shapes = if state.is_generated && !state.shapes.is_empty() {
            state.shapes.clone()
        } else {
            vec![shape_of_foreign_table(self.selected, &layout)?]
        };
        Ok(Installed { layout, state, shapes })
    }
}

/// One statement of DDL, with what to say if it fails.
pub struct Step {
    pub statement: String,
    failure: String,
}

pub async fn run_steps(session: &mut Session, steps: Vec<Step>) -> Result<()> {
    for Step { statement, failure } in steps {
        let made = failpoint::around("source.table", session.script(&statement)).await;
        made.map_err(|error| error.or_lost_race().context(failure))?;
    }
    Ok(())
}

/// What gives the publishing table the slots and the index of `state`. It changes nothing in the database.
pub async fn publishing_table_steps(
    session: &mut Session,
    selected: &Selected,
    state: &mut CaptureState,
) -> Result<Vec<Step>> {
    let (name, settings, dialect) = (&selected.publishing, selected.settings(), session.dialect);
    // In the source's order, as ADB has them.
    let mut slots: Vec<(&String, &String)> = Vec::new();
    for slot in state
        .shapes
        .iter()
        .flat_map(|shape| &shape.columns)
        .filter_map(|column| state.slots.get_key_value(&column.slot))
    {
        slots.extend((!slots.contains(&slot)).then_some(slot));
    }
    let mut steps = Vec::new();
    if let Some(existing) = session.describe(name).await? {
        slots.retain(|(slot, _)| existing.columns.iter().all(|column| column.name != **slot));
        steps.extend(slots.into_iter().map(|(slot, sql_type)| Step {
            statement: ddl::column_addition(dialect, name, slot, sql_type),
            failure: format!("cannot add the column {slot:?} to {name}"),
        }));
    } else {
        let definitions: Vec<String> =
            slots.iter().map(|(slot, sql_type)| format!("{} {sql_type}", dialect.quote(slot))).collect();
        let mut create = session.sql(&dialect.capture().create_publishing_table(name, &definitions.join(", ")));
        if let Some(tablespace) = &settings.tablespace {
            if dialect.capture().ignores_tablespaces(session).await? {
                return Err(Error::setup("this server has no tablespaces; remove publishing.tablespace"));
            }
            create.push(" TABLESPACE ").name(&tablespace.as_created(dialect));
        }
        steps.push(Step {
            statement: create.text().to_owned(),
            failure: format!("cannot create the publishing table {name}"),
        });
        state.index = None;
    }
    // An administrator's table does without, rather than fail for an account that may not index it.
    let wants_index = (settings.marks() || !settings.index_suffix.0.is_empty()) && state.index.is_none();
    if wants_index && !(state.is_provided && session.missing_rights(name, &[Right::Alter]).await?.is_some()) {
        let index = shorten(&name.name, &format!("_waiting{}", settings.index_suffix.0));
        let statement = dialect.capture().waiting_index(session, name, &index).await?;
        steps.extend(statement.map(|statement| Step { statement, failure: format!("cannot index {name}") }));
        state.index = Some(index);
    }
    Ok(steps)
}

/// Its columns take the source's spelling. If it has only the key, it holds references.
fn shape_of_foreign_table(selected: &Selected, layout: &PublishingLayout) -> Result<Shape> {
    let identity = selected.identity();
    let staged = |slot: &Column| {
        let name = selected.table.column(&slot.name).unwrap_or(slot).name.clone();
        let is_wanted =
            !is_reserved(&name) && selected.wants(&name) || identity.iter().any(|column| column.name == name);
        is_wanted.then(|| StagedColumn { name, slot: slot.name.clone(), kind: slot.kind.clone() })
    };
    let columns: Vec<StagedColumn> = layout.table.columns.iter().filter_map(staged).collect();
    let lacking = selected
        .key
        .iter()
        .find(|part| columns.iter().all(|column| column.name != part.name))
        .map(|part| format!("the key column {:?}", part.name));
    if let Some(lacking) = lacking.or_else(|| columns.is_empty().then(|| "any column to publish".to_owned())) {
        return Err(Error::setup(format!(
            "the publishing table {} lacks {lacking}; check key.columns and the column lists",
            layout.table.name
        )));
    }
    let has_only_key = columns.len() == selected.key.len()
        && selected.columns.len() > columns.len()
        && selected.settings().storage.is_none();
    Ok(Shape {
        columns,
        key: selected.key.iter().map(|column| column.name.clone()).collect(),
        by_reference: selected.by_reference || has_only_key,
    })
}

/// A column keeps its slot while its type stays. Old slots are never changed, since waiting rows may fill them.
pub fn add_shape(dialect: &dyn Dialect, selected: &Selected, state: &mut CaptureState) {
    let mut columns = Vec::new();
    for column in selected.staged() {
        let sql_type = dialect.capture().staging(&selected.table, &column).sql_type;
        let earlier = state
            .shapes
            .iter()
            .flat_map(|shape| &shape.columns)
            .find(|staged| staged.name == column.name && state.slots.get(&staged.slot) == Some(&sql_type));
        let lower = column.name.to_lowercase();
        let slot = match earlier {
            Some(staged) => staged.slot.clone(),
            None if is_reserved(&lower) || state.slots.keys().any(|slot| slot.to_lowercase() == lower) => {
                format!("{}column_{}", adb::PREFIX, state.slots.len() + 1)
            }
            None => column.name.clone(),
        };
        state.slots.insert(slot.clone(), sql_type);
        columns.push(StagedColumn { name: column.name, slot, kind: column.kind });
    }
    let shape = Shape {
        columns,
        key: selected.key.iter().map(|column| column.name.clone()).collect(),
        by_reference: selected.by_reference,
    };
    if state.shapes.last() != Some(&shape) {
        state.shapes.push(shape);
    }
}

pub fn trigger_spec<'a>(selected: &'a Selected, state: &CaptureState, notify: bool) -> TriggerSpec<'a> {
    let settings = selected.settings();
    let staged = state.shapes.last().into_iter().flat_map(|shape| &shape.columns);
    let slots: Vec<Slot> = selected
        .staged()
        .into_iter()
        .zip(staged)
        .map(|(column, staged)| Slot { column, name: staged.slot.clone() })
        .collect();
    let slots_of = |columns: &[Column]| -> Vec<Slot> {
        columns.iter().filter_map(|column| slots.iter().find(|slot| slot.column == *column)).cloned().collect()
    };
    let identity = slots_of(&selected.identity());
    TriggerSpec {
        source: &selected.table,
        names: TriggerNames {
            publishing: selected.publishing.clone(),
            tag: String::new(),
            suffix: settings.trigger_suffix.0.clone(),
        },
        shape: state.shapes.len() as i64,
        key: slots_of(&selected.key),
        of_deleted: if settings.format == Format::Envelope { slots.clone() } else { identity.clone() },
        identity,
        events: selected.events(),
        update_columns: settings
            .update_columns
            .iter()
            .filter_map(|name| selected.table.column(&name.text))
            .cloned()
            .collect(),
        by_reference: selected.by_reference,
        loop_detection: settings.loop_detection,
        source_mark: selected.source_mark(),
        notify,
        is_provided: state.is_provided,
        slots,
    }
}

fn child_fields(children: &[ChildTable], above: &[String], fields: &mut Vec<(FieldPath, Type)>) {
    for child in children {
        let path = [above, std::slice::from_ref(&child.alias)].concat();
        fields.extend(
            child
                .columns
                .iter()
                .map(|column| ([&path[..], std::slice::from_ref(&column.name)].concat(), column.kind.ty.clone())),
        );
        child_fields(&child.children, &path, fields);
    }
}

/// With no key there is no cursor to resume from, and a row sent twice would stay twice.
/// So in one snapshot, the table's rows take the place of the changes staged so far.
async fn copy_existing_rows(session: &mut Session, spec: &TriggerSpec<'_>, claim: &mut Claim) -> Result<()> {
    let dialect = session.dialect;
    let copied = Opcode::Upsert as u8;
    session.script(&dialect.capture().begin_copy()).await?;
    let mut sql = session.sql(&spec.insert_into(dialect, &spec.slots, &[]));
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
                .table(&claim.publishing)
                .push(&format!(" WHERE {} <> {copied}", adb::OPCODE))
                .done(),
        )
        .await?;
    let mut state = claim.state.clone();
    state.backfill.copied = true;
    claim.save(session, state).await?;
    failpoint::around("source.copy", session.commit()).await
}
