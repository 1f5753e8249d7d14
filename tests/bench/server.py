"""What a whole server spends, with its background workers, and the versions of wal2cdc to measure."""

import argparse
import contextlib
import math
import os
import statistics
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, Cluster, Installation, Session, memory_mb
from install import earlier

SETTINGS = {"shared_buffers": "512MB", "max_wal_size": "8GB", "synchronous_commit": "off"}
THIS = "this checkout"


def _processes(cluster: Cluster) -> dict[int, list[str]]:
    """The postmaster and its children, each with the fields of /proc/PID/stat that follow its name."""
    assert cluster.process
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            pid, fields = int(path.parent.name), path.read_text().rsplit(")", 1)[1].split()
            if cluster.process.pid in (pid, int(fields[1])):
                found[pid] = fields
    return found


def server_cpu_seconds(cluster: Cluster) -> float:
    """Of the postmaster, its children, and the children that have ended."""
    while True:
        # A child that ends during the count may be counted twice, or not at all.
        before, processes = _processes(cluster), _processes(cluster)
        if before.keys() == processes.keys() == _processes(cluster).keys():
            return sum(int(ticks) for fields in processes.values() for ticks in fields[11:15]) / os.sysconf(
                "SC_CLK_TCK"
            )


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0


@contextlib.contextmanager
def cost_of_work(cluster: Cluster) -> Iterator[Cost]:
    """Filled in when the block ends."""
    cost, cpu, clock = Cost(), server_cpu_seconds(cluster), time.perf_counter()
    yield cost
    cost.seconds = time.perf_counter() - clock
    cost.cpu_seconds = server_cpu_seconds(cluster) - cpu


@dataclass
class Peak:
    together_mb: float = 0
    largest_mb: float = 0


@contextlib.contextmanager
def peak_private_memory(cluster: Cluster, session: Session) -> Iterator[Peak]:
    """Of the session's backend and every process that starts during the block, sampled every 10 ms."""
    backend, peak, finished = session.pid, Peak(), threading.Event()
    uninvolved = _processes(cluster).keys() - {backend}

    def sample() -> None:
        sizes = [0.0]
        for pid in _processes(cluster).keys() - uninvolved:
            with contextlib.suppress(OSError, AssertionError):
                sizes.append(memory_mb(pid, "RssAnon"))
        peak.together_mb, peak.largest_mb = max(peak.together_mb, sum(sizes)), max(peak.largest_mb, *sizes)

    def watch() -> None:
        while not finished.wait(0.01):
            sample()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        finished.set()
        watcher.join()
    sample()


def add_earlier_commit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--from", dest="earlier", metavar="COMMIT", help="an earlier commit to measure as well")


@contextlib.contextmanager
def installations(revision: str | None) -> Iterator[dict[str, Installation]]:
    """By name, this checkout's first."""
    checkouts = {THIS: ROOT} | ({revision: earlier.build(revision, optimised=True)} if revision else {})
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(Installation(checkout)) for name, checkout in checkouts.items()}


def report_costs(rows: int, unit: str, costs: Mapping[str, list[Cost]]) -> None:
    """Each version's medians. A ratio is the median of those of the rounds, in which the versions took turns."""
    for name, rounds in costs.items():
        rate = rows / statistics.median(cost.seconds for cost in rounds)
        cpu = statistics.median(cost.cpu_seconds for cost in rounds) / rows * 1e6
        line = f"    {name:14} {rate:9.0f} {unit}/s {cpu:6.1f} µs of server CPU each"
        if name != THIS:
            pairs = list(zip(costs[THIS], rounds, strict=True))
            time_ratio = statistics.median(ours.seconds / theirs.seconds for ours, theirs in pairs)
            # CPU time comes in ticks, of which a tiny run may have none.
            cpu_ratio = statistics.median(ours.cpu_seconds / (theirs.cpu_seconds or math.nan) for ours, theirs in pairs)
            line += f"; {THIS} takes {time_ratio:.2f} of its time and {cpu_ratio:.2f} of its CPU"
        print(line, flush=True)
