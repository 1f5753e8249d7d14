"""The relay sees today's catalog, and not the change's. No value may come out wrong or unmasked for that."""

from functools import partial
from pathlib import Path

import pytest

from interop.relay.all_tables import events, rows, start_on_all_tables, while_stopped
from interop.relay.both_ways import PGOUTPUT, behind, plugin_lines, relay_lines, without_times

MASK = {"column.mask.with.3.chars": "public.people.secret"}
PEOPLE = "CREATE TABLE people (id int PRIMARY KEY, secret text)"
PARTITIONED = f"""{PEOPLE} PARTITION BY LIST (id);
    CREATE TABLE one PARTITION OF people FOR VALUES IN (1);
    CREATE TABLE nine PARTITION OF people FOR VALUES IN (9)"""
TWO = "CREATE TABLE two PARTITION OF people FOR VALUES IN (2)"


@pytest.fixture
def start(managed_db, new_relay):
    return partial(start_on_all_tables, managed_db, new_relay)


@pytest.mark.parametrize("via_root", [False, True])
@pytest.mark.parametrize("fate", ["DROP TABLE {}", "ALTER TABLE people DETACH PARTITION {}", "DROP TABLE people"])
def test_a_partition_that_has_left_keeps_its_roots_mask(start, via_root, fate):
    relay = start(PARTITIONED, MASK, via_root)
    # The relay has seen the first one, and never the second.
    leave = {fate.format("one"), fate.format("two")}
    while_stopped(relay, TWO, "INSERT INTO people VALUES (1, 'hidden'), (2, 'hidden')", *leave)
    names = ["people", "people"] if via_root else ["one", "two"]
    assert rows(relay) == [(name, {"id": id, "secret": "***"}) for id, name in enumerate(names, 1)]


def test_a_table_that_cannot_be_placed_stops_the_relay_until_a_list_names_it(start):
    relay = start(PEOPLE, MASK | {"publish.via.inheritance.root": True})
    child = "CREATE TABLE {} () INHERITS (people)"
    relay.db.sql(child.format("seen"))
    relay.db.sql("INSERT INTO seen VALUES (1, 'hidden')")
    relay.catch_up()
    while_stopped(
        relay,
        "INSERT INTO seen VALUES (2, 'hidden')",
        child.format("kept"),
        child.format("unseen"),
        "INSERT INTO unseen VALUES (3, 'hidden')",
        "DROP TABLE seen, unseen",
    )
    assert "Add public.unseen to table.include.list" in relay.refusal()
    relay.settings["table.include.list"] = "public.people,public.unseen"
    assert rows(relay) == [
        (name, {"id": id, "secret": "***"}) for id, name in enumerate(["people", "people", "unseen"], 1)
    ]


def test_lists_that_split_a_published_root_stop_the_relay(start):
    relay = start(PARTITIONED, {"table.exclude.list": "public.nine"}, via_root=True)
    while_stopped(relay, "INSERT INTO people VALUES (1, 'a')", "INSERT INTO people VALUES (9, 'b')")
    assert "table.list.matches.partitions=false" in relay.refusal()
    relay.settings["table.list.matches.partitions"] = False
    assert [row["id"] for _, row in rows(relay)] == [1, 9]


def test_under_a_root_the_partitions_give_the_identity_and_their_masks(start):
    setup = f"{PARTITIONED}; ALTER TABLE people REPLICA IDENTITY FULL"
    relay = start(setup, {"column.mask.with.3.chars": "public.one.secret"}, via_root=True)
    relay.db.sql("INSERT INTO people VALUES (1, 'hidden'); DELETE FROM people")
    created, deleted = events(relay)
    assert (created["after"], deleted["before"]) == ({"id": 1, "secret": "***"}, {"id": 1})


