"""Finding the server: lists of hosts, poolers, and what is not PostgreSQL."""

import contextlib
import json
import select
import shutil
import socket
import socketserver
import subprocess
import threading
from collections.abc import Iterator

import psycopg2
import pytest

from harness import Cluster, Database, free_port, wait_until


@pytest.fixture(scope="module")
def pair(installation):
    """A database with one row on a primary, and a standby of it."""
    with Cluster(installation) as primary:
        db = primary.create_database()
        db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        with Cluster(installation, primary=primary) as standby:
            yield db, standby
        db.close()


@pytest.mark.parametrize(
    "wanted",
    [{"database.target_session_attrs": "read-write"}, {"driver.targetServerType": "preferPrimary"}],
)
def test_the_primary_is_found_behind_a_host_that_is_away_and_a_standby(pair, new_relay, tmp_path, wanted):
    db, standby = pair
    hosts = f"{tmp_path}, 127.0.0.1:{standby.port}, 127.0.0.1"
    done = new_relay(db, "stdout", wanted | {"database.hostname": hosts, "snapshot.mode": "initial_only"}).call("run")
    assert done.returncode == 0 and json.loads(done.stdout)["key"] == {"id": 1}, done.stderr


def test_a_server_of_the_wrong_kind_is_waited_out(pair, new_relay):
    db, standby = pair
    given = {"database.hostname": f"127.0.0.1:{standby.port}", "database.targetServerType": "primary"}
    relay = new_relay(db, "stdout", given).start()
    relay.until(lambda: relay.log().count("is a standby") > 1, "a second attempt")
    relay.stop()


def test_a_session_stays_on_its_server_when_an_earlier_host_comes_back(pair, new_relay):
    db, standby = pair
    standby.stop()
    hosts = f"127.0.0.1:{standby.port},127.0.0.1"
    relay = new_relay(db, "stdout", {"database.hostname": hosts, "snapshot.mode": "initial_only"})
    with db.cluster.database(db.name) as writer:
        # The new slot waits for this transaction, and the snapshot's connections are made after it.
        writer.sql("BEGIN; SELECT txid_current()")
        relay.start(stdout=subprocess.PIPE)
        relay.until(lambda: relay.slot("active"), "the slot to be under way")
        standby.start()
        writer.sql("COMMIT")
    assert json.loads(relay.process.stdout.readline())["key"] == {"id": 1}
    assert "retry_in_ms" not in relay.log().partition('"connected"')[0]
    relay.kill()
    wait_until(lambda: not relay.slot("active"), "the slot to be free")
    db.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = 'cdc'")


@pytest.mark.parametrize("sslmode", ["disable", "prefer"])
def test_another_kind_of_server_stops_the_relay(db, new_relay, sslmode):
    class Web(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            self.request.recv(1000)
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Web) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        given = {"database.hostname": f"127.0.0.1:{server.server_address[1]}", "database.sslmode": sslmode}
        refusal = new_relay(db, "stdout", given).refusal()
        server.shutdown()
    assert "is not PostgreSQL" in refusal


@contextlib.contextmanager
def pooler(db: Database, extra: str = "") -> Iterator[int]:
    """PgBouncer in transaction mode, which hands out the server connection that was used last. Gives its port."""
    cluster, port = db.cluster, free_port()
    folder = cluster.installation.new_directory()
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n{db.name} = host={cluster.host} port={cluster.port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir = {folder}\n"
        f"auth_type = any\npool_mode = transaction\n{extra}\n"
    )
    program = shutil.which("pgbouncer")
    assert program, "make setup-interop installs PgBouncer"
    with subprocess.Popen([program, "-q", folder / "pgbouncer.ini"], **cluster.installation.owner) as process:
        try:
            wait_until((folder / f".s.PGSQL.{port}").exists, "PgBouncer to listen")
            yield port
        finally:
            process.kill()


def pooled_timeout(db: Database, port: int) -> str:
    """Gives the statement timeout that the pooler's next client finds."""
    with contextlib.closing(psycopg2.connect(host="127.0.0.1", port=port, dbname=db.name, user="postgres")) as client:
        cursor = client.cursor()
        cursor.execute("SHOW statement_timeout")
        return str(cursor.fetchall()[0][0])


@contextlib.contextmanager
def passing_replication(server_port: int, pooler_port: int) -> Iterator[int]:
    """Sends replication connections past the pooler, as PgBouncer does from version 1.23. Gives its port."""

    class Router(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            startup = self.request.recv(65536)
            port = server_port if b"\0replication\0" in startup else pooler_port
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as onward:
                other, source, data = {self.request: onward, onward: self.request}, self.request, startup
                while data:
                    other[source].sendall(data)
                    source = select.select(list(other), [], [])[0][0]
                    data = source.recv(65536)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Router) as router:
        router.daemon_threads = True
        threading.Thread(target=router.serve_forever, args=[0.01], daemon=True).start()
        yield router.server_address[1]
        router.shutdown()


def test_a_first_load_through_a_pooler_leaves_no_setting_behind(db, new_relay):
    db.sql(f"CREATE TABLE t AS SELECT 1 AS id; ALTER DATABASE {db.name} SET statement_timeout = '1h'")
    with pooler(db) as pooled, passing_replication(db.cluster.port, pooled) as port:
        relay = new_relay(db, "file", {"database.hostname": f"127.0.0.1:{port}", "database.sslmode": "disable"})
        relay.start().catch_up()
        assert len(relay.file_records()) == 1
        assert pooled_timeout(db, pooled) == "1h"
        relay.stop()


@pytest.mark.parametrize("extra", ["", "ignore_startup_parameters = replication"])
def test_a_pooler_serves_or_is_refused_and_keeps_no_setting(db, new_relay, extra):
    db.sql(f"CREATE TABLE t AS SELECT 1 AS id; ALTER DATABASE {db.name} SET statement_timeout = '1h'")
    with pooler(db, extra) as port:
        given = {"database.hostname": f"127.0.0.1:{port}", "snapshot.mode": "initial_only"}
        done = new_relay(db, "stdout", given).call("run")
        lost = new_relay(db, "stdout", given | {"database.dbname": "absent"}).refusal()
        assert pooled_timeout(db, port) == "1h"
    version = subprocess.check_output(["pgbouncer", "--version"], text=True).split()[1]
    if tuple(map(int, version.split(".")[:2])) >= (1, 23):
        assert done.returncode == 0 and len(done.stdout.splitlines()) == 1, done.stderr
    else:
        assert done.returncode == 1 and "pooler" in done.stderr, done.stderr
    assert "config error" in lost or "no such database" in lost or "pooler" in lost
