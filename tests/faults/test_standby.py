"""Decoding on a standby."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Slot, parse_lsn, wait_until
from plugin.views import changes, timeless

FOLLOWING = {"hot_standby_feedback": "on", "primary_slot_name": "standby", "wal_receiver_status_interval": "1s"}


@pytest.fixture
def primary(new_cluster):
    db = new_cluster().create_database()
    db.sql("SELECT pg_create_physical_replication_slot('standby', true)")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, days daterange, hidden text)")
    return db


@pytest.fixture
def standby(new_cluster, primary):
    return new_cluster(FOLLOWING, primary=primary.cluster).database(primary.name)


def catch_up(primary, standby):
    written = parse_lsn(primary.value("SELECT pg_current_wal_flush_lsn()"))
    wait_until(lambda: parse_lsn(standby.value("SELECT pg_last_wal_replay_lsn()")) >= written, "the standby")


def create_slot_on(standby, primary, name):
    """A standby can start a slot only at a record of the primary's running transactions."""
    with ThreadPoolExecutor() as pool:
        slot = pool.submit(standby.create_slot, name)
        wait_until(lambda: primary.sql("SELECT pg_log_standby_snapshot()") and slot.done(), "the slot")
    return slot.result()


@pytest.mark.majors(16)
def test_a_standby_gives_the_primarys_events_and_goes_on_when_promoted(primary, standby):
    primary.sql("""SELECT wal2cdc.create_feed('cdc', '{"column.exclude.list": ".*hidden"}')""")
    catch_up(primary, standby)
    slot = create_slot_on(standby, primary, "cdc")
    primary.sql("INSERT INTO t VALUES (1, '[2024-01-01,)', 'secret'); ALTER TABLE t ADD v int; UPDATE t SET v = 2")
    catch_up(primary, standby)

    expected = timeless(Slot(primary, "cdc").peek())
    assert expected[1]["after"] == {"id": 1, "days": "[2024-01-01,)", "v": 2}
    assert timeless(slot.peek()) == expected
    assert changes(standby.column("SELECT data FROM wal2cdc.peek('cdc')")) == changes(expected)
    assert standby.value("SELECT wal2cdc.snapshot()")["after"]["v"] == 2
    assert standby.column("SELECT slot_name FROM wal2cdc.slots") == ["cdc"]
    assert "error" not in standby.column("SELECT severity FROM wal2cdc.check('cdc')")

    with slot.stream() as stream:
        assert timeless(stream.events(2)) == expected
        standby.sql("SELECT pg_promote()")
        standby.sql("DELETE FROM t")
        assert changes(stream.events(1)) == [("d", {"id": 1}, None)]
