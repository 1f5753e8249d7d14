"""A backfill whose tables or options change under it sends all rows, or says why not."""

import psycopg2
import pytest

from feeds.backfills import BACKFILL, held_up, interrupt, lock_row, midway
from feeds.support import create_feed, ids, pull

ALL = list(range(1, 21))
SWAP = "ALTER TABLE t RENAME TO old; ALTER TABLE spare RENAME TO t"


@pytest.fixture
def feed(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(1, 20), 'old';
              CREATE TABLE spare (LIKE t INCLUDING ALL); INSERT INTO spare SELECT id, 'new' FROM t""")
    return create_feed(db, {"table.include.list": "public.t"})


@pytest.fixture
def split(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
              CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (1) TO (11);
              CREATE TABLE t_2 PARTITION OF t FOR VALUES FROM (11) TO (21);
              INSERT INTO t SELECT generate_series(1, 20)""")
    return create_feed(db, {"table.include.list": "public.t", "backfill.markers": True})


def alter(options):
    return f"SELECT wal2cdc.alter_feed('shop', '{options}')"


def reports(db):
    return [notice.partition('": ')[2].strip() for notice in db.notices if '": sent ' in notice]


def steps(events):
    return [event.get("status") or event["after"]["id"] for event in events]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (SWAP, "public.t was renamed to public.old, and replaced by another of its name"),
        ("DROP TABLE t; ALTER TABLE spare RENAME TO t", "public.t was dropped, and replaced by another of its name"),
    ],
)
def test_a_swap_is_an_error_and_the_same_call_sends_the_new_table(db, feed, change, error):
    with pytest.raises(psycopg2.errors.ObjectNotInPrerequisiteState, match=error):
        midway(db, "t", 10, change)
    assert reports(db) == []
    assert ids(feed.get()) == ALL[:9]
    db.sql(BACKFILL)
    assert [event["after"] for event in feed.get()] == [{"id": id, "v": "new"} for id in ALL]
    assert db.sql("SELECT table_name::text, rows_sent FROM wal2cdc.backfills") == [("t", 20)]


def test_a_swap_before_a_tables_turn_is_an_error_too(db, feed):
    db.sql("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)")
    db.sql(alter('{"table.include.list": "public.a,public.t"}'))
    with pytest.raises(psycopg2.Error, match="replaced by another"):
        midway(db, "a", 1, SWAP)
    assert reports(db) == ["sent 1 rows of public.a"]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ("DROP TABLE t", "public.t was dropped during"),
        ("ALTER SCHEMA public RENAME TO moved", "was renamed to moved.t"),
        ("ALTER TABLE t SET UNLOGGED", "was made unlogged"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", "has no primary key"),
        (alter('{"table.include.list": "public.spare"}'), "left the feed's options"),
        ("SELECT wal2cdc.drop_feed('shop')", "called off"),
    ],
)
def test_what_stops_it_is_called_by_its_name(db, feed, change, error):
    with pytest.raises(psycopg2.errors.ObjectNotInPrerequisiteState, match=error):
        midway(db, "t", 10, change)
    assert reports(db) == []


def test_a_rewrite_starts_the_table_over(db, feed):
    midway(db, "t", 10, "ALTER TABLE t ALTER v TYPE int USING id * 2")
    assert {event["after"]["id"]: event["after"]["v"] for event in feed.get()} == {id: id * 2 for id in ALL}
    assert reports(db) == ["sent 20 rows of public.t"]


def test_a_table_that_leaves_its_publication_for_a_moment_starts_over(db, feed):
    db.sql("CREATE PUBLICATION p FOR TABLE t")
    db.sql(alter('{"publication.name": "p"}'))
    with held_up(db, lock_row("t", 10)):
        db.sql(
            "ALTER PUBLICATION p DROP TABLE t; UPDATE t SET v = 'unseen' WHERE id = 1; ALTER PUBLICATION p ADD TABLE t"
        )
    assert {event["after"]["id"]: event["after"]["v"] for event in pull(db)} == dict(db.sql("TABLE t"))


def test_a_partition_that_is_attached_meanwhile_is_sent_before_the_end(db, split):
    db.sql("CREATE TABLE t_3 (id int PRIMARY KEY); INSERT INTO t_3 VALUES (21)")
    midway(db, "t_2", 15, "ALTER TABLE t ATTACH PARTITION t_3 DEFAULT")
    assert steps(split.get()) == ["BEGIN", *ALL, 21, "END"]


def test_a_partition_that_leaves_after_it_was_sent_starts_the_table_over(db, split):
    midway(db, "t_2", 15, "ALTER TABLE t DETACH PARTITION t_1")
    assert steps(split.get()) == ["BEGIN", *ALL, "BEGIN", *ALL[10:], "END"]


