"""The relay beside Debezium in Kafka Connect: the same WAL, the same connector document and the same broker.

A rate leaves out the first third of the records, and with them the JVM's start and warm-up. CPU is that of
the relay's or the worker's process over the same time, and memory its peak resident size.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bench import orders
from bench.into_kafka import connector_document, wait_for_records
from bench.server import add_earlier_commit
from harness import Cluster, Database, Installation, cpu_seconds, memory_mb, wait_until
from install import earlier
from interop.relay import connect
from interop.relay.broker import Broker
from interop.relay.process import BINARY, Relay
from interop.relay.registry import Registry, avro_settings, converter_jars

ON_PGOUTPUT = "relay, pgoutput"
PLUGINS = {"relay": "wal2cdc", ON_PGOUTPUT: "pgoutput", "Debezium": "pgoutput"}
GOALS = {"relay": 4, ON_PGOUTPUT: 5}
AVRO_GOALS = dict.fromkeys(GOALS, 5)
LARGE_TRANSACTION_ROWS = 10_000_000
LATENCY_RATE = 1000


class Sample(NamedTuple):
    events_per_second: float
    cpu_us_per_event: float
    memory_mb: float


class Bench:
    """While it has a `registry`, keys and values are Avro."""

    def __init__(self, db: Database, broker: Broker, folder: Path, scale: float) -> None:
        self.db, self.broker, self.folder = db, broker, folder
        self.relays = {"relay": BINARY, ON_PGOUTPUT: BINARY}
        self.registry: Registry | None = None
        self.runs = itertools.count(1)
        db.sql(orders.TABLE)
        db.sql("CREATE PUBLICATION dbz_publication FOR ALL TABLES")
        for plugin in set(PLUGINS.values()):
            db.create_slot(plugin, plugin=plugin)
        self.events = orders.write_changes(db, scale)

    def document(self, name: str, schemas: bool) -> dict[str, object]:
        # One record for each event.
        own: dict[str, object] = {"snapshot.mode": "no_data", "tombstones.on.delete": "false"}
        own |= avro_settings(self.registry.url) if self.registry else {}
        return connector_document(self.db, name, schemas=schemas) | own

    def relay(self, name: str, settings: dict[str, object]) -> Relay:
        return Relay(self.db, self.folder / name, settings | {"sink.kafka.bootstrap.servers": self.broker.address})

    @contextmanager
    def draining(self, contender: str, schemas: bool) -> Iterator[tuple[int, str]]:
        """Starts a contender on a copy of its slot. Gives its process and topic."""
        name = f"run{next(self.runs)}"
        self.db.sql("SELECT pg_copy_logical_replication_slot(%s, %s)", PLUGINS.get(contender, "wal2cdc"), name)
        document, topic = self.document(name, schemas), f"{name}.public.orders"
        if contender in self.relays:
            relay = self.relay(name, document)
            relay.binary = self.relays[contender]
            with relay.start():
                assert relay.process
                yield relay.process.pid, topic
        else:
            document["name"] = name
            jars, more = connect.POSTGRES_SOURCE, converter_jars() if self.registry else []
            with connect.worker(self.broker, jars, self.folder, document, ["-Xmx2g"], more_jars=more) as worker:
                yield worker.pid, topic

    def throughput(self, contender: str, schemas: bool) -> Sample:
        with self.draining(contender, schemas) as (pid, topic), self.broker.consumer(topic) as (consumer, partitions):
            first = wait_for_records(consumer, partitions, self.events // 3)
            started, cpu_before = time.monotonic(), cpu_seconds(pid)
            assert first < self.events, "too few events to time: raise --scale"
            wait_for_records(consumer, partitions, self.events)
            seconds, cpu, events = time.monotonic() - started, cpu_seconds(pid) - cpu_before, self.events - first
            return Sample(events / seconds, cpu / events * 1e6, memory_mb(pid))

    def latencies_ms(self, seconds: int) -> list[float]:
        """From each commit's time to the broker's time of appending, which is in whole milliseconds."""
        self.db.sql("CREATE TABLE ticks (id bigserial PRIMARY KEY)")
        settings = self.document("latency", False) | {"topic.creation.default.message.timestamp.type": "LogAppendTime"}
        with self.relay("latency", settings).start() as relay:
            insert = "INSERT INTO ticks DEFAULT VALUES"
            relay.connected()
            for duration in (3, seconds):
                warm_up = self.db.value("SELECT count(*) FROM ticks")
                self.db.run("pgbench", "-n", "-f", "-", "-c", 4, "-R", LATENCY_RATE, "-T", duration, stdin=insert)
            relay.catch_up()
        records = self.broker.read("latency.public.ticks")[warm_up:]
        return [record.timestamp + 0.5 - json.loads(record.value)["source"]["ts_us"] / 1000 for record in records]

    def memory_in_one_transaction(self, rows: int) -> tuple[float, float]:
        """The peak of the relay on pgoutput after a tenth of the rows, and after all."""
        self.db.sql("CREATE TABLE large (id int PRIMARY KEY, note text)")
        with self.relay("large", self.document("large", False) | {"decoding.plugin": "pgoutput"}).start() as relay:
            relay.connected()
            assert relay.process
            self.db.sql("INSERT INTO large SELECT g, md5(g::text) FROM generate_series(1, %s) g", rows)
            with self.broker.consumer("large.public.large") as (consumer, partitions):
                peaks = []
                for records in (rows // 10, rows):
                    wait_for_records(consumer, partitions, records)
                    peaks.append(memory_mb(relay.process.pid))
        return peaks[0], peaks[1]

    def memory_without_broker(self, schemas: bool) -> float:
        """Leaves the broker dead."""
        with self.draining("relay", schemas) as (pid, topic):
            wait_until(lambda: any(self.broker.end_offsets(topic).values()), "the first record")
            self.broker.kill()
            time.sleep(10)
            return memory_mb(pid)


def compare(bench: Bench, schemas: bool, rounds: int) -> None:
    contenders = [*(AVRO_GOALS if bench.registry else bench.relays), "Debezium"]
    form, goals = ("Avro", AVRO_GOALS) if bench.registry else (f"schemas.enable={str(schemas).lower()}", GOALS)
    samples = [{name: bench.throughput(name, schemas) for name in contenders} for _ in range(rounds)]
    print(f"\norders into Kafka, {form}: {bench.events} events, median of {rounds}")
    print(f"{'':16}{'events/s':>10}{'CPU us/event':>14}{'peak MB':>9}")
    for name in contenders:
        rate, cpu, memory = map(statistics.median, zip(*(both[name] for both in samples), strict=True))
        print(f"{name:16}{rate:10.0f}{cpu:14.1f}{memory:9.0f}")
    for name, goal in goals.items():
        ratio = statistics.median(each[name].events_per_second / each["Debezium"].events_per_second for each in samples)
        print(f"{name}: {ratio:.1f} times Debezium's rate (goal: {goal})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies the 300,000 changes and the large transaction"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--avro-only", action="store_true")
    add_earlier_commit(parser)
    arguments = parser.parse_args()
    checkout = arguments.earlier and earlier.build(arguments.earlier, "relay", optimised=True)
    with (
        Installation() as installation,
        Cluster(installation, {"shared_buffers": "256MB"}) as cluster,
        cluster.create_database() as db,
        Broker(jvm=[]) as broker,
        tempfile.TemporaryDirectory() as folder,
    ):
        bench = Bench(db, broker, Path(folder), arguments.scale)
        if checkout:
            bench.relays["earlier"] = checkout / "target/release" / BINARY.name
        # Warms the broker's JVM for both.
        bench.throughput("relay", False)
        with Registry() as bench.registry:
            compare(bench, False, arguments.rounds)
        bench.registry = None
        if arguments.avro_only:
            return
        for schemas in (False, True):
            compare(bench, schemas, arguments.rounds)
        latencies = bench.latencies_ms(seconds=max(3, round(15 * arguments.scale)))
        median, high = statistics.median(latencies), statistics.quantiles(latencies, n=100)[-1]
        print(f"\ncommit to broker at {LATENCY_RATE}/s: median {median:.1f} ms (goal: 10), p99 {high:.1f} ms")
        rows = round(LARGE_TRANSACTION_ROWS * arguments.scale)
        early, late = bench.memory_in_one_transaction(rows)
        print(f"{ON_PGOUTPUT}: peak memory in one transaction of {rows} rows: {late:.0f} MB (goal: 64)", end="")
        print(f", and {early:.0f} MB after a tenth of them")
        print(f"relay's peak memory while the broker is down: {bench.memory_without_broker(True):.0f} MB (goal: 64)")


if __name__ == "__main__":
    main()
