"""The status command, and the notice of tables that were never loaded."""

import json
import shlex
import urllib.request

import pytest

from interop.relay import servers
from interop.relay.backfills import PLUGINS, backfill, events, status, until_status
from interop.relay.broker import lasting_port
from interop.relay.loads import BRAKE, begin, interrupt, output


def filled(*names):
    return "".join(f"CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1);" for name in names)


def never_loaded(relay):
    lines = [line for line in status(relay).splitlines() if line.startswith("never loaded")]
    return [name for line in lines for name in line.removeprefix("never loaded").strip().split(", ")]


@pytest.mark.parametrize("plugin", PLUGINS)
def test_a_table_that_a_new_filter_takes_is_reported_until_it_is_backfilled_whole(db, new_relay, plugin):
    db.sql(filled("a", '"Big One"') + "CREATE TABLE empty (id int PRIMARY KEY)")
    relay = new_relay(db, "file", {"decoding.plugin": plugin, "table.include.list": "public.a"})
    relay.start().catch_up()
    db.sql(filled("recent"))
    relay.catch_up()
    relay.stop()
    del relay.settings["table.include.list"]
    relay.start()
    notice = relay.until(lambda: [line for line in relay.log().splitlines() if "never loaded" in line], "the notice")
    program, command, path, *tables = shlex.split(json.loads(notice[0])["hint"].split("run: ")[1])
    assert [command, path] == relay.arguments("backfill")[1:] and program == "wal2cdc-relay"
    assert tables == ['public."Big One"', "public.recent"]

    backfill(relay, *tables, "--where", "false")
    relay.stop()
    assert never_loaded(relay) == tables and "not running" in status(relay)
    relay.start().connected()
    assert never_loaded(relay) == tables
    backfill(relay, *tables)
    assert never_loaded(relay) == []
    assert [row["source"]["table"] for row in events(relay, "r")] == ["a", "Big One", "recent"]


def test_tables_that_join_with_rows_are_reported_and_no_others(db, new_relay):
    db.sql(filled("in_old", "known") + "CREATE TABLE in_root (id int PRIMARY KEY) PARTITION BY LIST (id)")
    db.sql("CREATE ROLE heir")
    relay = new_relay(db, "file", {"snapshot.mode": "no_data", "table.include.list": "public.in_.*"})
    relay.start().catch_up()
    db.sql(filled("in_new") + "ALTER TABLE in_new OWNER TO heir")
    db.sql("CREATE TABLE born PARTITION OF in_root FOR VALUES IN (2); INSERT INTO in_root VALUES (2)")
    assert never_loaded(relay) == []
    db.sql("ALTER TABLE known RENAME TO in_known")
    db.sql(filled("draft") + "ALTER TABLE draft RENAME TO in_swapped")
    db.sql(filled("attached"))
    db.sql("ALTER TABLE in_root ATTACH PARTITION attached FOR VALUES IN (1)")
    until_status(relay, "public.attached")
    assert never_loaded(relay) == ["public.attached", "public.in_known", "public.in_swapped"]


@pytest.mark.parametrize("plugin", PLUGINS)
def test_a_table_whose_events_get_another_name_is_reported(db, new_relay, plugin):
    db.sql(filled("old", "moved") + "CREATE TABLE empty (id int PRIMARY KEY); CREATE SCHEMA other")
    db.sql("CREATE TABLE root (id int PRIMARY KEY) PARTITION BY LIST (id)")
    db.sql("CREATE TABLE leaves PARTITION OF root FOR VALUES IN (1); CREATE TABLE stays PARTITION OF root DEFAULT")
    db.sql("INSERT INTO root VALUES (1), (2)")
    db.sql("CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root)")
    relay = new_relay(db, "file", {"decoding.plugin": plugin, "publication.name": "everything"})
    relay.start().catch_up()
    db.sql(filled("draft") + "ALTER TABLE draft RENAME TO swapped; ALTER TABLE root DETACH PARTITION leaves")
    db.sql("ALTER TABLE old RENAME TO new; ALTER TABLE empty RENAME TO void; ALTER TABLE stays RENAME TO stayed")
    until_status(relay, "public.new")
    relay.stop()
    db.sql("ALTER TABLE moved SET SCHEMA other")
    relay.start()
    until_status(relay, "other.moved")
    assert never_loaded(relay) == ["other.moved", "public.leaves", "public.new", "public.swapped"]
    backfill(relay, *never_loaded(relay))
    assert never_loaded(relay) == []


