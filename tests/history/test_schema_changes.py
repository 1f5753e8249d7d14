"""include.schema.changes."""

import pytest

from history.logs import each, fails

ON = {"include.schema.changes": True}
PLAIN = dict.fromkeys(["previousName", "defaultValueExpression", "defaultValue", "enumValues", "renamedEnumValues"])
PARTITIONED = """
    CREATE TABLE p (id int PRIMARY KEY, v int) PARTITION BY LIST (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
    CREATE TABLE p2 (v int, id int PRIMARY KEY)"""


@pytest.fixture
def db(new_db):
    """Without the extension: the plugin needs none for this."""
    database = new_db(extension=False)
    database.sql(f"CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (0, 0); {PARTITIONED}")
    return database


def brief(event):
    if event["op"] != "s":
        return event["source"]["table"], event["op"]
    return event["source"]["table"], event["tableChanges"][0]["type"], event["reasons"], event["backfill"]


def columns(event):
    return [column["name"] for column in event["tableChanges"][0]["table"]["columns"]]


def steps(db, slot, cases, options=None):
    for statement, *expected in cases:
        db.sql(statement)
        assert [brief(event) for event in slot.get(ON | (options or {}))] == expected, statement


def test_the_event_has_the_new_shape_and_comes_before_the_next_row(db, slot):
    each(db, "ALTER TABLE t ADD price numeric(10, 2); ALTER TABLE t RENAME TO u", "INSERT INTO u VALUES (1)")
    assert [brief(event) for event in slot.peek()] == [("u", "c")]
    notice, row = slot.get(ON | {"format": "record"})
    assert (notice["topic"], notice["key"], row["value"]["op"]) == ("cdc", {"databaseName": db.name}, "c")
    assert notice["value"]["tableChanges"] == [
        {
            "type": "ALTER",
            "id": '"public"."u"',
            "previousId": '"public"."t"',
            "table": {
                "primaryKeyColumnNames": ["id"],
                "columns": [
                    {"name": "id", "typeName": "integer", "position": 1, "optional": False, "number": 1} | PLAIN,
                    {"name": "v", "typeName": "integer", "position": 2, "optional": True, "number": 2} | PLAIN,
                    {"name": "price", "typeName": "numeric(10,2)", "position": 3, "optional": True, "number": 3}
                    | PLAIN,
                ],
            },
        }
    ]


def test_which_ddl_gives_which_event(db, slot):
    steps(db, slot, [
        ("ALTER TABLE t ADD a int", ("t", "ALTER", ["columns"], False)),
        ("ALTER TABLE t RENAME a TO b", ("t", "ALTER", ["columns"], False)),
        ("ALTER TABLE t DROP b", ("t", "ALTER", ["columns"], False)),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", ("t", "ALTER", ["key"], False)),
        ("ALTER TABLE t ADD PRIMARY KEY (id)", ("t", "ALTER", ["key"], False)),
        ("ALTER TABLE t ADD c int DEFAULT 7", ("t", "ALTER", ["columns", "default"], True)),
        ("VACUUM FULL t",),
        ("ALTER TABLE t ADD d int DEFAULT 7", ("t", "ALTER", ["columns", "default"], True)),
        ("ALTER TABLE t ALTER d TYPE int USING d * 2", ("t", "ALTER", ["rewrite"], True)),
        ("ALTER TABLE t ADD r float8 DEFAULT random()", ("t", "ALTER", ["columns", "default"], True)),
        ("ALTER TABLE t ALTER v TYPE bigint", ("t", "ALTER", ["columns", "rewrite"], True)),
        ("ALTER TABLE t SET UNLOGGED", ("t", "ALTER", ["persistence"], True)),
        ("ALTER TABLE t SET LOGGED", ("t", "ALTER", ["persistence"], True)),
        ("CREATE INDEX ON t (v); ANALYZE t; GRANT SELECT ON t TO PUBLIC; ALTER TABLE t ALTER v SET DEFAULT 1",),
        ("BEGIN; SAVEPOINT s; ALTER TABLE t DROP v; ROLLBACK TO s; INSERT INTO t VALUES (1); COMMIT", ("t", "c")),
        ("CREATE TEMP TABLE scratch (a int); CREATE VIEW w AS SELECT 1; CREATE UNLOGGED TABLE n (a int)",),
        ("TRUNCATE t", ("t", "t")),
        ("CREATE SCHEMA s; ALTER TABLE t SET SCHEMA s", ("t", "ALTER", ["name"], False)),
        ("ALTER SCHEMA s RENAME TO z", ("t", "ALTER", ["name"], False)),
        ("CREATE TABLE u AS SELECT 1 AS a", ("u", "CREATE", [], False), ("u", "c")),
        ("DROP TABLE u; CREATE TABLE u (b int); INSERT INTO u VALUES (1)",
         ("u", "DROP", [], True), ("u", "CREATE", [], False), ("u", "c")),
        ("DROP SCHEMA z CASCADE", ("t", "DROP", [], True)),
    ])  # fmt: skip


