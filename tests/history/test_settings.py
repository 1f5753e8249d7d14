"""Images and expiry, one test for each of ScyllaDB's settings in docs/change-logs.md."""

import pytest

from harness import wait_until
from history.logs import count, each, enable, refresh, refreshed

KEY = {"id": 1}
OLD = {"id": 1, "a": 1, "b": 1}
NEW = {"id": 1, "a": 2, "b": 1}


@pytest.mark.parametrize(
    ("settings", "before", "after", "deleted", "identity"),
    [
        pytest.param({"before_image": "none"}, None, NEW, KEY, "d", id="preimage false"),
        pytest.param({"before_image": "changed"}, {"id": 1, "a": 1}, NEW, NEW, "f", id="preimage true"),
        pytest.param({"before_image": " Full "}, OLD, NEW, NEW, "f", id="preimage full"),
        pytest.param({"before_image": "key", "after_image": "full"}, KEY, NEW, KEY, "d", id="postimage true"),
        pytest.param(
            {"before_image": "none", "after_image": "changed"}, None, {"id": 1, "a": 2}, KEY, "f", id="delta full"
        ),
        pytest.param({"before_image": "none", "after_image": "key"}, None, KEY, KEY, "d", id="delta keys"),
    ],
)
def test_images(db, settings, before, after, deleted, identity):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 1, 1)")
    enable(db, **settings)
    assert db.value("SELECT relreplident FROM pg_class WHERE relname = 't'") == identity
    assert any("REPLICA IDENTITY FULL" in notice for notice in db.notices) == (identity == "f")
    each(db, "UPDATE t SET a = 2", "DELETE FROM t")
    assert refreshed(db) == [("u", before, after), ("d", deleted, None)]


def test_new_images_apply_to_later_changes_only(logged):
    each(logged, "INSERT INTO t VALUES (1, 1)", "UPDATE t SET v = 2")
    enable(logged, before_image="none")
    logged.sql("UPDATE t SET v = 3")
    assert refreshed(logged, "before")[1:] == [({"id": 1, "v": 1},), (None,)]


@pytest.mark.parametrize("ttl", ["7 years", None])
def test_a_setting_that_is_left_out_stays(logged, ttl):
    settings = "SELECT before_image, after_image, ttl::text FROM wal2cdc.logs"
    enable(logged, ttl=ttl, after_image="key")
    enable(logged, before_image="changed")
    assert logged.sql(settings) == [("changed", "key", ttl)]
    logged.sql("DROP TABLE t_cdc_log")
    enable(logged)
    assert logged.sql(settings) == [("changed", "key", ttl)]
    assert not any("will delete" in notice for notice in logged.notices)


def test_a_shorter_ttl_says_what_it_will_delete(logged):
    enable(logged, ttl=None)
    enable(logged, ttl="1 year")
    assert "will delete the entries of public.t_cdc_log from before" in logged.notices[-1]


def test_the_default_ttl_is_a_day(logged):
    logged.sql("INSERT INTO t VALUES (23), (25)")
    refresh(logged)
    logged.sql("UPDATE t_cdc_log SET committed_at = now() - (key ->> 'id')::int * interval '1 hour'")
    assert refreshed(logged, "key") == [({"id": 23},)]


def test_entries_expire_after_the_ttl(logged):
    logged.sql("CREATE PUBLICATION everything FOR ALL TABLES; INSERT INTO t VALUES (1)")
    assert len(refreshed(logged)) == 1
    enable(logged, ttl="50 ms")
    wait_until(lambda: not refreshed(logged), "the entry to expire")


def test_a_null_ttl_keeps_everything(logged):
    enable(logged, ttl=None)
    logged.sql("INSERT INTO t VALUES (1)")
    refresh(logged)
    logged.sql("UPDATE t_cdc_log SET committed_at = '1990-01-01'")
    assert len(refreshed(logged)) == 1


def test_expiry_reads_only_the_rows_that_expire(logged):
    logged.sql("INSERT INTO t SELECT generate_series(1, 5000)")
    refresh(logged)
    logged.sql("UPDATE t_cdc_log SET committed_at = '1990-01-01' WHERE ordinal <= 10")
    read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 't_cdc_log'"
    logged.sql("BEGIN")
    earlier = logged.value(read)
    refresh(logged)
    assert logged.value(read) - earlier <= 30
    assert count(logged) == 4990
