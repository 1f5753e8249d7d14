"""Throwaway servers on loopback: OpenSearch and Pulsar themselves, and emulators of Kinesis and Pub/Sub."""

import base64
import contextlib
import functools
import hashlib
import hmac
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import boto3  # type: ignore[import-untyped]
import pulsar  # type: ignore[import-untyped]

from harness import wait_until
from harness.installation import unprivileged
from harness.maven import classpath
from harness.system import DEADLINE
from interop.relay.broker import QUICK_JVM, QUIET, lasting_port, write_properties
from interop.relay.certificates import self_signed
from interop.relay.web import ask, call

SEARCH = Path(os.environ["WAL2CDC_CACHE"]) / "opensearch"
NEW_JAVA = SEARCH / "lib/jvm"
# Keeps the clouds' clients from looking for credentials anywhere else.
NO_CLOUD = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "kinesis-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
    "GCE_METADATA_HOST": "127.0.0.1:1",
    "NO_GCE_CHECK": "true",
    "OTEL_SDK_DISABLED": "true",
}


class Message(NamedTuple):
    """What a queue's consumer gets."""

    key: str
    data: bytes | None
    attributes: Mapping[str, str]
    partition: int | None = None


class Service:
    """A server that has its files in `folder`. It starts at once, and has answered when the block begins."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="wal2cdc-service-"))
        self.port = lasting_port()

    def start(self, command: Sequence[object], environment: Mapping[str, object] | None = None, **more: Any) -> None:
        variables = {name: str(value) for name, value in {**os.environ, **NO_CLOUD, **(environment or {})}.items()}
        with (self.folder / "log").open("wb") as log:
            arguments = list(map(str, command))
            self.process = subprocess.Popen(arguments, stdout=log, stderr=log, cwd=self.folder, env=variables, **more)

    def is_ready(self) -> bool:
        raise NotImplementedError

    def __enter__(self) -> Self:
        def answers() -> bool:
            assert self.process.poll() is None, f"the server did not start:\n{(self.folder / 'log').read_text()}"
            try:
                return self.is_ready()
            except OSError:
                return False

        try:
            wait_until(answers, f"{type(self).__name__} to start", 3 * DEADLINE)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait(DEADLINE)
        shutil.rmtree(self.folder)


class OpenSearch(Service):
    def __init__(self) -> None:
        super().__init__()
        home, original = self.folder / "home", SEARCH / "libexec/opensearch"
        # Of the modules only those that the sink needs, for a quick start.
        modules = shutil.ignore_patterns(*{it.name for it in (original / "modules").iterdir()} - self.MODULES)
        shutil.copytree(original, home, ignore=modules)
        (home / "plugins").mkdir(exist_ok=True)
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": self.port,
            "transport.port": lasting_port(),
            "http.max_content_length": "4mb",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
            "cluster.blocks.create_index.auto_release": "true",
        }
        if owner := unprivileged():
            subprocess.run(["chown", "-R", f"{owner['user']}:{owner['group']}", self.folder], check=True)
        java = {"OPENSEARCH_JAVA_HOME": NEW_JAVA, "OPENSEARCH_JAVA_OPTS": f"-Xms512m -Xmx512m {QUICK_JVM[0]}"}
        command = [home / "bin/opensearch", *(f"-E{name}={value}" for name, value in settings.items())]
        self.start(command, java | {"OPENSEARCH_TMPDIR": self.folder}, **owner)
        self.url = f"http://127.0.0.1:{self.port}"

    MODULES = frozenset({"lang-painless", "reindex", "transport-netty4"})

    def is_ready(self) -> bool:
        return call(self.port, "GET", "/_cluster/health?wait_for_status=yellow").status == 200

    def ask(self, method: str, path: str, body: object = None) -> Any:
        return ask(self.port, method, path, body)

    def documents(self, index: str) -> dict[str, Any]:
        """Up to 10,000, by their ids."""
        if call(self.port, "POST", f"/{index}/_refresh").status == 404:
            return {}
        hits = self.ask("GET", f"/{index}/_search?size=10000")["hits"]["hits"]
        return {hit["_id"]: hit["_source"] for hit in hits}


class Kinesis(Service):
    """moto's."""

    REGION = "eu-west-1"

    def __init__(self) -> None:
        super().__init__()
        self.start([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self.port])
        self.url = f"http://127.0.0.1:{self.port}"
        session = boto3.Session(NO_CLOUD["AWS_ACCESS_KEY_ID"], NO_CLOUD["AWS_SECRET_ACCESS_KEY"], None, self.REGION)
        self.client = session.client("kinesis", endpoint_url=self.url)

    def is_ready(self) -> bool:
        return call(self.port, "GET", "/moto-api/").status == 200

    def create(self, stream: str) -> None:
        self.client.create_stream(StreamName=stream, ShardCount=4)

    def read(self, stream: str) -> Iterator[Message]:
        for number, shard in enumerate(self.client.list_shards(StreamName=stream)["Shards"]):
            start = {"StreamName": stream, "ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON"}
            place = self.client.get_shard_iterator(**start)["ShardIterator"]
            while (page := self.client.get_records(ShardIterator=place))["Records"]:
                yield from (Message(it["PartitionKey"], it["Data"], {}, number) for it in page["Records"])
                place = page["NextShardIterator"]


