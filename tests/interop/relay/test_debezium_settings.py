"""Debezium's files, and its settings that act on the server."""

import json
import subprocess

import pytest

from harness import Slot, wait_until
from harness.system import DEADLINE
from interop.relay import servers
from interop.relay.backfills import events
from interop.relay.process import BINARY

TABLE = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"


def sent(relay):
    return [f"{event['op']}{event['after']['id']}" for event in events(relay)]


def stop(relay):
    relay.stop()
    Slot(relay.db, "cdc").wait_until_free()


@pytest.mark.majors(15)
def test_debezium_servers_file_is_bound_by_the_default_publication(db, tmp_path, plugin):
    db.sql("""
        CREATE TABLE orders (id int PRIMARY KEY, total int, card text); CREATE TABLE users (id int PRIMARY KEY);
        INSERT INTO orders VALUES (1, 5, 'secret'), (2, 6, 'secret'); INSERT INTO users VALUES (1);
        CREATE PUBLICATION dbz_publication FOR TABLE orders (id, total) WHERE (id > 1)""")
    path = tmp_path / "application.properties"
    path.write_text(f"""
        debezium.sink.type=redis
        debezium.source.connector.class=io.debezium.connector.postgresql.PostgresConnector
        debezium.source.plugin.name=pgoutput
        debezium.source.database.hostname={db.cluster.host}
        debezium.source.database.port=${{PORT}}
        debezium.source.database.user=${{DB_USER:postgres}}
        debezium.source.database.dbname={db.name}
        debezium.source.topic.prefix=shop
        debezium.source.snapshot.mode=initial_only
        debezium.source.offset.storage.file.filename=data/offsets.dat
        debezium.format.value.schemas.enable=false
        debezium.transforms=unwrap
        debezium.transforms.unwrap.type=io.debezium.transforms.ExtractNewRecordState
        quarkus.log.console.json=false
        sink.type=stdout
        decoding.plugin={plugin}
    """)
    environment = {"HOME": str(tmp_path), "PORT": str(db.cluster.port)}
    done = subprocess.run([BINARY, "run", path], capture_output=True, text=True, env=environment, timeout=DEADLINE)
    assert done.returncode == 0, done
    (record,) = map(json.loads, done.stdout.splitlines())
    assert (record["topic"], record["value"]) == ("shop.public.orders", {"id": 2, "total": 6})
    assert record["key"]["payload"] == {"id": 2}
    assert "quarkus.log.console.json" in done.stderr


def test_always_loads_at_each_start_and_not_at_a_reconnect(db, new_relay):
    db.sql(TABLE)
    relay = new_relay(db, "file", {"snapshot.mode": "always"})
    relay.start().catch_up()
    db.sql("SELECT pg_terminate_backend(%s)", relay.slot("active_pid"))
    relay.until(lambda: relay.log().count('"connected"') == 2, "the second session")
    relay.catch_up()
    stop(relay)
    db.sql("INSERT INTO t VALUES (2)")
    relay.start().catch_up()
    assert sent(relay) == ["r1", "c2", "r1", "r2"]


def test_when_needed_loads_only_after_a_gap_and_says_so(db, new_relay, plugin):
    db.sql(TABLE)
    relay = new_relay(db, "file", {"snapshot.mode": "when_needed", "decoding.plugin": plugin})
    for _ in range(2):
        relay.start().catch_up()
        stop(relay)
    assert sent(relay) == ["r1"] and "gap" not in relay.log()

    db.sql("SELECT pg_drop_replication_slot('cdc')")
    db.sql("INSERT INTO t VALUES (2)")
    checked = relay.call("check")
    assert checked.returncode == 0 and "warning slot cdc" in checked.stdout, checked
    relay.start().catch_up()
    assert sent(relay) == ["r1", "r1", "r2"]
    assert "there is a gap in the changes" in relay.log()


def test_when_needed_replaces_a_lost_slot(new_cluster, new_relay):
    with new_cluster({"max_slot_wal_keep_size": "0"}).create_database() as db:
        db.sql(TABLE)
        relay = new_relay(db, "file", {"snapshot.mode": "when_needed"})
        relay.start().catch_up()
        stop(relay)
        while relay.slot("wal_status") != "lost":
            servers.write_past(db, servers.end_of_wal(db))
            db.sql("SELECT pg_switch_wal()")
            db.sql("CHECKPOINT")
        relay.start().catch_up()
        assert sent(relay) == ["r1", "r1"] and "is lost" in relay.log()


def test_when_needed_starts_over_on_a_restored_server(new_cluster, new_relay):
    with new_cluster().create_database() as db:
        db.sql(TABLE)
        relay = new_relay(db, "file", {"snapshot.mode": "when_needed"})
        relay.start().catch_up()
        stop(relay)
        backup = servers.copy_data(db)
        db.sql("INSERT INTO t VALUES (2)")
        relay.start().catch_up()
        stop(relay)
        end = servers.end_of_wal(db)
        servers.restore(db, backup)
        servers.write_past(db, end)
        relay.start().until(lambda: len(sent(relay)) == 3, "the second load")
        assert sent(relay) == ["r1", "c2", "r1"] and "it was restored" in relay.log()


def test_the_slot_is_dropped_at_a_clean_stop_only(db, new_relay, plugin):
    db.sql(TABLE)
    relay = new_relay(db, "file", {"slot.drop.on.stop": True, "decoding.plugin": plugin})
    relay.start().catch_up()
    relay.kill()
    Slot(db, "cdc").wait_until_free()
    relay.start().catch_up()
    relay.stop()
    assert sent(relay) == ["r1"]
    assert relay.slot("slot_name") is None and not db.column("SELECT pubname FROM pg_publication")
    relay.start().catch_up()
    assert sent(relay) == ["r1", "r1"]


