"""Each sink as the conformance suite sees it: its settings, its faults, and what it has received."""

import contextlib
import fcntl
import json
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Database, parse_json, wait_until
from interop.relay import ledger
from interop.relay.broker import Broker
from interop.relay.copies import copy_settings
from interop.relay.process import Relay
from interop.relay.sinks.link import Link
from interop.relay.sinks.services import Kinesis, OpenSearch, PubSub, Pulsar
from interop.relay.web import Answer, Receiver, Request, WebServer, forward


class Target:
    """Takes the table `accounts` under `topic`. The relay reaches it through `link`."""

    settings: dict[str, object]
    has_size_limit = True
    # Whether no streamed event comes twice.
    is_exactly_once = False

    def __init__(self, link: Link, topic: str) -> None:
        self.link, self.topic = link, topic

    def events(self) -> list[Any] | None:
        """Each key's in their order of arrival. None where only the rows are kept."""
        return None

    def rows(self) -> dict[int, int]:
        return ledger.replay(self.events() or [])

    def away(self, relay: Relay) -> contextlib.AbstractContextManager[None]:
        return self.link.failing("away")

    def losing_answers(self, relay: Relay) -> contextlib.AbstractContextManager[None]:
        return self.link.failing("deaf")

    def refusing_halves(self, relay: Relay) -> contextlib.AbstractContextManager[None]:
        return self.link.failing("tearing")


class File(Target):
    has_size_limit = False

    def __init__(self, link: Link, topic: str, folder: Path) -> None:
        super().__init__(link, topic)
        self.path, self.rotated = folder / "events", folder / "rotated"
        self.settings = {"sink.file.path": str(self.path)}

    def events(self) -> list[Any]:
        lines = b"".join(path.read_bytes() for path in (self.rotated, self.path) if path.exists()).splitlines()
        return [record["value"] for record in map(parse_json, lines) if record["value"]]

    @contextlib.contextmanager
    def away(self, relay: Relay) -> Iterator[None]:
        """Another process has locked the file that follows a rotation."""
        with self.path.with_suffix(".next").open("wb") as following:
            fcntl.flock(following, fcntl.LOCK_EX)
            self.rotated.hardlink_to(self.path)
            Path(following.name).rename(self.path)
            yield
            wait_until(lambda: "another relay is writing" in relay.log(), "the locked file")

    @contextlib.contextmanager
    def losing_answers(self, relay: Relay) -> Iterator[None]:
        """The lines are written, and the position is not."""
        draft = self.path.with_suffix(".position.new")
        wait_until(lambda: _make_folder(draft), "a moment between two commits")
        yield
        assert relay.wait() == 1 and "cannot keep the position" in relay.log()
        draft.rmdir()
        relay.start()

    @contextlib.contextmanager
    def refusing_halves(self, relay: Relay) -> Iterator[None]:
        """The disk fills in the middle of a line."""
        assert relay.process
        resource.prlimit(relay.process.pid, resource.RLIMIT_FSIZE, (self.path.stat().st_size + 1000,) * 2)
        yield
        assert relay.wait() != 0
        relay.start()


def _make_folder(path: Path) -> bool:
    with contextlib.suppress(FileExistsError):
        path.mkdir()
    return path.is_dir()


class Kafka(Target):
    is_exactly_once = True

    def __init__(self, link: Link, topic: str, broker: Broker) -> None:
        super().__init__(link, topic)
        self.broker = broker
        self.settings = {"sink.kafka.bootstrap.servers": f"127.0.0.1:{link.port}", "exactly.once": True}

    def events(self) -> list[Any]:
        self.broker.wait_for_commits(self.topic)
        return [parse_json(record.value) for record in self.broker.read(self.topic) if record.value]


class Copy(Target):
    has_size_limit = False

    def __init__(self, link: Link, topic: str, copy: Database) -> None:
        super().__init__(link, topic)
        self.copy, link.server = copy, copy.cluster.port
        through_link = {"sink.postgres.hostname": "127.0.0.1", "sink.postgres.port": link.port}
        self.settings = copy_settings(copy) | through_link

    def rows(self) -> dict[int, int]:
        return ledger.table(self.copy)


class BehindWebServer(Target):
    """While `halves` is a count, `front` takes only half of each batch, and counts those."""

    halves: int | None = None

    def __init__(self, link: Link, topic: str, front: WebServer) -> None:
        super().__init__(link, topic)
        link.server = front.server_port
        self.url = f"http://127.0.0.1:{link.port}"

    def is_halving(self, items: list[Any]) -> bool:
        if (halves := self.halves) is None or len(items) < 2:
            return False
        self.halves = halves + 1
        return True

    @contextlib.contextmanager
    def refusing_halves(self, relay: Relay) -> Iterator[None]:
        self.halves = 0
        yield
        relay.until(lambda: (self.halves or 0) >= 5, "batches that are half refused")
        self.halves = None


