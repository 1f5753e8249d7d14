"""Avro with a real registry and broker, read by Confluent's own client."""

import json
import subprocess
import urllib.parse
from decimal import Decimal

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from debezium.casefile import AVRO, CASES, load_case, read_lines
from harness import wait_until
from interop.relay.certificates import self_signed
from interop.relay.gateway import Gateway
from interop.relay.registry import avro_settings

CONNECTOR = {"connector.class": "io.debezium.connector.postgresql.PostgresConnector"}
SECRET = "p@ss/w:rd"
UNAVAILABLE = "__wal2cdc.unavailable"


def topic(relay, table="t"):
    return f"{relay.settings['topic.prefix']}.public.{table}"


@pytest.fixture
def consume(broker, registry):
    """Gives a topic's keys, values and headers."""
    deserialize = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))

    def read(name):
        count, messages = sum(broker.end_offsets(name).values()), []
        consumer = Consumer({"bootstrap.servers": broker.address, "group.id": name, "enable.auto.commit": False})
        try:
            consumer.assign([TopicPartition(name, 0, OFFSET_BEGINNING)])
            wait_until(lambda: messages.extend(consumer.consume(count, 0.05)) or len(messages) == count, "all records")
        finally:
            consumer.close()
        key, value = (SerializationContext(name, part) for part in (MessageField.KEY, MessageField.VALUE))
        return [(deserialize(it.key(), key), deserialize(it.value(), value), it.headers() or []) for it in messages]

    return read


@pytest.fixture
def new_avro_relay(db, broker, registry, new_relay):
    def make(settings=None, url=registry.url, both=None):
        return new_relay(db, broker, CONNECTOR | avro_settings(url, both) | (settings or {}))

    return make


def test_a_consumer_reads_through_an_added_column(db, registry, new_avro_relay, consume, plugin):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, total numeric(10,2)); INSERT INTO t VALUES (1, 12.3)")
    relay = new_avro_relay({"decoding.plugin": plugin})
    assert relay.call("check").returncode == 0 and registry.subjects(topic(relay)) == []
    relay.start().catch_up()
    db.sql("INSERT INTO t VALUES (2, -0.01)")
    db.sql("ALTER TABLE t ADD note text; INSERT INTO t VALUES (3, NULL, 'é🐘'); DELETE FROM t WHERE id = 1")
    relay.catch_up()

    assert [(key["id"], value and (value["op"], value["after"])) for key, value, _ in consume(topic(relay))] == [
        (1, ("r", {"id": 1, "total": Decimal("12.30")})),
        (2, ("c", {"id": 2, "total": Decimal("-0.01")})),
        (3, ("c", {"id": 3, "total": None, "note": "é🐘"})),
        (1, ("d", None)),
        (1, None),
    ]
    assert [len(registry.versions(f"{topic(relay)}-{part}")) for part in ("key", "value")] == [1, 2]


@pytest.mark.parametrize("preset", ["debezium", "readable"])
def test_a_value_that_does_not_fit_is_flagged_and_makes_no_new_schema(db, registry, new_avro_relay, consume, preset):
    db.sql(
        """CREATE TABLE t (id int PRIMARY KEY, d int DEFAULT 5, n numeric(5,1), a int[], r text NOT NULL DEFAULT '')"""
    )
    relay = new_avro_relay({"defaults": preset, "decimal.handling.mode": "precise"})
    relay.start().catch_up()
    db.sql("""INSERT INTO t VALUES (1, 1, 1, '{1}'), (2, NULL, 'NaN', '{{1},{2}}');
              DELETE FROM t WHERE id = 1""")
    relay.catch_up()

    usual, odd, deleted, *_ = consume(topic(relay))
    assert (usual[1]["after"], usual[2]) == ({"id": 1, "d": 1, "n": 1, "a": [1], "r": ""}, [])
    assert odd[1]["after"] == {"id": 2, "d": None, "n": None, "a": None, "r": ""}
    named = {*dict(odd[2])[UNAVAILABLE].decode().split(","), *(odd[1]["source"].get("unavailable") or [])}
    assert named == {"after.a", "after.n"}
    assert deleted[1]["before"]["id"] == 1
    assert len(registry.versions(f"{topic(relay)}-value")) == 1


