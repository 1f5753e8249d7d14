"""Where Debezium loses or garbles data, or stops, wal2cdc gives the right value under every preset."""

import base64
import json
from decimal import Decimal

import psycopg2
import pytest

PRESETS = ["readable", "debezium", "flink"]
PLACEHOLDER = "__debezium_unavailable_value"
INT32, INT64 = 2**31, 2**63

every_preset = pytest.mark.parametrize("preset", PRESETS)


def b64(data):
    return base64.b64encode(data).decode()


def read(slot, preset, options=None):
    """flink would stop at an old row that is not whole."""
    return slot.peek({"defaults": preset, "before.image.missing": "flag"} | (options or {}))


def records(slot, preset, options=None):
    return read(slot, preset, {"format": "record", "tombstones.on.delete": False} | (options or {}))


POINT = {"x": 1, "y": 2, "wkb": "AQEAAAAAAAAAAADwPwAAAAAAAABA", "srid": None}

# A type, a literal, its value under readable and flink, and its value under debezium.
VALUES = [
    ("enum_type[]", "{calm,NULL}", ["calm", None], ["calm", None]),
    ("enum_domain", "calm", "calm", "calm"),
    ("ltree[]", "{a.b,NULL}", ["a.b", None], ["a.b", None]),
    ("bit(1)[]", "{1,0}", ["1", "0"], [True, False]),
    ("bit(3)[]", "{101}", ["101"], [b64(b"\5")]),
    ("varbit[]", "{101,NULL}", ["101", None], [b64(b"\5"), None]),
    ("varbit", "1", "1", b64(b"\1")),
    ("varbit", "0001", "0001", b64(b"\1\0\0\0")),
    ("int[]", "{{1,2},{3,4}}", [[1, 2], [3, 4]], [[1, 2], [3, 4]]),
    ("text[]", "{{a},{b}}", [["a"], ["b"]], [["a"], ["b"]]),
    ("int2vector", "1 2", [1, 2], [1, 2]),
    ("name", "pg_class", "pg_class", "pg_class"),
    ("name[]", "{a}", ["a"], ["a"]),
    ("interval[]", '{"1 day"}', ["P1D"], [86_400_000_000]),
    ("money[]", "{1.5}", [Decimal("1.50")], [b64(b"\0\x96")]),
    ("xml[]", "{<a/>}", ["<a/>"], ["<a/>"]),
    ("point[]", '{"(1,2)"}', ["(1,2)"], [POINT]),
    ("date", "infinity", "infinity", INT32 - 1),
    ("date", "-infinity", "-infinity", -INT32),
    ("date", "0044-03-15 BC", "-0043-03-15", -735160),
    ("date", "1582-10-10", "1582-10-10", -141432),
    ("date[]", '{"0044-03-15 BC",infinity}', ["-0043-03-15", "infinity"], [-735160, INT32 - 1]),
    ("timestamp[]", "{1500-01-01}", ["1500-01-01T00:00:00"], [-14_831_769_600_000_000]),
    ("time[]", "{12:34:56.789012,24:00}", ["12:34:56.789012", "24:00:00"], [45_296_789_012, 86_400_000_000]),
    ("timetz[]", "{12:34:56.7+02}", ["12:34:56.7+02"], ["10:34:56.7Z"]),
    ("timetz", "12:00+05:30:15", "12:00:00+05:30:15", "06:29:45Z"),
    ("interval", "00:00:08.2", "PT8.2S", 8_200_000),
    ("interval", "00:00:01.000001", "PT1.000001S", 1_000_001),
]


@pytest.fixture(scope="module")
def values(cluster):
    """The row of all VALUES, by preset and by the way it was read."""
    db = cluster.create_database()
    db.sql("CREATE EXTENSION ltree; CREATE TYPE enum_type AS ENUM ('calm'); CREATE DOMAIN enum_domain AS enum_type")
    db.sql(f"CREATE TABLE t ({', '.join(f'c{n} {value[0]}' for n, value in enumerate(VALUES))})")
    slot = db.create_slot("differences")
    db.sql("INSERT INTO t VALUES %s", tuple(value[1] for value in VALUES))
    rows = {}
    for preset in PRESETS:
        rows[preset, "stream"] = read(slot, preset)[0]["after"]
        query = "SELECT data FROM wal2cdc.snapshot(%s)"
        rows[preset, "snapshot"] = db.value(query, json.dumps({"defaults": preset}))["after"]
    db.drop()
    return rows


