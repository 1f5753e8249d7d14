"""Logging in, and living with a server that restarts, times out and shuts down."""

import json
import re
import shutil
import subprocess
import urllib.request
from urllib.parse import quote

import pytest

from harness import Cluster, free_port, memory_mb, parse_lsn, wait_until
from interop.relay.certificates import revocation_list, self_signed

RULES = """
local all postgres trust
hostssl all by_certificate 127.0.0.1/32 cert
hostssl all by_tls 127.0.0.1/32 scram-sha-256
hostnossl all by_md5 127.0.0.1/32 md5
host all by_clear_text 127.0.0.1/32 password
host all by_scram 127.0.0.1/32 scram-sha-256
host all by_token 127.0.0.1/32 scram-sha-256
"""
PASSWORD = "pä ss'w0rd"


@pytest.fixture(scope="module")
def tls(installation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    server, client = self_signed(folder, "server"), self_signed(folder, "by_certificate")
    with Cluster(installation, {"log_statement": "all", "log_replication_commands": "on"}) as cluster:
        db = cluster.create_database()
        for user in re.findall(r"by_\w+", RULES):
            db.sql("SET password_encryption = %s", "md5" if user == "by_md5" else "scram-sha-256")
            db.sql("SET log_statement = none")
            db.sql(f"CREATE ROLE {user} LOGIN REPLICATION PASSWORD %s", PASSWORD)
        db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); GRANT SELECT ON t TO PUBLIC")
        db.close()
        owner = cluster.data.stat()
        for source, name in [(server.path, "server.crt"), (server.key, "server.key"), (client.path, "ca.crt")]:
            shutil.chown(shutil.copy(source, cluster.data / name), owner.st_uid, owner.st_gid)
        (cluster.data / "pg_hba.conf").write_text(RULES)
        cluster.configure({"ssl": "on", "ssl_ca_file": "ca.crt"})
        cluster.restart()
        files = {"server": server.path, "client": client.path, "key": client.key}
        files["stranger"], files["stranger's key"] = self_signed(folder, "stranger")
        files |= {"no revocation": revocation_list(server), "revocation": revocation_list(server, server)}
        files["passwords"] = folder / "passwords"
        files["passwords"].write_text(f"# ours\nother:*:*:*:wrong\n127.0.0.1:{cluster.port}:{db.name}:*:{PASSWORD}\n")
        files["passwords"].chmod(0o600)
        files["open passwords"] = shutil.copyfile(files["passwords"], folder / "open passwords")
        files["open key"] = shutil.copyfile(client.key, folder / "open key")
        for name in ("open passwords", "open key"):
            files[name].chmod(0o644)
        files["services"] = folder / "services"
        files["services"].write_text("[strict]\nsslmode=verify-full\n")
        yield db, {name: str(path) for name, path in files.items()}


def log_in(new_relay, tls, user, settings):
    db, files = tls
    given = {"hostname": "127.0.0.1", "user": user, "password": "${env:SECRET}"} | settings
    named = {f"database.{name}": files.get(value, value) for name, value in given.items()}
    relay = new_relay(db, "stdout", named | {"snapshot.mode": "initial_only"})
    relay.environment["SECRET"] = PASSWORD
    done = relay.call("run")
    assert "w0rd" not in done.stderr + db.cluster.log()
    return done


@pytest.mark.parametrize(
    ("user", "settings"),
    [
        ("by_scram", {"sslmode": "disable"}),
        ("by_clear_text", {}),
        ("by_md5", {"sslmode": "prefer"}),
        ("by_tls", {"sslmode": "allow"}),
        ("by_tls", {"sslmode": "require"}),
        ("by_tls", {"sslmode": "verify-ca", "sslrootcert": "server", "hostname": "localhost"}),
        ("by_certificate", {"sslmode": "verify-full", "sslrootcert": "server", "sslcert": "client", "sslkey": "key"}),
    ],
)
def test_an_ordinary_replication_role_logs_in(new_relay, tls, user, settings):
    done = log_in(new_relay, tls, user, settings)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["key"] == {"id": 1}


