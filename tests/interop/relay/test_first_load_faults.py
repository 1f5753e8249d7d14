"""The first load through kills, stops, migrations and a stalled sink.

FIRST_LOAD_ROWS=10000000 runs the kills at full size.
"""

import json
import os
from pathlib import Path

import pytest

from harness import wait_until
from interop.relay import ledger
from interop.relay.loads import (
    BRAKE,
    ONLY_LOAD,
    assert_one_load,
    begin,
    contents,
    each_plugin,
    events_of,
    finish,
    interrupt,
    load,
    output,
    repeating,
    replay,
    rows_of,
)

ROWS = int(os.environ.get("FIRST_LOAD_ROWS", "200000"))
KILLS = 10
WITH_TRUNCATES = ONLY_LOAD | {"skipped.operations": "none"}


def fill(db, table, rows, key="PRIMARY KEY"):
    db.sql(f"CREATE TABLE {table} (id int {key}, v int DEFAULT 0)")
    db.sql(f"INSERT INTO {table} SELECT generate_series(1, {rows})")


def test_ten_kills_repeat_little_and_lose_nothing(db, new_relay):
    db.sql(ledger.SCHEMA)
    db.sql(ledger.UPSERT, 1, ROWS)
    db.sql("ANALYZE accounts")
    relay = new_relay(db, "file", {"snapshot.max.threads": 2})
    path = Path(relay.settings["sink.file.path"])

    def wait_for(size):
        # In steps, so that the deadline holds at any size.
        while (reached := path.stat().st_size if path.exists() else 0) < size:
            relay.until(lambda at=reached: path.exists() and path.stat().st_size > at, "more rows")

    with ledger.Writer(db, seed=4):
        relay.start()
        wait_for(10_000)
        with path.open() as file:
            line_bytes = len(file.readline())
        for kill in range(1, KILLS + 1):
            wait_for(line_bytes * ROWS * kill // (KILLS + 4))
            relay.kill()
            assert "snapshot finished" not in relay.log()
            relay.start()
        wait_for(line_bytes * (ROWS - ledger.KEYS))
        relay.until(lambda: "snapshot finished" in relay.log(), "the load to end")
    relay.catch_up()

    ordinals = []

    def events():
        with path.open() as file:
            for event in filter(None, (json.loads(line)["value"] for line in file)):
                if event["op"] == "r":
                    ordinals.append(event["source"]["ordinal"])
                yield event

    assert ledger.replay(events()) == ledger.table(db)
    assert len(set(ordinals)) == len(ordinals) < 1.2 * ROWS


def test_a_new_start_sends_only_what_is_unfinished_or_stale(db, new_relay):
    for table in ["a_kept", "a_rewritten", "a_dropped", "a_swapped", "z_new"]:
        fill(db, table, 10)
    fill(db, "b_long", 20_000)
    relay = new_relay(db, "stdout", ONLY_LOAD | {"table.exclude.list": "public.z_new,public.spare"})
    earlier = interrupt(relay, 5000)
    fill(db, "spare", 3)
    db.sql("""ALTER TABLE a_rewritten ALTER v TYPE bigint USING 1; DROP TABLE a_dropped, a_swapped;
              ALTER TABLE spare RENAME TO a_swapped; UPDATE a_kept SET v = 2; DELETE FROM b_long WHERE id % 100 = 0""")
    relay.settings["table.exclude.list"] = "public.spare"
    later = load(relay)

    assert_one_load(earlier + later)
    assert [len(rows_of(later, name)) for name in ["a_kept", "a_rewritten", "a_swapped", "z_new"]] == [0, 10, 3, 10]
    assert len(rows_of(later, "b_long")) < 17_000
    for table in ["a_kept", "a_rewritten", "b_long", "z_new"]:
        assert replay(earlier + later, table) == contents(db, table)


@pytest.mark.parametrize(
    ("key", "settings", "change"),
    [
        ("", {}, {}),
        ("PRIMARY KEY", {"column.exclude.list": "public.t.id"}, {}),
        ("PRIMARY KEY", {}, {"topic.prefix": "other"}),
    ],
    ids=["no key", "hidden key", "other options"],
)
def test_what_cannot_be_resumed_starts_again(db, new_relay, key, settings, change):
    fill(db, "t", 12_000, key)
    relay = new_relay(db, "stdout", ONLY_LOAD | settings)
    earlier = interrupt(relay, 5000)
    relay.settings |= change
    later = load(relay)
    assert len(later) == 12_000
    assert not {event["source"]["ordinal"] for event in earlier} & {event["source"]["ordinal"] for event in later}


@each_plugin
def test_a_row_that_moves_into_a_finished_range_keeps_its_toast_value(db, new_relay, plugin):
    fill(db, "t", 12_000)
    db.sql("ALTER TABLE t ADD body text; ALTER TABLE t ALTER body SET STORAGE EXTERNAL")
    db.sql("UPDATE t SET body = repeat('x', 9000) WHERE id = 12000")
    relay = new_relay(db, "stdout", {"decoding.plugin": plugin} | ONLY_LOAD)
    earlier = interrupt(relay, 4000)
    db.sql("UPDATE t SET id = 0 WHERE id = 12000; UPDATE t SET id = 20000 WHERE id = 1")
    later = load(relay)
    assert replay(earlier + later, "t") == contents(db, "t")
    assert len(later) < 10_000


@pytest.mark.parametrize(
    "options", [{"after.image": "changed"}, {"skipped.operations": "u"}], ids=["changed columns", "no updates"]
)
@each_plugin
def test_a_row_that_moves_into_a_finished_range_keeps_what_its_update_lacks(db, new_relay, plugin, options):
    fill(db, "t", 6000)
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    relay = new_relay(db, "stdout", {"decoding.plugin": plugin, "key.change": "update"} | ONLY_LOAD | options)
    earlier = interrupt(relay, 2500)
    db.sql("UPDATE t SET id = 0 WHERE id = 6000")
    later = load(relay)
    assert replay(earlier + later, "t") == contents(db, "t")
    assert len(later) < 5000


def test_a_snapshot_that_the_first_release_left_is_sent_with_new_identities(db, new_relay):
    fill(db, "t", 6000)
    relay = new_relay(db, "stdout", ONLY_LOAD)
    earlier = interrupt(relay, 3000)
    (path,) = (file for file in relay.folder.rglob("*") if file.is_file() and b'"checkpoint"' in file.read_bytes())
    stored = json.loads(path.read_text())
    fields = ["system_id", "timeline", "slot", "snapshot_pending", "slot_is_disposable", "lsn", "partial"]
    path.write_text(json.dumps(stored | {"checkpoint": {name: stored["checkpoint"][name] for name in fields}}))
    db.sql("DELETE FROM t WHERE id = 1")
    later = load(relay)
    assert replay(earlier + later, "t") == contents(db, "t")
    assert_one_load(later)
    assert min(event["source"]["ordinal"] for event in later if event["op"] == "r") > 6000
    assert json.loads(path.read_text())["checkpoint"]["load"] == {}


@pytest.mark.parametrize(
    "migration",
    [
        "TRUNCATE z; INSERT INTO z VALUES (7)",
        "TRUNCATE z",
        "ALTER TABLE z ALTER v TYPE bigint USING 1",
        "ALTER TABLE z RENAME v TO w",
        "DROP TABLE z; ALTER TABLE spare RENAME TO z",
    ],
)
@each_plugin
def test_only_the_table_that_a_migration_overtakes_is_read_again(db, new_relay, plugin, migration):
    db.sql(BRAKE)
    fill(db, "z", 5000)
    fill(db, "spare", 20)
    relay = new_relay(
        db, "stdout", {"decoding.plugin": plugin} | WITH_TRUNCATES | {"table.exclude.list": "public.spare"}
    )
    events = begin(relay)
    db.sql(f"UPDATE a_brake SET id = -id WHERE id = 6000; {migration}")
    events += finish(relay)
    assert_one_load(events)
    assert len(rows_of(events, "a_brake")) == 6000
    assert replay(events, "z") == contents(db, "z")
    assert replay(events, "a_brake") == contents(db, "a_brake")


@each_plugin
def test_a_table_that_is_always_being_truncated_does_not_keep_the_load_from_ending(db, new_relay, plugin):
    db.sql(BRAKE)
    fill(db, "z", 10)
    db.sql("CREATE SEQUENCE fillings")
    relay = new_relay(
        db, "file", {"decoding.plugin": plugin} | {"skipped.operations": "none", "snapshot.max.threads": 2}
    )
    refill = "TRUNCATE z; INSERT INTO z SELECT nextval('fillings') FROM generate_series(1, 10); SELECT pg_sleep(0.1)"
    with repeating(db, refill):
        relay.start().until(lambda: "snapshot finished" in relay.log(), "the load to end")
    relay.catch_up()
    events = [record["value"] for record in relay.file_records()]
    assert_one_load(events)
    assert (len(rows_of(events, "a_brake")), len(rows_of(events, "z"))) == (6000, 10)
    assert replay(events, "z") == contents(db, "z")
    # The rows come after the transaction that they show, and before the next.
    filled = [event for event in events if event["source"]["table"] == "z" and event["op"] != "t"]
    order = [((event["after"]["id"] - 1) // 10, event["op"]) for event in filled]
    assert order == sorted(order)


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
@each_plugin
def test_a_stalled_sink_keeps_no_table_locked(db, new_relay, plugin, key):
    fill(db, "t", 20_000, key)
    relay = new_relay(db, "stdout", {"decoding.plugin": plugin} | ONLY_LOAD | {"snapshot.max.threads": 2})
    events = begin(relay)
    locks = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass"
    wait_until(lambda: db.value(locks) == 0, "the table to be free")
    db.sql("SET lock_timeout = '20s'; ALTER TABLE t ADD w int")
    events += finish(relay)
    assert sorted(row["id"] for row in rows_of(events, "t")) == list(range(1, 20_001))


def test_the_load_waits_for_a_migration_and_holds_nothing_that_it_needs(db, new_relay):
    db.sql(BRAKE)
    fill(db, "z", 10)
    relay = new_relay(db, "stdout", ONLY_LOAD)
    events = begin(relay)
    with db.connect() as migration:
        migration.sql("BEGIN; LOCK z")
        events += events_of(output(relay).readline() for _ in range(5998))
        relay.until(
            lambda: db.value("SELECT count(*) FROM pg_locks WHERE relation = 'z'::regclass AND NOT granted"), "a wait"
        )
        migration.sql("LOCK a_brake NOWAIT; SELECT pg_sleep(0.6); COMMIT")
    events += finish(relay)
    assert_one_load(events)
    assert len(events) == 6010
