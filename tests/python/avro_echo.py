"""Reads one Avro record with confluent-kafka and prints it, then writes it twice under new ids."""

import json
import sys

from confluent_kafka import Consumer, Producer
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

PATIENCE_S = 60


def main(kafka: str, registry: str, read: str, write: str) -> None:
    client = SchemaRegistryClient({"url": registry})
    consumer = Consumer({"bootstrap.servers": kafka, "group.id": read, "auto.offset.reset": "earliest"})
    consumer.subscribe([read])
    message = consumer.poll(PATIENCE_S)
    consumer.close()
    assert message is not None and message.error() is None
    deserialize = AvroDeserializer(client)
    key = deserialize(message.key(), SerializationContext(read, MessageField.KEY, message.headers()))
    value = deserialize(message.value(), SerializationContext(read, MessageField.VALUE, message.headers()))
    print(json.dumps({"key": key, "value": value}, default=str))

    producer = Producer({"bootstrap.servers": kafka})
    for more, settings in [(1, {}), (2, {"schema.id.serializer": header_schema_id_serializer})]:
        headers: list[tuple[str, bytes]] = []
        encoded = {}
        for side, datum in [(MessageField.KEY, key), (MessageField.VALUE, value)]:
            schema = client.get_latest_version(f"{read}-{side.value}").schema
            serialize = AvroSerializer(client, schema, conf=settings)
            context = SerializationContext(write, side, headers)
            encoded[side.value] = serialize({**datum, "id": datum["id"] + more}, context)
        assert len(headers) == 2 * len(settings)
        producer.produce(write, headers=headers, **encoded)
    assert producer.flush(PATIENCE_S) == 0


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
