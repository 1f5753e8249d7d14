"""The PostgreSQL sink: values, kinds of change, and tables that the user has made."""

import json
import re

import pytest

LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n)"
VALUES = {
    "bool": ["true", "false"],
    "int8": ["-9223372036854775808"],
    "float4": ["1.1", "NaN", "-0"],
    "float8": ["5e-324", "-Infinity", "0.1"],
    "numeric": ["1.50", "NaN", "-1e-40", "Infinity"],
    "money": ["-92233720368547758.08"],
    "text": ["", "\\N", "a\tb\r\n\\.\n\"'\x01é🐘", "__debezium_unavailable_value"],
    "char(4)": ["a"],
    "bytea": ["\\x", "\\x005cff"],
    "json": ["null", '{"a" : 1,\n "a":2}'],
    "jsonb": ["null", '{"n": 1.00, "s": "\\n"}'],
    "xml": ["a<b/>"],
    "date": ["0044-03-15 BC", "0001-01-01 BC", "-infinity", "5874897-12-31"],
    "timestamp": ["294276-12-31 23:59:59.999999", "4713-01-01 BC"],
    "timestamptz(3)": ["2024-04-03 13:13:20.5+02", "0001-01-01 00:00+01", "infinity"],
    "time": ["24:00"],
    "timetz": ["13:13:20.5-09:30:15"],
    "interval": ["-1 mons +2 days -00:00:00.000001", "178000000 years"],
    "bit(3)": ["101"],
    "varbit": [""],
    "int[]": ["[0:1][-2:-1]={{1,2},{NULL,4}}", "{}"],
    "box[]": ["{(1,1),(0,0);(3,3),(2,2)}"],
    "tstzrange": ["empty", "[2020-01-01,)"],
    "inet": ["10.0.0.1/8"],
    "tsvector": ["a:1A b"],
    "kinds.mood[]": ['{"so so",NULL}'],
    "kinds.code": ["abc"],
    "kinds.pair": ["(,)", '("{sad}","2020-01-01")'],
    "kinds.span": ["[1.5,2)"],
    "kinds.ltree": ["a.b"],
}
INSTANT = "'0001-01-02 00:00+00'::timestamptz + random() * interval '3652000 days'"
# Random values of the types that go to the copy in the binary format.
USUAL_VALUES = {
    "bool": "random() < 0.5",
    "int2": "random() * 65535 - 32768",
    "int4": "random() * 4e9 - 2e9",
    "int8": "random() * 18e18 - 9e18",
    "float4": "(random() - 0.5) * 10 ^ (random() * 50 - 20)",
    "float8": "(random() - 0.5) * 10 ^ (random() * 500 - 250)",
    "numeric": "round((random() - 0.5)::numeric * 10::numeric ^ (g % 600 - 200), g % 250)",
    "numeric(7,3)": "random() * 20 - 10",
    "uuid": "md5(random()::text)::uuid",
    "bytea": "substr(sha256(random()::text::bytea), 1, g % 33)",
    "date": INSTANT,
    "time": INSTANT,
    "timestamp": INSTANT,
    "timestamptz": INSTANT,
    "timestamptz(2)": INSTANT,
    "text": "repeat(E'é\\\\N\\t\\n🐘', g % 3)",
    "char(5)": "g % 200",
    "json": "json_build_object('n', random())",
    "jsonb": "jsonb_build_array(random(), 'é')",
    "kinds.mood": "(enum_range(NULL::kinds.mood))[1 + g % 2]",
    "kinds.code": "g % 1000",
}
TYPES = """
    CREATE SCHEMA kinds; CREATE EXTENSION ltree SCHEMA kinds; CREATE TYPE kinds.mood AS ENUM ('sad', 'so so');
    CREATE DOMAIN kinds.code AS varchar(3); CREATE TYPE kinds.pair AS (moods kinds.mood[], at date);
    CREATE TYPE kinds.span AS RANGE (subtype = float8)"""


def insert_values(db, table, first):
    for row in range(5):
        values = [given[row] if row < len(given) else None for given in VALUES.values()]
        db.sql(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * (len(values) + 1))})", first + row, *values)


