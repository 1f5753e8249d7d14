"""The relay goes on where the sink left off, or stops: after restores, changed options, spares and failovers."""

import json
import os
import signal
import subprocess

import pytest

from harness import Slot, wait_until
from interop.relay import servers
from interop.relay.process import Relay

RESTORED = "that this server does not: it was restored"


def sent(relay):
    return [record["key"]["id"] for record in relay.file_records() if record["topic"].endswith(".t")]


@pytest.fixture
def own_db(new_cluster):
    db = new_cluster().create_database()
    db.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (id int PRIMARY KEY)")
    return db


@pytest.mark.parametrize(
    ("lost", "written", "options"),
    [
        ("INSERT INTO t VALUES (2)", "INSERT INTO t VALUES (2)", {}),
        ("INSERT INTO t VALUES (2)", "SELECT", {}),
        ("INSERT INTO other SELECT generate_series(1, 500)", "INSERT INTO t VALUES (3)", {}),
        ("INSERT INTO t SELECT generate_series(2, 500)", "INSERT INTO t VALUES (3)", {"skipped.operations": "d"}),
    ],
    ids=["the same rows again", "no new row", "nothing was sent since the copy", "under other options"],
)
def test_a_restored_server_that_has_written_past_the_position_is_refused(own_db, new_relay, lost, written, options):
    db = own_db
    relay = new_relay(db, "file", {"table.include.list": "public.t"})
    relay.start().catch_up()
    db.sql("INSERT INTO t VALUES (1)")
    relay.catch_up()
    copy = servers.copy_data(db)
    db.sql(lost)
    relay.catch_up()
    relay.stop()
    reached, before = servers.end_of_wal(db), sent(relay)

    servers.restore(db, copy)
    db.sql(written)
    servers.write_past(db, reached)
    relay.settings |= options
    checked = relay.call("check")
    assert checked.returncode == 1 and RESTORED in checked.stdout
    for _ in range(2):
        Slot(db, "cdc").wait_until_free()
        refusal = relay.refusal()
        assert RESTORED in refusal and f"wal2cdc-relay reset {relay.folder}" in refusal
    assert sent(relay) == before


@pytest.mark.parametrize("options", [{}, {"table.include.list": "public.t"}, {"table.include.list": "public..*"}])
def test_a_slot_that_has_fallen_back_in_a_crash_is_no_restore(own_db, new_relay, options):
    db = own_db
    db.sql("CREATE TABLE uncaptured (id int)")
    relay = new_relay(db, "file", {"table.include.list": "public.(t|other)", "heartbeat.interval.ms": 1})
    relay.start().catch_up()
    for table in ["t", "other", "uncaptured"]:
        db.sql(f"INSERT INTO {table} VALUES (1)")
    relay.catch_up()
    relay.stop()
    confirmed = relay.slot("confirmed_flush_lsn")
    db.close()
    db.cluster.restart("immediate")
    assert relay.slot(f"confirmed_flush_lsn < '{confirmed}'")

    db.sql("INSERT INTO t VALUES (2)")
    relay.settings |= options
    assert relay.call("check").returncode == 0
    relay.start().catch_up()
    assert sent(relay) == [1, 2]


def stop_inside(relay, statement, records):
    """Stops a relay whose standard output is not read, so that it cannot have finished. Gives the records sent."""
    relay.start(stdout=subprocess.PIPE).catch_up()
    relay.db.sql(statement)
    first = relay.process.stdout.readline()
    relay.process.send_signal(signal.SIGTERM)
    wait_until(lambda: "draining" in relay.log(), "the stop")
    lines = [first, *relay.process.stdout]
    assert relay.wait() == 0 and len(lines) < records
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_a_half_sent_transaction_loses_nothing_under_other_options(db, new_relay, tmp_path, key):
    rows = 5000
    db.sql(f"CREATE TABLE t (id int {key}); ALTER TABLE t REPLICA IDENTITY FULL")
    fill = f"INSERT INTO t SELECT generate_series(1, {rows})"
    db.sql(fill)
    settings = {"snapshot.mode": "no_data", "sink.position.path": str(tmp_path / "p"), "tombstones.on.delete": False}
    relay = new_relay(db, "stdout", settings)
    assert {record["value"]["op"] for record in stop_inside(relay, f"DELETE FROM t; {fill}", rows)} == {"d"}

    relay.settings |= {"skipped.operations": "d", "sink.type": "file", "sink.file.path": str(tmp_path / "rest")}
    relay.start().catch_up()
    assert [record["value"]["after"]["id"] for record in relay.file_records()] == list(range(1, rows + 1))


def test_a_restore_that_takes_a_half_sent_transaction_away_is_refused(own_db, new_relay, tmp_path):
    db = own_db
    relay = new_relay(db, "stdout", {"sink.position.path": str(tmp_path / "p")})
    relay.start().catch_up()
    relay.stop()
    copy = servers.copy_data(db)
    relay.log_path.unlink()
    stop_inside(relay, "INSERT INTO t SELECT generate_series(1, 5000)", 5000)
    reached = servers.end_of_wal(db)
    servers.restore(db, copy)
    assert RESTORED in relay.refusal()
    servers.write_past(db, reached)
    assert RESTORED in relay.refusal()


