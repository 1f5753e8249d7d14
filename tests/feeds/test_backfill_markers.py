"""The events that begin and end a table's backfill."""

import pytest

from feeds.backfills import BACKFILL, interrupt
from feeds.support import create_accounts, create_feed, pull, writing

MARKERS = {"backfill.markers": True}


def steps(events):
    return [(event["source"]["table"], event.get("status") or event["op"]) for event in events]


def scopes(events):
    return [(e["source"]["table"], e["scope"], e["partitions"]) for e in events if e.get("status") == "END"]


def test_each_table_lies_between_its_markers_for_a_reader_that_asks(db):
    create_accounts(db, 2)
    db.sql("CREATE TABLE empty (id int PRIMARY KEY); CREATE TABLE unsplit (id int PRIMARY KEY) PARTITION BY HASH (id)")
    feed = create_feed(db)
    db.sql(BACKFILL)
    assert steps(feed.peek()) == [("accounts", "r")] * 2
    events = feed.peek(MARKERS)
    assert steps(events) == [
        *[("accounts", step) for step in ["BEGIN", "r", "r", "END"]],
        *[(table, step) for table in ["empty", "unsplit"] for step in ["BEGIN", "END"]],
    ]
    assert events[0]["op"] == events[3]["op"] == "b"
    assert events[0]["id"] == events[3]["id"] != events[4]["id"]
    positions = [(event["source"]["commit_lsn"], event["source"]["ordinal"]) for event in events]
    assert positions == sorted(set(positions))
    assert steps(feed.peek(MARKERS | {"table.include.list": "public.empty"})) == [("empty", "BEGIN"), ("empty", "END")]


def test_a_resumed_backfill_has_one_pair_and_a_restarted_one_begins_again(db):
    create_accounts(db, 3)
    create_feed(db, MARKERS)
    interrupt(db, "accounts", 4)
    db.sql(BACKFILL)
    assert [step for _, step in steps(pull(db))] == ["BEGIN", "r", "r", "r", "END"]
    interrupt(db, "accounts", 4)
    db.sql("CALL wal2cdc.backfill('shop', restart => true)")
    events = pull(db)
    assert [step for _, step in steps(events)] == ["BEGIN", "r", "BEGIN", "r", "r", "r", "END"]
    assert events[0]["id"] != events[2]["id"] == events[-1]["id"]


def test_the_scope_says_what_may_be_swept(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id);
              CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t_2 PARTITION OF t DEFAULT""")
    feed = create_feed(db, MARKERS)
    db.sql("CALL wal2cdc.backfill('shop', 't')")
    by_partition = feed.peek({"publish.via.partition.root": False})
    assert scopes(by_partition) == [("t_1", "table", None), ("t_2", "table", None)]
    db.sql("CALL wal2cdc.backfill('shop', 't_2')")
    db.sql("CALL wal2cdc.backfill('shop', 't', condition => 'id = 1')")
    assert scopes(feed.get()) == [("t", "table", None), ("t", "partitions", ["t_2"]), ("t", "condition", None)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"flatten": True},
        {"route.topic.regex": ".*", "route.topic.replacement": "all"},
        {"defaults": "debezium"},
        {"provide.transaction.metadata": True},
        {"batch.bytes": 10000, "record.position": True},
    ],
    ids=str,
)
def test_a_marker_is_a_record_of_its_own_topic_that_no_transform_touches(db, options):
    create_accounts(db, 1)
    feed = create_feed(db, MARKERS | {"format": "record"} | options)
    db.sql(BACKFILL)
    records = [record for record in feed.get() if record["topic"] != "shop.transaction"]
    assert [record["topic"] == "shop.backfill" for record in records] == [True, False, True]
    for record, status in [(records[0], "BEGIN"), (records[2], "END")]:
        key, value = (record[part].get("payload", record[part]) for part in ["key", "value"])
        assert key == {"schema": "public", "table": "accounts"}
        assert (value["op"], value["status"], value["source"]["table"]) == ("b", status, "accounts")


def test_a_flattened_event_stream_has_them_too(db):
    create_accounts(db, 1)
    feed = create_feed(db, MARKERS | {"flatten": True})
    db.sql(BACKFILL)
    begin, row, end = feed.get()
    assert (begin["status"], row["id"], end["status"]) == ("BEGIN", 2, "END")


def test_sweeping_at_the_end_mends_a_stale_copy_among_writers(db):
    create_accounts(db, 200)
    feed = create_feed(db, MARKERS)
    with writing(db, 400):
        db.sql(BACKFILL)
    copy, seen = dict.fromkeys(range(-50, 450), -1), set()
    for event in feed.get():
        if event.get("status") == "BEGIN":
            seen.clear()
        elif event.get("status") == "END":
            copy = {key: version for key, version in copy.items() if key in seen}
        elif event["op"] == "d":
            copy.pop(event["before"]["id"], None)
        else:
            copy[event["after"]["id"]] = event["after"]["version"]
            seen.add(event["after"]["id"])
    assert copy == dict(db.sql("TABLE accounts"))
