"""A row as it was."""

import random

import pytest

from history.logs import each, enable, fails, findings, now, refresh, row_at


@pytest.mark.parametrize(
    ("before", "after"), [("full", "full"), ("full", "changed"), ("changed", "changed"), ("full", "key")]
)
def test_it_agrees_with_the_table_at_every_moment(db, before, after):
    db.sql(
        "CREATE TABLE t (a int, id int PRIMARY KEY, b int); INSERT INTO t SELECT 0, g, 0 FROM generate_series(1, 3) g"
    )
    enable(db, before_image=before, after_image=after)
    statements = [
        "INSERT INTO t VALUES ({n}, {id}, {n}) ON CONFLICT DO NOTHING",
        "UPDATE t SET a = {n} WHERE id = {id}",
        "UPDATE t SET b = {n} WHERE id = {id}",
        "DELETE FROM t WHERE id = {id}",
    ]
    if before == "full":
        statements.append("UPDATE t SET id = {other} WHERE id = {id} AND NOT EXISTS (SELECT FROM t WHERE id = {other})")
    rng = random.Random(5)
    states = []
    for n in range(24):
        states.append((now(db), dict(db.sql("SELECT id, to_jsonb(t) FROM t"))))
        db.sql(rng.choice(statements).format(n=n, id=rng.randint(2, 5), other=rng.randint(2, 5)))
        if n == 19:
            refresh(db)
    for at, rows in states[::2]:
        assert {id: row for id in range(1, 6) if (row := row_at(db, id, at))} == rows


def test_it_sees_unrefreshed_changes_in_a_read_only_transaction_and_holds_up_no_refresh(logged):
    logged.sql("INSERT INTO t VALUES (1, 1)")
    reader = logged.connect()
    reader.sql("BEGIN READ ONLY")
    assert row_at(reader, 1, now(logged)) == {"id": 1, "v": 1}
    logged.sql("SET lock_timeout = '20s'")
    refresh(logged)


def test_a_time_outside_the_reach_is_an_error(logged):
    start = now(logged)
    assert row_at(logged, 1, start) is None
    for at in ("2001-01-01", "2999-01-01"):
        with fails("22008", "outside the reach"):
            row_at(logged, 1, at)
    # A longer ttl does not bring back what a shorter one let expire.
    enable(logged, ttl="1 microsecond")
    enable(logged, ttl=None)
    with fails("22008", "outside the reach"):
        row_at(logged, 1, start)


@pytest.mark.parametrize("refreshing", [False, True])
@pytest.mark.parametrize(
    ("statement", "result"), [("TRUNCATE t", None), ("ALTER TABLE t ALTER v TYPE int USING v + 1", {"id": 2, "v": 3})]
)
def test_it_does_not_guess_across_changes_that_log_no_rows(db, statement, result, refreshing):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    enable(db)
    db.sql("INSERT INTO t VALUES (2, 2)")
    earlier = now(db)
    db.sql(statement)
    if refreshing:
        refresh(db)
    assert row_at(db, 2, earlier) == {"id": 2, "v": 2}
    assert row_at(db, 2, now(db)) == result
    with fails("P0002", "logs no old rows"):
        row_at(db, 1, earlier)


def test_an_unchanged_large_value_comes_from_an_earlier_entry(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL")
    enable(db, before_image="none")
    each(db, "INSERT INTO t VALUES (1, 1, repeat('x', 9000))", "UPDATE t SET v = 2", "UPDATE t SET v = 3")
    assert row_at(db, 1, now(db)) == {"id": 1, "v": 3, "body": "x" * 9000}


def test_a_key_may_be_spelled_as_sql_reads_it(db):
    db.sql("CREATE TABLE t (n int, z timestamptz, b bytea, c char(3), v int, PRIMARY KEY (c, n, z, b))")
    enable(db)
    db.sql("INSERT INTO t VALUES (1, '2024-01-01 00:00Z', 'AB', 'x', 1)")
    earlier = now(db)
    db.sql("UPDATE t SET v = 2")
    assert row_at(db, {"n": "1", "z": "2024-01-01 01:00+01", "b": "QUI=", "c": "x"}, earlier)["v"] == 1
    with fails("22023", "exactly these fields"):
        row_at(db, {"n": 1}, earlier)


def test_the_callers_own_writes_are_not_taken_for_history(logged):
    earlier = now(logged)
    logged.sql("BEGIN; INSERT INTO t VALUES (1, 1)")
    with fails("25001"):
        row_at(logged, 1, earlier)


def test_an_unlogged_log_table_is_reported_and_not_trusted(logged):
    each(logged, "ALTER TABLE t_cdc_log SET UNLOGGED", "INSERT INTO t VALUES (1, 1)")
    earlier = now(logged)
    refresh(logged)
    with fails("P0002", "unlogged"):
        row_at(logged, 1, earlier)
    ((_, _, fix),) = findings(logged, "it is unlogged")
    logged.sql(fix)
    with fails("22008"):
        row_at(logged, 1, earlier)
    assert row_at(logged, 1, now(logged)) == {"id": 1, "v": 1}
