"""Composite values that were made before ALTER TYPE … ALTER ATTRIBUTE, and stored after it."""

import base64
import json
import random

import psycopg2
import pytest

from feeds.support import create_feed, refused, snapshot

PLACEHOLDER = "__debezium_unavailable_value"
AS_TEXT = {"defaults": "debezium", "include.unknown.datatypes": True}
TYPES = """
    CREATE TYPE pair AS (a int, b text);
    CREATE DOMAIN checked AS pair;
    CREATE DOMAIN pairs AS pair[];
    CREATE TYPE wrapper AS (gone int, label text, inside pair, more pair[]);
    ALTER TYPE wrapper DROP ATTRIBUTE gone;
    CREATE TYPE span AS RANGE (subtype = pair, multirange_type_name = spans);
"""
# Each type with a value that has the pair {0} somewhere inside.
NESTINGS = {
    "pair[]": "ARRAY[NULL, {0}]",
    "checked[]": "ARRAY[{0}::checked]",
    "pairs": "ARRAY[[{0}], [{0}]]::pairs",
    "wrapper": "ROW('x', {0}, NULL)::wrapper",
    "wrapper[]": "ARRAY[ROW(repeat('x', 100000), NULL, ARRAY[{0}])::wrapper]",
    "span": "span(NULL, {0})",
    "spans": "spans(span({0}, NULL))",
}


@pytest.fixture
def stamping(db):
    if not db.sql("SELECT 1 FROM pg_settings WHERE name = 'composite_type_mismatch'"):
        pytest.skip("this minor release does not stamp composite values")
    db.sql(TYPES)
    return db


def store_outdated(db, data_type, value, altering="ALTER TYPE pair ALTER ATTRIBUTE b TYPE tsvector"):
    """Row 1 of the table "kept" gets an outdated value, and row 2 a good one. An array is held without a check."""
    old, new = (value.format(f"ROW(1, '{word}')::pair") for word in ("red green blue", "new"))
    db.sql("CREATE DOMAIN held AS " + data_type)
    db.sql(f"""DO $$ DECLARE old held[] := ARRAY[({old})::held]; BEGIN
                 {altering};
                 CREATE TABLE kept (id int PRIMARY KEY, v {data_type});
                 ALTER TABLE kept REPLICA IDENTITY FULL;
                 INSERT INTO kept VALUES (1, old[1]);
               END $$""")
    db.sql(f"INSERT INTO kept VALUES (2, {new})")


def missing(event):
    return event["source"].get("unavailable", [])


@pytest.mark.parametrize(("data_type", "value"), [("pair", "{0}"), *NESTINGS.items()], ids=["pair", *NESTINGS])
def test_every_surface_flags_it(stamping, data_type, value):
    db = stamping
    slot = create_feed(db)
    store_outdated(db, data_type, value)
    with pytest.raises(psycopg2.Error, match="was altered after"):
        db.sql("SELECT v::text FROM kept WHERE id = 1")
    db.sql("CALL wal2cdc.backfill('shop')")
    for options in ({}, AS_TEXT, {"schemas.enable": True}, {"unavailable.value.mode": "omit"}):
        events = [event.get("payload", event) for event in slot.peek(options) + snapshot(db, options)]
        assert [missing(event) for event in events] == [["after.v"], []] * 3
        bad, good = (json.dumps(event["after"]) for event in events[:2])
        if options is AS_TEXT:
            assert base64.b64encode(PLACEHOLDER.encode()).decode() in bad
        else:
            assert (PLACEHOLDER in bad, "new" in good) == ("unavailable.value.mode" not in options, True)
    images = db.column("SELECT wal2cdc._row_image(k.*) FROM kept k ORDER BY id")
    assert images == [event["after"] for event in slot.peek()[:2]]
    assert images[0] == {"id": 1, "v": PLACEHOLDER}


def test_an_old_row_that_has_one(stamping):
    db = stamping
    store_outdated(db, "pair[]", "ARRAY[{0}]")
    slot = db.create_slot()
    db.sql("UPDATE kept SET id = 3 WHERE id = 1; UPDATE kept SET v = '{}' WHERE id = 3")
    events = slot.peek({"before.image": "full", "key.change": "update"})
    assert [missing(event) for event in events] == [["before.v", "after.v"], ["before.v"]]
    assert events[1]["after"] == {"id": 3, "v": []}


def test_a_delete_of_one(stamping):
    store_outdated(stamping, "pair", "{0}")
    slot = stamping.create_slot()
    stamping.sql("DELETE FROM kept")
    assert [missing(event) for event in slot.peek({"before.image": "full"})] == [["before.v"], []]


