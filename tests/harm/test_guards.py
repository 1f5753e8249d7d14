"""Guards go by the role that makes a call, not by the session's."""

import pytest

from harness import wait_until
from history.logs import PRELOAD, count, each, enable, fails, findings, refresh

ROW_AT = """wal2cdc.row_at('public.salaries', '{"id": 1}', now())"""


def set_up(db):
    """alice owns notes and bob owns salaries. Both may manage logs, and have one."""
    db.sql("""CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN; GRANT CREATE ON SCHEMA public TO alice, bob;
              GRANT EXECUTE ON ROUTINE wal2cdc.enable_log, wal2cdc.disable_log, wal2cdc.refresh_logs TO alice, bob""")
    alice, bob = db.connect("alice"), db.connect("bob")
    each(bob, "CREATE TABLE salaries (id int PRIMARY KEY, pay int)", "SELECT wal2cdc.enable_log('salaries')")
    each(alice, "CREATE TABLE notes (id int PRIMARY KEY)", "SELECT wal2cdc.enable_log('notes')")
    bob.sql("INSERT INTO salaries VALUES (1, 100)")
    return alice, bob


def call_from_a_trigger(alice, statement):
    alice.sql(f"""CREATE FUNCTION probe() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NULL; END $$;
                  CREATE TRIGGER probe AFTER INSERT ON notes_cdc_log EXECUTE FUNCTION probe();
                  INSERT INTO notes VALUES (1)""")


def test_a_trigger_that_the_worker_runs_has_only_its_owners_rights(new_cluster):
    db = new_cluster(PRELOAD).create_database()
    alice, _ = set_up(db)
    call_from_a_trigger(alice, "PERFORM wal2cdc.enable_log('public.salaries', ttl => '1 second')")
    wait_until(lambda: findings(db, "must be owner of table public.salaries"), "the refusal")
    assert db.column("SELECT DISTINCT ttl::text FROM wal2cdc.logs") == ["24:00:00"]


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("PERFORM wal2cdc.disable_log('public.salaries')", "must be owner"),
        (f"PERFORM {ROW_AT}", "permission denied"),
        ("PERFORM wal2cdc.restart_logs()", "permission denied"),
        ("CALL wal2cdc.refresh_logs()", "while one is being written"),
        ("PERFORM wal2cdc.disable_log('public.notes')", "while one is being written"),
    ],
)
def test_so_has_one_that_a_superusers_refresh_runs(db, statement, problem):
    alice, _ = set_up(db)
    call_from_a_trigger(alice, statement)
    refresh(db)
    assert [finding[1] for finding in findings(db, problem)] == ["public.notes_cdc_log"]
    assert count(db, "salaries_cdc_log") == 1


def test_a_materialized_view_reads_no_more_when_a_superuser_refreshes_it(db):
    alice, _ = set_up(db)
    alice.sql(f"CREATE MATERIALIZED VIEW loot AS SELECT {ROW_AT} WITH NO DATA")
    with fails("42501"):
        db.sql("REFRESH MATERIALIZED VIEW loot")


def test_an_owner_can_lend_their_rights_through_a_function(db):
    alice, bob = set_up(db)
    bob.sql(f"""CREATE FUNCTION pay() RETURNS jsonb SECURITY DEFINER LANGUAGE sql AS $$ SELECT {ROW_AT} $$;
                CREATE FUNCTION shorten() RETURNS regclass SECURITY DEFINER LANGUAGE sql AS
                    $$ SELECT wal2cdc.enable_log('public.salaries', ttl => '1 hour') $$""")
    assert alice.sql("SELECT pay(), shorten()::text") == [({"id": 1, "pay": 100}, "salaries_cdc_log")]


def test_a_log_tables_own_types_cannot_mislead_row_at(db):
    _, bob = set_up(db)
    refresh(db)
    bob.sql("ALTER TABLE salaries_cdc_log ALTER after TYPE bigint USING 1")
    with fails("42804"):
        db.sql(f"SELECT {ROW_AT}")


def test_no_routine_is_open_to_everyone_or_runs_as_its_owner_by_oversight(db):
    def routines(condition):
        return set(
            db.column(f"SELECT proname FROM pg_proc WHERE pronamespace = 'wal2cdc'::regnamespace AND {condition}")
        )

    documented = {"snapshot", "set_context", "log_key", "row_at", "populate", "history", "log_entry"}
    with_the_callers_rights = {
        "_option_table",
        "_snapshot_events",
        "_snapshot_tables",
        "_snapshot_part",
        "_row_image",
        "_key_sql",
    }
    with_the_callers_rights |= {"_readable_log", "_typed_key", "_present_row", "_history", "_log_source"}
    with_the_callers_rights |= {"_key_literals", "_equal_keys", "_dumped_log_tracking", "_named_ended_logs"}
    assert routines("has_function_privilege('public', oid, 'EXECUTE')") == {
        *documented,
        *with_the_callers_rights,
        "_dumped_feeds",
        "_dumped_log_erasures",
        "_slot_progress",
    }
    feeds = {"create_feed", "adopt_slot", "alter_feed", "drop_feed", "pull", "peek", "check", "_slot_progress"}
    assert routines("prosecdef") == {*feeds, "_after_feed_changes", "_dumped_log_erasures"}


def test_the_log_functions_leave_the_callers_role_and_settings_as_they_were(db):
    alice, _ = set_up(db)
    state = "SELECT current_user, current_setting('search_path'), current_setting('lock_timeout')"
    alice.sql("SET lock_timeout = '1min'; BEGIN")
    earlier = alice.sql(state)
    enable(alice, "notes", before_image="key")
    alice.sql("CALL wal2cdc.refresh_logs(); SAVEPOINT s")
    with fails("42501"):
        enable(alice, "salaries")
    alice.sql("ROLLBACK TO s")
    assert alice.sql(state) == earlier


def test_only_the_owner_of_a_log_table_shortens_its_ttl(db):
    alice, _ = set_up(db)
    db.sql("ALTER TABLE salaries OWNER TO alice")
    with fails("42501"):
        enable(alice, "salaries", ttl="1 second")
    enable(alice, "salaries", ttl="1 year")


@pytest.mark.parametrize(
    "call",
    [
        "wal2cdc._row_image(ROW('a'::cstring, 1))",
        "wal2cdc._row_image(ROW('a', 1))",
        "wal2cdc.enable_log('t', ttl => '-1 year 361 days')",
    ],
)
def test_odd_arguments_are_refused(db, call):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    with fails("22023"):
        db.sql(f"SELECT {call}")
