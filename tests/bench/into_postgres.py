"""The PostgreSQL sink beside a built-in subscription and Debezium with its JDBC sink, on the same backlog.

A rate counts from the contender's start. Debezium's leaves out the first third, and with it the JVMs' warm-up.
"""

import argparse
import itertools
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from bench import orders, workloads
from bench.into_kafka import PATIENCE_SECONDS, connector_document
from harness import Cluster, Database, Installation, memory_mb, wait_until
from interop.relay import connect
from interop.relay.broker import Broker
from interop.relay.copies import CopyRelay

SETTINGS = {"shared_buffers": "512MB", "max_wal_size": "8GB", "wal_retrieve_retry_interval": "10ms"}
LARGE_ROWS = 10_000_000

# Starts a follower that is ready, and stops it at the end of the block.
Run = Callable[[], AbstractContextManager[object]]


class Backlog(NamedTuple):
    changes: int
    # Queries that are true in a copy once it has a third of the changes, and all. They look up single rows: a scan
    # would pass over all that is not committed yet, on the cores that the contender needs.
    third: str
    whole: str


def of_orders(db: Database, scale: float) -> Callable[[], Backlog]:
    write = workloads.orders(db, scale)

    def backlog() -> Backlog:
        changes, (first, last) = write(), db.sql("SELECT min(id), max(id) FROM orders")[0]
        has = "EXISTS (SELECT FROM orders WHERE id = {})".format
        return Backlog(changes, f"SELECT {has(changes // 3)}", f"SELECT {has(last)} AND NOT {has(first - 1)}")

    return backlog


