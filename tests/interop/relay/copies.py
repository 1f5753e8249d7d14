"""A relay into a PostgreSQL copy, and a comparison that does not use `verify`."""

import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from harness import Database, Session
from harness.system import DEADLINE
from interop.relay.process import Relay

PLUGINS = ["wal2cdc", "pgoutput"]
COLUMNS = """SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
             WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attname"""
REPAIR_NOTICE = "is to be compared and repaired"


def copy_settings(copy: Database) -> dict[str, object]:
    place = {"hostname": copy.cluster.host, "port": copy.cluster.port, "user": "postgres", "dbname": copy.name}
    return {"sink.type": "postgres"} | {f"sink.postgres.{name}": value for name, value in place.items()}


def rows(session: Session, table: str, names: list[str]) -> Counter[str]:
    listed = ", ".join(map(session.quote, names))
    return Counter(session.column(f"SELECT ROW({listed})::text FROM {table}"))


@contextmanager
def looping(*jobs: Callable[[], object], pause: float) -> Iterator[None]:
    """Runs each job again and again in a thread. The block fails if a job has."""
    stopping = threading.Event()

    def run(job: Callable[[], object]) -> None:
        while not stopping.wait(pause):
            job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(run, job) for job in jobs]
        try:
            yield
        finally:
            stopping.set()
            for job in running:
                job.result()


class CopyRelay(Relay):
    def __init__(self, db: Database, copy: Database, folder: Path, settings: Mapping[str, object]) -> None:
        super().__init__(db, folder, copy_settings(copy) | {"sink.commit.interval.ms": 20} | dict(settings))
        self.copy = copy

    def loaded(self) -> "CopyRelay":
        """Starts it, and waits for the first load."""
        self.start()
        self.until(lambda: "snapshot finished" in self.log(), "the first load")
        return self

    def difference(self, table: str) -> tuple[Counter[str], Counter[str]] | str | None:
        """The rows that only the source has and those that only the copy has, in the source's columns."""
        columns = self.db.sql(COLUMNS, table)
        if not self.copy.value("SELECT to_regclass(%s)", table):
            return "the table is missing"
        if missing := set(columns) - set(self.copy.sql(COLUMNS, table)):
            return f"{missing} are missing"
        wanted, found = (rows(side, table, [name for name, _ in columns]) for side in (self.db, self.copy))
        return (wanted - found, found - wanted) if wanted != found else None

    def assert_equal(self, *tables: str) -> None:
        self.catch_up()
        assert {table: self.difference(table) for table in tables} == dict.fromkeys(tables), self.log()

    def becomes_equal(self, *tables: str) -> None:
        """Under pgoutput a new table is published a moment after its first rows."""
        self.until(lambda: not any(map(self.difference, tables)), f"{tables} to be equal")

    def repairs(self) -> int:
        """How often the stream has needed a comparison of a table."""
        return self.log().count(REPAIR_NOTICE)

    def command(self, name: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [*self.arguments(name), *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=self.environment, timeout=DEADLINE)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """The block's changes are a backlog, which is read under the catalog that it leaves."""
        self.stop()
        yield
        self.start()
