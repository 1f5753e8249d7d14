"""A backfill keeps to its reader's pace, and costs no slot."""

from concurrent.futures import ThreadPoolExecutor

import psycopg2
import pytest

from feeds.support import create_feed, ids, pull, refused, terminate
from harness import wait_until

SHORT_EVENTS = {"column.exclude.list": "public.t.pad"}
PACED = "CALL wal2cdc.backfill('shop', chunk_rows => 10, max_lag => '200kB')"
WHOLE = "CALL wal2cdc.backfill('shop')"


def create_table(db, rows, row_bytes):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, pad text); ALTER TABLE t ALTER pad SET STORAGE external")
    db.sql("INSERT INTO t SELECT generate_series(1, %s), repeat('x', %s)", rows, row_bytes)


def rows_sent(db):
    return db.value("SELECT coalesce(sum(rows_sent), 0) FROM wal2cdc.backfills")


def waits(db, pid):
    """Whether the backfill sleeps, with no lock on a table and no snapshot."""
    return db.value(
        """SELECT wait_event_type = 'Extension' AND backend_xid IS NULL AND backend_xmin IS NULL
                  AND NOT EXISTS (SELECT FROM pg_locks l WHERE l.pid = a.pid AND relation = 't'::regclass)
           FROM pg_stat_activity a WHERE pid = %s""",
        pid,
    )


def follow(stream, running, count):
    """Reads and acknowledges, for as long as the backfill has not failed."""
    found = []
    while len(found) < count:
        if message := stream.poll(0.1):
            found += ids(message.events)
            stream.acknowledge(message.lsn)
        elif running.done():
            running.result()
    return found


def lost_slots(db):
    db.sql("CHECKPOINT")
    return db.column("SELECT slot_name FROM pg_replication_slots WHERE wal_status IN ('lost', 'unreserved')")


@pytest.fixture
def tight(new_cluster):
    """A table of 60 MB, on a server that keeps 32 MB for a slot."""
    db = new_cluster({"max_slot_wal_keep_size": "32MB"}).create_database()
    create_table(db, 600, 100_000)
    db.sql("CHECKPOINT")
    yield db
    db.close()


def test_it_waits_for_a_connected_reader_and_goes_on_with_it(db):
    create_table(db, 200, 10_000)
    stream, caller = create_feed(db, SHORT_EVENTS).stream(), db.connect()
    wait_until(lambda: db.value("SELECT active FROM pg_replication_slots WHERE slot_name = 'shop'"))
    pid = caller.pid
    with ThreadPoolExecutor() as pool, stream:
        running = pool.submit(caller.sql, PACED)
        wait_until(lambda: waits(db, pid) or running.done(), "the backfill to wait")
        assert rows_sent(db) <= 30
        assert follow(stream, running, 200) == list(range(1, 201))
        running.result()
    assert "waiting for its reader" in caller.notices[0]


def test_a_wait_can_be_ended_and_without_a_reader_it_goes_on(db):
    create_table(db, 200, 10_000)
    feed, caller = create_feed(db, SHORT_EVENTS), db.connect()
    pid = caller.pid
    with ThreadPoolExecutor() as pool, feed.stream():
        wait_until(lambda: db.value("SELECT active FROM pg_replication_slots WHERE slot_name = 'shop'"))
        running = pool.submit(caller.sql, PACED)
        wait_until(lambda: waits(db, pid) or running.done(), "the backfill to wait")
        terminate(db, pid)
        assert isinstance(running.exception(), psycopg2.OperationalError)
    feed.wait_until_free()
    db.sql(PACED)
    assert ids(feed.get()) == list(range(1, 201))


def test_a_bad_max_lag_is_refused(db):
    create_feed(db)
    for size in ["soon", "-1MB", ""]:
        assert "max_lag" in refused(db, "22023", "CALL wal2cdc.backfill('shop', max_lag => %s)", size)


def test_without_a_reader_it_stops_before_a_slot_is_lost_and_resumes(tight):
    feed, found, stops = create_feed(tight, SHORT_EVENTS), [], 0
    while len(found) < 600:
        try:
            tight.sql(WHOLE)
        except psycopg2.errors.ConfigurationLimitExceeded as error:
            assert 'slot "shop"' in str(error) and "resumes" in str(error)
            assert not any("sent" in notice for notice in tight.notices)
            stops += 1
        assert lost_slots(tight) == [] and stops < 20
        found += ids(feed.get()) + ids(feed.get())
    assert stops and found == list(range(1, 601))


def test_it_stops_for_another_slot_too(tight):
    tight.create_slot("idle", plugin="pgoutput")
    stream, caller = create_feed(tight, SHORT_EVENTS).stream(), tight.connect()
    with ThreadPoolExecutor() as pool, stream:
        running = pool.submit(caller.sql, WHOLE)
        with pytest.raises(psycopg2.errors.ConfigurationLimitExceeded, match='slot "idle"'):
            follow(stream, running, 600)
    assert lost_slots(tight) == []


def test_a_connected_reader_takes_a_table_that_is_larger_than_the_limit(tight):
    # So this client acknowledges only events, and never the WAL after them.
    tight.sql(f"ALTER DATABASE {tight.name} SET wal_sender_timeout = 0")
    stream, caller = create_feed(tight, SHORT_EVENTS).stream(status_interval=3600), tight.connect()
    pid = caller.pid
    wait_until(lambda: tight.value("SELECT active FROM pg_replication_slots"))
    with ThreadPoolExecutor() as pool, stream:
        running = pool.submit(caller.sql, WHOLE)
        wait_until(lambda: waits(tight, pid) or running.done(), "the backfill to wait")
        assert lost_slots(tight) == []
        assert follow(stream, running, 600) == list(range(1, 601))
        running.result()
    assert lost_slots(tight) == []


def test_a_reader_that_pulls_counts_as_connected(tight):
    create_feed(tight, SHORT_EVENTS)
    found, caller = pull(tight), tight.connect()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(caller.sql, WHOLE)
        wait_until(lambda: found.extend(pull(tight)) or running.done(), "the backfill to end")
        running.result()
    assert ids(found + pull(tight)) == list(range(1, 601))
    assert lost_slots(tight) == []
