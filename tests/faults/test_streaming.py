"""streaming=true: large transactions are sent while they are in progress."""

import itertools

import psycopg2
import pytest

from faults.assembler import assemble
from harness import Slot, format_lsn
from plugin.views import timeless

STREAMING = {"streaming": True, "message.prefix.include.list": "note"}
# Enough rows to pass logical_decoding_work_mem twice.
MANY = 1200


@pytest.fixture(autouse=True)
def _table(db):
    db.sql(f"ALTER DATABASE {db.name} SET logical_decoding_work_mem = '64kB'; SET logical_decoding_work_mem = '64kB'")
    db.sql("CREATE TABLE t (id serial PRIMARY KEY, v text, days daterange)")


def fill(label, rows=MANY):
    return f"INSERT INTO t (v, days) SELECT '{label}', '[2024-01-01,)' FROM generate_series(1, {rows})"


def flush(db):
    """Only flushed WAL is decoded, and only a commit flushes it."""
    with db.connect() as other:
        other.sql("SELECT pg_logical_emit_message(true, 'flush', '')")


def outline(events):
    """The control events, and one "rows" for each run of others."""
    return [name for name, _ in itertools.groupby(event.get("status", "rows") for event in events)]


def read_until(stream, status):
    messages = [stream.read()]
    while messages[-1].events[-1].get("status") != status:
        messages.append(stream.read())
    return messages


def events_in(messages):
    return [event for message in messages for event in message.events]


def comparable(events):
    """In a block, a message or a backfilled row has the lsn of its last byte, and not of the next."""
    for event in events:
        if event.get("op") in ("m", "r"):
            event["source"]["lsn"] += event["source"]["lsn"] % 2
    return timeless(events)


def assert_same_as_without_streaming(slot, options=None):
    streamed = slot.peek(STREAMING | (options or {}))
    assert "STREAM_START" in outline(streamed)
    plain = slot.peek(STREAMING | (options or {}) | {"streaming": False})
    assert comparable(assemble(streamed)) == comparable(plain)


def test_it_is_off_by_default_and_leaves_small_transactions_alone(db, slot):
    db.sql(fill("large"))
    assert outline(slot.get()) == ["rows"]
    db.sql(fill("small", 3))
    assert outline(slot.get(STREAMING)) == ["rows"]


def test_rows_arrive_before_the_commit(db, slot):
    writer = db.connect()
    writer.sql(f"BEGIN; {fill('a')}")
    xid = int(writer.value("SELECT pg_current_xact_id()"))
    flush(db)
    with slot.stream(STREAMING) as stream:
        block = events_in(read_until(stream, "STREAM_STOP"))
        writer.sql("COMMIT")
        rest = events_in(read_until(stream, "STREAM_COMMIT"))

    start, first, commit = block[0], block[1], rest[-1]
    assert outline(block) == ["STREAM_START", "rows", "STREAM_STOP"]
    assert start["txId"] == first["source"]["txId"] == first["source"]["subTxId"] == commit["txId"] == xid
    assert first["source"]["commit_lsn"] is first["source"]["ts_ms"] is None
    slot.wait_until_free()
    assert timeless(assemble(block + rest)) == timeless(slot.peek())


def test_an_abort_takes_everything_back(db, slot):
    writer = db.connect()
    writer.sql(f"BEGIN; {fill('a')}")
    flush(db)
    with slot.stream(STREAMING) as stream:
        events = events_in(read_until(stream, "STREAM_STOP"))
        writer.sql("ROLLBACK")
        flush(db)
        events += events_in(read_until(stream, "STREAM_ABORT"))
    assert events[-1]["subTxId"] == events[-1]["txId"] == events[0]["txId"]
    assert assemble(events) == []


def test_subtransactions_are_taken_back_with_their_messages_and_context(db, slot):
    note = "SELECT pg_logical_emit_message(true, 'note', 'x')"
    db.sql(f"""
        BEGIN; SELECT wal2cdc.set_context('{{"user": "outer"}}'); {fill("kept")}; {note};
        SAVEPOINT a; {note}; SELECT wal2cdc.set_context('{{"user": "inner"}}'); {fill("undone")};
            SAVEPOINT b; {fill("undone with its parent")}; RELEASE b;
        ROLLBACK TO a;
        SAVEPOINT c; SAVEPOINT d; {note}; {fill("undone with an idle parent")}; RELEASE d; ROLLBACK TO c;
        SAVEPOINT e; {fill("released")}; RELEASE e;
        COMMIT""")
    assert "STREAM_ABORT" in outline(slot.peek(STREAMING))
    assert_same_as_without_streaming(slot)