def test_a_required_value_that_does_not_fit_is_refused(db, broker, new_avro_relay, consume):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n numeric(5,1) NOT NULL)")
    relay = new_avro_relay()
    relay.start().catch_up()
    db.sql("INSERT INTO t VALUES (1, 1), (2, 'NaN'), (3, 3)")
    assert relay.wait() == 1
    said = json.loads(relay.log().splitlines()[-1])
    assert all(text in said["message"] for text in ["public.t", 'with the key {"id":2} ', "after.n"]), said
    assert "decimal.handling.mode" in said["hint"]

    letters = topic(relay, "letters")
    relay.settings |= {"errors.tolerance": "all", "errors.deadletterqueue.topic.name": letters}
    relay.start().catch_up()
    assert [key["id"] for key, _, _ in consume(topic(relay))] == [1, 3]
    assert [json.loads(letter.key)["payload"] for letter in broker.read(letters)] == [{"id": 2}]


def test_an_incompatible_change_stops_the_relay_until_the_subject_allows_it(db, registry, new_avro_relay, consume):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, amount int); INSERT INTO t VALUES (1, 1)")
    relay = new_avro_relay()
    relay.settings |= {"errors.tolerance": "all", "errors.deadletterqueue.path": str(relay.folder / "letters")}
    relay.start().catch_up()
    subject = f"{topic(relay)}-value"
    registry.call("PUT", "config", subject, body={"compatibility": "BACKWARD"})
    db.sql("INSERT INTO t VALUES (2, 2); ALTER TABLE t ALTER amount TYPE text; INSERT INTO t VALUES (3, 'x')")

    assert relay.wait() == 1
    said = json.loads(relay.log().splitlines()[-1])["message"]
    assert "table public.t" in said and '"amount" has changed from optional int to optional string' in said
    assert subject in relay.refusal()
    assert [key["id"] for key, _, _ in consume(topic(relay))] == [1, 2]

    registry.call("PUT", "config", subject, body={"compatibility": "NONE"})
    relay.start().catch_up()
    assert [value["after"]["amount"] for _, value, _ in consume(topic(relay))] == [1, 2, "x"]


@pytest.mark.parametrize("registers", [True, False])
def test_taking_over_debeziums_subjects_registers_no_new_version(db, broker, registry, new_avro_relay, registers):
    case = load_case(CASES / "schema-all-types.sql")
    head = json.loads(read_lines(AVRO / f"{case.name}.avro.jsonl")[0])
    relay = new_avro_relay(both={"auto.register.schemas": registers})
    name = topic(relay, "everything")
    schemas = {
        part: text.replace("cdc.public.everything", name)
        for part, text in zip(["key", "value"], head["schemas"], strict=True)
    }
    ids = [registry.register(f"{name}-{part}", text) for part, text in schemas.items()]
    for statement in case.setup:
        statement.run(db)
    relay.settings |= case.options
    relay.start().catch_up()
    for statement in case.changes:
        statement.run(db)
    relay.catch_up()

    [record] = broker.read(name)
    assert [int.from_bytes(part[1:5]) for part in (record.key, record.value)] == ids
    assert {part: registry.versions(f"{name}-{part}") for part in schemas} == {it: [schemas[it]] for it in schemas}
    if not registers:
        db.sql("ALTER TABLE everything ADD extra int; UPDATE everything SET extra = 1")
        assert relay.wait() == 1
        last = json.loads(relay.log().splitlines()[-1])
        assert "is not registered" in last["message"] and '"extra" is new' in last["message"]
        registry.register(f"{name}-value", last["hint"].partition("register this schema: ")[2])
        relay.start().catch_up()
        assert len(broker.read(name)) == 2


@pytest.mark.parametrize("outage", [0, 503])
def test_a_registry_that_is_away_is_waited_for(db, registry, new_avro_relay, consume, outage):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    with Gateway(registry) as broken, Gateway(registry) as gateway:
        broken.outage = outage
        relay = new_avro_relay({"sink.commit.interval.ms": 200}, f"{broken.url}, {gateway.url}/")
        relay.start().catch_up()
        db.sql("INSERT INTO t VALUES (1)")
        relay.catch_up()
        gateway.outage = outage
        db.sql("INSERT INTO t VALUES (2); ALTER TABLE t ADD c int; INSERT INTO t VALUES (3)")
        relay.until(lambda: gateway.turned_away >= 3, "a few tries")
        assert "schema registry at" in relay.log()
        gateway.outage = None
        relay.catch_up()
    assert [key["id"] for key, _, _ in consume(topic(relay))] == [1, 2, 3]


