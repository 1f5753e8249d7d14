"""The relay's backfill: its rows among live changes, its command, and what happens to it on the way."""

import base64
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from harness.system import DEADLINE
from interop.relay import ledger
from interop.relay.backfills import GATE, PLUGINS, backfill, events, outcome, started, status, until_status

STREAM_ONLY = {"snapshot.mode": "no_data"}


def accounts(db):
    db.sql(ledger.SCHEMA)
    db.sql(ledger.UPSERT, 1, ledger.KEYS)


def assert_in_order(sent):
    """No row goes back to an older state in an `r`, and the identities rise."""
    newest = {}
    for event in sent:
        row = event["after"] or event["before"]
        if event["op"] == "r":
            assert row["version"] >= newest.get(row["id"], 0), event
        newest[row["id"]] = max(newest.get(row["id"], 0), row["version"] + (event["op"] == "d"))
    identities = [ledger.identity(event) for event in sent]
    assert identities == sorted(set(identities))


@pytest.mark.parametrize("plugin", PLUGINS)
def test_rows_meet_live_changes_with_no_more_rights_than_select(db, new_relay, plugin):
    accounts(db)
    db.sql(
        "CREATE TABLE notes (body text); INSERT INTO notes SELECT repeat('x', 500) || g FROM generate_series(1, 2500) g"
    )
    db.sql("CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON accounts, notes TO reader")
    db.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    settings = {"decoding.plugin": plugin, "database.user": "reader", "publication.name": "everything"}
    relay = new_relay(db, "file", STREAM_ONLY | settings | {"message.prefix.include.list": ".*"})
    relay.start().catch_up()
    with ledger.Writer(db, seed=1) as writer:
        assert "The sink has all" in backfill(relay)
        notes = [event for event in events(relay) if event["source"]["table"] == "notes"]
        backfill(relay, "Accounts")
    assert writer.transactions
    relay.catch_up()

    assert sorted(note["after"]["body"] for note in notes) == sorted(db.column("SELECT body FROM notes"))
    assert len({ledger.identity(note) for note in notes}) == len(notes)
    sent = [event for event in events(relay) if event["source"]["table"] != "notes"]
    assert {event["source"]["snapshot"] for event in sent if event["op"] == "r"} == {"incremental"}
    assert ledger.replay(sent) == ledger.table(db)
    assert_in_order(sent)
    assert "never loaded" not in relay.log()


def test_a_commit_that_is_delivered_but_not_visible_is_waited_for(new_cluster, new_relay):
    cluster = new_cluster({"synchronous_standby_names": "away", "synchronous_commit": "local"})
    with cluster.create_database() as db, db.connect() as writer:
        accounts(db)
        relay = new_relay(db, "file", STREAM_ONLY)
        relay.start().catch_up()
        update = "SET synchronous_commit = on; UPDATE accounts SET version = nextval('versions') WHERE id = 7"
        with ThreadPoolExecutor() as threads:
            pid = writer.pid
            threads.submit(writer.sql, update)
            try:
                relay.until(lambda: events(relay, "u"), "the update")
                with started(relay) as command:
                    until_status(relay, f"server process {pid}")
                    db.sql("SELECT pg_cancel_backend(%s)", pid)
                    outcome(command)
            finally:
                db.sql("SELECT pg_cancel_backend(%s)", pid)
        assert ledger.replay(events(relay)) == ledger.table(db)
        assert_in_order(events(relay))
    # A smart shutdown waits for every ordinary connection, and so for the relay's listener.
    cluster.process.terminate()
    assert cluster.process.wait(DEADLINE) == 0


