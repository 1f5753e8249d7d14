"""The HTTP sink, and the position in a table."""

import base64
import json
import re
import time

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from harness import Slot
from interop.relay.certificates import self_signed
from interop.relay.web import Answer, Receiver

SECRETS = [f"whsec_{base64.b64encode(key * 32).decode()}" for key in (b"a", b"b", b"c")]


@pytest.fixture(autouse=True)
def table(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (0, 'é\"🐘')")


def ids(receiver):
    return [record["key"]["id"] for record in receiver.records]


def refuse_bad(request):
    return Answer(422, b"no\r\nthanks") if b'"bad"' in request.body else None


def test_requests_are_signed_batched_and_carry_the_headers(db, receiver, relay_into):
    settings = {"url": f"{receiver.url}/in/?to=a%20b", "secret": " ".join(SECRETS[:2]), "batch.size": 40}
    settings |= {"batch.bytes": 9000, "header.X-Api-Key": "k 1", "username": "me", "password": "p:w"}
    relay = relay_into({f"sink.http.{name}": value for name, value in settings.items()}).start()
    relay.catch_up()
    db.sql(
        "INSERT INTO t SELECT g, repeat('x', g % 2 * 200) FROM generate_series(1, 300) g; DELETE FROM t WHERE id = 0"
    )
    relay.catch_up()

    assert ids(receiver) == [*range(301), 0, 0] and receiver.records[-1]["value"] is None
    assert all(list(record) == ["id", "topic", "key", "value", "headers"] for record in receiver.records)
    assert len({record["id"] for record in receiver.records}) == 303
    assert 8 < len(receiver.requests) < 100
    for request in receiver.requests:
        headers = dict(request.headers)
        assert (request.path, headers["x-api-key"]) == ("/in/?to=a%20b", "k 1")
        assert (headers["authorization"], headers["content-type"]) == ("Basic bWU6cDp3", "application/json")
        assert len(request.body) <= 9000
        assert all(1 <= len(Webhook(secret).verify(request.body, headers)) <= 40 for secret in SECRETS[:2])
        with pytest.raises(WebhookVerificationError):
            Webhook(SECRETS[2]).verify(request.body, headers)


def test_a_redelivery_keeps_its_ids_and_a_backfill_has_new_ones(db, receiver, relay_into):
    relay = relay_into({"sink.http.url": receiver.url}).start()
    relay.catch_up()
    attempts = []
    receiver.script = lambda request: attempts.append(request) or Answer(500)
    db.sql("INSERT INTO t VALUES (1), (2)")
    relay.until(lambda: len(attempts) >= 2, "a second attempt")
    relay.kill()
    receiver.script = lambda _: None
    relay.start().catch_up()
    first, second = attempts[:2]
    assert (first.body, first.headers["webhook-id"]) == (second.body, second.headers["webhook-id"])
    assert [record["id"] for record in json.loads(first.body)] == [record["id"] for record in receiver.records[1:]]

    assert relay.call("backfill").returncode == 0
    assert sorted(ids(receiver)) == [0, 0, 1, 1, 2, 2] and len({record["id"] for record in receiver.records}) == 6


def test_retry_after_is_obeyed_and_a_slow_answer_is_given_up(receiver, relay_into):
    times = []

    def script(_):
        times.append(time.monotonic())
        return Answer(429, headers=(("Retry-After", "2"),)) if len(times) == 1 else None

    receiver.script = script
    relay = relay_into({"sink.http.url": receiver.url}).start()
    relay.catch_up()
    assert times[1] - times[0] >= 2 and ids(receiver) == [0]
    relay.stop()

    relay.settings["sink.http.timeout.ms"] = 100
    relay.db.sql("INSERT INTO t VALUES (1)")
    with receiver.lock:
        relay.start().until(lambda: "timeout" in relay.log(), "the time limit")
        relay.process.terminate()
        assert relay.wait() == 1
    del relay.settings["sink.http.timeout.ms"]
    relay.start().catch_up()
    assert set(ids(receiver)) == {0, 1}


@pytest.mark.parametrize("status", [301, 307, 401, 403, 404])
def test_a_wrong_address_or_login_stops_the_relay_and_shows_no_secret(receiver, relay_into, status, tmp_path):
    with Receiver() as elsewhere:
        receiver.script = lambda it: Answer(status, str(it.headers).encode(), (("Location", elsewhere.url),))
        url = receiver.url.replace("//", "//me:hush1@") + "/hush2?token=hush3"
        settings = {"sink.http.url": url, "sink.http.header.X-Key": "hush4", "errors.tolerance": "all"}
        relay = relay_into(settings | {"errors.deadletterqueue.path": str(tmp_path / "letters")})
        for said in relay.refusal(), relay.call("check").stdout:
            assert f"answers {status}" in said and "hush" not in said
        assert not elsewhere.requests and not (tmp_path / "letters").exists()


def test_a_refusal_that_echoes_the_request_shows_no_secret(receiver, relay_into):
    receiver.script = lambda it: Answer(400, f"cannot take {it.path} {it.headers['Authorization']}".encode())
    settings = {"url": f"{receiver.url}/hush2?token=hush3", "header.Authorization": "Bearer hush4"}
    said = relay_into({f"sink.http.{name}": value for name, value in settings.items()}).refusal()
    assert "cannot take" in said and "hush" not in said


def test_the_refused_records_of_a_batch_alone_become_dead_letters(db, receiver, relay_into, tmp_path):
    receiver.script = refuse_bad
    letters = {"errors.tolerance": "all", "errors.deadletterqueue.path": str(tmp_path / "letters")}
    relay = relay_into({"sink.http.url": receiver.url} | letters).start()
    relay.catch_up()
    db.sql("INSERT INTO t SELECT g, CASE g % 50 WHEN 7 THEN 'bad' END FROM generate_series(1, 2000) g")
    relay.catch_up()
    found = [json.loads(line) for line in (tmp_path / "letters").read_text().splitlines()]
    assert [letter["key"]["id"] for letter in found] == list(range(7, 2000, 50))
    assert found[0]["error"]["reason"].endswith("422 no thanks")
    assert ids(receiver) == [number for number in range(2001) if number % 50 != 7]


@pytest.mark.parametrize("is_loaded", [True, False], ids=["loaded", "streamed"])
def test_a_refused_record_is_skipped_by_the_printed_command(db, receiver, relay_into, is_loaded):
    receiver.script = refuse_bad
    relay = relay_into({"sink.http.url": receiver.url})
    if not is_loaded:
        relay.start().catch_up()
        relay.stop()
    db.sql("INSERT INTO t VALUES (1, ''), (2, 'bad'), (3, '')")
    position = re.search(r"--event ([\w/:]+)", relay.refusal().splitlines()[-1])[1]
    assert set(ids(receiver)) == {0, 1}
    assert relay.call("skip", "--event", position).returncode == 0
    relay.start().catch_up()
    assert set(ids(receiver)) == {0, 1, 3}


def test_tls_checks_the_certificate(relay_into, tmp_path):
    own = self_signed(tmp_path, "receiver")
    with Receiver(own) as receiver:
        relay = relay_into({"sink.http.url": receiver.url})
        assert "sink.http.ssl.truststore.location" in relay.refusal()
        relay.settings["sink.http.ssl.truststore.location"] = str(own.path)
        relay.start().catch_up()
        assert ids(receiver) == [0]


def test_a_relay_that_has_lost_the_lead_does_not_deliver_what_it_holds(db, receiver, relay_into, tmp_path):
    settings = {"sink.http.url": receiver.url, "sink.position.path": str(tmp_path / "position")}
    relay = relay_into(settings).start()
    relay.catch_up()
    receiver.script = lambda _: Answer(503, headers=(("Retry-After", "3600"),))
    db.sql("INSERT INTO t VALUES (1)")
    relay.until(lambda: "503" in relay.log(), "the wait")
    receiver.script = lambda _: None
    db.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE database = current_database()")
    relay.until(lambda: relay.log().count('"connected"') == 2, "a new session")
    relay.catch_up()
    assert ids(receiver) == [0, 1]


@pytest.mark.parametrize("is_in_source", [False, True], ids=["elsewhere", "in the source"])
def test_the_position_in_a_table_outlives_the_relays_disk(db, copy, receiver, relay_into, plugin, is_in_source):
    store = db if is_in_source else copy
    place = {"hostname": store.cluster.host, "port": store.cluster.port, "user": "postgres", "dbname": store.name}
    settings = {f"sink.position.postgres.{name}": value for name, value in place.items()}
    settings |= {"sink.http.url": receiver.url, "decoding.plugin": plugin}
    first = relay_into(settings)
    assert first.call("check").returncode == 0 and not store.value("SELECT to_regnamespace('wal2cdc_relay')")
    first.start().catch_up()
    copy.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query = 'COMMIT' AND datname = %s", copy.name
    )
    db.sql("INSERT INTO t VALUES (1)")
    first.catch_up()
    first.stop()
    db.sql("INSERT INTO t VALUES (2)")

    second = relay_into(settings).start()
    second.catch_up()
    assert second.call("status").returncode == 0
    assert ids(receiver) == [0, 1, 2] and not list(first.folder.rglob("*.position"))
    second.stop()
    Slot(db, "cdc").wait_until_free()
    db.sql("SELECT pg_drop_replication_slot('cdc')")
    assert "is missing" in second.refusal()


