//! Turns what a sink fetches into records: decodes, unpacks groups, restores verbatim values, transforms, and opens
//! envelopes. The bytes stay as they were, since a dead letter keeps them.

use std::sync::Arc;

use crate::connector::{DecodedRecord, ErrorClass, Fault, RecordReading, Result, SinkRecord};
use crate::convert::{Allowance, Converter};
use crate::kafka::consumer::group::FetchedRecord;
use crate::record::group::{self, Unpacked};
use crate::record::{Derived, Guesser, Header, Op, Value, envelope, unavailable, verbatim};
use crate::transform::{Chain, Message, TransformOutcome};
use crate::worker::definition::Definition;
use crate::worker::resources::Resources;

/// Decodes one sink's records. A record that cannot be decoded is passed on with its error, for the sink to handle.
pub struct RecordDecoder {
    keys: Converter,
    values: Converter,
    transforms: Chain,
    reading: RecordReading,
    /// Infers schemas for the rows inside envelopes that came without one.
    guesser: Guesser,
    /// The schemas of rows whose unavailable fields are left out.
    partial_schemas: Derived<Vec<usize>>,
}

impl RecordDecoder {
    pub fn open(resources: &Resources, definition: &Definition) -> Result<Self> {
        let (keys, values) = resources.converters(definition)?;
        let transforms = definition.transforms.open();
        Ok(Self {
            keys,
            values,
            transforms,
            reading: definition.reading(),
            guesser: Guesser::default(),
            partial_schemas: Derived::default(),
        })
    }

    /// Adds what `fetched` holds to `records`, except what a transform drops. It fails only where the record is not at
    /// fault.
    pub async fn decode(
        &mut self,
        topic: &Arc<str>,
        fetched: FetchedRecord,
        records: &mut Vec<SinkRecord>,
    ) -> Result<()> {
        let FetchedRecord { partition: partition_index, partition_number, offset, timestamp_ms, key, value, headers } =
            fetched;
        let unread = |key, value, headers, member| SinkRecord {
            partition_index,
            offset,
            member,
            timestamp_ms,
            key,
            value,
            headers,
            decoded: Ok(DecodedRecord::default()),
        };
        // The record is decoded in place, since it is too large to move cheaply.
        let first = records.len();
        records.push(unread(key, value, headers, None));
        self.convert(topic, &mut records[first]).await?;
        let Some(members) = records[first].decoded.as_mut().ok().and_then(|decoded| group::unpack(&mut decoded.value))
        else {
            if self.finish(topic, partition_number, &mut records[first]) == TransformOutcome::Dropped {
                records.pop();
            }
            return Ok(());
        };
        let whole = records.remove(first);
        let mut allowance = Allowance::for_bytes(whole.value.as_ref().map_or(0, Vec::len));
        for (number, Unpacked { key, value, headers }) in (0..).zip(members) {
            let mut member = unread(key, value, headers.into(), Some(number));
            self.convert(topic, &mut member).await?;
            if let Err(reason) = allowance.spend(member.weight()) {
                records.truncate(first);
                let too_large = Fault::Undecodable.error(format!("the group is too large: {reason}"));
                records.push(SinkRecord { decoded: Err(too_large), ..whole });
                break;
            }
            if self.finish(topic, partition_number, &mut member) == TransformOutcome::Kept {
                records.push(member);
            }
        }
        Ok(())
    }

    async fn convert(
        &mut self,
        topic: &str,
        SinkRecord { key, value, headers, decoded, .. }: &mut SinkRecord,
    ) -> Result<()> {
        let Ok(parts) = decoded else { return Ok(()) };
        let decode = async {
            parts.value.fill(self.values.decode(topic, value.as_deref(), headers).await?);
            parts.key.fill(self.keys.decode(topic, key.as_deref(), headers).await?);
            let Some(exact) = Header::last(headers, verbatim::HEADER) else { return Ok(()) };
            verbatim::restore(exact, &mut parts.key, &mut parts.value)
                .map_err(|reason| Fault::Undecodable.error(reason))
        };
        match decode.await {
            Err(error) if error.class() == ErrorClass::Record => *decoded = Err(error),
            outcome => outcome?,
        }
        Ok(())
    }