def test_columns_and_keys_are_known_by_number(db, slot):
    db.sql("CREATE TABLE k (id int PRIMARY KEY, id_new int NOT NULL, a int NOT NULL)")
    slot.get()
    steps(db, slot, [
        ("ALTER TABLE t DROP v; ALTER TABLE t ADD v int", ("t", "ALTER", ["columns", "replace"], True)),
        ("ALTER TABLE k DROP id; ALTER TABLE k RENAME id_new TO id; ALTER TABLE k ADD PRIMARY KEY (id)",
         ("k", "ALTER", ["columns", "key", "replace"], True)),
        ("ALTER TABLE k RENAME id TO n", ("k", "ALTER", ["columns", "key"], False)),
        ("ALTER TABLE k DROP CONSTRAINT k_pkey, ADD PRIMARY KEY (a, n)", ("k", "ALTER", ["key"], True)),
        ("ALTER TABLE k DROP CONSTRAINT k_pkey; INSERT INTO k VALUES (1, 1); ALTER TABLE k ADD PRIMARY KEY (a)",
         ("k", "ALTER", ["key"], False), ("k", "c"), ("k", "ALTER", ["key"], True)),
    ])  # fmt: skip
    db.sql("ALTER TABLE t RENAME v TO w")
    (event,) = slot.get(ON)
    told = [(c["name"], c["number"], c["previousName"]) for c in event["tableChanges"][0]["table"]["columns"]]
    assert told == [("id", 1, None), ("w", 3, "v")]


def test_a_table_that_is_unlogged_for_a_moment(db, slot):
    unlogged = "ALTER TABLE {0} SET UNLOGGED; INSERT INTO {0} VALUES (1); ALTER TABLE {0} SET LOGGED"
    steps(db, slot, [
        (unlogged.format("t"), ("t", "ALTER", ["persistence"], True)),
        (unlogged.format("p1"), ("p", "ALTER", ["persistence"], True)),
        ("CREATE UNLOGGED TABLE n AS SELECT 1 AS a; ALTER TABLE n SET LOGGED", ("n", "CREATE", ["persistence"], True)),
        ("CLUSTER t USING t_pkey; CLUSTER t",),
    ])  # fmt: skip


def test_partitions_are_announced_under_their_root(db, slot):
    steps(db, slot, [
        ("ALTER TABLE p ATTACH PARTITION p2 FOR VALUES IN (2)", ("p", "ALTER", ["attach"], True)),
        ("CREATE TABLE p3 PARTITION OF p FOR VALUES IN (3)", ("p", "ALTER", ["partition"], False)),
        ("ALTER TABLE p ADD a int; INSERT INTO p VALUES (2)", ("p", "ALTER", ["columns"], False), ("p", "c")),
        ("ALTER TABLE p ADD b int DEFAULT 1", ("p", "ALTER", ["columns", "default"], True)),
        ("ALTER TABLE p DETACH PARTITION p2", ("p", "ALTER", ["detach"], True)),
        ("ALTER TABLE p DETACH PARTITION p3 CONCURRENTLY", ("p", "ALTER", ["detach"], True)),
        ("CREATE TABLE p4 (LIKE p); INSERT INTO p4 VALUES (4); ALTER TABLE p ATTACH PARTITION p4 DEFAULT",
         ("p", "ALTER", ["attach"], True)),
        ("DROP TABLE p1", ("p", "ALTER", ["detach"], True)),
        ("DROP TABLE p", ("p", "DROP", [], True)),
    ], {"table.include.list": "public.p"})  # fmt: skip


