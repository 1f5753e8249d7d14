"""Run cases against real Debezium and write NAME.expected.jsonl, one line per Kafka record."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import psycopg2
from psycopg2.extensions import TRANSACTION_STATUS_IDLE

from debezium.casefile import CLOUD_EVENTS, DATABASE, SLOT, TOPIC_PREFIX, Case, flush_wal, load_cases
from harness import Cluster, Installation, wait_until

CONVERTER_OPTIONS = {"schemas.enable", "decimal.format", "replace.null.with.default"}
CONNECTOR_DEFAULTS = {
    "name": "recorder",
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
    "plugin.name": "pgoutput",
    "snapshot.mode": "no_data",
    "topic.prefix": TOPIC_PREFIX,
    "slot.name": SLOT,
    "database.dbname": DATABASE,
    "errors.max.retries": "0",
    # Short intervals make catching up quick. The heartbeats are not recorded.
    "heartbeat.interval.ms": "10",
    "poll.interval.ms": "5",
    "status.update.interval.ms": "10",
}
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Duser.timezone=UTC", "-Dfile.encoding=UTF-8"]


class DebeziumError(Exception):
    """The connector stopped."""


class Debezium:
    """The JVM that runs Recorder.java."""

    def __init__(self, jars: list[Path], log_level: str) -> None:
        source = Path(__file__).with_name("Recorder.java")
        command = [*JAVA, f"-Dlog4j2.level={log_level}", "-cp", ":".join(map(str, jars)), str(source)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        self.records: list[str] = []

    def send(self, command: str) -> None:
        assert self.process.stdin and self.process.stdout
        print(command, file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            kind, _, rest = line.partition(" ")
            if kind == "record":
                self.records.append(rest)
            elif kind == "error":
                raise DebeziumError(rest.strip())
            else:
                return
        sys.exit("the JVM ended unexpectedly")

    def close(self) -> None:
        self.process.communicate()


def engine_settings(cluster: Cluster, options: dict[str, str]) -> dict[str, dict[str, str]]:
    connector = CONNECTOR_DEFAULTS | {
        "database.hostname": "127.0.0.1",
        "database.port": str(cluster.port),
        "database.user": "postgres",
        "database.password": "",
    }
    converter = {"schemas.enable": "false"}
    for name, value in options.items():
        (converter if name in CONVERTER_OPTIONS else connector)[name] = value
    settings = {"connector": connector, "converter": converter}
    if connector.pop("value.converter", None) == CLOUD_EVENTS:
        names = [name for name in connector if name.startswith("value.converter.")]
        settings["cloudEvents"] = {name.removeprefix("value.converter."): connector.pop(name) for name in names}
    return settings


def catch_up(cluster: Cluster, debezium: Debezium) -> None:
    """Waits until Debezium has emitted all WAL so far: it reads keys and defaults from the live catalog."""
    position = flush_wal(cluster)
    with cluster.database() as admin:

        def caught_up() -> bool:
            received = admin.sql("SELECT 1 FROM pg_stat_replication WHERE write_lsn >= %s", position)
            debezium.send("drain")
            return bool(received)

        wait_until(caught_up, f"Debezium to reach {position}")


def record(cluster: Cluster, debezium: Debezium, case: Case, more: Mapping[str, object] = {}) -> list[str]:
    """`more` goes to the recorder beside the case's own settings."""
    debezium.records = []
    database = cluster.create_database(DATABASE, extension=False)
    try:
        for statement in case.setup:
            statement.run(database)
        try:
            debezium.send("start " + json.dumps({**engine_settings(cluster, case.options), **more}))
            catch_up(cluster, debezium)
            for statement in case.changes:
                statement.run(database)
                if database.connection.info.transaction_status == TRANSACTION_STATUS_IDLE:
                    catch_up(cluster, debezium)
        finally:
            debezium.send("stop")
    finally:
        database.drop()
    return debezium.records


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, help="case files or folders")
    parser.add_argument("--jars", type=Path, required=True, help="the folder of Debezium's jars")
    parser.add_argument("--log-level", default="WARN", help="of Debezium's log on stderr; WARN shows lost values")
    arguments = parser.parse_args()

    failures = 0
    debezium = Debezium([arguments.jars / "*"], arguments.log_level)
    with Installation(checkout=None) as installation, Cluster(installation) as cluster:
        for case in load_cases(arguments.cases):
            try:
                records = record(cluster, debezium, case)
            except (DebeziumError, TimeoutError, psycopg2.Error) as error:
                failures += 1
                print(f"{case.name}: FAILED after {len(debezium.records)} records: {error}", flush=True)
            else:
                case.recording.write_text("".join(records), encoding="utf-8")
                print(f"{case.name}: {len(records)} records", flush=True)
    debezium.close()
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
