"""What change logs cost the server and its other readers: memory, transaction ids, reading and DDL."""

import re
import time
from pathlib import Path

import pytest

from harm.support import in_transactions, next_xid, worker_of
from harness import memory_mb, wait_until
from history.logs import PRELOAD, count, each, enable, entries, findings, refresh


def growth_mb(session, query):
    """How much a statement raises its backend's peak memory."""
    session.sql("SELECT * FROM wal2cdc.options")
    earlier = memory_mb(session.pid)
    session.sql(query)
    return memory_mb(session.pid) - earlier


@pytest.mark.slow
@pytest.mark.parametrize(("transactions", "rows"), [(1200, 100), (1, 120_000)])
def test_a_large_refresh_is_flat_for_itself_and_for_other_slots(new_cluster, transactions, rows):
    db = new_cluster({"logical_decoding_work_mem": "4MB", "shared_buffers": "8MB"}).create_database()
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); CREATE PUBLICATION nothing")
    enable(db)
    in_transactions(
        db, transactions, f"INSERT INTO t SELECT i * {rows} + g, repeat('x', 1200) FROM generate_series(1, {rows}) g"
    )
    db.create_slot("other", plugin="pgoutput")
    assert growth_mb(db.connect(), "CALL wal2cdc.refresh_logs()") < 40
    assert count(db) == 120_000
    read = """SELECT pg_logical_slot_get_binary_changes(
                  'other', NULL, NULL, 'proto_version', '1', 'publication_names', 'nothing')"""
    assert growth_mb(db.connect(), read) < 50


@pytest.mark.slow
def test_a_round_is_bounded_in_bytes(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    enable(db)
    in_transactions(db, 300, "INSERT INTO t VALUES (i, repeat('x', 1024 * 1024))")
    refresh(db)
    assert db.column("SELECT count(*) FROM t_cdc_log GROUP BY xmin::text ORDER BY 1") == [44, 256]


def test_a_refresh_of_many_logs_takes_few_transaction_ids(db):
    in_transactions(db, 30, "EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY)', i)")
    db.sql("SELECT wal2cdc.enable_log(('t' || n)::regclass) FROM generate_series(0, 29) n")
    in_transactions(db, 9000, "EXECUTE format('INSERT INTO t%s VALUES (%s)', i % 30, i)")
    earlier = next_xid(db)
    refresh(db)
    assert next_xid(db) - earlier < 10
    assert {count(db, f"t{number}_cdc_log") for number in range(30)} == {300}


def test_a_log_that_breaks_in_the_middle_of_a_round_loses_and_repeats_nothing(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY)")
    db.sql("SELECT wal2cdc.enable_log('t'), wal2cdc.enable_log('u')")
    db.sql("""ALTER TABLE t_cdc_log ADD CONSTRAINT no CHECK (key <> '{"id": 7000}')""")
    in_transactions(db, 10, "INSERT INTO t SELECT 1000 * i + generate_series(0, 999); INSERT INTO u VALUES (i)")
    refresh(db)
    refresh(db)
    assert count(db, "u_cdc_log") == 10
    assert 0 < count(db) <= 7000
    assert db.value("""SELECT wal2cdc.row_at('t', '{"id": 9999}', now())""") == {"id": 9999}
    db.sql("ALTER TABLE t_cdc_log DROP CONSTRAINT no")
    refresh(db)
    assert entries(db, "key -> 'id'") == [(id,) for id in range(10000)]
    assert findings(db, "cannot be written") == []


def bytes_read(pid):
    """With those of the children that have ended."""
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1])


@pytest.mark.slow
@pytest.mark.parametrize("databases", [1, 2], ids=["its own worker", "taking turns"])
def test_the_worker_is_idle_behind_an_open_transaction(new_cluster, databases):
    cluster = new_cluster(PRELOAD | {"max_worker_processes": 4})
    logged = [cluster.create_database() for _ in range(databases)]
    for db in logged:
        db.sql("CREATE TABLE t (id int PRIMARY KEY)")
        enable(db)
    with cluster.database() as idle:
        idle.sql("BEGIN; SELECT pg_current_xact_id()")
        in_transactions(db, 20, "PERFORM pg_logical_emit_message(true, 'filler', repeat('x', 1000000))")
        db.sql("INSERT INTO t VALUES (1)")
        wait_until(lambda: count(db) == 1, "the entry")

        def is_quiet():
            earlier = next_xid(db), db.value("SELECT pg_current_wal_insert_lsn()")
            time.sleep(3)
            return earlier == (next_xid(db), db.value("SELECT pg_current_wal_insert_lsn()"))

        wait_until(is_quiet, "the rounds to stop")
        if databases == 1:
            earlier = bytes_read(worker_of(db))
            time.sleep(2)
            assert bytes_read(worker_of(db)) - earlier < 100_000
    retained = "SELECT max(pg_current_wal_lsn() - restart_lsn) FROM pg_replication_slots"
    wait_until(lambda: db.value(retained) < 1000000, "the WAL to be released")


