"""One server of each kind for all tests, and relays into them."""

import contextlib
import itertools

import pytest

from interop.relay.broker import Broker
from interop.relay.process import Relay
from interop.relay.sinks import services
from interop.relay.sinks.link import Link
from interop.relay.web import Receiver

_prefixes = itertools.count(1)


@pytest.fixture(scope="session")
def opensearch():
    with services.OpenSearch() as running:
        yield running


@pytest.fixture(scope="session")
def kinesis():
    with services.Kinesis() as running:
        yield running


@pytest.fixture(scope="session")
def pubsub():
    with services.PubSub() as running:
        yield running


@pytest.fixture(scope="session")
def pulsar_link():
    with Link() as link:
        yield link


@pytest.fixture(scope="session")
def pulsar(pulsar_link):
    with services.Pulsar(pulsar_link.port) as running:
        pulsar_link.server = running.port
        yield running


@pytest.fixture(scope="session")
def linked_broker():
    """A broker, and the link through which it has its clients come."""
    with Link() as link, Broker(front=link.port) as running:
        link.server = running.port
        yield running, link


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def prefix():
    """A start of topics that no other test has."""
    return f"sink{next(_prefixes)}"


@pytest.fixture
def relay_into(db, new_cluster, tmp_path, prefix):
    """Makes relays from `db` that are not started yet."""
    numbers = itertools.count(1)
    with contextlib.ExitStack() as relays:

        def make(settings, source=db):
            usual = {"topic.prefix": prefix, "sink.commit.interval.ms": 20}
            relay = relays.enter_context(Relay(source, tmp_path / f"relay{next(numbers)}", usual | settings))
            relay.environment |= services.NO_CLOUD
            return relay

        yield make
