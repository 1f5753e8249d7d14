"""A private copy of a PostgreSQL installation, so that tests never write to the real one."""

import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parents[2]

_MEMORY = Path("/dev/shm")
_UNNEEDED = shutil.ignore_patterns("bitcode", "doc", "man", "locale", "terminfo", "zoneinfo", "*.a", "wal2cdc*")


def _link_or_copy(source: str, destination: str) -> None:
    """Follows symbolic links: Debian's are relative and lead out of what is copied."""
    if not os.path.exists(source):
        return
    try:
        os.link(os.path.realpath(source), destination)
    except OSError:
        shutil.copy2(source, destination)


def _shared_directory(parent: Path | None = None) -> Path:
    path = Path(tempfile.mkdtemp(prefix="wal2cdc-", dir=parent))
    path.chmod(0o755)
    return path


def _has_room_in_memory() -> bool:
    return os.access(_MEMORY, os.W_OK) and shutil.disk_usage(_MEMORY).free > 10 << 30


def _output(*command: str | Path, **arguments: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, **arguments)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class Installation:
    """PostgreSQL finds its files relative to its binary, so the copy keeps their paths under a new root."""

    def __init__(self, checkout: Path | None = ROOT, *, in_memory: bool = False, major: int | None = None) -> None:
        """`in_memory` keeps clusters off the disk if there is room: on some, deleting one takes seconds.

        A `major` is fetched if it is missing, and used in place of the one under test.
        """
        environment = os.environ | {"PG": str(major), "PG_CONFIG": ""} if major else None
        if major:
            _output(ROOT / "pgrx-config/setup.sh", "server", env=environment)
        self.pg_config = _output(ROOT / "pgrx-config/pg-config.sh", env=environment).strip()
        self.major = int(self._ask("--version").split()[1].split(".")[0])
        self.directory = _shared_directory()
        self._scratch = _shared_directory(_MEMORY if in_memory and _has_room_in_memory() else self.directory)
        self.root = self.directory / "root"
        try:
            self.bindir, self.pkglibdir, self.sharedir = map(self._mirror, ("--bindir", "--pkglibdir", "--sharedir"))
            self._relocate_conda_build()
            if checkout:
                self.install(checkout)
        except BaseException:
            self.remove()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def _ask(self, flag: str) -> str:
        return _output(self.pg_config, flag).strip()

    def _mirror(self, flag: str) -> Path:
        source = Path(self._ask(flag))
        copy = self.root / source.relative_to("/")
        shutil.copytree(source, copy, ignore=_UNNEEDED, copy_function=_link_or_copy)
        return copy

    def _relocate_conda_build(self) -> None:
        """conda writes its prefix into padded strings in the binary, which then ignores where it is. Do the same."""
        if not (Path(self.pg_config).parents[1] / "conda-meta").is_dir():
            return
        server = self.bindir / "postgres"
        binary = server.read_bytes()
        for copy in (self.pkglibdir, self.sharedir):
            original = bytes("/" / copy.relative_to(self.root))
            moved = bytes(copy) + b"\0"
            binary = binary.replace(original.ljust(len(moved), b"\0"), moved)
        server.unlink()  # It may be a hard link to the original.
        server.write_bytes(binary)
        server.chmod(0o755)

    def install(self, checkout: Path) -> None:
        """Installs what was last built in a checkout."""
        environment = os.environ | {"PG_CONFIG": self.pg_config, "DESTDIR": str(self.root)}
        if checkout != ROOT:
            environment.pop("CARGO_TARGET_DIR", None)
        _output(checkout / "pgrx-config/install.sh", env=environment)

    def remove(self) -> None:
        shutil.rmtree(self._scratch)
        shutil.rmtree(self.directory)

    def has_extension(self, name: str) -> bool:
        return (self.sharedir / "extension" / f"{name}.control").exists()

    @cached_property
    def owner(self) -> dict[str, Any]:
        return unprivileged()

    @property
    def environment(self) -> dict[str, str]:
        """The caller's environment, less what would steer a client or the server elsewhere."""
        return {k: v for k, v in os.environ.items() if not k.startswith(("PG", "LC_", "RUST_BACKTRACE"))} | {
            "LANG": "C.UTF-8",
            "PATH": f"{self.bindir}:{os.environ['PATH']}",
        }

    def new_directory(self) -> Path:
        """A directory that the server's user owns."""
        path = Path(tempfile.mkdtemp(dir=self._scratch))
        if self.owner:
            os.chown(path, self.owner["user"], self.owner["group"])
        return path

    def run_as_owner(self, command: Sequence[str | Path]) -> str:
        return _output(*command, cwd=self.directory, env=self.environment, **self.owner)

    @cached_property
    def empty_data(self) -> Path:
        """A data directory to copy, which is ten times quicker than initdb."""
        data = self.new_directory() / "data"
        self.run_as_owner(["initdb", "--no-sync", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", data])
        return data

    @cached_property
    def settings(self) -> str:
        """The postgresql.conf fragment that users are given."""
        return _output(ROOT / "pgrx-config/settings.sh", env=os.environ | {"PG_CONFIG": self.pg_config})

    @property
    def limits_plugins(self) -> bool:
        """Whether the server has output_plugin_libraries, which came in minor releases."""
        return "\noutput_plugin_libraries" in self.settings


def unprivileged() -> dict[str, Any]:
    """Arguments for subprocess that drop root, which a server refuses to run as."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
