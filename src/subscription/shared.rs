//! What every transaction of a sink needs, whether it is a lane's or a replay's.

use std::sync::Arc;

use super::apply::Outcome;
use super::callout::Callout;
use super::change::Change;
use super::commit::Setback;
use super::letters::Keyer;
use super::offsets::Layout;
use super::replies::{Replies, Reply};
use super::settings::Config;
use super::sift::Fate;
use crate::connector::{Report, Result, SinkHost, TaskContext};
use crate::sql::{Purpose, Session};

pub struct Shared {
    pub config: Arc<Config>,
    pub connector: String,
    pub task: usize,
    pub host: Arc<dyn SinkHost>,
    pub report: Arc<dyn Report>,
    pub layout: Layout,
    pub keyer: Keyer,
    pub replies: Option<Arc<Replies>>,
    callout: Option<Callout>,
}

impl Shared {
    pub async fn open(
        session: &mut Session,
        config: &Arc<Config>,
        context: &TaskContext,
        host: Arc<dyn SinkHost>,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            config: config.clone(),
            connector: context.connector.clone(),
            task: context.task,
            report: context.report.clone(),
            layout: config.layout(host.transforms_keys()),
            keyer: Keyer::new(config, &context.connector, host.transforms_keys()),
            replies: Replies::open(session, config, context, &host).await?,
            callout: Callout::open(session, config).await?,
            host,
        }))
    }

    pub async fn connect(&self) -> Result<Session> {
        let mut session = self.config.database.connect(Purpose::Apply).await?;
        session.most_rows = self.config.settings.bulk_size.map_or(usize::MAX, |size| size.get());
        Ok(session)
    }

    /// The last writes of a transaction: the pre-commit procedure's, and the replies.
    pub async fn finish(
        &self,
        session: &mut Session,
        changes: &[&Change],
        fates: &[Fate],
    ) -> Result<Vec<Reply>, Setback> {
        let mut word = None;
        if let Some(callout) = self.callout.as_ref().filter(|_| fates.iter().any(Fate::is_written)) {
            word = Some(callout.call(session).await.map_err(|error| Setback::of_writes(error, fates))?);
        }
        session.dialect.capture().flag_applying(session, false).await?;
        let Some(replies) = &self.replies else { return Ok(Vec::new()) };
        let composed = replies.compose(changes, fates, word.as_ref());
        replies.store(session, &composed).await?;
        Ok(composed)
    }

    /// A deferred constraint speaks only here.
    pub async fn commit(&self, session: &mut Session, fates: &[Fate], replies: Vec<Reply>) -> Result<(), Setback> {
        session.commit().await.map_err(|error| Setback::of_writes(error, fates))?;
        if let Some(sender) = &self.replies {
            sender.committed(replies);
        }
        Ok(())
    }

    pub fn count(&self, fates: &[Fate]) {
        let count = |wanted: fn(&Fate) -> bool| fates.iter().filter(|fate| wanted(fate)).count();
        let not_found = |fate: &Fate| match fate {
            Fate::Done(Outcome::NotFound) => 1,
            Fate::Done(Outcome::Written { children_not_found, .. }) => *children_not_found as usize,
            _ => 0,
        };
        let not_found = fates.iter().map(not_found).sum();
        if not_found > 0 {
            self.report.warn("an update found no row, and changed nothing; updates_without_row counts them".to_owned());
        }
        self.report.count("updates_without_row", not_found);
        self.report.count("applied", count(Fate::is_written));
        self.report.count("skipped_older", count(|fate| matches!(fate, Fate::Done(Outcome::Stale))));
        self.report.count("skipped_tombstones", count(|fate| matches!(fate, Fate::Skipped)));
    }
}
