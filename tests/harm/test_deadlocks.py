"""Whichever code waits for a lock on behalf of a call of wal2cdc, that call is the victim of a deadlock."""

import time
from contextlib import contextmanager

import pytest

from feeds.support import create_accounts, create_feed, ids, pull, slot_names, wait_until_blocked, writing
from harm.support import in_background, locks_on
from harness import wait_until
from history.logs import enable, fails, refreshed

# Long enough for any machine. If our call does not give way, this is when the application fails.
PATIENT = "SET deadlock_timeout = '10s'"
ROW_AT = """SELECT wal2cdc.row_at('t', '{"id": 2}', now())"""
MAKE_SLOT = ["create_feed('shop')", "enable_log('t')"]


@pytest.fixture
def db(db):
    db.sql("""CREATE TYPE label AS ENUM ('a'); CREATE TABLE t (id int PRIMARY KEY, v label);
              CREATE TABLE x (id int PRIMARY KEY, v int); INSERT INTO x VALUES (1, 0)""")
    return db


def sessions(db, deadlock_timeout="100ms"):
    """The application and our caller. The timeout is the database's, so that a decoder has it too."""
    db.sql(f"ALTER DATABASE {db.name} SET deadlock_timeout = '{deadlock_timeout}'")
    app, caller = db.connect(), db.connect()
    app.sql(PATIENT)
    caller.sql("SELECT")
    return app, caller


def wait_until_blocked_by(db, pid, blocker):
    wait_until(lambda: db.value("SELECT %s = ANY (pg_blocking_pids(%s))", blocker.pid, pid), "the wait")


def pass_the_servers_look(seconds=0.3):
    time.sleep(seconds)


def assert_gave_way(ours):
    error = ours.exception(timeout=60)
    assert error is not None and error.pgcode == "40P01", error
    return error.diag


@contextmanager
def behind_a_later_writer(db, app, caller, statement):
    """Runs a statement that makes a slot, until it waits for `app`, which has begun to write after it."""
    first, pid = db.connect(), caller.pid
    first.sql("BEGIN; INSERT INTO t VALUES (1)")
    with in_background(caller, statement) as ours:
        wait_until_blocked_by(db, pid, first)
        app.sql("BEGIN; INSERT INTO t VALUES (2)")
        first.sql("COMMIT")
        wait_until_blocked_by(db, pid, app)
        pass_the_servers_look()
        yield ours


@pytest.mark.parametrize("call", MAKE_SLOT)
@pytest.mark.parametrize(
    ("holding", "wanting"),
    [("TABLE x", "ALTER TABLE x ADD y int"), ("SELECT pg_advisory_xact_lock(1)",) * 2],
    ids=["table", "advisory"],
)
def test_making_a_slot_gives_way_to_a_later_writer(db, call, holding, wanting):
    app, caller = sessions(db)
    caller.sql(f"BEGIN; {holding}")
    with behind_a_later_writer(db, app, caller, f"SELECT wal2cdc.{call}") as ours:
        app.sql(f"{wanting}; COMMIT")
        error = assert_gave_way(ours)
    assert "wal2cdc" in error.message_primary and "gives way" in error.message_hint
    caller.sql("ROLLBACK")
    assert slot_names(db) == []


def test_no_slot_is_left_when_a_function_catches_the_deadlock(db):
    app, caller = sessions(db)
    catching = """DO $$ BEGIN PERFORM FROM x; PERFORM wal2cdc.create_feed('shop');
                  EXCEPTION WHEN deadlock_detected THEN END $$"""
    with behind_a_later_writer(db, app, caller, catching) as ours:
        app.sql("ALTER TABLE x ADD y int; COMMIT")
        ours.result(timeout=60)
    assert slot_names(db) == []
    caller.sql("SELECT wal2cdc.create_feed('shop')")


@pytest.mark.parametrize("call", MAKE_SLOT)
def test_making_a_slot_outwaits_a_long_writer_quietly(db, call):
    app, caller = sessions(db)
    caller.sql("SET log_lock_waits = on; BEGIN; TABLE x")
    pid, start = caller.pid, len(db.cluster.log())
    with behind_a_later_writer(db, app, caller, f"SELECT wal2cdc.{call}") as ours:
        app.sql("COMMIT")
        ours.result(timeout=60)
    caller.sql("COMMIT")
    assert len(slot_names(db)) == 1
    assert db.cluster.log()[start:].count(f"process {pid} still waiting") == 0


def test_making_a_slot_can_be_cancelled(db):
    app, caller = sessions(db)
    pid = caller.pid
    with behind_a_later_writer(db, app, caller, "SELECT wal2cdc.create_feed('shop')") as ours:
        db.sql("SELECT pg_cancel_backend(%s)", pid)
        assert ours.exception(timeout=60).pgcode == "57014"
    caller.sql("SELECT")
    assert slot_names(db) == []


def test_a_slot_is_made_among_steady_writers(db):
    create_accounts(db, 100)
    _, caller = sessions(db)
    with writing(db, 200):
        caller.sql("BEGIN; TABLE x; SELECT wal2cdc.create_feed('shop'); COMMIT")
    assert slot_names(db) == ["shop"]


