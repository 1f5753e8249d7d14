"""Plans and templates: bounded in memory, and made again only when what they were made from has changed."""

import re

import pytest

from harness import memory_mb

# An integer cannot be masked, and each new plan warns of that. So the warnings count the plans.
COUNTED = {"column.mask.with.1.chars": r".*\.id"}


def read_and_count_plans(slot, options=None):
    """Returns the events, and the table of each plan that was made."""
    slot.database.notices.clear()
    events = slot.get(COUNTED | (options or {}))
    return events, re.findall(r"column \w+\.(\w+)\.id is sent in full", "".join(slot.database.notices))


def repeat(db, count, statements):
    db.sql(f"DO $$ BEGIN FOR i IN 1..{count} LOOP EXECUTE format($f${statements}$f$, i); COMMIT; END LOOP; END $$")


def peak_of_a_read(db, options):
    with db.connect() as reader:
        query = "SELECT count(*) FROM pg_logical_slot_peek_changes('cdc', NULL, NULL, VARIADIC %s::text[])"
        return reader.value(query, [part for pair in options.items() for part in pair]), memory_mb(reader.pid)


@pytest.fixture
def partitioned(db):
    db.sql("""
        CREATE TYPE mood AS ENUM ('sad');
        CREATE TABLE root (id int, k int, mood mood, n int NOT NULL DEFAULT 1) PARTITION BY LIST (k);
        CREATE TABLE middle PARTITION OF root FOR VALUES IN (0) PARTITION BY LIST (k);
        CREATE TABLE leaf PARTITION OF middle (PRIMARY KEY (id)) FOR VALUES IN (0);
        CREATE PUBLICATION chosen FOR TABLE root;
    """)
    return db.create_slot()


@pytest.mark.parametrize("options", [{}, {"defaults": "debezium"}, {"publication.name": "chosen"}], ids=str)
def test_a_new_partition_leaves_its_siblings_plans(db, partitioned, options):
    insert = "INSERT INTO root SELECT %1$s, g FROM generate_series(0, %1$s) g"
    repeat(db, 10, f"CREATE TABLE p%1$s PARTITION OF root FOR VALUES IN (%1$s); {insert}")
    events, plans = read_and_count_plans(partitioned, options)
    # A partition's own plan goes once more, at the end of the transaction that made it.
    assert len(events) == 65 and 11 <= len(plans) <= 21


def test_unrelated_changes_leave_a_plan(db, partitioned):
    changes = [
        "CREATE TYPE colour AS ENUM ('red'); CREATE TABLE other (id int, c colour); INSERT INTO other VALUES (1)",
        "ALTER PUBLICATION chosen ADD TABLE other; INSERT INTO other VALUES (1)",
        "ALTER TYPE colour ADD VALUE 'blue'",
        "ALTER TYPE colour RENAME TO color",
        "CREATE SCHEMA elsewhere; ALTER TABLE other SET SCHEMA elsewhere; INSERT INTO elsewhere.other VALUES (1)",
        "ALTER SCHEMA elsewhere RENAME TO away",
        "GRANT SELECT ON root TO PUBLIC",
        "DO $$ BEGIN FOR i IN 1..700 LOOP EXECUTE format('CREATE TABLE many%s (v text)', i); END LOOP; END $$",
    ]
    for number, change in enumerate(["SELECT", *changes]):
        db.sql(change)
        db.sql("INSERT INTO root VALUES (%s, 0)", number)
    _, plans = read_and_count_plans(partitioned, {"publication.name": "chosen"})
    assert plans.count("leaf") == 1


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE root RENAME TO renamed",
        "CREATE SCHEMA s; ALTER TABLE root SET SCHEMA s",
        "ALTER SCHEMA public RENAME TO s; SET search_path = s",
        "ALTER TABLE ONLY root ALTER n SET DEFAULT 2",
        "ALTER TABLE root DETACH PARTITION middle",
        "ALTER TABLE root DETACH PARTITION middle CONCURRENTLY",
        "CREATE TABLE top (LIKE root) PARTITION BY LIST (k); ALTER TABLE top ATTACH PARTITION root DEFAULT",
        "ALTER TABLE middle RENAME TO hidden",
        "ALTER TYPE mood ADD VALUE 'glad' BEFORE 'sad'",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
        "ALTER PUBLICATION chosen DROP TABLE root",
    ],
)
def test_a_kept_plan_gives_what_a_new_one_gives(db, partitioned, change):
    options = {
        "defaults": "debezium",
        "schemas.enable": True,
        "publish.via.partition.root": True,
        "column.exclude.list": r"public\.hidden\.mood",
    } | ({"publication.name": "chosen"} if "PUBLICATION" in change else {})

    def summary(events):
        return [(event["schema"], event["payload"]["before"], event["payload"]["after"]) for event in events]

    rows = "INSERT INTO leaf VALUES (1, 0, enum_first(NULL::mood), 5); DELETE FROM leaf"
    db.sql(rows)
    db.sql(change)
    between = db.value("SELECT pg_current_wal_insert_lsn()")
    db.sql(rows)
    kept = summary(partitioned.peek(options))
    db.sql("SELECT pg_replication_slot_advance('cdc', %s)", between)
    new = summary(partitioned.peek(options))
    assert kept[2:] == new != kept[:2]


