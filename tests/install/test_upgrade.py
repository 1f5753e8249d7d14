"""What an earlier commit stored and wrote to the WAL is read by this one.

`make test-upgrade FROM=commit` names the earlier commit. Without it this checkout plays both parts.
"""

import psycopg2
import pytest

from harness import ROOT, Cluster, Installation, Slot, wait_until
from history.logs import PRELOAD, count, enable, entries, refresh
from install import earlier
from install.definitions import definitions
from plugin.views import position

pytestmark = pytest.mark.slow

PULL = "SELECT data FROM wal2cdc.pull('nightly')"
UPDATE = "ALTER EXTENSION wal2cdc UPDATE"
ORDERS = "CREATE TABLE orders (id int PRIMARY KEY, card text)"
MASKED_FEED = """SELECT wal2cdc.create_feed('nightly', '{"column.mask.with.3.chars": "public.orders.card"}')"""
PARTITIONED = """
    CREATE TABLE visits (id int PRIMARY KEY, page text) PARTITION BY LIST (id);
    CREATE TABLE visits_1 PARTITION OF visits FOR VALUES IN (1)"""
PUBLIC_ROUTINES = "SELECT proname FROM pg_proc WHERE pronamespace = 'wal2cdc'::regnamespace AND proname !~ '^_'"
PUBLIC_VIEWS = "SELECT viewname FROM pg_views WHERE schemaname = 'wal2cdc' AND viewname !~ '^_'"

# A call of each public routine, and a query that is true if it worked. They do not depend on each other.
CALLS = {
    "create_feed": ("SELECT wal2cdc.create_feed('new')", "SELECT count(*) = 0 FROM wal2cdc.pull('new')"),
    "adopt_slot": ("SELECT wal2cdc.adopt_slot('cdc')", "SELECT count(*) > 0 FROM wal2cdc.pull('cdc')"),
    "alter_feed": (
        """SELECT wal2cdc.alter_feed('nightly', '{"topic.prefix": "shop"}')""",
        "SELECT options ->> 'topic.prefix' = 'shop' FROM wal2cdc.feeds WHERE name = 'nightly'",
    ),
    "drop_feed": (
        "SELECT wal2cdc.drop_feed('spare')",
        "SELECT count(*) = 0 FROM pg_replication_slots WHERE slot_name = 'spare'",
    ),
    "pull": (PULL, f"SELECT count(*) = 0 FROM ({PULL}) events"),
    "backfill": ("CALL wal2cdc.backfill('nightly', 'orders')", f"SELECT bool_or(data ->> 'op' = 'r') FROM ({PULL}) e"),
    "snapshot": ("SELECT count(*) FROM wal2cdc.snapshot()", None),
    "check": ("SELECT * FROM wal2cdc.check()", None),
    "heartbeat": ("SELECT wal2cdc.heartbeat()", None),
    "set_context": ("""SELECT wal2cdc.set_context('{"user": "u1"}')""", None),
    "log_key": ("""SELECT wal2cdc.log_key('{"id": 1}')""", None),
    "row_at": (
        """SELECT wal2cdc.row_at('orders', '{"id": 1}', now())""",
        """SELECT wal2cdc.row_at('orders', '{"id": 1}', now()) ->> 'card' = '4111'""",
    ),
    "refresh_logs": ("CALL wal2cdc.refresh_logs()", "SELECT count(*) = 1 FROM orders_cdc_log"),
    "restart_logs": ("SELECT wal2cdc.restart_logs()", None),
    "enable_log": ("SELECT wal2cdc.enable_log('unlogged')", "SELECT count(*) = 0 FROM unlogged_cdc_log"),
    "disable_log": ("SELECT wal2cdc.disable_log('retired')", "SELECT count(*) = 1 FROM retired_cdc_log"),
    "peek": ("SELECT wal2cdc.peek('nightly')", None),
    "populate": ("""SELECT wal2cdc.populate(NULL::orders, '{"id": 1}')""", None),
    "history": ("""SELECT wal2cdc.history('orders', '{"id": 1}')""", None),
    "log_entry": ("SELECT wal2cdc.log_entry(now(), '0/1', 1)", None),
    "erase": ("""SELECT wal2cdc.erase('orders', '{"id": 2}')""", None),
}
# It needs every feed drained, which the calls above undo. The tests of pg_upgrade call it.
CALLED_ELSEWHERE = {"prepare_upgrade"}
# A dump of 0.1.0 names these with fewer arguments. An overload for it would break every GRANT that gives only the name.
GAINED_ARGUMENTS = {"backfill", "enable_log"}
# These go on at once under a new library.
FEED_ROUTINES = ["create_feed", "adopt_slot", "alter_feed", "drop_feed", "pull", "snapshot", "check"]


