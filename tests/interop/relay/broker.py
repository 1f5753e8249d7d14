"""A throwaway Apache Kafka broker: one KRaft node on loopback."""

import base64
import itertools
import random
import shutil
import socket
import subprocess
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition  # type: ignore[import-untyped]
from kafka.admin import ConfigResource  # type: ignore[import-untyped]

from harness import wait_until
from harness.maven import KAFKA_VERSION, classpath
from harness.system import DEADLINE

LOGGER = "org.slf4j:slf4j-simple:1.7.36"
# A test's JVM is short-lived, so starting quickly matters more than peak speed.
QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
QUIET = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
USER, PASSWORD = "relay", "broker-secret"

_ports = itertools.count(random.randrange(10_000, 30_000))


def lasting_port() -> int:
    """A free port below those that the system hands out, so that it stays free while a JVM starts."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", next(_ports)))
            return probe.getsockname()[1]


def write_properties(path: Path, settings: Mapping[str, object]) -> str:
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return str(path)


class Broker:
    """With `key_and_certificate`, a PEM file, it also listens at `secure_address` for SCRAM over TLS.

    A `strict` one gives the user there only the rights that ACLs grant, and has the policy `SegmentFloor`.
    With `front`, it has its clients come through that port.
    """

    def __init__(
        self,
        *,
        key_and_certificate: Path | None = None,
        jvm: list[str] = QUICK_JVM,
        strict: bool = False,
        front: int | None = None,
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="wal2cdc-kafka-"))
        self.port = lasting_port()
        self.address = f"127.0.0.1:{self.port}"
        self.secure_address = f"127.0.0.1:{lasting_port()}"
        self.process: subprocess.Popen[bytes] | None = None
        jars = classpath(f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", LOGGER)
        settings = dict(self._settings(key_and_certificate))
        if front:
            settings["advertised.listeners"] = f"PLAINTEXT://127.0.0.1:{front}"
        if strict:
            policy = Path(__file__).with_name("SegmentFloor.java")
            subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", self.folder / "policy", policy], check=True)
            jars += f":{self.folder / 'policy'}"
            settings |= {
                "create.topic.policy.class.name": "SegmentFloor",
                "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
                "super.users": "User:ANONYMOUS",
            }
        self._java = ["java", "-Xmx1g", *jvm, QUIET, "-cp", jars]
        self._properties = write_properties(self.folder / "server.properties", settings)
        cluster_id = base64.urlsafe_b64encode(b"w" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        format_storage = ["kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", self._properties]
        user = ["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"]
        formatted = subprocess.run([*self._java, *format_storage, *user], capture_output=True, text=True)
        assert formatted.returncode == 0, formatted.stderr
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder)

    def _settings(self, key_and_certificate: Path | None) -> Mapping[str, object]:
        controller = f"127.0.0.1:{lasting_port()}"
        listeners = f"PLAINTEXT://{self.address},CONTROLLER://{controller}"
        secure = {}
        if key_and_certificate:
            listeners += f",SASL_SSL://{self.secure_address}"
            login = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            secure = {
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": str(key_and_certificate),
                "sasl.enabled.mechanisms": "SCRAM-SHA-512",
                "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": login,
            }
        return secure | {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self.folder / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            # After a kill, the controller waits this long before it lets the broker back in.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
        }

    def start(self) -> None:
        log = self.folder / "broker.log"
        with log.open("ab") as output:
            command = [*self._java, "kafka.Kafka", self._properties]
            self.process = process = subprocess.Popen(command, stdout=output, stderr=output, cwd=self.folder)

        def answers() -> bool:
            assert process.poll() is None, f"the broker did not start:\n{log.read_text()}"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_until(answers, "the broker to start")

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait(DEADLINE)

    @contextmanager
    def admin(self) -> Iterator[Any]:
        admin = KafkaAdminClient(bootstrap_servers=self.address)
        try:
            yield admin
        finally:
            admin.close()

    def topics(self) -> set[str]:
        with self.admin() as admin:
            return set(admin.list_topics())

    def create_topic(self, topic: str, properties: Mapping[str, str], partitions: int = 1) -> None:
        with self.admin() as admin:
            admin.create_topics({topic: {"num_partitions": partitions, "configs": properties}}, wait_for_metadata=True)

    def properties(self, topic: str) -> dict[str, str]:
        """Those of a topic that are not the broker's defaults."""
        with self.admin() as admin:
            described = admin.describe_configs([ConfigResource("TOPIC", topic)])
        return {name: entry["value"] for name, entry in described["topic"][topic].items()}

    def alter_topic(self, topic: str, properties: Mapping[str, str]) -> None:
        with self.admin() as admin:
            admin.alter_configs([ConfigResource("TOPIC", topic, dict(properties))])
        wait_until(lambda: properties.items() <= self.properties(topic).items(), f"the change of {topic}")

    @contextmanager
    def consumer(self, topic: str, isolation: str = "read_committed") -> Iterator[tuple[Any, list[Any]]]:
        """A consumer at the start of the topic, and the topic's partitions."""
        consumer = KafkaConsumer(
            bootstrap_servers=self.address,
            isolation_level=isolation,
            enable_auto_commit=False,
            fetch_max_wait_ms=20,
            check_crcs=False,
        )
        try:
            numbers = wait_until(lambda: consumer.partitions_for_topic(topic), f"the topic {topic}")
            partitions = [TopicPartition(topic, number) for number in numbers]
            consumer.assign(partitions)
            consumer.seek_to_beginning()
            yield consumer, partitions
        finally:
            consumer.close()

    def end_offsets(self, topic: str, isolation: str = "read_uncommitted") -> dict[Any, int]:
        with self.consumer(topic, isolation) as (consumer, partitions):
            return consumer.end_offsets(partitions)

    def wait_for_commits(self, topic: str) -> None:
        """The broker marks a transaction in its topics only after it has told the producer of the commit."""
        wait_until(lambda: self.end_offsets(topic, "read_committed") == self.end_offsets(topic), "transactions to end")

    def read(self, topic: str) -> list[Any]:
        """All that a `read_committed` consumer finds in a topic now, each partition in its order."""
        records: list[Any] = []
        with self.consumer(topic) as (consumer, partitions):
            ends = consumer.end_offsets(partitions)

            def has_all() -> bool:
                while behind := [it for it in partitions if consumer.position(it) < ends[it]]:
                    # One that is still being written must not keep the others waiting.
                    consumer.pause(*(set(partitions) - set(behind)))
                    if not (batches := consumer.poll(100, max_records=100_000)):
                        return False
                    records.extend(itertools.chain(*batches.values()))
                return True

            wait_until(has_all, f"the end of {topic}")
        return records
