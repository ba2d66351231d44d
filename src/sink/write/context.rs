//! Holds what every transaction of a sink needs, whether it is a lane's or a replay's.

use std::sync::Arc;
use std::time::Duration;

use super::commit::CommitError;
use super::outcome::{OutcomeTally, RecordOutcome};
use super::procedure::PreCommitProcedure;
use super::replies::{Replies, ReplyRow};
use crate::connector::{Result, SinkHost, TaskContext, TaskReporter};
use crate::sink::mapping::change::SinkChange;
use crate::sink::mapping::key_hash::KeyHasher;
use crate::sink::mapping::plan::Planned;
use crate::sink::offsets::Layout;
use crate::sink::settings::SinkConfig;
use crate::sql::{ConnectionPurpose, Session};

/// Without a ping, a sink with nothing to do would not notice that its database has gone.
pub const PING_INTERVAL: Duration = Duration::from_secs(2);

/// The parts of a sink that its lanes and its replays all use. They do not change after it is opened.
pub struct SinkContext {
    pub config: Arc<SinkConfig>,
    pub connector: String,
    pub task: TaskContext,
    pub host: Arc<dyn SinkHost>,
    pub report: Arc<dyn TaskReporter>,
    pub layout: Layout,
    pub key_hasher: KeyHasher,
    pub replies: Option<Arc<Replies>>,
    procedure: Option<PreCommitProcedure>,
}

impl SinkContext {
    pub async fn open(
        session: &mut Session,
        config: &Arc<SinkConfig>,
        context: &TaskContext,
        host: Arc<dyn SinkHost>,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            config: config.clone(),
            connector: context.connector.clone(),
            task: context.clone(),
            report: context.report.clone(),
            layout: Layout::for_config(config, host.transforms_keys()),
            key_hasher: KeyHasher::new(config, &context.connector, host.transforms_keys()),
            replies: Replies::open(session, config, context, &host).await?,
            procedure: PreCommitProcedure::open(session, config).await?,
            host,
        }))
    }

    /// Shows the warnings of a plan that has just been made, and returns it.
    pub fn noting_warnings(&self, planned: Planned) -> Planned {
        for warning in planned.iter().flatten().flat_map(|plan| &plan.root.warnings) {
            self.report.warn(warning.clone());
        }
        planned
    }

    pub async fn connect(&self) -> Result<Session> {
        let mut session = self.config.database.connect(ConnectionPurpose::Apply).await?;
        session.max_rows = self.config.settings.bulk_size.map_or(usize::MAX, |size| size.get());
        if self.config.suspends_constraints() {
            session.suspend_constraints().await?;
        }
        Ok(session)
    }

    /// Makes a transaction's last writes: it calls the pre-commit procedure and stores the replies, which it returns.
    pub async fn finish(
        &self,
        session: &mut Session,
        changes: &[&SinkChange],
        outcomes: &[RecordOutcome],
    ) -> Result<Vec<ReplyRow>, CommitError> {
        let mut procedure_result = None;
        if let Some(procedure) = self.procedure.as_ref().filter(|_| outcomes.iter().any(RecordOutcome::is_written)) {
            procedure_result =
                Some(procedure.call(session).await.map_err(|error| CommitError::of_writes(error, outcomes))?);
        }
        session.flag_applying(false).await?;
        let Some(replies) = &self.replies else { return Ok(Vec::new()) };
        let composed = replies.compose(changes, outcomes, procedure_result.as_ref());
        replies.store(session, &composed).await?;
        Ok(composed)
    }

    /// A deferred constraint is checked only here, so the commit itself may refuse a row.
    pub async fn commit(
        &self,
        session: &mut Session,
        outcomes: &[RecordOutcome],
        replies: Vec<ReplyRow>,
    ) -> Result<(), CommitError> {
        session.commit().await.map_err(|error| CommitError::of_writes(error, outcomes))?;
        if let Some(sender) = &self.replies {
            sender.committed(replies);
        }
        Ok(())
    }

    pub fn count(&self, outcomes: &[RecordOutcome]) {
        let mut tally = OutcomeTally::default();
        tally.add(outcomes);
        self.report_tally(&tally);
    }

    pub fn report_tally(&self, tally: &OutcomeTally) {
        if tally.not_found > 0 {
            self.report.warn("an update found no row, and changed nothing; updates_without_row counts them".to_owned());
        }
        self.report.count("updates_without_row", tally.not_found);
        self.report.count("applied", tally.applied);
        self.report.count("skipped_older", tally.older);
        self.report.count("skipped_tombstones", tally.skipped);
    }
}
