"""PostgreSQL's own slot functions decode in the caller's backend, among the caller's own relations."""

import psycopg2
import pytest

from feeds.support import refused

ONLY_ORDERS = "'cdc', NULL, NULL, 'table.include.list', 'public.orders'"
CHANGES = f"pg_logical_slot_get_changes({ONLY_ORDERS})"
PEEK = f"pg_logical_slot_peek_changes({ONLY_ORDERS})"
READERS = {
    "get": f"SELECT data::jsonb FROM {CHANGES}",
    "peek": f"SELECT data::jsonb FROM {PEEK}",
    "get binary": f"SELECT convert_from(data, 'UTF8')::jsonb FROM pg_logical_slot_get_binary_changes({ONLY_ORDERS})",
    "peek binary": f"SELECT convert_from(data, 'UTF8')::jsonb FROM pg_logical_slot_peek_binary_changes({ONLY_ORDERS})",
}
LARGE = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 300) g)"
NEW_FILES = [
    "TRUNCATE stage",
    "TRUNCATE stage RESTART IDENTITY",
    "DELETE FROM stage; REINDEX TABLE stage",
    "DELETE FROM stage; CLUSTER stage USING stage_pkey",
    "DELETE FROM stage; ALTER TABLE stage ALTER id TYPE bigint USING id + 0",
    "SAVEPOINT inner_one; TRUNCATE stage; RELEASE inner_one",
]


@pytest.fixture
def staging(db):
    """A captured table, a table to fill from the slot, and a bystander's slot."""
    db.sql("CREATE EXTENSION amcheck; CREATE TABLE orders (id int PRIMARY KEY, amount numeric)")
    db.sql("CREATE TABLE stage (id serial PRIMARY KEY, event jsonb, padding text); CREATE INDEX ON stage (event)")
    db.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    db.create_slot()
    db.create_slot("bystander", plugin="pgoutput")
    return db


def assert_sound(db, rows):
    """Another backend finds the rows, their TOAST values and their index entries, and another slot reads past them."""
    other = db.connect()
    assert other.column("SELECT length(md5(padding)) FROM stage") == [32] * rows
    indexes = """SELECT indexrelid FROM pg_index, pg_class
                 WHERE oid = 'stage'::regclass AND indrelid IN (oid, reltoastrelid)"""
    assert len(other.sql(f"SELECT bt_index_check(indexrelid, true) FROM ({indexes}) i")) == 3
    assert other.sql("SELECT * FROM verify_heapam('stage', check_toast => true)") == []
    assert other.value("SELECT nextval('stage_id_seq') > ALL (SELECT id FROM stage)")
    options = "'proto_version', '1', 'publication_names', 'everything'"
    assert other.value(f"SELECT count(*) FROM pg_logical_slot_get_binary_changes('bystander', NULL, NULL, {options})")


def fill(reader):
    return f"INSERT INTO stage (event, padding) SELECT data, {LARGE} FROM ({reader}) r (data)"


@pytest.mark.parametrize(
    ("emptying", "reader"), [(emptying, "get") for emptying in NEW_FILES] + [(NEW_FILES[1], name) for name in READERS]
)
def test_a_table_with_a_new_file_keeps_what_the_read_puts_in_it(staging, emptying, reader):
    db = staging
    for run in (1, 2, 3):
        db.sql("INSERT INTO orders VALUES (%s)", run)
        db.sql(f"BEGIN; {emptying}; {fill(READERS[reader])}; COMMIT")
        expected = [run] if reader.startswith("get") else list(range(1, run + 1))
        assert db.column("SELECT (event->'after'->'id')::int FROM stage ORDER BY id") == expected
        assert_sound(db, len(expected))


FAILING = "pg_logical_slot_get_changes('cdc', NULL, NULL, 'decimal.handling.mode', 'double')"


