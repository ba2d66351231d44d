//! Brings a table's publishing table and triggers in line with its columns. Each step can be repeated after a crash.

use uuid::Uuid;

use super::attachments::{self, Wanted};
use super::backfill::Progress;
use super::capture_state::{BackfillOrder, CaptureState, FieldPath, Shape};
use super::children::ChildTable;
use super::mutex::Claim;
use super::publishing_table::{publishing_table_steps, run_steps};
use super::receipt::Receipt;
use super::selection::Selected;
use super::settings::{PollMethod, PublicationSettings};
use super::shapes::{add_shape, shape_of_foreign_table, trigger_spec};
use super::share::Buckets;
use crate::connector::{Error, Fault, Result, TaskContext};
use crate::failpoint;
use crate::record::Type;
use crate::sql::{Opcode, PublishingLayout, Right, Session, TableRef, TriggerSpec, adb};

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
        let everything = state.id != stored.id
            || was_blind
            || state.key() != stored.key()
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