@pytest.mark.parametrize("preset", ["readable", "debezium"])
def test_values_arrive_exactly(db, copy, new_copy_relay, plugin, preset):
    db.sql(TYPES)
    columns = ", ".join(f"c{index} {kind}" for index, kind in enumerate(VALUES))
    db.sql(f"CREATE TABLE keyed (id int PRIMARY KEY, {columns}); CREATE TABLE bare (LIKE keyed)")
    db.sql("ALTER TABLE bare REPLICA IDENTITY FULL")
    for side, style in ((db, "SQL, DMY"), (copy, "German")):
        side.sql(f"ALTER DATABASE {side.name} SET DateStyle = '{style}'")
        side.sql(f"ALTER DATABASE {side.name} SET IntervalStyle = sql_standard")
    for table in ("keyed", "bare"):
        insert_values(db, table, 0)
    relay = new_copy_relay(plugin, {"defaults": preset, "publication.autocreate.mode": "filtered"}).loaded()
    relay.assert_equal("keyed", "bare")
    for table in ("keyed", "bare"):
        insert_values(db, table, 10)
        relay.assert_equal(table)
        db.sql(f"UPDATE {table} SET id = id + 100 * mod(id, 2)")
        relay.assert_equal(table)
    assert relay.repairs() == 0, relay.log()
    assert copy.value("SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conname = 'keyed_pkey'")


def test_usual_values_arrive_exactly_in_the_binary_format(db, copy, new_copy_relay, plugin):
    columns = ", ".join(f"c{index} {kind}" for index, kind in enumerate(USUAL_VALUES))
    names = ", ".join(f"c{index}" for index in range(len(USUAL_VALUES)))
    values = ", ".join(f"CASE WHEN random() < 0.9 THEN ({sql})::{kind} END" for kind, sql in USUAL_VALUES.items())
    db.sql(f"{TYPES}; CREATE TABLE t (g int PRIMARY KEY, {columns}); SELECT setseed(0.5)")
    relay = new_copy_relay(plugin).loaded()
    copy.sql("ALTER TABLE t ADD statement text DEFAULT current_query()")
    for change in (
        f"INSERT INTO t SELECT g, {values} FROM generate_series(1, 2000) g",
        f"UPDATE t SET ({names}) = ({values})",
        "UPDATE t SET g = -g WHERE g > 1000; DELETE FROM t WHERE g BETWEEN 1 AND 500",
    ):
        db.sql(change)
        relay.assert_equal("t")
    assert copy.value("SELECT bool_and(statement LIKE 'COPY%binary)') FROM t")
    assert relay.repairs() == 0, relay.log()


def test_a_key_that_the_copy_rounds_or_that_is_a_domain_over_an_enum_finds_its_row(db, copy, new_copy_relay, plugin):
    for side, scale, digits in ((db, "", ""), (copy, "(10,2)", "(0)")):
        side.sql(f"""CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN known AS mood; CREATE TABLE t (
                         n numeric{scale}, at timestamp{digits}, mood known, v int, PRIMARY KEY (n, at, mood))""")
    relay = new_copy_relay(plugin).loaded()
    for change, left in (
        ("INSERT INTO t VALUES (1.555, '2020-01-01 00:00:00.7', 'sad', 1)", [1]),
        ("UPDATE t SET v = 2", [2]),
        ("DELETE FROM t", []),
    ):
        db.sql(change)
        relay.catch_up()
        assert copy.column("SELECT v FROM t") == left
    assert relay.repairs() == 0, relay.log()


def test_the_end_of_a_backlog_does_not_wait_for_the_commit_interval(db, new_copy_relay, plugin):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    relay = new_copy_relay(plugin).loaded()
    with relay.stopped():
        relay.settings["sink.commit.interval.ms"] = 600_000
        db.sql("INSERT INTO t SELECT generate_series(1, 200000)")
    relay.until(lambda: relay.copy.value("SELECT count(*) FROM t") == 200_000, "the backlog")


