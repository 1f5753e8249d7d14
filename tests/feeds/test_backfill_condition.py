"""A backfill's condition chooses rows, with its caller's rights."""

import pytest

from feeds.backfills import BACKFILL, interrupt, midway
from feeds.support import create_feed, ids, refused

CALL = "CALL wal2cdc.backfill('shop', 't', 3, condition => %s)"


@pytest.fixture
def feed(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, tier text, secret text);
              INSERT INTO t SELECT g, CASE WHEN g > 10 THEN 'gold' END, 's' || g FROM generate_series(1, 20) g;
              CREATE SCHEMA lists; CREATE TABLE lists.wanted AS SELECT 4 AS id; CREATE SEQUENCE counter""")
    return create_feed(db, {"table.include.list": "public.t", "backfill.markers": True})


@pytest.fixture
def loader(db, feed):
    db.sql("""CREATE ROLE loader LOGIN; GRANT EXECUTE ON ROUTINE wal2cdc.backfill TO loader;
              GRANT SELECT (id, tier) ON t TO loader; GRANT USAGE ON SCHEMA lists TO loader""")
    return db.connect("loader")


def rows(feed):
    return ids(event for event in feed.get() if event["op"] == "r")


def call(condition):
    return CALL.replace("%s", f"$${condition}$$")


def test_only_the_rows_that_meet_it_are_sent(db, feed):
    db.sql("SET search_path = public, lists; SET timezone = 'Asia/Tokyo'; ALTER TABLE t ADD n int DEFAULT 5")
    for condition, expected in [
        ("tier = 'gold' AND id % 4 = 0", [12, 16, 20]),
        ("t.id < 2 OR id = 19 -- the ends", [1, 19]),
        ("id IN (TABLE wanted)", [4]),
        ("id = n", [5]),
        ("id = extract(hour FROM to_timestamp(0))", [9]),
        ("tier <> 'gold'", []),
    ]:
        db.sql(CALL, condition)
        assert rows(feed) == expected, condition
        assert f"sent {len(expected)} rows" in db.notices[-1]
        assert db.sql("SELECT condition, rows_sent FROM wal2cdc.backfills") == [(condition, len(expected))]


def test_a_bad_one_is_an_error_before_anything_is_sent(db, feed):
    for sqlstate, condition in [
        ("42601", ""),
        ("42601", "id >"),
        ("42601", "true) OR (true"),
        ("42601", "true ORDER BY 1"),
        ("22023", "true; DELETE FROM t"),
        ("42703", "absent = 1"),
        ("42804", "id"),
        ("42803", "count(*) > 0"),
        ("22P02", "id = 'x'"),
        ("22012", "1 / (id - 2) > 0"),
        ("25006", "nextval('counter') > 0"),
    ]:
        assert "condition" in refused(db, sqlstate, CALL, condition)
    assert feed.get() == []
    assert db.sql("TABLE wal2cdc.backfills") == []
    assert db.value("SELECT count(*) FROM t") == 20


def test_it_must_fit_every_table_before_the_first_is_sent(db, feed):
    db.sql("""CREATE TABLE u (id int PRIMARY KEY);
              SELECT wal2cdc.alter_feed('shop', '{"table.include.list": "public.t,public.u"}')""")
    assert "public.u" in refused(db, "42703", "CALL wal2cdc.backfill('shop', condition => 'tier IS NULL')")
    assert feed.get() == []


def test_it_has_only_the_callers_rights(db, feed, loader):
    for condition in [
        "secret = 's1'",
        "t::text LIKE '%s1%'",
        "id IN (TABLE lists.wanted)",
        "EXISTS (SELECT FROM wal2cdc.feeds)",
        "set_config('role', 'postgres', false) <> ''",
    ]:
        refused(loader, "42501", CALL, condition)
    assert feed.get() == []
    loader.sql(CALL, "id = 3 AND current_user = 'loader' AND set_config('search_path', 'lists', false) <> ''")
    assert rows(feed) == [3]
    assert loader.value("SHOW search_path") == '"$user", public'


def test_it_is_refused_where_a_policy_hides_rows_from_the_caller(db, feed, loader):
    db.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id < 3)")
    assert "row-level security" in refused(loader, "42501", CALL, "id > 0")
    assert feed.get() == []


def test_a_grant_on_a_partitioned_table_covers_its_partitions(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY LIST (id);
              CREATE TABLE t_1 (v int, id int NOT NULL); ALTER TABLE t ATTACH PARTITION t_1 DEFAULT;
              INSERT INTO t VALUES (1, 2), (2, 1);
              CREATE ROLE loader LOGIN; GRANT SELECT ON t TO loader;
              GRANT EXECUTE ON ROUTINE wal2cdc.backfill TO loader""")
    feed = create_feed(db)
    db.connect("loader").sql(CALL, "t.v = 1")
    assert rows(feed) == [2]


def test_a_row_is_judged_as_it_is_when_it_is_sent(db, feed):
    midway(db, "t", 15, "UPDATE t SET tier = NULL WHERE id = 15", call("tier = 'gold'"))
    assert rows(feed) == [11, 12, 13, 14, 16, 17, 18, 19, 20]


def test_only_the_same_condition_resumes(db, feed):
    interrupt(db, "t", 15, call("id > 10"))
    assert rows(feed) == [11, 12, 13, 14]
    assert "id > 10" not in str(db.sql("SELECT * FROM wal2cdc.check('shop')"))
    db.sql(call("id < 3"))
    assert rows(feed) == [1, 2]
    db.sql(call("id > 10"))
    assert rows(feed) == [15, 16, 17, 18, 19, 20]
    interrupt(db, "t", 15, call("id > 10"))
    feed.get()
    db.sql(BACKFILL)
    assert rows(feed) == list(range(1, 21))
    assert db.sql("SELECT problem FROM wal2cdc.check('shop') WHERE object = 'shop'") == []
