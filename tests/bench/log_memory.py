"""The peak private memory of a large refresh of a change log, and of another slot that reads past it."""

import argparse
import time

from bench.server import SETTINGS, Peak, add_earlier_commit, installations, peak_private_memory
from bench.workloads import SERIES, in_batches
from harness import Cluster, Installation
from history.logs import count, enable, refresh

# The number of rows, and a row's text. At 1.2 kB it is stored as it is.
WORKLOADS = {
    "narrow rows": (3_000_000, "'row ' || g"),
    "rows of 1.2 kB": (350_000, "left(repeat(md5(g::text), 38), 1200)"),
}
# The publication has neither the table nor its log, like that of a subscriber with other interests.
READ_PAST = """SELECT count(*) FROM pg_logical_slot_get_binary_changes(
    'other', NULL, NULL, 'proto_version', '1', 'publication_names', 'other') WHERE get_byte(data, 0) = ascii('I')"""


def report(name: str, work: str, peak: Peak, started: float) -> None:
    sizes = f"{peak.together_mb:7.1f} MB in all, {peak.largest_mb:7.1f} MB in one process"
    print(f"    {name:14} {work:14} {sizes} {time.perf_counter() - started:7.1f} s", flush=True)


def measure(name: str, installation: Installation, rows: float, text: str) -> None:
    with Cluster(installation, SETTINGS) as cluster, cluster.create_database() as db:
        db.sql("CREATE TABLE t (id int PRIMARY KEY, body text); CREATE TABLE other (id int PRIMARY KEY)")
        db.sql("CREATE PUBLICATION other FOR TABLE other")
        enable(db)
        db.create_slot("other", plugin="pgoutput")
        written = in_batches(db, rows, f"INSERT INTO t SELECT g, {text} {SERIES}")
        db.sql("CHECKPOINT")

        started = time.perf_counter()
        with db.connect() as session, peak_private_memory(cluster, session) as peak:
            refresh(session)
        report(name, "refresh_logs", peak, started)
        assert count(db) == written

        db.sql("SET synchronous_commit = on; INSERT INTO other VALUES (1)")
        started = time.perf_counter()
        with db.connect() as session, peak_private_memory(cluster, session) as peak:
            assert session.value(READ_PAST) == 1
        report(name, "pgoutput slot", peak, started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    add_earlier_commit(parser)
    arguments = parser.parse_args()
    with installations(arguments.earlier) as versions:
        print("peak private memory of the processes at work")
        for workload, (rows, text) in WORKLOADS.items():
            print(f"  {rows * arguments.scale:.0f} {workload}, in transactions of 100")
            for name, installation in versions.items():
                measure(name, installation, rows * arguments.scale, text)


if __name__ == "__main__":
    main()
