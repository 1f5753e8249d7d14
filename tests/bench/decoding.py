"""The server CPU that output plugins spend on the same WAL, through SQL and through a walsender.

Contenders are shuffled in each round. A ratio is the median of the rounds' ratios.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from psycopg2.extensions import make_dsn

from bench.server import add_earlier_commit
from bench.workloads import OPTIONS, SCALING, WORKLOADS
from harness import Cluster, Database, Installation, cpu_seconds
from install import earlier

SETTINGS = {"shared_buffers": "512MB", "max_wal_size": "20GB", "work_mem": "4GB", "logical_decoding_work_mem": "1GB"}
BATCHED = {"batch.bytes": "65536"}


class Contender(NamedTuple):
    plugin: str
    options: Mapping[str, str]


CONTENDERS = {
    "wal2cdc": Contender("wal2cdc", {}),
    "batched": Contender("wal2cdc", BATCHED),
    "debezium": Contender("wal2cdc", {"defaults": "debezium"}),
    "schemas": Contender("wal2cdc", {"defaults": "debezium", "schemas.enable": "true"}),
    "other_shard": Contender("wal2cdc", {"shard": "1024/1024"}),
    "floor": Contender("wal2cdc", {"table.include.list": "no.table"}),
    "pgoutput": Contender("pgoutput", {"proto_version": "1", "publication_names": "everything"}),
    "wal2json": Contender("wal2json", {"format-version": "2"}),
    "test_decoding": Contender("test_decoding", {}),
    "decoderbufs": Contender("decoderbufs", {}),
}
FOR_SCALING = ("wal2cdc", "floor")
BASELINES = ("wal2json", "pgoutput", "earlier")
# The library of the commit that --from names, installed as a plugin of its own.
EARLIER = "wal2cdc_earlier"


class Sample(NamedTuple):
    cpu_seconds: float
    seconds: float


class Wal:
    """A workload's changes, with a slot for each plugin just before them."""

    def __init__(self, db: Database, workload: str, scale: float, plugins: set[str]) -> None:
        self.db = db
        write = WORKLOADS[workload](db, scale)
        db.sql("CREATE PUBLICATION everything FOR ALL TABLES")
        for plugin in plugins:
            db.create_slot(plugin, plugin=plugin)
        self.changes = write()
        db.sql("CHECKPOINT")
        self.end = db.value("SELECT pg_current_wal_flush_lsn()")

    def through_sql(self, contender: Contender) -> Sample:
        """Peeks in a fresh backend, which includes the copies and page faults of the result's store."""
        query = """SELECT count(*), sum(length(data))
            FROM pg_logical_slot_peek_binary_changes(%s, %s, NULL, VARIADIC %s::text[])"""
        with self.db.connect() as session:
            before, started = cpu_seconds(session.pid), time.monotonic()
            session.sql(
                query, contender.plugin, self.end, [word for pair in contender.options.items() for word in pair]
            )
            return Sample(cpu_seconds(session.pid) - before, time.monotonic() - started)

    @contextmanager
    def slot_copy(self, plugin: str) -> Iterator[str]:
        self.db.sql("SELECT pg_copy_logical_replication_slot(%s, 'copy')", plugin)
        try:
            yield "copy"
        finally:
            while self.db.value("SELECT active FROM pg_replication_slots WHERE slot_name = 'copy'"):
                time.sleep(0.01)
            self.db.sql("SELECT pg_drop_replication_slot('copy')")

    def over_tcp(self, contender: Contender) -> Sample:
        return self.streamed(contender, make_dsn(self.db.dsn, host="127.0.0.1"))

    def over_socket(self, contender: Contender) -> Sample:
        return self.streamed(contender, self.db.dsn)

    def streamed(self, contender: Contender, dsn: str) -> Sample:
        """Streams to pg_recvlogical. --endpos would end the walsender before its CPU could be read."""
        with self.slot_copy(contender.plugin) as slot:
            command = ["pg_recvlogical", "-d", dsn, "-S", slot, "--start", "--no-loop", "-F", "0", "-f", os.devnull]
            command += [f"--option={name}={value}" for name, value in contender.options.items()]
            started = time.monotonic()
            with subprocess.Popen(command, env=self.db.environment) as client:
                try:
                    while not (
                        done := self.db.column("SELECT pid FROM pg_stat_replication WHERE sent_lsn >= %s", self.end)
                    ):
                        if client.poll() is not None:
                            raise RuntimeError(f"pg_recvlogical failed for {contender}")
                        time.sleep(0.03)
                    return Sample(cpu_seconds(done[0]), time.monotonic() - started)
                finally:
                    client.kill()


