"""The commands that talk to a running relay."""

import contextlib
import itertools
import json
import subprocess
from collections.abc import Iterator
from typing import Any

from harness.system import DEADLINE
from interop.relay.process import Relay

PLUGINS = ["wal2cdc", "pgoutput"]
# Holds the backfill at the row 1000 for as long as the test has the advisory lock 1.
GATE = """
    CREATE FUNCTION gate(id int) RETURNS boolean LANGUAGE sql COST 10000
    AS 'SELECT CASE WHEN id = 1000 THEN pg_advisory_xact_lock_shared(1) IS NOT NULL ELSE true END'
"""


_calls = itertools.count(1)


def _arguments(relay: Relay, command: str) -> list[str]:
    """Gives the command a copy of the file: another program may be reading the relay's own just now."""
    path = relay.folder / f"command{next(_calls)}.json"
    path.write_text(json.dumps(relay.settings))
    return [str(relay.binary), command, str(path)]


@contextlib.contextmanager
def started(relay: Relay, *words: str) -> Iterator[subprocess.Popen[str]]:
    """Runs `backfill` in the background, and kills it if it outlasts the block."""
    arguments = [*_arguments(relay, "backfill"), *words]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=relay.environment
    ) as command:
        try:
            yield command
        finally:
            command.kill()


def outcome(command: subprocess.Popen[str], status: int = 0) -> str:
    """Waits for a command, and gives what it has printed."""
    output, _ = command.communicate(timeout=DEADLINE)
    assert command.returncode == status, output
    return output


def backfill(relay: Relay, *words: str, status: int = 0) -> str:
    with started(relay, *words) as command:
        return outcome(command, status)


def status(relay: Relay) -> str:
    arguments = _arguments(relay, "status")
    done = subprocess.run(arguments, capture_output=True, text=True, env=relay.environment, timeout=DEADLINE)
    assert done.returncode == 0, done
    return done.stdout


def until_status(relay: Relay, text: str) -> None:
    relay.until(lambda: text in status(relay), f"the status to say {text!r}")


def events(relay: Relay, op: str | None = None) -> list[Any]:
    """The file sink's events, or those of one kind."""
    values = (record["value"] for record in relay.file_records())
    return [value for value in values if value and op in (None, value["op"])]
