"""A document for each row, in a real OpenSearch."""

import json
import random

import pytest

from harness import Slot
from interop.relay.web import Answer

# Does not compress, so it is stored out of line.
LARGE = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 300))"
TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int, body text, tags jsonb)"


@pytest.fixture
def indexing(relay_into, opensearch):
    return lambda settings=None: relay_into({"sink.opensearch.url": opensearch.url} | (settings or {}))


@pytest.fixture
def is_equal(db, opensearch, prefix):
    def compare():
        rows = db.value("SELECT coalesce(json_object_agg(id, t), '{}') FROM t")
        assert opensearch.documents(f"{prefix}.public.t") == rows
        return True

    return compare


def test_the_index_follows_every_kind_of_change_and_is_right_after_any_replay(db, indexing, is_equal, plugin):
    db.sql(f'{TABLE}; INSERT INTO t SELECT g, 0, g || {LARGE}, \'{{"a": 1, "b": 2}}\' FROM generate_series(1, 6) g')
    relay = indexing({"decoding.plugin": plugin, "json.handling.mode": "embed"}).start()
    relay.catch_up()
    assert is_equal()
    changes = [
        "UPDATE t SET n = n + 1",
        """UPDATE t SET tags = '{"a": 3}' WHERE id = 1""",
        f"UPDATE t SET id = 20 WHERE id = 2; INSERT INTO t VALUES (2, 0, {LARGE})",
        "UPDATE t SET id = -3 WHERE id = 3; UPDATE t SET id = 3 WHERE id = 4; UPDATE t SET id = 4 WHERE id = -3",
        "UPDATE t SET n = 7 WHERE id = 5; DELETE FROM t WHERE id = 5",
        "UPDATE t SET body = NULL WHERE id = 6",
    ]
    truncate = [f"TRUNCATE t; INSERT INTO t VALUES (1, 0, {LARGE}), (9, 0, '')", "UPDATE t SET n = 1"]
    for stretch in (changes, truncate):
        for number, change in enumerate(stretch):
            db.sql("SELECT pg_copy_logical_replication_slot('cdc', %s)", f"before{number}")
            db.sql(change)
            relay.catch_up()
            assert is_equal()
        relay.settings["snapshot.mode"] = "no_data"
        for number in random.Random(1).sample(range(len(stretch)), len(stretch)):
            relay.stop()
            Slot(db, "cdc").wait_until_free()
            db.sql(
                "SELECT pg_drop_replication_slot('cdc'), pg_copy_logical_replication_slot(%s, 'cdc')", f"before{number}"
            )
            db.sql("SELECT pg_drop_replication_slot(%s)", f"before{number}")
            assert relay.call("reset").returncode == 0
            relay.start().catch_up()
            assert is_equal()


def test_a_truncate_empties_a_large_index_and_no_other(db, indexing, opensearch, prefix):
    db.sql(f'{TABLE}; CREATE TABLE "t*" (id int PRIMARY KEY); CREATE TABLE never (id int PRIMARY KEY)')
    db.sql('INSERT INTO t VALUES (1); INSERT INTO "t*" SELECT generate_series(1, 21000)')
    relay = indexing({"sink.opensearch.index": prefix + "-{table}", "defaults": "debezium"}).start()
    relay.catch_up()
    db.sql('TRUNCATE "t*", never; INSERT INTO "t*" VALUES (-1)')
    relay.catch_up()
    assert [list(opensearch.documents(f"{prefix}-{name}")) for name in ("t", "t_")] == [["1"], ["-1"]]


def test_any_key_names_its_document_and_a_mask_applies(db, indexing, opensearch, prefix):
    db.sql("CREATE TABLE t (a text, b int, secret text, PRIMARY KEY (a, b))")
    db.sql("INSERT INTO t VALUES (%s, 1, 'hush'), (repeat('é', 400), 2, 'hush')", 'x"/\n,')
    relay = indexing({"column.mask.with.3.chars": "public.t.secret", "schemas.enable": True}).start()
    relay.catch_up()
    found = opensearch.documents(f"{prefix}.public.t")
    assert len(found) == 2 and found['["x\\"/\\n,",1]'] == {"a": 'x"/\n,', "b": 1, "secret": "***"}
    db.sql("DELETE FROM t")
    relay.catch_up()
    assert opensearch.documents(f"{prefix}.public.t") == {}