def test_each_row_comes_once_through_a_kill_under_exactly_once(db, broker, new_relay):
    accounts(db)
    db.sql(GATE)
    relay = new_relay(db, broker, STREAM_ONLY | {"exactly.once": True})
    relay.start().catch_up()
    db.sql("SELECT pg_advisory_lock(1)")
    with started(relay, "accounts", "--where", "gate(id)") as command:
        until_status(relay, "has locked")
        relay.kill()
        db.sql("UPDATE accounts SET version = nextval('versions') WHERE id % 100 = 0; SELECT pg_advisory_unlock(1)")
        relay.start()
        assert f"Sent {ledger.KEYS} rows" in outcome(command)
    topic = f"{relay.settings['topic.prefix']}.public.accounts"
    broker.wait_for_commits(topic)
    sent = [json.loads(record.value) for record in broker.read(topic)]
    assert sorted(event["after"]["id"] for event in sent if event["op"] == "r") == sorted(ledger.table(db))
    assert ledger.replay(sent) == ledger.table(db)
    assert_in_order(sent)


def test_a_record_that_the_sink_refuses_fails_the_command_alone(db, broker, new_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t VALUES (1, repeat('x', 30000))")
    relay = new_relay(db, broker, STREAM_ONLY | {"topic.creation.default.max.message.bytes": 20_000})
    relay.start().catch_up()
    assert "too large" in backfill(relay, status=1)
    db.sql("INSERT INTO t VALUES (2, 'small')")
    relay.catch_up()
    assert "Sent 1 row" in backfill(relay, "--where", "id > 1")


def test_an_interrupted_command_resumes_between_one_pair_of_markers(db, new_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE empty (id int PRIMARY KEY)")
    for part in range(3):
        db.sql(f"CREATE TABLE t{part} PARTITION OF t FOR VALUES FROM ({part * 10}) TO ({part * 10 + 10})")
    db.sql("INSERT INTO t SELECT generate_series(0, 29)")
    relay = new_relay(db, "file", STREAM_ONLY | {"backfill.markers": True})
    relay.start().catch_up()
    with db.connect() as writer:
        writer.sql("BEGIN; DELETE FROM t1 WHERE id = 15")
        with started(relay, "t") as command:
            until_status(relay, "waiting for the open transaction")
            command.send_signal(signal.SIGINT)
        until_status(relay, "interrupted after 10 rows, in public.t")
        writer.sql("COMMIT")
    assert "Going on with an interrupted backfill" in backfill(relay, "public.t")
    backfill(relay, "t2", "empty")
    backfill(relay, "t", "--where", "id = 3 -- a comment")

    assert [row["after"]["id"] for row in events(relay, "r")] == [*range(15), *range(16, 30), *range(20, 30), 3]
    markers = events(relay, "b")
    assert [marker["status"] for marker in markers] == ["BEGIN", "END"] * 4
    assert [begin["id"] for begin in markers[::2]] == [end["id"] for end in markers[1::2]]
    assert [(end["source"]["table"], end["scope"], end["partitions"]) for end in markers[1::2]] == [
        ("t", "table", None),
        ("empty", "table", None),
        ("t", "partitions", ["t2"]),
        ("t", "condition", None),
    ]
    identities = [ledger.identity(event) for event in events(relay)]
    assert identities == sorted(set(identities))


@pytest.mark.parametrize("plugin", PLUGINS)
def test_a_table_that_changes_on_the_way_starts_over_or_fails_the_command(db, new_relay, plugin):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, secret text); INSERT INTO t SELECT generate_series(1, 1200)")
    db.sql(GATE)
    relay = new_relay(db, "file", STREAM_ONLY | {"decoding.plugin": plugin, "table.include.list": "public.t"})
    relay.start().catch_up()

    def overtaken_by(sql, status):
        db.sql("SELECT pg_advisory_lock(1)")
        with started(relay, "t", "--where", "gate(id)") as command:
            until_status(relay, "has locked")
            db.sql(f"{sql}; SELECT pg_advisory_unlock(1)")
            return outcome(command, status)

    assert "starts over" in overtaken_by("ALTER TABLE t ALTER id TYPE int USING id - 100", 0)
    assert {row["after"]["id"] for row in events(relay, "r")} >= set(db.column("SELECT id FROM t"))
    swap = "ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL)"
    assert "public.t was replaced by another" in overtaken_by(swap, 1)
    relay.catch_up()


@pytest.mark.parametrize("plugin", PLUGINS)
def test_a_table_that_is_not_the_last_gains_a_partition_or_fails_the_command(db, new_relay, plugin):
    db.sql("""CREATE TABLE a (id int PRIMARY KEY) PARTITION BY LIST (id);
              CREATE TABLE a1 PARTITION OF a FOR VALUES IN (1);
              CREATE TABLE spare (LIKE a INCLUDING ALL); CREATE TABLE b (LIKE a INCLUDING ALL);
              CREATE TABLE c (LIKE a INCLUDING ALL); INSERT INTO spare VALUES (2); INSERT INTO b VALUES (3);
              CREATE PUBLICATION chosen FOR TABLE a, b, c WITH (publish_via_partition_root)""")
    relay = new_relay(db, "file", STREAM_ONLY | {"decoding.plugin": plugin, "publication.name": "chosen"})
    relay.start().catch_up()

    def overtaken_by(sql, status):
        with db.connect() as writer:
            writer.sql("BEGIN; DELETE FROM a; INSERT INTO a VALUES (1)")
            with started(relay) as command:
                until_status(relay, "waiting for the open transaction")
                writer.sql(f"{sql}; COMMIT")
                return outcome(command, status)

    overtaken_by("ALTER TABLE a ATTACH PARTITION spare FOR VALUES IN (2)", 0)
    assert [row["after"]["id"] for row in events(relay, "r")] == [1, 2, 3]
    assert "public.b ceased to be captured" in overtaken_by("ALTER PUBLICATION chosen DROP TABLE b", 1)


def test_small_tables_share_one_look_at_the_catalog(db, new_relay):
    db.sql("".join(f"CREATE TABLE t{n} (id int PRIMARY KEY); INSERT INTO t{n} VALUES (1);" for n in range(60)))
    relay = new_relay(db, "file", STREAM_ONLY)
    relay.start().connected()
    # Each look at all tables reads pg_publication whole.
    looks = "SELECT seq_scan FROM pg_stat_sys_tables WHERE relname = 'pg_publication'"
    before = db.value(looks)
    assert "Sent 60 rows" in backfill(relay)
    relay.stop()
    sessions = (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name ~ '^wal2cdc'"
    )
    wait_until(lambda: db.value(sessions) == 0, "the relay's sessions to have left their statistics")
    assert len(events(relay, "r")) == 60 and db.value(looks) - before < 30


@pytest.mark.parametrize("plugin", PLUGINS)
def test_a_row_that_moves_into_the_sent_part_comes_whole_where_its_update_does_not(db, new_relay, plugin):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT g, g FROM generate_series(1, 1200) g")
    db.sql(f"ALTER TABLE t REPLICA IDENTITY FULL; {GATE}")
    options = {"decoding.plugin": plugin, "after.image": "changed", "key.change": "update"}
    relay = new_relay(db, "file", STREAM_ONLY | options)
    relay.start().catch_up()
    db.sql("SELECT pg_advisory_lock(1)")
    with started(relay, "--where", "gate(id)") as command:
        until_status(relay, "has locked")
        db.sql("UPDATE t SET id = 0 WHERE id = 1200")
        db.sql("SELECT pg_advisory_unlock(1)")
        outcome(command)
    assert {row["after"]["id"]: row["after"]["v"] for row in events(relay, "r")} == dict(db.sql("SELECT * FROM t"))


def test_a_hidden_key_and_a_condition_are_not_stored(db, new_relay):
    db.sql("CREATE TABLE t (email text PRIMARY KEY, id int)")
    db.sql("INSERT INTO t SELECT 'secret' || 1000 + g, g FROM generate_series(1, 1200) g")
    db.sql(GATE)
    relay = new_relay(db, "file", STREAM_ONLY | {"column.mask.hash.SHA-256.with.salt.pepper": "public.t.email"})
    relay.start().catch_up()
    db.sql("SELECT pg_advisory_lock(1)")
    with started(relay, "--where", "email <> 'secret' AND gate(id)") as command:
        until_status(relay, "has locked")
        assert events(relay, "r") and "secret" not in (relay.folder / "events.position").read_text()
        db.sql("SELECT pg_advisory_unlock(1)")
        assert "Sent 1200 rows" in outcome(command)
    assert "secret1001" in backfill(relay, "--where", "email::int > 0", status=1)
    assert "secret" not in relay.log()


def test_a_bad_request_fails_the_command_and_leaves_the_relay_alone(db, new_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE closed (id int PRIMARY KEY); CREATE SEQUENCE s")
    db.sql("INSERT INTO t VALUES (1), (2); INSERT INTO closed VALUES (1)")
    db.sql("CREATE ROLE writer LOGIN REPLICATION; GRANT ALL ON t, s TO writer")
    relay = new_relay(db, "file", STREAM_ONLY | {"database.user": "writer"})
    assert "no relay is running" in backfill(relay, status=1)
    relay.start().catch_up()
    for words, said in [
        (["tt"], "Did you mean public.t?"),
        (["closed"], "permission denied"),
        (["t", "--where", "true) OR (true"], "invalid condition"),
        (["t", "--where", "true); COMMIT; DELETE FROM t; SELECT (1"], "invalid condition"),
        (["t", "--where", "nextval('s') > 0"], "read-only"),
    ]:
        assert said in backfill(relay, *words, status=1)
    assert events(relay) == []
    assert "Sent 1 row" in backfill(relay, "t", "--where", f"id IN ({', '.join(map(str, range(2, 5000)))})")
    relay.settings["table.include.list"] = "public.t"
    assert "other settings" in backfill(relay, status=1) and "other settings" in status(relay)
    assert relay.log().count('"connected"') == 1


def test_only_the_relays_own_role_is_heard_and_only_the_leading_relay_acts(db, new_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE ROLE stranger LOGIN")
    relay = new_relay(db, "file", STREAM_ONLY)
    relay.start().catch_up()
    spare = new_relay(db, "file", relay.settings).start()
    until_status(spare, "other relay")
    names = db.column("SELECT application_name FROM pg_stat_activity WHERE datname = current_database()")
    (channel,) = {name for name in names if name.startswith("wal2cdc-relay ")}
    with db.connect("stranger") as stranger:
        stranger.sql(f"LISTEN {stranger.quote(channel)}")
        backfill(spare, "t", "--where", "id < 100")
        stranger.sql("SELECT")
        overheard = [note.payload for note in stranger.connection.notifies]
        kinds = {kind for text in overheard for kind in json.loads(base64.urlsafe_b64decode(text.split()[2] + "=="))}
        assert kinds == {"Hello", "Welcome"}

        stranger.connection.notifies.clear()
        for payload in [*overheard, "", "0 1 ?", "9 1 x"]:
            stranger.sql(
                "SELECT pg_notify(%s, %s), pg_logical_emit_message(true, 'wal2cdc.watermark', '')", channel, payload
            )
        status(relay)
        stranger.sql("SELECT")
        said = [
            json.loads(base64.urlsafe_b64decode(note.payload.split()[2] + "=="))
            for note in stranger.connection.notifies
            if note.pid != stranger.pid
        ]
        welcomed = {message["Welcome"]["to"] for message in said if "Welcome" in message}
        assert welcomed and stranger.pid not in welcomed
    relay.catch_up()
    assert [event["op"] for event in events(relay)] == ["r"]


def test_an_outbox_is_sent_only_when_named(db, new_relay):
    db.sql("CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, payload jsonb)")
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO outbox VALUES (1, 'order', '7', '{}')")
    relay = new_relay(db, "file", STREAM_ONLY | {"outbox.table": "public.outbox"})
    relay.start().catch_up()
    assert "only when it is named" in backfill(relay) and relay.file_records() == []
    backfill(relay, "outbox")
    assert [record["topic"] for record in relay.file_records()] == ["outbox.event.order"]
