#!/usr/bin/env bash
# Compiles the library into target/pgNN. All majors share one cargo directory and so most of the work.
. "$(dirname "$0")/common.sh"
choose_postgres
cd "$ROOT"

[ -x "$PG_CONFIG" ] || die "PostgreSQL $PG is not installed." "Give PG_CONFIG=/path/to/pg_config, or run: make setup PG=$PG"
pgrx-config/cargo.sh build --release --package wal2cdc --no-default-features --features "pg$PG"
install -D -m 755 "$TARGET/release/libwal2cdc.so" "$LIBRARY"
