"""The reselect post-processor: a value that the WAL lacks is fetched from its table."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from harness import Database, wait_until
from interop.relay.process import Relay

RESELECT = {
    "post.processors": "r",
    "r.type": "io.debezium.processors.reselect.ReselectColumnsPostProcessor",
    "snapshot.mode": "no_data",
}
FAIL = {"r.reselect.error.handling.mode": "fail"}
PLACEHOLDER = "__debezium_unavailable_value"
BODY = 'é"\t' * 1000
DOCS = f"""
    CREATE TABLE docs (id int PRIMARY KEY, n int DEFAULT 0, body text);
    ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
    INSERT INTO docs VALUES (1, 0, '{BODY}');
"""
VOLATILE = {"ts_ms", "ts_us", "ts_ns", "lsn", "commit_lsn", "txId", "sequence"}


@pytest.fixture(params=["wal2cdc", "pgoutput"])
def plugin(request):
    return request.param


@pytest.fixture
def stopped_relay(new_relay):
    """Makes a relay that has its slot, so that it finds the tables as they are when it is started again."""

    def make(db: Database, settings: Mapping[str, object] | None = None) -> Relay:
        relay: Relay = new_relay(db, "file", RESELECT | dict(settings or {}))
        relay.start().catch_up()
        relay.stop()
        return relay

    return make


def records(relay: Relay) -> list[Any]:
    """Runs the relay until it has sent everything."""
    relay.start().catch_up()
    relay.stop()
    return [record for record in relay.file_records() if not record["topic"].endswith(".message")]


def events(relay: Relay) -> list[Any]:
    return [record["value"] for record in records(relay) if record["value"]]


def bodies(relay: Relay) -> list[tuple[Any, Any]]:
    """Each new row's body, with what its event says it lacks."""
    return [(it["after"]["body"], it["source"].get("unavailable")) for it in events(relay) if it["after"]]


def stable(value: Any) -> Any:
    if isinstance(value, dict):
        return [(name, stable(member)) for name, member in value.items() if name not in VOLATILE]
    return value


def counter(db: Database, query: str) -> Callable[[], Any]:
    return lambda: db.value(f"SELECT count(*) FROM {query}")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"defaults": "debezium", "schemas.enable": True},
        {"schemas.enable": True, "unavailable.value.mode": "omit", "field.name.adjustment.mode": "avro"},
        {
            "flatten": True,
            "flatten.add.fields": "after.grid",
            "flatten.add.headers": "after.body",
            "schemas.enable": True,
        },
        {"json.handling.mode": "embed", "route.topic.regex": ".*", "route.topic.replacement": "all", "batch.bytes": 0},
        {
            "defaults": "debezium",
            "column.mask.hash.v2.SHA-256.with.salt.pepper": "public.t.body",
            "column.truncate.to.9.chars": "public.t.by.*",
            "column.exclude.list": "public.t.doc",
        },
    ],
    ids=["readable", "debezium", "omit", "flatten", "route", "masks"],
)
def test_a_completed_record_equals_one_that_had_its_values(db, stopped_relay, plugin, settings):
    values = {
        "body": f"'{BODY}'",
        "doc": "jsonb_build_object('k', repeat('v', 3000))",
        '"bytes é"': "convert_to(repeat('b', 3000), 'UTF8')",
        "grid": "array_fill(7, ARRAY[40, 40])",
        "flags": "array_fill(true, ARRAY[3000])",
    }
    columns = 'body text NOT NULL, id int PRIMARY KEY, doc jsonb, "bytes é" bytea, grid int[], flags bool[] NOT NULL'
    db.sql(f"CREATE TABLE t ({columns}, empty text)")
    db.sql("ALTER TABLE t " + ", ".join(f"ALTER {name} SET STORAGE EXTERNAL" for name in values))
    db.sql(f"INSERT INTO t (id, {', '.join(values)}) VALUES (1, {', '.join(values.values())})")
    relay = stopped_relay(db, settings | FAIL | {"decoding.plugin": plugin})
    unaided = db.create_slot("unaided")
    db.sql("UPDATE t SET id = id")
    db.sql("UPDATE t SET " + ", ".join(f"{name} = {value}" for name, value in values.items()))

    assert [len(event["source"].get("unavailable", [])) for event in unaided.get()] == [5, 0]
    completed, whole = records(relay)
    assert stable(completed) == stable(whole)


