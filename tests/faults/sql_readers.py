"""What reads changes from SQL during the fault test: a job that calls `pull`, and the change logs."""

import random
from collections import Counter

import psycopg2.extras

from faults import workload
from faults.interruptions import CONTENDED, surviving
from faults.validators import Replica, Row, Tables, Validator
from harness import Session, wait_until

FEED = "pulled"
KEYS = workload.KEYS | workload.MIGRATED_KEYS
OPTIONS = workload.OPTIONS | {"table.include.list": f"public.({'|'.join(KEYS)})"}
SCHEMA = "CREATE TABLE stage (event json, number bigint); CREATE TABLE pulled (number bigserial, event json)"


class PullJob:
    """The usual staging job. It keeps each event in a table, which must then hold each once."""

    def __init__(self, session: Session, seed: str) -> None:
        self.session = session
        self.random = random.Random(seed)
        self.pulled = 0
        session.sql("SELECT wal2cdc.create_feed(%s, %s)", FEED, psycopg2.extras.Json(OPTIONS))
        self.validator = Validator(KEYS, workload.dump(session, KEYS))

    def _pull(self, session: Session, most: int | None, end: str = "COMMIT") -> int:
        session.sql("BEGIN; TRUNCATE stage")
        session.sql("INSERT INTO stage SELECT * FROM wal2cdc.pull(%s, %s) WITH ORDINALITY", FEED, most)
        kept = session.sql("INSERT INTO pulled (event) SELECT event FROM stage ORDER BY number RETURNING 1")
        session.sql(end)
        return len(kept)

    def run_once(self) -> None:
        with surviving(self.session, *CONTENDED):
            most, end = self.random.choice([50, 1000, None]), self.random.choices(["COMMIT", "ROLLBACK"], [5, 1])[0]
            self.pulled += self._pull(self.session, most, end)

    def check(self, session: Session, tables: Tables) -> None:
        session.sql("CALL wal2cdc.backfill(%s)", FEED)
        self._pull(session, None)
        session.sql("DECLARE events CURSOR WITH HOLD FOR SELECT event FROM pulled ORDER BY number")
        while events := session.column("FETCH 10000 FROM events"):
            for event in events:
                self.validator.receive(event)
        assert not self.validator.counts["redelivered"], "pull gave committed work an event twice"
        self.validator.replica.check_equals(tables)


def _comparable(row: Row | None) -> Row:
    """Less the jsonb column, which a log holds as a string."""
    return {name: value for name, value in (row or {}).items() if name != "facts"}


class Logs:
    """Each table has a log for the whole run, but for SWITCHED, whose log is started and stopped."""

    def __init__(self, session: Session, seed: str) -> None:
        self.session = session
        self.random = random.Random(seed)
        self.calls: Counter[str] = Counter()
        self.logged = {table: key for table, key in KEYS.items() if table != workload.SWITCHED}
        for table in KEYS:
            self._enable(table)
        self.initial = self._dump(session)

    def _dump(self, session: Session) -> Tables:
        return {table: list(map(_comparable, rows)) for table, rows in workload.dump(session, self.logged).items()}

    def _enable(self, table: str) -> None:
        # Under the default identity, which `documents` is there to test.
        before = "key" if table == "documents" else "full"
        ttl = self.random.choice(["7 years", None])
        self.session.sql("SELECT wal2cdc.enable_log(%s, before_image => %s, ttl => %s)", table, before, ttl)

    def run_once(self) -> None:
        with surviving(self.session, *CONTENDED):
            if self.session.sql("SELECT 1 FROM wal2cdc.logs WHERE table_name = %s::regclass", workload.SWITCHED):
                self.session.sql("SELECT wal2cdc.disable_log(%s)", workload.SWITCHED)
                self.calls["disable_log"] += 1
                # So that the next start has to alter the table.
                self.session.sql(f"ALTER TABLE {workload.SWITCHED} REPLICA IDENTITY DEFAULT")
            else:
                self._enable(workload.SWITCHED)
                self.calls["enable_log"] += 1
            if self.random.random() < 0.3:
                self._enable(self.random.choice(list(self.logged)))

    def _replay(self, session: Session, replica: Replica, table: str) -> None:
        entries = f"SELECT op, old_key, before, after, unavailable FROM {table}_cdc_log ORDER BY commit_lsn, ordinal"
        for op, old_key, before, after, unavailable in session.sql(entries):
            source = {"table": table, "unavailable": unavailable or []}
            if old_key:
                replica.apply({"source": source, "op": "d", "before": _comparable(before)})
                op, before = "c", None
            replica.apply(
                {"source": source, "op": op, "before": _comparable(before), "after": after and _comparable(after)}
            )

    def check(self, session: Session) -> None:
        """Leaves it to the worker to bring the logs up to date."""
        session.sql(f"INSERT INTO {workload.MIGRATED} VALUES (-1, 0, 'the last change')")
        last = f"""SELECT 1 FROM {workload.MIGRATED}_cdc_log WHERE key = '{{"id": -1}}'"""
        wait_until(lambda: session.sql(last), "the worker to log the last change")
        # A log that was locked for too long catches up on its own schedule.
        session.sql("CALL wal2cdc.refresh_logs()")

        replica = Replica(self.logged, self.initial)
        for table in self.logged:
            replica.undelivered[table].clear()
            self._replay(session, replica, table)
        replica.check_equals(self._dump(session))

        repeated = f"SELECT key, after -> 'n' FROM {workload.SWITCHED}_cdc_log GROUP BY 1, 2 HAVING count(*) > 1"
        assert not session.sql(repeated), "a change was logged twice"
