"""Runs a user's transactions in a database with wal2cdc and in a twin without it, and compares what comes of them."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import psycopg2
import psycopg2.extras

from harm import transactions
from harm.transactions import FEED, LOGGED, OPTIONS, PREFIXES, SWITCHED, Block, Generator, Statement, Steps
from harness import Cluster, Database, Session, parse_json, parse_lsn

# The table is undone with the caller's work, and so holds what committed work was given. The notice is not.
NOTED = f"""
CREATE TABLE moments (moment int PRIMARY KEY, at timestamptz);
CREATE TABLE pulled (number serial, prefix text, events text[]);
CREATE FUNCTION noted(call int, function text, given text[]) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE 'noted %', json_build_array(call, given);
    INSERT INTO pulled (prefix, events)
    SELECT options ->> 'topic.prefix', given FROM wal2cdc.feeds WHERE name = '{FEED}' AND function = 'pull';
    RETURN given;
END $$"""
NOTICE = "NOTICE:  noted "
ANSWERS = "CREATE TABLE answers (call int PRIMARY KEY, given text[])"

CHECK_INDEXES = """
    SELECT count(bt_index_parent_check(c.oid, heapallindexed => true))
    FROM pg_class c JOIN pg_am am ON am.oid = relam WHERE relkind = 'i' AND amname = 'btree' AND relpersistence = 'p'"""

# The rows that a statement gave, or its SQLSTATE.
Outcome = list[tuple[Any, ...]] | str


@dataclass(frozen=True)
class Moment:
    """The state between two transactions."""

    lsn: int
    # For each table, the column n by id.
    rows: dict[str, dict[int, int]]
    has_switched_log: bool


class User:
    """The session that runs the transactions, and the one that works beside it."""

    def __init__(self, db: Database) -> None:
        self.main, self.other = db.connect(), db.connect()
        self.main.sql(transactions.TEMPORARY)
        self.error = ""
        # What `noted` has reported, by the number of the call.
        self.answers: dict[int, list[str | None]] = {}
        for session in (self.main, self.other):
            session.sql("SET statement_timeout = '60s'")

    def run(self, sql: str, elsewhere: bool) -> Outcome:
        session = self.other if elsewhere else self.main
        try:
            return session.sql(sql)
        except psycopg2.Error as error:
            if not error.pgcode:
                raise
            self.error = str(error)
            return error.pgcode
        finally:
            self.answers.update(
                json.loads(notice[len(NOTICE) :]) for notice in session.notices if notice.startswith(NOTICE)
            )
            session.notices.clear()


def _rows(session: Session, table: str) -> list[str]:
    return session.column(f"SELECT t::text FROM {table} t ORDER BY 1")


def _timeless(event: Any) -> Any:
    return {name: value for name, value in event.items() if not name.startswith("ts_")}


def _between(changes: list[tuple[Any, ...]], start: Moment, end: Moment) -> Counter[str]:
    """Without their old rows, which depend on the log's settings."""
    return Counter(
        repr((lsn, op, after and sorted(after.items()))) for lsn, op, _, after in changes if start.lsn <= lsn < end.lsn
    )


