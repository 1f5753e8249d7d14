"""What the tests of first loads have in common."""

import json
import subprocess
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pytest

from harness import Database
from interop.relay.process import Relay

ONLY_LOAD = {"snapshot.mode": "initial_only"}
each_plugin = pytest.mark.parametrize("plugin", ["wal2cdc", "pgoutput"])
# It sorts first, and is too large for a pipe: while nobody reads, the load stays inside it.
BRAKE = "CREATE TABLE a_brake (id int PRIMARY KEY); INSERT INTO a_brake SELECT generate_series(1, 6000)"


def events_of(lines: Iterable[bytes | str]) -> list[Any]:
    return [value for line in lines if (value := json.loads(line)["value"])]


def rows_of(events: Iterable[Any], table: str) -> list[Any]:
    """The rows that the load has sent of a table."""
    return [event["after"] for event in events if event["op"] == "r" and event["source"]["table"] == table]


def marks_of(events: Iterable[Any]) -> list[str]:
    return [event["source"]["snapshot"] for event in events if event["op"] == "r"]


def load(relay: Relay) -> list[Any]:
    """Runs a relay with the stdout sink to its end."""
    done = relay.call("run")
    assert done.returncode == 0, done.stderr
    return events_of(done.stdout.splitlines())


def output(relay: Relay) -> IO[bytes]:
    assert relay.process and relay.process.stdout
    return relay.process.stdout


def begin(relay: Relay, lines: int = 1) -> list[Any]:
    """Starts a relay with the stdout sink, and reads no more than this."""
    relay.start(stdout=subprocess.PIPE)
    read = [output(relay).readline() for _ in range(lines)]
    assert read[-1], relay.log()
    return events_of(read)


def finish(relay: Relay) -> list[Any]:
    events = events_of(output(relay))
    assert relay.wait() == 0, relay.log()
    return events


def interrupt(relay: Relay, lines: int) -> list[Any]:
    """Starts a relay with the stdout sink, and stops it after some lines."""
    events = begin(relay, lines)
    assert relay.process
    relay.process.terminate()
    relay.until(lambda: "draining" in relay.log(), "the signal to arrive")
    events += finish(relay)
    relay.log_path.unlink()
    return events


def replay(events: Iterable[Any], table: str) -> dict[Any, Any]:
    """The rows by id, for a consumer that applies the events in order."""
    rows: dict[Any, Any] = {}
    for event in events:
        if event["source"]["table"] != table:
            continue
        if event["op"] == "t":
            rows.clear()
        elif event["op"] == "d":
            rows.pop(event["before"]["id"], None)
        else:
            rows[event["after"]["id"]] = event["after"]
    return rows


def contents(db: Database, table: str) -> dict[Any, Any]:
    return {row["id"]: row for row in map(json.loads, db.column(f"SELECT row_to_json(t)::text FROM {table} t"))}


def assert_one_load(events: list[Any]) -> None:
    """No two rows have one identity, and only the first and the last say that they are."""
    identities = [(it["source"]["commit_lsn"], it["source"]["ordinal"]) for it in events if it["op"] == "r"]
    assert len(set(identities)) == len(identities) and {lsn for lsn, _ in identities} == {0}
    first, *others, last = marks_of(events)
    assert (first, last) == ("first", "last") and not {"first", "last"} & set(others)


@contextmanager
def repeating(db: Database, statement: str) -> Iterator[None]:
    """Runs a statement again and again, from before the block to its end. An error of it fails the test."""
    done = threading.Event()
    errors: list[Exception] = []

    def repeat() -> None:
        try:
            while not done.is_set():
                session.sql(statement)
        except Exception as error:
            errors.append(error)

    with db.connect() as session:
        thread = threading.Thread(target=repeat)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
    assert not errors
