"""Schema events say enough to follow a migration without asking the source."""

import json
from decimal import Decimal

import pytest

from feeds.support import create_feed, pull
from harm.connect_schema import assert_fits

ON = {"include.schema.changes": True}
PUBLISHED = {"publication.name": "pub"}
JOINS = (["captured", "publication"], True, True)
LEAVES = (["publication"], False, False)


@pytest.fixture
def db(new_db):
    database = new_db(extension=False)
    database.sql("""
        CREATE TABLE t (id int PRIMARY KEY, v varchar(5), n numeric(5, 2));
        CREATE TABLE p (id int PRIMARY KEY, v varchar(5)) PARTITION BY RANGE (id);
        CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
        CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20)""")
    return database


@pytest.fixture
def after(db, slot):
    """Runs a transaction, and returns its schema events."""

    def run(statements, options=None):
        db.sql(statements)
        return [event for event in slot.get(ON | (options or {})) if event["op"] == "s"]

    return run


def told(events):
    return [(event["source"]["table"], event["reasons"], event["backfill"], event["captured"]) for event in events]


def columns(event):
    return {column["name"]: column for column in event["tableChanges"][0]["table"]["columns"]}


def partitions(events):
    return [(entry["type"], entry["id"], entry["bound"]) for event in events for entry in event["partitions"]]


def check(after, options, cases):
    for statements, *expected in cases:
        assert told(after(statements, options)) == expected, statements


def test_tables_join_and_leave_a_publication(after):
    check(after, PUBLISHED, [
        ("CREATE PUBLICATION pub; CREATE PUBLICATION other FOR ALL TABLES",),
        ("ALTER PUBLICATION pub ADD TABLE t", ("t", *JOINS)),
        ("ALTER PUBLICATION pub SET TABLE t",),
        ("ALTER PUBLICATION pub SET (publish = 'insert')", ("t", ["publication"], True, True)),
        ("ALTER PUBLICATION pub DROP TABLE t; INSERT INTO t VALUES (1); ALTER PUBLICATION pub ADD TABLE t",
         ("t", *LEAVES), ("t", *JOINS)),
        ("ALTER PUBLICATION pub SET TABLE p", ("t", *LEAVES), ("p1", *JOINS), ("p2", *JOINS)),
        ("ALTER PUBLICATION pub SET (publish_via_partition_root)", ("p", *JOINS), ("p1", *LEAVES), ("p2", *LEAVES)),
        ("DROP PUBLICATION pub", ("p", *LEAVES)),
        ("ALTER PUBLICATION other RENAME TO pub", ("t", *JOINS), ("p1", *JOINS), ("p2", *JOINS)),
        ("DROP PUBLICATION pub", ("t", *LEAVES), ("p1", *LEAVES), ("p2", *LEAVES)),
        ("DROP TABLE p; CREATE PUBLICATION pub FOR ALL TABLES", ("t", *JOINS)),
    ])  # fmt: skip


@pytest.mark.majors(15)
def test_published_schemas_row_filters_and_column_lists(after):
    check(after, PUBLISHED, [
        ("CREATE SCHEMA s CREATE TABLE u (id int); CREATE PUBLICATION pub",),
        ("ALTER PUBLICATION pub ADD TABLES IN SCHEMA s", ("u", *JOINS)),
        ("ALTER TABLE t SET SCHEMA s", ("t", ["name", "captured", "publication"], True, True)),
        ("ALTER TABLE s.t SET SCHEMA public", ("t", ["name", "publication"], False, False)),
        ("ALTER PUBLICATION pub SET TABLE t WHERE (id > 1)", ("t", *JOINS), ("u", *LEAVES)),
        ("ALTER PUBLICATION pub SET TABLE t WHERE (id > 0)", ("t", ["publication"], True, True)),
        ("ALTER PUBLICATION pub SET TABLE t (id)", ("t", ["columns", "publication"], True, True)),
        ("ALTER TABLE t ADD unlisted int DEFAULT 1",),
        ("ALTER PUBLICATION pub SET TABLE t (id, v)", ("t", ["columns", "publication", "filter"], True, True)),
    ])  # fmt: skip


