"""The example that embeds a pipeline with a sink of its own. `make relay-unit` builds it."""

import subprocess

import pytest

from interop.relay.process import BINARY, Relay


class Embedded(Relay):
    """Runs until its input ends, and prints to a file."""

    def start(self, stdout=None):
        settings = self.arguments("run")[-1]
        command = [BINARY.parent / "examples" / "embedded", settings, self.folder / "position"]
        with self.log_path.open("ab") as log, (self.folder / "printed").open("ab") as out:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=log)
        return self

    def stop(self):
        self.process.stdin.close()
        assert self.wait() == 0, self.log()

    def printed(self):
        return (self.folder / "printed").read_text().splitlines()


FLATTENED = {
    "transforms": "unwrap",
    "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.unwrap.delete.tombstone.handling.mode": "rewrite",
}


@pytest.mark.parametrize("options", [{}, {"defaults": "debezium", "key.converter.schemas.enable": False}, FLATTENED])
def test_a_sink_of_ones_own_gets_the_snapshot_and_the_stream_and_resumes(db, tmp_path, options):
    db.sql('CREATE TABLE "Orders" (id int PRIMARY KEY, headers text); INSERT INTO "Orders" VALUES (1)')
    with Embedded(db, tmp_path, {"sink.commit.interval.ms": 20} | options) as program:
        program.start().catch_up()
        db.sql('INSERT INTO "Orders" VALUES (2)')
        program.catch_up()
        program.stop()
        db.sql("""UPDATE "Orders" SET headers = 'new' WHERE id = 2; DELETE FROM "Orders" WHERE id = 1""")
        program.start().catch_up()
        program.stop()
    assert program.printed() == [
        'Read public.Orders {"id":1}',
        'Create public.Orders {"id":2}',
        'Update public.Orders {"id":2}',
        'Delete public.Orders {"id":1}',
    ]


def test_a_stop_ends_the_wait_for_a_new_slot(db, tmp_path):
    with db.connect() as writer, Embedded(db, tmp_path, {}) as program:
        writer.sql("BEGIN; SELECT pg_current_xact_id()")
        program.start()
        program.until(lambda: program.slot("active"), "the slot's creation to begin")
        program.stop()
        writer.sql("ROLLBACK")
    assert program.printed() == []
