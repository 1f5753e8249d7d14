"""What the tests of refused records share."""

import json
import shlex
import subprocess
from typing import Any

from harness.system import DEADLINE
from interop.relay.broker import Broker
from interop.relay.process import Relay

STRING_CONVERTER = "org.apache.kafka.connect.storage.StringConverter"
OUTBOX = """CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text DEFAULT 'k',
    payload text DEFAULT 'p', happened timestamptz DEFAULT now())"""
# Text that does not compress, of 32 bytes for each step.
NOISE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, {}) n)"


def outbox_settings(prefix: str) -> dict[str, object]:
    return {
        "transforms": "outbox",
        "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
        "transforms.outbox.route.topic.replacement": prefix + ".${routedByValue}",
        "transforms.outbox.table.field.event.timestamp": "happened",
        "key.converter": STRING_CONVERTER,
        "value.converter": STRING_CONVERTER,
    }


def topic(relay: Relay, table: str = "t") -> str:
    return f"{relay.settings['topic.prefix']}.public.{table}"


def position_topic(relay: Relay) -> str:
    return f"wal2cdc-position.{relay.settings['topic.prefix']}.cdc"


def committed(broker: Broker, name: str) -> list[Any]:
    broker.wait_for_commits(name)
    return broker.read(name)


def ids(broker: Broker, name: str) -> list[int]:
    return [json.loads(record.key)["id"] for record in committed(broker, name)]


def last_error(relay: Relay) -> dict[str, str]:
    """Runs the relay until it fails."""
    return json.loads(relay.refusal().splitlines()[-1])


def skip_command(error: dict[str, str]) -> list[str]:
    """The arguments of the command that an error prints."""
    return shlex.split(error["hint"].split("run: wal2cdc-relay ")[1])


def call(relay: Relay, arguments: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [relay.binary, *arguments], capture_output=True, text=True, env=relay.environment, timeout=DEADLINE
    )


def skip(relay: Relay, error: dict[str, str]) -> None:
    done = call(relay, skip_command(error))
    assert done.returncode == 0, done
