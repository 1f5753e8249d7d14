"""A change log against an audit trigger, the rate at which a log catches up, and the cost of expiry."""

import argparse
import os
import re
import statistics
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from bench import orders
from bench.server import (
    SETTINGS,
    THIS,
    Cost,
    add_earlier_commit,
    cost_of_work,
    installations,
    report_costs,
    server_cpu_seconds,
)
from bench.workloads import in_batches
from harness import Cluster, Database, Installation, wait_until
from history.logs import PRELOAD, WORKER, count, refresh

# The same columns, indexes and contents as the log.
AUDIT_TRIGGER = """
    CREATE TABLE audit (
        id bigint GENERATED ALWAYS AS IDENTITY, changed_at timestamptz NOT NULL, xid bigint NOT NULL, op text NOT NULL,
        key jsonb, before jsonb, after jsonb, context jsonb, PRIMARY KEY (changed_at, id));
    CREATE INDEX ON audit (key, id);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO audit (changed_at, xid, op, key, before, after, context)
        VALUES (clock_timestamp(), txid_current(), left(TG_OP, 1),
                jsonb_build_object('aid', coalesce(NEW.aid, OLD.aid)), to_jsonb(OLD), to_jsonb(NEW),
                current_setting('audit.context', true)::jsonb);
        RETURN NULL;
    END $$;
    CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON pgbench_accounts FOR EACH ROW EXECUTE FUNCTION audit()"""

# How each contender starts, and where its history goes.
CONTENDERS = {
    "no history": ("SELECT", None),
    "audit trigger": (AUDIT_TRIGGER, "audit"),
    "change log": ("SELECT wal2cdc.enable_log('pgbench_accounts')", "pgbench_accounts_cdc_log"),
}


@dataclass(frozen=True)
class Run:
    latency_ms: float
    cpu_microseconds: float


@contextmanager
def pgbench_on_one_core(db: Database) -> Iterator[None]:
    """And its backend. Waking an idle core for each statement would cost more than what is compared."""
    cores = os.sched_getaffinity(0)
    at_work = "SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench' AND query LIKE 'UPDATE%%'"

    # The postmaster stays free, since the log's decoders would inherit its core.
    def pin_backend() -> None:
        os.sched_setaffinity(wait_until(lambda: db.column(at_work))[0], {min(cores)})

    with ThreadPoolExecutor() as pool:
        pinning = pool.submit(pin_backend)
        os.sched_setaffinity(0, {min(cores)})
        try:
            yield
        finally:
            os.sched_setaffinity(0, cores)
        pinning.result()


def run_pgbench(cluster: Cluster, contender: str, transactions: int) -> Run:
    start, history = CONTENDERS[contender]
    db = cluster.create_database()
    db.run("pgbench", "-iq", "-s", 2)
    db.sql(start)
    db.sql("CHECKPOINT")
    if contender == "change log":
        wait_until(lambda: db.value("SELECT count(*) FROM pg_stat_activity WHERE backend_type = %s", WORKER))
    cpu = server_cpu_seconds(cluster)
    with pgbench_on_one_core(db):
        report = db.run("pgbench", "-n", "-M", "prepared", "-t", transactions).stdout
    # Polled slowly, since counting costs CPU too.
    while history and db.value(f"SELECT count(*) FROM {history}") < transactions:
        time.sleep(1)
    cpu = server_cpu_seconds(cluster) - cpu
    db.close()
    with cluster.database() as admin:
        admin.sql(f"DROP DATABASE {db.name}")
    latency = re.search(r"latency average = ([\d.]+)", report)
    assert latency
    return Run(float(latency[1]), cpu / transactions * 1e6)


def compare_with_trigger(installation: Installation, transactions: int, rounds: int) -> None:
    runs: dict[str, list[Run]] = {contender: [] for contender in CONTENDERS}
    with Cluster(installation, SETTINGS | PRELOAD) as cluster:
        for _ in range(rounds):
            for contender, results in runs.items():
                results.append(run_pgbench(cluster, contender, transactions))
    print(f"pgbench, one client, {transactions} transactions, median of {rounds}")
    print(f"  {'':14} {'latency, ms':>12} {'server CPU per transaction, µs':>32}")
    for contender, results in runs.items():
        latency = statistics.median(run.latency_ms for run in results)
        cpu = statistics.median(run.cpu_microseconds for run in results)
        print(f"  {contender:14} {latency:12.3f} {cpu:32.0f}")


def log_accounts(db: Database, changes: int) -> str:
    db.run("pgbench", "-iq", "-s", 1 + changes // 100_000)
    db.sql("SELECT wal2cdc.enable_log('pgbench_accounts')")
    update = "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid BETWEEN %s AND %s"
    in_batches(db, changes, update)
    return "pgbench_accounts"


def log_orders(db: Database, changes: int) -> str:
    db.sql(orders.TABLE)
    db.sql("SELECT wal2cdc.enable_log('orders')")
    orders.write_changes(db, changes / 300_000)
    return "orders"


def report_expiry(db: Database, rows: int) -> None:
    refresh(db)
    print(f"expiry in a log of {rows} rows: the time of a refresh that has nothing else to do")
    for expiring in (0, rows // 100, rows // 10):
        oldest = "SELECT ctid FROM orders_cdc_log ORDER BY committed_at LIMIT %s"
        db.sql(
            f"UPDATE orders_cdc_log SET committed_at = committed_at - interval '2 days' WHERE ctid IN ({oldest})",
            expiring,
        )
        db.sql("VACUUM orders_cdc_log")
        # The slot moves past that WAL while nothing expires.
        db.sql("SELECT wal2cdc.enable_log('orders', ttl => NULL)")
        for _ in range(3):
            db.sql("CHECKPOINT")
            refresh(db)
        db.sql("SELECT wal2cdc.enable_log('orders', ttl => '24 hours')")
        clock = time.perf_counter()
        refresh(db)
        print(f"  {expiring:8} rows expire {(time.perf_counter() - clock) * 1000:8.1f} ms")


def catch_up(versions: Mapping[str, Installation], changes: int, rounds: int) -> None:
    print(f"catching up on {changes} changes with CALL wal2cdc.refresh_logs(), default images, median of {rounds}")
    for write in (log_accounts, log_orders):
        costs: dict[str, list[Cost]] = {name: [] for name in versions}
        for _ in range(rounds):
            for name, installation in versions.items():
                with Cluster(installation, SETTINGS) as cluster, cluster.create_database() as db:
                    log = f"{write(db, changes)}_cdc_log"
                    db.sql("CHECKPOINT")
                    with cost_of_work(cluster) as cost:
                        refresh(db)
                    costs[name].append(cost)
                    rows = count(db, log)
        print(f"  {log}")
        report_costs(rows, "rows", costs)


def expire(installation: Installation, changes: int) -> None:
    with Cluster(installation, SETTINGS) as cluster, cluster.create_database() as db:
        log_orders(db, changes)
        report_expiry(db, changes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of transactions and rows")
    parser.add_argument("--rounds", type=int, default=5)
    add_earlier_commit(parser)
    arguments = parser.parse_args()
    with installations(arguments.earlier) as versions:
        compare_with_trigger(versions[THIS], int(30_000 * arguments.scale), arguments.rounds)
        catch_up(versions, int(300_000 * arguments.scale), arguments.rounds)
        expire(versions[THIS], int(300_000 * arguments.scale))


if __name__ == "__main__":
    main()
