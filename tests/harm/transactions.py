"""Seeded transactions of a user, who mixes our calls with DDL, writes and queries on the same tables.

Each statement has a second form for a twin database without wal2cdc. There, a call that gives rows is replaced by the
rows that it gave, which `noted` records, and any other call by nothing.
"""

import itertools
import random
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")

FEED = "feed"
PREFIXES = ["first", "second"]
OPTIONS = {
    "table.include.list": r"public\.(plain|parted|switched|shared)(_renamed)?",
    "publish.via.partition.root": "true",
    "topic.prefix": PREFIXES[0],
}
# The log of SWITCHED comes and goes. Only another session writes to SHARED, and nobody alters it.
SWITCHED, SHARED = "switched", "shared"
ALTERED = ["plain", "parted", SWITCHED]
LOGGED = ["plain", "parted", SHARED]
IDS = 12

COLUMNS = "id int PRIMARY KEY, n int, v text, note text"
SCHEMA = f"""
CREATE TABLE plain ({COLUMNS});
CREATE TABLE switched ({COLUMNS});
CREATE TABLE shared ({COLUMNS});
CREATE TABLE parted ({COLUMNS}) PARTITION BY RANGE (id);
CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (MINVALUE) TO ({IDS // 2});
CREATE TABLE parted_high PARTITION OF parted DEFAULT;
CREATE TABLE stage (event text);
CREATE INDEX stage_index ON stage (md5(event));
CREATE TABLE results (result text);
"""
TEMPORARY = "CREATE TEMP TABLE scratch (event text)"