@pytest.fixture(scope="module")
def earlier_checkout():
    return earlier.checkout()


@pytest.fixture(scope="module")
def own_installation():
    with Installation(None, in_memory=True) as installation:
        yield installation


@pytest.fixture
def db(own_installation, earlier_checkout):
    """A database of the earlier commit, alone on its server."""
    own_installation.install(earlier_checkout)
    with Cluster(own_installation) as cluster, cluster.create_database() as database:
        yield database
        cluster.assert_no_crash()


def install_this_checkout(db, settings=None):
    db.close()
    db.cluster.stop()
    db.cluster.installation.install(ROOT)
    db.cluster.configure(settings or {})
    db.cluster.start()


def upgrade(db):
    install_this_checkout(db)
    db.sql(UPDATE)


def prepare_for_every_call(db):
    db.sql(f"{ORDERS}; CREATE TABLE retired (id int PRIMARY KEY); CREATE TABLE unlogged (id int PRIMARY KEY)")
    db.create_slot()
    db.sql(MASKED_FEED)
    db.sql("SELECT wal2cdc.create_feed('spare')")
    enable(db, "orders")
    enable(db, "retired")
    db.sql("INSERT INTO orders VALUES (1, '4111'); INSERT INTO retired VALUES (1)")


def test_feeds_positions_and_logs_survive_an_update(db):
    db.sql(ORDERS)
    plain = db.create_slot()
    db.sql(MASKED_FEED)
    db.sql("SELECT wal2cdc.enable_log('orders')")
    db.sql("INSERT INTO orders VALUES (1, 'read before')")
    assert len(db.sql(PULL)) == len(plain.get()) == 1
    db.sql("CALL wal2cdc.refresh_logs()")
    db.sql("""SELECT wal2cdc.set_context('{"user": "u1"}'); INSERT INTO orders VALUES (2, 'left unread')""")
    db.sql("CALL wal2cdc.backfill('nightly')")
    unread = plain.peek()

    upgrade(db)
    db.sql("INSERT INTO orders VALUES (3, 'written after')")
    db.sql("CALL wal2cdc.refresh_logs()")

    assert [(e["op"], e["after"]["id"], e["after"]["card"], e["source"].get("context")) for e in db.column(PULL)] == [
        ("c", 2, "***", {"user": "u1"}),
        ("r", 1, "***", None),
        ("r", 2, "***", None),
        ("c", 3, "***", None),
    ]
    assert db.sql("SELECT after ->> 'card', context FROM orders_cdc_log ORDER BY commit_lsn") == [
        ("read before", None),
        ("left unread", {"user": "u1"}),
        ("written after", None),
    ]
    assert position(unread[0]) in map(position, plain.get())


@pytest.mark.parametrize("logged", [[], ["orders"], ["orders", "visits"]], ids=["no log", "a log", "partitions"])
def test_an_updated_extension_is_defined_as_a_new_one(db, logged):
    def set_up(database):
        database.sql(f"{ORDERS}; {PARTITIONED}")
        for table in logged:
            enable(database, table)

    set_up(db)
    upgrade(db)
    with db.cluster.create_database() as new:
        set_up(new)
        assert definitions(db) == definitions(new)


