"""Every read ends, or can be cancelled. `GENERATED_SEEDS=first..end` runs other random cases than the usual ones."""

import os
import signal
import threading
from collections import Counter
from contextlib import contextmanager
from random import Random

import psycopg2
import pytest

from harm import odd_tables
from harm.connect_schema import assert_message_fits

SEEDS = range(*map(int, os.environ.get("GENERATED_SEEDS", "0..20").split("..")))
READS_PER_SEED = 30
# A read here takes milliseconds.
HUNG_AFTER = 30
CONNECTOR = {"connector.class": "io.debezium.connector.postgresql.PostgresConnector"}


@pytest.fixture
def db(new_cluster):
    """In a cluster of its own, since killing a hung backend restarts the server."""
    return new_cluster().create_database()


@contextmanager
def watchdog(session, what):
    """Kills the session's backend, and fails, if the block does not end."""
    hung, pid = threading.Event(), session.pid

    def kill():
        hung.set()
        os.kill(pid, signal.SIGKILL)

    timer = threading.Timer(HUNG_AFTER, kill)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        assert not hung.is_set(), f"hung: {what}"


def read_randomly(slot, random, choices, counts):
    options = odd_tables.options(random, choices)
    try:
        with watchdog(slot.database, options):
            messages = slot.peek(options)
    except psycopg2.Error as error:
        is_ours = error.diag.source_file.endswith(".rs") and error.diag.message_hint
        assert is_ours and not error.pgcode.startswith("XX"), options
        return
    counts["reads"] += 1
    # That option's purpose is to keep a schema that a value does not fit. The relay's Avro tests check the outcome.
    if options.get("record.fixed.schemas") == "true":
        return
    try:
        counts["schemas"] += sum(map(assert_message_fits, messages))
    except AssertionError as misfit:
        raise AssertionError(options) from misfit


def test_odd_tables_under_random_options(db, slot):
    db.sql(odd_tables.TYPES + "CREATE PUBLICATION everything FOR ALL TABLES WITH (publish = 'insert, truncate')")
    choices, counts = odd_tables.option_table(db), Counter()
    for seed in SEEDS:
        random = Random(seed)
        statements = odd_tables.table(random, "t0") + odd_tables.table(random, "t1")
        for statement in [*statements, "DROP TABLE t0, t1"]:
            db.sql(statement)
        try:
            for _ in range(READS_PER_SEED):
                read_randomly(slot, random, choices, counts)
        except AssertionError as failure:
            raise AssertionError(f"seed {seed}:\n" + ";\n".join(statements)) from failure
        slot.get()
    assert min(counts["reads"], counts["schemas"]) > len(SEEDS) * READS_PER_SEED / 4, counts


def test_a_delete_with_nothing_to_send_is_one_flagged_event(db, slot):
    db.sql("CREATE TABLE visits (n int); INSERT INTO visits VALUES (1), (2)")
    slot.get()
    db.sql("DELETE FROM visits")
    with watchdog(db, "the read"):
        events = slot.get(CONNECTOR | {"column.include.list": r"public\.orders\..*"})
    assert [(event["payload"]["op"], event["payload"]["source"]["unavailable"]) for event in events] == [
        ("d", ["before"])
    ] * 2
    assert sum(map(assert_message_fits, events)) == 2


def test_a_second_outbox_leaves_the_tombstone_of_the_first(db, slot):
    db.sql("CREATE TABLE outbox (id int, aggregatetype text, aggregateid text, payload text)")
    db.sql("INSERT INTO outbox VALUES (1, 'order', '7', NULL)")
    router = "io.debezium.transforms.outbox.EventRouter"
    options = {"format": "record", "transforms": "a,b", "transforms.a.type": router, "transforms.b.type": router}
    with watchdog(db, "the read"):
        (record,) = slot.get(options | {"transforms.a.route.tombstone.on.empty.payload": True})
    assert (record["topic"], record["key"], record["value"]) == ("outbox.event.order", "7", None)


def test_a_key_that_no_image_holds_fits_its_schema(db, slot):
    db.sql("CREATE TABLE t (id int[] PRIMARY KEY); INSERT INTO t VALUES ('{{1},{2}}'); DELETE FROM t")
    records = slot.get({"format": "record", "schemas.enable": True, "column.exclude.list": "public.t.id"})
    assert [record["key"]["payload"] for record in records] == [{"id": [[1], [2]]}] * 3
    assert sum(map(assert_message_fits, records)) == 5


def test_routers_that_double_a_topic_are_refused(db, slot):
    db.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
    aliases = [f"r{number}" for number in range(24)]
    router = {"type": "RegexRouter", "regex": "(.*)", "replacement": "$1$1"}
    options = {f"transforms.{alias}.{setting}": value for alias in aliases for setting, value in router.items()}
    with pytest.raises(psycopg2.errors.ProgramLimitExceeded, match="makes a name longer"):
        slot.get(options | {"transforms": ",".join(aliases)})


WIDE_TABLE = "CREATE TABLE t (" + ", ".join(f"aaaaaaaaa{number} int" for number in range(1600)) + ")"
# Each takes thousands of steps back on each of those columns, and matches none.
SLOW_PATTERNS = ",".join(rf"public.t.(a|aa)*(a*)*\1(?!a)b{number}" for number in range(300))


@pytest.mark.parametrize(
    ("statement", "options"),
    [
        (f"{WIDE_TABLE}; INSERT INTO t DEFAULT VALUES", {"column.exclude.list": SLOW_PATTERNS}),
        (f"{WIDE_TABLE}; INSERT INTO t DEFAULT VALUES", {"column.mask.with.3.chars": SLOW_PATTERNS}),
        (WIDE_TABLE, {"column.exclude.list": SLOW_PATTERNS, "include.schema.changes": True}),
        (
            "CREATE TABLE t AS SELECT array_fill(1e131000, ARRAY[100000]) AS v",
            {"decimal.handling.mode": "precise", "max.event.bytes": "900MB"},
        ),
    ],
    ids=["column list", "masks", "schema events", "huge decimals"],
)
def test_slow_work_can_be_cancelled(db, slot, statement, options):
    db.sql(statement)
    db.sql("SET statement_timeout = '700ms'")
    with watchdog(db, "the cancel"), pytest.raises(psycopg2.errors.QueryCanceled):
        slot.get(options)
