"""The first load in parts: its records, its threads, its keys and its privileges."""

import json
import re

import pytest

from harness import memory_mb, wait_until
from interop.relay import ledger
from interop.relay.loads import (
    BRAKE,
    ONLY_LOAD,
    assert_one_load,
    begin,
    each_plugin,
    events_of,
    finish,
    load,
    output,
    rows_of,
)

RELAYS = "datname = current_database() AND application_name = 'wal2cdc-relay'"
TABLES = """
    CREATE TABLE a_empty (id int PRIMARY KEY);
    CREATE TABLE b_one (id int PRIMARY KEY); INSERT INTO b_one VALUES (1);
    CREATE TABLE c_keyed (id int PRIMARY KEY); INSERT INTO c_keyed SELECT generate_series(1, 5000);
    CREATE TABLE d_keyless AS SELECT generate_series(1, 9000) id;
    CREATE TABLE e_parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE e_1 PARTITION OF e_parted FOR VALUES FROM (0) TO (3);
    CREATE TABLE e_2 PARTITION OF e_parted FOR VALUES FROM (3) TO (9);
    CREATE TABLE e_3 PARTITION OF e_parted DEFAULT;
    INSERT INTO e_parted SELECT generate_series(1, 5);
    CREATE TABLE f_two AS SELECT generate_series(1, 2) id;
    CREATE TABLE g_empty (id int)
"""


def timeless(event):
    source = {name: value for name, value in event["source"].items() if not name.startswith(("ts_", "lsn", "seq"))}
    return source, event["after"]


@each_plugin
def test_one_thread_gives_the_events_of_the_snapshot_function(db, new_relay, plugin):
    db.sql(TABLES)
    events = load(new_relay(db, "stdout", {"decoding.plugin": plugin} | ONLY_LOAD))
    whole = db.column("""SELECT data::text FROM wal2cdc.snapshot('{"slot.name": "cdc"}')""")
    expected = [timeless(json.loads(event)) for event in whole]
    found = [timeless(event) for event in events]
    for source, _ in expected + found:
        del source["txId"]
    assert found == expected
    assert len({event["source"]["lsn"] for event in events}) == 1


@each_plugin
def test_several_threads_meet_the_stream_under_writes(db, new_relay, plugin):
    db.sql(TABLES)
    db.sql(ledger.SCHEMA)
    db.sql(ledger.UPSERT, 0, 4 * ledger.KEYS)
    relay = new_relay(db, "file", {"decoding.plugin": plugin} | {"snapshot.max.threads": 4})
    with ledger.Writer(db, seed=3):
        relay.start().catch_up()
    relay.catch_up()
    events = [record["value"] for record in relay.file_records() if record["value"]]
    assert_one_load(events)
    accounts = [event for event in events if event["source"]["table"] == "accounts"]
    assert ledger.replay(accounts) == ledger.table(db)
    versions = [event["after"]["version"] for event in accounts if event["after"]]
    assert len(versions) == len(set(versions))
    for table in ["b_one", "c_keyed", "d_keyless", "e_parted", "f_two"]:
        assert sorted(row["id"] for row in rows_of(events, table)) == db.column(f"SELECT id FROM {table} ORDER BY id")


KEYS = {
    "composite": ("a int, b int", "g / 2500, g", "a, b"),
    "mixed_order": ("a int, b text, c int", "g % 3, g % 7, g", "a DESC, b, c DESC NULLS LAST"),
    "equal_texts": ("a numeric, b int", "round(g / 3000, g % 4), g", "a, b"),
    "other_collation": ('a text COLLATE "C"', "(ARRAY['a''', 'B\\', 'é'])[g % 3 + 1] || g", 'a COLLATE "POSIX" DESC'),
    "other_class": ("a varchar(40)", "md5(g::text)", "a text_pattern_ops"),
    "floats": ("a float8", "1 + g * 1e-15", "a"),
    "times": ("a timestamptz, b interval", "now() + g / 2 * interval '1 h', g * interval '-1 day 1 s'", "a, b"),
    "padded": ("a char(12), b bit(16)", "g / 2, g::bit(16)", "a, b"),
    "own_types": ("a own.mood, b own.pair, c own.code", "'ok', ROW(g / 2, 'x')::own.pair, g", "a, b, c"),
    "bytes_and_arrays": ("a bytea, b int[]", "int4send(g / 2), ARRAY[g, NULL]", "a, b"),
}


