"""pull, row_at and the log functions decode in a background worker, so they are safe anywhere in a transaction."""

import os
from signal import SIGCONT, SIGSTOP

import psycopg2
import pytest

from feeds.support import create_feed, ids, pull, refused, terminate
from harm.support import DECODER, in_background, processes
from harness import wait_until
from history.logs import count, each, enable, entries, fails

ORDERS_ONLY = {"table.include.list": "public.orders"}


@pytest.fixture
def db(db):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, tags text); CREATE TABLE stage (id int PRIMARY KEY)")
    create_feed(db, ORDERS_ONLY)
    return db


@pytest.mark.parametrize(
    "call",
    [
        "SELECT wal2cdc.pull('shop')",
        "CALL wal2cdc.refresh_logs()",
        """SELECT wal2cdc.row_at('orders', '{"id": 0}', now())""",
        "SELECT wal2cdc.disable_log('orders'); SELECT wal2cdc.enable_log('orders')",
    ],
    ids=["pull", "refresh_logs", "row_at", "disable_log"],
)
@pytest.mark.parametrize("renewal", ["TRUNCATE stage", "DELETE FROM stage; REINDEX TABLE stage"])
def test_a_table_that_the_transaction_has_renewed_keeps_its_rows(db, renewal, call):
    db.sql("CREATE EXTENSION amcheck")
    enable(db, "orders")
    other = db.create_slot("other", plugin="test_decoding")
    for run in range(3):
        db.sql("INSERT INTO orders VALUES (%s)", run)
        db.sql(f"BEGIN; {renewal}; {call}; INSERT INTO stage VALUES ({run}); COMMIT")
        assert db.connect().column("TABLE stage") == [run]
    db.sql("SELECT bt_index_check('stage_pkey', true)")
    assert sum("table public.stage: INSERT" in message.text for message in other.messages()) == 3


def test_the_usual_staging_job_has_its_rows_in_each_run(db):
    for run in range(3):
        db.sql("INSERT INTO orders VALUES (%s)", run)
        db.sql("TRUNCATE stage; INSERT INTO stage SELECT (data #>> '{after,id}')::int FROM wal2cdc.pull('shop')")
        assert db.column("TABLE stage") == [run]


def test_a_join_with_a_retyped_table_gives_the_row_as_it_was(db):
    each(db, "INSERT INTO orders VALUES (1, 'red green')", "ALTER TABLE orders ALTER tags TYPE tsvector USING 'x'")
    joined = (
        "SELECT data #>> '{after,tags}', tags FROM wal2cdc.pull('shop') JOIN orders ON id::text = data #>> '{after,id}'"
    )
    assert db.sql(joined) == [("red green", "'x'")]


