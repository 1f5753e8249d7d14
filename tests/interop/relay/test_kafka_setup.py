"""Kafka's side of a start: the position topic, rights, policies, and what `check` finds of them."""

import json

import pytest
from kafka import TopicPartition
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ACLResourcePatternType, ResourcePattern, ResourceType

from harness import Slot, wait_until
from interop.relay.broker import PASSWORD, USER, Broker
from interop.relay.refusals import NOISE, ids, last_error, position_topic, topic

TABLE = "CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t VALUES (1)"


def assert_both_refuse(relay, cause):
    done = relay.call("check")
    assert done.returncode == 1 and cause in done.stdout, done.stdout
    assert cause in relay.refusal()
    assert relay.slot("slot_name") is None


def test_a_position_topic_that_can_expire_or_has_is_refused(db, broker, new_relay):
    db.sql(TABLE)
    relay = new_relay(db, broker)
    name = position_topic(relay)
    broker.create_topic(name, {})
    assert_both_refuse(relay, "cleanup.policy=compact")

    broker.alter_topic(name, {"retention.ms": "-1"})
    relay.start().catch_up()
    relay.stop()
    Slot(db, "cdc").wait_until_free()
    db.sql("SELECT pg_drop_replication_slot('cdc')")
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(name, 0): -1})
    assert_both_refuse(relay, "has expired")
    assert relay.call("reset").returncode == 0
    relay.start().catch_up()


def test_a_position_topic_deleted_under_the_relay_comes_back_without_a_snapshot(db, broker, new_relay):
    db.sql(TABLE)
    relay = new_relay(db, broker, {"sink.kafka.topic.metadata.propagation.max.ms": 500})
    relay.start().catch_up()
    with broker.admin() as admin:
        admin.delete_topics([position_topic(relay)])
    db.sql("INSERT INTO t VALUES (2)")
    relay.until(lambda: "has been deleted" in relay.log(), "the relay to miss its position")
    relay.catch_up()
    assert ids(broker, topic(relay)).count(1) == 1 and 2 in ids(broker, topic(relay))
    assert broker.properties(position_topic(relay))["cleanup.policy"] == "compact"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"topic.creation.default.replication.factor": 3}, "replication.factor=3"),
        ({"topic.creation.default.retention.msec": 1}, "retention.msec=1"),
        ({"exactly.once": True, "sink.kafka.transaction.timeout.ms": 3_600_000}, "transaction.max.timeout.ms"),
        ({"sink.kafka.max.in.flight": 10}, "max.in.flight"),
        ({"errors.tolerance": "all", "errors.deadletterqueue.topic.name": "a b"}, "allows no topic named"),
        ({"errors.tolerance": "all", "errors.deadletterqueue.path": "absent/dead"}, "errors.deadletterqueue.path"),
        ({"topic.prefix": "same", "sink.position.topic": "same.public.t"}, "a relay's position topic"),
    ],
)
def test_what_cannot_run_fails_the_check_and_makes_no_slot(db, broker, new_relay, settings, cause):
    db.sql(TABLE)
    assert_both_refuse(new_relay(db, broker, settings), cause)


def test_check_leaves_no_topic_and_does_not_fence_a_running_relay(db, broker, new_relay):
    db.sql(TABLE)
    relay = new_relay(db, broker, {"exactly.once": True, "sink.kafka.delivery.timeout.ms": 120_000})
    relay.settings |= {"errors.tolerance": "all", "errors.deadletterqueue.topic.name": topic(relay, "dead")}
    before = broker.topics()
    done = relay.call("check")
    assert done.returncode == 0 and "sink.kafka.delivery.timeout.ms: this setting has no effect" in done.stdout, done
    assert {name for name in broker.topics() - before if not name.startswith("__")} == set()

    relay.start().catch_up()
    assert relay.call("check").returncode == 0
    db.sql("INSERT INTO t VALUES (2)")
    relay.catch_up()
    assert ids(broker, topic(relay)) == [1, 2] and "retry_in_ms" not in relay.log()
    assert {record.key for record in broker.read(position_topic(relay))} == {b"checkpoint"}


def test_check_tries_the_topics_that_belong_to_no_table(db, broker, new_relay):
    kinds = {"provide.transaction.metadata": True, "heartbeat.interval.ms": 1000, "include.schema.changes": True}
    relay = new_relay(db, broker, kinds | {"topic.creation.enable": False})
    prefix, done = relay.settings["topic.prefix"], relay.call("check")
    assert done.returncode == 1
    for name in (f"{prefix}.transaction", f"__debezium-heartbeat.{prefix}", prefix):
        assert f"the topic {name} does not exist" in done.stdout


