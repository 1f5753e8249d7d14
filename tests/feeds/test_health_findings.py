"""What check() says of masks, renames, inheritance, topics and many tables."""

import json

import pytest

from feeds.support import create_feed, pull, snapshot

UNICODE = "io.debezium.schema.SchemaUnicodeTopicNamingStrategy"


def findings(db, feed="shop"):
    return db.sql("SELECT * FROM wal2cdc.check(%s) WHERE object !~ '^max_'", feed)


def apply_fixes(db):
    for *_, fix in findings(db):
        db.sql(f"{fix}\n; SELECT")


def test_no_fix_drops_a_mask_or_an_exclusion(db):
    db.sql("CREATE TABLE people (id int PRIMARY KEY, mail varchar(99))")
    options = {
        "column.mask.with.8.chars": "public.people.email",
        "column.exclude.list": "public.people.secret",
        "table.exclude.list": "public.salaries",
        "schema.exclude.list": "vault",
    }
    create_feed(db, options)
    assert {name for _, name, *_ in findings(db)} == set(options)
    apply_fixes(db)
    db.sql("""ALTER TABLE people ADD email text, ADD secret text; INSERT INTO people VALUES (1, 'a', 'b', 'c');
              CREATE TABLE salaries AS SELECT 1; CREATE SCHEMA vault; CREATE TABLE vault.keys AS SELECT 1""")
    assert [event["after"] for event in pull(db)] == [{"id": 1, "mail": "*" * 8, "email": "*" * 8}]


@pytest.mark.parametrize(
    "migration",
    [
        "ALTER TABLE people RENAME email TO emails; ALTER TABLE people RENAME ssn TO tax_id",
        "ALTER TABLE people RENAME TO persons",
        "CREATE SCHEMA crm; ALTER TABLE people SET SCHEMA crm",
        """ALTER TABLE people RENAME ssn TO tax_id; CREATE TABLE shadow (LIKE people INCLUDING ALL); DROP TABLE people;
           ALTER TABLE shadow RENAME TO people""",
    ],
    ids=["columns", "table", "schema", "renamed, then swapped"],
)
def test_a_rule_that_has_followed_its_column_is_no_finding(db, migration):
    db.sql("CREATE TABLE people (id int PRIMARY KEY, email text, ssn text)")
    db.sql("ALTER TABLE people ALTER email SET STORAGE plain")
    create_feed(db, {"column.mask.with.8.chars": "public.people.email", "column.exclude.list": "public.people.ssn"})
    db.sql(migration)
    assert findings(db) == findings(db, None) == []


def test_a_rule_whose_column_is_dropped_is_reported_and_kept(db):
    db.sql("CREATE TABLE people (id int PRIMARY KEY, ssn text)")
    create_feed(db, {"column.exclude.list": "public.people.ssn"})
    db.sql("ALTER TABLE people RENAME ssn TO tax_id; ALTER TABLE people DROP tax_id")
    ((_, name, _, fix),) = findings(db)
    assert name == "column.exclude.list"
    assert fix.startswith("--") and "Keep the pattern" in fix


def test_a_table_that_is_renamed_out_of_a_feed_is_reported(db):
    db.sql("CREATE TABLE people (id int PRIMARY KEY, ssn text); CREATE TABLE orders (id int PRIMARY KEY)")
    create_feed(db, {"table.include.list": "public.people,public.orders", "column.exclude.list": "public.people.ssn"})
    create_feed(db, name="everything")
    db.sql(
        "INSERT INTO people VALUES (1, 'a'); ALTER TABLE people RENAME TO persons; INSERT INTO persons VALUES (2, 'b')"
    )
    ((severity, name, problem, _),) = findings(db)
    assert (severity, name) == ("warning", "public.persons")
    assert "captured it as public.people" in problem
    assert findings(db, None)[0] == findings(db)[0]
    assert [found for found in findings(db, "everything") if found[0] != "info"] == []
    apply_fixes(db)
    assert [event["after"] for event in pull(db)] == [{"id": 1}]
    db.sql("""SELECT wal2cdc.alter_feed('shop', '{"table.include.list": "public.persons,public.orders"}')""")
    db.sql("CALL wal2cdc.backfill('shop', 'persons')")
    assert [event["after"] for event in pull(db)] == [{"id": 1}, {"id": 2}]
    assert findings(db) == []


def test_a_table_that_has_replaced_a_captured_one_is_reported_until_it_is_backfilled(db):
    db.sql("CREATE TABLE people (id int PRIMARY KEY)")
    create_feed(db, {"table.include.list": "public.people"})
    db.sql("CALL wal2cdc.backfill('shop')")
    db.sql("""CREATE TABLE shadow (id int PRIMARY KEY); INSERT INTO shadow VALUES (1);
              ALTER TABLE people RENAME TO old; ALTER TABLE shadow RENAME TO people""")
    ((severity, name, problem, fix),) = findings(db)
    assert (severity, name) == ("warning", "public.people")
    assert "has replaced the table" in problem
    db.sql(fix)
    assert [event["after"] for event in pull(db)] == [{"id": 1}]
    assert findings(db) == []


