"""What happens to servers: a restore from a copy of the data folder, and a failover."""

import shutil
from pathlib import Path

from harness import Cluster, Database, parse_lsn, wait_until

FIRST_WITH_FAILOVER = 17


def copy_data(db: Database) -> Path:
    """Copies the data folder of the stopped server, and starts that again."""
    cluster = db.cluster
    copy = cluster.directory / "copy"
    db.close()
    cluster.stop()
    shutil.rmtree(copy, ignore_errors=True)
    cluster.installation.run_as_owner(["cp", "-a", cluster.data, copy])
    cluster.start()
    return copy


def restore(db: Database, copy: Path) -> None:
    db.close()
    db.cluster.stop("immediate")
    shutil.rmtree(db.cluster.data)
    copy.rename(db.cluster.data)
    db.cluster.start()


def end_of_wal(db: Database) -> int:
    return parse_lsn(db.value("SELECT pg_current_wal_insert_lsn()"))


def write_past(db: Database, lsn: int) -> None:
    """Writes WAL that gives no event."""
    while end_of_wal(db) <= lsn:
        db.sql("SELECT pg_logical_emit_message(true, 'wal2cdc.test', repeat('x', 100000))")


def follower_settings(primary: Database) -> dict[str, object]:
    """Makes a slot for a standby, and gives the settings with which that can copy failover slots."""
    primary.sql("SELECT pg_create_physical_replication_slot('standby', true)")
    return {"hot_standby_feedback": "on", "primary_slot_name": "standby", "wal_receiver_status_interval": "1s"}


def copy_slots(primary: Database, standby: Cluster) -> None:
    """Waits until the standby has a lasting copy of each failover slot."""
    with standby.database(primary.name) as db:
        conninfo = primary.cluster.dsn(primary.name)
        db.sql("ALTER SYSTEM SET primary_conninfo = %s", conninfo)
        db.sql("SELECT pg_reload_conf()")
        wait_until(lambda: db.value("SHOW primary_conninfo") == conninfo, "the new setting")

        def are_copied() -> bool:
            # Takes no transaction id: a slot is copied only once its xmin has caught up with the standby's.
            _wait_for(parse_lsn(primary.value("SELECT pg_log_standby_snapshot()")), db)
            db.sql("SELECT pg_sync_replication_slots()")
            return db.value("SELECT bool_and(synced AND NOT temporary) FROM pg_replication_slots")

        wait_until(are_copied, "the slots' copies")


def _wait_for(lsn: int, standby: Database) -> None:
    wait_until(lambda: parse_lsn(standby.value("SELECT pg_last_wal_replay_lsn()")) >= lsn, "the standby")


def wait_for_replay(primary: Database, standby: Database) -> None:
    _wait_for(parse_lsn(primary.value("SELECT pg_logical_emit_message(true, 'wal2cdc.test', '')")) + 1, standby)
