"""exclude_columns: what it names never reaches the log."""

import pytest

from history.logs import each, enable, entries, fails, findings, now, refresh, refreshed, row_at, spills

SHADOW = "CREATE TABLE s (LIKE t INCLUDING ALL); INSERT INTO s TABLE t"


@pytest.fixture
def people(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, gone int, ssn text, v int); ALTER TABLE t DROP gone")
    enable(db, exclude_columns=["ssn"])
    return db


def excluded(db):
    return db.value("SELECT exclude_columns FROM wal2cdc.logs")


def test_the_column_is_in_no_entry_and_no_past_row(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, ssn text, v int); INSERT INTO t VALUES (9, 'SECRET', 9)")
    enable(db, exclude_columns=["ssn"])
    each(db, "INSERT INTO t VALUES (1, 'SECRET', 1)", "UPDATE t SET v = 2 WHERE id = 1")
    assert [row_at(db, id, now(db)) for id in (1, 9)] == [{"id": 1, "v": 2}, {"id": 9, "v": 9}]
    db.sql("DELETE FROM t WHERE id = 1")
    first, second = {"id": 1, "v": 1}, {"id": 1, "v": 2}
    assert refreshed(db) == [("c", None, first), ("u", first, second), ("d", second, None)]


@pytest.mark.parametrize("refreshing", [False, True])
@pytest.mark.parametrize(
    "migration",
    [
        ["ALTER TABLE t RENAME ssn TO tax"],
        ["ALTER TABLE t RENAME ssn TO a", "UPDATE t SET v = 7", "ALTER TABLE t RENAME a TO tax"],
        ["ALTER TABLE t RENAME ssn TO tax; UPDATE t SET v = 7; ALTER TABLE t ADD ssn text DEFAULT 'SECRET'"],
        ["ALTER TABLE t DROP ssn", "ALTER TABLE t ADD ssn text DEFAULT 'SECRET'", "ALTER TABLE t RENAME ssn TO tax"],
        ["ALTER TABLE t RENAME TO u", "ALTER TABLE u RENAME ssn TO tax", "ALTER TABLE u RENAME TO t"],
        [
            "CREATE TABLE s (v int, tax text, id int PRIMARY KEY); ALTER TABLE t RENAME ssn TO tax",
            "INSERT INTO s SELECT v, tax, id FROM t; ALTER TABLE t RENAME TO old; ALTER TABLE s RENAME TO t",
        ],
        [f"ALTER TABLE t RENAME ssn TO tax; {SHADOW}; DROP TABLE t; ALTER TABLE s RENAME TO t"],
        [
            f"ALTER TABLE t RENAME ssn TO tax; {SHADOW}; ALTER TABLE t RENAME tax TO aside;"
            "ALTER TABLE t RENAME TO old; ALTER TABLE s RENAME TO t"
        ],
        ["ALTER TABLE t DROP ssn; ALTER TABLE t ADD ssn text; ALTER TABLE t RENAME ssn TO tax"],
        [SHADOW, "DROP TABLE t; ALTER TABLE s RENAME TO t; ALTER TABLE t RENAME ssn TO tax"],
    ],
    ids=[
        *["rename", "two renames", "name taken", "replaced", "table renamed", "table swapped", "dropped", "copied"],
        *["replaced and renamed", "swapped and renamed"],
    ],
)
def test_it_stays_out_through_migrations(people, migration, refreshing):
    for statement in ["INSERT INTO t VALUES (1, 'SECRET', 1)", *migration, "UPDATE t SET tax = 'SECRET2', v = 2"]:
        people.sql(statement)
        if refreshing:
            refresh(people)
    assert refreshed(people, "after")[-1] == ({"id": 1, "v": 2},)
    assert not spills(people)
    assert "tax" in excluded(people)


