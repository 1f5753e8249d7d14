"""A feed's masks and exclusions stay on their columns through migrations."""

import json

import pytest

from .support import create_feed, pull, refused, snapshot

RULES = {"column.mask.with.3.chars": "app.people.email", "column.exclude.list": "app.people.ssn"}
PEOPLE = "CREATE SCHEMA app; CREATE TABLE app.people (id int PRIMARY KEY, email text, ssn text, city text)"
ROW = "VALUES (1, 'secret@', 'secret#', 'Oslo')"

# Each migration, with the name that the table has afterwards.
MIGRATIONS = {
    "columns": ("ALTER TABLE app.people RENAME email TO mail; ALTER TABLE app.people RENAME ssn TO tax", "app.people"),
    "table": ("ALTER TABLE app.people RENAME TO persons", "app.persons"),
    "table as an index": ("ALTER INDEX app.people RENAME TO persons", "app.persons"),
    "schema": ("ALTER SCHEMA app RENAME TO crm", "crm.people"),
    "move": ("ALTER TABLE app.people SET SCHEMA public", "public.people"),
    "move of its extension": (
        """CREATE EXTENSION hstore SCHEMA app; ALTER EXTENSION hstore ADD TABLE app.people;
        ALTER EXTENSION hstore SET SCHEMA public""",
        "public.people",
    ),
    "as a replica": (
        "SET LOCAL session_replication_role = replica; ALTER TABLE app.people RENAME email TO mail",
        "app.people",
    ),
    "all of them": (
        """ALTER TABLE app.people RENAME email TO "É.mail, (1)"; ALTER TABLE app.people RENAME TO persons;
        ALTER SCHEMA app RENAME TO crm; ALTER TABLE crm.persons RENAME ssn TO a;
        ALTER TABLE crm.persons RENAME a TO b""",
        "crm.persons",
    ),
    "renamed, then swapped": (
        """ALTER TABLE app.people RENAME email TO mail; ALTER TABLE app.people RENAME ssn TO tax;
        CREATE TABLE app.shadow (LIKE app.people INCLUDING ALL); DROP TABLE app.people;
        ALTER TABLE app.shadow RENAME TO people; ALTER TABLE app.people RENAME tax TO tax_id""",
        "app.people",
    ),
}


def values(events):
    return [list(event["after"].values()) for event in events]


def restore(db, new_db):
    """A copy from a dump, whose feed has been backfilled. The original loses its feed."""
    dump = db.run("pg_dump").stdout
    db.sql("SELECT wal2cdc.drop_feed('shop')")
    copy = new_db(extension=False)
    copy.run("psql", "-X", "-v", "ON_ERROR_STOP=1", stdin=dump)
    copy.sql("CALL wal2cdc.backfill('shop')")
    return copy


def warnings(db):
    return [notice for notice in db.notices if notice.startswith("WARNING")]


@pytest.mark.parametrize("feed_first", [False, True], ids=["table first", "feed first"])
@pytest.mark.parametrize("name", MIGRATIONS)
def test_rules_follow_their_columns(db, name, feed_first):
    migration, table = MIGRATIONS[name]
    if not feed_first:
        db.sql(PEOPLE)
    slot = create_feed(db, RULES | {"column.rules.unmatched": "error"})
    if feed_first:
        db.sql(PEOPLE)
    hidden = [[1, "***", "Oslo"]]
    with slot.stream() as connected:
        db.sql(f"{migration}; INSERT INTO {table} {ROW}")
        assert values(connected.events(1)) == hidden
    slot.wait_until_free()
    assert values(slot.peek()) == hidden
    assert values(pull(db)) == hidden
    db.sql("""SELECT wal2cdc.alter_feed('shop', '{"topic.prefix": "other"}')""")
    db.sql("CALL wal2cdc.backfill('shop')")
    assert values(pull(db)) == hidden
    assert values(snapshot(db, {"slot.name": "shop"})) == hidden
    assert warnings(db) == []