@pytest.mark.parametrize("number", range(len(VALUES)), ids=[f"{value[0]} {value[1]}" for value in VALUES])
def test_value(values, number):
    _, _, readable, debezium = VALUES[number]
    for (preset, path), row in values.items():
        assert row[f"c{number}"] == (debezium if preset == "debezium" else readable), (preset, path)


def test_interval_of_the_most_hours(db, slot):
    db.sql("CREATE TABLE t (i interval); INSERT INTO t VALUES (interval '1281023894 h' + interval '1281023894 h')")
    values = [read(slot, preset)[0]["after"]["i"] for preset in PRESETS]
    assert values == ["PT2562047788H", 2_562_047_788 * 3_600_000_000, "PT2562047788H"]


@pytest.mark.majors(15)
def test_negative_scale(db, slot):
    db.sql("CREATE TABLE t (n numeric(5,-2)); INSERT INTO t VALUES (12300)")
    assert [read(slot, preset)[0]["after"]["n"] for preset in PRESETS] == [12300, b64(bytes([123])), 12300]
    (event,) = read(slot, "debezium", {"schemas.enable": True})
    assert event["schema"]["fields"][1]["fields"][0]["parameters"]["scale"] == "-2"


def test_null_is_not_replaced_by_the_default(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, theme text DEFAULT 'light', seen timestamptz DEFAULT now())")
    db.sql("INSERT INTO t VALUES (1, NULL, NULL), (2, 'dark', 'epoch')")
    for preset in PRESETS:
        assert read(slot, preset)[0]["after"] == {"id": 1, "theme": None, "seen": None}
    # A consumer's converter would put in any default that the row's schema names.
    nulls, whole = read(slot, "debezium", {"schemas.enable": True})
    assert nulls["payload"]["after"] == {"id": 1, "theme": None, "seen": None}
    assert ["default" in field for field in nulls["schema"]["fields"][1]["fields"]] == [False, False, False]
    assert ["default" in field for field in whole["schema"]["fields"][1]["fields"]] == [False, True, True]


@every_preset
def test_identity_index_beside_a_primary_key(db, slot, preset):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, email text NOT NULL UNIQUE)")
    db.sql("ALTER TABLE t REPLICA IDENTITY USING INDEX t_email_key")
    db.sql("INSERT INTO t VALUES (7, 'a'); UPDATE t SET email = 'b'; DELETE FROM t")
    keys = [(record["value"]["op"], record["key"]) for record in records(slot, preset)]
    assert keys == [("c", {"id": 7}), ("u", {"id": 7}), ("d", {"email": "b"})]


@every_preset
def test_custom_key_outside_the_identity(db, slot, preset):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, email text NOT NULL); INSERT INTO t VALUES (7, 'a'); DELETE FROM t")
    keys = [record["key"] for record in records(slot, preset, {"message.key.columns": "public.t:email"})]
    assert keys == [{"email": "a"}, {"id": 7}]


def test_catalog_as_of_the_change(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, note text)")
    db.sql("INSERT INTO t VALUES (1, NULL)")
    db.sql("UPDATE t SET note = 'x'; ALTER TABLE t ALTER note SET NOT NULL; ALTER TABLE t RENAME id TO number")
    db.sql("DROP TABLE t")
    for preset in PRESETS:
        record = records(slot, preset)[0]
        assert (record["key"], record["value"]["after"]) == ({"id": 1}, {"id": 1, "note": None})


def test_table_renamed_to_an_excluded_name(db, slot):
    db.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1); ALTER TABLE t RENAME TO old; INSERT INTO old VALUES (2)")
    for preset in PRESETS:
        assert [event["after"] for event in read(slot, preset, {"table.exclude.list": "public.old"})] == [{"id": 1}]