def test_it_stays_out_of_partitions_and_children(db):
    db.sql("""
        CREATE TABLE t (id int PRIMARY KEY, ssn text, v int) PARTITION BY LIST (id);
        CREATE TABLE t1 (v int, ssn text, id int PRIMARY KEY);
        CREATE TABLE m (id int PRIMARY KEY, ssn text, v int);
        CREATE TABLE m1 (v int, ssn text, id int PRIMARY KEY)""")
    for table, join in [("t", "t ATTACH PARTITION t1 DEFAULT"), ("m", "m1 INHERIT m")]:
        enable(db, table, exclude_columns=["ssn"])
        each(db, f"ALTER TABLE {join}", f"ALTER TABLE {table} RENAME ssn TO tax")
        db.sql(f"INSERT INTO {table}1 VALUES (2, 'SECRET', 1)")
        assert refreshed(db, "key, after", f"{table}_cdc_log") == [({"id": 1}, {"id": 1, "v": 2})]


def test_it_stays_out_of_the_changes_that_wait_for_a_broken_log(people):
    each(people, "ALTER TABLE t_cdc_log ADD CHECK (false)", "INSERT INTO t VALUES (1, 'SECRET', 1)")
    refresh(people)
    assert people.value("SELECT count(*) FROM wal2cdc._log_backlog") == 1
    assert not spills(people)


@pytest.mark.parametrize("style", ["--no-sync", "--column-inserts"])
def test_it_stays_out_after_a_restore_that_numbers_columns_anew(people, new_db, style):
    people.sql("ALTER TABLE t RENAME ssn TO tax")
    copy = new_db(extension=False)
    copy.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=on", stdin=people.run("pg_dump", style).stdout)
    each(copy, "ALTER TABLE t RENAME tax TO tin", "SELECT wal2cdc.restart_logs()", "INSERT INTO t VALUES (1, 'S', 1)")
    assert refreshed(copy, "after") == [({"id": 1, "v": 1},)]
    assert excluded(copy) == ["tin"]


def test_the_list_stays_unless_it_is_given(people):
    enable(people, ttl="7 years")
    enable(people, before_image="changed")
    people.sql("INSERT INTO t VALUES (1, 'SECRET', 1)")
    earlier = now(people)
    enable(people, exclude_columns=[])
    people.sql("INSERT INTO t VALUES (2, 'shown', 2)")
    assert refreshed(people, "after") == [({"id": 1, "v": 1},), ({"id": 2, "ssn": "shown", "v": 2},)]
    assert people.sql("SELECT before_image, ttl = '7 years' FROM wal2cdc.logs") == [("changed", True)]
    with fails("22008"):
        row_at(people, 1, earlier)


def test_it_cannot_end_for_changes_that_were_made_under_it(people):
    with fails("25001", "has written"):
        people.sql("INSERT INTO t VALUES (1, 'SECRET'); SELECT wal2cdc.enable_log('t', exclude_columns => '{}')")
    writer = people.connect()
    writer.sql("BEGIN; INSERT INTO t VALUES (2, 'SECRET')")
    people.sql("SET lock_timeout = '50ms'")
    with fails("55P03"):
        enable(people, exclude_columns=[])
    each(writer, "COMMIT", "SELECT wal2cdc.enable_log('t', exclude_columns => '{}'); INSERT INTO t VALUES (3, 'shown')")
    assert refreshed(people, "after -> 'ssn'") == [(None,), ("shown",)]


def test_a_later_exclusion_covers_the_changes_that_are_not_logged_yet(logged):
    each(logged, "INSERT INTO t VALUES (1, 1)", "ALTER TABLE t RENAME v TO w")
    enable(logged, exclude_columns=["w"])
    assert entries(logged, "after") == [({"id": 1},)]


@pytest.mark.parametrize(
    ("names", "problem"), [(["SSN"], "no such column"), (["ctid"], "no such column"), (["id"], "key"), ([None], "null")]
)
def test_a_bad_name_changes_nothing(people, names, problem):
    with fails("22023", problem):
        people.sql("SELECT wal2cdc.enable_log('t', exclude_columns => %s::text[])", names)
    assert excluded(people) == ["ssn"]


def test_a_column_that_becomes_the_key_stays_out_and_is_reported(people):
    people.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (ssn)")
    each(people, "INSERT INTO t VALUES (1, 'SECRET', 1)", "UPDATE t SET v = 2", "DELETE FROM t")
    assert refreshed(people, "op, key") == [("c", None), ("u", None), ("d", None)]
    assert not spills(people)
    assert findings(people, "in its key now")
