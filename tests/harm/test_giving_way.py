"""Where wal2cdc and the application want the same lock, wal2cdc gives way."""

import os
import signal
import time

import psycopg2
import pytest

from feeds.support import create_accounts, create_feed, ids, pull, slot_names, writing
from harm.support import DECODER, in_background, locks_on, processes, wait_until_waiting_for, worker_of
from harness import wait_until
from history.logs import PRELOAD, WORKER, count, each, enable, fails, findings, refresh, refreshed


@pytest.fixture
def db(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int); CREATE TABLE orders (id int PRIMARY KEY, v int)")
    enable(db)
    return db


@pytest.mark.parametrize("use", ["SELECT * FROM orders", "INSERT INTO orders VALUES (0)"])
def test_enable_log_waits_outside_the_tables_queue_and_upgrades_no_lock(db, use):
    app, admin = db.connect(), db.connect()
    app.sql(f"BEGIN; {use}")
    pid = admin.pid
    with in_background(admin, "SELECT wal2cdc.enable_log('orders')") as enabling:
        wait_until_waiting_for(db, pid, "virtualxid")
        assert locks_on(db, "orders", pid) == locks_on(db, "wal2cdc._log_state", pid) == []
        each(db, "TABLE orders", "CALL wal2cdc.refresh_logs()")
        app.sql("INSERT INTO orders VALUES (1); COMMIT")
        enabling.result()
    db.sql("INSERT INTO orders VALUES (2)")
    assert refreshed(db, "key", "orders_cdc_log") == [({"id": 2},)]


def test_enable_log_leaves_the_table_alone_during_a_refresh(db):
    refresher, admin = db.connect(), db.connect()
    refresher.sql("BEGIN; CALL wal2cdc.refresh_logs()")
    pid = admin.pid
    with in_background(admin, "SELECT wal2cdc.enable_log('orders')") as enabling:
        wait_until_waiting_for(db, pid, "relation")
        assert locks_on(db, "orders", pid) == []
        assert db.value("""SELECT wal2cdc.row_at('t', '{"id": 1}', now())""") is None
        refresher.sql("COMMIT")
        enabling.result()


def test_enable_log_gets_a_table_that_is_never_free(db):
    create_accounts(db, 100)
    with writing(db, 200):
        enable(db, "accounts")
    assert db.value("SELECT relreplident FROM pg_class WHERE relname = 'accounts'") == "f"


def test_a_new_ttl_needs_no_lock_on_the_table(db):
    db.connect().sql("BEGIN; LOCK t")
    enable(db, ttl="1 year")
    assert db.value("SELECT ttl::text FROM wal2cdc.logs") == "1 year"


@pytest.mark.parametrize(("setting", "sqlstate"), [("lock_timeout", "55P03"), ("statement_timeout", "57014")])
def test_the_callers_timeouts_end_the_wait(db, setting, sqlstate):
    db.connect().sql("BEGIN; TABLE orders")
    db.sql(f"SET {setting} = 300")
    with fails(sqlstate):
        enable(db, "orders")


@pytest.mark.parametrize(
    ("holding", "call"),
    [
        ("TABLE orders", "SELECT wal2cdc.enable_log('orders')"),
        ("CALL wal2cdc.refresh_logs()",) * 2,
        ("SELECT wal2cdc.pull('shop')",) * 2,
        ("SELECT wal2cdc.pull('shop')", "SELECT wal2cdc.drop_feed('shop')"),
        ("LOCK t_cdc_log", """SELECT wal2cdc.row_at('t', '{"id": 1}', now())"""),
    ],
    ids=["the table", "the logs", "pull", "drop_feed", "row_at"],
)
def test_in_a_deadlock_our_call_is_the_victim(db, holding, call):
    create_feed(db)
    db.sql("INSERT INTO t VALUES (1, 0)")
    app, admin = db.connect(), db.connect()
    app.sql(f"BEGIN; {holding}")
    admin.sql("BEGIN; UPDATE t SET v = 1")
    pid = admin.pid
    with in_background(admin, call) as ours:
        wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", pid))
        # Past the moment at which the server looks for a deadlock in an ordinary wait.
        time.sleep(1.2)
        app.sql("UPDATE t SET v = 2; COMMIT")
        assert ours.exception().pgcode == "40P01"


