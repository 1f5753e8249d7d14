"""Records that Kafka will never take: the stop, `skip`, and dead letters."""

import json
import shlex
import signal

import pytest

from harness import Slot
from interop.relay.refusals import (
    NOISE,
    OUTBOX,
    call,
    committed,
    ids,
    last_error,
    outbox_settings,
    position_topic,
    skip,
    skip_command,
    topic,
)

TABLE = "CREATE TABLE t (id int PRIMARY KEY, body text)"
SMALL_TOPICS = {"topic.creation.default.max.message.bytes": 20_000}
LARGE = NOISE.format(2000)
# The relay cannot foresee a compressed record's size, so the broker itself refuses it.
COMPRESSED = {"sink.kafka.compression.type": "gzip"}
both_guarantees = pytest.mark.parametrize("exactly_once", [False, True])


def dead_letters_to_topic(relay):
    name = f"{relay.settings['topic.prefix']}.dead"
    relay.settings |= {"errors.tolerance": "all", "errors.deadletterqueue.topic.name": name}
    return name


@both_guarantees
def test_nothing_overtakes_a_refused_record_and_restarts_repeat_nothing(db, broker, new_relay, exactly_once):
    db.sql(TABLE)
    relay = new_relay(db, broker, SMALL_TOPICS | COMPRESSED | {"exactly.once": exactly_once})
    relay.start().catch_up()
    relay.stop()
    db.sql("INSERT INTO t VALUES (1, 'a')")
    db.sql(f"INSERT INTO t VALUES (2, 'b'), (3, {LARGE}); UPDATE t SET body = 'c' WHERE id = 3")
    error = last_error(relay)
    assert "too large" in error["message"] and '{"id":3}' in error["message"] and topic(relay) in error["message"]
    assert last_error(relay)["hint"] == error["hint"]
    assert ids(broker, topic(relay)) == [1, 2]
    Slot(db, "cdc").wait_until_free()
    assert shlex.join(skip_command(error)) in relay.call("check").stdout

    *command, position = skip_command(error)
    for wrong in (position[:-1], position.replace(":2:", ":3:"), "0/0"):
        done = call(relay, [*command, wrong])
        assert done.returncode == 1 and position in done.stderr
    skip(relay, error)
    relay.start().catch_up()
    assert [json.loads(record.value)["op"] for record in committed(broker, topic(relay))] == ["c", "c", "u"]
    assert relay.log().count("skipped the record") == 1
    assert "Stop the relay first" in call(relay, [*command, position]).stderr


def test_a_skip_does_not_hit_the_record_that_other_options_put_in_its_place(db, broker, new_relay):
    db.sql(TABLE)
    relay = new_relay(db, broker, SMALL_TOPICS)
    relay.start().catch_up()
    relay.stop()
    db.sql(f"INSERT INTO t VALUES (1, {LARGE}); UPDATE t SET body = 'small'")
    skip(relay, last_error(relay))
    relay.settings["skipped.operations"] = "c"
    relay.start().catch_up()
    assert [json.loads(record.value)["op"] for record in broker.read(topic(relay))] == ["u"]


def test_rows_of_a_first_load_are_skipped_one_by_one(db, broker, new_relay):
    db.sql(f"{TABLE}; INSERT INTO t VALUES (1, 'a'), (2, {LARGE}), (3, 'c'), (4, {LARGE}), (5, 'e')")
    relay = new_relay(db, broker, SMALL_TOPICS)
    for refused in (2, 4):
        error = last_error(relay)
        assert f'{{"id":{refused}}}' in error["message"]
        skip(relay, error)
        db.sql("UPDATE t SET body = body WHERE id = 1")
    relay.start().catch_up()
    assert set(ids(broker, topic(relay))) == {1, 3, 5}