def test_a_tables_row_type_that_was_altered(stamping):
    db = stamping
    slot = db.create_slot()
    db.sql("CREATE TABLE account (n bigint)")
    store_outdated(db, "account", "ROW(250)::account", "ALTER TABLE account ALTER n TYPE float8")
    db.sql("CREATE TABLE archive AS SELECT k AS v FROM kept k ORDER BY id")
    assert [missing(event) for event in slot.peek() + slot.peek(AS_TEXT)] == [["after.v"], []] * 4
    assert "older than" in refused(db, "55000", "SELECT wal2cdc._row_image(v) FROM kept WHERE id = 1")


@pytest.mark.parametrize(
    "altering",
    [
        "ALTER TYPE pair ADD ATTRIBUTE c int",
        "ALTER TYPE pair DROP ATTRIBUTE a",
        "ALTER TYPE pair DROP ATTRIBUTE b",
        "ALTER TYPE pair RENAME ATTRIBUTE b TO z",
        "ALTER TYPE pair ADD ATTRIBUTE c int; ALTER TYPE pair ALTER ATTRIBUTE c TYPE text",
        "ALTER TYPE pair ADD ATTRIBUTE c int; ALTER TYPE pair ALTER ATTRIBUTE a TYPE real",
        "ALTER TYPE pair ALTER ATTRIBUTE a TYPE real; ALTER TYPE pair DROP ATTRIBUTE a",
        "ALTER TYPE pair ALTER ATTRIBUTE b TYPE text",
        "ALTER TYPE pair ALTER ATTRIBUTE b TYPE varchar",
    ],
)
def test_it_is_flagged_exactly_where_the_server_refuses_it(stamping, altering):
    db = stamping
    slot = db.create_slot()
    db.sql(f"""DO $$ DECLARE old pair[] := ARRAY[ROW(1, 'x')::pair]; BEGIN
                 {altering}; CREATE TABLE kept (v pair); INSERT INTO kept VALUES (old[1]); END $$""")
    try:
        expected = (db.value("SELECT v::text FROM kept"), [])
    except psycopg2.Error:
        expected = (PLACEHOLDER, ["after.v"])
    (event,) = slot.peek(AS_TEXT)
    assert (base64.b64decode(event["after"]["v"]).decode(), missing(event)) == expected


def test_the_text_of_nested_values_is_the_servers(db):
    db.sql(TYPES)
    db.sql("""CREATE TYPE wide AS (t timestamptz, c "char", u uuid, f float8, n name, i int[], r int4range, b bytea);
              CREATE TYPE nothing AS (); CREATE TABLE holder (n bigint, inside pair);
              CREATE TYPE everything AS (p pair, ps pair[], d pairs[], w wrapper, h holder, r span, rs span[],
                                         m spans, wide wide, nothing nothing);
              CREATE TABLE t (id serial PRIMARY KEY, v everything)""")
    db.sql("SET TimeZone = 'UTC'")
    slot, chance = db.create_slot(), random.Random(1)

    def pair(number=None):
        if number is None and chance.random() < 0.2:
            return "NULL::pair"
        word = "".join(chance.choices('"\\(){}[], \t\n\v\f\réxN', k=chance.choice([0, 1, 1, 1, 5, 200])))
        text = chance.choice([f"$t${word}$t$"] * 4 + ["NULL", "'NULL'"])
        return f"ROW({chance.choice([1, 'NULL']) if number is None else number}, {text})::pair"

    def span(first):
        lower, upper = (chance.choice([pair(first + step)] * 4 + ["NULL"]) for step in (0, 1))
        return chance.choice([f"span({lower}, {upper}, '{ends}')" for ends in ("[]", "()", "[)")] + ["'empty'::span"])

    for _ in range(60):
        array = chance.choice(
            ["'{}'::pair[]", f"ARRAY[{pair()}, {pair()}]", f"array_fill({pair()}, '{{2,3}}', '{{-1,1}}')"]
        )
        spans = ", ".join(span(10 * number) for number in range(chance.randrange(8)))
        wide = "ROW(now(), 'c', gen_random_uuid(), 0.1, 'a b', '{1,NULL}', '[1,3)', 'x')"
        db.sql(f"""INSERT INTO t (v) VALUES (ROW({pair()}, {array}, ARRAY[({array})::pairs], ROW('', {pair()}, {array}),
                   ROW(1, {pair()}), {span(0)}, ARRAY[{span(0)}], spans({spans}), {wide}, '()'))""")
    texts = [base64.b64decode(event["after"]["v"]).decode() for event in slot.peek(AS_TEXT)]
    assert texts == db.column("SELECT v::text FROM t ORDER BY id")
