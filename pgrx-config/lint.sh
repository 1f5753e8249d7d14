#!/usr/bin/env bash
# Formatting, lints and types for all the code; the quick ones first.
. "$(dirname "$0")/common.sh"
choose_postgres
cd "$ROOT"
PATH=$VENV/bin:$PATH
export PGRX_PG_CONFIG_PATH=$PG_CONFIG

set -x
cargo fmt --all --check
rustfmt --check --edition 2024 tests/fuzz/*.rs
ruff format --check .
ruff check .
shellcheck --external-sources --source-path=pgrx-config pgrx-config/*.sh pgrx-config/packaging/relay/{postinst,prerm} \
    tests/fuzz/run.sh .ci/run
mypy
# Package by package and in release mode, so that what the builds compiled is used again.
cargo clippy --release --all-targets --package wal2cdc --no-default-features --features "pg$PG" -- -D warnings
cargo clippy --release --all-targets --package wal2cdc-core -- -D warnings
cargo clippy --release --all-targets --package wal2cdc-relay -- -D warnings