def test_children_by_inheritance_that_are_not_captured_are_found(db):
    db.sql("""CREATE TABLE m (id int PRIMARY KEY); CREATE TABLE m_1 (PRIMARY KEY (id)) INHERITS (m);
              CREATE TABLE m_2 (PRIMARY KEY (id)) INHERITS (m)""")
    create_feed(db, {"table.include.list": "public.m"})
    create_feed(db, name="everything")
    assert findings(db, "everything") == []
    ((severity, name, problem, fix),) = findings(db)
    assert (severity, name) == ("warning", "public.m")
    assert "2 of them, such as public.m_1" in problem
    assert "publish.via.inheritance.root" in fix
    db.sql(fix)
    assert findings(db) == []


@pytest.mark.parametrize("options", [{"table.exclude.list": "old.m"}, {"schema.exclude.list": "old"}])
def test_a_child_that_is_excluded_on_purpose_is_no_finding(db, options):
    db.sql("CREATE TABLE m (id int PRIMARY KEY); CREATE SCHEMA old; CREATE TABLE old.m () INHERITS (m)")
    create_feed(db, options)
    assert findings(db) == []


def test_a_mask_that_cannot_apply_is_found_once_for_all_partitions(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, pin int, puk char(4), pad int) PARTITION BY LIST (id);
              CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t_2 PARTITION OF t DEFAULT""")
    create_feed(db, {"column.mask.with.3.chars": "public.t.p..", "column.exclude.list": "public.t.pad"})
    db.sql("ALTER TABLE t ALTER puk TYPE int USING 0")
    assert [(severity, name, problem.partition(":")[0]) for severity, name, problem, _ in findings(db)] == [
        ("warning", "public.t", "Column pin is sent in full"),
        ("warning", "public.t", "Column puk is left out"),
    ]


def test_notes_on_many_tables_are_one_summary_after_the_warnings(db):
    kinds = ["id int"] * 2 + ["id int PRIMARY KEY"] * 28 + ["id int PRIMARY KEY, body text"] * 108
    db.sql(";".join(f"CREATE TABLE t{number} ({columns})" for number, columns in enumerate(kinds)))
    create_feed(db)
    create_feed(db, {"column.exclude.list": ".*id"}, "second")
    found = [(severity, name) for severity, name, *_ in findings(db, None)]
    assert found == [("warning", "public.t0"), ("warning", "public.t1"), ("info", "108 tables")]


def test_one_broken_feed_does_not_hide_the_other_findings(db):
    create_feed(db, {"field.name.adjustment.mode": "avro"})
    create_feed(db, name="second")
    db.sql('CREATE TABLE t ("a-b" int, "a+b" int); INSERT INTO t VALUES (1, 2)')
    found = findings(db, None)
    assert [(severity, name) for severity, name, *_ in found] == [("error", "shop"), ("warning", "public.t")]
    assert "would have the same name" in found[0][2]


def test_a_read_that_cannot_be_tried_is_not_called_broken(new_cluster):
    db = new_cluster({"max_replication_slots": 1}).create_database()
    create_feed(db)
    ((severity, _, problem, _),) = findings(db)
    assert severity == "info"
    assert "all replication slots are in use" in problem


def test_check_tries_a_read_as_the_feeds_reader_would(db):
    create_feed(db, {"streaming": True})
    assert findings(db) == []
    with pytest.raises(Exception, match="cannot be used with pull"):
        pull(db)
    assert "cannot be used with pull" in findings(db)[0][2]


@pytest.fixture
def twins(db):
    db.sql('CREATE TABLE "订单" (id int PRIMARY KEY); CREATE TABLE "客户" (id int PRIMARY KEY)')
    return db


def topics(db):
    """Those of a row in each table, twice, and the reader's warnings."""
    for _ in range(2):
        for table in ("订单", "客户"):
            db.sql(f'INSERT INTO "{table}" SELECT count(*) FROM "{table}"; ALTER TABLE "{table}" SET (fillfactor = 90)')
    db.notices.clear()
    return [event.get("topic") for event in pull(db)][:2], [text for text in db.notices if "share the topic" in text]


def test_tables_that_share_a_topic_give_a_warning_and_a_finding(twins):
    create_feed(twins, {"format": "record"})
    shared, (warning,) = topics(twins)
    assert shared == ["shop.public.__"] * 2
    ((severity, _, problem, fix),) = findings(twins)
    assert severity == "warning"
    assert all(table in text for table in ("订单", "客户") for text in (warning, problem))
    assert UNICODE in warning
    twins.notices.clear()
    snapshot(twins, {"format": "record", "topic.prefix": "shop"})
    assert ["share the topic" in text for text in twins.notices] == [True]
    twins.sql(fix)
    assert topics(twins) == (["shop.public._u8ba2_u5355", "shop.public._u5ba2_u6237"], [])
    assert findings(twins) == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"format": "event"}, [None, None]),
        ({"route.topic.regex": "shop.public.*", "route.topic.replacement": "all"}, ["all", "all"]),
        (
            {"topic.naming.strategy": UNICODE.replace(".Schema", ".Default"), "topic.prefix": "a_b"},
            ["a_u005fb._u8ba2_u5355", "a_u005fb._u5ba2_u6237"],
        ),
    ],
    ids=json.dumps,
)
def test_tables_that_share_no_topic_by_accident_give_neither(twins, options, expected):
    create_feed(twins, {"format": "record"} | options)
    assert topics(twins) == (expected, [])
    assert findings(twins) == []
