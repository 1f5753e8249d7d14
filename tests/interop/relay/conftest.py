"""Relays for each kind of sink, and one Kafka broker and one schema registry for all tests."""

import contextlib
import itertools

import pytest

from debezium.casefile import empty
from harness import wait_until
from interop.relay.broker import Broker
from interop.relay.certificates import self_signed
from interop.relay.copies import PLUGINS, CopyRelay
from interop.relay.process import Relay
from interop.relay.registry import Registry

_prefixes = itertools.count(1)


@pytest.fixture(scope="package")
def broker_certificate(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("tls"), "broker")


@pytest.fixture(scope="package")
def broker(broker_certificate):
    both = broker_certificate.path.with_suffix(".pem")
    both.write_text(broker_certificate.key.read_text() + broker_certificate.path.read_text())
    with Broker(key_and_certificate=both) as running:
        yield running


@pytest.fixture(scope="package")
def registry():
    with Registry() as running:
        yield running


@pytest.fixture
def new_relay(new_db, new_cluster, tmp_path):
    """Makes relays that are not started yet. They are killed before their servers go."""
    numbers = itertools.count(1)
    with contextlib.ExitStack() as relays:

        def make(db, sink, settings=None):
            folder = tmp_path / f"relay{next(numbers)}"
            if isinstance(sink, Broker):
                chosen = {"sink.kafka.bootstrap.servers": sink.address, "topic.prefix": f"shop{next(_prefixes)}"}
            else:
                chosen = {"sink.type": sink} | ({"sink.file.path": str(folder / "events")} if sink == "file" else {})
            return relays.enter_context(Relay(db, folder, chosen | {"sink.commit.interval.ms": 20} | (settings or {})))

        yield make


@pytest.fixture
def database(case_database):
    """For one of Debezium's cases. It is emptied once the relays have let go of their slots."""
    yield case_database
    busy = "SELECT FROM pg_replication_slots WHERE active AND database = current_database()"
    wait_until(lambda: not case_database.sql(busy), "the slots to be free")
    empty(case_database)


@pytest.fixture(params=PLUGINS)
def plugin(request):
    return request.param


@pytest.fixture
def copy(new_db):
    """An empty database for a copy."""
    return new_db(extension=False)


@pytest.fixture
def new_copy_relay(db, copy, new_cluster, tmp_path):
    """Makes relays from `db` to `copy` that are not started yet."""
    numbers = itertools.count(1)
    with contextlib.ExitStack() as relays:

        def make(plugin="wal2cdc", settings=None, source=db, target=copy):
            chosen = {"decoding.plugin": plugin} | (settings or {})
            return relays.enter_context(CopyRelay(source, target, tmp_path / f"copy{next(numbers)}", chosen))

        yield make
