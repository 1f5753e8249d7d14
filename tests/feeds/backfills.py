"""Backfills that stand still at a chosen point."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg2
import pytest

from feeds.support import terminate, wait_until_blocked
from harness import Database, Session

BACKFILL = "CALL wal2cdc.backfill('shop', chunk_rows => 7)"


@contextmanager
def held_up(db: Database, statement: str, call: str = BACKFILL) -> Iterator[tuple[Session, int]]:
    """A backfill that waits for the open transaction of a statement. Gives that session, and the backfill's pid.

    The backfill's notices are added to the database's.
    """
    holder, caller = db.connect(), db.connect()
    holder.sql(f"BEGIN; {statement}")
    pid = caller.pid
    with ThreadPoolExecutor() as pool:
        running = pool.submit(caller.sql, call)
        try:
            wait_until_blocked(db, pid)
            yield holder, pid
        finally:
            holder.close()
        try:
            running.result()
        finally:
            db.notices += caller.notices


def lock_row(table: str, key: int) -> str:
    return f"SELECT FROM {table} WHERE id >= {key} ORDER BY id LIMIT 1 FOR UPDATE"


def interrupt(db: Database, table: str, key: int, call: str = BACKFILL) -> None:
    """Ends a backfill's session just before that row."""
    with pytest.raises(psycopg2.OperationalError), held_up(db, lock_row(table, key), call) as (_, pid):
        terminate(db, pid)


def midway(db: Database, table: str, key: int, statements: str, call: str = BACKFILL) -> None:
    """Runs a backfill, and commits the statements just before it reaches that row."""
    with held_up(db, lock_row(table, key), call) as (holder, _):
        holder.sql(f"{statements}; COMMIT")
