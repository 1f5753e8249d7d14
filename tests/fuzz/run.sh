#!/usr/bin/env bash
# Fuzzes one target. Usage: run.sh TARGET SECONDS. The corpus and any findings are kept in target/fuzz.
set -euo pipefail
cd "$(dirname "$0")/../.."
name=$1
work=$PWD/target/fuzz/$name
mkdir -p "$work/corpus"

cargo fuzz --version >/dev/null 2>&1 || cargo install --locked cargo-fuzz

# The sources' string literals have every name and keyword.
LC_ALL=C grep -rhoE '"[[:alnum:]._$-]{3,64}"' src/core/options src/relay | sort -u >"$work/words"

case $name in
    options)
        for case in tests/debezium/cases/*.sql; do
            sed -n 's/^-- option: //p' "$case" >"$work/corpus/$(basename "$case")"
        done
        sed -E 's/^/config=/' <<<"$(tr -d '\n' <tests/fuzz/seeds/relay_config/connect.json)" >"$work/corpus/connect"
        ;;
    datums) ;;
    *) cp "tests/fuzz/seeds/$name"/* "$work/corpus" ;;
esac

# All of this code is safe Rust, so a sanitizer would only slow it down.
exec cargo +nightly fuzz run --fuzz-dir tests/fuzz --target-dir target/fuzz/build --sanitizer none --codegen-units 16 \
    "$name" "$work/corpus" -- -max_total_time="$2" -timeout=25 -dict="$work/words" -artifact_prefix="$work/"
