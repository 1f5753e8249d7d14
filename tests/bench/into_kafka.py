"""What the benchmarks of the relay and Debezium share: the connector document, and counting a topic's records."""

import time
from typing import Any

from harness import Database

PATIENCE_SECONDS = 600


def connector_document(db: Database, name: str, *, schemas: bool) -> dict[str, object]:
    """`name` is the slot's, and the topics' prefix."""
    settings: dict[str, object] = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "database.hostname": "127.0.0.1",
        "database.port": db.cluster.port,
        "database.user": "postgres",
        "database.dbname": db.name,
        "slot.name": name,
        "topic.prefix": name,
        "topic.creation.default.partitions": 1,
        "topic.creation.default.replication.factor": 1,
    }
    for part in ("key", "value"):
        settings[f"{part}.converter"] = "org.apache.kafka.connect.json.JsonConverter"
        settings[f"{part}.converter.schemas.enable"] = str(schemas).lower()
    return settings


def wait_for_records(consumer: Any, partitions: list[Any], records: int) -> int:
    """Gives the count that it has seen, which is at least `records`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (count := sum(consumer.end_offsets(partitions).values())) < records:
        assert time.monotonic() < deadline, f"stopped at {count} records in {partitions}"
        time.sleep(0.03)
    return count
