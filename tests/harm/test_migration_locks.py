"""A read never waits for one table while it holds another, so it cannot deadlock with a migration."""

from concurrent.futures import ThreadPoolExecutor

import psycopg2
import pytest

from feeds.support import snapshot, wait_until_blocked

HELD = """SELECT relation::regclass::text FROM pg_locks JOIN pg_class c ON c.oid = relation
          WHERE pid = %s AND granted AND relnamespace = 'public'::regnamespace"""
LARGE = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 2000) g)"


@pytest.mark.parametrize(
    ("migration", "marks"),
    [
        ("ALTER TABLE b ADD note text", ["last_in_data_collection", "first_in_data_collection", "last"]),
        ("DROP TABLE b", ["last"]),
    ],
)
def test_a_snapshot_lets_go_of_a_table_before_it_waits_for_the_next(db, migration, marks):
    db.sql(f"CREATE TABLE a AS SELECT g AS id, {LARGE} AS body FROM generate_series(1, 3) g")
    db.sql("CREATE TABLE b AS SELECT generate_series(4, 5) AS id")
    reader, body = db.connect(), db.value(f"SELECT {LARGE}")
    reader.sql("BEGIN; DECLARE events CURSOR FOR SELECT wal2cdc.snapshot()")
    events = reader.column("FETCH 1 FROM events")
    db.sql(f"BEGIN; {migration}")
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(reader.column, "FETCH ALL FROM events")
        try:
            wait_until_blocked(db, reader.pid)
            assert db.column(HELD, reader.pid) == []
            db.sql("TRUNCATE a")
        finally:
            db.sql("COMMIT")
    events += rest.result()
    assert [event["source"]["snapshot"] for event in events] == ["first", "true", *marks]
    assert [event["source"]["last"] for event in events] == [False] * (len(events) - 1) + [True]
    assert [event["after"]["body"] for event in events[:3]] == [body] * 3


def test_a_mark_is_filled_in_wherever_the_record_has_it(db):
    db.sql("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS SELECT 2 AS id; CREATE TABLE c AS SELECT 3 AS id")
    options = {
        "format": "record",
        "transforms": "unwrap",
        "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.unwrap.add.fields": "source.snapshot:mark,source.last:last",
        "transforms.unwrap.add.headers": "source.snapshot:mark",
    }
    assert [(r["value"], r["headers"]["__mark"]) for r in snapshot(db, options)] == [
        ({"id": number, "__mark": mark, "__last": mark == "last"}, mark)
        for number, mark in enumerate(["first", "last_in_data_collection", "last"], 1)
    ]


@pytest.mark.parametrize("query", ["SELECT wal2cdc.snapshot()", "SELECT * FROM wal2cdc.check(options => '{}')"])
def test_a_survey_holds_one_table_at_a_time(db, query):
    db.sql("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
    db.sql("BEGIN; LOCK b")
    reader = db.connect()
    reader.sql("SELECT")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(reader.sql, query)
        try:
            wait_until_blocked(db, reader.pid)
            assert db.column(HELD, reader.pid) == []
        finally:
            db.sql("COMMIT")
    reading.result()


@pytest.mark.majors(15)
@pytest.mark.parametrize("preset", ["readable", "debezium"])
def test_no_read_locks_a_row_types_table_or_a_filtered_one(db, preset):
    db.sql("""CREATE TABLE address (city text); CREATE TYPE area AS RANGE (subtype = address);
              CREATE TABLE orders (id int PRIMARY KEY, one address DEFAULT '(Rome)', many address[], area area)
                PARTITION BY LIST (id);
              CREATE TABLE part PARTITION OF orders DEFAULT;
              CREATE PUBLICATION some_rows FOR TABLE orders WHERE (id > 0) WITH (publish_via_partition_root)""")
    slot, migration = db.create_slot(), db.connect()
    db.sql("""INSERT INTO orders SELECT g, '(Oslo)', '{(Bergen)}', '["(A)",)' FROM generate_series(0, 1) g""")
    options = {"defaults": preset, "include.unknown.datatypes": True, "publication.name": "some_rows"}
    options["table.include.list"] = "public.orders"
    db.sql("SET lock_timeout = '1s'")
    migration.sql("BEGIN; LOCK address; LOCK ONLY orders")
    (row,) = snapshot(db, options)
    migration.sql("LOCK part")
    (event,) = slot.peek(options)
    assert event["after"] == row["after"]
    assert None not in event["after"].values()


RENAMES = [
    "ALTER TABLE s.p RENAME v TO w",
    "ALTER TABLE s.p RENAME TO q",
    "ALTER SCHEMA s RENAME TO z",
    "ALTER TABLE s.p DETACH PARTITION s.leaf",
    "DROP TABLE s.leaf; CREATE TABLE s.leaf PARTITION OF s.p DEFAULT",
]


def open_snapshot(db, has_begun):
    """A reader whose cursor has not come to the table s.p yet."""
    db.sql("""CREATE TABLE a AS SELECT generate_series(1, 3000) AS id; CREATE TABLE other (id int); CREATE SCHEMA s;
              CREATE TABLE s.p (id int, v text, old text) PARTITION BY LIST (id);
              CREATE TABLE s.leaf PARTITION OF s.p DEFAULT; INSERT INTO s.p VALUES (1, 'secret')""")
    reader = db.connect()
    options = '{"table.include.list": "public.a,s.p", "column.mask.with.3.chars": "s.p.v"}'
    reader.sql("BEGIN; DECLARE events CURSOR FOR SELECT wal2cdc.snapshot(%s)", options)
    if has_begun:
        reader.sql("FETCH 1 FROM events")
    return reader


@pytest.mark.parametrize("has_begun", [False, True])
@pytest.mark.parametrize("migration", RENAMES)
def test_a_snapshot_that_a_rename_has_overtaken_fails(db, migration, has_begun):
    reader = open_snapshot(db, has_begun)
    db.sql(migration)
    with pytest.raises(psycopg2.errors.SerializationFailure, match="after the snapshot was taken"):
        reader.sql("FETCH ALL FROM events")


@pytest.mark.parametrize("has_begun", [False, True])
def test_other_migrations_leave_a_snapshot_alone(db, has_begun):
    reader = open_snapshot(db, has_begun)
    db.sql("ALTER TABLE other RENAME TO another; ALTER TABLE s.p DROP old")
    assert reader.column("FETCH ALL FROM events")[-1]["after"] == {"id": 1, "v": "***"}
