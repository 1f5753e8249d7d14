"""Children by inheritance."""

import pytest

from .support import create_feed, pull, snapshot

THROUGH_ROOT = {"table.include.list": "public.m", "publish.via.inheritance.root": True}


@pytest.fixture(autouse=True)
def _family(db):
    db.sql(
        """CREATE TABLE m (id int PRIMARY KEY, secret text);
        CREATE TABLE m_1 (extra int, secret text, id int PRIMARY KEY); ALTER TABLE m_1 INHERIT m;
        CREATE TABLE m_11 (PRIMARY KEY (id)) INHERITS (m_1)"""
    )


def sources(events):
    return [(event["op"], event["source"]["table"], event["source"].get("partition")) for event in events]


def test_rules_of_any_parent_cover_its_children(db):
    create_feed(db, {"column.exclude.list": "public.m.secret", "column.mask.with.1.chars": "public.other.note"})
    db.sql("CREATE TABLE other (note text); CREATE TABLE both_ (PRIMARY KEY (id)) INHERITS (other, m)")
    db.sql("INSERT INTO m_11 VALUES (0, 'x', 1); INSERT INTO both_ VALUES ('x', 2, 'x')")
    db.sql("ALTER TABLE both_ NO INHERIT m; UPDATE both_ SET id = id")
    assert [event["after"] for event in pull(db)] == [{"extra": 0, "id": 1}, *[{"note": "*", "id": 2}] * 2]


def test_children_are_captured_and_named_as_their_root(db):
    create_feed(db, THROUGH_ROOT)
    db.sql("INSERT INTO m VALUES (1, 'a'); INSERT INTO m_1 VALUES (0, 'b', 2); INSERT INTO m_11 VALUES (0, 'c', 3)")
    db.sql("DELETE FROM m WHERE id = 3")
    events = pull(db)
    assert sources(events) == [("c", "m", None), ("c", "m", "m_1"), ("c", "m", "m_11"), ("d", "m", "m_11")]
    assert list(events[2]["after"].items()) == [("id", 3), ("secret", "c")]
    rows = [event["after"] for event in events[:2]]
    assert [event["after"] for event in snapshot(db, THROUGH_ROOT)] == rows
    db.sql("CALL wal2cdc.backfill('shop', 'm')")
    assert [event["after"] for event in pull(db)] == rows


def test_a_table_is_sent_under_the_root_only_while_it_inherits(db):
    create_feed(db, THROUGH_ROOT)
    for n, step in enumerate(["SELECT", "ALTER TABLE m_1 NO INHERIT m", "ALTER TABLE m_1 INHERIT m"]):
        db.sql(f"{step}; INSERT INTO m_11 (id) VALUES ({n})")
    assert [event["after"]["id"] for event in pull(db)] == [0, 2]


def test_a_child_without_a_key_has_its_roots(db):
    create_feed(db, THROUGH_ROOT | {"format": "record"})
    db.sql("CREATE TABLE m_2 () INHERITS (m); INSERT INTO m_2 VALUES (7, 'a')")
    assert [(record["topic"], record["key"]) for record in pull(db)] == [("shop.public.m", {"id": 7})]


@pytest.mark.parametrize(
    ("tables", "partitions"),
    [("m", [None]), ("ONLY m", ["m"]), ("m_1", ["m_1", "m_11"]), ("ONLY m, m_11", ["m", "m_11"])],
)
def test_a_truncate_says_which_rows_are_gone(db, tables, partitions):
    create_feed(db, THROUGH_ROOT)
    db.sql(f"TRUNCATE {tables}")
    assert sources(pull(db)) == [("t", "m", partition) for partition in partitions]


@pytest.mark.majors(15)
def test_the_roots_publication_covers_later_children(db):
    db.sql("CREATE PUBLICATION p FOR TABLE ONLY m WHERE (id > 1)")
    create_feed(db, {"publication.name": "p", "publish.via.inheritance.root": True})
    db.sql("INSERT INTO m_11 (id) VALUES (1), (2)")
    assert [(event["source"]["table"], event["after"]["id"]) for event in pull(db)] == [("m", 2)]