class PubSub(Service):
    """Google's pstest."""

    PROJECT = "shop"

    def __init__(self) -> None:
        super().__init__()
        # Unoptimised, like the Go client, with which it shares the compiled standard library.
        build = ["go", "build", "-buildvcs=false", "-gcflags=all=-N -l", "-o", str(self.folder / "pstest")]
        subprocess.run(build, cwd=Path(__file__).with_name("pstest"), env=os.environ | {"CGO_ENABLED": "0"}, check=True)
        self.control = lasting_port()
        self.start([self.folder / "pstest", f"127.0.0.1:{self.port}", f"127.0.0.1:{self.control}"])

    def is_ready(self) -> bool:
        return self.set_flaky(False) == 0

    def set_flaky(self, is_flaky: bool) -> int:
        """Has every other publish turned away, or not. Gives how many have been."""
        return int(ask(self.control, "PUT", f"/flaky/{str(is_flaky).lower()}"))

    def create(self, topic: str) -> None:
        ask(self.control, "PUT", f"/topics/projects/{self.PROJECT}/topics/{topic}")

    def read(self, topic: str) -> Iterator[Message]:
        for it in ask(self.control, "GET", f"/topics/projects/{self.PROJECT}/topics/{topic}") or []:
            yield Message(it["OrderingKey"], base64.b64decode(it["Data"] or ""), it["Attributes"] or {})


class Pulsar(Service):
    """It drops repeats. A client may sign in with `token`, or come through the port `front` by the listener "front"."""

    def __init__(self, front: int = 1) -> None:
        super().__init__()
        self.admin_port, self.tls_port = lasting_port(), lasting_port()
        self.url, self.certificate = f"pulsar://127.0.0.1:{self.port}", self_signed(self.folder, "pulsar")
        secret = os.urandom(32)
        self.token = _token(secret)
        own = f"own:{self.url},own:pulsar+ssl://127.0.0.1:{self.tls_port}"
        settings = {
            "clusterName": "standalone",
            "bindAddress": "127.0.0.1",
            "advertisedAddress": "127.0.0.1",
            "advertisedListeners": f"{own},front:pulsar://127.0.0.1:{front}",
            "internalListenerName": "own",
            "brokerServicePort": self.port,
            "brokerServicePortTls": self.tls_port,
            "webServicePort": self.admin_port,
            "tlsCertificateFilePath": self.certificate.path,
            "tlsKeyFilePath": self.certificate.key,
            "authenticationEnabled": "true",
            "authenticationProviders": "org.apache.pulsar.broker.authentication.AuthenticationProviderToken",
            "tokenSecretKey": f"data:;base64,{base64.b64encode(secret).decode()}",
            "anonymousUserRole": "anonymous",
            "brokerDeduplicationEnabled": "true",
            "brokerDeleteInactiveTopicsEnabled": "false",
            "defaultRetentionTimeInMinutes": -1,
            "defaultRetentionSizeInMB": -1,
            "loadBalancerEnabled": "false",
            "allowLoopback": "true",
            "listeningInterface": "lo",
            "journalSyncData": "false",
            "diskUsageThreshold": 0.999,
            "diskUsageWarnThreshold": 0.998,
            **{f"managedLedgerDefault{name}": 1 for name in ("EnsembleSize", "WriteQuorum", "AckQuorum")},
        }
        jars = classpath(
            "org.apache.pulsar:pulsar-broker:4.2.4",
            "org.slf4j:slf4j-simple:2.0.17",
            boms=("io.opentelemetry:opentelemetry-bom:1.62.0", "com.fasterxml.jackson:jackson-bom:2.18.9"),
            # It asks a cloud's metadata server.
            without=("io.opentelemetry.contrib:opentelemetry-gcp-resources",),
        )
        packages = ("java.io", "java.nio", "java.util.zip", "sun.net", "sun.nio.ch", "jdk.internal.misc")
        opens = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in packages]
        java = ["java", "-Xmx1g", *QUICK_JVM, QUIET, *opens, "-cp", jars, "org.apache.pulsar.PulsarStandaloneStarter"]
        file = write_properties(self.folder / "standalone.conf", settings)
        self.start([*java, "--config", file, "--no-functions-worker", "--no-stream-storage"])

    def is_ready(self) -> bool:
        return call(self.admin_port, "GET", "/admin/v2/namespaces/public/default/bundles").status == 200

    def create(self, topic: str) -> None:
        ask(self.admin_port, "PUT", f"/admin/v2/persistent/public/default/{topic}/partitions", 4)

    def schema(self, topic: str) -> str:
        return str(ask(self.admin_port, "GET", f"/admin/v2/schemas/public/default/{topic}/schema")["type"])

    def limit_size(self, topic: str, size: int) -> None:
        """Policies take effect in their order, some time after they show. So another is set and awaited after it."""
        for policy in ("maxMessageSize", "maxProducers"):
            path = f"/admin/v2/persistent/public/default/{topic}/{policy}"
            ask(self.admin_port, "POST", path, size)
            wait_until(functools.partial(lambda path: ask(self.admin_port, "GET", path) == size, path), policy)

    def read(self, topic: str) -> Iterator[Message]:
        client = pulsar.Client(self.url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
        with contextlib.closing(client):
            for number, partition in enumerate(client.get_topic_partitions(topic)):
                reader = client.create_reader(partition, pulsar.MessageId.earliest)
                while reader.has_message_available():
                    it = reader.read_next(int(DEADLINE * 1000))
                    yield Message(it.partition_key(), it.data(), it.properties(), number)


def _token(secret: bytes) -> str:
    """A JSON Web Token for the role "relay"."""

    def encode(part: bytes) -> bytes:
        return base64.urlsafe_b64encode(part).rstrip(b"=")

    claims = encode(b'{"alg":"HS256"}') + b"." + encode(b'{"sub":"relay"}')
    return (claims + b"." + encode(hmac.digest(secret, claims, hashlib.sha256))).decode()