@each_plugin
def test_ranges_of_any_key_hold_each_row_once(db, new_relay, plugin):
    db.sql("""CREATE SCHEMA own; CREATE TYPE own.mood AS ENUM ('ok'); CREATE TYPE own.pair AS (n int, t text);
              CREATE DOMAIN own.code AS int""")
    for name, (columns, values, index) in KEYS.items():
        db.sql(
            f"CREATE TABLE {name} (id int, {columns}) WITH (fillfactor = 50); CREATE UNIQUE INDEX ON {name} ({index})"
        )
        for column in columns.split(", "):
            db.sql(f"ALTER TABLE {name} ALTER {column[0]} SET NOT NULL")
        db.sql(f"INSERT INTO {name} SELECT g, {values} FROM generate_series(1, 3500) g")
    db.sql("ALTER DOMAIN own.code ADD CHECK (VALUE < 0) NOT VALID")
    for setting in ["extra_float_digits = -10", "DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Kolkata'"]:
        db.sql(f"ALTER DATABASE {db.name} SET {setting}")
    events = load(new_relay(db, "stdout", {"decoding.plugin": plugin} | ONLY_LOAD | {"snapshot.max.threads": 2}))
    for name in KEYS:
        assert sorted(row["id"] for row in rows_of(events, name)) == list(range(1, 3501)), name
    unused = "SELECT relname FROM pg_stat_user_indexes WHERE idx_scan < 8 AND schemaname = 'public'"
    wait_until(lambda: not db.value(f"SELECT count(*) FROM pg_stat_activity WHERE {RELAYS}"), "the relay to have left")
    assert db.column(unused) == []


def test_a_role_with_few_privileges_and_connections_loads(db, new_relay):
    role = f"{db.name}_reader"
    db.sql(f"""
        {BRAKE};
        CREATE TABLE columns (id int PRIMARY KEY, secret text);
        INSERT INTO columns SELECT g, 'x' FROM generate_series(1, 5000) g;
        CREATE TABLE root (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE leaf PARTITION OF root DEFAULT;
        INSERT INTO root SELECT generate_series(1, 5000);
        CREATE ROLE {role} LOGIN REPLICATION CONNECTION LIMIT 2; GRANT SELECT ON a_brake, root TO {role}""")
    settings = {"database.user": role, "snapshot.max.threads": 8, "column.exclude.list": "public.columns.secret"}
    relay = new_relay(db, "stdout", ONLY_LOAD | settings)
    refused = relay.call("run")
    assert "permission denied for table public.columns" in refused.stderr and refused.stdout == ""

    db.sql(f"GRANT SELECT (id) ON columns TO {role}")
    events = begin(relay)
    relay.until(lambda: "fewer connections" in relay.log(), "a connection to be refused")
    events += finish(relay)
    assert_one_load(events)
    assert [len(rows_of(events, table)) for table in ["a_brake", "columns", "root"]] == [6000, 5000, 5000]


@pytest.mark.parametrize(
    ("plugin", "settings"),
    [
        ("wal2cdc", {}),
        ("pgoutput", {"publication.name": "chosen"}),
        ("pgoutput", {"publication.name": "to_be_made", "publication.autocreate.mode": "all_tables"}),
    ],
)
def test_check_refuses_a_table_that_the_load_cannot_read_and_run_makes_no_slot(db, new_relay, plugin, settings):
    role = f"{db.name}_reader"
    db.sql(f"""CREATE TABLE t (id int PRIMARY KEY, secret text); INSERT INTO t VALUES (1, 's');
               CREATE PUBLICATION chosen FOR TABLE t; CREATE ROLE {role} LOGIN REPLICATION""")
    relay = new_relay(db, "stdout", ONLY_LOAD | settings | {"decoding.plugin": plugin, "database.user": role})
    for limit in [
        f"GRANT SELECT (id) ON t TO {role}",
        f"GRANT SELECT ON t TO {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY",
    ]:
        db.sql(limit)
        checked = relay.call("check")
        assert checked.returncode == 1 and re.search(r"^error +slot cdc: .*public\.t", checked.stdout, re.MULTILINE)
        assert "public.t" in relay.refusal() and relay.slot("1") is None
    db.sql(f"ALTER ROLE {role} {'SUPERUSER' if 'publication.autocreate.mode' in settings else 'BYPASSRLS'}")
    assert relay.call("check").returncode == 0 and len(load(relay)) == 1


