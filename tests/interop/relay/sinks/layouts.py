"""What a queue gets for a few changes under Debezium Server's configuration. As a program it records the real server.

Usage: make record-sinks
"""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from harness import Cluster, Database, Installation, wait_until
from interop.relay.sinks import debezium_server
from interop.relay.sinks.services import Kinesis, Message, PubSub, Pulsar

Queue = Kinesis | PubSub | Pulsar
QUEUES: dict[str, Callable[[], Queue]] = {"kinesis": Kinesis, "pubsub": PubSub, "pulsar": Pulsar}
RECORDINGS = Path(__file__).with_name("recordings")
TOPICS = ["layout.public.items", "layout.public.notes"]
SCHEMA = """
    CREATE TABLE items (id int, code text, label text, PRIMARY KEY (id, code));
    CREATE TABLE notes (body text);
    INSERT INTO items VALUES (1, 'a', 'loaded')
"""
CHANGES = [
    "INSERT INTO items VALUES (2, 'é🐘\"', 'new'), (3, 'c', NULL), (4, 'd', ''), (5, 'e', 'x')",
    "UPDATE items SET label = 'changed' WHERE id = 2",
    "UPDATE items SET id = 30 WHERE id = 3",
    "DELETE FROM items WHERE id = 1",
    "INSERT INTO notes VALUES ('last')",
]
# They tell when and where a change was read.
VARYING = {"ts_ms", "ts_us", "ts_ns", "lsn", "txId", "sequence", "db", "version"}


def properties(db: Database, queue: Queue) -> dict[str, object]:
    sink: Mapping[str, object]
    if isinstance(queue, Kinesis):
        sink = {"type": "kinesis", "kinesis.region": queue.REGION, "kinesis.endpoint": queue.url}
    elif isinstance(queue, PubSub):
        sink = {"type": "pubsub", "pubsub.project.id": queue.PROJECT, "pubsub.address": f"127.0.0.1:{queue.port}"}
    else:
        sink = {"type": "pulsar", "pulsar.client.serviceUrl": queue.url}
    return debezium_server.properties(db, "layout", sink)


def prepare(db: Database, queue: Queue) -> None:
    db.sql(SCHEMA)
    for topic in TOPICS:
        queue.create(topic)


def change(db: Database, queue: Queue, until: Callable[[Callable[[], bool], str], object]) -> None:
    """Makes the changes once the first load has come, and waits for the last."""
    until(lambda: any(queue.read(TOPICS[0])), "the first load")
    for statement in CHANGES:
        db.sql(statement)
    until(lambda: any(queue.read(TOPICS[1])), "the last change")


def describe(queue: Queue) -> dict[str, Any]:
    """Gives each topic's messages, in the order of their keys."""

    def steady(message: Message) -> dict[str, object]:
        def without_varying(members: list[tuple[str, Any]]) -> dict[str, Any]:
            return {name: "..." if name in VARYING else value for name, value in members}

        data = message.data and json.loads(message.data, object_pairs_hook=without_varying)
        return message._asdict() | {"data": data or None}

    found: dict[str, Any] = {
        it: [steady(each) for each in sorted(queue.read(it), key=lambda m: m.key)] for it in TOPICS
    }
    return found | ({"schema": queue.schema(TOPICS[0])} if isinstance(queue, Pulsar) else {})


def record(name: str, cluster: Cluster) -> None:
    with QUEUES[name]() as queue, cluster.create_database() as db, tempfile.TemporaryDirectory() as folder:
        prepare(db, queue)
        with debezium_server.running(Path(folder), properties(db, queue)) as server:

            def until(condition: Callable[[], bool], what: str) -> None:
                wait_until(lambda: server.poll() is not None or condition(), what)
                assert server.poll() is None, Path(folder, "server.log").read_text()

            change(db, queue, until)
            # Its topics do not wait for each other.
            db.sql("SELECT pg_sleep(3)")
        text = json.dumps(describe(queue), indent=1, ensure_ascii=False)
        (RECORDINGS / f"{name}.json").write_text(text + "\n")
        wait_until(lambda: not db.sql("SELECT FROM pg_replication_slots WHERE active"), "the slot to be free")
        db.sql("SELECT pg_drop_replication_slot('layout')")


if __name__ == "__main__":
    with Installation() as installation, Cluster(installation) as running:
        for each in QUEUES:
            record(each, running)
