"""One row's history, and the erasing of its values."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from history.logs import count, each, enable, entries, fails, history, now, refresh, refreshed, row_at, spills

ERASED = "__wal2cdc_erased_value"


@pytest.fixture
def people(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, email text, v int)")
    enable(db)
    db.sql("INSERT INTO t VALUES (1, 'SECRET', 1), (2, 'kept', 2)")
    return db


def erase(db, key=1, columns=None):
    key = json.dumps(key if isinstance(key, dict) else {"id": key})
    return db.value("SELECT wal2cdc.erase('t', %s, %s::text[])", key, columns)


def test_history_has_the_logs_own_entries_wherever_they_wait(people):
    refresh(people)
    people.sql("ALTER TABLE t_cdc_log ADD CONSTRAINT broken CHECK (false) NOT VALID")
    people.sql("""SELECT wal2cdc.set_context('{"user": "é"}'); UPDATE t SET id = 3 WHERE id = 1""")
    refresh(people)
    people.sql("DELETE FROM t WHERE id = 3")
    found = history(people, 3, "*")
    people.sql("ALTER TABLE t_cdc_log DROP CONSTRAINT broken")
    assert len(found) == 3
    assert found == [entry for entry in refreshed(people, "*") if entry[5] != {"id": 2}]


@pytest.mark.parametrize("refreshing", [False, True])
def test_history_follows_a_row_and_not_the_others_that_had_its_keys(people, refreshing):
    each(people, "UPDATE t SET id = 5 WHERE id = 1", "UPDATE t SET id = 1 WHERE id = 2", "ALTER TABLE t RENAME id TO n")
    people.sql("UPDATE t SET n = 6, v = 6 WHERE n = 5")
    if refreshing:
        refresh(people)
    for key in [{"n": 6}, {"n": "6"}, {"n": 5}, {"id": 6}]:
        assert history(people, key, "key") == [({"id": 1},), ({"id": 5},), ({"n": 6},)]
    assert history(people, {"n": 1}, "key") == [({"id": 2},), ({"id": 1},)]
    assert history(people, {"n": 7}) == []


def test_history_follows_a_row_into_another_partition(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, email text) PARTITION BY LIST (id);
              CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t2 PARTITION OF t DEFAULT""")
    enable(db)
    each(db, "INSERT INTO t VALUES (1, 'SECRET')", "UPDATE t SET id = 2")
    assert history(db, 1, "op") == history(db, 2, "op") == [("c",), ("d",), ("c",)]
    erase(db, 2)
    assert not spills(db)
    db.sql("DELETE FROM t; INSERT INTO t VALUES (3, 'another')")
    assert history(db, 3, "op") == [("c",)]
    assert 'may have had the key {"id": 2}' in db.notices[-1]


def test_a_row_is_followed_when_other_columns_become_the_key(people):
    each(people, "UPDATE t SET v = v + 10", "ALTER TABLE t DROP id; ALTER TABLE t ADD PRIMARY KEY (v)", "DELETE FROM t")
    assert history(people, {"v": 11}, "op, key") == [("c", {"id": 1}), ("u", {"id": 1}), ("d", {"v": 11})]
    assert erase(people, {"v": 11}) == 3
    assert not spills(people)


def test_a_row_is_followed_through_renames_and_a_swap_in_one_transaction(people):
    people.sql("""ALTER TABLE t RENAME id TO n; ALTER TABLE t RENAME email TO mail;
                  CREATE TABLE s (LIKE t INCLUDING ALL); INSERT INTO s TABLE t;
                  DROP TABLE t; ALTER TABLE s RENAME TO t""")
    assert erase(people, {"n": 1}, ["mail"]) == 1
    assert not spills(people)


def test_a_row_that_cannot_be_followed_is_warned_of(people):
    people.sql("ALTER TABLE t DROP id; ALTER TABLE t ADD id serial PRIMARY KEY")
    assert erase(people) == 0
    assert "could not be followed back" in people.notices[-1]


def test_erasing_a_row_leaves_its_keys_a_receipt_and_the_other_rows(people):
    earlier = now(people)
    each(people, "UPDATE t SET id = 3 WHERE id = 1", "DELETE FROM t WHERE id = 3")
    assert erase(people, 3) == 3
    gone = {"email": ERASED, "v": ERASED}
    assert entries(people) == [
        ("c", None, {"id": 1} | gone),
        ("c", None, {"id": 2, "email": "kept", "v": 2}),
        ("u", {"id": 1} | gone, {"id": 3} | gone),
        ("d", {"id": 3} | gone, None),
    ]
    assert row_at(people, 1, earlier) == {"id": 1} | gone
    receipts = "SELECT table_name::text, key, columns, entries, erased_by FROM wal2cdc.erasures"
    assert people.sql(receipts) == [("t", {"id": 3}, None, 3, "postgres")]
    with fails("55000", "placeholder"):
        people.sql("SELECT wal2cdc.populate(NULL::t, after::json) FROM t_cdc_log")