def test_a_table_that_the_first_load_reads_under_its_new_name_is_not_reported(db, new_relay):
    db.sql(f"{BRAKE}; {filled('y', 'z')}")
    relay = new_relay(db, "stdout")
    begin(relay)
    db.sql("ALTER TABLE z RENAME TO zz; ALTER TABLE y RENAME TO yy")
    while b'"snapshot":"last"' not in (line := output(relay).readline()):
        assert line, relay.log()
    db.sql("ALTER TABLE yy RENAME TO later")
    until_status(relay, "public.later")
    assert never_loaded(relay) == ["public.later"]


@pytest.mark.parametrize("plugin", PLUGINS)
def test_what_a_first_load_has_left_is_reported_under_no_data(db, new_relay, plugin):
    db.sql(f"{BRAKE}; {filled('a', 'z')} CREATE TABLE empty (id int PRIMARY KEY)")
    relay = new_relay(db, "stdout", {"decoding.plugin": plugin})
    interrupt(relay, 1500)
    relay.settings["snapshot.mode"] = "no_data"
    left = ["public.a_brake", "public.z"]
    assert never_loaded(relay) == left and "given up" in status(relay)
    relay.start().until(lambda: "backfill" in relay.log(), "the notice with its command")
    assert never_loaded(relay) == left and "given up" in status(relay) and "given up" in relay.log()
    backfill(relay, *left)
    relay.stop()
    assert never_loaded(relay) == []


@pytest.mark.parametrize("plugin", PLUGINS)
def test_the_status_fails_on_a_restored_server(new_cluster, new_relay, plugin):
    db = new_cluster().create_database()
    db.sql(filled("t"))
    relay = new_relay(db, "file", {"decoding.plugin": plugin})
    relay.start().catch_up()
    relay.stop()
    copy = servers.copy_data(db)
    db.sql("INSERT INTO t SELECT generate_series(2, 500)")
    relay.start().catch_up()
    relay.stop()
    reached = servers.end_of_wal(db)
    # A slot that has merely fallen back is in order.
    db.close()
    db.cluster.restart("immediate")
    assert "not running" in status(relay)

    servers.restore(db, copy)
    for written in [0, reached]:
        servers.write_past(db, written)
        done = relay.call("status")
        assert done.returncode == 1 and "it was restored" in done.stdout


def test_a_table_that_is_added_to_the_publication_is_reported(db, new_relay):
    db.sql(filled("a", "b") + "CREATE PUBLICATION chosen FOR TABLE a")
    port = lasting_port()
    relay = new_relay(db, "file", {"publication.name": "chosen", "metrics.port": port})
    relay.start().catch_up()
    db.sql(filled("c") + "ALTER PUBLICATION chosen ADD TABLE b, c")
    until_status(relay, "public.b, public.c")
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        assert "wal2cdc_relay_unloaded_tables 2" in answer.read().decode().splitlines()


def test_a_table_that_the_relay_publishes_late_is_loaded_unasked(db, new_relay):
    db.sql(filled("a"))
    relay = new_relay(db, "file", {"decoding.plugin": "pgoutput"})
    relay.start().catch_up()
    db.sql(filled("late"))
    relay.until(lambda: any(event["source"]["table"] == "late" for event in events(relay)), "the new table's row")
    relay.until(lambda: never_loaded(relay) == [], "the table to count as loaded")


def test_the_status_says_what_holds_the_relay_up(db, new_relay):
    db.sql(filled("t"))
    relay = new_relay(db, "file")
    assert "not running" in status(relay) and relay.slot("1") is None
    with db.connect() as writer:
        writer.sql("BEGIN; INSERT INTO t VALUES (2)")
        relay.start()
        until_status(relay, f"(server process {writer.pid})")
    relay.catch_up()
    until_status(relay, "running: ")
    relay.stop()
    stored = (relay.folder / "events.position").read_bytes()
    assert f"the sink has the changes up to {relay.slot('confirmed_flush_lsn')}" in status(relay)

    db.sql("SELECT pg_drop_replication_slot('cdc')")
    done = relay.call("status")
    assert done.returncode == 1 and "is missing" in done.stdout
    relay.settings["database.hostname"] = str(relay.folder)
    done = relay.call("status")
    assert done.returncode == 1 and "the sink has the changes up to" in done.stdout
    assert (relay.folder / "events.position").read_bytes() == stored