@both_guarantees
def test_dead_letters_of_the_first_load_and_the_stream_are_whole(db, broker, new_relay, exactly_once):
    db.sql(f"{TABLE}; INSERT INTO t VALUES (1, 'a'), (2, {LARGE}), (3, 'c')")
    relay = new_relay(db, broker, SMALL_TOPICS | COMPRESSED | {"exactly.once": exactly_once})
    dead = dead_letters_to_topic(relay)
    relay.start().catch_up()
    db.sql(f"INSERT INTO t VALUES (4, 'd'), (5, {NOISE.format(100_000)}), (6, 'f')")
    relay.catch_up()
    assert ids(broker, topic(relay)) == [1, 3, 4, 6]
    letters = committed(broker, dead)
    bodies = [json.loads(letter.value)["after"]["body"] for letter in letters]
    assert bodies == db.column("SELECT body FROM t WHERE id IN (2, 5) ORDER BY id")
    for headers in (dict(letter.headers) for letter in letters):
        assert headers["__connect.errors.topic"].decode() == topic(relay)
        assert b"too large" in headers["__connect.errors.exception.message"]


def test_a_letter_too_large_for_its_topic_stops_the_relay_or_goes_to_the_file(db, broker, new_relay):
    db.sql(TABLE)
    relay = new_relay(db, broker, SMALL_TOPICS | COMPRESSED | {"exactly.once": True})
    dead = dead_letters_to_topic(relay)
    broker.create_topic(dead, {"max.message.bytes": "20000"})
    relay.start().catch_up()
    relay.stop()
    db.sql(f"INSERT INTO t VALUES (1, 'a'), (2, {LARGE}), (3, 'c')")
    error = last_error(relay)
    assert dead in error["message"] and "errors.deadletterqueue.path" in error["hint"]

    path = relay.folder / "dead"
    relay.settings["errors.deadletterqueue.path"] = str(path)
    relay.start().catch_up()
    (letter,) = map(json.loads, path.read_text().splitlines())
    assert letter["value"]["after"]["body"] == db.value(f"SELECT {LARGE}") and "too large" in letter["error"]["reason"]
    assert ids(broker, topic(relay)) == [1, 3]


def test_each_bad_outbox_row_has_its_reason(db, broker, new_relay):
    db.sql(OUTBOX)
    relay = new_relay(db, broker)
    prefix, dead = relay.settings["topic.prefix"], dead_letters_to_topic(relay)
    relay.settings |= outbox_settings(prefix)
    broker.create_topic(f"{prefix}.compact", {"cleanup.policy": "compact"})
    relay.start().catch_up()
    db.sql("""
        INSERT INTO outbox (id, aggregatetype) VALUES (1, 'a.b'), (2, 'Shop::Order'), (3, NULL), (4, 'a_b');
        INSERT INTO outbox (id, aggregatetype, happened) VALUES (5, 'a.b', now() + '90 min'), (6, 'a.b', '2200-01-01');
        INSERT INTO outbox (id, aggregatetype, aggregateid) VALUES (7, 'compact', NULL), (8, 'a.b', 'k')""")
    relay.catch_up()
    assert [dict(record.headers)["id"] for record in committed(broker, f"{prefix}.a.b")] == [b"1", b"8"]
    letters = [dict(letter.headers) for letter in committed(broker, dead)]
    causes = [b"allows no topic named", b"NULL", b"collides", b"timestamp", b"timestamp", b"invalid"]
    assert [int(letter["id"]) for letter in letters] == [2, 3, 4, 5, 6, 7]
    for letter, cause in zip(letters, causes, strict=True):
        assert cause in letter["__connect.errors.exception.message"]


@both_guarantees
def test_a_row_cannot_write_to_the_relays_own_topics_or_to_kafkas(db, broker, new_relay, exactly_once):
    db.sql(OUTBOX)
    relay = new_relay(db, broker, {"exactly.once": exactly_once})
    dead = dead_letters_to_topic(relay)
    relay.settings |= outbox_settings("") | {"transforms.outbox.route.topic.replacement": "${routedByValue}"}
    relay.start().catch_up()
    reserved = [position_topic(relay), "wal2cdc-position.other", dead, "__consumer_offsets", "__cluster_metadata"]
    for number, name in enumerate(reserved):
        db.sql("INSERT INTO outbox VALUES (%s, %s, 'checkpoint')", number, name)
    relay.catch_up()
    letters = [dict(letter.headers) for letter in committed(broker, dead)]
    assert [letter["__connect.errors.topic"].decode() for letter in letters] == reserved
    assert all(b"no record may go" in letter["__connect.errors.exception.message"] for letter in letters)
    assert b"p" not in {record.value for record in committed(broker, position_topic(relay))}