def test_a_column_that_replaces_a_renamed_one_is_hidden(db):
    db.sql(PEOPLE)
    create_feed(db, RULES)
    db.sql("ALTER TABLE app.people RENAME email TO mail")
    db.sql("ALTER TABLE app.people DROP mail, ADD mail text DEFAULT 'secret'; INSERT INTO app.people (id) VALUES (1)")
    assert [event["after"] for event in pull(db)] == [{"id": 1, "city": None, "mail": "***"}]


def test_a_swap_of_names_leaves_earlier_events_alone(db):
    db.sql(PEOPLE)
    create_feed(db, RULES | {"column.truncate.to.4.chars": "app.people.city"})
    db.sql(f"INSERT INTO app.people {ROW}")
    for old, new in [("email", "x"), ("city", "email"), ("x", "city")]:
        db.sql(f"ALTER TABLE app.people RENAME {old} TO {new}")
    db.sql("UPDATE app.people SET id = id")
    assert values(pull(db)) == [[1, "***", "Oslo"], [1, "***", "***"]]


def test_a_rule_that_is_given_the_new_name_still_covers_the_backlog(db):
    db.sql(PEOPLE)
    create_feed(db, RULES)
    db.sql(f"INSERT INTO app.people {ROW}; ALTER TABLE app.people RENAME email TO mail")
    db.sql("""SELECT wal2cdc.alter_feed('shop', '{"column.mask.with.3.chars": "app.people.mail"}')""")
    assert values(pull(db)) == [[1, "***", "Oslo"]]
    db.sql("""SELECT wal2cdc.alter_feed('shop', '{"column.mask.with.3.chars": null}')""")
    db.sql("UPDATE app.people SET id = id")
    assert values(pull(db)) == [[1, "secret@", "Oslo"]]


@pytest.mark.parametrize("options", [{}, {"publish.via.partition.root": False}], ids=["root", "leaves"])
def test_partitions_keep_the_rules_of_a_renamed_root_and_after_a_detach(db, options):
    db.sql(f"{PEOPLE} PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF app.people FOR VALUES IN (1)")
    create_feed(db, RULES | options)
    db.sql("ALTER TABLE app.people RENAME email TO mail; ALTER TABLE app.people RENAME TO persons")
    db.sql("CREATE TABLE p2 (city text, ssn text, mail text, id int PRIMARY KEY)")
    db.sql("ALTER TABLE app.persons ATTACH PARTITION p2 FOR VALUES IN (2)")
    db.sql(f"INSERT INTO app.persons {ROW}, (2, 'secret@', 'secret#', 'Rome')")
    db.sql("ALTER TABLE app.persons DETACH PARTITION p2 CONCURRENTLY")
    db.sql("ALTER TABLE p2 RENAME ssn TO tax; UPDATE p2 SET city = 'Bern'")
    events = pull(db)
    assert [event["after"]["city"] for event in events] == ["Oslo", "Rome", "Bern"]
    assert "secret" not in json.dumps(events)


def test_a_masked_column_that_loses_its_text_type_is_left_out(db):
    db.sql(PEOPLE)
    create_feed(db, {"column.mask.with.3.chars": "app.people.ssn"})
    db.sql(
        "ALTER TABLE app.people ALTER ssn TYPE bigint USING 0; INSERT INTO app.people VALUES (1, 'a', 123456789, 'b')"
    )
    assert values(pull(db)) == [[1, "a", "b"]]
    assert "app.people.ssn is left out" in warnings(db)[0]


TO_ARRAY = "ALTER TABLE app.people ALTER email TYPE text[] USING ARRAY[email]"
SHADOW = "CREATE TABLE app.shadow (id int PRIMARY KEY, email text[], ssn text, city text)"
SWAP = "DROP TABLE app.people; ALTER TABLE app.shadow RENAME TO people"
RETYPINGS = {
    "in place": TO_ARRAY,
    "in place, then renamed": f"{TO_ARRAY}; ALTER TABLE app.people RENAME email TO mail",
    "by another table": f"{SHADOW}; {SWAP}",
    "by another column": """ALTER TABLE app.people ADD new text[]; ALTER TABLE app.people DROP email;
        ALTER TABLE app.people RENAME new TO email""",
}


