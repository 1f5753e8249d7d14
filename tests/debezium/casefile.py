"""Case files: SQL and options, each beside what Debezium emitted for them."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from pathlib import Path

from harness import Cluster, Database, Session

CASES = Path(__file__).with_name("cases")
# The recordings of Confluent's converter, and the cases that are only for it.
AVRO = Path(__file__).with_name("avro")
DATABASE = "cdc_case"
SLOT = "cdc_case"
TOPIC_PREFIX = "cdc"
CLOUD_EVENTS = "io.debezium.converters.CloudEventsConverter"


@dataclass(frozen=True)
class Statement:
    sql: str
    copy_data: str | None = None

    def run(self, session: Session) -> None:
        if self.copy_data is None:
            session.sql(self.sql)
        else:
            session.connection.cursor().copy_expert(self.sql, io.StringIO(self.copy_data))


@dataclass(frozen=True)
class Case:
    path: Path
    text: str
    options: dict[str, str]
    requires: list[str]
    setup: list[Statement]
    changes: list[Statement]

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def recording(self) -> Path:
        return self.path.with_suffix(".expected.jsonl")


def split_statements(script: str) -> list[Statement]:
    """A statement ends at a line that ends in `;` outside `$$`. COPY data follows as in psql."""
    statements: list[Statement] = []
    pending = ""
    lines = iter(script.split("\n"))
    for line in lines:
        if not pending and (not line.strip() or line.startswith("--")):
            continue
        pending += line + "\n"
        if line.rstrip().endswith(";") and pending.count("$$") % 2 == 0:
            data = None
            if re.match(r"COPY\b.*\bFROM STDIN\b", pending, re.DOTALL):
                data = "".join(row + "\n" for row in iter(lines.__next__, "\\."))
            statements.append(Statement(pending, data))
            pending = ""
    if pending:
        raise ValueError(f"statement without a closing semicolon: {pending!r}")
    return statements


def load_case(path: Path) -> Case:
    text = path.read_text(encoding="utf-8")
    setup, marker, changes = text.partition("\n-- capture\n")
    if not marker:
        raise ValueError(f"{path}: no '-- capture' line")
    options = dict(re.findall(r"^-- option: ([^=\n]+)=(.*)$", setup, re.MULTILINE))
    requires = re.findall(r"^-- requires: (\S+)$", setup, re.MULTILINE)
    return Case(path, text, options, requires, split_statements(setup), split_statements(changes))


def load_cases(paths: list[Path]) -> list[Case]:
    files = [file for path in paths for file in (sorted(path.glob("*.sql")) if path.is_dir() else [path])]
    return [load_case(file) for file in files]


def read_lines(path: Path) -> list[str]:
    """Split at line feeds only: str.splitlines would also split at U+2028 inside a value."""
    return [line for line in path.read_text(encoding="utf-8").split("\n") if line]


def flush_wal(cluster: Cluster) -> str:
    """Makes all WAL so far decodable. The commit is in another database, so no case sees it."""
    with cluster.database() as other:
        other.sql("SELECT pg_logical_emit_message(true, 'flush', '')")
        return str(other.value("SELECT pg_current_wal_flush_lsn()"))


def empty(database: Database) -> None:
    """Undoes a case, which is several times quicker than making a new database."""
    database.close()
    database.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = %s", DATABASE)
    database.sql("SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin")
    database.sql("DROP EXTENSION IF EXISTS wal2cdc CASCADE")
    for name in database.column("SELECT pubname FROM pg_publication"):
        database.sql(f"DROP PUBLICATION {database.quote(name)}")
    for name in database.column("SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'"):
        database.sql(f"DROP SCHEMA {database.quote(name)} CASCADE")
    database.sql("CREATE SCHEMA public")