def test_making_a_slot_is_the_victim_too(db):
    app, admin = db.connect(), db.connect()
    app.sql("BEGIN; INSERT INTO t VALUES (1, 0)")
    admin.sql("BEGIN; TABLE orders")
    pid = admin.pid
    with in_background(admin, "SELECT wal2cdc.create_feed('shop')") as ours:
        wait_until_waiting_for(db, pid, "transactionid")
        time.sleep(1.2)
        app.sql("ALTER TABLE orders ADD w int; COMMIT")
        assert ours.exception().pgcode == "40P01"


def test_row_at_holds_no_table_while_it_waits_for_a_migration(db):
    db.sql("""CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF p DEFAULT;
              INSERT INTO p VALUES (1)""")
    enable(db, "p")
    app, reader = db.connect(), db.connect()
    app.sql("BEGIN; LOCK leaf")
    pid = reader.pid
    with in_background(reader, """SELECT wal2cdc.row_at('p', '{"id": 1}', now())""") as asking:
        wait_until_waiting_for(db, pid, "virtualxid")
        assert locks_on(db, "p", pid) == locks_on(db, "p_cdc_log", pid) == []
        app.sql("LOCK p, p_cdc_log; COMMIT")
        assert asking.result() == [({"id": 1},)]


def test_a_trigger_on_a_log_gives_way_to_the_application(db):
    db.sql("""INSERT INTO orders VALUES (1, 0);
              CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS
                  $$ BEGIN UPDATE public.orders SET v = v + 1; RETURN NULL; END $$;
              CREATE TRIGGER tally AFTER INSERT ON t_cdc_log EXECUTE FUNCTION tally();
              INSERT INTO t VALUES (1)""")
    app = db.connect()
    app.sql("BEGIN; UPDATE orders SET v = 10")
    refresh(db)
    assert len(findings(db, "lock timeout")) == 1
    app.sql("COMMIT")
    assert (len(refreshed(db)), db.value("SELECT v FROM orders")) == (1, 11)


@pytest.mark.parametrize(
    "work", ["UPDATE orders SET v = 1", "SELECT FROM orders FOR UPDATE", "REINDEX TABLE orders", "LOCK orders"]
)
def test_a_backfill_waits_for_a_migration_without_the_table(db, work):
    db.sql("INSERT INTO orders VALUES (1, 0)")
    create_feed(db, {"table.include.list": "public.orders", "skipped.operations": "u"})
    migration, caller = db.connect(), db.connect()
    migration.sql(f"BEGIN; {work}")
    pid = caller.pid
    with in_background(caller, "CALL wal2cdc.backfill('shop')") as backfill:
        wait_until_waiting_for(db, pid, "relation" if work == "LOCK orders" else "virtualxid")
        migration.sql("LOCK orders NOWAIT; ALTER TABLE orders ALTER v SET NOT NULL; COMMIT")
        backfill.result()
    assert ids(pull(db)) == [1]


@pytest.mark.parametrize("call", ["create_feed('shop')", "enable_log('first')"])
def test_a_slot_can_be_made_while_the_catalog_changes(new_db, call):
    db = new_db()
    db.sql("CREATE TABLE first (id int); INSERT INTO first VALUES (1)")
    a, b, caller = db.connect(), db.connect(), db.connect()
    awaited = "SELECT %s = ANY (pg_blocking_pids(%s))"
    a.sql("BEGIN; SELECT pg_current_xact_id()")
    pid = caller.pid
    with in_background(caller, f"SELECT wal2cdc.{call}") as making:
        wait_until(lambda: db.value(awaited, a.pid, pid))
        b.sql("BEGIN; SELECT pg_current_xact_id()")
        a.sql("COMMIT")
        wait_until(lambda: db.value(awaited, b.pid, pid))
        c = db.connect()
        c.sql("BEGIN; SELECT pg_current_xact_id()")
        db.sql("ANALYZE first")
        b.sql("COMMIT")
        db.sql("ANALYZE first")
        c.sql("COMMIT")
        making.result()
    assert len(slot_names(db)) == 1


