"""Documents of earlier Debezium releases, and what people leave in them, keep their meaning."""

import json

import psycopg2
import pytest

CONNECTOR = {
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "format": "record",
    "schemas.enable": False,
}
UNWRAP = {"transforms": "u", "transforms.u.type": "io.debezium.transforms.ExtractNewRecordState"}
ROW, GONE = {"id": 1}, {"id": 1, "__deleted": "true"}


def read(slot, options):
    return slot.peek({"config": CONNECTOR | options})


def warnings_of(db, sql, *arguments):
    db.connection.notices.clear()
    db.sql(sql, *arguments)
    return [notice.splitlines()[0] for notice in db.connection.notices]


def test_older_handling_of_deletes(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); DELETE FROM t")
    for settings, after_the_insert in [
        ({"drop.tombstones": True}, []),
        ({"drop.tombstones": False}, [None]),
        ({"delete.handling.mode": "none"}, [None]),
        ({"delete.handling.mode": "none", "drop.tombstones": False}, [None, None]),
        ({"delete.handling.mode": "rewrite"}, [GONE]),
        ({"delete.handling.mode": "rewrite", "drop.tombstones": False}, [GONE, None]),
        ({"drop.deletes": False}, [None]),
        ({"type": "io.debezium.transforms.UnwrapFromEnvelope"}, []),
        ({"delete.handling.mode": "drop", "delete.tombstone.handling.mode": "rewrite"}, [GONE]),
    ]:
        records = read(slot, UNWRAP | {f"transforms.u.{name}": value for name, value in settings.items()})
        assert [record["value"] for record in records[1:]] == after_the_insert, settings


def test_source_fields_and_the_operation_header(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    settings = {"transforms.u.add.source.fields": "table, schema", "transforms.u.operation.header": True}
    (record,) = read(slot, UNWRAP | settings)
    assert record["value"] == ROW | {"__table": "t", "__schema": "public"}
    assert record["headers"] == {"__debezium-operation": "c"}


def test_older_lists_and_names(db, slot):
    db.sql('CREATE TABLE t (id int PRIMARY KEY, "a b" int, secret text); CREATE TABLE other (id int)')
    db.sql("INSERT INTO t VALUES (1, 2, 'x'); INSERT INTO other VALUES (1); TRUNCATE t")
    older = {
        "database.server.name": "shop",
        "table.whitelist": "public.t",
        "schema.blacklist": "audit",
        "column.blacklist": "public.t.secret",
        "sanitize.field.names": True,
        "truncate.handling.mode": "include",
        "provide.transaction.metadata": True,
        "transaction.topic": "tx.${database.server.name}",
    }
    records = read(slot, older)
    assert [record["topic"] for record in records] == ["tx.shop", "shop.public.t", "shop.public.t", "tx.shop"]
    assert (records[1]["value"]["after"], records[2]["value"]["op"]) == ({"id": 1, "a_b": 2}, "t")
    present = {"topic.prefix": "new", "table.include.list": "public.other", "provide.transaction.metadata": False}
    assert [record["topic"] for record in read(slot, older | present)] == ["new.public.other"]


def test_older_outbox_settings(db, slot):
    db.sql("CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, owner text, payload text)")
    db.sql("INSERT INTO outbox VALUES (1, 'order', 'ann', 'p')")
    (record,) = read(slot, {"outbox.table": "public.outbox", "outbox.table.field.event.payload.id": "owner"})
    assert record["key"] == "ann"


def test_a_read_warns_once_of_each_older_setting(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    options = {"table.whitelist": "public.t", "transforms.old.type": "com.example.Old", "transforms.old.size": 1}
    peek = "SELECT pg_logical_slot_peek_changes('cdc', NULL, NULL, 'config', %s)"
    older, unlisted = warnings_of(db, peek, json.dumps(options))
    assert "table.whitelist" in older
    assert "transforms.old.*" in unlisted


def test_a_feed_keeps_older_settings_and_warns_when_it_is_made(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, secret text)")
    options = {"database.server.name": "shop", "column.blacklist": "public.t.secret", "_comment": {"by": "ann"}}
    assert len(warnings_of(db, "SELECT wal2cdc.create_feed('older', %s)", json.dumps(options))) == 2
    db.sql("INSERT INTO t VALUES (1, 'x')")
    assert warnings_of(db, "SELECT wal2cdc.peek('older')") == []
    (event,) = db.column("SELECT data FROM wal2cdc.pull('older')")
    assert (event["source"]["name"], event["after"]) == ("shop", ROW)


def test_all_refusals_come_in_one_error(slot):
    options = {
        "value.converter": "io.confluent.connect.avro.AvroConverter",
        "value.converter.auto.register.schemas": False,
        "replica.identity.autoset.values": "public.t:FULL",
        "transforms": "mine",
        "transforms.mine.type": "com.example.Mine",
        "transforms.mine.size": 1,
        "tabel.include.list": "t",
    }
    with pytest.raises(psycopg2.errors.FeatureNotSupported, match="4 settings are refused") as refused:
        read(slot, options)
    for name in ["value.converter", "replica.identity.autoset.values", "com.example.Mine", "tabel.include.list"]:
        assert name in refused.value.diag.message_primary
    assert refused.value.diag.message_hint.count("wal2cdc-relay has") == 2
