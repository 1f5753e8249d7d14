"""The PostgreSQL sink follows migrations, live and from a backlog."""

import contextlib
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from feeds.support import create_feed
from interop.relay.copies import COLUMNS
from migrations import generator
from migrations.generator import BY_KIND, RULES, UNCAPTURED, Migrator
from migrations.source import SECRET, TABLES, visible_rows, writers

SHOP = """
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE t (id int PRIMARY KEY, a varchar(5) NOT NULL, b int, mood mood);
    INSERT INTO t SELECT g, 'a', g, 'sad' FROM generate_series(1, 5) g;
    CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10); INSERT INTO p VALUES (1)"""
WITHOUT_A_LOOK_AT_THE_ROWS = [
    "ALTER TABLE t ADD c text DEFAULT 'it''s'",
    "INSERT INTO t VALUES (6, 'b', 6, 'glad', NULL)",
    "ALTER TABLE t ALTER c SET DEFAULT 'other'; ALTER TABLE t ADD d int[] NOT NULL DEFAULT '{1}'",
    "ALTER TABLE t RENAME b TO e; ALTER TABLE t ALTER a TYPE text; UPDATE t SET a = 'much longer' WHERE id = 1",
    "ALTER TYPE mood ADD VALUE 'calm' BEFORE 'glad'",
    "ALTER TABLE t ALTER a DROP NOT NULL; UPDATE t SET mood = 'calm', a = NULL WHERE id = 2",
    "CREATE TYPE size AS ENUM ('s'); ALTER TABLE t ADD size size; UPDATE t SET size = 's' WHERE id = 3",
    "CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20)",
    "INSERT INTO p VALUES (11)",
]
WITHOUT_EVENTS = [
    "ALTER TABLE t ALTER b TYPE int USING b * 2",
    "ALTER TABLE t ALTER a TYPE int USING length(a)",
    "ALTER TABLE t ADD c float DEFAULT random()",
    "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
    """ALTER TYPE mood RENAME TO gone; CREATE TYPE mood AS ENUM ('on');
       ALTER TABLE t ALTER mood TYPE mood USING 'on'; DROP TYPE gone""",
    "ALTER TABLE t DROP b; ALTER TABLE t ADD b int",
    "CREATE TABLE p2 (LIKE p); INSERT INTO p2 VALUES (11); ALTER TABLE p ATTACH PARTITION p2 DEFAULT",
    "DROP TABLE p1",
    "DROP TABLE p2",
]


@pytest.mark.parametrize("is_backlog", [False, True], ids=["live", "backlog"])
@pytest.mark.parametrize("steps", [WITHOUT_A_LOOK_AT_THE_ROWS, WITHOUT_EVENTS], ids=["cheap", "rewriting"])
def test_migrations_are_followed(db, copy, new_copy_relay, plugin, steps, is_backlog):
    db.sql(SHOP)
    relay = new_copy_relay(plugin).loaded()
    with relay.stopped() if is_backlog else contextlib.nullcontext():
        for step in steps:
            db.sql(step)
            if not is_backlog:
                relay.becomes_equal("t", "p")
    relay.assert_equal("t", "p")
    assert (relay.repairs() == 0) == (steps is WITHOUT_A_LOOK_AT_THE_ROWS), relay.log()
    defaults = "SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = 't'::regclass ORDER BY adnum"
    for query in (defaults, "SELECT enum_range(NULL::mood)::text"):
        assert copy.sql(query) == db.sql(query)