@pytest.mark.parametrize(
    ("use", "call"),
    [
        ("CREATE INDEX ON t_cdc_log (xid)", "disable_log('t')"),
        ("SELECT FROM t_cdc_log FOR SHARE", """erase('t', '{"id": 1}')"""),
    ],
)
def test_a_call_outlasts_a_lock_on_the_log_table(db, use, call):
    each(db, "INSERT INTO t VALUES (1, 1)", "CALL wal2cdc.refresh_logs()", "INSERT INTO t VALUES (2, 2)")
    holder, caller = db.connect(), db.connect()
    holder.sql(f"BEGIN; {use}")
    with fails("55P03", "while waiting for"):
        caller.sql(f"SET LOCAL lock_timeout = '700ms'; SELECT wal2cdc.{call}")
    pid = caller.pid
    with in_background(caller, f"SELECT wal2cdc.{call}") as calling:
        wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", pid), "the call to wait")
        holder.sql("SELECT pg_sleep(0.6); COMMIT")
        calling.result()
    assert count(db) == 2


def test_a_refresh_cancels_no_autovacuum_for_a_lock_that_it_cannot_get(new_cluster):
    db = new_cluster({"autovacuum": "on", "autovacuum_naptime": "1s"}).create_database()
    db.sql("""CREATE TABLE t (id int PRIMARY KEY);
              CREATE TABLE next (id int PRIMARY KEY)
                  WITH (fillfactor = 10, autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)""")
    enable(db)
    db.sql("INSERT INTO next SELECT generate_series(1, 50000); DROP TABLE t; ALTER TABLE next RENAME TO t")
    reader, vacuum = db.connect(), "SELECT pid FROM pg_stat_progress_vacuum WHERE relid = 't'::regclass"
    reader.sql("BEGIN; LOCK t IN ACCESS SHARE MODE")
    running = wait_until(lambda: db.column(vacuum), "the autovacuum")
    refresh(db)
    assert db.column(vacuum) == running and "canceling autovacuum" not in db.cluster.log()
    reader.sql("COMMIT")
    identity = "SELECT relreplident FROM pg_class WHERE oid = 't'::regclass"
    wait_until(lambda: refresh(db) or db.value(identity) == "f", "the identity to be set")


def test_the_last_log_can_make_way_for_another_under_immediate_constraints(db):
    db.sql("SET CONSTRAINTS ALL IMMEDIATE; SELECT wal2cdc.disable_log('t'); SELECT wal2cdc.enable_log('orders')")
    db.sql("INSERT INTO orders VALUES (1)")
    assert len(refreshed(db, log="orders_cdc_log")) == 1


def test_a_slot_that_is_adopted_again_is_kept(db):
    create_feed(db)
    db.sql("SELECT wal2cdc.drop_feed('shop'); SELECT wal2cdc.adopt_slot('shop'); INSERT INTO orders VALUES (1)")
    assert ids(pull(db)) == [1]


@pytest.mark.parametrize("removal", ["drop_feed('shop')", "disable_log('t')"])
def test_a_commit_that_fails_keeps_the_slot(db, removal):
    create_feed(db, {"table.include.list": "public.t"})
    db.sql("CREATE TABLE a (n int); CREATE TABLE b (n int)")
    remover, other = db.connect(), db.connect()
    remover.sql(f"BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE a; INSERT INTO b VALUES (1); SELECT wal2cdc.{removal}")
    other.sql("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE b; INSERT INTO a VALUES (1); COMMIT")
    with fails("40001"):
        remover.sql("COMMIT")
    db.sql("INSERT INTO t VALUES (1)")
    assert len(pull(db)) == len(refreshed(db)) == 1