def test_an_abort_that_is_found_in_the_middle_of_a_block(db, slot):
    """A look at the catalog then raises an error inside the plugin, and the server carries on."""
    db.sql(f"""
        BEGIN; {fill("kept", 5)};
        SAVEPOINT a; CREATE TYPE e AS ENUM ('e'); ALTER TABLE t ADD e e DEFAULT 'e'; {fill("undone")}; ROLLBACK TO a;
        {fill("kept")}; COMMIT""")
    db.sql(f"BEGIN; CREATE TABLE u AS SELECT 1 AS id; {fill('undone')}; ROLLBACK")
    db.sql(fill("after", 1))
    assert_same_as_without_streaming(slot)


@pytest.mark.parametrize("ddl", ["TRUNCATE later", "ALTER TABLE later RENAME id TO renamed"])
def test_others_ddl_during_a_block_that_is_cut_short_is_not_forgotten(db, slot, ddl):
    db.sql("CREATE TABLE unseen (id int); CREATE TABLE later (id int)")
    writer = db.connect()
    writer.sql(f"BEGIN; {fill('kept', 1)}; SAVEPOINT a; INSERT INTO unseen VALUES (1)")
    db.sql(ddl)
    writer.sql(f"{fill('undone')}; ROLLBACK TO a; INSERT INTO later VALUES (1); COMMIT")
    assert_same_as_without_streaming(slot)


@pytest.mark.parametrize("ddl", ["ALTER TABLE t ADD w int", "ALTER TABLE t RENAME v TO w"])
def test_ddl_that_is_undone_and_done_again_is_sent_right_or_left_for_a_read_without_it(db, slot, ddl):
    """Some minor releases keep the command ids of the undone DDL, and then cannot find the table."""
    db.sql(f"BEGIN; SAVEPOINT a; {ddl}; ROLLBACK TO a; CREATE TABLE other (); {fill('kept')}; {ddl}; COMMIT")
    try:
        events = assemble(slot.get(STREAMING))
    except psycopg2.errors.InternalError_:
        events = slot.get()
    assert [(list(event["after"]), event["after"]["id"]) for event in events] == [
        (["id", "v", "days"], number + 1) for number in range(MANY)
    ]


@pytest.mark.parametrize("options", [{}, {"batch.bytes": 3000}, {"include.schema.changes": True}])
def test_interleaved_transactions_each_see_their_own_tables(db, slot, options):
    db.sql("CREATE TABLE u (id int PRIMARY KEY, v text); ALTER TABLE u ALTER v SET STORAGE external")
    first, second = db.connect(), db.connect()
    first.sql(f"BEGIN; {fill('a')}")
    second.sql("BEGIN; INSERT INTO u SELECT g, repeat('x', 9000) FROM generate_series(1, 20) g")
    db.sql(fill("small", 1))
    second.sql("ALTER TABLE u RENAME v TO w; UPDATE u SET id = -id; TRUNCATE u")
    first.sql("DELETE FROM t WHERE v = 'a'")
    second.sql("COMMIT")
    first.sql("COMMIT")
    assert_same_as_without_streaming(slot, options)


def test_a_backfills_large_chunk_is_streamed_like_any_transaction(db):
    db.sql(fill("x" * 100, 2000))
    db.sql("SELECT wal2cdc.create_feed('feed')")
    db.sql("CALL wal2cdc.backfill('feed')")
    assert len(Slot(db, "feed").peek()) == 2000
    assert_same_as_without_streaming(Slot(db, "feed"))


def test_a_filtered_transaction_gives_nothing(db, slot):
    db.sql(f"BEGIN; {fill('a')}; SAVEPOINT s; {fill('b')}; ROLLBACK TO s; COMMIT")
    assert slot.peek(STREAMING | {"table.exclude.list": "public.t"}) == []


