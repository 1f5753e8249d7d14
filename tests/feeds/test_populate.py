"""populate turns an image into a row again. debezium/test_round_trip.py tries each common type's whole range."""

import json
import re

import pytest

from docs.pages import blocks
from feeds.support import create_feed, refused
from harness import ROOT

ODD_TYPES = r"""
    CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('NULL', 'a"b'); CREATE DOMAIN pictures AS bytea[];
    CREATE TYPE part AS (gone int, day date, doc jsonb, pics pictures, empty text, "é" mood[]);
    ALTER TYPE part DROP ATTRIBUTE gone;
    CREATE TABLE t (gone int, part part, parts part[], sets pictures[], boxes box[], vector int2vector, bits varbit,
                    tags hstore, span tstzrange, class regclass, docs json[], page xml, at timestamptz(3),
                    cost money[]);
    ALTER TABLE t DROP gone;
    INSERT INTO t
    SELECT part, ARRAY[[part, NULL]], ARRAY[(part).pics], '{(1,1),(0,0);(2,2),(1,1)}', '1 2', '0010', 'a=>"b,\"c"',
           '[0044-03-15 BC,)', 't', ARRAY['[1, "a"]', 'null', '"x"']::json[], 'a<b/>', '0001-01-01 00:00:00.123Z BC',
           '{-1.50,NULL}'
    FROM (SELECT ('0044-03-15 BC', '{"a": "\\ \""}', ARRAY['\x00ff'::bytea], '', '{"NULL",NULL,"a\"b"}')::part)
        made (part);
    INSERT INTO t DEFAULT VALUES"""


@pytest.mark.parametrize("encoding", ["UTF8", "LATIN1", "SQL_ASCII"])
def test_nested_and_odd_types_come_back_whatever_the_sessions_settings(new_db, encoding):
    db = new_db(clauses=f"ENCODING '{encoding}' LC_COLLATE 'C' LC_CTYPE 'C'")
    # Flattened, since under SQL_ASCII the operator -> refuses an event's escapes.
    create_feed(db, {"flatten": True})
    db.sql(ODD_TYPES)
    db.sql("SET DateStyle = 'SQL, DMY'; SET array_nulls = off; SET xmloption = document; SET TimeZone = 'Asia/Kolkata'")
    back = db.column("SELECT wal2cdc.populate(NULL::t, data)::text FROM wal2cdc.pull('shop')")
    assert back == db.column("SELECT t::text FROM t")
    assert len(back) == 2


@pytest.fixture
def copy(db):
    db.sql("CREATE DOMAIN short AS varchar(3); CREATE TABLE t (id int, code short, pic bytea, day date)")
    return db


def test_what_the_image_lacks_comes_from_the_given_row(copy):
    populated = "SELECT wal2cdc.populate(%s::t, %s)::text"
    assert copy.value(populated, None, '{"id": 1, "other": 2}') == "(1,,,)"
    assert copy.value(populated, "(1,abc,,2024-02-29)", '{"id": 2, "day": null}') == "(2,abc,,)"
    assert [copy.value(populated, None, image) for image in (None, "null")] == [None, None]


@pytest.mark.parametrize(
    ("image", "sqlstate", "cause"),
    [
        ('{"pic": "__debezium_unavailable_value"}', "55000", 'placeholder for column "pic"'),
        ('{"code": "abcd"}', "22001", "too long"),
        ('{"day": 19782}', "22023", "not a string"),
        ('{"pic": "?"}', "22023", "not base64"),
        ('{"id": [1]}', "22023", "not a single value"),
        (r'{"code": "\u0000"}', "22023", "code"),
        ("[]", "22023", "JSON object"),
    ],
)
def test_what_is_not_a_rows_value_is_refused(copy, image, sqlstate, cause):
    assert cause in refused(copy, sqlstate, "SELECT wal2cdc.populate(NULL::t, %s)", image)


def test_the_first_argument_must_be_a_row(db):
    refused(db, "22023", "SELECT wal2cdc.populate(NULL::int, '{}')")


