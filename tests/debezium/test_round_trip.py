"""PostgreSQL as the oracle: a random value's JSON casts back to the same value, over its type's whole range."""

import base64
import json
import random
import struct
import uuid
from decimal import Decimal, localcontext

import pytest

ROWS = 600
DAY = 86_400_000_000
FIRST_DAY, LAST_DAY, LAST_TIMESTAMP_DAY = -2_451_545, 2_145_031_948, 106_751_982  # since 2000
CHARACTERS = [(1, 0x1F), (0x20, 0x7F), (0x22, 0x22), (0x5C, 0x5C), (0x80, 0x7FF), (0x800, 0xD7FF), (0xE000, 0x10FFFF)]


def between(rng, low, high):
    """The ends, and every magnitude in between, are all likely."""
    if rng.random() < 0.05:
        return rng.choice([low, high])
    bound = 1 << rng.randint(0, max(-low, high).bit_length())
    return rng.randint(max(low, -bound), min(high, bound))


def signed(bits):
    return lambda rng: between(rng, -(1 << bits - 1), (1 << bits - 1) - 1)


def floats(code):
    def make(rng):
        if rng.random() < 0.05:
            return rng.choice(["NaN", "Infinity", "-Infinity", "-0", "0"])
        return repr(struct.unpack(code, rng.randbytes(struct.calcsize(code)))[0])

    return make


def digits(rng, most):
    return "".join(rng.choices(rng.choice(["0123456789", "0000000001", "9"]), k=between(rng, 0, most)))


def finite_numeric(rng, most=60):
    return f"{rng.choice(['', '-'])}{digits(rng, most).lstrip('0') or 0}.{digits(rng, min(most, 16383))}".rstrip(".")


def numeric(rng):
    special = rng.random()
    if special < 0.03:
        return rng.choice(["NaN", "Infinity", "-Infinity"])
    return finite_numeric(rng, 131072 if special < 0.06 else 60)


def text(rng):
    kinds = rng.choices(CHARACTERS, weights=[1, 30, 1, 1, 2, 2, 1], k=between(rng, 0, 300))
    return "".join(chr(rng.randint(*kind)) for kind in kinds)


