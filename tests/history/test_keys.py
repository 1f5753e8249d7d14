"""A key finds its row by its type's equality, however it is spelled."""

import json
import random

import pytest

from history.logs import each, enable, history, now, refresh, row_at

TYPES = """
    CREATE EXTENSION citext;
    CREATE DOMAIN moment AS timestamp(2);
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TYPE pair AS (n numeric, s text)"""

LONG = random.Random(1).randbytes(2640).hex()[:2680]

# A type, a value as SQL, and other spellings of it.
KEYS = [
    ("timestamptz(3)", "2024-05-06 07:08:09.123Z", ["2024-05-06T07:08:09.123Z", "2024-05-06 09:08:09.123000+02"]),
    ("timestamp(0)", "2024-05-06 07:08:09", ["2024-05-06 07:08:09.0"]),
    ("moment", "2024-05-06 07:08:09.1", ["2024-05-06T07:08:09.1"]),
    ("time(1)", "07:08:09.5", ["7:08:09.500"]),
    ("date", "0044-03-15 BC", ["0044-03-15 BC"]),
    ("interval", "1 day", ["24 hours", "P1D"]),
    ("numeric", "1.50", [1.5, "1.500", "15e-1"]),
    ("numeric(6,2)", "2", [2, "2.0"]),
    ("float8", "-0", [0, "0"]),
    ("float4", "0.1", [0.1]),
    ("bigint", "9007199254740993", [9007199254740993, "9007199254740993"]),
    ("money", "12.5", ["12.50"]),
    ("boolean", "t", [True, "yes"]),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", ["A0EEBC999C0B4EF8BB6D6BB9BD380A11"]),
    ("char(4)", "ab", ["ab", "ab  "]),
    ("bpchar", "ab ", ["ab"]),
    ("citext", "Ana", ["ANA", "ana"]),
    ("bytea", "AB", ["QUI=", "\\x4142"]),
    ("inet", "10.0.0.1", ["10.0.0.1/32"]),
    ("bit(3)", "101", ["101"]),
    ("mood", "glad", ["glad"]),
    ("int[]", "{1,2}", [[1, 2], "{1, 2}"]),
    ("int4range", "[1,3)", ["[1,2]"]),
    ("pair", "(1.0,x)", [{"n": 1, "s": "x"}, "(1.00,x)"]),
    ("jsonb", '{"a": 1.0}', [{"a": 1}]),
    ("text", LONG, [LONG]),
]


def assert_found(db, keys, moment, operations):
    for key in keys:
        assert (row_at(db, {"k": key}, moment) or {}).get("v") == 1, key
        assert "".join(op for (op,) in history(db, {"k": key}, "op")) == operations, key


def test_every_type_of_key(db):
    db.sql(TYPES)
    for sql_type, value, spellings in KEYS:
        db.sql(f"CREATE TABLE t (k {sql_type} PRIMARY KEY, v int)")
        enable(db)
        db.sql("INSERT INTO t VALUES (%s, 1)", value)
        earlier = now(db)
        db.sql("UPDATE t SET v = 2")
        assert_found(db, spellings[:1], earlier, "cu")
        db.sql("DELETE FROM t")
        refresh(db)
        assert_found(db, spellings, earlier, "cud")
        as_logged = "SELECT wal2cdc.row_at('t', after - 'v', %s) = after FROM t_cdc_log WHERE op = 'c'"
        assert db.value(as_logged, earlier), sql_type
        db.sql("SELECT wal2cdc.disable_log('t'); DROP TABLE t, t_cdc_log")


@pytest.mark.parametrize(
    ("old", "new", "value", "key"),
    [
        ("int", "bigint", "7", 7),
        ("int", "text", "7", "7"),
        ("text", "int USING k::int", "07", 7),
        ("text", "citext", "Ana", "ANA"),
        ("text", "uuid USING k::uuid", "A0EEBC999C0B4EF8BB6D6BB9BD380A11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("timestamptz(3)", "timestamptz", "2024-05-06 07:08:09.123Z", "2024-05-06T07:08:09.123Z"),
        ("date", "timestamp", "2024-05-06", "2024-05-06T00:00:00"),
    ],
)
def test_a_key_whose_type_has_changed(db, old, new, value, key):
    db.sql(f"{TYPES}; CREATE TABLE t (k {old} PRIMARY KEY, v int)")
    enable(db)
    if old == "text":
        each(db, "INSERT INTO t VALUES ('no value of the new type')", "DELETE FROM t")
    db.sql("INSERT INTO t VALUES (%s, 1)", value)
    earlier = now(db)
    each(db, f"ALTER TABLE t ALTER k TYPE {new}", "UPDATE t SET v = 2")
    assert_found(db, [key], earlier, "cu")
    refresh(db)
    assert_found(db, [key], earlier, "cu")


def test_log_key_finds_a_key_as_events_spell_it(db):
    db.sql("CREATE TABLE t (k timestamptz(3) PRIMARY KEY)")
    enable(db)
    slot = db.create_slot()
    db.sql("INSERT INTO t VALUES ('2024-05-06 09:08:09.12+02')")
    (event,) = slot.get()
    refresh(db)
    assert db.column("SELECT op FROM t_cdc_log WHERE key = wal2cdc.log_key(%s)", json.dumps(event["after"])) == ["c"]


def test_a_bytea_that_is_also_base64_means_the_row_that_there_is(db):
    db.sql("CREATE TABLE t (k bytea PRIMARY KEY, v int); INSERT INTO t VALUES ('abcd', 1)")
    enable(db)
    assert_found(db, ["abcd"], now(db), "")
    db.sql("UPDATE t SET v = 1")
    assert_found(db, ["abcd"], now(db), "u")
    db.sql("INSERT INTO t VALUES (decode('abcd', 'base64'), 1)")
    assert_found(db, ["abcd"], now(db), "c")
    assert "read as base64" in db.notices[-1]


def test_a_key_that_would_be_cut_or_rounded_finds_no_other_row(db):
    db.sql("CREATE TABLE t (s varchar(2), n numeric(3,1), PRIMARY KEY (s, n))")
    enable(db)
    db.sql("INSERT INTO t VALUES ('ab', 1.5)")
    for key in [{"s": "abc", "n": 1.5}, {"s": "ab", "n": 1.51}]:
        assert (row_at(db, key, now(db)), history(db, key)) == (None, [])