def test_new_renamed_and_swapped_tables(db, copy, new_copy_relay, plugin):
    db.sql(SHOP)
    relay = new_copy_relay(plugin, {"table.exclude.list": ".*_shadow"}).loaded()
    copy.sql("CREATE VIEW report AS SELECT id FROM t")
    db.sql("CREATE TABLE t_shadow (LIKE t INCLUDING ALL); INSERT INTO t_shadow SELECT * FROM t WHERE id > 3")
    db.sql("DROP TABLE t; ALTER TABLE t_shadow RENAME TO t")
    relay.becomes_equal("t")
    assert copy.column("TABLE report ORDER BY 1") == [4, 5]
    db.sql("CREATE SCHEMA other; CREATE TABLE other.u (id int PRIMARY KEY); INSERT INTO other.u VALUES (1)")
    relay.becomes_equal("other.u")
    db.sql("""ALTER TABLE other.u SET SCHEMA public; ALTER TABLE t RENAME TO x; ALTER TABLE u RENAME TO t;
              ALTER TABLE x RENAME TO u; INSERT INTO t VALUES (2)""")
    relay.becomes_equal("t", "u")
    assert copy.value("SELECT to_regclass('other.u')") is None


def test_a_table_that_returns_to_the_users_publication_is_repaired(db, new_copy_relay, plugin):
    db.sql(f"{SHOP}; CREATE PUBLICATION mine FOR TABLE t, p")
    relay = new_copy_relay(plugin, {"publication.name": "mine", "publication.autocreate.mode": "disabled"}).loaded()
    with relay.stopped():
        db.sql("ALTER PUBLICATION mine DROP TABLE t")
        db.sql("DELETE FROM t WHERE id = 1")
        db.sql("ALTER PUBLICATION mine ADD TABLE t")
    relay.becomes_equal("t")
    assert "backfill" not in relay.log()


def test_a_copy_that_the_user_has_partitioned_gets_the_sources_partitions(db, copy, new_copy_relay, plugin):
    db.sql(SHOP)
    copy.sql(SHOP)
    relay = new_copy_relay(plugin).loaded()
    db.sql("CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (11)")
    relay.becomes_equal("p", "p2")
    db.sql("ALTER TABLE p DETACH PARTITION p1")
    relay.becomes_equal("p", "p1")


@pytest.mark.parametrize("ddl", ["safe", "all"])
def test_only_all_drops(db, copy, new_copy_relay, ddl):
    db.sql(SHOP)
    relay = new_copy_relay(settings={"sink.postgres.ddl": ddl}).loaded()
    db.sql("ALTER TABLE t DROP a; INSERT INTO t VALUES (9); DROP TABLE p")
    relay.assert_equal("t")
    kept = copy.value("SELECT to_regclass('p')") is not None, "a" in dict(copy.sql(COLUMNS, "t"))
    assert kept == (ddl == "safe",) * 2


def test_under_none_each_stop_gives_the_statements_to_run(db, copy, new_copy_relay, plugin):
    db.sql(SHOP)
    relay = new_copy_relay(plugin, {"sink.postgres.ddl": "none", "table.include.list": "public.t"})

    def obey(expected):
        assert relay.wait() == 1
        script = json.loads(relay.log().splitlines()[-1])["hint"].split("again: ")[1]
        assert expected in script
        copy.sql(script)
        relay.start()

    relay.start()
    obey("CREATE TYPE")
    obey("CREATE TABLE")
    relay.assert_equal("t")
    db.sql("ALTER TABLE t ADD c int DEFAULT 1; ALTER TABLE t RENAME b TO e; UPDATE t SET e = 0 WHERE id = 1")
    obey('RENAME "b" TO "e"')
    relay.assert_equal("t")


def test_a_hidden_column_that_is_renamed_out_of_its_rule_stops_the_relay(db, copy, new_copy_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, ssn text); INSERT INTO t VALUES (1, 'secret')")
    relay = new_copy_relay(settings={"column.mask.with.3.chars": "public.t.ssn"}).loaded()
    db.sql("ALTER TABLE t RENAME ssn TO tax_id; INSERT INTO t VALUES (2, 'secret')")
    assert relay.wait() == 1 and "public.t.tax_id, which no rule hides" in relay.log()
    assert copy.sql("TABLE t") == [(1, "***")]
    relay.settings["column.mask.with.3.chars"] = "public.t.(ssn|tax_id)"
    relay.start().catch_up()
    assert copy.column("SELECT tax_id FROM t") == ["***"] * 2