def test_slots_feeds_and_the_worker_go_on_before_the_update(db):
    db.sql(f"{ORDERS}; {PARTITIONED}")
    plain = db.create_slot()
    db.sql(MASKED_FEED)
    enable(db, "orders")
    enable(db, "visits")
    db.sql("INSERT INTO orders VALUES (1, 'unread')")

    install_this_checkout(db, PRELOAD)
    db.sql("INSERT INTO orders VALUES (2, 'new library')")
    assert [event["after"]["card"] for event in plain.get()] == ["unread", "new library"]
    with db.cluster.database(db.name) as client, Slot(client, "nightly").stream() as stream:
        assert [event["after"]["card"] for event in stream.events(2)] == ["***", "***"]
    Slot(db, "nightly").wait_until_free()
    assert [event["after"] for event in db.column(PULL)] == [{"id": 1, "card": "***"}, {"id": 2, "card": "***"}]
    assert [event["after"]["id"] for event in db.column("SELECT data FROM wal2cdc.snapshot()")] == [1, 2]
    assert (
        db.sql("SELECT * FROM wal2cdc.check('nightly') WHERE severity = 'error' AND strpos(fix, %s) = 0", UPDATE) == []
    )
    db.sql("CREATE TABLE visits_2 PARTITION OF visits FOR VALUES IN (2); ALTER TABLE orders ADD note text")
    db.sql("INSERT INTO visits VALUES (2, 'home'); DELETE FROM visits")
    wait_until(lambda: count(db, "orders_cdc_log") == count(db, "visits_cdc_log") == 2, "the worker to fill the logs")
    assert entries(db, "before", "visits_cdc_log") == [(None,), ({"id": 2, "page": "home"},)]

    db.sql(UPDATE)
    db.sql("INSERT INTO orders VALUES (3, 'updated')")
    wait_until(lambda: count(db, "orders_cdc_log") >= 3, "the same worker to go on")
    assert entries(db, "after ->> 'card'", "orders_cdc_log") == [("unread",), ("new library",), ("updated",)]
    assert [event["source"]["table"] for event in db.column(PULL)] == ["visits", "visits", "orders"]


def test_before_the_update_each_call_works_or_asks_for_it(db):
    prepare_for_every_call(db)
    routines = db.column(PUBLIC_ROUTINES)
    install_this_checkout(db)

    assert set(routines) <= set(CALLS) | CALLED_ELSEWHERE
    views = {view: (f"SELECT * FROM wal2cdc.{view}", None) for view in db.column(PUBLIC_VIEWS)}
    for name, (call, proof) in ({name: CALLS[name] for name in CALLS if name in routines} | views).items():
        try:
            db.sql(call)
        except psycopg2.Error as error:
            assert name not in FEED_ROUTINES and UPDATE in str(error), f"{call}: {error}"
        else:
            assert proof is None or db.value(proof), call

    db.sql(UPDATE)
    refresh(db)
    assert count(db, "orders_cdc_log") == count(db, "retired_cdc_log") == 1