def test_a_materialized_view_that_is_filled(after):
    assert after("CREATE MATERIALIZED VIEW unasked AS SELECT 1") == []
    check(after, {"include.materialized.views": True}, [
        ("CREATE MATERIALIZED VIEW m AS SELECT id FROM t; CREATE UNIQUE INDEX ON m (id)",
         ("m", ["refresh"], True, True)),
        ("INSERT INTO t VALUES (1); REFRESH MATERIALIZED VIEW CONCURRENTLY m",),
        ("REFRESH MATERIALIZED VIEW m", ("m", ["refresh"], True, True)),
        ("CREATE MATERIALIZED VIEW empty AS SELECT 1 WITH NO DATA", ("empty", [], False, True)),
    ])  # fmt: skip


def test_tables_are_swapped(after):
    shadow = "CREATE TABLE shadow (LIKE t); INSERT INTO shadow VALUES (1)"
    check(after, {"table.include.list": "public.t"}, [
        (shadow,),
        ("ALTER TABLE t RENAME TO old", ("old", ["name"], False, False)),
        ("ALTER TABLE shadow RENAME TO t; DROP TABLE old", ("t", ["name", "captured"], True, True)),
        (f"{shadow}; DROP TABLE t; ALTER TABLE shadow RENAME TO t",
         ("t", [], True, False), ("t", ["name", "captured"], True, True)),
        (shadow,),
    ])  # fmt: skip
    swap = after("ALTER TABLE t RENAME TO old; ALTER TABLE shadow RENAME TO t")
    assert told(swap) == [("old", ["name"], False, True), ("t", ["name", "replace"], True, True)]


def test_a_column_is_renamed_into_and_out_of_the_rules(after):
    check(after, {"column.exclude.list": ".*hidden", "column.mask.with.3.chars": ".*masked"}, [
        ("ALTER TABLE t RENAME v TO hidden", ("t", ["columns"], False, True)),
        ("ALTER TABLE t RENAME hidden TO v", ("t", ["columns", "filter"], True, True)),
        ("ALTER TABLE t RENAME v TO masked", ("t", ["columns", "filter"], True, True)),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", ("t", ["key"], False, True)),
        ("ALTER TABLE t ADD PRIMARY KEY (masked)", ("t", ["columns", "key"], True, True)),
    ])  # fmt: skip


@pytest.mark.parametrize("options", [{}, {"defaults": "debezium"}], ids=["readable", "debezium"])
@pytest.mark.parametrize("table", ["t", "p"])
def test_a_default_is_encoded_as_in_a_row(db, slot, table, options):
    defaults = {
        "text": "'it''s'",
        "numeric(30, 2)": "1234567890123456789012345.60",
        "timestamptz": "now()",
        "jsonb": """'{"a": [1]}'""",
        "bytea": r"'\x00ff'",
        "int[]": "ARRAY[1, NULL]",
        "mood": "'sad'",
        "boolean": "false",
    }
    added = ", ".join(f"ADD c{at} {kind} DEFAULT {value}" for at, (kind, value) in enumerate(defaults.items()))
    db.sql("CREATE TYPE mood AS ENUM ('sad')")
    db.sql(f"ALTER TABLE {table} {added}; INSERT INTO {table} VALUES (1)")
    event, row, *_ = slot.get(ON | options)
    new = {name: column for name, column in columns(event).items() if name[0] == "c"}
    assert {name: column["defaultValue"] for name, column in new.items()} == {name: row["after"][name] for name in new}
    assert [new[name]["defaultValueExpression"] for name in ("c0", "c2")] == ["'it''s'::text", "now()"]


def test_the_default_value_is_the_one_that_existing_rows_got(after):
    (event,) = after("ALTER TABLE t ADD a numeric DEFAULT 1.50; ALTER TABLE t ALTER a SET DEFAULT 2")
    assert (columns(event)["a"]["defaultValue"], columns(event)["a"]["defaultValueExpression"]) == (Decimal("1.5"), "2")
    (event,) = after("ALTER TABLE t ADD b float8 DEFAULT random(), ADD g int GENERATED ALWAYS AS (id) STORED")
    assert [column["defaultValue"] for column in columns(event).values()] == [None] * 6
    assert [columns(event)[name]["defaultValueExpression"] for name in "bg"] == ["random()", None]


