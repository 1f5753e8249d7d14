"""decoding.plugin, and what check finds on a server without the extension."""

import json
import re

import pytest

from harness import Cluster
from harness.managed import ROLE, create_managed_database

AS_OWNER = {"database.user": ROLE}
DOCUMENT = {
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "plugin.name": "pgoutput",
    "schemas.enable": False,
}


def rows(relay):
    return [record["value"]["after"] for record in relay.file_records()]


def test_a_new_slot_is_ours_where_the_server_loads_the_plugin(db, new_relay):
    db.sql("CREATE ROLE cdc LOGIN REPLICATION; CREATE TABLE t (id int PRIMARY KEY)")
    relay = new_relay(db, "file", {"database.user": "cdc", "snapshot.mode": "no_data"})
    # A slot cannot be made until this ends, and the choice does not wait for that.
    with db.connect() as writer:
        writer.sql("BEGIN; INSERT INTO t VALUES (1)")
        done = relay.call("check")
        assert done.returncode == 0 and "chose wal2cdc" in done.stderr, done
        assert db.sql("SELECT slot_name FROM pg_replication_slots") == []
    assert relay.start().connected().slot("plugin") == "wal2cdc"
    assert db.sql("SELECT 1 FROM pg_publication") == []


def test_a_new_slot_is_pgoutputs_elsewhere(managed_db, new_relay):
    managed_db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    relay = new_relay(managed_db, "file", AS_OWNER)
    done = relay.call("check")
    assert done.returncode == 0 and "chose pgoutput" in done.stderr, done
    assert managed_db.sql("SELECT 1 FROM pg_publication UNION ALL SELECT 1 FROM pg_replication_slots") == []

    relay.start().catch_up()
    managed_db.sql("INSERT INTO t VALUES (2)")
    relay.catch_up()
    assert (relay.slot("plugin"), rows(relay)) == ("pgoutput", [{"id": 1}, {"id": 2}])


def test_a_plugin_that_is_asked_for_and_not_loaded_fails_the_check(managed_db, new_relay):
    relay = new_relay(managed_db, "file", AS_OWNER | {"decoding.plugin": "wal2cdc", "snapshot.mode": "no_data"})
    done = relay.call("check")
    assert done.returncode == 1 and "will not load wal2cdc" in done.stdout, done
    assert "wal2cdc" in relay.refusal()
    assert relay.slot("slot_name") is None


def test_the_steps_for_a_third_plugins_slot_leave_no_gap(managed_db, new_relay):
    db = managed_db
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    db.create_slot(plugin="test_decoding")
    relay = new_relay(db, "file", AS_OWNER)
    error = json.loads(relay.refusal().splitlines()[-1])
    assert "test_decoding" in error["message"]
    steps = re.split(r"\(\d\) ", error["hint"])

    db.sql("INSERT INTO t VALUES (1)")
    db.sql(steps[1])
    db.sql("SELECT pg_logical_slot_get_changes('cdc', NULL, NULL)")
    db.sql("INSERT INTO t VALUES (2)")
    db.sql(steps[3])
    relay.settings |= {"slot.name": "cdc_pgoutput", "snapshot.mode": "no_data"}
    relay.start().catch_up()
    assert rows(relay) == [{"id": 2}]


@pytest.mark.majors(15)
@pytest.mark.parametrize("plugin", ["wal2cdc", "pgoutput"])
@pytest.mark.parametrize("is_published", [True, False], ids=["exists", "missing"])
def test_a_debezium_document_means_its_default_publication(db, new_relay, plugin, is_published):
    def insert(key):
        db.sql("INSERT INTO orders VALUES (%s, 5, 'secret'); INSERT INTO users VALUES (%s)", key, key)

    db.sql("CREATE TABLE orders (id int PRIMARY KEY, total int, card text); CREATE TABLE users (id int PRIMARY KEY)")
    if is_published:
        db.sql("CREATE PUBLICATION dbz_publication FOR TABLE orders (id, total)")
    insert(1)
    relay = new_relay(db, "file", DOCUMENT | {"decoding.plugin": plugin})
    relay.start().catch_up()
    insert(2)
    relay.catch_up()

    sent = [{"total": 5}] if is_published else [{"total": 5, "card": "secret"}, {}]
    assert rows(relay) == [{"id": key} | row for key in (1, 2) for row in sent]


def test_check_finds_what_needs_no_extension(managed_db, new_relay, reading_role):
    db = managed_db
    db.sql(f"""
        CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE notes (note text); CREATE UNLOGGED TABLE cache (id int);
        CREATE TABLE private (id int PRIMARY KEY); ALTER TABLE private ENABLE ROW LEVEL SECURITY;
        GRANT SELECT ON notes, cache, private TO {reading_role};
        CREATE PUBLICATION p FOR TABLE orders, notes, private""")
    settings = {"publication.name": "p", "table.include.list": "public.*", "column.exclude.list": "public.notes.nte"}
    relay = new_relay(db, "file", settings | {"database.user": reading_role})
    done = relay.call("check")
    assert done.returncode == 1, done
    for finding in (
        "public.orders: The relay's role may not read it",
        "public.private: Row security",
        'public.notes: It has no replica identity that the publication "p" can send',
        "Did you mean public.notes.note?",
    ):
        assert finding in done.stdout
    error = json.loads(relay.refusal().splitlines()[-1])
    assert relay.slot("slot_name") is None

    db.admin().sql(error["hint"].split("run: ")[1])
    assert relay.call("check").returncode == 0
    relay.start().catch_up()


@pytest.mark.parametrize("setting", [{"wal_level": "replica"}, {"max_replication_slots": 0}], ids=str)
def test_a_server_that_can_make_no_slot_gets_no_publication(managed_cluster, new_relay, setting):
    with Cluster(managed_cluster.installation, setting) as cluster, create_managed_database(cluster) as db:
        relay = new_relay(db, "file", AS_OWNER)
        fix = f"ALTER SYSTEM SET {next(iter(setting))}"
        done = relay.call("check")
        assert done.returncode == 1 and fix in done.stdout, done
        assert fix in relay.refusal()
        assert db.sql("SELECT 1 FROM pg_publication") == []
