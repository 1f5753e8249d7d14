"""Help, mistakes in the configuration, and `check`."""

import base64
import fcntl
import json
import socket
import subprocess
from pathlib import Path

import pytest

from interop.relay.process import BINARY


def test_the_example_in_the_help_runs(db, new_relay):
    text = subprocess.run([BINARY, "--help"], capture_output=True, text=True, check=True).stdout
    example = json.loads(text[text.index("  {\n") : text.index("  }\n") + 3])
    db.sql("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)")
    relay = new_relay(db, "file")
    relay.settings = example | relay.settings
    relay.environment["CDC_PASSWORD"] = "unused"
    relay.start().catch_up()
    assert [record["key"] for record in relay.file_records()] == [{"id": 1}]


def test_malformed_json_names_the_file_and_line(tmp_path):
    path = tmp_path / "relay.json"
    path.write_text('{\n  "slot.name": "a"\n  "sink.type": "stdout"\n}')
    done = subprocess.run([BINARY, "run", path], capture_output=True, text=True)
    assert done.returncode == 2
    assert str(path) in done.stderr and "line 3" in done.stderr


@pytest.mark.parametrize("key", ["database.pasword", "sink.kafka.sasl.pasword", "sinks.kafka.sasl.password"])
def test_a_misspelt_secret_goes_nowhere(db, new_relay, key):
    settings = {"sink.kafka.bootstrap.servers": f"127.0.0.1:{db.cluster.port}", key: "hunter2"}
    relay = new_relay(db, "kafka", settings)
    refusal = relay.refusal()
    assert key in refusal
    assert "hunter2" not in refusal + db.cluster.log()
    assert relay.slot("slot_name") is None


def test_check_prints_findings_and_makes_nothing(db, new_relay):
    db.sql("CREATE TABLE keyless (a int)")
    relay = new_relay(db, "file")
    report = relay.call("check").stdout
    assert "ok      PostgreSQL" in report and "ok      sink" in report
    assert "keyless" in report and "fix: " in report
    assert relay.slot("slot_name") is None
    assert [path.name for path in relay.folder.iterdir()] == ["relay.json"]


@pytest.mark.parametrize(("command", "status"), [("check", 0), ("reset", 0), ("backfill", 2)])
def test_output_that_cannot_be_written_leaves_the_exit_status_alone(db, new_relay, command, status):
    relay = new_relay(db, "file", {"slot.name": "Bad"} if status else {})
    with open("/dev/full", "w") as full:
        done = subprocess.run(relay.arguments(command), stdout=full, stderr=full, env=relay.environment)
    assert done.returncode == status


def test_check_reports_both_ends(db, new_relay, tmp_path):
    done = new_relay(db, "file", {"database.dbname": "absent", "sink.file.path": str(tmp_path / "no/file")}).call(
        "check"
    )
    assert done.returncode == 1
    assert 'database "absent" does not exist' in done.stdout and "error   sink" in done.stdout


def test_a_missing_extension_is_named_before_a_slot_is_made(new_db, new_relay):
    db = new_db(extension=False)
    relay = new_relay(db, "file")
    assert "CREATE EXTENSION wal2cdc" in relay.refusal()
    assert relay.slot("slot_name") is None

    relay.settings["snapshot.mode"] = "no_data"
    relay.start().connected()
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    assert relay.until(relay.file_records, "the insert")[0]["key"] == {"id": 1}


def test_the_steps_for_another_plugins_slot_leave_no_gap(db, new_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    db.create_slot(plugin="pgoutput")
    db.sql("INSERT INTO t VALUES (2)")
    relay = new_relay(db, "file", {"decoding.plugin": "wal2cdc"})
    error = json.loads(relay.refusal().splitlines()[-1])
    assert "pgoutput" in error["message"]

    db.sql(error["hint"].split("(2) ")[1].split(";")[0])
    relay.settings |= {"slot.name": "cdc_wal2cdc", "snapshot.mode": "no_data"}
    relay.start().catch_up()
    assert [record["key"] for record in relay.file_records()] == [{"id": 2}]


def test_check_and_run_list_the_settings_without_effect(db, new_relay):
    idle = {
        "sink.kafka.linger.ms": 5,
        "topic.creation.default.partitions": 3,
        "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": "dead",
        "errors.log.enable": True,
        "snapshot.locking.mode": "none",
    }
    relay = new_relay(db, "file", idle)
    notes = [line.split()[1] for line in relay.call("check").stdout.splitlines() if "has no effect" in line]
    assert sorted(notes) == sorted(f"{name}:" for name in idle)
    relay.start().connected()
    (line,) = (line for line in relay.log().splitlines() if "no effect" in line)
    assert sorted(json.loads(line)["settings"].split(", ")) == sorted(idle)


def test_check_tries_the_files_folder_apart_from_the_positions(db, new_relay, tmp_path):
    paths = {"sink.file.path": str(tmp_path / "no/file"), "sink.position.path": str(tmp_path / "position")}
    done = new_relay(db, "file", paths).call("check")
    assert done.returncode == 1 and "cannot write to sink.file.path" in done.stdout


def test_check_tries_the_metrics_port_unless_a_relay_is_running(db, new_relay):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        relay = new_relay(db, "file", {"metrics.port": taken.getsockname()[1]})
        assert "error   metrics" in relay.call("check").stdout
    relay.start().connected()
    assert relay.call("check").returncode == 0


def test_lines_obey_the_converters(db, new_relay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (1, 'é\"')")
    settings = {
        "snapshot.mode": "initial_only",
        "key.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
        "value.converter": "org.apache.kafka.connect.storage.StringConverter",
    }
    line = json.loads(new_relay(db, "stdout", settings).call("run").stdout)
    assert list(line) == ["topic", "key", "value", "headers"]
    assert base64.b64decode(line["key"]) == b"Struct{id=1}"
    assert line["value"].startswith("Struct{") and 'after=Struct{id=1,a=é"}' in line["value"]


def test_a_relay_waits_for_the_lock_on_its_file(db, new_relay):
    relay = new_relay(db, "file")
    with Path(relay.settings["sink.file.path"]).open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        relay.start().until(lambda: "another relay is writing" in relay.log(), "the relay to find the lock")
    relay.catch_up()
