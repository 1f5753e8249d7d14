"""Those who use the database and know nothing of wal2cdc. Only the run's own faults may interrupt them."""

import os
import random
import re

from faults import workload
from faults.interruptions import surviving
from harness import Cluster, Database, Session, wait_until

SUBSCRIBER_SETTINGS = {"wal_retrieve_retry_interval": "50ms"}
OWNER = "keeper"
SUBSCRIPTION = "bystander"

# How libpq and a walsender report a cancel, a termination or a server that is down.
_CONNECTION_LOST = re.compile(
    "server closed the connection unexpectedly|connection to server .*failed|no connection to the server"
    "|terminating connection|canceling statement due to user request|is active for PID|no COPY in progress"
    # After any of those, the subscriber can start a worker before its last one has ended. It then starts another.
    r"|replication origin with \w+ \d+ is already active"
)


class Migration:
    """Updates rows, works for a moment, then alters the table. It never waits for a lock on another table."""

    def __init__(self, session: Session, seed: str) -> None:
        self.session = session
        self.random = random.Random(seed)
        self.committed = 0

    def run_once(self) -> None:
        table, first = self.random.choice(list(workload.MIGRATED_KEYS)), self.random.randrange(workload.MIGRATED_IDS)
        alterations = [
            "ALTER n SET NOT NULL",
            "ALTER n DROP NOT NULL",
            f"ALTER body SET DEFAULT '{first}'",
            f"ALTER n TYPE {self.random.choice(['int', 'bigint'])}",
        ]
        with surviving(self.session):
            self.session.sql("BEGIN; SET LOCAL lock_timeout = 0; SET LOCAL deadlock_timeout = '200ms'")
            if self.random.random() < 0.5:
                self.session.sql(f"SELECT count(*), pg_sleep(0.03) FROM {table}")
            self.session.sql(f"UPDATE {table} SET n = n + 1 WHERE id BETWEEN %s AND %s", first, first + 10)
            self.session.sql("SELECT pg_sleep(%s)", self.random.choice([0, 0.05, 0.15]))
            self.session.sql(f"ALTER TABLE {table} {self.random.choice(alterations)}")
            self.session.sql("COMMIT")
            self.committed += 1


class Dump:
    """pg_dump, by the database's owner."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self.finished = 0

    def run_once(self) -> None:
        # pg_dump cannot cope with the columns that the writers drop under it, whatever is installed.
        left_out = [f"--exclude-table={table}*" for table in [*workload.KEYS, "ignored"]]
        arguments = ["--username", OWNER, "--no-sync", "--file", os.devnull, "--exclude-table-data=pulled", *left_out]
        done = self.db.run("pg_dump", *arguments, check=False)
        assert not done.returncode or _CONNECTION_LOST.search(done.stderr), f"pg_dump failed:\n{done.stderr}"
        self.finished += not done.returncode


class Subscriber:
    """A built-in subscription to the migrated tables, on a server that stays up."""

    def __init__(self, cluster: Cluster, source: Database) -> None:
        self.db = cluster.create_database(extension=False)
        self.db.sql(f"{workload.MIGRATED_SCHEMA}; TRUNCATE {', '.join(workload.MIGRATED_KEYS)}")
        source.sql(f"CREATE PUBLICATION migrated FOR TABLE {', '.join(workload.MIGRATED_KEYS)}")
        # With or without wal2cdc, a subscriber of 18.6 crashes on a rollback that is larger than this memory.
        memory = " -c logical_decoding_work_mem=64MB" if cluster.major >= 18 else ""
        patient = f"{source.dsn} options='-c lock_timeout=0{memory}'"
        subscribe = f"CREATE SUBSCRIPTION {SUBSCRIPTION} CONNECTION %s PUBLICATION migrated"
        self.db.sql(subscribe, patient)
        copied = "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel"
        wait_until(lambda: self.db.value(copied), "the subscriber's first copy")

    def check_no_failure(self) -> None:
        self.db.cluster.assert_no_crash()
        for error in re.findall(r"\] ERROR: .*", self.db.cluster.log()):
            assert _CONNECTION_LOST.search(error), f"the subscription failed: {error}"

    def check_equals(self, source: Session) -> None:
        def rows(session: Session) -> list[list[object]]:
            return [session.column(f"SELECT t::text FROM {table} t ORDER BY id") for table in workload.MIGRATED_KEYS]

        def has_caught_up() -> bool:
            self.check_no_failure()
            return rows(self.db) == rows(source)

        wait_until(has_caught_up, "the subscriber to equal its source")
