"""Relays that each take a shard."""

import zlib

from interop.relay import ledger


def test_the_shards_load_stream_and_backfill_one_table_between_them(db, new_relay, plugin):
    db.sql(ledger.SCHEMA)
    db.sql(ledger.UPSERT, 0, 12_000)
    usual = {"decoding.plugin": plugin, "snapshot.max.threads": 2}
    relays = [new_relay(db, "file", usual | {"shard": f"{n}/3", "slot.name": f"shard{n}"}) for n in (1, 2, 3)]
    with ledger.Writer(db, seed=2):
        for relay in relays:
            relay.start().catch_up()
        assert relays[0].call("backfill").returncode == 0

    table, identities = ledger.table(db), []
    for place, relay in enumerate(relays):
        relay.catch_up()
        events = [record["value"] for record in relay.file_records() if record["value"]]
        own = {key: version for key, version in table.items() if zlib.crc32(str(key).encode()) % 3 == place}
        assert ledger.replay(events) == own
        identities += map(ledger.identity, events)
    assert len(set(identities)) == len(identities)