def test_a_replacement_that_shows_a_hidden_column_stops_the_relay(db, copy, new_copy_relay, plugin):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, ssn text); INSERT INTO t VALUES (1, 'secret')")
    relay = new_copy_relay(plugin, {"column.mask.with.3.chars": "public.t.ssn"}).loaded()
    db.sql("CREATE TABLE u AS SELECT id, ssn AS tax_id FROM t; DROP TABLE t; ALTER TABLE u RENAME TO t")
    assert relay.wait() == 1 and "public.t.tax_id, which no rule hides" in relay.log()
    assert copy.sql("TABLE t") == [(1, "***")]


UNSEEN = {
    "exchanged": ["ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b"],
    "exchanged and restored": [
        "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; UPDATE t SET x = 7",
        "ALTER TABLE t RENAME a TO b; ALTER TABLE t RENAME x TO a",
    ],
    "added again": ["ALTER TABLE t ADD c int; UPDATE t SET c = 3", "ALTER TABLE t DROP c, ADD c int"],
    "set aside": ["ALTER TABLE t RENAME TO t_old", "DELETE FROM t_old", "ALTER TABLE t_old RENAME TO t"],
}


@pytest.mark.parametrize("case", UNSEEN)
def test_names_that_have_changed_since_a_row_was_written_do_not_mislead(db, new_copy_relay, plugin, case):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a int, b int)")
    relay = new_copy_relay(plugin, {"table.exclude.list": UNCAPTURED}).loaded()
    with relay.stopped():
        for step in ["INSERT INTO t VALUES (1, 1, 2)", *UNSEEN[case]]:
            db.sql(step)
    relay.assert_equal("t")


AWKWARD = {
    "written while detached": [
        """ALTER TABLE p DETACH PARTITION p1; UPDATE p1 SET id = 2;
           ALTER TABLE p ATTACH PARTITION p1 FOR VALUES FROM (0) TO (10)"""
    ],
    "attached for a while": [
        "ALTER TABLE p ATTACH PARTITION u FOR VALUES FROM (10) TO (20)",
        "INSERT INTO p VALUES (11)",
        "ALTER TABLE p DETACH PARTITION u",
    ],
    "truncated when new": ["CREATE TABLE p2 PARTITION OF p DEFAULT; INSERT INTO p VALUES (11); TRUNCATE p2"],
    "root set aside": [
        "CREATE TABLE p2 PARTITION OF p DEFAULT",
        "ALTER TABLE p RENAME TO p_old; INSERT INTO p_old VALUES (11); ALTER TABLE p_old RENAME TO p",
        "INSERT INTO p VALUES (2)",
    ],
    "enum to table": ["ALTER TABLE t ALTER mood TYPE text; DROP TYPE mood; CREATE TABLE mood (id int PRIMARY KEY)"],
    "key moved, and its column null": [
        """ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (b); ALTER TABLE t ALTER id DROP NOT NULL;
           INSERT INTO t VALUES (NULL, 'x', 100); UPDATE t SET id = NULL WHERE b < 3"""
    ],
    "key swapped for a wider one": [
        "ALTER TABLE t ADD wide bigint; UPDATE t SET wide = id",
        """ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (wide); ALTER TABLE t RENAME id TO narrow;
           ALTER TABLE t RENAME wide TO id; ALTER TABLE t ALTER narrow DROP NOT NULL""",
        "INSERT INTO t (id, a) VALUES (5000000000, 'x'); DELETE FROM t WHERE id = 1",
    ],
    "generated no more": ["ALTER TABLE u2 ALTER twice DROP EXPRESSION; ALTER TABLE u2 ALTER n TYPE bigint"],
}


