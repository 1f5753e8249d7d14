"""Which standbys the relay's own commits wait for, in a copy and in a table of positions."""

import pytest

from harness import wait_until

ANY_STANDBY = {"synchronous_standby_names": "*", "synchronous_commit": "local"}
ROLE = "CREATE ROLE cdc LOGIN SUPERUSER; ALTER ROLE cdc SET synchronous_commit = on"
TABLES = "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE version (n int PRIMARY KEY); INSERT INTO version VALUES (0)"
BUMP = "UPDATE version SET n = n + 1"
WAITING = "SELECT pid FROM pg_stat_activity WHERE usename = 'cdc' AND wait_event = 'SyncRep'"


@pytest.fixture(params=["copy", "file"])
def sink(request):
    return request.param


@pytest.fixture
def relay_into(sink, new_copy_relay, new_relay):
    """Makes a relay that commits in `target` as the role cdc."""

    def make(source, target, settings):
        if sink == "copy":
            return new_copy_relay(settings=settings | {"sink.postgres.user": "cdc"}, source=source, target=target)
        place = {"hostname": target.cluster.host, "port": target.cluster.port, "user": "cdc", "dbname": target.name}
        return new_relay(source, "file", settings | {f"sink.position.postgres.{key}": it for key, it in place.items()})

    return make


def delivered_version(relay, sink):
    return (
        relay.copy.value("SELECT n FROM version") if sink == "copy" else relay.file_records()[-1]["value"]["after"]["n"]
    )


def test_on_the_sources_server_they_do_not_wait_for_the_relay(new_cluster, relay_into, plugin, sink):
    cluster = new_cluster(ANY_STANDBY)
    db, target = cluster.create_database(), cluster.create_database(extension=False)
    db.sql(f"{TABLES}; {ROLE}")
    settings = {"database.user": "cdc", "decoding.plugin": plugin, "replica.identity.autoset.values": "public.t:FULL"}
    relay = relay_into(db, target, settings)
    relay.start().catch_up()
    db.sql(BUMP)
    relay.catch_up()
    assert delivered_version(relay, sink) == 1


def test_on_another_server_the_slot_is_confirmed_only_after_its_standby(db, new_cluster, relay_into, sink):
    def ask_for(standbys):
        target.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{standbys}'")
        target.sql("SELECT pg_reload_conf()")
        wait_until(lambda: target.value("SHOW synchronous_standby_names") == standbys, "the reload")

    target = new_cluster({"synchronous_commit": "local"}).create_database(extension=False)
    target.sql(ROLE)
    # This server is some other reader's source.
    target.create_slot("other", plugin="pgoutput")
    db.sql(TABLES)
    relay = relay_into(db, target, {})
    relay.start().catch_up()
    relay.stop()
    ask_for("*")
    before = db.value(f"{BUMP} RETURNING pg_current_wal_insert_lsn()::text")

    relay.start().until(lambda: target.sql(WAITING), "a commit to wait")
    assert relay.slot(f"confirmed_flush_lsn <= '{before}'")
    ask_for("")
    relay.catch_up()
    assert delivered_version(relay, sink) == 1
