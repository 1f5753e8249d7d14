"""A declaration or a stored position that does not fit the library is an error, and no crash."""

import pytest

from feeds.backfills import BACKFILL, interrupt
from feeds.support import create_accounts, create_feed
from history.logs import fails

MISMATCH = "42804"


@pytest.mark.parametrize(
    ("symbol", "declaration", "arguments"),
    [
        ("log_key", "(bigint) RETURNS jsonb", "1"),
        ("log_key", "(jsonb) RETURNS interval", "'{}'"),
        ("define_feed", "(bigint, bigint) RETURNS jsonb", "1, 2"),
        ("row_image", "(bigint) RETURNS jsonb", "1"),
        ("mark_restart_point", "() RETURNS text", ""),
        ("snapshot", "(jsonb) RETURNS SETOF interval", "'{}'"),
        ("peek", "(text, int) RETURNS TABLE (a text, b text)", "'shop', 1"),
        ("populate", "(pg_am, json) RETURNS text", "NULL, '{}'"),
    ],
)
def test_a_function_that_is_declared_with_other_types(db, symbol, declaration, arguments):
    library = db.value("SELECT probin FROM pg_proc WHERE prosrc = 'pull_wrapper'")
    db.sql(f"CREATE FUNCTION misdeclared {declaration} LANGUAGE c AS '{library}', '{symbol}_wrapper'")
    with fails(MISMATCH, "unexpected type"):
        db.sql(f"SELECT * FROM misdeclared({arguments})")


@pytest.mark.parametrize("last_key", [r"\x01", r"\xffffff7f", r"\xffffffff01", r"\x0400000001020304"])
def test_a_backfills_damaged_position(db, last_key):
    create_accounts(db, 20)
    create_feed(db)
    interrupt(db, "accounts", 20)
    db.sql(f"UPDATE wal2cdc._backfills SET last_key = '{last_key}'")
    with fails("55000", "stored position does not fit"):
        db.sql(BACKFILL)
    db.sql("CALL wal2cdc.backfill('shop', restart => true)")
    assert "sent 20 rows" in db.notices[-1]
