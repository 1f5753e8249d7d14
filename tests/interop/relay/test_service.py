"""What a supervisor and Prometheus see of the relay: health, counters, stalls and signals."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request

from harness import ROOT, free_port
from interop.relay.process import Relay


def get(relay: Relay, path: str) -> tuple[int, str]:
    """Gives the status and the body, or 0 while nothing listens."""
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{relay.settings['metrics.port']}{path}", timeout=20) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as answer:
        with answer:
            return answer.code, answer.read().decode()
    except urllib.error.URLError:
        return 0, ""


def samples(relay: Relay) -> dict[str, float]:
    found = re.findall(r"^wal2cdc_relay_(.*) (\S+)$", get(relay, "/metrics")[1], re.MULTILINE)
    return {name: float(value) for name, value in found}


def test_records_are_counted_by_table_and_operation(db, new_relay):
    odd = '"a ""b"" \\\nc"'
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE {odd} AS SELECT 1 AS id")
    db.sql("INSERT INTO t VALUES (1)")
    relay = new_relay(db, "file", {"metrics.port": free_port(), "tombstones.on.delete": True})
    relay.start().catch_up()
    db.sql("INSERT INTO t VALUES (2), (3); UPDATE t SET n = 1; DELETE FROM t WHERE id = 1")
    relay.catch_up()

    counts = {"read": 1, "create": 2, "update": 3, "delete": 1, "tombstone": 1}
    expected = {f'{{schema="public",table="t",operation="{name}"}}': count for name, count in counts.items()}
    expected[r'{schema="public",table="a \"b\" \\\nc",operation="read"}'] = 1

    def by_table():
        return {name.removeprefix("table_records_total"): n for name, n in samples(relay).items() if "{" in name}

    relay.until(lambda: by_table() == expected, "the counts")
    rules = (ROOT / "pgrx-config/packaging/relay/alerts.yml").read_text()
    assert set(re.findall(r"wal2cdc_relay_(\w+)", rules)) <= samples(relay).keys()


def test_a_spare_is_ready_and_a_hangup_ends_nothing(db, new_relay):
    first = new_relay(db, "file", {"metrics.port": free_port()}).start()
    first.until(lambda: get(first, "/readyz") == (200, "streaming\n"), "the relay to be ready")
    spare = new_relay(db, "file", {"metrics.port": free_port()}).start()
    spare.until(lambda: get(spare, "/readyz")[0] == 200, "the spare to be ready")
    assert (samples(first)["standing_by"], samples(spare)["standing_by"]) == (0, 1)

    first.process.send_signal(signal.SIGHUP)
    first.until(lambda: "SIGHUP" in first.log(), "the signal to be logged")
    first.catch_up()
    first.stop()


def test_a_hangup_on_a_terminal_stops_the_relay_cleanly(db, new_relay):
    relay = new_relay(db, "file")
    screen, terminal = pty.openpty()
    relay.process = subprocess.Popen(relay.arguments("run"), stderr=terminal, env=relay.environment)
    relay.catch_up()
    relay.process.send_signal(signal.SIGHUP)
    assert relay.wait() == 0 and b"SIGHUP" in os.read(screen, 10000)
    os.close(screen)
    os.close(terminal)


def test_health_is_told_while_the_database_does_not_answer(db, new_relay):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        given = {"database.hostname": f"127.0.0.1:{silent.getsockname()[1]}", "database.connect_timeout": 600}
        relay = new_relay(db, "file", given | {"metrics.port": free_port()}).start()
        relay.until(lambda: get(relay, "/healthz") == (200, "connecting\n"), "the endpoint")
        assert samples(relay)["ready"] == 0
        assert (get(relay, "/readyz")[0], get(relay, "/healthz")[0], get(relay, "/")[0]) == (503, 200, 404)


def test_a_blocked_sink_is_logged_and_makes_the_relay_unready_but_not_unhealthy(new_db, new_relay):
    relays = []
    for number, settings in enumerate([{"metrics.port": free_port()}, {}]):
        db = new_db()
        db.sql("CREATE TABLE t (id int PRIMARY KEY, filler text)")
        relays.append(new_relay(db, "stdout", settings | {"slot.name": f"stall{number}"}).start(subprocess.PIPE))
        relays[-1].catch_up()
        db.sql("INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 500) g")
    watched = relays[0]

    for relay in relays:
        relay.until(lambda relay=relay: "stalled: waiting for the sink" in relay.log(), "the stall to be logged")
    assert (get(watched, "/healthz")[0], get(watched, "/readyz")) == (200, (503, "waiting for the sink\n"))
    stalled = samples(watched)
    assert stalled["stalled_seconds"] >= 10
    assert sum(count for name, count in stalled.items() if "{" in name) == stalled["records_total"] < 500

    for relay in relays:
        assert [json.loads(relay.process.stdout.readline())["key"]["id"] for _ in range(500)] == [*range(1, 501)]
        relay.until(lambda relay=relay: "no longer stalled" in relay.log(), "the stall to pass")
    assert get(watched, "/readyz")[0] == 200