@pytest.mark.parametrize("name", RETYPINGS)
def test_a_column_that_was_text_is_left_out_however_it_was_retyped_and_after_a_restore(db, new_db, name):
    create_feed(db, {"column.mask.with.3.chars": "app.people.e?mail", "column.include.list": r"app\.people\.(id|.*l)"})
    db.sql(f"{PEOPLE}; {RETYPINGS[name]}; INSERT INTO app.people (id) VALUES (1)")
    assert values(pull(db)) == [[1]]
    assert values(pull(restore(db, new_db))) == [[1]]


def test_a_name_is_still_known_as_text_once_its_dropped_table_is_forgotten(db):
    db.sql(PEOPLE)
    create_feed(db, RULES)
    db.sql(f"{SHADOW}; {SWAP}")
    for n in range(5):
        with db.connect() as job:
            job.sql(f"ALTER TABLE app.people RENAME ssn TO tax{n}; ALTER TABLE app.people RENAME tax{n} TO ssn")
        db.sql(f"INSERT INTO app.people VALUES ({n}, '{{secret}}'); CHECKPOINT")
        assert values(pull(db)) == [[n, None]]
    assert db.column("SELECT name FROM wal2cdc._former_names WHERE gone_at IS NOT NULL") == ["app.people.email"]


def test_a_mask_that_never_applied_sends_the_value_unless_it_is_strict(db, new_db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, pin int, puk int); INSERT INTO t VALUES (1, 2, 3)")
    create_feed(db, {"column.mask.with.3.chars": "public.t.p..", "column.strict.list": "public.t.puk"})
    db.sql("ALTER TABLE t RENAME TO u")
    assert values(pull(restore(db, new_db))) == [[1, 2]]


def test_a_restored_rule_keeps_the_white_space_in_a_name(db, new_db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a text, b text, c text, d text); INSERT INTO t VALUES (1)")
    db.sql('CREATE SCHEMA " s"')
    create_feed(db, {"column.exclude.list": "public.t.[a-d]"})
    for old, new in zip("abcd", ["x ", "x\n", "x\u00a0", "\t,\\ "], strict=True):
        db.sql(f'ALTER TABLE t RENAME {old} TO "{new}"')
    db.sql('ALTER TABLE t SET SCHEMA " s"')
    assert values(pull(restore(db, new_db))) == [[1]]


def test_a_pull_sees_the_renames_of_its_own_transaction_and_a_rollback_leaves_none(db):
    db.sql(PEOPLE)
    create_feed(db, RULES)
    db.sql(f"INSERT INTO app.people {ROW}")
    db.sql("BEGIN; ALTER TABLE app.people RENAME email TO mail")
    assert values(snapshot(db, {"slot.name": "shop"})) == values(pull(db)) == [[1, "***", "Oslo"]]
    db.sql("ROLLBACK")
    db.sql("ALTER TABLE app.people RENAME city TO mail; UPDATE app.people SET id = id")
    assert values(pull(db)) == [[1, "***", "Oslo"]] * 2


def test_a_restored_feed_hides_renamed_columns(db, new_db):
    db.sql("CREATE SCHEMA app; CREATE TABLE app.people (gone int, id int PRIMARY KEY, email text, ssn text, city text)")
    create_feed(db, RULES)
    db.sql(f"ALTER TABLE app.people DROP gone; {MIGRATIONS['all of them'][0]}; INSERT INTO crm.persons {ROW}")
    dump = db.run("pg_dump").stdout
    assert "EVENT TRIGGER" not in dump
    db.sql("SELECT wal2cdc.drop_feed('shop')")
    restored = new_db(extension=False)
    restored.run("psql", "-X", "-v", "ON_ERROR_STOP=1", stdin=dump)
    restored.sql("ALTER TABLE crm.persons RENAME b TO c")
    restored.sql("CALL wal2cdc.backfill('shop')")
    assert values(pull(restored)) == [[1, "***", "Oslo"]]


