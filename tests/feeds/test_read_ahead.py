"""Small pulls through a backlog are served from what a decoder has read ahead, and give what separate reads give."""

import json
import random

import pytest

from feeds.support import create_feed, ids, pull, refused
from harness import parse_lsn

ORDERS_ONLY = {"table.include.list": "public.orders"}
SLOT = "FROM pg_replication_slots WHERE slot_name = 'shop'"


@pytest.fixture
def db(db):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, note text); CREATE TABLE other (id int)")
    create_feed(db, ORDERS_ONLY)
    return db


def insert(db, keys, note="x"):
    for key in keys:
        db.sql("INSERT INTO orders VALUES (%s, %s)", key, note)


def read_ahead(session):
    """Takes the rows 1 and 2. The second of these pulls reads on."""
    assert [ids(pull(session, 1)) for _ in range(2)] == [[1], [2]]


def undated(events):
    return [event | {"ts_ms": None} for event in events]


def test_most_pulls_get_events_that_were_decoded_before_and_each_moves_the_slot(db):
    insert(db, range(1, 41))
    read_ahead(db)
    decoded_before, last_commit = 0, 0
    for key in range(3, 41):
        called_at = db.value("SELECT floor(1000 * extract(epoch FROM clock_timestamp())) FROM pg_sleep(0.002)")
        (event,) = pull(db, 1)
        assert event["after"]["id"] == key
        assert last_commit < parse_lsn(db.value(f"SELECT confirmed_flush_lsn {SLOT}")) <= event["source"]["commit_lsn"]
        decoded_before, last_commit = decoded_before + (event["ts_ms"] < called_at), event["source"]["commit_lsn"]
    assert decoded_before > 19
    assert pull(db, 1) == []


@pytest.mark.parametrize("memory", ["64kB", "64MB"])
def test_random_pulls_of_two_sessions_give_what_one_read_gives(db, memory):
    create_feed(db, ORDERS_ONLY | {"topic.prefix": "shop"}, "whole")
    dice, keys, sessions, events = random.Random(7), 0, [db.connect(), db.connect()], []
    for session in sessions:
        session.sql("SET logical_decoding_work_mem = %s", memory)
    for step in range(150):
        for _ in range(60 if step % 50 == 0 else dice.randrange(2)):
            rows = dice.choice([1, 1, 2, 5, 300])
            db.sql("INSERT INTO orders SELECT g, md5(g::text) FROM generate_series(%s, %s) g", keys + 1, keys + rows)
            db.sql("INSERT INTO other VALUES (1)")
            keys += rows
        session = sessions[dice.random() < 0.2]
        session.sql("BEGIN")
        taken = pull(session, limit := dice.choice([1, 1, 2, 7, 400]))
        assert not any(event["source"]["last"] for event in taken[limit - 1 : -1])
        assert len(taken) >= limit or len(events) + len(taken) == keys
        session.sql("SAVEPOINT a; SELECT wal2cdc.pull('shop', 3); ROLLBACK TO a")
        if dice.random() < 0.2:
            session.sql("ROLLBACK")
        else:
            session.sql("COMMIT")
            events += taken
    assert undated(events + pull(db)) == undated(pull(db, None, "whole"))


def test_a_new_mask_applies_to_what_was_read_ahead(db):
    insert(db, range(1, 7), "secret")
    read_ahead(db)
    mask = json.dumps({"column.mask.with.3.chars": "public.orders.note"})
    db.sql("BEGIN; SELECT wal2cdc.alter_feed('shop', %s)", mask)
    assert pull(db, 1)[0]["after"] == {"id": 3, "note": "***"}
    db.sql("ROLLBACK")
    assert [pull(db, 1)[0]["after"]["note"] for _ in range(2)] == ["secret", "secret"]
    db.connect().sql("SELECT wal2cdc.alter_feed('shop', %s)", mask)
    assert pull(db, 1)[0]["after"] == {"id": 5, "note": "***"}


def test_an_error_ahead_fails_only_the_pull_that_reaches_it(db):
    db.sql("""SELECT wal2cdc.alter_feed('shop', '{"max.event.bytes": 2048}')""")
    insert(db, range(1, 6))
    insert(db, [6], "x" * 5000)
    logged = len(db.cluster.log())
    assert [ids(pull(db, 1)) for _ in range(5)] == [[1], [2], [3], [4], [5]]
    assert "ERROR" not in db.cluster.log()[logged:]
    assert "max.event.bytes" in refused(db, "54000", "SELECT wal2cdc.pull('shop', 1)")


@pytest.mark.parametrize(
    "obstacle",
    ["VALUES (41, repeat('x', 5000000))", "SELECT generate_series(41, 300000)"],
    ids=["huge value", "long transaction"],
)
def test_what_comes_before_an_obstacle_is_kept(db, obstacle):
    insert(db, range(1, 41))
    db.sql(f"INSERT INTO orders {obstacle}")
    logged = len(db.cluster.log())
    events = [event for _ in range(40) for event in pull(db, 1)]
    assert ids(events) == list(range(1, 41))
    assert len({event["ts_ms"] for event in events}) < 20
    assert "FATAL" not in db.cluster.log()[logged:]
    whole = "SELECT count(*), sum(length(data #>> '{after,note}')) FROM wal2cdc.pull('shop', 1)"
    assert db.sql(whole) == db.sql("SELECT count(*), sum(length(note)) FROM orders WHERE id > 40")


def test_a_feed_that_is_made_again_has_none_of_the_old_events(db):
    insert(db, range(1, 6))
    read_ahead(db)
    db.connect().sql("SELECT wal2cdc.drop_feed('shop')")
    create_feed(db, ORDERS_ONLY)
    insert(db, [9])
    assert ids(pull(db, 1)) == [9]


def test_a_slot_that_another_reader_has_moved_is_still_noticed(db):
    insert(db, range(1, 6))
    read_ahead(db)
    db.connect().sql("SELECT pg_replication_slot_advance('shop', pg_current_wal_lsn())")
    assert "needs a backfill" in refused(db, "55000", "SELECT wal2cdc.pull('shop', 1)")
