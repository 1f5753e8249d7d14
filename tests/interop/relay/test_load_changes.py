"""A load that meets other options, columns or row filters on its way sends the changed table again, and no other."""

import json
import signal

import pytest

from interop.relay.backfills import GATE, PLUGINS, backfill, events, outcome, started, until_status
from interop.relay.loads import ONLY_LOAD, begin, finish, interrupt, load, replay, rows_of

MASK = {"column.mask.with.3.chars": "public.t.secret"}
ROWS = 6000


def alter_feed(options):
    return f"SELECT wal2cdc.alter_feed('cdc', '{json.dumps(options)}')"


# The plugins, the change, and what each row of t holds afterwards besides its id.
CHANGES = {
    "mask added": (["wal2cdc"], alter_feed(MASK), {"secret": "***"}),
    "exclusion removed": (["wal2cdc"], alter_feed({"column.exclude.list": None}), {"secret": "s", "extra": 1}),
    "row filter removed": (PLUGINS, "ALTER PUBLICATION chosen SET TABLE a, t, z", {"secret": "s"}),
    "column added": (PLUGINS, "ALTER TABLE t ADD more int DEFAULT 7", {"secret": "s", "more": 7}),
    "column replaced": (PLUGINS, "ALTER TABLE t DROP secret, ADD secret text DEFAULT 'n'", {"secret": "n"}),
}
each_change = pytest.mark.parametrize(
    ("plugin", "name"),
    [
        pytest.param(plugin, name, marks=pytest.mark.majors(15) if name == "row filter removed" else ())
        for name, (plugins, *_) in CHANGES.items()
        for plugin in plugins
    ],
)


def prepare(db, plugin, name):
    """Makes the tables a, t and z, and gives the relay's settings."""
    has_filter = name == "row filter removed"
    db.sql(f"""
        CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1); CREATE TABLE z (id int PRIMARY KEY);
        CREATE TABLE t (id int PRIMARY KEY, extra int DEFAULT 1, secret text DEFAULT 's');
        INSERT INTO t SELECT generate_series(1, {ROWS});
        CREATE PUBLICATION chosen FOR TABLE a, t {"WHERE (id > 100)" if has_filter else ""}, z; {GATE}""")
    settings, excluded = (
        {"decoding.plugin": plugin, "publication.name": "chosen"},
        {"column.exclude.list": "public.t.extra"},
    )
    if plugin == "pgoutput":
        return settings | excluded
    db.sql("SELECT wal2cdc.create_feed('cdc', %s)", json.dumps(excluded))
    return settings


def assert_only_t_came_again(sent, name):
    assert replay(sent, "t") == {id: {"id": id} | CHANGES[name][2] for id in range(1, ROWS + 1)}
    assert len(rows_of(sent, "a")) == 1


@each_change
def test_a_resumed_first_load(db, new_relay, plugin, name):
    relay = new_relay(db, "stdout", prepare(db, plugin, name) | ONLY_LOAD)
    earlier = interrupt(relay, 2500)
    db.sql(CHANGES[name][1])
    assert_only_t_came_again(earlier + load(relay), name)


@each_change
def test_a_backfill_that_is_resumed_after_the_table(db, new_relay, plugin, name):
    relay = new_relay(db, "file", prepare(db, plugin, name) | {"snapshot.mode": "no_data"})
    relay.start().catch_up()
    with db.connect() as writer:
        writer.sql("BEGIN; INSERT INTO z VALUES (1)")
        with started(relay) as command:
            until_status(relay, "waiting for the open transaction")
            command.send_signal(signal.SIGINT)
        until_status(relay, "interrupted after")
    db.sql(CHANGES[name][1])
    assert "public.t has changed, and starts over" in backfill(relay)
    assert_only_t_came_again(events(relay), name)


@pytest.mark.parametrize(
    ("plugin", "name", "is_killed"),
    [("wal2cdc", "mask added", True), ("wal2cdc", "exclusion removed", False), ("pgoutput", "column added", False)],
)
def test_a_backfill_that_is_inside_the_table(db, new_relay, plugin, name, is_killed):
    relay = new_relay(db, "file", prepare(db, plugin, name) | {"snapshot.mode": "no_data"})
    relay.start().catch_up()
    db.sql("SELECT pg_advisory_lock(1)")
    with started(relay, "--where", "gate(id)") as command:
        until_status(relay, "has locked")
        if is_killed:
            relay.kill()
        db.sql(CHANGES[name][1])
        db.sql("SELECT pg_advisory_unlock(1)")
        if is_killed:
            relay.start()
        assert "public.t has changed, and starts over" in outcome(command)
    assert_only_t_came_again(events(relay), name)


def test_a_running_first_load_takes_up_a_mask(db, new_relay):
    relay = new_relay(db, "stdout", prepare(db, "wal2cdc", "mask added") | ONLY_LOAD)
    sent = begin(relay, 2)
    db.sql(alter_feed(MASK))
    sent += finish(relay)
    assert_only_t_came_again(sent, "mask added")
    # Only what had been read by then is in clear.
    assert sum(row["secret"] == "s" for row in rows_of(sent, "t")) < ROWS / 2


def test_a_part_that_is_a_whole_table_notices_new_options_on_its_way(db):
    db.sql("CREATE TABLE t AS SELECT generate_series(1, 20000) id, 's' secret")
    db.sql("SELECT wal2cdc.create_feed('cdc')")
    options = json.dumps({"slot.name": "cdc"})
    (table,) = db.value("SELECT wal2cdc._snapshot_tables(%s, true)", options)
    part = {"table": table["oid"], "name": table["name"], "options": table["options"]}
    part |= {"lsn": 0, "commit_lsn": 0, "ordinal": 0}
    with db.connect() as reader:
        reader.sql(
            "BEGIN; DECLARE c CURSOR FOR SELECT wal2cdc._snapshot_part(%s, %s, NULL, now())", options, json.dumps(part)
        )
        reader.sql("MOVE 1 IN c")
        db.sql(alter_feed(MASK))
        with pytest.raises(Exception, match="options were changed"):
            reader.sql("MOVE 10000 IN c")