def test_a_log_that_ends_after_a_change_of_type_has_the_old_value(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    enable(db)
    each(db, "INSERT INTO t VALUES (1, 250)", "ALTER TABLE t ALTER v TYPE real; SELECT wal2cdc.disable_log('t')")
    assert entries(db, "after") == [({"id": 1, "v": 250},)]


@pytest.mark.parametrize("emptying", ["TRUNCATE orders", "ALTER TABLE orders ALTER tags TYPE int USING 0"])
def test_row_at_does_not_take_the_callers_own_rewrite_for_history(db, emptying):
    db.sql("INSERT INTO orders VALUES (1, 'red')")
    enable(db, "orders")
    with fails("25001"):
        db.sql(f"""{emptying}; SELECT wal2cdc.row_at('orders', '{{"id": 1}}', now())""")


def test_row_at_answers_under_a_snapshot_that_refreshes_have_left_behind(db):
    enable(db, "orders")
    reader = db.connect()
    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    each(db, "INSERT INTO orders VALUES (1, 'a')", "CALL wal2cdc.refresh_logs()", "UPDATE orders SET tags = 'b'")
    assert reader.value("""SELECT wal2cdc.row_at('orders', '{"id": 1}', clock_timestamp()) ->> 'tags'""") == "b"


def test_the_decoder_has_the_callers_uncommitted_options_and_does_not_wait_for_its_locks(db):
    db.sql("INSERT INTO orders VALUES (1, 'secret')")
    db.sql("""BEGIN; SELECT wal2cdc.alter_feed('shop', '{"column.mask.with.1.chars": "public.orders.tags"}');
              LOCK pg_attribute, pg_type, wal2cdc._feeds, orders""")
    assert [event["after"]["tags"] for event in pull(db)] == ["*"]


def test_its_warnings_reach_the_caller(db):
    each(db, "ALTER TABLE orders REPLICA IDENTITY NOTHING", "INSERT INTO orders VALUES (1)", "DELETE FROM orders")
    pull(db)
    assert "no replica identity" in db.notices[-1]


@pytest.mark.parametrize("victim", ["caller", "decoder"])
@pytest.mark.parametrize("signal", ["cancel", "terminate"])
def test_a_read_that_is_stopped_consumes_nothing_and_frees_the_slot(db, signal, victim):
    db.sql("CREATE TYPE label AS ENUM ('a'); ALTER TABLE orders ADD label label; INSERT INTO orders VALUES (1)")
    caller, locker = db.connect(), db.connect()
    locker.sql("BEGIN; LOCK pg_enum")
    pids = {"caller": caller.pid}
    with in_background(caller, "SELECT wal2cdc.pull('shop')") as reading:
        (pids["decoder"],) = wait_until(lambda: processes(db, DECODER))
        wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", pids["decoder"]))
        if (signal, victim) == ("terminate", "caller"):
            terminate(db, pids[victim])
        else:
            db.sql(f"SELECT pg_{signal}_backend(%s)", pids[victim])
        assert isinstance(reading.exception(), psycopg2.OperationalError)
    assert db.column("SELECT active FROM pg_replication_slots WHERE slot_name = 'shop'") == [False]
    assert caller.connection.get_backend_pid() == pids["caller"] or (signal, victim) == ("terminate", "caller")
    locker.sql("ROLLBACK")
    assert ids(pull(db)) == [1]


@pytest.mark.parametrize("call", ["SELECT wal2cdc.pull('shop')", "CALL wal2cdc.refresh_logs()"], ids=["pull", "logs"])
@pytest.mark.parametrize(("signal", "code"), [("cancel", "57014"), ("terminate", "57P01")])
def test_a_decoder_that_is_stopped_at_a_full_queue_gives_the_true_error(db, signal, code, call):
    db.sql("CREATE TYPE label AS ENUM ('a'); ALTER TABLE orders ADD label label")
    enable(db, "orders")
    db.sql("INSERT INTO orders SELECT generate_series(1, 2000), repeat('x', 1900)")
    caller, locker = db.connect(), db.connect()
    locker.sql("BEGIN; LOCK pg_enum")
    pid, waits_for = caller.pid, "SELECT wait_event FROM pg_stat_activity WHERE pid = %s"
    with in_background(caller, call) as reading:
        (decoder,) = wait_until(lambda: processes(db, DECODER))
        wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", decoder))
        wait_until(lambda: db.value(waits_for, pid) == "Extension")
        os.kill(pid, SIGSTOP)
        try:
            locker.sql("ROLLBACK")
            wait_until(lambda: db.value(waits_for, decoder) == "MessageQueuePutMessage", "the queue to fill")
            db.sql(f"SELECT pg_{signal}_backend(%s)", decoder)
            wait_until(lambda: not processes(db, DECODER), "the decoder to end")
        finally:
            os.kill(pid, SIGCONT)
        assert reading.exception().pgcode == code
    assert len(pull(caller)) == 2000
    caller.sql("CALL wal2cdc.refresh_logs()")
    assert count(db, "orders_cdc_log") == 2000


def test_it_says_so_when_no_worker_can_be_had(new_cluster):
    cluster = new_cluster({"max_worker_processes": 0})
    db = cluster.create_database()
    db.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    create_feed(db)
    db.sql("INSERT INTO orders VALUES (1)")
    assert "raise max_worker_processes" in refused(db, "53400", "SELECT wal2cdc.pull('shop')")
    db.sql(db.value("SELECT fix FROM wal2cdc.check('shop') WHERE object = 'max_worker_processes'"))
    db.close()
    cluster.restart()
    assert ids(pull(db)) == [1]


def test_more_readers_than_workers_take_turns(new_cluster):
    db = new_cluster({"max_worker_processes": 1, "max_logical_replication_workers": 0}).create_database()
    db.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    for name in "ab":
        create_feed(db, name=name)
    db.sql("INSERT INTO orders VALUES (1)")
    drain = "SELECT count(*) FROM generate_series(1, 20) n, wal2cdc.pull('%s', n)"
    with in_background(db.connect(), drain % "a") as other:
        assert db.sql(drain % "b") == other.result() == [(1,)]


def test_under_a_temp_file_limit_logs_work_and_pull_names_the_cause(db):
    enable(db, "orders")
    db.sql("INSERT INTO orders SELECT generate_series(1, 20000)")
    db.sql("SET work_mem = '64kB'; SET temp_file_limit = '1MB'")
    db.sql("CALL wal2cdc.refresh_logs()")
    assert count(db, "orders_cdc_log") == 20000
    assert "lower max_events" in refused(db, "53400", "SELECT wal2cdc.pull('shop')")
    assert db.column("SELECT severity FROM wal2cdc.check('shop') WHERE object = 'temp_file_limit'") == ["warning"]

    db.sql("RESET ALL; CREATE ROLE loader; GRANT EXECUTE ON FUNCTION wal2cdc.pull TO loader")
    db.sql("ALTER ROLE loader SET temp_file_limit = 1024")
    finding = "SELECT fix FROM wal2cdc.check() WHERE object = 'temp_file_limit'"
    db.sql(db.value(finding))
    assert db.sql(finding) == []
    assert len(pull(db)) == 20000


@pytest.mark.parametrize("source", ["wal2cdc.pull('shop')", "relayed()"])
@pytest.mark.parametrize("savepoints", ["SAVEPOINT a; {}", "SAVEPOINT a; SAVEPOINT b; {}; RELEASE b"])
def test_a_cursor_does_not_keep_the_events_of_a_pull_that_was_rolled_back(db, source, savepoints):
    db.sql("""CREATE FUNCTION relayed() RETURNS SETOF json LANGUAGE plpgsql AS $$ DECLARE e json;
              BEGIN FOR e IN SELECT data FROM wal2cdc.pull('shop') LOOP RETURN NEXT e; END LOOP; END $$;
              INSERT INTO orders VALUES (1), (2)""")
    db.sql(f"BEGIN; DECLARE c CURSOR FOR SELECT * FROM {source}; {savepoints.format('FETCH c')}; ROLLBACK TO a")
    with fails("55000"):
        db.sql("FETCH c")
    db.sql("ROLLBACK TO a; COMMIT")
    assert ids(pull(db)) == [1, 2]


def test_a_cursor_goes_on_after_a_rollback_that_leaves_its_pull(db):
    db.sql("INSERT INTO orders VALUES (1), (2), (3)")
    db.sql("BEGIN; DECLARE c CURSOR FOR SELECT * FROM wal2cdc.pull('shop'); SAVEPOINT a; FETCH c; RELEASE a")
    db.sql("SAVEPOINT b; FETCH c; ROLLBACK TO b")
    assert ids(db.column("FETCH ALL c")) == [3]
    db.sql("COMMIT")
    assert pull(db) == []
