"""`verify` and `verify --repair`."""

import re

import pytest

from demo import copy_shop
from harness import Cluster, Installation, wait_until
from interop.relay.test_copy_faults import BANK, TABLES, repeating, transfers

WORDS = """CREATE TABLE words (word text PRIMARY KEY, n numeric, note text);
           INSERT INTO words SELECT (ARRAY['a', 'B', 'é', '_'])[1 + mod(g, 4)] || g, g, repeat('x', 200)
           FROM generate_series(1, 8000) g"""
DAMAGE = """UPDATE words SET n = 4.0 WHERE word = 'a4'; DELETE FROM words WHERE word = 'é2';
            INSERT INTO words VALUES ('Z', 0)"""
FOUND = ["different (word)=(a4)", "extra (word)=(Z)", "missing (word)=(é2)"]
WRITERS = "SELECT word, xmin::text FROM words"


def named(done):
    return re.findall(r"^    (.*)$", done.stdout, re.MULTILINE)


def test_each_difference_is_named_and_only_those_rows_are_repaired(db, copy, new_copy_relay, plugin):
    db.sql(WORDS)
    copy.sql('CREATE TABLE words (word text COLLATE "und-x-icu" PRIMARY KEY, n numeric, note text)')
    relay = new_copy_relay(plugin).loaded()
    assert relay.command("verify").returncode == 0
    copy.sql(DAMAGE)
    before, done = set(copy.sql(WRITERS)), relay.command("verify")
    assert (done.returncode, named(done)) == (3, FOUND), done
    assert set(copy.sql(WRITERS)) == before

    sent = "SELECT coalesce(sum(tuples_inserted), 0) FROM audit"
    copy.sql("""CREATE TABLE audit (tuples_inserted int);
                CREATE FUNCTION count_staged() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                    INSERT INTO public.audit SELECT count(*) FROM pg_temp.wal2cdc_rows; RETURN NEW; END $$;
                CREATE TRIGGER staged BEFORE INSERT ON words FOR EACH ROW WHEN (NEW.word = 'a4')
                    EXECUTE FUNCTION count_staged();
                ALTER TABLE words ENABLE ALWAYS TRIGGER staged""")
    done = relay.command("verify", "--repair")
    assert done.returncode == 0 and "Repaired 3 rows" in done.stdout, done
    assert 0 < copy.value(sent) < 8000 / 8
    assert {word for word, _ in set(copy.sql(WRITERS)) - before} == {"a4", "é2"}
    relay.assert_equal("words")


def test_writers_cause_no_false_alarm_and_a_repair_loses_none_of_their_changes(db, copy, new_copy_relay, plugin):
    db.sql(BANK)
    relay = new_copy_relay(plugin).loaded()
    with repeating(*(transfers(db, seed) for seed in range(3))):
        for _ in range(3):
            done = relay.command("verify")
            assert done.returncode == 0, done
        copy.sql("INSERT INTO ledger VALUES (-1), (-1)")
        done = relay.command("verify")
        assert (done.returncode, named(done)) == (3, ["extra (-1)"] * 2), done
        assert relay.command("verify", "--repair").returncode == 0
    relay.assert_equal(*TABLES)


@pytest.mark.parametrize("way", ["run", "verify"])
def test_after_a_lost_slot_only_what_has_changed_is_written(db, copy, new_copy_relay, plugin, way):
    db.sql(WORDS)
    relay = new_copy_relay(plugin).loaded()
    relay.stop()
    wait_until(lambda: not relay.slot("active"), "the slot to be free")
    db.sql("SELECT pg_drop_replication_slot('cdc')")
    db.sql(DAMAGE)
    before = set(copy.sql(WRITERS))
    assert "gap" in relay.refusal() and "gap" in relay.command("verify").stderr
    wait_until(lambda: relay.command("reset").returncode == 0, "the reset")
    if way == "verify":
        assert "--repair" in relay.command("verify").stderr
        assert relay.command("verify", "--repair").returncode == 0
        assert relay.difference("words") is None
    relay.start().assert_equal("words")
    assert {word for word, _ in set(copy.sql(WRITERS)) - before} == {"a4", "Z"}


