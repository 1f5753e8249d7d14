"""What is particular to Kinesis, Pub/Sub and Pulsar."""

import hashlib
import json

import pytest

from harness import Slot, parse_json
from interop.relay import servers
from interop.relay.sinks import layouts
from interop.relay.sinks.services import NO_CLOUD
from interop.relay.web import ask


@pytest.fixture(params=layouts.QUEUES)
def queue(request):
    return request.getfixturevalue(request.param)


def settings_of(db, queue):
    """The sink's settings under the relay's own names."""
    start = "debezium.sink."
    given = layouts.properties(db, queue).items()
    return {name.removeprefix("debezium."): value for name, value in given if name.startswith(start)}


def ids(queue, topic):
    return [parse_json(message.data)["after"]["id"] for message in queue.read(topic)]


def test_debezium_servers_file_gives_its_recorded_messages(db, queue, relay_into):
    layouts.prepare(db, queue)
    relay = relay_into({})
    relay.settings = layouts.properties(db, queue) | {"slot.name": "layout"}
    relay.start()
    layouts.change(db, queue, relay.until)
    relay.catch_up()
    recording = layouts.RECORDINGS / f"{type(queue).__name__.lower()}.json"
    assert layouts.describe(queue) == json.loads(recording.read_text())


def test_a_key_beyond_the_limit_is_hashed(db, queue, relay_into, prefix):
    db.sql("CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('short'), (repeat('é', 600))")
    queue.create(topic := f"{prefix}.public.t")
    relay_into(settings_of(db, queue)).start().catch_up()
    long = f'{{"id":"{"é" * 600}"}}'
    expected = long if queue.__class__.__name__ == "Pulsar" else hashlib.sha256(long.encode()).hexdigest()
    assert {message.key for message in queue.read(topic)} == {'{"id":"short"}', expected}


@pytest.mark.parametrize("queue", ["kinesis", "pubsub"], indirect=True)
def test_a_missing_topic_stops_the_relay_until_it_is_made(db, queue, relay_into, prefix):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    relay = relay_into(settings_of(db, queue))
    said = relay.refusal()
    assert f"{prefix}.public.t" in said and "the relay makes none" in said.splitlines()[-1]
    assert NO_CLOUD["AWS_SECRET_ACCESS_KEY"] not in said
    queue.create(f"{prefix}.public.t")
    relay.start().catch_up()
    assert ids(queue, f"{prefix}.public.t") == [1]


def test_a_route_that_the_queue_cannot_have_is_a_dead_letter(db, queue, relay_into, prefix, tmp_path):
    db.sql("CREATE TABLE outbox (id serial PRIMARY KEY, aggregatetype text, aggregateid text, payload text)")
    queue.create(prefix)
    settings = {"outbox.table": "public.outbox", "outbox.route.topic.replacement": "${routedByValue}"}
    settings |= {"errors.tolerance": "all", "errors.deadletterqueue.path": str(tmp_path / "letters")}
    relay = relay_into(settings_of(db, queue) | settings).start()
    relay.catch_up()
    routes = [None, "a/b", "__change_events", prefix]
    db.sql("INSERT INTO outbox (aggregatetype, aggregateid, payload) SELECT unnest(%s::text[]), 'k', 'p'", routes)
    relay.catch_up()
    letters = (tmp_path / "letters").read_text().splitlines()
    assert [json.loads(letter)["topic"] for letter in letters] == ["", *routes[1:3]]
    assert len(list(queue.read(prefix))) == 1


@pytest.mark.parametrize(
    ("queue", "settings", "cause"),
    [
        ("pubsub", {"heartbeat.interval.ms": 1000}, "topic.heartbeat.prefix"),
        ("pulsar", {"sink.pulsar.namespace": "nope"}, "public/nope"),
        ("pulsar", {"sink.pulsar.client.listenerName": "nope"}, "nope"),
    ],
    indirect=["queue"],
)
def test_check_finds_settings_that_cannot_work(db, queue, relay_into, settings, cause):
    done = relay_into(settings_of(db, queue) | settings).call("check")
    assert done.returncode == 1 and cause in done.stdout, done


def test_check_tries_the_queue(db, queue, relay_into, prefix):
    relay = relay_into(settings_of(db, queue))
    assert "ok      sink" in relay.call("check").stdout
    relay.settings = {name: str(value).replace(f":{queue.port}", ":1") for name, value in relay.settings.items()}
    done = relay.call("check")
    assert done.returncode == 1 and "error   sink: cannot reach" in done.stdout, done


def test_check_names_the_missing_streams_and_a_profile_signs_in(db, kinesis, relay_into, prefix):
    db.sql("CREATE TABLE there (id int PRIMARY KEY); CREATE TABLE missing (id int PRIMARY KEY)")
    kinesis.create(f"{prefix}.public.there")
    relay = relay_into(settings_of(db, kinesis) | {"sink.kinesis.credentials.profile": "cdc"})
    del relay.environment["AWS_ACCESS_KEY_ID"], relay.environment["AWS_SECRET_ACCESS_KEY"]
    (relay.folder / ".aws").mkdir()
    (relay.folder / ".aws/credentials").write_text("[cdc]\naws_access_key_id=a\naws_secret_access_key=b\n")
    errors = [line for line in relay.call("check").stdout.splitlines() if line.startswith("error")]
    assert len(errors) == 1 and f"{prefix}.public.missing" in errors[0]


