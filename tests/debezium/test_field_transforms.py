"""Kafka's transforms of fields and CloudEvents, where no recording can show them."""

import json
from datetime import UTC, datetime, timedelta

import psycopg2
import pytest

FLATTEN = ("io.debezium.transforms.ExtractNewRecordState", {})
CLOUD_EVENTS = {"value.converter": "io.debezium.converters.CloudEventsConverter"}
SECRET = "ann@example.org"


def chain(*steps):
    options = {"transforms": ",".join(f"t{index}" for index in range(len(steps)))}
    for index, (name, settings) in enumerate(steps):
        options[f"transforms.t{index}.type"] = name if "." in name else f"org.apache.kafka.connect.transforms.{name}"
        options |= {f"transforms.t{index}.{setting}": value for setting, value in settings.items()}
    return options


def read(slot, options):
    return slot.peek({"config": {"format": "record"} | options})


def mask(fields, part="Value"):
    return (f"MaskField${part}", {"fields": fields, "replacement": "***"})


@pytest.fixture
def people(db, slot):
    db.sql("CREATE TABLE people (id int PRIMARY KEY, email text, photo bytea, age int)")
    db.sql("INSERT INTO people VALUES (1, %s, 'x', 30)", SECRET)
    db.sql("UPDATE people SET age = 31")
    db.sql("DELETE FROM people")
    return slot


def test_a_mask_on_an_envelope_covers_both_images(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, email text, source text, n int); ALTER TABLE t REPLICA IDENTITY FULL")
    db.sql("INSERT INTO t VALUES (1, %s, 's', 1); UPDATE t SET email = NULL", SECRET)
    _, update = read(slot, chain(mask("after.email,source")) | {"before.image": "changed"})
    assert update["value"]["before"] == {"id": 1, "email": "***"}
    assert update["value"]["after"] == {"id": 1, "email": None, "source": "***", "n": 1}
    assert update["value"]["source"]["table"] == "t"


def test_images_keep_their_columns_and_tombstones_pass(people):
    insert, update, delete, tombstone = read(people, chain(mask("email")))
    assert insert["value"]["after"]["email"] == "***"
    assert (update["value"]["before"], delete["value"]["before"]) == (None, {"id": 1})
    assert (tombstone["key"], tombstone["value"]) == ({"id": 1}, None)


def test_a_masked_key_is_masked_in_the_headers_of_a_key_change(db, slot):
    db.sql("CREATE TABLE t (email text PRIMARY KEY); INSERT INTO t VALUES (%s)", SECRET)
    db.sql("UPDATE t SET email = 'bo@example.org'")
    records = read(slot, chain(mask("email"), mask("email", "Key")))
    assert records[-1]["headers"] == {"__debezium.oldkey": {"email": "***"}}
    assert "example.org" not in json.dumps(records)


def test_a_masked_value_is_not_asked_for_again(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a text, b text); ALTER TABLE t ALTER a SET STORAGE EXTERNAL")
    db.sql("ALTER TABLE t ALTER b SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, repeat('a', 9000), repeat('b', 9000))")
    db.sql("UPDATE t SET id = id")
    _, update = read(slot, chain(FLATTEN, mask("a")) | {"record.reselect": '{"unavailable": true}'})
    assert update["value"]["a"] == "***"
    assert [wanted["field"] for wanted in update["reselect"]["columns"]] == ["b"]

    omitting = {"record.reselect": '{"unavailable": true}', "unavailable.value.mode": "omit"}
    _, update = read(slot, chain(mask("a")) | omitting)
    assert update["value"]["after"] == {"id": 1}
    assert update["value"]["source"]["unavailable"] == ["after.a", "after.b"]
    assert [wanted["field"] for wanted in update["reselect"]["columns"]] == ["b"]


def test_replace_field_under_the_names_that_kafka_had_before_4(people):
    steps = FLATTEN, ("ReplaceField$Value", {"whitelist": "id,age,email", "blacklist": "email"})
    assert read(people, chain(*steps))[0]["value"] == {"id": 1, "age": 30}


def test_what_does_not_fit_a_table_is_an_error(people):
    for steps, problem in [
        ([("ExtractField$Key", {"field": "uid"})], 'key of table public.people has no field "uid"'),
        ([("ValueToKey", {"fields": "id"})], 'has no field "id"'),
        ([FLATTEN, ("ValueToKey", {"fields": "email"})], "tombstone"),
        ([FLATTEN, ("MaskField$Value", {"fields": "photo"})], "cannot be masked"),
        ([FLATTEN, mask("age")], "cannot hold the replacement"),
        ([FLATTEN, ("ReplaceField$Value", {"renames": "age:id"})], 'two fields named "id"'),
        ([FLATTEN, ("InsertField$Value", {"topic.field": "age"})], 'two fields named "age"'),
        ([("ExtractField$Key", {"field": "id"}), ("InsertField$Key", {"topic.field": "t"})], "has no fields"),
        ([("ReplaceField$Value", {"exclude": "after"}), FLATTEN], 'no "after" to flatten'),
        ([mask("email"), (FLATTEN[0], {"add.headers": "after.email"})], "would send it in clear"),
    ]:
        with pytest.raises(psycopg2.errors.InvalidParameterValue, match=problem):
            read(people, chain(*steps))


def test_records_of_no_table_pass_a_transform_for_rows(people):
    options = chain(("ExtractField$Value", {"field": "after"})) | {"provide.transaction.metadata": True}
    begin, row, *_ = read(people, options)
    assert (begin["value"]["status"], row["value"]["age"]) == ("BEGIN", 30)


def test_a_cloud_events_id_and_time_are_those_of_its_change(people):
    event = read(people, CLOUD_EVENTS | {"defaults": "debezium"})[0]["value"]
    source = read(people, {"defaults": "debezium"})[0]["value"]["source"]
    assert event["id"] == "name:cdc;lsn:{lsn};txId:{txId};sequence:{sequence}".format(**source)
    assert event["iodebeziumlsn"] == str(source["lsn"])
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=source["ts_ms"])
    assert event["time"] == time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def test_a_cloud_event_carries_a_message_and_says_what_it_lacks(db, slot):
    db.sql("CREATE TABLE t (a int); INSERT INTO t VALUES (1); DELETE FROM t")
    db.sql("SELECT pg_logical_emit_message(true, 'note', 'hi')")
    options = CLOUD_EVENTS | {"value.converter.json.schemas.enable": False, "message.prefix.include.list": "note"}
    _, delete, message = (event["data"] for event in slot.peek({"config": options}))
    assert delete == {"before": None, "after": None, "unavailable": ["before"]}
    assert message == {"message": {"prefix": "note", "content": "aGk="}}


def test_a_schema_change_is_a_cloud_event_too(db, slot):
    db.sql("CREATE TABLE t (a int)")
    (event,) = slot.peek({"config": CLOUD_EVENTS | {"include.schema.changes": True}})
    assert (event["iodebeziumop"], event["iodebeziumtable"]) == ("s", "t")
    assert event["data"]["payload"]


def test_what_cloud_events_cannot_do_is_refused(slot):
    for options, named in [
        ({"value.converter.serializer.type": "avro"}, "value.converter.serializer.type"),
        ({"value.converter.data.serializer.type": "avro"}, "value.converter.data.serializer.type"),
        ({"value.converter.metadata.source": "header"}, "value.converter.metadata.source"),
        ({"flatten": True}, "CloudEventsConverter"),
    ]:
        with pytest.raises(psycopg2.Error, match=named):
            read(slot, CLOUD_EVENTS | options)
