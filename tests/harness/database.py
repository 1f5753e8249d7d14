"""SQL connections."""

import subprocess
from typing import TYPE_CHECKING, Any, Self

import psycopg2
import psycopg2.extensions
import psycopg2.extras

from .slot import Slot, parse_json
from .system import DEADLINE, wait_until

if TYPE_CHECKING:
    from .cluster import Cluster


class Session:
    """A connection in autocommit: write BEGIN and COMMIT as SQL. It reopens after close()."""

    def __init__(self, dsn: str) -> None:
        self.dsn = dsn
        self.notices: list[str] = []
        self._connection: psycopg2.extensions.connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def connection(self) -> psycopg2.extensions.connection:
        if self._connection is None or self._connection.closed:
            self._connection = psycopg2.connect(self.dsn, client_encoding="UTF8")
            self._connection.autocommit = True
            self._connection.notices = self.notices
            psycopg2.extras.register_default_json(self._connection, loads=parse_json)
            psycopg2.extras.register_default_jsonb(self._connection, loads=parse_json)
        return self._connection

    @property
    def pid(self) -> int:
        return self.connection.get_backend_pid()

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def quote(self, name: str) -> str:
        return psycopg2.extensions.quote_ident(name, self.connection)

    def sql(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Several statements in one call are one transaction. Returns the last one's rows."""
        with self.connection.cursor() as cursor:
            cursor.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description is not None else []

    def column(self, query: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self.sql(query, *parameters)]

    def value(self, query: str, *parameters: object) -> Any:
        (value,) = self.column(query, *parameters)
        return value


class Database(Session):
    """A superuser's session, which also makes slots and further sessions, and closes them."""

    def __init__(self, cluster: "Cluster", name: str) -> None:
        super().__init__(cluster.dsn(name))
        self.cluster = cluster
        self.name = name
        self.clients: list[Any] = []

    def connect(self, user: str = "postgres") -> Session:
        session = Session(self.cluster.dsn(self.name, user))
        self.clients.append(session)
        return session

    def create_slot(self, name: str = "cdc", *, plugin: str = "wal2cdc", two_phase: bool = False) -> Slot:
        self.sql("SELECT pg_create_logical_replication_slot(%s, %s, false, %s)", name, plugin, two_phase)
        return Slot(self, name)

    @property
    def environment(self) -> dict[str, str]:
        """Points psql, pg_dump and any other libpq client at this database."""
        cluster = self.cluster
        target = {"PGHOST": cluster.host, "PGPORT": str(cluster.port), "PGUSER": "postgres", "PGDATABASE": self.name}
        return cluster.installation.environment | target

    def run(self, *command: object, stdin: str | None = None, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs a client program, such as psql or pg_recvlogical."""
        done = subprocess.run(
            list(map(str, command)), input=stdin, env=self.environment, capture_output=True, text=True, timeout=DEADLINE
        )
        assert not (check and done.returncode), f"{command[0]} failed:\n{done.stderr}"
        return done

    def close(self) -> None:
        while self.clients:
            self.clients.pop().close()
        super().close()

    def drop(self) -> None:
        """Drops the database with its slots, whatever state a test left it in."""
        self.close()
        with self.cluster.database() as admin:
            prepared = admin.column("SELECT gid FROM pg_prepared_xacts WHERE database = %s", self.name)
            for gid in prepared:
                self.sql("ROLLBACK PREPARED %s", gid)
            self.close()
            disconnect = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
            wait_until(lambda: not admin.sql(disconnect, self.name), "the database's sessions to end")
            admin.sql(f"DROP DATABASE {admin.quote(self.name)} WITH (FORCE)")
