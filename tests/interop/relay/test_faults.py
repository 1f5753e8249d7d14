"""A relay and its spare go through seeded faults under a writer, on either output plugin.

After each fault the replay equals the table, or the relay has stopped with the true reason and goes on after `reset`.
RELAY_SEEDS=N runs more seeds.
"""

import contextlib
import os
import random

import pytest

from harness import Cluster, Database, Slot, parse_json, wait_until
from harness.managed import ROLE, create_managed_database
from interop.relay import ledger, servers
from interop.relay.process import Relay

ARCHIVED_ROWS = 40_000
RESTORED = "it was restored, or promoted while behind"


class Run:
    def __init__(self, db, relays, broker, seed, stack):
        self.db, self.relays, self.broker, self.stack = db, relays, broker, stack
        self.random = random.Random(seed)
        self.settings = relays[0].settings
        self.forgotten = {"accounts": set(), "archive": set()}

    @property
    def admin(self):
        return self.stack.enter_context(Database(self.db.cluster, self.db.name))

    def records(self, table):
        """Each event with its place in the sink."""
        topic = f"{self.settings['topic.prefix']}.public.{table}"
        if not self.broker:
            lines = enumerate(self.relays[0].file_records())
            return [(place, line["value"]) for place, line in lines if line["topic"] == topic and line["value"]]
        self.broker.wait_for_commits(topic)
        return [((it.partition, it.offset), parse_json(it.value)) for it in self.broker.read(topic) if it.value]

    def events(self, table):
        return [event for place, event in self.records(table) if place not in self.forgotten[table]]

    def start(self):
        for relay in self.relays:
            relay.start()

    def kill(self):
        for relay in self.relays:
            relay.kill()

    @contextlib.contextmanager
    def writing(self):
        """Has some transactions commit before the block, and some after it."""
        with ledger.Writer(self.db, self.random.randrange(1000)) as writer:

            def write_some():
                goal = writer.transactions + self.random.randrange(2, 8)
                wait_until(lambda: writer.transactions >= goal, "more writes")

            write_some()
            yield
            write_some()

    def write(self):
        with self.writing():
            pass

    def assert_equal(self):
        self.relays[0].catch_up()
        events = self.events("accounts")
        assert ledger.replay(events) == ledger.table(self.db)
        if self.broker:
            streamed = [ledger.identity(event) for event in events if event["op"] != "r"]
            assert len(streamed) == len(set(streamed))
        assert all(relay.process.poll() is None for relay in self.relays), [relay.log() for relay in self.relays]

    def start_over(self, reason):
        for relay in self.relays:
            assert relay.wait() == 1 and reason in relay.log().splitlines()[-1], relay.log()
        if self.relays[0].slot("slot_name"):
            Slot(self.db, "cdc").wait_until_free()
        assert self.relays[0].call("reset").returncode == 0
        self.forgotten = {table: {place for place, _ in self.records(table)} for table in self.forgotten}
        self.start()

    def kill_during_the_first_load(self):
        with self.writing():
            for relay in [self.relays[0], self.relays[1], self.relays[0]]:
                started = relay.log().count('"connected"') if relay.log_path.exists() else 0
                relay.start()
                relay.until(lambda relay=relay, started=started: relay.log().count('"connected"') > started, "the load")
                relay.db.sql("SELECT pg_sleep(%s)", self.random.uniform(0, 0.1))
                relay.kill()
            self.start()
        self.relays[0].catch_up()
        loaded = {}
        for event in self.events("archive"):
            assert loaded.setdefault(ledger.identity(event), event["after"]["id"]) == event["after"]["id"]
        assert set(loaded.values()) == set(range(ARCHIVED_ROWS))
        self.db.sql("TRUNCATE archive; INSERT INTO archive VALUES (0)")

    def kill_one(self):
        for relay in self.relays:
            with self.writing():
                relay.kill()
            relay.start()

    def cut_the_connection(self):
        with self.writing():
            self.admin.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = 'cdc'")

    def crash_the_server(self):
        with self.writing():
            self.db.close()
            self.db.cluster.restart("immediate")

    def change_options(self):
        with self.writing():
            self.kill()
            self.settings["batch.bytes"] = self.random.choice([0, 2000, 100_000])
            self.settings["tombstones.on.delete"] = not self.settings.get("tombstones.on.delete", True)
            self.start()

    def restore_without_loss(self):
        for relay in self.relays:
            relay.kill()
        copy = servers.copy_data(self.db)
        self.write()
        servers.restore(self.db, copy)
        self.write()
        self.start()

    def restore_with_loss(self):
        copy = servers.copy_data(self.db)
        self.write()
        self.relays[0].catch_up()
        self.kill()
        reached = servers.end_of_wal(self.db)
        servers.restore(self.db, copy)
        self.write()
        servers.write_past(self.db, reached)
        self.start()
        self.start_over(RESTORED)

    def fail_over(self):
        old = self.admin
        standby = Cluster(old.cluster.installation, servers.follower_settings(old), primary=old.cluster)
        self.stack.enter_context(standby)
        new = self.stack.enter_context(standby.database(old.name))
        has_slot, is_behind = standby.major >= servers.FIRST_WITH_FAILOVER, self.random.random() < 0.5
        if has_slot:
            servers.copy_slots(old, standby)
        if is_behind:
            new.sql("SELECT pg_promote()")
        self.write()
        self.relays[0].catch_up()
        self.kill()
        if not is_behind:
            servers.wait_for_replay(old, new)
        self.db.close()
        old.cluster.stop("immediate")
        self.db = self.stack.enter_context(type(self.db)(standby, old.name))
        for relay in self.relays:
            relay.move_to(self.db)
        self.start()
        if not is_behind:
            new.sql("SELECT pg_promote()")
        self.write()
        if not has_slot or is_behind:
            self.start_over(RESTORED if has_slot else "is missing")