@pytest.mark.parametrize(
    ("change", "table", "row"),
    [
        ("ALTER TABLE people RENAME secret TO note", "people", {"id": 2, "note": "***"}),
        ("ALTER TABLE people RENAME TO folk", "folk", {"id": 2, "secret": "***"}),
        ("ALTER TABLE people ALTER secret TYPE int USING 0", "people", {"id": 2}),
    ],
)
@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_mask_follows_its_column(start, change, table, row, is_dropped):
    relay = start(PEOPLE, MASK)
    inserts = "INSERT INTO people VALUES (1, '1234')", f"INSERT INTO {table} VALUES (2, '1234')"
    while_stopped(relay, inserts[0], change, inserts[1], *[f"DROP TABLE {table}"] * is_dropped)
    assert rows(relay) == [("people", {"id": 1, "secret": "***"}), (table, row)]


RENAME = "ALTER TABLE people RENAME secret TO note"
INSERT = "INSERT INTO people VALUES (2, 'hidden')"


@pytest.mark.parametrize("pattern", ["public.people.sec.*", r".*\.peop.*\.secret"])
@pytest.mark.parametrize("is_root_seen", [False, True])
def test_a_wildcard_masks_a_partition_that_was_dropped_with_its_root(start, pattern, is_root_seen):
    relay = start(PARTITIONED if is_root_seen else "SELECT", {"column.mask.with.3.chars": pattern})
    while_stopped(relay, *[PARTITIONED] * (not is_root_seen), TWO, INSERT, "DROP TABLE people")
    assert rows(relay) == [("two", {"id": 2, "secret": "***"})]
    assert "nothing tells" not in relay.log()


@pytest.mark.parametrize("pattern", [r".*\.peop.*\..*", r"(?!x).*\.peop.*\.secret"])
def test_a_rule_that_cannot_be_held_against_a_dropped_partition_is_reported(start, pattern):
    relay = start("SELECT", {"column.mask.with.3.chars": pattern})
    while_stopped(relay, PARTITIONED, TWO, INSERT, "DROP TABLE people")
    assert [table for table, _ in rows(relay)] == ["two"]
    assert "table public.two has been dropped, and nothing tells whether the rule" in relay.log()


@pytest.mark.parametrize(
    "steps",
    [
        [RENAME, TWO, INSERT],
        [RENAME, TWO, INSERT, "DROP TABLE two"],
        [RENAME, TWO, INSERT, "DROP TABLE people"],
        [RENAME, TWO, INSERT, "ALTER TABLE people RENAME note TO remark", "DROP TABLE two"],
        [RENAME, TWO, INSERT, "ALTER TABLE people DROP note"],
        [RENAME, "ALTER TABLE people RENAME TO folk", TWO.replace("people", "folk"), INSERT.replace("people", "two")],
    ],
)
def test_a_partition_that_is_newer_than_a_rename_has_its_roots_mask(start, steps):
    relay = start(PARTITIONED, MASK)
    while_stopped(relay, *steps)
    assert rows(relay) == [("two", {"id": 2, "note": "***"})]


def test_a_renamed_table_keeps_its_mask_under_a_new_root(start):
    relay = start(PEOPLE, MASK, via_root=True)
    while_stopped(
        relay,
        "ALTER TABLE people RENAME TO early; CREATE TABLE folk (LIKE early INCLUDING ALL) PARTITION BY LIST (id)",
        "ALTER TABLE folk ATTACH PARTITION early DEFAULT",
        INSERT.replace("people", "folk"),
    )
    assert rows(relay) == [("folk", {"id": 2, "secret": "***"})]


def test_a_mask_holds_for_a_column_whose_name_a_later_one_has_taken(start):
    relay = start(PEOPLE, MASK)
    again = "ALTER TABLE people DROP note, ADD note text"
    while_stopped(relay, RENAME, INSERT, again, "INSERT INTO people VALUES (3, 'shown')")
    assert rows(relay) == [("people", {"id": 2, "note": "***"}), ("people", {"id": 3, "note": "shown"})]


def test_a_mask_goes_over_to_a_copy_that_replaces_its_table(start):
    relay = start("CREATE TABLE people (id int PRIMARY KEY)", MASK)
    # The relay sees each of these only in the catalog.
    for step in ["ALTER TABLE people ADD secret text", RENAME]:
        while_stopped(relay, step)
        relay.start().catch_up()
    swap = "CREATE TABLE copy (LIKE people INCLUDING ALL); DROP TABLE people; ALTER TABLE copy RENAME TO people"
    while_stopped(relay, swap, INSERT)
    assert rows(relay) == [("people", {"id": 2, "note": "***"})]


