"""What no recording can show: the short spellings, the outbox without a table, and Kafka's own fields."""

import json

import psycopg2
import pytest

RECORDS = {"format": "record"}
OUTBOX = "CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, payload jsonb);"


def brief(records):
    return [(record["topic"], record["key"], record["value"]) for record in records]


def test_outbox_table_leaves_payloads_untouched_and_other_tables_alone(db, slot):
    db.sql(f"""{OUTBOX} CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
        INSERT INTO outbox VALUES (1, 'a', 'k', '{{"a":null,"b":[1,"x"],"c":[]}}'), (2, 'a', 'k', NULL);
        DELETE FROM outbox""")
    options = {"outbox.table": "public.outbox", "outbox.route.tombstone.on.empty.payload": True, "flatten": True}
    assert brief(slot.peek(RECORDS | options)) == [
        ("cdc.public.t", {"id": 1}, {"id": 1}),
        ("outbox.event.a", "k", {"a": None, "b": [1, "x"], "c": []}),
        ("outbox.event.a", "k", None),
    ]


def test_outbox_without_a_table(db, slot):
    event = {"id": 7, "aggregatetype": "order", "aggregateid": "k", "payload": {"n": 1}}
    db.sql("BEGIN; SELECT pg_logical_emit_message(true, 'events', %s); ROLLBACK", json.dumps(event))
    for content in (json.dumps(event), "no JSON", "{}"):
        db.sql("SELECT pg_logical_emit_message(true, 'events', %s)", content)
    routed, *malformed = slot.peek(RECORDS | {"outbox.prefix": "events"})
    assert routed == {"topic": "outbox.event.order", "key": "k", "value": {"n": 1}, "headers": {"id": 7}}
    assert [record["topic"] for record in malformed] == ["cdc.message"] * 2


def test_outbox_gives_the_relay_a_partition_and_a_timestamp(db, slot):
    db.sql(f"{OUTBOX} ALTER TABLE outbox ADD shard int, ADD at timestamptz")
    db.sql(
        "INSERT INTO outbox VALUES (1, 'a', 'k', '{}', 3, '1970-01-01 00:00:01.5Z'), (2, 'a', 'k', '{}', NULL, NULL)"
    )
    options = RECORDS | {
        "outbox.table": "public.outbox",
        "outbox.table.fields.additional.placement": "shard:partition",
        "outbox.table.field.event.timestamp": "at",
    }
    assert list(slot.peek(options)[0]) == ["topic", "key", "value", "headers"]
    records = slot.peek(options | {"record.position": True})
    assert [(record["partition"], record["timestamp"]) for record in records] == [(3, 1500), (None, None)]
    with pytest.raises(psycopg2.errors.InvalidParameterValue, match='"aggregateid".*is not a timestamp'):
        slot.peek(options | {"outbox.table.field.event.timestamp": "aggregateid"})


def test_a_record_can_name_its_table_and_operation_whatever_its_value(db, slot):
    db.sql(f"""{OUTBOX} CREATE TABLE "a""é" (id int PRIMARY KEY); INSERT INTO "a""é" VALUES (1); DELETE FROM "a""é" """)
    db.sql("INSERT INTO outbox VALUES (1, 'a', 'k', '{}')")
    records = slot.peek(RECORDS | {"outbox.table": "public.outbox", "record.source": True})
    assert records[0]["source"]["ts_ms"] == records[0]["value"]["source"]["ts_ms"]
    assert [record["source"] | {"ts_ms": 0} for record in records] == [
        {"schema": "public", "table": table, "op": op, "ts_ms": 0, "has_schema": False}
        for table, op in [('a"é', "c"), ('a"é', "d"), ('a"é', None), ("outbox", "c")]
    ]


def test_a_transactions_first_record_can_name_it(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    xids = [
        db.value(f"{change}; SELECT txid_current()") for change in ("INSERT INTO t VALUES (1), (2)", "DELETE FROM t")
    ]
    records = slot.peek(RECORDS | {"record.position": True, "record.transaction": True})
    positions = [record["position"] for record in records]
    assert [position.get("xid") for position in positions] == [xids[0], None, xids[1], None, None, None]
    assert ["ts_us" in position for position in positions] == [position["index"] == 1 for position in positions]
    assert positions[0]["ts_us"] // 1000 == records[0]["value"]["source"]["ts_ms"]
    assert "xid" not in slot.peek(RECORDS | {"record.position": True})[0]["position"]


def test_outbox_with_string_converters_has_no_schemas(db, slot):
    db.sql(f"""{OUTBOX} INSERT INTO outbox VALUES (1, 'a', 'k', '{{"n": 1}}')""")
    config = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "transforms": "outbox",
        "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.storage.StringConverter",
    }
    assert brief(slot.peek(RECORDS | config)) == [("outbox.event.a", "k", '{"n": 1}')]


def test_updated_outbox_row_stops_the_read_only_if_asked(db, slot):
    db.sql(f"{OUTBOX} INSERT INTO outbox VALUES (1, 'a', 'k', '1'); UPDATE outbox SET payload = '2'")
    options = {"outbox.table": "public.outbox"}
    assert slot.peek(options) == [1]
    with pytest.raises(psycopg2.errors.ObjectNotInPrerequisiteState, match="was updated"):
        slot.peek(options | {"outbox.table.op.invalid.behavior": "fatal"})


@pytest.mark.parametrize(
    "payload",
    ['{"a":' * 3000 + "1" + "}" * 3000, json.dumps({"a": [{f"k{n}": n} for n in range(20000)]})],
    ids=["deep", "wide"],
)
def test_payload_that_no_schema_should_describe_stays_a_string(db, slot, payload):
    db.sql(f"{OUTBOX} ALTER TABLE outbox ALTER payload TYPE text; INSERT INTO outbox VALUES (1, 'a', 'k', %s)", payload)
    options = {"defaults": "debezium", "outbox.table": "public.outbox", "outbox.table.expand.json.payload": True}
    assert slot.peek(options) == [payload]
    assert slot.peek(options | {"schemas.enable": True})[0]["payload"] == payload


def test_flatten_without_tombstones_keeps_the_delete(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); DELETE FROM t")
    assert slot.peek({"flatten": True}) == [{"id": 1, "__deleted": "false"}, {"id": 1, "__deleted": "true"}]
    assert brief(slot.peek(RECORDS | {"flatten.add.fields": "op"})) == [
        ("cdc.public.t", {"id": 1}, {"id": 1, "__op": "c"}),
        ("cdc.public.t", {"id": 1}, None),
    ]


def test_route(db, slot):
    db.sql("CREATE TABLE t_1 (id int PRIMARY KEY); INSERT INTO t_1 VALUES (1)")
    options = {"route.topic.regex": r"(.*)_\d", "route.topic.replacement": "$1", "route.key.field.name": "shard"}
    (record,) = slot.peek(RECORDS | options)
    assert (record["topic"], record["key"]) == ("cdc.public.t", {"id": 1, "shard": "cdc.public.t_1"})


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"transforms": "x", "transforms.x.type": "io.debezium.transforms.Filter"}, "transforms.x.type"),
        ({"transforms": "x"}, "transforms.x.type"),
        ({"flatten.drop.tombstones": "maybe"}, "flatten.drop.tombstones"),
        ({"flatten.add.fields": "tabel"}, "tabel"),
        ({"route.topic.regex": "a", "route.topic.replacement": "$1"}, "route.topic.replacement"),
    ],
)
def test_mistakes_are_named(slot, options, named):
    with pytest.raises(psycopg2.Error, match=named):
        slot.peek(options)
