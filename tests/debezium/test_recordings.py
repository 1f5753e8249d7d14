"""wal2cdc gives the records that Debezium gave."""

import json

import pytest

from debezium.casefile import CASES, SLOT, TOPIC_PREFIX, empty, flush_wal, load_cases, read_lines
from debezium.compare import first_difference

BASE_OPTIONS = {"defaults": "debezium", "format": "record", "topic.prefix": TOPIC_PREFIX}
# They use MERGE, row filters, or types that the pgvector packaged for 14 lacks.
FROM_15 = {
    "core-copy-upsert",
    "core-publication",
    "transaction-publication",
    "schema-pgvector",
    "types-pgvector",
    "types-pgvector-filled",
}


@pytest.fixture
def database(case_database):
    yield case_database
    case_database.cluster.assert_no_crash()
    empty(case_database)


def run(database, case):
    options = BASE_OPTIONS | case.options
    wants_snapshot = options.pop("snapshot.mode", None) == "initial"
    for statement in case.setup:
        statement.run(database)
    if wants_snapshot:
        database.sql("CREATE EXTENSION wal2cdc")
    slot = database.create_slot(SLOT)
    records = []
    if wants_snapshot:
        records += database.column("SELECT data::text FROM wal2cdc.snapshot(%s)", json.dumps(options))
    for statement in case.changes:
        statement.run(database)
    flush_wal(database.cluster)
    return records + [message.text for message in slot.messages(options)]


def parameter(case):
    marks = [pytest.mark.extension(name) for name in case.requires]
    return pytest.param(case, id=case.name, marks=[*marks, pytest.mark.majors(15 if case.name in FROM_15 else 14)])


@pytest.mark.parametrize("case", list(map(parameter, load_cases([CASES]))))
def test_case(database, case):
    if difference := first_difference(case, read_lines(case.recording), run(database, case)):
        pytest.fail(difference, pytrace=False)
