"""Debezium's signal table starts the relay's backfills."""

import json
from pathlib import Path

from harness import Slot
from interop.relay.backfills import GATE, events

SCHEMA = """
    CREATE TABLE "My Signals" (id varchar(42) PRIMARY KEY, type varchar(32) NOT NULL, data varchar(2048));
    CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b1 (id int PRIMARY KEY); CREATE TABLE b2 (id int PRIMARY KEY);
    INSERT INTO a VALUES (1), (2); INSERT INTO b1 VALUES (11), (12); INSERT INTO b2 VALUES (21), (22)
"""
SETTINGS = {
    "snapshot.mode": "no_data",
    "signal.data.collection": "public.My Signals",
    "table.include.list": "public.a,public.b.*",
}


def signal(db, name, data, kind="execute-snapshot"):
    db.sql(
        'INSERT INTO "My Signals" VALUES (%s, %s, %s)', name, kind, data if isinstance(data, str) else json.dumps(data)
    )


def logged(relay, name, text):
    lines = [json.loads(line) for line in relay.log().split("\n")[:-1]]
    return [line for line in lines if line.get("signal") == name and text in line["message"]]


def served(relay, name, steps=1):
    relay.until(lambda: len(logged(relay, name, "the sink has the rows")) >= steps, f"the signal {name}")


def keys(relay):
    return [record["key"]["id"] for record in relay.file_records()]


def has_stored_a_chunk(relay):
    position = json.loads(Path(relay.settings["sink.file.path"] + ".position").read_text())["checkpoint"]
    return any(progress["cursor"] for progress in position["backfill"]["unfinished"])


def test_signals_start_backfills_once_and_bad_ones_only_warn(db, new_relay, plugin):
    db.sql(SCHEMA)
    db.sql("CREATE SEQUENCE written")
    signal(db, "history", {"data-collections": ["public.a"]})
    relay = new_relay(db, "file", SETTINGS | {"decoding.plugin": plugin, "flatten": True})
    relay.start().catch_up()
    bad = {
        "json": "{",
        "empty": {"data-collections": []},
        "pattern": {"data-collections": ["public.("]},
        "table": {"data-collections": ["public.absent"]},
        "writes": {"data-collections": ["public.a"], "additional-condition": "nextval('written') > 0"},
        "two": {"data-collections": ["public.a"], "additional-condition": "true); DROP TABLE a; SELECT (1"},
    }
    for name, data in bad.items():
        signal(db, name, data)
    signal(db, "kind", {}, "own-action")
    signal(db, "note", {"message": "hello"}, "log")
    conditions = [{"data-collection": "public.b2", "filter": "SELECT * FROM public.b2 WHERE id > 21"}]
    signal(db, "good", {"data-collections": ["public.b.*"], "type": "BLOCKING", "additional-conditions": conditions})
    served(relay, "good", steps=2)
    assert keys(relay) == [22, 11, 12]
    assert all(logged(relay, name, "")[-1]["level"] == "WARN" for name in [*bad, "kind"])
    assert logged(relay, "note", "hello") and "nextval" not in relay.log()
    assert db.value("SELECT NOT is_called FROM written")

    relay.kill()
    signal(db, "meanwhile", {"data-collections": ['"public"."a"'], "additional-condition": "id = 2"})
    served(relay.start(), "meanwhile")
    assert keys(relay) == [22, 11, 12, 2]


def test_a_signal_outlasts_a_kill_and_another_stops_it(db, new_relay):
    db.sql(SCHEMA)
    db.sql(f"INSERT INTO a SELECT generate_series(3, 1000); {GATE}; SELECT pg_advisory_lock(1)")
    relay = new_relay(db, "file", SETTINGS)
    relay.start().catch_up()
    gated = {"data-collections": ["public.a"], "additional-condition": "gate(id)"}
    signal(db, "first", gated)
    relay.until(lambda: has_stored_a_chunk(relay), "the first chunk")
    relay.kill()
    db.sql("SELECT pg_advisory_unlock(1)")
    served(relay.start(), "first")
    assert set(keys(relay)) == set(range(1, 1001)) and keys(relay).count(1) == 1

    db.sql("SELECT pg_advisory_lock(1)")
    signal(db, "second", gated)
    relay.until(lambda: keys(relay).count(1) == 2, "the second backfill")
    signal(db, "stop", {}, "stop-snapshot")
    signal(db, "third", {"data-collections": ["public.b1"]})
    served(relay, "third")
    assert keys(relay).count(1000) == 1 and not logged(relay, "second", "the sink has the rows")


def test_a_signal_that_the_slots_last_reader_missed_is_served(db, new_relay):
    db.sql(SCHEMA)
    db.create_slot()
    signal(db, "missed", {"data-collections": ["public.a"]})
    relay = new_relay(db, "file", SETTINGS)
    served(relay.start(), "missed")
    assert keys(relay) == [1, 2]


def test_a_missing_table_is_a_warning_and_is_heard_once_it_is_there(db, new_relay):
    relay = new_relay(db, "file", SETTINGS)
    assert "warning signal.data.collection: No signal will be heard" in relay.call("check").stdout
    relay.start().until(lambda: "cannot read the signal table" in relay.log(), "the warning")
    db.sql(SCHEMA)
    signal(db, "late", {"data-collections": ["public.a"]})
    served(relay, "late")
    assert [event["after"]["id"] for event in events(relay, "r")] == [1, 2]


def test_a_paused_signal_waits_for_its_resumption_also_over_a_restart(db, new_relay):
    db.sql(SCHEMA)
    relay = new_relay(db, "file", SETTINGS)
    relay.start().catch_up()
    db.sql("BEGIN")
    signal(db, "held", {"data-collections": ["public.a"]})
    signal(db, "pause", "", "pause-snapshot")
    db.sql("COMMIT")
    relay.until(lambda: logged(relay, "pause", "pauses"), "the pause")
    relay.stop()
    Slot(db, "cdc").wait_until_free()
    db.sql('DELETE FROM "My Signals"')
    relay.start().catch_up()
    assert keys(relay) == []
    signal(db, "resume", "", "resume-snapshot")
    served(relay, "held")
    assert keys(relay) == [1, 2]