def test_odd_tables(db, slot):
    db.sql("CREATE TABLE bare (); INSERT INTO bare DEFAULT VALUES")
    db.sql('CREATE TABLE cased (a int, "A" int); INSERT INTO cased VALUES (1, 2)')
    for preset in PRESETS:
        assert [event["after"] for event in read(slot, preset)] == [{}, {"a": 1, "A": 2}]


TOASTED = {
    "number numeric": "('0.' || repeat('7', 9000))::numeric",
    "bits varbit": "repeat('10', 20000)::varbit",
    "smalls int2[]": "array_fill(1::int2, '{3000}')",
    "floats float8[]": "array_fill(1::float8, '{3000}')",
    "flags bool[]": "array_fill(true, '{9000}')",
    "numbers numeric[]": "array_fill(1::numeric, '{3000}')",
    "moments timestamptz[]": "array_fill('epoch'::timestamptz, '{3000}')",
    "days date[]": "array_fill('epoch'::date, '{3000}')",
    "hashed text": "repeat('x', 9000)",
    "cut text": "repeat('x', 9000)",
}


def test_unchanged_toast_is_recognisable_in_every_type(db, slot):
    names = [column.split()[0] for column in TOASTED]
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(TOASTED)})")
    db.sql(f"ALTER TABLE t {', '.join(f'ALTER {name} SET STORAGE EXTERNAL' for name in names)}")
    db.sql(f"INSERT INTO t VALUES (1, {', '.join(TOASTED.values())}); UPDATE t SET id = id")
    masks = {"column.mask.hash.MD5.with.salt.s": "public.t.hashed", "column.truncate.to.5.chars": "public.t.cut"}
    for preset in PRESETS:
        update = read(slot, preset, masks | {"source.position": True})[1]
        for name in names:
            assert update["after"][name] in (PLACEHOLDER, [PLACEHOLDER]), (preset, name)
            assert f"after.{name}" in update["source"]["unavailable"], (preset, name)


def test_unchanged_bytea_is_recognisable_in_every_mode(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, raw bytea); ALTER TABLE t ALTER raw SET STORAGE EXTERNAL")
    db.sql("INSERT INTO t VALUES (1, repeat('x', 9000)::bytea); UPDATE t SET id = id")
    for mode in ("bytes", "base64", "base64-url-safe"):
        update = read(slot, "debezium", {"binary.handling.mode": mode})[1]
        assert update["after"]["raw"] == b64(PLACEHOLDER.encode())


def test_numeric_that_is_no_number(db, slot):
    db.sql("CREATE TABLE t (fixed numeric(6,2) NOT NULL, free numeric, many numeric[])")
    db.sql("INSERT INTO t VALUES ('NaN', '-Infinity', '{NaN,1}')")
    for preset in ("readable", "flink"):
        assert read(slot, preset)[0]["after"] == {"fixed": "NaN", "free": "-Infinity", "many": ["NaN", 1]}
    (event,) = read(slot, "debezium")
    assert event["after"] == {"fixed": None, "free": None, "many": [None, {"scale": 0, "value": "AQ=="}]}
    assert event["source"]["unavailable"] == ["after.fixed", "after.free", "after.many"]
    (described,) = read(slot, "debezium", {"schemas.enable": True})
    assert described["schema"]["fields"][2]["fields"][-1]["field"] == "unavailable"
    with pytest.raises(psycopg2.errors.NumericValueOutOfRange, match=r'(?s)"fixed".*decimal.handling.mode=string'):
        read(slot, "debezium", {"flatten": True})


def test_ends_of_time_as_strings(db, slot):
    db.sql("CREATE TABLE t (clock time, stamp timestamp, day date)")
    db.sql("INSERT INTO t VALUES ('24:00', 'infinity', '-infinity')")
    for preset in PRESETS:
        (event,) = read(slot, preset, {"time.precision.mode": "isostring"})
        assert event["after"] == {"clock": "24:00:00Z", "stamp": "infinity", "day": "-infinity"}


