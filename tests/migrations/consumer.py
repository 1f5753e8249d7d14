"""A copy that is kept by a feed's events alone. It asks the source for nothing but backfills."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import psycopg2

from harness import Slot

Event = dict[str, Any]
Row = dict[str, Any]
HARMLESS = {"name", "columns", "key", "partition", "enum"}


@dataclass
class Table:
    name: tuple[str, str]
    columns: list[str] = field(default_factory=list)
    key: list[str] = field(default_factory=list)
    rows: dict[tuple[Any, ...], Row] = field(default_factory=dict)

    def key_of(self, row: Row) -> tuple[Any, ...]:
        return tuple(row[name] for name in self.key)


class Consumer:
    """One that is connected learns of renames from the stream, while each pull starts with what the feed has noted.

    With markers it keeps its stale rows until a backfill begins.
    """

    def __init__(self, feed: Slot, dice: random.Random, *, is_connected: bool, has_markers: bool) -> None:
        self.session, self.feed, self.dice = feed.database.connect(), feed.name, dice
        self.stream = feed.stream() if is_connected else None
        self.has_markers = has_markers
        self.tables: dict[int, Table] = {}
        # Former names stay until they are taken: a writer that was open while its schema was renamed has the old one.
        self.names: dict[tuple[str, str], int] = {}
        self.wanted: set[int] = set()
        self.seen: list[Event] = []

    def events(self) -> Iterator[Event]:
        """All that have been committed."""
        if not self.stream:
            yield from self.session.column("SELECT data FROM wal2cdc.pull(%s, NULL)", self.feed)
            return
        self.session.sql("SELECT pg_logical_emit_message(true, 'end', '')")
        while (event := self.stream.events(1)[0])["op"] != "m":
            yield event

    def read(self) -> None:
        for event in self.events():
            self.seen.append(event)
            name = (event["source"]["schema"], event["source"]["table"])
            if event["op"] == "s":
                self.migrate(name, event)
            # A writer that was open while its table left the publication comes after that event.
            elif table := self.tables.get(self.names[name]):
                self.write(table, event)

    def backfill(self, *, may_fail: bool) -> None:
        """A table may have been dropped or have left the feed since it asked. A later event then says so."""
        for oid in sorted(self.wanted):
            try:
                self.session.sql("CALL wal2cdc.backfill(%s, %s::oid::regclass, restart => true)", self.feed, oid)
                self.wanted.remove(oid)
            except psycopg2.Error:
                if not may_fail:
                    raise

    def write(self, table: Table, event: Event) -> None:
        if event["op"] == "t" or event.get("status") == "BEGIN":
            table.rows.clear()
        if event["op"] in ("t", "b"):
            return
        if event["before"]:
            table.rows.pop(table.key_of(event["before"]), None)
        if event["after"]:
            table.rows[table.key_of(event["after"])] = event["after"]

    def migrate(self, name: tuple[str, str], event: Event) -> None:
        oid, (change,) = event["relationId"], event["tableChanges"]
        if not event["captured"]:
            self.tables.pop(oid, None)
            self.wanted.discard(oid)
            return
        table = self.tables.setdefault(oid, Table(name))
        table.name, self.names[name] = name, oid
        columns = change["table"]["columns"]
        former = {column["name"]: column["previousName"] or column["name"] for column in columns}
        added = {
            column["name"]: column["defaultValue"] for column in columns if former[column["name"]] not in table.columns
        }
        can_fill = (
            set(event["reasons"]) - HARMLESS == {"default"}
            and "key" not in event["reasons"]
            and added
            and None not in added.values()
        )
        if event["backfill"] and not (can_fill and self.dice.random() < 0.8):
            self.wanted.add(oid)
            if not self.has_markers:
                table.rows.clear()
        table.columns, table.key = list(former), change["table"]["primaryKeyColumnNames"]
        rows = [{new: row.get(old) for new, old in former.items()} | added for row in table.rows.values()]
        table.rows = {table.key_of(row): row for row in rows}
