"""A consumer that only obeys the events ends equal to the source, and is never shown a hidden value."""

import os
import random

import pytest

from feeds.support import create_feed
from migrations.consumer import Consumer
from migrations.generator import RULES, UNCAPTURED, Migrator
from migrations.source import SECRET, TABLES, visible_rows, writers

FIRST, LAST = map(int, os.environ.get("MIGRATION_SEEDS", "0-5").split("-"))
STEPS = 30
SCOPES = {"all": {}, "filters": {"table.exclude.list": UNCAPTURED}, "publication": {"publication.name": "pub"}}
OPTIONS = {"include.schema.changes": True, "publish.via.inheritance.root": True, "message.prefix.include.list": "end"}


def expected_copy(db, scope):
    copy = {}
    for _, schema, name, table in db.sql(TABLES):
        listing = "SELECT to_jsonb(p) FROM pg_publication_tables p WHERE (schemaname, tablename) = (%s, %s)"
        for entry in db.column(listing, schema, name) if scope == "publication" else [{}]:
            copy[schema, name] = visible_rows(db, table, entry.get("attnames"), entry.get("rowfilter"))
    return copy


def assert_equal(db, consumer, scope):
    consumer.read()
    consumer.backfill(may_fail=False)
    consumer.read()
    assert [event for event in consumer.seen if SECRET in repr(event)] == []
    copy = {table.name: list(table.rows.values()) for table in consumer.tables.values()}
    expected = expected_copy(db, scope)
    assert copy.keys() == expected.keys()
    for name, rows in expected.items():
        assert (name, [row for row in copy[name] if row not in rows]) == (name, [])
        assert (name, [row for row in rows if row not in copy[name]]) == (name, [])


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_a_copy_follows_random_migrations(db, installation, seed):
    dice, scope = random.Random(seed), list(SCOPES)[seed % len(SCOPES)]
    migrator = Migrator(db.connect(), dice, scope, installation.major)
    has_markers = seed % 4 > 1
    feed = create_feed(db, OPTIONS | RULES | SCOPES[scope] | {"backfill.markers": has_markers})
    consumer = Consumer(feed, random.Random(seed), is_connected=seed % 2 > 0, has_markers=has_markers)
    try:
        for kind in ("plain", "plain", "partitioned", "inherited"):
            migrator.create_table(kind)
        # A later backfill would mend what an earlier event has missed, so the copy is compared often.
        for _ in range(STEPS // 3):
            with writers(db, dice.randrange(10**9)):
                for _ in range(3):
                    migrator.step()
                    if dice.random() < 0.3:
                        consumer.read()
                        consumer.backfill(may_fail=True)
            assert_equal(db, consumer, scope)
    finally:
        print(*migrator.log, sep=";\n")
