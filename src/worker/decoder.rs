//! Turns what a sink fetches into records: unpacks groups, restores verbatim values and opens envelopes.

use super::{Definition, Services};
use crate::connector::{Class, Decoded, Error, Fault, Result, SinkRecord};
use crate::convert::Converter;
use crate::kafka::group::Fetched;
use crate::record::group::{self, Unpacked};
use crate::record::{envelope, verbatim};

pub struct Decoder {
    keys: Converter,
    values: Converter,
}

impl Decoder {
    pub fn open(services: &Services, definition: &Definition) -> Result<Self> {
        let (keys, values) = services.converters(definition)?;
        Ok(Self { keys, values })
    }

    /// Adds what `fetched` holds to `records`. Fails only where the record is not at fault.
    pub async fn decode(
        &mut self,
        _topic: &std::sync::Arc<str>,
        fetched: Fetched,
        records: &mut Vec<SinkRecord>,
    ) -> Result<()> {
        let mut record = self.decode_one(fetched).await?;
        let Some(members) = record.decoded.as_mut().ok().and_then(|decoded| group::unpack(&mut decoded.value)) else {
            records.push(record);
            return Ok(());
        };
        let SinkRecord { claim: partition, offset, timestamp_ms, .. } = record;
        for (number, Unpacked { key, value, headers }) in (0..).zip(members) {
            let member = self.decode_one(Fetched { partition, offset, timestamp_ms, key, value, headers }).await?;
            records.push(SinkRecord { member: Some(number), ..member });
        }
        Ok(())
    }

    async fn decode_one(
        &mut self,
        Fetched { partition, offset, timestamp_ms, key, value, headers }: Fetched,
    ) -> Result<SinkRecord> {
        let decode = async {
            let mut decoded = Decoded {
                value: self.values.decode(value.as_deref()).await?,
                key: self.keys.decode(key.as_deref()).await?,
                routed_to: None,
            };
            if let Some(exact) = headers
                .iter()
                .rfind(|header| header.name == verbatim::HEADER.as_bytes())
                .and_then(|header| header.value.as_ref())
            {
                verbatim::restore(exact, &mut decoded.key, &mut decoded.value)
                    .map_err(|reason| Fault::Undecodable.error(reason))?;
            }
            envelope::unwrap(&mut decoded.value);
            Ok::<_, Error>(decoded)
        };
        match decode.await {
            Err(error) if error.class() != Class::Record => Err(error),
            decoded => {
                Ok(SinkRecord { claim: partition, offset, member: None, timestamp_ms, key, value, headers, decoded })
            }
        }
    }
}
