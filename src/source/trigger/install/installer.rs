//! Brings a table's publishing table and triggers in line with its columns. Each step can be repeated after a crash.

use super::continuity;
use super::publishing_table::{publishing_table_steps, run_steps};
use super::shapes::{add_shape, last_shape_fits, shape_of_foreign_table, trigger_spec};
use super::trigger_sets;
use super::trigger_survey::TriggerSurvey;
use crate::connector::{Error, Fault, FormatVersion, Result, TaskContext};
use crate::failpoint;
use crate::source::table::backfill_progress::BackfillProgress;
use crate::source::table::config::settings::{PollMethod, PublicationSettings, RecordLayout};
use crate::source::table::hidden;
use crate::source::table::hidden::filter::FILTER_CHANGED;
use crate::source::table::shard::Buckets;
use crate::source::table::tracking::continuity::differ;
use crate::source::table::tracking::fields;
use crate::source::trigger::state::capture_state::{CaptureState, StagedShape};
use crate::source::trigger::state::mutex::MutexRow;
use crate::source::trigger::state::receipt::Receipt;
use crate::source::trigger::state::trigger_table::TriggerTable;
use crate::sql::{Events, Opcode, PublishingLayout, Right, Session, TableName, TableRef, TriggerSpec, adb};

/// Describes a capture that is in place and fits its table.
pub struct Installed {
    pub layout: PublishingLayout,
    pub mutex_table: TableName,
    pub state: CaptureState,
    /// The stored shapes or, for a publishing table that others made, the one shape that it has.
    pub shapes: Vec<StagedShape>,
    /// Whether the config hides any of the table's columns.
    pub hides_columns: bool,
    /// What the operator should know about the capture. Only the task that installs it finds these.
    pub warnings: Vec<String>,
}

/// What came of installing a capture.
pub enum Installation {
    Done(Box<Installed>),
    /// A lock was in the way of the rebuild, but the earlier triggers still stage every change. The session may be in any state.
    Blocked(Error),
}

/// Installs or inspects the capture of one table for a connector.
pub struct Installer<'a> {
    pub context: &'a TaskContext,
    pub settings: &'a PublicationSettings,
    pub captured: &'a TriggerTable,
    pub receipts: &'a [Receipt],
    pub shards: usize,
}