def test_moved_keys_and_unchanged_large_values(db, new_copy_relay, plugin):
    db.sql("CREATE TABLE docs (id int PRIMARY KEY, n int, body text); ALTER TABLE docs ALTER body SET STORAGE EXTERNAL")
    db.sql(f"INSERT INTO docs SELECT g, 0, g || {LARGE} FROM generate_series(1, 6) g")
    relay = new_copy_relay(plugin).loaded()
    db.sql(f"""UPDATE docs SET n = 1 WHERE id > 4;
               UPDATE docs SET id = 0 WHERE id = 1; UPDATE docs SET id = 1 WHERE id = 2;
               UPDATE docs SET id = 2 WHERE id = 0; DELETE FROM docs WHERE id = 3;
               UPDATE docs SET id = 3 WHERE id = 4; INSERT INTO docs VALUES (4, 0, 'new' || {LARGE});
               UPDATE docs SET n = 2, id = 9 WHERE id = 4""")
    relay.assert_equal("docs")
    assert relay.repairs() == 0, relay.log()


def test_tables_without_a_usable_key(db, new_copy_relay, plugin):
    db.sql("""CREATE TABLE twins (a int, b json); ALTER TABLE twins REPLICA IDENTITY FULL;
              CREATE TABLE late (id int PRIMARY KEY DEFERRABLE, n int); ALTER TABLE late REPLICA IDENTITY FULL;
              CREATE TABLE nothing (); CREATE TABLE coded (id int PRIMARY KEY, code text NOT NULL UNIQUE);
              ALTER TABLE coded REPLICA IDENTITY USING INDEX coded_code_key;
              INSERT INTO coded VALUES (1, 'a'), (2, 'b');
              INSERT INTO twins VALUES (1, '{}'), (1, '{}'), (1, '{}'), (NULL, NULL), (NULL, NULL);
              INSERT INTO late VALUES (1, 1), (2, 2); INSERT INTO nothing DEFAULT VALUES""")
    relay = new_copy_relay(plugin).loaded()
    db.sql("""DELETE FROM twins WHERE ctid IN ('(0,1)', '(0,4)'); UPDATE twins SET a = 2 WHERE ctid = '(0,2)';
              UPDATE late SET id = 3 - id; INSERT INTO nothing DEFAULT VALUES;
              UPDATE coded SET id = -id; UPDATE coded SET id = 3 + id""")
    relay.assert_equal("twins", "late", "nothing", "coded")
    assert relay.repairs() == 0, relay.log()


def test_a_change_that_names_no_row_repairs_its_table(db, new_copy_relay):
    db.sql("CREATE TABLE notes AS SELECT g AS n FROM generate_series(1, 9) g")
    relay = new_copy_relay().loaded()
    db.sql("UPDATE notes SET n = 0 WHERE n < 3; DELETE FROM notes WHERE n = 9")
    relay.assert_equal("notes")
    assert "REPLICA IDENTITY FULL" in relay.log()


def test_truncates_partitions_and_generated_columns(db, new_copy_relay, plugin):
    db.sql("""CREATE TABLE sales (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED)
                  PARTITION BY RANGE (id);
              CREATE TABLE low PARTITION OF sales FOR VALUES FROM (0) TO (10);
              CREATE TABLE high PARTITION OF sales FOR VALUES FROM (10) TO (20);
              INSERT INTO sales SELECT g, g FROM generate_series(0, 14) g""")
    relay = new_copy_relay(plugin).loaded()
    for change in ("UPDATE sales SET id = 19, n = 0 WHERE id = 1", "TRUNCATE low", "TRUNCATE sales"):
        db.sql(f"{change}; INSERT INTO sales VALUES (1, 7) ON CONFLICT DO NOTHING")
        relay.assert_equal("sales")


def test_filters_and_masks_apply(db, copy, new_copy_relay, plugin):
    db.sql("""CREATE TABLE people (email text PRIMARY KEY, ssn uuid, pin int DEFAULT 1234, photo bytea, age int);
              CREATE TABLE other (id int PRIMARY KEY);
              INSERT INTO people VALUES ('a@secret', gen_random_uuid(), 1, 'abcdef', 1),
                                        ('b@secret', NULL, 2, '', 2)""")
    settings = {
        "table.exclude.list": "public.other",
        "column.exclude.list": "public.people.pin",
        "column.mask.with.3.chars": "public.people.(ssn|email)",
        "column.truncate.to.2.chars": "public.people.photo",
    }
    relay = new_copy_relay(plugin, settings).loaded()
    db.sql("UPDATE people SET age = 5 WHERE age = 1; INSERT INTO people VALUES ('c@secret', NULL, 3, 'xyz', 3)")
    relay.catch_up()
    expected = ['(***,***,"\\\\x",2)', '(***,***,"\\\\x7879",3)', '(***,***,"\\\\x6162",5)']
    assert copy.column("SELECT people::text FROM people ORDER BY age") == expected
    assert copy.value("SELECT to_regclass('other')") is None
    assert "secret" not in copy.run("pg_dump").stdout + relay.log()
    assert relay.command("verify").returncode == 0


