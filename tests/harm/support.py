"""What the tests of the product's manners share."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from harness import Database, Session, wait_until
from history.logs import WORKER

DECODER = "wal2cdc decoder"


def processes(db: Database, kind: str) -> list[int]:
    return db.column("SELECT pid FROM pg_stat_activity WHERE backend_type = %s AND datname = %s", kind, db.name)


def worker_of(db: Database) -> int:
    return wait_until(lambda: processes(db, WORKER), "the log worker")[0]


@contextmanager
def in_background(session: Session, query: str) -> Iterator[Future[list[tuple[Any, ...]]]]:
    """Runs a statement beside the test, and cancels it if it is still running at the end."""
    connection = session.connection
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.sql, query)
        try:
            yield running
        finally:
            if not running.done():
                connection.cancel()


def wait_until_waiting_for(db: Database, pid: int, kind: str) -> None:
    """`kind` is a lock's type in pg_locks."""
    waits = "SELECT 1 FROM pg_locks WHERE pid = %s AND locktype = %s AND NOT granted"
    wait_until(lambda: db.sql(waits, pid, kind), f"backend {pid} to wait for a {kind} lock")


def locks_on(db: Database, table: str, pid: int) -> list[str]:
    """Those that it holds, and those that it queues for."""
    return db.column("SELECT mode FROM pg_locks WHERE relation = %s::regclass AND pid = %s", table, pid)


def next_xid(db: Session) -> int:
    return int(db.value("SELECT pg_snapshot_xmax(pg_current_snapshot())::text"))


def in_transactions(db: Session, count: int, statement: str) -> None:
    """Commits the statement so many times, with `i` counting from 0."""
    db.sql(f"DO $do$ BEGIN FOR i IN 0..{count - 1} LOOP {statement}; COMMIT; END LOOP; END $do$")
