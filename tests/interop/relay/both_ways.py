"""Reads the same changes through the plugin and through pgoutput."""

import json
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Slot
from interop.relay.process import Relay

PUBLICATION = {"publication.name": "everything", "publication.autocreate.mode": "disabled"}
PGOUTPUT = {"decoding.plugin": "pgoutput", "snapshot.mode": "no_data", "topic.prefix": "cdc"}
RELAYS_OWN = ("decoding.", "database.", "sink.", "snapshot.mode")
MICROSECONDS = {"ms": 1000, "us": 1, "ns": 0.001}


def plugin_options(relay: Relay) -> str:
    options = {name: value for name, value in relay.settings.items() if not name.startswith(RELAYS_OWN)}
    return json.dumps(options | {"format": "record"})


def plugin_lines(slot: Slot, relay: Relay) -> list[str]:
    """What the plugin makes of the slot's changes under the relay's options."""
    return [line for message in slot.messages({"config": plugin_options(relay)}) for line in message.text.split("\n")]


def snapshot_lines(relay: Relay) -> list[str]:
    return relay.db.column("SELECT data::text FROM wal2cdc.snapshot(%s)", plugin_options(relay))


def relay_lines(relay: Relay) -> list[str]:
    return Path(relay.settings["sink.file.path"]).read_text(encoding="utf-8").split("\n")[:-1]


def without_times(line: str, since: float = 0) -> str:
    """Leaves out the times from `since` on, in seconds. Those of the commits before it stay."""

    def replace(found: re.Match[str]) -> str:
        return found[0] if int(found[3]) * MICROSECONDS[found[2]] < since * 1e6 - 1000 else f"{found[1]}0"

    return re.sub(r'(ts_([mun]s)":"?)(\d+)', replace, line)


def without_places(line: str) -> str:
    """Leaves out what differs between two snapshots of the same rows."""
    in_cloud_event = r'"(id(?=":"name:)|time(?=":"[^"]*","datacontenttype")|iodebezium(?:ts[mun]s|sequence|txId|lsn))"'
    line = re.sub(in_cloud_event + r':"(?:\\.|[^"])*"', r"\1", line)
    return re.sub(r'(lsn"|txId"|ordinal"):\d+|"sequence":"\[[^]]*]"', r"\1", without_times(line))


@contextmanager
def behind(*relays: Relay) -> Iterator[None]:
    """The running relays read the block's changes only once all of them have been made."""
    processes = [relay.connected().process for relay in relays]
    for process in filter(None, processes):
        process.send_signal(signal.SIGSTOP)
    yield
    for process in filter(None, processes):
        process.send_signal(signal.SIGCONT)