def test_keys_of_any_type_find_their_rows_in_partitions_and_after_a_change(db, stopped_relay, plugin):
    db.sql("""
        CREATE SCHEMA "ext s"; CREATE EXTENSION citext SCHEMA "ext s";
        CREATE TYPE mood AS ENUM ('it''s'); CREATE DOMAIN feeling AS mood; CREATE TYPE pair AS (a int, b text);
        CREATE TABLE "a""b" ("k 1" text, at timestamptz, raw bytea, m feeling, c char(4), p pair, f float8, list int[],
            name "ext s".citext, n int, body text, PRIMARY KEY (n, "k 1", at, raw, m, c, p, f, list, name))
            PARTITION BY LIST (n);
        ALTER TABLE "a""b" ALTER body SET STORAGE EXTERNAL;
        CREATE TABLE one PARTITION OF "a""b" FOR VALUES IN (1); CREATE TABLE rest PARTITION OF "a""b" DEFAULT;
        INSERT INTO "a""b" SELECT E'o''\\\\;é', '0044-03-15 12:00:00.5+02 BC', '\\x00ff', 'it''s', 'ab', '(1,"x y")',
            0.1::float8 + 0.2, '{1,NULL}', 'Ann', n, repeat(n::text, 3000) FROM generate_series(1, 2) n;
    """)
    db.sql(f"ALTER DATABASE {db.quote(db.name)} SET DateStyle = 'SQL, DMY'")
    relay = stopped_relay(db, FAIL | {"decoding.plugin": plugin, "column.mask.with.3.chars": ".*k 1"})
    db.sql('UPDATE "a""b" SET n = n WHERE n = 1; UPDATE "a""b" SET n = 3 WHERE n = 2')
    assert bodies(relay) == [("1" * 3000, None), ("2" * 3000, None)]


def test_a_row_that_is_gone_keeps_its_placeholder_or_stops_the_relay(db, stopped_relay, plugin):
    db.sql(DOCS)
    relay = stopped_relay(db, FAIL | {"decoding.plugin": plugin})
    db.sql("INSERT INTO docs VALUES (2, 0, 'short'); UPDATE docs SET n = 1 WHERE id = 1; DELETE FROM docs WHERE id = 1")
    assert r"cannot reselect column \"body\" of table public.docs" in relay.refusal()
    relay.settings["r.reselect.error.handling.mode"] = "warn"
    assert bodies(relay) == [("short", None), (PLACEHOLDER, ["after.body"])]
    assert "no row has its key any more" in relay.log()


def test_a_renamed_or_retyped_column_gives_its_own_value_or_none(db, stopped_relay):
    names = ["renamed", "retyped", "replaced", "secret", "widened"]
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'{name} varchar(5000)' for name in names)})")
    db.sql("ALTER TABLE t " + ", ".join(f"ALTER {name} SET STORAGE EXTERNAL" for name in names))
    db.sql("INSERT INTO t VALUES (1, %s, %s, %s, %s, %s)", *[digit * 3000 for digit in "12345"])
    relay = stopped_relay(db, {"column.truncate.to.2.chars": "public.t.secret"})
    db.sql("UPDATE t SET id = id")
    db.sql("""
        ALTER TABLE t RENAME renamed TO other; ALTER TABLE t RENAME secret TO open; ALTER TABLE t RENAME id TO key;
        ALTER TABLE t ALTER retyped TYPE numeric USING 1, DROP replaced, ADD replaced text DEFAULT 'new',
            ALTER widened TYPE text, ALTER key TYPE bigint;
        ALTER TABLE t RENAME TO u; CREATE TABLE t AS SELECT 1 AS id, 'wrong' AS renamed WITH NO DATA;
    """)
    [event] = events(relay)
    assert [event["after"][name] for name in names] == ["1" * 3000, *[PLACEHOLDER] * 3, "5" * 3000]
    assert event["source"]["unavailable"] == ["after.retyped", "after.replaced", "after.secret"]


def test_a_key_that_no_longer_fits_is_not_shown(db, stopped_relay, plugin):
    db.sql(f"{DOCS} ALTER TABLE docs ALTER id TYPE text USING 'hidden'")
    relay = stopped_relay(db, {"decoding.plugin": plugin, "column.mask.with.3.chars": "public.docs.id"})
    db.sql("UPDATE docs SET n = 1")
    relay.start().catch_up()
    relay.stop()
    db.sql("UPDATE docs SET n = 2")
    db.sql("ALTER TABLE docs ALTER id TYPE int USING 1")
    assert bodies(relay) == [(BODY, None), (PLACEHOLDER, ["after.body"])]
    assert "cannot reselect" in relay.log() and "hidden" not in relay.log()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (BODY, 5)),
        ({"r.reselect.null.values": False}, (BODY, None)),
        ({"r.reselect.unavailable.values": False}, (PLACEHOLDER, 5)),
        ({"post.processors.r.reselect.columns.include.list": r"PUBLIC\.docs:b.*"}, (BODY, None)),
        ({"r.reselect.columns.exclude.list": "public.docs:body"}, (PLACEHOLDER, 5)),
    ],
)
def test_the_settings_choose_the_values(db, stopped_relay, settings, expected):
    db.sql(DOCS)
    relay = stopped_relay(db, settings)
    db.sql("UPDATE docs SET n = NULL; UPDATE docs SET n = 5")
    first = events(relay)[0]["after"]
    assert (first["body"], first["n"]) == expected