@pytest.mark.parametrize("case", AWKWARD)
def test_a_backlog_of_awkward_migrations(db, new_copy_relay, plugin, case):
    db.sql(f"""{SHOP}; CREATE TABLE u (id int PRIMARY KEY);
               CREATE TABLE u2 (n int, twice int GENERATED ALWAYS AS (n * 2) STORED); INSERT INTO u2 VALUES (1)""")
    relay = new_copy_relay(plugin, {"table.exclude.list": UNCAPTURED}).loaded()
    with relay.stopped():
        for step in AWKWARD[case]:
            db.sql(step)
    relay.assert_equal("t", "p", "u", "u2")
    key = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'p'"
    relay.until(lambda: relay.copy.sql(key) == db.sql(key), "the source's key")


def test_readers_get_in_while_a_repair_waits_for_the_source(db, copy, new_copy_relay, plugin):
    db.sql(SHOP)
    relay, holder = new_copy_relay(plugin).loaded(), db.connect()
    with relay.stopped():
        db.sql("ALTER TABLE t ALTER b TYPE bigint USING b * 2")
        holder.sql("BEGIN; LOCK t")
    relay.until(lambda: "another session has locked the source's table public.t" in relay.log(), "the wait")
    assert copy.value("SET statement_timeout = '60s'; SELECT max(b) FROM t") == 5
    holder.sql("ROLLBACK")
    relay.assert_equal("t")


@pytest.mark.parametrize("padding", [3_000, 25_000])
def test_a_backlog_shows_no_change_without_the_rewrite_before_it(db, copy, new_copy_relay, plugin, padding):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE padding (id int PRIMARY KEY, filler text)")
    db.sql("INSERT INTO t VALUES (1, 100), (2, 100)")
    relay = new_copy_relay(plugin).loaded()
    with db.cluster.database(db.name) as locker:
        with relay.stopped():
            db.sql("ALTER TABLE t ALTER n TYPE int USING n + 5; UPDATE t SET n = n - 10 WHERE id = 1")
            for first in range(0, padding, 1000):
                db.sql("INSERT INTO padding SELECT %s + g, repeat('x', 900) FROM generate_series(1, 1000) g", first)
            locker.sql("BEGIN; LOCK t")
        relay.until(lambda: "the copy waits" in relay.log(), "the repair to wait")
        assert copy.value("SELECT sum(n) FROM t") == 200
    relay.assert_equal("t", "padding")


@pytest.mark.parametrize(
    ("away", "name", "back"),
    [
        ("ALTER TABLE s.p RENAME TO p_old", "s.p_old", "ALTER TABLE s.p_old RENAME TO p"),
        ("ALTER SCHEMA s RENAME TO s_old", "s_old.p", "ALTER SCHEMA s_old RENAME TO s"),
    ],
)
def test_a_table_that_was_renamed_out_of_the_lists_and_back_is_followed(db, new_copy_relay, plugin, away, name, back):
    db.sql(f"CREATE SCHEMA s; SET LOCAL search_path = s; {SHOP}")
    relay = new_copy_relay(plugin, {"table.exclude.list": ".*_old.*"}).loaded()
    with relay.stopped():
        for statement in (away, f"DELETE FROM {name}", back, "INSERT INTO s.p VALUES (2)"):
            db.sql(statement)
    relay.assert_equal("s.p")
    db.sql("INSERT INTO s.p VALUES (3)")
    relay.assert_equal("s.p")


def test_a_view_in_the_way_stops_the_relay_until_it_is_dropped(db, copy, new_copy_relay):
    db.sql(SHOP)
    relay = new_copy_relay().loaded()
    copy.sql("CREATE VIEW report AS SELECT a FROM t")
    db.sql("ALTER TABLE t ALTER a TYPE text")
    assert relay.wait() == 1 and "Drop what depends on it" in relay.log()
    copy.sql("DROP VIEW report")
    relay.start().assert_equal("t")