def test_a_default_that_is_stored_out_of_line(db, slot):
    text = db.value("SELECT string_agg(md5(g::text), '') FROM generate_series(1, 300) g")
    db.sql(f"ALTER TABLE t ALTER v SET DEFAULT '{text}'::text; ALTER TABLE t ADD a int")
    (event,) = slot.stream(ON).events(1)
    assert columns(event)["v"]["defaultValueExpression"] == f"'{text}'::text"


@pytest.mark.parametrize(
    "rule",
    [
        "column.exclude.list",
        "column.mask.with.3.chars",
        "column.truncate.to.2.chars",
        "column.mask.hash.MD5.with.salt.x",
    ],
)
def test_no_hidden_value_is_in_an_event(after, rule):
    events = after(
        """CREATE TYPE kind AS ENUM ('s3cr3t');
           CREATE TABLE l (code text DEFAULT 's3cr3t') PARTITION BY LIST (code);
           CREATE TABLE l1 PARTITION OF l FOR VALUES IN ('s3cr3t');
           CREATE TABLE child (own int) INHERITS (t);
           ALTER TABLE t ADD code kind DEFAULT 's3cr3t', ADD shown int;
           ALTER TABLE p ADD code text DEFAULT 's3cr3t', ADD shown int""",
        {rule: "public.[tpl].code"},
    )
    assert {event["source"]["table"] for event in events} == {"t", "p", "l", "child"}
    assert partitions(events) == [("CREATE", '"public"."l1"', None)]
    assert "s3cr3t" not in json.dumps(events)


def test_printing_a_default_waits_for_no_table(db, slot):
    db.sql("""CREATE TABLE u (a text DEFAULT ('(1,,)'::t)::text, b int DEFAULT (ROW(1, NULL, NULL)::t).id);
              ALTER TABLE p ADD c t DEFAULT '(1,,)'""")
    db.connect().sql("BEGIN; LOCK t, p, u")
    reader = db.connect()
    reader.sql("SET lock_timeout = '2s'")
    query = "SELECT data FROM pg_logical_slot_peek_changes('cdc', NULL, NULL, 'include.schema.changes', 'true')"
    events = map(json.loads, reader.column(query))
    assert {column["defaultValueExpression"] for event in events for column in columns(event).values()} == {None}


def test_partitions_are_named_with_their_bounds(after):
    p2, p3, bound = '"public"."p2"', '"public"."p3"', "FOR VALUES FROM (10) TO (20)"
    events = after("CREATE TABLE p3 PARTITION OF p DEFAULT")
    assert told(events) == [("p", ["partition"], False, True)]
    assert events[0]["partitions"] == [{"type": "CREATE", "id": p3, "parentId": '"public"."p"', "bound": "DEFAULT"}]
    only_root = {"table.include.list": "public.p"}
    assert partitions(after("ALTER TABLE p DETACH PARTITION p3", only_root)) == [("DETACH", p3, "DEFAULT")]
    events = after(f"DROP TABLE p2; ALTER TABLE p ATTACH PARTITION p3 {bound}", only_root)
    assert partitions(events) == [("DROP", p2, bound), ("ATTACH", p3, bound)]
    assert partitions(after("DROP TABLE p3", {"publish.via.partition.root": False})) == [("DROP", p3, bound)]