@pytest.mark.parametrize("emptying", NEW_FILES[1:3])
@pytest.mark.parametrize("catcher", ["savepoint", "function"])
def test_a_failed_read_that_is_caught_leaves_the_table_right(staging, emptying, catcher):
    db = staging
    db.sql(f"""CREATE FUNCTION attempt(n int) RETURNS jsonb LANGUAGE plpgsql AS $$ BEGIN
                 PERFORM {FAILING}; RETURN NULL;
               EXCEPTION WHEN numeric_value_out_of_range THEN RETURN to_jsonb(n); END $$""")
    one_row = fill("SELECT '0'::jsonb")
    db.sql(f"BEGIN; {emptying}; {one_row}; COMMIT")
    db.sql(f"{one_row}; INSERT INTO orders VALUES (1, 1e400)")
    db.sql(f"BEGIN; {emptying}")
    if catcher == "savepoint":
        db.sql("SAVEPOINT reading")
        refused(db, "22003", f"SELECT {FAILING}")
        db.sql(f"ROLLBACK TO reading; {fill('SELECT to_jsonb(n) FROM generate_series(1, 3) n')}")
    else:
        # The table and its indexes stay open across the errors.
        db.sql(fill("SELECT attempt(n) FROM generate_series(1, 3) n"))
    db.sql("COMMIT")
    assert db.column("SELECT event FROM stage ORDER BY id") == [1, 2, 3]
    assert_sound(db, 3)
    assert [event["after"]["id"] for event in db.column(READERS["get"])] == [1]


MIGRATIONS = [
    "ALTER TABLE orders ALTER tags TYPE tsvector USING to_tsvector('simple', tags)",
    "ALTER TABLE orders ALTER amount TYPE real",
    "ALTER TABLE orders ALTER amount TYPE text, ALTER body TYPE int USING length(body)",
    "ALTER TABLE orders DROP tags, ADD note text DEFAULT 'new'",
    "ALTER TABLE orders RENAME amount TO total",
    "ALTER TABLE orders RENAME TO sales; ALTER TABLE sales SET SCHEMA archive",
    "ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (amount), REPLICA IDENTITY FULL",
    "ALTER TABLE address RENAME city TO town; ALTER TABLE address DROP zip",
    "ALTER TABLE everything RENAME TO all_orders; ALTER TABLE all_orders RENAME tags TO labels",
    "ALTER TABLE everything DETACH PARTITION orders",
    "TRUNCATE orders",
]
OPTIONS = [
    {"format": "record", "publish.via.partition.root": False},
    {"defaults": "debezium", "include.unknown.datatypes": True, "publish.via.partition.root": True},
    {"include.schema.changes": True},
]


def without_clocks(value):
    if isinstance(value, dict):
        return {key: without_clocks(item) for key, item in value.items() if not key.startswith("ts_")}
    return value


@pytest.mark.parametrize("migration", MIGRATIONS)
def test_rows_are_read_as_they_were_whatever_the_caller_holds(db, migration):
    db.sql("""CREATE SCHEMA archive; CREATE TABLE address (city text, zip int);
              CREATE TABLE orders (id int PRIMARY KEY, amount int, tags text, body text, address address)""")
    parent = "everything"
    if "everything" in migration:
        db.sql("CREATE TABLE everything (LIKE orders) PARTITION BY LIST (id)")
        db.sql("ALTER TABLE everything ATTACH PARTITION orders DEFAULT")
    else:
        parent = "address"
    tables = db.column("SELECT unnest(ARRAY['orders', 'address', %s]::regclass[])::oid", parent)
    slot = db.create_slot()
    db.sql(f"INSERT INTO orders VALUES (1, 250, 'red green blue', {LARGE}, ('Oslo', 150))")
    db.sql("UPDATE orders SET amount = 251; DELETE FROM orders; INSERT INTO orders VALUES (2, 7, 'a', 'b', NULL)")
    expected = [[without_clocks(event) for event in slot.peek(options)] for options in OPTIONS]

    def assert_unchanged():
        for options, events in zip(OPTIONS, expected, strict=True):
            assert [without_clocks(event) for event in slot.peek(options)[: len(events)]] == events

    def hold_open():
        names = db.column("SELECT unnest(%s::oid[])::regclass::text", tables)
        joined = ", ".join(f"{name} t{number}" for number, name in enumerate(names))
        db.sql(f"DECLARE held CURSOR FOR SELECT * FROM {joined}")
        return names[0]

    db.sql(f"BEGIN; {migration}")
    assert_unchanged()
    name = hold_open()
    present = db.sql(f"SELECT t::text FROM {name} t")
    assert_unchanged()
    assert db.sql(f"SELECT t::text FROM {name} t") == present
    db.sql("COMMIT; BEGIN")
    hold_open()
    assert_unchanged()
    assert db.sql(f"SELECT t::text FROM {name} t") == present
    db.sql("COMMIT")