FIRST, LAST = map(int, os.environ.get("MIGRATION_SEEDS", "0-3").split("-"))
SCOPES = {"all": {}, "filters": {"table.exclude.list": UNCAPTURED}, "publication": {"publication.name": "pub"}}


def differences(db, copy, scope):
    found = {}
    for _, schema, name, table in db.sql(TABLES):
        listing = "SELECT to_jsonb(p) FROM pg_publication_tables p WHERE (schemaname, tablename) = (%s, %s)"
        for entry in db.column(listing, schema, name) if scope == "publication" else [{}]:
            wanted = visible_rows(db, table, entry.get("attnames"), entry.get("rowfilter"))
            is_there = copy.value("SELECT to_regclass(%s)", table)
            copied = copy.column(f"SELECT to_jsonb(t) FROM {table} t") if is_there else [None]
            sorted_rows = [sorted(repr(sorted((row or {}).items())) for row in side) for side in (wanted, copied)]
            if sorted_rows[0] != sorted_rows[1]:
                found[table] = set(sorted_rows[0]) ^ set(sorted_rows[1])
    return found


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_a_copy_follows_random_migrations_and_kills(db, copy, new_copy_relay, installation, monkeypatch, plugin, seed):
    dice, scope = random.Random(seed), list(SCOPES)[seed % len(SCOPES)]
    migrator = Migrator(db.connect(), dice, scope, installation.major)
    settings = {"sink.postgres.ddl": "all", "publish.via.inheritance.root": True, **SCOPES[scope]}
    if plugin == "wal2cdc":
        create_feed(db, RULES, "cdc")
    else:
        # Under pgoutput a rule does not follow a renamed column or schema into the table that replaces its own.
        settings |= {"column.mask.with.3.chars": r".*\.ssn", "column.exclude.list": r".*\.password"}
        steps = [step for step in generator.ANY_TABLE if step != Migrator.rename_hidden_column]
        monkeypatch.setattr(generator, "ANY_TABLE", steps)
        # The relay's own publications keep a table from being made unlogged.
        monkeypatch.setitem(BY_KIND, "plain", [step for step in BY_KIND["plain"] if step != Migrator.load_unlogged])
    try:
        for kind in ("plain", "plain", "partitioned", "inherited"):
            migrator.create_table(kind)
        relay = new_copy_relay(plugin, settings).loaded()
        for _ in range(5):
            with writers(db, dice.randrange(10**9)):
                for _ in range(4):
                    migrator.step()
                    if dice.random() < 0.2:
                        relay.kill()
                        migrator.step()
                        relay.start()
            relay.catch_up()
            with contextlib.suppress(TimeoutError):
                relay.until(lambda: not differences(db, copy, scope), "the copy to be equal")
            assert differences(db, copy, scope) == {}, relay.log()
        assert SECRET not in copy.run("pg_dump").stdout
    finally:
        print(*migrator.log, sep=";\n")


def test_a_migration_that_is_delivered_before_it_is_visible_needs_no_repair(new_cluster, copy, new_copy_relay, plugin):
    cluster = new_cluster({"synchronous_standby_names": "away", "synchronous_commit": "local"})
    with cluster.create_database() as db, db.connect() as writer, ThreadPoolExecutor() as threads:
        db.sql(SHOP)
        relay, pid = new_copy_relay(plugin, source=db).loaded(), writer.pid
        threads.submit(writer.sql, "SET synchronous_commit = on; ALTER TABLE t ADD c int; UPDATE t SET c = 1")
        is_sent = """SELECT sent_lsn >= pg_current_wal_flush_lsn() FROM pg_stat_replication, pg_stat_activity a
                     WHERE a.pid = %s AND wait_event = 'SyncRep'"""
        try:
            relay.until(lambda: any(db.column(is_sent, pid)), "the migration to be sent")
            db.sql("SELECT pg_sleep(0.2)")
        finally:
            db.sql("SELECT pg_cancel_backend(%s)", pid)
        relay.assert_equal("t")
        assert relay.repairs() == 0, relay.log()