@pytest.mark.parametrize("name", ["contact", "mail"])
def test_a_column_is_erased_under_all_its_names_and_no_other_is(people, name):
    each(people, "ALTER TABLE t RENAME email TO mail", "UPDATE t SET v = 3", "ALTER TABLE t RENAME mail TO contact")
    each(people, "ALTER TABLE t RENAME v TO email", "DELETE FROM t")
    erase(people, columns=[name])
    assert history(people, 1, "coalesce(after, before)") == [
        ({"id": 1, "email": ERASED, "v": 1},),
        ({"id": 1, "mail": ERASED, "v": 3},),
        ({"id": 1, "contact": ERASED, "email": 3},),
    ]
    assert not spills(people)


def test_a_dropped_column_can_be_erased(people):
    people.sql("ALTER TABLE t DROP email")
    erase(people, columns=["email"])
    assert not spills(people)


def test_a_rename_that_the_log_missed_is_warned_of(people):
    each(people, "SELECT wal2cdc.disable_log('t')", "ALTER TABLE t RENAME email TO mail")
    enable(people)
    erase(people, columns=["mail"])
    assert 'no longer has: "email"' in people.notices[-1]
    erase(people, columns=["email"])
    assert not spills(people)


@pytest.mark.parametrize("broken", [False, True])
def test_the_callers_own_changes_so_far_are_covered_and_later_ones_are_not(people, broken):
    refresh(people)
    people.sql("BEGIN; SAVEPOINT s; UPDATE t SET email = 'SECRET2' WHERE id = 1; RELEASE s; DELETE FROM t WHERE id = 1")
    erase(people, columns=["email"])
    people.sql("INSERT INTO t VALUES (1, 'later', 5); COMMIT")
    told = [(ERASED,), (ERASED,), (ERASED,), ("later",)]
    assert history(people, 1, "coalesce(after, before) ->> 'email'") == told
    if broken:
        people.sql("ALTER TABLE t_cdc_log ADD CONSTRAINT broken CHECK (false) NOT VALID")
        refresh(people)
        assert history(people, 1, "coalesce(after, before) ->> 'email'") == told
        people.sql("ALTER TABLE t_cdc_log DROP CONSTRAINT broken")
    refresh(people)
    assert not spills(people)
    assert entries(people, "after ->> 'email'")[-1] == ("later",)
    assert people.column("SELECT entries FROM wal2cdc.erasures") == [3]


def test_the_callers_own_change_of_key_and_rename_are_covered(people):
    people.sql("BEGIN; UPDATE t SET id = 7 WHERE id = 1; ALTER TABLE t RENAME email TO mail")
    erase(people, 7, ["mail"])
    people.sql("COMMIT")
    refresh(people)
    assert not spills(people)


def test_changes_that_wait_for_a_broken_log_are_erased(people):
    people.sql("ALTER TABLE t_cdc_log ADD CHECK (false)")
    assert erase(people) == 1
    assert count(people) == 0
    assert not spills(people)


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_trigger_can_erase_in_any_encoding(new_db, encoding):
    db = new_db(clauses=f"ENCODING '{encoding}' LC_COLLATE 'C' LC_CTYPE 'C'")
    db.sql("""
        CREATE TABLE t (clé text PRIMARY KEY, "né'e" text, exclué text, reste text);
        CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN PERFORM wal2cdc.erase('t', jsonb_build_object('clé', OLD.clé), '{prénom}'); RETURN NULL; END $$;
        CREATE TRIGGER forget AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION forget()""")
    enable(db, exclude_columns=["exclué"])
    db.sql("INSERT INTO t VALUES ('ü', 'SECRET', 'SECRET', 'ö')")
    earlier = now(db)
    each(db, """ALTER TABLE t RENAME "né'e" TO prénom""", "DELETE FROM t")
    for _ in ["pending", "logged"]:
        assert row_at(db, {"clé": "ü"}, earlier) == {"clé": "ü", "né'e": ERASED, "reste": "ö"}
        assert history(db, {"clé": "ü"}, "before")[1] == ({"clé": "ü", "prénom": ERASED, "reste": "ö"},)
        refresh(db)
    assert not spills(db)


