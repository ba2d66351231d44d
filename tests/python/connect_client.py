"""Takes a connector through its life with kafka-connect-py, and prints the states that it saw."""

import json
import sys
import time

from kafka_connect import KafkaConnect

PATIENCE_S = 60


def await_state(client: KafkaConnect, name: str, wanted: str) -> str:
    deadline = time.monotonic() + PATIENCE_S
    while True:
        status = client.get_connector_status(name)
        if [task["state"] for task in status["tasks"]] == [wanted]:
            return status["connector"]["state"]
        assert time.monotonic() < deadline, status
        time.sleep(0.02)


def main(url: str, name: str, config: dict[str, str]) -> None:
    client = KafkaConnect(url)
    assert client.get_cluster_info()["version"].startswith("4.")
    assert client.create_connector({"name": name, "config": config})["name"] == name
    states = [await_state(client, name, "RUNNING")]
    assert client.list_connectors() == [name]
    assert client.list_connectors(expand="status")[name]["status"]["type"] == "source"
    assert client.get_connector(name)["tasks"] == [{"connector": name, "task": 0}]
    assert client.get_connector_config(name) == {**config, "name": name}

    client.pause_connector(name)
    states.append(await_state(client, name, "PAUSED"))
    client.resume_connector(name)
    states.append(await_state(client, name, "RUNNING"))
    client.delete_connector(name)
    print(json.dumps(states))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
