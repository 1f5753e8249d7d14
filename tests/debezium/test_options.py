"""Each of Debezium's options works, is set aside, or is refused by name."""

import json
from pathlib import Path

import psycopg2
import pytest

LINES = Path(__file__).with_name("options.properties").read_text().splitlines()
DEFAULTS = dict(line.split("=", 1) for line in LINES if not line.startswith("#"))
DOCUMENT = {
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "topic.prefix": "shop",
    "transforms": "flat,outbox,route",
    "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
    "transforms.route.type": "io.debezium.transforms.ByLogicalTableRouter",
    "transforms.route.topic.regex": "a",
    "transforms.route.topic.replacement": "b",
}


def refusal(slot, config):
    try:
        slot.peek({"config": {"name": "connector", "config": config}})
    except psycopg2.Error as error:
        return error.diag.message_primary
    return None


def test_every_default_is_accepted(slot):
    refusals = {name: refusal(slot, {name: default} | DOCUMENT) for name, default in DEFAULTS.items() if default}
    assert [name for name, message in refusals.items() if message] == ["extended.headers.enabled"]


def test_no_option_is_unknown_and_a_refusal_names_it(slot):
    refusals = {name: refusal(slot, DOCUMENT | {name: "other"}) for name in DEFAULTS if name not in DOCUMENT}
    refusals = {name: message for name, message in refusals.items() if message}
    assert [message for message in refusals.values() if "unknown option" in message] == []
    # A regex is named by way of its replacement.
    assert [name for name, message in refusals.items() if name.removesuffix("regex") not in message] == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("value.converter", "io.confluent.connect.avro.AvroConverter"),
        ("key.converter", "org.apache.kafka.connect.storage.StringConverter"),
        ("snapshot.select.statement.overrides", "public.t"),
        ("slot.stream.params", "origin=none"),
        ("post.processors", "reselect"),
        ("topic.naming.strategy", "com.example.Names"),
    ],
)
def test_option_that_would_shape_events_is_refused(slot, name, value):
    with pytest.raises(psycopg2.errors.FeatureNotSupported, match=name):
        slot.peek({name: value})


def test_a_post_processor_is_left_to_the_relay(slot):
    with pytest.raises(psycopg2.errors.FeatureNotSupported, match="wal2cdc-relay runs the reselect"):
        slot.peek({"post.processors": "a", "a.type": "io.debezium.processors.reselect.ReselectColumnsPostProcessor"})


def test_connect_document_as_people_write_it(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, fee numeric(4,1)); INSERT INTO t VALUES (1, 2.5)")
    config = {
        "connector.class": DOCUMENT["connector.class"],
        "tasks.max": 1,
        "database.hostname": "localhost",
        "plugin.name": "pgoutput",
        "publication.name": "dbz_publication",
        "publication.autocreate.mode": "filtered",
        "topic.prefix": "shop",
        "table.include.list": "public.t",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "key.converter.schemas.enable": "false",
        "value.converter.decimal.format": "NUMERIC",
    }
    (message,) = slot.messages({"format": "record", "config": {"name": "shop", "config": config}})
    record = json.loads(message.text)
    assert (record["topic"], record["key"]) == ("shop.public.t", {"id": 1})
    assert record["value"]["payload"]["after"] == {"id": 1, "fee": 2.5}


def test_heartbeat_topics(db, slot):
    db.sql("SELECT pg_logical_emit_message(true, 'wal2cdc.heartbeat', '')")
    for options, topic in [
        ({}, "__debezium-heartbeat.cdc"),
        ({"topic.heartbeat.prefix": "beat", "topic.delimiter": "_"}, "beat_cdc"),
        ({"topic.heartbeat.name": "beats"}, "beats"),
    ]:
        (record,) = slot.peek({"format": "record", "heartbeat.interval.ms": 1} | options)
        assert record["topic"] == topic


def test_adjusted_names_that_collide_are_refused(db, slot):
    db.sql('CREATE TABLE t ("a b" int, a_b int); INSERT INTO t VALUES (1, 2)')
    with pytest.raises(psycopg2.errors.InvalidParameterValue, match="same name"):
        slot.peek({"field.name.adjustment.mode": "avro"})
    assert slot.peek({"field.name.adjustment.mode": "avro_unicode"})[0]["after"] == {"a_u0020b": 1, "a_u005fb": 2}


def test_default_that_cannot_be_computed_does_not_block_the_slot(db, slot):
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, a int DEFAULT 1 / 0, b varchar(1) DEFAULT 'long', c int2 DEFAULT 99999)"
    )
    db.sql("INSERT INTO t VALUES (1, 1, 'b', 1); DELETE FROM t")
    assert slot.peek({"defaults": "debezium"})[1]["before"] == {"id": 1, "a": None, "b": "long", "c": None}
