"""Dumps, subscribers, synchronous standbys and pg_upgrade beside wal2cdc."""

import json

import pytest

from feeds.support import create_feed, ids, pull, refused
from harness import wait_until
from history.logs import PRELOAD, count, each, enable, findings, refresh, refreshed

SALTED = {"column.mask.hash.v2.SHA-256.with.salt.pepper": "public.t.v"}
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text)"


@pytest.mark.parametrize("style", [[], ["--inserts"]], ids=["copy", "inserts"])
def test_any_role_can_dump_and_gets_the_options_that_it_may_read(db, new_db, style):
    db.sql(f"CREATE ROLE olga LOGIN; CREATE ROLE ada LOGIN; ALTER DATABASE {db.name} OWNER TO olga")

    def restored_feeds(role):
        copy = new_db(extension=False)
        copy.run("psql", "-X", "-v", "ON_ERROR_STOP=1", stdin=db.run("pg_dump", "--username", role, *style).stdout)
        return dict(copy.sql("SELECT name, options FROM wal2cdc.feeds"))

    assert restored_feeds("ada") == {}
    plain = {"topic.prefix": "é\\"}
    create_feed(db, plain, name="plain")
    create_feed(db, SALTED, name="salted")
    assert restored_feeds("ada") == {"plain": {}, "salted": {}}
    assert restored_feeds("olga") == {"plain": plain, "salted": {}}
    db.sql("GRANT SELECT ON wal2cdc.feeds TO ada")
    assert restored_feeds("ada") == {"plain": plain, "salted": SALTED}


def test_a_feed_that_was_dumped_without_its_options_does_not_go_on_without_its_masks(db, new_db):
    create_feed(db, SALTED)
    db.sql("CREATE ROLE ada LOGIN")
    copy = new_db(extension=False)
    copy.run("psql", "-X", "-v", "ON_ERROR_STOP=1", stdin=db.run("pg_dump", "--username", "ada").stdout)
    db.sql("SELECT wal2cdc.drop_feed('shop')")
    copy.create_slot("shop")
    for use in ("CALL wal2cdc.backfill('shop')", "SELECT pg_logical_slot_peek_changes('shop', NULL, NULL)"):
        assert "lacked its options" in refused(copy, "55000", use)
    copy.sql("SELECT wal2cdc.drop_feed('shop')")
    create_feed(copy, SALTED)


class Replication:
    """A database that publishes all its tables, and its subscriber. Neither has the extension at first."""

    def __init__(self, cluster):
        self.source, self.copy = (cluster.create_database(extension=False) for _ in range(2))
        self.source.sql(f"{TABLE}; CREATE PUBLICATION everything FOR ALL TABLES")
        self.source.create_slot("copy", plugin="pgoutput")
        self.copy.sql(TABLE)
        subscribe = "CREATE SUBSCRIPTION copy CONNECTION %s PUBLICATION everything WITH (create_slot = false)"
        self.copy.sql(subscribe, self.source.dsn)
        self.rows = 0
        self.goes_on()

    def goes_on(self):
        wait_until(lambda: not self.copy.sql("SELECT 1 FROM pg_subscription_rel WHERE srsubstate <> 'r'"), "the sync")
        self.rows += 1
        self.source.sql("INSERT INTO t VALUES (%s)", self.rows)
        wait_until(lambda: count(self.copy, "t") == self.rows, "the subscriber")


@pytest.fixture
def replication(new_cluster):
    return Replication(new_cluster({"wal_retrieve_retry_interval": "50ms"}))


def test_installing_stops_no_subscriber_and_a_call_that_would_says_so(replication):
    source, copy = replication.source, replication.copy
    each(source, "CREATE EXTENSION wal2cdc", "SELECT * FROM wal2cdc.check()", "CALL wal2cdc.refresh_logs()")
    replication.goes_on()

    source.notices.clear()
    create_feed(source)
    assert "Run CREATE EXTENSION wal2cdc on each subscriber" in source.notices[-1]
    enable(source)
    assert "Create public.t_cdc_log on each subscriber" in "".join(source.notices)
    assert [finding[:2] for finding in findings(source, "subscriber")] == [("warning", "everything")] * 2

    copy.sql("CREATE EXTENSION wal2cdc")
    copy.run("psql", "-X", stdin=source.run("pg_dump", "--schema-only", "--table=t_cdc_log").stdout)
    refresh(source)
    replication.goes_on()


