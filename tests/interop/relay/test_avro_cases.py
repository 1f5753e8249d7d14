"""The relay registers the schemas and writes the bytes that Confluent's converter did behind Debezium."""

import io
import json

import fastavro
import pytest

from debezium.casefile import AVRO, CASES, TOPIC_PREFIX, load_case, read_lines
from debezium.compare import CLOCKS, VOLATILE_IN_SOURCE, flattened_volatile_names
from debezium.test_recordings import parameter
from interop.relay.registry import avro_settings

SUFFIX = ".avro.jsonl"
# Clocks and positions. All else must have the same bytes.
VOLATILE = CLOCKS | {f"source.{name}" for name in VOLATILE_IN_SOURCE} | {"transaction.id"}
TRANSACTION_EVENTS = "io.debezium.connector.common.TransactionMetadata"


def recorded_cases():
    for recording in sorted(AVRO.glob(f"*{SUFFIX}")):
        name = recording.name.removesuffix(SUFFIX) + ".sql"
        yield parameter(load_case(AVRO / name if (AVRO / name).exists() else CASES / name))


def fields(case, text, avro):
    """Each field's name and bytes, with None for the bytes of clocks and positions."""
    named, stream = {}, io.BytesIO(avro)
    schema = fastavro.parse_schema(json.loads(text), named)
    if schema == "bytes":
        return [("", avro.hex())]
    is_boundary = TRANSACTION_EVENTS in text[-200:]
    volatile = VOLATILE | ({"id"} if is_boundary else flattened_volatile_names(case.options, "add.fields"))
    if delimiter := case.options.get("transforms.unnest.delimiter"):
        volatile |= {name.replace(".", delimiter) for name in VOLATILE}

    def walk(schema, path):
        start = stream.tell()
        if isinstance(schema, list):
            branch = fastavro.schemaless_reader(stream, "int")
            yield f"{path}?", branch
            yield from walk(schema[branch], path)
        elif isinstance(schema, str) and schema in named:
            yield from walk(named[schema], path)
        elif isinstance(schema, dict) and schema["type"] == "record":
            for field in schema["fields"]:
                yield from walk(field["type"], f"{path}.{field['name']}".lstrip("."))
        elif isinstance(schema, dict) and schema["type"] in ("array", "map"):
            while count := fastavro.schemaless_reader(stream, "long"):
                yield f"{path}#", count
                for _ in range(count):
                    yield from walk("string", f"{path}:") if schema["type"] == "map" else ()
                    yield from walk(schema.get("items") or schema["values"], f"{path}[]")
        else:
            fastavro.schemaless_reader(stream, schema["type"] if isinstance(schema, dict) else schema)
            yield path, None if path in volatile else avro[start : stream.tell()].hex()

    found = list(walk(schema, ""))
    assert stream.read() == b""
    # Debezium lists a transaction's tables in Java's hash order.
    return sorted(found) if is_boundary else found


@pytest.mark.parametrize("case", list(recorded_cases()))
def test_case(database, broker, registry, new_relay, case):
    head, *expected = map(json.loads, read_lines(AVRO / f"{case.name}{SUFFIX}"))
    # Schemas are named after topic.prefix, so only a router can give each case topics of its own.
    own = f"{case.name}."
    router = {"type": "org.apache.kafka.connect.transforms.RegexRouter", "regex": "(.*)", "replacement": f"{own}$1"}
    settings = {"defaults": "debezium", "topic.prefix": TOPIC_PREFIX, "snapshot.mode": "no_data"} | case.options
    settings |= avro_settings(registry.url) | {f"transforms.own.{name}": value for name, value in router.items()}
    settings["transforms"] = ",".join([*filter(None, [case.options.get("transforms")]), "own"])
    settings["sink.position.topic"] = f"{own}position"
    # It is JsonConverter's, and the recorded converter has passed it over.
    settings.pop("decimal.format", None)
    for statement in case.setup:
        statement.run(database)
    if settings["snapshot.mode"] == "initial":
        database.sql("CREATE EXTENSION wal2cdc")
    relay = new_relay(database, broker, settings)
    relay.start().catch_up()
    for statement in case.changes:
        statement.run(database)
    relay.catch_up()
    relay.stop()

    def recorded(part):
        return part and (text := head["schemas"][part["schema"]], fields(case, text, bytes.fromhex(part["avro"])))

    def sent(message):
        return message and ((read := registry.read(message))[0], fields(case, *read))

    for topic in dict.fromkeys(record["topic"] for record in expected):
        wanted = [(recorded(it["key"]), recorded(it["value"])) for it in expected if it["topic"] == topic]
        assert [(sent(it.key), sent(it.value)) for it in broker.read(own + topic)] == wanted
    for subject, numbers in head["subjects"].items():
        name = subject if subject.endswith(".Key") else own + subject
        assert registry.versions(name) == [head["schemas"][number] for number in numbers]
