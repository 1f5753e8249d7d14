"""The relay's .deb, which is tested here because `make test` does not build the relay."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from install.packing import pack

UNIT = "lib/systemd/system/wal2cdc-relay.service"


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    return pack("relay", tmp_path_factory.mktemp("package"))


@pytest.fixture(scope="module")
def files(deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    subprocess.run(["dpkg-deb", "--raw-extract", deb, folder / "root"], check=True)
    return folder / "root"


def test_the_deb_holds_a_relay_of_its_version(deb, files):
    name, version = subprocess.check_output([files / "usr/bin/wal2cdc-relay", "--version"], text=True).split()

    assert deb.name.startswith(f"{name}_{version}-1_")
    assert "libssl" in subprocess.check_output(["dpkg-deb", "--field", deb, "Depends"], text=True)


def test_systemd_finds_the_unit_sound_and_hardened(files, tmp_path):
    unit = tmp_path / Path(UNIT).name
    unit.write_text((files / UNIT).read_text().replace("ExecStart=/", f"ExecStart={files}/"))

    done = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)

    # A misspelt directive is only a warning, with the unit's name.
    assert done.returncode == 0 and unit.name not in done.stdout + done.stderr, done
    subprocess.run(["systemd-analyze", "security", "--offline=yes", "--threshold=20", unit], check=True)


def test_a_bad_configuration_ends_with_the_status_that_is_not_restarted(files, tmp_path):
    (tmp_path / "relay.json").write_text("{}")
    done = subprocess.run([files / "usr/bin/wal2cdc-relay", "run", tmp_path / "relay.json"], capture_output=True)
    assert f"\nRestartPreventExitStatus={done.returncode}\n" in (files / UNIT).read_text()


def test_the_file_of_secrets_is_private_and_survives_an_upgrade(files):
    (path,) = re.findall(r"^EnvironmentFile=-/(.*)", (files / UNIT).read_text(), re.MULTILINE)
    assert (files / path).stat().st_mode & 0o777 == 0o600
    assert (files / "DEBIAN/conffiles").read_text() == f"/{path}\n"


def test_the_alerts_fire_for_trouble_alone(files, tmp_path):
    rules = shutil.copy(files / "usr/share/wal2cdc-relay/alerts.yml", tmp_path)
    cases = shutil.copy(Path(__file__).with_name("alerts_test.yml"), tmp_path)

    subprocess.run(["promtool", "check", "rules", rules], check=True)
    subprocess.run(["promtool", "test", "rules", cases], check=True)

    assert all(name in Path(cases).read_text() for name in re.findall(r"alert: (\w+)", Path(rules).read_text()))
