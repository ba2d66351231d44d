//! One attempt at a sink task: fetches and decodes on a thread, and mirrors the sink's offsets to its group.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use xxhash_rust::xxh3::xxh3_64;

use super::decoder::Decoder;
use super::runner::{Runner, thread_died};
use super::sink_host::{Host, subscribed_topics};
use crate::connector::{Claim, Error, Fault, Partition, Result, Sink, SinkBatch, SinkConnector, SinkRecord, Start};
use crate::failpoint;

use crate::kafka::TopicInfo;
use crate::kafka::group::{self, Event, Member};

const POLL_WAIT: Duration = Duration::from_millis(100);
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);
const TOPIC_CHECK_INTERVAL: Duration = Duration::from_secs(4);
const MISSING_TOPIC_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// With nothing fetched for this long, there is nothing to do; before it, the first fetch may be on its way.
const QUIET: Duration = Duration::from_secs(2);
/// Few enough to stay in the cache from their decoding until a sink has taken them.
const MOST_BATCH_RECORDS: usize = 256;
const MOST_BATCH_BYTES: usize = 512 << 10;
/// Small records may decode to far more than their bytes.
const MOST_BATCH_WEIGHT: usize = 32 << 20;

pub async fn run(runner: &Arc<Runner>, connector: Arc<dyn SinkConnector>) -> Result<()> {
    let (mut answer, answered) = oneshot::channel();
    let runner_on_thread = runner.clone();
    runner.spawn_thread(async move || {
        // Held out here because closing it can block for long, and the answer need not wait for that.
        let mut member = None;
        tokio::select! {
            outcome = consume(&runner_on_thread, &*connector, &mut member) => {
                if let Some(member) = member.take_if(|_| outcome.is_ok() || runner_on_thread.stop.is_cancelled()) {
                    member.leave();
                }
                drop(answer.send(outcome));
            }
            () = answer.closed() => {}
        }
    })?;
    answered.await.map_err(|_| thread_died())?
}

/// Returns without an error when the task is told to stop, or when its topics have changed.
async fn consume(runner: &Arc<Runner>, connector: &dyn SinkConnector, member: &mut Option<Member>) -> Result<()> {
    let mut topics = TopicWatch::start(runner)?;
    while topics.found.is_empty() {
        topics.report(runner);
        if runner.stop.run_until_cancelled(tokio::time::sleep(MISSING_TOPIC_CHECK_INTERVAL)).await.is_none() {
            return Ok(());
        }
        topics = TopicWatch::start(runner)?;
    }
    // A static member gets its old assignment back, so it must be a new member if its partitions have changed.
    let instance = format!("{}-{:08x}", runner.id.number, xxh3_64(format!("{:?}", topics.found).as_bytes()) as u32);
    let names: Vec<&str> = topics.found.iter().map(|topic| &*topic.name).collect();
    // Joining takes the place of whoever runs this task.
    runner.confirm().await?;
    let member =
        member.insert(Member::join(&runner.cluster(), &group::name_of(&runner.id.connector), &instance, &names)?);
    let mut decoder = Decoder::open(&runner.services, &runner.definition)?;
    let mut assigned: Option<Assigned> = None;
    let most_records = runner.definition.clients.most_polled().unwrap_or(MOST_BATCH_RECORDS);

    while !runner.stop.is_cancelled() && !topics.have_changed(runner)? {
        let (mut records, mut bytes, mut weight) = (Vec::with_capacity(most_records.min(MOST_BATCH_RECORDS)), 0, 0);
        while records.len() < most_records && bytes < MOST_BATCH_BYTES && weight < MOST_BATCH_WEIGHT {
            match member.poll(if records.is_empty() { POLL_WAIT } else { Duration::ZERO })? {
                Event::Nothing => break,
                Event::Record(fetched) => {
                    bytes += fetched.value.as_ref().map_or(0, Vec::len);
                    let first = records.len();
                    decoder.decode(&member.assigned()[fetched.partition].topic, fetched, &mut records).await?;
                    weight += records[first..].iter().map(SinkRecord::weight).sum::<usize>();
                }
                Event::Rebalanced(partitions) => {
                    // What was not committed is fetched again by the new owner.
                    (records, assigned) = (Vec::new(), None);
                    if !partitions.is_empty() {
                        let open = Assigned::open(runner, connector, member, &topics.found, &partitions);
                        assigned = runner.stop.run_until_cancelled(open).await.transpose()?;
                    }
                    runner.started();
                    break;
                }
            }
        }
        if let Some(assigned) = &mut assigned {
            for run in records.chunk_by(|a, b| a.claim == b.claim) {
                runner.uses_topic(&member.assigned()[run[0].claim].topic);
            }
            assigned.put(records).await?;
            if assigned.checkpointed.elapsed() >= CHECKPOINT_INTERVAL && assigned.checkpoint(member, false).await? {
                topics.report(runner);
            }
        }
        // Lets the stop's grace end a loop that never has to wait.
        tokio::task::yield_now().await;
    }
    if let Some(assigned) = &mut assigned {
        assigned.sink.flush().await?;
        assigned.checkpoint(member, true).await?;
    }
    Ok(())
}

