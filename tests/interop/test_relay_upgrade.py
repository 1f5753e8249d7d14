"""The relay goes on from a position that an earlier commit's relay stored, and that relay reads the new plugin.

`make test-upgrade FROM=commit` names the earlier commit. Without it this checkout plays both parts.
"""

import json
import subprocess
import time
from pathlib import Path

import pytest

from harness import ROOT, Cluster, Installation
from install import earlier
from interop.relay.process import BINARY, Relay


@pytest.fixture(scope="module")
def earlier_checkout():
    earlier.checkout("relay")
    return earlier.checkout()


@pytest.fixture
def relay(earlier_checkout, tmp_path):
    """The earlier relay, which has sent the first load of the earlier plugin: the row with id 1."""
    settings = {"sink.file.path": str(tmp_path / "events"), "sink.commit.interval.ms": 20}
    with (
        Installation(earlier_checkout, in_memory=True) as installation,
        Cluster(installation) as cluster,
        cluster.create_database() as db,
        Relay(db, tmp_path, settings) as running,
    ):
        if earlier_checkout != ROOT:
            running.binary = earlier_checkout / "target/release" / BINARY.name
        db.sql("CREATE TABLE t (id serial PRIMARY KEY)")
        insert(db, 1)
        running.start().catch_up()
        yield running
        cluster.assert_no_crash()


def insert(db, rows):
    db.sql("INSERT INTO t SELECT FROM generate_series(1, %s)", rows)


def sent(relay):
    return [record["key"]["id"] for record in relay.file_records()]


def written(relay):
    return relay.db.column("SELECT id FROM t ORDER BY id")


def stop_between_transactions(relay):
    insert(relay.db, 3)
    relay.catch_up()
    relay.stop()


def stop_inside_a_transaction(relay):
    """The relay may get to the end before the signal does, so each try has a longer transaction."""
    path = Path(relay.settings["sink.file.path"])
    for rows in [30_000, 100_000, 300_000]:
        size = path.stat().st_size
        insert(relay.db, rows)
        while path.stat().st_size == size and relay.process.poll() is None:
            time.sleep(0.001)
        relay.stop()
        if len(sent(relay)) < len(written(relay)):
            return
        relay.start().catch_up()
    pytest.fail("the relay never stopped inside a transaction")


def upgrade_server(db, update):
    db.close()
    db.cluster.stop()
    db.cluster.installation.install(ROOT)
    db.cluster.start()
    if update:
        db.sql("ALTER EXTENSION wal2cdc UPDATE")


@pytest.mark.parametrize("stop", [stop_between_transactions, stop_inside_a_transaction])
@pytest.mark.parametrize("upgraded", ["relay", "library", "library extension", "relay library extension"])
def test_the_relay_goes_on_with_no_gap_or_repeat(relay, stop, upgraded):
    stop(relay)
    insert(relay.db, 2)
    if "library" in upgraded:
        upgrade_server(relay.db, update="extension" in upgraded)
    if "relay" in upgraded:
        relay.binary = BINARY
    insert(relay.db, 2)
    relay.start().catch_up()
    assert sent(relay) == written(relay)


@pytest.mark.parametrize("upgraded", ["relay", "relay library", "relay library extension"])
def test_a_first_load_that_was_cut_short_is_finished(relay, tmp_path, upgraded):
    relay.stop()
    insert(relay.db, 5000)
    position = tmp_path / "second.position"
    relay.settings |= {"slot.name": "second", "sink.type": "stdout", "sink.position.path": str(position)}
    # Nobody reads the rest, so the load cannot end.
    first = json.loads(relay.start(stdout=subprocess.PIPE).process.stdout.readline())
    relay.kill()
    assert json.loads(position.read_text())["checkpoint"]["snapshot_pending"]

    relay.db.sql("DELETE FROM t WHERE id = %s", first["key"]["id"])
    if "library" in upgraded:
        upgrade_server(relay.db, update="extension" in upgraded)
    relay.binary = BINARY
    relay.settings |= {"sink.type": "file", "sink.file.path": str(tmp_path / "second")}
    relay.start().catch_up()
    events = [(record["value"]["op"], record["key"]["id"]) for record in relay.file_records() if record["value"]]
    assert events == [("d", first["key"]["id"]), *(("r", key) for key in written(relay))]


@pytest.mark.parametrize("update", [False, True])
def test_the_earlier_relay_takes_a_first_load_from_the_new_plugin(relay, tmp_path, update):
    relay.stop()
    upgrade_server(relay.db, update)
    relay.settings |= {"slot.name": "second", "sink.file.path": str(tmp_path / "second")}
    relay.start().catch_up()
    insert(relay.db, 1)
    relay.catch_up()
    assert [(record["value"]["op"], record["key"]["id"]) for record in relay.file_records()] == [("r", 1), ("c", 2)]