def test_the_position_table_notices_another_server_and_check_tries_its_rights(new_db, copy, receiver, relay_into):
    copy.sql("CREATE ROLE keeper LOGIN")
    place = {"hostname": copy.cluster.host, "port": copy.cluster.port, "user": "keeper", "dbname": copy.name}
    settings = {f"sink.position.postgres.{name}": value for name, value in place.items()}
    relay = relay_into(settings | {"sink.http.url": receiver.url, "sink.position.name": "shop"})
    assert "GRANT CREATE ON DATABASE" in relay.call("check").stdout
    copy.sql(f"GRANT CREATE ON DATABASE {copy.name} TO keeper")
    relay.start().catch_up()
    copy.sql("DROP SCHEMA wal2cdc_relay CASCADE")
    relay.catch_up()
    relay.stop()
    copy.sql("REVOKE UPDATE ON wal2cdc_relay.sink_positions FROM keeper")
    assert "GRANT SELECT, INSERT, UPDATE" in relay.call("check").stdout
    copy.sql("GRANT UPDATE ON wal2cdc_relay.sink_positions TO keeper")

    Slot(relay.db, "cdc").wait_until_free()
    relay.db.sql("SELECT pg_drop_replication_slot('cdc')")
    relay.settings["database.dbname"] = new_db().name
    assert "is missing" in relay.refusal()