MEASURES = {"sql": Wal.through_sql, "tcp": Wal.over_tcp, "socket": Wal.over_socket}


def summarize(samples: Mapping[str, list[Sample]], changes: int) -> dict[str, dict[str, float]]:
    summary = {}
    for name, runs in samples.items():
        costs = [run.cpu_seconds / changes * 1e6 for run in runs]
        summary[name] = {"median": statistics.median(costs), "min": min(costs), "max": max(costs)}
        for baseline in BASELINES:
            if baseline in samples:
                ratios = (run.cpu_seconds / base.cpu_seconds for run, base in zip(runs, samples[baseline], strict=True))
                summary[name][f"/{baseline}"] = statistics.median(ratios)
    return summary


def print_table(title: str, summary: Mapping[str, Mapping[str, float]]) -> None:
    print(f"\n{title}\n{'':14}" + "".join(f"{column:>11}" for column in next(iter(summary.values()))))
    for name, figures in summary.items():
        print(f"{name:14}" + "".join(f"{figure:11.2f}" for figure in figures.values()), flush=True)


def contenders_for(workload: str, wanted: list[str] | None) -> dict[str, Contender]:
    names = wanted or (FOR_SCALING if workload in SCALING else CONTENDERS)
    extra = OPTIONS.get(workload, {})
    return {
        name: Contender(plugin, {**options, **extra} if plugin == "wal2cdc" else options)
        for name in names
        for plugin, options in [CONTENDERS[name]]
    }


def install_earlier(installation: Installation, revision: str) -> dict[str, str]:
    """Returns the settings that let the server load it."""
    library = earlier.build(revision, optimised=True) / f"target/pg{installation.major}/wal2cdc.so"
    shutil.copy(library, installation.pkglibdir / f"{EARLIER}.so")
    plugins = {EARLIER, *(contender.plugin for contender in CONTENDERS.values())}
    return {"output_plugin_libraries": ", ".join(plugins)} if installation.limits_plugins else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, nargs="+", help="default: all")
    parser.add_argument("--contender", choices=CONTENDERS, nargs="+", help="default: all")
    parser.add_argument("--via", choices=MEASURES, nargs="+", help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
    parser.add_argument("--json", type=Path, help="writes the figures here, for chart.py")
    add_earlier_commit(parser)
    arguments = parser.parse_args()
    results = {}
    with Installation() as installation:
        settings = SETTINGS | (install_earlier(installation, arguments.earlier) if arguments.earlier else {})
        for workload in arguments.workload or WORKLOADS:
            contenders = contenders_for(workload, arguments.contender)
            if arguments.earlier:
                contenders["earlier"] = Contender(EARLIER, OPTIONS.get(workload, {}))
            with Cluster(installation, settings) as cluster, cluster.create_database(extension=False) as db:
                wal = Wal(db, workload, arguments.scale, {contender.plugin for contender in contenders.values()})
                for via in arguments.via or MEASURES:
                    samples: dict[str, list[Sample]] = {name: [] for name in contenders}
                    for _ in range(arguments.rounds):
                        for name in random.sample(list(contenders), len(contenders)):
                            samples[name].append(MEASURES[via](wal, contenders[name]))
                    results[f"{workload} {via}"] = summary = summarize(samples, wal.changes)
                    print_table(f"{workload} via {via}: {wal.changes} changes, server CPU in us a change", summary)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
