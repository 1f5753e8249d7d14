"""The real Debezium Server, for recordings and benchmarks."""

import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from harness import Database
from harness.maven import distribution
from interop.relay.broker import lasting_port, write_properties
from interop.relay.registry import DEBEZIUM_SERVER
from interop.relay.sinks.services import NEW_JAVA, NO_CLOUD, PubSub


def properties(db: Database, name: str, sink: Mapping[str, object]) -> dict[str, object]:
    """An `application.properties` without schemas and context headers. `name` is the slot's and the topics' prefix."""
    source = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "database.hostname": "127.0.0.1",
        "database.port": db.cluster.port,
        "database.user": "postgres",
        "database.dbname": db.name,
        "slot.name": name,
        "topic.prefix": name,
        "extended.headers.enabled": "false",
        "offset.storage.file.filename": "offsets",
    }
    return {
        **{f"debezium.source.{key}": value for key, value in source.items()},
        **{f"debezium.sink.{key}": value for key, value in sink.items()},
        "debezium.format.value": "json",
        **{f"debezium.format.{part}.schemas.enable": "false" for part in ("key", "value", "header")},
    }


@contextmanager
def running(folder: Path, settings: Mapping[str, object]) -> Iterator[subprocess.Popen[bytes]]:
    """Its log is `folder`/server.log. It never sees its own example configuration, which points at a cloud."""
    home = distribution(DEBEZIUM_SERVER) / "debezium-server"
    (folder / "config").mkdir(parents=True)
    own = {"quarkus.http.host": "127.0.0.1", "quarkus.http.port": lasting_port(), "quarkus.log.console.json": "false"}
    write_properties(folder / "config/application.properties", {**settings, **own})
    jars = [next(home.glob("*-runner.jar")), home / "lib/*"]
    command = [
        str(NEW_JAVA / "bin/java"),
        "-Xmx2g",
        "--add-opens=java.base/java.lang=ALL-UNNAMED",
        "-Daws.cborEnabled=false",
        "-cp",
        ":".join(map(str, jars)),
    ]
    # Without a project there, Google's client asks a metadata server for one, even if the settings give it.
    variables = NO_CLOUD | {"GOOGLE_CLOUD_PROJECT": PubSub.PROJECT}
    with (
        (folder / "server.log").open("wb") as log,
        subprocess.Popen(
            [*command, "io.debezium.server.Main"], stdout=log, stderr=log, cwd=folder, env=variables
        ) as it,
    ):
        try:
            yield it
        finally:
            it.kill()
