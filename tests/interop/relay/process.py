"""The relay as a child process."""

import json
import os
import signal
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from harness import ROOT, Database, parse_json, parse_lsn, wait_until
from harness.system import DEADLINE

BINARY = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target") / "release" / "wal2cdc-relay"

T = TypeVar("T")


class Relay:
    """Reads the slot "cdc" of a database unless the settings say otherwise. Its files are in `folder`."""

    binary = BINARY

    def __init__(self, db: Database, folder: Path, settings: Mapping[str, object]) -> None:
        self.db = db
        self.folder = folder
        self.settings: dict[str, Any] = {
            "database.hostname": db.cluster.host,
            "database.port": db.cluster.port,
            "database.user": "postgres",
            "database.dbname": db.name,
            "slot.name": "cdc",
            **settings,
        }
        self.is_connect_document = False
        self.environment = {"HOME": str(folder)}
        self.process: subprocess.Popen[bytes] | None = None
        self.log_path = folder / "relay.log"
        folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def move_to(self, db: Database) -> None:
        """Points the next start at another server."""
        self.db = db
        self.settings |= {"database.hostname": db.cluster.host, "database.port": db.cluster.port}

    def arguments(self, command: str) -> list[str]:
        path = self.folder / "relay.json"
        document = {"name": "connector", "config": self.settings} if self.is_connect_document else self.settings
        # A relay that is starting may be reading it.
        draft = path.with_suffix(".new")
        draft.write_text(json.dumps(document, indent=2))
        draft.replace(path)
        return [str(self.binary), command, str(path)]

    def start(self, stdout: int = subprocess.DEVNULL) -> Self:
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(self.arguments("run"), stdout=stdout, stderr=log, env=self.environment)
        return self

    def call(self, command: str, *more: str) -> subprocess.CompletedProcess[str]:
        """Runs a command that is expected to end by itself."""
        arguments = [*self.arguments(command), *more]
        return subprocess.run(arguments, capture_output=True, text=True, env=self.environment, timeout=DEADLINE)

    def refusal(self) -> str:
        """What a run that must fail says."""
        done = self.call("run")
        assert done.returncode in (1, 2), done
        return done.stderr

    def wait(self) -> int:
        assert self.process
        return self.process.wait(DEADLINE)

    def stop(self) -> None:
        assert self.process
        self.process.send_signal(signal.SIGTERM)
        assert self.wait() == 0, self.log()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            if self.process.stdout:
                self.process.stdout.close()

    def log(self) -> str:
        return self.log_path.read_text()

    def until(self, condition: Callable[[], T | None], what: str) -> T:
        """Fails at once, and with the log, if the relay ends meanwhile."""

        def while_running() -> T | None:
            assert self.process and self.process.poll() is None, f"the relay has ended:\n{self.log()}"
            return condition()

        try:
            return wait_until(while_running, what)
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.log()}") from None

    def slot(self, column: str) -> Any:
        query = f"SELECT {column} FROM pg_replication_slots WHERE slot_name = %s"
        return next(iter(self.db.column(query, self.settings["slot.name"])), None)

    def connected(self) -> Self:
        sender = "(SELECT state IN ('catchup', 'streaming') FROM pg_stat_replication WHERE pid = active_pid)"
        self.until(lambda: self.slot(sender), "the relay to read its slot")
        return self

    def catch_up(self) -> None:
        """Waits until the sink has the snapshot and all that has been committed so far."""
        self.connected()
        end = parse_lsn(self.db.value("SELECT pg_logical_emit_message(true, 'wal2cdc.test', '')"))
        self.until(lambda: parse_lsn(self.slot("confirmed_flush_lsn")) > end, "the relay to confirm everything")

    def file_records(self) -> list[Any]:
        """The file sink's complete lines."""
        path = Path(self.settings["sink.file.path"])
        return [parse_json(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []
