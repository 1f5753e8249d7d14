"""enable_log takes up the table of an ended log, with that log's settings."""

import pytest

from history.logs import each, enable, findings, history, refresh, refreshed, spills

TABLE = "CREATE TABLE t (id int PRIMARY KEY, ssn text)"
DISABLE = "SELECT wal2cdc.disable_log('t')"


@pytest.fixture
def trail(db):
    """A log for seven years with one entry, which is two days old."""
    db.sql(TABLE)
    enable(db, ttl="7 years", before_image="changed", exclude_columns=["ssn"])
    db.sql("INSERT INTO t VALUES (1, 'SECRET')")
    refresh(db)
    db.sql("UPDATE t_cdc_log SET committed_at = committed_at - interval '2 days'")
    return db


def assert_goes_on(db):
    db.sql("INSERT INTO t VALUES (2, 'SECRET')")
    assert refreshed(db, "count(*) OVER ()") == [(2,), (2,)]
    assert not spills(db)
    assert db.sql("SELECT ttl::text, before_image FROM wal2cdc.logs") == [("7 years", "changed")]


def test_after_the_table_was_made_anew(trail):
    each(trail, "DROP TABLE t", "CALL wal2cdc.refresh_logs()", TABLE)
    ((_, _, fix),) = findings(trail, "has taken the name")
    trail.sql(fix)
    assert_goes_on(trail)


def test_after_disable_log_and_renames(trail):
    each(trail, "ALTER TABLE t RENAME id TO n", DISABLE, "ALTER TABLE t RENAME ssn TO tax")
    enable(trail)
    assert_goes_on(trail)
    assert history(trail, {"n": 1}, "key") == [({"id": 1},)]


def test_after_a_restore(trail, new_db):
    each(trail, DISABLE, "ALTER TABLE t RENAME ssn TO tax")
    copy = new_db(extension=False)
    copy.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=on", stdin=trail.run("pg_dump").stdout)
    enable(copy)
    assert_goes_on(copy)


def test_a_shorter_ttl_says_what_it_will_delete(trail):
    trail.sql(DISABLE)
    enable(trail, ttl="1 day")
    assert "will delete the entries" in trail.notices[-1]


def test_unknown_settings_are_warned_of_and_delete_nothing(trail):
    each(trail, DISABLE, "DELETE FROM wal2cdc._ended_logs")
    enable(trail)
    assert "settings are not known" in trail.notices[-1]
    assert len(refreshed(trail)) == 1