impl Installer<'_> {
    /// Takes the capture for this connector, and makes or updates it. It takes no lock on the table if all is in place
    /// already.
    pub async fn install(&self, session: &mut Session) -> Result<Installation> {
        let Self { context, captured, .. } = self;
        let mut mutex_row = MutexRow::take(session, context, &self.settings.mutex_table.0, captured).await?;
        let (mut state, wanted) = self.plan(session, &mutex_row.state).await?;
        if mutex_row.state.is_provided && !state.is_provided {
            self.check_may_rebuild(session).await?;
        }
        if self.has_outlived_its_condition(&state) {
            state.backfill.start_again();
        }
        let mut warnings = Vec::from_iter(self.follow_destination(&mut state));
        self.follow_filter(&mut state);
        mutex_row.save(session, state.clone()).await?;

        if self.keeps_released_triggers(&state) {
            warnings.push(format!(
                "the triggers on {} are those of an earlier release, which ordinary maintenance can upset; have an \
                 administrator publish the table again",
                captured.table.name
            ));
        }
        if !captured.settings().is_manual() {
            let may_wait = wanted.first().is_some_and(|own| own.has_triggers)
                && state.trigger_sets.values().all(|set| set.format_version != FormatVersion::FIRST)
                && (state.backfill.copied || !captured.key.is_empty())
                // Earlier triggers may not stage the columns that decide whether a delete is published.
                && state.filter.is_empty()
                && self.shards == 1
                && session.dialect.is_concurrent();
            match self.rebuild(session, state, wanted, &mut mutex_row).await {
                Err(error) if may_wait && error.fault == Fault::Contention => return Ok(Installation::Blocked(error)),
                outcome => outcome?,
            }
            let spec = trigger_spec(captured, &mutex_row.state, self.notifies());
            let has_published = self.receipts.iter().any(|receipt| receipt.capture == mutex_row.state.id);
            if captured.key.is_empty()
                && captured.settings().backfills()
                && !mutex_row.state.backfill.copied
                && !has_published
            {
                copy_existing_rows(session, &spec, &mut mutex_row).await?;
            }
            warnings.extend(captured.advice());
            warnings.extend(trigger_sets::blind_spots(session, captured, &spec, &mutex_row.state).await?);
        }
        let installed = self.describe(session, mutex_row).await?;
        warnings.extend(session.dialect.disorder(session, &installed.layout).await?);
        Ok(Installation::Done(Box::new(Installed { warnings, ..installed })))
    }

    async fn rebuild(
        &self,
        session: &mut Session,
        mut state: CaptureState,
        wanted: Vec<TriggerSurvey>,
        mutex_row: &mut MutexRow,
    ) -> Result<()> {
        if !self.keeps_released_triggers(&state) {
            let steps = publishing_table_steps(session, self.captured, &mut state, false).await?;
            run_steps(session, steps).await?;
            mutex_row.save(session, state).await?;
        }
        let spec = trigger_spec(self.captured, &mutex_row.state, self.notifies());
        trigger_sets::install_outdated(session, self.captured, &spec, wanted, mutex_row).await
    }

    fn follow_filter(&self, state: &mut CaptureState) {
        let before = std::mem::replace(&mut state.filter, self.captured.filter_text().to_owned());
        if before != state.filter && !self.receipts.is_empty() {
            state.open_gap(FILTER_CHANGED.to_owned());
            self.order_backfill(state, true);
        }
    }

    /// Orders a backfill if the records go to other topics than before. Returns a warning if the table can have no
    /// backfill.
    fn follow_destination(&self, state: &mut CaptureState) -> Option<String> {
        let Self { captured, context, .. } = self;
        let before = std::mem::replace(&mut state.destination, fields::destination(captured, context));
        if !differ(&before, &state.destination) {
            return None;
        }
        self.order_backfill(state, true);
        let table = &captured.table.name;
        (captured.key.is_empty() && captured.settings().backfills()).then(|| {
            format!("{table} goes to another topic than before, which gets none of its existing rows, because the table has no key")
        })
    }

    /// Describes the capture without changing it. It fails until the task that installs the capture has done so.
    pub async fn inspect(&self, session: &mut Session) -> Result<Installed> {
        let mutex_row = self.mutex_row(session).await?;
        let ((planned, wanted), state) = (self.plan(session, &mutex_row.state).await?, &mutex_row.state);
        let awaits_copy = self.captured.key.is_empty()
            && self.captured.settings().backfills()
            && !state.backfill.copied
            && self.receipts.iter().all(|receipt| receipt.capture != state.id);
        let is_pending = planned.without_identities() != state.clone().without_identities()
            || self.context.task > 0 && self.has_outlived_its_condition(state)
            || wanted.iter().any(|one| !one.is_current)
            || awaits_copy;
        if is_pending { Err(self.not_installed()) } else { self.describe(session, mutex_row).await }
    }

    /// Describes the capture as it is stored, whatever has become of its triggers.
    pub async fn as_stored(&self, session: &mut Session) -> Result<Installed> {
        let mutex_row = self.mutex_row(session).await?;
        self.describe(session, mutex_row).await
    }

    pub async fn mutex_row(&self, session: &mut Session) -> Result<MutexRow> {
        let found = MutexRow::find(session, self.context, &self.settings.mutex_table.0, self.captured).await?;
        found.ok_or_else(|| self.not_installed())
    }

    fn not_installed(&self) -> Error {
        let table = &self.captured.table.name;
        Fault::Contention.error(format!("the connector's first task has yet to install the capture of {table}"))
    }

    /// Whether an administrator's triggers of format 1 are in use. [`Installer::plan`] keeps them only if it must.
    pub fn keeps_released_triggers(&self, state: &CaptureState) -> bool {
        state.is_provided && state.trigger_sets.values().any(|one| one.format_version == FormatVersion::FIRST)
    }

    /// Whether an administrator's triggers of format 1 fit, and the account may not replace them. They were made for
    /// the default settings.
    async fn must_keep_released_triggers(&self, session: &mut Session, state: &CaptureState) -> Result<bool> {
        let (captured, settings) = (self.captured, self.captured.settings());
        let spec = trigger_spec(captured, state, self.notifies());
        let has_defaults = spec.events
            == Events { insert: true, update: !captured.key.is_empty(), delete: !captured.key.is_empty() }
            && spec.update_columns.is_empty()
            && !(spec.loop_detection || spec.notify)
            && spec.names.suffix.is_empty()
            && captured.route.is_empty()
            && captured.filter.is_none()
            && settings.format == RecordLayout::Row
            && captured.config.watched().is_none();
        Ok(self.keeps_released_triggers(state)
            && has_defaults
            && last_shape_fits(captured, state)
            && self.missing_rights_to_rebuild(session).await?.is_some())
    }

    /// With its offsets reset, a source backfills every row, and not just those that were last asked for.
    fn has_outlived_its_condition(&self, state: &CaptureState) -> bool {
        self.receipts.is_empty() && state.backfill.condition.is_some() && self.captured.settings().backfills()
    }

    async fn missing_rights_to_rebuild(&self, session: &mut Session) -> Result<Option<String>> {
        let (table, publishing) = (&self.captured.table, &self.captured.publishing);
        let on_table = session.missing_rights(&table.name, &[Right::Trigger]).await?;
        Ok(on_table.or(session.missing_rights(publishing, &[Right::Alter]).await?))
    }

    /// Fails if the account may not rebuild the capture. It runs before anything is stored, so that an administrator's
    /// capture serves again once the settings fit it.
    async fn check_may_rebuild(&self, session: &mut Session) -> Result<()> {
        match self.missing_rights_to_rebuild(session).await? {
            None => Ok(()),
            Some(missing) => Err(Error::setup(format!(
                "the capture that an administrator made for {} does not fit, and {missing}. If the table has changed, publish it again; \
 otherwise remove the settings that shape the triggers",
                self.captured.table.name
            ))),
        }
    }

    pub fn notifies(&self) -> bool {
        self.settings.poll_method == PollMethod::Alerter
    }

    /// Returns the state to store before anything is changed, and the triggers that are wanted.
    pub async fn plan(
        &self,
        session: &mut Session,
        stored: &CaptureState,
    ) -> Result<(CaptureState, Vec<TriggerSurvey>)> {
        let captured = self.captured;
        let mut state = CaptureState { shards: self.shards, ..stored.clone() };
        hidden::check_renames(captured, &self.context.hidden_fields, &mut state.seen_columns)?;
        let mut wanted = Vec::new();
        if !captured.settings().is_manual() {
            let keeps_triggers = self.must_keep_released_triggers(session, stored).await?;
            if !keeps_triggers {
                add_shape(session.triggers()?, captured, &mut state);
            }
            wanted = self.survey(session, &state).await?;
            if keeps_triggers {
                for one in &mut wanted {
                    one.is_current = one.has_triggers;
                }
            }
            if state.is_provided && wanted.iter().any(|one| !one.is_current) {
                state.is_provided = false;
                wanted = self.survey(session, &state).await?;
            }
        }
        let has_lost_continuity = continuity::assess(session, captured, self.receipts, &wanted, &mut state).await?;
        let is_filled_by_mirror = captured.mirror.as_ref().is_some_and(|mirror| mirror.follow(&mut state.columns));
        let everything = has_lost_continuity || is_filled_by_mirror || state.key() != stored.key();
        self.order_backfill(&mut state, everything);
        Ok((state, wanted))
    }

    async fn survey(&self, session: &mut Session, state: &CaptureState) -> Result<Vec<TriggerSurvey>> {
        let spec = trigger_spec(self.captured, state, self.notifies());
        trigger_sets::survey(session, self.captured, &spec, state, !state.is_provided).await
    }

    /// Orders a backfill if `everything` is set or the records have gained fields.
    pub fn order_backfill(&self, state: &mut CaptureState, everything: bool) {
        let (gained, has_regained) = fields::follow(self.captured, &mut state.fields, &mut state.former_fields);
        let everything = everything || has_regained;
        if gained.is_empty() && !everything {
            return;
        }
        let earlier = &state.backfill;
        let progress = BackfillProgress::gather(
            &earlier.id,
            Buckets::ALL,
            self.receipts.iter().flat_map(|receipt| &receipt.backfill),
        );
        let is_done = progress.iter().all(BackfillProgress::is_done);
        state.backfill.add_fields(gained, everything, is_done);
    }

    async fn layout(&self, session: &mut Session) -> Result<PublishingLayout> {
        PublishingLayout::of(session.require(&TableRef::from(&self.captured.publishing), "publishing.table").await?)
    }

    async fn describe(&self, session: &mut Session, mutex_row: MutexRow) -> Result<Installed> {
        let MutexRow { table: mutex_table, state, .. } = mutex_row;
        let layout = self.layout(session).await?;
        let shapes = if state.is_generated && !state.shapes.is_empty() {
            state.shapes.clone()
        } else {
            vec![shape_of_foreign_table(self.captured, &layout)?]
        };
        let hides_columns = hidden::hides_any(self.captured, &self.context.hidden_fields);
        Ok(Installed { layout, mutex_table, state, shapes, hides_columns, warnings: Vec::new() })
    }
}

/// Backfills a table that has no key. It has no cursor to resume from, and a row sent twice would stay twice. So in one
/// snapshot, the table's rows take the place of the changes staged so far.
async fn copy_existing_rows(session: &mut Session, spec: &TriggerSpec<'_>, mutex_row: &mut MutexRow) -> Result<()> {
    let dialect = session.triggers()?;
    let copied = Opcode::Upsert as u8;
    session.script(&dialect.begin_copy()).await?;
    let mut sql = session.sql(&spec.insert_into(dialect, &spec.staging_columns, &[]));
    session
        .execute(
            sql.push(" SELECT ")
                .push(&spec.values(dialect, &spec.staging_columns, "t", copied))
                .push(" FROM ")
                .rows_of(spec.source)
                .done(),
        )
        .await?;
    session
        .execute(
            session
                .sql("DELETE FROM ")
                .table(&mutex_row.publishing)
                .push(&format!(" WHERE {} <> {copied}", adb::OPCODE))
                .done(),
        )
        .await?;
    let mut state = mutex_row.state.clone();
    state.backfill.copied = true;
    mutex_row.save(session, state).await?;
    failpoint::around("source.copy", session.commit()).await
}
