"""The rate at which Debezium's JSON for `orders` reaches a client: from wal2cdc, and from embedded Debezium."""

import argparse
import statistics
import subprocess
from pathlib import Path

from bench.decoding import BATCHED, SETTINGS, Contender, Wal
from harness import Cluster, Installation
from harness.maven import classpath

JARS = ("io.debezium:debezium-embedded:3.6.3.Final", "io.debezium:debezium-connector-postgres:3.6.3.Final")
OURS = Contender("wal2cdc", {"defaults": "debezium", **BATCHED})


def debezium(wal: Wal) -> tuple[float, float]:
    """Events a second, and the JVM's CPU in microseconds an event."""
    with wal.slot_copy("pgoutput") as slot:
        settings = {
            "name": "bench",
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
            "plugin.name": "pgoutput",
            "publication.name": "everything",
            "slot.name": slot,
            "snapshot.mode": "no_data",
            "topic.prefix": "bench",
            "tombstones.on.delete": "false",
            "converter.schemas.enable": "false",
            # The default of half a second would leave it asleep for much of the run.
            "poll.interval.ms": 5,
            "database.hostname": "127.0.0.1",
            "database.port": wal.db.cluster.port,
            "database.user": "postgres",
            "database.dbname": wal.db.name,
        }
        command = ["java", "-cp", classpath(*JARS), str(Path(__file__).with_name("Drain.java")), str(wal.changes)]
        command += [f"{name}={value}" for name, value in settings.items()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    if done.returncode:
        raise RuntimeError(f"Debezium failed:\n{done.stderr}")
    events, seconds, cpu = map(float, done.stdout.split()[-3:])
    return events / seconds, cpu / events * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the 300,000 changes")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with (
        Installation() as installation,
        Cluster(installation, SETTINGS) as cluster,
        cluster.create_database(extension=False) as db,
    ):
        wal = Wal(db, "orders", arguments.scale, {"wal2cdc", "pgoutput"})
        rounds = [(wal.changes / wal.over_tcp(OURS).seconds, *debezium(wal)) for _ in range(arguments.rounds)]
    ours, theirs, cpu = map(statistics.median, zip(*rounds, strict=True))
    print(f"\norders to a client, {wal.changes} events, median of {arguments.rounds}")
    print(f"wal2cdc, batched, to pg_recvlogical: {ours:.0f} events/s")
    print(f"embedded Debezium: {theirs:.0f} events/s, {cpu:.1f} us of JVM CPU each")
    print(f"ratio: {statistics.median(ours / theirs for ours, theirs, _ in rounds):.1f} (goal: 8)")


if __name__ == "__main__":
    main()
