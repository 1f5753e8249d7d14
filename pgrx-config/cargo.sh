#!/usr/bin/env bash
# Runs cargo at the top of the checkout, pointed at the chosen server's headers.
. "$(dirname "$0")/common.sh"
choose_postgres
cd "$ROOT"
have cargo || die "Rust is not installed." "Install it from https://rustup.rs, then try again."
PGRX_PG_CONFIG_PATH=$PG_CONFIG exec cargo "$@"
