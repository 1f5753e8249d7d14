"""The PostgreSQL sink under kills: exactly once, and only whole transactions."""

import random
from functools import partial

import psycopg2

from interop.relay.copies import looping

BANK = """
    CREATE TABLE checking (id int PRIMARY KEY, balance int); CREATE TABLE savings (LIKE checking INCLUDING ALL);
    CREATE TABLE ledger (amount int); ALTER TABLE ledger REPLICA IDENTITY FULL;
    INSERT INTO checking SELECT g, 100 FROM generate_series(1, 3000) g; INSERT INTO savings TABLE checking"""
TABLES = ("checking", "savings", "ledger")
TOTALS = """SELECT (SELECT sum(balance) FROM checking) + (SELECT sum(balance) FROM savings),
                   (SELECT sum(balance) FROM checking) + (SELECT coalesce(sum(amount), 0) FROM ledger)"""


def repeating(*jobs):
    """Runs each job again and again in a thread. A server that is away is no failure."""

    def run(job):
        try:
            job()
        except psycopg2.Error as error:
            # A lost connection has no SQLSTATE.
            if error.pgcode and not isinstance(error, psycopg2.OperationalError):
                raise

    return looping(*(partial(run, job) for job in jobs), pause=0.003)


def transfers(db, seed):
    session, dice = db.connect(), random.Random(seed)

    def transfer():
        first, rows, amount = dice.randint(1, 1000), dice.choice([1] * 30 + [2000]), dice.randint(1, 3)
        between = f"id BETWEEN {first} AND {first + rows - 1}"
        session.sql(f"""UPDATE checking SET balance = balance - {amount} WHERE {between};
                        INSERT INTO ledger VALUES ({amount * rows});
                        UPDATE savings SET balance = balance + {amount} WHERE {between}""")

    return transfer


def test_sums_stay_constant_through_kills_and_rewrites(new_cluster, new_copy_relay, plugin):
    db, copy = new_cluster().create_database(), new_cluster().create_database(extension=False)
    db.sql(BANK)
    relay, dice = new_copy_relay(plugin, source=db, target=copy).loaded(), random.Random(1)
    reader, seen = copy.connect(), []
    rewrites = (f"ALTER TABLE savings ADD c{number} float DEFAULT random()" for number in range(9))

    def crash(side):
        side.cluster.stop("immediate")
        side.cluster.start()
        side.connection.close()

    faults = [
        lambda: (relay.kill(), relay.start()),
        lambda: crash(db),
        lambda: crash(copy),
        lambda: db.sql(next(rewrites)),
    ] * 2
    dice.shuffle(faults)
    with repeating(transfers(db, 1), transfers(db, 2), lambda: seen.extend(reader.sql(TOTALS))):
        for fault in faults:
            before = copy.value("SELECT count(*) FROM ledger")
            relay.until(lambda before=before: copy.value("SELECT count(*) FROM ledger") > before + 20, "more transfers")
            fault()
    relay.assert_equal(*TABLES)
    assert set(seen) == {(600_000, 300_000)}


def test_a_killed_first_load_neither_repeats_nor_loses_a_row(db, copy, new_copy_relay, plugin):
    db.sql(BANK)
    db.sql("INSERT INTO ledger SELECT 0 FROM generate_series(1, 20000)")
    copy.sql("CREATE TABLE ledger (amount int)")
    relay, holder = new_copy_relay(plugin), copy.connect()
    with repeating(transfers(db, 1)):
        holder.sql("BEGIN; LOCK ledger IN SHARE MODE")
        relay.start()
        relay.until(lambda: copy.sql("SELECT 1 FROM pg_locks WHERE NOT granted"), "the load to reach the last table")
        relay.kill()
        holder.sql("ROLLBACK")
        relay.loaded()
    relay.assert_equal(*TABLES)


def test_a_long_transaction_shows_only_when_it_is_whole(db, copy, new_copy_relay):
    db.sql("CREATE TABLE first (id int PRIMARY KEY, v text); CREATE TABLE last (id int PRIMARY KEY)")
    relay, holder = new_copy_relay().loaded(), copy.connect()
    holder.sql("BEGIN; LOCK last IN SHARE MODE")
    db.sql(
        "INSERT INTO first SELECT g, repeat('x', 1000) FROM generate_series(1, 20000) g; INSERT INTO last VALUES (1)"
    )
    relay.until(lambda: copy.sql("SELECT 1 FROM pg_locks WHERE NOT granted"), "the last row to wait")
    assert copy.value("SELECT count(*) FROM first") == 0
    holder.sql("ROLLBACK")
    relay.assert_equal("first", "last")