def test_the_events_key_may_find_the_row_if_it_is_the_only_one(db, stopped_relay):
    db.sql(f"{DOCS} UPDATE docs SET n = 7; INSERT INTO docs SELECT i, 8, body FROM docs, generate_series(2, 3) i")
    relay = stopped_relay(db, {"message.key.columns": "public.docs:n", "r.reselect.use.event.key": True})
    db.sql("UPDATE docs SET n = n WHERE id = 1; UPDATE docs SET n = n WHERE id = 2")
    db.sql("WITH old AS (DELETE FROM docs WHERE id = 1 RETURNING n) INSERT INTO docs SELECT 9, n, 'moved' FROM old")
    assert bodies(relay)[:2] == [("moved", None), (PLACEHOLDER, ["after.body"])]
    assert "several rows have its key" in relay.log()


def test_a_value_that_has_become_null_fits_its_schema(db, stopped_relay):
    db.sql(f"{DOCS} ALTER TABLE docs ALTER body SET NOT NULL")
    relay = stopped_relay(db, {"defaults": "debezium", "schemas.enable": True})
    db.sql("UPDATE docs SET n = 1; ALTER TABLE docs ALTER body DROP NOT NULL; UPDATE docs SET body = NULL")
    first = events(relay)[0]
    before, after = (image["fields"][2]["optional"] for image in first["schema"]["fields"][:2])
    assert (first["payload"]["after"]["body"], before, after) == (None, False, True)


def test_an_outbox_payload_is_fetched_and_expanded(db, stopped_relay):
    db.sql("""
        CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, payload jsonb);
        ALTER TABLE outbox ALTER payload SET STORAGE EXTERNAL;
        INSERT INTO outbox SELECT i, 'order', 'k', jsonb_build_object('v', repeat('x', 3000))
            FROM generate_series(1, 2) i;
    """)
    relay = stopped_relay(db, {"outbox.table": "public.outbox", "outbox.table.expand.json.payload": True})
    db.sql("UPDATE outbox SET id = -id; DELETE FROM outbox WHERE id = -2")
    assert [(record["value"], record["headers"]) for record in records(relay)] == [
        ({"v": "x" * 3000}, {"__debezium.oldkey": {"id": 1}, "id": -1}),
        (PLACEHOLDER, {"__debezium.oldkey": {"id": 2}, "id": -2, "__wal2cdc.unavailable": "payload"}),
    ]


def test_the_limit_on_events_holds_for_fetched_values(db, stopped_relay):
    db.sql(f"{DOCS} ALTER TABLE docs ADD more text, ALTER more SET STORAGE EXTERNAL")
    db.sql("UPDATE docs SET more = repeat('m', 3000)")
    relay = stopped_relay(db, {"max.event.bytes": 8000})
    db.sql("UPDATE docs SET n = 1")
    assert "larger than max.event.bytes" in relay.refusal()
    relay.settings["oversize.handling"] = "placeholder"
    [event] = events(relay)
    assert (event["after"]["more"], event["source"]["unavailable"]) == ("m" * 3000, ["after.body"])


def test_many_rows_take_few_queries_and_keep_their_order(db, stopped_relay, plugin):
    db.sql(f"{DOCS} TRUNCATE docs; CREATE TABLE notes (LIKE docs INCLUDING ALL)")
    # Together the large ones pass what one batch may hold.
    length = "CASE WHEN i BETWEEN 100 AND 104 THEN 600000 ELSE 500 END"
    db.sql(f"INSERT INTO docs SELECT i, 0, repeat(lpad(i::text, 8), {length}) FROM generate_series(1, 600) i")
    db.sql("INSERT INTO notes VALUES (1, 0, repeat('n', 3000))")
    relay = stopped_relay(db, FAIL | {"decoding.plugin": plugin})
    db.sql(f"ALTER DATABASE {db.quote(db.name)} SET log_statement = 'all'")
    logged = len(db.cluster.log())
    db.sql("UPDATE docs SET n = 1 WHERE id <= 300; UPDATE notes SET n = 1; UPDATE docs SET n = 1 WHERE id > 300")
    sent = events(relay)
    assert [event["source"]["ordinal"] for event in sent] == list(range(1, 602))
    assert sent.pop(300)["after"]["body"] == "n" * 3000
    assert sorted((it["after"]["id"], it["after"]["body"]) for it in sent) == db.sql(
        "SELECT id, body FROM docs ORDER BY 1"
    )
    assert 2 <= db.cluster.log()[logged:].count("READ COMMITTED READ ONLY") < 100