@pytest.mark.parametrize(
    ("column", "literal", "option", "mode"),
    [
        ("timestamp", "294276-01-01", "time.precision.mode", "adaptive"),
        ("timestamp", "1677-01-01", "time.precision.mode", "nanoseconds"),
        ("timestamp[]", "{2263-01-01}", "time.precision.mode", "nanoseconds"),
        ("interval", "178000000 years", "interval.handling.mode", "numeric"),
        ("numeric", "1e400", "decimal.handling.mode", "double"),
        ("numeric", "1e-400", "decimal.handling.mode", "double"),
    ],
)
def test_value_out_of_range_names_the_column_and_a_mode_that_holds_it(db, slot, column, literal, option, mode):
    db.sql(f"CREATE TABLE t (far {column}); INSERT INTO t VALUES (%s)", literal)
    for preset in PRESETS:
        with pytest.raises(psycopg2.errors.NumericValueOutOfRange, match='column "far"') as raised:
            read(slot, preset, {option: mode})
        advised = raised.value.diag.message_hint.partition(f"{option}=")[2].partition(",")[0]
        assert read(slot, preset, {option: advised})[0]["after"]["far"]


def test_truncation_keeps_whole_characters(db, slot):
    db.sql("CREATE TABLE t (note text); INSERT INTO t VALUES ('a🐘b')")
    for preset in PRESETS:
        assert read(slot, preset, {"column.truncate.to.2.chars": "public.t.note"})[0]["after"] == {"note": "a🐘"}


def test_messages_have_a_stable_collection_name_and_no_stale_time(db, slot):
    db.sql("SELECT pg_logical_emit_message(true, 'p', 'a')")
    between = db.value("SELECT (extract(epoch FROM clock_timestamp()) * 1000)::int8 + 1 FROM pg_sleep(0.01)")
    db.sql("SELECT pg_sleep(0.01), pg_logical_emit_message(false, 'p', 'b'); CREATE TABLE flushes ()")
    for preset in ("readable", "debezium"):
        options = {"provide.transaction.metadata": True, "message.prefix.include.list": "p"}
        _, _, end, loose = read(slot, preset, options)
        assert end["data_collections"] == [{"data_collection": "message", "event_count": 1}]
        assert loose["source"]["ts_ms"] >= between
    assert read(slot, "flink") == []


def test_snapshot_agrees_with_the_stream(db, slot):
    db.sql("""
        CREATE TABLE parted (id int) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF parted DEFAULT;
        CREATE TABLE parent (id int);
        CREATE TABLE child () INHERITS (parent);
        CREATE TABLE computed (id int, twice int GENERATED ALWAYS AS (2 * id) STORED);
        CREATE UNLOGGED TABLE scratch (id int);
        INSERT INTO parted VALUES (1); INSERT INTO child VALUES (2); INSERT INTO computed VALUES (3);
        INSERT INTO scratch VALUES (4)
    """)

    def rows(events):
        return sorted(((event["source"]["table"], event["after"]) for event in events), key=lambda row: row[1]["id"])

    for preset in PRESETS:
        snapshot = db.column("SELECT data FROM wal2cdc.snapshot(%s)", json.dumps({"defaults": preset}))
        assert len(snapshot) == 3
        assert rows(snapshot) == rows(read(slot, preset))


@every_preset
def test_outbox_with_an_array_payload_or_the_wrong_table(db, slot, preset):
    router = {
        "transforms": "outbox",
        "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
        "transforms.outbox.table.expand.json.payload": True,
    }
    db.sql("CREATE TABLE outbox (id int, aggregatetype text, aggregateid text, payload jsonb)")
    db.sql("INSERT INTO outbox VALUES (1, 'a', 'k', '[1,2]')")
    assert [record["value"] for record in records(slot, preset, router)] == [[1, 2]]
    db.sql("CREATE TABLE other (id int); INSERT INTO other VALUES (1)")
    with pytest.raises(psycopg2.Error, match=r"(?s)public\.other.*HINT"):
        records(slot, preset, router)