def test_a_login_and_tls(db, registry, new_avro_relay, consume, tmp_path):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    server, client = self_signed(tmp_path, "registry"), self_signed(tmp_path, "relay")
    trust, keys, password = tmp_path / "trust.p12", tmp_path / "keys.p12", "store-secret"
    keytool = ["keytool", "-importcert", "-noprompt", "-file", server.path, "-keystore", trust, "-storepass", password]
    export = ["openssl", "pkcs12", "-export", "-in", client.path, "-inkey", client.key, "-passout", f"pass:{password}"]
    for command in (keytool, [*export, "-out", keys]):
        subprocess.run(command, check=True, capture_output=True)
    ssl = "schema.registry.ssl."
    login = {"basic.auth.credentials.source": "USER_INFO", "basic.auth.user.info": f"cdc:{SECRET}"}
    stores = {f"{ssl}truststore.location": str(trust), f"{ssl}keystore.location": str(keys)}
    stores |= {f"{ssl}{store}.password": password for store in ("truststore", "keystore")}
    pem = {f"{ssl}truststore.location": str(server.path), f"{ssl}keystore.key": client.key.read_text()}
    pem |= {f"{ssl}keystore.certificate.chain": client.path.read_text(), f"{ssl}keystore.type": "PEM"}

    with Gateway(registry, f"cdc:{SECRET}", server, client) as gateway:
        with_login = gateway.url.replace("//", f"//cdc:{urllib.parse.quote(SECRET, safe='')}@")
        for url, both, cause in [
            (with_login, {}, "certificate"),
            (gateway.url, stores, "401"),
            (f"{gateway.url}/elsewhere", stores | login, "schema.registry.url"),
            (gateway.url, stores | login | {f"{ssl}keystore.password": SECRET}, "password"),
            (gateway.url.replace("//", f"//cdc:{SECRET}@"), stores, "not a list of addresses"),
        ]:
            said = new_avro_relay(url=url, both=both).refusal()
            assert cause in said and "w:rd" not in said and "w%3Ard" not in said
            assert db.sql("SELECT FROM pg_replication_slots WHERE database = current_database()") == []
        assert new_avro_relay(url=with_login, both=pem).call("check").returncode == 0
        relay = new_avro_relay(url=gateway.url, both=stores | login)
        relay.start().catch_up()
    assert [key for key, _, _ in consume(topic(relay))] == [{"id": 1}]


def test_a_name_that_avro_does_not_allow_stops_the_relay_with_the_way_on(db, new_avro_relay, consume):
    db.sql('CREATE TABLE t (id int PRIMARY KEY, "1st col" int); INSERT INTO t VALUES (1, 2)')
    relay = new_avro_relay()
    said = relay.refusal()
    assert "public.t" in said and "1st col" in said and "field.name.adjustment.mode=avro" in said
    relay.settings["field.name.adjustment.mode"] = "avro"
    relay.start().catch_up()
    assert [value["after"] for _, value, _ in consume(topic(relay))] == [{"id": 1, "_1st_col": 2}]


def test_rows_from_before_a_not_null_have_the_earlier_schema(db, registry, new_avro_relay, consume, plugin):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, u int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1)")
    relay = new_avro_relay({"decoding.plugin": plugin})
    relay.start().catch_up()
    db.sql(
        "INSERT INTO t VALUES (2); UPDATE t SET u = id; ALTER TABLE t ALTER u SET NOT NULL; INSERT INTO t VALUES (3, 3)"
    )
    relay.catch_up()
    images = [[image and image["u"] for image in (it["before"], it["after"])] for _, it, _ in consume(topic(relay))]
    assert images == [[None, None], [None, None], [None, 1], [None, 2], [None, 3]]
    assert len(registry.versions(f"{topic(relay)}-value")) == 2


def test_a_delete_without_its_key_and_defaults_and_scales_that_avro_lacks(db, new_avro_relay, consume):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, u int NOT NULL UNIQUE, f float8 DEFAULT 'NaN', n numeric(5,-2));
              ALTER TABLE t REPLICA IDENTITY USING INDEX t_u_key""")
    relay = new_avro_relay()
    relay.start().catch_up()
    db.sql("INSERT INTO t VALUES (1, 5, 0.5, 12300); DELETE FROM t")
    relay.catch_up()
    (_, created, _), (key, deleted, headers), _ = consume(topic(relay))
    assert created["after"] == {"id": 1, "u": 5, "f": 0.5, "n": bytes([123])}
    assert (key, deleted["before"]["id"], headers) == ({"u": 5}, 0, [(UNAVAILABLE, b"before.id")])
