"""Run cases through real Debezium and Confluent's AvroConverter, and write avro/NAME.avro.jsonl."""

import argparse
import json
from pathlib import Path

from debezium.casefile import AVRO, Case, load_cases
from debezium.record import Debezium, record
from harness import Cluster, Installation
from interop.relay.registry import Registry, converter_jars


def converter_settings(case: Case, part: str, registry: Registry) -> dict[str, str]:
    start = f"{part}.converter."
    own = {name.removeprefix(start): value for name, value in case.options.items() if name.startswith(start)}
    return own | {"schema.registry.url": registry.url}


def lines(records: list[str], registry: Registry) -> list[object]:
    """The subjects and their schemas, and then the records, which name a schema by its place. Empties the registry."""
    subjects = {subject: registry.versions(subject) for subject in registry.subjects()}
    schemas = list(dict.fromkeys(schema for versions in subjects.values() for schema in versions))

    def part(message: str | None) -> object:
        if message is None:
            return None
        schema, avro = registry.read(bytes.fromhex(message))
        return {"schema": schemas.index(schema), "avro": avro.hex()}

    head = {"subjects": {name: list(map(schemas.index, texts)) for name, texts in subjects.items()}, "schemas": schemas}
    rest = [
        {"topic": it["topic"], "key": part(it["key"]), "value": part(it["value"])} for it in map(json.loads, records)
    ]
    for subject in subjects:
        registry.call("DELETE", "subjects", subject)
    return [head, *rest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, help="case files or folders")
    parser.add_argument("--jars", type=Path, required=True, help="the folder of Debezium's jars")
    arguments = parser.parse_args()

    debezium = Debezium([*converter_jars(), arguments.jars / "*"], "WARN")
    with Registry() as registry, Installation(checkout=None) as installation, Cluster(installation) as cluster:
        for case in load_cases(arguments.cases):
            converters = {part: converter_settings(case, part, registry) for part in ("key", "value")}
            records = record(cluster, debezium, case, {"avro": converters})
            texts = (json.dumps(line, ensure_ascii=False, separators=(",", ":")) for line in lines(records, registry))
            (AVRO / f"{case.name}.avro.jsonl").write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
            print(f"{case.name}: {len(records)} records", flush=True)
    debezium.close()


if __name__ == "__main__":
    main()
