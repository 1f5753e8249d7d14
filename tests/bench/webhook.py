"""The webhook beside Debezium Server's: the same WAL and the same receiver, which counts events and answers at once.

A rate is taken from the first third of the events to the last, or over a time limit for a contender that is slow.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import orders
from bench.relay import Sample
from harness import Cluster, Database, Installation, cpu_seconds, memory_mb, wait_until
from interop.relay.process import Relay
from interop.relay.sinks import debezium_server
from interop.relay.web import Answer, Request, WebServer

SECRET = "whsec_" + "a" * 44
# The slot's plugin, and for Debezium Server the events in a request.
CONTENDERS = {
    "relay": ("wal2cdc", None),
    "relay, pgoutput": ("pgoutput", None),
    "Debezium Server": ("pgoutput", 1),
    "Debezium Server, batched": ("pgoutput", 1000),
}
LIMIT_SECONDS = 10


class Bench:
    def __init__(self, db: Database, folder: Path, scale: float) -> None:
        self.db, self.folder, self.runs, self.received = db, folder, itertools.count(1), 0
        db.sql(orders.TABLE)
        db.sql("CREATE PUBLICATION dbz_publication FOR ALL TABLES")
        for plugin in ("wal2cdc", "pgoutput"):
            db.create_slot(plugin, plugin=plugin)
        self.events = orders.write_changes(db, scale)

    def count(self, request: Request) -> Answer:
        self.received += request.body.count(b'"op":"')
        return Answer(204)

    @contextmanager
    def draining(self, plugin: str, batch: int | None, url: str) -> Iterator[int]:
        """Starts a contender on a copy of its slot, and gives its process. Both sign their requests."""
        name = f"run{next(self.runs)}"
        self.db.sql("SELECT pg_copy_logical_replication_slot(%s, %s)", plugin, name)
        settings = debezium_server.properties(self.db, name, {"type": "http"})
        settings |= {"debezium.source.snapshot.mode": "no_data", "debezium.source.tombstones.on.delete": "false"}
        if batch is None:
            with Relay(self.db, self.folder / name, {}) as relay:
                relay.settings = settings | {"sink.type": "http", "sink.http.url": url, "sink.http.secret": SECRET}
                relay.start()
                assert relay.process
                yield relay.process.pid
        else:
            own = {"url": url, "batch.enabled": batch > 1, "batch.max-size": batch}
            own |= {"authentication.type": "standard-webhooks", "authentication.webhook.secret": SECRET}
            settings |= {f"debezium.sink.http.{key}": value for key, value in own.items()}
            with debezium_server.running(self.folder / name, settings) as server:
                yield server.pid

    def wait_for(self, events: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.received < events and time.monotonic() < deadline:
            time.sleep(0.005)

    def measure(self, plugin: str, batch: int | None) -> Sample:
        self.received = 0
        with WebServer(self.count) as receiver, self.draining(plugin, batch, receiver.url) as pid:
            wait_until(lambda: self.received, "the first event")
            self.wait_for(self.events // 3, LIMIT_SECONDS)
            first, started, cpu_before = self.received, time.monotonic(), cpu_seconds(pid)
            assert 0 < first < self.events, "no events, or too few to time: raise --scale"
            self.wait_for(self.events, LIMIT_SECONDS)
            events, seconds, cpu = self.received - first, time.monotonic() - started, cpu_seconds(pid) - cpu_before
            return Sample(events / seconds, cpu / events * 1e6, memory_mb(pid))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the 300,000 changes")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with (
        Installation() as installation,
        Cluster(installation, {"shared_buffers": "256MB"}) as cluster,
        cluster.create_database() as db,
        tempfile.TemporaryDirectory() as folder,
    ):
        bench = Bench(db, Path(folder), arguments.scale)
        rounds = [{name: bench.measure(*how) for name, how in CONTENDERS.items()} for _ in range(arguments.rounds)]
    print(f"\norders into a webhook: {bench.events} events, median of {arguments.rounds}")
    print(f"{'':26}{'events/s':>10}{'CPU us/event':>14}{'peak MB':>9}")
    rates = {}
    for name in CONTENDERS:
        rates[name], cpu, memory = map(statistics.median, zip(*(each[name] for each in rounds), strict=True))
        print(f"{name:26}{rates[name]:10.0f}{cpu:14.1f}{memory:9.0f}")
    best = max(rate for name, rate in rates.items() if CONTENDERS[name][1])
    for name in (name for name, (_, batch) in CONTENDERS.items() if batch is None):
        print(f"{name}: {rates[name] / best:.1f} times Debezium Server's better rate (goal: 3, in under 64 MB)")


if __name__ == "__main__":
    main()