BUILT_IN = {
    "jsonb": ["null", '"null"', '""', "[null]", "1.50"],
    "json": ["null", ' {"a": 1, "a": 2} ', r'"\u0000"'],
    "text": ["", "null", "NULL", " {a,b} ", '"', "\\"],
    "bytea": ["", r"\x00"],
    '"char"': ["", "a", r"\351", "\\"],
    "bit(1)": ["1"],
    "varbit": ["", "000101"],
    "numeric(5,2)": ["NaN", "-0.01"],
    "time(0)": ["24:00"],
    "interval year to month": ["-1-2"],
    "interval": ["-1 day +0.000001 sec", "0"],
    "inet": ["::1", "10.0.0.1/8"],
    "cidr": ["10/8"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "point": ["(1e-300,NaN)"],
    "line": ["{1,-1,0.1}"],
    "path": ["[(0,0),(1,1)]"],
    "polygon": ["((0,0),(1,1),(1,0))"],
    "circle": ["<(0,0),0.1>"],
    "box": ["(1,1),(0,0)"],
    "tsvector": ["", "'a b':1A 'it''s'"],
    "tsquery": ["a & !b:*"],
    "jsonpath": ['$."a b"[*] ? (@ > 1)'],
    "xml": ["", "<a>&amp;</a>"],
    "pg_lsn": ["FFFFFFFF/0"],
    "tid": ["(1,2)"],
    "xid8": ["18446744073709551615"],
    "regtype": ["int4[]"],
    "regprocedure": ["abs(int)"],
    "aclitem": ["=r/postgres"],
    "oidvector": ["", "1 4294967295"],
    "int2vector": ["", "-1 2"],
    "int4range": ["empty", "(,)", "[1,5]"],
    "numrange": ["(1.10,Infinity]"],
    "daterange": ["[-infinity,0044-03-15 BC)"],
    "tsrange": ["[2024-01-01 00:00:00.5,infinity]"],
    "tstzmultirange": ["{}", "{[2020-01-01,2021-01-01),[2022-01-01,)}"],
    "words": ['["a,b","c\\"")'],
    "pair": ["(,)", '(null,"")', '("""x""",NULL)'],
    "nest": ['("(,)","{""(null,)"",NULL}")', "(,{})"],
    "nothing": ["()"],
    "pairs": ['["(1,a)","(2,b)")'],
    "checked": ["(1,a)"],
    "moment": ["0044-03-15 12:00:00.123 BC", "infinity"],
    "grid": ["{}", "{1,NULL}", "{{1,2},{3,NULL}}"],
}
TYPES = """
    CREATE TYPE words AS RANGE (subtype = text); CREATE TYPE pair AS (doc jsonb, label text);
    CREATE TYPE nest AS (one pair, many pair[]); CREATE TYPE nothing AS (); CREATE TYPE pairs AS RANGE (subtype = pair);
    CREATE DOMAIN checked AS pair; CREATE DOMAIN moment AS timestamptz(3); CREATE DOMAIN grid AS int[]"""
OF_EXTENSIONS = {
    "hstore": {"hstore": ["", 'a=>NULL,"b\\""=>"NULL"']},
    "ltree": {"ltree": ["", "a.b"], "lquery": ["a.*{1}"]},
    "cube": {"cube": ["(1,2),(3,0.1)"]},
    "citext": {"citext": ["MiXed"]},
    "postgis": {
        "geometry": ["POINT EMPTY", "SRID=3857;POINT ZM (0.1 2 3 4)", "CIRCULARSTRING(0 0,1 1,2 0)"],
        "geometry(point,4326)": ["SRID=4326;POINT(1 2)"],
        "geography": ["POLYGON((0 0,1 1,1 0,0 0))"],
        "box3d": ["BOX3D(0 0 0,1 1 1.5)"],
    },
}


def altered(db, samples):
    """The samples that do not come back the same: alone, in a list with a null, or in two dimensions."""
    create_feed(db)
    for number, (name, literals) in enumerate(samples.items()):
        db.sql(f"CREATE TABLE t{number} (one {name}, list {name}[], square {name}[])")
        db.sql(f"INSERT INTO t{number} (one) VALUES (NULL)" + ", (%s)" * len(literals), *literals)
        is_array = name in ("grid", "oidvector", "int2vector")
        square = "NULL" if is_array else "ARRAY[[one], [one]]"
        lists = f"format('{{%s,NULL}}', to_json(one::text))::{name}[]" if is_array else "ARRAY[one, NULL]"
        db.sql(f"INSERT INTO t{number} SELECT one, {lists}, {square} FROM t{number} WHERE num_nonnulls(one) = 1")
    db.sql("CREATE TEMP TABLE events AS SELECT data::text FROM wal2cdc.pull('shop')")
    images = [json.loads(text, parse_int=str, parse_float=str) | {"text": text} for text in db.column("TABLE events")]
    found = []
    for number, name in enumerate(samples):
        texts = [event["text"] for event in images if event["source"]["table"] == f"t{number}"]
        after = [re.search(r'"after":(.*),"source":', text)[1] for text in texts]
        back = db.column(f"SELECT wal2cdc.populate(NULL::t{number}, i::json)::text FROM unnest(%s) i", after)
        rows = db.column(f"SELECT t::text FROM t{number} t")
        found += [(name, row, other) for row, other in zip(rows, back, strict=True) if row != other]
    return found


def test_every_kind_of_type_comes_back(db):
    db.sql(TYPES)
    assert altered(db, BUILT_IN) == []


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.extension(name)) for name in OF_EXTENSIONS])
def test_the_types_of_extensions_come_back(db, name):
    db.sql(f"CREATE EXTENSION {name}")
    assert altered(db, OF_EXTENSIONS[name]) == []