def test_a_writer_that_was_open_when_its_table_joined_the_feed_is_waited_for(db, feed):
    join_and_backfill = f"""DO $$ BEGIN PERFORM wal2cdc.alter_feed('shop', '{{"table.include.list": "public.spare"}}');
                            COMMIT; {BACKFILL}; END $$"""
    with held_up(db, "ANALYZE spare; INSERT INTO spare VALUES (0)", join_and_backfill) as (writer, _):
        writer.sql("COMMIT")
    assert ids(event for event in feed.get() if event["op"] == "r") == [0, *ALL]


def test_maintenance_is_not_waited_for(db, feed):
    db.connect().sql("BEGIN; ANALYZE t")
    db.sql("SET lock_timeout = '10s'")
    db.sql(BACKFILL)
    assert ids(feed.get()) == ALL


def test_a_connected_reader_gets_a_table_that_is_added(db, feed):
    with feed.stream() as stream:
        db.sql("DELETE FROM t WHERE id = 1")
        stream.events(1)
        db.sql(alter('{"table.include.list": "public.t,public.spare"}'))
        db.sql("CALL wal2cdc.backfill('shop', 'spare')")
        assert ids(stream.events(20)) == ALL
    assert reports(db) == ["sent 20 rows of public.spare"]


def test_options_that_change_meanwhile_apply_from_their_commit_with_a_warning(db, feed):
    with feed.stream() as stream:
        db.sql("DELETE FROM t WHERE id = 20")
        stream.events(1)
        midway(db, "t", 10, alter('{"column.mask.with.1.chars": "public.t.v"}'))
        assert [event["after"]["v"] for event in stream.events(19)] == ["old"] * 9 + ["*"] * 10
    assert sum("changed during the backfill of table public.t" in notice for notice in db.notices) == 1


@pytest.mark.parametrize(
    "change", [alter('{"column.exclude.list": "public.t.v"}'), "ALTER TABLE t ADD w int DEFAULT 1"]
)
def test_it_does_not_resume_under_other_options_or_columns(db, feed, change):
    interrupt(db, "t", 10)
    feed.get()
    db.sql(change)
    db.sql(BACKFILL)
    assert ids(feed.get()) == ALL


def test_a_reader_is_warned_of_rows_that_its_own_options_skip(db, feed):
    db.sql(BACKFILL)
    assert feed.get({"table.include.list": "public.spare"}) == []
    (warning,) = [notice for notice in db.notices if "skipped rows that a backfill sent" in notice]
    assert "public.t" in warning


@pytest.mark.parametrize(("markers", "expected"), [(False, ALL[14:]), (True, ["BEGIN", *ALL, "END"])])
def test_progress_as_the_first_release_stored_it_is_resumed_unless_markers_are_wanted(db, split, markers, expected):
    db.sql(alter(f'{{"backfill.markers": "{markers}"}}'))
    interrupt(db, "t_2", 15)
    split.get()
    db.sql("""UPDATE wal2cdc._backfills SET root = DEFAULT, marker_id = NULL, table_version = NULL,
                                            feed_revision = NULL, column_count = NULL""")
    fix = db.value("SELECT fix FROM wal2cdc.check('shop') WHERE object = 'shop'")
    assert fix == "CALL wal2cdc.backfill('shop', 'public.t_2');"
    db.sql(BACKFILL)
    assert steps(split.get()) == expected
    assert db.sql("SELECT fix FROM wal2cdc.check('shop') WHERE object = 'shop'") == []


@pytest.mark.parametrize("is_resumed", [False, True], ids=["running", "resumed"])
@pytest.mark.parametrize(
    "absence",
    [
        "ALTER TABLE t DETACH PARTITION t_1; {}; ALTER TABLE t ATTACH PARTITION t_1 FOR VALUES FROM (1) TO (11)",
        "ALTER TABLE t RENAME TO away; {}; ALTER TABLE away RENAME TO t",
    ],
    ids=["detached", "renamed"],
)
def test_rows_that_changed_while_they_were_out_of_the_feed_are_sent_again(db, split, absence, is_resumed):
    db.sql("DELETE FROM t WHERE id = 1")
    pull(db)
    statements = absence.format("INSERT INTO t_1 VALUES (1)")
    if is_resumed:
        interrupt(db, "t", 15)
        db.sql(statements)
        db.sql(BACKFILL)
    else:
        midway(db, "t", 15, statements)
    assert steps(pull(db))[-22:] == ["BEGIN", *ALL, "END"]
