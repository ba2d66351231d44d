"""Uses each part of the registry through confluent-kafka's client, and prints the subjects that are left."""

import json
import sys
from collections.abc import Callable

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError


def record(name: str, fields: list[dict[str, object]], references: list[SchemaReference] | None = None) -> Schema:
    return Schema(json.dumps({"type": "record", "name": name, "fields": fields}), "AVRO", references or [])


def refusal(call: Callable[[], object]) -> int | None:
    try:
        call()
    except SchemaRegistryError as error:
        return error.error_code
    return None


def main(registry: str) -> None:
    def client() -> SchemaRegistryClient:
        """A new one each time, so that no answer comes from its cache."""
        return SchemaRegistryClient({"url": registry})

    city = {"name": "city", "type": "string"}
    first = record("geo.Place", [city])
    with_default = record("geo.Place", [city, {"name": "zip", "type": "int", "default": 0}])
    without_default = record("geo.Place", [city, {"name": "zip", "type": "int"}])

    registered = client().register_schema_full_response("geo/place", first)
    found = client().lookup_schema("geo/place", first)
    assert (found.schema_id, found.guid, found.version) == (registered.schema_id, registered.guid, 1)
    for schema in [client().get_schema(found.schema_id), client().get_schema_by_guid(found.guid)]:
        assert json.loads(schema.schema_str) == json.loads(first.schema_str)
    assert client().get_subjects_by_schema_id(found.schema_id) == ["geo/place"]
    assert client().get_schema_types() == ["AVRO"]

    assert client().get_compatibility() == "NONE"
    client().set_compatibility("geo/place", "backward")
    assert client().get_compatibility("geo/place") == "BACKWARD"
    assert client().test_compatibility("geo/place", with_default)
    assert not client().test_compatibility("geo/place", without_default)
    assert refusal(lambda: client().register_schema("geo/place", without_default)) == 40901
    client().register_schema("geo/place", with_default)
    assert client().test_compatibility_all_versions("geo/place", without_default)
    client().set_compatibility(level="BACKWARD_TRANSITIVE")
    client().delete_config("geo/place")
    assert not client().test_compatibility_all_versions("geo/place", without_default)

    def order(version: int) -> Schema:
        return record(
            "Order", [{"name": "to", "type": "geo.Place"}], [SchemaReference("geo.Place", "geo/place", version)]
        )

    order_id = client().register_schema("order", order(1))
    assert client().get_schema(order_id).references[0].version == 1
    assert client().get_referenced_by("geo/place", 1) == [order_id]
    assert client().register_schema("order", order(2)) != order_id
    assert refusal(lambda: client().delete_subject("geo/place")) == 42206

    assert client().delete_version("order", 2) == 2
    assert (client().get_versions("order"), client().get_versions("order", deleted=True)) == ([1], [1, 2])
    assert client().get_latest_version("order").schema_id == order_id
    assert client().delete_subject("order") == [1]
    assert refusal(lambda: client().delete_subject("order")) == 40404
    assert client().delete_subject("geo/place") == [1, 2]
    assert client().delete_subject("geo/place", permanent=True) == [1, 2]
    assert client().register_schema_full_response("order", first).version == 3
    print(json.dumps(client().get_subjects(deleted=True)))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
