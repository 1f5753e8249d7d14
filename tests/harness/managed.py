"""A server as a managed service gives it: without wal2cdc's library, and for a role that is no superuser."""

from .cluster import Cluster
from .database import Database

ROLE = "app"


class ManagedDatabase(Database):
    """A session that acts as ROLE, which owns the database and may replicate."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        super().__init__(cluster, name)
        self.dsn += f" options='-c role={ROLE}'"

    @property
    def environment(self) -> dict[str, str]:
        return super().environment | {"PGUSER": ROLE}

    def admin(self) -> Database:
        """A session with a superuser's rights."""
        self.clients.append(session := self.cluster.database(self.name))
        return session


def create_managed_database(cluster: Cluster) -> ManagedDatabase:
    """Makes ROLE too, if the cluster lacks it."""
    with cluster.database() as admin:
        if not admin.sql("SELECT 1 FROM pg_roles WHERE rolname = %s", ROLE):
            # Tests watch the state of WAL senders.
            admin.sql(f"CREATE ROLE {ROLE} LOGIN REPLICATION IN ROLE pg_read_all_stats")
    return ManagedDatabase(cluster, cluster.create_database(extension=False, clauses=f"OWNER {ROLE}").name)