@pytest.mark.parametrize(
    ("user", "settings", "cause"),
    [
        ("by_scram", {"password": "wrong"}, "password authentication failed"),
        ("by_scram", {"password": ""}, "database.password"),
        ("by_tls", {"sslmode": "disable"}, "pg_hba.conf"),
        ("by_tls", {"sslmode": "verify-full"}, "not trusted"),
        ("by_tls", {"sslmode": "verify-ca", "sslrootcert": "client"}, "not trusted"),
        ("by_tls", {"sslmode": "verify-full", "sslrootcert": "server", "hostname": "localhost"}, "mismatch"),
    ],
)
def test_a_failed_login_stops_the_relay(new_relay, tls, user, settings, cause):
    done = log_in(new_relay, tls, user, settings)
    assert done.returncode == 1 and cause in done.stderr, done.stderr


ROOTS, CRL = ".postgresql/root.crt", ".postgresql/root.crl"
CERTIFICATE, KEY = ".postgresql/postgresql.crt", ".postgresql/postgresql.key"


@pytest.mark.parametrize(
    ("user", "surroundings", "cause"),
    [
        ("by_tls", {"PGSSLMODE": "verify-full"}, "root.crt does not exist"),
        ("by_tls", {"PGSSLMODE": "verify-full", ROOTS: "server"}, None),
        ("by_tls", {"PGSSLMODE": "require", ROOTS: "stranger"}, "not trusted"),
        ("by_tls", {ROOTS: "stranger"}, "not trusted"),
        ("by_scram", {ROOTS: "stranger"}, None),
        ("by_tls", {"PGSSLMODE": "require", "PGSSLROOTCERT": "absent"}, None),
        ("by_tls", {"PGSSLMODE": "verify-ca", ROOTS: "server", CRL: "no revocation"}, None),
        ("by_tls", {"PGSSLMODE": "verify-ca", ROOTS: "server", CRL: "revocation"}, "revoked"),
        ("by_tls", {"PGSSLMODE": "require", "PGSSLROOTCERT": "server", "PGSSLCRL": "revocation"}, "revoked"),
        ("by_tls", {"PGSERVICE": "strict", "PGSERVICEFILE": "services", ROOTS: "stranger"}, "not trusted"),
        ("by_tls", {"PGSERVICE": "absent", "PGSERVICEFILE": "services"}, "absent"),
        ("by_md5", {"PGREQUIRESSL": "1"}, "pg_hba.conf"),
        ("by_tls", {"PGSSLMODE": "require", "PGSSLMINPROTOCOLVERSION": "TLSv1.3"}, None),
        ("by_tls", {"PGGSSENCMODE": "require"}, "GSSAPI"),
        ("by_certificate", {CERTIFICATE: "client", KEY: "key"}, None),
        ("by_certificate", {CERTIFICATE: "client", KEY: "open key"}, "group or world access"),
        ("by_certificate", {"PGSSLMODE": "require", CERTIFICATE: "stranger", KEY: "stranger's key"}, "TLS handshake"),
        ("by_tls", {"PGCHANNELBINDING": "require"}, None),
        ("by_scram", {"PGCHANNELBINDING": "require", "PGSSLMODE": "disable"}, "channel binding is required"),
        ("by_clear_text", {"PGCHANNELBINDING": "require"}, "channel binding is required"),
        ("by_certificate", {"PGCHANNELBINDING": "require", CERTIFICATE: "client", KEY: "key"}, "channel binding"),
        ("by_scram", {"PGPASSWORD": "", ".pgpass": "passwords"}, None),
        ("by_scram", {"PGPASSWORD": "", "PGPASSFILE": "passwords"}, None),
        ("by_scram", {"PGPASSWORD": "", "PGPASSFILE": "open passwords"}, "chmod 600"),
        ("by_scram", {"PGOPTIONS": "-c no_such_setting=1"}, "no_such_setting"),
    ],
)
def test_the_relay_connects_where_psql_does(new_relay, tls, user, surroundings, cause):
    db, files = tls
    given = {"database.hostname": "127.0.0.1", "database.user": user, "snapshot.mode": "initial_only"}
    relay = new_relay(db, "stdout", given)
    (relay.folder / ".postgresql").mkdir()
    for name, value in ({"PGPASSWORD": PASSWORD} | surroundings).items():
        if name.startswith("."):
            shutil.copy(files[value], relay.folder / name)
        else:
            relay.environment[name] = files.get(value, value)
    # Older versions of libpq take the home folder from the account, and not from HOME.
    defaults = {"PGSSLROOTCERT": ROOTS, "PGSSLCRL": CRL, "PGSSLCERT": CERTIFICATE, "PGSSLKEY": KEY}
    in_home = {name: str(relay.folder / path) for name, path in (defaults | {"PGPASSFILE": ".pgpass"}).items()}
    psql = [db.cluster.installation.bindir / "psql", "-Xwc", "", "-h", "127.0.0.1", "-p", str(db.cluster.port)]

    theirs = subprocess.run([*psql, db.name, user], env=in_home | relay.environment, capture_output=True)
    ours = relay.call("run")

    assert (theirs.returncode == 0, ours.returncode == 0) == (not cause, not cause), (theirs.stderr, ours.stderr)
    assert (cause or "") in ours.stderr and "w0rd" not in ours.stderr


