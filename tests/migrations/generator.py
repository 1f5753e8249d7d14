"""Seeded migrations, as ORMs and online tools write them."""

import itertools
import random
from dataclasses import dataclass, field

from harness import Session
from migrations.source import EXCLUDED, IDS, MASKED, Column, columns, value, write

# The rules go by the names that tables and columns are created with.
RULES = {"column.mask.with.3.chars": r"app\.t\d+(_\w+)?\.ssn", "column.exclude.list": r"app\.t\d+(_\w+)?\.password"}
UNCAPTURED = r".*_(shadow|old)"
QUARTER = IDS // 4


@dataclass
class Table:
    name: str
    kind: str
    """plain, partitioned or inherited."""
    parts: dict[int, str] = field(default_factory=dict)
    published: bool = True
    narrowed: bool = False
    """Whether the publication has a row filter or a column list for it."""


class Migrator:
    """`scope` is what decides which tables are captured: all, filters or publication."""

    def __init__(self, session: Session, dice: random.Random, scope: str, major: int) -> None:
        self.session, self.dice, self.scope, self.major = session, dice, scope, major
        self.numbers = itertools.count(1)
        self.schema, self.enum = "app", "public.mood"
        self.tables: list[Table] = []
        self.log: list[str] = []
        session.sql("""
            SET search_path = ''; CREATE SCHEMA app;
            CREATE TYPE public.mood AS ENUM ('sad', 'glad'); CREATE TYPE public.address AS (zip int);
            CREATE PUBLICATION pub WITH (publish_via_partition_root)""")

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self.numbers)}"

    def sql(self, statement: str) -> None:
        self.log.append(statement)
        self.session.sql(statement)

    def name(self, table: Table) -> str:
        return f"{self.schema}.{table.name}"

    def run(self, table: Table | None, *steps: str, atomic: bool = False) -> None:
        """In one transaction or one for each step. Writes to `table` come in between."""
        atomic = atomic or self.dice.random() < 0.5
        if atomic:
            self.sql("BEGIN")
        for step in steps:
            self.sql(step)
            if table and self.dice.random() < 0.4:
                self.write(table)
        if atomic:
            self.sql("COMMIT")

    def any_write(self, table: Table) -> str:
        statement = write(self.session, self.name(table), self.dice)
        # Another writer may have moved a row to another partition.
        refusals = "integrity_constraint_violation OR serialization_failure"
        return f"DO $$ BEGIN {statement}; EXCEPTION WHEN {refusals} THEN END $$"

    def write(self, table: Table) -> None:
        self.sql(self.any_write(table))

    def plain_columns(self, table: Table) -> list[Column]:
        found = columns(self.session, self.name(table))
        return [c for c in found if c.name not in ("id", "tenant") and not c.is_hidden and not c.generated]

    def column(self, table: Table, *types: str) -> Column:
        """One of these types, which is added if the table has none."""
        fitting = [c for c in self.plain_columns(table) if not types or c.type.startswith(types)]
        if fitting:
            return self.dice.choice(fitting)
        kind = {"character": "varchar(8)", "numeric": "numeric(8, 2)"}.get(types[0], types[0]) if types else "text"
        self.sql(f"ALTER TABLE {self.name(table)} ADD {self.fresh('c')} {kind}")
        return self.column(table, *types)

    def step(self) -> None:
        table = self.dice.choice(self.tables)
        if table.narrowed:
            self.publish(table, "")
        migrations = ANY_TABLE + BY_KIND[table.kind] + BY_SCOPE[self.scope]
        self.dice.choice(migrations)(self, table)

    def create_table(self, kind: str) -> None:
        table = Table(self.fresh("t"), kind)
        name = self.name(table)
        hidden = f", ssn text DEFAULT '{MASKED}', password text DEFAULT '{EXCLUDED}'" if self.schema == "app" else ""
        self.run(
            table,
            f"""CREATE TABLE {name} (id int PRIMARY KEY, tenant int NOT NULL, title varchar(8),
                                     mood {self.enum} {hidden})
                {"PARTITION BY RANGE (id)" if kind == "partitioned" else ""}""",
            f"ALTER PUBLICATION pub ADD TABLE {name}",
        )
        self.tables.append(table)
        for _ in range(0 if kind == "plain" else 3):
            self.add_part(table)
        for _ in range(4):
            self.write(table)

    # Columns

    def add_column(self, table: Table) -> None:
        definition = self.dice.choice([
            "text", "int DEFAULT 7 NOT NULL", "varchar(8) DEFAULT 'basic'", "numeric(8, 2) DEFAULT 1.5",
            "int DEFAULT (random() * 100)", "public.address",
            f"{self.enum} DEFAULT '{self.session.value(f'SELECT enum_first(NULL::{self.enum})::text')}'",
        ])  # fmt: skip
        name, column = self.name(table), self.fresh("c")
        # Django keeps no default in the database.
        steps = [f"ALTER TABLE {name} ADD {column} {definition}", f"ALTER TABLE {name} ALTER {column} DROP DEFAULT"]
        self.run(table, *steps[: self.dice.randint(1, 2)])

    def drop_column(self, table: Table) -> None:
        self.run(table, f"ALTER TABLE {self.name(table)} DROP {self.column(table).name} CASCADE")

    def rename_column(self, table: Table) -> None:
        self.run(table, f"ALTER TABLE {self.name(table)} RENAME {self.column(table).name} TO {self.fresh('c')}")

    def rename_hidden_column(self, table: Table) -> None:
        for column in columns(self.session, self.name(table)):
            if column.is_hidden and self.dice.random() < 0.6:
                self.run(table, f"ALTER TABLE {self.name(table)} RENAME {column.name} TO {self.fresh('c')}")

    def roll_hidden_column(self, table: Table) -> None:
        """As pgroll does: a copy is filled, and then takes the column's place."""
        name = self.name(table)
        for column in columns(self.session, name):
            if column.is_hidden and self.dice.random() < 0.6:
                copy = f"_pgroll_new_{column.name}"
                self.run(
                    table,
                    f"ALTER TABLE {name} ADD {copy} text DEFAULT {column.default}",
                    f"UPDATE {name} SET {copy} = {column.name}",
                    f"ALTER TABLE {name} DROP {column.name}",
                    f"ALTER TABLE {name} RENAME {copy} TO {column.name}",
                )

    def replace_column(self, table: Table) -> None:
        name, column = self.name(table), self.column(table)
        self.run(table, f"ALTER TABLE {name} DROP {column.name}", f"ALTER TABLE {name} ADD {column.name} {column.type}")

    def exchange_names(self, table: Table) -> None:
        name, one, other, spare = self.name(table), self.column(table).name, self.column(table).name, self.fresh("c")
        if one != other:
            renames = [(one, spare), (other, one), (spare, other)]
            self.run(table, *(f"ALTER TABLE {name} RENAME {old} TO {new}" for old, new in renames))

    def fail_halfway(self, table: Table) -> None:
        """A step is rolled back to its savepoint, and the migration goes on."""
        name, column = self.name(table), self.column(table).name
        self.run(
            table,
            "SAVEPOINT step",
            f"ALTER TABLE {name} DROP {column}, ADD {self.fresh('c')} int DEFAULT 1",
            "ROLLBACK TO step",
            f"ALTER TABLE {name} RENAME {column} TO {self.fresh('c')}",
            atomic=True,
        )

    def widen(self, table: Table) -> None:
        column = self.column(table, self.dice.choice(["character", "numeric"]))
        size = 10 + next(self.numbers)
        wider = [f"varchar({size})", "text"] if column.type[0] == "c" else [f"numeric({size}, 2)", "numeric"]
        self.run(table, f"ALTER TABLE {self.name(table)} ALTER {column.name} TYPE {self.dice.choice(wider)}")

    def convert(self, table: Table) -> None:
        name, column = self.name(table), self.column(table).name
        self.run(
            table,
            f"ALTER TABLE {name} ALTER {column} DROP DEFAULT",
            f"ALTER TABLE {name} ALTER {column} TYPE text USING left(md5({column}::text), 6)",
        )

    def expand_and_contract(self, table: Table) -> None:
        name, old, new = self.name(table), self.column(table).name, self.fresh("c")
        self.run(
            table,
            f"ALTER TABLE {name} ADD {new} text",
            f"UPDATE {name} SET {new} = left({old}::text, 6)",
            f"ALTER TABLE {name} DROP {old}",
            f"ALTER TABLE {name} RENAME {new} TO {old}",
        )

    # Types

    def add_label(self, _: Table) -> None:
        self.sql(f"ALTER TYPE {self.enum} ADD VALUE '{self.fresh('l')}'")

    def rename_label(self, table: Table) -> None:
        label = self.dice.choice(self.session.column(f"SELECT unnest(enum_range(NULL::{self.enum}))::text"))
        self.run(table, f"ALTER TYPE {self.enum} RENAME VALUE '{label}' TO '{self.fresh('l')}'")

    def replace_enum(self, table: Table) -> None:
        """Alembic's way to take labels out."""
        name, column, new = self.name(table), self.column(table, self.enum).name, self.fresh("public.mood")
        self.run(
            table,
            f"CREATE TYPE {new} AS ENUM ('on', 'off')",
            f"ALTER TABLE {name} ALTER {column} DROP DEFAULT",
            f"ALTER TABLE {name} ALTER {column} TYPE {new} USING (enum_range(NULL::{new}))[1 + mod(id, 2)]",
        )

    def extend_composite(self, table: Table) -> None:
        self.column(table, "public.address")
        self.run(table, f"ALTER TYPE public.address ADD ATTRIBUTE {self.fresh('f')} int")

    # Keys

    def key_name(self, table: Table) -> str:
        query = "SELECT conname FROM pg_constraint WHERE conrelid = %s::regclass AND contype = 'p'"
        return str(self.session.value(query, self.name(table)))

    def add_tenant_to_key(self, table: Table) -> None:
        key = self.dice.choice(["tenant, id", "id, tenant"])
        self.run(
            table, f"ALTER TABLE {self.name(table)} DROP CONSTRAINT {self.key_name(table)}, ADD PRIMARY KEY ({key})"
        )

    def replace_key(self, table: Table) -> None:
        """From int to bigint as large tables do it, though with other values."""
        name = self.name(table)
        self.run(table, f"ALTER TABLE {name} ADD id_new bigint")
        self.run(
            None,
            f"LOCK {name}",
            f"UPDATE {name} SET id_new = {IDS} - id",
            f"ALTER TABLE {name} DROP id",
            f"ALTER TABLE {name} RENAME id_new TO id",
            f"ALTER TABLE {name} ADD PRIMARY KEY (id, tenant)",
            atomic=True,
        )

    # Tables

    def rename_table(self, table: Table) -> None:
        name, table.name = self.name(table), self.fresh("renamed")
        self.run(table, f"ALTER TABLE {name} RENAME TO {table.name}")

    def rename_schema(self, table: Table) -> None:
        old, self.schema = self.schema, self.fresh("app") if self.schema == "app" else "app"
        self.run(table, f"ALTER SCHEMA {old} RENAME TO {self.schema}")

    def recreate(self, table: Table) -> None:
        self.tables.remove(table)
        self.create_table(table.kind)
        self.sql(f"DROP TABLE {self.name(table)} CASCADE")

    def maintain(self, table: Table) -> None:
        self.sql(self.dice.choice(["VACUUM FULL {}", "TRUNCATE {}", "ANALYZE {}"]).format(self.name(table)))

    def load_unlogged(self, table: Table) -> None:
        name = self.name(table)
        # A published table cannot be unlogged.
        leave, join = (f"ALTER PUBLICATION pub {verb} TABLE {name}" for verb in ("DROP", "ADD"))
        steps = [f"ALTER TABLE {name} SET UNLOGGED", self.any_write(table), f"ALTER TABLE {name} SET LOGGED"]
        self.run(table, *([leave, *steps, join] if table.published else steps))

    def swap(self, table: Table) -> None:
        """Until the swap only its own names can hide a captured copy's columns."""
        name = self.name(table)
        hidden = {column.name for column in columns(self.session, name) if column.is_hidden}
        if self.scope == "all" and hidden and not (name.startswith("app.t") and hidden == {"ssn", "password"}):
            return
        self.run(
            table,
            f"CREATE TABLE {name}_shadow (LIKE {name} INCLUDING ALL)",
            f"ALTER TABLE {name}_shadow ADD {self.fresh('c')} int DEFAULT 1",
            f"INSERT INTO {name}_shadow SELECT * FROM {name} WHERE mod(id, 5) > 0 ON CONFLICT DO NOTHING",
        )
        self.run(
            None,
            f"ALTER TABLE {name} RENAME TO {table.name}_old",
            f"ALTER TABLE {name}_shadow RENAME TO {table.name}",
            f"ALTER PUBLICATION pub ADD TABLE {name}",
            f"DROP TABLE {name}_old",
        )
        table.published = True

    def set_aside(self, table: Table) -> None:
        name = self.name(table)
        self.run(
            None,
            f"ALTER TABLE {name} RENAME TO {table.name}_old",
            f"DELETE FROM {name}_old WHERE mod(id, 3) = 0",
            f"ALTER TABLE {name}_old RENAME TO {table.name}",
        )

    # Partitions and children

    def add_part(self, table: Table) -> None:
        free = [quarter for quarter in range(4) if quarter not in table.parts]
        if not free:
            return self.remove_part(table)
        quarter, name = self.dice.choice(free), self.name(table)
        table.parts[quarter] = self.fresh("part")
        part, low = f"{self.schema}.{table.parts[quarter]}", quarter * QUARTER
        # Writers add rows to the root, so children keep to other ids.
        values = {"id": f"{low + IDS * (table.kind == 'inherited') + 1} + 9 * g", "tenant": "1"}
        values |= {column.name: value(column, self.dice) for column in self.plain_columns(table)}
        rows = f"""INSERT INTO {part} ({", ".join(values)})
                   SELECT {", ".join(values.values())} FROM generate_series(0, 5) g ON CONFLICT DO NOTHING"""
        bound = f"FOR VALUES FROM ({low}) TO ({low + QUARTER})"
        if table.kind == "inherited":
            publish = [f"ALTER PUBLICATION pub ADD TABLE {part}"] if table.published else []
            create = f"CREATE TABLE {part} (PRIMARY KEY (id), {self.fresh('own')} int) INHERITS ({name})"
            return self.run(None, create, *publish, rows, atomic=True)
        if self.dice.random() < 0.5:
            return self.run(table, f"CREATE TABLE {part} PARTITION OF {name} {bound}", rows)
        # As pg_partman does. Until it is attached no rule of the root covers it, so it has no secrets until then.
        hidden = [column for column in columns(self.session, name) if column.is_hidden]
        return self.run(
            None,
            f"CREATE TABLE {part} (LIKE {name} INCLUDING ALL)",
            *(f"ALTER TABLE {part} ALTER {column.name} DROP DEFAULT" for column in hidden),
            rows,
            f"ALTER TABLE {name} ATTACH PARTITION {part} {bound}",
            atomic=True,
        )

    def remove_part(self, table: Table) -> None:
        if len(table.parts) < 2:
            return self.add_part(table)
        name, part = self.name(table), f"{self.schema}.{table.parts.pop(self.dice.choice(sorted(table.parts)))}"
        detach = f"{name} DETACH PARTITION {part}" if table.kind == "partitioned" else f"{part} NO INHERIT {name}"
        steps = [f"ALTER TABLE {detach}", f"DROP TABLE {part}"]
        if self.dice.random() < 0.4:
            # For a while it is a table of its own, and has the hidden columns.
            self.sql(f"{steps[0]} {'CONCURRENTLY' if table.kind == 'partitioned' else ''}")
            return self.run(
                None, f"ALTER TABLE {part} ADD {self.fresh('c')} int", f"UPDATE {part} SET id = id", steps[1]
            )
        return self.run(table, *steps[self.dice.randrange(2) :], atomic=True)

    # Publications

    def publish(self, table: Table, clauses: str) -> None:
        name = self.name(table)
        leave = [f"ALTER PUBLICATION pub DROP TABLE {name}"] if table.published else []
        # Without the lock an open writer's rows could come after the event, under the former row filter.
        self.run(table, f"LOCK {name}", *leave, f"ALTER PUBLICATION pub ADD TABLE {name} {clauses}", atomic=True)
        table.published, table.narrowed = True, bool(clauses)

    def toggle(self, table: Table) -> None:
        self.run(table, f"ALTER PUBLICATION pub {'DROP' if table.published else 'ADD'} TABLE {self.name(table)}")
        table.published = not table.published

    def narrow(self, table: Table) -> None:
        if self.major >= 15 and table.kind != "inherited":
            clauses = [f"WHERE (id > {self.dice.randrange(IDS)})", f"(id, tenant, {self.column(table).name})"]
            self.publish(table, self.dice.choice(clauses))


M = Migrator
ANY_TABLE = [
    *(M.add_column, M.add_column, M.drop_column, M.rename_column, M.rename_hidden_column, M.replace_column),
    *(M.widen, M.convert, M.expand_and_contract, M.add_label, M.rename_label, M.replace_enum, M.extend_composite),
    *(M.rename_table, M.rename_schema, M.recreate, M.maintain, M.roll_hidden_column, M.exchange_names, M.fail_halfway),
]
BY_KIND = {
    "plain": [M.add_tenant_to_key, M.replace_key, M.load_unlogged, M.swap, M.swap],
    "partitioned": [M.add_tenant_to_key, M.add_part, M.add_part, M.remove_part, M.remove_part],
    "inherited": [M.add_part, M.add_part, M.remove_part, M.remove_part],
}
BY_SCOPE = {"all": [], "filters": [M.set_aside, M.set_aside], "publication": [M.toggle, M.toggle, M.narrow, M.narrow]}
