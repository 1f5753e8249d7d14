"""pgoutput does not tell of a root's new name, or before PostgreSQL 16 of a schema's. No change may be lost."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from interop.relay.all_tables import events, start_on_all_tables
from interop.relay.both_ways import PGOUTPUT, PUBLICATION, behind

PLAIN = "CREATE TABLE app.t (id int PRIMARY KEY, secret text)"
PARTITIONED = f"{PLAIN} PARTITION BY LIST (id); CREATE TABLE app.part PARTITION OF app.t DEFAULT"
OLD_ONES = {"table.exclude.list": r".*_old,.*_old\..*"}


class Table:
    """Table `app.t`, and a way to give it another name."""

    def __init__(self, kind, way):
        self.way, self.setup = way, f"CREATE SCHEMA app; {PLAIN if kind == 'plain' else PARTITIONED}"
        if way == "move":
            self.setup += "; CREATE SCHEMA app_old; CREATE SCHEMA app_new"

    def name(self, suffix=""):
        return f"app.t{suffix}" if self.way == "rename" else f"app{suffix}.t"

    def rename(self, before, after):
        return {
            "rename": f"ALTER TABLE app.t{before} RENAME TO t{after}",
            "move": f"ALTER TABLE app{before}.t SET SCHEMA app{after}",
            "schema": f"ALTER SCHEMA app{before} RENAME TO app{after}",
        }[self.way]

    def insert(self, id, suffix=""):
        return f"INSERT INTO {self.name(suffix)} VALUES ({id}, 'hidden')"


@pytest.fixture(params=[("root", "rename"), ("root", "move"), ("root", "schema"), ("plain", "schema")], ids="-".join)
def table(request):
    return Table(*request.param)


@pytest.fixture
def relay(managed_db, new_relay, table):
    return start_on_all_tables(managed_db, new_relay, table.setup, OLD_ONES, via_root=True)


def run(relay, *statements, is_behind=False):
    """Runs each in a transaction, which the relay reads before the next one, or only after the last."""
    with behind(relay) if is_behind else nullcontext():
        for statement in statements:
            relay.db.sql(statement)
            if not is_behind:
                relay.catch_up()
    relay.catch_up()


def sent(relay):
    return {event["after"]["id"]: "{schema}.{table}".format(**event["source"]) for event in events(relay)}


def test_changes_follow_a_tables_names(relay, table):
    names = ["", "_new", "_old", "", "_old", "_new"]
    run(relay, table.insert(0))
    for id, (before, after) in enumerate(zip(names, names[1:], strict=False), 1):
        run(relay, table.rename(before, after), table.insert(id, after))
    assert sent(relay) == {id: table.name(suffix) for id, suffix in enumerate(names) if suffix != "_old"}

    steps = table.insert(6, "_new"), table.rename("_new", ""), table.insert(7), "GRANT ALL ON app.t TO app"
    run(relay, *steps, is_behind=True)
    assert [sent(relay)[id] for id in (6, 7)] == [table.name("_new"), table.name()]
    assert "WARN" not in relay.log()


def test_a_table_that_is_renamed_back_while_the_relay_is_down_is_sent_again(relay, table):
    relay.stop()
    for statement in (table.rename("", "_old"), table.insert(1, "_old"), table.rename("_old", ""), table.insert(2)):
        relay.db.sql(statement)
    run(relay.start(), table.insert(3))
    assert sent(relay).items() >= {2: "app.t", 3: "app.t"}.items()
    assert set(sent(relay).values()) == {"app.t"}


def test_a_transaction_that_overlaps_a_rename_loses_nothing(relay, table):
    with relay.db.connect() as other:
        run(relay, table.insert(1))
        # The migration has the earlier id, and renames after the insert.
        other.sql("BEGIN; SELECT txid_current()")
        with behind(relay):
            relay.db.sql(table.insert(2))
            other.sql(table.rename("", "_old") + "; COMMIT")
        relay.catch_up()
        run(relay, table.insert(3, "_old"))

        # The writer has the earlier id, and inserts after the rename.
        other.sql("BEGIN; SELECT txid_current()")
        with behind(relay):
            relay.db.sql(table.rename("_old", ""))
            other.sql(table.insert(4) + "; COMMIT")
    assert sent(relay) == dict.fromkeys([1, 2, 4], "app.t")


@pytest.mark.parametrize("way", ["rename", "schema"])
def test_a_table_whose_name_another_has_taken_is_left_out_at_once(managed_db, new_relay, way):
    table = Table("root", way)
    relay = start_on_all_tables(managed_db, new_relay, table.setup, OLD_ONES, via_root=True)
    successor = f"CREATE SCHEMA IF NOT EXISTS app; {PLAIN}"
    steps = table.insert(1), table.rename("", "_old"), successor, table.insert(2), table.insert(3, "_old")
    run(relay, *steps, is_behind=True)
    assert sent(relay) == {1: "app.t", 2: "app.t"}


def test_a_change_in_doubt_is_sent_with_a_warning(managed_db, new_relay):
    table = Table("root", "rename")
    relay = start_on_all_tables(managed_db, new_relay, table.setup, OLD_ONES, via_root=True)
    run(relay, table.insert(1), table.rename("", "_old"), table.insert(2, "_old"), is_behind=True)
    run(relay, table.insert(3, "_old"))
    assert sent(relay) == {1: "app.t", 2: "app.t"}
    assert (
        relay.log().count("when table app.t became app.t_old, so its changes from around then are sent as app.t") == 1
    )


def test_a_partitions_mask_applies_once_its_schema_has_the_name(managed_db, new_relay):
    table = Table("root", "schema")
    settings = OLD_ONES | {"column.mask.with.3.chars": "app.part.secret"}
    relay = start_on_all_tables(managed_db, new_relay, f"{table.setup}; {table.rename('', '_old')}", settings, True)
    run(relay, table.insert(1, "_old"), table.rename("_old", ""), table.insert(2))
    assert [event["after"] for event in events(relay)] == [{"id": 2, "secret": "***"}]


def test_a_table_that_is_moved_into_the_lists_sends_no_earlier_change(managed_db, new_relay):
    table = Table("plain", "move")
    relay = start_on_all_tables(managed_db, new_relay, f"{table.setup}; {table.rename('', '_old')}", OLD_ONES)
    steps = table.insert(1, "_old"), table.insert(2, "_old"), table.rename("_old", ""), table.insert(3)
    run(relay, *steps, is_behind=True)
    assert sent(relay) == {3: "app.t"}


@pytest.mark.parametrize("way", ["rename", "schema"])
def test_partitions_that_are_published_one_by_one_follow_their_roots_name(managed_db, new_relay, way):
    table = Table("root", way)
    managed_db.sql(f"{table.setup}; CREATE TABLE app.part_old PARTITION OF app.t FOR VALUES IN (0)")
    relay = new_relay(managed_db, "file", PGOUTPUT | OLD_ONES | {"database.user": "app"}).start()
    run(relay, table.insert(1), table.rename("", "_new"), table.insert(2, "_new"), is_behind=True)
    with managed_db.connect() as migration, behind(relay):
        migration.sql("BEGIN; SELECT txid_current()")
        managed_db.sql(table.insert(3, "_new"))
        migration.sql(table.rename("_new", "_old") + "; COMMIT")
    relay.catch_up()
    run(relay, table.insert(4, "_old"))
    assert sent(relay) == {1: table.name(), 2: table.name("_new"), 3: table.name("_new")}


def test_a_name_that_another_table_had_for_a_time_is_kept_until_the_next_swap(managed_db, new_relay):
    table = Table("root", "rename")
    setup = f"{table.setup}; CREATE TABLE app.other_old (LIKE app.t INCLUDING ALL)"
    relay = start_on_all_tables(managed_db, new_relay, setup, OLD_ONES, via_root=True)
    swap = f"{table.rename('', '_old')}; ALTER TABLE app.other_old RENAME TO t"
    back = f"ALTER TABLE app.t RENAME TO other_old; {table.rename('_old', '')}"
    run(relay, table.insert(1), swap, table.insert(2), back, table.insert(3))
    run(relay, table.insert(4), swap, table.insert(5), back, table.insert(6), swap, is_behind=True)
    assert sent(relay) == dict.fromkeys(range(1, 7), "app.t")


def test_a_transaction_that_is_open_across_a_schemas_rename_keeps_the_former_name(managed_db, new_relay):
    table = Table("plain", "schema")
    relay = start_on_all_tables(managed_db, new_relay, table.setup, OLD_ONES)
    with managed_db.connect() as writer:
        run(relay, table.insert(1))
        writer.sql(f"BEGIN; {table.insert(2)}")
        run(relay, table.rename("", "_old"))
        # A later server would describe the table anew for this row, and then for the open transaction too.
        if managed_db.cluster.major < 16:
            run(relay, table.insert(3, "_old"))
        writer.sql("COMMIT")
    run(relay, table.insert(4, "_old"))
    assert sent(relay) == {1: "app.t", 2: "app.t"}


TOP = "CREATE TABLE top (LIKE app.t) PARTITION BY LIST (id); ALTER TABLE top ATTACH PARTITION app.t DEFAULT"


@pytest.mark.parametrize(
    ("setup", "via_root"),
    [
        (PARTITIONED, False),
        (f"{PARTITIONED}; {TOP}", True),
        (f"{PLAIN}; CREATE TABLE app.part () INHERITS (app.t)", False),
    ],
    ids=["root", "between", "parent"],
)
def test_a_mask_applies_once_a_table_above_has_its_name(managed_db, new_relay, setup, via_root):
    settings = {"column.mask.with.3.chars": r"app\.people\.secret"}
    relay = start_on_all_tables(managed_db, new_relay, f"CREATE SCHEMA app; {setup}", settings, via_root)
    insert = "INSERT INTO app.part VALUES ({}, 'plain')"
    run(relay, insert.format(1), "ALTER TABLE app.t RENAME TO people", insert.format(2))
    assert [event["after"]["secret"] for event in events(relay)] == ["plain", "***"]


def test_a_name_counts_although_no_change_came_before_the_next_rename(relay, table):
    run(relay, table.rename("", "_old"), table.insert(1, "_old"), table.rename("_old", ""))
    run(relay, table.insert(2), table.rename("", "_old"), is_behind=True)
    assert sent(relay) == {2: "app.t"}


def test_a_rename_is_waited_for_until_it_is_visible(new_cluster, new_relay):
    db = new_cluster({"synchronous_standby_names": "away", "synchronous_commit": "local"}).create_database()
    table = Table("root", "rename")
    db.sql(f"{table.setup}; {table.rename('', '_old')}")
    db.sql("CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root)")
    relay = new_relay(db, "file", PGOUTPUT | PUBLICATION | OLD_ONES).start()
    relay.catch_up()
    run(relay, table.insert(1, "_old"))
    with db.connect() as writer, ThreadPoolExecutor() as threads:
        pid = writer.pid
        threads.submit(writer.sql, f"SET synchronous_commit = on; {table.rename('_old', '')}; {table.insert(2)}")
        is_waiting = "SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = %s"
        relay.until(lambda: db.value(is_waiting, pid) or None, "the commit to wait")
        db.sql("SELECT pg_sleep(0.3), pg_cancel_backend(%s)", pid)
    assert sent(relay) == {2: "app.t"}
