"""The publications that the relay makes and keeps for pgoutput, as a role that is no superuser."""

import json

import pytest

from harness import Slot
from harness.managed import ROLE

PAIR = ("wal2cdc_cdc", "wal2cdc_cdc_inserts")


@pytest.fixture
def db(managed_db):
    managed_db.sql("CREATE TABLE t (id int PRIMARY KEY, n int)")
    return managed_db


@pytest.fixture
def relay(db, new_relay):
    return new_relay(db, "file", {"database.user": ROLE})


def members(db, publication):
    return db.column("SELECT tablename FROM pg_publication_tables WHERE pubname = %s ORDER BY 1", publication)


def until_members(relay, publication, tables):
    relay.until(lambda: members(relay.db, publication) == tables, f"{publication} to have {tables}")


def events(relay):
    """Each as its table, operation and the row's id."""
    values = [record["value"] for record in relay.file_records() if record["value"]]
    return [(it["source"]["table"], it["op"], (it["after"] or it["before"])["id"]) for it in values]


def last_error(relay):
    return json.loads(relay.refusal().splitlines()[-1])


@pytest.mark.parametrize("mode", [None, "filtered", "all_tables"])
def test_publishing_never_fails_an_update(db, relay, mode):
    main, inserts = ("dbz_publication", "dbz_publication_inserts") if mode else PAIR
    relay.settings |= {"publication.autocreate.mode": mode} | (
        {"database.user": "postgres"} if mode == "all_tables" else {}
    )
    db.sql("""
        CREATE TABLE keyless (id int); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE log (id int) PARTITION BY LIST (id); CREATE TABLE log1 PARTITION OF log FOR VALUES IN (1);
        ALTER TABLE log REPLICA IDENTITY FULL; ALTER TABLE log1 REPLICA IDENTITY FULL""")
    relay.start().catch_up()
    db.sql(
        "CREATE TABLE later (id int); CREATE TABLE log2 PARTITION OF log DEFAULT; ALTER TABLE t DROP CONSTRAINT t_pkey"
    )
    db.sql("UPDATE later SET id = 1; DELETE FROM log2")
    until_members(relay, main, ["log1"])
    until_members(relay, inserts, ["deferred", "keyless", "later", "log", "t"])

    tables = ["keyless", "deferred", "later", "t", "log"]
    for table in tables:
        db.sql(f"INSERT INTO {table} VALUES (2); UPDATE {table} SET id = 3; DELETE FROM {table}")
    db.sql("INSERT INTO log VALUES (1); DELETE FROM log")
    relay.catch_up()
    assert events(relay) == [*((table, "c", 2) for table in tables), ("log", "c", 1), ("log", "d", 1)]
    assert "public.keyless: It has no replica identity" in relay.log()


def test_tables_join_and_leave_with_their_names_and_the_lists(db, relay):
    db.sql('CREATE TABLE "Old; ""one""" (id int PRIMARY KEY); CREATE TABLE other (id int PRIMARY KEY)')
    relay.settings["table.include.list"] = "public.t,public.old.*"
    relay.start().catch_up()
    assert members(db, PAIR[0]) == members(db, PAIR[1]) == ['Old; "one"', "t"]
    db.sql("ALTER TABLE t RENAME TO gone; ALTER TABLE other RENAME TO t")
    until_members(relay, PAIR[0], ['Old; "one"', "t"])
    relay.stop()

    relay.settings["table.include.list"] = "public.gone"
    relay.start().catch_up()
    assert members(db, PAIR[0]) == members(db, PAIR[1]) == ["gone"]


def test_rows_from_before_a_table_joined_are_loaded(db, relay):
    relay.start().catch_up()
    relay.stop()
    db.sql("CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (1)")
    # This row is written before the table joins and committed after, across a kill.
    with db.connect(ROLE) as writer:
        writer.sql("BEGIN; INSERT INTO new VALUES (2)")
        relay.start().catch_up()
        assert members(db, PAIR[0]) == ["new", "t"]
        relay.kill()
        relay.start().catch_up()
        writer.sql("COMMIT")
    relay.until(lambda: {("new", "r", 1), ("new", "r", 2)} <= set(events(relay)), "the new table's rows")