def test_enums_and_composites_change(after):
    events = after("""
        CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN moods AS mood[]; CREATE TYPE pair AS (m mood);
        ALTER TABLE t ADD m moods; ALTER TABLE p ADD c pair[]""")
    assert columns(events[0])["m"]["enumValues"] == ["sad"]
    events = after("ALTER TYPE mood ADD VALUE 'glad' BEFORE 'sad'")
    assert told(events) == [("t", ["enum"], False, True), ("p", ["enum"], False, True)]
    assert columns(events[0])["m"]["enumValues"] == ["glad", "sad"]
    events = after("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
    assert told(events) == [("t", ["enum", "type"], True, True), ("p", ["enum", "type"], True, True)]
    assert columns(events[0])["m"]["renamedEnumValues"] == [{"name": "blue", "previousName": "sad"}]
    for change in ("ADD ATTRIBUTE x int", "RENAME ATTRIBUTE x TO y", "DROP ATTRIBUTE y"):
        assert told(after(f"ALTER TYPE pair {change}")) == [("p", ["type"], True, True)]


def test_widening_asks_for_no_backfill(after):
    check(after, {}, [
        ("ALTER TABLE t ALTER v TYPE varchar(9), ALTER n TYPE numeric(9, 2)", ("t", ["columns"], False, True)),
        ("ALTER TABLE t ALTER v TYPE text, ALTER n TYPE numeric", ("t", ["columns"], False, True)),
        ("ALTER TABLE p ALTER v TYPE text", ("p", ["columns"], False, True)),
        ("ALTER TABLE p ALTER v TYPE varchar USING upper(v)", ("p", ["columns", "rewrite"], True, True)),
        ("ALTER TABLE t ALTER n TYPE numeric(12, 4)", ("t", ["columns", "rewrite"], True, True)),
    ])  # fmt: skip


def test_children_by_inheritance_are_announced_under_their_root(after):
    check(after, {"publish.via.inheritance.root": True, "table.include.list": "public.t"}, [
        ("CREATE TABLE child (own int) INHERITS (t)", ("t", ["partition"], False, True)),
        ("CREATE TABLE grandchild () INHERITS (child)", ("t", ["partition"], False, True)),
        ("ALTER TABLE child ADD more int DEFAULT 1",),
        ("ALTER TABLE t ADD own int", ("t", ["columns", "filter"], True, True)),
        ("ALTER TABLE child NO INHERIT t", ("t", ["detach"], True, True)),
        ("ALTER TABLE child INHERIT t", ("t", ["attach"], True, True)),
        ("DROP TABLE grandchild", ("t", ["detach"], True, True)),
    ])  # fmt: skip


def test_the_details_fit_the_schema(db, slot):
    db.sql("CREATE TYPE mood AS ENUM ('sad')")
    db.sql("ALTER TABLE p ADD m mood DEFAULT 'sad'; DROP TABLE p1")
    db.sql("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
    records = slot.get(ON | {"schemas.enable": True, "format": "record"})
    for record in records:
        assert_fits(record["value"]["payload"], record["value"]["schema"])
    assert [columns(record["value"]["payload"])["m"]["defaultValue"] for record in records] == ['"sad"', None]


def test_details_give_way_to_the_size_limit(after):
    statements = ";".join(f"CREATE TABLE q{n} PARTITION OF p FOR VALUES FROM ({n}) TO ({n + 1})" for n in range(20, 70))
    (event,) = after(statements, {"max.event.bytes": "4kB"})
    assert (event["reasons"], event["partitions"], list(columns(event))) == (["partition"], None, ["id", "v"])


def test_a_change_log_gives_no_event(new_db):
    db = new_db()
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    create_feed(db, ON)
    db.sql("SELECT wal2cdc.enable_log('t')")
    db.sql("ALTER TABLE t ADD v int; INSERT INTO t VALUES (1)")
    db.sql("CALL wal2cdc.refresh_logs()")
    db.sql("SELECT wal2cdc.disable_log('t')")
    assert [(event["source"]["table"], event["op"]) for event in pull(db)] == [("t", "s"), ("t", "c")]


def test_a_schema_that_is_renamed_and_renamed_back_is_captured_again(after):
    after("CREATE SCHEMA app; CREATE TABLE app.a (id int PRIMARY KEY); CREATE TABLE app.b (LIKE app.a)")
    away_and_back = "ALTER SCHEMA app RENAME TO away; INSERT INTO away.a VALUES (1); ALTER SCHEMA away RENAME TO app"
    assert told(after(away_and_back, {"schema.include.list": "app"})) == [
        ("a", ["name"], False, False),
        ("a", ["name", "captured"], True, True),
    ]
