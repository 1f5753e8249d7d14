"""Builds an earlier commit under target, for the upgrade tests and the benchmarks to compare with."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import ROOT

TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target")
# Optimising is most of the time that our own crates take to compile.
_UNOPTIMISED = "".join(
    f"[profile.release.package.{crate}]\nopt-level = 0\n" for crate in ["wal2cdc", "wal2cdc-core", "wal2cdc-relay"]
)


def _copy_dependencies(checkout: Path) -> None:
    """Copies the crates that this checkout has compiled, so that cargo builds only wal2cdc's own, and what differs."""
    left_out = shutil.ignore_patterns("wal2cdc*", "libwal2cdc*", "*.o")
    for name in [".fingerprint", "build", "deps"]:
        if (source := TARGET / "release" / name).is_dir():
            shutil.copytree(source, checkout / "target/release" / name, symlinks=True, ignore=left_out)


def build(revision: str, product: str = "build", *, optimised: bool = False) -> Path:
    """Returns the commit's checkout, in which `make product` has run."""
    commit = subprocess.check_output(["git", "rev-parse", "--verify", f"{revision}^{{commit}}"], cwd=ROOT, text=True)
    checkout = TARGET / ("earlier-optimised" if optimised else "earlier") / commit.strip()
    if not checkout.exists():
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, checkout], check=True)
        _copy_dependencies(checkout)
        if not optimised:
            (checkout / ".cargo").mkdir()
            (checkout / ".cargo/config.toml").write_text(_UNOPTIMISED)
    subprocess.run(["git", "checkout", "--quiet", commit.strip()], cwd=checkout, check=True)
    environment = {name: value for name, value in os.environ.items() if name not in ("CARGO_TARGET_DIR", "MAKEFLAGS")}
    subprocess.run(["make", "--no-print-directory", product], cwd=checkout, env=environment, check=True)
    return checkout


def checkout(product: str = "build") -> Path:
    """That of the commit in UPGRADE_FROM. Without one, this checkout plays both parts."""
    revision = os.environ.get("UPGRADE_FROM")
    return build(revision, product) if revision else ROOT


if __name__ == "__main__":
    for each in ["build", "relay"]:
        build(sys.argv[1], each)
