"""A relay that reads a publication of all tables through pgoutput, into a file."""

from collections.abc import Callable, Mapping
from typing import Any

from harness.managed import ManagedDatabase
from interop.relay.both_ways import PGOUTPUT, PUBLICATION
from interop.relay.process import Relay


def start_on_all_tables(
    db: ManagedDatabase,
    new_relay: Callable[..., Relay],
    setup: str,
    settings: Mapping[str, object] | None = None,
    via_root: bool = False,
) -> Relay:
    """Starts one, as a role that is no superuser."""
    db.sql(setup)
    db.admin().sql(f"CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root = {via_root})")
    relay = new_relay(db, "file", {**PGOUTPUT, **PUBLICATION, "database.user": "app", **(settings or {})})
    relay.start().catch_up()
    return relay


def while_stopped(relay: Relay, *statements: str) -> None:
    relay.stop()
    for statement in statements:
        relay.db.sql(statement)


def events(relay: Relay) -> list[Any]:
    if relay.process and relay.process.poll() is not None:
        relay.start()
    relay.catch_up()
    return [record["value"] for record in relay.file_records() if record["value"]]


def rows(relay: Relay) -> list[tuple[str, Any]]:
    return [(event["source"]["table"], event["after"]) for event in events(relay)]
