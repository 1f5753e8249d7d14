"""A relay that reads a publication of all tables through pgoutput, into a file."""

from interop.relay.both_ways import PGOUTPUT, PUBLICATION


def start_on_all_tables(db, new_relay, setup, settings=None, via_root=False):
    """Starts one, as a role that is no superuser."""
    db.sql(setup)
    db.admin().sql(f"CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root = {via_root})")
    relay = new_relay(db, "file", PGOUTPUT | PUBLICATION | {"database.user": "app"} | (settings or {}))
    relay.start().catch_up()
    return relay


def while_stopped(relay, *statements):
    relay.stop()
    for statement in statements:
        relay.db.sql(statement)


def events(relay):
    if relay.process.poll() is not None:
        relay.start()
    relay.catch_up()
    return [record["value"] for record in relay.file_records() if record["value"]]


def rows(relay):
    return [(event["source"]["table"], event["after"]) for event in events(relay)]
