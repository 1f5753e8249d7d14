"""The background worker."""

import os
import random
import signal
import threading
import time

import psycopg2
import pytest

from harness import Cluster, Session, wait_until
from history.logs import PRELOAD, WORKER, count, enable, entries, findings, refresh, slots


@pytest.fixture(scope="module")
def server(installation):
    """Has room for one log worker and its decoder."""
    with Cluster(installation, PRELOAD | {"max_worker_processes": 4}) as cluster:
        yield cluster
        cluster.assert_no_crash()


def logged_database(cluster):
    db = cluster.create_database()
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    enable(db)
    return db


@pytest.fixture
def db(server):
    database = logged_database(server)
    yield database
    database.close()
    with server.database() as admin:
        admin.sql(f"DROP DATABASE IF EXISTS {database.name}")


def workers(db):
    return db.column("SELECT pid FROM pg_stat_activity WHERE backend_type = %s AND datname = %s", WORKER, db.name)


def test_it_fills_and_expires_whatever_the_database_settings(db):
    for setting in ("default_transaction_read_only = on", "search_path = nowhere", "role = pg_monitor"):
        db.sql(f"ALTER DATABASE {db.name} SET {setting}")
    for pid in wait_until(lambda: workers(db), "a worker"):
        db.sql("SELECT pg_terminate_backend(%s)", pid)
    db.sql("INSERT INTO t VALUES (1)")
    wait_until(lambda: count(db) == 1, "the entry")
    assert findings(db, "refreshes") == []
    enable(db, ttl="10 ms")
    wait_until(lambda: count(db) == 0, "the entry to expire")
    db.sql("SELECT wal2cdc.disable_log('t')")
    wait_until(lambda: not workers(db), "the worker to end")


@pytest.mark.slow
def test_it_releases_the_wal_of_other_databases_and_then_writes_nothing(server, db):
    with server.database() as other:
        other.sql("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 5000000))")
    retained = "SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots WHERE database = current_database()"
    wait_until(lambda: db.value(retained) < 1000000, "the WAL to be released")

    def is_quiet():
        next_xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())"
        earlier = db.value(next_xid)
        time.sleep(2)
        return db.value(next_xid) == earlier

    wait_until(is_quiet, "the worker to stop writing")


@pytest.mark.slow
def test_it_serves_more_databases_than_there_are_workers_and_again_after_a_restart(new_cluster):
    cluster = new_cluster(PRELOAD | {"max_worker_processes": 4})
    databases = [logged_database(cluster) for _ in range(4)]
    for id in (1, 2):
        for db in databases:
            db.close()
            db.sql("INSERT INTO t VALUES (%s)", id)
        wait_until(lambda rows=id: all(count(db) == rows for db in databases), "every log")
        cluster.restart()


@pytest.mark.slow
def test_it_drops_the_slot_of_a_dropped_extension(db):
    db.sql("DROP EXTENSION wal2cdc")
    wait_until(lambda: not slots(db), "the slot to go")


def write(db, seed, stop):
    rng = random.Random(seed)
    statements = [
        "INSERT INTO t VALUES ({id}, {v}) ON CONFLICT (id) DO UPDATE SET v = {v}",
        "UPDATE t SET v = v + 1 WHERE id BETWEEN {id} AND {id} + 3",
        "UPDATE t SET id = {other} WHERE id = {id}",
        "DELETE FROM t WHERE id = {id}",
        "SAVEPOINT s; UPDATE t SET v = -1 WHERE id = {id}; ROLLBACK TO s",
    ]
    session = db.connect()
    while not stop.wait(0.002):
        chosen = rng.choices(statements, k=rng.randint(1, 3))
        body = [text.format(id=rng.randrange(60), other=rng.randrange(60), v=rng.randrange(10**6)) for text in chosen]
        mode = f"SET LOCAL synchronous_commit = {rng.choice(['on', 'off'])}; SET LOCAL lock_timeout = 50"
        try:
            session.sql("; ".join(["BEGIN", mode, *body, rng.choice(["COMMIT"] * 5 + ["ROLLBACK"])]))
        except psycopg2.Error:
            session.close()


def eventually(db, query):
    """Polls across a crash and its recovery."""

    def attempt():
        try:
            return db.column(query)
        except psycopg2.Error:
            Session.close(db)
            return None

    return wait_until(attempt, query)


@pytest.mark.parametrize(
    "faults",
    [
        pytest.param(["crash"], id="once"),
        pytest.param(["terminate", "kill", "refresh", "crash", "cancel"] * 2, id="often", marks=pytest.mark.slow),
    ],
)
def test_each_change_is_logged_once_through_kills_and_crashes(new_cluster, faults):
    cluster = new_cluster(PRELOAD)
    db = logged_database(cluster)
    stop = threading.Event()
    writers = [threading.Thread(target=write, args=(db, seed, stop)) for seed in range(3)]
    rng = random.Random(7)
    for writer in writers:
        writer.start()
    try:
        for fault in [*faults, "refresh"]:
            (logged,) = eventually(db, "SELECT count(*) FROM t_cdc_log")
            eventually(db, f"SELECT 1 FROM t_cdc_log HAVING count(*) > {logged}")
            time.sleep(rng.uniform(0, 0.5))
            (pid,) = eventually(db, f"SELECT pid FROM pg_stat_activity WHERE backend_type = '{WORKER}'")
            if fault == "crash":
                cluster.restart("immediate")
            elif fault == "refresh":
                refresh(db)
            elif fault == "kill":
                os.kill(pid, signal.SIGKILL)
            else:
                db.sql(f"SELECT pg_{fault}_backend(%s)", pid)
    finally:
        stop.set()
        for writer in writers:
            writer.join()

    refresh(db)
    rows = {}
    for op, key, old_key, before, after in entries(db, "op, key, old_key, before, after"):
        assert before == rows.pop((old_key or key)["id"], None)
        if op != "d":
            assert key["id"] not in rows
            rows[key["id"]] = after
    assert rows == dict(db.sql("SELECT id, to_jsonb(t) FROM t"))
    assert set(db.column("SELECT op FROM t_cdc_log")) == set("cud")