def test_a_locked_table_holds_up_neither_the_stream_nor_other_tables(db, relay):
    relay.settings["table.exclude.list"] = "public.[ab]"
    db.sql("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
    relay.start().catch_up()
    relay.stop()
    del relay.settings["table.exclude.list"]
    with db.connect(ROLE) as migration:
        migration.sql("BEGIN; LOCK TABLE a")
        db.sql("INSERT INTO t VALUES (1)")
        relay.start().catch_up()
        assert (events(relay), members(db, PAIR[0])) == ([("t", "c", 1)], ["b", "t"])
        migration.sql("ALTER TABLE b ADD n int; COMMIT")
    until_members(relay, PAIR[0], ["a", "b", "t"])


def test_a_role_without_the_right_is_given_the_statements(db, reading_role, relay):
    db.sql(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reading_role}; GRANT SELECT ON t TO {reading_role}")
    relay.settings["database.user"] = reading_role
    done, statements = relay.call("check"), last_error(relay)["hint"].split(": ", 1)[1]
    assert done.returncode == 1 and statements in done.stdout
    assert db.sql("SELECT 1 FROM pg_publication UNION ALL SELECT 1 FROM pg_replication_slots") == []
    db.sql(statements)
    assert relay.call("check").returncode == 0
    relay.start().catch_up()

    db.sql("CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (1)")
    relay.until(lambda: "captured but not published" in relay.log(), "the warning")
    (warning,) = [json.loads(line) for line in relay.log().splitlines() if "captured but not published" in line]
    db.sql(warning["hint"].split(": ", 1)[1])
    relay.until(lambda: ("new", "r", 1) in events(relay), "the new table's row")


def test_a_given_publication_is_never_altered(db, relay):
    relay.settings["publication.name"] = "sales"
    statement = last_error(relay)["hint"].split("run: ")[1]
    assert statement == 'CREATE PUBLICATION "sales" FOR TABLE ONLY public.t;'
    relay.settings["publication.autocreate.mode"] = "no_tables"
    relay.start().catch_up()
    db.sql("INSERT INTO t VALUES (1)")
    assert members(db, "sales") == []

    db.sql("ALTER PUBLICATION sales ADD TABLE t")
    db.sql("INSERT INTO t VALUES (2)")
    relay.until(lambda: f"backfill {relay.folder}/relay.json public.t" in relay.log(), "the command")
    relay.catch_up()
    assert events(relay) == [("t", "c", 2)]
    assert db.column("SELECT pubname FROM pg_publication") == ["sales"]


def test_no_publication_is_made_behind_a_slot(db, relay):
    db.sql("CREATE PUBLICATION theirs FOR TABLE t")
    db.create_slot(plugin="pgoutput")
    db.sql("INSERT INTO t VALUES (1)")
    assert '"theirs"' in last_error(relay)["hint"]
    assert relay.call("check").returncode == 1
    assert db.column("SELECT pubname FROM pg_publication") == ["theirs"]


def test_filtered_takes_over_a_publication_with_a_keyless_table(db, relay):
    db.sql("CREATE TABLE keyless (id int); CREATE PUBLICATION dbz_publication FOR TABLE t, keyless")
    db.create_slot(plugin="pgoutput")
    db.sql("INSERT INTO keyless VALUES (0)")
    relay.settings |= {"publication.autocreate.mode": "filtered", "snapshot.mode": "no_data"}
    relay.start().catch_up()

    def has_moved():
        # A checkpoint logs the running transactions, by which the slot leaves the old catalog behind.
        admin.sql("INSERT INTO keyless SELECT count(*) FROM keyless")
        admin.sql("CHECKPOINT")
        return members(db, "dbz_publication") == ["t"]

    admin = db.admin()
    relay.until(has_moved, "the keyless table to leave")
    db.sql("INSERT INTO keyless SELECT count(*) FROM keyless; UPDATE keyless SET id = id")
    relay.catch_up()
    assert events(relay) == [("keyless", "c", key) for key in db.column("SELECT id FROM keyless ORDER BY 1")]


def test_initial_only_leaves_nothing_behind(db, relay):
    db.sql("INSERT INTO t VALUES (1)")
    relay.settings["snapshot.mode"] = "initial_only"
    assert relay.call("run").returncode == 0
    assert events(relay) == [("t", "r", 1)]
    assert db.sql("SELECT 1 FROM pg_publication UNION ALL SELECT 1 FROM pg_replication_slots") == []


def test_a_missing_slot_is_a_gap_whatever_the_plugin_would_be(db, relay):
    relay.start().catch_up()
    relay.stop()
    Slot(db, "cdc").wait_until_free()
    db.sql(f"SELECT pg_drop_replication_slot('cdc'); DROP PUBLICATION {', '.join(PAIR)}")
    assert "is missing" in relay.refusal()
    assert db.sql("SELECT 1 FROM pg_publication UNION ALL SELECT 1 FROM pg_replication_slots") == []


def test_a_new_table_without_a_key_is_reported_with_the_command(db, relay):
    relay.start().catch_up()
    db.sql("CREATE TABLE keyless (id int); INSERT INTO keyless VALUES (1)")
    relay.until(lambda: f"backfill {relay.folder}/relay.json public.keyless" in relay.log(), "the command")


def test_a_new_partition_is_sent_from_its_first_row_and_masked_after_its_drop(db, relay):
    db.sql("""CREATE TABLE cards (id int PRIMARY KEY, number text) PARTITION BY LIST (id);
        CREATE TABLE cards1 PARTITION OF cards FOR VALUES IN (1)""")
    relay.settings["column.mask.with.3.chars"] = "public.cards.number"
    relay.start().catch_up()
    relay.stop()
    db.sql("CREATE TABLE cards2 PARTITION OF cards DEFAULT; INSERT INTO cards VALUES (2, 'a')")
    db.sql("UPDATE cards SET number = 'b'; DROP TABLE cards2")
    relay.start().catch_up()
    assert events(relay) == [("cards", "c", 2), ("cards", "u", 2)]
    assert [record["value"]["after"]["number"] for record in relay.file_records()] == ["***"] * 2


def test_new_tables_are_loaded_with_the_masks_of_their_present_and_former_parents(db, relay):
    db.sql("CREATE TABLE cards (id int PRIMARY KEY, number text) PARTITION BY LIST (id)")
    relay.settings |= {"column.mask.with.3.chars": "public.cards.number", "column.exclude.list": "public.t.n"}
    relay.start().catch_up()
    relay.stop()
    db.sql("CREATE TABLE old PARTITION OF cards DEFAULT; INSERT INTO cards VALUES (1, 'hidden')")
    db.sql("ALTER TABLE cards DETACH PARTITION old; ALTER TABLE t RENAME n TO m")
    db.sql("CREATE TABLE child (PRIMARY KEY (id)) INHERITS (t); INSERT INTO child VALUES (2, 2)")
    db.sql("CREATE TABLE alike (LIKE cards INCLUDING ALL); INSERT INTO alike VALUES (3, 'shown')")
    relay.start()
    relay.until(lambda: sum(op == "r" for _, op, _ in events(relay)) == 3, "the new tables' rows")
    assert {record["value"]["source"]["table"]: record["value"]["after"] for record in relay.file_records()} == {
        "cards": {"id": 1, "number": "***"},
        "old": {"id": 1, "number": "***"},
        "child": {"id": 2},
        "alike": {"id": 3, "number": "shown"},
    }


@pytest.mark.majors(15, 18)
def test_filtered_keeps_a_column_list_and_a_row_filter(db, relay):
    db.sql("CREATE PUBLICATION dbz_publication FOR TABLE t (id) WHERE (id < 10); INSERT INTO t VALUES (1, 1), (11, 1)")
    relay.settings["publication.autocreate.mode"] = "filtered"
    relay.start().catch_up()
    db.sql("ALTER TABLE t DROP CONSTRAINT t_pkey")
    relay.until(lambda: "no replica identity" in relay.log(), "the warning")
    db.sql("INSERT INTO t VALUES (2, 2), (12, 2)")
    relay.catch_up()
    assert [record["value"]["after"] for record in relay.file_records()] == [{"id": 1}, {"id": 2}]


def test_a_running_relay_warns_of_what_its_publications_leave_out(db, relay):
    relay.settings["table.include.list"] = "public.typo"
    relay.start()
    relay.until(lambda: "The lists take no table" in relay.log(), "the warning about the lists")
    db.sql(f"ALTER PUBLICATION {PAIR[0]} SET (publish = 'insert, update')")
    relay.until(lambda: "No delete is published" in relay.log(), "the warning about deletes")


def test_the_statement_that_publishes_a_keyless_table_leaves_its_updates_working(db, relay):
    db.sql("CREATE TABLE keyless (id int); CREATE PUBLICATION sales FOR TABLE t")
    relay.settings |= {"publication.name": "sales", "table.include.list": "public.t,public.keyless"}
    (fix,) = [line for line in relay.call("check").stdout.splitlines() if "ADD TABLE" in line]
    db.sql(fix.split("fix: ")[1])
    db.sql("UPDATE keyless SET id = 1")
    assert members(db, "sales") == ["keyless", "t"]
