"""A client that is the synchronous standby, and acknowledges each message as it comes, holds no commit up."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until

NEVER = 1_000_000
STATEMENTS = [
    "INSERT INTO wanted VALUES (1)",
    "INSERT INTO wanted SELECT generate_series(1, 1500)",
    "INSERT INTO other VALUES (1)",
    "ALTER TABLE other ADD b int",
    # The commit keeps its lock on the table until it is acknowledged, and the row has that table's row type.
    "LOCK other; INSERT INTO wanted VALUES (3, ROW(1, 2))",
]
PREPARED = ["BEGIN; INSERT INTO wanted VALUES (2); PREPARE TRANSACTION 'p'", "COMMIT PREPARED 'p'"]


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("*", {"defaults": "debezium", "include.unknown.datatypes": True}),
        ('FIRST 1 (absent, "Reader")', {"streaming": True, "two.phase": True}),
    ],
)
def test_no_commit_waits_for_the_clients_status_interval(new_cluster, names, options):
    """Neither side has a timer running, so a wait would be endless."""
    settings = {"synchronous_standby_names": names, "synchronous_commit": "local", "wal_sender_timeout": 0}
    db = new_cluster(settings | {"logical_decoding_work_mem": "64kB"}).create_database()
    db.sql("CREATE TABLE other (a int); CREATE TABLE wanted (id int, other other)")
    slot, writer = db.create_slot(two_phase="two.phase" in options), db.connect()
    writer.sql("SET synchronous_commit = on")
    db.dsn += " application_name=reader"

    def consume():
        while message := stream.poll():
            stream.acknowledge(message.lsn)
        return commit.done()

    with slot.stream(options | {"table.include.list": "public.wanted"}, status_interval=NEVER) as stream:
        for statement in STATEMENTS + (PREPARED if "two.phase" in options else []):
            with ThreadPoolExecutor() as pool:
                commit = pool.submit(writer.sql, statement)
                try:
                    wait_until(consume, f"{statement} to be confirmed")
                finally:
                    if not commit.done():
                        writer.connection.cancel()
            assert (commit.result(), writer.notices) == ([], [])


@pytest.mark.parametrize("plus", [0, 1])
def test_the_reply_confirms_no_more_than_was_acknowledged(new_cluster, plus):
    db = new_cluster({"synchronous_standby_names": "*", "synchronous_commit": "local"}).create_database()
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    slot, writers = db.create_slot(), [db.connect() for _ in range(4)]
    for number, writer in enumerate(writers):
        writer.sql("BEGIN; INSERT INTO t VALUES (%s)", number)
    # Each commit record starts where the one before it ends.
    for writer in writers:
        writer.sql("COMMIT")
    for number in range(3):
        with slot.stream(status_interval=NEVER) as stream:
            message = stream.read()
            stream.acknowledge(message.lsn + plus)
            assert [event["after"]["id"] for event in message.events + stream.read().events] == [number, number + 1]
            wait_until(lambda lsn=message.lsn: slot.confirmed_lsn > lsn, "the reply to arrive")