def test_filters_apply(db, slot):
    options = {"table.include.list": "public.t", "column.exclude.list": ".*secret"}
    steps(db, slot, [
        ("ALTER TABLE p2 ADD a int",),
        ("ALTER TABLE t ADD secret int DEFAULT 1",),
        ("ALTER TABLE t RENAME TO old; ALTER TABLE p2 RENAME TO t",
         ("old", "ALTER", ["name"], False), ("t", "ALTER", ["name", "captured"], True)),
    ], options)  # fmt: skip
    db.sql("ALTER TABLE t RENAME TO aside; ALTER TABLE old RENAME TO t; INSERT INTO t VALUES (1)")
    assert [brief(event)[:2] for event in slot.get(ON | options)] == [("aside", "ALTER"), ("t", "ALTER"), ("t", "c")]
    db.sql("ALTER TABLE t ADD b int")
    assert [columns(event) for event in slot.get(ON | options)] == [["id", "v", "b"]]


def test_events_are_the_same_however_the_wal_is_divided_between_sessions(db, slot):
    whole = db.create_slot("whole")
    other = db.connect()
    other.sql("BEGIN; INSERT INTO p2 VALUES (1, 1)")
    pieces = []
    for session, statement in [
        (db, "INSERT INTO t VALUES (1); ALTER TABLE t ADD a int; INSERT INTO t VALUES (2); ALTER TABLE t DROP v"),
        (db, "ALTER TABLE t RENAME a TO b"),
        (other, "ALTER TABLE t RENAME b TO a; INSERT INTO t VALUES (3); COMMIT"),
        (db, "INSERT INTO t VALUES (4)"),
    ]:
        session.sql(statement)
        pieces += slot.get(ON | {"topic.prefix": "whole"})
    streamed = whole.stream(ON).events(len(pieces))
    assert [event | {"ts_ms": 0} for event in pieces] == [event | {"ts_ms": 0} for event in streamed]
    assert "".join(event["op"] for event in pieces) == "cscsscscc"
    assert [event["source"]["ordinal"] for event in pieces] == [1, 2, 3, 4, 1, 1, 2, 3, 1]
    assert [event["source"]["last"] for event in pieces[:4]] == [False, False, False, True]
    assert [columns(event) for event in pieces if event["op"] == "s"] == [
        ["id", "v", "a"],
        ["id", "a"],
        ["id", "b"],
        ["id", "a"],
    ]


def test_streamed_and_prepared_transactions(db):
    slot = db.create_slot(two_phase=True)
    rows = "INSERT INTO p2 SELECT g, g FROM generate_series({}, {}) g"
    each(
        db,
        "SET logical_decoding_work_mem = '64kB'",
        f"ALTER TABLE t ADD a int; {rows.format(1, 2000)}; INSERT INTO t VALUES (1); ALTER TABLE t ADD b int",
        "BEGIN; ALTER TABLE t ADD c int; PREPARE TRANSACTION 'x'",
        "COMMIT PREPARED 'x'",
    )
    events = slot.get(ON | {"streaming": True, "two.phase": True})
    assert {"STREAM_START", "PREPARE"} <= {event.get("status") for event in events}
    of_t = [event for event in events if event.get("source", {}).get("table") == "t"]
    assert [columns(event)[-1] if event["op"] == "s" else "row" for event in of_t] == ["a", "row", "b", "c"]


def test_debeziums_envelope_and_schemas(db, slot):
    db.sql("ALTER TABLE t ADD a int")
    (record,) = slot.get(ON | {"defaults": "debezium", "schemas.enable": True, "format": "record", "flatten": True})
    schema, payload = record["value"]["schema"], record["value"]["payload"]
    assert [field["field"] for field in schema["fields"]] == list(payload)
    assert (payload["source"]["table"], columns(payload)) == ("t", ["id", "v", "a"])
    assert record["key"]["payload"] == {"databaseName": db.name}


def test_flink_takes_no_schema_changes(slot):
    with fails("22023", "include.schema.changes"):
        slot.peek(ON | {"defaults": "flink"})