class Webhook(BehindWebServer):
    def __init__(self, link: Link, topic: str, receiver: Receiver) -> None:
        super().__init__(link, topic, receiver)
        self.receiver, receiver.script = receiver, self._take_half
        self.settings = {"sink.http.url": self.url}

    def _take_half(self, request: Request) -> Answer | None:
        if not self.is_halving(records := json.loads(request.body)):
            return None
        self.receiver.records += records[: len(records) // 2]
        return Answer(503)

    def events(self) -> list[Any]:
        return [record["value"] for record in self.receiver.records if record["value"]]


class Index(BehindWebServer):
    def __init__(self, link: Link, topic: str, search: OpenSearch, front: WebServer) -> None:
        super().__init__(link, topic, front)
        self.search, front.answer, front.limit = search, self._take_half, 4 << 20
        self.settings = {"sink.opensearch.url": self.url}

    def _take_half(self, request: Request) -> Answer:
        lines = iter(request.body.splitlines(keepends=True) if "_bulk" in request.path else [])
        actions = [line if line.startswith(b'{"delete"') else line + next(lines) for line in lines]
        if not self.is_halving(actions):
            return forward(self.search.port, request)
        taken = iter(
            json.loads(forward(self.search.port, request._replace(body=b"".join(actions[1::2]))).body)["items"]
        )
        busy = {"index": {"status": 429, "error": {"type": "rejected_execution_exception"}}}
        items = [next(taken) if place % 2 else busy for place in range(len(actions))]
        return Answer(200, json.dumps({"items": items}).encode())

    def rows(self) -> dict[int, int]:
        return {int(key): row["version"] for key, row in self.search.documents(self.topic).items()}


class Stream(BehindWebServer):
    def __init__(self, link: Link, topic: str, kinesis: Kinesis, front: WebServer) -> None:
        super().__init__(link, topic, front)
        self.kinesis, front.answer, front.limit = kinesis, self._take_half, 10 << 20
        self.settings = {"sink.kinesis.region": kinesis.REGION, "sink.kinesis.endpoint": self.url}
        kinesis.create(topic)

    def _take_half(self, request: Request) -> Answer:
        """It also turns the records round, as Kinesis may."""
        asked = json.loads(request.body)
        if not self.is_halving(records := asked.get("Records", [])):
            return forward(self.kinesis.port, request)
        half = json.dumps(asked | {"Records": records[1::2][::-1]}).encode()
        taken = json.loads(forward(self.kinesis.port, request._replace(body=half)).body)["Records"]
        throttled = {"ErrorCode": "ProvisionedThroughputExceededException", "ErrorMessage": "Rate exceeded"}
        results = [taken.pop() if place % 2 else throttled for place in range(len(records))]
        return Answer(200, json.dumps({"FailedRecordCount": len(records[::2]), "Records": results}).encode())

    def events(self) -> list[Any]:
        return [parse_json(message.data) for message in self.kinesis.read(self.topic) if message.data]


class PubSubTopic(Target):
    def __init__(self, link: Link, topic: str, pubsub: PubSub) -> None:
        super().__init__(link, topic)
        self.pubsub, link.server = pubsub, pubsub.port
        self.settings = {"sink.pubsub.project.id": pubsub.PROJECT, "sink.pubsub.address": f"127.0.0.1:{link.port}"}
        pubsub.create(topic)

    @contextlib.contextmanager
    def refusing_halves(self, relay: Relay) -> Iterator[None]:
        before = self.pubsub.set_flaky(True)
        try:
            yield
            relay.until(lambda: self.pubsub.set_flaky(True) >= before + 100, "publishes that are turned away")
        finally:
            self.pubsub.set_flaky(False)

    def events(self) -> list[Any]:
        return [parse_json(message.data) for message in self.pubsub.read(self.topic) if message.data]


class PulsarTopic(Target):
    is_exactly_once = True

    def __init__(self, link: Link, topic: str, pulsar: Pulsar) -> None:
        super().__init__(link, topic)
        self.pulsar = pulsar
        client = {"serviceUrl": f"pulsar://127.0.0.1:{link.port}", "listenerName": "front"}
        self.settings = {f"sink.pulsar.client.{name}": value for name, value in client.items()}
        pulsar.create(topic)

    def events(self) -> list[Any]:
        return [parse_json(message.data) for message in self.pulsar.read(self.topic) if message.data]
