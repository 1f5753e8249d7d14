"""What every sink promises: nothing lost, each key in order, bounded memory, and a way for an oversized record."""

import contextlib
import json
import re

import pytest

from harness import memory_mb, wait_until
from interop.relay import ledger
from interop.relay.sinks import targets
from interop.relay.sinks.link import Link
from interop.relay.web import Answer, WebServer

LOADED_ROWS = 1500
# A change of more rows than any handshake has bytes for, so that a fault of the link meets records.
BURST = "UPDATE accounts SET version = nextval('versions') WHERE id IN (SELECT id FROM accounts ORDER BY id LIMIT 150)"


@pytest.fixture(params=["file", "kafka", "postgres", "http", "opensearch", "kinesis", "pubsub", "pulsar"])
def target(request, prefix, tmp_path):
    server, topic = request.getfixturevalue, f"{prefix}.public.accounts"
    with Link() as link, WebServer(lambda _: Answer(503)) as front:
        yield {
            "file": lambda: targets.File(link, topic, tmp_path),
            "kafka": lambda: targets.Kafka(server("linked_broker")[1], topic, server("linked_broker")[0]),
            "postgres": lambda: targets.Copy(link, topic, server("copy")),
            "http": lambda: targets.Webhook(link, topic, server("receiver")),
            "opensearch": lambda: targets.Index(link, topic, server("opensearch"), front),
            "kinesis": lambda: targets.Stream(link, topic, server("kinesis"), front),
            "pubsub": lambda: targets.PubSubTopic(link, topic, server("pubsub")),
            "pulsar": lambda: targets.PulsarTopic(server("pulsar_link"), topic, server("pulsar")),
        }[request.param]()


@contextlib.contextmanager
def killed(relay):
    yield
    relay.kill()
    relay.start()


def test_nothing_is_lost_and_each_key_stays_in_order(db, target, relay_into):
    db.sql(ledger.SCHEMA)
    db.sql(ledger.UPSERT, 0, LOADED_ROWS)
    db.create_slot("cdc")
    reference = db.create_slot("reference")
    relay = relay_into(target.settings)

    with ledger.Writer(db, seed=3):
        relay.start().connected().kill()
        relay.start().connected()
    for seed, fault in enumerate([killed, target.away, target.losing_answers, target.refusing_halves, killed]):
        relay.catch_up()
        with fault(relay):
            with ledger.Writer(db, seed) as writer:
                wait_until(lambda writer=writer: writer.transactions >= 12, "some writes")
            db.sql(BURST)
    relay.catch_up()

    assert target.rows() == ledger.table(db)
    if (events := target.events()) is not None:
        ledger.assert_whole_and_ordered(events, reference.get(), exactly_once=target.is_exactly_once)
    relay.stop()


def test_memory_is_bounded_while_the_sink_is_away(db, target, relay_into):
    db.sql(f"{ledger.SCHEMA}; ALTER TABLE accounts ADD note text; INSERT INTO accounts VALUES (0)")
    relay = relay_into(target.settings).start()
    relay.catch_up()
    is_blocked = (
        "SELECT FROM pg_stat_activity WHERE wait_event ~* 'WalSenderWriteData' AND datname = current_database()"
    )
    with target.away(relay):
        db.sql("INSERT INTO accounts (id, note) SELECT g, repeat('x', 20000) FROM generate_series(1, 10000) g")
        # A sink either holds the stream back, or lets go of it and tries again.
        relay.until(
            lambda: db.sql(is_blocked) and target.link.strikes > 3 or relay.log().count("retry_in") > 3, "a wait"
        )
        assert memory_mb(relay.process.pid) < 64
        relay.kill()


def test_a_record_that_is_too_large_stops_the_relay_or_becomes_a_dead_letter(db, target, relay_into, tmp_path):
    db.sql(f"{ledger.SCHEMA}; ALTER TABLE accounts ADD note text; INSERT INTO accounts VALUES (0)")
    relay = relay_into(target.settings).start()
    relay.catch_up()
    db.sql("INSERT INTO accounts (id, note) VALUES (1, ''), (2, repeat('x', 11000000)), (3, '')")
    everything = ledger.table(db)
    if not target.has_size_limit:
        relay.catch_up()
        assert target.rows() == everything
        return

    assert relay.wait() == 1
    assert re.search(r'\{\\"id\\":2\}.* wal2cdc-relay skip \S+ --event', relay.log().splitlines()[-1]), relay.log()
    assert target.rows().keys() == {0, 1}

    letters = tmp_path / "letters"
    relay.settings |= {"errors.tolerance": "all", "errors.deadletterqueue.path": str(letters)}
    relay.start().catch_up()
    (letter,) = map(json.loads, letters.read_bytes().splitlines())
    assert (letter["key"], len(letter["value"]["after"]["note"])) == ({"id": 2}, 11_000_000)
    assert target.rows() == {key: version for key, version in everything.items() if key != 2}
