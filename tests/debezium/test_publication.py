"""publication.name chooses what pgoutput would send, with pgoutput itself as the oracle."""

import random
import struct

import psycopg2
import pytest

from harness import Slot

PLACEHOLDER = "__debezium_unavailable_value"


class Fields:
    """Reads a message of pgoutput's protocol."""

    def __init__(self, data):
        self.data = bytes(data)

    def take(self, count):
        taken, self.data = self.data[:count], self.data[count:]
        return taken

    def number(self, code):
        return struct.unpack("!" + code, self.take(struct.calcsize(code)))[0]

    def name(self):
        return self.take(self.data.index(0) + 1)[:-1].decode()

    def value(self):
        kind = self.take(1)
        return self.take(self.number("i")).decode() if kind == b"t" else {b"n": None, b"u": PLACEHOLDER}[kind]

    def row(self, columns):
        assert self.number("h") == len(columns)
        return {column: self.value() for column in columns}

    def relation(self):
        _schema, table, _identity = self.name(), self.name(), self.take(1)
        return table, [(self.take(1), self.name(), self.take(8))[1] for _ in range(self.number("h"))]


def from_pgoutput(db, names):
    """Each change as its operation, table and new row."""
    query = """SELECT data FROM pg_logical_slot_peek_binary_changes('oracle', NULL, NULL,
                   'proto_version', '1', 'publication_names', %s)"""
    relations, changes = {}, []
    for fields in map(Fields, db.column(query, names)):
        kind = fields.take(1)
        if kind == b"R":
            oid = fields.number("I")
            relations[oid] = fields.relation()
        elif kind == b"T":
            count, _flags = fields.number("i"), fields.take(1)
            changes += [("t", relations[fields.number("I")][0], None) for _ in range(count)]
        elif kind in b"IUD":
            table, columns = relations[fields.number("I")]
            rows = {}
            while fields.data:
                image = fields.take(1)
                rows[image] = fields.row(columns)
            if b"N" in rows and b"O" in rows:
                rows[b"N"] |= {name: rows[b"O"][name] for name in columns if rows[b"N"][name] == PLACEHOLDER}
            changes.append(({b"I": "c", b"U": "u", b"D": "d"}[kind], table, rows.get(b"N")))
    return changes


def from_wal2cdc(slot, names):
    def as_text(row):
        return row and {name: None if value is None else str(value) for name, value in row.items()}

    events = slot.peek({"publication.name": names, "key.change": "update"})
    return [(event["op"], event["source"]["table"], as_text(event["after"])) for event in events]


@pytest.fixture
def agree(db):
    """Sets up, makes the slots, runs the changes, and returns what both plugins gave."""

    def run(setup, *changes, names="p"):
        db.sql(setup)
        slot = db.create_slot()
        db.create_slot("oracle", plugin="pgoutput")
        for change in changes:
            db.sql(change)
        expected = from_pgoutput(db, names)
        assert from_wal2cdc(slot, names) == expected
        return expected

    return run


TABLES = "CREATE TABLE a (id int PRIMARY KEY, n int, note text); CREATE TABLE b (id int PRIMARY KEY, n int);"
CHANGES = """INSERT INTO a VALUES (1, 1, 'x'); INSERT INTO b VALUES (1, 1); UPDATE a SET n = 2; UPDATE b SET id = 2;
             DELETE FROM a; DELETE FROM b; TRUNCATE a, b"""


@pytest.mark.parametrize(
    ("publication", "expected"),
    [
        ("FOR ALL TABLES", "ca cb ua ub da db ta tb"),
        ("FOR TABLE b", "cb ub db tb"),
        ("FOR TABLE a WITH (publish = 'insert, truncate')", "ca ta"),
        ("FOR ALL TABLES WITH (publish = 'update')", "ua ub"),
        ("", ""),
        pytest.param("FOR TABLES IN SCHEMA public", "ca cb ua ub da db ta tb", marks=pytest.mark.majors(15)),
    ],
)
def test_tables_and_operations(agree, publication, expected):
    changes = agree(f"{TABLES} CREATE PUBLICATION p {publication}", CHANGES)
    assert [op + table for op, table, _ in changes] == expected.split()


def test_several_publications_add_up(agree):
    setup = f"""{TABLES} CREATE PUBLICATION p FOR TABLE a WITH (publish = 'insert');
                CREATE PUBLICATION "Q, r" FOR TABLE a, b WITH (publish = 'delete')"""
    changes = agree(setup, CHANGES, names='P, "Q, r"')
    assert [op + table for op, table, _ in changes] == ["ca", "da", "db"]


def test_publication_is_read_as_of_each_change(agree):
    steps = [
        "ALTER PUBLICATION p ADD TABLE a",
        "ALTER PUBLICATION p SET TABLE b",
        "ALTER PUBLICATION p SET (publish = 'update')",
        "ALTER PUBLICATION p RENAME TO old; CREATE PUBLICATION p FOR ALL TABLES",
        "DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE a",
    ]
    changes = [f"{step}; INSERT INTO a VALUES ({n}); INSERT INTO b VALUES ({n})" for n, step in enumerate(steps)]
    sent = agree(f"{TABLES} CREATE PUBLICATION p", *changes)
    assert [table + row["id"] for _, table, row in sent] == ["a0", "b1", "a3", "b3", "a4"]