def test_an_outbox_payload_that_is_a_placeholder_is_flagged(db, broker, new_relay):
    db.sql(OUTBOX)
    relay = new_relay(db, broker, {"max.event.bytes": 10_000, "oversize.handling": "placeholder"})
    relay.settings |= outbox_settings(prefix := relay.settings["topic.prefix"])
    relay.start().catch_up()
    db.sql(f"INSERT INTO outbox (id, aggregatetype, payload) VALUES (1, 'a', {LARGE}), (2, 'a', 'small')")
    relay.catch_up()
    flags = [dict(record.headers).get("__wal2cdc.unavailable") for record in broker.read(f"{prefix}.a")]
    assert flags == [b"payload", None]


def test_a_missing_topic_that_may_not_be_created_stops_the_relay_after_the_records_before(db, broker, new_relay):
    db.sql(f"{TABLE}; CREATE TABLE other (id int PRIMARY KEY)")
    relay = new_relay(db, broker, {"topic.creation.enable": False})
    broker.create_topic(topic(relay), {})
    done = relay.call("check")
    assert done.returncode == 1 and f"{topic(relay, 'other')} does not exist" in done.stdout
    relay.start().catch_up()
    db.sql("INSERT INTO t SELECT generate_series(1, 100); INSERT INTO other VALUES (1)")
    assert relay.wait() == 1 and "may not create" in relay.log().splitlines()[-1]

    broker.create_topic(topic(relay, "other"), {})
    relay.start().catch_up()
    assert ids(broker, topic(relay)) == list(range(1, 101)) and ids(broker, topic(relay, "other")) == [1]


def test_a_limit_that_is_lowered_under_a_running_relay_is_noticed(db, broker, new_relay):
    db.sql(f"{TABLE}; INSERT INTO t VALUES (1, {LARGE})")
    relay = new_relay(db, broker)
    dead = dead_letters_to_topic(relay)
    relay.start().catch_up()
    broker.alter_topic(topic(relay), {"max.message.bytes": "20000"})
    db.sql(f"INSERT INTO t VALUES (2, {LARGE}), (3, 'c')")
    relay.catch_up()
    assert (ids(broker, topic(relay)), ids(broker, dead)) == ([1, 3], [2])


def test_a_broker_that_takes_nothing_is_logged_and_waited_for(db, broker, new_relay):
    db.sql(f"{TABLE}; INSERT INTO t VALUES (1)")
    relay = new_relay(db, broker, {"sink.kafka.delivery.timeout.ms": 1000})
    relay.start().catch_up()
    broker.process.send_signal(signal.SIGSTOP)
    try:
        db.sql("INSERT INTO t VALUES (2)")
        relay.until(lambda: "Kafka has taken no record" in relay.log(), "the wait to be logged")
    finally:
        broker.process.send_signal(signal.SIGCONT)
    relay.catch_up()
    assert ids(broker, topic(relay)) == [1, 2]
    assert relay.log().count('"connected"') == 1


def test_rows_of_a_backfill_are_skipped_one_by_one(db, broker, new_relay):
    db.sql(f"{TABLE}; INSERT INTO t VALUES (1, 'a'), (2, {LARGE}), (3, {LARGE}), (4, 'd')")
    relay = new_relay(db, broker, SMALL_TOPICS | {"snapshot.mode": "no_data"})
    for refused in (2, 3):
        relay.start().catch_up()
        done = relay.call("backfill")
        assert done.returncode == 1 and f'{{"id":{refused}}}' in done.stderr
        relay.stop()
        skip(relay, {"hint": done.stderr})
    relay.start().catch_up()
    assert relay.call("backfill").returncode == 0
    assert set(ids(broker, topic(relay))) == {1, 4}
