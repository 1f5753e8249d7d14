"""`shard`: the shards together give what one reader does, each key in one of them."""

import json
import zlib

import psycopg2
import pytest

SHARDS = [f"{number}/3" for number in (1, 2, 3)]
RECORDS = {"format": "record"}


def shard_of(key):
    texts = [json.dumps(value, ensure_ascii=False, separators=(",", ":")) for value in key.values()]
    text = ",".join(text[1:-1] if text.startswith('"') else text for text in texts)
    return f"{zlib.crc32(text.encode()) % 3 + 1}/3"


def steady(record):
    """A record without what depends on the reader."""
    if not (event := record["value"]):
        return record
    return record | {"value": event | {"ts_ms": None, "source": event["source"] | {"last": None}}}


def test_each_shard_has_its_keys_events_as_one_reader_has_them(db, slot):
    db.sql("CREATE TABLE t (id int, name text, n int, PRIMARY KEY (id, name))")
    db.sql("""INSERT INTO t SELECT g, 'é"' || g % 7 FROM generate_series(1, 200) g""")
    # A key that is stored compressed, and is not logged again while it stays the same.
    db.sql("INSERT INTO t SELECT g, repeat('long', 2000) FROM generate_series(1, 10) g")
    db.sql(
        "UPDATE t SET n = 1 WHERE id % 2 = 0; UPDATE t SET id = -id WHERE id % 5 = 0; DELETE FROM t WHERE id % 3 = 0"
    )
    db.sql("ALTER TABLE t RENAME id TO number; ALTER TABLE t ALTER number TYPE bigint; UPDATE t SET n = 2")

    whole = slot.peek(RECORDS)
    for shard in SHARDS:
        own = [steady(record) for record in whole if shard_of(record["key"]) == shard]
        assert len(own) > len(whole) / 5
        assert list(map(steady, slot.peek(RECORDS | {"shard": shard}))) == own


def test_what_has_no_usable_key_goes_to_the_first_shard_and_a_truncate_to_all(db, slot):
    db.sql("CREATE TABLE plain (n int); CREATE TABLE other (id int PRIMARY KEY, code int NOT NULL UNIQUE)")
    db.sql("ALTER TABLE other REPLICA IDENTITY USING INDEX other_code_key")
    db.sql(
        "INSERT INTO plain SELECT generate_series(1, 9); INSERT INTO other SELECT n, -n FROM plain; DELETE FROM other"
    )
    db.sql("SELECT pg_logical_emit_message(true, 'note', 'a'), pg_logical_emit_message(false, 'note', 'b')")
    db.sql("TRUNCATE plain")
    options = {"message.prefix.include.list": "note"}
    found = ["".join(event["op"] for event in slot.peek(options | {"shard": shard})) for shard in SHARDS]
    assert found == ["c" * 18 + "d" * 9 + "mmt", "t", "t"]


def test_an_outbox_is_shared_out_by_aggregate_and_ordinals_never_meet(db, slot):
    db.sql("CREATE TABLE outbox (id serial PRIMARY KEY, aggregatetype text, aggregateid text, payload text)")
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    message = "json_build_object('aggregatetype', 'a', 'aggregateid', g::text, 'payload', 'p')::text"
    db.sql(f"""
        INSERT INTO outbox (aggregatetype, aggregateid, payload) SELECT 'a', g % 9, 'p' FROM generate_series(1, 45) g;
        DELETE FROM outbox;
        SELECT pg_logical_emit_message(true, 'out', {message}) FROM generate_series(0, 8) g;
        SELECT pg_logical_emit_message(true, 'out', 'no JSON');
        INSERT INTO t SELECT generate_series(1, 60)""")
    options = RECORDS | {"outbox.table": "public.outbox", "outbox.prefix": "out"}
    shards = {shard: slot.peek(options | {"shard": shard}) for shard in SHARDS}
    routed = [(shard, it["key"]) for shard, records in shards.items() for it in records if "outbox" in it["topic"]]
    assert len(routed) == 54 and all(shard_of({"id": key}) == shard for shard, key in routed)
    others = [it["value"] for records in shards.values() for it in records if "outbox" not in it["topic"]]
    assert len({event["source"]["ordinal"] for event in others}) == len(others) == 61


def test_a_snapshot_and_a_backfill_give_the_shards_rows(db):
    db.sql("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a SELECT generate_series(1, 100)")
    db.sql(
        "CREATE TABLE b (id text PRIMARY KEY); INSERT INTO b SELECT repeat(g::text, 3000) FROM generate_series(1, 30) g"
    )
    keys = [{"id": key} for table in "ab" for key in db.column(f"SELECT id FROM {table}")]
    ordinals = []
    for number, shard in enumerate(SHARDS):
        own, options = [key for key in keys if shard_of(key) == shard], json.dumps({"shard": shard})
        events = db.column("SELECT data::json FROM wal2cdc.snapshot(%s)", options)
        assert [event["after"] for event in events] == own
        assert (events[0]["source"]["snapshot"], events[-1]["source"]["snapshot"]) == ("first", "last")
        ordinals += [event["source"]["ordinal"] for event in events]

        db.sql("SELECT wal2cdc.create_feed(%s, %s)", feed := f"feed{number}", options)
        db.sql("CALL wal2cdc.backfill(%s)", feed)
        backfilled = [event["after"] for event in db.column("SELECT data FROM wal2cdc.pull(%s)", feed)]
        assert sorted(backfilled, key=str) == sorted(own, key=str)
    assert len(set(ordinals)) == len(keys)


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2", "a/b", "1/2000"])
def test_a_shard_that_cannot_be_is_refused(slot, shard):
    with pytest.raises(psycopg2.Error, match="2/4"):
        slot.peek({"shard": shard})
