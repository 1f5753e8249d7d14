"""A copy's migrations beside its readers, its owner's own DDL and another relay."""

import json
import re
from functools import partial

import pytest

from harness import wait_until
from interop.relay.copies import looping

PAIR = """CREATE TABLE a (id int PRIMARY KEY, v int); INSERT INTO a SELECT g, g FROM generate_series(1, 20000) g;
          CREATE TABLE b (id int PRIMARY KEY, v int); INSERT INTO b VALUES (1, 1)"""
OF_BOTH = {
    "retype": "ALTER TABLE a ALTER v TYPE bigint; ALTER TABLE b ALTER v TYPE bigint",
    "add": "ALTER TABLE a ADD c int; ALTER TABLE b ADD c int",
    "add and fill": "ALTER TABLE a ADD c int; UPDATE a SET c = 1; ALTER TABLE b ADD c int; UPDATE b SET c = 1",
}


def reading(copy, *joins):
    query = "SELECT count(*) FROM {} USING (id) WHERE id < 5".format
    return looping(*(partial(copy.connect().sql, query(join)) for join in joins), pause=0.01)


@pytest.mark.parametrize("migration", OF_BOTH)
def test_readers_of_two_tables_neither_fail_nor_keep_their_migration_out(db, copy, new_copy_relay, plugin, migration):
    db.sql(PAIR)
    relay = new_copy_relay(plugin).loaded()
    with reading(copy, "a JOIN b", "b JOIN a"):
        db.sql(OF_BOTH[migration])
        relay.catch_up()
        columns = "SELECT attname, atttypid FROM pg_attribute WHERE attrelid = 'b'::regclass ORDER BY 1"
        relay.until(lambda: copy.sql(columns) == db.sql(columns), "the migration")
    relay.assert_equal("a", "b")


def test_a_migration_does_not_wait_for_the_end_of_autovacuum(db, new_cluster, new_copy_relay):
    copy = new_cluster({"autovacuum": "on", "autovacuum_naptime": 1}).create_database(extension=False)
    db.sql(PAIR)
    relay = new_copy_relay(target=copy).loaded()
    copy.sql("ALTER TABLE a SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)")
    copy.sql("UPDATE a SET v = v")
    wait_until(lambda: copy.sql("SELECT FROM pg_stat_progress_vacuum WHERE relid = 'a'::regclass"), "autovacuum")
    db.sql("ALTER TABLE a ADD c int")
    relay.becomes_equal("a")
    assert "canceling autovacuum task" in copy.cluster.log()


@pytest.mark.parametrize("change", ["SELECT", "INSERT INTO b VALUES (2, 2, 2)"], ids=["alone", "with a row"])
def test_a_new_column_that_the_copy_has_already_gets_the_sources_values(db, copy, new_copy_relay, plugin, change):
    db.sql(PAIR)
    relay = new_copy_relay(plugin).loaded()
    copy.sql("ALTER TABLE a ADD own int; ALTER TABLE b ADD own int DEFAULT 0")
    db.sql(f"ALTER TABLE a ADD own int; ALTER TABLE b ADD own int; {change}")
    relay.becomes_equal("a", "b")
    assert relay.repairs() == 1, relay.log()


@pytest.mark.parametrize("key", ["int GENERATED ALWAYS AS IDENTITY", "serial"])
def test_a_key_with_a_sequence_is_retyped_and_keeps_it(db, copy, new_copy_relay, key):
    for side in (db, copy):
        side.sql(f"CREATE TABLE t (id {key} PRIMARY KEY)")
    relay = new_copy_relay().loaded()
    db.sql("ALTER TABLE t ALTER id TYPE bigint; INSERT INTO t DEFAULT VALUES")
    relay.assert_equal("t")
    assert copy.value(
        "SELECT attidentity <> '' OR atthasdef FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum = 1"
    )
    db.sql("ALTER TABLE t ALTER id DROP IDENTITY IF EXISTS, ALTER id DROP DEFAULT")
    db.sql("ALTER TABLE t ALTER id TYPE uuid USING gen_random_uuid()")
    relay.assert_equal("t")


def test_a_partitioned_copy_that_cannot_have_the_new_key_gets_an_index(db, copy, new_copy_relay):
    db.sql(PAIR)
    copy.sql(
        "CREATE TABLE b (id int PRIMARY KEY, v int) PARTITION BY RANGE (id); CREATE TABLE b0 PARTITION OF b DEFAULT"
    )
    relay = new_copy_relay().loaded()
    db.sql("ALTER TABLE b DROP CONSTRAINT b_pkey, ADD PRIMARY KEY (v); UPDATE b SET id = 2")
    relay.assert_equal("b")
    relay.until(
        lambda: copy.column("SELECT indexname FROM pg_indexes WHERE tablename = 'b'") == ["b_v_idx"], "the index"
    )


def test_two_relays_follow_a_type_that_their_tables_share(db, new_copy_relay):
    db.sql("CREATE TYPE state AS ENUM ('s0')")
    relays = {}
    for table in "ab":
        db.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, s state); INSERT INTO {table} VALUES (1, 's0')")
        relays[table] = new_copy_relay(settings={"slot.name": table, "table.include.list": f"public.{table}"}).loaded()
    for step in range(4):
        db.sql(f"ALTER TYPE state RENAME VALUE 's{step}' TO 's{step + 1}'; ALTER TYPE state ADD VALUE 'new{step}'")
        db.sql(f"INSERT INTO a VALUES (-{step}, 'new{step}'); INSERT INTO b VALUES (-{step}, 'new{step}')")
        for table, relay in relays.items():
            relay.becomes_equal(table)


UNDER_NONE = {
    "generated no more": "ALTER TABLE t ALTER total DROP EXPRESSION; UPDATE t SET total = 77",
    "generated anew": "ALTER TABLE t DROP total, ADD total int GENERATED ALWAYS AS (n * 3) STORED",
    "identity to text": "ALTER TABLE t ALTER id DROP IDENTITY; ALTER TABLE t ALTER id TYPE text USING 'key ' || id",
}


@pytest.mark.parametrize("case", UNDER_NONE)
def test_under_none_a_dumped_table_gets_statements_that_work(db, copy, new_copy_relay, plugin, case):
    for side in (db, copy):
        side.sql("""CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, n int,
                                    total int GENERATED ALWAYS AS (n * 2) STORED)""")
    db.sql("INSERT INTO t (n) VALUES (1)")
    relay = new_copy_relay(plugin, {"sink.postgres.ddl": "none"}).loaded()
    db.sql(UNDER_NONE[case])
    assert relay.wait() == 1
    copy.sql(re.search("ALTER TABLE .*;", json.loads(relay.log().splitlines()[-1])["hint"])[0])
    relay.start().becomes_equal("t")