def test_it_waits_for_a_migration_outside_its_queue_and_can_be_stopped(db, stopped_relay, plugin):
    db.sql(DOCS)
    relay = stopped_relay(db, FAIL | {"decoding.plugin": plugin})
    db.sql("UPDATE docs SET n = 1")
    with db.connect() as migration:
        migration.sql("BEGIN; LOCK docs")
        relay.start()
        asks = "pg_stat_activity WHERE datname = current_database() AND query ~ '^SELECT EXISTS .*pg_locks'"
        relay.until(counter(db, asks), "the relay to leave the lock's queue")
        assert counter(db, "pg_stat_activity WHERE wait_event = 'relation' AND query ~ '^SELECT FROM ONLY'")() == 0
        relay.stop()
        relay.start().connected()
        migration.sql("ALTER TABLE docs ALTER n TYPE bigint; COMMIT")
    relay.catch_up()
    assert [record["value"]["after"]["body"] for record in relay.file_records()] == [BODY]


def test_it_waits_until_a_commit_is_visible_unless_that_may_wait_for_the_relay(new_cluster, stopped_relay):
    cluster = new_cluster({"synchronous_standby_names": "absent", "synchronous_commit": "local"})
    db = cluster.create_database()
    db.sql(DOCS)
    relay = stopped_relay(db).start().connected()
    change = "SET synchronous_commit = on; UPDATE docs SET body = repeat('{}', 3000); UPDATE docs SET n = 1"
    with db.connect() as writer, ThreadPoolExecutor() as pool:
        done = pool.submit(writer.sql, change.format("a"))
        try:
            relay.until(counter(db, "pg_stat_activity WHERE query ~ '^SELECT pg_catalog.pg_current_snap'"), "a fetch")
            assert len(relay.file_records()) <= 1
        finally:
            db.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        done.result()
        relay.catch_up()
        db.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        db.sql("SELECT pg_reload_conf()")
        wait_until(counter(db, "pg_stat_replication WHERE sync_state = 'sync'"), "the relay to become the standby")
        writer.sql(change.format("b"))
    relay.catch_up()
    sent = [record["value"]["after"]["body"] for record in relay.file_records()]
    assert sent == ["a" * 3000, "a" * 3000, "b" * 3000, PLACEHOLDER]


def test_a_role_needs_only_to_read_the_root(db, stopped_relay):
    role = db.quote(f"{db.name}_reader")
    db.sql(f"""
        CREATE ROLE {role} LOGIN REPLICATION; GRANT USAGE ON SCHEMA wal2cdc TO {role};
        CREATE TABLE t (id int PRIMARY KEY, body text) PARTITION BY LIST (id);
        ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
        CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, '{BODY}');
    """)
    relay = stopped_relay(db, FAIL | {"database.user": f"{db.name}_reader"})
    db.sql("UPDATE t SET id = id")
    checked = relay.call("check")
    assert checked.returncode == 1 and "reselect: PostgreSQL: permission denied" in checked.stdout
    assert "permission denied" in relay.refusal()
    db.sql(f"GRANT SELECT ON t TO {role}")
    assert bodies(relay) == [(BODY, None)]


def test_a_toasted_key_in_another_encoding_finds_its_row(new_db, stopped_relay, plugin):
    db = new_db(clauses="ENCODING 'LATIN1' LOCALE 'C'")
    db.sql("CREATE TABLE t (id text PRIMARY KEY, n int, body text)")
    db.sql("ALTER TABLE t ALTER id SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL")
    db.sql("INSERT INTO t VALUES (%s, 0, %s)", "é" * 2400, BODY)
    relay = stopped_relay(db, FAIL | {"decoding.plugin": plugin})
    db.sql("UPDATE t SET n = 1")
    assert bodies(relay) == [(BODY, None)]


def test_check_says_what_reselect_lacks(new_db, new_relay):
    relay = new_relay(new_db(extension=False), "file", RESELECT | {"decoding.plugin": "wal2cdc"})
    checked = relay.call("check")
    assert checked.returncode == 1 and "reselect post-processor needs" in checked.stdout
    assert "CREATE EXTENSION" in relay.refusal() and relay.slot("slot_name") is None
