"""What the copy's commits wait for after DDL, and what they do not."""

from concurrent.futures import ThreadPoolExecutor

import pytest

SHOP = """
    CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 1, 2);
    CREATE TABLE shadow (LIKE t INCLUDING ALL); INSERT INTO shadow VALUES (2, 3, 4);
    CREATE TABLE version (n int PRIMARY KEY); INSERT INTO version VALUES (0);
    CREATE TABLE busy (id int PRIMARY KEY, filler text)"""
SETTINGS = {"sink.postgres.ddl": "all", "table.exclude.list": "public.shadow"}
BUMP = "UPDATE version SET n = n + 1"
VERSION = "SELECT n FROM version"
LAYOUT = """SELECT relname::text, attname::text, attnotnull FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
            WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND relname <> 'shadow'
              AND attnum > 0 AND NOT attisdropped ORDER BY 1, 2"""
SEEN_BY_READERS = {
    "renamed column": "ALTER TABLE t RENAME a TO c",
    "exchanged columns": "ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b",
    "dropped column": "ALTER TABLE t DROP a",
    "renamed table": "ALTER TABLE t RENAME TO u",
    "dropped table": "DROP TABLE t",
    "table that comes into the lists": "ALTER TABLE shadow RENAME TO u",
}


def waits(relay):
    return relay.log().count("the copy waits")


@pytest.mark.parametrize("case", SEEN_BY_READERS)
def test_no_change_is_shown_under_the_names_before_its_migration(db, copy, new_copy_relay, case):
    db.sql(SHOP)
    relay = new_copy_relay(settings=SETTINGS).loaded()
    with db.connect() as locker:
        locker.sql("BEGIN; LOCK busy")
        db.sql(f"{SEEN_BY_READERS[case]}; {BUMP}")
        relay.until(lambda: waits(relay) >= 2, "the copy to wait")
        assert copy.value(VERSION) == 0
    relay.catch_up()
    assert (copy.value(VERSION), copy.sql(LAYOUT)) == (1, db.sql(LAYOUT))
    assert relay.repairs() == int(case == "exchanged columns"), relay.log()


def test_a_confirmed_migration_is_in_the_copy(db, copy, new_copy_relay, plugin):
    db.sql(SHOP)
    relay = new_copy_relay(plugin, SETTINGS | {"sink.commit.interval.ms": 1}).loaded()
    for number in range(10):
        db.sql(f"ALTER TABLE t ADD c{number} int DEFAULT 1")
        db.sql(f"ALTER TABLE t ALTER c{number} SET NOT NULL")
        db.sql(f"ALTER TABLE t RENAME c{number} TO d{number}" if number % 2 else "ALTER TABLE t DROP IF EXISTS d1")
        db.sql(f"ALTER TABLE version ADD c{number} int")
        relay.catch_up()
        assert copy.sql(LAYOUT) == db.sql(LAYOUT), relay.log()


def test_a_migration_that_follows_a_long_repair_is_in_the_copy_when_it_is_confirmed(db, copy, new_copy_relay):
    db.sql(SHOP)
    relay = new_copy_relay().loaded()
    slow = "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END'"
    copy.sql(f"""{slow}; CREATE TRIGGER slow AFTER INSERT OR UPDATE ON t EXECUTE FUNCTION slow();
                 ALTER TABLE t ENABLE ALWAYS TRIGGER slow""")
    db.sql("ALTER TABLE t ALTER a TYPE int USING a + 1")
    relay.assert_equal("t")
    db.sql("ALTER TABLE version ADD c int")
    relay.assert_equal("version")


def test_a_locked_table_does_not_hold_up_rows_that_only_have_a_new_column(db, copy, new_copy_relay):
    db.sql(SHOP)
    relay = new_copy_relay().loaded()
    with db.connect() as locker:
        locker.sql("BEGIN; LOCK busy")
        db.sql("ALTER TABLE t ADD c int DEFAULT 5; INSERT INTO t VALUES (2, 0, 0, 6); ALTER TABLE version ADD c int")
        relay.assert_equal("t")
        relay.kill()
    db.sql("INSERT INTO busy SELECT g, repeat('x', 900) FROM generate_series(1, 3000) g")
    relay.start().assert_equal("version")
    assert relay.repairs() == 0, relay.log()


def test_a_copy_that_is_the_synchronous_standby_lets_the_sources_commits_through(new_cluster, new_copy_relay, plugin):
    db = new_cluster({"synchronous_standby_names": '"wal2cdc-relay"', "synchronous_commit": "local"}).create_database()
    db.sql(SHOP)
    relay = new_copy_relay(plugin, source=db).loaded()
    relay.until(lambda: db.value("SELECT sync_state = 'sync' FROM pg_stat_replication") or None, "it to be the standby")
    with db.connect() as writer, db.connect() as locker, ThreadPoolExecutor() as threads:

        def commit(session, statements):
            done = threads.submit(session.sql, f"SET synchronous_commit = on; {statements}")
            try:
                relay.until(lambda: done.done() or None, f"the commit of {statements}")
            finally:
                db.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
            done.result()

        commit(writer, "ALTER TABLE t RENAME a TO c; ALTER TABLE t ADD d int; UPDATE t SET c = 5, d = 6")
        relay.becomes_equal("t")
        # The repair waits for the lock of a transaction that has no events, and that waits for the relay.
        with relay.stopped():
            db.sql("ALTER TABLE t ALTER b TYPE bigint USING b + 1")
            locker.sql("BEGIN; LOCK t")
        relay.until(lambda: waits(relay), "the repair to wait")
        commit(locker, "REINDEX TABLE t; COMMIT")
    relay.becomes_equal("t")