def test_templates_for_rows_with_nulls_are_bounded_across_tables(db):
    columns = ", ".join(f"c{number} int DEFAULT 1" for number in range(30))
    repeat(db, 100, f"CREATE TABLE t%s ({columns})")
    db.create_slot()
    values = ", ".join(["nullif(round(random()), 0)"] * 30)
    db.sql("SELECT setseed(0)")
    repeat(db, 100, f"INSERT INTO t%s SELECT {values} FROM generate_series(1, 120)")
    _, without = peak_of_a_read(db, {"defaults": "debezium"})
    events, peak = peak_of_a_read(db, {"defaults": "debezium", "schemas.enable": "true"})
    assert events == 12_000 and peak < without + 16


@pytest.mark.slow
def test_partitions_share_an_enums_labels(db):
    labels = ", ".join(f"'the label with the number {number}'" for number in range(600))
    db.sql(f"CREATE TYPE big AS ENUM ({labels}); CREATE TABLE root (k int, v big) PARTITION BY LIST (k)")
    repeat(db, 2000, "CREATE TABLE p%1$s PARTITION OF root FOR VALUES IN (%1$s)")
    db.create_slot()
    db.sql("INSERT INTO root SELECT g, enum_first(NULL::big) FROM generate_series(1, 2000) g")
    _, without = peak_of_a_read(db, {"table.exclude.list": ".*"})
    events, peak = peak_of_a_read(db, {})
    assert events == 2000 and peak < without + 15
    # Each partition's schema lists the labels, and only so many of those are kept.
    assert peak_of_a_read(db, {"schemas.enable": "true"})[1] < without + 45


@pytest.mark.slow
def test_plans_are_bounded(db):
    db.sql("CREATE TYPE c0 AS (v int)")
    for level in range(1, 12):
        db.sql(f"CREATE TYPE c{level} AS (a c{level - 1}, b c{level - 1})")
    repeat(db, 500, "CREATE TABLE t%s (v c11)")
    db.create_slot()
    repeat(db, 500, "INSERT INTO t%s DEFAULT VALUES")
    _, without = peak_of_a_read(db, {"table.exclude.list": ".*"})
    events, peak = peak_of_a_read(db, {})
    assert events == 500 and peak < without + 80


def test_messages_cannot_fill_the_memory(db, slot):
    """Each outbox message has a plan and a warning of its own, with a long name in them."""
    prefix, content = "i || repeat('p', 60000)", "json_build_object(i || repeat('f', 500000), 1)::text"
    db.sql(f"SELECT pg_logical_emit_message(false, {prefix}, 'no JSON') FROM generate_series(1, 500) i")
    db.sql(f"SELECT pg_logical_emit_message(false, 'p', {content}) FROM generate_series(1, 40) i")
    db.sql("CREATE TABLE flushed ()")
    _, without = peak_of_a_read(db, {"message.prefix.include.list": ".*"})
    events, peak = peak_of_a_read(db, {"outbox.prefix": ".*"})
    assert events == 540 and peak < without + 20
