"""A real Kafka Connect worker, standalone, with one connector."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.maven import KAFKA_VERSION, classpath
from interop.relay.broker import LOGGER, QUICK_JVM, QUIET, Broker, lasting_port, write_properties

RUNTIME = f"org.apache.kafka:connect-runtime:{KAFKA_VERSION}"
JDBC_SINK = (RUNTIME, "io.debezium:debezium-connector-jdbc:3.5.0.Final", "org.postgresql:postgresql:42.7.13", LOGGER)
POSTGRES_SOURCE = (RUNTIME, "io.debezium:debezium-connector-postgres:3.6.3.Final", LOGGER)


@contextmanager
def worker(
    broker: Broker,
    jars: tuple[str, ...],
    folder: Path,
    connector: Mapping[str, object],
    jvm: list[str] = QUICK_JVM,
    flush_ms: int = 60_000,
    more_jars: Sequence[Path] = (),
) -> Iterator[subprocess.Popen[bytes]]:
    """Its log is `folder`/connect.log. It stores and confirms a source's position every `flush_ms`."""
    settings = {
        "bootstrap.servers": broker.address,
        "listeners": f"http://127.0.0.1:{lasting_port()}",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "offset.storage.file.filename": folder / "connect.offsets",
        "offset.flush.interval.ms": flush_ms,
        # Confluent's converter does not declare itself as a service.
        "plugin.discovery": "hybrid_warn" if more_jars else "service_load",
        "connector.client.config.override.policy": "All",
    }
    files = [write_properties(folder / "worker.properties", settings)]
    files.append(write_properties(folder / "connector.properties", connector))
    path = ":".join([classpath(*jars), *map(str, more_jars)])
    command = ["java", *jvm, QUIET, "-cp", path, "org.apache.kafka.connect.cli.ConnectStandalone", *files]
    with (folder / "connect.log").open("ab") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.kill()


def stop(process: subprocess.Popen[bytes]) -> None:
    """Stops a worker as a service manager does. Its shutdown hooks can race, and then it never ends by itself."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(15)
    process.kill()