def test_relays_on_one_file_take_turns_however_they_start_and_reconnect(db, broker, new_relay, tmp_path):
    db.sql("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES")
    first = new_relay(db, broker)
    with (
        Relay(db, tmp_path / "second", first.settings) as second,
        Relay(db, tmp_path / "third", first.settings) as third,
    ):
        relays = [relay.start() for relay in (first, second, third)]
        for _ in range(6):
            first.catch_up()
            db.sql("INSERT INTO t SELECT FROM generate_series(1, 50)")
            db.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = 'cdc'")
        first.catch_up()
        for relay in relays:
            assert relay.process.poll() is None and "reset" not in relay.log(), relay.log()
    events = [json.loads(record.value) for record in broker.read(f"{first.settings['topic.prefix']}.public.t")]
    assert {event["after"]["id"] for event in events} == set(db.column("SELECT id FROM t"))
    assert [event["op"] for event in events].count("r") == 1


def test_a_relay_that_has_lost_its_connection_does_not_overwrite_its_successors_position(db, new_relay, tmp_path):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    position = tmp_path / "position"
    stalled, successor = (new_relay(db, sink, {"sink.position.path": str(position)}) for sink in ["stdout", "file"])
    stalled.start(stdout=subprocess.PIPE).catch_up()
    db.sql("INSERT INTO t SELECT generate_series(1, 1000)")
    stalled.process.stdout.readline()
    db.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = 'cdc'")
    successor.start()
    db.sql("INSERT INTO t VALUES (0)")
    successor.until(lambda: 0 in sent(successor), "the successor's records")
    successor.catch_up()
    successor.process.send_signal(signal.SIGSTOP)
    stored = json.loads(position.read_text())["checkpoint"]["lsn"]

    # How many records it had received when its connection was cut is a matter of chance.
    os.set_blocking(stalled.process.stdout.fileno(), False)

    def stands_by():
        stalled.process.stdout.read()
        return "is in use" in stalled.log()

    stalled.until(stands_by, "the first relay to stand by")
    assert json.loads(position.read_text())["checkpoint"]["lsn"] == stored


def test_exactly_once_commits_between_short_transactions_whatever_the_interval(db, broker, new_relay):
    db.sql("CREATE TABLE t (id serial PRIMARY KEY)")
    # A queue of a few records keeps the relay inside a transaction for most of its time.
    settings = {"exactly.once": True, "sink.commit.interval.ms": 1000, "sink.kafka.queue.buffering.max.kbytes": 4}
    relay = new_relay(db, broker, settings | {"batch.bytes": 1000})
    relay.start().catch_up()
    topic = f"wal2cdc-position.{relay.settings['topic.prefix']}.cdc"
    earlier = len(broker.read(topic))

    def positions():
        insert = "INSERT INTO t SELECT FROM generate_series(1, 40)"
        db.sql(f"DO $$ BEGIN FOR i IN 1..100 LOOP {insert}; COMMIT; END LOOP; END $$")
        stored = [json.loads(record.value)["checkpoint"] for record in broker.read(topic)[earlier:]]
        return stored if len(stored) >= 4 else None

    relay.until(positions, "some commits")
    relay.stop()
    broker.wait_for_commits(topic)
    assert not any(position["partial"] for position in positions())


@pytest.mark.majors(servers.FIRST_WITH_FAILOVER)
@pytest.mark.parametrize("making", ["SELECT", "SELECT pg_copy_logical_replication_slot('old', 'cdc')"])
def test_slot_failover_applies_to_a_slot_that_exists(db, new_relay, making):
    db.create_slot("cdc" if making == "SELECT" else "old")
    db.sql(making)
    relay = new_relay(db, "file", {"slot.failover": True})
    relay.start().connected()
    assert relay.slot("failover")


def test_a_relay_that_reaches_a_standby_waits_for_its_promotion(own_db, new_cluster, new_relay):
    primary = own_db
    standby = new_cluster(servers.follower_settings(primary), primary=primary.cluster)
    has_failover = standby.major >= servers.FIRST_WITH_FAILOVER
    relay = new_relay(primary, "file", {"slot.failover": has_failover})
    relay.start().catch_up()
    if has_failover:
        servers.copy_slots(primary, standby)
    primary.sql("INSERT INTO t VALUES (1)")
    relay.catch_up()
    relay.stop()

    with standby.database(primary.name) as promoted:
        servers.wait_for_replay(primary, promoted)
        relay.move_to(promoted)
        relay.start().until(lambda: "the server is a standby" in relay.log(), "the relay to wait")
        promoted.sql("SELECT pg_promote()")
        promoted.sql("INSERT INTO t VALUES (2)")
        if has_failover:
            relay.catch_up()
            assert sent(relay) == [1, 2]
        else:
            assert relay.wait() == 1 and "is missing" in relay.log()


def test_a_large_rollback_with_a_savepoint_passes_unseen(own_db, new_relay, plugin):
    """PostgreSQL 18 then sends an abort that nobody has asked for."""
    db = own_db
    db.sql(f"ALTER DATABASE {db.name} SET logical_decoding_work_mem = '64kB'")
    relay = new_relay(db, "file", {"decoding.plugin": plugin})
    relay.start().catch_up()
    relay.stop()
    db.sql("""BEGIN; INSERT INTO t VALUES (1); SAVEPOINT a; INSERT INTO t VALUES (2); RELEASE a;
              INSERT INTO t SELECT generate_series(3, 5000); ROLLBACK""")
    db.sql("INSERT INTO t VALUES (7)")
    relay.start().catch_up()
    assert [record["key"] for record in relay.file_records()] == [{"id": 7}]
