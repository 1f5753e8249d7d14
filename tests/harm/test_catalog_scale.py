"""The work for schema events and long lists grows in step with what there is to do. It is counted, never timed."""

import pytest

SCHEMA_EVENTS = {"include.schema.changes": True}


def repeat(db, count, statements, end="COMMIT"):
    db.sql(f"DO $$ BEGIN FOR i IN 1..{count} LOOP EXECUTE format($f${statements}$f$, i); {end}; END LOOP; END $$")


def read_and_count_catalog_rows(slot, options=SCHEMA_EVENTS):
    """Returns the events, and how many rows the read took from the catalogs."""
    db = slot.database
    rows = """SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
              WHERE relnamespace = 'pg_catalog'::regnamespace"""
    db.sql("BEGIN")
    before = db.value(rows)
    events = slot.get(options)
    count = db.value(rows) - before
    db.sql("COMMIT")
    return events, count


@pytest.mark.parametrize(
    ("statements", "end", "events_each"),
    [
        ("CREATE SCHEMA {s}", "COMMIT", 0),
        ("CREATE SCHEMA {s}; CREATE TABLE {s}.t (id int); INSERT INTO {s}.t VALUES (1)", "COMMIT", 2),
        ("CREATE SCHEMA {s}; CREATE TABLE {s}.t (id int); INSERT INTO {s}.t VALUES (1)", "NULL", 2),
        ("ALTER SCHEMA old{s} RENAME TO {s}", "COMMIT", 1),
        ("ALTER SCHEMA old{s} RENAME TO {s}", "NULL", 1),
    ],
    ids=["schemas", "tables of one name", "in one transaction", "renames", "renames in one transaction"],
)
def test_schema_events_read_no_more_of_a_larger_catalog(db, slot, statements, end, events_each):
    def rows_for_each(prefix, count):
        if "RENAME" in statements:
            repeat(db, count, f"CREATE SCHEMA old{prefix}%1$s CREATE TABLE t (id int)")
            slot.get()
        repeat(db, count, statements.format(s=f"{prefix}%1$s"), end)
        events, rows = read_and_count_catalog_rows(slot)
        assert len(events) == count * events_each
        return rows / count

    few = rows_for_each("a", 40)
    assert 0 < rows_for_each("b", 400) < 1.25 * few


def test_a_streamed_block_reads_only_its_own_tables(db):
    db.sql("SET logical_decoding_work_mem = '64kB'")

    def rows_for_each(schema, count):
        slot = db.create_slot(schema)
        db.sql(f"BEGIN; CREATE SCHEMA {schema}")
        for number in range(count):
            db.sql(f"CREATE TABLE {schema}.t{number} AS SELECT 1 AS id")
        db.sql(f"ALTER SCHEMA {schema} RENAME TO new_{schema}; COMMIT")
        events, rows = read_and_count_catalog_rows(slot, SCHEMA_EVENTS | {"streaming": True})
        told = {(event["source"]["schema"], event["source"]["table"]) for event in events if event.get("op") == "s"}
        assert told == {(name, f"t{number}") for name in (schema, f"new_{schema}") for number in range(count)}
        return rows / count

    few = rows_for_each("a", 200)
    assert rows_for_each("b", 800) < 1.25 * few


def test_a_renamed_schema_is_told_for_all_its_tables(db, slot):
    db.sql("""
        CREATE TABLE plain (id serial PRIMARY KEY);
        CREATE TABLE root (k int) PARTITION BY LIST (k);
        CREATE TABLE part PARTITION OF root DEFAULT;
        CREATE SCHEMA other CREATE TABLE moved () CREATE TABLE stays ();
        ALTER TABLE other.moved SET SCHEMA public;
    """)
    slot.get()
    db.sql("ALTER SCHEMA public RENAME TO renamed")
    events = slot.get(SCHEMA_EVENTS | {"publish.via.partition.root": False})
    told = {(event["source"]["schema"], event["source"]["table"]) for event in events}
    assert told == {("renamed", "plain"), ("renamed", "part"), ("renamed", "moved")}


def test_a_log_table_has_no_schema_event(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    slot.get()
    db.sql("SELECT wal2cdc.enable_log('t')")
    db.sql("CREATE TABLE checked (id int CHECK (id > 0))")
    assert [event["source"]["table"] for event in slot.get(SCHEMA_EVENTS)] == ["checked"]


def test_long_lists_find_their_names(db, slot):
    columns = ", ".join(f"c{number} text DEFAULT 'v'" for number in range(1500))
    db.sql(f"CREATE TABLE t ({columns}); INSERT INTO t DEFAULT VALUES")
    absent = [f"public.u.c{number}" for number in range(30_000)]
    options = {"column.include.list": ",".join([*absent, "public.t.c1499", r"PUBLIC\.T\.C7", "public.t.c8"])}
    options |= {f"column.mask.with.{number}.chars": f"public.t.c{number}" for number in range(8, 3000)}
    (event,) = slot.get(options)
    assert event["after"] == {"c7": "v", "c8": "*" * 8, "c1499": "*" * 1499}
