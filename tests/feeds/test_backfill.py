"""backfill sends r events through the slot, in order with live changes."""

import pytest

from feeds.backfills import BACKFILL, held_up, interrupt
from feeds.support import create_accounts, create_feed, ids, pull, refused, replay, writing


def test_it_reaches_only_the_feed_that_asked(db, slot):
    create_accounts(db, 20)
    other = create_feed(db, {"message.prefix.include.list": ".*"}, name="other")
    stream = create_feed(db).stream()
    db.sql(BACKFILL)
    events = stream.events(20)
    assert ids(events) == list(range(2, 42, 2))
    assert {(event["op"], event["source"]["snapshot"]) for event in events} == {("r", "incremental")}
    assert other.get() == []
    assert {event["op"] for event in slot.get({"defaults": "debezium"})} == {"c"}
    assert "sent 20 rows of public.accounts" in db.notices[-1]
    assert db.sql("SELECT feed, table_name, rows_sent, finished_at IS NOT NULL FROM wal2cdc.backfills") == [
        ("shop", "accounts", 20, True)
    ]


def test_the_readers_options_apply(db):
    create_accounts(db, 1)
    feed = create_feed(db)
    db.sql(BACKFILL)
    db.sql("ALTER TABLE accounts DROP version")
    assert [event["after"] for event in feed.peek()] == [{"id": 2, "version": 0}]
    (record,) = feed.peek({"format": "record", "column.exclude.list": ".*version", "flatten": True})
    assert (record["key"], record["value"]) == ({"id": 2}, {"id": 2})
    assert feed.peek({"table.exclude.list": "public.accounts"}) == []


def test_killed_and_resumed_among_writers_it_replays_to_the_table(db):
    create_accounts(db, 1000)
    feed = create_feed(db)
    with writing(db, 2000) as writers:
        interrupt(db, "accounts", 1000)
        writers.wait_for_commits(20)
        db.sql(BACKFILL)
        writers.wait_for_commits(20)
    assert replay(feed.get()) == dict(db.sql("SELECT * FROM accounts"))


def test_it_resumes_where_it_stopped_and_starts_over_once_finished(db):
    db.sql("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL)")
    db.sql("INSERT INTO a VALUES (0); INSERT INTO b SELECT generate_series(1, 30)")
    feed = create_feed(db)
    interrupt(db, "b", 20)
    assert db.column("SELECT rows_sent FROM wal2cdc.backfills ORDER BY table_name::text") == [1, 19]
    assert "public.b" in db.value("SELECT problem FROM wal2cdc.check('shop') WHERE object = 'shop'")
    db.sql(BACKFILL)
    assert ids(feed.get()) == list(range(31))
    db.sql(BACKFILL)
    assert ids(feed.get()) == list(range(31))
    interrupt(db, "b", 20)
    feed.get()
    db.sql("CALL wal2cdc.backfill('shop', restart => true)")
    assert ids(feed.get()) == list(range(31))


def test_a_new_key_starts_the_table_over(db):
    create_accounts(db, 10)
    feed = create_feed(db)
    interrupt(db, "accounts", 10)
    feed.get()
    db.sql("ALTER TABLE accounts ALTER id TYPE text")
    db.sql(BACKFILL)
    assert len(feed.get()) == 10


@pytest.mark.parametrize(
    "holding", ["UPDATE accounts SET version = 1 WHERE id = 8", "SELECT FROM accounts WHERE id = 8 FOR UPDATE"]
)
def test_it_holds_no_row_while_it_waits_for_one(db, holding):
    create_accounts(db, 10)
    feed = create_feed(db)
    with held_up(db, holding) as (holder, _):
        db.sql("SELECT FROM accounts WHERE id <> 8 FOR UPDATE NOWAIT")
        holder.sql("UPDATE accounts SET version = 2 WHERE id IN (2, 10); DELETE FROM accounts WHERE id = 12; COMMIT")
    assert replay(feed.get()) == dict(db.sql("SELECT * FROM accounts"))