def test_the_heartbeats_query_runs_beside_the_stream(db, new_relay):
    db.sql(f"{TABLE}; CREATE TABLE beats (id serial PRIMARY KEY); SELECT pg_advisory_lock(1)")
    query = "SELECT pg_advisory_xact_lock(1); INSERT INTO beats DEFAULT VALUES;"
    settings = {"heartbeat.interval.ms": 50, "heartbeat.action.query": query, "table.include.list": "public.t"}
    relay = new_relay(db, "file", settings)
    relay.start().until(lambda: "heartbeat.action.query has failed" in relay.log(), "the query to give way")
    relay.catch_up()
    db.sql("SELECT pg_advisory_unlock(1)")
    relay.until(lambda: db.value("SELECT count(*) >= 3 FROM beats"), "three heartbeats")


def test_a_stop_cancels_a_heartbeat_query_that_is_running(db, new_relay):
    running = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    db.sql(TABLE)
    relay = new_relay(db, "file", {"heartbeat.interval.ms": 50, "heartbeat.action.query": "SELECT pg_sleep(3600)"})
    relay.start().until(lambda: db.value(running) == 1, "the query to run")
    relay.stop()
    wait_until(lambda: db.value(running) == 0, "the query to end", timeout=30)


def test_replica_identities_are_set_where_that_does_no_harm(db, new_relay):
    def identities():
        return "".join(
            db.column("SELECT relreplident::text FROM pg_class WHERE relname ~ '^t[0-9]( X)?$' ORDER BY relname")
        )

    db.sql("""
        CREATE TABLE "t1 X" (id int); CREATE TABLE t2 (id int NOT NULL); CREATE UNIQUE INDEX "Key" ON t2 (id);
        CREATE TABLE t3 (id int PRIMARY KEY); CREATE PUBLICATION theirs FOR TABLE t3;
        CREATE TABLE t4 (id int); CREATE TABLE t5 (id int)""")
    rules = "public.t1.*:full, public.t2:INDEX Key,public.t3:NOTHING,public.t[45]:FULL"
    settings = {"replica.identity.autoset.values": rules, "table.exclude.list": "public.t4", "snapshot.mode": "never"}
    relay = new_relay(db, "file", settings)
    assert 'ALTER TABLE ONLY "public"."t1 X" REPLICA IDENTITY FULL' in relay.call("check").stdout
    assert identities() == "ddddd"

    with db.cluster.database(db.name) as reader:
        reader.sql("BEGIN; LOCK t5 IN ACCESS SHARE MODE")
        relay.start().catch_up()
        assert identities()[2:] == "ddd"
        reader.sql("ROLLBACK")
    relay.until(lambda: identities() == "fiddf", "the table that was in use")
    relay.until(lambda: "would make its UPDATE and DELETE fail" in relay.log(), "the warning")


def test_a_partitioned_table_that_is_listed_without_its_partitions_is_warned_of(db, new_relay, plugin):
    db.sql("""CREATE TABLE readings (id int PRIMARY KEY) PARTITION BY RANGE (id);
              CREATE TABLE low PARTITION OF readings DEFAULT; INSERT INTO readings VALUES (1)""")
    settings = {"defaults": "debezium", "table.include.list": "public.readings", "decoding.plugin": plugin}
    relay = new_relay(db, "file", settings)
    assert "publish.via.partition.root" in relay.call("check").stdout
    relay.start().catch_up()
    db.sql("INSERT INTO readings VALUES (2)")
    relay.catch_up()
    relay.until(lambda: "publish.via.partition.root" in relay.log(), "the warning")
    assert relay.file_records() == []


@pytest.mark.majors(15)
def test_a_default_publication_that_has_gone_or_is_passed_over_is_not_silent(db, new_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, card text); CREATE PUBLICATION dbz_publication FOR TABLE t (id)")
    connector = {"connector.class": "PostgresConnector", "plugin.name": "pgoutput", "schemas.enable": False}
    relay = new_relay(db, "file", connector | {"decoding.plugin": "wal2cdc"})
    relay.start().catch_up()
    relay.stop()
    assert "plugin.name" not in relay.log()
    Slot(db, "cdc").wait_until_free()
    db.sql("INSERT INTO t VALUES (1, 'secret')")
    db.sql("ALTER PUBLICATION dbz_publication RENAME TO other")
    assert "is gone" in relay.refusal()
    db.sql("ALTER PUBLICATION other RENAME TO dbz_publication")
    relay.start().catch_up()
    assert [record["value"]["after"] for record in relay.file_records()] == [{"id": 1}]

    relay.settings["publication.autocreate.mode"] = "filtered"
    assert "column lists and row filters do not apply" in relay.call("check").stderr


def test_partitions_take_the_identity_that_is_set_for_their_root(db, new_relay):
    db.sql("CREATE TABLE p (id int PRIMARY KEY, v int) PARTITION BY HASH (id)")
    db.sql("CREATE TABLE part PARTITION OF p FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO p VALUES (1, 7)")
    relay = new_relay(
        db, "file", {"table.include.list": "public.p", "replica.identity.autoset.values": "public.p:FULL"}
    )
    relay.start().catch_up()
    db.sql("DELETE FROM p")
    relay.catch_up()
    assert [it["value"]["before"] for it in relay.file_records() if it["value"]] == [None, {"id": 1, "v": 7}]
