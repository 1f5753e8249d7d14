"""Jars from Maven Central, for the tests that run real Java peers."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

KAFKA_VERSION = "4.3.0"
COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
# This release does not read an artifact's POM, which can name other repositories, or a parent that is not published.
COPY_ALONE = "org.apache.maven.plugins:maven-dependency-plugin:2.8:copy"


def classpath(*coordinates: str, boms: tuple[str, ...] = (), without: tuple[str, ...] = ()) -> str:
    """A class path with each `group:artifact:version` and all that it needs, fetched once.

    `boms` settle the versions of what is needed, and `without` leaves out each `group:artifact`.
    """

    def fetch(scratch: Path) -> None:
        (scratch / "pom.xml").write_text(_pom(coordinates, boms, without))
        _maven(scratch, COPY_DEPENDENCIES, "-DoutputDirectory=result", "-DincludeScope=runtime")

    return str(_cached(" ".join(coordinates + boms + without), fetch) / "*")


def distribution(artifact: str) -> Path:
    """A folder with the contents of `group:artifact:version:tar.gz[:classifier]`, fetched once."""

    def fetch(scratch: Path) -> None:
        _maven(scratch, COPY_ALONE, f"-Dartifact={artifact}", "-DoutputDirectory=.")
        (scratch / "result").mkdir()
        subprocess.run(["tar", "-xzf", next(scratch.glob("*.tar.gz")), "-C", scratch / "result"], check=True)

    return _cached(artifact, fetch)


def _cached(name: str, fetch: Callable[[Path], None]) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wal2cdc" / "jars"
    folder = cache / hashlib.sha256(name.encode()).hexdigest()[:16]
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        # The folder appears by a rename, so an interrupted download is never taken for a whole one.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            fetch(Path(scratch))
            if not folder.is_dir():
                Path(scratch, "result").rename(folder)
    return folder


def _maven(scratch: Path, goal: str, *arguments: str) -> None:
    if not shutil.which("mvn"):
        raise RuntimeError("Maven is missing. On Debian: apt-get install maven default-jdk-headless")
    command = ["mvn", "-B", "-q", goal, *arguments]
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"Maven has failed: {' '.join(command)}\n{done.stdout}{done.stderr}")


def _pom(coordinates: tuple[str, ...], boms: tuple[str, ...], without: tuple[str, ...]) -> str:
    def artifact(coordinate: str) -> str:
        parts = zip(["groupId", "artifactId", "version"], coordinate.split(":"), strict=False)
        return "".join(f"<{tag}>{text}</{tag}>" for tag, text in parts)

    def dependencies(all_of: tuple[str, ...], more: str) -> str:
        listed = "".join(f"<dependency>{artifact(each)}{more}</dependency>" for each in all_of)
        return f"<dependencies>{listed}</dependencies>"

    exclusions = "".join(f"<exclusion>{artifact(each)}</exclusion>" for each in without)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{artifact('wal2cdc:test-jars:1')}"
        f"<dependencyManagement>{dependencies(boms, '<type>pom</type><scope>import</scope>')}</dependencyManagement>"
        f"{dependencies(coordinates, f'<exclusions>{exclusions}</exclusions>')}</project>"
    )
