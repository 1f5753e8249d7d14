"""When keys have changed, erase finds the row's entries and no others, or says that it cannot."""

import json
import random

import pytest

from history.logs import each, enable, entries, fails, history, refresh, spills

LONG = random.Random(1).randbytes(1340).hex()
BY_ENTRY = """SELECT wal2cdc.erase('t', wal2cdc.log_entry(committed_at, commit_lsn, ordinal))
              FROM t_cdc_log WHERE after ->> 'email' = 'SECRET'"""


def start(db, key_type="int", key="1"):
    db.sql(f"CREATE TABLE t (id {key_type} PRIMARY KEY, email text, v int)")
    enable(db)
    db.sql("INSERT INTO t VALUES (%s, 'SECRET', 1)", key)


def erase(db, **key):
    """Returns the warnings."""
    db.notices.clear()
    db.sql("SELECT wal2cdc.erase('t', %s)", json.dumps(key))
    return "".join(db.notices)


def kept(db):
    return entries(db, "after ->> 'email'").count(("kept",))


def test_entries_from_a_time_without_a_key(db):
    start(db)
    each(db, "ALTER TABLE t DROP CONSTRAINT t_pkey", "UPDATE t SET id = 3", "INSERT INTO t VALUES (2, 'kept')")
    each(db, "ALTER TABLE t ADD PRIMARY KEY (id)", "DELETE FROM t WHERE id = 3")
    assert history(db, 3, "op") == [("c",), ("u",), ("d",)]
    assert not erase(db, id=3)
    assert (spills(db), kept(db)) == ([], 1)


@pytest.mark.parametrize("unseen", ["disabled", "dumped"])
def test_a_rename_of_the_key_that_the_log_missed(db, new_db, unseen):
    start(db)
    refresh(db)
    if unseen == "disabled":
        each(db, "SELECT wal2cdc.disable_log('t')", "ALTER TABLE t RENAME id TO n", "SELECT wal2cdc.enable_log('t')")
    else:
        db.sql("ALTER TABLE t RENAME id TO n")
        dump, db = db.run("pg_dump").stdout, new_db(extension=False)
        db.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=on", stdin=dump)
        db.sql("SELECT wal2cdc.restart_logs()")
    each(db, "DELETE FROM t", "INSERT INTO t VALUES (2, 'newer')")
    assert not erase(db, n=2)
    assert "a key of other columns: (id)" in erase(db, n=1)
    erase(db, id=1)
    assert not spills(db)


def test_a_change_of_key_that_was_logged_without_the_old_one(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, email text)")
    enable(db)
    each(db, "CREATE TABLE c () INHERITS (t)", "INSERT INTO c VALUES (1, 'SECRET')", "UPDATE t SET id = 2")
    each(db, "CALL wal2cdc.refresh_logs()", "DELETE FROM t")
    assert "old key was not logged" in erase(db, id=2)
    assert "old key was not logged" in erase(db, id=1)
    assert not spills(db)


def test_a_timestamp_that_gained_its_zone_is_found_from_any_other(db):
    start(db, "timestamp", "2020-01-01 10:00")
    each(db, "INSERT INTO t VALUES ('2020-01-01 19:00', 'kept')", "SET timezone = 'UTC'")
    each(db, "ALTER TABLE t ALTER id TYPE timestamptz", "SET timezone = 'Asia/Tokyo'", "DELETE FROM t")
    assert not erase(db, id="2020-01-01 10:00+00")
    assert (spills(db), kept(db)) == ([], 1)


def test_an_entry_names_its_row_and_not_the_others_that_had_its_key(db):
    start(db)
    each(db, "UPDATE t SET id = 2", "DELETE FROM t", "INSERT INTO t VALUES (1, 'kept'), (2, 'kept')")
    refresh(db)
    db.sql(f"UPDATE t SET v = 2; {BY_ENTRY}")
    refresh(db)
    assert (spills(db), kept(db)) == ([], 4)
    assert db.column("SELECT wal2cdc.erase('t', key) FROM wal2cdc.erasures") == [3, 3]
    with fails("22023", "no such entry"):
        db.sql("SELECT wal2cdc.erase('t', wal2cdc.log_entry(now(), '0/1', 1))")


def test_keys_that_were_computed_anew(db):
    start(db)
    each(db, "INSERT INTO t VALUES (2, 'kept')", "ALTER TABLE t ALTER id TYPE bigint USING id + 1")
    assert "taken to have kept its key" in erase(db, id=7)
    db.sql("DELETE FROM t WHERE id = 2")
    assert "gave its key to another row" in erase(db, id=2)
    db.sql(BY_ENTRY)
    assert (spills(db), kept(db)) == ([], 1)


def test_keys_that_were_only_widened(db):
    start(db)
    each(db, "ALTER TABLE t ALTER id TYPE bigint, ALTER v TYPE text", "DELETE FROM t")
    assert not erase(db, id=1)
    assert not spills(db)


@pytest.mark.parametrize(
    ("key_type", "key", "migration"),
    [
        ("int", "1", "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)"),
        ("int", "1", "ALTER TABLE t DROP CONSTRAINT t_pkey"),
        ("int", "1", "ALTER TABLE t ALTER id TYPE uuid USING md5(id::text)::uuid"),
        ("text", LONG, "ALTER TABLE t RENAME id TO n"),
    ],
    ids=["other key", "no key", "other type", "digest"],
)
def test_a_stored_key_is_accepted(db, key_type, key, migration):
    start(db, key_type, key)
    each(db, "DELETE FROM t", migration)
    refresh(db)
    stored = entries(db, "key")[0][0]
    assert history(db, stored, "op") == [("c",), ("d",)]
    assert not erase(db, **stored)
    assert not spills(db)


def test_a_renamed_label_is_followed_from_either_name(db):
    db.sql("CREATE TYPE letter AS ENUM ('x')")
    start(db, "letter", "x")
    each(db, "ALTER TYPE letter RENAME VALUE 'x' TO 'y'", "DELETE FROM t")
    assert history(db, "x", "op") == history(db, "y", "op") == [("c",), ("d",)]
    assert not erase(db, id="y")
    assert not spills(db)
