"""Relays that each take a shard."""

import zlib

import pytest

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


ROWS = "INSERT INTO t SELECT g, g FROM generate_series(1, 100) g"
FULL = "CREATE TABLE t (id int PRIMARY KEY, v int); ALTER TABLE t REPLICA IDENTITY FULL"
REPLACE_KEY = "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v)"
MIGRATIONS = {
    "key replaced": ([FULL, ROWS], REPLACE_KEY, True),
    "dropped": ([FULL, ROWS], "DROP TABLE t", True),
    "key out of order": (
        ["CREATE TABLE t (id int, v int, w int DEFAULT 7, PRIMARY KEY (w, id))", ROWS],
        "DROP TABLE t",
        True,
    ),
    "field renamed": (
        ["CREATE TYPE k AS (a int); CREATE TABLE t (id k PRIMARY KEY, v int)", ROWS.replace("g, g", "row(g)::k, g")],
        "ALTER TYPE k RENAME ATTRIBUTE a TO b",
        True,
    ),
    "key in the stream": (["CREATE TABLE t (id int PRIMARY KEY, v int)", ROWS], REPLACE_KEY, False),
    "column added": ([FULL, ROWS], "ALTER TABLE t ADD w int", False),
}


@pytest.fixture
def pair(db, new_relay):
    db.sql("CREATE TABLE first (id int PRIMARY KEY)")
    db.sql("CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root)")
    usual = {"decoding.plugin": "pgoutput", "publication.name": "everything"}
    relays = [new_relay(db, "file", usual | {"shard": f"{n}/2", "slot.name": f"half{n}"}) for n in (1, 2)]
    for relay in relays:
        relay.start().catch_up()
    return relays


def values_sent(relays):
    for relay in relays:
        relay.catch_up()
    return sorted(record["value"]["after"]["v"] for relay in relays for record in relay.file_records())


@pytest.mark.parametrize("migration", MIGRATIONS)
def test_a_relay_that_misses_a_migration_under_pgoutput_loses_no_row(db, pair, migration):
    before, after, is_in_doubt = MIGRATIONS[migration]
    pair[1].stop()
    for statement in before:
        db.sql(statement)
    pair[0].catch_up()
    db.sql(after)
    pair[1].start()
    values = values_sent(pair)
    assert (sorted(set(values)) if is_in_doubt else values) == list(range(1, 101))
    assert ("sends all rows" in pair[1].log()) == is_in_doubt


def test_the_doubt_ends_with_the_migration(db, pair):
    pair[1].stop()
    for statement in [FULL, "INSERT INTO t VALUES (0, 0)", REPLACE_KEY, ROWS]:
        db.sql(statement)
    pair[1].start()
    assert [value for value in values_sent(pair) if value] == list(range(1, 101))


def test_relays_that_have_met_different_partitions_lose_no_row(db, pair):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL) PARTITION BY RANGE (id);
              CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (1000);
              CREATE TABLE high PARTITION OF t FOR VALUES FROM (1000) TO (2000);
              CREATE UNIQUE INDEX by_v ON high (v); ALTER TABLE high REPLICA IDENTITY USING INDEX by_v""")
    db.sql("INSERT INTO t VALUES (1500, 0)")
    pair[0].catch_up()
    pair[0].stop()
    pair[0].start()
    db.sql(ROWS)
    assert set(values_sent(pair)) == set(range(101))
    assert "replica identity lacks its key" in pair[1].log()
