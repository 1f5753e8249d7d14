"""One run of the fault test: writers, readers, backfills and bystanders at work while things break around them."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait

import psycopg2
import psycopg2.extras
from psycopg2 import errorcodes

from faults import sql_readers, workload
from faults.bystanders import OWNER, SUBSCRIPTION, Dump, Migration, Subscriber
from faults.consumer import END, Consumer
from faults.interruptions import CONTENDED, surviving
from faults.validators import Validator
from harness import Cluster, Database, Session, Slot, wait_until

SERVER_SETTINGS = {
    "shared_preload_libraries": "wal2cdc",
    "logical_decoding_work_mem": "64kB",
    "deadlock_timeout": "20ms",
    "lock_timeout": "500ms",
    "autovacuum": "on",
    "autovacuum_naptime": "2s",
    # Failed statements are expected, and would fill the log. A crash is logged at this level.
    "log_min_messages": "log",
    # No port, which something else could take while the server is down.
    "listen_addresses": "",
}
WRITERS = 3


class Run:
    """The seed fixes each thread's choices, but not how the threads interleave. `pause` slows the writers."""

    def __init__(self, cluster: Cluster, subscriber: Cluster, seed: int, pause: float) -> None:
        self.cluster = cluster
        self.seed = seed
        self.pause = pause
        self.faults: Counter[str] = Counter()
        self.stop_writing = threading.Event()
        self.stop_reading = threading.Event()

        self.db = db = cluster.create_database()
        db.sql(f"CREATE ROLE {OWNER} LOGIN; ALTER DATABASE {db.name} OWNER TO {OWNER}")
        db.sql(f"ALTER ROLE {OWNER} SET deadlock_timeout = '1s'")
        db.sql(f"SET LOCAL ROLE {OWNER}; {workload.SCHEMA}; {workload.MIGRATED_SCHEMA}; {sql_readers.SCHEMA}")
        self.logs = sql_readers.Logs(self._session(), f"{seed} logs")
        self.pull_job = sql_readers.PullJob(self._session(), f"{seed} pull")
        self.migration = Migration(self._session(), f"{seed} migration")
        self.dump = Dump(db)
        self.subscriber = Subscriber(subscriber, db)

        db.sql("SELECT wal2cdc.create_feed('plain', %s)", psycopg2.extras.Json(workload.OPTIONS))
        db.create_slot("eager", two_phase=True)
        initial = workload.dump(db)
        eager = workload.OPTIONS | {"streaming": "true", "two.phase": "true"}
        self.consumers = [
            Consumer(Slot(self._session(), name), options, Validator(workload.KEYS, initial), f"{seed} {name}")
            for name, options in [("plain", {}), ("eager", eager)]
        ]
        # Only a feed is backfilled, so the other slot never hears of rows that nobody touches.
        for keys in self.consumers[1].validator.replica.undelivered.values():
            keys.clear()

    def _session(self) -> Database:
        session = self.cluster.database(self.db.name)
        self.db.clients.append(session)
        return session

    def _write(self, number: int) -> None:
        source, session = workload.Workload(f"{self.seed} writer {number}"), self._session()
        gid = f"writer {number}"
        while not self.stop_writing.wait(self.pause):
            with surviving(session, *CONTENDED, errorcodes.UNIQUE_VIOLATION):
                self._finish_prepared(session, gid, source.random)
                session.sql(f"BEGIN; SET LOCAL synchronous_commit = {source.random.choice(['on', 'off'])}")
                for statement in source.transaction():
                    session.sql(statement)
                session.sql(source.random.choices(["COMMIT", "ROLLBACK", f"PREPARE TRANSACTION '{gid}'"], [7, 1, 2])[0])

    @staticmethod
    def _finish_prepared(session: Session, gid: str, choices: random.Random) -> None:
        if session.sql("SELECT 1 FROM pg_prepared_xacts WHERE gid = %s", gid):
            session.sql(f"{choices.choice(['COMMIT', 'COMMIT', 'ROLLBACK'])} PREPARED %s", gid)

    def _backfill(self, feed: str, tables: list[str], longest_pause: float) -> None:
        choices, session = random.Random(f"{self.seed} backfill {feed}"), self._session()
        while not self.stop_writing.wait(choices.uniform(0, longest_pause)):
            with surviving(session, *CONTENDED):
                table = choices.choice(tables)
                session.sql("SET statement_timeout = %s", choices.choice([0, 20, 50]))
                try:
                    session.sql("CALL wal2cdc.backfill(%s, %s, %s)", feed, table, choices.choice([7, 60]))
                except psycopg2.errors.QueryCanceled:
                    self.faults["cancelled backfill"] += 1

    def _repeat(self, work: Callable[[], None], pause: float) -> None:
        while not self.stop_writing.wait(pause):
            work()

    def _consume(self, consumer: Consumer) -> None:
        while not (consumer.finished or self.stop_reading.wait(self.pause)):
            with surviving(consumer.slot.database, *CONTENDED, errorcodes.OBJECT_IN_USE):
                consumer.read_once()

    def _signal(self, function: str, victims: str) -> bool:
        return any(self.db.column(f"SELECT {function}(pid) FROM ({victims}) AS victims (pid)"))

    def _crash(self) -> bool:
        self.db.connection.close()
        self.cluster.restart("immediate")
        return True

    def _fault_kinds(self) -> dict[str, Callable[[], bool]]:
        """Each says whether it found something to break."""
        readers = "SELECT active_pid FROM pg_replication_slots WHERE slot_name IN ('plain', 'eager')"
        other_readers = "SELECT active_pid FROM pg_replication_slots WHERE slot_name NOT IN ('plain', 'eager')"
        walsenders = f"SELECT pid FROM pg_stat_replication WHERE application_name <> '{SUBSCRIPTION}'"
        writers = "SELECT pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND backend_type ^@ 'client'"
        return {
            "cancelled read": lambda: self._signal("pg_cancel_backend", readers),
            "cancelled pull, log or subscription": lambda: self._signal("pg_cancel_backend", other_readers),
            "terminated walsender": lambda: self._signal("pg_terminate_backend", walsenders),
            "terminated writer": lambda: self._signal("pg_terminate_backend", writers),
            "checkpoint": lambda: not self.db.sql("CHECKPOINT"),
            "immediate stop": self._crash,
        }

    def _break_things(self, seconds: float, threads: list[Future[None]], enough: Callable[[], bool]) -> None:
        choices, kinds = random.Random(f"{self.seed} faults"), self._fault_kinds()
        deadline = time.monotonic() + seconds
        # A busy machine makes the run longer, not thinner.
        while time.monotonic() < deadline or not enough():
            assert time.monotonic() < deadline + 300, f"too little happened:\n{self}"
            for name in choices.sample(list(kinds), len(kinds)):
                for ended in wait(threads, choices.uniform(0, 0.1 + 20 * self.pause), FIRST_EXCEPTION).done:
                    ended.result()
                self.faults[name] += kinds[name]()
            self.subscriber.check_no_failure()
            if not all(self._progress().values()):
                # On a busy machine a dump needs some calm to get to its end.
                wait(threads, 50 * self.pause, FIRST_EXCEPTION)

    def _progress(self) -> dict[str, int]:
        calls = {name: self.logs.calls[name] for name in ["enable_log", "disable_log"]}
        return calls | {
            "pulled": self.pull_job.pulled,
            "migrations": self.migration.committed,
            "dumps": self.dump.finished,
        }

    def _has_seen_everything(self) -> bool:
        plain, eager = (consumer.validator.counts for consumer in self.consumers)
        return (
            all(self.faults[name] for name in ["cancelled read", "terminated walsender", "immediate stop"])
            and all(plain[name] for name in ["c", "u", "d", "r", "redelivered"])
            and all(eager[name] for name in ["STREAM_COMMIT", "COMMIT_PREPARED"])
            and all(self._progress().values())
        )

    def _settle(self) -> None:
        for number in range(WRITERS):
            self._finish_prepared(self.db, f"writer {number}", random.Random(self.seed))
        self.db.sql("SET lock_timeout = 0")
        self.db.sql("CALL wal2cdc.backfill('plain')")
        self.db.sql("SELECT pg_logical_emit_message(true, %s, '')", END)

    def go(self, seconds: float) -> None:
        with ThreadPoolExecutor(WRITERS + 8) as pool:
            try:
                writers = [pool.submit(self._write, number) for number in range(WRITERS)] + [
                    pool.submit(self._backfill, "plain", list(workload.KEYS), 30 * self.pause),
                    pool.submit(self._backfill, sql_readers.FEED, list(workload.MIGRATED_KEYS), 10 * self.pause),
                    pool.submit(self._repeat, self.pull_job.run_once, 10 * self.pause),
                    pool.submit(self._repeat, self.logs.run_once, 15 * self.pause),
                    pool.submit(self._repeat, self.migration.run_once, self.pause),
                    pool.submit(self._repeat, self.dump.run_once, 25 * self.pause),
                ]
                readers = [pool.submit(self._consume, consumer) for consumer in self.consumers]
                self._break_things(seconds, writers + readers, self._has_seen_everything)
                self.stop_writing.set()
                for writer in writers:
                    writer.result()
                self._settle()
                for reader in readers:
                    wait_until(reader.done, "a consumer to reach the end")
                    reader.result()
            finally:
                self.stop_writing.set()
                self.stop_reading.set()
        tables = workload.dump(self.db, sql_readers.KEYS)
        for consumer in self.consumers:
            consumer.validator.replica.check_equals(tables)
        self.pull_job.check(self.db, tables)
        self.logs.check(self.db)
        self.subscriber.check_equals(self.db)

    def __str__(self) -> str:
        counts = {"faults": dict(self.faults), "others": self._progress()}
        counts |= {each.slot.name: each.validator.counts for each in self.consumers}
        return "\n".join([f"seed {self.seed}", *(f"{name}: {dict(count)}" for name, count in counts.items())])