def test_a_rule_without_its_column_stops_the_relay_if_asked(start):
    relay = start(PEOPLE, {"column.exclude.list": "public.people.secrte", "column.rules.unmatched": "error"})
    while_stopped(relay, "INSERT INTO people VALUES (1, 'hidden')")
    assert "public.people.secrte" in relay.refusal()
    relay.settings["column.exclude.list"] = "public.people.secret"
    assert rows(relay) == [("people", {"id": 1})]


@pytest.mark.parametrize(
    ("change", "later"),
    [
        ("DROP ATTRIBUTE a", {"b": "B"}),
        ("ADD ATTRIBUTE c text", {"a": "A", "b": "B", "c": "C"}),
        ("DROP ATTRIBUTE a, ADD ATTRIBUTE c text", {"b": "B", "c": "C"}),
    ],
)
def test_a_composite_with_other_fields_is_sent_as_text_and_flagged(start, change, later):
    relay = start("CREATE TYPE pair AS (a text, b text); CREATE TABLE t (v pair)")
    literal = ",".join(later.values())
    with behind(relay):
        for statement in ["INSERT INTO t VALUES ('(A,B)')", f"ALTER TYPE pair {change}"]:
            relay.db.sql(statement)
        relay.db.sql(f"INSERT INTO t VALUES ('({literal})')")
    found = [(event["after"]["v"], event["source"].get("unavailable")) for event in events(relay)]
    assert found == [("(A,B)", ["after.v"]), (later, None)]


def test_a_type_that_changes_between_rows_is_read_again(start):
    setup = "CREATE TYPE pair AS (a int); CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE t (v pair, m mood)"
    relay = start(setup, {"schemas.enable": True})
    relay.db.sql("INSERT INTO t VALUES ('(1)', 'calm')")
    relay.catch_up()
    relay.db.sql("ALTER TYPE pair RENAME ATTRIBUTE a TO b; ALTER TYPE mood ADD VALUE 'glad'")
    relay.db.sql("INSERT INTO t VALUES ('(2)', 'glad')")
    first, second = events(relay)
    assert [event["payload"]["after"]["v"] for event in (first, second)] == [{"a": 1}, {"b": 2}]
    assert "calm,glad" in str(second["schema"]) and "glad" not in str(first["schema"])


def test_renamed_labels_and_dropped_types_keep_their_values(start):
    setup = """CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE size AS ENUM ('big'); CREATE DOMAIN amount AS int;
               CREATE TYPE pair AS (a int, b int); CREATE TABLE t (m mood, s size, n amount, p pair, x int)"""
    relay = start(setup)
    while_stopped(
        relay,
        "INSERT INTO t VALUES ('calm', 'big', 7, '(1,2)', 5)",
        "ALTER TYPE mood RENAME VALUE 'calm' TO 'still'",
        "DROP TYPE size, amount, pair CASCADE",
        "ALTER TABLE t ALTER x TYPE text",
    )
    (event,) = events(relay)
    assert event["after"] == {"m": "calm", "s": "big", "n": 7, "p": "(1,2)", "x": 5}
    assert event["source"]["unavailable"] == ["after.p"]
    assert "type size has been dropped" in relay.log()


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
@pytest.mark.parametrize(
    ("change", "key"),
    [
        ("DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (c)", [("c", 6)]),
        ("DROP CONSTRAINT t_pkey", []),
        ("RENAME a TO z", [("b", 5), ("z", 4)]),
    ],
)
def test_a_row_has_the_key_of_its_time(start, identity, change, key):
    relay = start(
        f"CREATE TABLE t (a int, b int, c int, PRIMARY KEY (b, a)); ALTER TABLE t REPLICA IDENTITY {identity}"
    )
    while_stopped(relay, "INSERT INTO t VALUES (1, 2, 3)", f"ALTER TABLE t {change}", "INSERT INTO t VALUES (4, 5, 6)")
    events(relay)
    assert [list((record["key"] or {}).items()) for record in relay.file_records()] == [[("b", 2), ("a", 1)], key]


