//! Asks the brokers where partitions begin and end, as far as the client's isolation level shows. Every call blocks.

use std::slice;
use std::time::{Duration, Instant};

use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset};

use super::errors::classify;
use super::native;
use crate::connector::{Result, TopicPartition};

/// Returns a partition's first offset and its end.
///
/// librdkafka's own call asks for both at once, and can lose the error of one answer. It then gives the other answer for
/// both, as if the partition were empty.
pub fn watermarks<C: ClientContext>(
    client: &Client<C>,
    partition: &TopicPartition,
    timeout: Duration,
) -> KafkaResult<(i64, i64)> {
    let first = of_all(client, slice::from_ref(partition), Offset::Beginning, timeout)?[0];
    Ok((first, ends(client, slice::from_ref(partition), timeout)?[0]))
}

/// Returns the end of each partition. It makes one request to each broker.
pub fn ends<C: ClientContext>(
    client: &Client<C>,
    partitions: &[TopicPartition],
    timeout: Duration,
) -> KafkaResult<Vec<i64>> {
    of_all(client, partitions, Offset::End, timeout)
}

/// Repeats one of those queries for up to a second, since the brokers learn of a new topic or leader only after a moment.
pub fn await_leaders<T>(query: impl Fn() -> KafkaResult<T>) -> Result<T> {
    use RDKafkaErrorCode::{LeaderNotAvailable, NotLeaderForPartition, UnknownPartition, UnknownTopicOrPartition};
    let deadline = Instant::now() + Duration::from_secs(1);
    loop {
        match query() {
            Err(KafkaError::MetadataFetch(
                UnknownPartition | UnknownTopicOrPartition | LeaderNotAvailable | NotLeaderForPartition,
            )) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
            outcome => return outcome.map_err(classify),
        }
    }
}

fn of_all<C: ClientContext>(
    client: &Client<C>,
    partitions: &[TopicPartition],
    which: Offset,
    timeout: Duration,
) -> KafkaResult<Vec<i64>> {
    let offsets: Option<Vec<i64>> =
        native::partition_offsets(client, partitions, which, timeout)?.into_iter().collect();
    offsets.ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::LeaderNotAvailable))
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientConfig;
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    #[test]
    fn a_broker_that_becomes_the_leader_between_two_requests_does_not_make_a_partition_look_empty() {
        let producer: BaseProducer =
            ClientConfig::new().set("test.mock.num.brokers", "1").set("log_level", "0").create().unwrap();
        let (client, partition) = (producer.client(), TopicPartition { topic: "orders".into(), number: 0 });
        let cluster = client.mock_cluster().unwrap();
        cluster.create_topic("orders", 1, 1).unwrap();
        producer.send(BaseRecord::<(), _>::to("orders").payload("A1")).unwrap();
        producer.flush(TIMEOUT).unwrap();
        // The error is lost only if both answers arrive together.
        for _ in 0..20 {
            let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION;
            cluster.request_errors(RDKafkaApiKey::ListOffsets, &[refusal]);
            let error = KafkaError::MetadataFetch(RDKafkaErrorCode::NotLeaderForPartition);
            assert_eq!(watermarks(client, &partition, TIMEOUT), Err(error));
            assert_eq!(watermarks(client, &partition, TIMEOUT), Ok((0, 1)));
        }
    }
}
