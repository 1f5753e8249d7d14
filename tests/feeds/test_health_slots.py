"""The slots view tells the true state of each kind of reader, and its cause."""

import re

import pytest

from docs.pages import blocks
from feeds.support import create_accounts, create_feed, pull, refused, write_wal
from harness import ROOT, format_lsn, parse_lsn, wait_until

DESTRUCTIVE = re.compile("drop|empty|rollback|terminate", re.IGNORECASE)


def health(session, slot="shop"):
    return session.value("SELECT to_json(s) FROM wal2cdc.slots s WHERE slot_name = %s", slot)


def stalled(session, slot="shop"):
    """The advice, once the slot has stalled."""
    wait_until(lambda: health(session, slot)["status"] == "stalled", f"{slot} to stall")
    found = health(session, slot)
    assert found["lag_seconds"] > 0
    assert not DESTRUCTIVE.search(found["advice"])
    return found["advice"]


def caught_up(session, slot="shop"):
    found = health(session, slot)
    return (found["status"], found["lag_seconds"], found["held_by"]) == ("healthy", 0, None)


def impatient(session):
    session.sql("SET wal2cdc.stall_timeout = '1ms'")
    return session


def insert(db, id):
    db.sql("INSERT INTO accounts VALUES (%s, 0)", id)


@pytest.fixture
def db(db):
    create_accounts(db, 0)
    return impatient(db)


def test_a_frozen_client_stalls_with_little_lag_and_recovers(db):
    feed = create_feed(db)
    stream = feed.stream()
    assert caught_up(db)
    insert(db, 1)
    assert "connected, but acknowledges nothing" in stalled(db)
    assert health(db)["lag_bytes"] < 1 << 20
    assert health(db.connect())["status"] == "healthy"
    assert db.column("SELECT severity FROM wal2cdc.check('shop') WHERE problem ~ 'stalled'") == ["warning"]
    stream.acknowledge(stream.read().lsn)
    wait_until(lambda: caught_up(db), "the acknowledgement")


def test_the_lag_is_the_age_of_the_oldest_unread_commit(db):
    create_feed(db)
    clock = "SELECT extract(epoch FROM clock_timestamp())"
    for id in (1, 2):
        earliest = db.value(clock)
        insert(db, id)
        latest = db.value(clock)
        db.sql("SELECT pg_sleep(0.05); INSERT INTO accounts VALUES (-%s, 0)", id)
        before, lag, after = db.value(clock), health(db)["lag_seconds"], db.value(clock)
        assert round(before - latest, 3) * 1000 - 2 <= lag * 1000 <= (after - earliest) * 1000
        pull(db)


def test_a_reader_that_is_behind_but_moves_is_not_stalled(db):
    create_feed(db)
    for id in range(3):
        insert(db, id)
    stalled(db)
    db.sql("SELECT pg_sleep(0.5)")
    began = db.value("SELECT clock_timestamp()")
    pull(db, 1)
    found = db.value("SELECT wal2cdc._slot_progress() -> 'shop'")
    since_pull = db.value("SELECT extract(epoch FROM clock_timestamp() - %s)", began)
    assert found["still_seconds"] <= since_pull
    assert found["lag_seconds"] - found["still_seconds"] >= 0.5


def test_a_quiet_database_has_no_lag_whatever_else_goes_on(db, new_db):
    other = new_db()
    db.sql("SELECT wal2cdc.enable_log('accounts')")
    create_feed(db, {"table.exclude.list": "public.copy"})
    create_feed(db, name="second")
    insert(db, 1)
    db.sql("CREATE TABLE copy AS SELECT * FROM wal2cdc.pull('shop')")
    db.sql("CALL wal2cdc.refresh_logs()")
    for _ in range(2):
        pull(db, feed="second")
    db.sql("ANALYZE; CHECKPOINT")
    create_accounts(other, 100)
    assert caught_up(db)
    assert caught_up(db, "second")


@pytest.mark.parametrize("options", [{"table.include.list": "public.accounts"}, {"publication.name": "pub"}])
def test_a_transaction_that_pulls_is_lag_only_if_it_writes_what_is_captured(db, options):
    db.sql("CREATE TABLE copy (data json); CREATE PUBLICATION pub FOR TABLE accounts")
    create_feed(db, options | {"skipped.operations": "none"})
    consume = "TRUNCATE copy; INSERT INTO copy SELECT data::json FROM wal2cdc.pull('shop')"
    write = "INSERT INTO accounts VALUES (1, 0)"
    for statements in ([consume, write], [consume, "TRUNCATE accounts"], [write, consume]):
        db.sql("; ".join(statements))
        stalled(db)
        db.sql(consume)
        assert db.value("SELECT count(*) FROM copy") == 1
        assert caught_up(db)


def test_the_manuals_alert_fires_for_a_dead_consumer(db):
    (recipe,) = [block.sql for block in blocks(ROOT / "docs/monitoring.md") if "CREATE VIEW slot_alerts" in block.sql]
    db.sql(recipe + "GRANT SELECT ON slot_alerts TO PUBLIC; CREATE ROLE monitor LOGIN")
    monitor = impatient(db.connect("monitor"))
    monitor.sql("SET default_transaction_read_only = on")
    feed = create_feed(db)
    with feed.stream():
        assert monitor.sql("TABLE slot_alerts") == []
    feed.wait_until_free()
    insert(db, 1)
    assert "Start its reader" in stalled(monitor)
    assert monitor.column("SELECT slot_name FROM slot_alerts") == ["shop"]


