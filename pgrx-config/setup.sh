#!/usr/bin/env bash
# Installs, or names, what is missing. Usage: setup.sh NEED...
# A need is build, relay, server, test, peers, kafka, interop, lint, package or apt:PACKAGE; packages:NEED is only its Debian part.
. "$(dirname "$0")/common.sh"
choose_postgres

installed() { [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }

debian_server() { [[ $PG_CONFIG == /usr/lib/postgresql/* ]]; }

# Prints the Debian packages behind a need. Programs are looked for by name, since they may come from elsewhere.
packages_for() {
    case $1 in
        apt:*) echo "${1#apt:}" ;;
        packages:*) packages_for "${1#packages:}" ;;
        compiler)
            have cc || echo gcc libc6-dev
            have pkg-config || echo pkg-config
            ;;
        build)
            packages_for compiler
            have clang || echo clang
            if have dpkg-query && [ -z "${LIBCLANG_PATH:-}" ]; then
                compgen -G '/usr/lib/llvm-*/lib/libclang*.so*' >/dev/null || echo libclang-dev
            fi
            if debian_server; then echo "postgresql-server-dev-$PG"; fi
            ;;
        relay)
            packages_for compiler
            have c++ || echo g++
            pkg-config --exists openssl zlib 2>/dev/null || echo libssl-dev zlib1g-dev
            ;;
        python) [ -x "$VENV/bin/pip" ] || python3 -c 'import ensurepip' 2>/dev/null || echo python3-venv ;;
        server)
            packages_for python
            if debian_server; then echo "postgresql-$PG" "postgresql-server-dev-$PG"; fi
            ;;
        test)
            packages_for server
            # Only a few tests want these, and they say so when one is absent.
            if debian_server && [ "$(id -u)" = 0 ]; then echo "postgresql-$PG-"{postgis-3,repack,partman}; fi
            ;;
        peers) echo "postgresql-$PG-wal2json" "postgresql-$PG-decoderbufs" ;;
        kafka)
            packages_for server
            have javac || echo default-jdk-headless
            have mvn || echo maven
            ;;
        interop)
            packages_for kafka
            have npm || echo npm
            have go || echo golang-go
            have openssl || echo openssl
            have systemd-analyze || echo systemd
            ;;
        lint)
            packages_for python
            have shellcheck || echo shellcheck
            ;;
        package)
            have dpkg-shlibdeps || echo dpkg-dev
            have git || echo git
            ;;
        *) die "setup.sh does not know the need \"$1\"." ;;
    esac
}

install_packages() {
    local package missing=() sudo=()
    for package; do installed "$package" || missing+=("$package"); done
    [ ${#missing[@]} -gt 0 ] || return 0
    have apt-get || die "packages are missing. Debian calls them: ${missing[*]}"
    if [ "$(id -u)" != 0 ]; then
        sudo=(sudo -n)
        sudo -n true 2>/dev/null ||
            die "packages are missing. Install them, then try again:" "  sudo apt-get install ${missing[*]}"
    fi
    echo "Installing ${missing[*]}"
    "${sudo[@]}" apt-get -qq update
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
        install --no-install-recommends "${missing[@]}" >/dev/null
}

install_postgres() {
    [ ! -x "$PG_CONFIG" ] || return 0
    have micromamba || die "PostgreSQL $PG is not installed." \
        "Install postgresql-$PG and postgresql-server-dev-$PG, or give PG_CONFIG=/path/to/pg_config," \
        "or install micromamba, and it will be fetched from conda-forge into $CACHE."
    echo "Installing PostgreSQL $PG from conda-forge into $CACHE/pg$PG"
    micromamba create --quiet --yes --prefix "$CACHE/pg$PG" --channel conda-forge "postgresql=$PG" pgvector
    # conda-forge's 18 was configured on a system that has this header; glibc has dropped it.
    echo '#include <locale.h>' >"$CACHE/pg$PG/include/server/xlocale.h"
}

# OpenSearch for the tests, with the newer Java that it and Debezium Server need.
install_search() {
    [ ! -x "$CACHE/opensearch/lib/jvm/bin/java" ] || return 0
    have micromamba || die "OpenSearch is not installed." "Install micromamba, and it will be fetched from conda-forge."
    echo "Installing OpenSearch from conda-forge into $CACHE/opensearch"
    micromamba create --quiet --yes --prefix "$CACHE/opensearch" --channel conda-forge --no-deps \
        opensearch=3.5.0 openjdk=25.0.1
}

# Usage: unpack_program PATH PACKAGE... Takes one program out of the first of these Debian packages that exists.
# Installing the package would start a daemon.
unpack_program() {
    local program=${1##*/} package work
    if have "$program"; then return; fi
    have apt-get || die "$program is missing. Install it, then try again."
    if [ "$(id -u)" = 0 ] && ! apt-cache show "${@: -1}" &>/dev/null; then apt-get -qq update; fi
    for package in "${@:2}"; do
        if apt-cache show "$package" 2>/dev/null | grep '^Filename:' >/dev/null; then break; fi
    done
    # shellcheck disable=SC2046 # One argument for each word.
    install_packages $(apt-cache depends "$package" | grep -oP 'Depends: \Klib(?!js-)\S+')
    echo "Unpacking $program into $TOOLS"
    work=$(mktemp -d)
    (cd "$work" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package")
    dpkg-deb --fsys-tarfile "$work"/*.deb | tar -x -C "$work" ".$1"
    install -D -m 755 "$work$1" "$TOOLS/$program"
    rm -r "$work"
}

install_service_tools() {
    unpack_program /usr/sbin/pgbouncer pgbouncer
    unpack_program /usr/bin/promtool promtool prometheus
}

# Usage: install_python REQUIREMENTS RECEIPT. The receipt is a copy of what was last installed.
install_python() {
    if cmp -s "$ROOT/$1" "$VENV/$2"; then return; fi
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || die "the tests need Python 3.11 or later."
    echo "Installing $1 into $VENV"
    [ -x "$VENV/bin/pip" ] || python3 -m venv "$VENV"
    "$VENV/bin/pip" install --quiet --disable-pip-version-check --requirement "$ROOT/$1"
    cp "$ROOT/$1" "$VENV/$2"
}

check_rust() {
    local wanted found
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$ROOT/Cargo.toml")
    found=$(cargo --version 2>/dev/null | cut -d' ' -f2) || true
    printf '%s\n' "$wanted" "$found" | sort -VC ||
        die "Rust $wanted or later is needed; found ${found:-none}." \
            "Install it from https://rustup.rs, then try again."
}

# Usage: exclusively NAME COMMAND... Two runs at once must not fill the same directory.
exclusively() {
    mkdir -p "$CACHE"
    (flock 9; "${@:2}") 9>"$CACHE/$1.lock"
}

# A missing Rust does not end the run yet, so that missing packages are named with it.
has_rust=true
if [[ " $* " =~ \ (build|relay|lint)\  ]]; then (check_rust) || has_rust=false; fi
packages=$(for need; do packages_for "$need"; done)
# shellcheck disable=SC2046 # One argument for each word.
exclusively apt install_packages $(tr ' ' '\n' <<<"$packages" | sort -u)
$has_rust

for need; do
    case $need in build | server | test | kafka | interop) exclusively "pg$PG" install_postgres ;; esac
    case $need in server | test | kafka | interop | lint) exclusively venv install_python tests/requirements.txt tests.txt ;; esac
    case $need in interop) exclusively interop install_python tests/interop/requirements.txt interop.txt ;; esac
    case $need in interop) exclusively search install_search ;; esac
    case $need in interop) exclusively apt install_service_tools ;; esac
done
