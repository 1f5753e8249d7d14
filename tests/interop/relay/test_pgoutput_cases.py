"""Every recorded Debezium case gives the plugin's bytes through pgoutput, but for what docs/pgoutput.md lists."""

import contextlib
import json
import re
import time

import pytest

from debezium.casefile import CASES, load_cases
from debezium.test_recordings import parameter
from interop.relay.both_ways import (
    PGOUTPUT,
    PUBLICATION,
    behind,
    plugin_lines,
    relay_lines,
    snapshot_lines,
    without_places,
    without_times,
)
from interop.relay.process import Relay

PRESETS = ["debezium", "readable"]
# Lists that take only some partitions of a published root stop the relay. This is the way on.
MORE_OPTIONS = {"filter-partitions-excluded-leaves": {"table.list.matches.partitions": "false"}}


def without_start_of_loose_message(line):
    if '"txId":null' not in line:
        return line
    return re.sub(r'("commit_lsn":|"sequence":"\[\\")\d+', r"\1", line)


def without_partition(line):
    return re.sub(r',"partition":"\w+"', "", line)


def without_generated_column(line):
    return re.sub(r'"volume":[^,]+,|,"unavailable":\["after.volume"]', "", line)


def without_schemas(line):
    return json.dumps([json.loads(line)[part]["payload"] for part in ("key", "value")])


# What the manual's table says of a case. The last one alters a default and NOT NULL before the relay reads them.
DIFFERENCES = {
    "core-partitions-nested-via-root": without_partition,
    "core-partitions-via-root": without_partition,
    "filter-partitions-excluded-leaves": without_partition,
    "filter-partitions-via-root": without_partition,
    "core-generated-columns": without_generated_column,
    "schema-ddl": without_schemas,
}


@pytest.mark.parametrize("case", list(map(parameter, load_cases([CASES]))))
def test_case(database, tmp_path, case):
    for statement in case.setup:
        statement.run(database)
    options = PGOUTPUT | ({} if "publication.name" in case.options else PUBLICATION)
    options |= case.options | MORE_OPTIONS.get(case.name, {}) | {"sink.type": "file", "sink.commit.interval.ms": 5}
    via_root = options.get("publish.via.partition.root", "false")
    database.sql(f"CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root = {via_root})")
    wants_snapshot = options["snapshot.mode"] == "initial"
    if wants_snapshot:
        database.sql("CREATE EXTENSION wal2cdc")
    slot = database.create_slot("plugin")

    with contextlib.ExitStack() as stack:
        relays = []
        for preset in PRESETS:
            own = {"defaults": preset, "slot.name": preset, "sink.file.path": str(tmp_path / f"{preset}.jsonl")}
            relays.append(stack.enter_context(Relay(database, tmp_path / preset, options | own)).start())
        loaded = [0] * len(relays)
        for index, relay in enumerate(relays if wants_snapshot else []):
            relay.catch_up()
            loaded[index] = len(expected := snapshot_lines(relay))
            assert list(map(without_places, relay_lines(relay))) == list(map(without_places, expected))
        with behind(*relays):
            for statement in case.changes:
                statement.run(database)
            changed_at = time.time()

        def comparable(lines):
            lines = (without_start_of_loose_message(without_times(line, changed_at)) for line in lines)
            return list(map(DIFFERENCES.get(case.name, str), lines))

        for relay, count in zip(relays, loaded, strict=True):
            relay.catch_up()
            assert comparable(relay_lines(relay)[count:]) == comparable(plugin_lines(slot, relay))