struct TopicWatch {
    found: Vec<TopicInfo>,
    missing: Vec<String>,
    checked: Instant,
}

impl TopicWatch {
    fn start(runner: &Runner) -> Result<Self> {
        let found = subscribed_topics(&runner.services, &runner.cluster(), &runner.definition)?;
        let mut missing: Vec<String> = runner
            .definition
            .topics
            .iter()
            .map(|name| &name.0)
            .filter(|name| found.iter().all(|topic| topic.name != **name))
            .map(|name| name.to_string())
            .collect();
        if found.is_empty() && missing.is_empty() {
            missing.push("that topics.regex matches".to_owned());
        }
        Ok(Self { found, missing, checked: Instant::now() })
    }

    /// Whether a topic has appeared, gone, grown or been created anew. This also notices that Kafka is down.
    fn have_changed(&mut self, runner: &Runner) -> Result<bool> {
        if self.checked.elapsed()
            < if self.missing.is_empty() { TOPIC_CHECK_INTERVAL } else { MISSING_TOPIC_CHECK_INTERVAL }
        {
            return Ok(false);
        }
        Ok(std::mem::replace(self, Self::start(runner)?).found != self.found)
    }

    /// All is well, unless a topic is missing.
    fn report(&self, runner: &Runner) {
        if self.missing.is_empty() {
            runner.succeeded()
        } else {
            runner.waiting(&format!("the topic {} to be created", self.missing.join(", ")))
        }
    }
}

/// A sink with the partitions that it holds.
struct Assigned {
    sink: Box<dyn Sink>,
    /// The next offsets to fetch, and those that the group was last told.
    positions: Vec<i64>,
    mirrored: Vec<i64>,
    opened: Instant,
    checkpointed: Instant,
}

impl Assigned {
    async fn open(
        runner: &Arc<Runner>,
        connector: &dyn SinkConnector,
        member: &mut Member,
        topics: &[TopicInfo],
        partitions: &[Partition],
    ) -> Result<Self> {
        let bounds =
            partitions.iter().map(|partition| runner.cluster().watermarks(partition)).collect::<Result<Vec<_>>>()?;
        let mut claims = Vec::new();
        for ((partition, committed), (earliest, _)) in partitions.iter().zip(member.committed(partitions)?).zip(&bounds)
        {
            let topic = topics.iter().find(|topic| topic.name == partition.topic).ok_or_else(|| {
                Fault::Outdated.error(format!("the group assigned {partition}, which is not subscribed"))
            })?;
            let start = committed
                .filter(|committed| !committed.is_ours)
                .map_or(Start::StoredOr(*earliest), |committed| Start::Exactly(committed.offset));
            let is_first = partition.number == 0 && topics.iter().all(|other| other.name >= topic.name);
            claims.push(Claim { partition: partition.clone(), topic_id: topic.id.clone(), start, is_first });
        }
        // A worker that was frozen may have joined again by itself.
        runner.confirm().await?;
        let host = Host::new(&runner.services, runner.cluster(), &runner.definition);
        let mut sink = connector.start(&runner.context(), host, &claims).await?;
        let positions = sink.checkpoint().await?;
        for ((partition, position), bounds) in partitions.iter().zip(&positions).zip(bounds) {
            // The old owner may have gone on since the bounds were read.
            let (earliest, end) = if *position > bounds.1 { runner.cluster().watermarks(partition)? } else { bounds };
            if !(earliest..=end).contains(position) {
                return Err(Error::setup(format!(
                    "{partition} holds offsets {earliest} to {end}, but this sink stands at {position}, so records are lost to it. To go on without them, \
                     stop the connector, reset the offsets of group {} with kafka-consumer-groups, and resume it",
                    group::name_of(&runner.id.connector)
                )));
            }
        }
        member.assign(partitions, &positions)?;
        // Before anything is applied: an offset left unmarked would win again after a crash, and repeat records.
        failpoint::around("sink.mark", async { member.commit(&positions, true) }).await?;
        Ok(Self { sink, mirrored: positions.clone(), positions, opened: Instant::now(), checkpointed: Instant::now() })
    }

    async fn put(&mut self, records: Vec<SinkRecord>) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        records.iter().for_each(|record| self.positions[record.claim] = record.offset + 1);
        self.sink.put(SinkBatch { records, positions: self.positions.clone() }).await
    }

    /// Returns whether the sink has got further, or has nothing to do.
    async fn checkpoint(&mut self, member: &Member, is_last: bool) -> Result<bool> {
        let before = self.positions.clone();
        member.advance(&mut self.positions)?;
        if self.positions != before {
            self.sink.put(SinkBatch { records: Vec::new(), positions: self.positions.clone() }).await?;
        }
        let floors = self.sink.checkpoint().await?;
        let has_advanced = floors != self.mirrored;
        if has_advanced || member.commit_failed() || is_last {
            failpoint::around("sink.mirror", async { member.commit(&floors, is_last) }).await?;
        }
        (self.mirrored, self.checkpointed) = (floors, Instant::now());
        Ok(has_advanced || self.mirrored == self.positions && self.opened.elapsed() > QUIET)
    }
}