PARTITIONS = """
    CREATE TABLE root (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
    CREATE TABLE middle PARTITION OF root FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (id);
    CREATE TABLE leaf (n int, id int NOT NULL);
    ALTER TABLE middle ATTACH PARTITION leaf DEFAULT;
    CREATE TABLE rest PARTITION OF root DEFAULT;
"""
VIA_ROOT = "WITH (publish_via_partition_root)"


@pytest.mark.parametrize(
    ("publication", "expected"),
    [
        ("FOR TABLE root", {"leaf", "rest"}),
        (f"FOR TABLE root {VIA_ROOT}", {"root"}),
        (f"FOR ALL TABLES {VIA_ROOT}", {"root"}),
        (f"FOR TABLE middle {VIA_ROOT}", {"middle"}),
        (f"FOR TABLE leaf {VIA_ROOT}", {"leaf"}),
        pytest.param(
            f"FOR TABLE root WHERE (id < 2), leaf WHERE (id > 1) {VIA_ROOT}", {"root"}, marks=pytest.mark.majors(15)
        ),
        pytest.param("FOR TABLE root, leaf (id) WHERE (id > 1)", {"leaf", "rest"}, marks=pytest.mark.majors(15)),
        pytest.param(f"FOR TABLE root (id) {VIA_ROOT}", {"root"}, marks=pytest.mark.majors(15)),
    ],
)
def test_partitions(agree, publication, expected):
    changes = agree(
        f"{PARTITIONS} CREATE PUBLICATION p {publication}",
        "INSERT INTO root VALUES (1, 5), (2, 6), (11, 7); UPDATE root SET n = 0; UPDATE root SET id = 12 WHERE id = 2",
        "UPDATE root SET id = 3 WHERE id = 1; TRUNCATE leaf; TRUNCATE middle; TRUNCATE root",
    )
    assert {table for _, table, _ in changes} == expected


@pytest.mark.majors(15)
def test_column_list(agree, db):
    changes = agree(
        f"{TABLES} ALTER TABLE a DROP n, ADD m int; CREATE PUBLICATION p FOR TABLE a (m, id)",
        "INSERT INTO a VALUES (1, 'secret', 2)",
        "ALTER PUBLICATION p SET TABLE a (id, note); UPDATE a SET m = 3",
    )
    assert [row for _, _, row in changes] == [{"id": "1", "m": "2"}, {"id": "1", "note": "secret"}]


@pytest.mark.majors(15)
def test_key_outside_the_column_list_is_not_sent(db, slot):
    db.sql(
        f"{TABLES} CREATE PUBLICATION p FOR TABLE a (note) WITH (publish = 'insert'); INSERT INTO a VALUES (1, 2, 'x')"
    )
    (record,) = slot.peek({"publication.name": "p", "format": "record"})
    assert (record["key"], record["value"]["after"]) == (None, {"note": "x"})


@pytest.mark.majors(15)
def test_different_column_lists_are_refused(db, slot):
    db.sql(
        f"{TABLES} CREATE PUBLICATION p FOR TABLE a (id); CREATE PUBLICATION q FOR TABLE a; INSERT INTO a VALUES (1)"
    )
    with pytest.raises(psycopg2.errors.FeatureNotSupported, match=r"different column lists.*public\.a"):
        slot.peek({"publication.name": "p,q"})


@pytest.mark.majors(15)
@pytest.mark.parametrize("names", ["p", "p, q", "p, everything"])
def test_row_filters_on_a_random_workload(agree, names):
    rng = random.Random(names)

    def change(number):
        n, target = rng.choice(["NULL", *range(9)]), rng.randrange(number + 1)
        note = rng.choice(["NULL", "'keep'", "'drop'", "repeat('keep', 900)"])
        return rng.choice(
            [
                f"INSERT INTO a VALUES ({number}, {n}, {note}); INSERT INTO b VALUES ({number}, {n})",
                f"UPDATE a SET n = {n} WHERE id % 5 = {target % 5}; UPDATE b SET n = {n} WHERE id = {target}",
                f"UPDATE a SET note = {note} WHERE id % 7 = {target % 7}; UPDATE b SET id = id + 1001 WHERE id % 3 = 0",
                f"DELETE FROM a WHERE id = {target}; DELETE FROM b WHERE id % 1001 = {target}",
            ]
        )

    setup = f"""{TABLES} ALTER TABLE a REPLICA IDENTITY FULL, ALTER note SET STORAGE EXTERNAL;
        CREATE PUBLICATION p FOR TABLE a WHERE (n > 3 AND upper(note) LIKE 'KEEP%'), b WHERE (id % 2 = 0);
        CREATE PUBLICATION q FOR TABLE a WHERE (n IS NULL) WITH (publish = 'insert, update');
        CREATE PUBLICATION everything FOR ALL TABLES WITH (publish = 'insert')"""
    changes = agree(setup, ";".join(change(number) for number in range(300)), names=names)
    assert {op + table for op, table, _ in changes} == {"ca", "ua", "da", "cb", "ub", "db"}