# What the application holds, and the call of ours that then waits for it.
WAITS = {
    "pull": ("LOCK pg_enum", "SELECT wal2cdc.pull('shop')"),
    "peek": ("LOCK pg_enum", "SELECT wal2cdc.peek('shop')"),
    "check": ("LOCK pg_enum", "SELECT * FROM wal2cdc.check()"),
    "refresh": ("LOCK pg_enum", "CALL wal2cdc.refresh_logs()"),
    "row_at": ("LOCK pg_enum", ROW_AT),
    "history": ("LOCK pg_enum", """SELECT wal2cdc.history('t', '{"id": 1}')"""),
    "erase": ("LOCK pg_enum", """SELECT wal2cdc.erase('t', '{"id": 1}')"""),
    "disable_log": ("LOCK pg_enum", "SELECT wal2cdc.disable_log('t')"),
    "a decoder's start": ("LOCK pg_db_role_setting", "SELECT wal2cdc.pull('shop')"),
    "a position": ("LOCK wal2cdc._positions", "SELECT wal2cdc.pull('shop')"),
    "an index": ("REINDEX INDEX t_pkey", ROW_AT),
    "snapshot": ("LOCK t", "SELECT wal2cdc.snapshot()"),
    "a survey": ("LOCK t", "SELECT * FROM wal2cdc.check(options => '{}')"),
    "alter_feed": ("SELECT wal2cdc.alter_feed('shop', '{}')",) * 2,
    "drop_feed": ("SELECT wal2cdc.alter_feed('shop', '{}')", "SELECT wal2cdc.drop_feed('shop')"),
}


@pytest.mark.parametrize("first", ["ours", "the application"])
@pytest.mark.parametrize("wait", WAITS)
def test_a_call_gives_way_whoever_waits_first(db, wait, first):
    holding, call = WAITS[wait]
    create_feed(db, {"table.include.list": "public.t"})
    enable(db)
    db.sql("INSERT INTO t VALUES (1, 'a')")
    # Left to the server, our only look would be too early in one order, and too late in the other.
    app, caller = sessions(db, "100ms" if first == "ours" else "1min")
    app_pid, pid = app.pid, caller.pid
    caller.sql("BEGIN; UPDATE x SET v = 1")
    app.sql(f"BEGIN; {holding}")
    try:
        if first == "ours":
            with in_background(caller, call) as ours:
                wait_until_blocked_by(db, pid, app)
                # A decoder that has not connected yet has the server's own timeout.
                pass_the_servers_look(1.2 if wait == "a decoder's start" else 0.3)
                with in_background(app, "UPDATE x SET v = 2") as theirs:
                    assert_gave_way(ours)
                    theirs.result(timeout=60)
        else:
            with in_background(app, "UPDATE x SET v = 2") as theirs:
                wait_until_blocked(db, app_pid)
                with in_background(caller, call) as ours:
                    assert_gave_way(ours)
                theirs.result(timeout=60)
    finally:
        app.sql("ROLLBACK")
        caller.sql("ROLLBACK")
    assert ids(pull(db)) == [1] and len(refreshed(db)) == 1


def test_a_backfill_gives_way_for_a_lock_of_its_session(db):
    create_feed(db)
    app, caller = sessions(db)
    pid = caller.pid
    caller.sql("SELECT pg_advisory_lock(1)")
    app.sql("BEGIN; LOCK t")
    with in_background(caller, "CALL wal2cdc.backfill('shop')") as ours:
        wait_until_blocked_by(db, pid, app)
        pass_the_servers_look()
        with in_background(app, "SELECT pg_advisory_xact_lock(1)") as theirs:
            assert_gave_way(ours)
            caller.sql("SELECT pg_advisory_unlock(1)")
            theirs.result(timeout=60)


def test_the_callers_own_statements_wait_as_before(db):
    app, caller = sessions(db)
    settings = "SELECT current_setting('deadlock_timeout'), current_setting('log_lock_waits')"
    caller.sql("INSERT INTO t VALUES (1); SET log_lock_waits = on")
    caller.sql("BEGIN")
    for call in ["create_feed('shop')", "pull('shop')", "alter_feed('shop', '{}')", "check()", "snapshot() LIMIT 1"]:
        caller.sql(f"SELECT wal2cdc.{call}")
        assert caller.sql(settings) == [("100ms", "on")], call
    caller.sql("UPDATE x SET v = 1; SAVEPOINT s")
    with fails("42704"):
        caller.sql("SELECT wal2cdc.drop_feed('none')")
    caller.sql("ROLLBACK TO s; SET LOCAL deadlock_timeout = '1min'")
    pid = caller.pid
    app.sql("BEGIN; SET LOCAL deadlock_timeout = '500ms'; SELECT pg_advisory_xact_lock(1)")
    with in_background(caller, "SELECT pg_advisory_xact_lock(1)") as waiting:
        wait_until_blocked_by(db, pid, app)
        with fails("40P01"):
            app.sql("UPDATE x SET v = 2")
        waiting.result(timeout=60)
    caller.sql("ROLLBACK")
    assert caller.sql(settings) == [("100ms", "on")]


def test_enable_log_never_queues_for_a_table_that_its_caller_holds(db):
    """In that queue, a session that asks for a stronger lock would be the victim at once."""
    enable(db)
    holder, caller = sessions(db, "1s")
    pid = caller.pid
    holder.sql("BEGIN; TABLE x")
    caller.sql("BEGIN; TABLE x")

    def waits_for_the_holder():
        assert "AccessExclusiveLock" not in locks_on(db, "x", pid)
        return db.value("SELECT %s = ANY (pg_blocking_pids(%s))", holder.pid, pid)

    with in_background(caller, "SELECT wal2cdc.enable_log('x')") as ours:
        # Each new holder is a new try.
        for _ in range(6):
            wait_until(waits_for_the_holder)
            former, holder = holder, db.connect()
            holder.sql("BEGIN; TABLE x")
            former.sql("COMMIT")
        holder.sql("COMMIT")
        ours.result(timeout=60)
