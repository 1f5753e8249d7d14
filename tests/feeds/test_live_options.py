"""A change of a feed's options takes effect at its commit."""

import json

import pytest

from .support import create_feed


@pytest.fixture
def feed(db):
    db.sql(
        "CREATE TABLE a (id int PRIMARY KEY, pad text); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1)"
    )
    return create_feed(db, {"table.include.list": "public.a"})


def alter(session, options):
    session.sql("SELECT wal2cdc.alter_feed('shop', %s)", json.dumps(options))


def rows(stream, count):
    events = []
    while len(events) < count:
        events += [event for event in stream.read().events if "after" in event]
    return [(event["source"]["table"], event["after"]["id"]) for event in events]


def test_a_table_is_added_with_alter_feed_and_backfill(db, feed):
    # Long enough to be stored out of line.
    others = ",".join(db.column("SELECT 'public.t' || md5(g::text) FROM generate_series(1, 500) g"))
    with feed.stream({"topic.prefix": "mine"}) as stream:
        db.sql("INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)")
        assert rows(stream, 1) == [("a", 1)]
        alter(db, {"table.include.list": f"public.a,public.b,{others}", "topic.prefix": "stored"})
        db.sql("CALL wal2cdc.backfill('shop', 'b')")
        db.sql("INSERT INTO b VALUES (3)")
        events = stream.events(3)
    assert [(event["op"], event["after"]["id"]) for event in events] == [("r", 1), ("r", 2), ("c", 3)]
    assert {event["source"]["name"] for event in events} == {"mine"}


def test_earlier_options_in_the_backlog_do_not_come_back(db, feed):
    alter(db, {"table.include.list": "public.b"})
    db.sql("INSERT INTO b VALUES (2); INSERT INTO a VALUES (1)")
    alter(db, {"table.include.list": "public.a"})
    with feed.stream() as stream:
        assert rows(stream, 1) == [("a", 1)]


def test_another_feeds_options_do_not_apply(db, feed):
    create_feed(db, name="other")
    with feed.stream() as stream:
        db.sql("""SELECT wal2cdc.alter_feed('other', '{"table.include.list": "public.b"}')""")
        db.sql("INSERT INTO b VALUES (2); INSERT INTO a VALUES (1)")
        assert rows(stream, 1) == [("a", 1)]


@pytest.mark.parametrize("kept", [True, False])
def test_a_streamed_change_counts_only_if_it_commits(db, feed, kept):
    db.sql(f"ALTER DATABASE {db.quote(db.name)} SET logical_decoding_work_mem = '64kB'")
    fill = "INSERT INTO filler SELECT generate_series(1, 2000)"
    db.sql("CREATE TABLE filler (n int)")
    with feed.stream({"streaming": True}) as stream:
        db.sql("BEGIN; SAVEPOINT s")
        alter(db, {"table.include.list": "public.b"})
        db.sql(f"{fill}; INSERT INTO a VALUES (0); {fill}")
        assert rows(stream, 1) == [("a", 0)]
        db.sql("COMMIT" if kept else "ROLLBACK TO s; COMMIT")
        db.sql("INSERT INTO b VALUES (2); INSERT INTO a VALUES (1)")
        assert rows(stream, 1) == [("b", 2) if kept else ("a", 1)]