@pytest.mark.parametrize("plus", [0, 1])
@pytest.mark.parametrize(("status", "left"), [("STREAM_STOP", MANY + 1), ("STREAM_COMMIT", 1)])
def test_only_the_commit_ends_redelivery(db, slot, status, left, plus):
    db.sql(fill("a"))
    db.sql(fill("next", 1))
    *_, last = (message for message in slot.messages(STREAMING) if message.events[0].get("status") == status)
    db.sql("SELECT pg_replication_slot_advance('cdc', %s)", format_lsn(last.lsn + plus))
    assert len(assemble(slot.peek(STREAMING))) == left


@pytest.mark.parametrize("rows", [MANY, 10_000])
def test_a_subtransaction_that_was_spilled_before_it_was_streamed_is_taken_back(db, slot, rows):
    """After a restart the server spills what lies before the acknowledged position, and streams it later."""
    writer = db.connect()
    writer.sql(f"BEGIN; {fill('kept', 1)}; SAVEPOINT a; {fill('undone', rows)}")
    flush(db)
    slot.get(STREAMING)
    writer.sql(f"SAVEPOINT b; {fill('undone too')}; ROLLBACK TO a; COMMIT")
    assert_same_as_without_streaming(slot)


@pytest.mark.parametrize("option", [{"flatten": True}, {"outbox.table": "public.t"}])
def test_transforms_that_drop_the_position_are_refused(slot, option):
    with pytest.raises(psycopg2.errors.InvalidParameterValue, match="streaming"):
        slot.peek(STREAMING | option)


def test_a_schema_allows_for_the_unknown_commit_time(db, slot):
    db.sql(fill("a"))
    for event in slot.peek(STREAMING | {"defaults": "debezium", "schemas.enable": True, "source.position": True})[:2]:
        assert_required_fields(event["schema"], event["payload"])


def assert_required_fields(schema, value):
    assert value is not None or schema["optional"], schema
    if value is not None and schema["type"] == "struct":
        assert set(value) <= {field["field"] for field in schema["fields"]}
        for field in schema["fields"]:
            assert_required_fields(field, value.get(field["field"]))


@pytest.mark.parametrize("option", ["streaming", "two.phase"])
def test_pull_refuses_unfinished_transactions(db, option):
    db.sql("SELECT wal2cdc.create_feed('eager', jsonb_build_object(%s, true))", option)
    with pytest.raises(psycopg2.Error, match=option):
        db.sql("SELECT * FROM wal2cdc.pull('eager')")


@pytest.mark.parametrize(
    ("migration", "table"),
    [
        ("ALTER SCHEMA stage RENAME TO live", "live.p"),
        ("ALTER TABLE stage.p RENAME TO q", "stage.q"),
        ("ALTER TYPE pair ADD ATTRIBUTE b int", "stage.p"),
    ],
)
def test_a_commit_between_two_blocks_does_not_hide_the_transactions_own_ddl(db, migration, table):
    db.sql("""CREATE SCHEMA stage; CREATE TYPE pair AS (a int);
              CREATE TABLE stage.p (id int, v text, c pair) PARTITION BY LIST (id);
              CREATE TABLE stage.leaf PARTITION OF stage.p DEFAULT""")
    slot, other = db.create_slot(), db.connect()
    # Its cached plan needs no lock on the parent.
    other.sql("INSERT INTO stage.leaf VALUES (0, '', '(1)')")
    db.sql(f"BEGIN; {migration}; {fill('large')}")
    other.sql("INSERT INTO stage.leaf VALUES (1, '', '(1)')")
    db.sql(f"""INSERT INTO {table} VALUES (2, 'secret', json_populate_record(NULL::pair, '{{"a": 1, "b": 2}}'))""")
    db.sql("COMMIT")
    options = {"column.mask.with.3.chars": f"{table}.v"}
    assert_same_as_without_streaming(slot, options)
    assert "secret" not in str(slot.peek(STREAMING | options))


@pytest.mark.parametrize("streaming", [False, True])
def test_an_abort_is_sent_only_for_what_was_streamed(db, slot, streaming):
    """PostgreSQL 18 drops a large transaction that has aborted, and then reports its savepoint as if it had sent it."""
    db.sql(f"BEGIN; {fill('undone', 1)}; SAVEPOINT a; {fill('undone', 1)}; RELEASE a; {fill('undone')}; ROLLBACK")
    db.sql(fill("kept", 1))

    events = slot.get({"streaming": streaming})

    assert outline(events) == ["rows"] or (streaming and outline(events)[0] == "STREAM_START")
    assert events[-1]["after"]["v"] == "kept"