def of_oltp(db: Database, scale: float) -> Callable[[], Backlog]:
    write = workloads.oltp(db, scale)
    # The JDBC sink needs a key.
    db.sql("ALTER TABLE pgbench_history ADD id serial PRIMARY KEY")

    def backlog() -> Backlog:
        changes, reached = write(), "SELECT EXISTS (SELECT FROM pgbench_history WHERE id = {})"
        return Backlog(changes, reached.format(changes // 12), reached.format(changes // 4))

    return backlog


# Each with its goal, as a multiple of the subscription's rate.
WORKLOADS: dict[str, tuple[Callable[[Database, float], Callable[[], Backlog]], int]] = {
    "orders": (of_orders, 1),
    "oltp": (of_oltp, 2),
    "oltp_x5": (lambda db, scale: of_oltp(db, 5 * scale), 2),
}
# This only shows how much of the shorter run is the start.
WITHOUT_DEBEZIUM = {"oltp_x5"}


def contents(db: Database) -> dict[str, object]:
    tables = db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    return {table: db.value(f"SELECT sum(hashtext(t::text)) FROM {table} t") for table in tables}


def moment_of(copy: Database, query: str) -> float:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not copy.value(query):
        assert time.monotonic() < deadline, f"never true: {query}"
        time.sleep(0.01)
    return time.monotonic()


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


class Bench:
    def __init__(self, source: Cluster, target: Cluster, broker: Broker, folder: Path) -> None:
        self.source, self.target, self.broker, self.folder = source, target, broker, folder
        self.names = (f"run{number}" for number in itertools.count(1))

    def new_relay(self, db: Database, copy: Database, plugin: str) -> CopyRelay:
        name = next(self.names)
        hosts = dict.fromkeys(("database.hostname", "sink.postgres.hostname"), "127.0.0.1")
        relay = CopyRelay(db, copy, self.folder / name, hosts | {"slot.name": name, "decoding.plugin": plugin})
        del relay.settings["sink.commit.interval.ms"]
        return relay

    def relay(self, db: Database, copy: Database, plugin: str = "wal2cdc") -> Run:
        with self.new_relay(db, copy, plugin).loaded() as relay:
            relay.catch_up()
            relay.stop()
        return relay.start

    def subscription(self, db: Database, copy: Database) -> Run:
        name, address = next(self.names), f"host=127.0.0.1 port={db.cluster.port} user=postgres dbname={db.name}"
        copy.sql(f"""CREATE SUBSCRIPTION {name} CONNECTION '{address}' PUBLICATION dbz_publication
                     WITH (copy_data = false, enabled = false)""")

        @contextmanager
        def run() -> Iterator[None]:
            copy.sql(f"ALTER SUBSCRIPTION {name} ENABLE")
            yield
            copy.sql(f"DROP SUBSCRIPTION {name}")

        return run

    def debezium(self, db: Database, copy: Database) -> Run:
        name = next(self.names)
        db.create_slot(name, plugin="pgoutput")
        source = connector_document(db, name, schemas=True) | {"name": name, "snapshot.mode": "no_data"}
        sink = {
            "name": f"{name}-sink",
            "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
            "topics.regex": f"{name}[.]public[.].*",
            "consumer.override.metadata.max.age.ms": 500,
            "connection.url": f"jdbc:postgresql://127.0.0.1:{copy.cluster.port}/{copy.name}",
            "connection.username": "postgres",
            "connection.password": "postgres",
            "collection.name.format": "${source.table}",
            "insert.mode": "upsert",
            "delete.enabled": "true",
            "primary.key.mode": "record_key",
        }

        @contextmanager
        def run() -> Iterator[None]:
            with ExitStack() as workers:
                for jars, connector in ((connect.POSTGRES_SOURCE, source), (connect.JDBC_SINK, sink)):
                    (folder := self.folder / str(connector["name"])).mkdir()
                    workers.enter_context(connect.worker(self.broker, jars, folder, connector, ["-Xmx2g"]))
                yield

        return run

    def rates(self, workload: str, scale: float) -> dict[str, float]:
        """One round: every contender is made ready, the backlog is written, and each drains it in turn."""
        contenders: dict[str, Callable[[Database, Database], Run]] = {
            "relay": self.relay,
            "relay, pgoutput": lambda db, copy: self.relay(db, copy, "pgoutput"),
            "subscription": self.subscription,
        } | ({} if workload in WITHOUT_DEBEZIUM else {"Debezium": self.debezium})
        with self.source.create_database() as db, ExitStack() as databases:
            databases.callback(db.drop)
            write, ready, rates = WORKLOADS[workload][0](db, scale), {}, {}
            db.sql("CREATE PUBLICATION dbz_publication FOR TABLE " + ", ".join(contents(db)))
            dump = db.run("pg_dump", *(f"--table={table}" for table in contents(db))).stdout
            for name, prepare in contenders.items():
                copy = self.target.create_database(extension=False)
                databases.callback(copy.drop)
                copy.run("psql", stdin=dump + "ANALYZE")
                ready[name] = (copy, prepare(db, copy))
            backlog, wanted = write(), contents(db)
            for name, (copy, run) in ready.items():
                started, changes = time.monotonic(), float(backlog.changes)
                with run():
                    if name == "Debezium":
                        started, changes = moment_of(copy, backlog.third), changes * 2 / 3
                    rates[name] = changes / (moment_of(copy, backlog.whole) - started)
                    wait_until(lambda: contents(copy) == wanted, f"the copy of {name} to be equal")  # noqa: B023
        return rates

    def large(self, rows: int) -> None:
        """One transaction of `rows`, which are then verified."""
        with self.source.create_database() as db, self.target.create_database(extension=False) as copy:
            db.sql(orders.TABLE)
            with self.new_relay(db, copy, "wal2cdc").loaded() as relay:
                assert relay.process
                db.sql(orders.INSERT, 1, rows)
                moment_of(copy, "SELECT max(id) > 0 FROM orders")
                peak = memory_mb(relay.process.pid)
                print(f"\npeak memory in one transaction of {rows} rows: {peak:.0f} MB (goal: 128)")
                relay.catch_up()
                started, before = time.monotonic(), loopback_bytes()
                subprocess.run(relay.arguments("verify"), check=True, stdout=subprocess.DEVNULL)
                seconds, moved = time.monotonic() - started, loopback_bytes() - before
                share = moved / db.value("SELECT pg_table_size('orders')")
                print(f"verify: {seconds:.0f} s, and {moved / 1e6:.1f} MB moved, {share:.2%} of the table (goal: 1%)")


def report(workload: str, rounds: list[dict[str, float]]) -> None:
    print(f"\n{workload} into PostgreSQL, median of {len(rounds)}")
    goals = {"subscription": WORKLOADS[workload][1], "Debezium": 5}
    for name in rounds[0]:
        line = f"{name:16}{statistics.median(rates[name] for rates in rounds):8.0f} changes/s"
        for rival in (rival for rival in goals if rival in rounds[0] and name not in goals):
            ratio = statistics.median(rates[name] / rates[rival] for rates in rounds)
            line += f"; {ratio:.2f} × {rival} (goal: {goals[rival]})"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the changes and the large transaction")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--part", nargs="+", choices=[*WORKLOADS, "large"], default=[*WORKLOADS, "large"])
    arguments = parser.parse_args()
    with (
        Installation() as installation,
        Cluster(installation, SETTINGS) as source,
        Cluster(installation, SETTINGS) as target,
        Broker(jvm=[]) as broker,
        tempfile.TemporaryDirectory() as folder,
    ):
        bench = Bench(source, target, broker, Path(folder))
        for part in arguments.part:
            if part == "large":
                bench.large(round(LARGE_ROWS * arguments.scale))
            else:
                report(part, [bench.rates(part, arguments.scale) for _ in range(arguments.rounds)])


if __name__ == "__main__":
    main()
