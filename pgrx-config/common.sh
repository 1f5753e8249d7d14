# Shared by the scripts here: the supported versions, and which PostgreSQL to use.
# shellcheck shell=bash disable=SC2034
set -euo pipefail

MAJORS="14 15 16 17 18"

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
VERSION=$(sed -n "s/^default_version = '\(.*\)'/\1/p" "$ROOT/wal2cdc.control")

# A server refuses to run as root, and the user that runs it instead cannot read root's home.
if [ "$(id -u)" = 0 ]; then
    CACHE=${WAL2CDC_CACHE:-/var/cache/wal2cdc}
else
    CACHE=${WAL2CDC_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/wal2cdc}
fi
VENV=$CACHE/venv
TOOLS=$CACHE/tools
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:$TOOLS

die() {
    printf '%s\n' "wal2cdc: $1" "${@:2}" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

major_of() { "$1" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/'; }

# The major that apt would install, if any. On a new machine apt has no lists yet, and the release must tell.
debian_major() {
    apt-cache depends postgresql 2>/dev/null | grep -oP 'Depends: postgresql-\K[0-9]+$' ||
        case $(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release 2>/dev/null) in
            jammy) echo 14 ;;
            bookworm) echo 15 ;;
            noble) echo 16 ;;
            trixie) echo 17 ;;
        esac
}

# Sets PG and PG_CONFIG from whichever was given. PG_CONFIG may not exist until setup.sh has run.
choose_postgres() {
    if [ -n "${PG_CONFIG:-}" ]; then
        have "$PG_CONFIG" || die "PG_CONFIG=$PG_CONFIG is not a program." \
            "Give the path of the server's pg_config, such as /usr/lib/postgresql/17/bin/pg_config."
        PG_CONFIG=$(realpath -s "$(command -v "$PG_CONFIG")")
        PG=$(major_of "$PG_CONFIG")
    elif [ -z "${PG:-}" ] && have pg_config && [ -x "$(pg_config --bindir 2>/dev/null)/pg_config" ]; then
        PG_CONFIG=$(pg_config --bindir)/pg_config
        PG=$(major_of "$PG_CONFIG")
    else
        PG=${PG:-$(debian_major)}
        PG=${PG:-${MAJORS##* }}
        # The scripts that this one calls choose by PG too: given as PG_CONFIG, the path would have to exist.
        export PG
        export -n PG_CONFIG
        PG_CONFIG=/usr/lib/postgresql/$PG/bin/pg_config
        if [ ! -x "$PG_CONFIG" ] && { [ -d "$CACHE/pg$PG" ] || [ "$PG" != "$(debian_major)" ]; }; then
            PG_CONFIG=$CACHE/pg$PG/bin/pg_config
        fi
    fi
    [[ " $MAJORS " == *" $PG "* ]] || die "PostgreSQL $PG is not supported." \
        "Choose one of $MAJORS with PG=NN, or a server with PG_CONFIG=/path/to/pg_config."
    LIBRARY=$TARGET/pg$PG/wal2cdc.so
}