@pytest.mark.parametrize("retirement", ["DROP TABLE t", "ALTER TABLE t RENAME TO old"])
def test_the_callers_own_swap_is_covered(people, retirement):
    people.sql("CREATE TABLE s (LIKE t INCLUDING ALL); INSERT INTO s TABLE t; ALTER TABLE s REPLICA IDENTITY FULL")
    people.sql(f"BEGIN; {retirement}; ALTER TABLE s RENAME TO t; DELETE FROM t WHERE id = 1")
    assert erase(people, columns=["email"]) == 1
    people.sql("COMMIT")
    assert len(refreshed(people)) == 3
    assert not spills(people)


@pytest.mark.parametrize("returned", ["NULL", "OLD"])
def test_a_trigger_that_keeps_the_values_is_an_error_and_gives_no_receipt(people, returned):
    people.sql(f"""CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN {returned}; END';
                   CREATE TRIGGER keep BEFORE UPDATE ON t_cdc_log FOR EACH ROW EXECUTE FUNCTION keep()""")
    with fails("55000", "kept the values"):
        erase(people)
    assert people.sql("TABLE wal2cdc.erasures") == []


def test_a_rollback_undoes_it(people):
    people.sql("BEGIN")
    erase(people)
    people.sql("ROLLBACK")
    assert refreshed(people, "after ->> 'email'") == [("SECRET",), ("kept",)]
    assert people.sql("TABLE wal2cdc.erasures") == []


def test_afterwards_row_at_gives_what_the_table_still_has(people):
    erase(people, columns=["email"])
    assert row_at(people, 1, now(people)) == {"id": 1, "email": "SECRET", "v": 1}


@pytest.mark.parametrize(
    ("arguments", "sqlstate", "problem"),
    [
        ("""'{"di": 1}'""", "22023", "not a key"),
        ("""'{"id": 1, "v": 1}'""", "22023", "not a key"),
        ("""'{"id": null}'""", "22023", "not a key"),
        ("'1'", "22023", "not a key"),
        ("NULL", "22023", "null"),
        ("""'{"id": "one"}'""", "22P02", "one"),
        ("""'{"id": 1}', '{email, emial}'""", "22023", "emial"),
        ("""'{"id": 1}', '{email, id}'""", "22023", "in the key"),
        ("""'{"id": 1}', '{email, NULL}'""", "22023", "null"),
        ("""'{"id": 1}', '{}'""", "22023", "empty"),
    ],
)
def test_bad_arguments_erase_nothing(people, arguments, sqlstate, problem):
    with fails(sqlstate, problem):
        people.sql(f"SELECT wal2cdc.erase('t', {arguments})")
    assert refreshed(people, "after ->> 'email'") == [("SECRET",), ("kept",)]


def test_rights_are_the_callers(people):
    people.sql("CREATE ROLE clerk LOGIN; GRANT ALL ON t TO clerk")
    clerk = people.connect("clerk")
    with fails("42501"):
        history(clerk, 1)
    for grant in ["EXECUTE ON FUNCTION wal2cdc.erase", "SELECT ON t_cdc_log", "UPDATE ON t_cdc_log"]:
        with fails("42501"):
            erase(clerk)
        people.sql(f"GRANT {grant} TO clerk")
    assert erase(clerk) == len(history(clerk, 1)) == 1
    assert clerk.column("SELECT erased_by FROM wal2cdc.erasures") == ["clerk"]
    people.sql("REVOKE SELECT ON t_cdc_log FROM clerk")
    assert clerk.sql("TABLE wal2cdc.erasures") == clerk.sql("SELECT wal2cdc._dumped_log_erasures()") == []


def test_in_a_deadlock_the_erasure_gives_way(people):
    first, second = people.connect(), people.connect()
    first.sql("BEGIN")
    erase(first)
    second.sql("BEGIN; UPDATE t SET v = 0 WHERE id = 2")
    with ThreadPoolExecutor() as pool:
        update = pool.submit(first.sql, "UPDATE t SET v = 5 WHERE id = 2; COMMIT")
        wait_until(lambda: people.value("SELECT pg_blocking_pids(%s)", first.pid), "the update to wait")
        with fails("40P01", "waiting for another transaction that uses the change logs"):
            erase(second, 2)
        second.sql("ROLLBACK")
        update.result()


def test_receipts_and_former_names_survive_a_restore(people, new_db):
    people.sql("ALTER TABLE t RENAME email TO mail")
    erase(people, 2)
    copy = new_db(extension=False)
    copy.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=on", stdin=people.run("pg_dump").stdout)
    erase(copy, 1, ["mail"])
    assert not spills(copy)
    assert copy.column("SELECT key FROM wal2cdc.erasures ORDER BY erased_at") == [{"id": 2}, {"id": 1}]
