"""Memory stays flat. `make memory` runs these at ten times the size."""

import os

import pytest

from harness import memory_mb

SCALE = int(os.environ.get("MEMORY_SCALE", 1))

pytestmark = pytest.mark.slow


@pytest.fixture
def db(new_cluster):
    settings = {"logical_decoding_work_mem": "4MB", "wal_sender_timeout": 0, "max_wal_size": "8GB"}
    return new_cluster(settings).create_database()


def count_events(session, slot, *options):
    query = "SELECT count(*) FROM pg_logical_slot_peek_changes(%s, NULL, NULL, VARIADIC %s::text[])"
    return session.value(query, slot.name, list(options))


def peak_of_a_read(db, slot, *options):
    """In a new backend. Returns the number of events and the megabytes."""
    with db.connect() as reader:
        return count_events(reader, slot, *options), memory_mb(reader.pid)


def report(what, megabytes):
    print(f"{what}: {megabytes:.1f} MB")
    return megabytes


def test_one_huge_transaction(db):
    rows = 100_000 * SCALE**2
    db.sql("CREATE TABLE t (id int, name text, days daterange)")
    slot = db.create_slot()
    insert = "INSERT INTO t SELECT g, 'row ' || g, '[2024-01-01,)' FROM generate_series(1, %s) g"
    db.sql(insert, rows // 4)
    _, usual = peak_of_a_read(db, slot)
    db.sql("SELECT pg_replication_slot_advance('cdc', pg_current_wal_lsn())")
    db.sql(insert, rows)

    for options in [(), ("streaming", "on"), ("table.exclude.list", ".*"), ("skipped.operations", "c")]:
        events, peak = peak_of_a_read(db, slot, *options)
        assert (events >= rows) if options[:1] in [(), ("streaming",)] else (events == 0)
        assert report(f"{rows} rows through SQL {options}", peak) < usual + 10

    with slot.stream({"batch.bytes": "64kB"}) as stream:
        # Nothing comes until the whole transaction has been read and spilled.
        while '"last":true' not in stream.poll(3600).text:
            pass
        assert report(f"{rows} rows through a walsender", memory_mb(stream.pid)) < usual + 10


def peak_without_code(db, slot):
    """How much of a library a process maps depends on the page cache, and all processes share those pages."""
    with db.connect() as reader:
        return count_events(reader, slot), memory_mb(reader.pid) - memory_mb(reader.pid, "RssFile")


def growth_over_the_server(db, write):
    """PostgreSQL caches something for each table that it decodes, whatever the plugin. Returns our part."""
    slot, baseline = db.create_slot(), db.create_slot("baseline", plugin="test_decoding")
    events = write()
    sent, peak = peak_without_code(db, slot)
    assert sent == events
    return report("wal2cdc", peak) - report("test_decoding", peak_without_code(db, baseline)[1])


def repeat(db, count, statements):
    db.sql(f"DO $$ BEGIN FOR i IN 1..{count} LOOP EXECUTE format('{statements}', i); COMMIT; END LOOP; END $$")
    return count


def test_many_tables(db):
    tables = repeat(db, 1000 * SCALE, "CREATE TABLE t%s (id int PRIMARY KEY, a varchar(9), b date, c int8, d bool)")
    assert growth_over_the_server(db, lambda: repeat(db, tables, "INSERT INTO t%s VALUES (1)")) < 0.5 + tables * 0.005


def test_tables_that_come_and_go(db):
    statements = "CREATE TABLE t%1$s (id int, a varchar(9)); INSERT INTO t%1$s VALUES (1); DROP TABLE t%1$s"
    assert growth_over_the_server(db, lambda: repeat(db, 1000 * SCALE, statements)) < 3.5


def test_many_reads_in_one_backend(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, days daterange)")
    slot = db.create_slot()
    db.sql("INSERT INTO t VALUES (1, '[2024-01-01,)')")

    def private_memory_after(reads):
        for _ in range(reads):
            assert count_events(db, slot, "table.include.list", "public.(t|u)") == 1
        return report(f"after {reads} more reads", memory_mb(db.pid, "RssAnon"))

    warm = private_memory_after(100)
    assert private_memory_after(1000 * SCALE) < warm + 1