def test_grants_survive_an_update(db):
    prepare_for_every_call(db)
    routines, views = db.column(PUBLIC_ROUTINES), db.column(PUBLIC_VIEWS)
    db.sql("CREATE ROLE operator LOGIN; CREATE ROLE delegate; GRANT ALL ON SCHEMA public TO operator")
    for table in ["orders", "retired", "unlogged", "orders_cdc_log", "retired_cdc_log"]:
        db.sql(f"ALTER TABLE {table} OWNER TO operator")
    db.sql("GRANT EXECUTE ON ALL ROUTINES IN SCHEMA wal2cdc TO operator")
    for routine in routines:
        db.sql(f"GRANT EXECUTE ON ROUTINE wal2cdc.{routine} TO delegate WITH GRANT OPTION")
    for view in views:
        db.sql(f"GRANT SELECT ON wal2cdc.{view} TO operator")

    upgrade(db)
    operator = db.connect("operator")
    for name, (call, proof) in CALLS.items():
        if name in routines:
            operator.sql(call)
            assert proof is None or db.value(proof), call
    for view in views:
        operator.sql(f"SELECT * FROM wal2cdc.{view}")
    delegated = f"{PUBLIC_ROUTINES} AND has_function_privilege('delegate', oid, 'EXECUTE WITH GRANT OPTION')"
    assert sorted(db.column(delegated)) == sorted(routines)

    # A grant or revoke in an upgrade script makes an object's privileges its initial ones, which pg_dump leaves out.
    with db.cluster.create_database(extension=False) as copy:
        copy.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=on", stdin=db.run("pg_dump", "--schema-only").stdout)
        assert sorted(copy.column(delegated)) == sorted(routines)


def test_new_partitions_of_a_logged_table_still_get_their_identity(db):
    db.sql(PARTITIONED)
    enable(db, "visits")

    upgrade(db)
    db.sql("CREATE TABLE visits_2 PARTITION OF visits FOR VALUES IN (2); CREATE TABLE visits_3 (LIKE visits)")
    db.sql("ALTER TABLE visits ATTACH PARTITION visits_3 FOR VALUES IN (3)")
    db.sql("INSERT INTO visits SELECT generate_series(1, 3), 'home'; DELETE FROM visits")
    refresh(db)
    assert entries(db, "before", "visits_cdc_log")[3:] == [({"id": id, "page": "home"},) for id in (1, 2, 3)]


def test_the_changes_that_wait_for_a_broken_log_survive(db):
    db.sql(ORDERS)
    enable(db, "orders")
    db.sql("ALTER TABLE orders_cdc_log ADD CONSTRAINT broken CHECK (false)")
    db.sql("""SELECT wal2cdc.set_context('{"user": "u1"}'); INSERT INTO orders VALUES (1, 'waits')""")
    db.sql("UPDATE orders SET id = 2")
    refresh(db)

    upgrade(db)
    db.sql("DELETE FROM orders")
    refresh(db)
    assert count(db, "orders_cdc_log") == 0
    assert db.sql("SELECT 1 FROM wal2cdc.check() WHERE problem LIKE '%broken%'")
    db.sql("ALTER TABLE orders_cdc_log DROP CONSTRAINT broken")
    refresh(db)
    first, second = ({"id": id, "card": "waits"} for id in (1, 2))
    assert entries(db, "op, old_key, before, after, context", "orders_cdc_log") == [
        ("c", None, None, first, {"user": "u1"}),
        ("u", {"id": 1}, first, second, None),
        ("d", None, second, None, None),
    ]


@pytest.mark.parametrize("archive", ["plain", "custom"])
def test_an_earlier_dump_restores(db, tmp_path, archive):
    db.sql(f"{ORDERS}; {PARTITIONED}")
    db.sql(MASKED_FEED)
    enable(db, "orders", ttl="7 years")
    enable(db, "visits")
    db.sql("INSERT INTO orders VALUES (1, '4111')")
    refresh(db)
    db.sql("CREATE ROLE loader")
    for routine in (routines := set(db.column(PUBLIC_ROUTINES)) - GAINED_ARGUMENTS):
        db.sql(f"GRANT EXECUTE ON ROUTINE wal2cdc.{routine} TO loader")
    db.run("pg_dump", "--no-sync", "--format", archive, "--file", tmp_path / "dump")
    db.drop()

    install_this_checkout(db)
    with db.cluster.create_database(extension=False) as copy:
        if archive == "plain":
            copy.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=on", "--file", tmp_path / "dump")
        else:
            copy.run("pg_restore", "--exit-on-error", "--jobs=2", "--dbname", copy.name, tmp_path / "dump")
        copy.sql("CALL wal2cdc.backfill('nightly')")
        copy.sql("SELECT wal2cdc.restart_logs()")
        copy.sql("INSERT INTO orders VALUES (2, '5500')")
        assert [(event["op"], event["after"]["card"]) for event in copy.column(PULL)] == [("r", "***"), ("c", "***")]
        copy.sql("CREATE TABLE visits_2 PARTITION OF visits FOR VALUES IN (2)")
        copy.sql("INSERT INTO visits VALUES (2, 'home'); DELETE FROM visits")
        refresh(copy)
        assert entries(copy, "after ->> 'card'", "orders_cdc_log") == [("4111",), ("5500",)]
        assert entries(copy, "before", "visits_cdc_log") == [(None,), ({"id": 2, "page": "home"},)]
        assert copy.value("SELECT ttl = '7 years' FROM wal2cdc.logs WHERE table_name = 'orders'::regclass")
        granted = copy.column(f"{PUBLIC_ROUTINES} AND has_function_privilege('loader', oid, 'EXECUTE')")
        assert routines <= set(granted)


