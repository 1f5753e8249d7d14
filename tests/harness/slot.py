"""Reading a slot, through SQL or the replication protocol."""

import json
import select
import time
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import psycopg2
import psycopg2.extras

from .system import DEADLINE, wait_until

if TYPE_CHECKING:
    from .database import Database

Options = Mapping[str, object]


def _reject(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def parse_json(text: str | bytes) -> Any:
    """Strict, and exact: a number with a fraction or an exponent becomes a Decimal."""
    return json.loads(text, parse_float=Decimal, parse_constant=_reject)


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def _as_text(options: Options | None) -> dict[str, str]:
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in (options or {}).items()}


class Message(NamedTuple):
    lsn: int
    text: str

    @property
    def events(self) -> list[Any]:
        return [parse_json(line) for line in self.text.split("\n") if line]


class Slot:
    """Option values that are not strings are sent as JSON: True, 5, {"a": "b"}."""

    def __init__(self, database: "Database", name: str) -> None:
        self.database = database
        self.name = name

    def messages(self, options: Options | None = None, *, consume: bool = False) -> list[Message]:
        function = "pg_logical_slot_get_changes" if consume else "pg_logical_slot_peek_changes"
        flat = [part for pair in _as_text(options).items() for part in pair]
        query = f"SELECT lsn, data FROM {function}(%s, NULL, NULL, VARIADIC %s::text[])"
        return [Message(parse_lsn(lsn), data) for lsn, data in self.database.sql(query, self.name, flat)]

    def peek(self, options: Options | None = None) -> list[Any]:
        return [event for message in self.messages(options) for event in message.events]

    def get(self, options: Options | None = None) -> list[Any]:
        return [event for message in self.messages(options, consume=True) for event in message.events]

    def stream(self, options: Options | None = None, *, start_lsn: int = 0, status_interval: int = 10) -> "Stream":
        stream = Stream(self, options, start_lsn, status_interval)
        self.database.clients.append(stream)
        return stream

    def _state(self, column: str) -> Any:
        return self.database.value(f"SELECT {column} FROM pg_replication_slots WHERE slot_name = %s", self.name)

    @property
    def confirmed_lsn(self) -> int:
        return parse_lsn(self._state("confirmed_flush_lsn"))

    def wait_until_free(self) -> None:
        """A walsender holds the slot for a moment after its client has gone."""
        wait_until(lambda: not self._state("active"), f"slot {self.name} to be released")


class Stream:
    """A psycopg2 replication client. It acknowledges no message unless told to."""

    def __init__(self, slot: Slot, options: Options | None, start_lsn: int, status_interval: int = 10) -> None:
        slot.wait_until_free()
        self.connection = psycopg2.connect(
            slot.database.dsn, connection_factory=psycopg2.extras.LogicalReplicationConnection
        )
        self.pid = self.connection.get_backend_pid()
        self.cursor: Any = self.connection.cursor()
        try:
            self.cursor.start_replication(
                slot.name, start_lsn=start_lsn, options=_as_text(options), status_interval=status_interval
            )
        except psycopg2.Error:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def poll(self, timeout: float = 0) -> Message | None:
        deadline = time.monotonic() + timeout
        while (message := self.cursor.read_message()) is None:
            left = deadline - time.monotonic()
            if left <= 0:
                return None
            select.select([self.cursor], [], [], min(left, 0.2))
        return Message(message.data_start, message.payload.decode())

    def read(self) -> Message:
        message = self.poll(DEADLINE)
        if message is None:
            raise TimeoutError(f"waited {DEADLINE:g} s for a message")
        return message

    def events(self, count: int) -> list[Any]:
        """Reads messages until they hold at least this many events."""
        events: list[Any] = []
        while len(events) < count:
            events += self.read().events
        return events

    def acknowledge(self, lsn: int) -> None:
        self.cursor.send_feedback(write_lsn=lsn, flush_lsn=lsn, force=True)

    def close(self) -> None:
        self.connection.close()
