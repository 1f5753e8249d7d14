"""Seeded random transactions and DDL on a few small tables, so that writers collide often."""

import random
import string
from collections.abc import Iterable

from faults.validators import Tables
from harness import Session

KEYS = {"accounts": ["id"], "documents": ["id"], "ledger": ["region", "id"]}
OPTIONS = {"table.include.list": "public.(accounts|documents|ledger)", "json.handling.mode": "embed"}
IDS = 300

SCHEMA = f"""
CREATE TYPE mood AS ENUM ('low', 'high');
CREATE TABLE accounts (id int PRIMARY KEY, n int, body text, amount numeric, tags text[], facts jsonb, mood mood);
CREATE TABLE documents (id int PRIMARY KEY, n int, body text);
CREATE TABLE ledger (region int, id int, n int, body text, PRIMARY KEY (region, id)) PARTITION BY LIST (region);
CREATE TABLE ledger_0 PARTITION OF ledger FOR VALUES IN (0);
CREATE TABLE ledger_1 (body text, gone int, n int, id int NOT NULL, region int NOT NULL);
ALTER TABLE ledger_1 DROP gone;
ALTER TABLE ledger ATTACH PARTITION ledger_1 FOR VALUES IN (1);
CREATE TABLE ignored (n int);
ALTER TABLE accounts REPLICA IDENTITY FULL;
ALTER TABLE ledger_0 REPLICA IDENTITY FULL;
ALTER TABLE ledger_1 REPLICA IDENTITY FULL;
ALTER TABLE documents ALTER body SET STORAGE external;

INSERT INTO accounts (id, n, body) SELECT g, g, md5(g::text) FROM generate_series(1, {IDS + 50}, 2) g;
INSERT INTO documents SELECT g, g, repeat(md5(g::text), g % 7 * 30) FROM generate_series(1, {IDS + 50}, 2) g;
INSERT INTO ledger SELECT g / 2 % 2, g, g, md5(g::text) FROM generate_series(1, {IDS + 50}, 2) g;
"""

# Only the migration writes to these.
MIGRATED, SWITCHED = "prices", "stock"
MIGRATED_KEYS = {MIGRATED: ["id"], SWITCHED: ["id"]}
MIGRATED_IDS = 60
MIGRATED_SCHEMA = ";".join(
    f"""CREATE TABLE {table} (id int PRIMARY KEY, n int, body text);
    INSERT INTO {table} SELECT g, 0, md5(g::text) FROM generate_series(1, {MIGRATED_IDS}) g"""
    for table in MIGRATED_KEYS
)


def dump(session: Session, tables: Iterable[str] = tuple(KEYS)) -> Tables:
    """PostgreSQL's own JSON is the oracle."""
    return {table: session.column(f"SELECT to_jsonb(t) FROM {table} t") for table in tables}


class Workload:
    """Gives SQL. A statement may fail on a duplicate key or a deadlock, which is one more way to roll back."""

    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)

    def _number(self) -> int:
        return self.random.randrange(10**9)

    def _body(self) -> str:
        """Null, short, compressed in line, or stored out of line."""
        word = "".join(self.random.choices(string.ascii_letters + ' "\\\n\tжé😀', k=12))
        incompressible = f"(SELECT string_agg(md5(g || '{word}'), '') FROM generate_series(1, 120) g)"
        return self.random.choices(["NULL", f"'{word}'", f"repeat('{word}', 250)", incompressible], [1, 12, 1, 1])[0]

    def _insert(self, table: str, first: int, last: int) -> str:
        values = {"id": "g", "n": self._number(), "body": self._body()}
        if table == "ledger":
            values["region"] = "g % 2"
        if table == "accounts":
            values |= {
                "amount": f"{self._number()} / 7.0",
                "tags": "ARRAY[g::text, NULL, 'a,b']",
                "facts": f"jsonb_build_object('g', g, 'list', ARRAY[{self._number()} / 3.0])",
                "mood": "(enum_range(NULL::mood))[1 + g % 2]",
            }
        return (
            f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(map(str, values.values()))} "
            f"FROM generate_series({first}, {last}) g ON CONFLICT ({', '.join(KEYS[table])}) "
            + self.random.choice(["DO NOTHING", "DO UPDATE SET n = excluded.n"])
        )

    def change(self) -> str:
        table = self.random.choice(list(KEYS))
        first = self.random.randrange(IDS)
        last = min(first + self.random.choices([0, 3, 120], [20, 10, 1])[0], IDS)
        rows = f"WHERE id BETWEEN {first} AND {last}"
        weights = {
            self._insert(table, first, last): 10,
            f"UPDATE {table} SET n = {self._number()} {rows}": 8,
            f"UPDATE {table} SET body = {self._body()} {rows}": 4,
            f"UPDATE {table} SET id = {self.random.randrange(IDS)} WHERE id = {first}": 2,
            f"UPDATE ledger SET region = 1 - region {rows}": 1,
            f"DELETE FROM {table} {rows}": 6,
            f"INSERT INTO ignored SELECT generate_series({first}, {last})": 2,
        }
        return self.random.choices(list(weights), list(weights.values()))[0]

    def ddl(self) -> str:
        """Only DDL that leaves the values of existing rows alone: no event can tell of the other kind."""
        table = self.random.choice(list(KEYS))
        name = f"extra_{self._number()}"
        drop_extras = f"""
            LOCK {table};
            DO $$ DECLARE extra name; BEGIN
                FOR extra IN SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass
                    AND attname ^@ 'extra'
                LOOP EXECUTE format('ALTER TABLE {table} DROP %I', extra); END LOOP;
            END $$"""
        weights = {
            f"{drop_extras}; ALTER TABLE {table} ADD {name} int; ALTER TABLE {table} ALTER {name} SET DEFAULT 7": 2,
            f"ALTER TABLE {table} ALTER n TYPE {self.random.choice(['int', 'bigint', 'numeric'])}": 3,
            f"ALTER TABLE {table} RENAME TO {name}; {self._unseen(name)}; ALTER TABLE {name} RENAME TO {table}": 2,
            f"CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1); DROP TABLE {name}": 4,
            f"CLUSTER documents USING documents_pkey; ANALYZE {table}": 2,
            f"TRUNCATE ignored, {self.random.choice(['accounts', 'ledger'])}": 1,
        }
        return self.random.choices(list(weights), list(weights.values()))[0]

    @staticmethod
    def _unseen(table: str) -> str:
        """Under another name the table is not captured, so this must leave it as it was."""
        return f"UPDATE {table} SET n = n WHERE id < 5"

    def transaction(self) -> list[str]:
        """The statements between BEGIN and the end, which is the caller's to choose."""
        statements, depth = [], 0
        for _ in range(self.random.randint(1, 8)):
            roll = self.random.random()
            if roll < 0.15:
                statements.append("SAVEPOINT s")
                depth += 1
            elif roll < 0.3 and depth:
                statements.append(self.random.choice(["ROLLBACK TO s; RELEASE s", "RELEASE s"]))
                depth -= 1
            statements.append(self.ddl() if self.random.random() < 0.01 else self.change())
        return statements
