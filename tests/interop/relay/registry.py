"""A throwaway schema registry: Apicurio on loopback, through its copy of Confluent's API."""

import json
import subprocess
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any, Self

from harness import wait_until
from harness.maven import distribution
from harness.system import DEADLINE
from interop.relay.broker import QUICK_JVM, lasting_port

APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
API = "/apis/ccompat/v6"
AVRO_CONVERTER = "io.confluent.connect.avro.AvroConverter"

# Confluent's jars are not on Maven Central, but this has them. It is 700 MB, so only recordings and benchmarks use it.
DEBEZIUM_SERVER = "io.debezium:debezium-server-dist:3.6.3.Final:tar.gz"
CONVERTER_JARS = ["kafka-*avro*", "kafka-schema-*", "common-utils-*", "avro-1*", "swagger-annotations-*", "guava-*"]

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def converter_jars() -> list[Path]:
    """Confluent's AvroConverter, with what it needs beside Kafka Connect's own jars."""
    folder = distribution(DEBEZIUM_SERVER) / "debezium-server/connectors/debezium-connector-dse"
    return [jar for pattern in CONVERTER_JARS for jar in folder.glob(f"{pattern}.jar")]


def avro_settings(url: str, both: dict[str, object] | None = None) -> dict[str, object]:
    """Chooses Avro for keys and values, with `both` as further settings of each converter."""
    settings: dict[str, object] = {}
    for converter in ("key.converter", "value.converter"):
        own = {"schema.registry.url": url} | (both or {})
        settings |= {converter: AVRO_CONVERTER} | {f"{converter}.{name}": value for name, value in own.items()}
    return settings


class Registry:
    """It keeps its schemas in memory."""

    def __init__(self) -> None:
        self.port = lasting_port()
        self.url = f"http://127.0.0.1:{self.port}{API}"
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        settings = {"quarkus.http.host": "127.0.0.1", "quarkus.http.port": self.port, "quarkus.log.level": "WARN"}
        jar = next(distribution(APICURIO).glob("*-runner.jar"))
        command = ["java", "-Xmx512m", *QUICK_JVM, *(f"-D{name}={value}" for name, value in settings.items())]
        self.process = subprocess.Popen([*command, "-jar", jar], stdout=self.log, stderr=self.log)

    def __enter__(self) -> Self:
        try:
            wait_until(self._answers, "the registry to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait(DEADLINE)
        self.log.close()

    def _answers(self) -> bool:
        if self.process.poll() is not None:
            self.log.seek(0)
            raise RuntimeError(f"the registry did not start:\n{self.log.read().decode()}")
        try:
            return self.subjects() == []
        except OSError:
            return False

    def call(self, method: str, *path: object, body: object = None) -> Any:
        url = "/".join([self.url, *(urllib.parse.quote(str(part), safe="") for part in path)])
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
        with _direct.open(request, timeout=DEADLINE) as response:
            return json.load(response)

    def subjects(self, start: str = "") -> list[str]:
        return sorted(subject for subject in self.call("GET", "subjects") if subject.startswith(start))

    def versions(self, subject: str) -> list[str]:
        """The texts of a subject's schemas, from the first."""
        numbers = sorted(self.call("GET", "subjects", subject, "versions"))
        return [self.call("GET", "subjects", subject, "versions", number)["schema"] for number in numbers]

    def register(self, subject: str, schema: str) -> int:
        return int(self.call("POST", "subjects", subject, "versions", body={"schema": schema})["id"])

    def read(self, message: bytes) -> tuple[str, bytes]:
        """Splits a key or value in Confluent's wire format into its schema's text and its Avro."""
        assert message[0] == 0
        return self.call("GET", "schemas", "ids", int.from_bytes(message[1:5]))["schema"], message[5:]