class Twins:
    def __init__(self, cluster: Cluster, generator: Generator) -> None:
        self.generator = generator
        self.script: list[str] = []
        self.counts: Counter[str] = Counter()
        self.moments: list[Moment] = []
        # The transactions, by number, that may have started or stopped a log.
        self.switching: set[int] = set()

        self.db = db = cluster.create_database()
        self.twin = cluster.create_database(extension=False)
        db.sql(f"{transactions.SCHEMA}; {NOTED}; CREATE EXTENSION amcheck")
        self.twin.sql(f"{transactions.SCHEMA}; {ANSWERS}")
        for table in LOGGED:
            db.sql("SELECT wal2cdc.enable_log(%s)", table)
        db.sql("SELECT wal2cdc.create_feed(%s, %s)", FEED, psycopg2.extras.Json(OPTIONS))
        self.reference = db.create_slot("reference")
        db.create_slot("bystander", plugin="test_decoding")
        self.user, self.twin_user = User(db), User(self.twin)

    def _record_moment(self) -> None:
        names = self.generator.names
        self.db.sql("INSERT INTO moments VALUES (%s, clock_timestamp())", len(self.moments))
        rows = {table: dict(self.db.sql(f"SELECT id, n FROM {names[table]}")) for table in LOGGED}
        has_log = bool(self.db.sql("SELECT 1 FROM wal2cdc.logs WHERE table_name = %s::regclass", names[SWITCHED]))
        self.moments.append(Moment(parse_lsn(self.db.value("SELECT pg_current_wal_insert_lsn()")), rows, has_log))

    def _run_steps(self, steps: Steps, isolation: str, done: list[tuple[Statement, Outcome, str]]) -> bool:
        """Runs them up to the first error, and says whether there was none. Adds to `done` what the twin must do."""
        for step in steps:
            if isinstance(step, Block):
                if not self._run_steps([step.begin, *step.body, step.end], isolation, done):
                    assert self._run_steps([step.undo], isolation, done), self.user.error
                continue
            self.script.append(f"{'/* another session */ ' * step.elsewhere}{step.ours};")
            if "able_log(" in step.ours and SWITCHED in step.ours:
                self.switching.add(len(self.moments) - 1)
            outcome = self.user.run(step.ours, step.elsewhere)
            if not isinstance(outcome, str):
                done.append((step, outcome, ""))
                continue
            self.script.append(f"-- {outcome}: {self.user.error.splitlines()[0]}")
            if step.may_refuse(outcome, isolation):
                self.counts[f"refused with {outcome}"] += 1
            else:
                done.append((step, outcome, self.user.error))
            return False
        return True

    def run_transaction(self) -> None:
        self._record_moment()
        transaction = self.generator.transaction()
        done: list[tuple[Statement, Outcome, str]] = []
        self._run_steps(transaction.steps, transaction.isolation, done)
        self._run_steps([Statement("CLOSE ALL")], transaction.isolation, done)

        while self.user.answers:
            call, given = self.user.answers.popitem()
            self.twin.sql("INSERT INTO answers VALUES (%s, %s)", call, given)
            if call in self.generator.questions:
                self._check_row_at(call, *given)
        for statement, outcome, error in done:
            expected = self.twin_user.run(statement.twin, statement.elsewhere)
            assert outcome == expected, f"{statement.ours}\ngave {error or outcome}\nand in the twin {expected}"
        self._check_tables(self.user.main, self.twin_user.main, "scratch")

    def _check_row_at(self, call: int, answer: str | None) -> None:
        question = self.generator.questions[call]
        expected = self.moments[question.moment].rows[question.table].get(question.id)
        assert (answer and parse_json(answer)["n"]) == expected, (
            f"row_at gave {answer} for {question}: n was {expected}"
        )
        self.counts["answers of row_at"] += 1

    def _check_tables(self, ours: Session, twin: Session, *more: str) -> None:
        for table in [*self.generator.names.values(), "stage", "results", *more]:
            found, expected = _rows(ours, table), _rows(twin, table)
            assert found == expected, f"table {table} has {found}\nand in the twin {expected}"

    def _check_pulled(self) -> None:
        """Committed work got the events of a plain slot, each once and under the options that it saw."""
        self.db.sql(f"SELECT noted(0, 'pull', ARRAY(SELECT data::text FROM wal2cdc.pull('{FEED}', NULL)))")
        pulled = self.db.sql("SELECT prefix, unnest(events) FROM pulled ORDER BY number")
        plain = {prefix: self.reference.peek(OPTIONS | {"topic.prefix": prefix}) for prefix in PREFIXES}
        for number, (prefix, text) in enumerate(pulled[: len(plain[PREFIXES[0]])]):
            found, expected = _timeless(parse_json(text)), _timeless(plain[prefix][number])
            assert found == expected, f"pull gave {found}\nand a plain slot {expected}"
        assert len(pulled) == len(plain[PREFIXES[0]]), "pull and a plain slot gave different numbers of events"
        self.counts["events"] = len(pulled)

    def _entries(self, table: str) -> list[tuple[Any, ...]]:
        """A table that was renamed between two of its logs has a log table for each name."""
        logs = self.db.column("SELECT tablename FROM pg_tables WHERE tablename ~ %s", f"^{table}.*_cdc_log$")
        query = "SELECT (commit_lsn - '0/0')::bigint, ordinal, op, before, after FROM"
        entries = [entry for log in logs for entry in self.db.sql(f"{query} {log}")]
        return [(lsn, *change) for lsn, _, *change in sorted(entries, key=lambda entry: entry[:2])]

    def _check_logs(self) -> None:
        self.db.sql("CALL wal2cdc.refresh_logs()")
        changes: dict[str, list[tuple[Any, ...]]] = {table: [] for table in self.generator.names}
        for event in self.reference.peek(OPTIONS | {"key.change": "update"}):
            change = event["source"]["commit_lsn"], event["op"], event.get("before"), event.get("after")
            changes[event["source"]["table"].removesuffix("_renamed")].append(change)
        for table in LOGGED:
            entries = self._entries(table)
            for found, expected in zip(entries, changes[table], strict=False):
                assert found == expected, f"the log of {table} has {found}\nand a plain slot {expected}"
            assert len(entries) == len(changes[table]), f"the log of {table} has another number of changes"
            self.counts["entries"] += len(entries)

        entries = self._entries(SWITCHED)
        for number, (start, end) in enumerate(zip(self.moments, self.moments[1:], strict=False)):
            logged, made = _between(entries, start, end), _between(changes[SWITCHED], start, end)
            if number in self.switching:
                assert logged <= made, f"the log of {SWITCHED} has {logged - made}, which did not happen"
            else:
                assert logged == (made if start.has_switched_log else Counter()), f"{made} was logged as {logged}"

    def check_the_end(self) -> None:
        """In a new session, whose caches no call has touched."""
        self._record_moment()
        self.db.close()
        self._check_tables(self.db, self.twin)
        assert self.db.value(CHECK_INDEXES) > 100
        self.db.sql("INSERT INTO results VALUES ('the end')")
        read = self.db.column("SELECT data FROM pg_logical_slot_get_changes('bystander', NULL, NULL)")
        assert any("'the end'" in line for line in read[-20:]), "another slot did not read to the end"
        self._check_pulled()
        self._check_logs()