def test_a_tombstone_that_is_asked_for_is_no_empty_message_in_pubsub(db, pubsub, relay_into, prefix):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    pubsub.create(topic := f"{prefix}.public.t")
    relay = relay_into(settings_of(db, pubsub) | {"tombstones.on.delete": True, "sink.pubsub.ordering.key": "all"})
    relay.start().catch_up()
    db.sql("DELETE FROM t")
    relay.catch_up()
    assert list(pubsub.read(topic))[2:] == [("all", b"", {"__wal2cdc.empty": "true"}, None)]


def test_pulsar_over_tls_with_a_token(db, pulsar, relay_into, prefix, tmp_path):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    (token := tmp_path / "token").write_text(pulsar.token[:-4] + "AAAA")
    client = {
        "serviceUrl": f"pulsar+ssl://127.0.0.1:1,127.0.0.1:{pulsar.tls_port}",
        "authPluginClassName": "org.apache.pulsar.client.impl.auth.AuthenticationToken",
        "authParams": f"file://{token}",
    }
    relay = relay_into({f"sink.pulsar.client.{name}": value for name, value in client.items()})
    assert "tlsTrustCertsFilePath" in relay.refusal()
    relay.settings["sink.pulsar.client.tlsTrustCertsFilePath"] = str(pulsar.certificate.path)
    said = relay.refusal()
    assert "Check the credentials" in said and pulsar.token[:40] not in said
    token.write_text(pulsar.token + "\n")
    relay.start().catch_up()
    assert ids(pulsar, f"{prefix}.public.t") == [1]


def test_pulsar_drops_a_replay_but_not_a_restored_servers_changes(new_cluster, pulsar, relay_into, prefix):
    db = new_cluster().create_database()
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    relay, topic = relay_into(settings_of(db, pulsar) | {"snapshot.mode": "no_data"}, db), f"{prefix}.public.t"
    relay.start().catch_up()
    relay.stop()
    backup = servers.copy_data(db)
    Slot(db, "cdc").wait_until_free()
    db.sql("SELECT pg_copy_logical_replication_slot('cdc', 'earlier')")
    db.sql("INSERT INTO t SELECT generate_series(1, 500)")

    def read_from_the_start():
        assert relay.call("reset").returncode == 0
        relay.start().catch_up()
        relay.stop()
        Slot(db, "cdc").wait_until_free()

    read_from_the_start()
    db.sql("SELECT pg_drop_replication_slot('cdc'), pg_copy_logical_replication_slot('earlier', 'cdc')")
    read_from_the_start()
    assert ids(pulsar, topic) == list(range(1, 501))

    servers.restore(db, backup)
    db.sql("INSERT INTO t VALUES (-1)")
    read_from_the_start()
    assert ids(pulsar, topic)[500:] == [-1]


def test_pulsar_loses_nothing_of_a_transaction_that_comes_back_with_other_records(db, pulsar, relay_into, prefix):
    db.sql("CREATE TABLE other (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY)")
    db.sql("""SELECT wal2cdc.create_feed('cdc', '{"skipped.operations": "d"}')""")
    relay, topic = relay_into(settings_of(db, pulsar) | {"snapshot.mode": "no_data"}), f"{prefix}.public.t"
    db.sql("SELECT pg_copy_logical_replication_slot('cdc', 'earlier')")
    db.sql("INSERT INTO other SELECT generate_series(1, 50); INSERT INTO t VALUES (1), (2); DELETE FROM t")
    relay.start().catch_up()
    relay.stop()

    Slot(db, "cdc").wait_until_free()
    db.sql("SELECT pg_drop_replication_slot('cdc'), pg_copy_logical_replication_slot('earlier', 'cdc')")
    db.sql("""SELECT wal2cdc.alter_feed('cdc', '{"skipped.operations": null, "table.include.list": "public.t"}')""")
    assert relay.call("reset").returncode == 0
    relay.start().catch_up()
    assert [parse_json(it.data)["op"] for it in pulsar.read(topic) if it.data][-2:] == ["d", "d"]


def test_pulsar_loses_nothing_when_keys_move_to_new_partitions(db, pulsar, relay_into, prefix):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    pulsar.create(topic := f"{prefix}.public.t")
    relay = relay_into(settings_of(db, pulsar) | {"snapshot.mode": "no_data"})
    db.create_slot("earlier")
    db.sql("INSERT INTO t SELECT generate_series(1, 100)")
    for partitions in (5, 6):
        ask(pulsar.admin_port, "POST", f"/admin/v2/persistent/public/default/{topic}/partitions", partitions)
        db.sql("SELECT pg_copy_logical_replication_slot('earlier', 'cdc')")
        relay.start().catch_up()
        relay.stop()
        Slot(db, "cdc").wait_until_free()
        db.sql("SELECT pg_drop_replication_slot('cdc')")
        assert relay.call("reset").returncode == 0
    assert sorted(ids(pulsar, topic)) == sorted([*range(1, 101)] * 2)


@pytest.mark.parametrize("first_note", ["", "x" * 4000], ids=["never as large", "limit lowered"])
def test_a_record_that_a_pulsar_topic_has_refused_is_no_repeat_later(db, pulsar, relay_into, prefix, first_note):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (0, %s)", first_note)
    relay, topic = relay_into(settings_of(db, pulsar)).start(), f"{prefix}.public.t"
    relay.catch_up()
    pulsar.limit_size(topic, 2000)
    db.sql("INSERT INTO t VALUES (1, ''), (2, repeat('x', 3000)), (3, '')")
    assert relay.wait() == 1 and "maximum message size" in relay.log()
    pulsar.limit_size(topic, 9000)
    relay.start().catch_up()
    found = ids(pulsar, topic)
    assert found[-2:] == [2, 3] and (first_note or found == [0, 1, 2, 3])
