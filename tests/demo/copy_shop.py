"""`make demo-copy`: a reporting copy on a throwaway cluster, through a load, a migration, damage and its repair."""

import tempfile
import textwrap
from pathlib import Path

from harness import Cluster, Database, Installation
from interop.relay.copies import CopyRelay

SCHEMA = """\
CREATE TYPE status AS ENUM ('processing', 'shipped');
CREATE TABLE orders (id int PRIMARY KEY, status status, total numeric(10,2));
INSERT INTO orders SELECT g, 'processing', g FROM generate_series(1, 100000) g;"""
MIGRATION = [
    "ALTER TYPE status ADD VALUE 'returned';",
    "ALTER TABLE orders ADD currency text NOT NULL DEFAULT 'EUR';",
    "ALTER TABLE orders RENAME total TO amount;",
    "UPDATE orders SET status = 'returned' WHERE id = 2;",
]
DAMAGE = """\
UPDATE orders SET amount = 0 WHERE id = 7;
DELETE FROM orders WHERE id = 4100;
INSERT INTO orders VALUES (-1, 'shipped', 1);"""
REPORT = "SELECT * FROM orders ORDER BY id LIMIT 3;"


def run_sql(db: Database, statements: str) -> None:
    print(textwrap.indent(statements, f"{db.name}=# "))
    print(db.run("psql", "--no-psqlrc", "--quiet", "--command", statements).stdout, end="")


def run_command(relay: CopyRelay, *arguments: str) -> None:
    done = relay.command("verify", *arguments)
    print("$ wal2cdc-relay verify copy.json", *arguments)
    print((done.stdout + done.stderr).replace(str(relay.folder / "relay.json"), "copy.json"), end="")
    print(f"(exit status {done.returncode})")


def main() -> None:
    with (
        Installation() as installation,
        Cluster(installation) as cluster,
        cluster.create_database("shop") as shop,
        cluster.create_database("reports", extension=False) as reports,
        tempfile.TemporaryDirectory() as folder,
        CopyRelay(shop, reports, Path(folder), {}) as relay,
    ):
        print("\n1. The first load\n")
        run_sql(shop, SCHEMA)
        print("$ wal2cdc-relay run copy.json &")
        relay.loaded().catch_up()
        run_sql(reports, REPORT)

        print("2. A migration\n")
        for statement in MIGRATION:
            run_sql(shop, statement)
        relay.catch_up()
        run_sql(reports, REPORT)

        print("3. Damage\n")
        run_sql(reports, DAMAGE)
        run_command(relay)

        print("\n4. Its repair\n")
        run_command(relay, "--repair")
        relay.stop()


if __name__ == "__main__":
    main()
