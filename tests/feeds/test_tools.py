"""The tools that rewrite and partition tables while they are in use."""

import json

import pytest

from .support import create_feed, pull

RULES = {"column.mask.with.3.chars": "public.people.email", "column.exclude.list": "public.people.ssn"}


@pytest.mark.extension("pg_repack")
def test_pg_repack_gives_no_event_and_loses_no_rule(db, slot):
    db.sql("CREATE EXTENSION pg_repack; CREATE TABLE people (id int PRIMARY KEY, email text, ssn text)")
    db.sql("INSERT INTO people SELECT g, 'secret', 'secret' FROM generate_series(1, 100) g")
    db.sql("SELECT wal2cdc.enable_log('people')")
    slot.get()
    create_feed(db, RULES | {"include.schema.changes": True})
    db.sql("ALTER TABLE people RENAME ssn TO tax")
    pull(db)
    db.run("pg_repack", "--dbname", db.name)
    assert pull(db) == []
    assert slot.get(RULES) == []
    db.sql("UPDATE people SET email = 'secret too' WHERE id = 1")
    assert [event["after"] for event in pull(db)] == [{"id": 1, "email": "***"}]
    db.sql("CALL wal2cdc.refresh_logs()")
    assert db.column("SELECT op FROM people_cdc_log") == ["u"]


@pytest.mark.extension("pg_partman")
@pytest.mark.parametrize("kind", ["native", "partman"])
def test_pg_partman_sets_are_one_masked_table(db, kind):
    partitioning = "PARTITION BY RANGE (id)" if kind == "native" else ""
    db.sql("CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman; CREATE SCHEMA archive")
    db.sql(f"CREATE TABLE people (id bigint PRIMARY KEY, email text, ssn text) {partitioning}")
    create_feed(db, RULES | {"schema.exclude.list": "partman", "publish.via.inheritance.root": True})
    db.sql("SELECT partman.create_parent('public.people', 'id', %s, '10', p_premake => 1)", kind)
    db.sql("UPDATE partman.part_config SET retention = '15', retention_schema = 'archive'")
    for n in range(5, 45, 10):
        db.sql("INSERT INTO people VALUES (%s, 'secret', 'secret')", n)
        db.sql("SELECT partman.run_maintenance()")
    db.sql("UPDATE archive.people_p0 SET email = 'secret too'")
    events = pull(db)
    assert [(event["source"]["table"], event["after"]["id"]) for event in events] == [
        *[("people", n) for n in range(5, 45, 10)],
        ("people_p0", 5),
    ]
    assert "secret" not in json.dumps(events)


def test_the_work_tables_and_columns_of_other_tools_stay_hidden(db, slot):
    db.sql(
        "CREATE TABLE people (id int PRIMARY KEY, email text, ssn text, _pgroll_new_email text, _pgroll_new_ssn text)"
    )
    db.sql("INSERT INTO people VALUES (1, 'secret', 'secret', 'secret', 'secret')")
    db.sql("CREATE TABLE pgosc_st_people_3f2a1c AS TABLE people; CREATE TABLE pgosc_at_people_3f2a1c AS TABLE people")
    db.sql("CREATE SCHEMA repack; CREATE TABLE repack.table_sizes AS SELECT 1 AS n")
    assert [event["after"] for event in slot.get(RULES)] == [
        {"id": 1, "email": "***", "_pgroll_new_email": "***"},
        {"n": 1},
    ]