    fn finish(&mut self, topic: &Arc<str>, partition: i32, record: &mut SinkRecord) -> TransformOutcome {
        let outcome = self.transform(topic, partition, record).and_then(|outcome| match outcome {
            TransformOutcome::Kept => self.open_envelope(record),
            TransformOutcome::Dropped => Ok(outcome),
        });
        outcome.unwrap_or_else(|reason| {
            record.decoded = Err(Fault::BadValue.error(reason));
            TransformOutcome::Kept
        })
    }

    fn transform(
        &mut self,
        topic: &Arc<str>,
        partition: i32,
        record: &mut SinkRecord,
    ) -> Result<TransformOutcome, String> {
        let has_work = !self.transforms.is_empty() || self.reading.takes_key_from_headers;
        let Some(decoded) = record.decoded.as_mut().ok().filter(|_| has_work) else {
            return Ok(TransformOutcome::Kept);
        };
        let mut message = Message {
            topic: topic.clone(),
            key: std::mem::take(&mut decoded.key).into(),
            value: std::mem::take(&mut decoded.value).into(),
            headers: record.headers.to_vec(),
            op: None,
            partition: Some(partition),
            offset: Some(record.offset),
            timestamp_ms: record.timestamp_ms,
        };
        let outcome = self.transforms.apply(&mut message).map_err(|error| error.message)?;
        (decoded.key, decoded.value) = (message.key.value, message.value.value);
        if self.reading.takes_key_from_headers {
            decoded.key = key_of(&message.headers);
            self.guesser.make_row("", &mut decoded.key);
        }
        decoded.routed_to = Some(message.topic).filter(|routed_to| routed_to != topic);
        if let Some(op) = Header::last(&message.headers, Op::HEADER).or(message.op.map(|op| op.name().as_bytes())) {
            note_op(&mut record.headers, op);
        }
        Ok(outcome)
    }

    fn open_envelope(&mut self, record: &mut SinkRecord) -> Result<TransformOutcome, String> {
        let Ok(decoded) = &mut record.decoded else { return Ok(TransformOutcome::Kept) };
        if decoded.value.is_null()
            && (self.reading.routes_by_source || self.reading.takes_key_from_headers && decoded.key.is_null())
        {
            return Ok(TransformOutcome::Dropped);
        }
        if self.reading.routes_by_source {
            let unnamed = "the table's name needs a record's source, but this one is not an envelope that has it";
            decoded.routed_to = Some(envelope::source_table(&decoded.value).ok_or(unnamed)?.into());
        }
        if let Some(is_kept) = self.reading.keeps_truncations.filter(|_| envelope::is_truncation(&decoded.value)) {
            (decoded.value, decoded.is_truncation) = (Value::Null, true);
            return Ok(if is_kept { TransformOutcome::Kept } else { TransformOutcome::Dropped });
        }
        if let Some(op) = envelope::unwrap(&mut decoded.value)? {
            note_op(&mut record.headers, op.name().as_bytes());
            self.guesser.make_row("", &mut decoded.value);
        }
        unavailable::leave_out(&mut decoded.value, &mut self.partial_schemas).map(|()| TransformOutcome::Kept)
    }
}

/// Makes a key of the last header of each name. As in Kafka's `SimpleHeaderConverter`, digits are a number.
fn key_of(headers: &[Header]) -> Value {
    let mut members: Vec<(String, Value)> = Vec::new();
    for Header { name, value } in headers.iter().filter(|header| !header.name.starts_with(b"rowferry.")) {
        let value = match value.as_deref().map(std::str::from_utf8) {
            Some(Ok(text)) => {
                text.parse().ok().filter(|number: &i64| number.to_string() == text).map_or(text.into(), Value::Int)
            }
            _ => value.clone().map_or(Value::Null, Value::Bytes),
        };
        let name = String::from_utf8_lossy(name).into_owned();
        members.retain(|(other, _)| *other != name);
        members.push((name, value));
    }
    if members.is_empty() { Value::Null } else { Value::Map(members) }
}

fn note_op(headers: &mut Arc<[Header]>, op: &[u8]) {
    if Header::last(headers, Op::HEADER).is_none() {
        *headers = headers.iter().cloned().chain([Header::new(Op::HEADER, op)]).collect();
    }
}