def test_a_publishers_feeds_and_logs_do_not_touch_its_subscribers_own(replication):
    source, copy = replication.source, replication.copy
    for db in (source, copy):
        each(db, "CREATE EXTENSION wal2cdc", "CREATE TABLE u (id int PRIMARY KEY)")
    create_feed(source, name="theirs")
    enable(source, "u")
    refresh(source)
    create_feed(copy, {"table.include.list": "public.t"})
    enable(copy)
    copy.run("psql", "-X", stdin=source.run("pg_dump", "--schema-only", "--table=u_cdc_log").stdout)
    copy.sql("ALTER SUBSCRIPTION copy REFRESH PUBLICATION")
    replication.goes_on()
    each(source, "CALL wal2cdc.backfill('theirs')", "SELECT wal2cdc.pull('theirs')", "CALL wal2cdc.refresh_logs()")
    source.sql("SELECT wal2cdc.disable_log('u')")
    replication.goes_on()

    assert copy.column("SELECT name FROM wal2cdc.feeds") == ["shop"]
    assert copy.column("SELECT table_name::text FROM wal2cdc.logs") == ["t"]
    assert (ids(pull(copy)), len(refreshed(copy))) == ([2, 3], 2)
    assert copy.sql("SELECT * FROM wal2cdc.check() WHERE severity = 'error'") == []


def test_the_functions_work_for_a_session_in_the_role_of_a_replica(db):
    db.sql(f"{TABLE}; SET session_replication_role = replica")
    create_feed(db)
    enable(db)
    db.sql("INSERT INTO t VALUES (1)")
    assert len(pull(db)) == len(refreshed(db)) == 1
    assert pull(db) == []


@pytest.mark.parametrize(("names", "found"), [("*", 1), ('ANY 1 (a, "wal2cdc-relay")', 1), ("a, b", 0)])
def test_check_tells_when_a_reader_can_become_a_synchronous_standby(new_cluster, names, found):
    db = new_cluster({"synchronous_standby_names": names, "synchronous_commit": "local"}).create_database()
    assert (
        len(db.sql("SELECT * FROM wal2cdc.check(options => '{}') WHERE object = 'synchronous_standby_names'")) == found
    )


def test_the_documented_way_through_pg_upgrade(new_cluster, installation):
    old, new = new_cluster(PRELOAD), new_cluster(PRELOAD)
    db = old.create_database()
    db.sql(TABLE)
    create_feed(db, {"heartbeat.interval.ms": 1, "table.include.list": "public.t"})
    enable(db)
    db.sql("INSERT INTO t VALUES (1)")
    assert "has events that have not been read" in refused(db, "55000", "CALL wal2cdc.prepare_upgrade()")
    assert 1 in [event.get("after", {}).get("id") for event in pull(db)]
    db.sql("CALL wal2cdc.prepare_upgrade()")
    assert "lost" not in db.column("SELECT status FROM wal2cdc.slots")
    db.close()
    old.stop()
    new.stop()

    places = ["-b", installation.bindir, "-B", installation.bindir, "-d", old.data, "-D", new.data]
    sockets = ["-s", new.directory, "-p", str(old.port), "-P", str(new.port)]
    installation.run_as_owner(["env", "-C", new.directory, "pg_upgrade", "-U", "postgres", *places, *sockets])
    new.start()
    db = new.database(db.name)
    if installation.major < 17:
        assert "needs a backfill" in refused(db, "55000", "SELECT wal2cdc.pull('shop')")
        db.sql("SELECT wal2cdc.restart_logs()")
        assert "lack the changes that they missed" in db.notices[-1]
        db.sql("CALL wal2cdc.backfill('shop')")
    db.sql("INSERT INTO t VALUES (2)")
    assert ids(event for event in pull(db) if "after" in event) == ([1, 2] if installation.major < 17 else [2])
    wait_until(lambda: count(db) == 2, "the worker")


def test_feeds_and_logs_go_on_if_the_upgrade_is_called_off(db):
    db.sql(TABLE)
    create_feed(db)
    enable(db)
    db.sql("CALL wal2cdc.prepare_upgrade()")
    db.sql("INSERT INTO t VALUES (1)")
    assert db.value("SELECT wal2cdc.row_at('t', %s, now()) -> 'id'", json.dumps({"id": 1})) == 1
    assert (ids(pull(db)), len(refreshed(db)), pull(db)) == ([1], 1, [])
