"""Compare a stream of records with Debezium's recording of the same case."""

from __future__ import annotations

import json
import re
import struct
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from debezium.casefile import CLOUD_EVENTS, Case

Json = Any
JsonPath = tuple[str | int, ...]

CLOCKS = {"ts_ms", "ts_us", "ts_ns"}
VOLATILE_IN_SOURCE = CLOCKS | {"version", "sequence", "txId", "lsn", "xmin"}
VOLATILE_IN_ENVELOPE: set[JsonPath] = {
    *((name,) for name in CLOCKS),
    *(("source", name) for name in VOLATILE_IN_SOURCE),
    ("transaction", "id"),
}
VOLATILE_IN_CLOUD_EVENT = {"id", "time", "iodebeziumtxid"} | {
    "iodebezium" + name.replace("_", "") for name in VOLATILE_IN_SOURCE
}


@dataclass(frozen=True)
class Number:
    """A JSON number as it was written."""

    text: str

    @property
    def is_integer(self) -> bool:
        return self.text.lstrip("-").isdigit()

    def bits(self, width: str) -> bytes | None:
        try:
            return struct.pack(width, float(self.text))
        except OverflowError:
            return None


def parse(line: str) -> Json:
    """Strict JSON: a bare NaN or a repeated key is an error."""

    def reject(word: str) -> None:
        raise ValueError(f"bare {word} is not JSON")

    def unique(pairs: list[tuple[str, Json]]) -> Json:
        if len(dict(pairs)) != len(pairs):
            raise ValueError(f"repeated key among {[key for key, _ in pairs]}")
        return dict(pairs)

    return json.loads(line, parse_int=Number, parse_float=Number, parse_constant=reject, object_pairs_hook=unique)


def render(value: Json) -> str:
    if isinstance(value, Number):
        return value.text
    if isinstance(value, dict):
        return "{" + ",".join(f"{render(key)}:{render(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(render, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def shorten(value: Json, limit: int = 300) -> str:
    text = render(value)
    return text if len(text) <= limit else text[:limit] + "..."


def collection_name(entry: Json) -> str:
    return str(entry.get("data_collection")) if isinstance(entry, dict) else ""


def flattened_volatile_names(options: dict[str, str], setting: str) -> set[str]:
    """The names that ExtractNewRecordState's add.fields or add.headers gives to volatile fields."""
    names = set()
    for option, entries in options.items():
        if option.startswith("transforms.") and option.endswith("." + setting):
            prefix = options.get(option + ".prefix", "__")
            for entry in entries.split(","):
                field, _, alias = entry.strip().partition(":")
                if field.removeprefix("source.") in VOLATILE_IN_SOURCE or field == "transaction.id":
                    names.add(prefix + (alias or field.replace(".", "_")))
    return names


class RecordRules:
    """Where one expected record is volatile and where its key order matters.

    Both go by path, so a table column that is called `version` or `lsn` is still compared.
    """

    def __init__(self, case: Case, record: Json) -> None:
        wrapper = ("payload",) if case.options.get("schemas.enable") == "true" else ()
        key, value = ("key", *wrapper), ("value", *wrapper)
        body = record["value"]["payload"] if wrapper and record["value"] else record["value"]

        self.volatile: set[JsonPath] = set()
        self.ordered: set[JsonPath] = {key}
        self.unordered_lists: set[JsonPath] = set()
        if case.options.get("value.converter") == CLOUD_EVENTS:
            self.volatile |= {("value", name) for name in VOLATILE_IN_CLOUD_EVENT}
            self.volatile |= {(*key, "id")} if record["topic"].endswith(".transaction") else set()
            self.ordered.add(("value",))
        elif isinstance(body, dict) and "op" in body and isinstance(body.get("source"), dict):
            self.volatile |= {value + path for path in VOLATILE_IN_ENVELOPE}
            self.ordered |= {(*value, "before"), (*value, "after")}
        elif isinstance(body, dict) and {"status", "data_collections"} <= body.keys():
            self.volatile |= {(*key, "id"), (*value, "id"), (*value, "ts_ms")}
            self.unordered_lists.add((*value, "data_collections"))  # Debezium uses Java's hash order
        else:
            self.volatile |= {(*value, name) for name in flattened_volatile_names(case.options, "add.fields")}
            if delimiter := case.options.get("transforms.unnest.delimiter"):
                self.volatile |= {(*value, delimiter.join(map(str, path))) for path in VOLATILE_IN_ENVELOPE}
            self.ordered.add(value)
        self.volatile |= {("headers", name) for name in flattened_volatile_names(case.options, "add.headers")}

        self.exact_decimals = case.options.get("decimal.format", "").upper() == "NUMERIC"
        self.float4_columns = set(re.findall(r"(\w+) (?:real|float4)\b", case.text))

    def same_number(self, path: JsonPath, expected: Number, actual: Number) -> bool:
        if expected.is_integer:
            return actual.is_integer and Decimal(expected.text) == Decimal(actual.text)
        if self.float4_columns.intersection(path):
            return expected.bits("<f") == actual.bits("<f")
        if self.exact_decimals:
            return Decimal(expected.text) == Decimal(actual.text)
        return expected.bits("<d") == actual.bits("<d")

    def difference(self, path: JsonPath, expected: Json, actual: Json) -> str | None:
        where = ".".join(map(str, path)) or "record"

        def mismatch() -> str:
            return f"{where}: expected {shorten(expected)}, got {shorten(actual)}"

        if type(expected) is not type(actual):
            return mismatch() + (" (only the JSON type has to match)" if path in self.volatile else "")
        if path in self.volatile:
            return None
        if isinstance(expected, Number):
            return None if self.same_number(path, expected, actual) else mismatch()
        if isinstance(expected, dict):
            if missing := [key for key in expected if key not in actual]:
                return f"{where}: missing {shorten({key: expected[key] for key in missing})}"
            if extra := [key for key in actual if key not in expected]:
                return f"{where}: unexpected {shorten({key: actual[key] for key in extra})}"
            if path in self.ordered and list(expected) != list(actual):
                return f"{where}: expected the order {list(expected)}, got {list(actual)}"
            steps: Any = expected
        elif isinstance(expected, list) and len(expected) == len(actual):
            if path in self.unordered_lists:
                expected, actual = sorted(expected, key=collection_name), sorted(actual, key=collection_name)
            steps = range(len(expected))
        else:
            return None if expected == actual else mismatch()
        for step in steps:
            if difference := self.difference((*path, step), expected[step], actual[step]):
                return difference
        return None


def first_difference(case: Case, expected_lines: list[str], actual_lines: list[str]) -> str | None:
    """Describe the first difference, or return None if the streams match."""
    counts = f"expected {len(expected_lines)} records, got {len(actual_lines)}"
    for number, (expected_line, actual_line) in enumerate(zip(expected_lines, actual_lines, strict=False), 1):
        expected = parse(expected_line)
        try:
            actual = parse(actual_line)
        except ValueError as error:
            return f"record {number} is not valid JSON ({error}): {actual_line[:300]}"
        if isinstance(actual, dict):
            actual.setdefault("headers", {})
        if difference := RecordRules(case, expected).difference((), expected, actual):
            note = "" if len(expected_lines) == len(actual_lines) else f"\n{counts}"
            return f"record {number} (topic {expected['topic']}), {difference}{note}"
    if len(expected_lines) > len(actual_lines):
        return f"{counts}; the first missing one is {expected_lines[len(actual_lines)][:300]}"
    if len(expected_lines) < len(actual_lines):
        return f"{counts}; the first extra one is {actual_lines[len(expected_lines)][:300]}"
    return None