@pytest.mark.parametrize("reader", READERS)
def test_a_join_with_a_table_whose_columns_have_changed(db, reader):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, amount int, tags text)")
    db.create_slot()
    db.sql("INSERT INTO orders VALUES (1, 250, 'red green')")
    db.sql("ALTER TABLE orders ALTER amount TYPE real, ALTER tags TYPE tsvector USING tags::tsvector")
    db.sql("INSERT INTO orders VALUES (2, 0.5, 'blue'); SET enable_seqscan = off")
    joined = f"""SELECT data->'after', o::text FROM ({READERS[reader]}) r (data)
                 JOIN orders o ON o.id = (data->'after'->'id')::int ORDER BY o.id"""
    assert db.sql(joined) == [
        ({"id": 1, "amount": 250, "tags": "red green"}, """(1,250,"'green' 'red'")"""),
        ({"id": 2, "amount": 0.5, "tags": "'blue'"}, "(2,0.5,'blue')"),
    ]


@pytest.mark.parametrize("mode", ["streaming", "two.phase"])
def test_a_read_that_starts_with_an_unfinished_transaction(db, mode):
    db.sql("CREATE TABLE orders (id int, amount int); SET logical_decoding_work_mem = '64kB'")
    slot = db.create_slot(two_phase=mode == "two.phase")
    db.sql("BEGIN; INSERT INTO orders SELECT g, 250 FROM generate_series(1, 1000) g; PREPARE TRANSACTION 'first'")
    db.sql("COMMIT PREPARED 'first'")
    db.sql("ALTER TABLE orders ALTER amount TYPE real")
    db.sql("BEGIN; DECLARE held CURSOR FOR TABLE orders")
    assert [event["after"]["amount"] for event in slot.get({mode: True}) if event.get("op") == "c"] == [250] * 1000
    assert db.sql("FETCH 1 FROM held") == [(1, 250)]


def test_relations_that_are_newer_than_the_unread_changes(db):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    db.create_slot()
    db.sql("INSERT INTO orders VALUES (1)")
    db.sql("CREATE TABLE wanted (id int PRIMARY KEY); INSERT INTO wanted VALUES (1); SET enable_seqscan = off")
    joined = f"SELECT id FROM {PEEK} JOIN wanted ON id = (data::jsonb->'after'->'id')::int"
    assert db.column(f"CREATE TEMP TABLE copied AS {joined}; TABLE copied") == [1]
    assert db.column(f"CREATE TABLE made (id int PRIMARY KEY); INSERT INTO made {joined}; TABLE made") == [1]
    assert db.column(f"TRUNCATE copied; INSERT INTO copied {joined}; TABLE copied") == [1]


def test_an_open_index_that_a_replayed_reset_cannot_find_is_an_error(db):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    db.create_slot()
    db.sql("CREATE PUBLICATION everything FOR ALL TABLES; INSERT INTO orders VALUES (1)")
    db.sql("CREATE TABLE wanted (id int PRIMARY KEY); INSERT INTO wanted VALUES (1); SET enable_seqscan = off")
    db.sql("BEGIN; DECLARE held CURSOR FOR SELECT id FROM wanted ORDER BY id; SAVEPOINT reading")
    assert "pg_class tuple for index" in refused(db, "XX000", READERS["get"])
    assert db.column("ROLLBACK TO reading; FETCH ALL FROM held") == [1]
    db.sql("COMMIT")
    assert len(db.sql(READERS["get"])) == 1


@pytest.mark.parametrize("change", ["INSERT INTO orders VALUES (2)", "CALL wal2cdc.backfill('cdc')"])
def test_a_table_that_the_caller_has_truncated_and_dropped_is_an_error(db, change):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)")
    db.sql("SELECT wal2cdc.create_feed('cdc')")
    db.sql(change)
    db.sql("BEGIN; TRUNCATE orders; DROP TABLE orders")
    with pytest.raises(psycopg2.Error, match=r"could not open relation|in the transaction that has dropped it"):
        db.sql(READERS["get"])
    db.sql("ROLLBACK")
    assert len(db.sql(READERS["get"])) == 1