def test_a_column_that_is_generated_from_a_hidden_one_gets_a_warning(db, new_copy_relay, plugin):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, email text, first text GENERATED ALWAYS AS (lower(email)) STORED,
                              harmless int GENERATED ALWAYS AS (id + 1) STORED)""")
    relay = new_copy_relay(plugin, {"column.mask.with.3.chars": "public.t.(email|masked)"}).loaded()
    db.sql("""ALTER TABLE t ADD later text GENERATED ALWAYS AS (upper(email)) STORED,
                            ADD masked text GENERATED ALWAYS AS (upper(email)) STORED""")
    warning = r'column \\"(\w+)\\" of table public.t is generated from a hidden column'
    relay.until(lambda: "later" in re.findall(warning, relay.log()), "the warning")
    assert set(re.findall(warning, relay.log())) == {"first", "later"}


def test_a_table_that_exists_is_used_with_its_own_indexes_and_columns(db, copy, new_copy_relay, plugin):
    db.sql("""CREATE TABLE teams (id int PRIMARY KEY); CREATE TABLE users (id int PRIMARY KEY, team int, name text);
              INSERT INTO teams VALUES (1); INSERT INTO users VALUES (1, 1, 'a'), (2, 1, 'b')""")
    copy.sql("""CREATE TABLE teams (id int PRIMARY KEY);
                CREATE TABLE users (note text NOT NULL DEFAULT 'new', name text UNIQUE, team int REFERENCES teams,
                                    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
                INSERT INTO users (note, name) VALUES ('mine', 'old')""")
    relay = new_copy_relay(plugin).loaded()
    db.sql("UPDATE users SET name = translate(name, 'ab', 'ba'); INSERT INTO users VALUES (3, 7, 'c')")
    relay.assert_equal("teams", "users")
    assert copy.column("SELECT note FROM users ORDER BY id") == ["mine", "new", "new"]
    assert copy.value("SELECT count(*) FROM pg_index WHERE indrelid = 'users'::regclass") == 2
    assert relay.repairs() == 0, relay.log()


def test_rows_that_were_never_the_relays_are_kept_until_a_repair(db, copy, new_copy_relay):
    for side, first in ((db, 1), (copy, 2)):
        side.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (%s)", first)
    relay = new_copy_relay().loaded()
    assert copy.column("SELECT id FROM t ORDER BY 1") == [1, 2]
    assert "1 rows that the source lacks" in relay.log()
    assert relay.command("verify", "--repair").returncode == 0
    relay.assert_equal("t")


def assert_mended_by_hint(relay):
    assert relay.wait() == 1
    error = json.loads(relay.log().splitlines()[-1])
    assert "table public.t" in error["message"] and "4711" in error["message"]
    relay.copy.sql(error["hint"].removeprefix("Run ").split(" in the copy's")[0])
    relay.start().assert_equal("t")


@pytest.mark.parametrize(
    "obstacle",
    [
        "ALTER TABLE t ADD CHECK (v <> 'refused')",
        "ALTER TABLE t ALTER v TYPE varchar(3)",
        "CREATE UNIQUE INDEX ON t (n)",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, note)",
    ],
)
def test_a_refused_row_stops_the_relay_with_the_statement_that_mends_it(db, copy, new_copy_relay, obstacle):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int, v text, note text); INSERT INTO t VALUES (1, 4711, 'a', '')")
    relay = new_copy_relay().loaded()
    copy.sql(obstacle)
    db.sql("INSERT INTO t VALUES (2, 2, 'b', ''), (4711, 4711, 'refused', NULL)")
    assert relay.wait() == 1 and copy.column("SELECT id FROM t") == [1]
    assert_mended_by_hint(relay)


def test_a_row_that_is_refused_at_the_commit_is_explained_too(db, copy, new_copy_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2)")
    role = f"{copy.name}_writer"
    copy.sql(f"CREATE ROLE {role} LOGIN; ALTER DATABASE {copy.name} OWNER TO {role}")
    relay = new_copy_relay(settings={"sink.postgres.user": role}).loaded()
    copy.sql("ALTER TABLE t ADD UNIQUE (n) DEFERRABLE")
    db.sql("UPDATE t SET n = 4711")
    assert_mended_by_hint(relay)


def test_keys_that_the_copy_rounds_to_one_are_mended_by_the_sources_type(db, copy, new_copy_relay):
    db.sql("CREATE TABLE t (id numeric PRIMARY KEY); INSERT INTO t VALUES (1.1), (1.2)")
    copy.sql("CREATE TABLE t (id numeric(5) PRIMARY KEY)")
    assert 'ALTER \\"id\\" TYPE numeric' in new_copy_relay().refusal()


def test_row_security_in_the_copy_is_named_as_the_obstacle(db, copy, new_copy_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    role = f"{copy.name}_owner"
    copy.sql(f"""CREATE ROLE {role} LOGIN; GRANT CREATE ON DATABASE {copy.name} TO {role}; CREATE TABLE t (id int);
                 ALTER TABLE t OWNER TO {role}, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    assert "NO FORCE ROW LEVEL SECURITY" in new_copy_relay(settings={"sink.postgres.user": role}).refusal()


def test_row_security_in_the_source_stops_a_comparison(db, new_copy_relay, plugin):
    role = f"{db.name}_reader"
    db.sql(f"""CREATE ROLE {role} LOGIN REPLICATION; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
               ALTER TABLE t OWNER TO {role}; CREATE PUBLICATION mine FOR TABLE t""")
    settings = {"database.user": role, "publication.name": "mine", "publication.autocreate.mode": "disabled"}
    relay = new_copy_relay(plugin, settings).loaded()
    db.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    done = relay.command("verify")
    assert done.returncode == 1 and "Use a role with BYPASSRLS" in done.stdout + done.stderr


def test_it_refuses_to_write_into_its_source_or_another_slots_copy(db, new_copy_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    own = new_copy_relay(settings={"sink.postgres.hostname": "127.0.0.1"}, target=db)
    assert "is the source itself" in own.refusal()
    assert "is the source itself" in own.command("check").stdout
    assert own.slot("slot_name") is None and db.value("SELECT to_regnamespace('wal2cdc_relay')") is None
    new_copy_relay().loaded()
    assert "is kept from another server or slot" in new_copy_relay(settings={"slot.name": "second"}).refusal()


@pytest.mark.parametrize(
    "setting",
    [{"flatten": True}, {"skipped.operations": "d"}, {"sink.postgres.ddl": "some"}, {"sink.postgres.dbnme": "x"}],
)
def test_settings_that_a_copy_cannot_honour_are_refused(new_copy_relay, setting):
    done = new_copy_relay(settings=setting).call("run")
    assert done.returncode == 2 and ("a transform" in done.stderr or next(iter(setting)) in done.stderr)


def test_check_changes_nothing_and_no_data_loads_nothing(db, copy, new_copy_relay, plugin):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)")
    relay = new_copy_relay(plugin, {"snapshot.mode": "no_data"})
    assert relay.command("check").returncode == 0
    assert copy.sql("SELECT to_regclass('t'), to_regnamespace('wal2cdc_relay')") == [(None, None)]
    relay.start().catch_up()
    db.sql("UPDATE t SET n = 1 WHERE id = 2")
    relay.catch_up()
    assert copy.sql("TABLE t") == [(2, 1)]
    assert "Sent 1 row." in relay.command("backfill", "t").stdout
    relay.assert_equal("t")


def test_initial_only_loads_and_ends(db, new_copy_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    relay = new_copy_relay(settings={"snapshot.mode": "initial_only"})
    assert relay.call("run").returncode == 0
    assert relay.difference("t") is None and relay.slot("slot_name") is None
