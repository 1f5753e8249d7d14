"""The copy's repairs while migrations keep overtaking them."""

from functools import partial
from itertools import count

import pytest

from interop.relay.copies import looping

VERSION = "SELECT n FROM version"
# A comparison makes temporary tables in the copy. This makes it as slow as that of a large table.
SLOW_COMPARISONS = """
    CREATE FUNCTION slow() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.1); END';
    CREATE EVENT TRIGGER slow ON ddl_command_start EXECUTE FUNCTION slow();
    ALTER EVENT TRIGGER slow ENABLE ALWAYS"""


def create_tables(db, roots):
    db.sql("CREATE TABLE version (n int PRIMARY KEY); INSERT INTO version VALUES (0)")
    for root in roots:
        db.sql(f"""CREATE TABLE {root} (id int PRIMARY KEY) PARTITION BY LIST (id);
                   CREATE TABLE {root}0 PARTITION OF {root} FOR VALUES IN (0);
                   CREATE TABLE {root}1 PARTITION OF {root} FOR VALUES IN (1); INSERT INTO {root} VALUES (0), (1)""")


def rolling_partitions(db, roots):
    """Keeps replacing a partition of each table."""

    def replace(session, root, numbers):
        number = next(numbers)
        session.sql(f"""CREATE TABLE {root}{number} PARTITION OF {root} FOR VALUES IN ({number});
                        INSERT INTO {root} VALUES ({number}); DROP TABLE {root}{number - 1}""")

    return looping(*(partial(replace, db.connect(), root, count(2)) for root in roots), pause=0.1)


@pytest.mark.parametrize(("plugin", "is_granted_columns"), [("wal2cdc", True), ("pgoutput", False)])
def test_the_copy_comes_to_a_commit(db, copy, new_copy_relay, plugin, is_granted_columns):
    create_tables(db, "pq")
    role = db.quote(f"{db.name}_reader")
    db.sql(f"""CREATE ROLE {role} LOGIN REPLICATION; GRANT USAGE ON SCHEMA wal2cdc TO {role};
               GRANT SELECT ON version TO {role}; GRANT SELECT (id) ON p, q TO {role}""")
    settings = {"database.user": f"{db.name}_reader"} if is_granted_columns else {}
    relay = new_copy_relay(plugin, settings).loaded()
    copy.sql(SLOW_COMPARISONS)
    with rolling_partitions(db, "pq"):
        relay.until(lambda: relay.repairs() >= 2 or None, "both tables to be due")
        db.sql("UPDATE version SET n = 1")
        relay.until(lambda: copy.value(VERSION) or None, "a commit")
    relay.becomes_equal("p", "q")


def test_a_lock_in_the_copy_does_not_hold_up_the_sources_migrations(db, copy, new_copy_relay):
    create_tables(db, "p")
    relay = new_copy_relay("pgoutput").loaded()
    with copy.connect() as reader, db.connect() as locker:
        reader.sql("BEGIN; SELECT FROM p WHERE id = 1 FOR SHARE")
        with relay.stopped():
            db.sql("DROP TABLE p1")
            locker.sql("BEGIN; LOCK p")
        relay.until(lambda: "the copy waits" in relay.log() or None, "the repair to ask for the table's lock")
        locker.sql("ROLLBACK")
        relay.until(lambda: "has locked the copy's table" in relay.log() or None, "the repair to give way")
        db.sql("CREATE TABLE p2 PARTITION OF p DEFAULT")
    relay.becomes_equal("p")