@pytest.mark.parametrize("damage", ["DROP TABLE words", "ALTER TABLE words DROP n"])
def test_a_table_or_column_that_the_copy_has_lost_comes_back(db, copy, new_copy_relay, damage):
    db.sql(WORDS)
    relay = new_copy_relay().loaded()
    copy.sql(damage)
    done = relay.command("verify")
    assert done.returncode == 3 and "is missing" in done.stdout, done
    assert relay.command("verify", "--repair").returncode == 0
    relay.assert_equal("words")


def test_databases_of_different_encodings_are_equal(new_db, new_copy_relay, plugin):
    db = new_db(clauses="ENCODING LATIN1 LOCALE 'C'")
    db.sql(WORDS)
    relay = new_copy_relay(plugin, source=db).loaded()
    relay.copy.sql(DAMAGE)
    assert named(relay.command("verify")) == FOUND
    relay.kill()


def test_a_copy_on_another_major(db, installation, new_copy_relay, plugin):
    db.sql(WORDS)
    db.sql("""CREATE TABLE kinds AS SELECT 1 AS id, 0.1::float4 AS f, '1 mon -2 days'::interval AS i, now() AS at,
                  '{"b": 1.0, "a": []}'::jsonb AS j, '[1,5)'::int4range AS r, '\\x00'::bytea AS b, 1.5::money AS m""")
    with (
        Installation(None, in_memory=True, major=14 if installation.major == 18 else 18) as other,
        Cluster(other) as server,
        server.create_database(extension=False) as copy,
        new_copy_relay(plugin, target=copy).loaded() as relay,
    ):
        assert relay.command("verify").returncode == 0
        copy.sql(DAMAGE)
        assert named(relay.command("verify")) == FOUND
        assert relay.command("verify", "--repair").returncode == 0
        relay.assert_equal("words", "kinds")


def test_a_column_that_the_copy_generates_otherwise_is_found(db, copy, new_copy_relay):
    table = "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * {}) STORED)"
    db.sql(table.format(2) + "; INSERT INTO t VALUES (1)")
    copy.sql(table.format(3))
    relay = new_copy_relay().loaded()
    done = relay.command("verify")
    assert done.returncode == 3, done
    copy.sql(re.findall(r"ALTER TABLE .*;", done.stdout)[0])
    assert relay.command("verify", "--repair").returncode == 0
    relay.assert_equal("t")


def test_a_mask_that_has_followed_its_column_holds_in_verify_and_after_a_reset(db, copy, new_copy_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, ssn text); INSERT INTO t VALUES (1, 'secret')")
    relay = new_copy_relay("pgoutput", {"column.mask.with.3.chars": "public.t.ssn"}).loaded()
    db.sql("ALTER TABLE t RENAME ssn TO tax_id")
    relay.catch_up()
    assert relay.command("verify").returncode == 0
    relay.stop()
    wait_until(lambda: relay.command("reset").returncode == 0, "the reset")
    assert "public.t.tax_id, which no rule hides" in relay.refusal()
    assert copy.sql("TABLE t") == [(1, "***")]


def test_a_child_that_pgoutput_has_yet_to_publish_causes_no_false_alarm(db, new_copy_relay):
    db.sql("CREATE TABLE parent (id int PRIMARY KEY, n int); INSERT INTO parent VALUES (0, 0)")
    relay = new_copy_relay("pgoutput", {"publish.via.inheritance.root": True}).loaded()
    db.sql("CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent); INSERT INTO child VALUES (1, 0)")
    relay.becomes_equal("parent")
    db.sql("UPDATE parent SET n = 1")
    done = relay.command("verify")
    assert done.returncode == 0, done


def test_verify_is_for_a_copy(db, new_relay):
    done = new_relay(db, "stdout").call("verify")
    assert done.returncode == 1 and "sink.type=postgres" in done.stderr


def test_the_demo_shows_a_load_a_migration_damage_and_its_repair(capsys):
    copy_shop.main()
    shown = capsys.readouterr().out
    assert re.search(r"2 \| returned +\| +2.00 \| EUR", shown)
    assert re.findall(r"exit status (\d)", shown) == ["3", "0"] and "missing (id)=(4100)" in shown
