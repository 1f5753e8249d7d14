"""The relay's first load beside Debezium's snapshot: the same table, connector document and broker.

A rate leaves out the first third of the rows, and with them the JVM's start and warm-up. Memory is the peak
resident size of the relay or of the Connect worker.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bench import orders
from bench.into_kafka import connector_document, wait_for_records
from harness import Cluster, Database, Installation, memory_mb, wait_until
from interop.relay import connect
from interop.relay.broker import Broker
from interop.relay.process import Relay

CONTENDERS = ["relay", "Debezium"]


class Sample(NamedTuple):
    rows_per_second: float
    memory_mb: float


class Bench:
    def __init__(self, db: Database, broker: Broker, folder: Path, rows: int) -> None:
        self.db, self.broker, self.folder, self.rows = db, broker, folder, rows
        self.runs = itertools.count(1)
        db.sql(orders.TABLE)
        db.sql("CREATE PUBLICATION dbz_publication FOR ALL TABLES")
        db.sql(orders.INSERT, 1, rows)
        db.sql("VACUUM (FREEZE, ANALYZE) orders")
        db.sql("CHECKPOINT")

    def document(self, name: str, threads: int) -> dict[str, object]:
        own: dict[str, object] = {"table.include.list": "public.orders", "snapshot.max.threads": threads}
        return connector_document(self.db, name, schemas=False) | own

    @contextmanager
    def loading(self, contender: str, threads: int) -> Iterator[tuple[int, str]]:
        """Starts a contender on a new slot. Gives its process and topic."""
        name = f"load{next(self.runs)}"
        document, topic = self.document(name, threads), f"{name}.public.orders"
        if contender == "relay":
            document["sink.kafka.bootstrap.servers"] = self.broker.address
            with Relay(self.db, self.folder / name, document).start() as relay:
                assert relay.process
                yield relay.process.pid, topic
        else:
            document["name"] = name
            with connect.worker(self.broker, connect.POSTGRES_SOURCE, self.folder, document, ["-Xmx2g"]) as worker:
                yield worker.pid, topic
        wait_until(lambda: not self.db.value("SELECT count(*) FROM pg_replication_slots WHERE active"), "a free slot")
        self.db.sql("SELECT pg_drop_replication_slot(%s)", name)

    def measure(self, contender: str, threads: int) -> Sample:
        with self.loading(contender, threads) as (pid, topic), self.broker.consumer(topic) as (consumer, partitions):
            first = wait_for_records(consumer, partitions, self.rows // 3)
            started = time.monotonic()
            assert first < self.rows, "too few rows to time: raise --scale"
            wait_for_records(consumer, partitions, self.rows)
            return Sample((self.rows - first) / (time.monotonic() - started), memory_mb(pid))


def compare(bench: Bench, threads: int, rounds: int) -> None:
    samples = [{name: bench.measure(name, threads) for name in CONTENDERS} for _ in range(rounds)]
    print(f"\nfirst load into Kafka, snapshot.max.threads={threads}: {bench.rows} orders, median of {rounds}")
    print(f"{'':10}{'rows/s':>10}{'peak MB':>9}")
    for name in CONTENDERS:
        rate, memory = map(statistics.median, zip(*(both[name] for both in samples), strict=True))
        print(f"{name:10}{rate:10.0f}{memory:9.0f}")
    ratio = statistics.median(both["relay"].rows_per_second / both["Debezium"].rows_per_second for both in samples)
    print(f"the relay's rate is {ratio:.1f} times Debezium's (goal: 5, in under 128 MB)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the 1 million rows")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 4])
    arguments = parser.parse_args()
    with (
        Installation() as installation,
        Cluster(installation, {"shared_buffers": "256MB"}) as cluster,
        cluster.create_database() as db,
        Broker(jvm=[]) as broker,
        tempfile.TemporaryDirectory() as folder,
    ):
        bench = Bench(db, broker, Path(folder), int(1_000_000 * arguments.scale))
        # Warms the broker's JVM for both.
        bench.measure("relay", 1)
        for threads in arguments.threads:
            compare(bench, threads, arguments.rounds)


if __name__ == "__main__":
    main()