@pytest.mark.parametrize(
    ("user", "settings", "cause"),
    [
        ("by_clear_text", {"channelBinding": "require"}, "channel binding is required"),
        ("by_clear_text", {"require_auth": "!password"}, "require_auth"),
        ("by_scram", {"require_auth": "scram-sha-256"}, None),
        ("by_tls", {"sslrootcert": "system"}, "not trusted"),
        ("by_tls", {"sslrootcert": "system", "sslmode": "require"}, "verify-full"),
        ("by_tls", {"sslmode": "require", "ssl_max_protocol_version": "TLSv1.1"}, "TLS"),
        ("by_certificate", {"sslcert": "client", "sslkey": "open key"}, None),
    ],
)
def test_the_settings_make_the_same_demands(new_relay, tls, user, settings, cause):
    done = log_in(new_relay, tls, user, settings)
    assert (done.returncode == 0) == (not cause) and (cause or "") in done.stderr, done.stderr


def test_a_uri_logs_in_with_the_roots_of_the_system(new_relay, tls):
    db, files = tls
    uri = f"postgresql://by_tls:{quote(PASSWORD)}@127.0.0.1:{db.cluster.port}/{db.name}?sslrootcert=system"
    unset = dict.fromkeys(["database.port", "database.user", "database.dbname"])
    relay = new_relay(db, "stdout", unset | {"database.hostname": uri, "snapshot.mode": "initial_only"})
    relay.environment["SSL_CERT_FILE"] = files["server"]
    done = relay.call("run")
    assert done.returncode == 0 and json.loads(done.stdout)["key"] == {"id": 1}, done.stderr


@pytest.mark.parametrize("form", ["reference", "password file"])
def test_a_password_in_a_file_is_read_again_and_may_lag_behind_the_server(new_relay, tls, form):
    db, _ = tls
    relay = new_relay(db, "file", {"database.hostname": "127.0.0.1", "database.user": "by_token"})
    secret, start = relay.folder / ".pgpass", "" if form == "reference" else "*:*:*:*:"
    relay.settings["database.password"] = f"${{file:{secret}}}" if form == "reference" else None
    secret.touch(0o600)
    secret.write_text(f"{start}first\n")
    db.sql("ALTER ROLE by_token PASSWORD 'first'")
    relay.start().catch_up()

    db.sql("ALTER ROLE by_token PASSWORD 'second'")
    db.sql("SELECT pg_terminate_backend(%s)", relay.slot("active_pid"))
    relay.until(lambda: "password authentication failed" in relay.log(), "a refusal")
    secret.write_text(f"{start}second\n")

    relay.catch_up()
    relay.stop()
    wait_until(lambda: not relay.slot("active"), "the slot to be free")
    db.sql("SELECT pg_drop_replication_slot('cdc')")


def test_require_does_not_settle_for_less(db, new_relay):
    relay = new_relay(db, "stdout", {"database.hostname": "127.0.0.1", "database.sslmode": "require"})
    assert "does not offer TLS" in relay.refusal()


