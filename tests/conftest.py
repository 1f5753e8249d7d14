"""Fixtures for every test: a shared cluster with a database per test, and private clusters."""

import os

import pytest

from debezium.casefile import DATABASE
from harness import Cluster, Installation
from harness.managed import create_managed_database


@pytest.fixture(scope="session")
def installation():
    with Installation(in_memory=True) as copy:
        yield copy


@pytest.fixture(autouse=True)
def _applies_here(request):
    """Skips, with the reason shown, a test that is marked for another major or a missing extension."""
    for mark in request.node.iter_markers("majors"):
        first, last = (*mark.args, 99)[:2]
        if not first <= (major := request.getfixturevalue("installation").major) <= last:
            pytest.skip(f"does not apply to PostgreSQL {major}")
    for mark in request.node.iter_markers("extension"):
        (name,) = mark.args
        if not request.getfixturevalue("installation").has_extension(name):
            required = name in os.environ.get("REQUIRE_EXTENSIONS", "").split()
            (pytest.fail if required else pytest.skip)(f"the extension {name} is not installed")


@pytest.fixture(scope="session")
def cluster(installation):
    with Cluster(installation, wrapper=os.environ.get("SERVER_WRAPPER", "").split()) as shared:
        yield shared


@pytest.fixture
def new_db(cluster):
    """Makes databases in the shared cluster; takes the arguments of Cluster.create_database."""
    made = []

    def make(*arguments, **keywords):
        made.append(cluster.create_database(*arguments, **keywords))
        return made[-1]

    yield make
    cluster.assert_no_crash()
    for database in made:
        database.drop()
    with cluster.database() as admin:
        for role in admin.column("SELECT oid::regrole FROM pg_roles WHERE rolname !~ '^(pg_|postgres$)'"):
            admin.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


@pytest.fixture
def db(new_db):
    """An empty database with the extension created."""
    return new_db()


@pytest.fixture(scope="module")
def case_database(cluster):
    """The database that Debezium's recordings name, for all of a module's cases."""
    database = cluster.create_database(DATABASE, extension=False)
    yield database
    database.drop()


@pytest.fixture
def slot(db):
    """The slot "cdc" in db."""
    return db.create_slot()


@pytest.fixture
def new_cluster(installation):
    """Makes private clusters; takes the arguments of Cluster after the installation."""
    made = []

    def make(*arguments, **keywords):
        made.append(Cluster(installation, *arguments, **keywords))
        return made[-1]

    yield make
    try:
        for private in made:
            private.assert_no_crash()
    finally:
        for private in reversed(made):
            private.remove()


@pytest.fixture(scope="session")
def managed_cluster():
    """A server that does not have wal2cdc's library."""
    with Installation(None, in_memory=True) as plain, Cluster(plain) as shared:
        yield shared


@pytest.fixture
def managed_db(managed_cluster):
    """An empty database there. Its sessions act as the role "app", its owner, which is no superuser."""
    database = create_managed_database(managed_cluster)
    yield database
    managed_cluster.assert_no_crash()
    database.drop()


@pytest.fixture
def reading_role(managed_db):
    """The name of a role there that may replicate, and has no other right."""
    with managed_db.admin() as admin:
        admin.sql("CREATE ROLE reader LOGIN REPLICATION")
        yield "reader"
        admin.sql("DROP OWNED BY reader; DROP ROLE reader")
