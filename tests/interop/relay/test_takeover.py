"""The relay goes on from the slot of a real Debezium."""

import json

from harness import Slot, wait_until
from harness.managed import ROLE
from interop.relay import connect, ledger

TOPIC = "takeover.public.accounts"


def test_debezium_is_stopped_under_load_and_the_topic_replays_to_the_table(managed_db, broker, new_relay):
    db = managed_db
    db.sql(ledger.SCHEMA)
    db.sql(ledger.UPSERT, 0, 499)
    document = {
        "name": "takeover",
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "database.hostname": "127.0.0.1",
        "database.port": db.cluster.port,
        "database.user": ROLE,
        "database.dbname": db.name,
        "slot.name": "debezium",
        "publication.autocreate.mode": "filtered",
        "table.include.list": "public.accounts",
        "topic.prefix": "takeover",
        "topic.creation.default.partitions": 3,
        "topic.creation.default.replication.factor": 1,
    }
    relay = new_relay(db, broker, document)

    def events():
        return [json.loads(record.value)["payload"] for record in broker.read(TOPIC) if record.value]

    with ledger.Writer(db, seed=1) as writer:
        with connect.worker(broker, connect.POSTGRES_SOURCE, relay.folder, document, flush_ms=500) as worker:
            wait_until(lambda: relay.slot("active") and relay.slot("confirmed_flush_lsn"), "Debezium's slot")
            first = relay.slot("confirmed_flush_lsn")
            wait_until(lambda: any(event["op"] != "r" for event in events()), "Debezium to stream")
            wait_until(lambda: relay.slot("confirmed_flush_lsn") != first, "Debezium to confirm a change")
            connect.stop(worker)
        Slot(db, "debezium").wait_until_free()
        from_debezium, written = len(events()), writer.transactions
        wait_until(lambda: writer.transactions > written + 10, "changes that nobody reads")
        relay.start().catch_up()
    relay.catch_up()

    found = events()
    assert ledger.replay(found) == ledger.table(db)
    assert found[from_debezium:] and all(event["op"] != "r" for event in found[from_debezium:])
    assert db.column("SELECT slot_name FROM pg_replication_slots") == ["debezium"]