def test_a_failing_pull_is_told_at_once_and_check_has_its_error(db, new_db):
    db.sql("RESET wal2cdc.stall_timeout; CREATE TABLE times (at timestamp PRIMARY KEY)")
    feed = create_feed(db, {"time.precision.mode": "nanoseconds"})
    insert(db, 1)
    db.sql("INSERT INTO times VALUES ('3000-01-01')")
    position = feed.confirmed_lsn
    for call in ("check('shop')", "check()"):
        ((problem, fix),) = db.sql(f"SELECT problem, fix FROM wal2cdc.{call} WHERE severity = 'error'")
        assert 'column "at" of table public.times' in problem
        assert fix.startswith("-- Pass time.precision.mode=isostring")
    assert feed.confirmed_lsn == position

    assert problem.partition("fails: ")[2] in refused(db, "22003", "SELECT wal2cdc.pull('shop')")
    for session in (db, new_db()):
        assert health(session)["status"] == "stalled"
        assert "last pull failed" in stalled(session)
    db.sql("""SELECT wal2cdc.alter_feed('shop', '{"time.precision.mode": null}')""")
    assert db.sql("SELECT * FROM wal2cdc.check('shop') WHERE severity = 'error'") == []
    assert len(pull(db)) == 2
    assert caught_up(db)


@pytest.mark.parametrize("prepared", [False, True], ids=["open", "prepared"])
def test_a_transaction_that_keeps_the_wal_is_named(db, new_db, prepared):
    create_feed(db)
    db.sql("CREATE ROLE monitor LOGIN")
    elsewhere = new_db()
    writer = elsewhere.connect()
    writer.sql("BEGIN; CREATE TABLE secret ()")
    if prepared:
        writer.sql("PREPARE TRANSACTION 'it''s'")
    write_wal(db, 48)
    pull(db)
    found = health(db.connect("monitor"))
    assert ("prepared transaction 'it''s'" if prepared else f"process {writer.pid} ") in found["held_by"]
    assert (found["status"], found["lag_seconds"]) == ("lagging", 0)
    assert found["held_by"] in found["advice"]
    assert not DESTRUCTIVE.search(found["advice"])
    assert found["held_by"] in db.value("SELECT problem FROM wal2cdc.check('shop') WHERE object = 'shop'")
    writer.sql("COMMIT PREPARED 'it''s'" if prepared else "COMMIT")
    assert caught_up(db)


def test_a_transaction_that_began_after_an_unread_commit_is_not_blamed(db):
    create_feed(db)
    insert(db, 1)
    db.connect().sql("BEGIN; INSERT INTO accounts VALUES (2, 0)")
    assert health(db)["held_by"] is None


def test_feeds_and_logs_have_the_same_status_from_another_database(db, new_db):
    other = impatient(new_db())
    db.sql("SELECT wal2cdc.enable_log('accounts')")
    create_feed(db)
    logs = db.value("SELECT wal2cdc._log_slot()")
    for id in (1, 2):
        insert(db, id)
        assert f"wal2cdc.refresh_logs() in database {db.name}" in stalled(other, logs)
        stalled(other)
        db.sql("CALL wal2cdc.refresh_logs()")
        pull(db)
        assert all(caught_up(session, slot) for session in (db, other) for slot in ("shop", logs))
    assert health(other)["pulled_at"] is None


def test_a_streamed_feed_that_was_also_pulled_is_not_lost(db):
    feed = create_feed(db)
    pull(db)
    stream = feed.stream()
    insert(db, 1)
    message = stream.read()
    stream.acknowledge(message.lsn)
    wait_until(lambda: feed.confirmed_lsn >= message.lsn, "the acknowledgement")
    error = refused(db, "55006", "SELECT wal2cdc.pull('shop')")
    assert "peek" in error
    assert caught_up(db)
    assert db.sql("SELECT * FROM wal2cdc.check('shop') WHERE object = 'shop'") == []
    stream.close()
    feed.wait_until_free()
    for text in (refused(db, "55000", "SELECT wal2cdc.pull('shop')"), health(db)["advice"]):
        assert "missed nothing" in text
        assert not DESTRUCTIVE.search(text + error)


def test_a_position_inside_a_record_is_measured_too(db):
    feed = create_feed(db)
    stream = feed.stream()
    start = parse_lsn(db.value("SELECT pg_current_wal_insert_lsn()"))
    db.sql("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 100000))")
    stream.acknowledge(start + 30_001)
    wait_until(lambda: feed.confirmed_lsn == start + 30_001, f"the slot to reach {format_lsn(start + 30_001)}")
    stalled(db)


def test_physical_slots_on_a_primary_and_its_standby(new_cluster):
    cluster = new_cluster()
    db = impatient(cluster.create_database())
    db.sql("SELECT pg_create_physical_replication_slot('replica', true)")
    replica = new_cluster({"primary_slot_name": "replica"}, primary=cluster)
    standby = impatient(replica.database(db.name))
    standby.sql("SELECT pg_create_physical_replication_slot('cascade', true)")
    create_accounts(db, 1)
    wait_until(lambda: caught_up(db, "replica"), "the standby")
    assert "No standby" in stalled(standby, "cascade")
    assert standby.column("SELECT object FROM wal2cdc.check() WHERE problem ~ 'stalled'") == ["cascade"]
    standby.close()
    replica.stop()
    insert(db, 1)
    wait_until(lambda: not health(db, "replica")["active"], "the standby to go")
    assert "No standby" in stalled(db, "replica")


def test_an_old_snapshot_does_not_take_later_pulls_for_a_gap(db):
    create_feed(db)
    pull(db)
    monitor = db.connect()
    monitor.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for id in range(3):
        insert(db, id)
        pull(db)
    assert health(monitor)["status"] == "healthy"
