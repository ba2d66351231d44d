//! Turns stored dead letters into changes again. This waits on the registry and may alter tables, so no transaction may
//! be open.

use std::sync::Arc;

use super::correction;
use crate::connector::{
    DecodedRecord, Error, ErrorClass, Fault, ReplayRequest, Result, SinkHost, SinkRecord, TopicPartition,
};
use crate::sink::dead_letters::store::entry::DeadLetterEntry;
use crate::sink::dead_letters::store::table::DeadLetterTable;
use crate::sink::dead_letters::store::typed;
use crate::sink::dead_letters::store::written_row::row_json;
use crate::sink::mapping::change::SinkChange;
use crate::sink::mapping::plan::ColumnSource;
use crate::sink::mapping::planner::Planner;
use crate::sink::settings::SinkConfig;
use crate::sink::write::context::SinkContext;
use crate::sql::Session;

const UNORDERED: &str = "its row was not known when it failed, or has another key now, so it may be older than what the target holds; \
     check that, and replay it with force";
const GROUP: &str = "it holds a group, whose members cannot be put in order now; discard it, and reset the sink's offsets to read it again";

/// Returns the change of each dead letter. One that cannot be made ready becomes a change that has failed.
pub async fn load(
    session: &mut Session,
    sink: &SinkContext,
    dead_letter_table: &DeadLetterTable,
    entries: &[DeadLetterEntry],
    request: &ReplayRequest,
) -> Result<Vec<SinkChange>> {
    let mut config = SinkConfig::clone(&sink.config);
    config.settings.auto_create &= !request.dry_run && request.value.is_none();
    config.settings.auto_evolve &= !request.dry_run && request.value.is_none();
    let config = Arc::new(config);
    let mut planner = Planner::new(config.clone());
    let mut records = dead_letter_table.records(session, entries).await?;
    let mut changes = Vec::new();
    for entry in entries {
        let Some(mut record) = records.remove(&entry.dead_letter.id) else { continue };
        let (partition, is_corrected) = (entry.partition(), is_corrected(request) && changes.is_empty());
        let mut is_dropped = false;
        match decode(&*sink.host, &partition, &record).await? {
            Some(decoded) => record = SinkRecord { member: record.member, ..decoded },
            None => is_dropped = true,
        }
        if is_corrected {
            record.decoded = correct(&*sink.host, &partition, &record, request).await?;
        }
        let planned = match &record.decoded {
            Ok(decoded) if decoded.is_truncation && !is_dropped => Err(Fault::Rejected
                .error("a truncation would now take newer rows too; mend the table by hand, and discard this")),
            Ok(decoded) if !is_dropped => {
                let topic = decoded.routed_to.as_ref().unwrap_or(&partition.topic);
                match planner.known(topic, decoded) {
                    Some(planned) => planned,
                    None => unless_transient(planner.learn(session, topic, decoded).await)?.and_then(|planned| planned),
                }
            }
            _ => Ok(None),
        };
        let mut change = SinkChange::prepare(&config, &partition, record, planned);
        change.dead_letter_id = Some(entry.dead_letter.id);
        change.is_corrected = is_corrected;
        if !is_corrected {
            take_edits(session, &config, entry, &mut change).await?;
        }
        if !request.force && !is_in_order(sink, entry, &change, request) {
            change.failure = Some(Fault::Rejected.error(UNORDERED));
        }
        changes.push(change);
    }
    Ok(changes)
}

/// Whether every later change of its row would have found the dead letter, and so superseded it or parked.
fn is_in_order(sink: &SinkContext, entry: &DeadLetterEntry, change: &SinkChange, request: &ReplayRequest) -> bool {
    let Some((plan, _)) = change
        .rows()
        .filter(|(plan, _)| sink.config.has_row_keys() && (plan.root.version.is_none() || sink.config.deletes()))
    else {
        return true;
    };
    let uses_whole_key = sink.config.settings.key_fields.is_empty()
        || matches!(plan.root.sources[..], [(ColumnSource::WholeKey, _), ..]);
    let by_bytes = sink.key_hasher.of_bytes(change).filter(|_| uses_whole_key && request.key.is_none());
    entry.key.is_some() && [sink.key_hasher.of(change), by_bytes].contains(&entry.key)
}

pub fn is_corrected(request: &ReplayRequest) -> bool {
    request.key.is_some() || request.value.is_some()
}

/// Passes an outage up. Any other error counts against the one dead letter, so that it keeps no other from its replay.
fn unless_transient<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if error.class() == ErrorClass::Transient => Err(error),
        outcome => Ok(outcome),
    }
}

/// Decodes a stored record. Returns `None` if a transform drops it.
pub async fn decode(
    host: &dyn SinkHost,
    partition: &TopicPartition,
    record: &SinkRecord,
) -> Result<Option<SinkRecord>> {
    let failed = |error: Error| Some(SinkRecord { decoded: Err(error), ..record.clone() });
    Ok(match unless_transient(host.decode(partition, record).await)? {
        Ok(members) if members.iter().any(|member| member.member.is_some()) => failed(Fault::Undecodable.error(GROUP)),
        Ok(mut decoded) => decoded.pop(),
        Err(error) => failed(error),
    })
}

/// Decodes the key by itself, for a record that does not decode as a whole.
pub async fn decode_key(host: &dyn SinkHost, partition: &TopicPartition, record: &SinkRecord) -> Result<DecodedRecord> {
    let alone = decode(host, partition, &SinkRecord { value: None, ..record.clone() }).await?;
    Ok(alone.and_then(|record| record.decoded.ok()).unwrap_or_default())
}

pub async fn correct(
    host: &dyn SinkHost,
    partition: &TopicPartition,
    record: &SinkRecord,
    request: &ReplayRequest,
) -> Result<Result<DecodedRecord>> {
    let mut decoded = match (&record.decoded, &request.value) {
        (Ok(decoded), _) => decoded.clone(),
        (Err(_), Some(_)) => decode_key(host, partition, record).await?,
        // Only the key is given, so the value must decode.
        (Err(error), None) => {
            match decode(host, partition, &SinkRecord { key: None, ..record.clone() })
                .await?
                .map(|record| record.decoded)
            {
                Some(Ok(decoded)) => decoded,
                _ => return Ok(Err(error.clone())),
            }
        }
    };
    let sides = [("key", &mut decoded.key, &request.key), ("value", &mut decoded.value, &request.value)];
    for (side, value, json) in sides {
        if let Some(Err(reason)) = json.as_ref().map(|json| correction::correct(value, json)) {
            return Ok(Err(Fault::BadValue.error(format!("the corrected {side} cannot be used: {reason}"))));
        }
    }
    Ok(Ok(decoded))
}

/// Takes the change's rows from the typed exceptions tables, where an operator may have corrected them.
async fn take_edits(
    session: &mut Session,
    config: &SinkConfig,
    entry: &DeadLetterEntry,
    change: &mut SinkChange,
) -> Result<()> {
    // If the config makes other rows of the record by now, the tables would bring the old ones back.
    let copy = entry
        .copy_digest
        .as_ref()
        .and_then(|digest| typed::TypedCopy::of(config, change).filter(|copy| copy.digest() == *digest));
    let Some(copy) = copy else { return Ok(()) };
    match unless_transient(copy.read_back(session, &entry.dead_letter.tracking_id, &entry.copies).await)? {
        Ok(None) => {}
        Ok(image) => {
            let original = row_json(change);
            (change.image, change.failure) = (image, None);
            change.is_corrected = row_json(change) != original;
        }
        Err(error) => change.failure = Some(error),
    }
    Ok(())
}
