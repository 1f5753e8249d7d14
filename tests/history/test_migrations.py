"""A log through its table's migrations: row_at is right or says that it cannot tell."""

import random

import psycopg2
import pytest

from harness import wait_until
from history.logs import PRELOAD, each, enable, fails, findings, now, refresh, refreshed, row_at, spills

SHADOW = "CREATE TABLE s (LIKE t INCLUDING ALL); INSERT INTO s TABLE t"
SWAP = "ALTER TABLE t RENAME TO old; ALTER TABLE s RENAME TO t"
FULL = "ALTER TABLE t REPLICA IDENTITY FULL"
both_ways = pytest.mark.parametrize("refreshing", [False, True])


def run(db, refreshing, *statements):
    for statement in statements:
        db.sql(statement)
        if refreshing:
            refresh(db)


@both_ways
def test_a_column_is_not_taken_for_the_one_whose_name_it_has(logged, refreshing):
    logged.sql("INSERT INTO t VALUES (1, 1)")
    earlier = now(logged)
    run(logged, refreshing, "ALTER TABLE t DROP v; ALTER TABLE t ADD v int")
    assert [row_at(logged, 1, at) for at in (earlier, now(logged))] == [{"id": 1, "v": 1}, {"id": 1, "v": None}]


@both_ways
def test_a_key_is_not_taken_for_the_one_whose_name_it_has(logged, refreshing):
    logged.sql("INSERT INTO t VALUES (1, 2), (2, 3)")
    earlier = now(logged)
    run(logged, refreshing, "ALTER TABLE t DROP id; ALTER TABLE t RENAME v TO id; ALTER TABLE t ADD PRIMARY KEY (id)")
    assert [row_at(logged, id, now(logged)) for id in (1, 2, 3)] == [None, {"id": 2}, {"id": 3}]
    with fails("P0002"):
        row_at(logged, 2, earlier)


@both_ways
def test_an_untouched_row_is_told_from_before_a_new_column_and_a_rename(db, refreshing):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    enable(db)
    earlier = now(db)
    run(db, refreshing, "ALTER TABLE t ADD tier text DEFAULT 'basic'", "ALTER TABLE t RENAME v TO w")
    assert row_at(db, 1, earlier) == {"id": 1, "v": 1}
    assert row_at(db, 1, now(db)) == {"id": 1, "w": 1, "tier": "basic"}


@pytest.mark.parametrize(
    "blind",
    [
        "ALTER TABLE t SET UNLOGGED; UPDATE t SET v = 2; ALTER TABLE t SET LOGGED",
        "ALTER TABLE t REPLICA IDENTITY NOTHING; UPDATE t SET id = 2; UPDATE t SET id = 1, v = 2",
        "ALTER TABLE t REPLICA IDENTITY DEFAULT; UPDATE t SET v = 2",
    ],
)
def test_it_refuses_what_the_wal_did_not_show(db, blind):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    enable(db)
    earlier = now(db)
    db.sql(blind)
    assert row_at(db, 1, now(db)) == {"id": 1, "v": 2}
    with fails("P0002"):
        row_at(db, 1, earlier)