@pytest.mark.majors(15)
def test_row_filter_on_a_toasted_key_or_an_added_column(agree):
    changes = agree(
        """CREATE TABLE t (id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL;
           INSERT INTO t VALUES (repeat('a', 2100), 1), (repeat('b', 2100), 1);
           CREATE TABLE old (id int); INSERT INTO old VALUES (1);
           ALTER TABLE old REPLICA IDENTITY FULL, ADD kind text DEFAULT 'x';
           CREATE PUBLICATION p FOR TABLE t WHERE (id LIKE 'a%'), old WHERE (kind = 'x')""",
        "DELETE FROM old; DELETE FROM t",
    )
    assert [op + table for op, table, _ in changes] == ["dold", "dt"]


def test_missing_publication_warns_and_does_not_block(db, slot):
    db.sql(f"{TABLES} INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)")
    db.sql("CREATE PUBLICATION p FOR TABLE a; INSERT INTO a VALUES (2)")
    assert [event["after"]["id"] for event in slot.peek({"publication.name": "p"})] == [2]
    (warning,) = db.notices
    assert 'publication "p" did not exist' in warning


def test_lists_narrow_a_publication(db, slot):
    db.sql(f"{TABLES} CREATE PUBLICATION p FOR ALL TABLES; {CHANGES}")
    options = {"publication.name": "p", "table.exclude.list": "public.b", "column.exclude.list": "public.a.note"}
    events = slot.peek(options | {"skipped.operations": "d,t"})
    assert [event["after"] for event in events] == [{"id": 1, "n": 1}, {"id": 1, "n": 2}]


@pytest.mark.majors(15)
def test_snapshot_takes_the_same_rows_and_columns(db):
    db.sql(f"{TABLES} INSERT INTO a VALUES (1, 1, 'x'), (2, 2, 'y'); INSERT INTO b VALUES (1)")
    db.sql("CREATE PUBLICATION p FOR TABLE a (id, n) WHERE (id > 1)")
    events = db.column("""SELECT data FROM wal2cdc.snapshot('{"publication.name": "p"}')""")
    assert [(event["after"], event["source"]["snapshot"]) for event in events] == [({"id": 2, "n": 2}, "last")]


@pytest.mark.majors(15)
def test_snapshot_needs_the_right_to_read_what_a_filter_reads(db):
    db.sql(f"{TABLES} CREATE PUBLICATION p FOR TABLE a (id) WHERE (n > 1)")
    db.sql("CREATE ROLE reader LOGIN; GRANT SELECT (id) ON a TO reader")
    with pytest.raises(psycopg2.errors.InsufficientPrivilege):
        db.connect("reader").sql("""SELECT data FROM wal2cdc.snapshot('{"publication.name": "p"}')""")


@pytest.mark.majors(15)
def test_row_filter_through_a_walsender_and_in_a_backfill(db):
    db.sql(f"{TABLES} INSERT INTO a VALUES (1), (2); CREATE PUBLICATION p FOR TABLE a WHERE (id % 2 = 0)")
    db.sql("""SELECT wal2cdc.create_feed('feed', '{"publication.name": "p"}')""")
    db.sql("CALL wal2cdc.backfill('feed')")
    db.sql(
        "INSERT INTO a VALUES (3), (4); ALTER PUBLICATION p SET TABLE a WHERE (id > 6); INSERT INTO a VALUES (6), (7)"
    )
    events = Slot(db, "feed").stream().events(3)
    assert [(event["op"], event["after"]["id"]) for event in events] == [("r", 2), ("c", 4), ("c", 7)]


def test_schema_changes_of_other_tables_are_not_sent(db):
    db.sql(f"{TABLES} CREATE PUBLICATION p FOR TABLE a")
    slot = db.create_slot()
    db.sql("ALTER TABLE a ADD x int; ALTER TABLE b ADD x int")
    events = slot.peek({"publication.name": "p", "include.schema.changes": True})
    assert [event["source"]["table"] for event in events] == ["a"]


@pytest.mark.majors(15)
@pytest.mark.parametrize("mode", ["all_tables", "disabled"])
def test_a_connect_document_for_pgoutput_means_the_default_publication_while_it_exists(db, slot, mode):
    db.sql(f"{TABLES} INSERT INTO b VALUES (1)")
    db.sql("CREATE PUBLICATION dbz_publication FOR TABLE a (id, n)")
    db.sql("INSERT INTO a VALUES (2, 2, 'x'); INSERT INTO b VALUES (2)")

    def sent(**changes):
        document = {"connector.class": "PostgresConnector", "plugin.name": "pgoutput", "schemas.enable": False}
        events = slot.peek(document | {"publication.autocreate.mode": mode} | changes)
        return [(event["source"]["table"], "note" in event["after"]) for event in events]

    assert sent() == [("b", False), ("a", False)]
    assert db.notices == []
    assert sent(**{"plugin.name": "decoderbufs"}) == [("b", False), ("a", True), ("b", False)]