def test_a_linger_beyond_the_clients_timeouts_is_capped(db, broker, new_relay):
    db.sql(TABLE)
    done = new_relay(db, broker, {"sink.kafka.linger.ms": 900_000}).call("check")
    assert done.returncode == 0, done


def test_tables_whose_topics_collide_are_named(db, broker, new_relay):
    db.sql("""CREATE SCHEMA sales; CREATE SCHEMA sales_eu;
        CREATE TABLE sales.eu_orders (id int PRIMARY KEY); CREATE TABLE sales_eu.orders (id int PRIMARY KEY);
        INSERT INTO sales.eu_orders VALUES (1); INSERT INTO sales_eu.orders VALUES (1)""")
    relay = new_relay(db, broker)
    done, error = relay.call("check"), last_error(relay)
    assert done.returncode == 1
    for text in (done.stdout, error["message"] + error["hint"]):
        assert all(part in text for part in ("collides", "sales.eu_orders", "sales_eu.orders", "route.topic.regex"))


def test_groups_whose_names_start_alike_stay_apart(db, broker, new_relay):
    db.sql("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS SELECT 1 AS id")
    relay = new_relay(db, broker, {"topic.creation.groups": "orders,orders_eu"})
    for group, table, time in (("orders", "a", "111000"), ("orders_eu", "b", "222000")):
        relay.settings |= {
            f"topic.creation.{group}.include": f".*{table}",
            f"topic.creation.{group}.retention.ms": time,
        }
    relay.start().catch_up()
    assert [broker.properties(topic(relay, table))["retention.ms"] for table in "ab"] == ["111000", "222000"]


def test_a_broker_with_rights_and_a_policy(db, broker_certificate, new_relay, tmp_path):
    both = tmp_path / "broker.pem"
    both.write_text(broker_certificate.key.read_text() + broker_certificate.path.read_text())
    db.sql(TABLE)
    with Broker(key_and_certificate=both, strict=True) as broker, broker.admin() as admin:

        def grant(operation, name, kind=ResourceType.TOPIC):
            pattern = ResourcePattern(kind, name, ACLResourcePatternType.LITERAL)
            admin.create_acls([ACL(f"User:{USER}", "*", ACLOperation[operation], ACLPermissionType.ALLOW, pattern)])

        def check_until(text):
            wait_until(lambda: text in relay.call("check").stdout, f"check to say {text}")

        settings = {
            "sink.kafka.bootstrap.servers": broker.secure_address,
            "sink.kafka.security.protocol": "SASL_SSL",
            "sink.kafka.ssl.ca.location": str(broker_certificate.path),
            "sink.kafka.sasl.mechanism": "SCRAM-SHA-512",
            "sink.kafka.sasl.username": USER,
            "sink.kafka.sasl.password": PASSWORD,
        }
        relay = new_relay(db, broker, settings)
        broker.create_topic(topic(relay), {"max.message.bytes": "20000"})
        for operation in ("CREATE", "READ"):
            grant(operation, position_topic(relay))
        grant("DESCRIBE", topic(relay))
        check_until("cannot start a producer")
        assert "Write right" in relay.refusal() and relay.slot("slot_name") is None

        grant("WRITE", position_topic(relay))
        check_until(f"no right to write to the topic {topic(relay)}")
        assert_both_refuse(relay, f"no right to write to the topic {topic(relay)}")

        grant("WRITE", topic(relay))
        relay.settings["exactly.once"] = True
        assert_both_refuse(relay, "Write right on the transactional id")

        grant("WRITE", position_topic(relay).replace("-position", ""), ResourceType.TRANSACTIONAL_ID)
        check_until("ok      sink")
        relay.start().catch_up()
        relay.stop()
        assert ids(broker, topic(relay)) == [1]
        assert "WARN" not in relay.log()

        # These rights do not let the relay read a topic's limits.
        dead = relay.folder / "dead"
        relay.settings |= {"exactly.once": False, "errors.tolerance": "all", "errors.deadletterqueue.path": str(dead)}
        db.sql(f"INSERT INTO t VALUES (2, {NOISE.format(2000)}); INSERT INTO t VALUES (3)")
        db.sql("CREATE TABLE forbidden AS SELECT generate_series(1, 2) AS id")
        relay.start().catch_up()
        assert ids(broker, topic(relay)) == [1, 3]
        reasons = [json.loads(line)["error"]["reason"] for line in dead.read_text().splitlines()]
        assert ["too large" in reason for reason in reasons] == [True, False, False] and "no right" in reasons[2]