@pytest.mark.majors(15)
@each_plugin
def test_check_minds_the_columns_that_a_row_filter_reads(db, new_relay, plugin):
    role = f"{db.name}_reader"
    db.sql(f"""CREATE TABLE t (id int PRIMARY KEY, kind int); INSERT INTO t VALUES (1, 1), (2, 2);
               ALTER TABLE t REPLICA IDENTITY FULL; CREATE PUBLICATION chosen FOR TABLE t WHERE (kind = 1);
               CREATE ROLE {role} LOGIN REPLICATION; GRANT SELECT (id) ON t TO {role}""")
    settings = {"database.user": role, "publication.name": "chosen", "column.exclude.list": "public.t.kind"}
    relay = new_relay(db, "stdout", ONLY_LOAD | settings | {"decoding.plugin": plugin})
    checked = relay.call("check")
    assert checked.returncode == 1 and "permission denied for table public.t" in checked.stdout
    db.sql(f"GRANT SELECT (kind) ON t TO {role}")
    assert relay.call("check").returncode == 0 and rows_of(load(relay), "t") == [{"id": 1}]


def test_an_extension_that_has_not_been_updated_loads_in_one_piece(db, new_relay):
    db.sql(BRAKE)
    db.sql("ALTER FUNCTION wal2cdc._snapshot_part RENAME TO _absent")
    db.sql("UPDATE pg_extension SET extversion = '0.1.0' WHERE extname = 'wal2cdc'")
    done = new_relay(db, "stdout", ONLY_LOAD | {"snapshot.max.threads": 4}).call("run")
    events = events_of(done.stdout.splitlines())
    assert_one_load(events)
    assert len(events) == 6000 and "ALTER EXTENSION wal2cdc UPDATE" in done.stderr


def test_the_log_has_the_true_count(db, new_relay):
    db.sql("CREATE TABLE t AS SELECT generate_series(1, 500) id; ANALYZE t; DELETE FROM t WHERE id > 10")
    log = map(json.loads, new_relay(db, "stdout", ONLY_LOAD).call("run").stderr.splitlines())
    assert [line["rows"] for line in log if line["message"] == "snapshot finished"] == [10]


def test_wide_rows_and_many_threads_take_little_memory(db, new_relay):
    for table in range(16):
        db.sql(f"CREATE TABLE t{table} AS SELECT g id, repeat('x', 2000000) v FROM generate_series(1, 8) g")
    relay = new_relay(db, "stdout", {"snapshot.max.threads": 16})
    begin(relay)
    for _ in range(16 * 8 - 1):
        assert len(output(relay).readline()) > 2_000_000
    assert memory_mb(relay.process.pid) < 128


@pytest.mark.parametrize("place", ["(0,0)", "(0,2)", "(0,65535)", "(1,1)", "(4294967295,1)"])
def test_a_place_without_a_row_gives_nothing(db, place):
    db.sql("CREATE TABLE t AS SELECT generate_series(1, 2) id; DELETE FROM t WHERE id = 2")
    part = {"table": db.value("SELECT 't'::regclass::oid"), "name": ["public", "t"], "lsn": 0, "commit_lsn": 0}
    read = "SELECT wal2cdc._snapshot_part('{}', %s, tidsend(%s) || tidsend('(0,1)') || 'x', now())::text"
    events = map(json.loads, db.column(read, json.dumps(part | {"ordinal": 7}), place))
    assert [(event["after"], event["source"]["ordinal"]) for event in events] == [({"id": 1}, 8)]