@pytest.mark.parametrize("change", ["DELETE FROM t", "UPDATE t SET id = 9", "UPDATE t SET id = 99"])
def test_the_awaited_row_may_go_elsewhere(db, change):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, version int) PARTITION BY RANGE (id);
              CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE t_2 PARTITION OF t DEFAULT;
              INSERT INTO t SELECT generate_series(1, 5), 0""")
    feed = create_feed(db)
    # A writer would be waited for before the first chunk, and not at its row.
    with held_up(db, "SELECT FROM t WHERE id = 2 FOR UPDATE") as (holder, _):
        holder.sql(f"{change} WHERE id = 2; COMMIT")
    assert replay(feed.get()) == dict(db.sql("SELECT * FROM t"))


def test_it_has_the_rows_of_a_writer_that_was_open_when_the_table_joined_its_publication(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE PUBLICATION p")
    create_feed(db, {"publication.name": "p"})
    join_and_backfill = f"DO $$ BEGIN ALTER PUBLICATION p ADD TABLE t; COMMIT; {BACKFILL}; END $$"
    with held_up(db, "INSERT INTO t VALUES (2)", join_and_backfill) as (writer, _):
        writer.sql("COMMIT")
    assert ids(event for event in pull(db) if event["op"] == "r") == [1, 2]


def test_keys_of_any_shape(db):
    db.sql("""
        CREATE EXTENSION citext; CREATE TYPE size AS ENUM ('s', 'l'); CREATE DOMAIN code AS size;
        CREATE TABLE source AS SELECT row_number() OVER ()::int id, a, b::citext, c::code, a / 7.0::float8 AS d
        FROM generate_series(1, 4) a, unnest('{a,B,c,D}'::text[]) b, unnest('{s,l}'::text[]) c;
        CREATE TABLE composite AS TABLE source; ALTER TABLE composite ADD PRIMARY KEY (c, b, d) INCLUDE (id);
        CREATE TABLE deferred AS TABLE source; ALTER TABLE deferred ADD PRIMARY KEY (id) DEFERRABLE;
        CREATE TABLE descending AS TABLE source; ALTER TABLE descending ALTER a SET NOT NULL, ALTER id SET NOT NULL;
        CREATE UNIQUE INDEX ON descending (a DESC, id);
        CREATE TABLE "Long key" (id int, "k k" text PRIMARY KEY);
        ALTER TABLE "Long key" ALTER "k k" SET STORAGE external;
        INSERT INTO "Long key" SELECT id, repeat('x', 2100) || id FROM source;
        CREATE TABLE split (LIKE source, PRIMARY KEY (a, id)) PARTITION BY LIST (a);
        CREATE TABLE split_1 PARTITION OF split FOR VALUES IN (1); CREATE TABLE split_2 PARTITION OF split DEFAULT;
        INSERT INTO split TABLE source; DROP TABLE source""")
    feed = create_feed(db)
    for table in ["composite", "deferred", "descending", '"Long key"', "split"]:
        db.sql("CALL wal2cdc.backfill('shop', %s, 3)", table)
        events = feed.get()
        assert sorted(ids(events)) == list(range(1, 33))
        assert {event["source"]["table"] for event in events} == {table.strip('"')}
    db.sql("CALL wal2cdc.backfill('shop', 'split_1')")
    assert len(feed.get()) == 8


def test_large_rows_make_small_chunks(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, body text); ALTER TABLE t ALTER body SET STORAGE external")
    db.sql("INSERT INTO t SELECT generate_series(1, 6), repeat('x', 1500000)")
    feed = create_feed(db, {"column.truncate.to.3.chars": "public.t.body"})
    db.sql("CALL wal2cdc.backfill('shop')")
    db.sql("DELETE FROM t")
    db.sql("VACUUM t")
    events = [event for event in feed.get() if event["op"] == "r"]
    assert [event["after"]["body"] for event in events] == ["xxx"] * 6
    assert len({event["source"]["txId"] for event in events}) > 1


def test_what_it_cannot_do_is_refused_before_anything_is_sent(db):
    create_accounts(db, 3)
    db.sql("CREATE TABLE keyless (id int UNIQUE); CREATE TABLE hidden (id int PRIMARY KEY)")
    feed = create_feed(db, {"table.exclude.list": "public.hidden"})
    assert "public.keyless: it has no primary key" in refused(db, "55000", BACKFILL)
    assert "does not capture" in refused(db, "22023", "CALL wal2cdc.backfill('shop', 'hidden')")
    refused(db, "42704", "CALL wal2cdc.backfill('absent')")
    refused(db, "22023", "CALL wal2cdc.backfill('shop', 'accounts', 0)")
    assert "autocommit" in refused(db, "25001", "SELECT 1; CALL wal2cdc.backfill('shop', 'accounts')")
    assert feed.get() == []


def test_after_a_gap_the_other_tables_stay_due(db):
    create_accounts(db, 1)
    db.sql("CREATE TABLE other (id int PRIMARY KEY)")
    create_feed(db)
    db.sql("SELECT pg_drop_replication_slot('shop')")
    db.sql("SET default_transaction_isolation = serializable")
    db.sql("CALL wal2cdc.backfill('shop', 'accounts')")
    assert "starts afresh" in db.notices[0]
    assert ids(pull(db)) == [2]
    fix = db.value("SELECT fix FROM wal2cdc.check('shop') WHERE object = 'shop'")
    assert fix == "CALL wal2cdc.backfill('shop', 'public.other');"


def test_a_chunk_can_be_neither_read_nor_copied(db):
    db.sql("CREATE ROLE app LOGIN; CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('confidential')")
    feed = create_feed(db)
    db.create_slot("onlooker", plugin="pgoutput")
    db.sql("CREATE PUBLICATION nothing")
    db.sql(BACKFILL)
    _begin, message, _end = db.column("""SELECT data FROM pg_logical_slot_get_binary_changes('onlooker', NULL, NULL,
        'proto_version', '1', 'publication_names', 'nothing', 'messages', 'true')
        WHERE get_byte(data, 0) = ascii('M')""")
    content = bytes(message).partition(b"wal2cdc.backfill.v1\0")[2][4:]
    assert content.startswith(b"shop\0")
    assert b"confidential" not in content
    assert ids(feed.get()) == ["confidential"]

    app = db.connect("app")
    for forged in [content, content[:-1], content[:20], b"shop\0", b""]:
        for transactional in (True, False):
            app.sql("SELECT pg_logical_emit_message(%s, 'wal2cdc.backfill.v1', %s)", transactional, forged)
    db.sql("INSERT INTO t VALUES ('next')")
    assert ids(feed.get({"message.prefix.include.list": ".*"})) == ["next"]
    assert sum("not sealed" in notice for notice in db.notices) == 1