def test_the_worker_logs_what_a_refreshing_transaction_wrote_itself(new_cluster):
    db = new_cluster(PRELOAD).create_database()
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    enable(db)
    db.sql("BEGIN; CALL wal2cdc.refresh_logs(); INSERT INTO t VALUES (1); COMMIT")
    wait_until(lambda: count(db) == 1, "the entry")


@pytest.mark.slow
@pytest.mark.parametrize("refreshing", [False, True])
def test_row_at_is_flat_however_many_entries_a_key_has(db, refreshing):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int, v text)")
    enable(db, before_image="changed", after_image="changed")
    db.sql("INSERT INTO t VALUES (1, 0, 'first')")
    in_transactions(db, 100_000, "UPDATE t SET n = i")
    if refreshing:
        refresh(db)
    reader = db.connect()
    reader.sql("SET temp_file_limit = 0; SELECT wal2cdc.log_key('{}')")
    earlier = memory_mb(reader.pid) - memory_mb(reader.pid, "RssShmem")
    assert reader.value("""SELECT wal2cdc.row_at('t', '{"id": 1}', now())""") == {"id": 1, "n": 99_999, "v": "first"}
    assert memory_mb(reader.pid) - memory_mb(reader.pid, "RssShmem") < earlier + 20


def test_expiry_deletes_large_entries_a_few_at_a_time(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE sizes (entries int)")
    enable(db)
    db.sql("""
        ALTER TABLE t_cdc_log ALTER after SET STORAGE external;
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN INSERT INTO public.sizes SELECT count(*) FROM gone HAVING count(*) > 0; RETURN NULL; END $$;
        CREATE TRIGGER note AFTER DELETE ON t_cdc_log REFERENCING OLD TABLE AS gone EXECUTE FUNCTION note();
        INSERT INTO t SELECT generate_series(1, 40), repeat('x', 1024 * 1024)""")
    refresh(db)
    db.sql("UPDATE t_cdc_log SET committed_at = '1990-01-01'")
    refresh(db)
    assert db.column("TABLE sizes") == [32, 8]


PARTITIONED = "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE t (id int PRIMARY KEY)"


def test_only_a_partitioned_tables_log_brings_an_event_trigger(db):
    def triggers():
        return db.column("SELECT evtname FROM pg_event_trigger")

    db.sql(PARTITIONED)
    enable(db)
    assert triggers() == []
    for ending in ("SELECT wal2cdc.disable_log('p')", "DROP TABLE p; CALL wal2cdc.refresh_logs()"):
        enable(db, "p")
        assert triggers() == ["wal2cdc_logged_partitions"]
        assert "EVENT TRIGGER" not in db.run("pg_dump").stdout
        db.sql(ending)
        assert triggers() == []


def test_a_new_partition_costs_the_same_however_many_came_before(db):
    db.sql(PARTITIONED)
    enable(db, "p")
    create = "CREATE TABLE p%(n)s PARTITION OF p FOR VALUES IN (%(n)s)"
    read = "SELECT pg_stat_get_xact_tuples_fetched('pg_class_oid_index'::regclass)"
    db.sql("BEGIN")
    costs = []
    for n in range(100):
        earlier = db.value(read)
        db.sql(create % {"n": n})
        costs.append(db.value(read) - earlier)
    assert costs[-1] <= costs[5] + 95
    assert db.column("SELECT DISTINCT relreplident FROM pg_class WHERE relispartition AND relkind = 'r'") == ["f"]
    assert db.value("SELECT count(DISTINCT xmin::text) FROM pg_class WHERE relispartition") == 1


def test_a_partition_that_cannot_be_altered_does_not_fail_the_users_ddl(db):
    db.sql(f"{PARTITIONED}; CREATE TABLE p1 (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES t INITIALLY DEFERRED)")
    enable(db, "p")
    db.sql("INSERT INTO t VALUES (1); INSERT INTO p1 VALUES (1); ALTER TABLE p ATTACH PARTITION p1 FOR VALUES IN (1)")
    assert "could not set the replica identity" in db.notices[-1]
    assert [finding[1] for finding in findings(db, "too weak for the log")] == ["public.p1"]


def test_a_restore_in_one_transaction_leaves_identities_as_they_were(db, new_db, tmp_path):
    db.sql(f"{PARTITIONED}; CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)")
    enable(db, "p", before_image="key")
    db.run("pg_dump", "--format=custom", "--file", tmp_path / "dump")
    copy = new_db(extension=False)
    copy.run("pg_restore", "--single-transaction", "--dbname", copy.name, tmp_path / "dump")
    each(copy, "SELECT wal2cdc.restart_logs()", "CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2)")
    assert copy.column("SELECT relreplident FROM pg_class WHERE relname IN ('p1', 'p2')") == ["d", "d"]
    assert copy.value("SELECT count(*) FROM pg_event_trigger") == 1


def test_a_log_that_needs_no_old_row_gives_no_warning_of_it(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    enable(db, before_image="none")
    each(db, "INSERT INTO t VALUES (1, 0)", "UPDATE t SET v = 1", "DELETE FROM t")
    refresh(db)
    assert count(db) == 3
    assert db.connection.notices == []
