"""The source's tables: what they hold, and random writes that suit whatever shape they have."""

import random
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg2

from harness import Database, Session
from harness.system import DEADLINE

# A hidden column is known by its default, whatever its name has become.
SECRET = "s3cr3t"
MASKED, EXCLUDED = f"{SECRET}-masked", f"{SECRET}-excluded"
STARS = "***"
IDS = 400

TABLES = """
    SELECT c.oid::int, nspname, relname, c.oid::regclass::text
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND nspname ~ '^app' AND c.oid NOT IN (SELECT inhrelid FROM pg_inherits) ORDER BY 1"""
COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod), coalesce(pg_get_expr(adbin, adrelid), ''), attgenerated <> ''
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""


class Column(NamedTuple):
    name: str
    type: str
    default: str
    generated: bool

    @property
    def is_hidden(self) -> bool:
        return SECRET in self.default


def columns(session: Session, table: str) -> list[Column]:
    return [Column(*row) for row in session.sql(COLUMNS, table)]


def value(column: Column, dice: random.Random) -> str:
    number = dice.randrange(IDS)
    if column.is_hidden:
        return f"'{SECRET}-{number}'"
    if column.type.startswith("public.mood"):
        labels = f"enum_range(NULL::{column.type})"
        return f"({labels})[1 + mod({number}, cardinality({labels}))]"
    if column.type == "public.address":
        return f"""json_populate_record(NULL::public.address, '{{"zip": {number}}}')"""
    return str(number) if column.type.endswith(("int", "integer")) or "numeric" in column.type else f"'v{number}'"


def write(session: Session, table: str, dice: random.Random) -> str:
    """A statement for the table as the session sees it now."""
    writable = [column for column in columns(session, table) if not column.generated]
    start, column = dice.randrange(IDS), dice.choice(writable)
    rows = ", ".join(f"({', '.join(value(column, dice) for column in writable)})" for _ in range(4))
    insert = f"INSERT INTO {table} ({', '.join(c.name for c in writable)}) VALUES {rows} ON CONFLICT DO NOTHING"
    first = f"(SELECT min(id) FROM {table} WHERE id BETWEEN {start} AND {IDS})"
    others = f"id = {first}" if column.name == "id" else f"id BETWEEN {start} AND {start + 150}"
    update = f"UPDATE {table} SET {column.name} = {value(column, dice)} WHERE {others}"
    return dice.choice([insert, insert, update, update, f"DELETE FROM {table} WHERE id = {first}"])


def visible_rows(session: Session, table: str, listed: list[str] | None, condition: str | None) -> list[dict[str, Any]]:
    """What a copy should hold."""
    shown = [c for c in columns(session, table) if EXCLUDED not in c.default and (not listed or c.name in listed)]
    rows = session.column(f"SELECT to_jsonb(t) FROM {table} t WHERE {condition or 'true'}")
    return [{c.name: STARS if c.is_hidden else row[c.name] for c in shown} for row in rows]


@contextmanager
def writers(db: Database, seed: int) -> Iterator[None]:
    """They meet migrations as applications do: a statement that no longer suits its table fails."""
    writing, stopping = threading.Event(), threading.Event()

    def run(session: Session, dice: random.Random) -> None:
        session.sql("SET lock_timeout = '20ms'; SET search_path = ''")
        while not stopping.wait(0.004):
            try:
                table = dice.choice(session.sql(TABLES))[-1]
                session.sql(f"BEGIN; LOCK {table} IN ROW EXCLUSIVE MODE")
                for _ in range(2):
                    session.sql(write(session, table, dice))
                session.sql("COMMIT")
                writing.set()
            except psycopg2.Error:
                session.sql("ROLLBACK")
        session.close()

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(run, db.connect(), random.Random(f"{seed} {number}")) for number in range(2)]
        try:
            assert writing.wait(DEADLINE), "no writer has committed"
            yield
        finally:
            stopping.set()
            for writer in running:
                writer.result()