def test_an_array_keeps_its_elements_and_starts_at_one(db):
    db.sql("CREATE TABLE t (v int[]); INSERT INTO t VALUES ('[-1:0][5:6]={{1,NULL},{3,4}}')")
    back = db.value("SELECT (wal2cdc.populate(NULL::t, data -> 'after')).v::text FROM wal2cdc.snapshot()")
    assert back == "{{1,NULL},{3,4}}"


@pytest.mark.parametrize("options", [{}, {"schemas.enable": True}], ids=["plain", "schemas"])
def test_the_placeholder_of_an_unchanged_large_value_is_refused_in_any_type(db, options):
    text = "repeat('1', 9000)"
    values = {
        "text": text,
        "bytea": f"{text}::bytea",
        "jsonb": f"to_jsonb({text})",
        "numeric": f"{text}::numeric",
        "varbit": "repeat('1', 90000)::varbit",
        "text[]": f"ARRAY[{text}]",
        "bytea[]": f"ARRAY[{text}::bytea]",
        "int[]": "array_fill(1, '{9000}')",
        "uuid[]": "array_fill(gen_random_uuid(), '{900}')",
        "pair": f"ROW(NULL, {text})::pair",
    }
    db.sql(TYPES)
    for number, (name, value) in enumerate(values.items()):
        db.sql(f"CREATE TABLE t{number} (id int, v {name}); ALTER TABLE t{number} ALTER v SET STORAGE external")
        db.sql(f"INSERT INTO t{number} VALUES (1, {value})")
    create_feed(db, options)
    for number in range(len(values)):
        db.sql(f"UPDATE t{number} SET id = 2")
        image = db.value("SELECT (coalesce(data -> 'payload', data) -> 'after')::text FROM wal2cdc.pull('shop')")
        assert "placeholder" in refused(db, "55000", f"SELECT wal2cdc.populate(NULL::t{number}, %s)", image)


def test_the_manuals_reporting_copy_equals_its_source(new_db):
    db = new_db(extension=False)
    setup, recipe = list(blocks(ROOT / "docs/recipes.md"))[:2]
    db.run("psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=on", stdin=setup.sql + recipe.sql)
    for change in (
        r"INSERT INTO orders VALUES (5, 'new', 1, 'null', '\x00'), (6, NULL, NULL, '[1.50]', '')",
        "UPDATE orders SET details = (SELECT jsonb_agg(md5(g::text)) FROM generate_series(1, 500) g)",
        "UPDATE orders SET order_id = -order_id",
        "TRUNCATE orders; INSERT INTO orders VALUES (7)",
    ):
        db.sql(change)
        db.sql("CALL refresh_orders_copy()")
        source, copy = (db.column(f"SELECT t::text FROM {name} t ORDER BY 1") for name in ("orders", "orders_copy"))
        assert copy == source
