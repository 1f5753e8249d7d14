"""peek shows a feed's next events and consumes none."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from feeds.support import create_accounts, create_feed, ids, pull, refused, slot_names
from harness import wait_until


def peek(session, *max_events):
    return session.column(f"SELECT data FROM wal2cdc.peek('shop'{', %s' * len(max_events)})", *max_events)


@pytest.fixture
def db(db):
    create_accounts(db, 2)
    return db


def test_it_gives_what_the_next_pull_will(db):
    create_feed(db, {"column.exclude.list": ".*version"})
    db.sql("INSERT INTO accounts VALUES (1, 0)")
    pull(db)
    db.sql("CALL wal2cdc.backfill('shop')")
    db.sql("INSERT INTO accounts SELECT generate_series(10, 209), 0")
    assert [len(peek(db, *limit)) for limit in ([], [0], [5])] == [100, 0, 5]
    refused(db, "22023", "SELECT wal2cdc.peek('shop', -1)")

    db.sql("BEGIN READ ONLY")
    seen = peek(db, None)
    db.sql("COMMIT")
    assert (ids(seen[:4]), seen[0]["source"]["name"], slot_names(db)) == ([1, 2, 4, 10], "shop", ["shop"])
    assert [event | {"ts_ms": 0} for event in seen] == [event | {"ts_ms": 0} for event in pull(db)]
    assert peek(db) == []


@pytest.mark.parametrize("options", [{}, {"streaming": True, "two.phase": True}], ids=["plain", "eager"])
def test_it_shows_what_a_connected_client_has_not_acknowledged(db, options):
    feed = create_feed(db, options)
    stream = feed.stream()
    for id in (1, 3):
        db.sql("INSERT INTO accounts VALUES (%s, 0)", id)
    first = stream.read()
    assert ids(peek(db)) == [1, 3]
    stream.acknowledge(first.lsn)
    wait_until(lambda: feed.confirmed_lsn >= first.lsn, "the acknowledgement")
    assert ids(peek(db)) == ids(stream.events(1)) == [3]


def test_it_needs_a_grant_and_a_slot(db):
    create_feed(db)
    db.sql("CREATE ROLE app LOGIN")
    refused(db.connect("app"), "42501", "SELECT wal2cdc.peek('shop')")
    refused(db, "42704", "SELECT wal2cdc.peek('absent')")
    db.sql("SELECT pg_drop_replication_slot('shop')")
    assert "slot is missing" in refused(db, "55000", "SELECT wal2cdc.peek('shop')")


def test_it_goes_on_from_a_pull_of_the_same_transaction_and_sees_only_commits(db):
    create_feed(db)
    for id in (1, 3):
        db.sql("INSERT INTO accounts VALUES (%s, 0)", id)
    db.sql("BEGIN; TRUNCATE accounts; INSERT INTO accounts VALUES (5, 0); SAVEPOINT s")
    assert ids(pull(db, 1)) == [1]
    assert (ids(peek(db)), ids(peek(db.connect()))) == ([3], [1, 3])
    db.sql("""ROLLBACK TO s; SELECT wal2cdc.alter_feed('shop', '{"column.exclude.list": ".*version"}')""")
    assert [event["after"] for event in peek(db)] == [{"id": 1}, {"id": 3}]
    db.sql("COMMIT")
    assert db.column("SELECT id FROM accounts") == [5]


def test_a_few_events_of_a_large_transaction_leave_nothing_behind(db):
    create_feed(db)
    db.sql("INSERT INTO accounts SELECT generate_series(10, 40009), 0")
    db.sql("SET logical_decoding_work_mem = '1MB'; SET temp_file_limit = 0")
    assert [ids(peek(db, 2)) for _ in range(2)] == [[10, 11]] * 2
    assert db.column("SELECT pg_ls_dir('pg_replslot')") == ["shop"]
    assert "temp_file_limit" in refused(db, "53400", "SELECT wal2cdc.peek('shop', NULL)")
    assert slot_names(db) == ["shop"]


def test_a_grant_is_enough_and_masks_hold(db):
    db.sql("ALTER TABLE accounts ADD email text; CREATE ROLE app LOGIN; GRANT EXECUTE ON FUNCTION wal2cdc.peek TO app")
    create_feed(db, {"column.mask.with.3.chars": ".*email"})
    db.sql("INSERT INTO accounts VALUES (1, 0, 'a@example.org')")
    app = db.connect("app")
    assert [event["after"]["email"] for event in peek(app)] == ["***"]
    refused(app, "42501", "SELECT wal2cdc.pull('shop')")
    refused(app, "42704", "SELECT wal2cdc.peek(NULL)")


def test_it_does_not_disturb_a_loop_of_pulls(db):
    create_feed(db)
    loader = db.connect()

    def load():
        taken = []
        for id in range(101, 131):
            loader.sql("INSERT INTO accounts VALUES (%s, 0); SELECT wal2cdc._mark_restart_point()", id)
            taken += ids(pull(loader))
        return taken

    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load)
        while not loading.done():
            assert (seen := ids(peek(db))) == sorted(set(seen))
    assert loading.result() == list(range(101, 131))
