//! Turns what a sink fetches into records: decodes, unpacks groups, restores verbatim values, transforms, and opens
//! envelopes. The bytes stay as they were, since a dead letter keeps them.

use std::sync::Arc;

use super::{Definition, Services};
use crate::connector::{Class, Decoded, Error, Fault, Result, SinkRecord};
use crate::convert::{Allowance, Converter};
use crate::kafka::group::Fetched;
use crate::record::group::{self, Unpacked};
use crate::record::{Derived, Guesser, Header, Op, envelope, unavailable, verbatim};
use crate::transform::{Chain, Fate, Message};

pub struct Decoder {
    keys: Converter,
    values: Converter,
    transforms: Chain,
    /// For the rows inside envelopes that came without a schema.
    guesser: Guesser,
    /// Of rows whose unavailable fields are left out.
    partial_schemas: Derived<Vec<usize>>,
}

impl Decoder {
    pub fn open(services: &Services, definition: &Definition) -> Result<Self> {
        let (keys, values) = services.converters(definition)?;
        let transforms = definition.transforms.open();
        Ok(Self { keys, values, transforms, guesser: Guesser::default(), partial_schemas: Derived::default() })
    }

    /// Adds what `fetched` holds to `records`, but for what a transform drops. Fails only where the record is not at fault.
    pub async fn decode(&mut self, topic: &Arc<str>, fetched: Fetched, records: &mut Vec<SinkRecord>) -> Result<()> {
        let partition_number = fetched.partition_number;
        let mut record = self.convert(fetched).await?;
        let Some(members) = record.decoded.as_mut().ok().and_then(|decoded| group::unpack(&mut decoded.value)) else {
            records.extend(self.finish(topic, partition_number, record));
            return Ok(());
        };
        let SinkRecord { claim: partition, offset, timestamp_ms, .. } = record;
        let (first, mut allowance) = (records.len(), Allowance::for_bytes(record.value.as_ref().map_or(0, Vec::len)));
        for (number, Unpacked { key, value, headers }) in (0..).zip(members) {
            let fetched = Fetched { partition, partition_number, offset, timestamp_ms, key, value, headers };
            let member = SinkRecord { member: Some(number), ..self.convert(fetched).await? };
            if let Err(reason) = allowance.spend(member.weight()) {
                records.truncate(first);
                let too_large = Fault::Undecodable.error(format!("the group is too large: {reason}"));
                records.push(SinkRecord { decoded: Err(too_large), ..record });
                break;
            }
            records.extend(self.finish(topic, partition_number, member));
        }
        Ok(())
    }

    async fn convert(
        &mut self,
        Fetched { partition, offset, timestamp_ms, key, value, headers, .. }: Fetched,
    ) -> Result<SinkRecord> {
        let decode = async {
            let mut decoded = Decoded {
                value: self.values.decode(value.as_deref(), &headers).await?,
                key: self.keys.decode(key.as_deref(), &headers).await?,
                routed_to: None,
            };
            if let Some(exact) = Header::last(&headers, verbatim::HEADER) {
                verbatim::restore(exact, &mut decoded.key, &mut decoded.value)
                    .map_err(|reason| Fault::Undecodable.error(reason))?;
            }
            Ok::<_, Error>(decoded)
        };
        match decode.await {
            Err(error) if error.class() != Class::Record => Err(error),
            decoded => {
                Ok(SinkRecord { claim: partition, offset, member: None, timestamp_ms, key, value, headers, decoded })
            }
        }
    }

    /// Nothing if a transform drops the record.
    fn finish(&mut self, topic: &Arc<str>, partition: i32, mut record: SinkRecord) -> Option<SinkRecord> {
        let outcome = self.transform(topic, partition, &mut record).and_then(|fate| match fate {
            Fate::Kept => self.open_envelope(&mut record).map(|()| fate),
            Fate::Dropped => Ok(fate),
        });
        match outcome {
            Ok(fate) => (fate == Fate::Kept).then_some(record),
            Err(reason) => Some(SinkRecord { decoded: Err(Fault::BadValue.error(reason)), ..record }),
        }
    }

    fn transform(&mut self, topic: &Arc<str>, partition: i32, record: &mut SinkRecord) -> Result<Fate, String> {
        let Some(decoded) = record.decoded.as_mut().ok().filter(|_| !self.transforms.is_empty()) else {
            return Ok(Fate::Kept);
        };
        let mut message = Message {
            topic: topic.clone(),
            key: std::mem::take(&mut decoded.key).into(),
            value: std::mem::take(&mut decoded.value).into(),
            headers: record.headers.clone(),
            op: None,
            partition: Some(partition),
            offset: Some(record.offset),
            timestamp_ms: record.timestamp_ms,
        };
        let fate = self.transforms.apply(&mut message).map_err(|error| error.message)?;
        (decoded.key, decoded.value) = (message.key.value, message.value.value);
        decoded.routed_to = Some(message.topic).filter(|routed_to| routed_to != topic);
        if let Some(op) = Header::last(&message.headers, Op::HEADER).or(message.op.map(|op| op.name().as_bytes())) {
            note_op(&mut record.headers, op);
        }
        Ok(fate)
    }

    fn open_envelope(&mut self, record: &mut SinkRecord) -> Result<(), String> {
        let Ok(decoded) = &mut record.decoded else { return Ok(()) };
        if let Some(op) = envelope::unwrap(&mut decoded.value)? {
            note_op(&mut record.headers, op.name().as_bytes());
            self.guesser.make_row("", &mut decoded.value);
        }
        unavailable::leave_out(&mut decoded.value, &mut self.partial_schemas)
    }
}

fn note_op(headers: &mut Vec<Header>, op: &[u8]) {
    if Header::last(headers, Op::HEADER).is_none() {
        headers.push(Header::new(Op::HEADER, op));
    }
}
