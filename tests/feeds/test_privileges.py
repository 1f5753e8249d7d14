"""Who may do what with a feed."""

import pytest

from feeds.support import create_accounts, create_feed, ids, pull, refused


@pytest.fixture
def app(db):
    create_accounts(db, 1)
    create_feed(db, {"column.mask.hash.v2.SHA-256.with.salt.pepper": "public.people.email"})
    db.sql("CREATE ROLE app LOGIN")
    return db.connect("app")


def test_an_ordinary_role_can_neither_read_nor_move_a_feed(app):
    for statement in [
        "SELECT wal2cdc.pull('shop')",
        "SELECT wal2cdc.create_feed('mine')",
        "SELECT wal2cdc.adopt_slot('mine')",
        "SELECT wal2cdc.alter_feed('shop', '{}')",
        "SELECT wal2cdc.drop_feed('shop')",
        "SELECT wal2cdc.check('shop')",
        "SELECT wal2cdc.heartbeat()",
        "CALL wal2cdc.backfill('shop')",
        "SELECT wal2cdc._claim_position('shop', true)",
        "SELECT pg_logical_slot_peek_changes('shop', NULL, NULL)",
        "TABLE wal2cdc.feeds",
        "TABLE wal2cdc._feeds",
        "TABLE wal2cdc._positions",
        "TABLE wal2cdc._backfills",
    ]:
        refused(app, "42501", statement)
    assert "pepper" not in str(app.sql("TABLE wal2cdc.slots"))


def test_a_grant_is_enough(db, app):
    db.sql("""GRANT EXECUTE ON ROUTINE wal2cdc.pull, wal2cdc.check, wal2cdc.create_feed, wal2cdc.drop_feed,
              wal2cdc.backfill, wal2cdc._begin_backfill, wal2cdc._continue_backfill TO app""")
    app.sql("SELECT wal2cdc.create_feed('mine')")
    app.sql("CALL wal2cdc.backfill('mine')")
    assert ids(pull(app, feed="mine")) == [2]
    assert app.sql("SELECT * FROM wal2cdc.check('shop')")
    app.sql("SELECT wal2cdc.drop_feed('mine')")


def test_a_blanket_grant_does_not_open_the_raw_functions(db, app):
    db.sql("GRANT EXECUTE ON ALL ROUTINES IN SCHEMA wal2cdc TO app")
    refused(app, "42501", "SELECT wal2cdc._drop_slot_on_commit('shop')")
    refused(app, "42501", "SELECT wal2cdc._new_slot('mine', false, false)")
    refused(app, "42501", "SELECT wal2cdc._claim_position('shop', true)")


def test_the_callers_search_path_does_not_matter(db, app):
    assert (
        db.column("""SELECT proname FROM pg_proc WHERE pronamespace = 'wal2cdc'::regnamespace AND prosecdef
                        AND NOT coalesce('search_path=pg_catalog, pg_temp' = ANY (proconfig), false)""")
        == []
    )
    db.sql("""
        CREATE SCHEMA trap; CREATE FUNCTION trap.fail(oid, oid) RETURNS boolean LANGUAGE sql AS 'SELECT 1 / 0 > 0';
        CREATE OPERATOR trap.= (LEFTARG = oid, RIGHTARG = oid, FUNCTION = trap.fail);
        CREATE TEMP TABLE pg_class (); CREATE TEMP TABLE pg_replication_slots (); SET search_path = trap, pg_catalog""")
    db.sql("CALL wal2cdc.backfill('shop')")
    assert ids(pull(db)) == ids(db.column("SELECT data FROM wal2cdc.snapshot()")) == [2]
    assert db.sql("SELECT * FROM wal2cdc.check()")
