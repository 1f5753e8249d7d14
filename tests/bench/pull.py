"""The rate at which `pull` takes a backlog, and the time of a `pull` that finds nothing."""

import argparse
import statistics
import time
from collections.abc import Mapping

from bench import orders
from bench.server import SETTINGS, THIS, Cost, add_earlier_commit, cost_of_work, installations, report_costs
from harness import Cluster, Database, Installation

# For each feed, the max_events of its calls.
FEEDS = {"in_one_call": None, "in_default_calls": 100_000, "in_small_calls": 1_000}
EMPTY_PULLS = 50


def pull(db: Database, feed: str, max_events: int | None) -> int:
    return db.value("SELECT count(data) FROM wal2cdc.pull(%s, %s)", feed, max_events)


def take_backlog(db: Database, feed: str, events: int) -> Cost:
    with cost_of_work(db.cluster) as cost:
        while events > 0:
            pulled = pull(db, feed, FEEDS[feed])
            assert pulled, f"{events} events did not come"
            events -= pulled
    return cost


def time_empty_pulls(db: Database, feed: str) -> list[float]:
    """In milliseconds, once the slot has released the backlog."""
    db.sql("CHECKPOINT")
    times = []
    for _ in range(3 + EMPTY_PULLS):
        clock = time.perf_counter()
        assert not pull(db, feed, 100_000)
        times.append((time.perf_counter() - clock) * 1000)
    return times[3:]


def measure(versions: Mapping[str, Installation], scale: float, rounds: int) -> None:
    costs: dict[str, dict[str, list[Cost]]] = {feed: {name: [] for name in versions} for feed in FEEDS}
    empty: dict[str, list[float]] = {name: [] for name in versions}
    for _ in range(rounds):
        for name, installation in versions.items():
            with Cluster(installation, SETTINGS) as cluster, cluster.create_database() as db:
                db.sql(orders.TABLE)
                for feed in FEEDS:
                    db.sql("""SELECT wal2cdc.create_feed(%s, '{"tombstones.on.delete": false}')""", feed)
                events = orders.write_changes(db, scale * 10 / 3)
                db.sql("CHECKPOINT")
                for feed in FEEDS:
                    costs[feed][name].append(take_backlog(db, feed, events))
                empty[name] += time_empty_pulls(db, feed)

    print(f"pull through a backlog of {events} changes to orders, median of {rounds}")
    for feed, max_events in FEEDS.items():
        print(f"  max_events => {max_events or 'NULL'}")
        report_costs(events, "events", costs[feed])
        if max_events:
            pairs = list(zip(costs[feed][THIS], costs["in_one_call"][THIS], strict=True))
            seconds = statistics.median(many.seconds / one.seconds for many, one in pairs)
            cpu = statistics.median(many.cpu_seconds / max(one.cpu_seconds, 0.01) for many, one in pairs)
            print(f"    {seconds:.2f} times the time of one call, and {cpu:.2f} times its CPU")
    print(f"a pull that finds nothing, {EMPTY_PULLS * rounds} calls")
    for name, times in empty.items():
        print(f"    {name:14} median {statistics.median(times):6.2f} ms, slowest {max(times):6.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the million changes")
    parser.add_argument("--rounds", type=int, default=5)
    add_earlier_commit(parser)
    arguments = parser.parse_args()
    with installations(arguments.earlier) as versions:
        measure(versions, arguments.scale, arguments.rounds)


if __name__ == "__main__":
    main()