@pytest.mark.parametrize("seed", range(int(os.environ.get("RELAY_SEEDS", 1))))
@pytest.mark.parametrize(("plugin", "sink"), [("wal2cdc", "file"), ("pgoutput", "file"), ("wal2cdc", "kafka")])
def test_the_replay_equals_the_table_or_the_relay_says_why_not(request, new_relay, tmp_path, plugin, sink, seed):
    broker = request.getfixturevalue("broker") if sink == "kafka" else None
    settings = {"topic.prefix": f"faults{seed}", "snapshot.max.threads": 3, "exactly.once": bool(broker)}
    with contextlib.ExitStack() as stack:
        if plugin == "pgoutput":
            cluster = stack.enter_context(Cluster(request.getfixturevalue("managed_cluster").installation))
            db, settings["database.user"] = create_managed_database(cluster), ROLE
        else:
            cluster = stack.enter_context(Cluster(request.getfixturevalue("installation")))
            db = cluster.create_database()
        settings["slot.failover"] = cluster.major >= servers.FIRST_WITH_FAILOVER
        db.sql(ledger.SCHEMA)
        db.sql(ledger.UPSERT, 0, 500)
        db.sql("CREATE TABLE archive (id int PRIMARY KEY)")
        db.sql("INSERT INTO archive SELECT generate_series(0, %s); ANALYZE archive", ARCHIVED_ROWS - 1)
        first = new_relay(db, broker or sink, settings)
        spare = stack.enter_context(Relay(db, tmp_path / "spare", {}))
        spare.settings = first.settings

        run = Run(db, [first, spare], broker, seed + cluster.major, stack)
        stack.callback(run.kill)
        faults = [run.kill_one, run.cut_the_connection, run.crash_the_server, run.change_options]
        faults += [run.restore_without_loss, run.restore_with_loss, run.fail_over]
        run.random.shuffle(faults)
        for fault in [run.kill_during_the_first_load, *faults]:
            print(fault.__name__)
            fault()
            run.assert_equal()
        assert first.slot("plugin") == plugin
        run.db.cluster.assert_no_crash()