def test_an_earlier_dump_loses_no_more_than_its_grants_on_routines_that_gained_arguments(db, tmp_path):
    db.sql(f"{ORDERS}; CREATE ROLE loader")
    db.sql(MASKED_FEED)
    for routine in (routines := set(db.column(PUBLIC_ROUTINES))):
        db.sql(f"GRANT EXECUTE ON ROUTINE wal2cdc.{routine} TO loader")
    db.run("pg_dump", "--no-sync", "--file", tmp_path / "dump")
    db.drop()

    install_this_checkout(db)
    with db.cluster.create_database(extension=False) as copy:
        copy.run("psql", "--no-psqlrc", "--file", tmp_path / "dump")
        granted = f"{PUBLIC_ROUTINES} AND has_function_privilege('loader', oid, 'EXECUTE')"
        assert routines - set(copy.column(granted)) <= GAINED_ARGUMENTS
        assert copy.column("SELECT name FROM wal2cdc.feeds") == ["nightly"]
        copy.sql("GRANT EXECUTE ON ROUTINE wal2cdc.backfill, wal2cdc.enable_log TO loader")
        assert routines <= set(copy.column(granted))


def test_an_earlier_log_can_be_followed_erased_from_and_given_exclusions(db):
    db.sql(f"{ORDERS}; CREATE TABLE orders_1 (PRIMARY KEY (id)) INHERITS (orders)")
    enable(db, "orders", ttl="7 years")
    db.sql("INSERT INTO orders VALUES (1, '4111')")
    earlier = db.value("SELECT clock_timestamp()")
    db.sql("ALTER TABLE orders ADD note text")
    refresh(db)
    db.sql("UPDATE orders SET id = 2")

    upgrade(db)
    assert db.value("""SELECT wal2cdc.row_at('orders', '{"id": 1}', %s)""", earlier) == {"id": 1, "card": "4111"}
    assert db.value("""SELECT wal2cdc.erase('orders', '{"id": 2}', '{card}')""") == 2
    enable(db, "orders", exclude_columns=["card"])
    db.sql("INSERT INTO orders_1 VALUES (3, '5500')")
    refresh(db)
    assert entries(db, "after -> 'card'", "orders_cdc_log") == [("__wal2cdc_erased_value",)] * 2 + [(None,)]
    assert db.value("SELECT ttl = '7 years' FROM wal2cdc.logs")


def test_a_feeds_masks_follow_renames_after_an_update(db):
    db.sql(ORDERS)
    db.sql(MASKED_FEED)
    upgrade(db)
    db.sql("ALTER TABLE orders RENAME card TO pan; INSERT INTO orders VALUES (1, '4111')")
    assert [event["after"] for event in db.column(PULL)] == [{"id": 1, "pan": "***"}]
    assert "EVENT TRIGGER" not in db.run("pg_dump").stdout