# Each takes the literal '123'. Their stored forms differ enough that one read as another is wrong, or worse.
TYPES = ["int", "real", "text", "tsvector", "numeric", "jsonb", "bigint"]
ISOLATION_LEVELS = ["READ COMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]

SERIALIZATION_FAILURE = "40001"
ROW_AT_REFUSALS = frozenset({"22008", "P0002", "25001"})
TABLE_IN_USE = frozenset({"55006"})

_EITHER = re.compile("⟦(.*?)¦(.*?)⟧", re.DOTALL)


def either(ours: str, twin: str) -> str:
    """A piece of SQL that differs between the two databases."""
    return f"⟦{ours}¦{twin}⟧"


@dataclass(frozen=True)
class Statement:
    text: str
    # The documented errors of its calls.
    refusals: frozenset[str] = frozenset()
    # Whether another session runs it.
    elsewhere: bool = False
    # Whether it may run a call that an earlier statement left in a cursor.
    runs_cursors: bool = False

    @property
    def ours(self) -> str:
        return _EITHER.sub(r"\1", self.text)

    @property
    def twin(self) -> str:
        return _EITHER.sub(r"\2", self.text)

    def may_refuse(self, sqlstate: str, isolation: str) -> bool:
        if sqlstate == SERIALIZATION_FAILURE:
            return isolation != "READ COMMITTED" and (self.runs_cursors or self.ours != self.twin)
        return sqlstate in self.refusals


@dataclass(frozen=True)
class Block:
    """A transaction or a savepoint. After an error the rest of the body is left out, and `undo` runs."""

    begin: Statement
    body: list["Statement | Block"]
    end: Statement
    undo: Statement


Steps = list[Statement | Block]


@dataclass(frozen=True)
class Transaction:
    """What the user does at one go: a transaction, or a procedure that has several."""

    steps: Steps
    isolation: str = "READ COMMITTED"


@dataclass(frozen=True)
class Question:
    """What a call of row_at asks. `moment` counts the pauses between transactions."""

    table: str
    id: int
    moment: int


@dataclass
class Generator:
    seed: int
    questions: dict[int, Question] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.random = random.Random(self.seed)
        self.numbers = itertools.count(1)
        self.names = {table: table for table in [*ALTERED, SHARED]}
        self.moments = 0
        self.held_cursors: list[str] = []
        # The table that this transaction mostly works on, so that its statements meet.
        self.focus = ALTERED[0]

    def _pick(self, weights: Mapping[T, float]) -> T:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def _table(self) -> str:
        return self.names[self.focus if self.random.random() < 0.75 else self.random.choice(ALTERED)]

    # The user's own statements

    def write(self, table: str | None = None) -> Statement:
        table, n, first = table or self._table(), next(self.numbers), self.random.randrange(IDS)
        last = first + self.random.choice([0, 1, 4])
        rows = f"WHERE id BETWEEN {first} AND {last}"
        insert = f"INSERT INTO {table} (id, n, v) SELECT g, {n}, '{n}' FROM generate_series({first}, {last}) g"
        move = f"UPDATE {table} SET id = {last} WHERE id = {first} AND {last} NOT IN (SELECT id FROM {table})"
        weights = {
            f"{insert} ON CONFLICT (id) DO UPDATE SET n = excluded.n": 6,
            f"UPDATE {table} SET n = {n}, v = '{n}' {rows}": 3,
            f"DELETE FROM {table} {rows}": 1,
            move: 1,
        }
        return Statement(self._pick(weights))

    def retype(self) -> Statement:
        kind = self.random.choice(TYPES)
        return Statement(f"ALTER TABLE {self._table()} ALTER v TYPE {kind} USING (n + id)::text::{kind}")

    def rewrite(self) -> Statement:
        """Gives a table or an index a new file."""
        table = self._table()
        whole = self.random.choice(["plain", SWITCHED])
        weights = {
            f"TRUNCATE {table}": 3,
            "TRUNCATE parted_low": 1,
            "TRUNCATE stage, scratch": 1,
            f"CLUSTER {self.names[whole]} USING {whole}_pkey": 2,
            "CLUSTER stage USING stage_index": 1,
            f"REINDEX TABLE {self.random.choice([self.names[whole], 'parted_high', 'stage'])}": 2,
        }
        return Statement(self._pick(weights))

    def alter(self) -> Statement:
        table, index = self._table(), f"index_{self.random.randrange(3)}"
        swap = [("note", "swapped"), ("remark", "note"), ("swapped", "remark")]
        choices = [
            f"ALTER TABLE {table} ADD IF NOT EXISTS extra int DEFAULT {next(self.numbers)}",
            f"ALTER TABLE {table} ADD IF NOT EXISTS extra text DEFAULT repeat('x', 3)",
            f"ALTER TABLE {table} DROP IF EXISTS extra",
            f"ALTER TABLE {table} ADD IF NOT EXISTS remark int; "
            + "; ".join(f"ALTER TABLE {table} RENAME {old} TO {new}" for old, new in swap),
            f"CREATE INDEX IF NOT EXISTS {index} ON {table} (n)",
            f"DROP INDEX IF EXISTS {index}",
            f"ANALYZE {table}",
        ]
        return Statement(self.random.choice(choices))

    def query(self) -> Statement:
        return Statement(f"SELECT t::text FROM {self._table()} t ORDER BY id")

    # Statements with our calls

    @staticmethod
    def _noted(number: int, function: str, query: str) -> str:
        ours = f"noted({number}, '{function}', ARRAY({query}))"
        return f"unnest({either(ours, f'(SELECT given FROM answers WHERE call = {number})')}) AS answer (data)"

    def _pulled(self) -> str:
        most = self.random.choice(["NULL", "100000", "100000", "5", "1", "0"])
        return self._noted(next(self.numbers), "pull", f"SELECT data::text FROM wal2cdc.pull('{FEED}', {most})")

    def pull_joined(self) -> Statement:
        join = self.random.choice(["JOIN", "LEFT JOIN", "FULL JOIN"])
        condition = "t.id = (data::json -> 'after' ->> 'id')::int"
        return Statement(
            f"SELECT data, t::text FROM {self._pulled()} {join} {self._table()} t ON {condition} ORDER BY 1, 2"
        )

    def pull_into_table(self) -> Statement:
        target, made = self.random.choice(["stage", "stage", "scratch"]), f"made_{next(self.numbers)}"
        pulled = self._pulled()
        weights = {
            f"TRUNCATE {target}; INSERT INTO {target} SELECT data FROM {pulled}": 4,
            f"INSERT INTO {target} SELECT data FROM {pulled}": 1,
            f"CREATE {self.random.choice(['', 'TEMP'])} TABLE {made} AS SELECT data FROM {pulled}; "
            f"INSERT INTO results TABLE {made}; DROP TABLE {made}": 1,
            f"UPDATE {self._table()} SET n = n + (SELECT count(*) FROM {pulled}) WHERE id < 3": 1,
        }
        return Statement(self._pick(weights))

    def row_at(self) -> Statement:
        table = self.focus if self.focus in LOGGED else self.random.choice(LOGGED)
        number, moment = next(self.numbers), max(self.moments - self.random.choice([1, 1, 2, 5]), 0)
        self.questions[number] = question = Question(table, self.random.randrange(IDS), moment)
        name, key = self.names[table], f'{{"id": {question.id}}}'
        call = f"SELECT wal2cdc.row_at('{name}', '{key}', at)::text FROM moments WHERE moment = {moment}"
        answer = self._noted(number, "row_at", call)
        joined = f"SELECT data, t::text FROM {answer} LEFT JOIN {name} t ON t.id = {question.id}"
        return Statement(self.random.choice([f"SELECT data FROM {answer}", joined]), ROW_AT_REFUSALS)

    def snapshot(self) -> Statement:
        table = self._table()
        options = f'{{"table.include.list": "public.{table}", "publish.via.partition.root": true}}'
        events = f"""(SELECT (data -> 'after' ->> 'id')::int id, (data -> 'after' ->> 'n')::int n
            FROM wal2cdc.snapshot('{options}'))"""
        return Statement(
            f"SELECT s.n, t::text FROM {either(events, table)} s FULL JOIN {table} t USING (id) ORDER BY id"
        )

    @staticmethod
    def _call(call: str, refusals: frozenset[str] = frozenset()) -> Statement:
        return Statement(f"SELECT count(*) >= 0 FROM (SELECT {either(f'wal2cdc.{call}', '1')}) call", refusals)

    def refresh(self) -> Statement:
        return Statement(either("CALL wal2cdc.refresh_logs()", "DO 'BEGIN END'"))

    def switch_log(self) -> Statement:
        table = self.names[SWITCHED]
        if self.random.random() < 0.5:
            return self._call(f"disable_log(table_name) FROM wal2cdc.logs WHERE table_name = '{table}'::regclass")
        before = self.random.choice(["full", "changed", "key"])
        return self._call(f"enable_log('{table}', before_image => '{before}')", TABLE_IN_USE)

    def small_call(self) -> Statement:
        # enable_log locks its table, for which the other session would wait.
        logged = [table for table in LOGGED if table != SHARED]
        calls = [
            f"""alter_feed('{FEED}', '{{"topic.prefix": "{self.random.choice(PREFIXES)}"}}')""",
            f"""set_context('{{"request": {next(self.numbers)}}}')""",
            f"enable_log('{self.names[self.random.choice(logged)]}', ttl => '{self.random.randint(1, 9)} days')",
            "restart_logs()",
            "heartbeat()",
            "check()",
        ]
        return self._call(self.random.choice(calls))

    # Putting them together

    def _statement(self, *, may_fail: bool = True) -> Statement:
        kinds: dict[Callable[[], Statement], float] = {
            self.write: 10,
            self.retype: 3,
            self.rewrite: 3,
            self.alter: 3,
            self.query: 1,
            self.pull_joined: 3,
            self.pull_into_table: 3,
            self.row_at: 3 * may_fail,
            self.snapshot: 1,
            self.refresh: 2,
            self.switch_log: 2,
            self.small_call: 3,
        }
        return self._pick(kinds)()

    def _savepoint(self, depth: int) -> Steps:
        undo = Statement("ROLLBACK TO s; RELEASE s")
        return [
            Block(Statement("SAVEPOINT s"), self._steps(depth), self._pick({Statement("RELEASE s"): 1, undo: 1}), undo)
        ]

    def _cursor(self, depth: int) -> Steps:
        name, held = f"cursor_{next(self.numbers)}", self.random.random() < 0.4
        query = self.random.choice([self.query, self.pull_joined, self.snapshot])().text
        steps: Steps = [Statement(f"DECLARE {name} NO SCROLL CURSOR {'WITH' if held else 'WITHOUT'} HOLD FOR {query}")]
        if self.random.random() < 0.6:
            steps.append(Statement(f"FETCH 1 FROM {name}", runs_cursors=True))
        steps += self._steps(depth)
        if held:
            self.held_cursors.append(name)
            return steps
        return [*steps, Statement(f"FETCH ALL FROM {name}", runs_cursors=True), Statement(f"CLOSE {name}")]

    def _rename(self) -> Statement:
        old = self.names[self.focus]
        self.names[self.focus] = f"{old}_renamed" if old == self.focus else self.focus
        return Statement(f"ALTER TABLE {old} RENAME TO {self.names[self.focus]}")

    def _under_another_name(self, depth: int) -> Steps:
        return [self._rename(), *self._steps(depth), self._rename()]

    def _other_writer(self, _: int) -> Steps:
        return [Statement(self.write(SHARED).text, elsewhere=True)]

    def _steps(self, depth: int) -> Steps:
        nested = {self._savepoint: 4, self._cursor: 3, self._under_another_name: 1, self._other_writer: 2}
        steps: Steps = []
        for _ in range(self.random.randint(1, 2 if depth else 6)):
            is_nested = depth < 2 and self.random.random() < 0.22
            steps += self._pick(nested)(depth + 1) if is_nested else [self._statement()]
        return steps

    def _transaction_block(self) -> Transaction:
        isolation = self.random.choice(ISOLATION_LEVELS)
        body: Steps = [self.query()] if self.random.random() < 0.5 else [Statement("SELECT 1")]
        # Another reader moves on after this transaction has its snapshot, and before it has anything to wait for.
        if self.random.random() < 0.15:
            body.append(Statement(self.random.choice([self.refresh, self.pull_joined])().text, elsewhere=True))
        body += self._steps(0)
        rollback = Statement("ROLLBACK")
        end = self._pick({Statement("COMMIT", runs_cursors=True): 6, rollback: 1})
        steps: Steps = [Block(Statement(f"BEGIN ISOLATION LEVEL {isolation}"), body, end, rollback)]
        while self.held_cursors:
            steps.append(Statement(f"FETCH ALL FROM {self.held_cursors.pop()}"))
        return Transaction(steps, isolation)

    def _procedure(self) -> Transaction:
        lines = []
        for _ in range(self.random.randint(2, 6)):
            statement = self._statement(may_fail=False)
            if self.random.random() < 0.15:
                loop = f"FOR found_row IN {self.pull_joined().text} LOOP INSERT INTO results VALUES (found_row::text)"
                lines.append(f"{loop}; COMMIT; END LOOP")
            elif statement == self.refresh():
                # It commits the caller's work, where it can.
                lines += [statement.text, "COMMIT"]
            elif statement.text.startswith("SELECT"):
                lines.append(f"INSERT INTO results SELECT q::text FROM ({statement.text}) q")
            else:
                lines.append(statement.text)
            lines += self._pick({(): 5, ("COMMIT",): 3, ("ROLLBACK",): 1})
        body = "".join(f"    {line};\n" for line in lines)
        create = (
            f"CREATE OR REPLACE PROCEDURE job() LANGUAGE plpgsql AS $$ DECLARE found_row record; BEGIN\n{body}END $$"
        )
        return Transaction([Statement(create), Statement("CALL job()")])

    def transaction(self) -> Transaction:
        """The next one. The caller records a moment before each."""
        self.moments += 1
        if self.random.random() < 0.4:
            self.focus = self.random.choice(ALTERED)
        kinds: dict[Callable[[], Transaction], float] = {
            self._transaction_block: 12,
            self._procedure: 3,
            lambda: Transaction([self._statement()]): 4,
            lambda: Transaction([self._rename()]): 0.5,
        }
        return self._pick(kinds)()