def test_the_callers_own_ddl_is_not_taken_for_history(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    enable(db)
    earlier = now(db)
    db.sql("BEGIN; ALTER TABLE t DROP v; ALTER TABLE t ADD v int")
    with fails("25001"):
        row_at(db, 1, earlier)


@both_ways
@pytest.mark.parametrize(
    "swap",
    [
        [f"{SHADOW}; {SWAP}", "DROP TABLE old"],
        [SHADOW, *SWAP.split(";")],
        [SHADOW, "DROP TABLE t; ALTER TABLE s RENAME TO t"],
        [f"{SHADOW}; {SWAP}; DROP TABLE old"],
    ],
    ids=["at once", "in steps", "after a drop", "before a drop"],
)
def test_the_log_goes_on_with_the_table_that_replaces_its_own(logged, swap, refreshing):
    logged.sql("INSERT INTO t VALUES (1, 1)")
    earlier = now(logged)
    run(logged, refreshing, *swap, "UPDATE t SET v = 2")
    assert [row_at(logged, 1, at)["v"] for at in (earlier, now(logged))] == [1, 2]
    run(logged, True, "SELECT", "UPDATE t SET v = 3")
    assert refreshed(logged, "after -> 'v'") == [(1,), (2,), (3,)]
    assert refreshed(logged, "before")[-1] == ({"id": 1, "v": 2},)
    assert logged.column("SELECT table_name::text FROM wal2cdc.logs") == ["t"]


def test_enable_log_after_a_swap_keeps_the_log_and_its_settings(logged):
    enable(logged, ttl="7 years", exclude_columns=["v"])
    logged.sql(f"{SHADOW}; {SWAP}; INSERT INTO t VALUES (1, 1)")
    enable(logged)
    assert refreshed(logged, "after") == [({"id": 1},)]
    assert logged.sql("SELECT table_name::text, ttl = '7 years' FROM wal2cdc.logs") == [("t", True)]


@pytest.mark.parametrize(
    "steps",
    [
        ["ALTER TABLE t RENAME TO archive", "CREATE TABLE t (LIKE archive INCLUDING ALL)"],
        [SHADOW, "DROP TABLE t", "ALTER TABLE s RENAME TO t"],
    ],
    ids=["rotated", "dropped earlier"],
)
def test_a_namesake_that_is_not_logged_is_reported(logged, steps):
    run(logged, True, *steps)
    ((_, table, fix),) = findings(logged, "has taken the name")
    assert table == "public.t"
    each(logged, fix, "INSERT INTO t VALUES (1, 1)")
    assert refreshed(logged, "after") == [({"id": 1, "v": 1},)]
    assert not findings(logged, "has taken the name")


def test_the_worker_gives_a_replacement_its_identity(new_cluster):
    db = new_cluster(PRELOAD).create_database()
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    enable(db)
    db.sql(f"{SHADOW}; {SWAP}")
    wait_until(lambda: db.value("SELECT relreplident = 'f' FROM pg_class WHERE relname = 't'"), "the identity")


def test_a_log_covers_children_by_inheritance(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int); CREATE TABLE t1 (own int) INHERITS (t)")
    db.sql("INSERT INTO t1 VALUES (1, 1)")
    enable(db)
    earlier = now(db)
    each(db, "CREATE TABLE t2 () INHERITS (t1); INSERT INTO t2 VALUES (2, 1)", "UPDATE t SET v = 2")
    assert refreshed(db, "key, before -> 'v'") == [({"id": 2}, None), ({"id": 1}, 1), ({"id": 2}, 1)]
    assert [row_at(db, id, earlier) for id in (1, 2)] == [{"id": 1, "v": 1}, None]
    assert findings(db, "only this child has: own")
    for truncate, left in [("ONLY t", [1, 2]), ("t2", [1]), ("t", [])]:
        db.sql(f"TRUNCATE {truncate}")
        assert [id for id in (1, 2) if row_at(db, id, now(db))] == left


def test_a_child_with_a_log_of_its_own_hears_of_its_parents_truncate(logged):
    logged.sql("CREATE TABLE c () INHERITS (t)")
    enable(logged, "c")
    logged.sql("TRUNCATE t")
    assert refreshed(logged, "op") == refreshed(logged, "op", "c_cdc_log") == [("t",)]


def test_a_new_log_table_is_no_schema_event(db, slot):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    slot.get()
    enable(db)
    assert slot.get({"include.schema.changes": True}) == []


class Migrator:
    """Changes t, whose columns are integers but for the excluded one."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.key, self.hidden, self.columns = "id", "ssn", ["a", "b"]
        self.losses = 0

    def write(self, n):
        id, other = self.random.sample(range(1, 6), 2)
        key, column = self.key, self.random.choice(self.columns)
        return self.random.choice([
            f"INSERT INTO t ({key}, {column}, {self.hidden}) VALUES ({id}, {n}, 'SECRET') ON CONFLICT DO NOTHING",
            f"UPDATE t SET {column} = {n} WHERE {key} = {id}",
            f"UPDATE t SET {column} = {n} WHERE {key} <= {id}",
            f"UPDATE t SET {key} = {other} WHERE {key} = {id} AND NOT EXISTS (SELECT FROM t WHERE {key} = {other})",
            f"DELETE FROM t WHERE {key} = {id}",
        ])  # fmt: skip

    def migrate(self, n):
        column, new, key = self.random.choice(self.columns), f"c{n}", self.key
        kind = self.random.randrange(12)
        self.losses += kind not in (0, 3, 4, 5)
        match kind:
            case 0 | 1:
                self.columns.append(new)
                default = "random() * 99" if kind else self.random.choice(["NULL", n])
                return f"ALTER TABLE t ADD {new} int DEFAULT {default}"
            case 2 if len(self.columns) > 2:
                self.columns.remove(column)
                return f"ALTER TABLE t DROP {column}"
            case 3:
                a, b = self.random.sample(self.columns, 2)
                return "; ".join(f"ALTER TABLE t RENAME {old} TO {to}" for old, to in [(a, "x"), (b, a), ("x", b)])
            case 4:
                self.key = new
                return f"ALTER TABLE t RENAME {key} TO {new}"
            case 5:
                old, self.hidden = self.hidden, new
                return f"ALTER TABLE t RENAME {old} TO {new}"
            case 6:
                return f"ALTER TABLE t ALTER {column} TYPE bigint USING {column} + 1"
            case 7:
                return f"{SHADOW}; UPDATE s SET {column} = {n}; {SWAP}; DROP TABLE old; {FULL}"
            case 8:
                return f"ALTER TABLE t SET UNLOGGED; {self.write(n)}; ALTER TABLE t SET LOGGED"
            case 9:
                return f"ALTER TABLE t REPLICA IDENTITY NOTHING; {self.write(n)}; {FULL}"
            case 10:
                return f"""ALTER TABLE t ADD x int; UPDATE t SET x = 6 - {key}; ALTER TABLE t DROP {key};
                           ALTER TABLE t RENAME x TO {key}; ALTER TABLE t ADD PRIMARY KEY ({key})"""
            case _:
                return f"ALTER TABLE t DROP {column}; ALTER TABLE t ADD {column} int"


@pytest.mark.parametrize("seed", range(4))
def test_it_agrees_with_a_recorded_table_or_refuses(db, seed):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, ssn text, a int, b int)")
    db.sql("INSERT INTO t SELECT g, 'SECRET', g, g FROM generate_series(1, 4) g")
    enable(db, after_image=["full", "changed"][seed % 2], exclude_columns=["ssn"])
    migrator, states = Migrator(seed), []
    chance = migrator.random

    def ask(at, losses, rows):
        id = chance.randint(1, 5)
        try:
            found = row_at(db, {migrator.key: id}, at)
        except psycopg2.errors.NoDataFound:
            assert migrator.losses > losses, "it refused though nothing has been lost since"
        else:
            assert found == rows.get(id), (id, at)

    for n in range(40):
        steps = [migrator.migrate if chance.random() < 0.2 else migrator.write for _ in range(chance.randint(1, 2))]
        db.sql("; ".join(step(10 * n + at) for at, step in enumerate(steps)))
        rows = dict(db.sql(f"SELECT {migrator.key}, to_jsonb(t) - %s FROM t", migrator.hidden))
        states.append((now(db), migrator.losses, rows))
        if chance.random() < 0.3:
            refresh(db)
        ask(*states[-1])
        ask(*chance.choice(states))
    refresh(db)
    for state in states:
        ask(*state)
    assert not spills(db)
