"""The PostgreSQL sink stays right through changes that the stream does not show."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from interop.relay.both_ways import behind

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)"
PAIR = f"{TABLE}; CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t"
TRANSFER = "ALTER TABLE t ALTER n TYPE int USING n + 1; UPDATE u SET n = n - 1"
TOTAL = "SELECT (SELECT sum(n) FROM t) + (SELECT sum(n) FROM u)"


@pytest.mark.parametrize(
    ("away", "name", "back"),
    [
        ("ALTER PUBLICATION mine SET (publish = 'insert')", "t", "ALTER PUBLICATION mine SET (publish = 'delete')"),
        (
            "ALTER PUBLICATION mine DROP TABLES IN SCHEMA public",
            "t",
            "ALTER PUBLICATION mine ADD TABLES IN SCHEMA public",
        ),
        ("CREATE SCHEMA s; ALTER TABLE t SET SCHEMA s", "s.t", "ALTER TABLE s.t SET SCHEMA public"),
    ],
    ids=["operations", "schema", "table"],
)
def test_changes_that_a_publication_left_out_for_a_time_are_repaired(db, new_copy_relay, plugin, away, name, back):
    if db.cluster.major < 15:
        pytest.skip("publications have schemas from PostgreSQL 15 on")
    db.sql(f"{TABLE}; CREATE PUBLICATION mine FOR TABLES IN SCHEMA public")
    relay = new_copy_relay(plugin, {"publication.name": "mine"}).loaded()
    with relay.stopped():
        for statement in (away, f"DELETE FROM {name} WHERE id = 1", back):
            db.sql(statement)
    relay.becomes_equal("t")


def test_no_reader_sees_a_transaction_without_its_rewrite(db, copy, new_copy_relay, plugin):
    db.sql(PAIR)
    relay, totals = new_copy_relay(plugin, {"sink.commit.interval.ms": 1}).loaded(), set()
    for done in range(1, 16):
        db.sql("UPDATE u SET n = n")
        relay.catch_up()
        db.sql(TRANSFER)
        while copy.value("SELECT min(n) FROM t") < done:
            totals.add(copy.value(TOTAL))
            assert relay.process.poll() is None, relay.log()
    assert totals <= {0} and copy.value(TOTAL) == 0


def test_a_migration_that_waits_for_a_standby_is_not_shown_in_part(new_cluster, copy, new_copy_relay, plugin):
    cluster = new_cluster({"synchronous_standby_names": "away", "synchronous_commit": "local"})
    with cluster.create_database() as db, db.connect() as writer, ThreadPoolExecutor() as threads:
        db.sql(PAIR)
        relay, pid = new_copy_relay(plugin, source=db).loaded(), writer.pid
        db.sql("UPDATE u SET n = n")
        relay.catch_up()
        threads.submit(writer.sql, f"SET synchronous_commit = on; {TRANSFER}")
        try:
            relay.until(lambda: "is not visible yet" in relay.log(), "the copy to wait")
            assert copy.value(TOTAL) == 0
        finally:
            db.sql("SELECT pg_cancel_backend(%s)", pid)
        relay.assert_equal("t", "u")


@pytest.mark.parametrize("ddl", ["safe", "none"])
@pytest.mark.parametrize(
    "actions",
    [
        ["DROP ATTRIBUTE x, ADD ATTRIBUTE z int"],
        ["ADD ATTRIBUTE z int"],
        ["RENAME ATTRIBUTE x TO z", "RENAME ATTRIBUTE y TO x", "RENAME ATTRIBUTE z TO y"],
    ],
    ids=["replaced", "added", "exchanged"],
)
def test_a_composites_fields_keep_their_names(db, copy, new_copy_relay, ddl, actions):
    db.sql(
        "CREATE TYPE c AS (x int, y int); CREATE TABLE t (id int PRIMARY KEY, k c); INSERT INTO t VALUES (1, '(1,2)')"
    )
    relay = new_copy_relay().loaded()
    with relay.stopped():
        relay.settings["sink.postgres.ddl"] = ddl
        db.sql(";".join(f"ALTER TYPE c {action}" for action in actions))
    if ddl == "none":
        assert relay.wait() == 1
        copy.sql(json.loads(relay.log().splitlines()[-1])["hint"].split("again: ")[1])
        relay.start()
    relay.assert_equal("t")
    assert copy.sql("SELECT to_jsonb(k) FROM t") == db.sql("SELECT to_jsonb(k) FROM t")


def test_a_generated_column_that_depends_on_the_locale(new_cluster, new_copy_relay, plugin):
    cluster = new_cluster()
    db = cluster.create_database(clauses="ENCODING 'UTF8' LOCALE 'C.UTF-8'")
    copy = cluster.create_database(extension=False, clauses="ENCODING 'UTF8' LOCALE 'C'")
    db.sql("CREATE TABLE t (id text PRIMARY KEY, secret text, loud text GENERATED ALWAYS AS (upper(id)) STORED)")
    db.sql("INSERT INTO t VALUES ('ä')")
    relay = new_copy_relay(plugin, {"column.mask.with.3.chars": "public.t.secret"}, source=db, target=copy).loaded()
    db.sql("INSERT INTO t VALUES ('ö')")
    relay.catch_up()
    done = relay.command("verify")
    if plugin == "wal2cdc":
        assert (done.returncode, sorted(copy.column("SELECT loud FROM t"))) == (0, ["Ä", "Ö"])
    else:
        assert done.returncode == 3 and 'generated column "loud" has other values' in done.stdout
        assert "under another locale than the source" in relay.log()


def test_the_plugin_fills_such_a_column_also_in_a_table_that_is_not_loaded(new_db, new_copy_relay):
    db = new_db(clauses="ENCODING 'UTF8' LOCALE 'C.UTF-8'")
    copy = new_db(extension=False, clauses="ENCODING 'UTF8' LOCALE 'C'")
    db.sql("CREATE TABLE t (id text PRIMARY KEY, loud text GENERATED ALWAYS AS (upper(id)) STORED)")
    relay = new_copy_relay(settings={"snapshot.mode": "no_data"}, source=db, target=copy).start()
    relay.catch_up()
    db.sql("INSERT INTO t VALUES ('ö')")
    relay.assert_equal("t")


SWAP = "CREATE TABLE new (LIKE t INCLUDING ALL); INSERT INTO new TABLE t; DROP TABLE t; ALTER TABLE new RENAME TO t"
MOVE = "UPDATE t SET n = n + 1; UPDATE u SET n = n - 1"


def test_a_table_is_not_replaced_before_its_successor_is_published(db, copy, new_copy_relay):
    db.sql(PAIR)
    relay = new_copy_relay("pgoutput").loaded()
    with db.connect() as vacuum:
        with behind(relay):
            db.sql(f"{SWAP}; CREATE TABLE v (id int PRIMARY KEY)")
            vacuum.sql("BEGIN; LOCK t, v IN SHARE UPDATE EXCLUSIVE MODE")
        relay.until(lambda: "table public.t is not published yet" in relay.log(), "the copy to wait")
        db.sql(MOVE)
        relay.until(lambda: relay.log().count("is not published yet") > 1, "the copy to try again")
        assert (copy.value(TOTAL), copy.value("SELECT to_regclass('v')")) == (0, None)
    relay.becomes_equal("t", "u", "v")


def test_a_swap_that_overtakes_the_load_of_the_last_shows_no_part_of_a_transaction(db, copy, new_copy_relay):
    db.sql(PAIR)
    relay, totals = new_copy_relay().loaded(), set()
    is_waiting = "SELECT bool_or(NOT granted) FROM pg_locks"
    for done in range(1, 6):
        with db.connect() as migration:
            with behind(relay):
                db.sql(f"{SWAP}; {MOVE}")
                migration.sql(f"BEGIN; {SWAP}")
            relay.until(lambda: db.value(is_waiting) or None, "the listing to wait")
            migration.sql("COMMIT")
        while copy.value("SELECT min(n) FROM t") < done:
            totals.add(copy.value(TOTAL))
            assert relay.process.poll() is None, relay.log()
    assert totals <= {0} and "the copy keeps table" not in relay.log()


@pytest.mark.parametrize("rule", ["column.mask.with.3.chars", "column.exclude.list"])
@pytest.mark.parametrize(
    ("parts", "parting"),
    [
        ("PARTITION BY LIST (id); CREATE TABLE part PARTITION OF t DEFAULT", "ALTER TABLE t DETACH PARTITION part"),
        ("; CREATE TABLE part (PRIMARY KEY (id)) INHERITS (t)", "ALTER TABLE part NO INHERIT t"),
    ],
    ids=["partition", "child"],
)
def test_a_table_that_leaves_its_parents_rule_stops_the_relay(db, copy, new_copy_relay, rule, parts, parting):
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, ssn text) {parts}; INSERT INTO part VALUES (1, 's3cr3t')")
    relay = new_copy_relay(settings={rule: "public.t.ssn"}).loaded()
    db.sql(f"{parting}; INSERT INTO part VALUES (2, 's3cr3t')")
    assert relay.wait() == 1 and "Put the new name in its rule" in relay.log()
    relay.settings[rule] += ",public.part.ssn"
    relay.start().catch_up()
    assert sorted(copy.column("SELECT id FROM part")) == [1, 2]
    assert "s3cr3t" not in copy.run("pg_dump").stdout


def test_a_gap_right_after_a_syncs_snapshot_is_not_closed_by_that_sync(db, new_copy_relay):
    db.sql(f"{PAIR}; CREATE TYPE mood AS ENUM ('sad')")
    relay = new_copy_relay("pgoutput", {"table.exclude.list": ".*_old"}).loaded()
    relay.catch_up()
    # Only a sync reads this catalog, and does so once it has its snapshot.
    is_waiting = "SELECT bool_or(NOT granted) FROM pg_locks WHERE relation = 'pg_constraint'::regclass"
    with db.connect() as locker:
        locker.sql("BEGIN; LOCK pg_constraint")
        db.sql("ALTER TYPE mood ADD VALUE 'glad'")
        relay.until(lambda: db.value(is_waiting) or None, "the sync to wait")
        with behind(relay):
            locker.sql("COMMIT")
            db.sql("ALTER TABLE t RENAME TO t_old; DELETE FROM t_old WHERE id = 1; ALTER TABLE t_old RENAME TO t")
    relay.becomes_equal("t")
