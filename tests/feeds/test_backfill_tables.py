"""Which tables a backfill takes."""

import pytest

from feeds.backfills import BACKFILL
from feeds.support import create_accounts, create_feed, ids, refused

OUTBOX = """CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, payload jsonb);
            INSERT INTO outbox VALUES (1, 'order', '7', '{"n": 1}')"""
ROUTER = {
    "transforms": "o",
    "transforms.o.type": "io.debezium.transforms.outbox.EventRouter",
    "transforms.o.predicate": "p",
    "predicates": "p",
    "predicates.p.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
    "predicates.p.pattern": ".*outbox",
}


@pytest.mark.parametrize("options", [{"outbox.table": "public.outbox"}, ROUTER], ids=["option", "transform"])
def test_an_outbox_is_sent_only_when_named(db, options):
    create_accounts(db, 1)
    db.sql(OUTBOX)
    feed = create_feed(db, options | {"format": "record"})
    db.sql(BACKFILL)
    assert [record["topic"] for record in feed.get()] == ["shop.public.accounts"]
    db.sql("CALL wal2cdc.backfill('shop', 'outbox')")
    assert [record["topic"] for record in feed.get()] == ["outbox.event.order"]


def test_a_feed_of_only_an_outbox_says_so(db):
    db.sql(OUTBOX)
    feed = create_feed(db, {"outbox.table": "public.outbox", "format": "record"})
    db.sql(BACKFILL)
    assert "only outbox tables" in db.notices[-1]
    assert feed.get() == []


def test_every_table_without_a_key_is_named_and_can_be_skipped(db):
    create_accounts(db, 2)
    db.sql("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE z AS SELECT 1 AS id")
    feed = create_feed(db)
    error = refused(db, "55000", BACKFILL)
    assert "public.a, public.z" in error and "skip_keyless => true" in error
    assert feed.get() == []
    db.sql("CALL wal2cdc.backfill('shop', skip_keyless => true)")
    assert ids(feed.get()) == [2, 4]
    assert any("WARNING" in notice and "public.a, public.z" in notice for notice in db.notices)
    refused(db, "55000", "CALL wal2cdc.backfill('shop', 'a', skip_keyless => true)")


@pytest.mark.majors(18)
def test_a_not_null_that_is_not_valid_makes_no_key(db):
    db.sql("CREATE TABLE t (id int UNIQUE); INSERT INTO t VALUES (1), (2), (NULL), (NULL)")
    db.sql("ALTER TABLE t ADD CONSTRAINT filled NOT NULL id NOT VALID")
    feed = create_feed(db)
    assert "validated" in refused(db, "55000", BACKFILL)
    db.sql("DELETE FROM t WHERE id IS NULL; ALTER TABLE t VALIDATE CONSTRAINT filled")
    db.sql(BACKFILL)
    assert ids(event for event in feed.get() if event["op"] == "r") == [1, 2]


@pytest.mark.parametrize(("via_root", "expected"), [(True, [1, 2]), (False, [1])])
def test_a_parent_has_its_childrens_rows_only_if_they_are_sent_under_its_name(db, via_root, expected):
    db.sql("""CREATE TABLE m (id int PRIMARY KEY); CREATE TABLE m_1 (PRIMARY KEY (id)) INHERITS (m);
              INSERT INTO m VALUES (1); INSERT INTO m_1 VALUES (2)""")
    feed = create_feed(db, {"publish.via.inheritance.root": via_root})
    db.sql("CALL wal2cdc.backfill('shop', 'm')")
    assert sorted(ids(feed.get())) == expected
    db.sql(BACKFILL)
    assert sorted(ids(feed.get())) == [1, 2]


def test_the_right_to_call_it_is_enough(db):
    create_accounts(db, 1)
    feed = create_feed(db)
    db.sql("CREATE ROLE loader LOGIN; GRANT EXECUTE ON ROUTINE wal2cdc.backfill TO loader")
    loader = db.connect("loader")
    loader.sql(BACKFILL)
    assert ids(feed.get()) == [2]
    assert loader.sql("SELECT current_user::text, current_setting('search_path')") == [("loader", '"$user", public')]