@pytest.mark.majors(14, 17)
def test_a_generated_column_is_flagged_and_cannot_be_the_key(start):
    relay = start("CREATE TABLE t (twice int GENERATED ALWAYS AS (2 * n) STORED PRIMARY KEY, n int)")
    while_stopped(relay, "INSERT INTO t (n) VALUES (1)")
    assert "message.key.columns" in relay.refusal()
    relay.settings["message.key.columns"] = "public.t:n"
    (event,) = events(relay)
    assert list(event["after"].items()) == [("twice", "__debezium_unavailable_value"), ("n", 1)]
    assert event["source"]["unavailable"] == ["after.twice"]


def test_schema_events_tell_what_pgoutput_shows_also_across_a_restart(start):
    relay = start(PEOPLE, {"include.schema.changes": True})
    relay.db.sql("INSERT INTO people VALUES (1); ANALYZE people; INSERT INTO people VALUES (2)")
    relay.catch_up()
    while_stopped(
        relay,
        "ALTER TABLE people RENAME secret TO note; INSERT INTO people VALUES (3)",
        "ALTER TABLE people RENAME TO folk; ALTER TABLE folk ADD n numeric(5, 1) DEFAULT 1",
        "INSERT INTO folk VALUES (4)",
        "CREATE TABLE fresh (id int); INSERT INTO fresh VALUES (5)",
    )
    found = events(relay)
    assert [event["op"] for event in found] == list("ccscscsc")
    renamed, moved, created = (event["tableChanges"][0] for event in found[2::2])
    assert [(it["name"], it["previousName"]) for it in renamed["table"]["columns"]] == [
        ("id", None),
        ("note", "secret"),
    ]
    assert (moved["previousId"], moved["table"]["columns"][2]["typeName"]) == ('"public"."people"', "numeric(5,1)")
    assert created["type"] == "CREATE"


def test_changes_that_are_not_published_give_heartbeats(start):
    relay = start(PEOPLE, {"heartbeat.interval.ms": 1})
    relay.db.sql("CREATE TABLE other (id int)")
    relay.until(lambda: any("heartbeat" in record["topic"] for record in relay.file_records()), "a heartbeat")


def test_options_that_cannot_work_are_refused_together(managed_db, new_relay):
    relay = new_relay(managed_db, "file", PGOUTPUT | {"include.materialized.views": True, "log.tables": "1:full:full"})
    refusal = relay.refusal()
    assert "include.materialized.views" in refusal and "log.tables" in refusal
    assert not Path(relay.settings["sink.file.path"]).exists() or relay.file_records() == []


@pytest.mark.parametrize("origin", ["any", "none"])
def test_origins_and_tables_under_their_root_are_as_in_the_plugin(db, new_relay, origin):
    db.sql(f"""{PARTITIONED}; {TWO}; CREATE TABLE animals (id int PRIMARY KEY);
               CREATE TABLE cats (lives int, PRIMARY KEY (id)) INHERITS (animals)""")
    # With a partition left out, the relay's own publication has the others one by one.
    settings = {"table.exclude.list": "public.nine", "publish.via.inheritance.root": True, "origin": origin}
    relay = new_relay(db, "file", PGOUTPUT | MASK | settings).start().connected()
    slot = db.create_slot("plugin")
    for statement in [
        "INSERT INTO people VALUES (1, 'a'), (2, 'b'), (9, 'c'); INSERT INTO cats VALUES (1, 9); DELETE FROM cats",
        *(f"TRUNCATE {tables}" for tables in ["one", "people", "cats", "ONLY animals", "animals"]),
        "SELECT pg_replication_origin_create('east'); SELECT pg_replication_origin_session_setup('east')",
        "SELECT pg_replication_origin_xact_setup('0/10', now()); INSERT INTO animals VALUES (2)",
        "SELECT pg_replication_origin_session_reset()",
    ]:
        db.sql(statement)
    relay.catch_up()
    expected = list(map(without_times, plugin_lines(slot, relay)))
    db.sql("SELECT pg_replication_origin_drop('east')")
    assert len(expected) == 10 + (origin == "any")
    assert list(map(without_times, relay_lines(relay))) == expected
