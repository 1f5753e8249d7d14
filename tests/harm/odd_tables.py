"""Random tables, changes and options. The core's own generator draws from the same samples."""

import json
from random import Random
from typing import Any

from harness import ROOT, Database

SAMPLES = json.loads((ROOT / "src/core/tests/generated/samples.json").read_text())

# These change the most, and are drawn for most reads.
_FREQUENT = {"defaults", "format", "schemas.enable", "oversize.handling"}
_LONG_TEXT = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 150) g)"

TYPES = """
    CREATE TYPE mood AS ENUM ('sad', '"é"');
    CREATE TYPE pair AS (n numeric, moods mood[]);
    CREATE TYPE nothing AS ();
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
"""
_KEY_TYPES = {
    "int": ["1", "2", "3"],
    "text": SAMPLES["texts"],
    "numeric": ["1.5", "NaN", "1e40"],
    "mood": ["sad", '"é"'],
    "pg_lsn": ["0/1", "0/2"],
    "timestamptz": ["2024-01-01", "infinity"],
}
_VALUES = _KEY_TYPES | {
    "bigint": ["-9223372036854775808", "7"],
    "bool": ["t", "f"],
    "float8": ["NaN", "0.1"],
    "numeric(10, 2)": ["12.5", "NaN"],
    "money": ["1.25"],
    "varchar(3)": ["", "abc"],
    "bytea": ["", "\\x00ff"],
    "json": ["null", '{"a": [1,\n null]}'],
    "jsonb": ['""', '{"a": {"b": []}}'],
    "date": ["0044-03-15 BC", "-infinity"],
    "time": ["24:00"],
    "timetz": ["12:00+05:30"],
    "timestamp(3)": ["2024-01-01", "infinity"],
    "interval": ["-1 year 2 seconds"],
    "bit(1)": ["1"],
    "varbit": ["", "101010101"],
    "point": ["(1,NaN)"],
    "circle": ["<(0,0),1>"],
    "tsvector": ["a b"],
    "int4range": ["empty", "[1,)"],
    "int[]": ["{}", "{{1,NULL},{2,3}}"],
    "numeric[]": ["{1.5,NaN}"],
    "mood[]": ["{sad,NULL}"],
    "pair": ["(,)", '(NaN,"{{sad},{NULL}}")'],
    "pair[]": ['{"(1,{})",NULL}'],
    "nothing": ["()"],
    "positive": ["1"],
    "positive[]": ["{1,NULL}"],
}


def _quoted(text: str, quote: str = "'") -> str:
    return quote + text.replace(quote, quote * 2) + quote


def _value(random: Random, kind: str, nullable: bool) -> str:
    if nullable and random.random() < 0.3:
        return "NULL"
    if nullable and kind == "text" and random.random() < 0.3:
        return _LONG_TEXT
    return _quoted(random.choice(_VALUES[kind]))


def table(random: Random, name: str) -> list[str]:
    """The statements that make a table, and then change its rows in every way."""
    share, is_outbox = random.choice([0, 0.15, 0.5, 0.9]), random.random() < 0.3
    columns = {}
    for number, column in enumerate(SAMPLES["columns"]):
        if is_outbox and number < 4:
            columns[_quoted(column, '"')] = "text"
        elif random.random() < share / (1 if number < 6 else 3):
            columns[_quoted(column, '"')] = random.choice([*_VALUES, *_KEY_TYPES])
    candidates = [column for column, kind in columns.items() if kind in _KEY_TYPES]
    key = random.sample(candidates, min(len(candidates), random.randrange(3)))
    required = {column for column in columns if column in key or random.random() < 0.3}

    definitions = ["dropped text"]
    for column, kind in columns.items():
        default = f"DEFAULT {_value(random, kind, False)}" if random.random() < 0.3 else ""
        definitions.append(f"{column} {kind} {'NOT NULL' if column in required else ''} {default}")
    if random.random() < 0.1:
        definitions.append("computed int GENERATED ALWAYS AS (1) STORED")
    is_partitioned = random.random() < 0.25
    leaf = f"{name}_part" if is_partitioned else name
    ending = ", part int) PARTITION BY LIST (part)" if is_partitioned else ")"
    statements = [f"CREATE TABLE {name} ({', '.join(definitions)}{ending}", f"ALTER TABLE {name} DROP dropped"]
    if is_partitioned:
        statements.append(f"CREATE TABLE {leaf} PARTITION OF {name} DEFAULT")
    identities = ["DEFAULT", "FULL", "NOTHING"]
    if key:
        constraint = random.choice(["PRIMARY KEY", "UNIQUE"])
        statements.append(f"ALTER TABLE {leaf} ADD CONSTRAINT {name}_key {constraint} ({', '.join(key)})")
        identities.append(f"USING INDEX {name}_key")
    statements.append(f"ALTER TABLE {leaf} REPLICA IDENTITY {random.choice(identities)}")

    def values(some: list[str]) -> str:
        return ", ".join(_value(random, columns[column], column not in required) for column in some)

    row = f"({', '.join(columns)}) VALUES ({values(list(columns))})" if columns else "DEFAULT VALUES"
    statements.append(f"INSERT INTO {name} {row}")
    if random.random() < 0.2:
        statements.append(f"ALTER TABLE {name} ADD added int NOT NULL DEFAULT 7")
    for _ in range(2 if columns else 0):
        changed = random.sample(list(columns), random.randint(1, len(columns)))
        statements.append(f"UPDATE {name} SET ({', '.join(changed)}) = ROW({values(changed)})")
    prefix, content = map(_quoted, random.choice(SAMPLES["messages"]))
    message = f"SELECT pg_logical_emit_message({random.random() < 0.7}, {prefix}, {content})"
    return [*statements, message, f"DELETE FROM {name}", f"TRUNCATE {name}"]


def option_table(db: Database) -> dict[str, list[Any]]:
    """The values to draw from, for each option that the server lists."""
    choices: dict[str, list[Any]] = {}
    for name, kind, *_ in db.sql("SELECT * FROM wal2cdc.options"):
        if kind == "boolean":
            choices[name] = ["true", "false"]
        else:
            choices[name] = kind.split(" | ") if " | " in kind else SAMPLES["values"][name]
    return choices


def options(random: Random, choices: dict[str, list[Any]]) -> dict[str, str]:
    drawn, share = {}, 0.25 * random.random()

    def add_section(prefix: str, sections: list[dict[str, list[Any]]]) -> None:
        for setting, values in random.choice(sections).items():
            drawn[f"{prefix}.{setting}"] = random.choice(values)

    for name, values in choices.items():
        if values and random.random() < (0.7 if name in _FREQUENT else share):
            for part, words in SAMPLES["parts"].items():
                name = name.replace(part, random.choice(words))
            drawn[name] = random.choice(values)
    if random.random() < 0.3:
        aliases = "xyz"[: random.randint(1, 3)]
        drawn |= {"transforms": ",".join(aliases), "predicates": "p"}
        add_section("predicates.p", SAMPLES["predicates"])
        for alias in aliases:
            add_section(f"transforms.{alias}", SAMPLES["transforms"])
    return {name: value for name, value in drawn.items() if value is not None}
