"""A hidden column's default, labels and bounds stay out of schema events through migrations."""

import json

import pytest

from feeds.support import create_feed, pull

ON = {"include.schema.changes": True}
RULES = {"column.mask.with.3.chars": "app.people.email", "column.exclude.list": "app.people.ssn"}
PEOPLE = """
    CREATE SCHEMA app; CREATE TYPE tier AS ENUM ('s3cr3t');
    CREATE TABLE app.people (id int, email tier DEFAULT 's3cr3t', ssn text DEFAULT 's3cr3t') PARTITION BY LIST (ssn);
    CREATE TABLE p1 PARTITION OF app.people FOR VALUES IN ('s3cr3t')"""
COLUMNS = "ALTER TABLE app.people RENAME email TO mail; ALTER TABLE app.people RENAME ssn TO tax"

# Each migration, with the table to alter afterwards.
RENAMES = {
    "columns": (COLUMNS, "app.people"),
    "table": ("ALTER TABLE app.people RENAME TO persons", "app.persons"),
    "schema": ("ALTER SCHEMA app RENAME TO crm", "crm.people"),
    "move": ("ALTER TABLE app.people SET SCHEMA public", "public.people"),
}
MIGRATIONS = RENAMES | {
    "detach": (f"{COLUMNS}; ALTER TABLE app.people DETACH PARTITION p1", "p1"),
    "replaced": (f"{COLUMNS}; ALTER TABLE app.people DROP mail, ADD mail text DEFAULT 's3cr3t'", "app.people"),
    "pgroll": ("ALTER TABLE app.people ADD _pgroll_new_email text DEFAULT 's3cr3t'", "app.people"),
    "swap": (
        f"""{COLUMNS}; CREATE TABLE app.shadow (LIKE app.people INCLUDING ALL); DROP TABLE app.people;
            ALTER TABLE app.shadow RENAME TO people""",
        "app.people",
    ),
}


def columns(event):
    return {column["name"]: column for column in event["tableChanges"][0]["table"]["columns"]}


@pytest.mark.parametrize("name", MIGRATIONS)
def test_a_feed_keeps_them_hidden(db, name):
    migration, table = MIGRATIONS[name]
    create_feed(db, ON | RULES)
    for statements in (PEOPLE, migration, f"ALTER TABLE {table} ADD shown int DEFAULT 7", f"DROP TABLE {table}"):
        db.sql(statements)
    *_, altered, _ = events = pull(db)
    assert columns(altered)["shown"]["defaultValue"] == 7
    assert "s3cr3t" not in json.dumps(events)


@pytest.mark.parametrize("name", RENAMES)
def test_a_strict_plain_slot_withholds_them_once_a_rule_is_unmatched(db, slot, name):
    migration, table = RENAMES[name]
    strict = ON | RULES | {"column.rules.unmatched": "error"}
    db.sql(PEOPLE)
    db.sql("ALTER TABLE app.people ADD shown int DEFAULT 7")
    assert columns(slot.get(strict)[-1])["shown"]["defaultValue"] == 7
    for statements in (migration, f"ALTER TABLE {table} ADD later int", "DROP TABLE p1"):
        db.sql(statements)
    events = slot.get(strict)
    assert [event["reasons"] for event in events[1:]] == [["columns"], ["detach"]]
    assert "s3cr3t" not in json.dumps(events)


def test_a_child_keeps_the_rules_of_its_former_parent(db):
    create_feed(db, ON | RULES | {"publish.via.inheritance.root": True})
    db.sql("""CREATE SCHEMA app;
              CREATE TABLE app.people (id int, email text DEFAULT 's3cr3t', ssn text DEFAULT 's3cr3t');
              CREATE TABLE child () INHERITS (app.people)""")
    for statements in (COLUMNS, "ALTER TABLE child NO INHERIT app.people", "ALTER TABLE child ADD shown int"):
        db.sql(statements)
    events = pull(db)
    assert list(columns(events[-1])) == ["id", "mail", "shown"]
    assert "s3cr3t" not in json.dumps(events)


def test_a_column_that_is_beyond_its_mask_is_left_out_as_in_rows(db):
    db.sql("CREATE TABLE t (id int, pin text NOT NULL)")
    create_feed(db, ON | {"column.mask.with.3.chars": "public.t.pin"})
    db.sql("ALTER TABLE t ALTER pin TYPE int USING 0; INSERT INTO t VALUES (1, 1234)")
    db.sql("ALTER TABLE t ALTER pin TYPE text")
    lost, row, back = pull(db)
    assert list(columns(lost)) == list(row["after"]) == ["id"]
    assert (list(columns(back)), back["backfill"]) == (["id", "pin"], True)
