"""What becomes of feeds, logs and slots under pg_dump and DROP EXTENSION."""

import psycopg2
import pytest

from harness import Slot

PULL = "SELECT data FROM wal2cdc.pull('nightly')"
HISTORY = "SELECT op, after FROM orders_cdc_log ORDER BY committed_at, ordinal"
SLOTS = "SELECT slot_name FROM pg_replication_slots ORDER BY 1"


@pytest.fixture
def shop(db):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, card text)")
    db.sql("""SELECT wal2cdc.create_feed('nightly', '{"column.mask.with.3.chars": "public.orders.card"}')""")
    db.sql("SELECT wal2cdc.enable_log('orders')")
    db.sql("INSERT INTO orders VALUES (1, '4111')")
    db.sql("CALL wal2cdc.refresh_logs()")
    return db


@pytest.mark.parametrize("archive", ["plain", "custom"])
def test_a_restored_database_keeps_its_feeds_and_logs_and_owns_up_to_the_gap(shop, new_cluster, tmp_path, archive):
    dump = tmp_path / "dump"
    shop.run("pg_dump", "--no-sync", "--format", archive, "--file", dump)
    copy = new_cluster().create_database(extension=False)
    if archive == "plain":
        copy.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=on", "--file", dump)
    else:
        copy.run("pg_restore", "--exit-on-error", "--jobs=2", "--dbname", copy.name, dump)

    assert copy.column(SLOTS) == []
    with pytest.raises(psycopg2.Error, match="backfill"):
        copy.sql(PULL)
    with pytest.raises(psycopg2.Error, match="restart_logs"):
        copy.sql("CALL wal2cdc.refresh_logs()")

    copy.sql("CALL wal2cdc.backfill('nightly')")
    copy.sql("SELECT wal2cdc.restart_logs()")
    copy.sql("INSERT INTO orders VALUES (2, '5500')")
    copy.sql("CALL wal2cdc.refresh_logs()")
    assert [(event["op"], event["after"]) for event in copy.column(PULL)] == [
        ("r", {"id": 1, "card": "***"}),
        ("c", {"id": 2, "card": "***"}),
    ]
    assert copy.sql(HISTORY) == [("c", {"id": 1, "card": "4111"}), ("c", {"id": 2, "card": "5500"})]


def test_a_copy_beside_its_original_leaves_the_original_slots_alone(shop, new_db):
    slots = shop.column(SLOTS)
    copy = new_db(extension=False)
    copy.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=on", stdin=shop.run("pg_dump").stdout)

    copy.sql("SELECT wal2cdc.drop_feed('nightly')")
    copy.sql("SELECT wal2cdc.disable_log('orders')")

    assert shop.column(SLOTS) == slots
    assert [event["after"]["id"] for event in shop.column(PULL)] == [1]


def test_a_dump_can_leave_out_a_logged_table(shop, new_db):
    shop.sql("ALTER TABLE orders ADD note text")
    shop.sql("""SELECT wal2cdc.erase('orders', '{"id": 1}')""")
    dump = shop.run("pg_dump", "--exclude-table=orders*", "--exclude-table-data=wal2cdc._log*").stdout
    copy = new_db(extension=False)
    copy.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=on", stdin=dump)
    assert copy.sql("TABLE wal2cdc.logs") == []


def test_dropping_the_extension_leaves_slots_and_history(shop):
    slots = shop.column(SLOTS)

    shop.sql("DROP EXTENSION wal2cdc")

    shop.sql("DROP SCHEMA wal2cdc")
    shop.sql("INSERT INTO orders VALUES (2, '5500')")
    assert shop.column(SLOTS) == slots
    assert shop.sql(HISTORY) == [("c", {"id": 1, "card": "4111"})]
    assert Slot(shop, "nightly").peek()[-1]["after"] == {"id": 2, "card": "5500"}

    shop.sql("CREATE EXTENSION wal2cdc")
    shop.sql("SELECT wal2cdc.enable_log('orders')")
    shop.sql("DELETE FROM orders WHERE id = 1")
    shop.sql("CALL wal2cdc.refresh_logs()")
    assert shop.sql(HISTORY)[-1] == ("d", None)
