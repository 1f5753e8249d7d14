"""A random value gives the same JSON from its text, in the relay, as from its datum, in the plugin."""

import os
import random

import pytest

from debezium import test_round_trip as make
from interop.relay.both_ways import (
    PGOUTPUT,
    PUBLICATION,
    plugin_lines,
    relay_lines,
    snapshot_lines,
    without_places,
    without_times,
)

ROWS = int(os.environ.get("VALUE_ROWS", "60"))
SETUP = """
    CREATE EXTENSION hstore;
    CREATE TYPE mood AS ENUM ('calm', 'so, "so"', 'NULL', '');
    CREATE DOMAIN price AS numeric(20, 4);
    CREATE DOMAIN tags AS text[];
    CREATE TYPE pair AS (name text, gone int, at timestamptz, tags text[]);
    ALTER TYPE pair DROP ATTRIBUTE gone;
    CREATE TYPE nest AS (pair pair, document jsonb, bytes bytea);
    CREATE PUBLICATION everything FOR ALL TABLES;
"""
# Whatever a role has set must not show.
ROLE_SETTINGS = {
    "DateStyle": "German",
    "IntervalStyle": "sql_standard",
    "TimeZone": "Asia/Kathmandu",
    "extra_float_digits": -3,
    "bytea_output": "escape",
}


def quoted(value):
    return '"{}"'.format(str(value).replace("\\", "\\\\").replace('"', '\\"'))


def short(rng):
    return rng.choice([make.text(rng)[:12], "", "NULL", "(,)", "{}"])


def composite(*fields):
    return lambda rng: "(" + ",".join("" if rng.random() < 0.2 else quoted(field(rng)) for field in fields) + ")"


def bits(low, high):
    return lambda rng: "".join(rng.choices("01", k=rng.randint(low, high)))


def point(rng):
    return f"({make.floats('d')(rng)},{make.floats('d')(rng)})"


def box(rng):
    return "({},{}),({},{})".format(*(rng.uniform(-1e9, 1e9) for _ in range(4)))


def hstore(rng):
    return ",".join(
        f"{quoted(short(rng))}=>{rng.choice(['NULL', quoted(short(rng))])}" for _ in range(rng.randrange(20))
    )


def span(rng):
    return "[{},{})".format(*sorted(make.signed(31)(rng) for _ in range(2)))


def mood(rng):
    return rng.choice(["calm", 'so, "so"', "NULL", ""])


def near_timestamp(rng):
    return f"{make.date(rng, 10**8)} {make.clock(rng.randrange(make.DAY))}"


pair = composite(short, make.timestamp, make.array(short))
TYPES = {name: literal for name, (literal, _) in make.TYPES.items()} | {
    # Microseconds since 1970 end a little before the server's timestamps do.
    "timestamp": make.or_infinite(near_timestamp),
    "timestamp(3)[]": make.array(near_timestamp),
    "numeric": lambda rng: rng.choice([make.finite_numeric(rng, 1500), make.finite_numeric(rng), "NaN"]),
    "price": lambda rng: make.finite_numeric(rng, 12),
    "price[]": make.array(lambda rng: make.finite_numeric(rng, 12)),
    "bit(1)": bits(1, 1),
    "bit(13)": bits(13, 13),
    "varbit": bits(0, 70),
    "point": point,
    "box[]": lambda rng: f"{{{box(rng)};NULL;{box(rng)}}}",
    "int4[]": lambda rng: rng.choice(["{}", "[-2:-1][0:0]={{1},{NULL}}", make.array(make.signed(32))(rng)]),
    "int2vector": lambda rng: " ".join(str(make.signed(16)(rng)) for _ in range(rng.randrange(4))),
    "bytea[]": make.array(lambda rng: "\\x" + rng.randbytes(rng.randrange(9)).hex()),
    "jsonb[]": make.array(lambda rng: make.document(rng, 1)),
    "hstore": hstore,
    "mood": mood,
    "mood[]": make.array(mood),
    "tags[]": make.array(make.array(short)),
    "pair": pair,
    "pair[]": make.array(pair),
    "nest": composite(pair, lambda rng: make.document(rng, 1), lambda rng: "\\x" + rng.randbytes(3).hex()),
    "int4range": span,
    "int4multirange": lambda rng: f"{{{span(rng)},{span(rng)}}}",
    "tstzrange": lambda rng: f"[{quoted(make.timestamp(rng))},)",
    "inet": lambda rng: ".".join(map(str, rng.randbytes(4))),
    "regclass": lambda rng: rng.choice(["pair", "pg_class"]),
}
MODES = {
    "readable": {"json.handling.mode": "embed", "hstore.handling.mode": "map"},
    "schemas": {"schemas.enable": True},
    "debezium": {"defaults": "debezium", "include.unknown.datatypes": True, "interval.handling.mode": "string"},
}


def differences(got, expected):
    """The places where two lists of long lines part."""
    assert len(got) == len(expected) == ROWS * len(TYPES)
    starts = ((a, b, len(os.path.commonprefix([a, b]))) for a, b in zip(got, expected, strict=True) if a != b)
    return [(a[:30], a[max(at - 50, 0) : at + 50], b[max(at - 50, 0) : at + 50]) for a, b, at in starts][:5]


@pytest.mark.parametrize("mode", MODES)
def test_text_gives_what_the_datum_gives(db, new_relay, mode):
    db.sql(SETUP)
    for number, column in enumerate(TYPES):
        db.sql(f"CREATE TABLE t{number} (v {column})")
    slot = db.create_slot("plugin")
    for name, value in ROLE_SETTINGS.items():
        db.sql(f"ALTER DATABASE {db.name} SET {name} = %s", value)
    settings = PGOUTPUT | PUBLICATION | MODES[mode]
    stream = new_relay(db, "file", settings).start().connected()
    for number, (column, literal) in enumerate(TYPES.items()):
        rng = random.Random(mode + column)
        literals = [str(literal(rng)) for _ in range(ROWS)]
        db.sql(f"INSERT INTO t{number} SELECT v::{column} FROM unnest(%s) v", literals)

    stream.catch_up()
    assert (
        differences(*(list(map(without_times, it)) for it in (relay_lines(stream), plugin_lines(slot, stream)))) == []
    )

    load = new_relay(
        db, "file", settings | {"slot.name": "load", "snapshot.mode": "initial", "snapshot.max.threads": 1}
    )
    load.start().catch_up()
    assert differences(*(list(map(without_places, it)) for it in (relay_lines(load), snapshot_lines(load)))) == []


@pytest.mark.parametrize(("encoding", "value"), [("LATIN1", "e9"), ("SQL_ASCII", "c3a9"), ("SQL_ASCII", "41ff")])
def test_text_in_other_encodings(new_db, new_relay, encoding, value):
    db = new_db(clauses=f"ENCODING '{encoding}' LOCALE 'C'")
    db.sql("CREATE TABLE t (id text PRIMARY KEY, tags text[], v text); CREATE PUBLICATION everything FOR ALL TABLES")
    slot, relay = db.create_slot("plugin"), new_relay(db, "file", PGOUTPUT | PUBLICATION).start().connected()
    db.sql(
        f"""SELECT wal2cdc.set_context(jsonb_build_object('who', 'é'));
            INSERT INTO t SELECT 'é', ARRAY[v, v], v FROM convert_from('\\x{value}', '{encoding}') v"""
    )
    relay.catch_up()
    (line,) = relay_lines(relay)
    assert [without_times(line)] == list(map(without_times, plugin_lines(slot, relay)))