def test_a_document_that_the_mapping_refuses_stops_the_relay_or_becomes_a_dead_letter(
    db, indexing, opensearch, prefix, tmp_path
):
    index = f"{prefix}.public.t"
    opensearch.ask("PUT", f"/{index}", {"mappings": {"properties": {"body": {"type": "integer"}}}})
    db.sql(TABLE)
    relay = indexing().start()
    relay.catch_up()
    db.sql("INSERT INTO t SELECT g, 0, CASE g % 10 WHEN 5 THEN 'word' ELSE '1' END FROM generate_series(1, 100) g")
    assert relay.wait() == 1
    last = relay.log().splitlines()[-1]
    assert '{\\"id\\":5}' in last and "mapper_parsing_exception" in last

    relay.settings |= {"errors.tolerance": "all", "errors.deadletterqueue.path": str(tmp_path / "letters")}
    relay.start().catch_up()
    letters = [json.loads(line)["key"]["id"] for line in (tmp_path / "letters").read_text().splitlines()]
    assert letters == list(range(5, 100, 10)) and len(opensearch.documents(index)) == 90


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("CREATE TABLE t (id int, code int); ALTER TABLE t REPLICA IDENTITY FULL", "has none"),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, code int); ALTER TABLE t REPLICA IDENTITY FULL", "deferrable"),
        (
            "CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL UNIQUE);"
            "ALTER TABLE t REPLICA IDENTITY USING INDEX t_code_key",
            "its deletes lack",
        ),
    ],
    ids=["missing", "deferrable", "unlogged"],
)
def test_a_key_that_cannot_stand_for_its_row_is_refused(db, indexing, opensearch, prefix, plugin, schema, cause):
    relay = indexing({"decoding.plugin": plugin}).start()
    relay.catch_up()
    db.sql(schema)
    published = "SELECT FROM pg_publication_tables WHERE tablename = 't'"
    relay.until(lambda: plugin == "wal2cdc" or db.sql(published), "the table to be published")
    assert cause in relay.call("check").stdout
    db.sql("INSERT INTO t VALUES (1, 2)")
    assert relay.wait() == 1 and cause in relay.log().splitlines()[-1]
    assert opensearch.documents(f"{prefix}.public.t") == {}


def test_a_truncate_of_one_partition_is_refused(db, indexing, opensearch, prefix):
    db.sql("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE t2 PARTITION OF t DEFAULT")
    db.sql("CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (2)")
    relay = indexing().start()
    relay.catch_up()
    db.sql("TRUNCATE t1")
    assert relay.wait() == 1 and "the index does not tell its rows" in relay.log().splitlines()[-1]
    assert list(opensearch.documents(f"{prefix}.public.t")) == ["2"]


def test_an_index_outlasts_a_rename_and_never_takes_a_second_table(db, indexing, opensearch, prefix):
    db.sql(f"{TABLE}; INSERT INTO t VALUES (1)")
    relay = indexing({"sink.opensearch.index": prefix}).start()
    relay.catch_up()
    db.sql("INSERT INTO t VALUES (2); ALTER TABLE t RENAME TO renamed; INSERT INTO renamed VALUES (3)")
    relay.catch_up()
    db.sql("CREATE TABLE other (id int PRIMARY KEY); TRUNCATE other; INSERT INTO other VALUES (4)")
    assert relay.wait() == 1 and "would share" in relay.log().splitlines()[-1]
    assert "would share" in relay.refusal()
    assert opensearch.documents(prefix).keys() == {"1", "2", "3"}


def test_a_new_table_under_a_former_name_does_not_get_into_the_index(db, indexing, opensearch, prefix):
    db.sql(f"{TABLE}; INSERT INTO t VALUES (1)")
    relay = indexing({"sink.opensearch.index": prefix}).start()
    relay.catch_up()
    relay.stop()
    db.sql("INSERT INTO t VALUES (2); ALTER TABLE t RENAME TO renamed")
    relay.start().catch_up()
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (3)")
    assert relay.wait() == 1 and "would share" in relay.log().splitlines()[-1]
    assert opensearch.documents(prefix).keys() == {"1", "2"}


def test_a_fault_of_the_whole_index_makes_no_dead_letters(db, indexing, opensearch, prefix, tmp_path):
    db.sql(f"{TABLE}; INSERT INTO t VALUES (1)")
    for name in "ab":
        opensearch.ask("PUT", f"/{prefix}-{name}", {"aliases": {f"{prefix}.public.t": {}}})
    relay = indexing({"errors.tolerance": "all", "errors.deadletterqueue.path": str(tmp_path / "letters")})
    assert "write index" in relay.refusal() and not (tmp_path / "letters").exists()


def test_check_finds_a_shared_index_and_a_server_of_another_kind(db, indexing, receiver):
    db.sql(f"{TABLE}; CREATE TABLE u (id int PRIMARY KEY)")
    assert indexing().call("check").returncode == 0
    shared = indexing({"sink.opensearch.index": "all"})
    assert "would share" in shared.call("check").stdout and "would share" in shared.refusal()
    assert not shared.slot("slot_name")
    receiver.script = lambda _: Answer(200, b"hello")
    assert "error   sink" in indexing({"sink.opensearch.url": receiver.url}).call("check").stdout
