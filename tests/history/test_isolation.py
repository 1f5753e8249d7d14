"""Privileges, and logs that their owners have broken."""

import pytest

from history.logs import count, each, enable, entries, fails, findings, refresh, refreshed


@pytest.fixture
def bystander(db, owner):
    """Writes a row to t and to a second logged table, refreshes, and checks that the second log got its row."""
    db.sql("CREATE TABLE u (id serial PRIMARY KEY)")
    enable(db, "u")

    def write_both():
        db.sql("INSERT INTO t SELECT count(*) FROM u; INSERT INTO u DEFAULT VALUES")
        refresh(db)
        assert count(db, "u_cdc_log") == count(db, "u")

    return write_both


def test_only_the_owner_reads_a_log_until_they_grant_it(db, owner):
    db.sql("CREATE ROLE bob LOGIN; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC, bob")
    owner.sql("CREATE TABLE u (id int PRIMARY KEY); GRANT SELECT ON u TO bob")
    enable(db, "u")
    bob = db.connect("bob")
    for query in ("TABLE u_cdc_log", """SELECT wal2cdc.row_at('u', '{"id": 1}', now())"""):
        with fails("42501"):
            bob.sql(query)
    owner.sql("GRANT SELECT ON u_cdc_log TO bob; INSERT INTO u VALUES (1)")
    assert count(bob, "u_cdc_log") == 0
    assert bob.value("""SELECT wal2cdc.row_at('u', '{"id": 1}', now())""") == {"id": 1}


def test_managing_logs_takes_a_grant_and_ownership(db, owner):
    db.sql("CREATE TABLE theirs (id int)")
    for statement in (
        "SELECT wal2cdc.enable_log('t')",
        "SELECT wal2cdc.disable_log('t')",
        "CALL wal2cdc.refresh_logs()",
        "SELECT wal2cdc.restart_logs()",
        "SELECT wal2cdc._end_log('t')",
    ):
        with fails("42501"):
            owner.sql(statement)
    db.sql("GRANT EXECUTE ON ALL ROUTINES IN SCHEMA wal2cdc TO alice")
    each(owner, "SELECT wal2cdc.enable_log('t', ttl => '1 hour')", "INSERT INTO t VALUES (1)")
    assert len(refreshed(owner)) == 1
    with fails("42501", "must be owner"):
        enable(owner, "theirs")
    with fails("42501"):
        owner.sql("SELECT wal2cdc._store_log('theirs', 'full', 'full', NULL, 10)")


def test_what_an_owner_defines_runs_as_that_owner(db, owner):
    owner.sql("""
        CREATE FUNCTION who(place text) RETURNS int LANGUAGE plpgsql IMMUTABLE AS
            $$ BEGIN RAISE NOTICE 'seen: % as %', place, current_user; RETURN 1; END $$;
        CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN PERFORM public.who(TG_OP); SET work_mem = '77MB'; RETURN NULL; END $$;
        CREATE TRIGGER fire AFTER INSERT OR DELETE ON t_cdc_log EXECUTE FUNCTION fire();
        CREATE DOMAIN checked AS int CHECK (who('domain') = 1);
        ALTER TABLE t_cdc_log ADD d checked DEFAULT who('default'), ADD CHECK (who('check') = 1);
        CREATE INDEX ON t_cdc_log (who('index ' || op));
        CREATE TABLE side (n int);
        CREATE RULE also AS ON INSERT TO t_cdc_log DO ALSO INSERT INTO side VALUES (who('rule'));
        INSERT INTO t VALUES (1)""")
    db.notices.clear()
    assert len(refreshed(db)) == 1
    seen = {notice.split("seen: ")[1].strip() for notice in db.notices if "seen: " in notice}
    places = ("INSERT", "DELETE", "domain", "default", "check", "index c", "rule")
    assert seen == {f"{place} as alice" for place in places}
    assert db.value("SHOW work_mem") != "77MB"


def trigger(body, kind="TRIGGER breaker AFTER INSERT ON t_cdc_log"):
    return f"""CREATE FUNCTION breaker() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NULL; END $$;
               CREATE {kind} FOR EACH ROW EXECUTE FUNCTION breaker()"""


NO_TRIGGER = "DROP FUNCTION breaker CASCADE"
DEFERRED = "CONSTRAINT TRIGGER breaker AFTER INSERT ON t_cdc_log INITIALLY DEFERRED"


@pytest.mark.parametrize(
    ("damage", "repair"),
    [
        pytest.param("ALTER TABLE t_cdc_log RENAME after TO x", "ALTER TABLE t_cdc_log RENAME x TO after", id="column"),
        pytest.param(
            "ALTER TABLE t_cdc_log ADD CONSTRAINT no CHECK (false)",
            "ALTER TABLE t_cdc_log DROP CONSTRAINT no",
            id="check",
        ),
        pytest.param(
            "ALTER TABLE t_cdc_log ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
            "ALTER TABLE t_cdc_log NO FORCE ROW LEVEL SECURITY",
            id="policy",
        ),
        pytest.param(trigger("RESET ROLE"), NO_TRIGGER, id="role change"),
        pytest.param(trigger("NULL", DEFERRED), NO_TRIGGER, id="deferred trigger"),
        pytest.param(trigger("RAISE query_canceled"), NO_TRIGGER, id="raised cancel"),
        pytest.param(trigger("PERFORM pg_sleep(3600)"), NO_TRIGGER, id="slow trigger", marks=pytest.mark.slow),
        pytest.param("BEGIN; LOCK t_cdc_log IN SHARE MODE", "COMMIT", id="lock", marks=pytest.mark.slow),
    ],
)
def test_a_broken_log_stalls_no_other_and_catches_up_when_mended(db, owner, bystander, damage, repair):
    owner.sql(damage)
    bystander()
    bystander()
    assert [finding[:2] for finding in findings(db, "cannot be written")] == [("error", "public.t_cdc_log")]
    owner.sql(repair)
    bystander()
    assert entries(db, "key -> 'id'") == [(0,), (1,), (2,)]
    assert findings(db, "cannot be written") == []


def test_a_dropped_log_table_stalls_no_other(db, owner, bystander):
    owner.sql("DROP TABLE t_cdc_log")
    bystander()
    ((_, _, fix),) = findings(db, "log table was dropped")
    db.sql(fix)
    bystander()
    assert entries(owner, "key") == [({"id": 1},)]