@pytest.fixture
def served(new_cluster):
    """A database of the ordinary role olga, with a worker that logs t."""
    cluster = new_cluster(PRELOAD)
    cluster.database().sql("CREATE ROLE olga LOGIN")
    db = cluster.create_database(clauses="OWNER olga")
    db.sql("CREATE TYPE label AS ENUM ('a'); CREATE TABLE t (id int PRIMARY KEY, v label)")
    enable(db)
    worker_of(db)
    return db


@pytest.mark.parametrize("rows", [0, 300_000], ids=["idle", "in a round"])
def test_the_owner_can_drop_the_database_under_its_worker(served, rows):
    served.sql("INSERT INTO t SELECT generate_series(1, %s)", rows)
    wait_until(lambda: not rows or processes(served, DECODER), "the round")
    served.close()
    with served.cluster.database() as admin:
        admin.connect("olga").sql(f"DROP DATABASE {served.name} WITH (FORCE)")
        assert admin.sql("TABLE pg_replication_slots") == []
    assert "ERROR" not in served.cluster.log()


def test_the_extension_can_be_dropped_under_its_worker(served):
    dropper = served.connect()
    dropper.sql("BEGIN; LOCK wal2cdc._positions")
    served.sql("INSERT INTO t VALUES (1)")
    time.sleep(1)
    assert served.sql("SELECT * FROM pg_locks WHERE NOT granted") == []
    dropper.sql("DROP EXTENSION wal2cdc; COMMIT")
    wait_until(lambda: not slot_names(served), "the slot to go")
    assert "ERROR" not in served.cluster.log()


def test_the_worker_stays_away_quietly_from_a_database_that_takes_no_connections(served):
    start = len(served.cluster.log())
    with served.cluster.database() as admin:
        admin.sql(f"ALTER DATABASE {served.name} ALLOW_CONNECTIONS false")
        wait_until(lambda: not processes(served, WORKER), "the worker to leave")
        served.sql("INSERT INTO t VALUES (1)")
        time.sleep(2)
        assert count(served) == 0 and "FATAL" not in served.cluster.log()[start:]
        admin.sql(f"ALTER DATABASE {served.name} ALLOW_CONNECTIONS true")
    wait_until(lambda: count(served) == 1, "the entry")


@pytest.mark.slow
def test_a_read_that_crashed_the_server_is_not_tried_again_at_once(served):
    served.connect().sql("BEGIN; LOCK pg_enum")
    served.sql("INSERT INTO t VALUES (1)")
    blocked = "SELECT pid FROM pg_stat_activity WHERE backend_type = %s AND wait_event_type = 'Lock'"
    os.kill(wait_until(lambda: served.column(blocked, DECODER))[0], signal.SIGKILL)

    def seconds_until_logged():
        try:
            started = "SELECT backend_start FROM pg_stat_activity WHERE backend_type = %s"
            return count(served) and served.value(started, WORKER) - served.value(started, "wal2cdc launcher")
        except psycopg2.Error:
            served.close()
            return None

    assert wait_until(seconds_until_logged, "the entry").total_seconds() >= 5


@pytest.mark.majors(18)
def test_the_worker_keeps_its_slot_from_idling_out(served):
    each(served, "ALTER SYSTEM SET idle_replication_slot_timeout = '3s'", "SELECT pg_reload_conf()")
    served.create_slot("unread")
    lost = "SELECT slot_name FROM pg_replication_slots WHERE invalidation_reason IS NOT NULL"
    time.sleep(5)
    served.sql("CHECKPOINT")
    assert served.column(lost) == ["unread"]