@pytest.mark.majors(15)
@pytest.mark.extension("vector")
def test_sparse_vector_too_long_for_sixteen_bits(db, slot):
    db.sql("CREATE EXTENSION vector; CREATE TABLE t (v sparsevec); INSERT INTO t VALUES ('{40000:1}/50000')")
    (event,) = read(slot, "debezium", {"schemas.enable": True})
    assert event["payload"]["after"]["v"] == {"dimensions": 50000, "vector": [[40000, 1]]}
    assert event["schema"]["fields"][1]["fields"][0]["fields"][0]["type"] == "int32"
    assert read(slot, "readable")[0]["after"]["v"] == "{40000:1}/50000"


def test_citext_is_masked(db, slot):
    db.sql("CREATE EXTENSION citext; CREATE TABLE t (email citext); INSERT INTO t VALUES ('ida@example.org')")
    for preset in PRESETS:
        assert read(slot, preset, {"column.mask.with.3.chars": "public.t.email"})[0]["after"] == {"email": "***"}


def first_load(db, options):
    return db.column("SELECT data FROM wal2cdc.snapshot(%s)", json.dumps({"defaults": "debezium"} | options))


def test_default_of_an_enum_with_a_dot_in_its_name(db, slot):
    db.sql("""CREATE TYPE "ticket.state" AS ENUM ('open', 'done')""")
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, state "ticket.state" DEFAULT 'open')""")
    db.sql("INSERT INTO t VALUES (1, 'done'); DELETE FROM t")
    assert read(slot, "debezium")[1]["before"] == {"id": 1, "state": "open"}


def test_first_row_of_a_snapshot_after_an_empty_table(db):
    db.sql("CREATE TABLE archive (id int PRIMARY KEY); CREATE TABLE orders (id int PRIMARY KEY)")
    db.sql("INSERT INTO orders VALUES (1), (2)")
    assert [event["source"]["snapshot"] for event in first_load(db, {})] == ["first", "last"]


def test_snapshot_key_that_the_column_list_leaves_out(db):
    db.sql("CREATE TABLE orders (id serial PRIMARY KEY, total int); INSERT INTO orders VALUES (7, 10)")
    (record,) = first_load(db, {"format": "record", "column.include.list": "public.orders.total"})
    assert (record["key"], record["value"]["after"]) == ({"id": 7}, {"total": 10})


def test_source_types_are_the_same_in_a_snapshot_and_in_the_stream(db, slot):
    db.sql("CREATE TABLE prices (id serial PRIMARY KEY, amount numeric); INSERT INTO prices VALUES (1, 2.5)")
    options = {"schemas.enable": True, "column.propagate.source.type": ".*", "topic.prefix": "shop"}
    (loaded,), (streamed,) = first_load(db, options), read(slot, "debezium", options)
    assert loaded["schema"] == streamed["schema"]
    assert loaded["schema"]["fields"][0]["fields"][0]["parameters"]["__debezium.source.column.type"] == "INT4"


def test_a_listed_table_whose_partitions_are_not_listed_is_reported(db, slot):
    db.sql("CREATE TABLE readings (id int PRIMARY KEY) PARTITION BY RANGE (id)")
    db.sql("CREATE TABLE low PARTITION OF readings FOR VALUES FROM (0) TO (100); INSERT INTO readings VALUES (1)")
    options = {"defaults": "debezium", "table.include.list": "public.readings"}
    findings = "SELECT fix FROM wal2cdc.check(NULL, %s) WHERE object = 'public.readings'"
    assert first_load(db, options) == read(slot, "debezium", options) == []
    assert "publish.via.partition.root" in db.connection.notices[-1]
    (fix,) = db.column(findings, json.dumps(options))
    assert "publish.via.partition.root" in fix

    options["publish.via.partition.root"] = True
    assert len(first_load(db, options)) == len(read(slot, "debezium", options)) == 1
    assert db.column(findings, json.dumps(options)) == []
