"""What must hold for every sink."""

from harness import Slot
from interop.relay.process import Relay


def assert_gaps_are_refused(relay: Relay) -> None:
    db = relay.db
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    relay.start().catch_up()
    relay.stop()
    Slot(db, "cdc").wait_until_free()
    db.sql("SELECT pg_drop_replication_slot('cdc')")
    db.sql("INSERT INTO t VALUES (1)")
    assert "is missing" in relay.refusal()
    assert relay.slot("slot_name") is None

    db.create_slot()
    refusal = relay.refusal()
    assert "recreated" in refusal and "gap" in refusal and "wal2cdc-relay reset" in refusal
    assert "recreated" in relay.call("check").stdout

    assert relay.call("reset").returncode == 0
    relay.start().catch_up()
    relay.stop()