def document(rng, depth=3):
    kind = rng.randrange(6 if depth else 4)
    if kind < 4:
        return [json.dumps(text(rng)[:20]), finite_numeric(rng, 30), rng.choice(["true", "false"]), "null"][kind]
    items = [document(rng, depth - 1) for _ in range(between(rng, 0, 40 // (4 - depth) ** 2))]
    if kind == 4:
        return f"[{', '.join(items)}]"
    return "{" + ",\n".join(f"{json.dumps(text(rng)[:8])} : {item}" for item in items) + "}"


def clock(micros):
    return f"{micros // 3_600_000_000}:{micros // 60_000_000 % 60}:{micros // 1_000_000 % 60}.{micros % 1_000_000:06}"


def date(rng, last=LAST_DAY):
    return f"J{between(rng, FIRST_DAY, last) - FIRST_DAY}"


def timestamp(rng):
    return f"{date(rng, LAST_TIMESTAMP_DAY)} {clock(between(rng, 0, DAY - 1))}"


def or_infinite(make):
    return lambda rng: rng.choice(["infinity", "-infinity"]) if rng.random() < 0.02 else make(rng)


def time_with_zone(rng):
    offset = between(rng, 0, 16 * 3600 - 1) // (unit := rng.choice([1, 60, 3600])) * unit
    return f"{clock(between(rng, 0, DAY))}{rng.choice('+-')}{clock(offset * 1_000_000).partition('.')[0]}"


def interval(rng):
    """Before 15 the server parses hours as 32 bits, and before 17 a number of a unit as a float."""
    micros = between(rng, 0, (2**31 - 1) * 3_600_000_000)
    return f"{between(rng, 2 - 2**31, 2**31 - 2):+} months {signed(32)(rng):+} days {rng.choice('+-')}{clock(micros)}"


def with_era(value):
    """ISO's year 0 is 1 BC, and PostgreSQL reads no sign on a year."""
    if value.endswith("infinity"):
        return value
    year, dash, rest = value[1:].partition("-")
    year = int(value[0] + year)
    return f"{year:04}{dash}{rest}" if year > 0 else f"{1 - year:04}{dash}{rest} BC"


def unchanged(value):
    return str(value)


def from_base64(value):
    return "\\x" + base64.b64decode(value, validate=True).hex()


def array(make):
    def literal(rng, lengths):
        if not lengths:
            return (
                "NULL"
                if rng.random() < 0.2
                else '"{}"'.format(str(make(rng)).replace("\\", "\\\\").replace('"', '\\"'))
            )
        return "{" + ",".join(literal(rng, lengths[1:]) for _ in range(lengths[0])) + "}"

    return lambda rng: literal(rng, [rng.randint(1, 3) for _ in range(rng.randint(1, 3))])


def array_literal(value):
    if isinstance(value, list):
        return "{" + ",".join(map(array_literal, value)) + "}"
    return "NULL" if value is None else '"{}"'.format(str(value).replace("\\", "\\\\").replace('"', '\\"'))


# A type, what makes its literals, and what makes a literal of its JSON.
TYPES = {
    "bool": (lambda rng: rng.random() < 0.5, unchanged),
    "int2": (signed(16), unchanged),
    "int4": (signed(32), unchanged),
    "int8": (signed(64), unchanged),
    "oid": (lambda rng: between(rng, 0, 2**32 - 1), unchanged),
    "float4": (floats("f"), unchanged),
    "float8": (floats("d"), unchanged),
    "numeric": (numeric, unchanged),
    "money": (lambda rng: Decimal(signed(64)(rng)).scaleb(-2), unchanged),
    "text": (text, unchanged),
    "char(300)": (text, unchanged),
    "name": (text, unchanged),
    "bytea": (lambda rng: "\\x" + rng.randbytes(between(rng, 0, 5000)).hex(), from_base64),
    "uuid": (lambda rng: uuid.UUID(bytes=rng.randbytes(16)), unchanged),
    "json": (document, unchanged),
    "jsonb": (document, unchanged),
    "date": (or_infinite(date), with_era),
    "time": (lambda rng: clock(between(rng, 0, DAY)), unchanged),
    "timetz": (time_with_zone, unchanged),
    "timestamp": (or_infinite(timestamp), with_era),
    "timestamptz": (or_infinite(timestamp), with_era),
    "interval": (interval, unchanged),
    "int2[]": (array(signed(16)), array_literal),
    "float8[]": (array(floats("d")), array_literal),
    "numeric[]": (array(finite_numeric), array_literal),
    "text[]": (array(lambda rng: text(rng)[:20]), array_literal),
}


@pytest.fixture(scope="module")
def shared(cluster):
    db = cluster.create_database(extension=False)
    yield db.create_slot("round_trip")
    db.drop()


def streamed(slot, column, make, options=None):
    """Stores random values in t and returns their JSON, with each number as it was written."""
    rng = random.Random(column)
    slot.database.sql(f"DROP TABLE IF EXISTS t; CREATE TABLE t (id int8, v {column})")
    literals = [str(make(rng)) for _ in range(ROWS)]
    slot.database.sql(f"INSERT INTO t SELECT n, v::{column} FROM unnest(%s) WITH ORDINALITY u (v, n)", literals)
    messages = slot.messages(options, consume=True)
    assert len(messages) == ROWS
    return [json.loads(message.text, parse_int=str, parse_float=str)["after"]["v"] for message in messages]


def mismatches(slot, column, literals):
    """Text is compared, because equality overlooks scale, a zero's sign and an interval's units."""
    return slot.database.sql(
        f"""SELECT left(t.v::text, 99), left(back, 99) FROM t JOIN unnest(%s) WITH ORDINALITY u (back, id) USING (id)
            WHERE t.v::text IS DISTINCT FROM back::{column}::text LIMIT 5""",
        literals,
    )


@pytest.mark.parametrize("column", TYPES)
def test_readable_json_casts_back(shared, column):
    make, as_literal = TYPES[column]
    assert mismatches(shared, column, [as_literal(value) for value in streamed(shared, column, make)]) == []


@pytest.mark.parametrize("column", TYPES)
def test_populate_gives_the_rows_back(shared, column):
    shared.database.sql("CREATE EXTENSION IF NOT EXISTS wal2cdc")
    streamed(shared, column, TYPES[column][0])
    compared = """SELECT count(*), count(*) FILTER (WHERE t::text = back::text)
                  FROM wal2cdc.snapshot(), wal2cdc.populate(NULL::t, data -> 'after') back JOIN t USING (id)"""
    assert shared.database.sql(compared) == [(ROWS, ROWS)]


def test_jsonb_as_a_string_is_the_servers_text(shared):
    assert streamed(shared, "jsonb", document) == shared.database.column("SELECT v::text FROM t ORDER BY id")


@pytest.mark.parametrize("column", ["json", "jsonb"])
def test_embedded_documents_are_equal(shared, column):
    streamed(shared, column, document)
    shared.database.sql("ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET v = v")
    assert (
        shared.database.value(
            """SELECT count(*) FROM pg_logical_slot_get_changes(%s, NULL, NULL, 'json.handling.mode', 'embed'), t
           WHERE (data::jsonb #> '{after,id}')::int = t.id AND data::jsonb #> '{after,v}' = t.v::jsonb""",
            shared.name,
        )
        == ROWS
    )


def test_precise_decimals_hold_the_same_number(shared):
    values = streamed(shared, "numeric", finite_numeric, {"defaults": "debezium"})
    with localcontext(prec=200):
        numbers = [
            Decimal(int.from_bytes(base64.b64decode(value["value"]), signed=True)).scaleb(-int(value["scale"]))
            for value in values
        ]
    assert numbers == shared.database.column("SELECT v FROM t ORDER BY id")


def test_epoch_days_and_microseconds_are_the_servers(shared):
    options = {"defaults": "debezium"}
    days = streamed(shared, "date", date, options)
    assert days == shared.database.column("SELECT (v - '1970-01-01')::text FROM t ORDER BY id")
    micros = streamed(shared, "timestamp", lambda rng: f"{date(rng, 10**8)} {clock(rng.randrange(DAY))}", options)
    assert micros == shared.database.column("SELECT trunc(extract(epoch FROM v) * 1000000)::text FROM t ORDER BY id")
