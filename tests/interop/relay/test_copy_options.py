"""A copy follows a change of the options that decide what it holds."""

import json

import pytest

from feeds.support import create_feed

TABLES = """CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'secret');
            CREATE TABLE u (id int PRIMARY KEY, v text); INSERT INTO u VALUES (1, 'a')"""


def alteration(tables, **options):
    changes = {"table.include.list": ",".join(f"public.{table}" for table in tables)} | options
    return f"SELECT wal2cdc.alter_feed('cdc', '{json.dumps(changes)}')"


@pytest.fixture
def relay(db, new_copy_relay):
    role = f"{db.name}_feed_reader"
    db.sql(f"{TABLES}; CREATE ROLE {role} LOGIN REPLICATION; GRANT SELECT ON t, u TO {role}")
    create_feed(db, {"table.include.list": "public.t"}, "cdc")
    return new_copy_relay(settings={"database.user": role}).loaded()


def test_a_table_and_a_mask_that_a_feed_gains_reach_a_running_copy_unprompted(db, copy, relay):
    db.sql(alteration("tu"))
    relay.becomes_equal("t", "u")
    assert relay.repairs() == 0
    db.sql(alteration("tu", **{"column.mask.with.3.chars": "public.t.v"}))
    relay.until(lambda: copy.column("SELECT v FROM t") == ["***"], "the mask")
    assert relay.command("verify").returncode == 0


def test_a_table_that_a_feed_has_left_out_for_a_moment_is_repaired(db, relay):
    with relay.copy.connect() as holder:
        holder.sql("BEGIN; LOCK wal2cdc_relay.positions")
        db.sql(alteration("u"))
        db.sql("UPDATE t SET v = 'unseen'")
        db.sql(alteration("t"))
        holder.sql("ROLLBACK")
    relay.becomes_equal("t")


def test_a_table_that_the_file_has_left_out_for_a_run_is_repaired(db, new_copy_relay, plugin):
    db.sql(TABLES)
    relay = new_copy_relay(plugin).loaded()
    with relay.stopped():
        relay.settings["table.exclude.list"] = "public.t"
        db.sql("UPDATE t SET v = 'unseen'")
        for start in range(2, 40_000, 2_000):
            db.sql("INSERT INTO u SELECT %s + g, repeat('x', 200) FROM generate_series(0, 1999) g", start)
    relay.until(lambda: relay.copy.value("SELECT max(id) > 1 FROM u"), "a first commit")
    relay.kill()
    del relay.settings["table.exclude.list"]
    relay.start().becomes_equal("t", "u")
