"""What the change-log tests share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg2
import pytest

from harness import Session

Rows = list[tuple[Any, ...]]

PRELOAD = {"shared_preload_libraries": "wal2cdc"}
WORKER = "wal2cdc log worker"


def refresh(db: Session) -> None:
    db.sql("CALL wal2cdc.refresh_logs()")


def enable(db: Session, table: str = "t", **settings: object) -> Any:
    arguments = "".join(f", {name} => %s" for name in settings)
    return db.value(f"SELECT wal2cdc.enable_log(%s{arguments})", table, *settings.values())


def entries(db: Session, columns: str = "op, before, after", log: str = "t_cdc_log") -> Rows:
    return db.sql(f"SELECT {columns} FROM {log} ORDER BY commit_lsn, ordinal")


def refreshed(db: Session, columns: str = "op, before, after", log: str = "t_cdc_log") -> Rows:
    refresh(db)
    return entries(db, columns, log)


def count(db: Session, log: str = "t_cdc_log") -> Any:
    return db.value(f"SELECT count(*) FROM {log}")


def now(db: Session) -> Any:
    return db.value("SELECT clock_timestamp()")


def _key(key: object) -> str:
    return json.dumps(key if isinstance(key, dict) else {"id": key}, ensure_ascii=False)


def row_at(db: Session, key: object, at: object) -> Any:
    return db.value("SELECT wal2cdc.row_at('t', %s, %s)", _key(key), at)


def history(db: Session, key: object, columns: str = "op, before, after") -> Rows:
    return db.sql(f"SELECT {columns} FROM wal2cdc.history('t', %s)", _key(key))


def spills(db: Session) -> list[str]:
    """What the log of t, or its backlog, holds of the word SECRET."""
    stored = "SELECT l::text FROM t_cdc_log l UNION ALL SELECT b::text FROM wal2cdc._log_backlog b"
    return [text for text in db.column(stored) if "SECRET" in text]


def slots(db: Session) -> list[str]:
    return db.column("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")


def findings(db: Session, containing: str) -> Rows:
    return db.sql("SELECT severity, object, fix FROM wal2cdc.check() WHERE strpos(problem, %s) > 0", containing)


def each(db: Session, *statements: str) -> None:
    """One transaction a statement."""
    for statement in statements:
        db.sql(statement)


@contextmanager
def fails(sqlstate: str, match: str | None = None) -> Iterator[None]:
    with pytest.raises(psycopg2.Error, match=match) as caught:
        yield
    assert caught.value.pgcode == sqlstate, caught.value