def test_migrations_need_no_rights_and_do_not_wait_for_each_other(db):
    db.sql("CREATE ROLE owner LOGIN; GRANT CREATE ON SCHEMA public TO owner")
    create_feed(db, {"column.exclude.list": r".*\.ssn"})
    sessions = [db.connect("owner"), db.connect("owner")]
    for n, session in enumerate(sessions):
        session.sql(f"CREATE TABLE t{n} (id int PRIMARY KEY, ssn text); SET lock_timeout = '5s'")
    for n, session in enumerate(sessions):
        session.sql(f"BEGIN ISOLATION LEVEL SERIALIZABLE; ALTER TABLE t{n} RENAME ssn TO tax")
    for n, session in enumerate(sessions):
        session.sql(f"INSERT INTO t{n} VALUES ({n}, 'secret'); COMMIT")
    assert values(pull(db)) == [[0], [1]]


def test_the_event_trigger_is_there_only_while_a_feed_hides_something(db):
    def triggers():
        return db.column("SELECT evtname FROM pg_event_trigger")

    create_feed(db, {"table.include.list": "app.people"})
    assert triggers() == []
    db.sql("SELECT wal2cdc.alter_feed('shop', %s)", json.dumps(RULES))
    assert triggers() == ["wal2cdc_renames"]
    db.sql("SELECT wal2cdc.drop_feed('shop')")
    assert triggers() == []


def test_a_column_that_the_feed_has_met_stays_hidden_without_the_trigger(db):
    db.sql(PEOPLE)
    create_feed(db, RULES)
    db.sql(f"ALTER EVENT TRIGGER wal2cdc_renames DISABLE; {MIGRATIONS['columns'][0]}; INSERT INTO app.people {ROW}")
    assert values(pull(db)) == [[1, "***", "Oslo"]]


@pytest.mark.parametrize("name", ["columns", "table", "schema", "move"])
def test_a_plain_slot_tells_its_reader(db, slot, name):
    migration, table = MIGRATIONS[name]
    db.sql(f"{PEOPLE}; INSERT INTO app.people {ROW}")
    assert len(slot.get(RULES)) == 1 and warnings(db) == []
    db.sql(f"{migration}; UPDATE {table} SET id = id; UPDATE {table} SET id = id")
    strict = json.dumps(RULES | {"column.rules.unmatched": "error"})
    read = "SELECT FROM pg_logical_slot_get_changes('cdc', NULL, NULL, 'config', %s)"
    assert '"app.people.email" in option "column.mask.with.3.chars" matches no' in refused(db, "55000", read, strict)
    assert "matches no column" in refused(db, "55000", "SELECT FROM wal2cdc.snapshot(%s)", strict)
    assert len(slot.get(RULES)) == 2
    assert ["email" in warnings(db)[0], "ssn" in warnings(db)[1], len(warnings(db))] == [True, True, 2]


def test_rules_for_other_tables_and_other_letter_case_are_not_unmatched(db, slot):
    db.sql('CREATE TABLE "Üser" (email text); CREATE TABLE t (email text); INSERT INTO t VALUES (1)')
    rules = {"column.exclude.list": r"public.üser.EMAIL,.*\.ssn,public.later.pin", "column.rules.unmatched": "error"}
    assert values(slot.get(rules)) == [["1"]]


def test_a_mask_that_cannot_apply_is_an_error_on_request(db, slot):
    db.sql("CREATE TABLE t (pin int); INSERT INTO t VALUES (1)")
    read = "SELECT FROM pg_logical_slot_get_changes('cdc', NULL, NULL, 'config', %s)"
    strict = json.dumps({"column.mask.with.3.chars": "public.t.pin", "column.rules.unmatched": "error"})
    assert "would be sent in full" in refused(db, "0A000", read, strict)


def test_a_job_that_swaps_tables_leaves_no_names_to_pile_up(db):
    db.sql(PEOPLE)
    create_feed(db, RULES)
    swap = f"""ALTER TABLE app.people RENAME TO old; CREATE TABLE app.people (LIKE app.old);
        INSERT INTO app.old {ROW}; DROP TABLE app.old"""
    for _ in range(12):
        with db.connect() as job:
            job.sql(swap)
        db.sql("CHECKPOINT")
        assert values(pull(db)) == [[1, "***", "Oslo"]]
    assert db.value("SELECT count(DISTINCT relation) FROM wal2cdc._former_names") <= 6