def test_back_pressure_keeps_the_connection_and_does_not_hold_up_a_shutdown(new_cluster, new_relay):
    cluster = new_cluster({"wal_sender_timeout": "3s"})
    db = cluster.create_database()
    db.sql("CREATE TABLE t (id int PRIMARY KEY, filler text)")
    port = free_port()
    relay = new_relay(db, "stdout", {"metrics.port": port}).start(stdout=subprocess.PIPE)
    relay.catch_up()
    sender, before = relay.slot("active_pid"), relay.slot("confirmed_flush_lsn")
    db.sql("INSERT INTO t SELECT g, repeat('x', 1500) FROM generate_series(1, 50000) g")
    end = parse_lsn(db.value("SELECT pg_current_wal_lsn()"))

    def metric(name):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            return float(re.search(rf"^wal2cdc_relay_{name} (.*)", response.read().decode(), re.MULTILINE)[1])

    relay.until(lambda: metric("lag_seconds") > 4.5, "the sink to stall for longer than the timeout")
    assert relay.slot("active_pid") == sender
    assert parse_lsn(before) <= parse_lsn(relay.slot("confirmed_flush_lsn")) < end
    assert metric("lag_bytes") > 0
    assert memory_mb(relay.process.pid) < 64

    db.close()
    cluster.restart("fast")
    ids = set()
    while len(ids) < 50000:
        ids.add(json.loads(relay.process.stdout.readline())["key"]["id"])
    relay.until(lambda: metric("lag_bytes") == 0 == metric("lag_seconds"), "the lag to go")
    assert metric("records_total") == 50000 and metric("reconnects_total") >= 1


def test_an_idle_relay_releases_wal_and_lets_the_server_stop(new_cluster, new_relay):
    cluster = new_cluster()
    db, other = cluster.create_database(), cluster.create_database()
    relay = new_relay(db, "file").start().connected()
    other.sql("CREATE TABLE t AS SELECT generate_series(1, 10000)")
    end = parse_lsn(other.value("SELECT pg_current_wal_lsn()"))
    relay.until(lambda: parse_lsn(relay.slot("confirmed_flush_lsn")) >= end, "the slot to follow")
    cluster.stop("fast")
    relay.until(lambda: "retry_in_ms" in relay.log(), "a retry")
    relay.stop()
    assert relay.file_records() == []
    assert all({"timestamp", "level", "message"} <= json.loads(line).keys() for line in relay.log().splitlines())


def test_a_lost_slot_stops_the_relay(new_cluster, new_relay):
    db = new_cluster({"max_slot_wal_keep_size": 0}).create_database()
    relay = new_relay(db, "file")
    relay.start().connected().stop()
    for _ in range(2):
        db.sql("SELECT pg_logical_emit_message(true, 'x', ''), pg_switch_wal()")
        db.sql("CHECKPOINT")
    assert "is lost" in relay.refusal()


def test_a_server_restored_to_an_earlier_time_stops_the_relay(new_cluster, new_relay):
    cluster = new_cluster()
    db = cluster.create_database()
    db.create_slot()
    db.close()
    cluster.stop()
    cluster.installation.run_as_owner(["cp", "-a", cluster.data, cluster.directory / "backup"])
    cluster.start()
    db.sql("CREATE TABLE t AS SELECT generate_series(1, 5000)")
    relay = new_relay(db, "file", {"snapshot.mode": "no_data"})
    relay.start().catch_up()
    relay.stop()
    db.close()
    cluster.stop()
    shutil.rmtree(cluster.data)
    (cluster.directory / "backup").rename(cluster.data)
    cluster.start()
    assert "restored" in relay.refusal()


def test_the_relay_follows_a_promotion_that_lost_nothing(new_cluster, new_relay):
    cluster = new_cluster()
    db = cluster.create_database()
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    relay = new_relay(db, "file")
    relay.start().catch_up()
    relay.stop()
    db.close()
    cluster.installation.run_as_owner(["touch", cluster.data / "standby.signal"])
    cluster.restart()
    assert db.value("SELECT pg_promote()")
    db.sql("INSERT INTO t VALUES (2)")
    relay.start().catch_up()
    assert [record["key"]["id"] for record in relay.file_records()] == [1, 2]
